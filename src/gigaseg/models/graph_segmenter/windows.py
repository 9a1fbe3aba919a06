"""Cutting maps (B, H, W, C) into square windows, and back."""

from typing import NamedTuple

from torch import Tensor
from torch.nn import functional as F


class Windows(NamedTuple):
    """Windows of `side` cells over a map that is padded with zeros: by `lead` above and left."""

    side: int
    lead: int = 0

    def along(self, length: int) -> int:
        return (length + self.lead + self.side - 1) // self.side

    def pad(self, maps: Tensor) -> Tensor:
        bottom, right = (self.along(n) * self.side - n - self.lead for n in maps.shape[1:3])
        return F.pad(maps, (0, 0, self.lead, right, self.lead, bottom))

    def cut(self, maps: Tensor) -> Tensor:
        """(B, H, W, C) to (B, rows, columns, side * side, C)."""
        batch, height, width, channels = maps.shape
        rows, columns, side = self.along(height), self.along(width), self.side
        grid = self.pad(maps).reshape(batch, rows, side, columns, side, channels)
        return grid.transpose(2, 3).reshape(batch, rows, columns, side * side, channels)

    def paste(self, windows: Tensor, height: int, width: int) -> Tensor:
        """Undo `cut` for a map of this size."""
        (batch, rows, columns, _, channels), side = windows.shape, self.side
        grid = windows.reshape(batch, rows, columns, side, side, channels).transpose(2, 3)
        maps = grid.reshape(batch, rows * side, columns * side, channels)
        # Negative padding crops. A slice would pin an exported graph to the sample's size.
        bottom, right = height + self.lead - rows * side, width + self.lead - columns * side
        return F.pad(maps, (0, 0, -self.lead, right, -self.lead, bottom))
