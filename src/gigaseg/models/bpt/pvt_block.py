"""The PVT block, on tokens of any shape."""

from torch import Tensor, nn
from torch.nn import functional as F

from gigaseg.models.bpt.tokens import Tiling, Tokens
from gigaseg.models.layers import zero_started

MASKED = -1e4
"""Added to a score to take it out of a softmax. Finite in half precision too."""


class ReducedAttention(nn.Module):
    """Tokens attend to their region's map, pooled to a bounded number of keys."""

    def __init__(self, width: int, heads: int, keys_per_side: int) -> None:
        super().__init__()
        self.heads = heads
        self.most_keys = keys_per_side**2
        self.norm = nn.LayerNorm(width)
        self.query = nn.Linear(width, width)
        self.key_value = nn.Linear(width, 2 * width, bias=False)
        self.output = zero_started(nn.Linear(width, width))

    def forward(self, tokens: Tokens) -> Tensor:
        features = self.norm(tokens.features)
        keys = min(self.most_keys, tokens.owners.shape[1])
        cells_per_key = tokens.owners.unflatten(1, (keys, -1)).sum(2)
        area = cells_per_key.sum(2, keepdim=True)
        pooled = (cells_per_key / area.clamp(min=1)) @ features

        query = self._split_heads(self.query(features))
        key, value = (self._split_heads(part) for part in self.key_value(pooled).chunk(2, dim=2))
        mask = (area == 0).transpose(1, 2)[:, None].to(query.dtype) * MASKED
        # With so few keys, this is several times faster on a CPU than the fused kernel.
        mixed = (query @ key.transpose(-1, -2) * query.shape[3] ** -0.5 + mask).softmax(3) @ value
        update: Tensor = self.output(mixed.transpose(1, 2).flatten(2))
        return update

    def _split_heads(self, features: Tensor) -> Tensor:
        return features.reshape(*features.shape[:2], self.heads, -1).transpose(1, 2)


class MapFeedForward(nn.Module):
    """Tokens to a map, Norm, depthwise 3x3, MLP, and back."""

    def __init__(self, width: int, tiling: Tiling) -> None:
        super().__init__()
        self.tiling = tiling
        self.norm = nn.LayerNorm(width)
        self.depthwise = nn.Conv2d(width, width, 3, padding=1, groups=width)
        self.hidden = nn.Linear(width, 2 * width)
        self.output = zero_started(nn.Linear(2 * width, width))

    def forward(self, tokens: Tokens) -> Tensor:
        cells = tokens.to_cells(self.norm(tokens.features))
        mixed = self.tiling.from_squares(self.depthwise(self.tiling.to_squares(cells)))
        hidden = F.gelu(self.hidden(mixed.reshape(cells.shape)))
        update: Tensor = self.output(tokens.from_cells(hidden))
        return update


class PVTBlock(nn.Module):
    def __init__(self, width: int, heads: int, keys_per_side: int, tiling: Tiling) -> None:
        super().__init__()
        self.attention = ReducedAttention(width, heads, keys_per_side)
        self.feed_forward = MapFeedForward(width, tiling)

    def forward(self, tokens: Tokens) -> Tokens:
        tokens = tokens.having(tokens.features + self.attention(tokens))
        return tokens.having(tokens.features + self.feed_forward(tokens))
