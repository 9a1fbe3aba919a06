"""Each benchmark's classes. A class's value is what its submissions and masks hold."""

import csv
from collections.abc import Iterable
from pathlib import Path

from gigaseg.core.classes import IGNORE, ClassTable, LabelClass, display_color
from gigaseg.core.errors import GigasegError

DEEPGLOBE = {
    "unknown": 0x000000, "urban": 0x00FFFF, "agriculture": 0xFFFF00, "rangeland": 0xFF00FF,
    "forest": 0x00FF00, "water": 0x0000FF, "barren": 0xFFFFFF,
}  # fmt: skip
CITYSCAPES = {
    "flat": {7: "road", 8: "sidewalk"},
    "construction": {11: "building", 12: "wall", 13: "fence"},
    "object": {17: "pole", 19: "traffic light", 20: "traffic sign"},
    "nature": {21: "vegetation", 22: "terrain"},
    "sky": {23: "sky"},
    "human": {24: "person", 25: "rider"},
    "vehicle": {26: "car", 27: "truck", 28: "bus", 31: "train", 32: "motorcycle", 33: "bicycle"},
}
PASCAL_CONTEXT = {
    2: "aeroplane", 9: "bag", 18: "bed", 19: "bedclothes", 22: "bench", 23: "bicycle", 25: "bird",
    31: "boat", 33: "book", 34: "bottle", 44: "building", 45: "bus", 46: "cabinet", 59: "car",
    65: "cat", 68: "ceiling", 72: "chair", 80: "cloth", 85: "computer", 98: "cow", 104: "cup",
    105: "curtain", 113: "dog", 115: "door", 144: "fence", 158: "floor", 159: "flower",
    162: "food", 187: "grass", 189: "ground", 207: "horse", 220: "keyboard", 232: "light",
    258: "motorbike", 259: "mountain", 260: "mouse", 284: "person", 295: "plate", 296: "platform",
    308: "pottedplant", 324: "road", 326: "rock", 347: "sheep", 349: "shelves", 354: "sidewalk",
    355: "sign", 360: "sky", 366: "snow", 368: "sofa", 397: "table", 415: "track", 416: "train",
    420: "tree", 424: "truck", 427: "tvmonitor", 440: "wall", 445: "water", 454: "window",
    458: "wood",
}  # fmt: skip
"""By the raw ids of the .mat files. The PNG form holds their ranks, from 1."""


def _by_value(names: dict[int, str], ignored: Iterable[int]) -> ClassTable:
    classes = (
        LabelClass(name=name, value=value, color=display_color(index))
        for index, (value, name) in enumerate(names.items())
    )
    indices = {value: index for index, value in enumerate(names)}
    return ClassTable(classes=tuple(classes), values=dict.fromkeys(ignored, IGNORE) | indices)


def deepglobe() -> ClassTable:
    rows = list(enumerate(DEEPGLOBE.items()))
    return ClassTable(
        classes=tuple(LabelClass(name=name, value=i, color=color) for i, (name, color) in rows),
        colors={color: index for index, (_, color) in rows},
    )


def against_background(name: str) -> ClassTable:
    table = _by_value({0: "background", 255: name}, ())
    return table.model_copy(update={"values": table.values | {1: 1}})


def cityscapes() -> ClassTable:
    names = {value: name for group in CITYSCAPES.values() for value, name in group.items()}
    return _by_value(names, ignored=[*range(34), 255])


def pascal_context(background: bool) -> ClassTable:
    names = dict(enumerate(PASCAL_CONTEXT.values(), start=1))
    return _by_value({0: "background"} | names if background else names, ignored=(0, 255))


def ade20k(image: Path) -> ClassTable:
    """The names come with the download, in a folder above `image`."""
    lists = (
        path
        for folder in image.parents[:3]
        for path in (
            folder / "objectInfo150.txt",
            folder / "ADEChallengeData2016/objectInfo150.txt",
        )
    )
    path = next((path for path in lists if path.is_file()), image.parents[2] / "objectInfo150.txt")
    try:
        rows = csv.reader(path.read_text(encoding="utf-8-sig").splitlines(), delimiter="\t")
        names = {int(row[0]): row[4].strip() for row in rows if row and row[0].strip().isdecimal()}
        if sorted(names) != [*range(1, 151)] or len({*names.values()}) != 150:
            raise ValueError("it does not name the classes 1 to 150")
    except (OSError, ValueError, IndexError, csv.Error) as error:
        raise GigasegError(
            f"{path} cannot be read ({error}). Unpack it again from ADEChallengeData2016.zip."
        ) from error
    return _by_value(dict(sorted(names.items())), ignored=(0,))
