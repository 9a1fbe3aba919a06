"""Patch Feature Extraction (PFE): how an image becomes one token per patch."""

from torch import Tensor, nn

from gigaseg.core.settings import PATCH_ENCODER, BPTSettings
from gigaseg.models.encoder import FINEST_STRIDE, Encoder
from gigaseg.models.layers import conv_norm_relu


class EncoderPatches(nn.Module):
    """Tokens from an encoder's deepest map. Its maps finer than a token are the details."""

    def __init__(self, encoder: Encoder, token_stride: int, width: int) -> None:
        super().__init__()
        self.encoder = encoder
        self.detail_widths = encoder.widths[: sum(s < token_stride for s in encoder.strides)]
        patch = token_stride // encoder.strides[-1]
        self.embedding = nn.Conv2d(encoder.widths[-1], width, patch, stride=patch)

    def forward(self, images: Tensor) -> tuple[Tensor, list[Tensor]]:
        maps = self.encoder(images)
        return self.embedding(maps[-1]), maps[: len(self.detail_widths)]


class PlainPatches(nn.Module):
    """The paper's letter: a linear patch embedding, and a small stem for the details."""

    def __init__(self, bands: int, token_stride: int, width: int, detail_width: int) -> None:
        super().__init__()
        self.detail_widths = [detail_width]
        self.embedding = nn.Conv2d(bands, width, token_stride, stride=token_stride)
        self.stem = nn.Sequential(
            conv_norm_relu(bands, detail_width, 3, stride=2),
            conv_norm_relu(detail_width, detail_width, 3, stride=FINEST_STRIDE // 2),
        )

    def forward(self, images: Tensor) -> tuple[Tensor, list[Tensor]]:
        return self.embedding(images), [self.stem(images)]


def patch_features(
    settings: BPTSettings, bands: int, pretrained: bool
) -> EncoderPatches | PlainPatches:
    if settings.encoder == PATCH_ENCODER:
        return PlainPatches(bands, settings.token_stride, settings.width, settings.detail_width)
    encoder = Encoder(settings.encoder, bands, settings.encoder_stride, pretrained)
    return EncoderPatches(encoder, settings.token_stride, settings.width)
