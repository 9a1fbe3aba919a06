"""Benchmarks' masks that a table of values or colours cannot decode."""

import zlib
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path

import numpy as np

from gigaseg.core.classes import ClassTable, Labels
from gigaseg.core.errors import GigasegError
from gigaseg.core.window import Window
from gigaseg.data.benchmarks.class_lists import PASCAL_CONTEXT
from gigaseg.data.labels import LabelSource, on_grid_of
from gigaseg.data.masks import MaskFile, RasterLabels
from gigaseg.raster.file import RasterFile
from gigaseg.raster.image import ImageFile
from gigaseg.raster.source import Pixels, Source


class Decoded(LabelSource):
    def __init__(self, path: Path, source: Source, decode: Callable[[Pixels], Labels]) -> None:
        self.path, self.source, self.decode = path, source, decode

    def read(self, window: Window) -> Labels:
        return self.decode(self.source.read(window).pixels)

    def release(self) -> None:
        self.source.release()


class MatLabels(LabelSource):
    """PASCAL Context's `LabelMap`, whose rare classes count as background."""

    def __init__(self, path: Path, image: ImageFile, table: ClassTable) -> None:
        self.path, self.image = path, image
        self.lookup = np.full(max(PASCAL_CONTEXT) + 2, table.values[0], np.uint8)
        self.lookup[[*PASCAL_CONTEXT]] = [table.names.index(n) for n in PASCAL_CONTEXT.values()]

    def read(self, window: Window) -> Labels:
        raw, extent = _label_map(self.path), self.image.extent
        if raw.shape != (extent.height, extent.width):
            raise GigasegError(
                f"{self.path} has the shape {raw.shape}, but {self.image.name} is "
                f"{extent.width}x{extent.height}. Unpack both again."
            )
        return self.lookup.take(raw[window.slices], mode="clip")


@lru_cache(maxsize=8)
def _label_map(path: Path) -> Pixels:
    from scipy.io import matlab

    try:
        with path.open("rb") as file:
            return np.asarray(matlab.loadmat(file)["LabelMap"], np.int32)
    except (OSError, ValueError, KeyError, IndexError, zlib.error, matlab.MatReadError) as error:
        raise GigasegError(f"{path} holds no LabelMap ({error}). Unpack it again.") from error


def by_table(path: Path, image: ImageFile, table: ClassTable) -> LabelSource:
    if path.suffix == ".mat":
        return MatLabels(path, image, table)
    mask = MaskFile(path)
    return on_grid_of(image, RasterLabels(mask, table), mask.file)


def above_zero(path: Path, image: ImageFile, table: ClassTable) -> LabelSource:
    mask = RasterFile(path)
    labels = Decoded(path, mask, lambda pixels: (pixels.max(axis=0) > 0).astype(np.uint8))
    return on_grid_of(image, labels, mask)


def thresholded_colors(path: Path, image: ImageFile, table: ClassTable) -> LabelSource:
    """DeepGlobe's colours are not exact. Red, which no class has, is unknown."""
    mask = ImageFile(path)
    lookup = np.zeros((2, 2, 2), np.uint8)
    for index, label_class in enumerate(table.classes):
        lookup[tuple(channel // 128 for channel in label_class.rgb)] = index

    def decode(pixels: Pixels) -> Labels:
        bits = np.broadcast_to(pixels >= 128, (3, *pixels.shape[1:])).astype(np.uint8)
        return np.asarray(lookup.ravel().take(bits[0] * 4 + bits[1] * 2 + bits[2]))

    return on_grid_of(image, Decoded(path, mask, decode), mask)
