"""How much ground, or how much of a slide, a pixel covers."""

import math
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

from gigaseg.raster.source import Source

AreaUnit = Literal["m2", "um2", "px"]
KNOT_METRES, MOST_KNOTS = 20_000, 128


def area_unit(source: Source) -> AreaUnit:
    return "px" if source.pixel_size is None else "m2" if source.ground else "um2"


class PixelAreas:
    """In most projections it varies across a map, so it is measured on a lattice."""

    def __init__(self, source: Source) -> None:
        self.unit, extent, size = area_unit(source), source.extent, source.pixel_size
        self.even_over = extent.height, extent.width
        """Within so many rows and columns, the middle pixel stands for all."""
        self._knots: NDArray[np.float64] = np.full((2, 2), math.prod(size) * 1e12 if size else 1.0)
        if source.ground and size:
            cells = np.ceil(np.multiply(self.even_over, size) / KNOT_METRES).clip(1, MOST_KNOTS)
            down, across = np.ceil(self.even_over / cells).astype(int).tolist()
            self.even_over = down, across
            # Half a pixel inside, as a map may end at a pole.
            rows, columns = (
                (np.arange(math.ceil(side / step) + 1) * step).clip(0.5, side - 0.5)
                for side, step in ((extent.height, down), (extent.width, across))
            )
            points = np.stack(np.meshgrid(columns, rows), -1)
            self._knots = source.ground.pixel_areas(points.reshape(-1, 2)).reshape(points.shape[:2])

    def at(self, columns: NDArray[Any], rows: NDArray[Any]) -> NDArray[np.float64]:
        knots = self._knots
        y, x = rows / self.even_over[0], columns / self.even_over[1]
        row, column = (
            at.astype(int).clip(0, n - 2) for at, n in zip((y, x), knots.shape, strict=True)
        )
        upper, lower = (
            knots[r, column] + (x - column) * (knots[r, column + 1] - knots[r, column])
            for r in (row, row + 1)
        )
        return np.asarray(upper + (y - row) * (lower - upper))
