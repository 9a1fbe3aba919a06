"""Swin's (shifted) window attention (Liu et al. 2021)."""

import torch
from timm.models.swin_transformer import get_relative_position_index
from torch import Tensor, nn
from torch.nn import functional as F

from gigaseg.models.graph_segmenter.windows import Windows

MASKED = -100.0


class WindowAttention(nn.Module):
    """Pads and then shifts, at every size, as published UperNet weights assume. timm does not."""

    position_index: Tensor

    def __init__(self, width: int, heads: int, side: int, shift: int) -> None:
        super().__init__()
        self.heads, self.windows, self.shift = heads, Windows(side), shift
        self.qkv = nn.Linear(width, 3 * width)
        self.proj = nn.Linear(width, width)
        table = nn.init.normal_(torch.empty((2 * side - 1) ** 2, heads), std=0.02)
        self.relative_position_bias_table = nn.Parameter(table)
        index = get_relative_position_index(side, side)
        self.register_buffer("position_index", index, persistent=False)

    def forward(self, maps: Tensor) -> Tensor:
        """(B, H, W, C) to the same."""
        batch, height, width, channels = maps.shape
        cells = self.windows.side**2
        order, region = self._layout(height, width, maps.device)
        # One zero token stands for all padding, so the projections do no work on it.
        tokens = F.pad(maps.flatten(1, 2), (0, 0, 1, 0))
        qkv = self.qkv(tokens).index_select(1, order.flatten())
        query, key, value = qkv.reshape(-1, cells, 3, self.heads, channels // self.heads).permute(
            2, 0, 3, 1, 4
        )

        bias = self.relative_position_bias_table.t()[None, :, self.position_index]
        if self.shift:
            apart = region[:, None, :, None] != region[:, None, None, :]
            bias = (bias + apart * MASKED).repeat(batch, 1, 1, 1)
        attended = F.scaled_dot_product_attention(query, key, value, bias.to(query.dtype))
        attended = attended.transpose(1, 2).reshape(batch, -1, channels)
        places = self._places(height, width, maps.device)
        projected: Tensor = self.proj(attended.index_select(1, places))
        return projected.reshape(maps.shape)

    def _layout(self, height: int, width: int, device: torch.device) -> tuple[Tensor, Tensor]:
        """Per (window, cell): its token, counted from 1 with 0 for padding, and its region.

        Cells that the shift wraps round an edge form regions of their own.
        """
        side, sources, wrapped = self.windows.side, [], []
        for length in (height, width):
            padded = self.windows.along(length) * side
            position = torch.arange(padded, device=device).reshape(-1, side) + self.shift
            wrapped.append(position >= padded)
            sources.append(torch.where(wrapped[-1], position - padded, position))
        rows, columns = sources[0][:, None, :, None], sources[1][None, :, None, :]
        order = (rows * width + columns + 1) * ((rows < height) & (columns < width))
        region = 2 * wrapped[0][:, None, :, None] + wrapped[1][None, :, None, :]
        return order.reshape(-1, side**2), region.reshape(-1, side**2)

    def _places(self, height: int, width: int, device: torch.device) -> Tensor:
        """Return where each token lies among the windows' cells."""
        side, across = self.windows.side, self.windows.along(width)

        def shifted(length: int) -> Tensor:
            position = torch.arange(length, device=device) - self.shift
            return torch.where(position < 0, position + self.windows.along(length) * side, position)

        rows, columns = shifted(height), shifted(width)
        window = rows[:, None] // side * across + columns // side
        return (window * side**2 + rows[:, None] % side * side + columns % side).flatten()
