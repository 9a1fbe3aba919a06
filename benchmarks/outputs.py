"""What each further output adds to `predict`, and what `view` costs beside it."""

import argparse
from pathlib import Path

from measure import GIGASEG, measure

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("run", type=Path)
parser.add_argument("image", type=Path, help="a large raster, such as memory.py's")
parser.add_argument("--scratch", type=Path, required=True)
options = parser.parse_args()
out = options.scratch / "outputs"

predict = "predict", options.run, options.image, "--out", out / "map.tif"
view = "view", options.image, "--out", out / "view", "--prediction", out / "map.tif"
commands = {
    "predict": predict,
    "predict --polygons": (*predict, "--polygons", out / "map.gpkg"),
    "predict --probabilities": (*predict, "--probabilities", out / "probabilities.tif"),
    "view --prediction": view,
    "view --prediction --truth": (*view, "--truth", out / "map.tif"),
}
for name, command in commands.items():
    seconds, peak = measure(*GIGASEG, *command, "--overwrite")
    print(f"| `{name}` | {seconds:.0f} | {peak:.0f} |", flush=True)
