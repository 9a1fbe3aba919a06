"""The program, and its commands in the order of `--help`."""

from pathlib import Path
from typing import Annotated

import typer
from typer import Option

import gigaseg
from gigaseg.cli import mapping_commands, options, results, training_commands
from gigaseg.cli.terminal import printable, terminal

app = typer.Typer(
    help=gigaseg.__doc__,
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"gigaseg {version('gigaseg')}")
        raise typer.Exit


@app.callback()
def _options(
    version: Annotated[
        bool, Option("--version", help="Show the version.", callback=_show_version, is_eager=True)
    ] = False,
) -> None: ...


@app.command()
def demo(
    out: Annotated[Path, Option(metavar="DIR", help="Where its files go.")] = Path("gigaseg-demo"),
    minutes: Annotated[float, Option(metavar="M", help="How long it trains.")] = 1.0,
    device: options.Device = "auto",
    threads: options.Threads = None,
) -> None:
    """Train on a generated scene, then map and score a larger one."""
    with terminal() as reporter:
        result = gigaseg.demo(
            out, minutes=minutes, device=device, threads=threads, reporter=reporter
        )
    results.show_training(result.training, with_report=False)
    results.show_prediction(result.prediction, result.prediction.maps[0])
    results.show_scores(result.scores)
    print(f"Open {printable(result.picture)} to see the generated scene and its map.")
    print(f"Open {printable(result.training.report)} for the report of the training.")
    print(f"Open {printable(result.viewer)} to zoom over the map and its errors.")


for command in (
    training_commands.check,
    training_commands.train,
    mapping_commands.predict,
    mapping_commands.evaluate,
    mapping_commands.view,
    mapping_commands.polygons,
    training_commands.export,
    training_commands.profile,
    training_commands.pretrain,
):
    app.command()(command)
