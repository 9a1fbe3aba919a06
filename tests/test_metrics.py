"""Streamed scores against scikit-learn, and boundary IoU against erosion."""

import numpy as np
import pytest
from helpers import blobs
from scipy import ndimage
from sklearn import metrics

from gigaseg.core.classes import IGNORE
from gigaseg.core.window import Window
from gigaseg.evaluation.streaming import count_map
from gigaseg.metrics.boundary import boundary_band
from gigaseg.metrics.counts import Counts
from gigaseg.metrics.scores import scores_of


def streamed(truth, prediction, classes, width=2, tile=32):
    counts = Counts.empty(classes)
    readers = (lambda w: truth[w.slices]), (lambda w: prediction[w.slices])
    count_map(counts, *readers, Window(0, 0, *truth.shape), width, tile)
    return scores_of(counts, [str(k) for k in range(classes)])


def noisy_pair(seed):
    random = np.random.default_rng(seed)
    size = random.integers(60, 120, 2)
    truth = blobs(*size, 5, seed, cell=13)
    wrong = blobs(*size, 4, seed + 1, cell=9) == 0
    return truth, np.where(wrong, blobs(*size, 5, seed + 2, cell=7), np.roll(truth, 2, 1))


@pytest.mark.parametrize("seed", range(6))
def test_scores_equal_scikit_learn(seed):
    truth, prediction = noisy_pair(seed)
    truth[truth == 4] = IGNORE
    prediction[:3] = IGNORE
    scores = streamed(truth, prediction, 5, tile=17 + 10 * seed)

    pair = truth[truth != IGNORE], prediction[truth != IGNORE]
    oracles = {
        "iou": metrics.jaccard_score,
        "f1": metrics.f1_score,
        "precision": metrics.precision_score,
        "recall": metrics.recall_score,
    }
    for name, oracle in oracles.items():
        ours = [getattr(row, name) for row in scores.classes[:4]]
        assert ours == pytest.approx(oracle(*pair, labels=range(4), average=None))
    assert scores.absent == ["4"]
    assert scores.miou == pytest.approx(
        metrics.jaccard_score(*pair, labels=range(4), average="macro")
    )
    assert scores.f1 == pytest.approx(metrics.f1_score(*pair, labels=range(4), average="macro"))
    assert scores.accuracy == pytest.approx(metrics.accuracy_score(*pair))
    assert sum(row.pixels for row in scores.classes) == len(pair[0])


@pytest.mark.parametrize(
    ("seed", "width", "tile"), [(0, 1, 16), (1, 2, 500), (2, 5, 23), (3, 70, 40)]
)
def test_boundary_iou_equals_the_authors_erosion_on_the_whole_image(seed, width, tile):
    def band(mask):
        return mask & ~ndimage.binary_erosion(mask, np.ones((3, 3)), iterations=width)

    truth, prediction = noisy_pair(seed)
    bands = [(band(truth == k), band(prediction == k)) for k in range(5)]
    expected = [(a & b).sum() / (a | b).sum() for a, b in bands]
    scores = streamed(truth, prediction, 5, width, tile)
    assert [row.boundary_iou for row in scores.classes] == pytest.approx(expected)
    assert scores.boundary_iou == pytest.approx(np.mean(expected))


def test_ignored_pixels_make_no_boundary():
    labels = np.zeros((20, 20), np.uint8)
    labels[8:12, 8:12] = IGNORE
    assert not boundary_band(labels, 2)[2:-2, 2:-2].any()
