"""`kill -9` at random moments of `predict`, each followed by the same command."""

import argparse
import random
import subprocess
import time
from pathlib import Path

import numpy as np
import rasterio
from measure import GIGASEG, measure
from mosaic import write_mosaic

from gigaseg.core.spec import ModelSpec
from gigaseg.core.window import Window
from gigaseg.inference.blocks import Grid
from gigaseg.raster.image import ImageFile
from gigaseg.raster.reduction import view_of

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("images", type=Path, help="a folder of RGB images to make a mosaic of")
parser.add_argument("run", type=Path)
parser.add_argument("--scratch", type=Path, required=True)
parser.add_argument("--side", type=int, default=10240)
parser.add_argument("--kills", type=int, default=20)
options = parser.parse_args()
options.scratch.mkdir(parents=True, exist_ok=True)

side = options.side
source = write_mosaic(options.images, options.scratch / f"{side}x{side}.tif", side, side)
tiny = write_mosaic(options.images, options.scratch / "64x64.tif", 64, 64)
whole, cut = options.scratch / "unbroken.tif", options.scratch / "broken.tif"


def command(source, out):
    out.unlink(missing_ok=True)
    return [*GIGASEG, "predict", options.run, source, "--out", out]


def blocks():
    return {path: path.stat().st_mtime_ns for path in cut.parent.glob(f".{cut.name}.*/*/*/*")}


def pixels(path):
    with rasterio.open(path) as dataset:
        return dataset.read()


start_up = measure(*command(tiny, whole)).seconds
working = measure(*command(source, whole)).seconds - start_up
spec, extent = ModelSpec.read(options.run), Window(0, 0, side, side)
total = len([*Grid.of(spec, view_of(ImageFile(source), spec), extent).blocks(extent)])
again, moments, unsaved, redone = command(source, cut), random.Random(0), [], 0
for share in sorted(moments.random() for _ in range(options.kills)):
    before, started = blocks(), time.time()
    process = subprocess.Popen(again, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    # Where the job is past this share already, the kill falls in the start-up.
    while len(blocks()) < share * total and process.poll() is None:
        time.sleep(0.05)
    time.sleep(moments.uniform(0, 2 * working / total))
    assert process.poll() is None and not cut.exists(), "It ended before it was killed."
    process.kill()
    killed = time.time()
    process.wait()
    after = blocks()
    redone += sum(after.get(path) != stamp for path, stamp in before.items())
    unsaved.append(killed - max(started, max(after.values(), default=0) / 1e9))
last = measure(*again).seconds - start_up
print(
    f"Unbroken: {working:.0f} s after a start-up of {start_up:.1f} s. {options.kills} kills left "
    f"{len(after)} of {total} blocks, and the last try took {last:.0f} s.\n"
    f"At most {max(unsaved):.1f} s passed between a try's start or last saved block and its kill. "
    f"{redone} saved blocks were made again.\n"
    f"Same pixels: {np.array_equal(pixels(whole), pixels(cut))}"
)
