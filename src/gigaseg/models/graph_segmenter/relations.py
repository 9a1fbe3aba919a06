"""The Graph Transformer (GT): Global and Local Relation modelling (sections 3.2 and 3.3)."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from gigaseg.core.settings import GraphSegmenterSettings
from gigaseg.models.graph_segmenter.windows import Windows
from gigaseg.models.layers import zero_started

RELATIONS_AT_ONCE = 1 << 24
"""A graph of K nodes has K * K relations, so a large one is done a few rows at a time."""


def propagate(nodes: Tensor, real: Tensor, theta: float, cosine: bool) -> Tensor:
    """Eq. 3 and 5 on graphs (..., K, d). `real` (..., K, 1) is 0 for padding, whose nodes are 0.

    Relations that are not above `theta` times their graph's mean are dropped.
    """
    count = real.float().sum(-2, keepdim=True).clamp(min=1)
    if cosine:
        keys = queries = F.normalize(nodes, dim=-1)
        mean = (keys.sum(-2, keepdim=True) / count).square().sum(-1, keepdim=True)
    else:
        keys, queries, mean = nodes, nodes * nodes.shape[-1] ** -0.5, 1 / count

    def update(rows: Tensor) -> Tensor:
        relations = (rows @ keys.transpose(-1, -2)).float()
        if not cosine:
            relations = (relations + (real.transpose(-1, -2) - 1) * 1e9).softmax(-1)
        return (relations * (relations > theta * mean)).to(nodes.dtype) @ nodes

    if torch.compiler.is_exporting():
        return update(queries)
    rows_at_once = max(RELATIONS_AT_ONCE // nodes[..., 0].numel(), 64)
    return torch.cat([update(rows) for rows in queries.split(rows_at_once, -2)], dim=-2)


class RelationUnit(nn.Module):
    """Squeeze (eq. 7), relate and convolve (eq. 8, 9), restore (eq. 10). Returns what to add."""

    def __init__(
        self, width: int, windows: Windows, settings: GraphSegmenterSettings, full: bool = False
    ) -> None:
        super().__init__()
        narrow = max(width // settings.ratio, 1)
        convolved = narrow * windows.side**2 if full else narrow
        self.windows, self.theta = windows, settings.theta
        self.cosine = settings.similarity == "cosine"
        self.squeeze = nn.Linear(width, narrow)
        self.convolve = nn.Linear(convolved, convolved, bias=False)
        self.restore = zero_started(nn.Linear(narrow, width))

    def forward(self, maps: Tensor) -> Tensor:
        """(B, H, W, C) to the same."""
        hidden = self.windows.cut(self.squeeze(maps))
        real = self.windows.cut(torch.ones_like(maps[:1, :, :, :1]))
        related = self.relate(hidden, real)
        vectors = related.reshape(*related.shape[:3], -1, self.convolve.in_features)
        convolved = self.convolve(vectors).reshape(hidden.shape)
        restored: Tensor = self.restore(self.windows.paste(convolved, *maps.shape[1:3]))
        return restored

    def relate(self, hidden: Tensor, real: Tensor) -> Tensor:
        raise NotImplementedError


class LocalRelation(RelationUnit):
    """LR (eq. 11): a graph per window, whose nodes are its pixels."""

    def relate(self, hidden: Tensor, real: Tensor) -> Tensor:
        return propagate(hidden, real, self.theta, self.cosine)


class GlobalRelation(RelationUnit):
    """GR: a graph whose nodes are the windows, flattened. `reach` windows a side, or all at 0."""

    def __init__(
        self, width: int, windows: Windows, settings: GraphSegmenterSettings, reach: int
    ) -> None:
        super().__init__(width, windows, settings, full=settings.gr_weight == "full")
        self.graphs = Windows(reach) if reach else None

    def relate(self, hidden: Tensor, real: Tensor) -> Tensor:
        nodes, real = hidden.flatten(3), real.amax(3)
        if self.graphs is None:
            related = propagate(nodes.flatten(1, 2), real.flatten(1, 2), self.theta, self.cosine)
            return related.reshape(nodes.shape)
        cut = self.graphs.cut
        related = propagate(cut(nodes), cut(real), self.theta, self.cosine)
        return self.graphs.paste(related, *nodes.shape[1:3])


class GraphTransformer(nn.Module):
    """One block's GR and LR, fused in one of the three ways of Figure 3."""

    def __init__(
        self, width: int, stride: int, shift: int, settings: GraphSegmenterSettings
    ) -> None:
        super().__init__()
        # The attention's windows. Shifted by padding, they do not wrap round the map's edges.
        windows = Windows(settings.window, lead=-shift % settings.window)
        reach = math.ceil(settings.reach / (stride * settings.window))
        self.parallel = settings.fusion == "parallel"
        self.units = nn.ModuleDict()
        for name in ("lr", "gr") if settings.fusion == "lr-gr" else ("gr", "lr"):
            if name == "gr" and settings.gr:
                self.units[name] = GlobalRelation(width, windows, settings, reach)
            if name == "lr" and settings.lr:
                self.units[name] = LocalRelation(width, windows, settings)

    def forward(self, maps: Tensor) -> Tensor:
        result = maps
        for unit in self.units.values():
            result = result + unit(maps if self.parallel else result)
        return result
