"""The classes file: `name,value`, `name,color` or `name,r,g,b`."""

import csv
import io
import re
import unicodedata
from pathlib import Path
from typing import NamedTuple

from PIL import ImageColor

from gigaseg.core.classes import (
    IGNORE,
    LARGEST_VALUE,
    MOST_CLASSES,
    ClassTable,
    LabelClass,
    display_color,
)
from gigaseg.core.errors import GigasegError

LARGEST_FILE_BYTES = 1 << 20
_SPELLINGS = {"colour": "color", "red": "r", "green": "g", "blue": "b"}
_EXPECTED = "Expected a header of name,value or name,color or name,r,g,b, and a row per class."


class _Row(NamedTuple):
    line: int
    name: str
    value: int | None
    color: int | None


def read_classes(path: Path) -> ClassTable:
    """Rows of one name are one class, and those named `ignore` are none."""
    classes: dict[str, LabelClass] = {}
    values: dict[int, int] = {}
    colors: dict[int, int] = {}
    clashing_colors = False
    for row in _rows(path):
        index = IGNORE
        if row.name.casefold() != "ignore":
            value = len(classes) if row.value is None else row.value
            color = display_color(len(classes)) if row.color is None else row.color
            classes.setdefault(row.name, LabelClass(name=row.name, value=value, color=color))
            index = list(classes).index(row.name)
            if index >= MOST_CLASSES:
                raise GigasegError(f"{path} has over {MOST_CLASSES} classes. Merge some of them.")
        if row.value is not None and values.setdefault(row.value, index) != index:
            raise _repeated(path, row, "value")
        if row.color is not None and colors.setdefault(row.color, index) != index:
            if row.value is None:
                raise _repeated(path, row, "colour")
            clashing_colors = True
    if len(classes) < 2:
        raise GigasegError(
            f"{path} names {len(classes)} class(es); expected at least two. "
            "The background needs a row too."
        )
    # Beside values, colours may repeat; they then only paint the map.
    return ClassTable(
        classes=tuple(classes.values()), values=values, colors={} if clashing_colors else colors
    )


def _repeated(path: Path, row: _Row, what: str) -> GigasegError:
    return GigasegError(
        f"{path}, line {row.line}: {row.name!r} has the {what} of an earlier class. "
        f"Give each {what} to one class."
    )


def _rows(path: Path) -> list[_Row]:
    try:
        if path.stat().st_size > LARGEST_FILE_BYTES:
            raise GigasegError(f"{path} is over 1 MB, so it is no classes file. {_EXPECTED}")
        text = path.read_text(encoding="utf-8-sig")
        for delimiter in ",;\t":
            lines = list(csv.reader(io.StringIO(text), delimiter=delimiter, skipinitialspace=True))
            if (rows := _rows_under_header(path, lines)) is not None:
                return rows
    except UnicodeDecodeError as error:
        raise GigasegError(f"{path} is not UTF-8 text. Save it as 'CSV UTF-8'.") from error
    except (OSError, csv.Error) as error:
        raise GigasegError(f"{path} cannot be read ({error}). {_EXPECTED}") from error
    raise GigasegError(f"{path} has no header that gigaseg knows. {_EXPECTED}")


def _rows_under_header(path: Path, lines: list[list[str]]) -> list[_Row] | None:
    header: list[str] = []
    rows = []
    for line, cells in enumerate(lines, start=1):
        cells = [unicodedata.normalize("NFC", cell.strip()) for cell in cells]
        columns = [_SPELLINGS.get(cell.casefold(), cell.casefold()) for cell in cells]
        if "name" in columns and ({"value", "color"} & {*columns} or {*"rgb"} <= {*columns}):
            header = columns
        elif header and any(cells):
            try:
                if any(cells[len(header) :]):
                    raise ValueError("it has more cells than the header")
                cells += [""] * (len(header) - len(cells))
                rows.append(_parse(line, dict(zip(header, cells, strict=False))))
            except ValueError as error:
                raise GigasegError(f"{path}, line {line}: {error}. {_EXPECTED}") from error
    return rows if header else None


def _parse(line: int, cells: dict[str, str]) -> _Row:
    if not cells["name"]:
        raise ValueError("the name is empty")
    value = color = None
    if "value" in cells:
        value = _whole_number(cells["value"], -LARGEST_VALUE, LARGEST_VALUE)
    if text := cells.get("color"):
        hexadecimal = re.fullmatch(r"[0-9a-fA-F]{6}", text)
        color = _pack(*ImageColor.getrgb(f"#{text}" if hexadecimal else text)[:3])
    elif any(cells.get(channel) for channel in "rgb"):
        color = _pack(*(_whole_number(cells.get(channel, ""), 0, 255) for channel in "rgb"))
    if value is None and color is None:
        raise ValueError("the colour is empty")
    return _Row(line, cells["name"], value, color)


def _whole_number(text: str, lowest: int, highest: int) -> int:
    # Three zeros after the mark might be thousands.
    match = re.fullmatch(r"([+-]?\d+)(?:[.,]00?)?", text.replace("\N{MINUS SIGN}", "-"))
    if not match or not lowest <= int(match[1]) <= highest:
        raise ValueError(f"{text!r} is not a plain whole number from {lowest} to {highest}")
    return int(match[1])


def _pack(red: int, green: int, blue: int) -> int:
    return red << 16 | green << 8 | blue
