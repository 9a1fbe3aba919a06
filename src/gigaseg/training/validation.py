"""Scoring a network while it trains, at a bounded share of the run's cost."""

import random
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import astuple
from itertools import chain, groupby, islice
from typing import NamedTuple

import numpy as np

from gigaseg.core.classes import IGNORE
from gigaseg.core.spec import ModelSpec
from gigaseg.core.window import Window
from gigaseg.data.scene import Scene
from gigaseg.inference.blocks import Block, Grid
from gigaseg.inference.predictor import Predictor
from gigaseg.metrics.counts import Counts, runs
from gigaseg.metrics.speckle import count_isolated_pixels
from gigaseg.raster.reduction import view_of
from gigaseg.runtimes.runtime import Runtime
from gigaseg.training.team import ALONE, Team

SAMPLE_STEP = 512
"""A sample is made of small blocks, in the network's pixels, so that it spreads widely."""
FEWEST_PIXELS = 4 * SAMPLE_STEP**2
CROP, WORST_CROPS, CROPS_AN_IMAGE = 256, 6, 2
LOOKED_THROUGH, BLOCKS_PER_CLASS = 1 << 26, 2
"""So many pixels of labels are searched for the classes that a sample lacks."""


class Mistake(NamedTuple):
    wrong: int
    """Pixels."""
    image: str
    window: tuple[int, int, int, int]


class ValidationCounts(NamedTuple):
    counts: Counts
    worst_crops: list[Mistake]
    isolated_per_mpx: float
    """Predicted pixels whose label differs from all four neighbors, per million."""


class Validator:
    """Scores all of the val data if `allowed` network pixels cover it, else a fixed sample.

    It looks at one scale, with no flip.
    """

    def __init__(self, scenes: Sequence[Scene], spec: ModelSpec, allowed: float) -> None:
        self.spec = spec.tested(scales=(1,), flip=False)
        self.views = {scene: view_of(scene.image, self.spec) for scene in scenes}
        allowed = max(allowed, FEWEST_PIXELS)
        if sum(self._cost(scene, scene.area.area) for scene in scenes) <= allowed:
            self.blocks = {scene: self._blocks(scene) for scene in scenes}
        else:
            self.blocks = self._sample(scenes, allowed)
        scored = sum(block.core.area for blocks in self.blocks.values() for block in blocks)
        self.share = scored / sum(scene.area.area for scene in scenes)

    def count(self, runtime: Runtime, team: Team = ALONE) -> ValidationCounts:
        """The team shares the blocks out, so each counts once."""
        predictor, counts = Predictor(runtime, self.spec), Counts.empty(len(self.spec.classes))
        dealt = [(scene, block) for scene, blocks in self.blocks.items() for block in blocks]
        mistakes: list[Mistake] = []
        isolated_count = pixel_count = 0
        for scene, own in groupby(team.share(dealt), key=lambda pair: pair[0]):
            blocks = [block for _, block in own]
            for core, planes in predictor.planes(scene.image, blocks, scene.is_drawn):
                counts.add_pixels(truth := scene.labels(core), planes[0])
                mistakes += self._mistakes(scene, core, (truth != planes[0]) & (truth != IGNORE))
                isolated_count += count_isolated_pixels(planes[0])
                pixel_count += int(np.count_nonzero(planes[0] != IGNORE))
        total, found = Counts.empty(len(self.spec.classes)), []
        for theirs, their_mistakes in team.gathered((counts, mistakes)):
            total.add(theirs)
            found += their_mistakes
        isolated_count, pixel_count = np.sum(
            team.gathered((isolated_count, pixel_count)), 0
        ).tolist()
        return ValidationCounts(total, _worst(found), 1e6 * isolated_count / max(pixel_count, 1))

    def _mistakes(self, scene: Scene, core: Window, wrong: np.ndarray) -> Iterator[Mistake]:
        reduction, scale = self.views[scene]
        for crop in core.tiles(*(n * reduction for n in scale.covered_by(CROP, CROP))):
            if pixels := int(np.count_nonzero(wrong[crop.relative_to(core).slices])):
                yield Mistake(pixels, scene.name.as_posix(), astuple(crop))

    def _cost(self, scene: Scene, pixels: int) -> float:
        reduction, scale = self.views[scene]
        return pixels * scale.down * scale.across / reduction**2

    def _blocks(self, scene: Scene, step: int | None = None) -> list[Block]:
        return list(Grid.of(self.spec, self.views[scene], scene.area, step).blocks(scene.area))

    def _sample(self, scenes: Sequence[Scene], allowed: float) -> dict[Scene, list[Block]]:
        candidates = [(s, block) for s in scenes for block in self._blocks(s, SAMPLE_STEP)]
        random.Random(0).shuffle(candidates)
        held = ((scene, block, _classes_in(scene, block)) for scene, block in candidates)
        labelled = (candidate for candidate in held if candidate[2])
        first = [
            *islice(labelled, LOOKED_THROUGH // max(block.core.area for _, block in candidates))
        ]
        # A sample that lacks a class would favour a model that never predicts it.
        seen: Counter[int] = Counter()
        chosen: dict[Scene, list[Block]] = defaultdict(list)
        for index, (scene, block, classes) in enumerate(chain(first, labelled)):
            if allowed <= 0 and index >= len(first):
                break
            if allowed > 0 or min(seen[label] for label in classes) < BLOCKS_PER_CLASS:
                chosen[scene].append(block)
                seen.update(classes)
                allowed -= self._cost(scene, block.window.area)
        return chosen


def _worst(mistakes: list[Mistake]) -> list[Mistake]:
    """Images take turns, so that one bad mask does not fill the list."""
    turns: Counter[str] = Counter()
    ranked = []
    for mistake in sorted(mistakes, reverse=True):
        ranked.append((turns[mistake.image] // CROPS_AN_IMAGE, mistake))
        turns[mistake.image] += 1
    return sorted(
        (m for _, m in sorted(ranked, key=lambda pair: pair[0])[:WORST_CROPS]), reverse=True
    )


def _classes_in(scene: Scene, block: Block) -> set[int]:
    found = (runs(scene.labels(tile))[0] for tile in block.core.tiles(2048, 2048))
    return {label for labels in found for label in np.unique(labels).tolist()} - {IGNORE}
