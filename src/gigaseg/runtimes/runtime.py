"""What the predictor asks of a network."""

from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from gigaseg.core.classes import Labels
from gigaseg.core.window import Window
from gigaseg.raster.scale import Scale
from gigaseg.raster.source import Patch
from gigaseg.raster.surroundings import Surroundings

NOT_FINITE = "The network's output is not finite. Check its weights, or train it again."


class Lanes(NamedTuple):
    """Threads that each label a block of their own."""

    threads: int
    setup: Callable[[], None] | None = None
    """Each thread calls this first."""
    fewest_blocks: int = 8
    """With fewer, a lane would idle for too much of the job, and one takes the whole device."""


class Runtime(Protocol):
    description: str
    """For the user: the library, the device and the precision."""

    @property
    def fingerprint(self) -> str:
        """Differs between two runtimes whose labels may: by weights, device or precision."""
        ...

    def lanes(self) -> AbstractContextManager[Lanes]:
        """Say how to share the device out among many blocks."""
        ...

    def labels(
        self, patch: Patch, core: Window, scale: Scale, around: Surroundings | None = None
    ) -> Labels:
        """Look at all of `patch` at `scale`, and label the part `core`, at the patch's own size."""
        ...

    def probabilities(
        self, patch: Patch, core: Window, scale: Scale, around: Surroundings | None = None
    ) -> Iterator[tuple[Window, NDArray[np.float32]]]:
        """The same, as strips of `core` with each class's probability (classes, rows, columns)."""
        ...


def best_class(planes: NDArray[np.float32]) -> Labels:
    """Argmax over the first dimension, many times faster than `argmax`."""
    best, labels = planes[0].copy(), np.zeros(planes.shape[1:], np.uint8)
    for index, plane in enumerate(planes[1:], start=1):
        np.maximum(labels, (plane > best) * np.uint8(index), out=labels)
        np.maximum(best, plane, out=best)
    return labels
