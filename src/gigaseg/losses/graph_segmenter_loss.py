"""Swin-UperNet's loss, which Graph-Segmenter keeps, with CAR's where it is on."""

from torch import Tensor

from gigaseg.core.classes import IGNORE
from gigaseg.losses import terms
from gigaseg.losses.car import car_loss
from gigaseg.losses.terms import Pool, alone

AUXILIARY_WEIGHT = 0.4


def graph_segmenter_loss(
    final: Tensor, auxiliary: Tensor, regularised: Tensor | None, labels: Tensor, pool: Pool = alone
) -> Tensor:
    """On the network's training outputs and (B, H, W) class indices."""

    def cross_entropy(scores: Tensor) -> Tensor:
        log_true = terms.true_class_log_probability(scores.log_softmax(1), labels)
        return terms.cross_entropy(log_true, labels != IGNORE).mean(pool)

    total = cross_entropy(final) + AUXILIARY_WEIGHT * cross_entropy(auxiliary)
    return (
        total
        if regularised is None
        else total + car_loss(regularised, labels, final.shape[1], pool)
    )
