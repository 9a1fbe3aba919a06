"""What every image looks like to the rest of gigaseg."""

from abc import ABC, abstractmethod
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from gigaseg.core.errors import GigasegError
from gigaseg.core.limits import check_size
from gigaseg.core.location import Location
from gigaseg.core.spec import ANY_TYPE
from gigaseg.core.window import Window
from gigaseg.raster.ground import Ground, PixelSize

SLIDE_TAG = "GIGASEG_SLIDE"
Pixels = NDArray[Any]
Validity = NDArray[np.bool_]


class Patch(NamedTuple):
    pixels: Pixels
    """(bands, height, width), in the image's own type."""
    valid: Validity | None
    """(height, width), or None where all of it is valid."""

    @property
    def extent(self) -> Window:
        return Window(0, 0, *self.pixels.shape[1:])

    def crop(self, window: Window) -> Patch:
        valid = None if self.valid is None else self.valid[window.slices]
        return Patch(self.pixels[:, *window.slices], valid)

    def mirrored(self) -> Patch:
        return Patch(self.pixels[..., ::-1], None if self.valid is None else self.valid[:, ::-1])


def patch_of(pixels: Pixels, valid: Validity | None) -> Patch:
    """Also mark as invalid the pixels with no finite band."""
    if pixels.dtype.kind == "f":
        finite = np.asarray(np.isfinite(pixels).any(axis=0))
        valid = finite if valid is None else valid & finite
    return Patch(pixels, None if valid is None or valid.all() else valid)


class Source(ABC):
    name: str
    extent: Window
    bands: int
    dtype: str
    nodata: float | None = None
    may_have_gaps: bool = True
    files: tuple[Location, ...] = ()
    """All that its pixels come from."""
    levels: tuple[int, ...] = (1,)
    """The factors by which it holds reduced copies of itself."""
    drawing_origin: tuple[int, int] = (0, 0)
    """The column and row that shapes in pixel coordinates count from."""

    @cached_property
    def georeference(self) -> dict[str, Any]:
        """The arguments that give a new raster the same place on the ground."""
        return {}

    @property
    def map_tags(self) -> dict[str, str]:
        """What a map must remember of the image, where no georeference says it."""
        return {}

    @cached_property
    def ground(self) -> Ground | None:
        return Ground.of(self.georeference)

    @cached_property
    def pixel_size(self) -> PixelSize | None:
        return self.ground.pixel_size(self.extent) if self.ground else None

    @abstractmethod
    def read(self, window: Window) -> Patch:
        """Read a window that lies inside the extent. Any thread may call this."""

    def read_level(self, window: Window, level: int) -> Patch:
        """Read a window, given in full-size pixels, from one of `levels`."""
        return self.read(window)

    def validity(self, window: Window) -> Validity | None:
        return self.read(window).valid if self.may_have_gaps else None

    def probe(self) -> None:  # noqa: B027
        """Raise now if the file is cut short, as far as a quick look can tell."""

    def release(self) -> None:  # noqa: B027
        """Drop what was kept to make reads fast. The source stays usable."""

    def check_like(self, bands: int, dtype: str, other: str) -> None:
        """Refuse pixels that `other` would misread. A grey photo stands for an RGB one."""
        dtype = self.dtype if dtype == ANY_TYPE else dtype
        grey_photo = (self.bands, bands, dtype) == (1, 3, "uint8")
        same_type = self.dtype == dtype or ("float" in self.dtype and "float" in dtype)
        if not same_type or (self.bands != bands and not grey_photo):
            pick = f"Pick {bands} with --bands" if same_type else "Use images of one kind"
            raise GigasegError(
                f"{self.name} has {self.bands} band(s) of {self.dtype}, but {other} has {bands} "
                f"of {dtype}. {pick}, or train a model on this kind."
            )


class ArraySource(Source):
    """An image in memory: (height, width) or (height, width, bands), masked or not."""

    def __init__(self, array: Pixels, pixel_size: PixelSize | None = None) -> None:
        if array.ndim not in (2, 3) or array.size == 0 or array.dtype.kind not in "uif":
            raise GigasegError(
                f"The array has shape {array.shape} and type {array.dtype}; expected numbers "
                "as (height, width) or (height, width, bands)."
            )
        self._array = array[None] if array.ndim == 2 else array.transpose(2, 0, 1)
        self.name = f"The array of shape {array.shape}, read as (height, width, bands),"
        self.bands, height, width = self._array.shape
        self.extent = Window(0, 0, height, width)
        self.dtype, self.pixel_size = array.dtype.name, pixel_size
        check_size(self.name, self.extent, self.bands)

    def read(self, window: Window) -> Patch:
        part = self._array[:, *window.slices]
        masked = np.ma.is_masked(part)
        valid = np.asarray(~np.ma.getmaskarray(part).all(axis=0)) if masked else None
        return patch_of(np.asarray(part), valid)
