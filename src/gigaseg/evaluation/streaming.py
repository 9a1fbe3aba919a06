"""Counting a map of any size, a tile at a time and each pixel once."""

from collections.abc import Callable

import numpy as np

from gigaseg.core.background import map_ahead
from gigaseg.core.classes import IGNORE, Labels
from gigaseg.core.window import Window
from gigaseg.metrics.boundary import boundary_band
from gigaseg.metrics.counts import Counts

ReadLabels = Callable[[Window], Labels]


def count_map(
    counts: Counts,
    read_truth: ReadLabels,
    read_prediction: ReadLabels,
    extent: Window,
    boundary_width: int,
    tile_side: int = 2048,
) -> None:
    def read(tile: Window) -> tuple[Window, Labels, Labels]:
        # With this margin, a tile's boundary bands are those of the whole map.
        window = tile.grown(boundary_width).clipped_to(extent)
        return tile.relative_to(window), read_truth(window), read_prediction(window)

    for tile, truth, prediction in map_ahead(read, extent.tiles(tile_side, tile_side)):
        count_tile(counts, tile, truth, prediction, boundary_width)


def count_tile(
    counts: Counts, tile: Window, truth: Labels, prediction: Labels, boundary_width: int
) -> None:
    """The labels reach `boundary_width` beyond the tile, where the map does."""
    scored = np.where(truth == IGNORE, np.uint8(IGNORE), prediction)
    in_truth, in_prediction = (
        boundary_band(labels, boundary_width)[tile.slices] for labels in (truth, scored)
    )
    pair = truth[tile.slices], scored[tile.slices]
    counts.add_pixels(*pair)
    counts.add_bands(*pair, in_truth, in_prediction)
