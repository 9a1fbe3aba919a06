"""Training in real processes, on loopback."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest
import torch
import torchrun_job
from helpers import (
    TINY,
    TINY_FLAGS,
    Interrupt,
    flags_of,
    painted,
    save_photo,
    write_data,
)

import gigaseg
from gigaseg.core.settings import BPTSettings, GraphSegmenterSettings
from gigaseg.models.networks import build_network
from gigaseg.runtimes.torch_folding import folded_copy
from gigaseg.training.recomputing import recomputing
from gigaseg.training.team import ALONE
from gigaseg.training.torch_team import TorchTeam


def torchrun(*arguments):
    launcher = (
        "-m",
        "torch.distributed.run",
        "--standalone",
        "--local-addr=127.0.0.1",
        "--nproc-per-node=2",
    )
    return subprocess.run(
        [sys.executable, *launcher, *map(str, arguments)], capture_output=True, text=True,
        timeout=100, env=os.environ | {"CUDA_VISIBLE_DEVICES": ""},
    )  # fmt: skip


@pytest.fixture(scope="module")
def small(tmp_path_factory):
    folder = tmp_path_factory.mktemp("small")
    write_data(folder / "train", 3), write_data(folder / "val", 3, seed=50)
    for label, index in np.ndindex(3, 5):
        save_photo(folder / f"photos/{label}/{index}.png", painted(np.full((70, 70), label), index))
    return folder


def test_two_processes_get_the_gradients_and_counts_of_one(small):
    result = torchrun(torchrun_job.__file__, small)
    assert result.returncode == 0, result.stderr
    wanted = torchrun_job.results(small, ALONE)
    assert len(wanted) == 6 and np.sum(wanted["bpt"][2]["confusion"]) == 3 * 120 * 150
    for rank in (0, 1):
        for name, (loss, gradients, record) in torch.load(small / f"{rank}.pt").items():
            assert loss == pytest.approx(wanted[name][0], rel=1e-5), name
            assert record == wanted[name][2], name
            largest = max(gradient.abs().max() for gradient in gradients.values())
            torch.testing.assert_close(gradients, wanted[name][1], rtol=1e-3, atol=2e-5 * largest)


def test_a_run_of_one_process_goes_on_in_two_with_one_writer(small, tmp_path):
    arguments = small / "train", tmp_path / "run"
    with pytest.raises(KeyboardInterrupt):
        gigaseg.train(*arguments, steps=60, settings=TINY, reporter=Interrupt("Training", 0.3))
    result = torchrun(
        "-m", "gigaseg", "train", arguments[0], "--out", arguments[1], "--steps=60", *TINY_FLAGS
    )
    assert result.returncode == 0, result.stderr
    assert result.stderr.count("Continuing the run") == result.stdout.count("Trained for 60") == 1
    log = [json.loads(line) for line in (tmp_path / "run/log.jsonl").read_text().splitlines()]
    assert [entry["step"] for entry in log] == [10, 15, 20, 30, 40, 45, 50, 60]
    assert gigaseg.evaluate(tmp_path / "run", small / "val").miou > 0.85
    assert not (tmp_path / "run/unfinished").exists()


def test_two_processes_pretrain_against_the_clock(small, tmp_path):
    flags = flags_of({key: value for key, value in TINY.items() if key != "compiled"})
    result = torchrun(
        "-m", "gigaseg", "pretrain", small / "photos", "--out", tmp_path, "--minutes=0.03", *flags,
        "--set=activation_checkpointing=true",
    )  # fmt: skip
    assert result.returncode == 0 and "on 2 x cpu" in result.stderr, result.stderr
    assert (tmp_path / "report.html").is_file() and (tmp_path / "pretrained.json").is_file()


def test_the_leaders_error_ends_every_process(run, small):
    result = torchrun("-m", "gigaseg", "train", small / "train", "--out", run)
    assert result.returncode and "Error: " in result.stderr and "already exists" in result.stderr
    assert "gloo" not in result.stderr.lower()


NETWORKS = [
    BPTSettings(encoder="resnet18", width=16, detail_width=8, reach=2, encoder_stride=16),
    GraphSegmenterSettings(width=8, heads=1, depths=(2, 2, 2, 2), ratio=4, head_width=16),
]


@pytest.mark.parametrize("settings", NETWORKS)
def test_activation_checkpointing_keeps_less_and_changes_nothing(settings):
    def step(network):
        kept = []
        torch.manual_seed(1)
        with torch.autograd.graph.saved_tensors_hooks(
            lambda t: kept.append(t.numel()) or t, lambda t: t
        ):
            loss = network(torch.randn(2, 3, 128, 128)).square().mean()
        loss.backward()
        return sum(kept), [p.grad for p in network.parameters()], [*network.buffers()]

    plain, checked = (build_network(settings, 3, 3) for _ in range(2))
    checked.load_state_dict(plain.state_dict())
    with recomputing(checked):
        found = step(checked)
    wanted = step(plain)
    assert found[0] < 0.6 * wanted[0]
    torch.testing.assert_close(found[1], wanted[1])
    torch.testing.assert_close(
        *([b for b in side[2] if b.is_floating_point()] for side in (found, wanted))
    )


def test_shared_norms_keep_the_weights_names_and_the_predictions(run):
    model, team = gigaseg.load(run), object.__new__(TorchTeam)
    images, team.device = torch.randn(1, 3, 64, 64), "cuda:0"
    names, wanted = model.network.state_dict().keys(), model.network(images)
    team.with_shared_norms(model.network)
    assert not any(type(module) is torch.nn.BatchNorm2d for module in model.network.modules())
    assert model.network.state_dict().keys() == names
    torch.testing.assert_close(
        folded_copy(model.network, model.spec)(images), wanted, atol=1e-4, rtol=1e-4
    )
