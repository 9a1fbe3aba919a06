"""A generated task that only far context solves: is this water a lake, or part of a river?

Both are the same water in the same shapes. A river has a pale weir in its valley, and a lake has
dark reeds, 1000 to 1400 px from each of its pixels. Valleys lie anywhere against the blocks.
"""

import argparse
import json
import sys
from pathlib import Path

import numpy as np
import rasterio
from measure import GIGASEG, output
from PIL import Image

from gigaseg.core.spec import ModelSpec
from gigaseg.core.window import Window
from gigaseg.inference.blocks import Axis, Grid

SIDE, RADIUS, CUE, NEAREST = 3072, 130, 96, 1000
LAND, WATER = np.array([120, 140, 90]), np.array([50, 90, 150])
CUES = {1: (40, 80, 40), 2: (210, 205, 195)}
CLASSES_CSV = "name,value\nland,0\nlake,1\nriver,2\n"


def scene(kind, random):
    """Return an image, its labels, and the middles of its cue and of its waters."""
    cue, waters = random.integers(CUE, SIDE - CUE, 2), []
    while len(waters) < 4:
        angle = random.uniform(0, 2 * np.pi)
        middle = cue + (NEAREST + CUE + RADIUS) * np.array([np.sin(angle), np.cos(angle)])
        if middle.min() >= RADIUS and middle.max() < SIDE - RADIUS:
            waters.append(middle.astype(int))
    labels = np.zeros((SIDE, SIDE), np.uint8)
    rows, columns = np.ogrid[-RADIUS:RADIUS, -RADIUS:RADIUS]
    for row, column in waters:
        shape = np.hypot(*((n / random.uniform(0.6, 1)) for n in (rows, columns))) < RADIUS
        labels[row - RADIUS : row + RADIUS, column - RADIUS : column + RADIUS][shape] = kind
    image = np.stack([LAND, WATER, WATER]).astype(np.uint8)[labels]
    image[*(slice(n - CUE // 2, n + CUE // 2) for n in cue)] = CUES[kind]
    fields = Image.fromarray(random.integers(30, size=(24, 24, 3), dtype=np.uint8))
    image += np.asarray(fields.resize((SIDE, SIDE), Image.Resampling.BILINEAR))
    return image + random.integers(15, size=image.shape, dtype=np.uint8), labels, cue, waters


def write(folder, count, seed):
    places = []
    for index in range(count):
        image, labels, *place = scene(1 + index % 2, np.random.default_rng([seed, index]))
        for part, pixels in (("images", image), ("masks", labels)):
            (folder / part).mkdir(parents=True, exist_ok=True)
            Image.fromarray(pixels).save(folder / part / f"{index}.tif")
        places.append(place)
    return places


def show(name, text):
    found = json.loads(text)
    each = ", ".join(f"{row['name']} {100 * row['iou']:.1f}" for row in found["classes"])
    print(f"{name}: mIoU {100 * found['miou']:.1f} ({each})", flush=True)


parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--scratch", type=Path, required=True)
parser.add_argument("--minutes", default="2")
parser.add_argument("--no-peer", action="store_true")
options = parser.parse_args()
data, test, run, maps = (options.scratch / name for name in ("data", "test", "run", "maps"))
write(data / "train", 12, seed=1)
write(data / "val", 6, seed=2)
places = write(test, 8, seed=3)
(data / "classes.csv").write_text(CLASSES_CSV)
reading = data, "--classes", data / "classes.csv", "--minutes", options.minutes

output(*GIGASEG, "train", *reading, "--set", "scale=1", "--out", run, "--overwrite")
output(*GIGASEG, "predict", run, test / "images", "--out", maps, "--overwrite")
show(
    "gigaseg, on scenes that training never saw", output(*GIGASEG, "evaluate", maps, test, "--json")
)

spec = ModelSpec.read(run)
axis = Axis(spec.window - 2 * spec.halo, spec.halo)
blocks = [*Grid(axis, axis).blocks(Window(0, 0, SIDE, SIDE))]
right = []
for index, (cue, waters) in enumerate(places):
    with rasterio.open(maps / f"{index}.tif") as dataset:
        found = dataset.read(1)
    for water in waters:
        block = next(b for b in blocks if b.core.clipped_to(Window(*water, 1, 1)).area)
        if not block.window.clipped_to(Window(*cue, 1, 1)).area:
            right.append(found[*water] == 1 + index % 2)
print(f"Waters whose cue lies in another block: {sum(right)} of {len(right)} are right")
if not options.no_peer:
    peer = Path(__file__).with_name("peer_training.py")
    show("U-Net, on the val scenes", output(sys.executable, peer, "unet", *reading))
