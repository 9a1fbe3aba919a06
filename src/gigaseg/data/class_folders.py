"""Images sorted into one folder per class, as for ImageNet."""

import random
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

from gigaseg.core.errors import GigasegError, some_of
from gigaseg.core.reporter import Reporter
from gigaseg.data.split_lists import SPLIT_NAMES
from gigaseg.raster.image import find_rasters

MOST_HELD_OUT = 10
"""Per class."""


class Example(NamedTuple):
    path: Path
    label: int


class ClassFolders(NamedTuple):
    names: tuple[str, ...]
    train: list[Example]
    val: list[Example]


def read_class_folders(folder: Path, reporter: Reporter) -> ClassFolders:
    """Read FOLDER/CLASS/, or FOLDER/train/CLASS/ and FOLDER/val/CLASS/."""
    paths = find_rasters(folder)
    has_splits = any(
        SPLIT_NAMES.get(p.parts[0].casefold()) == "train" and p.parts[2:] for p in paths
    )
    splits: dict[str | None, dict[str, list[Path]]] = defaultdict(lambda: defaultdict(list))
    loose = []
    for path in paths:
        split = SPLIT_NAMES.get(path.parts[0].casefold()) if has_splits else "train"
        if split and path.parts[1 + has_splits :]:
            splits[split][path.parts[has_splits]].append(folder / path)
        else:
            loose.append(path)
    train, val = splits["train"], splits["val"]
    if len(train) < 2:
        raise GigasegError(
            f"{folder} has {len(train)} folder(s) of images. Expected one for each of two or more "
            "classes, such as cat/1.jpg and dog/2.jpg."
        )
    if loose:
        reporter.note(f"Left out {len(loose)} image(s) in no class folder: {some_of(loose, 3)}.")
    if strangers := sorted(val.keys() - train.keys()):
        raise GigasegError(f"In {folder}, only val has {some_of(strangers)}. Use train's names.")
    if not val:
        reporter.note(f"Holding out a fifth of each class, up to {MOST_HELD_OUT} images, as val.")
        for name, images in train.items():
            random.Random(0).shuffle(images)
            count = min(max(len(images) // 5, len(images) > 1), MOST_HELD_OUT)
            val[name], train[name] = images[:count], images[count:]
        if not any(val.values()):
            raise GigasegError(f"{folder} has one image per class, so none to score on. Add some.")
    names = tuple(sorted(train))
    parts = (
        [Example(path, label) for label, name in enumerate(names) for path in part[name]]
        for part in (train, val)
    )
    return ClassFolders(names, *parts)
