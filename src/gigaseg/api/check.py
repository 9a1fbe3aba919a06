"""gigaseg.check"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from gigaseg.api import PathLike
from gigaseg.api.options import Bands, data_options
from gigaseg.core.choices import gather, resolve
from gigaseg.core.errors import EndsJob, GigasegError, Problems
from gigaseg.core.html_table import html_table
from gigaseg.core.location import location_of
from gigaseg.core.outputs import refuse_to_replace, write_whole
from gigaseg.core.recipe import Recipe
from gigaseg.core.reporter import SILENT, Recorder, Reporter
from gigaseg.core.threads import apply_threads_keyword
from gigaseg.data.inspection import Inspection, inspect
from gigaseg.data.options import BareGround
from gigaseg.data.split_file import SplitFile
from gigaseg.raster.dependencies import list_raster_files
from gigaseg.raster.gdal import gdal_job
from gigaseg.raster.ground import PixelSize
from gigaseg.raster.image import CHECK_PICTURE
from gigaseg.raster.sampling import Ranges
from gigaseg.report.overlay import overlay_picture
from gigaseg.runtimes.choice import warn_of_unused_gpu


@dataclass(frozen=True)
class CheckedPair:
    image: str
    labels: str
    width: int
    height: int
    part: str
    """train, val, or "train and val" where blocks of it are held out."""


@dataclass(frozen=True)
class ClassShare:
    name: str
    value: int
    train: float
    """Its share of the labelled pixels."""
    val: float


@dataclass(frozen=True)
class CheckResult:
    """With problems, the rest describes the files that have none, or is empty."""

    problems: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    pairs: tuple[CheckedPair, ...] = ()
    dtype: str | None = None
    ranges: Ranges = ()
    """Each band's usual values."""
    pixel_size: PixelSize | None = None
    classes: tuple[ClassShare, ...] = ()
    ignored: float = 0.0
    """The share of all pixels."""
    split: SplitFile | None = None
    plan: tuple[str, ...] = ()
    recipe: Recipe | None = None
    picture: Path | None = None
    """None if `out` was not given, or could not be written."""

    def _repr_html_(self) -> str:
        from gigaseg.report.notebook import file_html

        rows = [(row.name, row.value, f"{row.train:.2%}", f"{row.val:.2%}") for row in self.classes]
        found = [
            *(("problem", text) for text in self.problems),
            *(("warning", text) for text in self.warnings),
        ]
        tables = html_table(("class", "value", "of train", "of val"), rows), html_table((), found)
        return "".join(tables) + file_html(self.picture)


@gdal_job()
@apply_threads_keyword
def check(
    data: PathLike,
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
    resample: bool | None = None,
    recipe: PathLike | None = None,
    settings: Mapping[str, Any] | None = None,
    out: PathLike | None = None,
    device: str = "auto",
    threads: int | None = None,
    overwrite: bool = False,
    reporter: Reporter = SILENT,
) -> CheckResult:
    """Show what `train` would see. What is wrong with the data is returned, not raised.

    `out` is a .png for a picture of labels over images.
    """
    choices = gather(model, recipe, settings, {"benchmark": benchmark, "resample": resample})
    given, problems, recorder = resolve(choices, Recipe), Problems(), Recorder(reporter)
    picture = None if out is None else Path(out)
    if picture:
        if picture.suffix.lower() != ".png":
            raise GigasegError(f"{picture} is where a picture is to go. End it in .png.")
        refuse_to_replace(picture, overwrite or picture.name == CHECK_PICTURE)
    try:
        options = data_options(
            labels=labels, classes=classes, class_field=class_field, aoi=aoi, bands=bands,
            bare_ground=bare_ground, line_width=line_width, benchmark=given.benchmark,
            splits=splits,
        )  # fmt: skip
        inputs = location_of(data), None if val is None else location_of(val)
        found = inspect(*inputs, options, recorder, problems, given.resample)
    except GigasegError as error:
        return CheckResult(
            tuple(dict.fromkeys([*problems.found, *error.args])), tuple(recorder.warnings)
        )

    from gigaseg.runtimes.torch_device import Compute
    from gigaseg.training.planner import plan

    split, reasons = found.split, Recorder(SILENT)
    warn_of_unused_gpu(device, recorder.warn)
    planned = plan(choices, found.survey, Compute.pick(device, given.precision), reasons)
    if picture:
        _spare_inputs(picture, found)
        content = overlay_picture(split.train, split.val, found.survey)
        try:
            write_whole(picture, content)
        except EndsJob as error:
            cause = getattr(error.__cause__, "strerror", None) or error
            recorder.warn(f"{picture} could not be written ({cause}). Name another --out.")
            picture = None
    split.release()
    return replace(
        _described(found),
        problems=tuple(problems.found),
        warnings=tuple(recorder.warnings),
        split=SplitFile.of(split.train, split.val, val_is_apart=val is not None),
        plan=tuple(reasons.notes),
        recipe=planned,
        picture=picture,
    )


def _spare_inputs(picture: Path, found: Inspection) -> None:
    if not picture.exists():
        return
    scenes = found.split.train + found.split.val
    files = [file for scene in scenes for file in scene.image.files]
    for path in {scene.mask.path for scene in scenes}:
        files += list_raster_files(path) if path.suffix.lower() == ".vrt" else [path]
    if any(isinstance(f, Path) and f.samefile(picture) for f in files):
        raise GigasegError(f"{picture} is an input. Name another --out.")


def _described(found: Inspection) -> CheckResult:
    (train, val, _), survey = found.split, found.survey
    parts = {"train": {scene.image for scene in train}, "val": {scene.image for scene in val}}
    pairs = {
        scene.image: CheckedPair(
            str(scene.image.files[0]), str(scene.mask.path),
            scene.image.extent.width, scene.image.extent.height,
            " and ".join(name for name, images in parts.items() if scene.image in images),
        )
        for scene in train + val
    }  # fmt: skip
    shares = ((n / max(int(n.sum()), 1)).tolist() for n in (survey.pixels.sum(0), found.val_pixels))
    rows = zip(train[0].classes.classes, *shares, strict=True)
    return CheckResult(
        pairs=tuple(pairs.values()),
        dtype=survey.dtype,
        ranges=survey.ranges,
        pixel_size=survey.pixel_size,
        classes=tuple(ClassShare(row.name, row.value, *both) for row, *both in rows),
        ignored=found.ignored_share,
    )
