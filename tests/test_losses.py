"""Every loss against plain float64 loops."""

import itertools
import math

import numpy as np
import pytest
import torch
from helpers import blobs
from scipy import ndimage

from gigaseg.core.classes import IGNORE
from gigaseg.core.settings import LossSettings
from gigaseg.losses import terms
from gigaseg.losses.boundary_target import boundary_target
from gigaseg.losses.bpt_loss import boundary_loss, bpt_loss, final_loss, semantic_loss


def some_labels(seed):
    labels = np.stack([blobs(16, 24, 4, seed + i, cell=5) for i in range(3)]).astype(np.int64)
    labels[labels == 3] = IGNORE
    labels[2] = IGNORE
    return labels


def class_terms(scores, labels, gamma):
    """Return the mean cross-entropy, focal and relaxation losses."""
    rows = []
    for b, y, x in np.argwhere(labels != IGNORE):
        odds = [math.exp(score) for score in scores[b, :, y, x].tolist()]
        p = [odd / sum(odds) for odd in odds]
        near = set(labels[b, max(y - 1, 0) : y + 2, max(x - 1, 0) : x + 2].flat) - {IGNORE}
        true = p[labels[b, y, x]]
        relaxed = -math.log(sum(p[k] for k in near))
        rows.append((-math.log(true), -((1 - true) ** gamma) * math.log(true), relaxed))
    return np.mean(rows, axis=0)


def boundaries(labels, dilation):
    edges = np.zeros(labels.shape, bool)
    for b, y, x in np.argwhere(labels != IGNORE):
        for v, u in ((y - 1, x), (y + 1, x), (y, x - 1), (y, x + 1)):
            if 0 <= v < labels.shape[1] and 0 <= u < labels.shape[2]:
                edges[b, y, x] |= labels[b, v, u] not in (labels[b, y, x], IGNORE)
    side = 2 * dilation + 1
    return ndimage.maximum_filter(edges, (1, side, side), mode="constant") & (labels != IGNORE)


def boundary_terms(scores, labels, stride):
    """Return the mean Dice and binary cross-entropy losses."""
    target, dices, entropies = boundaries(labels, 1), [], []
    for b in range(len(labels)):
        cells = []
        for y, x in itertools.product(*map(range, scores.shape[2:])):
            cell = b, slice(y * stride, (y + 1) * stride), slice(x * stride, (x + 1) * stride)
            if valid := (labels[cell] != IGNORE).sum():
                cells.append((1 / (1 + math.exp(-scores[b, 0, y, x])), target[cell].sum() / valid))
        entropies += [-g * math.log(p) - (1 - g) * math.log(1 - p) for p, g in cells]
        if cells:
            overlap, both = sum(p * g for p, g in cells), sum(p + g for p, g in cells)
            dices.append(1 - (2 * overlap + 1) / (both + 1))
    return np.mean(dices), np.mean(entropies)


@pytest.mark.parametrize(("stride", "gamma", "seed"), [(1, 2, 0), (4, 2, 10), (4, 3, 20)])
def test_the_three_part_loss_equals_eq_6_to_9(stride, gamma, seed):
    labels, settings = some_labels(seed), LossSettings(focal_gamma=gamma)
    final = 2 * torch.randn(3, 3, 16, 24)
    semantic = 2 * torch.randn(3, 3, 16 // stride, 24 // stride)
    boundary = 2 * torch.randn(3, 1, 16 // stride, 24 // stride)

    entropy, focal, _ = class_terms(final, labels, gamma)
    centres = labels[:, stride // 2 :: stride, stride // 2 :: stride]
    _, coarse_focal, relaxation = class_terms(semantic, centres, gamma)
    dice, binary = boundary_terms(boundary.double().numpy(), labels, stride)
    eq_7 = 0.6 * coarse_focal + 0.4 * relaxation
    eq_8 = 0.3 * dice + 0.7 * binary
    eq_9 = 0.5 * focal + 0.5 * entropy

    rest = torch.from_numpy(labels), settings
    assert semantic_loss(semantic, *rest).item() == pytest.approx(eq_7, rel=1e-5)
    assert boundary_loss(boundary, *rest).item() == pytest.approx(eq_8, rel=1e-5)
    assert final_loss(final, *rest).item() == pytest.approx(eq_9, rel=1e-5)
    total = bpt_loss(final, semantic, boundary, *rest).item()
    assert total == pytest.approx(0.3 * eq_7 + 0.3 * eq_8 + 0.4 * eq_9, rel=1e-5)
    without = bpt_loss(final, semantic, None, *rest).item()
    assert without == pytest.approx(0.3 * eq_7 + 0.4 * eq_9, rel=1e-5)


def test_relaxation_inside_a_region_is_cross_entropy():
    scores, labels = torch.randn(1, 4, 6, 6), torch.full((1, 6, 6), 2)
    expected = torch.nn.functional.cross_entropy(scores, labels)
    torch.testing.assert_close(terms.relaxation(scores.log_softmax(1), labels).mean(), expected)


@pytest.mark.parametrize("gamma", [0, 0.5, 2])
def test_a_wholly_ignored_batch_gives_zero_loss_and_zero_gradients(gamma):
    scores = [torch.randn(2, k, n, n, requires_grad=True) for k, n in ((3, 8), (3, 2), (1, 2))]
    loss = bpt_loss(*scores, torch.full((2, 8, 8), IGNORE), LossSettings(focal_gamma=gamma))
    loss.backward()
    assert loss.item() == 0
    assert all((score.grad == 0).all() for score in scores)


@pytest.mark.parametrize("dilation", [0, 1, 3])
def test_the_boundary_target_equals_its_definition(dilation):
    labels = some_labels(3)
    target = boundary_target(torch.from_numpy(labels), LossSettings(boundary_dilation=dilation))
    np.testing.assert_array_equal(target, boundaries(labels, dilation))


def test_canny_finds_the_edge_between_classes_and_not_the_one_against_ignore():
    labels = torch.zeros(1, 20, 40, dtype=torch.long)
    labels[:, :, 10:], labels[:, :, 30:] = 1, IGNORE
    target = boundary_target(labels, LossSettings(boundary_target="canny"))
    assert target[0, :, 9:11].all()
    assert not target[0, :, :7].any() and not target[0, :, 13:].any()
