"""Shapes as pixels, a window at a time: by pixel centre, later shapes winning."""

import threading
from itertools import pairwise

import numpy as np
import shapely
from affine import Affine
from numpy.typing import NDArray
from rasterio.features import rasterize

from gigaseg.core.classes import Labels
from gigaseg.core.errors import GigasegError
from gigaseg.core.window import Window
from gigaseg.data.labels import LabelSource
from gigaseg.data.vectors.placing import in_pixels
from gigaseg.data.vectors.shapes import Geometries, Shapes
from gigaseg.raster.source import Source, Validity

MOST_POINTS_UNCLIPPED = 256
# rasterio's burning swaps the process's warning filters.
_one_at_a_time = threading.Lock()


class VectorLabels(LabelSource):
    def __init__(
        self,
        shapes: Shapes,
        image: Source,
        indices: NDArray[np.int64],
        widths: NDArray[np.float64],
        bare: int,
    ) -> None:
        """`indices` holds each part's class index. -1 is ignored, and lies beneath the rest."""
        self.path, self.bare = shapes.path, bare
        polygons, parts = in_pixels(shapes, image, widths)
        order = np.argsort(indices[parts] >= 0, kind="stable")
        self._polygons, self._indices = polygons[order], indices[parts[order]].astype(np.uint8)
        self._tree = shapely.STRtree(self._polygons)
        self.overlaps = bool(len(self._tree.query(_box(image.extent), "intersects")))

    def read(self, window: Window) -> Labels:
        labels = np.full((window.height, window.width), self.bare, np.uint8)
        near = np.sort(self._tree.query(_box(window)))
        polygons = self._polygons[near]
        large = shapely.get_num_coordinates(polygons) > MOST_POINTS_UNCLIPPED
        polygons[large] = shapely.clip_by_rect(polygons[large], *_box(window.grown(1)).bounds)
        if burnt := _as_geojson(polygons, self._indices[near]):
            with _one_at_a_time:
                rasterize(
                    burnt, out=labels, transform=Affine.translation(window.column, window.row)
                )
        return labels


class AreaOfInterest:
    def __init__(self, shapes: Shapes, image: Source) -> None:
        count = len(shapes.parts)
        if not (count and (shapely.get_dimensions(shapes.parts) == 2).all()):
            raise GigasegError(f"{shapes.path} is no area of interest: expected only polygons.")
        self._burnt = VectorLabels(shapes, image, np.ones(count, int), np.zeros(count), bare=0)
        self.path, self.overlaps = shapes.path, self._burnt.overlaps

    def __call__(self, window: Window) -> Validity:
        return self._burnt.read(window).view(bool)


def _box(window: Window) -> shapely.Polygon:
    return shapely.box(window.column, window.row, window.right, window.bottom)


def _as_geojson(polygons: Geometries, indices: Labels) -> list[tuple[dict[str, object], int]]:
    """In bulk, which is many times faster than shapely's own conversion of each."""
    parts, owners = shapely.get_parts(polygons, return_index=True)
    solid = (shapely.get_dimensions(parts) == 2) & ~shapely.is_empty(parts)
    if not solid.any():
        return []
    _, points, (ring_ends, part_ends) = shapely.to_ragged_array(parts[solid], include_z=False)
    listed, ends, starts = points.tolist(), ring_ends.tolist(), part_ends.tolist()
    rings = [listed[start:end] for start, end in pairwise(ends)]
    return [
        ({"type": "Polygon", "coordinates": rings[start:end]}, index)
        for (start, end), index in zip(
            pairwise(starts), indices[owners[solid]].tolist(), strict=True
        )
    ]
