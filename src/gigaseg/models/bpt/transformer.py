"""The Patch-Merging Transformer (PMT), from the first tokens to the recovered map."""

import torch
from torch import Tensor, nn

from gigaseg.core.settings import BPTSettings
from gigaseg.models.bpt.patch_merging import PatchMergingBlock, merge_layer
from gigaseg.models.bpt.patch_recovering import DeconvolutionHead, PatchRecoveringBlock
from gigaseg.models.bpt.pvt_block import PVTBlock
from gigaseg.models.bpt.tokens import Tiling, Tokens


class PatchMergingTransformer(nn.Module):
    """PFE's PVT block, and a PMB and a PRB per level. Regions double per level, up to the reach."""

    def __init__(self, settings: BPTSettings) -> None:
        super().__init__()
        width = settings.width
        self.region = min(settings.region, settings.reach)
        self.tiling = Tiling(settings.reach)

        def block() -> PVTBlock:
            return PVTBlock(width, settings.heads, settings.keys_per_side, self.tiling)

        self.norm = nn.LayerNorm(width)
        self.first_block = block()
        self.merging = nn.ModuleList(
            PatchMergingBlock(
                merge_layer(settings, width, settings.keep),
                block(),
                self.region << level < settings.reach,
            )
            for level in range(settings.levels)
        )
        self.recovering = nn.ModuleList(
            PatchRecoveringBlock(width, block(), settings.shortcut)
            for _ in range(settings.levels if settings.prb else 0)
        )
        doublings = min(settings.levels, settings.reach.bit_length() - 1)
        self.deconvolution = None if settings.prb else DeconvolutionHead(width, doublings)

    def merge(self, patches: Tensor, valid: Tensor) -> tuple[list[Tokens], list[Tensor]]:
        """Return the first tokens and each level's, and the assignments between them."""
        cells = self.region**2
        features = self.norm(self.tiling.cut(patches)).reshape(-1, cells, patches.shape[1])
        alone = torch.eye(cells, dtype=valid.dtype, device=valid.device)
        owners = alone * self.tiling.cut(valid).reshape(-1, cells, 1)
        levels, assignments = [self.first_block(Tokens(features, owners))], []
        for block in self.merging:
            merged, assignment = block(levels[-1])
            levels.append(merged)
            assignments.append(assignment)
        return levels, assignments

    def forward(self, patches: Tensor, valid: Tensor) -> Tensor:
        """Patch features (B, C, h, w) and their validity (B, 1, h, w), 0 or 1, to (B, C, h, w)."""
        return self.recover(*self.merge(patches, valid), *patches.shape[2:])

    def recover(
        self, levels: list[Tokens], assignments: list[Tensor], rows: int, columns: int
    ) -> Tensor:
        tokens = levels[-1]
        if self.deconvolution is not None:
            tokens = self.deconvolution(tokens, levels[0])
        for block, level in zip(self.recovering, reversed(range(len(assignments))), strict=False):
            tokens = block(tokens, levels[level], assignments[level])
        cells = tokens.features * tokens.valid_cells
        return self.tiling.paste(cells, rows, columns)
