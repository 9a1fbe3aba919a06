"""Pixel counts. They add up, so an image of any size can be scored a window at a time."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from gigaseg.core.classes import IGNORE, Labels

Tally = NDArray[np.int64]


@dataclass
class Counts:
    confusion: Tally
    """(classes, classes + 1): truth by prediction. The last column is 'not predicted'."""
    band_overlap: Tally
    """Per class, the pixels in the boundary bands of both truth and prediction."""
    band_union: Tally

    @classmethod
    def empty(cls, classes: int) -> Self:
        zeros = np.zeros(classes, np.int64)
        return cls(np.zeros((classes, classes + 1), np.int64), zeros, zeros.copy())

    def add(self, other: Self) -> None:
        self.confusion += other.confusion
        self.band_overlap += other.band_overlap
        self.band_union += other.band_union

    def add_pixels(self, truth: Labels, prediction: Labels) -> None:
        classes = len(self.confusion)
        pairs, lengths = runs(truth.astype(np.uint16) << 8 | prediction)
        scored = pairs >> 8 != IGNORE
        cells = pairs[scored] >> 8, np.minimum(pairs[scored] & 255, classes)
        np.add.at(self.confusion, cells, lengths[scored])

    def add_bands(
        self, truth: Labels, prediction: Labels, in_truth: NDArray[Any], in_prediction: NDArray[Any]
    ) -> None:
        """Count boundary bands, given as masks over the two label maps."""

        def per_class(labels: Labels) -> Tally:
            return np.bincount(labels, minlength=IGNORE + 1)[: len(self.confusion)]

        overlap = per_class(truth[in_truth & in_prediction & (truth == prediction)])
        self.band_overlap += overlap
        self.band_union += per_class(truth[in_truth]) + per_class(prediction[in_prediction])
        self.band_union -= overlap


def runs(values: NDArray[Any]) -> tuple[NDArray[Any], Tally]:
    """Return the value and length of each run. Label maps have far fewer runs than pixels."""
    flat = values.ravel()
    starts = np.concatenate([[0], np.flatnonzero(flat[1:] != flat[:-1]) + 1])
    return flat[starts], np.diff(starts, append=flat.size)
