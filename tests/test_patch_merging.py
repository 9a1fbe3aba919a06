"""Eq. 1 to 5 against plain float64 loops."""

import math

import numpy as np
import pytest
import torch
from helpers import randomise_zero_layers

from gigaseg.models.bpt import density_peaks
from gigaseg.models.bpt.patch_merging import DensityPeakMerge
from gigaseg.models.bpt.tokens import Tiling, Tokens


def paper(x, keep, k):
    """Return rho, delta, each token's cluster, and the merged tokens."""
    count, width = x.shape
    everyone = range(count)
    d = [[math.dist(x[i], x[j]) / math.sqrt(width) for j in everyone] for i in everyone]
    rho = [math.exp(-np.mean([v**2 for v in sorted(d[i])[:k]])) for i in everyone]
    delta = []
    for i in everyone:
        denser = [d[i][j] for j in everyone if (rho[j], -j) > (rho[i], -i)]
        delta.append(min(denser) if denser else max(d[i]))
    score = [r * v for r, v in zip(rho, delta, strict=True)]
    centres = sorted(everyone, key=lambda i: -score[i])[: math.ceil(round(count * keep, 9))]
    cluster = [
        centres.index(i if i in centres else min(centres, key=lambda c: d[i][c])) for i in everyone
    ]
    merged = []
    for m in range(len(centres)):
        members = [i for i in everyone if cluster[i] == m]
        total = sum(math.exp(score[i]) for i in members)
        merged.append(sum(math.exp(score[i]) / total * x[i] for i in members))
    return rho, delta, cluster, np.array(merged)


def paper_update(y, x, update):
    wq, wk, wv, wo = (
        layer.weight.detach().double().numpy()
        for layer in (update.query, update.key, update.value, update.output)
    )
    similarity = np.zeros((len(y), len(x)))
    for i in range(len(x)):
        terms = [math.exp((wq @ merged) @ (wk @ x[i]) / math.sqrt(x.shape[1])) for merged in y]
        similarity[:, i] = [term / sum(terms) for term in terms]
    return np.array(
        [
            merged + wo @ sum(s * (wv @ xi) for s, xi in zip(row, x, strict=True)) / sum(row)
            for merged, row in zip(y, similarity, strict=True)
        ]
    )


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize(
    ("count", "invalid", "keep"),
    [(64, 0, 0.25), (37, 0, 0.5), (30, 0, 0.1), (32, 19, 0.25), (16, 13, 0.5), (1, 0, 0.25)],
)
def test_merging_equals_the_equations_on_the_valid_tokens(count, invalid, keep, seed):
    torch.manual_seed(seed)
    tokens = torch.randn(2, count, 12)
    valid = torch.stack([torch.randperm(count) >= invalid for _ in tokens])
    tokens[~valid] = 50 * tokens[~valid]
    block = randomise_zero_layers(DensityPeakMerge(12, keep, neighbours=5))

    distances = density_peaks.token_distances(tokens, valid)
    density = density_peaks.local_density(distances, valid, 5)
    indicator = density_peaks.distance_indicator(distances, density, valid)
    merged = density_peaks.merge_patches(
        tokens, density_peaks.select_patches(tokens, valid, keep, 5)
    )
    updated, members = block(tokens, valid)

    for group, mask in enumerate(valid):
        x = tokens[group, mask].double().numpy()
        rho, delta, cluster, y = paper(x, keep, 5)
        np.testing.assert_allclose(density[group, mask], rho, rtol=1e-5)
        np.testing.assert_allclose(indicator[group, mask], delta, rtol=1e-5)
        assert members[group, mask].nonzero()[:, 1].tolist() == cluster
        assert not members[group, ~mask].any()
        np.testing.assert_allclose(merged[group, : len(y)], y, atol=1e-5)
        z = paper_update(y, x, block.update)
        np.testing.assert_allclose(updated[group, : len(y)].detach(), z, atol=1e-5)


def test_equal_tokens_are_split_by_index_and_no_cluster_is_empty():
    tokens = torch.randn(8).expand(1, 16, 8)
    members = density_peaks.select_patches(tokens, torch.ones(1, 16, dtype=bool), 0.25, 5).members
    assert members[0].nonzero()[:, 1].tolist() == [0, 1, 2, 3] + [0] * 12


def test_a_wholly_invalid_region_stays_empty_and_finite():
    tokens = torch.randn(1, 16, 8, requires_grad=True)
    block = randomise_zero_layers(DensityPeakMerge(8, 0.25, 5))
    updated, members = block(tokens, torch.zeros(1, 16, dtype=bool))
    updated.sum().backward()
    assert not members.any()
    assert updated.isfinite().all() and tokens.grad.isfinite().all()


def test_clustering_stays_in_float32_under_autocast():
    tokens, valid = torch.randn(3, 64, 32), torch.ones(3, 64, dtype=bool)
    with torch.autocast("cpu", torch.bfloat16):
        low = density_peaks.select_patches(tokens, valid, 0.25, 5)
    assert torch.equal(
        low.importance, density_peaks.select_patches(tokens, valid, 0.25, 5).importance
    )


@pytest.mark.parametrize(("rows", "columns"), [(8, 8), (3, 21), (17, 9)])
def test_tiles_paste_back_and_their_runs_are_squares(rows, columns):
    tiling, maps = Tiling(8), torch.randn(2, 5, rows, columns)
    cells = tiling.cut(maps)
    assert torch.equal(tiling.paste(cells, rows, columns), maps)
    torch.testing.assert_close(cells[0, 16:32].sum(0), maps[0, :, :4, 4:8].sum((1, 2)))


def test_joined_regions_keep_each_cell_with_its_token():
    owners = torch.nn.functional.one_hot(torch.randint(3, (8, 16))).float()
    tokens = Tokens(torch.randn(8, 3, 5), owners)
    joined = tokens.join_regions()
    assert joined.features.shape == (2, 12, 5)
    assert torch.equal(
        joined.to_cells(joined.features).flatten(), tokens.to_cells(tokens.features).flatten()
    )
