"""One suite over the presets and the settings that change the network's shape."""

import pytest
import torch
from helpers import blobs, randomise_zero_layers
from torch.utils.flop_counter import FlopCounterMode

from gigaseg import GigasegError
from gigaseg.core.choices import resolve
from gigaseg.core.presets import preset
from gigaseg.core.recipe import Recipe
from gigaseg.core.settings import LossSettings
from gigaseg.losses.bpt_loss import bpt_loss
from gigaseg.models.bpt.network import BPT
from gigaseg.models.bpt.transformer import PatchMergingTransformer
from gigaseg.models.layers import SubpixelClassifier

DEFAULT = preset("bpt") | {"model.reach": 8}
SMALL = DEFAULT | {"model.encoder": "patches", "model.width": 16, "model.detail_width": 8}
WIDE = SMALL | {"model.reach": 32}
MODELS = {
    "bpt": DEFAULT,
    "bpt-fast": preset("bpt-fast") | {"model.reach": 8},
    "bpt-pvt": preset("bpt-pvt"),
    "plain patches": SMALL,
    "nested regions": SMALL | {"model.region": 2, "model.token_stride": 16},
    "no pmb": WIDE | {"model.pmb": False},
    "no prb": SMALL | {"model.prb": False},
    "no pmb or prb": WIDE | {"model.pmb": False, "model.prb": False},
    "no boundary task or ffm": SMALL | {"model.boundary_task": False, "model.ffm": False},
}


def build(choices, bands=3):
    return randomise_zero_layers(BPT(resolve(choices, Recipe).model, classes=4, bands=bands)).eval()


@pytest.mark.parametrize("name", MODELS)
def test_every_parameter_gets_a_gradient(name):
    # At a quarter per level, the fourth merge needs over 256 tokens to make two.
    size = (544, 544) if resolve(MODELS[name], Recipe).model.reach == 32 else (256, 256)
    network, labels = build(MODELS[name]), torch.from_numpy(blobs(*size, 4))[None].long()
    bpt_loss(*network.training_outputs(torch.randn(1, 3, *size)), labels, LossSettings()).backward()
    dead = [
        key
        for key, parameter in network.named_parameters()
        if parameter.grad is None or not parameter.grad.abs().max() > 1e-12
    ]
    assert dead == []


@pytest.mark.parametrize("name", MODELS)
def test_any_multiple_of_the_token_stride_with_any_bands(name):
    network = build(MODELS[name], bands=5)
    for height, width in ((32, 32), (96, 288)):
        images = torch.randn(2, 5, height, width)
        with torch.no_grad():
            scores = network(images)
            torch.testing.assert_close(network.training_outputs(images).final, scores)
            torch.testing.assert_close(network(images[1:]), scores[1:], atol=1e-4, rtol=1e-4)
        assert scores.shape == (2, 4, height, width)


def test_one_export_runs_at_other_sizes():
    network = build(MODELS["bpt-pvt"] | {"model.reach": 8, "model.region": 4})
    free = {2: torch.export.Dim.AUTO, 3: torch.export.Dim.AUTO}

    def inputs(height, width):
        valid = torch.ones(1, 1, height, width, dtype=bool)
        valid[..., -70:] = False
        return torch.randn(1, 3, height, width), valid

    exported = torch.export.export(network, inputs(512, 768), dynamic_shapes=(free, free)).module()
    for size in ((512, 512), (288, 416)):
        sample = inputs(*size)
        with torch.no_grad():
            torch.testing.assert_close(exported(*sample), network(*sample), atol=1e-4, rtol=1e-4)


def test_cost_is_linear_in_area():
    network, operations = build(SMALL | {"model.region": 4}), []
    for side in (256, 1024):
        with FlopCounterMode(display=False) as counter:
            network(torch.randn(1, 3, side, side))
        operations.append(counter.get_total_flops())
    assert operations[1] / operations[0] == pytest.approx(16, rel=0.01)


@pytest.mark.parametrize("factor", [1, 2, 4])
def test_a_fresh_classifier_interpolates_bilinearly(factor):
    classifier, features = SubpixelClassifier(6, 3, factor), torch.randn(2, 6, 5, 7)
    expected = torch.nn.functional.interpolate(
        classifier.scores(features), scale_factor=factor, mode="bilinear"
    )
    torch.testing.assert_close(classifier(features), expected)


def transformer(**changes):
    return PatchMergingTransformer(resolve(SMALL, Recipe).model.model_copy(update=changes))


def test_fresh_merging_and_recovering_change_nothing():
    pmt, patches = transformer(shortcut=False), torch.randn(1, 16, 8, 8)
    expected = pmt.norm(patches.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)
    torch.testing.assert_close(pmt(patches, torch.ones(1, 1, 8, 8)), expected)


def test_a_quarter_of_the_tokens_are_kept_at_each_level():
    pmt = transformer(keep=0.25, levels=4, region=16, reach=32)
    levels, _ = pmt.merge(torch.randn(1, 16, 8, 8), torch.ones(1, 1, 8, 8))
    assert [int(tokens.valid.sum()) for tokens in levels] == [64, 16, 4, 1, 1]
    assert all(tokens.owners.sum() == 64 for tokens in levels)


def test_invalid_patches_reach_no_valid_one():
    pmt = randomise_zero_layers(transformer(region=4))
    patches, valid = torch.randn(1, 16, 11, 13), (torch.rand(1, 1, 11, 13) > 0.4).float()
    other = torch.where(valid > 0, patches, 9 * torch.randn_like(patches))
    torch.testing.assert_close(pmt(patches, valid), pmt(other, valid))


def test_context_fills_the_reach_and_stops_there():
    pmt = randomise_zero_layers(transformer(region=4, reach=16))
    patches = torch.randn(1, 16, 16, 32, requires_grad=True)
    pmt(patches, torch.ones(1, 1, 16, 32))[0, 0, 0, 0].backward()
    felt = patches.grad[0].abs().sum(0) > 0
    assert felt[:, :16].all() and not felt[:, 16:].any()


def test_training_works_in_bfloat16():
    network = build(DEFAULT | {"model.region": 4}).train()
    with torch.autocast("cpu", torch.bfloat16):
        outputs = network.training_outputs(torch.randn(1, 3, 64, 64))
    sum(output.float().sum() for output in outputs).backward()
    assert all(parameter.grad.isfinite().all() for parameter in network.parameters())


@pytest.mark.parametrize("name", ["resnet-eighteen", "hf-hub:timm/resnet18.a1_in1k", "test_vit"])
def test_an_unfit_encoder_is_named(name):
    with pytest.raises(GigasegError, match="hierarchical timm model"):
        build(DEFAULT | {"model.encoder": name})
