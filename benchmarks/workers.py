"""How prediction scales over Dask workers, and how many labels one client can take in."""

import argparse
import os
import resource
import subprocess
import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager
from pathlib import Path

import numpy as np
import rasterio
from cachetools import cached
from distributed import Client

import gigaseg
from gigaseg.api.model import Model
from gigaseg.inference.block_job import BlockJob
from gigaseg.inference.predictor import Predictor
from gigaseg.raster import map_writer
from gigaseg.runtimes.runtime import Lanes

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("run", type=Path)
parser.add_argument("image", type=Path, help="a large raster, such as memory.py's")
parser.add_argument("--scratch", type=Path, required=True)
parser.add_argument("--sides", type=int, nargs="*", default=[32768, 65536])
parser.add_argument("--no-scaling", action="store_true")
options = parser.parse_args()
out = options.scratch / "cluster-map.tif"


@contextmanager
def cluster(workers):
    """Real processes on loopback. Each worker has one thread, and is held to one core."""
    with tempfile.TemporaryDirectory() as folder, ExitStack() as processes:

        def start(*arguments):
            shared = "--host=127.0.0.1", "--no-dashboard", "--dashboard-address=127.0.0.1:0"
            command = sys.executable, "-m", "dask", *arguments, *shared, "--scheduler-file=address"
            process = subprocess.Popen(command, cwd=folder, stderr=subprocess.DEVNULL)
            processes.callback(process.kill)
            return process

        start("scheduler", "--port=0")
        for core in sorted(os.sched_getaffinity(0))[:workers]:
            os.sched_setaffinity(start("worker", "--nthreads=1", "--no-nanny").pid, [core])
        with Client(scheduler_file=f"{folder}/address") as client:
            client.wait_for_workers(workers)
            yield client


def clocks():
    return np.array([time.perf_counter(), time.process_time()])


def mapped(model, image, client):
    """Return the megapixels, the wall and processor seconds of the blocks, and the COG's wall."""
    write_tiled, marks = map_writer.write_tiled, []

    def timed(*arguments):
        marks.append(clocks())
        labelled = write_tiled(*arguments)
        marks.append(clocks())
        return labelled

    map_writer.write_tiled = timed
    result = gigaseg.predict(model, image, out, scheduler=client, overwrite=True)
    map_writer.write_tiled = write_tiled
    return result.pixels / 1e6, *(marks[1] - marks[0]), (clocks() - marks[1])[0], result.seconds


class Trivial:
    """Answers every block with the same real labels, which compress as a map's do."""

    description = fingerprint = "no network"

    def __init__(self, spec, labels):
        self.spec, self._labels = spec, labels

    def open(self, choice):
        return self

    def portable(self):
        return self

    @contextmanager
    def lanes(self):
        yield Lanes(1)

    def labels(self, patch, core, scale, around):
        return self._labels[core.slices]


def spare_the_cores():
    """The cores are the client's too, so the workers neither decode nor compress anew."""
    from gigaseg.inference import cluster_worker
    from gigaseg.inference.block_job import Seen
    from gigaseg.raster.source import Patch

    seen = Seen(Patch(np.zeros((3, 1, 1), np.uint8), None), None, None)
    BlockJob.read = lambda job, block, known: seen
    cluster_worker.packed = cached({}, key=np.shape)(cluster_worker.packed)


rates = []
for workers in () if options.no_scaling else (1, 2):
    with cluster(workers) as client:
        pixels, wall, _, assembly, whole = mapped(options.run, options.image, client)
    rates.append(pixels / np.array([wall, whole]))
    print(
        f"{workers} worker(s): blocks and all {rates[-1].round(1)} Mpx/s, "
        f"{(rates[-1] / rates[0]).round(2)} times one worker; COG {assembly:.1f} s",
        flush=True,
    )

real = gigaseg.load(options.run)
with rasterio.open(options.image) as dataset:
    profile, side = dataset.profile, real.spec.window
    pixels = dataset.read(window=((0, side), (0, side))).transpose(1, 2, 0)
labels = np.searchsorted([row.value for row in real.classes], real.predict(pixels)).astype(np.uint8)
network = real.spec.network.model_copy(update={"context": 0})
trivial = Trivial(real.spec.model_copy(update={"ranges": (), "network": network}), labels)
model = Model(trivial, Predictor(trivial, trivial.spec))
del real
with cluster(2) as client:
    client.run(spare_the_cores)
    for side in options.sides:
        empty = options.scratch / "empty.tif"
        rasterio.open(
            empty, "w", **profile | {"width": side, "height": side, "sparse_ok": True}
        ).close()
        Path("/proc/self/clear_refs").write_text("5")
        pixels, wall, processor, assembly, _ = mapped(model, empty, client)
        print(
            f"{side}: {pixels / wall:.0f} Mpx/s, and {pixels / processor:.0f} per second of the "
            f"client's processor time; COG {pixels / assembly:.0f} Mpx/s; "
            f"peak {resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3:.0f} MB",
            flush=True,
        )
