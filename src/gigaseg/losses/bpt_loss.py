"""BPT's three-part loss (eq. 6 to 9), with the paper's weights."""

from torch import Tensor
from torch.nn import functional as F

from gigaseg.core.classes import IGNORE
from gigaseg.core.settings import LossSettings
from gigaseg.losses import terms
from gigaseg.losses.boundary_target import boundary_target
from gigaseg.losses.terms import Pool, alone


def bpt_loss(
    final: Tensor,
    semantic: Tensor,
    boundary: Tensor | None,
    labels: Tensor,
    settings: LossSettings,
    final_labels: Tensor | None = None,
    pool: Pool = alone,
) -> Tensor:
    """Eq. 6, on the three heads' scores and (B, H, W) class indices.

    The two auxiliary heads may be coarser than the labels by a whole factor. `final_labels` are
    those of `final`, if it holds only some of the pixels.
    """
    final_labels = labels if final_labels is None else final_labels
    total = 0.3 * semantic_loss(semantic, labels, settings, pool)
    if boundary is not None:
        total = total + 0.3 * boundary_loss(boundary, labels, settings, pool)
    return total + 0.4 * final_loss(final, final_labels, settings, pool)


def semantic_loss(
    scores: Tensor, labels: Tensor, settings: LossSettings, pool: Pool = alone
) -> Tensor:
    """Eq. 7, on the label at the centre of each cell."""
    stride = labels.shape[2] // scores.shape[3]
    labels = labels[:, stride // 2 :: stride, stride // 2 :: stride]
    log_probabilities = terms.log_softmax(scores.contiguous())
    log_true = terms.true_class_log_probability(log_probabilities, labels)
    focal = terms.focal(log_true, labels != IGNORE, settings.focal_gamma)
    return 0.6 * focal.mean(pool) + 0.4 * terms.relaxation(log_probabilities, labels).mean(pool)


def boundary_loss(
    scores: Tensor, labels: Tensor, settings: LossSettings, pool: Pool = alone
) -> Tensor:
    """Eq. 8, on the share of each cell's valid pixels that are boundary."""
    stride = labels.shape[2] // scores.shape[3]
    valid_share = F.avg_pool2d((labels != IGNORE).to(scores.dtype), stride)
    boundary_share = F.avg_pool2d(boundary_target(labels, settings).to(scores.dtype), stride)
    valid = valid_share > 0
    cells = scores[:, 0], boundary_share / valid_share.where(valid, 1), valid
    return 0.3 * terms.dice(*cells).mean(pool) + 0.7 * terms.binary_cross_entropy(*cells).mean(pool)


def final_loss(
    scores: Tensor, labels: Tensor, settings: LossSettings, pool: Pool = alone
) -> Tensor:
    """Eq. 9."""
    valid = labels != IGNORE
    log_probabilities = terms.log_softmax(scores)
    log_true = terms.true_class_log_probability(log_probabilities, labels)
    focal = terms.focal(log_true, valid, settings.focal_gamma)
    total = 0.5 * focal.mean(pool) + 0.5 * terms.cross_entropy(log_true, valid).mean(pool)
    if settings.region:
        total = total + settings.region * terms.overlaps(log_probabilities, log_true, labels).loss(
            pool
        )
    if settings.speckle:
        total = total + settings.speckle * terms.sum_isolated_probability(scores, valid).mean(pool)
    return total
