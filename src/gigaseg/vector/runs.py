"""A map as runs of equal labels, a strip of whole rows at a time."""

from collections.abc import Callable, Iterator
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from gigaseg.core.background import map_ahead
from gigaseg.core.classes import Planes
from gigaseg.core.window import Window

Ints = NDArray[Any]
UNTRACED, NODATA, OUTSIDE = 256, 257, 258
"""Labels besides the classes' indices."""
STRIP_ROWS, TILE_COLUMNS = 512, 8192
"""The size of a window that is read. A column within it must fit in uint16."""
MAX_STRIP_RUNS = 1 << 18
"""Rows with more runs are split into several strips, of at least one row each."""


class Runs(NamedTuple):
    """Each row ends in one more pixel, which is OUTSIDE. A run lasts until the next starts."""

    starts: Ints
    """Row times the stride, plus column."""
    labels: Ints
    confidence: Ints
    """Summed over the pixels that are `rated`."""
    rated: Ints

    def at(self, index: Any) -> Runs:
        return Runs(*(part[index] for part in self))

    def lengths(self) -> Ints:
        return np.diff(self.starts, append=self.starts[-1] + 1)

    def merged(self) -> Runs:
        first = np.flatnonzero(changes(self.labels))
        if len(first) == len(self.labels):
            return self
        sums = (np.add.reduceat(part, first) for part in self[2:])
        return Runs(self.starts[first], self.labels[first], *sums)


class Corners(NamedTuple):
    """The corners of pixels at which a run starts, above or below, and the four runs there."""

    keys: Ints
    north_west: Ints
    north_east: Ints
    south_west: Ints
    south_east: Ints


def changes(values: Ints) -> NDArray[np.bool_]:
    marks = np.ones(len(values), bool)
    np.not_equal(values[1:], values[:-1], out=marks[1:])
    return marks


def joined(*parts: Runs) -> Runs:
    return Runs(*map(np.concatenate, zip(*parts, strict=True)))


def unrated(starts: Ints, label: int) -> Runs:
    zeros = np.zeros(len(starts), np.int64)
    return Runs(starts, np.full(len(starts), label, np.int16), zeros, zeros)


def split_by_size(sizes: Ints, max_size: int) -> Iterator[tuple[int, int]]:
    """Yield index ranges whose `sizes` sum to at most `max_size`, or that hold a single item."""
    offsets, start = np.append(0, np.cumsum(sizes)), 0
    while start < len(sizes):
        stop = int(np.searchsorted(offsets, offsets[start] + max_size, "right")) - 1
        stop = max(stop, start + 1)
        yield start, stop
        start = stop


def concatenate_ranges(starts: Ints, counts: Ints) -> Ints:
    """Concatenate `arange(start, start + count)` for each start and count."""
    return np.asarray(
        np.arange(counts.sum()) + (starts - np.cumsum(counts) + counts).repeat(counts)
    )


class _EncodedWindow(NamedTuple):
    """A window's runs in 3 bytes each, or 7 with confidence."""

    window: Window
    row_offsets: Ints
    """The index of each row's first run, and then the run count."""
    columns: Ints
    labels: Ints
    confidence: Ints | None

    def decode_rows(self, start: int, stop: int, stride: int, lookup: Ints) -> Runs:
        """Expand the rows from `start` to `stop`, which are relative to the window."""
        offsets = self.row_offsets[start : stop + 1]
        selection = np.s_[offsets[0] : offsets[-1]]
        row_starts = (self.window.row + np.arange(start, stop)) * stride + self.window.column
        starts = row_starts.repeat(np.diff(offsets)) + self.columns[selection]
        runs = unrated(starts, 0)._replace(labels=lookup[self.labels[selection]])
        if self.confidence is None:
            return runs
        ends = np.roll(starts, -1)
        ends[offsets[1:] - offsets[0] - 1] = row_starts + self.window.width
        return runs._replace(confidence=self.confidence[selection], rated=ends - starts)


def strips_of(read: Callable[[Window], Planes], extent: Window, lookup: Ints) -> Iterator[Runs]:
    """`read` gives labels and perhaps confidence. `lookup` turns those labels into runs'."""

    def encode_rows(rows: Window) -> list[_EncodedWindow]:
        return [_encode_window(read, window) for window in rows.tiles(STRIP_ROWS, TILE_COLUMNS)]

    stride = extent.width + 1
    for windows in map_ahead(encode_rows, extent.tiles(STRIP_ROWS, extent.width)):
        row_run_counts = np.diff(np.sum([encoded.row_offsets for encoded in windows], axis=0))
        for start, stop in split_by_size(row_run_counts, MAX_STRIP_RUNS):
            rows = windows[0].window.row + np.arange(start, stop)
            strip = joined(
                unrated(rows * stride + extent.width, OUTSIDE),
                *(encoded.decode_rows(start, stop, stride, lookup) for encoded in windows),
            )
            strip = strip.at(np.argsort(strip.starts, kind="stable")).merged()
            yield strip
        # Release these before `map_ahead` starts to read further rows.
        windows.clear()


def _encode_window(read: Callable[[Window], Planes], window: Window) -> _EncodedWindow:
    labels, *confidence = (plane.ravel() for plane in read(window))
    is_start = changes(labels)
    is_start[:: window.width] = True
    starts = np.flatnonzero(is_start)
    row_starts = np.arange(window.height + 1) * window.width
    row_offsets = np.searchsorted(starts, row_starts)
    columns = (starts - row_starts[:-1].repeat(np.diff(row_offsets))).astype(np.uint16)
    sums = np.add.reduceat(confidence[0], starts, dtype=np.int32) if confidence else None
    return _EncodedWindow(window, row_offsets, columns, labels[starts], sums)


def with_row_above(strips: Iterator[Runs], extent: Window) -> Iterator[tuple[Runs, int, Corners]]:
    """Yield each strip after the row above it, how many runs that row has, and their corners.

    The first has a row of OUTSIDE above it, and one more such row is the last strip.
    """
    stride = extent.width + 1

    def outside(row: int) -> Runs:
        return unrated(row * stride + np.array([0, extent.width]), OUTSIDE)

    above = outside(-1)
    for strip in chain(strips, [outside(extent.height)]):
        runs = joined(above, strip)
        yield runs, len(above.starts), _corners(runs.starts, len(above.starts), stride)
        above = strip.at(np.s_[np.searchsorted(strip.starts, strip.starts[-1] - extent.width) :])


def _corners(starts: Ints, above: int, stride: int) -> Corners:
    upper = starts[: np.searchsorted(starts, starts[-1] - stride, "right")]
    # The lowest bit tells the two rows apart, so that one merge counts the runs of both.
    tagged = np.sort(np.concatenate([2 * (upper + stride), 2 * starts[above:] + 1]), kind="stable")
    keys = tagged >> 1
    last = np.flatnonzero(np.roll(changes(keys), -1))
    lower_so_far = np.cumsum(tagged & 1)[last]
    north, south = last - lower_so_far, above - 1 + lower_so_far
    # A row's last corner is the end of both its runs, so the runs to the west are the last seen.
    north_west, south_west = np.roll(north, 1), np.roll(south, 1)
    north_west[0] = south_west[0] = above - 1
    return Corners(keys[last], north_west, north, south_west, south)


def components(count: int, one: Ints, other: Ints) -> tuple[int, Ints]:
    """Number the connected parts of a graph, in the order of their first nodes."""
    links = coo_array((np.ones(len(one)), (one, other)), shape=(count, count))
    found, owners = connected_components(links, directed=False)
    return int(found), owners
