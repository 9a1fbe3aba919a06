"""Tokens, and the map cells that they stand for.

The map is cut into tiles of `reach` x `reach` cells, and a tile's cells are kept in Z-order.
Any aligned square of cells is then a consecutive run, so that cutting a tile into regions,
joining 2x2 regions and pooling are all reshapes. Tiles share nothing: cost is linear in area,
and only the batch dimension depends on the size of the image.
"""

from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor, nn
from torch.nn import functional as F


@dataclass(frozen=True)
class Tokens:
    """N tokens in each of G regions."""

    features: Tensor
    """(G, N, C)"""
    owners: Tensor
    """(G, cells, N), 1 where the cell belongs to the token. Invalid cells belong to none."""

    @property
    def valid(self) -> Tensor:
        return self.owners.sum(1) > 0

    @property
    def valid_cells(self) -> Tensor:
        """(G, cells, 1), as 0 or 1."""
        return self.owners.sum(2, keepdim=True)

    def having(self, features: Tensor) -> Self:
        return replace(self, features=features)

    def to_cells(self, features: Tensor) -> Tensor:
        """(G, N, C) to (G, cells, C): each cell takes its token's feature."""
        return self.owners @ features

    def from_cells(self, cells: Tensor) -> Tensor:
        """(G, cells, C) to (G, N, C): the mean over each token's cells."""
        shares = self.owners / self.owners.sum(1, keepdim=True).clamp(min=1)
        return shares.transpose(1, 2) @ cells

    def join_regions(self) -> Self:
        """Make one region of each 2x2 regions."""
        _, cells, count = self.owners.shape
        apart = torch.eye(4, dtype=self.owners.dtype, device=self.owners.device)
        owners = self.owners.reshape(-1, 4, cells, 1, count) * apart[:, None, :, None]
        return replace(
            self,
            features=self.features.reshape(-1, 4 * count, self.features.shape[2]),
            owners=owners.reshape(-1, 4 * cells, 4 * count),
        )


class Tiling(nn.Module):
    """Moves between a map (B, C, H, W) and its tiles' cells (tiles, reach^2, C) in Z-order."""

    z_order: Tensor
    raster_order: Tensor

    def __init__(self, reach: int) -> None:
        super().__init__()
        self.reach = reach
        position = torch.arange(reach**2)
        row, column = torch.zeros_like(position), torch.zeros_like(position)
        for bit in range(reach.bit_length()):
            column |= (position >> 2 * bit & 1) << bit
            row |= (position >> 2 * bit + 1 & 1) << bit
        self.register_buffer("z_order", row * reach + column, persistent=False)
        self.register_buffer("raster_order", self.z_order.argsort(), persistent=False)

    def cut(self, maps: Tensor) -> Tensor:
        batch, width, rows, columns = maps.shape
        down, across, reach = self._count(rows), self._count(columns), self.reach
        maps = F.pad(maps, (0, across * reach - columns, 0, down * reach - rows))
        tiles = maps.reshape(batch, width, down, reach, across, reach).permute(0, 2, 4, 3, 5, 1)
        return tiles.reshape(-1, reach**2, width)[:, self.z_order]

    def paste(self, cells: Tensor, rows: int, columns: int) -> Tensor:
        down, across, reach = self._count(rows), self._count(columns), self.reach
        tiles = self.to_squares(cells).unflatten(0, (-1, down, across)).permute(0, 1, 4, 2, 5, 3)
        maps = tiles.reshape(-1, down * reach, across * reach, cells.shape[2]).permute(0, 3, 1, 2)
        # Negative padding crops. A slice would pin an exported graph to the sample's size.
        return F.pad(maps, (0, columns - across * reach, 0, rows - down * reach))

    def token_map(self, tokens: Tokens, rows: int, columns: int) -> Tensor:
        """(B, rows, columns): the number of each cell's token, or -1 for an invalid cell."""
        regions, _, count = tokens.owners.shape
        first = count * torch.arange(regions, device=tokens.owners.device)[:, None, None]
        numbers = first + tokens.owners.argmax(2, keepdim=True)
        return self.paste(numbers.where(tokens.valid_cells > 0, -1), rows, columns)[:, 0]

    def to_squares(self, cells: Tensor) -> Tensor:
        """Cells of tiles, or of their regions, to (tiles, C, reach, reach)."""
        in_rows = cells.reshape(-1, self.reach**2, cells.shape[2])[:, self.raster_order]
        return in_rows.reshape(-1, self.reach, self.reach, cells.shape[2]).permute(0, 3, 1, 2)

    def from_squares(self, squares: Tensor) -> Tensor:
        return squares.flatten(2).transpose(1, 2)[:, self.z_order]

    def _count(self, cells: int) -> int:
        return (cells + self.reach - 1) // self.reach
