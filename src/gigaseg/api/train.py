"""gigaseg.train"""

import dataclasses
import json
import os
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any
from zipfile import BadZipFile

from gigaseg.api import PathLike
from gigaseg.api.evaluate import evaluate
from gigaseg.api.options import Bands, data_options
from gigaseg.core.bands import BandChoice
from gigaseg.core.choices import create_request, resolve
from gigaseg.core.errors import GigasegError, Problems
from gigaseg.core.extras import import_extra
from gigaseg.core.location import Location, escape_file_name, location_of
from gigaseg.core.outputs import write_whole
from gigaseg.core.presets import Choices
from gigaseg.core.recipe import Recipe
from gigaseg.core.reporter import SILENT, Recorder, Reporter
from gigaseg.core.spec import COMPILED_FILE, ModelSpec
from gigaseg.core.threads import apply_threads_keyword
from gigaseg.data.inspection import inspect
from gigaseg.data.options import BareGround, DataOptions
from gigaseg.data.pinning import list_data
from gigaseg.data.split import Split, open_split
from gigaseg.data.split_file import SPLIT_FILE, SplitFile
from gigaseg.data.survey import Survey
from gigaseg.metrics.scores import Scores
from gigaseg.raster.gdal import gdal_job
from gigaseg.raster.image import ImageFile
from gigaseg.runtimes.choice import warn_of_unused_gpu
from gigaseg.runtimes.openvino_import import has_openvino
from gigaseg.training.run_folder import (
    BENCHMARK_FILE,
    REPORT_FILE,
    SURVEY_FILE,
    RunFolder,
    claimed_run,
    refuse_inputs_as_out,
    team_run,
)
from gigaseg.training.run_inputs import RunInputs
from gigaseg.training.team import Team, is_follower, joined_team

if TYPE_CHECKING:
    from gigaseg.training.loop import Outcome
    from gigaseg.training.start import Start


@dataclass(frozen=True)
class TrainResult:
    run: Path
    recipe: Recipe
    scores: Scores
    """Of the model that was kept, on the val data. Without boundary IoU."""
    val_share: float
    """The share of the val pixels behind `scores`. `evaluate` scores them all."""
    steps: int
    seconds: float
    benchmark_scores: Scores | None = None
    """On a benchmark: all of the split that the papers report, tested as the recipe says."""
    warnings: tuple[str, ...] = ()

    @property
    def report(self) -> Path:
        return self.run / REPORT_FILE

    def _repr_html_(self) -> str:
        from gigaseg.report.notebook import page_html

        return page_html(self.report)


@gdal_job()
@apply_threads_keyword
def train(
    data: PathLike,
    out: PathLike,
    *,
    val: PathLike | None = None,
    labels: PathLike | None = None,
    classes: PathLike | None = None,
    class_field: str | None = None,
    aoi: PathLike | None = None,
    bands: Bands | None = None,
    bare_ground: BareGround | None = None,
    line_width: float | str | None = None,
    benchmark: str | None = None,
    splits: PathLike | None = None,
    model: str | None = None,
    init: PathLike | None = None,
    minutes: float | None = None,
    steps: int | None = None,
    seed: int | None = None,
    resample: bool | None = None,
    recipe: PathLike | None = None,
    settings: Mapping[str, Any] | None = None,
    tensorboard: bool = False,
    device: str = "auto",
    threads: int | None = None,
    overwrite: bool = False,
    reporter: Reporter = SILENT,
) -> TrainResult:
    """Train on images and their labels, and keep the best model in `out`.

    `settings` holds recipe values by dotted key, as `--set` does: {"model.keep": 0.25}.
    The same call continues a run that was cut short.
    """
    flags = {"minutes": minutes, "steps": steps, "seed": seed, "benchmark": benchmark}
    flags |= {"resample": resample, "init": None if init is None else os.fspath(init)}
    request, start = create_request(model, recipe, settings, flags), None
    if init := request.overrides.get("init"):
        from gigaseg.training.start import open_start

        start = open_start(str(init))
        # recipe.toml is UTF-8, which a path need not be.
        flags["init"] = escape_file_name(str(init))
        request = create_request(model, recipe, settings, flags, start.choices)
    choices = request.merge_choices()
    given, reporter = resolve(choices, Recipe), Recorder(SILENT if is_follower() else reporter)
    if given.steps == 0 and start is None:
        raise GigasegError("With 0 steps, a model learns nothing. Give more, or --init.")
    options = data_options(
        labels=labels, classes=classes, class_field=class_field, aoi=aoi, bands=bands,
        bare_ground=bare_ground, line_width=line_width, benchmark=given.benchmark, splits=splits,
    )  # fmt: skip
    inputs = location_of(data), None if val is None else location_of(val)
    refuse_inputs_as_out(Path(out), *inputs, options.labels, init and Path(init))
    if tensorboard:
        import_extra("tensorboard", "tensorboard", "--tensorboard")
    begun: list[Split] = []

    def claim(held: ExitStack) -> RunFolder:
        initial_network = start.stored if start else None
        run_inputs = RunInputs(request, list_data(*inputs, options), initial_network)
        run = held.enter_context(claimed_run(Path(out), run_inputs, overwrite, reporter))
        if not run.continues:
            begun.append(_begin(run, inputs, options, choices, start, team, reporter))
        elif not _has_readable_data_files(run):
            reporter.note(f"{SURVEY_FILE} or {SPLIT_FILE} is damaged, so the data is read again.")
            inspected_split, _, files = _inspect_data(inputs, options, given, start, SILENT)
            begun.append(inspected_split)
            for name, content in files.items():
                write_whole(run.path / name, content)
        return run

    with joined_team(device) as team:
        with team_run(team, claim) as run, ExitStack() as cleanup:
            split = begun[0] if begun else _reopened(run, inputs, options)
            cleanup.callback(split.release)
            warn_of_unused_gpu(device, reporter.warn)
            planned, outcome = _fit(run, split, start, team, tensorboard, cleanup, reporter)
        reported = None
        if planned.benchmark:
            reported = team.led(
                lambda: _benchmarked(Path(out), data, planned, splits, team, reporter)
            )
    kept, warnings = outcome.kept, tuple(reporter.warnings)
    scores, share = Scores.from_record(kept.record), kept.record["val_share"]
    return TrainResult(Path(out), planned, scores, share, *outcome[1:], reported, warnings)


def _fit(
    run: RunFolder,
    split: Split,
    start: Start | None,
    team: Team,
    tensorboard: bool,
    cleanup: ExitStack,
    reporter: Reporter,
) -> tuple[Recipe, Outcome]:
    from gigaseg.api.run_findings import findings
    from gigaseg.report.run_report import run_report
    from gigaseg.runtimes.torch_device import Compute
    from gigaseg.training.loop import Loop
    from gigaseg.training.segmentation import Segmentation

    planned, spec = run.plan(Recipe, ModelSpec)
    survey = Survey.from_bytes((run.path / SURVEY_FILE).read_bytes())
    compute = Compute.pick(team.device, planned.precision)
    cleanup.enter_context(compute.use_threads())
    task = Segmentation(
        planned, spec, split, survey, compute, start, reporter, run.has_checkpoint, team
    )
    outcome = Loop(task, planned, compute, run, team).fit(
        reporter, task.starts_trained, tensorboard
    )
    del task

    def finish() -> None:
        record, title = outcome.kept.record, escape_file_name(run.path.parent.resolve().name)
        found = findings(run.path, spec, split.val, record, compute)
        write_whole(
            run.path / REPORT_FILE, run_report(title, planned, run.entries(), record, found)
        )
        if planned.compiled and has_openvino():
            from gigaseg.training.compiling import compile_model

            if content := compile_model(run.path, spec, split, survey, reporter):
                write_whole(run.path / COMPILED_FILE, content)
        run.finish()

    team.led(finish)
    return planned, outcome


def _benchmarked(
    run: Path,
    data: PathLike,
    recipe: Recipe,
    splits: PathLike | None,
    team: Team,
    reporter: Reporter,
) -> Scores:
    scores = evaluate(
        run, data, benchmark=recipe.benchmark, splits=splits, device=team.device, reporter=reporter
    )
    write_whole(run / BENCHMARK_FILE, json.dumps(dataclasses.asdict(scores), indent=2))
    return scores


def _begin(
    run: RunFolder,
    inputs: tuple[Location, Location | None],
    options: DataOptions,
    choices: Choices,
    start: Start | None,
    team: Team,
    reporter: Reporter,
) -> Split:
    """Check the data, plan the run, and save both."""
    given = resolve(choices, Recipe)
    split, found, files = _inspect_data(inputs, options, given, start, reporter)

    from gigaseg.runtimes.torch_device import Compute
    from gigaseg.training.model_spec import model_spec
    from gigaseg.training.planner import plan

    compute, table = Compute.pick(team.device, given.precision, team.size), split.train[0].classes
    trained, validated = (len({scene.image for scene in part}) for part in split[:2])
    reporter.note(
        f"Training on {trained} image(s) and validating on {validated}, "
        f"with {len(table)} classes, on {compute}."
    )
    planned = plan(choices, found, compute, reporter)
    run.begin(
        planned, model_spec(planned, found, table, _bands_to_store(options.bands, split)), files
    )
    return split


def _inspect_data(
    inputs: tuple[Location, Location | None],
    options: DataOptions,
    recipe: Recipe,
    start: Start | None,
    reporter: Reporter,
) -> tuple[Split, Survey, dict[str, bytes]]:
    """Return the split, the survey, and the content of the files that store both."""
    problems = Problems()
    with problems.caught():
        split, survey, *_ = inspect(*inputs, options, reporter, problems, recipe.resample)
    problems.raise_any()
    if start and (inherited := start.normalisation_for(survey.bands, survey.dtype)):
        survey = replace(survey, normalisation=inherited)
    split_file = SplitFile.of(split.train, split.val, val_is_apart=inputs[1] is not None)
    return split, survey, {SURVEY_FILE: survey.to_bytes(), SPLIT_FILE: split_file.text().encode()}


def _has_readable_data_files(run: RunFolder) -> bool:
    try:
        Survey.from_bytes((run.path / SURVEY_FILE).read_bytes())
        SplitFile.read(run.path / SPLIT_FILE)
    except OSError, EOFError, ValueError, BadZipFile, GigasegError:
        return False
    return True


def _reopened(
    run: RunFolder, inputs: tuple[Location, Location | None], options: DataOptions
) -> Split:
    """The data is unchanged, so it is not read through again."""
    if not options.benchmark:
        options = replace(options, classes=run.plan(Recipe, ModelSpec)[1].classes)
    problems = Problems()
    split = open_split(*inputs, options, SILENT, problems)
    problems.raise_any()
    return split.narrowed(SplitFile.read(run.path / SPLIT_FILE), run.path / SPLIT_FILE)


def _bands_to_store(choice: BandChoice | None, split: Split) -> BandChoice | None:
    image = split.train[0].image
    count = image.file.bands_in_file if isinstance(image, ImageFile) else image.bands
    return choice and choice.model_copy(update={"out_of": count})
