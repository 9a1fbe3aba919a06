"""The turns of each object's outline, held until the object's last row has passed.

An outline runs along the pixels' edges, with its object on the right. Rows count downwards.
"""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gigaseg.core.window import Window
from gigaseg.vector.runs import (
    OUTSIDE,
    UNTRACED,
    Corners,
    Ints,
    Runs,
    components,
    split_by_size,
    with_row_above,
)

EAST, SOUTH, WEST, NORTH = range(4)
MAX_BATCH_TURNS = 1 << 17
"""An object with more turns is a batch by itself."""


class Turns(NamedTuple):
    """Sorted by owner, then by key. They include the points at which a neighbour changes."""

    keys: Ints
    arriving: Ints
    leaving: Ints
    pinned: Ints
    """Three edges meet here, or it lies on the map's border."""
    owners: Ints


class Objects(NamedTuple):
    turns: Turns
    labels: Ints
    confidence: Ints
    """Each one's mean, from 0 to 1, or NaN."""


def objects_in(strips: Iterator[Runs], extent: Window) -> Iterator[Objects]:
    """Yield the objects that end in each strip, in batches of at most `MAX_BATCH_TURNS` turns.

    Pixels join across edges, not across corners.
    """
    open_buffers: list[bytearray] = []
    """The packed turns of each unfinished object."""
    open_sums, last_row = np.zeros((2, 0)), np.zeros(0, int)
    for runs, above, corners in with_row_above(strips, extent):
        count, owners, carried = _owners(runs, above, corners, last_row, len(open_buffers))
        sums = np.stack([
            np.bincount(owners[above:], own[above:], count) + np.bincount(carried, old, count)
            for own, old in zip(runs[2:], open_sums, strict=True)
        ])  # fmt: skip
        labels = np.zeros(count, np.int16)
        labels[owners] = runs.labels
        lowest = owners[np.searchsorted(runs.starts, runs.starts[-1] - extent.width) :]
        is_traced, is_open = labels < UNTRACED, np.zeros(count, bool)
        is_open[lowest] = is_traced[lowest]
        open_sums, last_row = sums[:, is_open], np.where(is_open, is_open.cumsum() - 1, -1)[lowest]

        packed, turn_counts = _find_turns(runs.labels, corners, owners, count)
        is_buffered = is_open.copy()
        is_buffered[carried] = True
        buffers = _merge_buffers(open_buffers, carried)
        buffered, offsets = np.flatnonzero(is_buffered), np.append(0, turn_counts.cumsum())
        ranges = np.stack([buffered, offsets[buffered], offsets[buffered + 1]], 1)
        for owner, start, stop in ranges.tolist():
            buffers[owner] += packed.data[start:stop]
        open_buffers = [buffers.pop(owner) for owner in np.flatnonzero(is_open).tolist()]
        packed = packed[~is_buffered.repeat(turn_counts)]
        turn_counts[[*buffers]] = [len(buffer) // packed.itemsize for buffer in buffers.values()]

        finished = np.flatnonzero(is_traced & ~is_open)
        for start, stop in split_by_size(turn_counts[finished], MAX_BATCH_TURNS):
            batch = finished[start:stop]
            # Objects are numbered from the row above, so the buffered ones come first.
            parts = [_sort_buffer(buffers.pop(n)) for n in batch[is_buffered[batch]].tolist()]
            unbuffered_count = turn_counts[batch[len(parts) :]].sum()
            turns = _unpack_turns(
                np.concatenate([*parts, packed[:unbuffered_count]]), turn_counts[batch]
            )
            packed = packed[unbuffered_count:]
            summed, rated = sums[:, batch]
            yield Objects(turns, labels[batch], summed / np.where(rated > 0, 100 * rated, np.nan))


def _merge_buffers(buffers: list[bytearray], owners: Ints) -> defaultdict[int, bytearray]:
    """Join the `buffers` of each owner, by appending the shorter to the longer in place."""
    merged = defaultdict[int, bytearray](bytearray)
    for owner, buffer in zip(owners.tolist(), buffers, strict=True):
        if other := merged.get(owner):
            if len(other) > len(buffer):
                buffer, other = other, buffer
            buffer += other
        merged[owner] = buffer
    return merged


def _sort_buffer(buffer: bytearray) -> Ints:
    packed = np.frombuffer(buffer, np.int64)
    packed.sort()
    return packed


def _owners(
    runs: Runs, above: int, corners: Corners, last_row: Ints, opened: int
) -> tuple[int, Ints, Ints]:
    """Number the objects. Return how many, that of each run, and that of each open object."""
    upper, lower, nodes = corners.north_east, corners.south_east, len(runs.starts)
    label = runs.labels[lower]
    same, going_on = (
        (runs.labels[upper] == label) & (label < UNTRACED),
        np.flatnonzero(last_row >= 0),
    )
    count, owners = components(
        nodes + opened,
        np.concatenate([upper[same], going_on]),
        np.concatenate([lower[same], nodes + last_row[going_on]]),
    )
    return count, owners[:nodes], owners[nodes:]


def _table() -> tuple[Ints, Ints]:
    """For which of the four edges at a corner are boundaries, and a way out: the way in, or -1."""
    arriving, is_junction = np.full((16, 4), -1, np.int8), np.zeros(16, bool)
    for edges, leaving in np.ndindex(16, 4):
        is_junction[edges] = edges.bit_count() > 2
        if edges >> leaving & 1 and edges not in (0b0101, 0b1010):
            # It came along the next boundary clockwise, which keeps it close to its own pixels.
            came_by = next(
                way for way in np.arange(leaving + 1, leaving + 5) % 4 if edges >> way & 1
            )
            arriving[edges, leaving] = (came_by + 2) % 4
    return arriving, is_junction


_ARRIVING, _IS_JUNCTION = _table()


def _find_turns(
    labels: Ints, corners: Corners, owners: Ints, object_count: int
) -> tuple[Ints, Ints]:
    """Return a strip's turns, sorted by owner and then by key, and each owner's turn count.

    A turn is packed into an int64: its key, 2 bits `leaving`, 2 bits `arriving`, 1 bit `pinned`.
    """
    # For each way out, the run on its right. The one on its left comes before it.
    right = corners.south_east, corners.south_west, corners.north_west, corners.north_east
    around = [labels[runs] for runs in right]
    edges = sum((around[way] != around[way - 1]).view(np.uint8) << way for way in range(4))
    arriving = _ARRIVING.take(edges, axis=0)
    chosen = np.flatnonzero((arriving >= 0) & np.stack([own < UNTRACED for own in around], 1))
    turn_owners = owners[np.stack(right, 1).ravel()[chosen]]
    chosen = np.sort(turn_owners.astype(np.int64) << 32 | chosen) & 0xFFFFFFFF
    corner = chosen >> 2
    pinned = _IS_JUNCTION[edges] | (np.maximum.reduce(around) == OUTSIDE)
    flags = (chosen & 3).astype(np.int8) << 3 | arriving.ravel()[chosen] << 1 | pinned[corner]
    return corners.keys[corner] << 5 | flags, np.bincount(turn_owners, minlength=object_count)


def _unpack_turns(packed: Ints, turn_counts: Ints) -> Turns:
    flags = packed.astype(np.int8)
    owners = np.arange(len(turn_counts), dtype=np.int32).repeat(turn_counts)
    return Turns(packed >> 5, flags >> 1 & 3, flags >> 3 & 3, (flags & 1).view(bool), owners)
