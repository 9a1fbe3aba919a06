"""Opening images, and finding them in folders."""

import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from gigaseg.core.bands import BandChoice
from gigaseg.core.errors import GigasegError
from gigaseg.core.location import Location
from gigaseg.core.window import Window
from gigaseg.raster.combined import BandStack
from gigaseg.raster.file import RasterFile
from gigaseg.raster.gdal import PIXEL_SUFFIXES
from gigaseg.raster.slide import SLIDE_SUFFIXES, Slide
from gigaseg.raster.source import Patch, Source, patch_of

SUFFIXES = PIXEL_SUFFIXES | SLIDE_SUFFIXES | {".vrt"}
CHECK_PICTURE, VIEWER_TILES = "gigaseg-check.png", "gigaseg-tiles"


class ImageFile(Source):
    """A raster as a picture: a palette becomes RGB, and grey of under 8 bits reaches white."""

    def __init__(self, path: Location, choice: BandChoice | None = None) -> None:
        self.file = file = RasterFile(path, choice)
        self.name, self.extent, self.files = file.name, file.extent, file.files
        self.bands, self.dtype, self.georeference = file.bands, file.dtype, file.georeference
        self.may_have_gaps, self._gain = file.may_have_gaps, 1
        if file.palette is not None:
            self.bands, self.dtype, self.may_have_gaps = 3, "uint8", True
        elif file.bits in (1, 2, 4):
            self._gain = 255 // (2**file.bits - 1)
        else:
            self.nodata = file.nodata

    def read(self, window: Window) -> Patch:
        patch = self.file.read(window)
        if self._gain > 1:
            return Patch(patch.pixels * np.uint8(self._gain), patch.valid)
        if self.file.palette is None:
            return patch
        rgba = self.file.palette[patch.pixels[0]].transpose(2, 0, 1)
        opaque = rgba[3] > 0
        return patch_of(rgba[:3], opaque if patch.valid is None else opaque & patch.valid)

    def probe(self) -> None:
        self.file.probe()

    def release(self) -> None:
        self.file.release()


def open_image(files: Sequence[Location], choice: BandChoice | None = None) -> Source:
    """Open one file, or stack several as bands."""
    if len(files) > 1:
        return BandStack([ImageFile(file) for file in files])
    path = files[0]
    if path.suffix.lower() not in SLIDE_SUFFIXES:
        image = ImageFile(path, choice)
        if not (isinstance(path, Path) and _is_from_a_scanner(image.file.tags)):
            return image
    if not (isinstance(path, Path) and path.is_file()):
        raise GigasegError(f"{path} is no file on this machine. Slides are read from disk.")
    if choice and choice.numbers not in ((), (1, 2, 3)) and not choice.out_of:
        raise GigasegError(f"{path} is a slide, which is read as RGB. Leave out --bands.")
    return Slide(path)


def _is_from_a_scanner(tags: dict[str, str]) -> bool:
    """Some slides are named .tif."""
    description, software = (tags.get(f"TIFFTAG_{k}", "") for k in ("IMAGEDESCRIPTION", "SOFTWARE"))
    return description.startswith("Aperio ") or software.startswith("Philips DP")


def find_rasters(folder: Path, suffixes: frozenset[str] = SUFFIXES) -> list[Path]:
    """Return the image files under a folder, relative to it and sorted. Hidden ones are not."""
    found = []
    for parent, subfolders, names in os.walk(folder, followlinks=True):
        here = Path(parent).relative_to(folder)
        ancestors = {(folder / above).resolve() for above in (here, *here.parents)}
        subfolders[:] = [
            name
            for name in subfolders
            if _is_shown(name) and Path(parent, name).resolve() not in ancestors
        ]
        found += [here / name for name in names if _is_shown(name)]
    return sorted(path for path in found if path.suffix.lower() in suffixes)


def _is_shown(name: str) -> bool:
    return not name.startswith(".") and name not in ("__MACOSX", CHECK_PICTURE, VIEWER_TILES)
