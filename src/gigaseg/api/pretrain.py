"""gigaseg.pretrain"""

from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from gigaseg.api import PathLike
from gigaseg.core.choices import create_request, resolve
from gigaseg.core.location import escape_file_name
from gigaseg.core.outputs import write_whole
from gigaseg.core.recipe import PretrainRecipe
from gigaseg.core.reporter import SILENT, Reporter
from gigaseg.core.spec import PretrainedSpec
from gigaseg.core.threads import apply_threads_keyword
from gigaseg.data.class_folders import read_class_folders
from gigaseg.data.pinning import DataInventory
from gigaseg.raster.gdal import gdal_job
from gigaseg.runtimes.choice import warn_of_unused_gpu
from gigaseg.training.run_folder import (
    REPORT_FILE,
    RunFolder,
    claimed_run,
    refuse_inputs_as_out,
    team_run,
)
from gigaseg.training.run_inputs import RunInputs
from gigaseg.training.team import is_follower, joined_team


@dataclass(frozen=True)
class PretrainResult:
    run: Path
    """What `train` takes as `init`."""
    recipe: PretrainRecipe
    accuracy: float
    val_share: float
    steps: int
    seconds: float

    @property
    def report(self) -> Path:
        return self.run / REPORT_FILE

    def _repr_html_(self) -> str:
        from gigaseg.report.notebook import page_html

        return page_html(self.report)


@gdal_job()
@apply_threads_keyword
def pretrain(
    folder: PathLike,
    out: PathLike,
    *,
    model: str | None = None,
    minutes: float | None = None,
    steps: int | None = None,
    seed: int | None = None,
    recipe: PathLike | None = None,
    settings: Mapping[str, Any] | None = None,
    tensorboard: bool = False,
    device: str = "auto",
    threads: int | None = None,
    overwrite: bool = False,
    reporter: Reporter = SILENT,
) -> PretrainResult:
    """Train BPT's encoder and merging blocks to classify a folder of class folders."""
    flags = {"minutes": minutes, "steps": steps, "seed": seed}
    request = create_request(model, recipe, settings, flags, pretraining=True)
    choices = request.merge_choices()
    precision = resolve(choices, PretrainRecipe).precision
    reporter = SILENT if is_follower() else reporter
    data = read_class_folders(Path(folder), reporter)
    refuse_inputs_as_out(Path(out), Path(folder))

    from gigaseg.report.run_report import run_report
    from gigaseg.runtimes.torch_device import Compute
    from gigaseg.training.classification import Classification, pretrained_spec
    from gigaseg.training.loop import Loop
    from gigaseg.training.planner import plan_pretraining

    def claim(held: ExitStack) -> RunFolder:
        paths = [example.path for example in data.train + data.val]
        names = [path.relative_to(folder) for path in paths]
        inputs = RunInputs(request, DataInventory(None, names, [paths]))
        run = held.enter_context(claimed_run(Path(out), inputs, overwrite, reporter))
        if not run.continues:
            compute = Compute.pick(team.device, precision, team.size)
            reporter.note(
                f"Pre-training on {len(data.train)} image(s) and validating on {len(data.val)}, "
                f"with {len(data.names)} classes, on {compute}."
            )
            planned = plan_pretraining(choices, len(data.train), reporter)
            run.begin(planned, pretrained_spec(planned, data), {})
        return run

    def finish() -> None:
        title = escape_file_name(Path(out).resolve().name)
        report = run_report(title, planned, run.entries(), kept.record, None)
        write_whole(run.path / REPORT_FILE, report)
        run.finish()

    with joined_team(device) as team, team_run(team, claim) as run:
        planned, spec = run.plan(PretrainRecipe, PretrainedSpec)
        compute = Compute.pick(team.device, precision)
        warn_of_unused_gpu(device, reporter.warn)
        with compute.use_threads():
            task = Classification(planned, spec, data, compute, team)
            loop = Loop(task, planned, compute, run, team)
            kept, steps, seconds = loop.fit(reporter, tensorboard=tensorboard)
        team.led(finish)
    return PretrainResult(Path(out), planned, kept.score, kept.record["val_share"], steps, seconds)
