"""Time the commands, from a cold start, and the API's calls, on small and large inputs."""

import argparse
import itertools
import time
from pathlib import Path

import numpy as np
import rasterio
from measure import GIGASEG, measure
from PIL import Image

import gigaseg
from gigaseg.training import loop

PHOTOS, PHOTO_SIDE = 200, 512

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("data", type=Path, help="a folder with train/, val/ and classes.csv")
parser.add_argument("run", type=Path)
parser.add_argument("large", type=Path, help="a large raster, such as speed.py's")
parser.add_argument("--scratch", type=Path, required=True)
parser.add_argument("--slow", action="store_true", help="also demo, export and profile")
options = parser.parse_args()
data, run, scratch = options.data, options.run, options.scratch
photos, classes, out = scratch / "photos", data / "classes.csv", scratch / "map.tif"

photos.mkdir(parents=True, exist_ok=True)
with rasterio.open(options.large) as dataset:
    large_pixels = dataset.width * dataset.height
    for index, (_, window) in enumerate(itertools.islice(dataset.block_windows(), PHOTOS)):
        photo = np.ascontiguousarray(dataset.read(window=window).transpose(1, 2, 0))
        Image.fromarray(photo).save(photos / f"{index}.jpg", quality=92)
    array = dataset.read(window=((0, 4096), (0, 4096))).transpose(1, 2, 0)


def show(name, seconds, pixels=0):
    rate = f"{pixels / 1e6 / seconds:.1f}" if pixels else ""
    print(f"| {name} | {seconds:.2f} | {rate} |", flush=True)


def command(name, *arguments, pixels=0):
    show(name, measure(*GIGASEG, *arguments).seconds, pixels)


def call(name, function, *arguments, pixels=0):
    started = time.perf_counter()
    result = function(*arguments)
    show(name, time.perf_counter() - started, pixels)
    return result


print("\n| What | Seconds | Mpx/s |\n|---|---|---|")
command("`--help`", "--help")
command(
    "`predict`, one 512 px photo",
    "predict",
    run,
    photos / "0.jpg",
    "--out",
    scratch / "photo.tif",
    "--overwrite",
)
command(
    f"`predict`, {PHOTOS} such photos",
    "predict",
    run,
    photos,
    "--out",
    scratch / "maps",
    "--overwrite",
    pixels=PHOTOS * PHOTO_SIDE**2,
)
if not out.exists():
    gigaseg.predict(run, options.large, out)
command(
    "`evaluate`, the large map against itself",
    "evaluate",
    out,
    options.large,
    "--labels",
    out,
    pixels=large_pixels,
)
command("`evaluate`, the model on val", "evaluate", run, data / "val")
command(
    "`check`", "check", data, "--classes", classes, "--out", scratch / "check.png", "--overwrite"
)
if options.slow:
    command("`export`", "export", run, "--out", scratch / "model.onnx", "--overwrite")
    command("`profile`", "profile", run)
    command("`demo`", "demo", "--out", scratch / "demo")

model = call("`load`", gigaseg.load, run)
model.predict(photo)
call("`Model.predict`, 512 px, again", model.predict, photo, pixels=PHOTO_SIDE**2)
call("`Model.predict`, 4096 px", model.predict, array, pixels=4096**2)

waits, map_ahead = [], loop.map_ahead


def timed(*arguments):
    stream = map_ahead(*arguments)
    while True:
        started = time.perf_counter()
        samples = next(stream)
        waits.append(time.perf_counter() - started)
        yield samples


loop.map_ahead = timed
trained = gigaseg.train(
    data,
    scratch / "short-run",
    classes=classes,
    steps=100,
    settings={"compiled": False},
    overwrite=True,
)
print(f"\nTraining waited for data {sum(waits) / trained.seconds:.1%} of the time.")
