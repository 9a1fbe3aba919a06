"""gigaseg.view"""

import time
from contextlib import ExitStack
from dataclasses import dataclass, replace
from html import escape
from pathlib import Path

from gigaseg.api import PathLike
from gigaseg.api.options import Bands, data_options, local
from gigaseg.core.errors import GigasegError, Problems
from gigaseg.core.location import location_of
from gigaseg.core.outputs import (
    partial_folder,
    publish,
    remove_with_rollback,
    scratch_folder,
    workspace,
    writing,
)
from gigaseg.core.reporter import SILENT, Reporter, part_of
from gigaseg.core.threads import apply_threads_keyword
from gigaseg.data.labels import on_grid_of
from gigaseg.data.listing import list_items
from gigaseg.data.masks import MaskFile
from gigaseg.data.opening import open_scenes
from gigaseg.data.options import BareGround
from gigaseg.data.predictions import classes_of_map, classes_written_in, map_labels, table_for
from gigaseg.metrics.scores import Scores
from gigaseg.raster.gdal import gdal_job
from gigaseg.raster.image import open_image
from gigaseg.report.viewer import MARK, PAGE, TILES, Shown, build_viewer


@dataclass(frozen=True)
class ViewResult:
    page: Path
    """The file to open."""
    scores: Scores | None
    seconds: float

    def _repr_html_(self) -> str:
        table = self.scores._repr_html_() if self.scores else ""
        return f"<p>Open <code>{escape(str(self.page.absolute()))}</code> in a browser.</p>{table}"


@gdal_job()
@apply_threads_keyword
def view(
    image: PathLike,
    out: PathLike,
    *,
    prediction: PathLike | None = None,
    truth: PathLike | None = None,
    classes: PathLike | None = None,
    class_field: str | None = None,
    aoi: PathLike | None = None,
    bands: Bands | None = None,
    bare_ground: BareGround | None = None,
    line_width: float | str | None = None,
    threads: int | None = None,
    overwrite: bool = False,
    reporter: Reporter = SILENT,
) -> ViewResult:
    """Write a folder that shows an image of any size, its map and its labels in a browser."""
    started, location, folder = time.monotonic(), location_of(image), Path(out)
    if isinstance(location, Path) and location.is_dir():
        raise GigasegError(f"{image} is a folder. Name one image, or a VRT of its sheets.")
    _refuse_to_replace(folder, overwrite)
    options = data_options(
        labels=truth, classes=classes, class_field=class_field, aoi=aoi, bands=bands,
        bare_ground=bare_ground, line_width=line_width, benchmark=None, splits=None,
    )  # fmt: skip
    if not truth and (aoi or options.of_shapes):
        raise GigasegError("--aoi and the options for shapes are about --truth. Leave them out.")
    mask = MaskFile(path) if (path := local(prediction)) else None
    table = table_for(options.classes, classes_written_in(mask) if mask else None, str(classes))

    with ExitStack() as cleanup:
        source, drawn, predicted = open_image([location], options.bands), None, None
        if truth:
            problems = Problems()
            images = dict.fromkeys(list_items(location, options, reporter, problems), source)
            scenes = open_scenes(images, replace(options, classes=table), reporter, problems)
            problems.raise_any()
            (scene,) = scenes.values()
            table, drawn = scene.classes, scene.drawn
            cleanup.callback(scene.release)
        if mask:
            table = table or classes_of_map(mask, None, reporter)
            labels = on_grid_of(source, map_labels(mask, table), mask.file)
            predicted = labels.read
            cleanup.callback(labels.release)
        cleanup.callback(source.release)

        held = cleanup.enter_context(workspace(partial_folder(folder, is_folder=True)))
        with writing(folder), scratch_folder(held / "view") as scratch:
            shown = Shown(location.name, source, table, predicted, drawn)
            scores = build_viewer(scratch, shown, part_of(reporter, "Drawing", 0, 1, location.name))
            # The page goes first, since it is what marks the tiles as gigaseg's.
            with remove_with_rollback([folder / TILES], scratch):
                publish(scratch / PAGE, folder / PAGE)
            (scratch / TILES).rename(folder / TILES)
    reporter.progress("Drawing", 1)
    return ViewResult(folder / PAGE, scores, time.monotonic() - started)


def _refuse_to_replace(folder: Path, overwrite: bool) -> None:
    page = folder / PAGE
    is_viewer = page.is_file() and MARK.encode() in page.read_bytes()[:500]
    if folder.is_file() or (not is_viewer and (page.exists() or (folder / TILES).exists())):
        raise GigasegError(
            f"{folder} is a file, or has an {PAGE} or {TILES} of its own. Name another --out."
        )
    if is_viewer and (folder / TILES).exists() and not overwrite:
        raise GigasegError(f"{page} already exists. Name another --out, or pass --overwrite.")
