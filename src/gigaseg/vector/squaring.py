"""Footprints with straight walls and right angles, from outlines along pixels."""

import cmath
import math
from itertools import pairwise
from typing import NamedTuple

import numpy as np
import shapely
from numpy.typing import NDArray

from gigaseg.vector.rings import Polygons
from gigaseg.vector.runs import changes

LEAST_IOU = 0.8
"""A shape that squaring would change more is no such building, and stays as it is."""
LEAST_TOLERANCE, TOLERANCE_PER_SIDE = 1.2, 0.04
"""In pixels, and as a share of the root of the area. Smaller details are noise."""
SLANT, CUT_CORNER = math.radians(20), 5
"""A wall stays slanted if it is this far from the axes, and over so many tolerances long."""
MAX_LINE_EDGES = 1 << 13
"""A longer ring is simplified in parts, since GEOS takes quadratic time on periodic teeth."""


class _Wall(NamedTuple):
    """Points are complex numbers."""

    start: complex
    end: complex
    middle: complex
    length: float
    way: complex


def square_polygons(
    traced: Polygons, fallbacks: Polygons, aspect: float
) -> tuple[Polygons, NDArray[np.bool_]]:
    """Square each polygon independently. The results may overlap.

    Args:
        traced: Polygons along the pixels' edges.
        fallbacks: The result for each polygon that cannot be squared.
        aspect: A pixel's height over its width, on the ground.

    Returns:
        The footprints, and which of them are squared.
    """
    stretch = np.array([aspect**-0.5, aspect**0.5])
    on_ground = shapely.transform(traced, lambda points: points * stretch)
    rings, owners = shapely.get_rings(on_ground, return_index=True)
    ring_groups = np.split(rings, np.flatnonzero(changes(owners))[1:])
    areas = shapely.area(on_ground).tolist()
    shapes = np.array([*map(_square_polygon, ring_groups, areas, strict=True)], object)
    shapes = shapely.transform(shapes, lambda points: points / stretch)
    is_squared = shapely.is_valid(shapes)
    is_squared[is_squared] = _compute_iou(shapes[is_squared], traced[is_squared]) >= LEAST_IOU
    return np.where(is_squared, shapes, fallbacks), is_squared


def _compute_iou(shapes: Polygons, traced: Polygons) -> NDArray[np.float64]:
    """Intersect ring by ring, since GEOS's overlay is superlinear in a polygon's hole count."""
    rings, owners = shapely.get_rings(traced, return_index=True)
    filled, is_shell = np.asarray(shapely.polygons(rings)), changes(owners)
    shapely.prepare(shapes[owners[~is_shell]])
    needs_overlay = is_shell.copy()
    needs_overlay[~is_shell] = ~shapely.contains(shapes[owners[~is_shell]], filled[~is_shell])
    filled[needs_overlay] = shapely.intersection(
        shapes[owners[needs_overlay]], filled[needs_overlay]
    )
    shared = np.bincount(owners, np.where(is_shell, 1, -1) * shapely.area(filled))
    return np.asarray(shared / (shapely.area(shapes) + shapely.area(traced) - shared))


def _square_polygon(rings: Polygons, area: float) -> shapely.Polygon | None:
    """Square a polygon, given as its shell and then its holes. Return None if it collapses."""
    tolerance = max(LEAST_TOLERANCE, TOLERANCE_PER_SIDE * math.sqrt(area))
    # A ring that is no longer than twice the tolerance simplifies to a point.
    long_holes = (ring for ring in rings[1:] if ring.length > 2 * tolerance)
    outlines = [_walls(ring, tolerance) for ring in (rings[0], *long_holes)]
    if len(outlines[0]) < 3:
        return None
    # Four times a wall's angle is the same for all four sides of a rectangle.
    axis = cmath.rect(1, cmath.phase(sum(w.way**4 * w.length**2 for w in outlines[0])) / 4)
    if near := [w for w in outlines[0] if abs(cmath.phase((w.way / axis) ** 4)) < 4 * SLANT]:
        axis = cmath.rect(1, cmath.phase(sum(w.way**4 * w.length**2 for w in near)) / 4)
    shell, *holes = (_corners(_aligned(walls, axis, tolerance), tolerance) for walls in outlines)
    return shapely.Polygon(shell, [h for h in holes if len(h) > 2]) if len(shell) > 2 else None


def _walls(ring: shapely.LinearRing, tolerance: float) -> list[_Wall]:
    """Cut a ring where it bends, and fit a line to each part."""
    points = shapely.get_coordinates(ring)[:-1]
    farthest = np.square(points - points.mean(0)).sum(1).argmax()
    points = np.concatenate([points[farthest:], points[: farthest + 1]])
    # Each point's number rides along as its height.
    numbered = np.column_stack([points, np.arange(len(points))])
    bends = [0]
    for start in range(0, len(points) - 1, MAX_LINE_EDGES):
        line = shapely.linestrings(numbered[start : start + MAX_LINE_EDGES + 1])
        coarse = shapely.simplify(line, tolerance, preserve_topology=False)
        bends += shapely.get_coordinates(coarse, include_z=True)[1:, 2].astype(int).tolist()

    z = points @ np.array([1, 1j])
    edges, middles = np.diff(z), (z[1:] + z[:-1]) / 2 - z[0]
    moments = np.abs(edges) * np.stack([np.ones(len(edges)), middles, middles**2 + edges**2 / 12])
    weights, firsts, seconds = np.add.reduceat(moments, bends[:-1], axis=1)
    walls = []
    for (start, end), mean, square in zip(
        pairwise(z[bends].tolist()),
        (firsts / weights).tolist(),
        (seconds / weights).tolist(),
        strict=True,
    ):
        way = cmath.rect(1, cmath.phase(square - mean**2) / 2)
        way *= math.copysign(1, ((end - start) / way).real)
        walls.append(_Wall(start, end, complex(z[0]) + mean, abs(end - start), way))
    return [wall for wall in walls if wall.length]


def _aligned(walls: list[_Wall], axis: complex, tolerance: float) -> list[_Wall]:
    """Turn walls to the nearest axis, drop those that cut a corner, and join those in line."""
    kept: list[_Wall] = []
    for wall in walls:
        turn = cmath.phase(wall.way / axis)
        quarters = round(turn / (math.pi / 2))
        if abs(turn - quarters * math.pi / 2) < SLANT:
            kept.append(_Wall(wall.start, wall.end, wall.middle, wall.length, axis * 1j**quarters))
        elif wall.length > CUT_CORNER * tolerance:
            kept.append(wall)
    index = 0
    while index < len(kept) > 2:
        one, other = kept[index - 1], kept[index]
        apart = abs(((other.middle - one.middle) / one.way).imag)
        if abs(one.way - other.way) < 1e-6 and apart < tolerance:
            length = one.length + other.length
            middle = (one.middle * one.length + other.middle * other.length) / length
            kept[index - 1] = _Wall(one.start, other.end, middle, length, one.way)
            del kept[index]
        else:
            index += 1
    return kept


def _corners(walls: list[_Wall], tolerance: float) -> list[tuple[float, float]]:
    corners = []
    for one, other in pairwise([*walls, *walls[:1]]):
        gap, sine = (one.end + other.start) / 2, (one.way / other.way).imag
        if abs(sine) > 0.1:
            meeting = one.middle + one.way * ((other.middle - one.middle) / other.way).imag / sine
            if abs(meeting - gap) < abs(one.end - other.start) + 3 * tolerance:
                corners.append(meeting)
                continue
        # They meet nowhere near, so a short wall joins them.
        corners += [w.middle + w.way * ((gap - w.middle) / w.way).real for w in (one, other)]
    return [(corner.real, corner.imag) for corner in corners]
