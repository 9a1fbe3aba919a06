"""Straightening staircases, with every pixel's centre left on its own side.

It is Douglas and Peucker's splitting, with this test: a chord may stand for turns if it passes
under half a pixel from each, both across and down. Those squares belong to one boundary alone,
except at junctions, which are pinned. So no chords cross, whatever else is in the map. Nothing
depends on the way that a ring runs, so two neighbours get the same line.
"""

import numpy as np

from gigaseg.vector.rings import Rings
from gigaseg.vector.runs import Ints, concatenate_ranges

POINTS_AT_ONCE = 1 << 17
MAX_SPLIT_DEPTH = 64
"""Deeper chords split at their middle turn. On periodic teeth, splitting at the farthest turn
removes one tooth at a time, which takes quadratic time."""
STEEP = 1 << 25
"""A slope at which no two points of a map are level."""


def simplified(rings: Rings) -> Rings:
    """Places count in halves: 2n is the nth point, and 2n + 1 the middle of the edge after it."""
    rings = _started_at_pins(rings)
    kept = np.zeros(2 * len(rings.x), bool)
    kept[::2] = rings.pinned
    pins = np.flatnonzero(rings.pinned)
    is_last = np.zeros(len(rings.x), bool)
    is_last[rings.starts[1:] - 1] = True
    arcs = 2 * np.stack([pins[:-1], pins[1:]])[:, ~is_last[pins[:-1]]]
    towards_step = _towards_step(rings)
    cuts = np.searchsorted(arcs[0], np.arange(0, len(kept), 2 * POINTS_AT_ONCE)[1:])
    for first, last in np.split(arcs, cuts, axis=1):
        depth = 0
        while len(first):
            first, last, worst = _worst_turns(rings, first, last, depth >= MAX_SPLIT_DEPTH)
            depth += 1
            # A line through the middles of a staircase's steps follows it best.
            step = 2 * worst + towards_step[worst]
            split = np.where((first < step) & (step < last), step, 2 * worst)
            kept[split] = True
            first, last = np.concatenate([first, split]), np.concatenate([split, last])
    places = np.flatnonzero(kept)
    x, y = (_doubled(axis, places) / 2 for axis in rings[:2])
    starts = np.searchsorted(places, 2 * rings.starts)
    return Rings(x, y, np.ones(len(x), bool), starts, rings.shells)


def _started_at_pins(rings: Rings) -> Rings:
    """A ring with no pin gets one at its top left point, as does the ring on its other side."""
    firsts, lengths = rings.starts[:-1], np.diff(rings.starts)
    pins = np.append(np.flatnonzero(rings.pinned), len(rings.x))
    shifts = pins[np.searchsorted(pins, firsts)] - firsts
    shifts[shifts >= lengths] = 0
    x, y, pinned = (part.copy() for part in rings[:3])
    moved = shifts > 0
    places = concatenate_ranges(firsts[moved], lengths[moved])
    first, length, shift = (
        part[moved].repeat(lengths[moved]) for part in (firsts, lengths, shifts)
    )
    for part in (x, y, pinned):
        part[places] = part[first + (places - first + shift) % (length - 1)]
    pinned[firsts] = pinned[firsts + lengths - 1] = True
    return rings._replace(x=x, y=y, pinned=pinned)


def _towards_step(rings: Rings) -> Ints:
    """For each point, 1 if a step follows it, -1 if one precedes it, else 0.

    A step is an edge of one pixel between two that run the same way. Of two, the level one counts.
    """
    across, down = (np.diff(axis).clip(-2, 2).astype(np.int8) for axis in rings[:2])
    way = 2 * np.sign(across) + np.sign(down)
    is_step = np.zeros(len(way), bool)
    is_step[1:-1] = (way[:-2] == way[2:]) & (way[:-2] != way[1:-1])
    is_step &= np.abs(across + down) == 1
    # Beyond a pin, the two sides of an edge go different ways.
    is_step &= ~(rings.pinned[:-1] | rings.pinned[1:])
    worth = is_step * (1 + np.abs(across))
    return np.asarray(np.sign(np.diff(worth, prepend=np.int8(0), append=np.int8(0))))


def _worst_turns(rings: Rings, first: Ints, last: Ints, bisect: bool) -> tuple[Ints, Ints, Ints]:
    """Return the chords that miss a turn, and each one's farthest turn (middle, if `bisect`)."""
    lowest = first // 2 + 1
    counts = (last + 1) // 2 - lowest
    first, last, lowest, counts = (part[counts > 0] for part in (first, last, lowest, counts))
    if not len(first):
        return first, last, lowest
    x, y = (_doubled(axis, first) for axis in rings[:2])
    across, down = _doubled(rings.x, last) - x, _doubled(rings.y, last) - y
    allowed, is_loop = np.abs(across) + np.abs(down), (across == 0) & (down == 0)
    backwards = (down < 0) | ((down == 0) & (across < 0))
    sign = np.where(backwards, -1, 1)
    across, down = np.where(is_loop, -STEEP, sign * across), np.where(is_loop, 1, sign * down)

    turns, offsets = concatenate_ranges(lowest, counts), np.cumsum(counts) - counts
    away = rings.x[turns] * (2 * down).repeat(counts) - rings.y[turns] * (2 * across).repeat(counts)
    away -= (x * down - y * across).repeat(counts)
    most, least = np.maximum.reduceat(away, offsets), np.minimum.reduceat(away, offsets)
    farthest = np.where(most >= -least, most, least)
    ties = np.arange(len(away)) if bisect else np.flatnonzero(away == farthest.repeat(counts))
    begins = np.searchsorted(ties, offsets)
    worst = turns[ties[begins + (np.diff(begins, append=len(ties)) - 1 + backwards) // 2]]
    missed = np.abs(farthest) >= allowed
    return first[missed], last[missed], worst[missed]


def _doubled(axis: Ints, places: Ints) -> Ints:
    return np.asarray(axis[places >> 1].astype(np.int64) + axis[(places + 1) >> 1])
