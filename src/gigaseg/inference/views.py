"""Sliding, multi-scale and flip testing: several views of a block, their probabilities averaged."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from gigaseg.core.classes import Planes
from gigaseg.core.spec import PredictionSpec
from gigaseg.core.testing import Testing
from gigaseg.core.window import Window
from gigaseg.inference.blocks import Block
from gigaseg.raster.scale import Scale
from gigaseg.raster.source import Patch
from gigaseg.raster.surroundings import Surroundings
from gigaseg.runtimes.runtime import Runtime, best_class
from gigaseg.runtimes.score_cells import Floats


class Extras(NamedTuple):
    """The planes that follow the labels, in this order."""

    confidence: bool = False
    """The probability of each pixel's label."""
    probabilities: bool = False

    def planes(self, classes: int) -> int:
        return 1 + self.confidence + self.probabilities * classes


NO_EXTRAS = Extras()


def block_planes(
    runtime: Runtime,
    patch: Patch,
    around: Surroundings | None,
    block: Block,
    scale: Scale,
    spec: PredictionSpec,
    extras: Extras,
) -> Planes:
    """Label a block's core from `patch`, the pixels of its window."""
    test, core = spec.test, block.core.relative_to(block.window)
    if test.mode == "sliding" or len(test.scales) > 1 or test.flip:
        mean = _averaged(runtime, patch, around, block, scale, spec)
        strips = ((s, mean[:, *s.relative_to(core).slices]) for s in core.tiles(64, core.width))
    elif any(extras) or test.threshold is not None:
        strips = (s for s in runtime.probabilities(patch, core, scale.times(*test.scales), around))
    else:
        return runtime.labels(patch, core, scale.times(*test.scales), around)[None]
    planes = np.empty((extras.planes(len(spec.classes)), core.height, core.width), np.uint8)
    for strip, probabilities in strips:
        _decide(probabilities, spec, extras, planes[:, *strip.relative_to(core).slices])
    return planes


def _decide(probabilities: Floats, spec: PredictionSpec, extras: Extras, out: Planes) -> None:
    if (threshold := spec.test.threshold) is None:
        out[0] = best_class(probabilities)
    elif spec.classes.background == 1:
        out[0] = probabilities[0] < threshold
    else:
        out[0] = probabilities[1] >= threshold
    if extras.confidence:
        own = probabilities.max(0) if threshold is None else np.choose(out[0], probabilities)
        out[1] = own * 100 + 0.5
    if extras.probabilities:
        out[1 + extras.confidence :] = probabilities * 100 + 0.5


def _averaged(
    runtime: Runtime,
    patch: Patch,
    around: Surroundings | None,
    block: Block,
    scale: Scale,
    spec: PredictionSpec,
) -> Floats:
    core, test = block.core, spec.test
    total = np.zeros((len(spec.classes), core.height, core.width), np.float32)
    for resized in map(scale.times, test.scales):
        windows = list(_sliding(block, resized, test)) if test.mode == "sliding" else [block.window]
        weights = np.zeros(total.shape[1:], np.float32)
        for window in windows:
            shared = core.clipped_to(window)
            weights[shared.relative_to(core).slices] += _weight(
                shared.relative_to(window), window, test
            )
        weights *= len(test.scales) * (1 + test.flip)
        for window in windows:
            part = window.relative_to(block.window)
            seen = patch.crop(part), around and around.of_part(part)
            wanted = core.clipped_to(window).relative_to(window)
            for strip, probabilities in _views(runtime, *seen, wanted, resized, test.flip):
                where = strip.relative_to(core.relative_to(window)).slices
                total[:, *where] += probabilities * (_weight(strip, window, test) / weights[where])
    return total


def _weight(part: Window, window: Window, test: Testing) -> Floats:
    """A Gaussian trusts a window's middle, where the network saw most."""
    if test.blend == "mean":
        return np.ones((1, 1), np.float32)
    down, across = (
        np.exp(-32 * ((np.arange(span.start, span.stop, dtype=np.float32) + 0.5) / side - 0.5) ** 2)
        for span, side in zip(part.slices, (window.height, window.width), strict=True)
    )
    return np.outer(down, across)


def _views(
    runtime: Runtime,
    patch: Patch,
    around: Surroundings | None,
    wanted: Window,
    scale: Scale,
    flip: bool,
) -> Iterator[tuple[Window, Floats]]:
    yield from runtime.probabilities(patch, wanted, scale, around)
    if flip:
        width = patch.pixels.shape[2]
        for strip, mirrored in runtime.probabilities(
            patch.mirrored(), wanted.mirrored(width), scale, around and around.mirrored(width)
        ):
            yield strip.mirrored(width), mirrored[..., ::-1]


def _sliding(block: Block, scale: Scale, test: Testing) -> Iterator[Window]:
    """Yield those of the area's sliding windows that touch the core. The last lie flush."""
    area, core = block.area, block.core.relative_to(block.area)
    height, width = scale.covered_by(*test.window)

    def starts(length: int, side: int, low: int, high: int) -> list[int]:
        last, stride = max(length - side, 0), max(round(side * (1 - test.overlap)), 1)
        first = max((low - side) // stride + 1, 0) * stride
        return [*range(first, min(high, last), stride), *[last] * (last < high)]

    for row in starts(area.height, height, core.row, core.bottom):
        for column in starts(area.width, width, core.column, core.right):
            yield Window(area.row + row, area.column + column, height, width).clipped_to(area)
