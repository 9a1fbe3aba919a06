"""Linking turns into rings, and rings into polygons."""

from typing import NamedTuple

import numpy as np
import shapely
from numpy.typing import NDArray
from scipy.sparse import csr_array
from scipy.sparse.csgraph import breadth_first_order

from gigaseg.vector.outlines import EAST, WEST, Turns
from gigaseg.vector.runs import Ints, changes, components

Polygons = NDArray[np.object_]


class Rings(NamedTuple):
    """Each starts at its top left point, and ends there again. An object's shell comes first."""

    x: Ints
    y: Ints
    pinned: Ints
    starts: Ints
    """Where each ring starts among the points, and where the last ends."""
    shells: Ints
    """Which rings are shells, and then the number of rings."""

    def polygons(self) -> Polygons:
        points = np.stack([self.x, self.y], 1, dtype=float)
        return shapely.from_ragged_array(
            shapely.GeometryType.POLYGON, points, (self.starts, self.shells)
        )


def rings_of(turns: Turns, stride: int) -> Rings:
    y, x = (part.astype(np.int32) for part in np.divmod(turns.keys, stride))
    following = _following(turns, x)
    count = len(following)
    _, ring_of = components(count, np.arange(count), following)
    heads = np.flatnonzero(changes(np.maximum.accumulate(ring_of)))
    lengths = np.bincount(ring_of)

    # Each ring's end is led to the next ring's head, so that one walk passes every turn in order.
    after = np.arange(count, dtype=np.int32)
    after[heads] = np.roll(heads, -1)
    path = csr_array(
        (np.ones(count), after[following], np.arange(count + 1, dtype=np.int32)), (count, count)
    )
    walk = breadth_first_order(path, heads[0], return_predecessors=False)
    order = np.insert(walk, np.cumsum(lengths), heads)
    shells = np.append(np.flatnonzero(changes(turns.owners[heads])), len(heads))
    starts = np.append(0, np.cumsum(lengths + 1))
    return Rings(x[order], y[order], turns.pinned[order], starts, shells)


def _following(turns: Turns, x: Ints) -> Ints:
    # Where an object touches itself at a corner, its outlines cross over. Else a ring would pinch.
    leaving = turns.leaving.copy()
    one = np.flatnonzero(~(changes(turns.keys) | changes(turns.owners)))
    leaving[one - 1], leaving[one] = leaving[one], leaving[one - 1]

    # Edges that run one way never overlap, so along each line their starts and ends pair off.
    following = np.empty(len(x), np.int32)
    for way in range(4):
        ends = [np.flatnonzero(ways == way) for ways in (leaving, turns.arriving)]
        if way not in (EAST, WEST):
            ends = [np.sort(x[end].astype(np.int64) << 32 | end) & 0xFFFFFFFF for end in ends]
        following[ends[0]] = ends[1]
    return following
