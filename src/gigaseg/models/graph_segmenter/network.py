"""Graph-Segmenter, whole (the paper's Figure 2). Without GR, LR and BA it is Swin-UperNet.

image -> Swin with GR and LR -+-> UperNet -> BA -> classifier -> final
                              +-> third stage -> head -> auxiliary     (training only)
"""

from typing import NamedTuple

from torch import Tensor, nn

from gigaseg.core.settings import GraphSegmenterSettings
from gigaseg.models.encoder import FINEST_STRIDE
from gigaseg.models.graph_segmenter.boundary_attention import BoundaryAttention
from gigaseg.models.graph_segmenter.swin import Swin
from gigaseg.models.graph_segmenter.upernet import UperNet
from gigaseg.models.layers import SubpixelClassifier, conv_norm_relu, enlarge_like
from gigaseg.models.segmenter import Context, Segmenter


class GraphSegmenterOutputs(NamedTuple):
    final: Tensor
    """(B, classes, H, W)"""
    auxiliary: Tensor
    """(B, classes, H, W)"""
    regularised: Tensor | None
    """(B, head width, H/4, W/4): the features that CAR's losses take, or None without CAR."""


class GraphSegmenter(Segmenter):
    """Takes any height and width. Invalid pixels are seen as they are given."""

    per_class_layers = ("classifier.", "auxiliary_head.")

    def __init__(
        self,
        settings: GraphSegmenterSettings,
        classes: int,
        bands: int = 3,
        pretrained: bool = False,
    ) -> None:
        super().__init__()
        self.output_stride, self.car = settings.output_stride, settings.car
        width = settings.head_width
        self.backbone = Swin(settings, bands, pretrained)
        kernel = 1 if self.car else 3
        self.decoder = UperNet(self.backbone.widths, width, settings.pooled_cells, kernel)
        self.after_car = conv_norm_relu(width, width) if self.car else nn.Identity()
        self.ba = BoundaryAttention(width, settings.ba_ratio) if settings.ba else nn.Identity()
        self.dropout = nn.Dropout2d(settings.dropout)
        self.classifier = SubpixelClassifier(width, classes, FINEST_STRIDE // self.output_stride)

        self.auxiliary_features = conv_norm_relu(self.backbone.widths[2], width // 2, 3)
        self.auxiliary_head = nn.Conv2d(width // 2, classes, 1)

    def features(
        self, images: Tensor, valid: Tensor | None = None, context: Context | None = None
    ) -> Tensor:
        features: Tensor = self.ba(self.after_car(self.decoder(self.backbone(images))))
        return features

    def training_outputs(self, images: Tensor, phase_two: bool = True) -> GraphSegmenterOutputs:
        """Phase one (section 4.2) leaves BA out, which a fresh BA does not notice."""
        maps = self.backbone(images)
        fused = self.decoder(maps)
        features = self.ba(self.after_car(fused)) if phase_two else self.after_car(fused)
        auxiliary = self.auxiliary_head(self.dropout(self.auxiliary_features(maps[2])))
        return GraphSegmenterOutputs(
            final=enlarge_like(self.classifier(self.dropout(features)), images),
            auxiliary=enlarge_like(auxiliary, images),
            regularised=fused if self.car else None,
        )

    def phase_two_parameters(self) -> list[nn.Parameter]:
        return list(self.ba.parameters())
