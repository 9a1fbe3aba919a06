"""`gigaseg predict` on one picture in several formats, beside the tiled file."""

import argparse
from pathlib import Path

import rasterio.shutil
from measure import GIGASEG, measure
from mosaic import write_mosaic

FORMATS = {
    "picture.png": {"driver": "PNG", "zlevel": 1},
    "picture.jpg": {"driver": "JPEG", "quality": 90},
    "striped.tif": {"driver": "GTiff", "compress": "lzw", "bigtiff": "yes"},
    "uncompressed.tif": {"driver": "GTiff"},
}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("images", type=Path, help="a folder of RGB images to make a mosaic of")
parser.add_argument("run", type=Path)
parser.add_argument("--scratch", type=Path, required=True)
parser.add_argument("--side", type=int, default=20000)
options = parser.parse_args()
options.scratch.mkdir(parents=True, exist_ok=True)

side = options.side
tiled = write_mosaic(options.images, options.scratch / f"{side}x{side}.tif", side, side)
sources = [tiled, *(options.scratch / f"{side}-{name}" for name in FORMATS)]
for path, profile in zip(sources[1:], FORMATS.values(), strict=True):
    if not path.exists():
        rasterio.shutil.copy(tiled, path, **profile)

first = None
for source in sources:
    out = options.scratch / "map.tif"
    cost = measure(*GIGASEG, "predict", options.run, source, "--out", out, "--overwrite")
    first = first or cost
    ratio = cost.seconds / first.seconds
    print(f"{source.name}: {cost.seconds:.0f} s, {ratio:.2f}x, {cost.peak_mb:.0f} MB", flush=True)
