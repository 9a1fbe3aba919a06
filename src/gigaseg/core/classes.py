"""The classes of a task, and how masks and maps spell them."""

import colorsys
from typing import Self

import numpy as np
from numpy.typing import NDArray
from pydantic import Field, model_validator

from gigaseg.core.settings import Settings

Labels = NDArray[np.uint8]
"""Class indices from 0, or IGNORE. Users' own values appear only in files and results."""

Planes = NDArray[np.uint8]
"""(planes, height, width): labels, and then figures in percent. All are IGNORE where labels are."""

BACKGROUND = "background"
IGNORE = 255
MOST_CLASSES = 255
LARGEST_VALUE = 2**31 - 2


class LabelClass(Settings):
    name: str
    value: int = Field(ge=-LARGEST_VALUE, le=LARGEST_VALUE)
    """What a map holds for this class."""
    color: int = Field(ge=0, le=0xFFFFFF)
    """0xRRGGBB"""

    @property
    def rgb(self) -> tuple[int, int, int]:
        return self.color >> 16, self.color >> 8 & 255, self.color & 255


class ClassTable(Settings):
    classes: tuple[LabelClass, ...] = Field(min_length=2, max_length=MOST_CLASSES)
    values: dict[int, int] = Field(default_factory=dict)
    """The class index, or IGNORE, of each value in a mask."""
    colors: dict[int, int] = Field(default_factory=dict)
    """The same for each colour in a mask."""

    @model_validator(mode="after")
    def _indices_exist(self) -> Self:
        if not {*self.values.values(), *self.colors.values()} <= {*range(len(self)), IGNORE}:
            raise ValueError("a value or colour belongs to no class")
        return self

    def __len__(self) -> int:
        return len(self.classes)

    @property
    def names(self) -> list[str]:
        return [label_class.name for label_class in self.classes]

    @property
    def background(self) -> int | None:
        """The index of the class of that name. Of two, else the one that masks leave black."""
        names = [name.casefold() for name in self.names]
        if BACKGROUND in names:
            return names.index(BACKGROUND)
        black = self.values.get(0, self.colors.get(0))
        return black if len(self) == 2 and black != IGNORE else None

    @property
    def nodata(self) -> int:
        """A value that no class uses: the largest that keeps a map in the smallest type."""
        used = {label_class.value for label_class in self.classes}
        ceiling = next(top for top in (255, 65535, LARGEST_VALUE + 1) if max(used) <= top)
        return next(value for value in range(ceiling, -1, -1) if value not in used)

    def value_lookup(self) -> NDArray[np.integer]:
        """Index it with Labels to get a map's values."""
        lookup = np.full(IGNORE + 1, self.nodata)
        lookup[: len(self)] = [label_class.value for label_class in self.classes]
        fits = (t for t in (np.uint8, np.uint16, np.int16) if (lookup.astype(t) == lookup).all())
        return lookup.astype(next(fits, np.int32))


def display_color(index: int) -> int:
    """Return a colour for a class that has none. Golden-ratio hues keep neighbours apart."""
    if index == 0:
        return 0x303030
    red, green, blue = colorsys.hsv_to_rgb(index * 0.618034 % 1, 0.75, 1 - 0.2 * (index % 3 == 0))
    return int(red * 255) << 16 | int(green * 255) << 8 | int(blue * 255)
