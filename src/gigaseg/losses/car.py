"""Class-Aware Regularisation (CAR), Huang et al. 2022."""

import torch
from torch import Tensor
from torch.nn import functional as F

from gigaseg.core.classes import IGNORE
from gigaseg.losses.terms import Pool, Sum, alone

CENTRE_MARGIN, PIXEL_MARGIN = 0.5, 0.25


def car_loss(features: Tensor, labels: Tensor, classes: int, pool: Pool = alone) -> Tensor:
    """The three terms, on features (B, C, h, w) pooled 2x2, and labels (B, H, W).

    A class that the batch lacks has its centre at zero.
    """
    pooled = F.avg_pool2d(features, 2, ceil_mode=True)
    coarse = F.interpolate(labels[:, None].byte(), pooled.shape[2:], mode="nearest-exact")
    pixels, coarse = pooled.permute(0, 2, 3, 1).flatten(0, 2), coarse.reshape(-1, 1)
    valid = coarse[:, 0] != IGNORE
    members = (coarse == torch.arange(classes, device=labels.device)).to(pixels.dtype)
    counts = pool(members.sum(0))
    centres = pool(members.T @ pixels) / counts.clamp(min=1)[:, None]
    fixed, root = centres.detach(), pixels.shape[1] ** 0.5

    def per_pixel(values: Tensor) -> Tensor:
        return Sum((values * valid).sum(), valid.sum()).mean(pool)

    def excess(similarity: Tensor, own: Tensor, margin: float) -> Tensor:
        others = (similarity / root).softmax(1) * (1 - own)
        return F.relu(others - margin / (classes - 1)).sum(1)

    pixel_to_own = per_pixel((members @ fixed - pixels).abs().mean(1))
    itself = torch.eye(classes, dtype=pixels.dtype, device=pixels.device)
    centre_to_others = excess(centres @ fixed.T, itself, CENTRE_MARGIN).mean() * counts.any()
    similarity = torch.where(members > 0, fixed.square().sum(1), pixels @ fixed.T)
    pixel_to_others = per_pixel(excess(similarity, members, PIXEL_MARGIN))
    return pixel_to_own**2 + centre_to_others**2 + pixel_to_others**2
