"""The Boundary-Enhanced Module (BEM): the detail path, and its Feature Fusion Module (FFM)."""

import torch
from torch import Tensor, nn

from gigaseg.models.encoder import FINEST_STRIDE
from gigaseg.models.layers import conv_norm_relu, enlarge_like


class DetailPath(nn.Module):
    """Joins the fine maps, coarsest first, into features at the stride of the finest.

    The image itself joins last: an encoder's pooling blurs where in a cell an edge lies.
    """

    def __init__(self, bands: int, input_widths: list[int], width: int) -> None:
        super().__init__()
        self.pixels = conv_norm_relu(bands, width, 2 * FINEST_STRIDE, FINEST_STRIDE)
        self.laterals = nn.ModuleList(conv_norm_relu(inputs, width) for inputs in input_widths)
        self.blends = nn.ModuleList(conv_norm_relu(width, width, 3) for _ in input_widths[1:])

    def forward(self, images: Tensor, maps: list[Tensor]) -> Tensor:
        levels = [lateral(level) for lateral, level in zip(self.laterals, maps, strict=True)]
        levels[0] = levels[0] + self.pixels(images)
        joined: Tensor = levels.pop()
        for blend, level in zip(self.blends, reversed(levels), strict=True):
            joined = blend(level + enlarge_like(joined, level))
        return joined


class FeatureFusion(nn.Module):
    """FFM: gate both paths per channel and position, and concatenate them."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.output_width = 2 * width
        self.semantic = conv_norm_relu(width, width)
        self.detail = conv_norm_relu(width, width)
        self.gate = nn.Sequential(
            conv_norm_relu(2 * width, width), nn.Conv2d(width, 2 * width, 1), nn.Sigmoid()
        )

    def forward(self, semantic: Tensor, detail: Tensor) -> Tensor:
        """`semantic` is coarser than `detail`."""
        semantic = enlarge_like(self.semantic(semantic), detail)
        both = torch.cat([semantic, self.detail(detail)], dim=1)
        gate: Tensor = self.gate(both)
        return both * gate


class Average(nn.Module):
    """Table 5 without FFM."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.output_width = width

    def forward(self, semantic: Tensor, detail: Tensor) -> Tensor:
        return (enlarge_like(semantic, detail) + detail) / 2
