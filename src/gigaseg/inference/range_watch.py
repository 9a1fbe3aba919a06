"""Noticing values far from those of training, from the blocks that are read anyway."""

import threading
from collections.abc import Callable

import numpy as np

from gigaseg.core.spec import PredictionSpec
from gigaseg.raster.sampling import Samples, range_in_words, ranges_of
from gigaseg.raster.source import Source

BLOCKS_SAMPLED = 8


class RangeWatch:
    def __init__(self, source: Source, spec: PredictionSpec, warn: Callable[[str], None]) -> None:
        self.source, self.spec, self.warn = source, spec, warn
        self._samples: list[Samples] = []
        self._lock, self._done = threading.Lock(), not spec.ranges

    @property
    def wants_more(self) -> bool:
        return not self._done

    def see(self, sample: Samples) -> None:
        with self._lock:
            if not self._done:
                self._samples += [sample] if sample.size else []
                if len(self._samples) == BLOCKS_SAMPLED:
                    self.finish()

    def finish(self) -> None:
        if self._samples and not self._done:
            self._done = True
            pairs = zip(ranges_of(np.hstack(self._samples)), self.spec.ranges, strict=True)
            far = [(band, *pair) for band, pair in enumerate(pairs, start=1) if _is_far(*pair)]
            if far:
                band, found, trained = far[0]
                self.warn(
                    f"{self.source.name} has values from {range_in_words(found)} in band {band}, "
                    f"and the training images had {range_in_words(trained)}. Its map may be poor. "
                    "Are they in other units, or is a fill value not declared as nodata?"
                )


def _is_far(found: tuple[float, float], trained: tuple[float, float]) -> bool:
    (low, high), span = trained, trained[1] - trained[0]
    reaches_beyond = found[0] < low - span or found[1] > high + span
    lies_apart = found[1] < low - span / 2 or found[0] > high + span / 2
    is_dwarfed = 0 < max(map(abs, found)) < max(map(abs, trained)) / 50
    return reaches_beyond or lies_apart or is_dwarfed
