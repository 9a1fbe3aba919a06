"""Patch selection by DPC-KNN (eq. 1 and 2) and importance-weighted merging (eq. 3).

Each group of tokens is clustered on its own. No step branches on values, so all of it exports.
"""

from contextlib import AbstractContextManager, nullcontext
from typing import NamedTuple

import torch
from torch import Tensor

FAR = 1e30
"""Stands for infinity, and stays finite when multiplied by zero."""


class Clusters(NamedTuple):
    members: Tensor
    """(G, N, M) bool: token n belongs to cluster m. Invalid tokens belong to none."""
    importance: Tensor
    """(G, N): rho * delta."""


def token_distances(tokens: Tensor, valid: Tensor) -> Tensor:
    """(G, N, C) to (G, N, N): |x_i - x_j| / sqrt(C), without which eq. 1 underflows."""
    weights = valid[..., None].to(tokens.dtype)
    mean = (tokens * weights).sum(1, keepdim=True) / weights.sum(1, keepdim=True).clamp(min=1)
    # Centred, so that the subtraction below loses few digits.
    centred = (tokens - mean) * weights
    products = centred @ centred.transpose(1, 2)
    norms = centred.square().sum(2)
    squared = norms[:, :, None] + norms[:, None, :] - 2 * products
    return (squared.clamp(min=0) / tokens.shape[2]).sqrt()


def local_density(distances: Tensor, valid: Tensor, neighbours: int) -> Tensor:
    """Eq. 1: rho, from each token's nearest valid neighbours, itself among them."""
    candidates = distances.masked_fill(~valid[:, None, :], FAR)
    nearest = candidates.topk(min(neighbours, distances.shape[2]), largest=False).values
    found = nearest < FAR
    return torch.exp(-torch.where(found, nearest, 0).square().sum(2) / found.sum(2).clamp(min=1))


def distance_indicator(distances: Tensor, density: Tensor, valid: Tensor) -> Tensor:
    """Eq. 2: delta, the distance to the nearest denser token, or else to the farthest token."""
    denser = _outranked_by(density, valid)
    farthest = (distances * valid[:, None, :]).amax(2, keepdim=True)
    return torch.where(denser, distances, farthest).amin(2)


def select_patches(tokens: Tensor, valid: Tensor, keep: float, neighbours: int) -> Clusters:
    """Cluster (G, N, C) tokens around the ceil(keep * valid tokens) most important ones."""
    slots = torch.arange(kept_count(tokens.shape[1], keep), device=tokens.device)
    with _disable_autocast(tokens.device.type):
        precise = tokens.detach().to(torch.promote_types(tokens.dtype, torch.float32))
        distances = token_distances(precise, valid)
        density = local_density(distances, valid, neighbours)
        importance = density * distance_indicator(distances, density, valid)

        rank = _outranked_by(importance, valid).sum(2)
        is_centre = valid & (rank < valid.sum(1, keepdim=True) * keep - _ROUNDING)
        centres = (rank[..., None] == slots) & is_centre[..., None]
        to_centres = distances @ centres.to(distances.dtype)
        nearest = to_centres.masked_fill(~centres.any(1, keepdim=True), FAR).argmin(2)
    # A centre joins itself even when an equal token outranks it, so no cluster is empty.
    cluster = torch.where(is_centre, rank, nearest)
    return Clusters((cluster[..., None] == slots) & valid[..., None], importance)


def _disable_autocast(device_type: str) -> AbstractContextManager[object]:
    """An exported graph then holds no autocast region, and the meta device needs none."""
    is_enabled = torch.amp.is_autocast_available(device_type) and torch.is_autocast_enabled(
        device_type
    )
    return torch.autocast(device_type, enabled=False) if is_enabled else nullcontext()


def merge_patches(tokens: Tensor, clusters: Clusters) -> Tensor:
    """Eq. 3: (G, N, C) to (G, M, C), by a softmax of importance within each cluster."""
    scores = torch.where(clusters.members, clusters.importance[..., None], -FAR)
    weights = scores.softmax(1) * clusters.members
    return weights.to(tokens.dtype).transpose(1, 2) @ tokens


_ROUNDING = 1e-3


def kept_count(tokens: int, keep: float) -> int:
    """ceil(tokens * keep), safe from products such as 0.1 * 30 = 3.0000000000000004."""
    return int(tokens * keep - _ROUNDING) + 1


def _outranked_by(scores: Tensor, valid: Tensor) -> Tensor:
    """(G, N, N): valid token j scores above token i. The lower index wins a tie."""
    index = torch.arange(scores.shape[1], device=scores.device)
    mine, theirs = scores[:, :, None], scores[:, None, :]
    ahead = (theirs > mine) | ((theirs == mine) & (index[None, :] < index[:, None]))
    return ahead & valid[:, None, :]
