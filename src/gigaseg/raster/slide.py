"""Whole slides, through OpenSlide. Only the scan is read: never the label or the macro image."""

import json
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
from cachetools import LRUCache, cached

from gigaseg.core.errors import GigasegError
from gigaseg.core.extras import import_extra
from gigaseg.core.limits import check_size
from gigaseg.core.window import Window
from gigaseg.raster.source import SLIDE_TAG, Patch, Pixels, Source, Validity, patch_of

SLIDE_SUFFIXES = frozenset([".svs", ".ndpi", ".mrxs", ".scn", ".bif", ".vms", ".vmu", ".svslide"])
CELL, CELLS_AT_ONCE = 256, 8
DARKEST_GLASS, WIDEST_GLASS_RANGE = 200, 20
MOST_OPEN = 64


class Slide(Source):
    """Glass is invalid: a cell that is bright and even, as are the eight around it."""

    bands, dtype = 3, "uint8"

    def __init__(self, path: Path) -> None:
        self.path, self.name = path, str(path)
        parts = sorted(path.with_suffix("").glob("*")) if path.suffix.lower() == ".mrxs" else []
        self.files = (path, *(part for part in parts if part.is_file()))
        with self._opened() as slide:
            self.extent = Window(0, 0, *slide.dimensions[::-1])
            self._level_numbers = {
                round(factor): number
                for number, factor in enumerate(slide.level_downsamples)
                if abs(factor / round(factor) - 1) < 0.002
            }
            facts = {key: slide.properties.get(f"openslide.{key}", 0) for key in _FACTS}
        check_size(path, self.extent, self.bands)
        self.levels = tuple(self._level_numbers)
        down, across, left, top = map(float, facts.values())
        self.pixel_size = (down / 1e6, across / 1e6) if min(down, across) > 0 else None
        # QuPath counts from the corner of the scanned area.
        self.drawing_origin = int(left), int(top)
        self._tissue: dict[Window, Validity] = {}

    @property
    def map_tags(self) -> dict[str, str]:
        return {SLIDE_TAG: json.dumps([self.pixel_size, self.drawing_origin])}

    def __getstate__(self) -> dict[str, Any]:
        """For a cluster's worker, which has its own working folder."""
        return vars(self) | {"path": self.path.absolute(), "_tissue": {}}

    def read(self, window: Window) -> Patch:
        return self.read_level(window, 1)

    def read_level(self, window: Window, level: int) -> Patch:
        valid = self._validity(window, level)
        if not valid.any():
            return Patch(np.full((3, *valid.shape), 255, np.uint8), valid)
        return patch_of(self._pixels(window, level), valid)

    def validity(self, window: Window) -> Validity | None:
        return self._validity(window, 1)

    def probe(self) -> None:
        self._pixels(Window(self.extent.height - 1, self.extent.width - 1, 1, 1), 1)

    def _pixels(self, window: Window, level: int) -> Pixels:
        size = -(-window.width // level), -(-window.height // level)
        with self._opened() as slide:
            region = slide.read_region(
                (window.column, window.row), self._level_numbers[level], size
            )
        rgba = np.asarray(region).transpose(2, 0, 1)
        # What was not scanned is transparent.
        return rgba[:3] if rgba[3].all() else np.where(rgba[3] > 0, rgba[:3], np.uint8(255))

    def _validity(self, window: Window, level: int) -> Validity:
        cells = window.reduced(CELL)
        around = cells.grown(1)
        tissue = np.zeros((around.height, around.width), bool)
        known = around.clipped_to(self.extent.reduced(CELL))
        for group in known.reduced(CELLS_AT_ONCE).tiles(1, 1):
            held = group.enlarged(CELLS_AT_ONCE)
            part = held.clipped_to(known)
            found = self._tissue_in(held)[part.relative_to(held).slices]
            tissue[part.relative_to(around).slices] = found
        near = np.asarray(np.lib.stride_tricks.sliding_window_view(tissue, (3, 3)).any((2, 3)))
        rows = np.arange(window.row, window.bottom, level) // CELL - cells.row
        columns = np.arange(window.column, window.right, level) // CELL - cells.column
        return np.asarray(near[:, columns][rows])

    def _tissue_in(self, cells: Window) -> Validity:
        if cells not in self._tissue:
            level = max(level for level in self.levels if 16 % level == 0)
            window, side = cells.enlarged(CELL).clipped_to(self.extent), CELL // level
            pixels = self._pixels(window, level)
            starts = [np.arange(0, length, side) for length in pixels.shape[1:]]
            low, high = (
                extreme.reduceat(extreme.reduceat(pixels, starts[0], 1), starts[1], 2)
                for extreme in (np.minimum, np.maximum)
            )
            marked = (low < DARKEST_GLASS) | (high - low > WIDEST_GLASS_RANGE)
            self._tissue[cells] = np.asarray(marked.any(0))
        return self._tissue[cells]

    @contextmanager
    def _opened(self) -> Iterator[Any]:
        openslide = import_extra("openslide", "slides", self.path)
        try:
            yield _handle(self)
        except openslide.OpenSlideError as error:
            raise GigasegError(
                f"{self.path} cannot be read as a slide ({error}). If it is damaged, copy it again."
            ) from error


_FACTS = ("mpp-y", "mpp-x", "bounds-x", "bounds-y")
_tile_cache: list[Any] = []


@cached(LRUCache(MOST_OPEN), lock=threading.Lock())
def _handle(slide: Slide) -> Any:
    """Handles are safe in any thread. They share one cache of tiles."""
    import openslide

    if not _tile_cache:
        _tile_cache.append(openslide.OpenSlideCache(64 << 20))
    handle = openslide.OpenSlide(slide.path)
    handle.set_cache(_tile_cache[0])
    return handle
