"""Prediction on a real Dask scheduler and workers, on loopback."""

import os
import socket
import subprocess
import sys
import time
from contextlib import ExitStack
from pathlib import Path

import numpy as np
import pytest
import shapely
from distributed import Client
from helpers import (
    PLACE,
    TINY,
    Notes,
    blobs,
    cli,
    kill_when,
    painted,
    read_map,
    save_tiff,
    write_data,
)
from torch import nn

import gigaseg
from gigaseg.inference import cluster, cluster_connection, cluster_tasks

IMAGE = painted(blobs(100, 55_000, cell=9))


class Cluster:
    def __init__(self, folder, processes):
        self.folder, self.processes, self.workers = folder, processes, []
        scheduler = self._start("scheduler", "--port=0", "--dashboard-address=127.0.0.1:0")
        while not (folder / "address.json").exists():
            assert scheduler.poll() is None
            time.sleep(0.1)
        self.client = Client(
            scheduler_file=str(folder / "address.json"), set_as_default=False, timeout=30
        )
        self.address = self.client.scheduler.address

    def fill(self):
        self.workers = [worker for worker in self.workers if worker.poll() is None]
        for _ in range(2 - len(self.workers)):
            self.workers.append(
                self._start(
                    "worker", "--nthreads=1", "--no-nanny", "--dashboard-address=127.0.0.1:0"
                )
            )
        self.client.wait_for_workers(2, timeout=60)

    def _start(self, *arguments):
        """In a working folder of their own, as on another machine."""
        shared = "--host=127.0.0.1", "--no-dashboard", "--scheduler-file=address.json"
        command = [sys.executable, "-m", "dask", *arguments, *shared]
        process = subprocess.Popen(command, cwd=self.folder)
        self.processes.callback(process.wait)
        self.processes.callback(process.kill)
        return process


@pytest.fixture(scope="module")
def running(tmp_path_factory):
    with ExitStack() as processes:
        started = Cluster(tmp_path_factory.mktemp("cluster"), processes)
        yield started
        started.client.close()


@pytest.fixture
def dask(running):
    running.fill()
    return running


@pytest.fixture(scope="module")
def strip(run, tmp_path_factory):
    """A raster of 48 blocks, and its map from a local run."""
    source = save_tiff(tmp_path_factory.mktemp("strip") / "in.tif", IMAGE, tiled=True)
    return source, read_map(gigaseg.predict(run, source, source.with_name("map.tif")).maps[0])


def test_two_workers_give_the_local_pixels_with_few_tasks_in_flight(
    dask, run, strip, tmp_path, monkeypatch
):
    class Watch(Notes):
        most, busy = 0, frozenset()

        def progress(self, task, done, status=""):
            held = dask.client.run_on_scheduler(lambda dask_scheduler: [*dask_scheduler.tasks])
            self.most = max(self.most, len(held))
            self.busy |= {worker for worker, keys in dask.client.processing().items() if keys}

    monkeypatch.chdir(strip[0].parent)
    gigaseg.predict(
        run, "in.tif", tmp_path / "map.tif", scheduler=dask.client, reporter=(watch := Watch())
    )
    np.testing.assert_array_equal(read_map(tmp_path / "map.tif"), strip[1])
    assert "2 Dask thread(s)" in watch.text and len(watch.busy) == 2 and watch.most <= 26
    assert dask.client.status == "running"


def test_a_worker_that_is_killed_midway_costs_nothing(dask, run, strip, tmp_path):
    class Kill(Notes):
        def progress(self, task, done, status=""):
            if done > 0.3:
                dask.workers[0].kill()

    gigaseg.predict(run, strip[0], tmp_path / "map.tif", scheduler=dask.address, reporter=Kill())
    assert dask.workers[0].wait(5) != 0
    np.testing.assert_array_equal(read_map(tmp_path / "map.tif"), strip[1])


def test_a_killed_client_goes_on_from_its_blocks(dask, run, strip, tmp_path, monkeypatch):
    arguments = "predict", run, strip[0], "--out", tmp_path / "map.tif", "--scheduler", dask.address
    kill_when(lambda: len([*tmp_path.glob(".*/*/0/*")]) >= 6, *arguments)
    saved, sent, submit = sorted(tmp_path.glob(".*/*/0/*"), key=os.path.getmtime), [], Client.map
    saved[0].write_bytes(b"damaged")
    monkeypatch.setattr(Client, "map", lambda *a, **k: sent.extend(k["key"]) or submit(*a, **k))
    result = cli(*arguments)
    assert result.exit_code == 0 and "Continuing" in result.stderr, result.stderr
    assert len(sent) - (48 - len(saved)) in (1, 2)
    np.testing.assert_array_equal(read_map(tmp_path / "map.tif"), strip[1])


def test_sheets_photos_an_aoi_and_every_output_match_a_local_run(dask, run, tmp_path, monkeypatch):
    monkeypatch.setattr(cluster, "LARGEST_IN_A_TASK", 5000)
    for column in (0, 900):
        place = PLACE | {
            "transform": PLACE["transform"] @ PLACE["transform"].translation(column, 0)
        }
        save_tiff(tmp_path / f"in/{column}.tif", IMAGE[:, column : column + 900], **place)
    for index in range(4):
        place = PLACE | {
            "transform": PLACE["transform"] @ PLACE["transform"].translation(300 * index, 300)
        }
        save_tiff(tmp_path / f"in/small-{index}.tif", IMAGE[:90, 99 * index :][:, :200], **place)
    (tmp_path / "aoi.geojson").write_text(
        shapely.to_geojson(shapely.Point(400_300, 4_999_900).buffer(350))
    )
    for name, scheduler in (("local", None), ("remote", dask.client)):
        out = tmp_path / name
        gigaseg.predict(
            run, tmp_path / "in", out / "maps", aoi=tmp_path / "aoi.geojson",
            probabilities=out / "odds", areas=out / "areas.csv", polygons=out / "all.geojson",
            scheduler=scheduler,
        )  # fmt: skip
    files = [path.relative_to(tmp_path / "local") for path in (tmp_path / "local").rglob("[!.]*.*")]
    assert len(files) == 14
    for file in files:
        assert (tmp_path / "local" / file).read_bytes() == (tmp_path / "remote" / file).read_bytes()


def test_far_context_is_read_once_and_shared(dask, data, tmp_path, monkeypatch):
    settings = TINY | {"model.context": 2048}
    run = gigaseg.train(data, tmp_path / "run", steps=12, settings=settings).run
    image, sent, submit = (
        save_tiff(tmp_path / "in.tif", IMAGE[:, :9000], tiled=True),
        [],
        Client.submit,
    )
    monkeypatch.setattr(Client, "submit", lambda *a, **k: sent.append(a[1]) or submit(*a, **k))
    for name, scheduler in (("local", None), ("remote", dask.client)):
        gigaseg.predict(
            run,
            image,
            tmp_path / f"{name}.tif",
            probabilities=tmp_path / f"{name}-p.tif",
            scheduler=scheduler,
        )
    assert (tmp_path / "local-p.tif").read_bytes() == (tmp_path / "remote-p.tif").read_bytes()
    assert sent.count(cluster_tasks.read_context) == 3


def test_a_users_module_travels_and_a_damaged_image_fails_alone(dask, tmp_path):
    photos, network = write_data(tmp_path, 3) / "images", nn.Conv2d(3, 4, 3, padding=1)
    (photos / "1.png").write_bytes((photos / "1.png").read_bytes()[:9000])
    here, there = (
        gigaseg.predict(network, photos, tmp_path / str(n), normalise="0-1", scheduler=scheduler)
        for n, scheduler in enumerate((None, dask.client))
    )
    assert [*there.failures] == [photos / "1.png"] and len(there.maps) == 2
    np.testing.assert_array_equal([*map(read_map, here.maps)], [*map(read_map, there.maps)])


@pytest.mark.skipif(
    not Path("/proc/self/cwd").is_dir(), reason="it needs a path that differs by process"
)
@pytest.mark.parametrize("cause", ["No such file", "another file"])
def test_a_worker_that_cannot_read_the_input_is_named(dask, run, tmp_path, monkeypatch, cause):
    monkeypatch.chdir(write_data(tmp_path, 3))
    if cause == "another file":
        write_data(dask.folder, 3, seed=9)
    result = cli(
        "predict", run, "/proc/self/cwd/images", "--out", "maps", "--scheduler", dask.address
    )
    assert result.exit_code == 1 and result.stderr.count("Error") == 1
    assert "The worker tcp://127.0.0.1" in result.stderr and cause in result.stderr


@pytest.mark.parametrize("listens", [False, True])
def test_an_address_with_no_scheduler_is_named(run, strip, tmp_path, monkeypatch, listens):
    monkeypatch.setattr(cluster_connection, "CONNECT_SECONDS", 1)
    with socket.socket() as port:
        port.bind(("127.0.0.1", 0))
        if listens:
            port.listen()
        address = f"tcp://127.0.0.1:{port.getsockname()[1]}"
        result = cli(
            "predict", run, strip[0], "--out", tmp_path / "map.tif", "--scheduler", address
        )
    assert result.exit_code == 1 and f"No Dask scheduler answers at {address}" in result.stderr
    assert not [*tmp_path.iterdir()]


def test_several_devices_of_one_machine_share_the_blocks(run, strip, tmp_path):
    model, calls = gigaseg.load(run, device="cpu,cpu"), []
    for index, own in enumerate(model.predictor.runtime.runtimes):
        own.labels = lambda *given, n=index, labels=own.labels: calls.append(n) or labels(*given)
    gigaseg.predict(model, strip[0], tmp_path / "map.tif")
    assert len(calls) == 48 and {*calls} == {0, 1}
    np.testing.assert_array_equal(read_map(tmp_path / "map.tif"), strip[1])
