"""Whether block borders show in a map of real imagery, and how much a shifted grid changes it."""

import argparse
from pathlib import Path

import numpy as np
import rasterio
from mosaic import write_mosaic

import gigaseg
from gigaseg.core.window import Window
from gigaseg.inference.blocks import Grid
from gigaseg.raster.reduction import View
from gigaseg.raster.scale import Scale

BESIDE = 16
"""Lines on each side of a border to compare it with."""

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("images", type=Path, help="a folder of RGB images to make a mosaic of")
parser.add_argument("run", type=Path)
parser.add_argument("--scratch", type=Path, required=True)
parser.add_argument("--side", type=int, default=8192)
parser.add_argument("--shifts", type=int, nargs="+", default=[512, 544, 501])
options = parser.parse_args()
options.scratch.mkdir(parents=True, exist_ok=True)

side, model = options.side, gigaseg.load(options.run)
path = write_mosaic(options.images, options.scratch / f"{side}x{side}.tif", side, side)
with rasterio.open(path) as dataset:
    image = dataset.read().transpose(1, 2, 0)
labels = model.predict(image)

grid = Grid.of(
    model.spec, View(1, Scale(model.spec.scale, model.spec.scale)), Window(0, 0, side, side)
)
borders = sorted({block.core.column for block in grid.blocks(Window(0, 0, side, side))} - {0})


def change_rates(labels):
    """Return how often labels change across the line before each column, and each row."""
    across = (labels[:, 1:] != labels[:, :-1]).mean(0) + (labels[1:] != labels[:-1]).mean(1)
    return np.concatenate([[np.nan], across / 2])


rates = change_rates(labels)
profile = np.mean([rates[border - BESIDE : border + BESIDE + 1] for border in borders], axis=0)
beside = np.delete(profile, BESIDE)
print(
    f"Labels change across {2 * len(borders)} borders at {profile[BESIDE]:.2%} of pixels, and "
    f"across the lines beside them at {beside.mean():.2%} "
    f"({beside.min():.2%} to {beside.max():.2%})."
)

# The shifted image has a new edge, where the network sees less. That is no effect of the grid.
edge = round(model.spec.network.reach_pixels / model.spec.scale)
for shift in options.shifts:
    shifted = model.predict(image[shift:, shift:])[edge:, edge:]
    unshifted = labels[shift + edge :, shift + edge :]
    lines = [border - shift - edge for border in borders if border > shift + edge]
    print(
        f"A grid shifted by {shift} px changes {(shifted != unshifted).mean():.2%} of the pixels. "
        f"Across the first grid's borders, its labels change at "
        f"{change_rates(shifted)[lines].mean():.2%} against "
        f"{change_rates(unshifted)[lines].mean():.2%}.",
        flush=True,
    )
