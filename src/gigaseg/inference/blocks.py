"""The grid of blocks that an image is predicted in."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple, Self

from gigaseg.core.spec import PredictionSpec
from gigaseg.core.window import Window
from gigaseg.raster.reduction import View

PROBABILITIES_PER_BLOCK = 1 << 27
"""Sliding windows add theirs up over a block's core."""


class Block(NamedTuple):
    window: Window
    """What the network sees."""
    core: Window
    """What it labels. The cores of an area cover it exactly once."""
    area: Window
    """What the grid is anchored to."""

    def reduced(self, factor: int) -> Block:
        return Block(*(part.relative_to(self.area).reduced(factor) for part in self))


class Axis(NamedTuple):
    """Windows start at multiples of `step`. In the image's pixels."""

    step: int
    halo: int

    def spans(self, first: int, length: int) -> Iterator[tuple[int, int, int, int]]:
        """Yield each window's start and length, and its core's.

        At the image's edges there is no neighbour to leave a halo to.
        """
        for start in range(0, max(length - 2 * self.halo, 1), self.step):
            end = min(start + self.step + 2 * self.halo, length)
            low, high = start + self.halo if start else 0, end - self.halo * (end < length)
            yield first + start, end - start, first + low, high - low


@dataclass(frozen=True)
class Grid:
    rows: Axis
    columns: Axis

    @classmethod
    def of(cls, spec: PredictionSpec, view: View, area: Window, step: int | None = None) -> Self:
        """`step`, in the network's pixels, asks for other blocks than the model's own."""
        test, (reduction, scale) = spec.test, view
        if spec.sees_whole_images:
            return cls(Axis(area.height, 0), Axis(area.width, 0))
        if test.mode == "sliding":
            side = min(math.isqrt(PROBABILITIES_PER_BLOCK // len(spec.classes)), 4096)
            steps = scale.covered_by(step, step) if step else (side, side)
            halos = scale.times(min(test.scales)).covered_by(*test.window)
        else:
            step = step or spec.window - 2 * spec.halo
            steps = scale.times(max(1, *test.scales)).covered_by(step, step)
            down, across = (round(spec.halo / n) for n in scale.times(min(test.scales)))
            halos = down, across
        return cls(*(Axis(s * reduction, h * reduction) for s, h in zip(steps, halos, strict=True)))

    def blocks(self, area: Window, touching: Window | None = None) -> Iterator[Block]:
        part = touching or area
        across = list(self.columns.spans(area.column, area.width))
        for row, height, top, rows in self.rows.spans(area.row, area.height):
            if top < part.bottom and top + rows > part.row:
                for column, width, left, columns in across:
                    if left < part.right and left + columns > part.column:
                        window = Window(row, column, height, width)
                        yield Block(window, Window(top, left, rows, columns), area)
