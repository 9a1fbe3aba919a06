"""Isolated pixels in a map of a mosaic: those whose label differs from all four neighbors."""

import argparse
from pathlib import Path

import rasterio
from mosaic import write_mosaic

import gigaseg
from gigaseg.metrics.speckle import count_isolated_pixels

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("images", type=Path, help="a folder of RGB images to make a mosaic of")
parser.add_argument("runs", type=Path, nargs="+")
parser.add_argument("--scratch", type=Path, required=True)
parser.add_argument("--side", type=int, default=8192)
options = parser.parse_args()
options.scratch.mkdir(parents=True, exist_ok=True)
side, map_path = options.side, options.scratch / "speckle.tif"
mosaic = write_mosaic(options.images, options.scratch / f"{side}x{side}.tif", side, side)

for run in options.runs:
    gigaseg.predict(run, mosaic, map_path, overwrite=True)
    with rasterio.open(map_path) as dataset:
        rate = 1e6 * count_isolated_pixels(dataset.read(1)) / side**2
    print(f"{run.name}: {rate:.0f} isolated pixels per Mpx", flush=True)
