"""Peak memory of `gigaseg predict` as the raster grows, and whether its output is a valid COG."""

import argparse
from pathlib import Path

from measure import GIGASEG, measure
from mosaic import write_mosaic
from rio_cogeo.cogeo import cog_validate

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("images", type=Path, help="a folder of RGB images to make mosaics of")
parser.add_argument("run", type=Path)
parser.add_argument("--scratch", type=Path, required=True)
parser.add_argument("--sizes", nargs="+", default=["10240x10240", "32768x32768", "200000x2048"])
options = parser.parse_args()
options.scratch.mkdir(parents=True, exist_ok=True)

first = None
for size in options.sizes:
    width, height = map(int, size.split("x"))
    source = write_mosaic(options.images, options.scratch / f"{size}.tif", height, width)
    out = options.scratch / f"map-{size}.tif"
    cost = measure(*GIGASEG, "predict", options.run, source, "--out", out, "--overwrite")
    first = first or cost
    print(
        f"{size}: peak {cost.peak_mb:.0f} MB ({cost.peak_mb / first.peak_mb - 1:+.1%}), "
        f"{cost.seconds:.0f} s, {width * height / 1e6 / cost.seconds:.1f} Mpx/s, "
        f"valid COG: {cog_validate(out, strict=True)[0]}",
        flush=True,
    )
