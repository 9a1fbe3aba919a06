"""Writing maps block by block, in memory that does not grow with them."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import rasterio
import rasterio.shutil
from numpy.typing import NDArray

from gigaseg.core.background import map_ahead
from gigaseg.core.classes import IGNORE, ClassTable, Labels, Planes
from gigaseg.core.errors import GigasegError
from gigaseg.core.outputs import unwritable
from gigaseg.core.threads import get_thread_count
from gigaseg.core.window import Window
from gigaseg.raster.gdal import GDAL_ERRORS, gdal_window
from gigaseg.raster.gdal_paths import alias_output_path
from gigaseg.raster.source import Source
from gigaseg.raster.whole_tiles import TILE, WholeTiles

CLASSES_TAG, PROBABILITIES_TAG = "GIGASEG_CLASSES", "GIGASEG_PROBABILITIES"
Blocks = Iterable[tuple[Window, Labels]]
Georeference = dict[str, Any]

# Overviews must pick labels, not blend them; compressed output is BigTIFF only when asked.
_COG = {
    "driver": "COG", "compress": "deflate", "level": "4", "overview_resampling": "nearest",
    "bigtiff": "if_safer",
}  # fmt: skip
_SMOOTH_COG = _COG | {"level": "1", "predictor": "yes"}
FORMATS: dict[str, dict[str, str]] = {".tif": _COG, ".tiff": _COG, ".png": {"driver": "PNG"}}
MAP_SIDECAR_SUFFIXES = (".aux.xml", ".ovr", ".msk")
"""GDAL trusts these over the file itself, so they must be replaced together with it."""


def check_format(out: Path, classes: ClassTable) -> None:
    if out.suffix.lower() not in FORMATS:
        raise GigasegError(f"{out} is no kind of map that gigaseg writes. End it in .tif or .png.")
    if out.suffix.lower() == ".png" and classes.value_lookup().dtype.kind != "u":
        raise GigasegError(f"{out}: a PNG cannot hold this model's class values. Write a .tif.")


def build_map(
    built: Path, blocks: Blocks, extent: Window, classes: ClassTable, image: Source
) -> None:
    """Write a COG or a PNG. It goes by way of a tiled file, as rasterio builds those in memory."""
    tiled = built.with_name("tiled.tif")
    labelled = write_tiled(tiled, blocks, extent, classes, image)
    _copy(tiled, built, FORMATS[built.suffix.lower()])
    _check_whole(built, labelled, classes.nodata, CLASSES_TAG)


def write_tiled(
    path: Path, blocks: Blocks, extent: Window, classes: ClassTable, image: Source | None = None
) -> int:
    """Write each block while the next one is being made. Return how many pixels have a label."""
    lookup = classes.value_lookup()
    layout = {"count": 1, "dtype": lookup.dtype, "nodata": classes.nodata}
    place, tags = (image.georeference, image.map_tags) if image else ({}, {})
    with _Tiled.opened(path, extent, layout | place) as tiled:
        tiled.dataset.update_tags(**{CLASSES_TAG: classes.model_dump_json()}, **tags)
        tiled.dataset.update_tags(1, **{f"CLASS_{c.value}": c.name for c in classes.classes})
        if lookup.dtype.kind == "u":
            tiled.dataset.write_colormap(1, {c.value: c.rgb for c in classes.classes})

        def write(block: tuple[Window, Labels]) -> None:
            tiled.write(block[0], block[1][None], lambda labels: looked_up(labels, lookup))

        for _ in map_ahead(write, blocks):
            pass
    return tiled.labelled


@contextmanager
def writing_planes(
    path: Path, extent: Window, count: int, georeference: Georeference
) -> Iterator[Callable[[Window, Planes], None]]:
    """Write planes as they are, to be read back by gigaseg."""
    with _Tiled.opened(path, extent, _planes(count) | georeference) as tiled:
        yield tiled.write
    _check_whole(path, tiled.labelled, IGNORE)


@contextmanager
def writing_probabilities(
    built: Path, extent: Window, classes: ClassTable, georeference: Georeference
) -> Iterator[Callable[[Window, Planes], None]]:
    """Write a COG with a band of percent for each class."""
    path = built.with_name("tiled.tif")
    with _Tiled.opened(path, extent, _planes(len(classes)) | georeference) as tiled:
        tiled.dataset.update_tags(**{PROBABILITIES_TAG: "percent"})
        tiled.dataset.descriptions, tiled.dataset.scales = classes.names, [0.01] * len(classes)
        yield tiled.write
    _copy(path, built, _SMOOTH_COG)
    _check_whole(built, tiled.labelled, IGNORE, PROBABILITIES_TAG)


def looked_up(labels: NDArray[np.uint8], lookup: NDArray[Any]) -> NDArray[Any]:
    if lookup.dtype != np.uint8:
        return np.asarray(lookup[labels])
    if (lookup[: (top := int(labels.max()) + 1)] == np.arange(top)).all():
        return labels
    # Several times faster than indexing.
    return np.frombuffer(labels.tobytes().translate(lookup.tobytes()), np.uint8).reshape(
        labels.shape
    )


class _Tiled:
    def __init__(self, dataset: Any, extent: Window) -> None:
        self.dataset, self.extent, self.labelled = dataset, extent, 0
        self._tiles = WholeTiles(extent.height, extent.width)

    @classmethod
    @contextmanager
    def opened(cls, path: Path, extent: Window, options: dict[str, Any]) -> Iterator[_Tiled]:
        with _writing(path) as alias, rasterio.open(
            alias, "w", driver="GTiff", height=extent.height, width=extent.width, tiled=True,
            blockxsize=TILE, blockysize=TILE, compress="zstd", zstd_level=1, bigtiff="yes",
            sparse_ok=True, **options,
        ) as dataset:  # fmt: skip
            yield cls(dataset, extent)

    def write(
        self, window: Window, planes: Planes, spelt: Callable[[Planes], NDArray[Any]] = np.asarray
    ) -> None:
        self.labelled += int(np.count_nonzero(planes[0] != IGNORE))
        if whole := self._tiles.completed_by(window.relative_to(self.extent), planes):
            self.dataset.write(spelt(whole[1]), window=gdal_window(whole[0]))


def _planes(count: int) -> dict[str, Any]:
    # Three or four bands of bytes would be taken for colours and alpha.
    return {
        "count": count,
        "dtype": "uint8",
        "nodata": IGNORE,
        "photometric": "minisblack",
    }


@contextmanager
def _writing(path: Path) -> Iterator[Path]:
    """Yield the path to pass to rasterio in place of `path`."""
    try:
        with alias_output_path(path) as alias:
            yield alias
    except GDAL_ERRORS as error:
        raise unwritable(path, error.__cause__ or error) from error


def _copy(tiled: Path, built: Path, options: dict[str, str]) -> None:
    # GDAL keeps the overviews in a passing file, and would compress that hard.
    with _writing(built) as alias, rasterio.Env(ZSTD_LEVEL_OVERVIEW=1):
        if options["driver"] == "COG":
            options = options | {"num_threads": str(get_thread_count())}
        rasterio.shutil.copy(alias.with_name(tiled.name), alias, **options)


def _check_whole(path: Path, labelled: int, nodata: int, tag: str | None = None) -> None:
    """GDAL does not report a disk that fills while it closes a file."""
    with _writing(path) as alias, rasterio.open(alias) as dataset:
        parts = (dataset.read(window=block) for _, block in dataset.block_windows(1))
        found = sum(int(np.count_nonzero(part != nodata)) for part in parts)
        if found != labelled * dataset.count or (tag and tag not in dataset.tags()):
            raise unwritable(path, "part of it is missing")
