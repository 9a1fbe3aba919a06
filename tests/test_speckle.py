"""The classifier and the loss keep isolated pixels out of maps."""

import json

import numpy as np
import pytest
import skimage.measure
import torch
from helpers import TINY, randomise_zero_layers
from scipy.special import softmax

import gigaseg
from gigaseg.losses import terms
from gigaseg.metrics.speckle import count_isolated_pixels
from gigaseg.models.layers import SubpixelClassifier
from gigaseg.training import validation


def measure_spatial_range(classifier):
    """Return how far the logits of constant features vary between pixels."""
    features = torch.randn(1, classifier.scores.in_channels, 1, 1).expand(-1, -1, 3, 3)
    logits = classifier(features)
    return (logits.amax((2, 3)) - logits.amin((2, 3))).max().item()


@pytest.mark.parametrize("factor", [2, 4])
def test_equalized_classifier_maps_constant_features_to_constant_logits(factor):
    classifier = randomise_zero_layers(SubpixelClassifier(6, 3, factor))
    features = torch.ones(1, 6, 3, 3)
    expected_mean = classifier(features).mean((2, 3))
    assert measure_spatial_range(classifier) > 0.1

    classifier.equalize_gains()

    assert measure_spatial_range(classifier) < 1e-5
    torch.testing.assert_close(classifier(features).mean((2, 3)), expected_mean)


def test_training_leaves_no_periodic_pattern_in_the_classifier(run):
    classifier = gigaseg.load(run).network.classifier
    assert classifier.correction.std((1, 2)).mean() > 1e-3
    assert measure_spatial_range(classifier) < 1e-4


@pytest.mark.parametrize("seed", range(3))
def test_isolated_pixels_are_the_inner_components_of_one_pixel(seed):
    labels = np.random.default_rng(seed).integers(3, size=(20, 30), dtype=np.uint8)
    components = skimage.measure.label(labels, background=-1, connectivity=1)
    expected = (np.bincount(components.ravel())[components[1:-1, 1:-1]] == 1).sum()
    assert count_isolated_pixels(labels) == expected > 0


@pytest.mark.parametrize(("isolated_count", "expected_step_count"), [(0, 0), (50, 2)])
def test_speckle_loss_ends_a_run_only_if_val_maps_are_speckled(
    data, tmp_path, monkeypatch, isolated_count, expected_step_count
):
    monkeypatch.setattr(validation, "count_isolated_pixels", lambda _: isolated_count)
    compute_term, shapes = terms.sum_isolated_probability, []

    def record_shape(logits, valid):
        shapes.append(logits.shape[2:])
        return compute_term(logits, valid)

    monkeypatch.setattr(terms, "sum_isolated_probability", record_shape)
    gigaseg.train(data, tmp_path, steps=8, settings=TINY)
    assert shapes == [(64, 64)] * expected_step_count


@pytest.mark.parametrize(
    ("last_miou", "last_isolated_per_mpx", "expected_step"),
    [(0.795, 50, 8), (0.795, 400, 6), (0.78, 50, 6)],
)
def test_cleaner_last_model_is_kept_within_one_point(
    data, tmp_path, monkeypatch, last_miou, last_isolated_per_mpx, expected_step
):
    count = validation.Validator.count
    results = iter([(0.5, 300), (0.6, 300), (0.8, 300), (last_miou, last_isolated_per_mpx)])

    def count_scripted(*arguments):
        miou, isolated_per_mpx = next(results)
        found = count(*arguments)
        # Each class has this IoU when the rest of its pixels have no prediction.
        found.counts.confusion[:] = 1000 * np.c_[np.eye(3) * miou, np.full(3, 1 - miou)]
        return found._replace(isolated_per_mpx=isolated_per_mpx)

    monkeypatch.setattr(validation.Validator, "count", count_scripted)
    gigaseg.train(data, tmp_path, steps=8, settings=TINY)
    assert json.loads((tmp_path / "scores.json").read_text())["step"] == expected_step


@pytest.mark.parametrize("seed", range(3))
def test_speckle_loss_matches_a_float64_loop(seed):
    random = np.random.default_rng(seed)
    logits, valid = random.normal(size=(2, 3, 5, 6)), random.random((2, 5, 6)) > 0.2
    probabilities = softmax(logits / terms.ISOLATION_TEMPERATURE, axis=1)
    excesses = []
    for image, row, column in np.argwhere(valid[:, 1:-1, 1:-1]):
        square = probabilities[image, :, row : row + 3, column : column + 3]
        neighbors = square[:, [0, 1, 1, 2], [1, 0, 2, 1]]
        excesses.append((square[:, 1, 1] - neighbors.max(1)).clip(min=0).sum())

    actual = terms.sum_isolated_probability(torch.tensor(logits), torch.tensor(valid))

    assert actual.mean().item() == pytest.approx(np.mean(excesses))


@pytest.mark.parametrize(
    ("region", "expected"),
    [(np.s_[4, 4], 1), (np.s_[4, 1:8], 0), (np.s_[:, 5:], 0)],
    ids=["pixel", "line", "edge"],
)
def test_speckle_loss_counts_isolated_pixels_only(region, expected):
    labels = torch.zeros(9, 9, dtype=torch.long)
    labels[region] = 1
    logits = 10 * torch.eye(2)[labels].movedim(-1, 0)[None]
    actual = terms.sum_isolated_probability(logits, torch.ones(1, 9, 9, dtype=torch.bool))
    assert actual.total.item() == pytest.approx(expected, abs=1e-5)
