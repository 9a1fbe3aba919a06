import json

import pytest
import torch
from helpers import TINY_SWIN, cli

import gigaseg
from gigaseg.core.choices import resolve
from gigaseg.core.presets import preset
from gigaseg.core.recipe import Recipe
from gigaseg.models.networks import build_network
from gigaseg.runtimes import torch_profile


@pytest.fixture(autouse=True)
def timed_briefly(monkeypatch):
    monkeypatch.setattr(torch_profile, "MOST_TIMED_RUNS", 1)


def test_the_command_prints_the_four_figures():
    result = cli("profile", "swin-upernet-t", "--size=64", "--num-classes=19", "--json")
    figures = json.loads(result.stdout)
    assert figures["parameters"] == 59_840_992 and result.stderr == ""
    assert figures["peak_memory_mb"] > 4 * 59.8 and figures["images_per_second"] > 0


@pytest.mark.parametrize("name", ["bpt", "bpt-fast", "bpt-pvt"])
def test_every_kind_of_encoder_is_measured(name):
    small, large = (gigaseg.profile(name, size=side) for side in (64, 128))
    assert 0 < small.gmac < large.gmac and small.parameters == large.parameters


def test_gmac_is_that_of_the_layers_plus_attention_and_pooling():
    settings = resolve(preset("swin-upernet-t") | TINY_SWIN, Recipe).model
    network, counted = build_network(settings, 19, 3).eval(), []
    for module in network.modules():
        if isinstance(module, torch.nn.Linear | torch.nn.Conv2d):
            module.register_forward_hook(
                lambda m, _, out: counted.append(out.numel() * m.weight[0].numel())
            )
    network(torch.zeros(1, 3, 224, 448))
    attention = sum(2 * 2 * 49 * (56 * 112 >> 2 * stage) * (8 << stage) for stage in range(4))
    pooling = sum(64 * side * 14 * (7 + side) for side in (1, 2, 3, 6))
    found = gigaseg.profile("swin-upernet-t", size=(224, 448), settings=TINY_SWIN)
    assert found.gmac * 1e9 == pytest.approx(sum(counted) + attention + pooling)


def test_peak_memory_is_the_most_held_at_once():
    def run():
        for _ in range(3):
            torch.ones(1 << 20) + 1

    assert torch_profile.peak_bytes(run, torch.device("cpu")) == pytest.approx(8 << 20, rel=0.01)


def test_a_run_and_a_recipe_can_be_profiled(run):
    parameters = sum(p.numel() for p in gigaseg.load(run).network.parameters())
    assert gigaseg.profile(run, size=70).parameters == parameters
    plain, with_car = (
        gigaseg.profile(name, size=32, settings=TINY_SWIN)
        for name in ("graph-segmenter-l", "graph-segmenter-pascal-context")
    )
    assert with_car.parameters < plain.parameters


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["unet"], "Choose from"),
        (["bpt", "--size=0"], "use 1 px"),
        (["bpt", "--size=big"], "no size"),
        (["bpt", "--num-classes=1"], "use 2 to"),
    ],
)
def test_bad_options_get_one_message(flags, cause):
    result = cli("profile", *flags)
    assert result.exit_code == 1 and cause in result.stderr
