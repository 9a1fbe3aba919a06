"""What shapes mean: their classes, the widths of lines, and the ground between them."""

import unicodedata
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import shapely
from numpy.typing import NDArray

from gigaseg.core.classes import (
    BACKGROUND,
    IGNORE,
    LARGEST_VALUE,
    MOST_CLASSES,
    ClassTable,
    LabelClass,
    display_color,
)
from gigaseg.core.errors import GigasegError, PastLimit, some_of
from gigaseg.core.reporter import Reporter
from gigaseg.data.options import DataOptions
from gigaseg.data.vectors.burning import VectorLabels
from gigaseg.data.vectors.shapes import QUPATH_FIELD, Shapes
from gigaseg.raster.source import Source

FOREGROUND = "foreground"
LINE_METRES, LINE_PIXELS = 4.0, 5.0
Name = int | str | None


class Legend:
    """One for all the layers of a data set, so that they agree."""

    def __init__(self, layers: Sequence[Shapes], options: DataOptions, reporter: Reporter) -> None:
        self.options, self.reporter = options, reporter
        self._said: set[str] = set()
        is_qupath = options.class_field is None and any(map(_is_from_qupath, layers))
        self.field = QUPATH_FIELD if is_qupath else options.class_field
        self._layers = {layer: self._classified(layer) if is_qupath else layer for layer in layers}
        self._names = {layer: self._names_in(kept) for layer, kept in self._layers.items()}
        found = dict.fromkeys(name for names in self._names.values() for name in names)
        if None in found:
            self._say(f"Shapes with no {self.field} are ignored.")
        if self.field is None:
            fields = some_of(sorted({field for layer in layers for field in layer.fields}), 8)
            self._say(
                "Every shape is of one class." + f" --class-field takes {fields}." * bool(fields)
            )
        named = [name for name in found if name is not None and not _means_ignore(name)]
        self.classes = options.classes or self._discovered(named, layers[0])
        self._indices = {name: self._index_of(name, layers[0]) for name in found}
        self.bare = self._bare_ground()
        self._decoded: dict[tuple[Shapes, bool], tuple[NDArray[np.int64], NDArray[np.float64]]] = {}

    def labels(self, layer: Shapes, image: Source) -> VectorLabels:
        shapes, in_metres = self._layers[layer], bool(image.ground and image.pixel_size)
        if (layer, in_metres) not in self._decoded:
            indices = np.array([self._indices[name] for name in self._names[layer]], int)
            self._decoded[layer, in_metres] = indices, self._widths(shapes, in_metres)
        return VectorLabels(shapes, image, *self._decoded[layer, in_metres], self.bare)

    def _say(self, text: str) -> None:
        if text not in self._said:
            self._said.add(text)
            self.reporter.note(text)

    def _classified(self, layer: Shapes) -> Shapes:
        """In QuPath, the other annotations mark regions to work in."""
        names = layer.fields.get(QUPATH_FIELD)
        kept = [bool(names) and names[at] not in (None, "Region*") for at in layer.owners.tolist()]  # type: ignore[index]
        if all(kept):
            return layer
        self._say("Annotations with no class are left out.")
        return replace(layer, parts=layer.parts[kept], owners=layer.owners[kept])

    def _names_in(self, layer: Shapes) -> list[Name]:
        if self.field is None:
            return [FOREGROUND] * len(layer.parts)
        values = layer.values_of(self.field, "--class-field")
        return [_name_of(value) for value in values]

    def _discovered(self, names: list[int | str], example: Shapes) -> ClassTable:
        distinct = list({str(name).casefold(): name for name in reversed(names)}.values())
        if all(isinstance(name, int) for name in distinct):
            values = {str(value): int(value) for value in sorted(distinct)}
        else:
            texts = sorted(
                map(str, distinct), key=lambda text: (text.casefold() != BACKGROUND, text)
            )
            values = {text: n for n, text in enumerate(texts, texts[0].casefold() != BACKGROUND)}
        drawn = any(name.casefold() == BACKGROUND for name in values)
        if not drawn and self._wants_background(len(values) == 1):
            free = next(value for value in range(len(values) + 1) if value not in values.values())
            values = {BACKGROUND: free} | values
        if len(values) > MOST_CLASSES:
            raise PastLimit(
                f"The field {self.field!r} of {example.path} makes {len(values):,} classes; the "
                f"limit is {MOST_CLASSES}. Is it the class, and not an id?"
            )
        if len(values) < 2:
            raise GigasegError(
                f"The shapes, as in {example.path}, make {len(values)} class(es); expected two or "
                "more. Draw another, or pass --bare-ground background."
            )
        classes = tuple(
            LabelClass(name=name, value=value, color=display_color(index))
            for index, (name, value) in enumerate(values.items())
        )
        self._say(f"Found {len(classes)} classes: {some_of([*values], 20)}.")
        return ClassTable(classes=classes, values={c.value: i for i, c in enumerate(classes)})

    def _wants_background(self, one_class: bool) -> bool:
        chosen = self.options.bare_ground
        return chosen == BACKGROUND if chosen else one_class or self.options.aoi is not None

    def _background(self) -> int | None:
        names = [name.casefold() for name in self.classes.names]
        if BACKGROUND in names:
            return names.index(BACKGROUND)
        return next((i for i, row in enumerate(self.classes.classes) if row.value == 0), None)

    def _index_of(self, name: Name, example: Shapes) -> int:
        table = self.classes
        if self.field is None:
            if len(table) != 2 or (background := self._background()) is None:
                raise GigasegError(
                    f"Nothing says which of {some_of(table.names)} each shape of {example.path} "
                    "is. Pass --class-field, or list just a class named background and one other."
                )
            return 1 - background
        if name is None:
            return -1
        by_name = {known.casefold(): index for index, known in enumerate(table.names)}
        by_value = table.values or {row.value: index for index, row in enumerate(table.classes)}
        index = by_name.get(str(name).casefold(), by_value.get(name))  # type: ignore[arg-type]
        if index is None and not _means_ignore(name):
            layer = next(layer for layer, names in self._names.items() if name in names)
            owners = self._layers[layer].owners[[own == name for own in self._names[layer]]]
            path, count = layer.path, len(np.unique(owners))
            raise GigasegError(
                f"{path} has {count:,} shape(s) of {name!r}, which is none of the classes "
                f"{some_of(table.names, 20)}. Add a row for it to the classes file."
            )
        return IGNORE if index is None else index

    def _bare_ground(self) -> int:
        background = self._background()
        is_drawn = background in self._indices.values()
        if is_drawn and self.classes.names[background or 0].casefold() != BACKGROUND:
            background = None
        one_class = len(self.classes) == 2 and background is not None and not is_drawn
        if not self._wants_background(one_class) or not (
            background is not None or self.options.bare_ground
        ):
            self._say("Ground with no shape is ignored. --bare-ground background changes that.")
            return IGNORE
        if background is None:
            raise GigasegError(
                f"None of {some_of(self.classes.names)} is the class of bare ground. "
                "Add a row named background to the classes file."
            )
        inside = " inside the area of interest" * bool(self.options.aoi)
        self._say(
            f"Ground with no shape{inside} is {self.classes.names[background]}. "
            "--bare-ground ignore changes that."
        )
        return background

    def _widths(self, shapes: Shapes, in_metres: bool) -> NDArray[np.float64]:
        thin = shapely.get_dimensions(shapes.parts) < 2
        if not thin.any():
            return np.zeros(len(thin))
        given, unit = self.options.line_width, "m" if in_metres else "px"
        width = given if isinstance(given, float) else LINE_METRES if in_metres else LINE_PIXELS
        field = given if isinstance(given, str) else None if given else shapes.field_like("width")
        own = shapes.values_of(field, "--line-width") if field else [None] * len(thin)
        by_field = f"as wide as their {field} says, or else " * bool(field)
        self._say(
            f"Lines and points are {by_field}{width:g} {unit} wide. --line-width changes that."
        )
        pairs = zip(own, thin, strict=True)
        return np.array([(_width(value, shapes) or width) if line else 0 for value, line in pairs])


def _is_from_qupath(layer: Shapes) -> bool:
    return QUPATH_FIELD in layer.fields and bool(
        layer.fields.keys() & {"objectType", "object_type", "isLocked"}
        or layer.fields.keys() <= {QUPATH_FIELD, "name", "measurements"}
    )


def _name_of(value: Any) -> Name:
    if value is None or not (text := unicodedata.normalize("NFC", str(value).strip())):
        return None
    digits = text.removesuffix(".0")
    is_number = digits.removeprefix("-").isdecimal() and len(digits) < 12
    return int(digits) if is_number and abs(int(digits)) <= LARGEST_VALUE else text


def _means_ignore(name: Name) -> bool:
    return str(name).casefold().removesuffix("*") == "ignore"


def _width(value: Any, shapes: Shapes) -> float:
    try:
        width = float(str(value or 0).replace(",", ".").removesuffix("m").strip() or 0)
    except ValueError:
        width = -1
    if not 0 <= width < 1e6:
        raise GigasegError(
            f"{shapes.path} gives a line the width {value!r}; expected a number. "
            "Mend it, or pass one width as --line-width."
        )
    return width
