"""What far context costs in prediction, and where a model's merged tokens go."""

import argparse
from pathlib import Path

import numpy as np
from mosaic import write_mosaic

import gigaseg
from gigaseg.core.errors import Problems
from gigaseg.core.reporter import SILENT
from gigaseg.data.inspection import inspect
from gigaseg.data.options import DataOptions

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("data", type=Path, help="a folder with train/ and val/")
parser.add_argument("run", type=Path, help="trained on it, with far context")
parser.add_argument("plain", type=Path, help="the same, with --set model.context=0")
parser.add_argument("--scratch", type=Path, required=True)
parser.add_argument("--side", type=int, default=10240)
options = parser.parse_args()
side = options.side
source = write_mosaic(options.data / "val", options.scratch / f"{side}x{side}.tif", side, side)

seconds = dict.fromkeys((options.run, options.plain), 0.0)
for run in (options.run, options.plain, options.plain, options.run):
    seconds[run] += gigaseg.predict(
        run, source, options.scratch / "map.tif", overwrite=True
    ).seconds
print(f"Context adds {seconds[options.run] / seconds[options.plain] - 1:.1%} to the time.")

model = gigaseg.load(options.run)
reading, count = DataOptions(model.spec.classes), len(model.classes)
tokens, areas = 0, np.zeros(count)
for scene in inspect(options.data, None, reading, SILENT, Problems()).split.val:
    patch, labels = scene.read(scene.area)
    merged = model.merged_tokens(patch.pixels.transpose(1, 2, 0))
    maps = [numbers.ravel() for numbers in (*merged.levels, merged.context)]
    # Each pixel holds its share of its token.
    shares = (1 / np.bincount(numbers + 1)[numbers + 1] for numbers in maps)
    tokens += np.array([np.bincount(labels.ravel(), share, 256)[:count] for share in shares])
    areas += np.bincount(labels.ravel(), minlength=256)[:count]
print("| Tokens per Mpx |", " | ".join(row.name for row in model.classes), "|")
print("|---" * (count + 1) + "|")
names = ["Patches", *(f"Level {n}" for n in range(1, len(tokens) - 1)), "Far context"]
for name, row in zip(names, 1e6 * tokens / areas, strict=True):
    print(f"| {name} |", " | ".join(f"{n:.3g}" for n in row), "|")
