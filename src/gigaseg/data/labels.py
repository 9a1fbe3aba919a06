"""What every kind of labels looks like to the rest of gigaseg."""

from abc import ABC, abstractmethod

import numpy as np

from gigaseg.core.classes import IGNORE, Labels
from gigaseg.core.errors import GigasegError
from gigaseg.core.location import Location
from gigaseg.core.window import Window
from gigaseg.raster.source import Patch, Source
from gigaseg.raster.warping import Placement


class LabelSource(ABC):
    """Class indices on an image's grid."""

    path: Location
    snapped = False
    """Whether a read has met blurred labels, and taken the nearest class."""

    @abstractmethod
    def read(self, window: Window) -> Labels:
        """Return a new array. Any thread may call this."""

    def release(self) -> None:  # noqa: B027
        """Drop what was kept to make reads fast. The source stays usable."""


class WarpedLabels(LabelSource):
    """Labels from another grid. What they do not reach is ignored."""

    def __init__(self, labels: LabelSource, placement: Placement, shared: bool) -> None:
        self.path, self.labels, self.placement, self.shared = labels.path, labels, placement, shared

    def read(self, window: Window) -> Labels:
        pixels, valid = self.placement.read(
            lambda part: Patch(self.labels.read(part)[None], None), window, 1, "uint8"
        )
        self.snapped = self.labels.snapped
        return np.asarray(
            pixels[0] if valid is None else np.where(valid, pixels[0], np.uint8(IGNORE))
        )

    def release(self) -> None:
        if not self.shared:
            self.labels.release()


def placement_of(grid: Source, image: Source) -> Placement:
    placement = Placement(grid, image)
    if not placement.under(image.extent).area:
        raise GigasegError(
            f"{grid.name} is georeferenced to other ground than {image.name}. "
            "Check that the two belong together, and each one's CRS."
        )
    return placement


def on_grid_of(
    image: Source, labels: LabelSource, grid: Source, shared: bool = False
) -> LabelSource:
    """Fit `labels`, which lie on `grid`, to an image. `shared` ones serve other images too."""
    placement = placement_of(grid, image)
    is_same = placement.shift == (0, 0) and grid.extent == image.extent
    return labels if is_same and not shared else WarpedLabels(labels, placement, shared)
