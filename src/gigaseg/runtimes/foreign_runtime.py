"""Running a user's own network, whichever library holds it."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Protocol

import numpy as np

from gigaseg.core.spec import ForeignSpec
from gigaseg.raster.scale import Scale
from gigaseg.raster.source import Patch
from gigaseg.raster.surroundings import Surroundings
from gigaseg.runtimes.canvas import as_seen
from gigaseg.runtimes.runtime import Lanes
from gigaseg.runtimes.score_cells import CellRuntime, Floats, ScoreCells


class Forward(Protocol):
    description: str

    @property
    def digest(self) -> str:
        """Of the weights."""
        ...

    def lanes(self, spec: ForeignSpec) -> AbstractContextManager[Lanes]: ...

    def scores(self, image: Floats) -> AbstractContextManager[Floats]:
        """From a normalised (bands, height, width) to (1, classes, rows, columns)."""
        ...


class ForeignRuntime(CellRuntime):
    def __init__(self, forward: Forward, spec: ForeignSpec) -> None:
        self.forward, self.spec, self.description = forward, spec, forward.description

    @property
    def fingerprint(self) -> str:
        return f"{self.description}, {self.forward.digest}"

    def lanes(self) -> AbstractContextManager[Lanes]:
        return self.forward.lanes(self.spec)

    @contextmanager
    def _scores(
        self, patch: Patch, scale: Scale, around: Surroundings | None
    ) -> Iterator[ScoreCells]:
        pixels, _, canvas = as_seen(patch, scale, self.spec)
        mean, std = (np.array(v, np.float32)[:, None, None] for _, v in self.spec.normalisation)
        with self.forward.scores((pixels - mean) / std) as found:
            scores = as_logits(found[0], self.spec.gives_probabilities)
            yield ScoreCells(scores, len(self.spec.classes), canvas)


def as_logits(output: Floats, are_probabilities: bool) -> Floats:
    """A single plane is the foreground's, against the background."""
    output = np.ascontiguousarray(output, np.float32)
    if len(output) == 1:
        output = np.concatenate([1 - output if are_probabilities else 0 * output, output])
    return np.log(output.clip(1e-7)) if are_probabilities else output
