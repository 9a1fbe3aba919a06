"""The data options that several commands share."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from gigaseg.api import PathLike
from gigaseg.core.bands import band_choice
from gigaseg.core.errors import GigasegError
from gigaseg.core.location import Url, location_of
from gigaseg.data.classes_csv import read_classes
from gigaseg.data.options import BareGround, DataOptions

Bands = str | Sequence[int | str]


def data_options(
    *,
    labels: PathLike | None,
    classes: PathLike | None,
    class_field: str | None,
    aoi: PathLike | None,
    bands: Bands | None,
    bare_ground: BareGround | None,
    line_width: float | str | None,
    benchmark: str | None,
    splits: PathLike | None,
) -> DataOptions:
    if line_width is not None:
        with suppress(ValueError):
            line_width = float(line_width)
    return DataOptions(
        labels=local(labels),
        classes=None if classes is None else read_classes(Path(classes)),
        class_field=class_field,
        aoi=local(aoi),
        bands=band_choice(bands),
        bare_ground=bare_ground,
        line_width=line_width,
        benchmark=benchmark or None,
        splits=local(splits),
    )


def local(given: PathLike | None) -> Path | None:
    location = None if given is None else location_of(given)
    if isinstance(location, Url):
        raise GigasegError(f"Only images are read over HTTP. Download {location} first.")
    return location
