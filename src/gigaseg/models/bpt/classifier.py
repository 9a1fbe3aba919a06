"""BPT's pre-training network: PFE and the PMBs, and a classifier on the last tokens' mean."""

import torch
from torch import Tensor, nn

from gigaseg.core.settings import BPTSettings
from gigaseg.models.bpt.patch_features import patch_features
from gigaseg.models.bpt.transformer import PatchMergingTransformer


class BPTClassifier(nn.Module):
    """`pfe` and `pmt` are named as in BPT, which can start from them."""

    def __init__(
        self, settings: BPTSettings, classes: int, bands: int = 3, pretrained: bool = False
    ) -> None:
        super().__init__()
        self.pfe = patch_features(settings, bands, pretrained)
        self.pmt = PatchMergingTransformer(settings)
        del self.pmt.recovering, self.pmt.deconvolution
        self.image_norm = nn.LayerNorm(settings.width)
        self.image_head = nn.Linear(settings.width, classes)

    def forward(self, images: Tensor) -> Tensor:
        """(B, bands, H, W) to (B, classes)."""
        patches, _ = self.pfe(images)
        levels, _ = self.pmt.merge(patches, torch.ones_like(patches[:, :1], dtype=images.dtype))
        tokens = self.image_norm(levels[-1].features).reshape(len(images), -1, patches.shape[1])
        real = levels[-1].valid.reshape(len(images), -1, 1)
        scores: Tensor = self.image_head((tokens * real).sum(1) / real.sum(1))
        return scores
