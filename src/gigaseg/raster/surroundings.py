"""A coarse view of what lies around a window, on a grid that is anchored to the image."""

import math
import threading
import weakref
from collections.abc import Mapping
from typing import NamedTuple

import numpy as np
from cachetools import LRUCache, cached

from gigaseg.core.settings import CONTEXT_REGION
from gigaseg.core.spec import PredictionSpec
from gigaseg.core.window import Window
from gigaseg.raster.reduction import read_reduced
from gigaseg.raster.scale import working_scale
from gigaseg.raster.source import Patch, Source, patch_of

CACHE_BYTES = 128 << 20
"""Neighbours see much the same regions, which are dear to read and small to keep."""
ENTRY_BYTES = 8192


Regions = Mapping[Window, Patch]
"""Parts of the coarse view that are read already, by their place in it."""
NO_REGIONS: Regions = {}


class Surroundings(NamedTuple):
    patch: Patch
    """In whole regions. What lies beyond the image is invalid."""
    row: float
    column: float
    """Where, in this view, the patch that it surrounds starts."""
    step: float
    """This view's pixels per pixel of that patch."""

    def steps(self, canvas: Window, size: tuple[int, int]) -> tuple[float, float]:
        """Return this view's pixels per pixel of the patch's `canvas`, once resized to `size`."""
        return self.step * canvas.height / size[0], self.step * canvas.width / size[1]

    def of_part(self, part: Window) -> Surroundings:
        row, column = self.row + part.row * self.step, self.column + part.column * self.step
        return self._replace(row=row, column=column)

    def mirrored(self, width: int) -> Surroundings:
        """Go with the mirror image of a patch of `width`."""
        column = self.patch.pixels.shape[2] - self.column - width * self.step
        return self._replace(patch=self.patch.mirrored(), column=column)


def coarse_factor(source: Source, spec: PredictionSpec) -> int:
    """Return the image's pixels per side of a pixel of the coarse view."""
    down, across = working_scale(source, spec)
    exact = spec.context / CONTEXT_REGION / math.sqrt(down * across)
    level = max(n for n in source.levels if n == 1 or 4 * n <= exact)
    return max(round(exact / level), 1) * level


def surroundings_of(
    source: Source,
    window: Window,
    reduction: int,
    spec: PredictionSpec,
    known: Regions = NO_REGIONS,
) -> Surroundings | None:
    """Read what the model of `spec` wants to see around a window, if anything."""
    if not spec.context:
        return None
    return read_surroundings(source, window, reduction, coarse_factor(source, spec), known=known)


def view_around(window: Window, factor: int) -> Window:
    """In coarse pixels: the regions that the window touches, and those next to them."""
    return window.reduced(factor * CONTEXT_REGION).grown(1).enlarged(CONTEXT_REGION)


def regions_under(view: Window) -> list[Window]:
    return [place.enlarged(CONTEXT_REGION) for place in view.reduced(CONTEXT_REGION).tiles(1, 1)]


def read_surroundings(
    source: Source,
    window: Window,
    reduction: int,
    factor: int,
    view: Window | None = None,
    known: Regions = NO_REGIONS,
) -> Surroundings:
    """Go with `window`, read at `reduction`. The `view` is in coarse pixels."""
    view = view or view_around(window, factor)
    pixels = np.zeros((source.bands, view.height, view.width), source.dtype)
    valid = np.zeros(pixels.shape[1:], bool)
    inside = view.clipped_to(source.extent.reduced(factor))
    for region in regions_under(inside):
        part = region.clipped_to(inside)
        whole = known.get(region) or read_region(source, region, factor)
        patch = whole.crop(part.relative_to(region))
        where = part.relative_to(view).slices
        pixels[:, *where], valid[where] = patch.pixels, True if patch.valid is None else patch.valid
    row, column = window.row / factor - view.row, window.column / factor - view.column
    return Surroundings(patch_of(pixels, valid), row, column, reduction / factor)


@cached(
    LRUCache(CACHE_BYTES, getsizeof=lambda patch: patch.pixels.nbytes + ENTRY_BYTES),
    key=lambda source, region, factor: (weakref.ref(source), region, factor),
    condition=threading.Condition(),
)
def read_region(source: Source, region: Window, factor: int) -> Patch:
    pixels, valid = read_reduced(source, region.enlarged(factor).clipped_to(source.extent), factor)
    # A view of a whole decoded image would keep all of it alive.
    return Patch(pixels.copy(), None if valid is None else valid.copy())
