"""Large GeoTIFFs of real imagery, made by repeating a folder's images."""

import itertools
from pathlib import Path

import numpy as np
import rasterio
from PIL import Image
from rasterio.windows import Window

from gigaseg.data.pairing import without_masks
from gigaseg.raster.image import find_rasters

TILE = 512


def write_mosaic(folder: Path, path: Path, height: int, width: int) -> Path:
    """Write a tiled, deflated RGB mosaic, unless it is there from an earlier run."""
    if path.exists():
        return path
    pattern = _pattern(folder)
    partial = path.with_suffix(".partial")
    with rasterio.open(
        partial, "w", driver="GTiff", height=height, width=width, count=3, dtype="uint8",
        crs="EPSG:32640", transform=rasterio.Affine(1, 0, 300_000, 0, -1, 2_800_000), tiled=True,
        blockxsize=TILE, blockysize=TILE, compress="deflate", zlevel=1, bigtiff="yes",
        num_threads="all_cpus",
    ) as dataset:  # fmt: skip
        for row, column in itertools.product(range(0, height, TILE), range(0, width, TILE)):
            rows = np.arange(row, min(row + TILE, height)) % pattern.shape[1]
            columns = np.arange(column, min(column + TILE, width)) % pattern.shape[2]
            window = Window(column, row, len(columns), len(rows))
            dataset.write(pattern[:, rows[:, None], columns], window=window)
    return partial.rename(path)


def _pattern(folder: Path, width: int = 5003) -> np.ndarray:
    """Shelve the images, tallest first. A prime width keeps their joins off any block grid."""
    paths = without_masks(find_rasters(folder))
    images = [np.asarray(Image.open(folder / path).convert("RGB")) for path in paths]
    shelves, shelf = [], []
    for image in sorted(images, key=len, reverse=True):
        shelf.append(image)
        if sum(part.shape[1] for part in shelf) >= width:
            shelves.append(np.hstack([part[: len(image)] for part in shelf])[:, :width])
            shelf = []
    return np.ascontiguousarray(np.vstack(shelves).transpose(2, 0, 1))
