"""Random changes of colour and direction, drawn once for a crop and its surroundings."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from gigaseg.models.segmenter import Context


def random_jitter(
    jitter: float, bands: int, random: np.random.Generator
) -> Callable[[Tensor], Tensor]:
    """A gain and offsets. On normalised values, this suits any number and kind of bands."""
    gain = math.exp(random.uniform(-jitter, jitter))
    offsets = jitter * (random.uniform(-1, 1) + random.uniform(-1, 1, bands) / 3)
    shift = torch.tensor(offsets, dtype=torch.float32)[:, None, None]
    return lambda image: torch.add(shift, image, alpha=gain)


class Turn(NamedTuple):
    """A mirroring or none, and then some quarter turns."""

    mirror: bool
    quarters: int

    def of(self, maps: Tensor) -> Tensor:
        return (maps.flip(-1) if self.mirror else maps).rot90(self.quarters, (-2, -1))

    def of_context(self, context: Context, size: tuple[int, int]) -> Context:
        """Take the square view around one image of `size`."""
        side = context.images.shape[3]
        (row, column), (down, across) = context.corner[0].tolist(), context.step[0].tolist()
        height, width = size[0] * down, size[1] * across
        if self.mirror:
            column = side - column - width
        for _ in range(self.quarters):
            row, column = side - column - width, row
            height, width, down, across = width, height, across, down
        place = torch.tensor([(row, column)]), torch.tensor([(down, across)])
        return Context(self.of(context.images), self.of(context.valid), *place)
