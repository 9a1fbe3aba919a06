"""`--splits`: a folder of text files that name each split's images, one to a line."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

from gigaseg.core.errors import GigasegError, some_of
from gigaseg.core.reporter import Reporter
from gigaseg.data.pairing import Key, pair_key
from gigaseg.raster.image import SUFFIXES

LARGEST_FILE_BYTES = 64 << 20
SPLIT_NAMES = {
    "train": "train", "training": "train", "test": "test", "testing": "test",
    "val": "val", "valid": "val", "validation": "val", "crossvali": "val",
}  # fmt: skip


class Part(NamedTuple):
    """One split."""

    images: list[Path]
    origin: str
    """Where it comes from, to be printed with a score."""


def listed_parts(folder: Path, images: Sequence[Path], reporter: Reporter) -> dict[str, Part]:
    """A line names an image by its name, or by as much of the end of its path as it takes."""
    by_ending = defaultdict(list)
    for image in images:
        key = pair_key(image)
        for start in range(len(key)):
            by_ending[key[start:]].append(image)
    parts = {}
    for split, path in _lists_in(folder).items():
        matches = {line: by_ending.get(_key(line), []) for line in _lines(path)}
        if several := next((line for line, found in matches.items() if len(found) > 1), None):
            raise GigasegError(
                f"{path} names {several!r}, which could be {some_of(matches[several])}. "
                "Give more of its path."
            )
        origin = str(path)
        if missing := [line for line, found in matches.items() if not found]:
            origin += f", less {len(missing)} that are missing"
            reporter.note(f"{path} names {len(missing)} missing image(s): {some_of(missing)}.")
        parts[split] = Part(sorted({found[0] for found in matches.values() if found}), origin)

    held_out = {image for name, part in parts.items() if name != "train" for image in part.images}
    if "train" in parts and (leaked := sorted(held_out.intersection(parts["train"].images))):
        raise GigasegError(
            f"The lists in {folder} both train and score on {some_of(leaked)}, which flatters the "
            "score. Name each image in one list."
        )
    return parts


def chosen_part(parts: dict[str, Part], split: str, where: object) -> Part:
    if not (split in parts and parts[split].images):
        present = [name for name, part in parts.items() if part.images]
        raise GigasegError(
            f"{where} has no image of the split {split!r} (splits with images: "
            f"{some_of(present) or 'none'}). Check the folder, --split and --splits."
        )
    return parts[split]


def _lists_in(folder: Path) -> dict[str, Path]:
    lists: dict[str, Path] = {}
    for path in sorted(folder.glob("*.[tT][xX][tT]")):
        split = SPLIT_NAMES.get(path.stem.casefold())
        if split and lists.setdefault(split, path) != path:
            raise GigasegError(f"{lists[split]} and {path} are both the {split} list. Keep one.")
    if not lists:
        raise GigasegError(
            f"{folder} holds no split list. Expected a folder with train.txt, val.txt or test.txt."
        )
    return lists


def _lines(path: Path) -> list[str]:
    try:
        if path.stat().st_size > LARGEST_FILE_BYTES:
            raise GigasegError(f"{path} is over 64 MB. Expected one image's name on each line.")
        lines = path.read_text(encoding="utf-8-sig").splitlines()
    except UnicodeDecodeError as error:
        raise GigasegError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
    return [name for line in lines if (name := line.strip().strip('"'))]


def _key(line: str) -> Key:
    path = Path(line.replace("\\", "/"))
    return pair_key(path if path.suffix.lower() in SUFFIXES else Path(f"{path}.png"))
