"""What training and prediction ask of a network."""

from abc import ABC, abstractmethod
from typing import ClassVar, NamedTuple

from torch import Tensor, nn

from gigaseg.models.layers import enlarge_like


class Context(NamedTuple):
    """A coarse view of what lies around a batch of images."""

    images: Tensor
    """(B, bands, h, w), normalised, in whole regions of CONTEXT_REGION pixels a side."""
    valid: Tensor
    """(B, 1, h, w)"""
    corner: Tensor
    """(B, 2): the row and column of the view at which each image starts."""
    step: Tensor
    """(B, 2): the view's pixels per pixel of the image, down and across."""


class Segmenter(nn.Module, ABC):
    """A body that gives features, and a classifier that looks at most one cell around.

    They are apart so that prediction can classify a few rows at a time, and never holds
    every class's scores for a whole window.
    """

    classifier: nn.Module
    output_stride: int
    """Image pixels per side of one of the classifier's output cells."""
    per_class_layers: ClassVar[tuple[str, ...]] = ("classifier.",)
    """The layers whose weights have a row for each class."""

    @abstractmethod
    def features(
        self, images: Tensor, valid: Tensor | None = None, context: Context | None = None
    ) -> Tensor:
        """Take normalised images (B, bands, H, W) and their validity, per pixel or per patch."""

    def forward(
        self, images: Tensor, valid: Tensor | None = None, context: Context | None = None
    ) -> Tensor:
        """Return class scores (B, classes, H, W)."""
        return enlarge_like(self.classifier(self.features(images, valid, context)), images)

    def phase_two_parameters(self) -> list[nn.Parameter]:
        """Return the parameters that join only for the last part of training."""
        return []
