"""Small layers that several networks use."""

from typing import Literal, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F


def zero_started[Layer: (nn.Linear, nn.Conv2d)](layer: Layer) -> Layer:
    """Make the last layer of a residual branch, so that the branch adds nothing at step 0."""
    for parameter in layer.parameters():
        nn.init.zeros_(parameter)
    return layer


def conv_norm_relu(inputs: int, outputs: int, kernel: int = 1, stride: int = 1) -> nn.Sequential:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, kernel, stride, padding=(kernel - stride + 1) // 2, bias=False),
        nn.BatchNorm2d(outputs),
        nn.ReLU(inplace=True),
    )


def enlarge(maps: Tensor, factor: int) -> Tensor:
    if factor == 1:
        return maps
    return F.interpolate(maps, scale_factor=float(factor), mode="bilinear", align_corners=False)


def enlarge_like(maps: Tensor, finer: Tensor) -> Tensor:
    return F.interpolate(maps, finer.shape[2:], mode="bilinear", align_corners=False)


class Lattice(NamedTuple):
    """Every `step`th pixel down and across, from a first one."""

    step: Literal[1, 2] = 1
    row: int = 0
    column: int = 0

    def of(self, maps: Tensor) -> Tensor:
        return maps[..., self.row :: self.step, self.column :: self.step]


EVERY_PIXEL = Lattice()


class SubpixelClassifier(nn.Module):
    """Class scores at `factor` times the resolution of the features.

    It is bilinear interpolation in which each subpixel learns its own weights for each of the
    four cells around it. A plain pixel shuffle sees one cell, and draws staircases.
    """

    blend: Tensor

    def __init__(self, width: int, classes: int, factor: int) -> None:
        super().__init__()
        self.factor = factor
        self.scores = nn.Conv2d(width, classes, 1)
        self.correction = None
        if factor > 1:
            # Class, subpixel row and column, channel, cell row and column.
            self.correction = nn.Parameter(torch.zeros(classes, factor, factor, width, 2, 2))
        along = (torch.arange(factor) + 0.5) / factor
        tent = torch.stack([1 - along, along], dim=1)
        blend = tent[:, None, None, :, None] * tent[None, :, None, None, :]
        self.register_buffer("blend", blend[None], persistent=False)

    def forward(self, features: Tensor, lattice: Lattice = EVERY_PIXEL) -> Tensor:
        if self.correction is None:
            return lattice.of(self.scores(features))
        factor = self.factor // lattice.step
        between_cells = self.unshuffled(features, lattice).contiguous()
        return F.pad(F.pixel_shuffle(between_cells, factor), [-factor // 2] * 4)

    def unshuffled(self, features: Tensor, lattice: Lattice = EVERY_PIXEL) -> Tensor:
        """(B, classes * factor^2, h + 1, w + 1): the subpixels around each corner of the cells."""
        assert self.scores.bias is not None and self.correction is not None
        weight = (self.scores.weight[:, None, None] + self.correction) * self.blend
        weight = weight[:, lattice.row :: lattice.step, lattice.column :: lattice.step]
        bias = self.scores.bias.repeat_interleave((self.factor // lattice.step) ** 2)
        return F.conv2d(F.pad(features, (1, 1, 1, 1), mode="replicate"), weight.flatten(0, 2), bias)

    @torch.no_grad()
    def equalize_gains(self) -> None:
        """Give all subpixels their mean response to constant features. Call it after each step.

        Otherwise they drift apart, most of all when a step's loss covers only some of them, and a
        region where two classes are close becomes a periodic pattern of both.
        """
        if self.correction is not None:
            gains = (self.correction * self.blend).sum((4, 5), keepdim=True)
            self.correction.add_(gains.mean((1, 2), keepdim=True) - gains)

    def at_full_size(self, features: Tensor, stride: int, lattice: Lattice) -> Tensor:
        """Return the scores of the lattice's pixels, where `forward` has an output `stride`."""
        if stride == 1:
            return self.forward(features, lattice)
        return lattice.of(enlarge(self.forward(features), stride))
