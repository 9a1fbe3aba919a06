"""Removing overlaps between footprints, with a spatial index on disk."""

import sqlite3
from itertools import pairwise

import numpy as np
import shapely
from numpy.typing import NDArray

from gigaseg.core.errors import GigasegError
from gigaseg.vector.rings import Polygons
from gigaseg.vector.runs import Ints, changes

MAX_FETCH_ROWS = 1 << 14
LARGE_VERTEX_COUNT = 1000
"""A footprint with more vertices is cropped before it is subtracted from its neighbors."""

# An odd id marks a squared footprint. Reading an auxiliary column would load the WKB too.
_SCHEMA = """
    PRAGMA journal_mode = OFF;
    CREATE VIRTUAL TABLE footprints USING rtree(id, x0, x1, y0, y1, +wkb);
    CREATE TABLE queries(x0, y0, x1, y1, is_squared);
"""
_SELECT_CANDIDATES = """
    SELECT wkb, id % 2 FROM footprints WHERE id IN (
        SELECT f.id FROM queries q CROSS JOIN footprints f
        WHERE f.x0 <= q.x1 AND f.x1 >= q.x0 AND f.y0 <= q.y1 AND f.y1 >= q.y0
            AND (q.is_squared OR f.id % 2)
    )
"""
_INSERT = "INSERT INTO footprints(id, x0, y0, x1, y1, wkb) VALUES (?, ?, ?, ?, ?, ?)"


class FootprintIndex:
    """A map's footprints so far, in a temporary SQLite R-tree.

    An object that spans the map can overlap any earlier footprint, so none can be discarded.
    Two footprints that are not squared never overlap, and are never compared.
    """

    def __init__(self) -> None:
        # An empty path opens a temporary database, which spills from SQLite's cache to disk.
        self._database = sqlite3.connect("", check_same_thread=False)
        self._database.executescript(_SCHEMA)
        self._next_index = 0

    def close(self) -> None:
        self._database.close()

    def insert(self, shapes: Polygons, is_squared: NDArray[np.bool_]) -> Polygons:
        """Subtract all earlier footprints from each of `shapes`, and store the results.

        Returns:
            The largest remaining part of each shape, or None where nothing remains.
        """
        try:
            stored, stored_is_squared = self._fetch_neighbors(shapes, is_squared)
            shapes = _remove_overlaps(
                np.append(stored, shapes), np.append(stored_is_squared, is_squared), len(stored)
            )
            exists = ~shapely.is_missing(shapes)
            ids = 2 * (self._next_index + np.arange(len(shapes))) + is_squared
            self._next_index += len(shapes)
            rows = zip(
                ids[exists].tolist(),
                *shapely.bounds(shapes[exists]).T.tolist(),
                shapely.to_wkb(shapes[exists]),
                strict=True,
            )
            self._database.executemany(_INSERT, rows)
        except sqlite3.OperationalError as error:
            raise GigasegError(
                f"Cannot write the temporary index for --square: {error}. "
                "Set TMPDIR to a directory with free space."
            ) from error
        return shapes

    def _fetch_neighbors(
        self, shapes: Polygons, is_squared: NDArray[np.bool_]
    ) -> tuple[Polygons, NDArray[np.bool_]]:
        """Return the stored footprints that intersect `shapes`, and which of them are squared."""
        queries = np.column_stack([shapely.bounds(shapes), is_squared]).tolist()
        self._database.execute("DELETE FROM queries")
        self._database.executemany("INSERT INTO queries VALUES (?, ?, ?, ?, ?)", queries)
        cursor = self._database.execute(_SELECT_CANDIDATES)
        neighbors, flags = [np.empty(0, object)], [np.empty(0, bool)]
        while rows := cursor.fetchmany(MAX_FETCH_ROWS):
            wkb, flag = zip(*rows, strict=True)
            candidates, candidate_is_squared = shapely.from_wkb(wkb), np.array(flag, bool)
            _, earlier = _find_intersections(
                np.append(candidates, shapes),
                np.append(candidate_is_squared, is_squared),
                len(rows),
            )
            indices = np.unique(earlier[earlier < len(rows)])
            neighbors.append(candidates[indices])
            flags.append(candidate_is_squared[indices])
        return np.concatenate(neighbors), np.concatenate(flags)


def _find_intersections(
    shapes: Polygons, is_squared: NDArray[np.bool_], start: int
) -> tuple[Ints, Ints]:
    """Return the index pairs (later, earlier) that intersect, sorted by `later` >= `start`."""
    later, earlier = shapely.STRtree(shapes).query(shapes[start:])
    later += start
    is_candidate = (earlier < later) & (is_squared[later] | is_squared[earlier])
    later, earlier = later[is_candidate], earlier[is_candidate]
    # With the larger of a pair prepared, a test's cost follows the smaller.
    vertex_counts = shapely.get_num_coordinates(shapes)
    larger = np.where(vertex_counts[later] > vertex_counts[earlier], later, earlier)
    shapely.prepare(shapes[larger])
    intersects = shapely.intersects(shapes[larger], shapes[later + earlier - larger])
    return later[intersects], earlier[intersects]


def _remove_overlaps(shapes: Polygons, is_squared: NDArray[np.bool_], start: int) -> Polygons:
    """Return `shapes[start:]`, each reduced to its largest part outside all earlier shapes."""
    later, earlier = _find_intersections(shapes, is_squared, start)
    is_large = shapely.get_num_coordinates(shapes) > LARGE_VERTEX_COUNT
    cropped: dict[int, shapely.STRtree] = {}
    for first, stop in pairwise([*np.flatnonzero(changes(later)), len(later)]):
        index, obstacles = later[first], []
        for other in earlier[first:stop].tolist():
            if not is_large[other]:
                obstacles.append(shapes[other])
                continue
            if other not in cropped:
                cropped[other] = _crop_to_neighbors(shapes[other], shapes[later[earlier == other]])
            obstacles.extend(cropped[other].geometries[cropped[other].query(shapes[index])])
        parts = shapely.get_parts(shapes[index] - shapely.union_all(obstacles))
        areas = shapely.area(parts)
        shapes[index] = parts[areas.argmax()] if areas.any() else None
    return shapes[start:]


def _crop_to_neighbors(shape: shapely.Polygon | None, neighbors: Polygons) -> shapely.STRtree:
    """Return an index of the parts of `shape` within a pixel of the `neighbors`' bounds."""
    boxes = shapely.box(*(shapely.bounds(neighbors) + np.array([-1, -1, 1, 1])).T)
    parts = shapely.get_parts(shapely.intersection(shape, shapely.union_all(boxes)))
    return shapely.STRtree(parts[shapely.area(parts) > 0])
