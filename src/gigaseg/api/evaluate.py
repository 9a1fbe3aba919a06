"""gigaseg.evaluate"""

import os
import tempfile
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path

from gigaseg.api import PathLike
from gigaseg.api.model import Model, described
from gigaseg.api.opening import Named, Normalise, WindowSize, facts_of, names_a_model
from gigaseg.api.options import Bands, data_options
from gigaseg.core.classes import ClassTable, Labels
from gigaseg.core.errors import GigasegError, Problems, some_of
from gigaseg.core.location import location_of
from gigaseg.core.reporter import SILENT, Reporter, part_of
from gigaseg.core.testing import Mode
from gigaseg.core.threads import apply_threads_keyword
from gigaseg.core.window import Window
from gigaseg.data.inspection import note_snapping
from gigaseg.data.labels import LabelSource
from gigaseg.data.masks import MaskFile, RasterLabels
from gigaseg.data.options import BareGround
from gigaseg.data.predictions import (
    classes_written_in,
    find_maps,
    fitted_maps,
    spelling_of,
    table_for,
)
from gigaseg.data.scene import Scene
from gigaseg.data.selection import select
from gigaseg.data.split_file import SPLIT_FILE
from gigaseg.evaluation.streaming import count_map
from gigaseg.inference.predictor import Predictor, check_source, labels_in, reported
from gigaseg.metrics.boundary import BOUNDARY_WIDTH
from gigaseg.metrics.counts import Counts
from gigaseg.metrics.scores import Scorer, Scores
from gigaseg.raster.gdal import gdal_job
from gigaseg.raster.map_writer import write_tiled
from gigaseg.runtimes.choice import Choice, RuntimeName
from gigaseg.runtimes.stored_run import StoredRun

WIDEST_BOUNDARY = 1024


@gdal_job()
@apply_threads_keyword
def evaluate(
    model_or_predictions: Model | Named,
    data: PathLike,
    *,
    labels: PathLike | None = None,
    classes: PathLike | None = None,
    class_field: str | None = None,
    aoi: PathLike | None = None,
    bands: Bands | None = None,
    bare_ground: BareGround | None = None,
    line_width: float | str | None = None,
    benchmark: str | None = None,
    splits: PathLike | None = None,
    split: str | None = None,
    mode: Mode | None = None,
    scales: Sequence[float] | None = None,
    flip: bool | None = None,
    threshold: float | None = None,
    normalise: Normalise | None = None,
    window: WindowSize | None = None,
    resample: bool = True,
    boundary_width: int = BOUNDARY_WIDTH,
    device: str = "auto",
    runtime: RuntimeName = "auto",
    threads: int | None = None,
    reporter: Reporter = SILENT,
) -> Scores:
    """Score a model, or finished maps, on images and their labels.

    `classes` is needed only where the labels spell the classes otherwise than in training.
    """
    if not 1 <= boundary_width <= WIDEST_BOUNDARY:
        raise GigasegError(f"The boundary width is {boundary_width}; use 1 to {WIDEST_BOUNDARY}.")
    subject = model_or_predictions
    options = data_options(
        labels=labels, classes=classes, class_field=class_field, aoi=aoi, bands=bands,
        bare_ground=bare_ground, line_width=line_width, benchmark=benchmark, splits=splits,
    )  # fmt: skip
    model, facts = None, facts_of(None, normalise, window)
    if names_a_model(subject):
        model = described(subject, facts, options.classes)
    if model and not benchmark:
        options = replace(options, bands=options.bands or model.spec.band_choice)
        run = model.loadable.folder if isinstance(model.loadable, StoredRun) else None
        if run and split and not splits and (run / SPLIT_FILE).exists():
            options = replace(options, splits=run / SPLIT_FILE)
    selection = select(location_of(data), options, split, reporter)

    def opened(known: ClassTable | None) -> tuple[list[Scene], Scorer]:
        return selection.open(table_for(options.classes, known, str(classes)))

    maps: Iterable[LabelSource]
    if model:
        spec = model.spec.tested(resample, mode=mode, scales=scales, flip=flip, threshold=threshold)
        (scenes, scorer), problems = opened(spec.classes), Problems()
        for scene in scenes:
            with problems.caught():
                check_source(scene.image, spec)
        problems.raise_any()
        predictor = model._replace(spec=spec).predictor(Choice(device, runtime), reporter.warn)
        reporter.note(f"Predicting with {predictor.description}.")
        maps = _predicted(predictor, scenes, reporter)
    else:
        assert isinstance(subject, str | os.PathLike)
        if any(option is not None for option in (mode, scales, flip, threshold, normalise, window)):
            raise GigasegError(
                f"{subject} is not a model. Leave out --mode and the other options for one."
            )
        finished = find_maps(Path(subject), selection.images)
        scenes, scorer = opened(classes_written_in(next(iter(finished.values()))))
        maps = fitted_maps(Path(subject), finished, scenes)

    counts = _count(scenes, maps, boundary_width, reporter)
    note_snapping(scenes, reporter)
    if not counts.confusion.any():
        raise GigasegError(
            f"Every pixel in {location_of(data)} is ignored or nodata. Check the classes file."
        )
    if unpredicted := counts.confusion[:, -1].sum():
        reporter.note(f"{unpredicted:,} labelled pixels have no prediction, and count as wrong.")
    scores = scorer(counts)
    if scores.absent and not benchmark:
        reporter.note(f"Left out of the means, as no mask has it: {some_of(scores.absent)}.")
    return scores


def _count(
    scenes: list[Scene], maps: Iterable[LabelSource], boundary_width: int, reporter: Reporter
) -> Counts:
    counts, problems = Counts.empty(len(scenes[0].classes)), Problems()
    for done, (scene, prediction) in enumerate(zip(scenes, maps, strict=True), start=1):
        with problems.caught():
            count_map(counts, scene.labels, prediction.read, scene.area, boundary_width)
        if done == len(scenes) or scenes[done].image is not scene.image:
            scene.release()
        prediction.release()
        reporter.progress("Scoring", done / len(scenes), scene.name.name)
    problems.raise_any()
    return counts


class _Scratch(RasterLabels):
    """A map of just a scene's area."""

    def __init__(self, mask: MaskFile, scene: Scene) -> None:
        super().__init__(mask, spelling_of(mask, scene.classes), may_snap=False)
        self.area = scene.area

    def read(self, window: Window) -> Labels:
        return super().read(window.relative_to(self.area))


def _predicted(
    predictor: Predictor, scenes: list[Scene], reporter: Reporter
) -> Iterator[LabelSource]:
    """Predict to a file, since a boundary band crosses the borders of blocks."""
    for index, scene in enumerate(scenes):
        progress = part_of(reporter, "Scoring", index, len(scenes), scene.name.name)
        blocks = predictor.blocks(scene.image, scene.area)
        stream = predictor.planes(scene.image, blocks, scene.is_drawn, warn=reporter.warn)
        with tempfile.TemporaryDirectory(prefix="gigaseg-") as folder:
            path = Path(folder, "map.tif")
            labelled = labels_in(reported(stream, scene.area, progress))
            write_tiled(path, labelled, scene.area, predictor.spec.classes)
            yield _Scratch(MaskFile(path), scene)
