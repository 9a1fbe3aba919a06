"""Giving each speck to its largest neighbour, so that none leaves a hole."""

from array import array
from collections.abc import Callable, Iterator

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from gigaseg.core.window import Window
from gigaseg.vector.runs import (
    NODATA,
    UNTRACED,
    Corners,
    Ints,
    Runs,
    components,
    concatenate_ranges,
    with_row_above,
)

MAX_BATCH_REGIONS = 1 << 16
"""How many regions pass their labels to their neighbors in one step."""


def sieved(
    strips: Callable[[], Iterator[Runs]],
    extent: Window,
    areas_at: Callable[[Ints], Ints],
    smallest: float,
) -> Iterator[Runs]:
    """Reads the map twice. `areas_at` gives the area of the pixels at runs' starts."""
    new_labels, first = _new_labels(strips(), extent, areas_at, smallest), 0
    for runs, above, corners in with_row_above(strips(), extent):
        if runs.starts[-1] > extent.height * (extent.width + 1):
            return
        count, pieces = _pieces(runs, corners)
        labels, strip = new_labels[first + pieces[above:]], runs.at(np.s_[above:])
        kept, first = labels == strip.labels, first + count
        yield Runs(strip.starts, labels, strip.confidence * kept, strip.rated * kept).merged()


def _pieces(runs: Runs, corners: Corners) -> tuple[int, Ints]:
    """The parts of regions that hang together within one strip."""
    same = runs.labels[corners.north_east] == runs.labels[corners.south_east]
    return components(len(runs.starts), corners.north_east[same], corners.south_east[same])


def _new_labels(
    strips: Iterator[Runs], extent: Window, areas_at: Callable[[Ints], Ints], smallest: float
) -> Ints:
    """Return the label that each piece is to have."""
    # An `array` grows in place and returns its memory when deleted, unlike a list of chunks.
    piece_sizes, piece_labels, touching, same = array("d"), array("h"), _Edges(), _Edges()
    earlier = np.zeros(0, np.int32)
    for runs, above, corners in with_row_above(strips, extent):
        count, pieces = _pieces(runs, corners)
        areas = runs.lengths() * areas_at(runs.starts)
        size, label = np.bincount(pieces[above:], areas[above:], count), np.zeros(count, np.int16)
        label[pieces] = runs.labels
        offset = len(piece_sizes)
        if len(earlier):
            same.extend(earlier[-above:], offset + pieces[:above])
        pairs = pieces[np.hstack([corners[2::2], corners[3:]])]
        pairs = pairs[:, (pairs[0] != pairs[1]) & (size[pairs].min(0) < smallest)]
        pairs = pairs[:, label[pairs].max(0) < NODATA]
        sources, targets = _build_adjacency(pairs[0], pairs[1], count).tocoo().coords
        touching.extend(offset + sources, offset + targets)
        piece_sizes.frombytes(size.tobytes())
        piece_labels.frombytes(label.tobytes())
        earlier = offset + pieces

    count, regions = components(len(piece_sizes), *same.get_endpoints())
    size, label = np.zeros(count), np.zeros(count, np.int16)
    np.add.at(size, regions, piece_sizes)
    label[regions] = piece_labels
    del piece_sizes, piece_labels, same
    touching.renumber_nodes(regions)
    adjacency = _build_adjacency(*touching.get_endpoints(), count)
    del touching
    _propagate_labels(label, size, (size >= smallest) | (label >= NODATA), adjacency)
    return label[regions]


class _Edges:
    """A growable list of a graph's edges, in 8 bytes each."""

    def __init__(self) -> None:
        self._sources, self._targets = array("i"), array("i")

    def extend(self, sources: Ints, targets: Ints) -> None:
        self._sources.frombytes(sources.astype(np.int32).tobytes())
        self._targets.frombytes(targets.astype(np.int32).tobytes())

    def get_endpoints(self) -> tuple[Ints, Ints]:
        """Return views of the sources and the targets."""
        return np.asarray(self._sources), np.asarray(self._targets)

    def renumber_nodes(self, new_indices: Ints) -> None:
        for nodes in self.get_endpoints():
            nodes[:] = new_indices[nodes]


def _build_adjacency(sources: Ints, targets: Ints, node_count: int) -> csr_array:
    """Build the matrix of a directed graph, without duplicate edges."""
    return csr_array((np.ones(len(sources), bool), (sources, targets)), (node_count, node_count))


def _propagate_labels(
    labels: Ints, sizes: Ints, is_final: NDArray[np.bool_], adjacency: csr_array
) -> None:
    """Relabel regions in place, breadth first from those that are final.

    A region takes the label and size of its largest neighbor in the previous level of the search.
    A region that the search does not reach becomes UNTRACED.
    """
    directions = adjacency.T.tocsr(), adjacency
    frontier = np.flatnonzero(is_final)
    while len(frontier):
        frontier = frontier[np.lexsort((frontier, -sizes[frontier]))]
        reached = []
        for start in range(0, len(frontier), MAX_BATCH_REGIONS):
            batch = frontier[start : start + MAX_BATCH_REGIONS]
            edges = np.hstack([_get_edges(direction, batch) for direction in directions])
            sources, targets = edges[:, ~is_final[edges[1]]]
            order = np.argsort(-sizes[sources], kind="stable")
            targets, first_indices = np.unique(targets[order], return_index=True)
            sources = sources[order[first_indices]]
            labels[targets], sizes[targets] = labels[sources], sizes[sources]
            is_final[targets] = True
            reached.append(targets)
        frontier = np.concatenate(reached)
    labels[~is_final] = UNTRACED


def _get_edges(adjacency: csr_array, sources: Ints) -> Ints:
    """Return the edges that start at `sources`, shape (2, edge_count)."""
    starts = adjacency.indptr[sources]
    counts = adjacency.indptr[sources + 1] - starts
    return np.stack([sources.repeat(counts), adjacency.indices[concatenate_ranges(starts, counts)]])
