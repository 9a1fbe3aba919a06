"""One model on several devices of a machine."""

import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager

import numpy as np
from numpy.typing import NDArray

from gigaseg.core.classes import Labels
from gigaseg.core.window import Window
from gigaseg.raster.scale import Scale
from gigaseg.raster.source import Patch
from gigaseg.raster.surroundings import Surroundings
from gigaseg.runtimes.runtime import Lanes, Runtime


class SeveralRuntimes:
    """Each lane keeps to one device. Outside the lanes, the first device works."""

    def __init__(self, runtimes: Sequence[Runtime]) -> None:
        self.runtimes, self._thread = runtimes, threading.local()
        self.description = " and ".join(runtime.description for runtime in runtimes)

    @property
    def fingerprint(self) -> str:
        return " and ".join(sorted({runtime.fingerprint for runtime in self.runtimes}))

    @contextmanager
    def lanes(self) -> Iterator[Lanes]:
        with ExitStack() as stack:
            offered = [(one, stack.enter_context(one.lanes())) for one in self.runtimes]
            # Dealt in turn, so that a few blocks reach every device.
            most = max(lanes.threads for _, lanes in offered)
            seats = [seat for turn in range(most) for seat in offered if turn < seat[1].threads]
            free = iter(seats)

            def setup() -> None:
                self._thread.runtime, lanes = next(free)
                if lanes.setup:
                    lanes.setup()

            yield Lanes(len(seats), setup, fewest_blocks=2)

    def labels(
        self, patch: Patch, core: Window, scale: Scale, around: Surroundings | None = None
    ) -> Labels:
        return self._own.labels(patch, core, scale, around)

    def probabilities(
        self, patch: Patch, core: Window, scale: Scale, around: Surroundings | None = None
    ) -> Iterator[tuple[Window, NDArray[np.float32]]]:
        return self._own.probabilities(patch, core, scale, around)

    @property
    def _own(self) -> Runtime:
        return getattr(self._thread, "runtime", self.runtimes[0])
