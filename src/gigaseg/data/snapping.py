"""Masks whose labels were blurred, by JPEG or by smooth drawing and resizing."""

from functools import reduce

import numpy as np
from numpy.typing import NDArray

from gigaseg.core.classes import IGNORE, Labels
from gigaseg.raster.source import Pixels, Validity

MARGIN = 2
"""How far around a pixel snapping looks."""
SMALLEST_GAP = 48
FEWEST_BLENDS = 3
JPEG_NOISE = 4


class Snapper:
    """Takes the nearest of some grey levels or colours, which lie far apart."""

    def __init__(self, indices: dict[tuple[int, ...], int]) -> None:
        self.points, self.indices = np.array([*indices], np.int16), np.array([*indices.values()])
        apart = np.abs(self.points[:, None] - self.points).max(2)
        self.gap = int(apart[self.indices[:, None] != self.indices].min(initial=255))

    def has_a_stranger(self, pixels: Pixels, valid: Validity | None, lossy: bool) -> bool:
        """Blur makes no even patch of an unknown value, so that would be another class."""
        distance = np.sqrt(self._nearest(pixels)[1])
        strange = distance > (self.gap / 4 if lossy else 0)
        strange = _around(strange if valid is None else strange & valid, MARGIN, np.minimum, False)
        for channel in pixels:
            spread = _around(channel, MARGIN, np.maximum) - _around(channel, MARGIN, np.minimum)
            strange &= spread <= JPEG_NOISE * lossy
        return bool(strange.any())

    def snap(self, pixels: Pixels) -> Labels:
        """A blend of two classes may look like a third, so slivers between two are ignored."""
        labels = self.indices.astype(np.uint8)[self._nearest(pixels)[0]]
        if len(self.points) > 2:
            even = _around(labels, 1, np.minimum) == _around(labels, 1, np.maximum)
            low, high = (_around(labels, MARGIN, pick) for pick in (np.minimum, np.maximum))
            third = reduce(
                np.logical_or, ((low < n) & (n < high) for n in _shifted(labels, MARGIN))
            )
            labels[third & ~_around(even, 1, np.maximum)] = IGNORE
        return labels

    def _nearest(self, pixels: Pixels) -> tuple[NDArray[np.intp], NDArray[np.int32]]:
        best = np.full(pixels.shape[1:], 1 << 30, np.int32)
        nearest = np.zeros(best.shape, np.intp)
        for index, point in enumerate(self.points):
            squared = np.square(pixels - point[:, None, None], dtype=np.int32).sum(0, np.int32)
            nearest[squared < best] = index
            np.minimum(best, squared, out=best)
        return nearest, best


def looks_blurred(codes: Pixels) -> bool:
    """Blur makes many codes that never fill a square of four pixels."""
    corner = codes[:-1, :-1]
    fills = (corner == codes[1:, :-1]) & (corner == codes[:-1, 1:]) & (corner == codes[1:, 1:])
    distinct, pixels = np.unique(corner, return_counts=True)
    filling, squares = np.unique(corner[fills], return_counts=True)
    solid = int((squares > pixels[np.searchsorted(distinct, filling)] / 10).sum())
    return solid >= 2 and len(distinct) - solid >= max(FEWEST_BLENDS, solid)


def _shifted(plane: Pixels, radius: int, outside: bool | None = None) -> list[Pixels]:
    height, width = plane.shape
    if outside is None:
        padded = np.pad(plane, radius, "edge")
    else:
        padded = np.pad(plane, radius, constant_values=outside)
    steps = range(2 * radius + 1)
    return [
        padded[row : row + height, column : column + width] for row in steps for column in steps
    ]


def _around(plane: Pixels, radius: int, pick: np.ufunc, outside: bool | None = None) -> Pixels:
    return np.asarray(reduce(pick, _shifted(plane, radius, outside)))
