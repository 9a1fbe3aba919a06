"""The area of each class, counted as a map is made."""

import csv
import io
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from gigaseg.core.classes import ClassTable, Labels
from gigaseg.core.location import escape_file_name
from gigaseg.core.window import Window
from gigaseg.raster.pixel_areas import AreaUnit, PixelAreas
from gigaseg.raster.source import Source


@dataclass(frozen=True)
class ClassArea:
    name: str
    value: int
    pixels: int
    area: float
    unit: AreaUnit
    share: float
    """Of all that has a class."""

    @property
    def cells(self) -> tuple[str, str, str]:
        """Its name, area and share, for people to read."""
        unit = self.unit.replace("2", "²").replace("u", "µ")
        digits = 2 if self.area < 100 and self.unit != "px" else 0
        return self.name, f"{self.area:,.{digits}f} {unit}", f"{self.share:.1%}"


class MapAreas(NamedTuple):
    unit: AreaUnit
    pixels: list[int]
    areas: list[float]


class AreaTally:
    def __init__(
        self, image: Source, classes: int, part: Window, counted: Sequence[Window]
    ) -> None:
        """The image lies at `part`, of which only the windows `counted` are its own."""
        self._pixel_areas, self._part, self._counted = PixelAreas(image), part, counted
        self._sums = np.zeros((2, classes))

    def add(self, window: Window, labels: Labels) -> None:
        for own in self._counted:
            for tile in window.clipped_to(own).tiles(*self._pixel_areas.even_over):
                part, classes = labels[tile.relative_to(window).slices], self._sums.shape[1]
                pixels = _counts(part, classes)
                at = tile.relative_to(self._part)
                middle = np.array([[at.column + at.width / 2], [at.row + at.height / 2]])
                self._sums += pixels, pixels * self._pixel_areas.at(*middle)

    def result(self) -> MapAreas:
        pixels, areas = self._sums
        return MapAreas(self._pixel_areas.unit, pixels.astype(int).tolist(), areas.tolist())


def _counts(labels: Labels, classes: int) -> np.ndarray:
    """Several times as fast as `bincount`, for a usual number of classes."""
    hits = np.empty(labels.shape, bool)
    return np.array([np.count_nonzero(np.equal(labels, n, out=hits)) for n in range(classes)])


def class_areas(maps: Iterable[MapAreas], classes: ClassTable) -> tuple[ClassArea, ...]:
    """Add maps up. If their units differ, the area is in pixels."""
    if not (maps := list(maps)):
        return ()
    units = {one.unit for one in maps}
    unit, pixels = units.pop() if len(units) == 1 else "px", np.sum([m.pixels for m in maps], 0)
    areas = pixels.astype(float) if unit == "px" else np.sum([one.areas for one in maps], 0)
    rows = zip(classes.classes, pixels.tolist(), areas.tolist(), strict=True)
    total = float(areas.sum()) or 1
    return tuple(ClassArea(c.name, c.value, n, area, unit, area / total) for c, n, area in rows)


def areas_csv(maps: Mapping[str, MapAreas], classes: ClassTable) -> bytes:
    table = csv.writer(text := io.StringIO())
    table.writerow(["map", "class", "value", "pixels", "area", "unit", "share"])
    for name, areas in maps.items():
        for row in class_areas([areas], classes):
            figures = row.value, row.pixels, f"{row.area:.10g}", row.unit, f"{row.share:.6f}"
            table.writerow([_as_text(escape_file_name(name)), _as_text(row.name), *figures])
    # The mark tells a spreadsheet that it is UTF-8.
    return text.getvalue().encode("utf-8-sig", "replace")


def _as_text(name: str) -> str:
    """A spreadsheet would run it as a formula."""
    return f"'{name}" if re.match(r"\s*[=+@]|\s*-(?!\d+$)", name) else name
