"""A folder that shows an image and its maps in a browser, with no server."""

import base64
import threading
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path

import numpy as np

from gigaseg.core.classes import IGNORE, ClassTable
from gigaseg.core.reporter import Progress
from gigaseg.core.threads import get_thread_count
from gigaseg.core.window import Window
from gigaseg.data.statistics import band_statistics
from gigaseg.evaluation.streaming import ReadLabels, count_tile
from gigaseg.metrics.boundary import BOUNDARY_WIDTH
from gigaseg.metrics.counts import Counts
from gigaseg.metrics.scores import Scores, scores_of
from gigaseg.raster.image import VIEWER_TILES
from gigaseg.raster.sampling import Ranges
from gigaseg.raster.source import Source
from gigaseg.report.colors import ERROR_PALETTE, as_rgb, class_palette, errors_of
from gigaseg.report.pages import page
from gigaseg.report.pyramid import TILE, Pyramid, Square

PAGE, TILES = "index.html", VIEWER_TILES
MARK = '<meta name="generator" content="gigaseg view">'


@dataclass(frozen=True)
class Shown:
    title: str
    image: Source
    classes: ClassTable | None
    prediction: ReadLabels | None
    truth: ReadLabels | None


def build_viewer(folder: Path, shown: Shown, progress: Progress) -> Scores | None:
    """One pass draws the tiles and, where there is both a prediction and a truth, scores it."""
    image, classes, ranges = shown.image, shown.classes, _ranges(shown.image)
    layers = {"truth": shown.truth, "prediction": shown.prediction}
    readers = {name: read for name, read in layers.items() if read}
    palettes = dict.fromkeys(readers, class_palette(classes)) if classes else {}
    palettes |= {"errors": ERROR_PALETTE} if len(readers) == 2 else {}
    counts, counting = Counts.empty(len(classes or ())), threading.Lock()

    def read(window: Window) -> Square:
        around = window.grown(BOUNDARY_WIDTH * (len(readers) == 2)).clipped_to(image.extent)
        inner, labels = window.relative_to(around), {name: r(around) for name, r in readers.items()}
        seen = image.read(around)
        if len(readers) == 2:
            truth, prediction = labels.values()
            if seen.valid is not None:
                truth[~seen.valid] = IGNORE
            own = Counts.empty(len(counts.confusion))
            count_tile(own, inner, truth, prediction, BOUNDARY_WIDTH)
            with counting:
                counts.add(own)
            labels["errors"] = errors_of(truth, prediction)
        patch = seen.crop(inner)
        picture = as_rgb(patch, ranges) if patch.valid is None or patch.valid.any() else None
        return Square(picture, {name: layer[inner.slices] for name, layer in labels.items()})

    pyramid = Pyramid(folder / TILES, image.extent, palettes)
    pyramid.folder.mkdir()
    pyramid.build(read, get_thread_count(), progress)
    scores = scores_of(counts, classes.names) if classes and counts.confusion.any() else None
    leaflet = Path(import_module("xstatic.pkg.leaflet").BASE_DIR)
    settings = {
        "width": image.extent.width, "height": image.extent.height, "tile": TILE,
        "folder": TILES,
        "layers": pyramid.layers, "metres": image.pixel_size and image.pixel_size[1],
        "present": [base64.b64encode(level.tobytes()).decode() for level in pyramid.present],
    }  # fmt: skip
    library = {end: (leaflet / f"leaflet.{end}").read_text("utf-8") for end in ("js", "css")}
    text = page("viewer.html", shown=shown, scores=scores, settings=settings, leaflet=library)
    (folder / PAGE).write_text(text, encoding="utf-8")
    return scores


def _ranges(image: Source) -> Ranges:
    if image.dtype == "uint8":
        return ()
    cells = image.extent.tiles(
        *np.ceil(np.divide((image.extent.height, image.extent.width), 8)).astype(int).tolist()
    )
    return band_statistics(((image, cell.middle(256)) for cell in cells), image.bands)[1]
