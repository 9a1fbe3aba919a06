"""`--bands`: which bands of a file, or which files, make an image."""

from collections.abc import Sequence

from gigaseg.core.errors import GigasegError, PastLimit
from gigaseg.core.limits import MOST_BANDS
from gigaseg.core.settings import Settings


class BandChoice(Settings):
    numbers: tuple[int, ...] = ()
    """From 1."""
    words: tuple[str, ...] = ()
    """Each marks the files of one band, as B04 does in scene_B04.tif."""
    out_of: int | None = None
    """In a model: how many bands its training files had, alpha included."""


def band_choice(given: str | Sequence[int | str] | None) -> BandChoice | None:
    if given is None:
        return None
    parts = [str(part).strip() for part in (given.split(",") if isinstance(given, str) else given)]
    if len(parts) > MOST_BANDS:
        raise PastLimit(f"--bands names {len(parts):,} bands; the limit is {MOST_BANDS:,}.")
    if parts and all(part.isdecimal() and int(part) for part in parts):
        return BandChoice(numbers=tuple(map(int, parts)))
    if parts and all(any(map(str.isalpha, part)) for part in parts):
        return BandChoice(words=tuple(parts))
    raise GigasegError(
        f"--bands {','.join(parts)} is no list of bands. Expected numbers from 1, such as 4,3,2, "
        "or the words that mark each band's files, such as B04,B03,B02."
    )
