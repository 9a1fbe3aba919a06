"""Choosing val data where the user gave none: whole scenes if there are enough, else blocks."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from gigaseg.core.errors import GigasegError, some_of
from gigaseg.core.reporter import Reporter
from gigaseg.core.window import Window
from gigaseg.data.census import Census, inside
from gigaseg.data.overlaps import Frames, find_leaks, without_leaks
from gigaseg.data.scene import Scene
from gigaseg.metrics.counts import Tally
from gigaseg.raster.ground import applied, outline, window_around

HELD_OUT = 0.2
FEWEST_UNITS = 5
SMALLEST_BLOCK, MOST_BLOCKS_A_SIDE = 256, 5
SMALLEST_PARTED = 64
TRIES = 300


def hold_out(
    scenes: Sequence[Scene], frames: Frames, census: Census, reporter: Reporter
) -> tuple[list[Scene], list[Scene]]:
    groups = defaultdict(list)
    for scene in scenes:
        groups[frames[scene.image].group].append(scene)
    units: list[tuple[list[Scene], Window | None]] = []
    counts = []
    for members in groups.values():
        points = np.concatenate([_in_frame(census.points_in(s), s, frames) for s in members])
        whole = census.counts(points)
        if len(points) and (len(groups) < FEWEST_UNITS or whole.sum() > census.pixels.sum() / 2):
            corners = [outline(frames[s.image].out_of(s.area), steps=1) for s in members]
            extent, weights = window_around(np.concatenate(corners)), census.weights[points[:, 2]]
            for block in _parted(_blocks(extent, points, weights), points):
                units.append((members, block))
                counts.append(census.counts(points[inside(points, block)]))
        else:
            units.append((members, None))
            counts.append(whole)
    if sum(count.any() for count in counts) < 2:
        raise GigasegError(
            f"{scenes[0].image.name} has too few labels to hold some out. Add some, or pass --val."
        )

    val = []
    for members, held in (units[index] for index in _choose(np.array(counts))):
        for scene in members:
            area = frames[scene.image].into(held).clipped_to(scene.area) if held else scene.area
            val += [replace(scene, area=area)] if area.area else []
    names = list(dict.fromkeys(scene.name for scene in val))
    blocks = any(scene.area != scene.image.extent for scene in val)
    reporter.note(f"No val data was given: holding out {'blocks of ' * blocks}{some_of(names)}.")
    return without_leaks(scenes, find_leaks(scenes, val, frames)), val


def _in_frame(points: Tally, scene: Scene, frames: Frames) -> Tally:
    moved = applied(frames[scene.image].to_group, np.add(points[:, 1::-1], 0.5, dtype=float))
    return np.column_stack([np.floor(moved[:, ::-1]).astype(np.int64), points[:, 2]])


def _blocks(extent: Window, points: Tally, weights: NDArray[np.float64]) -> Iterator[Window]:
    """Cut where the labels lie, so that a corner that alone was labelled is shared out too."""
    height, width = np.ptp(points[:, :2], axis=0)
    counts = (int(np.clip(n // SMALLEST_BLOCK, 1, MOST_BLOCKS_A_SIDE)) for n in (height, width))
    down, across = (np.arange(1, count) / count for count in counts)
    if (len(down) + 1) * (len(across) + 1) < FEWEST_UNITS:
        # A small image gives up one end, and stays in one piece.
        ends, uncut = np.array([HELD_OUT, 1 - HELD_OUT]), np.empty(0)
        down, across = (uncut, ends) if width >= height else (ends, uncut)

    def cuts(at: Tally, odds: NDArray[np.float64], shares: NDArray[np.float64]) -> list[int]:
        if not len(at):
            return []
        return [*map(int, np.quantile(at, shares, method="inverted_cdf", weights=odds))]

    rows = {extent.row, *cuts(points[:, 0], weights, down), extent.bottom}
    for top, bottom in pairwise(sorted(rows)):
        band = (points[:, 0] >= top) & (points[:, 0] < bottom)
        columns = {extent.column, *cuts(points[band, 1], weights[band], across), extent.right}
        for left, right in pairwise(sorted(columns)):
            yield Window(top, left, bottom - top, right - left)


def _parted(blocks: Iterator[Window], points: Tally) -> list[Window]:
    """Halve a block that holds all of a class, so that both sides can have some."""
    parts = list(blocks)
    for index in np.unique(points[:, 2]):
        own = points[points[:, 2] == index, :2]
        home = next((block for block in parts if inside(own, block).all()), None)
        (height, width), (row, column) = np.ptp(own, axis=0), (own.min(0) + own.max(0)) // 2
        if home and max(height, width) >= SMALLEST_PARTED:
            if height > width:
                first = replace(home, height=int(row) - home.row)
            else:
                first = replace(home, width=int(column) - home.column)
            parts.remove(home)
            parts += [first, *home.without(first)]
    return parts


def _choose(counts: NDArray[np.float64]) -> list[int]:
    """Seek a fifth of each class. First keep every class in training, and then get it into val."""
    # Not the run's seed: runs with different seeds should be scored on the same ground.
    random = np.random.default_rng(0)
    labelled = np.flatnonzero(counts.any(1))
    sizes, shares = counts.sum(1) / counts.sum(), counts[:, counts.any(0)]
    shares = shares / shares.sum(0)

    def cost(held: Tally) -> float:
        share = shares[held].sum(0)
        spread = np.abs(share - HELD_OUT).mean() + abs(sizes[held].sum() - HELD_OUT)
        return float(1000 * (share > 1 - 1e-9).sum() + (share == 0).sum() + spread)

    tries = []
    for order in (random.permutation(labelled) for _ in range(TRIES)):
        below = int(np.searchsorted(np.cumsum(sizes[order]), HELD_OUT))
        tries += [order[: min(max(below + extra, 1), len(order) - 1)] for extra in range(3)]
    return sorted(min(tries, key=cost).tolist())
