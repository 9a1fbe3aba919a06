"""The commands that make models."""

from pathlib import Path
from typing import Annotated, Any, cast

from typer import Argument, Option

import gigaseg
from gigaseg.cli import options, results
from gigaseg.cli.terminal import printable, terminal


def check(
    data: options.Data,
    val: options.Val = None,
    labels: options.Labels = None,
    classes: options.Classes = None,
    class_field: options.ClassField = None,
    aoi: options.Aoi = None,
    bands: options.Bands = None,
    bare_ground: options.BareGround = None,
    line_width: options.LineWidth = None,
    benchmark: options.Benchmark = None,
    splits: options.Splits = None,
    no_resample: options.NoResample = False,
    model: options.Preset = None,
    recipe: options.Recipe = None,
    assignments: options.Assignments = None,
    out: Annotated[Path, Option(metavar="PNG", help="The picture.")] = Path("gigaseg-check.png"),
    as_json: options.AsJson = False,
    device: options.Device = "auto",
    threads: options.Threads = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Show what training would see, and every problem with the data."""
    with terminal() as reporter:
        result = gigaseg.check(
            data, val=val, labels=labels, classes=classes, class_field=class_field, aoi=aoi,
            bands=bands, bare_ground=cast(Any, bare_ground), line_width=line_width,
            benchmark=benchmark, splits=splits, resample=False if no_resample else None,
            model=model, recipe=recipe, settings=options.settings_of(assignments), out=out,
            device=device, overwrite=overwrite, threads=threads, reporter=reporter,
        )  # fmt: skip
    (results.show_json if as_json else results.show_check)(result)
    reporter.fail_for(result.problems)


def train(
    data: options.Data,
    out: options.Run,
    val: options.Val = None,
    labels: options.Labels = None,
    classes: options.Classes = None,
    class_field: options.ClassField = None,
    aoi: options.Aoi = None,
    bands: options.Bands = None,
    bare_ground: options.BareGround = None,
    line_width: options.LineWidth = None,
    benchmark: options.Benchmark = None,
    splits: options.Splits = None,
    no_resample: options.NoResample = False,
    model: options.Preset = None,
    init: Annotated[
        str | None,
        Option(
            metavar="MODEL",
            help="Start from a run, a pre-training run, or a transformers Swin-UperNet.",
        ),
    ] = None,
    minutes: options.Minutes = None,
    steps: options.Steps = None,
    seed: options.Seed = None,
    recipe: options.Recipe = None,
    assignments: options.Assignments = None,
    tensorboard: options.Tensorboard = False,
    device: options.Device = "auto",
    threads: options.Threads = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Train a model on images and their labels."""
    with terminal() as reporter:
        result = gigaseg.train(
            data, out, val=val, labels=labels, classes=classes, class_field=class_field, aoi=aoi,
            bands=bands, bare_ground=cast(Any, bare_ground), line_width=line_width,
            benchmark=benchmark, splits=splits, resample=False if no_resample else None,
            model=model, init=init, minutes=minutes, steps=steps, seed=seed, recipe=recipe,
            settings=options.settings_of(assignments), device=device, overwrite=overwrite,
            tensorboard=tensorboard, threads=threads, reporter=reporter,
        )  # fmt: skip
    results.show_training(result)


def pretrain(
    folder: Annotated[Path, Argument(metavar="FOLDER", help="A folder of class folders.")],
    out: options.Run,
    model: Annotated[str | None, Option(metavar="NAME", help="bpt (default) or bpt-pvt.")] = None,
    minutes: options.Minutes = None,
    steps: options.Steps = None,
    seed: options.Seed = None,
    recipe: Annotated[
        str | None, Option(metavar="NAME_OR_TOML", help="bpt-imagenet, or a run's recipe.toml.")
    ] = None,
    assignments: options.Assignments = None,
    tensorboard: options.Tensorboard = False,
    device: options.Device = "auto",
    threads: options.Threads = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Pre-train BPT to classify images, as a start for `train --init`."""
    with terminal() as reporter:
        result = gigaseg.pretrain(
            folder, out, model=model, minutes=minutes, steps=steps, seed=seed, recipe=recipe,
            settings=options.settings_of(assignments), device=device, overwrite=overwrite,
            tensorboard=tensorboard, threads=threads, reporter=reporter,
        )  # fmt: skip
    results.show_pretraining(result)


def export(
    model: Annotated[Path, Argument(metavar="MODEL", help="A run folder.")],
    out: Annotated[Path, Option(metavar="FILE.onnx", help="Where the file goes.")],
    threads: options.Threads = None,
    overwrite: options.Overwrite = False,
) -> None:
    """Write a model as one ONNX file."""
    with terminal():
        result = gigaseg.export(model, out, threads=threads, overwrite=overwrite)
    print(f"Wrote {printable(result.path)}, within {result.difference:.0e} of PyTorch's scores.")


def profile(
    name: Annotated[str, Argument(metavar="NAME", help="A model's name, a recipe or a run.")],
    size: Annotated[str, Option(metavar="PX", help="A side, or WIDTHxHEIGHT.")] = "512",
    num_classes: Annotated[
        int | None, Option(metavar="N", help="Default: 19, or the run's own.")
    ] = None,
    assignments: options.Assignments = None,
    as_json: options.AsJson = False,
    device: options.Device = "auto",
    threads: options.Threads = None,
) -> None:
    """Measure a model's parameters, GMac, peak memory and speed."""
    with terminal():
        result = gigaseg.profile(
            name, size=options.size_of(size), num_classes=num_classes,
            settings=options.settings_of(assignments), device=device, threads=threads,
        )  # fmt: skip
    (results.show_json if as_json else results.show_profile)(result)
