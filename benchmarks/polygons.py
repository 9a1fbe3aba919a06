"""`gigaseg polygons` beside `gdal_polygonize`, on a gigapixel map of separate objects."""

import argparse
from pathlib import Path

import numpy as np
import pyogrio
import rasterio
import shapely
from measure import GIGASEG, measure
from rasterio.features import rasterize
from rasterio.windows import Window

CELL, PATTERN = 46, 22 * 46

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--scratch", type=Path, required=True)
parser.add_argument("--side", type=int, default=32768)
parser.add_argument("--map", type=Path, help="trace this map instead")
parser.add_argument("--gdal", default="gdal_polygonize.py")
options = parser.parse_args()


def write_objects(path, side):
    """Turned boxes and round blobs, one to a cell, in a pattern that lies on no tile grid."""
    random, shapes = np.random.default_rng(0), []
    for x, y in (np.array([*np.ndindex(22, 22)]) + 0.5) * CELL:
        half = random.uniform(6, 15, 2)
        box = shapely.box(*np.subtract((x, y), half), *np.add((x, y), half))
        rounding = random.choice([0, 5])
        shapes.append(
            shapely.affinity.rotate(box.buffer(-rounding).buffer(rounding), random.uniform(0, 90))
        )
    pattern = rasterize(shapes, (PATTERN, PATTERN), dtype="uint8")
    with rasterio.open(
        path, "w", driver="GTiff", height=side, width=side, count=1, dtype="uint8", tiled=True,
        blockxsize=512, blockysize=512, compress="deflate", crs="EPSG:32640",
        transform=rasterio.Affine(0.5, 0, 300_000, 0, -0.5, 2_800_000),
    ) as dataset:  # fmt: skip
        for row in range(0, side, 512):
            rows = np.arange(row, min(row + 512, side)) % PATTERN
            strip = pattern[rows][:, np.arange(side) % PATTERN]
            dataset.write(strip[None], window=Window(0, row, side, len(rows)))


source = options.map or options.scratch / f"objects-{options.side}.tif"
if not source.exists():
    write_objects(source, options.side)
out = options.scratch / "objects.gpkg"
# The map is its own mask, so that GDAL too traces no background.
mask = () if options.map else ("-mask", source)
commands = {
    "gdal_polygonize": (options.gdal, "-q", *mask, source, "-of", "GPKG", out),
    "gigaseg": (*GIGASEG, "polygons", source, "--out", out),
    "gigaseg --no-simplify": (*GIGASEG, "polygons", source, "--out", out, "--no-simplify"),
}
for name, command in commands.items():
    out.unlink(missing_ok=True)
    seconds, peak = measure(*command)
    count, size = pyogrio.read_info(out)["features"], out.stat().st_size / 1e6
    print(f"| {name} | {count:,} | {seconds:.1f} | {peak:.0f} | {size:.0f} |", flush=True)
