"""UperNet's decoder (Xiao et al. 2018): pyramid pooling, then a feature pyramid."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from gigaseg.models.layers import conv_norm_relu, enlarge_like

POOLED_SIDES = (1, 2, 3, 6)


def _averaged(maps: Tensor, rows: int, columns: int) -> Tensor:
    """Adaptive average pooling, as two products: ONNX has none to a size that varies."""

    def shares(bins: int, length: int) -> Tensor:
        index = torch.arange(bins, device=maps.device)[:, None]
        place = torch.arange(length, device=maps.device)
        inside = ((place + 1) * bins > index * length) & (place * bins < (index + 1) * length)
        return inside.to(maps.dtype) / inside.sum(1, keepdim=True).to(maps.dtype)

    return shares(rows, maps.shape[2]) @ maps @ shares(columns, maps.shape[3]).transpose(0, 1)


class PooledBranch(nn.Sequential):
    """One level of the pyramid. A lone 1x1 map has no batch statistics, so it uses the running."""

    def __init__(self, inputs: int, width: int) -> None:
        super().__init__(*conv_norm_relu(inputs, width))

    def forward(self, pooled: Tensor) -> Tensor:
        conv, norm, relu = self
        alone = self.training and pooled[:, 0].numel() == 1 and isinstance(norm, nn.BatchNorm2d)
        norm.train(self.training and not alone)
        result: Tensor = relu(norm(conv(pooled)))
        return result


class PyramidPooling(nn.Module):
    """Pools the whole map, or with a `reach`, each square of that many cells a side."""

    def __init__(self, inputs: int, width: int, reach: int) -> None:
        super().__init__()
        self.reach = reach
        self.branches = nn.ModuleList(PooledBranch(inputs, width) for _ in POOLED_SIDES)
        self.blend = conv_norm_relu(inputs + len(POOLED_SIDES) * width, width, 3)

    def forward(self, maps: Tensor) -> Tensor:
        height, width = maps.shape[2:]
        down, across, margins = 1, 1, (0, 0, 0, 0)
        if self.reach:
            down, across = ((n + self.reach - 1) // self.reach for n in (height, width))
            margins = (0, across * self.reach - width, 0, down * self.reach - height)
        padded, levels = F.pad(maps, margins, mode="replicate"), [maps]
        for side, branch in zip(POOLED_SIDES, self.branches, strict=True):
            pooled = branch(_averaged(padded, down * side, across * side))
            levels.append(F.pad(enlarge_like(pooled, padded), [-margin for margin in margins]))
        blended: Tensor = self.blend(torch.cat(levels, dim=1))
        return blended


class UperNet(nn.Module):
    """Four maps to one at the finest one's stride. `kernel` is that of the last convolution."""

    def __init__(self, inputs: list[int], width: int, reach: int, kernel: int) -> None:
        super().__init__()
        self.pooling = PyramidPooling(inputs[-1], width, reach)
        self.laterals = nn.ModuleList(conv_norm_relu(channels, width) for channels in inputs[:-1])
        self.blends = nn.ModuleList(conv_norm_relu(width, width, 3) for _ in inputs[:-1])
        self.fusion = conv_norm_relu(len(inputs) * width, width, kernel)

    def forward(self, maps: list[Tensor]) -> Tensor:
        top_down = self.pooling(maps[-1])
        levels = [top_down]
        for index in reversed(range(len(self.laterals))):
            top_down = self.laterals[index](maps[index]) + enlarge_like(top_down, maps[index])
            levels.insert(0, self.blends[index](top_down))
        joined = [levels[0], *(enlarge_like(level, levels[0]) for level in levels[1:])]
        fused: Tensor = self.fusion(torch.cat(joined, dim=1))
        return fused
