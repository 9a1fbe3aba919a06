"""One trained U-Net through `gigaseg predict`, and through MONAI's Gaussian sliding window."""

import argparse
import json
import sys
from pathlib import Path

from measure import GIGASEG, PEER_PYTHON, measure, output
from mosaic import write_mosaic

import gigaseg
from gigaseg.data.pairing import without_masks
from gigaseg.raster.image import find_rasters

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("data", type=Path, help="a folder with train/, val/ and classes.csv")
parser.add_argument("--scratch", type=Path, required=True)
parser.add_argument("--sides", type=int, nargs="*", default=[4096, 10240, 16384])
options = parser.parse_args()
val, classes, here = options.data / "val", options.data / "classes.csv", Path(__file__).parent

folder, maps = options.scratch / "unet", options.scratch / "monai-maps"
if not folder.exists():
    output(
        sys.executable,
        here / "peer_training.py",
        "unet",
        options.data,
        "--classes",
        classes,
        "--save",
        folder,
    )
mean, std = json.loads((folder / "normalisation.json").read_text()).values()
output(PEER_PYTHON, here / "monai_maps.py", folder, val, maps, *without_masks(find_rasters(val)))
model = gigaseg.load(folder, classes=classes, normalise=(mean, std))
ours, theirs = (gigaseg.evaluate(one, val, classes=classes).miou for one in (model, maps))
print(
    f"mIoU {100 * ours:.2f} with {model.runtime}, {model.spec.in_words}; MONAI {100 * theirs:.2f}"
)

normalise = "/".join(",".join(map(str, part)) for part in (mean, std))
out, usual = options.scratch / "unet-map.tif", None
for side in options.sides:
    source = write_mosaic(val, options.scratch / f"{side}x{side}.tif", side, side)
    script = here / "usual_script.py", source, out, str(len(model.classes))
    usual = usual or side**2 / 1e6 / float(output(PEER_PYTHON, *script))
    cost = measure(
        *GIGASEG, "predict", folder, source, "--out", out, "--normalise", normalise, "--overwrite"
    )
    rate = side**2 / 1e6 / cost.seconds
    print(
        f"{side}: {rate:.2f} Mpx/s, {rate / usual:.1f}x {usual:.2f}; {cost.peak_mb:.0f} MB",
        flush=True,
    )
