"""Bringing shapes into an image's pixels."""

from collections.abc import Callable

import numpy as np
import shapely
from numpy.typing import NDArray

from gigaseg.core.window import Window
from gigaseg.data.vectors.shapes import Geometries, Shapes
from gigaseg.raster.ground import FAR, Points, is_geographic, outline
from gigaseg.raster.source import Source

Move = Callable[[Points], Points]


def lies_near(shapes: Shapes, image: Source) -> bool:
    """Say whether the image touches the box around all the shapes."""
    footprint = _footprint(shapes, image, image.extent)
    return bool(len(shapes.parts) and footprint.intersects(shapely.box(*shapes.bounds)))


def in_pixels(
    shapes: Shapes, image: Source, widths: NDArray[np.float64]
) -> tuple[Geometries, NDArray[np.int64]]:
    """Return the polygons that lie over an image, and which of the parts each is.

    Lines and points get their `widths`: in metres on a georeferenced image, else in pixels.
    """
    down, across = (image.ground and image.pixel_size) or (1, 1)
    margin = int(widths.max(initial=0) / min(down, across)) + 2
    near = np.sort(shapes.tree.query(_footprint(shapes, image, image.extent.grown(margin))))
    placed = shapely.transform(shapes.parts[near], _moves(shapes, image)[0])
    thin = shapely.get_dimensions(placed) < 2
    if thin.any():
        on_ground = shapely.transform(placed[thin], lambda points: points * (across, down))
        widened = shapely.buffer(on_ground, widths[near[thin]] / 2)
        placed[thin] = shapely.transform(widened, lambda points: points / (across, down))
    return placed, near


def _footprint(shapes: Shapes, image: Source, window: Window) -> shapely.Polygon:
    edge = _moves(shapes, image)[1](outline(window, steps=16))
    edge = edge[np.abs(edge).max(1) < FAR]
    return shapely.box(*edge.min(0), *edge.max(0)) if len(edge) else shapely.Polygon()


def _moves(shapes: Shapes, image: Source) -> tuple[Move, Move]:
    """Return the way from the shapes' coordinates to pixels, and the way back."""
    _, lowest, _, highest = shapes.bounds
    if ground := image.ground:
        # Many tools write projected coordinates to GeoJSON, which claims degrees.
        mislabelled = shapes.crs and max(-lowest, highest) > 90.1 and is_geographic(shapes.crs)
        crs = None if mislabelled else shapes.crs
        return lambda xy: ground.to_pixels(xy, crs), lambda xy: ground.to_world(xy, crs)
    # QGIS shows a plain picture below its x axis.
    signs = np.array([1, -1 if lowest + highest < 0 else 1])
    origin = np.array(image.drawing_origin)
    return lambda xy: xy * signs + origin, lambda xy: (xy - origin) * signs
