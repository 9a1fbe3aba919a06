"""An image with its labels."""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from gigaseg.core.classes import IGNORE, ClassTable, Labels
from gigaseg.core.window import Window
from gigaseg.data.labels import LabelSource
from gigaseg.raster.reduction import read_reduced
from gigaseg.raster.source import Patch, Source, Validity

TILE = 2048


@dataclass(frozen=True, eq=False)
class Scene:
    name: Path
    """The image's path in its data folder."""
    image: Source
    mask: LabelSource
    classes: ClassTable
    area: Window
    """The part that may be used: all of it, unless some is held out."""
    aoi: Callable[[Window], Validity] | None = None

    def drawn(self, window: Window) -> Labels:
        """The labels inside the area of interest, with no look at the image."""
        labels = self.mask.read(window)
        if self.aoi:
            labels[~self.aoi(window)] = IGNORE
        return labels

    def is_drawn(self, window: Window) -> Validity:
        return np.asarray(self.drawn(window) != IGNORE)

    def labels(self, window: Window) -> Labels:
        """Labels over the image's nodata are ignored."""
        labels = self.drawn(window)
        if self.image.may_have_gaps and labels.min() != IGNORE:
            return _without_gaps(labels, self.image.validity(window))
        return labels

    def read(self, window: Window, reduction: int = 1) -> tuple[Patch, Labels]:
        patch = read_reduced(self.image, window, reduction)
        if reduction == 1:
            return patch, _without_gaps(self.drawn(window), patch.valid)
        labels, side = np.empty(patch.pixels.shape[1:], np.uint8), -(-TILE // reduction) * reduction
        for tile in window.tiles(side, side):
            rows, columns = (
                np.minimum(np.arange(0, length, reduction) + reduction // 2, length - 1)
                for length in (tile.height, tile.width)
            )
            where = tile.relative_to(window).reduced(reduction).slices
            labels[where] = self.drawn(tile)[rows][:, columns]
        return patch, _without_gaps(labels, patch.valid)

    def release(self) -> None:
        self.image.release()
        self.mask.release()


def _without_gaps(labels: Labels, valid: Validity | None) -> Labels:
    if valid is not None:
        labels[~valid] = IGNORE
    return labels
