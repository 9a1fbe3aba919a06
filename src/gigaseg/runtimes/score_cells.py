"""A graph's scores, and the labels and probabilities that they give at an image's own size."""

import math
from abc import ABC, abstractmethod
from collections.abc import Iterator
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from gigaseg.core.classes import IGNORE, Labels
from gigaseg.core.errors import GigasegError
from gigaseg.core.window import Window
from gigaseg.raster.scale import Scale
from gigaseg.raster.source import Patch
from gigaseg.raster.surroundings import Surroundings
from gigaseg.runtimes.runtime import NOT_FINITE, best_class

Floats = NDArray[np.float32]
SCORES_AT_ONCE, SCORES_IN_CACHE = 1 << 22, 1 << 18


class Taps(NamedTuple):
    """For bilinear resizing along one axis."""

    before: NDArray[np.intp]
    after: NDArray[np.intp]
    share: Floats

    @classmethod
    def of(cls, wanted: slice, length: int, scores: int) -> Self:
        centres = (np.arange(wanted.start, wanted.stop) + 0.5) * scores / length - 0.5
        before = centres.clip(0, scores - 1).astype(np.intp)
        share = (centres - before).clip(0, 1).astype(np.float32)
        return cls(before, np.minimum(before + 1, scores - 1), share)

    def at(self, index: Any) -> Taps:
        return Taps(self.before[index], self.after[index], self.share[index])


class ScoreCells:
    """Scores (classes * side * side, rows, columns), where each cell is a square of subpixels.

    With several subpixels, the cells overhang the map by half a cell.
    """

    def __init__(self, scores: Floats, classes: int, canvas: Window) -> None:
        if not np.isfinite(scores.flat[::997]).all():
            raise GigasegError(NOT_FINITE)
        self.classes, self.canvas = classes, canvas
        self.side = side = math.isqrt(len(scores) // classes)
        self.scores = scores.reshape(classes, side, side, *scores.shape[1:])
        self.shape = [side * cells - side // 2 * 2 for cells in scores.shape[1:]]

    def _best(self) -> Labels:
        side, half, (rows, columns) = self.side, self.side // 2, self.scores.shape[3:]
        best = np.empty((rows * side, columns * side), np.uint8)
        for down, across in np.ndindex(side, side):
            best[down::side, across::side] = best_class(self.scores[:, down, across])
        return best[half : half + self.shape[0], half : half + self.shape[1]]

    def labels(self, core: Window) -> Labels:
        """Where the four scores around a pixel have one best class, so has every blend of them.

        So only pixels at boundaries are interpolated, with the same result as for all.
        """
        if self.shape == [self.canvas.height, self.canvas.width]:
            return self._best()[core.slices].copy()
        best = np.pad(self._best(), (0, 1), mode="edge")
        own = best[:-1, :-1]
        mixed = (own != best[1:, :-1]) | (own != best[:-1, 1:]) | (own != best[1:, 1:])
        settled = own | mixed * np.uint8(IGNORE)
        labels = np.empty((core.height, core.width), np.uint8)
        for strip in self.strips(core):
            down, across = self._taps(strip)
            first = down.before[0]
            part = (
                settled[first : down.before[-1] + 1]
                .take(across.before, 1)
                .take(down.before - first, 0)
            )
            rows, columns = np.divmod(np.flatnonzero(part == IGNORE), strip.width)
            part[rows, columns] = best_class(self._blended(down.at(rows), across.at(columns)))
            labels[strip.relative_to(core).slices] = part
        return labels

    def probabilities(self, strip: Window) -> Floats:
        down, across = self._taps(strip)
        first = int(down.before[0])
        scores = self._rows(first, int(down.after[-1]) + 1)
        if self.shape == [self.canvas.height, self.canvas.width]:
            scores = scores[:, : strip.height, strip.slices[1]].copy()
        else:
            scores = _lerp(
                scores.take(across.before, 2), scores.take(across.after, 2), across.share
            )
            upper, lower = (scores.take(rows - first, 1) for rows in down[:2])
            scores = _lerp(upper, lower, down.share[:, None])
        scores -= scores.max(0)
        np.exp(scores, out=scores)
        scores /= scores.sum(0)
        return scores

    def strips(self, core: Window, scores: int = SCORES_AT_ONCE) -> list[Window]:
        return [*core.tiles(max(scores // (self.classes * core.width), 4), core.width)]

    def _rows(self, first: int, end: int) -> Floats:
        """Return these rows of the scores, with the subpixels in their places."""
        side, half = self.side, self.side // 2
        top, skipped = divmod(first + half, side)
        cells = self.scores[:, :, :, top : -(-(end + half) // side)]
        rows = np.empty((self.classes, *(side * n for n in cells.shape[3:])), np.float32)
        for down, across in np.ndindex(side, side):
            rows[:, down::side, across::side] = cells[:, down, across]
        return rows[:, skipped : skipped + end - first, half : half + self.shape[1]]

    def _taps(self, strip: Window) -> tuple[Taps, Taps]:
        lengths = self.canvas.height, self.canvas.width
        down, across = map(Taps.of, strip.slices, lengths, self.shape, strict=True)
        return down, across

    def _blended(self, down: Taps, across: Taps) -> Floats:
        side, flat = self.side, self.scores.reshape(self.classes, -1)
        rows, columns = self.scores.shape[3:]

        def offsets(index: NDArray[np.intp], per_cell: int, per_subpixel: int) -> NDArray[np.intp]:
            cell, subpixel = np.divmod(index + side // 2, side)
            return np.asarray(cell * per_cell + subpixel * per_subpixel * rows * columns)

        def line(row: NDArray[np.intp]) -> Floats:
            start = offsets(row, columns, side)
            return _lerp(flat.take(start + left, 1), flat.take(start + right, 1), across.share)

        left, right = offsets(across.before, 1, 1), offsets(across.after, 1, 1)
        return _lerp(line(down.before), line(down.after), down.share)


class CellRuntime(ABC):
    """A runtime whose network gives all of a window's scores at once."""

    def labels(
        self, patch: Patch, core: Window, scale: Scale, around: Surroundings | None = None
    ) -> Labels:
        with self._scores(patch, scale, around) as cells:
            return cells.labels(core)

    def probabilities(
        self, patch: Patch, core: Window, scale: Scale, around: Surroundings | None = None
    ) -> Iterator[tuple[Window, Floats]]:
        with self._scores(patch, scale, around) as cells:
            for strip in cells.strips(core, SCORES_IN_CACHE):
                yield strip, cells.probabilities(strip)

    @abstractmethod
    def _scores(
        self, patch: Patch, scale: Scale, around: Surroundings | None
    ) -> AbstractContextManager[ScoreCells]: ...


def _lerp(start: Floats, end: Floats, share: Floats) -> Floats:
    end -= start
    end *= share
    end += start
    return end
