"""EXIF orientation. Windows are turned, so the file is still decoded once, from top to bottom."""

from pathlib import Path
from typing import Any, NamedTuple, Self

from PIL import Image, PngImagePlugin

from gigaseg.core.location import Location
from gigaseg.core.window import Window
from gigaseg.raster.source import Patch, Pixels

EXIF_ORIENTATION = 274


class Orientation(NamedTuple):
    """What turns the stored pixels into those that viewers show, in this order."""

    transposed: bool = False
    flipped: bool = False
    mirrored: bool = False

    @classmethod
    def of(cls, location: Location, dataset: Any) -> Self:
        code = dataset.tags().get("EXIF_Orientation") if dataset.driver == "JPEG" else None
        if dataset.driver == "PNG" and isinstance(location, Path):
            code = _png_orientation(location)
        number = int(code) if str(code) in [*"2345678"] else 1  # type: ignore[arg-type]
        return cls(number > 4, number in (3, 4, 7, 8), number in (2, 3, 6, 7))

    def extent(self, stored: Window) -> Window:
        return Window(0, 0, stored.width, stored.height) if self.transposed else stored

    def stored(self, window: Window, extent: Window) -> Window:
        row = extent.height - window.bottom if self.flipped else window.row
        column = extent.width - window.right if self.mirrored else window.column
        if self.transposed:
            return Window(column, row, window.width, window.height)
        return Window(row, column, window.height, window.width)

    def shown(self, patch: Patch) -> Patch:
        def turned(array: Pixels) -> Pixels:
            array = array.swapaxes(-1, -2) if self.transposed else array
            return array[..., :: -1 if self.flipped else 1, :: -1 if self.mirrored else 1]

        return Patch(turned(patch.pixels), None if patch.valid is None else turned(patch.valid))


def _png_orientation(path: Path) -> int | None:
    """Like browsers, heed only a tag that comes before the pixels."""
    try:
        with PngImagePlugin.PngImageFile(path) as picture:
            exif = Image.Exif()
            exif.load(picture.info.get("exif", b""))
            return exif.get(EXIF_ORIENTATION)
    except SyntaxError, ValueError, OSError:
        return None
