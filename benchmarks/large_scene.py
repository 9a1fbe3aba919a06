"""How soon training starts on one huge scene, and in how much memory. Its labels are random."""

import argparse
import sys
import time
from pathlib import Path

import numpy as np
import pyogrio.raw
import rasterio
import rasterio.features
import shapely
from measure import measure
from mosaic import write_mosaic

# Notes when the first step is over, and stops at a given share of the run.
TRAIN = """
import sys, time, gigaseg
from pathlib import Path

class Watch(gigaseg.Reporter):
    def progress(self, task, done, status=""):
        if task == "Training" and not Path(stamp).exists():
            Path(stamp).write_text(str(time.time()))
        if task == "Training" and done > float(stop):
            sys.exit()

image, labels, out, stamp, stop = sys.argv[1:]
gigaseg.train(image, out, labels=labels, steps=100, overwrite=True, reporter=Watch())
"""

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("images", type=Path, help="a folder of RGB images to make a mosaic of")
parser.add_argument("--scratch", type=Path, required=True)
parser.add_argument("--side", type=int, default=32768)
parser.add_argument("--polygons", type=int, default=200_000)
options = parser.parse_args()
options.scratch.mkdir(parents=True, exist_ok=True)

side, random = options.side, np.random.default_rng(0)
image = write_mosaic(options.images, options.scratch / f"{side}x{side}.tif", side, side)
mask, *vectors = (options.scratch / f"{side}-labels.{end}" for end in ("tif", "geojson", "gpkg"))
if not mask.exists():
    with rasterio.open(image) as dataset:
        left, bottom, right, top = dataset.bounds
        profile = dataset.profile | {"count": 1}
    centres = shapely.points(random.uniform((left, bottom), (right, top), (options.polygons, 2)))
    shapes = shapely.buffer(centres, random.uniform(5, 25, options.polygons), quad_segs=3)
    for path in vectors:
        wkb, crs = shapely.to_wkb(shapes), str(profile["crs"])
        pyogrio.raw.write(path, wkb, [], [], crs=crs, geometry_type="Polygon")
    with rasterio.open(mask, "w", **profile) as dataset:
        burnt = rasterio.features.rasterize(
            shapes, (side, side), transform=profile["transform"], dtype="uint8"
        )
        dataset.write(burnt, 1)

stamp = options.scratch / "first-step"
for labels in (mask, *vectors):
    for what, stop in (("starts", "0.3"), ("resumes", "1")):
        stamp.unlink(missing_ok=True)
        started = time.time()
        cost = measure(
            sys.executable, "-c", TRAIN, image, labels, options.scratch / "run", stamp, stop
        )
        first_step = float(stamp.read_text()) - started
        print(f"{labels.name}: {what} in {first_step:.1f} s, {cost.peak_mb:.0f} MB", flush=True)
