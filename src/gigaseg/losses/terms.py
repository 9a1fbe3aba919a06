"""Single loss terms. Each is a sum and a count, so that processes can add theirs up."""

from collections.abc import Callable
from typing import NamedTuple

import torch
from torch import Tensor
from torch.nn import functional as F

from gigaseg.core.classes import IGNORE

ISOLATION_TEMPERATURE = 0.1

Pool = Callable[[Tensor], Tensor]
"""Adds a tensor up over the processes that train together."""


def alone(own: Tensor) -> Tensor:
    return own


class Sum(NamedTuple):
    total: Tensor
    items: Tensor

    def mean(self, pool: Pool = alone) -> Tensor:
        """Zero, with finite gradients, when nothing was counted."""
        total, items = pool(torch.stack([self.total, self.items.to(self.total.dtype)])).unbind()
        return total / items.clamp(min=1)


class Overlaps(NamedTuple):
    """Per class, in soft pixel counts."""

    shared: Tensor
    found: Tensor
    wanted: Tensor

    def loss(self, pool: Pool = alone) -> Tensor:
        """One less the mean IoU of the classes that are there."""
        shared, found, wanted = pool(torch.stack(self)).unbind()
        present, iou = wanted > 0, shared / (found + wanted - shared).clamp(min=1)
        return ((1 - iou) * present).sum() / present.sum().clamp(min=1)


def log_softmax(scores: Tensor) -> Tensor:
    """Over the classes. PyTorch's own is not vectorised for that dimension on a CPU."""
    shifted = scores - scores.detach().amax(1, keepdim=True)
    return shifted - shifted.exp().sum(1, keepdim=True).log()


def overlaps(log_probabilities: Tensor, log_true: Tensor, labels: Tensor) -> Overlaps:
    classes = log_probabilities.shape[1]
    found = (log_probabilities.exp() * (labels != IGNORE)[:, None]).sum((0, 2, 3))
    is_class = labels.flatten() == torch.arange(classes, device=labels.device)[:, None]
    wanted = is_class.to(log_true.dtype)
    return Overlaps(wanted @ log_true.exp().flatten(), found, wanted.sum(1))


def true_class_log_probability(log_probabilities: Tensor, labels: Tensor) -> Tensor:
    """(B, K, H, W) and (B, H, W) to log p of each pixel's label; 0 where it is ignored."""
    # The backward pass of nll_loss rejects a channels-last input.
    log_probabilities = log_probabilities.contiguous()
    return -F.nll_loss(log_probabilities, labels, ignore_index=IGNORE, reduction="none")


def cross_entropy(log_true: Tensor, valid: Tensor) -> Sum:
    return Sum(-log_true.sum(), valid.sum())


def focal(log_true: Tensor, valid: Tensor, gamma: float) -> Sum:
    # Below gamma 1, the power has no finite slope at 0.
    doubt = (1 - log_true.exp()).clamp(min=1e-12)
    return Sum(-(doubt.pow(gamma) * log_true).sum(), valid.sum())


def relaxation(log_probabilities: Tensor, labels: Tensor) -> Sum:
    """Zhu et al. 2019: -log of the summed probability of the classes in the 3x3 neighbourhood."""
    valid = labels != IGNORE
    classes = torch.arange(log_probabilities.shape[1], device=labels.device)
    allowed = dilate(labels[:, None] == classes[:, None, None], 1) | ~valid[:, None]
    log_allowed = log_probabilities.masked_fill(~allowed, -torch.inf).logsumexp(1)
    return Sum(-(log_allowed * valid).sum(), valid.sum())


def sum_isolated_probability(logits: Tensor, valid: Tensor) -> Sum:
    """Sum what each pixel's class probabilities exceed those of all four neighbors by.

    It is zero along edges and lines, and positive where a class wins in one pixel alone. The
    probabilities are sharpened, so that they stand for the predicted label.

    Args:
        logits: Shape (B, K, H, W).
        valid: Shape (B, H, W); the pixels that count.
    """
    probabilities = log_softmax(logits / ISOLATION_TEMPERATURE).exp()
    vertical = torch.maximum(probabilities[..., :-2, 1:-1], probabilities[..., 2:, 1:-1])
    horizontal = torch.maximum(probabilities[..., 1:-1, :-2], probabilities[..., 1:-1, 2:])
    excess = (probabilities[..., 1:-1, 1:-1] - torch.maximum(vertical, horizontal)).relu()
    inner_valid = valid[:, 1:-1, 1:-1]
    return Sum((excess.sum(1) * inner_valid).sum(), inner_valid.sum())


def binary_cross_entropy(scores: Tensor, target: Tensor, valid: Tensor) -> Sum:
    losses = F.binary_cross_entropy_with_logits(scores, target, reduction="none")
    return Sum((losses * valid).sum(), valid.sum())


def dice(scores: Tensor, target: Tensor, valid: Tensor) -> Sum:
    """Per image of (B, H, W). A wholly ignored image is not counted."""
    found, wanted = scores.sigmoid() * valid, target * valid
    overlap = (2 * (found * wanted).sum((1, 2)) + 1) / ((found + wanted).sum((1, 2)) + 1)
    return Sum((1 - overlap).sum(), valid.flatten(1).any(1).sum())


def dilate(mask: Tensor, radius: int) -> Tensor:
    """Grow a boolean (..., H, W) mask by a square. Shifts are far cheaper than max pooling."""
    for _ in range(radius):
        padded = F.pad(mask, (1, 1, 1, 1))
        rows = padded[..., :-2, :] | padded[..., 1:-1, :] | padded[..., 2:, :]
        mask = rows[..., :-2] | rows[..., 1:-1] | rows[..., 2:]
    return mask
