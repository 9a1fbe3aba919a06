"""BPT, whole (the paper's Figure 2a).

coarse view -> far context -+
                            v
image -> PFE -+-> PMB x4 -> PRB x4 -+-> FFM -> head -> final
              |                     +-> head -> semantic     (training only)
              +-> detail path ------+-> FFM
                                    +-> head -> boundary     (training only)
"""

from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from gigaseg.core.settings import BPTSettings
from gigaseg.models.bpt.boundary import Average, DetailPath, FeatureFusion
from gigaseg.models.bpt.far_context import FarContext
from gigaseg.models.bpt.patch_features import patch_features
from gigaseg.models.bpt.transformer import PatchMergingTransformer
from gigaseg.models.encoder import FINEST_STRIDE
from gigaseg.models.layers import (
    EVERY_PIXEL,
    Lattice,
    SubpixelClassifier,
    conv_norm_relu,
    enlarge_like,
)
from gigaseg.models.segmenter import Context, Segmenter


class BPTOutputs(NamedTuple):
    final: Tensor
    """(B, classes, H, W), or the part of it on a lattice."""
    semantic: Tensor
    """(B, classes, H/4, W/4)"""
    boundary: Tensor | None
    """(B, 1, H/4, W/4), or None without the boundary task."""


class BPT(Segmenter):
    """Takes any height and width that are multiples of `settings.token_stride`."""

    per_class_layers = ("classifier.", "semantic_head.")

    def __init__(
        self, settings: BPTSettings, classes: int, bands: int = 3, pretrained: bool = False
    ) -> None:
        super().__init__()
        self.token_stride: int = settings.token_stride
        self.output_stride = settings.output_stride
        width, narrow = settings.width, settings.detail_width

        self.pfe = patch_features(settings, bands, pretrained)
        self.pmt = PatchMergingTransformer(settings)
        self.narrowing = nn.Conv2d(width, narrow, 1)
        self.detail_path = DetailPath(bands, self.pfe.detail_widths, narrow)
        self.fusion = FeatureFusion(narrow) if settings.ffm else Average(narrow)
        self.head = conv_norm_relu(self.fusion.output_width, narrow, 3)
        self.classifier: SubpixelClassifier = SubpixelClassifier(
            narrow, classes, FINEST_STRIDE // self.output_stride
        )

        self.semantic_head = nn.Conv2d(narrow, classes, 1)
        self.boundary_head = nn.Conv2d(narrow, 1, 1) if settings.boundary_task else None
        self.far_context = FarContext(settings, bands) if settings.context else None

    def features(
        self, images: Tensor, valid: Tensor | None = None, context: Context | None = None
    ) -> Tensor:
        features: Tensor = self.head(self.fusion(*self._paths(images, valid, context)))
        return features

    def training_outputs(
        self,
        images: Tensor,
        valid: Tensor | None = None,
        lattice: Lattice = EVERY_PIXEL,
        context: Context | None = None,
    ) -> BPTOutputs:
        """Return the scores of all three heads, for the three-part loss."""
        semantic, detail = self._paths(images, valid, context)
        features = self.head(self.fusion(semantic, detail))
        return BPTOutputs(
            final=self.classifier.at_full_size(features, self.output_stride, lattice),
            semantic=enlarge_like(self.semantic_head(semantic), detail),
            boundary=None if self.boundary_head is None else self.boundary_head(detail),
        )

    def token_maps(self, images: Tensor, valid: Tensor | None = None) -> list[Tensor]:
        """Per level, (B, H, W) over the token stride: each patch's token, or -1 if invalid."""
        patches, valid_patches, _ = self._patches(images, valid)
        levels, _ = self.pmt.merge(patches, valid_patches)
        return [self.pmt.tiling.token_map(tokens, *patches.shape[2:]) for tokens in levels]

    def _paths(
        self, images: Tensor, valid: Tensor | None, context: Context | None
    ) -> tuple[Tensor, Tensor]:
        patches, valid_patches, fine_maps = self._patches(images, valid)
        levels, assignments = self.pmt.merge(patches, valid_patches)
        if self.far_context is not None and context is not None:
            levels[-1] = self.far_context(levels[-1], context, *images.shape[2:])
        recovered = self.pmt.recover(levels, assignments, *patches.shape[2:])
        return self.narrowing(recovered), self.detail_path(images, fine_maps)

    def _patches(self, images: Tensor, valid: Tensor | None) -> tuple[Tensor, Tensor, list[Tensor]]:
        if images.shape[2] % self.token_stride or images.shape[3] % self.token_stride:
            raise ValueError(
                f"Pad {tuple(images.shape)} to sides that {self.token_stride} divides."
            )
        patches, fine_maps = self.pfe(images)
        if valid is None:
            valid_patches = torch.ones_like(patches[:, :1], dtype=images.dtype)
        elif valid.shape[2] == patches.shape[2]:
            valid_patches = valid.to(images.dtype)
        else:
            valid_patches = F.max_pool2d(valid.to(images.dtype), self.token_stride)
        return patches, valid_patches, fine_maps
