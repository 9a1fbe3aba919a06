"""The Patch Recovering Block (PRB)."""

from torch import Tensor, nn
from torch.nn import functional as F

from gigaseg.models.bpt.pvt_block import PVTBlock
from gigaseg.models.bpt.tokens import Tokens
from gigaseg.models.layers import zero_started


class PatchRecoveringBlock(nn.Module):
    """Copy merged tokens back, add the level's earlier features; Linear, PVT block, Linear.

    Without the `shortcut`, a deep level reaches the output only through a zero-started layer of
    each level above it, and so learns next to nothing in a short run.
    """

    def __init__(self, width: int, block: PVTBlock, shortcut: bool = False) -> None:
        super().__init__()
        self.shortcut = shortcut
        self.input = nn.Linear(width, width)
        self.block = block
        self.output = zero_started(nn.Linear(width, width))

    def forward(self, merged: Tokens, earlier: Tokens, assignment: Tensor) -> Tokens:
        regions, _, count = assignment.shape
        copied = assignment @ merged.features.reshape(regions, count, -1)
        mixed = self.block(earlier.having(self.input(copied + earlier.features)))
        carried = (copied + earlier.features) / 2 if self.shortcut else earlier.features
        return earlier.having(carried + self.output(mixed.features))


class DeconvolutionHead(nn.Module):
    """Table 5 without PRB: 2x2 transposed convolutions, which in Z-order are linear layers."""

    def __init__(self, width: int, doublings: int) -> None:
        super().__init__()
        self.stages = nn.ModuleList(nn.Linear(width, 4 * width) for _ in range(doublings))
        self.output = zero_started(nn.Linear(width, width))

    def forward(self, deepest: Tokens, first: Tokens) -> Tokens:
        width = first.features.shape[2]
        cells = deepest.to_cells(deepest.features)
        coarse = cells.reshape(-1, 4 ** len(self.stages), width).mean(1)
        for stage in self.stages:
            coarse = F.gelu(stage(coarse)).reshape(-1, width)
        return first.having(first.features + self.output(coarse).reshape(first.features.shape))
