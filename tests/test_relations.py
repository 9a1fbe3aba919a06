"""GR, LR, BA and CAR against plain float64 loops."""

import itertools
import math

import numpy as np
import pytest
import torch
from helpers import blobs, randomise_zero_layers

from gigaseg.core.classes import IGNORE
from gigaseg.core.settings import GraphSegmenterSettings
from gigaseg.losses.car import car_loss
from gigaseg.losses.graph_segmenter_loss import graph_segmenter_loss
from gigaseg.models.graph_segmenter import relations
from gigaseg.models.graph_segmenter.boundary_attention import BoundaryAttention
from gigaseg.models.graph_segmenter.relations import GraphTransformer

SIDE, STRIDE = 3, 4


def array(tensor):
    return tensor.detach().double().numpy()


def softmax(values):
    powers = np.exp(np.subtract(values, max(values)))
    return powers / powers.sum()


def graph_update(nodes, settings):
    if settings.similarity == "cosine":
        rows = [[a @ b / np.sqrt((a @ a) * (b @ b)) for b in nodes] for a in nodes]
    else:
        rows = [softmax([a @ b / math.sqrt(len(a)) for b in nodes]) for a in nodes]
    theta = settings.theta * np.mean(rows)
    return [
        sum((r * node for r, node in zip(row, nodes, strict=True) if r > theta), 0 * nodes[0])
        for row in rows
    ]


def unit_by_loops(name, unit, image, shift, settings):
    hidden = image @ array(unit.squeeze.weight).T + array(unit.squeeze.bias)
    weight, windows = array(unit.convolve.weight).T, {}
    for y, x in np.ndindex(image.shape[:2]):
        (row, dy), (column, dx) = (divmod(n + (SIDE - shift) % SIDE, SIDE) for n in (y, x))
        windows.setdefault((row, column), {})[y, x] = (dy, dx)
    result = np.zeros_like(hidden)
    if name == "lr":
        for pixels in windows.values():
            for pixel, node in zip(
                pixels, graph_update([hidden[p] for p in pixels], settings), strict=True
            ):
                result[pixel] = node @ weight
    else:
        per_graph, graphs = math.ceil(settings.reach / STRIDE / SIDE) or 999, {}
        for (row, column), pixels in windows.items():
            graphs.setdefault((row // per_graph, column // per_graph), []).append(pixels)
        for members in graphs.values():
            nodes = np.zeros((len(members), SIDE, SIDE, hidden.shape[2]))
            for node, pixels in zip(nodes, members, strict=True):
                for pixel, place in pixels.items():
                    node[place] = hidden[pixel]
            updated = graph_update([node.ravel() for node in nodes], settings)
            for node, pixels in zip(updated, members, strict=True):
                convolved = (node.reshape(-1, len(weight)) @ weight).reshape(nodes.shape[1:])
                for pixel, place in pixels.items():
                    result[pixel] = convolved[place]
    return result @ array(unit.restore.weight).T + array(unit.restore.bias)


@pytest.mark.parametrize("shift", [0, 1])
@pytest.mark.parametrize(
    "changes",
    [
        {}, {"gr": False}, {"lr": False}, {"fusion": "lr-gr"}, {"fusion": "parallel"},
        {"theta": 0}, {"theta": 2}, {"similarity": "cosine"}, {"gr_weight": "full"},
        {"reach": 24}, {"ratio": 2},
    ],
    ids=str,
)  # fmt: skip
def test_the_graph_transformer_matches_loops(changes, shift):
    settings = GraphSegmenterSettings(**{"window": SIDE, "ratio": 4} | changes)
    module = randomise_zero_layers(GraphTransformer(12, STRIDE, shift, settings))
    maps = 2 * torch.randn(2, 8, 13, 12)
    order = ("lr", "gr") if settings.fusion == "lr-gr" else ("gr", "lr")
    for image, found in zip(array(maps), array(module(maps)), strict=True):
        expected = image
        for name in (name for name in order if getattr(settings, name)):
            seen = image if settings.fusion == "parallel" else expected
            expected = expected + unit_by_loops(name, module.units[name], seen, shift, settings)
        assert np.abs(expected - image).max() > 0.1
        np.testing.assert_allclose(found, expected, atol=1e-4)


def test_a_large_graph_done_in_rows_gives_the_same(monkeypatch):
    nodes, real = torch.randn(1, 300, 5), torch.ones(1, 300, 1)
    at_once = relations.propagate(nodes, real, 0.25, cosine=False)
    monkeypatch.setattr(relations, "RELATIONS_AT_ONCE", 1)
    torch.testing.assert_close(relations.propagate(nodes, real, 0.25, cosine=False), at_once)


def test_boundary_attention_matches_loops():
    module, features = randomise_zero_layers(BoundaryAttention(6, 2)), torch.randn(1, 6, 9, 5)
    image = array(features[0]).transpose(1, 2, 0)
    (squeeze, b1), (local, b2), (restore, b3) = (
        (array(layer.weight), array(layer.bias))
        for layer in (module.squeeze, module.local, module.restore)
    )
    squeezed, expected = image @ squeeze[..., 0, 0].T + b1, np.zeros_like(image)
    for y, x in np.ndindex(9, 5):
        total = b2.copy()
        for dy, dx in itertools.product(range(-3, 4), repeat=2):
            if 0 <= y + dy < 9 and 0 <= x + dx < 5:
                total += local[:, :, dy + 3, dx + 3] @ squeezed[y + dy, x + dx]
        gelu = [value * (1 + math.erf(value / math.sqrt(2))) / 2 for value in total]
        expected[y, x] = image[y, x] * 2 / (1 + np.exp(-(restore[..., 0, 0] @ gelu + b3)))
    np.testing.assert_allclose(array(module(features)[0]).transpose(1, 2, 0), expected, atol=1e-5)


def car_by_loops(features, labels, classes):
    """In PyTorch's float64, so that the stopped gradients are checked too."""
    width, pixels = features.shape[1], []
    for b, y, x in np.ndindex(len(features), features.shape[2] // 2, features.shape[3] // 2):
        if (label := int(labels[b, 8 * y + 4, 8 * x + 4])) != IGNORE:
            pixels.append(
                (features[b, :, 2 * y : 2 * y + 2, 2 * x : 2 * x + 2].mean((1, 2)), label)
            )
    centres = []
    for k in range(classes):
        mine = [pixel for pixel, label in pixels if label == k]
        centres.append(sum(mine) / len(mine) if mine else torch.zeros(width, dtype=float))
    fixed = [centre.detach() for centre in centres]

    def excess(logits, own, margin):
        shares = (torch.stack(logits) / math.sqrt(width)).softmax(0)
        return sum(max(shares[j] - margin / (classes - 1), 0) for j in range(classes) if j != own)

    first = sum((fixed[k] - pixel).abs().mean() for pixel, k in pixels) / len(pixels)
    second = sum(excess([c @ f for f in fixed], k, 0.5) for k, c in enumerate(centres)) / classes
    third = sum(
        excess([(f if j == k else pixel) @ f for j, f in enumerate(fixed)], k, 0.25)
        for pixel, k in pixels
    )
    return first**2 + second**2 + (third / len(pixels)) ** 2


@pytest.mark.parametrize("classes", [3, 5], ids=["all present", "two absent"])
def test_car_and_its_gradient_match_loops(classes):
    labels = torch.from_numpy(np.stack([blobs(32, 48, 3, seed, cell=7) for seed in (0, 1)])).long()
    labels[0, :14] = IGNORE
    features = (4 * torch.randn(2, 6, 8, 12)).requires_grad_()
    exact = features.detach().double().requires_grad_()
    found, expected = car_loss(features, labels, classes), car_by_loops(exact, labels, classes)
    torch.testing.assert_close(found.double(), expected, atol=1e-5, rtol=1e-5)
    (found + expected).backward()
    torch.testing.assert_close(features.grad.double(), exact.grad, atol=1e-6, rtol=1e-4)


def test_a_wholly_ignored_batch_gives_no_loss_and_finite_gradients():
    outputs = [torch.randn(1, 3, side, side, requires_grad=True) for side in (16, 16, 4)]
    loss = graph_segmenter_loss(*outputs, torch.full((1, 16, 16), IGNORE))
    loss.backward()
    assert loss == 0 and all(output.grad.isfinite().all() for output in outputs)
