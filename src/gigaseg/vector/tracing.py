"""A map of any size as batches of whole objects, in its own pixels."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import shapely

from gigaseg.core.background import map_ahead
from gigaseg.core.classes import IGNORE, Planes
from gigaseg.core.reporter import Progress
from gigaseg.core.window import Window
from gigaseg.raster.pixel_areas import PixelAreas
from gigaseg.raster.source import Source
from gigaseg.vector.footprint_index import FootprintIndex
from gigaseg.vector.outlines import Objects, objects_in
from gigaseg.vector.rings import Polygons, rings_of
from gigaseg.vector.runs import NODATA, UNTRACED, Ints, Runs, strips_of
from gigaseg.vector.sieve import sieved
from gigaseg.vector.simplifying import simplified
from gigaseg.vector.squaring import square_polygons


class TracedMap(NamedTuple):
    grid: Source
    """Says where the map lies. Its own pixels are not read."""
    read: Callable[[Window], Planes]
    """Gives labels, and perhaps their confidence."""
    release: Callable[[], None]


class Features(NamedTuple):
    polygons: Polygons
    labels: Ints
    areas: Ints
    confidence: Ints


@dataclass(frozen=True)
class Tracing:
    classes: Sequence[int]
    smallest: float
    simplify: bool
    square: bool


def traced(source: TracedMap, how: Tracing, progress: Progress) -> Iterator[Features]:
    extent, pixel_areas = source.grid.extent, PixelAreas(source.grid)
    stride, (down, across) = extent.width + 1, source.grid.pixel_size or (1, 1)
    lookup = np.full(IGNORE + 1, UNTRACED, np.int16)
    lookup[list(how.classes)], lookup[IGNORE] = how.classes, NODATA
    aspect, passes, rows_read = down / across, 1 + bool(how.smallest), 0
    footprints = FootprintIndex() if how.square else None

    def strips() -> Iterator[Runs]:
        nonlocal rows_read
        for strip in strips_of(source.read, extent, lookup):
            rows_read += int(strip.starts[-1] + 1 - strip.starts[0]) // stride
            progress(0.97 * rows_read / (passes * extent.height))
            yield strip

    def areas_at(starts: Ints) -> Ints:
        return pixel_areas.at(starts % stride, starts // stride)

    def features(objects: Objects) -> Features:
        rings = rings_of(objects.turns, stride)
        polygons = (simplified(rings) if how.simplify else rings).polygons()
        if footprints:
            polygons = footprints.insert(*square_polygons(rings.polygons(), polygons, aspect))
        kept = ~shapely.is_missing(polygons)
        middles = shapely.bounds(polygons[kept]).reshape(-1, 2, 2).mean(1)
        areas = shapely.area(polygons[kept]) * pixel_areas.at(*middles.T)
        return Features(polygons[kept], objects.labels[kept], areas, objects.confidence[kept])

    runs = sieved(strips, extent, areas_at, how.smallest) if how.smallest else strips()
    try:
        yield from map_ahead(features, objects_in(runs, extent))
    finally:
        source.release()
        if footprints:
            footprints.close()
