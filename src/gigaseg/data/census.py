"""One pass over the labels: it checks every one, counts them, and samples where they lie."""

from collections.abc import Sequence

import numpy as np

from gigaseg.core.background import map_ahead
from gigaseg.core.classes import IGNORE, Labels
from gigaseg.core.errors import Problems
from gigaseg.core.reporter import Reporter
from gigaseg.core.window import Window
from gigaseg.data.scene import Scene
from gigaseg.metrics.counts import Tally, runs

TILE = 1024
POINTS, FEWEST_POINTS_PER_CLASS = 1 << 18, 4096
LARGEST_CHECKED_FOR_GAPS = 1 << 28
"""A larger raster is not read for its nodata. Crops that fall on some are drawn again."""


class _Sample:
    """An even sample of one class: each pixel holds a random ticket, and the lowest are kept."""

    def __init__(self, size: int, random: np.random.Generator) -> None:
        self.size, self.random, self.highest = size, random, 1.0
        self._drawn, self._count = [np.empty((0, 4))], 0

    def add(self, image: int, tile: Window, starts: Tally, lengths: Tally) -> None:
        ends = np.cumsum(lengths)
        self.highest = min(self.highest, self.size / ends[-1])
        count = self.random.binomial(ends[-1], self.highest)
        picks = self.random.choice(ends[-1], count, replace=False, shuffle=False)
        run = np.searchsorted(ends, picks, side="right")
        rows, columns = np.divmod(starts[run] + lengths[run] - (ends[run] - picks), tile.width)
        tickets = self.highest * self.random.random(count)
        place = (np.full(count, image), rows + tile.row, columns + tile.column)
        self._drawn.append(np.column_stack([*place, tickets]))
        self._count += count
        if self._count > 2 * self.size:
            self.points()

    def points(self) -> Tally:
        drawn = np.concatenate(self._drawn)
        if len(drawn) > self.size:
            self.highest = min(self.highest, np.partition(drawn[:, 3], self.size)[self.size])
        drawn = drawn[drawn[:, 3] < self.highest]
        self._drawn, self._count = [drawn], len(drawn)
        return drawn[:, :3].astype(np.int64)


class Census:
    """`train` is measured. `val` is only counted and checked, so that it cannot stop a run."""

    def __init__(
        self, train: Sequence[Scene], val: Sequence[Scene], reporter: Reporter, problems: Problems
    ) -> None:
        self.classes = classes = len(train[0].classes)
        self._images = {image: n for n, image in enumerate(dict.fromkeys(s.image for s in train))}
        random, size = np.random.default_rng(0), max(POINTS // classes, FEWEST_POINTS_PER_CLASS)
        self._samples = [_Sample(size, random) for _ in range(classes)]
        self._runs = np.zeros(IGNORE + 1, np.int64)
        counts = np.zeros((2, IGNORE + 1), np.int64)

        failed: set[Scene] = set()
        for_val, done = set(val), 0
        total = sum(scene.area.area for scene in (*train, *val))

        def read(at: tuple[Scene, Window]) -> tuple[Scene, Window, Labels | None]:
            scene, tile = at
            if scene not in failed:
                with problems.caught():
                    quick = (
                        len(scene.image.levels) > 1 or scene.area.area <= LARGEST_CHECKED_FOR_GAPS
                    )
                    return scene, tile, scene.labels(tile) if quick else scene.drawn(tile)
                failed.add(scene)
            return scene, tile, None

        tiles = ((s, tile) for s in (*train, *val) for tile in s.area.tiles(TILE, TILE))
        for scene, tile, labels in map_ahead(read, tiles, workers=2):
            if labels is not None:
                run_labels, lengths = runs(labels)
                counts[int(scene in for_val)] += np.bincount(
                    run_labels, lengths, IGNORE + 1
                ).astype(int)
                if scene not in for_val:
                    self._measure(self._images[scene.image], tile, labels, run_labels, lengths)
            done += tile.area
            reporter.progress("Reading labels", done / total)

        self.pixels, self.val_pixels = counts[:, :classes]
        self.ignored_share = float(counts[:, IGNORE].sum() / max(int(counts.sum()), 1))
        self.runs = self._runs[:classes]
        sampled = [sample.points() for sample in self._samples]
        self.weights = self.pixels / np.maximum([len(points) for points in sampled], 1)
        """Per class, the pixels that one point stands for."""
        points = np.concatenate([np.insert(p, 3, index, axis=1) for index, p in enumerate(sampled)])
        self._points = points[np.argsort(points[:, 0], kind="stable")]
        self._firsts = np.searchsorted(self._points[:, 0], np.arange(len(self._images) + 1))

    def points_in(self, scene: Scene) -> Tally:
        """Return rows of row, column and class."""
        index, area = self._images[scene.image], scene.area
        points = self._points[self._firsts[index] : self._firsts[index + 1], 1:]
        return np.asarray(points[inside(points, area)])

    def counts(self, points: Tally) -> np.ndarray:
        """Estimate each class's pixels from some of the points."""
        return np.asarray(np.bincount(points[:, 2], minlength=self.classes) * self.weights)

    def _measure(
        self, image: int, tile: Window, labels: Labels, run_labels: Labels, lengths: Tally
    ) -> None:
        for edge in (labels[:, 0], labels[0]):
            self._runs += np.bincount(edge, minlength=IGNORE + 1)
        if len(run_labels) > 1:
            for after, before in ((labels[:, 1:], labels[:, :-1]), (labels[1:], labels[:-1])):
                self._runs += np.bincount(after[after != before], minlength=IGNORE + 1)
        starts = np.cumsum(lengths) - lengths
        for index in np.flatnonzero(np.bincount(run_labels)[:IGNORE]):
            mine = run_labels == index
            self._samples[index].add(image, tile, starts[mine], lengths[mine])


def inside(points: Tally, window: Window) -> np.ndarray:
    rows, columns = points[:, 0], points[:, 1]
    down = (rows >= window.row) & (rows < window.bottom)
    return np.asarray(down & (columns >= window.column) & (columns < window.right))
