"""Which mask belongs to which image. Always by name, never by sort order."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import NamedTuple

from gigaseg.core.errors import Problems, some_of

_MASK_WORDS = (
    r"masks?|labels?|gts?|ground[ _-]?truths?|truth|annotations?|annot|anns?|manual1?|1st_manual"
    r"|segmentations?|segmentationclass|segs?|targets?"
)
_IMAGE_WORDS = r"images?|imgs?|imagery|jpegimages|sat|rgb|photos?|inputs?"


def _role_pattern(words: str) -> re.Pattern[str]:
    """Match one of `words` as a whole name, or set off at its start or its end."""
    return re.compile(rf"^(?:{words})(?:$|[ _.-])|[ _.-](?:{words})$")


_MASK, _IMAGE = _role_pattern(_MASK_WORDS), _role_pattern(_IMAGE_WORDS)
Key = tuple[str, ...]


class Pair(NamedTuple):
    """Paths relative to the folder that was searched."""

    image: Path
    mask: Path


def pair_key(path: Path) -> Key:
    """Return what is left of a path without its extension and the words that give its role."""
    parts = (_IMAGE.sub("", _MASK.sub("", part)) for part in _parts(path))
    return tuple(part for part in parts if part)


def _parts(path: Path) -> list[str]:
    parts = (*path.parent.parts, path.stem)
    return [unicodedata.normalize("NFC", part).casefold() for part in parts]


def _mask_words(path: Path) -> int:
    return sum(bool(_MASK.search(part)) for part in _parts(path))


def _by_key(paths: Iterable[Path]) -> Iterable[tuple[list[Path], list[Path]]]:
    """Yield the images and the masks of each key.

    A mask has more mask words than its image, so that both may lie in, say, `crop_labels/`.
    """
    groups = defaultdict(list)
    for path in paths:
        groups[pair_key(path)].append(path)
    for group in groups.values():
        fewest = min(map(_mask_words, group))
        masks = [path for path in group if _mask_words(path) > fewest]
        yield [path for path in group if path not in masks], masks


def without_masks(paths: list[Path]) -> list[Path]:
    """Drop the files that are the mask of another one."""
    return sorted(image for images, _ in _by_key(paths) for image in images)


def has_a_mask_word(path: Path) -> bool:
    return bool(_mask_words(path))


def pair_up(
    paths: Iterable[Path], where: Path, problems: Problems
) -> tuple[list[Pair], list[Path]]:
    """Return the pairs, and the files that have no partner."""
    pairs, alone = [], []
    for images, masks in _by_key(paths):
        if not masks:
            alone += images
        elif len(images) == len(masks) == 1:
            pairs.append(Pair(images[0], masks[0]))
        else:
            problems.add(
                f"In {where}, these files all go by one name: {some_of(images + masks)}. "
                "Expected one image and one mask. Move or rename the others."
            )
    return sorted(pairs), sorted(alone)


def match_by_name(
    images: Sequence[Path], others: Iterable[Path], where: Path, problems: Problems
) -> dict[Path, Path]:
    """Match files of another folder by relative path, or by file name where those are unique."""
    by_key, by_name = defaultdict(list), defaultdict(list)
    keys = {image: pair_key(image) for image in images}
    uses = Counter(key[-1:] for key in keys.values())
    for path in others:
        by_key[key := pair_key(path)].append(path)
        by_name[key[-1:]].append(path)
    matches = {}
    for image, key in keys.items():
        found = by_key.get(key, [])
        if not found and uses[key[-1:]] == 1:
            # One path must be the end of the other: val/1.png is no match for train/1.png.
            found = [p for p in by_name.get(key[-1:], []) if _share_an_end(pair_key(p), key)]
        if len(found) > 1:
            problems.add(f"In {where}, {some_of(found)} all go by one image's name. Keep one.")
        elif found:
            matches[image] = found[0]
    return matches


def _share_an_end(one: Key, other: Key) -> bool:
    return all(a == b for a, b in zip(reversed(one), reversed(other), strict=False))
