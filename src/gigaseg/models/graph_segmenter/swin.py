"""The Swin backbone, with a Graph Transformer in its blocks. Weights carry timm's names."""

from collections import OrderedDict

import torch
from timm.layers.drop import DropPath
from timm.layers.mlp import Mlp
from torch import Tensor, nn
from torch.nn import functional as F

from gigaseg.core.errors import GigasegError
from gigaseg.core.settings import GraphSegmenterSettings
from gigaseg.models.encoder import FINEST_STRIDE, Backbone, timm_model
from gigaseg.models.graph_segmenter.relations import GraphTransformer
from gigaseg.models.graph_segmenter.window_attention import WindowAttention
from gigaseg.models.graph_segmenter.windows import Windows


class PatchEmbedding(nn.Module):
    def __init__(self, bands: int, width: int) -> None:
        super().__init__()
        self.proj = nn.Conv2d(bands, width, FINEST_STRIDE, FINEST_STRIDE)
        self.norm = nn.LayerNorm(width)

    def forward(self, images: Tensor) -> Tensor:
        # The convolution drops what is left over, so this pads to a multiple of the stride.
        padded = F.pad(images, (0, FINEST_STRIDE - 1, 0, FINEST_STRIDE - 1))
        tokens: Tensor = self.norm(self.proj(padded).permute(0, 2, 3, 1))
        return tokens


class PatchMerging(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(4 * width)
        self.reduction = nn.Linear(4 * width, 2 * width, bias=False)

    def forward(self, maps: Tensor) -> Tensor:
        # Published weights take each 2x2 patch column by column.
        patches = Windows(2).cut(maps).unflatten(3, (2, 2)).transpose(3, 4).flatten(3)
        merged: Tensor = self.reduction(self.norm(patches))
        return merged


class SwinBlock(nn.Module):
    def __init__(
        self, settings: GraphSegmenterSettings, stage: int, shifted: bool, drop_path: float
    ) -> None:
        super().__init__()
        width, shift = settings.width << stage, shifted * (settings.window // 2)
        self.norm1 = nn.LayerNorm(width)
        self.attn = WindowAttention(width, settings.heads << stage, settings.window, shift)
        self.norm2 = nn.LayerNorm(width)
        self.mlp = Mlp(width, 4 * width)
        self.drop_path = DropPath(drop_path)
        self.graph_first = settings.placement == "before"
        self.relations: nn.Module = nn.Identity()
        if stage + 1 in settings.stages:
            self.relations = GraphTransformer(width, FINEST_STRIDE << stage, shift, settings)

    def forward(self, maps: Tensor) -> Tensor:
        normed = self.norm1(maps)
        mixed = (
            self.attn(self.relations(normed))
            if self.graph_first
            else self.relations(self.attn(normed))
        )
        maps = maps + self.drop_path(mixed)
        result: Tensor = maps + self.drop_path(self.mlp(self.norm2(maps)))
        return result


class Swin(Backbone):
    """Maps at strides 4, 8, 16 and 32, from images of any size."""

    def __init__(self, settings: GraphSegmenterSettings, bands: int, pretrained: bool) -> None:
        super().__init__()
        self.bands, self.strides = bands, [FINEST_STRIDE << stage for stage in range(4)]
        self.widths = [settings.width << stage for stage in range(4)]
        last = sum(settings.depths) - 1
        rates = (settings.drop_path * index / last for index in range(last + 1))

        def stage(index: int, depth: int) -> nn.Module:
            merging = PatchMerging(self.widths[index - 1]) if index else nn.Identity()
            blocks = (SwinBlock(settings, index, i % 2 == 1, next(rates)) for i in range(depth))
            return nn.Sequential(OrderedDict(downsample=merging, blocks=nn.Sequential(*blocks)))

        self.patch_embed = PatchEmbedding(bands, settings.width)
        self.layers = nn.ModuleList(stage(*numbered) for numbered in enumerate(settings.depths))
        self.output_norms = nn.ModuleList(nn.LayerNorm(width) for width in self.widths)
        if pretrained:
            self._load(settings.encoder)

    def forward(self, images: Tensor) -> list[Tensor]:
        maps, outputs = self.patch_embed(images), []
        for layer, norm in zip(self.layers, self.output_norms, strict=True):
            maps = layer(maps)
            outputs.append(norm(maps).permute(0, 3, 1, 2))
        return outputs

    def published(self) -> dict[str, nn.Parameter]:
        return {
            name: parameter
            for name, parameter in self.named_parameters()
            if ".relations." not in name and not name.startswith("output_norms.")
        }

    @torch.no_grad()
    def _load(self, name: str) -> None:
        weights = timm_model(name, pretrained=True, in_chans=self.bands).state_dict()
        for key, parameter in self.published().items():
            if key not in weights or weights[key].shape != parameter.shape:
                raise GigasegError(
                    f"The weights of {name!r} do not fit this Swin, at {key}. Leave its width, "
                    "heads, depths and window as the preset has them, or --set pretrained=false."
                )
            parameter.copy_(weights[key])
