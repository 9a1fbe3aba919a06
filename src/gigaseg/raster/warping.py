"""Reading one georeferenced grid as if it were another, by nearest neighbour."""

from collections.abc import Callable

import numpy as np

from gigaseg.core.errors import GigasegError
from gigaseg.core.window import Window
from gigaseg.raster.ground import Points, outline, window_around
from gigaseg.raster.source import Patch, Pixels, Source, patch_of

SAME_PLACE = 0.25
"""Grids that differ by less, in pixels, are one."""
LATTICE = 64
"""Positions are exact on a lattice of this step, and interpolated between."""
TILE, MOST_READ_AT_ONCE = 1024, 1 << 24


class Placement:
    """Where `source` lies on the grid of `target`."""

    def __init__(self, source: Source, target: Source) -> None:
        self._extent = source.extent
        self.shift: tuple[int, int] | None = (0, 0)
        """The row and column of its corner, if its pixels are the target's own."""
        self.footprint = source.extent
        if source.ground and target.ground:
            self._from, self._to = source.ground, target.ground
            edge = outline(source.extent)
            there = source.ground.carried_to(target.ground, edge)
            across, down = shift = np.round(there[0]).astype(int).tolist()
            if np.abs(there - edge - shift).max() < SAME_PLACE:
                self.shift, self.footprint = (down, across), source.extent.moved(down, across)
            else:
                self.shift, self.footprint = None, window_around(there)
        elif source.extent != target.extent:
            raise _other_size(source, target)

    def under(self, window: Window) -> Window:
        """Return the part of the source that a window of the target needs."""
        if self.shift is not None:
            return window.moved(-self.shift[0], -self.shift[1]).clipped_to(self._extent)
        around = window_around(self._to.carried_to(self._from, outline(window)))
        return around.grown(1).clipped_to(self._extent)

    def read(
        self, read: Callable[[Window], Patch], window: Window, bands: int, dtype: str
    ) -> Patch:
        """`read` gives the source's windows. What the source does not reach is invalid."""
        if self.shift is not None and window.clipped_to(self.footprint) == window:
            return read(self.under(window))
        pixels = np.zeros((bands, window.height, window.width), dtype)
        valid = np.zeros(pixels.shape[1:], bool)
        pending = [window] if self.shift is not None else list(window.tiles(TILE, TILE))
        while pending:
            part = pending.pop()
            if not (needed := self.under(part)).area:
                continue
            if self.shift is not None:
                part, patch = needed.moved(*self.shift), read(needed)
            elif needed.area > MOST_READ_AT_ONCE and part.area > 1:
                pending += part.tiles(-(-part.height // 2), -(-part.width // 2))
                continue
            else:
                patch = self._resampled(read(needed), needed, part)
            where = part.relative_to(window).slices
            pixels[:, *where] = patch.pixels
            valid[where] = True if patch.valid is None else patch.valid
        return patch_of(pixels, valid)

    def _resampled(self, patch: Patch, held: Window, window: Window) -> Patch:
        columns, rows = self._positions(window)
        columns, rows = columns - held.column, rows - held.row
        inside = (rows >= 0) & (rows < held.height) & (columns >= 0) & (columns < held.width)
        flat = np.where(inside, rows * held.width + columns, 0)
        pixels = patch.pixels.reshape(len(patch.pixels), -1).take(flat, axis=1)
        return Patch(pixels, inside if patch.valid is None else inside & patch.valid.take(flat))

    def _positions(self, window: Window) -> Pixels:
        """Return the source's (column, row) under each pixel's centre: (2, height, width)."""
        cells = window.reduced(LATTICE)
        ys = LATTICE * np.arange(cells.row, cells.bottom + 1.0) + 0.5
        xs = LATTICE * np.arange(cells.column, cells.right + 1.0) + 0.5
        knots = np.stack(np.meshgrid(xs, ys), -1).reshape(-1, 2)
        exact: Points = self._to.carried_to(self._from, knots).T.reshape(2, len(ys), len(xs))
        inner = window.relative_to(cells.enlarged(LATTICE))
        for axis, wanted in ((2, inner.slices[1]), (1, inner.slices[0])):
            cell, offset = np.divmod(np.arange(wanted.start, wanted.stop), LATTICE)
            share = (offset / LATTICE).reshape(-1, *[1] * (2 - axis))
            exact = exact.take(cell, axis) + share * np.diff(exact, axis=axis).take(cell, axis)
        # A centre on a pixel's edge must not flicker between its two sides.
        return np.floor(exact + 1e-6).astype(np.int64)


def _other_size(source: Source, target: Source) -> GigasegError:
    theirs, ours = source.extent, target.extent
    turned = (theirs.height, theirs.width) == (ours.width, ours.height)
    return GigasegError(
        f"{source.name} is {theirs.width}x{theirs.height}, but {target.name} is "
        f"{ours.width}x{ours.height}. Export them at one size, or both with a georeference."
        + " Files are read as viewers show them, turned by their EXIF orientation."
        * turned
    )
