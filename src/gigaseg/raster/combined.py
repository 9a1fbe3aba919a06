"""Images made of several files: bands that are stacked, and sheets that lie side by side."""

from collections.abc import Sequence

import numpy as np
from affine import Affine

from gigaseg.core.errors import GigasegError, Problems
from gigaseg.core.limits import check_size
from gigaseg.core.window import Window
from gigaseg.raster.source import Patch, Source, patch_of
from gigaseg.raster.warping import Placement

READ_AHEAD = 8192
"""Rows by which the reads for far context may lead those for the blocks."""


class _Combined(Source):
    def __init__(self, parts: Sequence[Source]) -> None:
        self.parts = parts
        self.files = tuple(file for part in parts for file in part.files)
        self.dtype = np.result_type(*{part.dtype for part in parts}).name
        self.nodata = parts[0].nodata

    def probe(self) -> None:
        for part in self.parts:
            part.probe()

    def release(self) -> None:
        for part in self.parts:
            part.release()


class BandStack(_Combined):
    """On the grid of the finest band."""

    def __init__(self, parts: Sequence[Source]) -> None:
        super().__init__(parts)
        finest = max(parts, key=lambda part: part.extent.area)
        self.name = f"{parts[0].name} with its {len(parts) - 1} other band file(s)"
        self.extent, self.georeference = finest.extent, finest.georeference
        self.bands = sum(part.bands for part in parts)
        check_size(self.name, self.extent, self.bands)
        self._placed = [Placement(part, finest) for part in parts]
        for part, placed in zip(parts, self._placed, strict=True):
            if not placed.under(self.extent).area:
                raise GigasegError(
                    f"{part.name} shows other ground than {finest.name}. Check --bands."
                )
        self.may_have_gaps = any(part.may_have_gaps for part in parts)

    def read(self, window: Window) -> Patch:
        patches = [
            placed.read(part.read, window, part.bands, part.dtype)
            for part, placed in zip(self.parts, self._placed, strict=True)
        ]
        gaps = [patch.valid for patch in patches if patch.valid is not None]
        valid = np.any(gaps, axis=0) if len(gaps) == len(patches) else None
        return patch_of(np.concatenate([p.pixels for p in patches], dtype=self.dtype), valid)


class Mosaic(_Combined):
    """On the grid of the finest sheet. Where sheets overlap, the later one's valid pixels win."""

    def __init__(self, sheets: Sequence[Source], name: str) -> None:
        super().__init__(sheets)
        problems, widest = Problems(), max(sheets, key=lambda sheet: sheet.bands)
        for sheet in sheets:
            with problems.caught():
                sheet.check_like(widest.bands, widest.dtype, widest.name)
            if sheet.ground is None or sheet.ground.transform is None:
                problems.add(
                    f"{sheet.name} has no georeference that places it in one map. "
                    "Name a folder as --out, for a map of each image."
                )
        problems.raise_any()
        # Rounded, so that the first of several equal sheets decides.
        finest = min(sheets, key=lambda s: round(np.log(np.prod(s.pixel_size or 1)), 1))
        boxes = self._boxes([Placement(sheet, finest) for sheet in sheets])
        (top, left), (bottom, right) = boxes[:, :2].min(0).tolist(), boxes[:, 2:].max(0).tolist()
        self.name, self.bands = name, widest.bands
        self.extent = Window(0, 0, bottom - top, right - left)
        check_size(f"The mosaic of {name}", self.extent, self.bands)
        transform = finest.georeference["transform"] @ Affine.translation(left, top)
        self.georeference = {"crs": finest.georeference["crs"], "transform": transform}
        self.placed = [Placement(sheet, self) for sheet in sheets]
        self._bounds = self._boxes(self.placed)
        self._in_use: set[int] = set()

    @staticmethod
    def _boxes(placed: list[Placement]) -> np.ndarray:
        windows = (placement.footprint for placement in placed)
        return np.array([(w.row, w.column, w.bottom, w.right) for w in windows])

    def uncovered(self, index: int) -> list[Window]:
        """Return the parts of a sheet that no later one lies over."""
        parts = [self.placed[index].footprint]
        for later in (other for other in self.find_sheets(parts[0]) if other > index):
            parts = [rest for part in parts for rest in part.without(self.placed[later].footprint)]
        return parts

    def find_sheets(self, window: Window) -> list[int]:
        """Return the indices of the sheets that intersect `window`."""
        top, left, bottom, right = self._bounds.T
        hit = (top < window.bottom) & (bottom > window.row)
        hit &= (left < window.right) & (right > window.column)
        return [*np.flatnonzero(hit).tolist()]

    def read(self, window: Window) -> Patch:
        pixels = np.zeros((self.bands, window.height, window.width), self.dtype)
        valid = np.zeros(pixels.shape[1:], bool)
        for index in self.find_sheets(window):
            sheet, placed = self.parts[index], self.placed[index]
            part = window.clipped_to(placed.footprint)
            patch = placed.read(sheet.read, part, sheet.bands, sheet.dtype)
            where = part.relative_to(window).slices
            shown = True if patch.valid is None else patch.valid
            np.copyto(pixels[:, *where], patch.pixels, where=shown)
            valid[where] |= shown
            self._in_use.add(index)
        # Blocks go from top to bottom, so sheets well above this one are done with.
        passed = window.row - window.height - READ_AHEAD
        for index in [i for i in tuple(self._in_use) if self.placed[i].footprint.bottom < passed]:
            self._in_use.discard(index)
            self.parts[index].release()
        return patch_of(pixels, valid)
