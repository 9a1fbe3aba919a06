"""One thread count, from `threads`, CPU affinity and the cgroup quota."""

import inspect
import os
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import rasterio.shutil
import torch
from helpers import TINY_FLAGS, blobs, cli, painted, save_photo

import gigaseg
from gigaseg.cli.commands import app
from gigaseg.core import threads
from gigaseg.models.bpt.network import BPT
from gigaseg.report.pyramid import Pyramid
from gigaseg.runtimes.choice import Choice

COMPILED_RUN = Path(__file__).parent / "stored/format_1/graph_segmenter"
COMMANDS = [command.callback.__name__ for command in app.registered_commands]


@pytest.fixture
def create_container(tmp_path, monkeypatch):
    """Mock a host with 64 CPUs, of which the affinity mask allows 12."""

    def create(membership, files):
        for name, content in (files | {"membership": membership}).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(f"{content}\n")
        monkeypatch.setattr(threads, "CGROUP_ROOT", tmp_path)
        monkeypatch.setattr(threads, "CGROUP_MEMBERSHIP_FILE", tmp_path / "membership")
        monkeypatch.setattr(os, "cpu_count", lambda: 64)
        monkeypatch.setattr(os, "process_cpu_count", lambda: 12)

    return create


def record_calls(monkeypatch, owner, name, describe):
    records, function = [], getattr(owner, name)

    def call(*arguments, **keywords):
        records.append(describe(*arguments, **keywords))
        return function(*arguments, **keywords)

    monkeypatch.setattr(owner, name, call)
    return records


@pytest.mark.parametrize(
    ("membership", "files", "expected"),
    [
        ("0::/", {"cpu.max": "max 100000"}, 12),
        ("0::/", {"cpu.max": "250000 100000"}, 3),
        ("0::/", {"cpu.max": "10000 100000"}, 1),
        ("0::/", {"cpu.max": "3200000 100000"}, 12),
        ("0::/job/step", {"job/cpu.max": "400000 100000", "job/step/cpu.max": "max 100000"}, 4),
        (
            "5:memory:/docker/a\n4:cpu,cpuacct:/docker/a",
            {"cpu,cpuacct/cpu.cfs_quota_us": 200000, "cpu,cpuacct/cpu.cfs_period_us": 100000},
            2,
        ),
        ("4:cpu:/", {"cpu/cpu.cfs_quota_us": -1, "cpu/cpu.cfs_period_us": 100000}, 12),
    ],
)
def test_default_follows_affinity_and_quota(create_container, membership, files, expected):
    create_container(membership, files)
    assert threads.get_thread_count() == expected


@pytest.mark.parametrize(("requested", "expected_lane_count"), [(None, 1), (2, 2)])
def test_openvino_follows_the_quota_unless_threads_is_given(
    create_container, requested, expected_lane_count
):
    create_container("0::/", {"cpu.max": "100000 100000"})
    runtime = gigaseg.load(COMPILED_RUN, device="cpu", threads=requested).predictor.runtime
    with runtime.lanes() as lanes:
        assert lanes.threads == expected_lane_count
    assert runtime.graph._compiled.get_property("INFERENCE_NUM_THREADS") == 1


def test_training_uses_the_requested_threads_and_restores_pytorch(data, tmp_path, monkeypatch):
    before = torch.get_num_threads()
    counts = record_calls(monkeypatch, BPT, "training_outputs", lambda *_: torch.get_num_threads())
    flags = "--steps=2", "--threads=3", "--device=cpu", *TINY_FLAGS
    assert cli("train", data, "--out", tmp_path, *flags).exit_code == 0
    assert counts == [3, 3] and torch.get_num_threads() == before


def test_loaded_model_keeps_its_thread_count(run, monkeypatch):
    model = gigaseg.load(run, device="cpu", threads=3)
    counts = record_calls(monkeypatch, BPT, "_paths", lambda *_: torch.get_num_threads())
    model.predict(painted(blobs(40, 40)))
    assert counts == [3]


def test_small_images_side_by_side_share_the_threads(run, tmp_path, monkeypatch):
    for index in range(8):
        save_photo(tmp_path / f"images/{index}.png", painted(blobs(40, 40)))
    model = gigaseg.load(run, device="cpu", threads=4)
    counts = record_calls(monkeypatch, BPT, "_paths", lambda *_: torch.get_num_threads())
    gigaseg.predict(model, tmp_path / "images", tmp_path / "maps")
    assert counts == [2] * 8


def test_cluster_worker_thread_keeps_all_lanes_for_a_second_model(run):
    def open_lanes():
        runtime = gigaseg.load(run).loadable.open(Choice("cpu", worker_threads=3))
        with runtime.lanes() as lanes:
            lanes.setup()
            return lanes.threads

    with ThreadPoolExecutor(1) as worker_thread:
        assert [worker_thread.submit(open_lanes).result() for _ in range(2)] == [3, 3]


def test_map_writer_and_viewer_use_the_requested_threads(run, tmp_path, monkeypatch):
    image = save_photo(tmp_path / "a.png", painted(blobs(40, 40)))
    copies = record_calls(monkeypatch, rasterio.shutil, "copy", lambda *_, **o: o["num_threads"])
    builds = record_calls(monkeypatch, Pyramid, "build", lambda *arguments: arguments[2])
    cli("predict", run, image, "--out", tmp_path / "a.tif", "--threads=5")
    cli("view", image, "--out", tmp_path / "view", "--threads=5")
    assert (copies, builds) == (["5"], [5])


@pytest.mark.parametrize("command", COMMANDS)
def test_every_command_validates_threads(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert "threads" in inspect.signature(getattr(gigaseg, command)).parameters
    positional_count = {"demo": 0, "predict": 2, "evaluate": 2}.get(command, 1)
    output = [] if command in ("evaluate", "profile") else ["--out=output"]
    result = cli(command, *["input"] * positional_count, *output, "--threads=0")
    assert result.exit_code == 1 and "threads is 0; expected 1 to" in result.stderr
