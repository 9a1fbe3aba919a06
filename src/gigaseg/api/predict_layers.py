"""Which polygons of an existing layer `predict` copies, and which sheets it traces."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from pathlib import Path
from typing import TYPE_CHECKING, Self

import numpy as np

from gigaseg.core.classes import IGNORE, Planes
from gigaseg.core.window import Window
from gigaseg.inference.manifest import OutputRecord
from gigaseg.inference.map_folder import TRACED, MapFolder
from gigaseg.inference.sheet_dependencies import group_sheets
from gigaseg.inference.sheet_files import Sheet
from gigaseg.raster.combined import Mosaic
from gigaseg.raster.file import RasterFile

if TYPE_CHECKING:
    from gigaseg.vector.tracing import TracedMap


@dataclass(frozen=True)
class LayerUpdate:
    """The work that brings a layer up to date. Groups of adjacent sheets are keyed by digest.

    Attributes:
        copied_ranges: The feature indices of each unchanged group in the existing layer.
        traced_groups: The groups that are new or changed.
        is_up_to_date: Whether the existing layer has exactly the current groups.
    """

    copied_ranges: Mapping[str, range]
    traced_groups: Mapping[str, Sequence[Sheet]]
    is_up_to_date: bool

    @classmethod
    def plan(
        cls,
        path: Path,
        record: OutputRecord | None,
        sheets: Sequence[Sheet],
        compute_group_digest: Callable[[Sequence[Sheet]], str],
    ) -> Self:
        groups = {compute_group_digest(group): group for group in group_sheets(sheets)}
        counts = record.feature_counts if record else {}
        bounds = pairwise(accumulate(counts.values(), initial=0))
        ranges = {key: range(*b) for key, b in zip(counts, bounds, strict=True) if key in groups}
        # FlatGeobuf sorts its features spatially, so it can only be copied whole.
        if path.suffix.lower() == ".fgb" and len(ranges) < len(counts):
            ranges = {}
        traced_groups = {key: group for key, group in groups.items() if key not in ranges}
        return cls(ranges, traced_groups, counts.keys() == groups.keys())


def open_traced_map(group: Sequence[Sheet], maps: MapFolder) -> TracedMap:
    """Adjacent sheets are traced as one, so that no object is cut at their edges."""
    from gigaseg.vector.tracing import TracedMap

    planes = [RasterFile(maps.kept(sheet.target, TRACED)) for sheet in group]
    source = Mosaic(planes, group[0].image.name) if len(group) > 1 else planes[0]

    def read(window: Window) -> Planes:
        pixels, valid = source.read(window)
        return pixels if valid is None else np.where(valid, pixels, np.uint8(IGNORE))

    return TracedMap(source if len(group) > 1 else group[0].image, read, source.release)
