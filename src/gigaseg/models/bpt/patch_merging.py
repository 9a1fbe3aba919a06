"""The Patch Merging Block (PMB)."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from gigaseg.core.settings import BPTSettings
from gigaseg.models.bpt.density_peaks import merge_patches, select_patches
from gigaseg.models.bpt.pvt_block import MASKED, PVTBlock
from gigaseg.models.bpt.tokens import Tokens
from gigaseg.models.layers import zero_started


class PatchUpdate(nn.Module):
    """Eq. 4 and 5. The original tokens share themselves out among the merged ones.

    The softmax runs over the merged tokens, and each of these then takes a weighted mean:
    two normalisations, where cross-attention has one.
    """

    def __init__(self, width: int) -> None:
        super().__init__()
        self.query = nn.Linear(width, width, bias=False)
        self.key = nn.Linear(width, width, bias=False)
        self.value = nn.Linear(width, width, bias=False)
        self.output = zero_started(nn.Linear(width, width, bias=False))

    def forward(self, merged: Tensor, original: Tensor, members: Tensor) -> Tensor:
        """(G, M, C) and (G, N, C), with membership (G, N, M), to (G, M, C)."""
        scores = self.query(merged) @ self.key(original).transpose(1, 2) / merged.shape[2] ** 0.5
        scores = scores.masked_fill(~members.any(1)[:, :, None], MASKED)
        similarity = scores.softmax(1) * members.any(2)[:, None, :]
        weights = similarity / (similarity.sum(2, keepdim=True) + 1e-6)
        update: Tensor = self.output(weights @ self.value(original))
        return merged + update


class DensityPeakMerge(nn.Module):
    """Select, merge and update (eq. 1 to 5)."""

    def __init__(self, width: int, keep: float, neighbours: int) -> None:
        super().__init__()
        self.keep = keep
        self.neighbours = neighbours
        self.update = PatchUpdate(width)

    def forward(self, features: Tensor, valid: Tensor) -> tuple[Tensor, Tensor]:
        clusters = select_patches(features, valid, self.keep, self.neighbours)
        merged = merge_patches(features, clusters)
        return self.update(merged, features, clusters.members), clusters.members


class StridedMerge(nn.Module):
    """Table 5 without PMB: a 2x2 convolution of stride 2, which in Z-order is a linear layer."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.convolution = nn.Linear(4 * width, width)

    def forward(self, features: Tensor, valid: Tensor) -> tuple[Tensor, Tensor]:
        count = features.shape[1]
        padded = F.pad(features * valid[..., None], (0, 0, 0, -count % 4))
        merged = self.convolution(padded.unflatten(1, (-1, 4)).flatten(2))
        index = torch.arange(count, device=features.device)
        members = index[:, None] // 4 == index[: merged.shape[1]]
        return merged, members & valid[..., None]


def merge_layer(settings: BPTSettings, width: int, keep: float) -> nn.Module:
    if settings.pmb:
        return DensityPeakMerge(width, keep, settings.neighbours)
    return StridedMerge(width)


class PatchMergingBlock(nn.Module):
    def __init__(self, merge: nn.Module, block: PVTBlock, joins_regions: bool) -> None:
        super().__init__()
        self.merge = merge
        self.block = block
        self.joins_regions = joins_regions

    def forward(self, tokens: Tokens) -> tuple[Tokens, Tensor]:
        """Return the merged tokens, and the (G, N, M) assignment that PRB will undo."""
        features, members = self.merge(tokens.features, tokens.valid)
        assignment = members.to(tokens.owners.dtype)
        owners = (tokens.owners @ assignment).to(assignment.dtype)
        merged = Tokens(features, owners)
        return self.block(merged.join_regions() if self.joins_regions else merged), assignment
