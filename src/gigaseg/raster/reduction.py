"""Reading a source at a fraction of its size, in memory that the fraction bounds."""

import math
from typing import NamedTuple

import numpy as np

from gigaseg.core.spec import PredictionSpec
from gigaseg.core.window import Window
from gigaseg.raster.scale import SAME_SIZE, Scale, working_scale
from gigaseg.raster.source import Patch, Source, patch_of

VALUES_AT_ONCE = 1 << 23


class View(NamedTuple):
    """How a network comes to see an image at its scale."""

    reduction: int
    """The factor that it is reduced by while it is read."""
    scale: Scale
    """The rest, which the runtime does."""


def view_of(source: Source, spec: PredictionSpec) -> View:
    scale = working_scale(source, spec)
    finest = max(scale) * max(spec.test.scales)
    level = max(n for n in source.levels if n == 1 or n * finest <= 1 + SAME_SIZE)
    smallest_rest = 0.25 if source.bands <= 4 else 0.5
    reduction = level * math.ceil(smallest_rest / (finest * level) - 1e-6)
    return View(reduction, scale.times(reduction))


def read_reduced(source: Source, window: Window, factor: int) -> Patch:
    """Average the valid pixels of squares that start at the window's corner."""
    level = max(level for level in source.levels if factor % level == 0)
    rest = factor // level
    if rest == 1:
        return source.read_level(window, level)
    cells = window.relative_to(window).reduced(factor)
    pixels = np.empty((source.bands, cells.height, cells.width), source.dtype)
    valid = np.empty(pixels.shape[1:], bool)
    # A power of two, so that pieces tend to end where a file's tiles do.
    side = factor << int(math.log2(max(math.isqrt(VALUES_AT_ONCE // source.bands) // rest, 1)))
    for tile in window.tiles(side, side):
        where = tile.relative_to(window).reduced(factor).slices
        pixels[:, *where], valid[where] = _averaged(source.read_level(tile, level), rest)
    return patch_of(pixels, valid)


def _averaged(patch: Patch, factor: int) -> tuple[np.ndarray, np.ndarray]:
    def summed(planes: np.ndarray) -> np.ndarray:
        # Bytes add up several times faster as integers.
        for kind in (
            np.uint16 if planes.dtype in (np.uint8, bool) and factor <= 256 else np.float32,
            np.float32,
        ):
            total: np.ndarray = planes[:, ::factor].astype(kind)
            for start in range(1, factor):
                rows = planes[:, start::factor]
                total[:, : rows.shape[1]] += rows
            planes = total.swapaxes(1, 2)
        return planes

    used = np.ones(patch.pixels.shape[1:], bool) if patch.valid is None else patch.valid
    counts = summed(used[None])
    means = summed(patch.pixels if patch.valid is None else np.where(used, patch.pixels, 0))
    means /= np.maximum(counts, 1)
    return means if patch.pixels.dtype.kind == "f" else means.round(), counts[0] > 0
