"""The work on one block, which is the same in this process and on a cluster's worker."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gigaseg.core.classes import IGNORE, Planes
from gigaseg.core.spec import PredictionSpec
from gigaseg.core.window import Window
from gigaseg.inference.blocks import Block
from gigaseg.inference.views import Extras, block_planes
from gigaseg.raster.reduction import View, read_reduced
from gigaseg.raster.sampling import Samples, sample_of
from gigaseg.raster.source import Patch, Source, Validity
from gigaseg.raster.surroundings import NO_REGIONS, Regions, Surroundings, surroundings_of
from gigaseg.runtimes.runtime import Runtime

OUTPUT_TILE = 2048
Wanted = Callable[[Window], Validity]
"""Marks the pixels that need a label. The others still serve as context."""


class Seen(NamedTuple):
    patch: Patch
    around: Surroundings | None
    valid: Validity | None
    """Of the core."""


@dataclass(frozen=True)
class BlockJob:
    """A block's labels depend on this, the model and the block, and on nothing else."""

    source: Source
    spec: PredictionSpec
    view: View
    wanted: Wanted | None
    extras: Extras

    def core_of(self, block: Block) -> Window:
        """In the pixels that `label` gives."""
        return block.reduced(self.view.reduction).core

    def wants(self, block: Block) -> bool:
        return not self.wanted or any(self.wanted(tile).any() for tile in self._tiles(block.core))

    def read(self, block: Block, known: Regions = NO_REGIONS) -> Seen | None:
        """Return None if the block has nothing to label."""
        if not self.wants(block):
            return None
        reduction = self.view.reduction
        patch, small = read_reduced(self.source, block.window, reduction), block.reduced(reduction)
        valid = patch.crop(small.core.relative_to(small.window)).valid
        if valid is not None and not valid.any():
            return None
        around = surroundings_of(self.source, block.window, reduction, self.spec, known)
        return Seen(patch, around, valid)

    def sample(self, seen: Seen) -> Samples:
        return sample_of(seen.patch, self.source.nodata, self.spec.bands)

    def label(self, runtime: Runtime, block: Block, seen: Seen) -> Planes:
        small, scale = block.reduced(self.view.reduction), self.view.scale
        planes = block_planes(
            runtime, seen.patch, seen.around, small, scale, self.spec, self.extras
        )
        if seen.valid is not None:
            np.copyto(planes, np.uint8(IGNORE), where=~seen.valid)
        return planes

    def at_full_size(self, core: Window, planes: Planes | None) -> Iterator[tuple[Window, Planes]]:
        factor, gap = self.view.reduction, np.uint8(IGNORE)
        for tile in self._tiles(core) if factor > 1 else [core]:
            where = tile.relative_to(core).reduced(factor).slices
            if planes is None or (part := planes[:, *where])[0].min() == IGNORE:
                yield tile, np.broadcast_to(gap, (self._planes, tile.height, tile.width))
                continue
            if factor > 1:
                part = part.repeat(factor, 2).repeat(factor, 1)[:, : tile.height, : tile.width]
                if (valid := self.source.validity(tile)) is not None:
                    np.copyto(part, gap, where=~valid)
            if self.wanted:
                np.copyto(part, gap, where=~self.wanted(tile))
            yield tile, part

    @property
    def _planes(self) -> int:
        return self.extras.planes(len(self.spec.classes))

    def _tiles(self, core: Window) -> Iterator[Window]:
        cells = OUTPUT_TILE // (1 + self._planes // 32) // self.view.reduction
        side = max(cells, 1) * self.view.reduction
        return core.tiles(side, side)
