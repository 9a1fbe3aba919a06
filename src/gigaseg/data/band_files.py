"""Images whose bands lie in files of their own."""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

from gigaseg.core.errors import GigasegError, some_of

# Sentinel-2 names the resolution too, and gives some bands in several.
_RESOLUTION = re.compile(r"(?:^R|_)(\d+)m$")


def band_stacks(paths: Sequence[Path], words: Sequence[str], where: Path) -> dict[Path, list[Path]]:
    """Return each image's band files, under the name that they share once the word is gone."""
    found: dict[Path, dict[str, list[tuple[int, Path]]]] = defaultdict(lambda: defaultdict(list))
    for word in dict.fromkeys(words):
        marked = re.compile(rf"(?:^|[ _.-]){re.escape(word)}(?=$|[ _.-])", re.IGNORECASE)
        for path in paths:
            parts = [*path.parent.parts, path.stem]
            if holders := [index for index, part in enumerate(parts) if marked.search(part)]:
                metres = _RESOLUTION.search(path.stem)
                parts = [_RESOLUTION.sub("", part) for part in parts]
                parts[holders[-1]] = marked.sub("", parts[holders[-1]]).strip(" _.-")
                stem = "/".join(part for part in parts if part) or "image"
                found[Path(f"{stem}.tif")][word].append((int(metres[1]) if metres else 0, path))
    stacks, problems = {}, []
    for name, files in sorted(found.items()):
        for word in words:
            choices = sorted(files[word])
            if not choices or (choices[1:] and choices[0][0] == choices[1][0]):
                problems.append(
                    f"In {where}, {name.with_suffix('')} has {len(choices)} files for the band "
                    f"{word}{': ' * bool(choices)}{some_of([p for _, p in choices])}. Expected one."
                )
        stacks[name] = [min(files[word])[1] for word in words if files[word]]
    if problems:
        raise GigasegError(*problems)
    return stacks


def no_band_files(where: object, words: Sequence[str]) -> GigasegError:
    return GigasegError(
        f"{where} is no folder with files named for the bands {some_of(words)}, such as "
        f"scene_{words[0]}.tif. Name their folder, or give --bands as numbers."
    )
