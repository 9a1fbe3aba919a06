"""Label rasters, and what their pixels mean."""

from collections import Counter
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from gigaseg.core.classes import IGNORE, ClassTable, Labels
from gigaseg.core.errors import GigasegError, some_of
from gigaseg.core.window import Window
from gigaseg.data.labels import LabelSource
from gigaseg.data.snapping import FEWEST_BLENDS, MARGIN, SMALLEST_GAP, Snapper
from gigaseg.metrics.counts import Tally, runs
from gigaseg.raster.file import RasterFile
from gigaseg.raster.source import Validity

SCAN_TILE = 2048
WHITE = 0xFFFFFF
_GREY = 0x010101


class MaskFile:
    """A mask stores one code per pixel: a value, a palette index, or a packed RGB colour."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.file = RasterFile(path)
        self.used = [self.file.extent]
        """The windows that lie under images."""
        self.is_rgb = (self.file.bands, self.file.dtype) == (3, "uint8")
        self.one_bit, self.is_lossy = self.file.bits == 1, self.file.is_lossy
        if self.file.bands != 1 and not self.is_rgb:
            raise GigasegError(
                f"{path} has {self.file.bands} bands of {self.file.dtype}; expected a mask of one "
                "band or of RGB colours. Save it as one of those."
            )

    @property
    def nodata_code(self) -> int | None:
        nodata = self.file.nodata
        if nodata is None or not float(nodata).is_integer():
            return None
        return int(nodata) * (_GREY if self.is_rgb else 1)

    def color_of(self, code: int) -> int | None:
        if self.is_rgb:
            return code
        if self.file.palette is not None:
            return int.from_bytes(self.file.palette[code, :3].tobytes())
        if self.one_bit:
            return code * WHITE
        return code * _GREY if 0 <= code <= 255 else None

    def value_of(self, code: int, white_is_one: bool = False) -> int | None:
        """A colour has a value only if it is grey. One bit means 0 and 255, or 0 and 1."""
        if not self.is_rgb and (white_is_one or not self.one_bit):
            return code
        color = self.color_of(code)
        return None if color is None or color % _GREY else color // _GREY

    def tiles(self) -> Iterator[Window]:
        return (tile for window in self.used for tile in window.tiles(SCAN_TILE, SCAN_TILE))

    def histogram(self, most: int) -> Counter[int]:
        """Count the valid pixels of each code, stopping early past `most` codes."""
        found: Counter[int] = Counter()
        for tile in self.tiles():
            codes, valid = self.codes(tile)
            if valid is None or valid.any():
                found.update(self._tally(*runs(codes if valid is None else codes[valid])))
            if len(found) > most:
                break
        return found

    def codes(self, window: Window) -> tuple[NDArray[Any], Validity | None]:
        pixels, valid = self.file.read(window)
        if self.is_rgb:
            codes = pixels[0].astype(np.uint32)
            for channel in pixels[1:]:
                codes <<= 8
                codes |= channel
            return codes, valid
        if pixels.dtype.kind == "f":
            # NaN never equals its neighbour, so it would make no runs.
            return np.nan_to_num(pixels[0], nan=np.inf), valid
        return pixels[0], valid

    def _tally(self, run_codes: NDArray[Any], lengths: Tally) -> dict[int, int]:
        distinct, which = np.unique(run_codes, return_inverse=True)
        if (fractions := distinct[distinct % 1 != 0]).size:
            raise GigasegError(
                f"{self.path} holds {some_of(fractions.tolist())}; expected whole numbers, one "
                "per class. If it was resized, resize it again by nearest neighbour."
            )
        pixels = np.bincount(which, lengths)
        return {int(code): int(count) for code, count in zip(distinct, pixels, strict=True)}


class RasterLabels(LabelSource):
    """A mask, decoded by a table. Nodata is ignored, unless it is all that a class has."""

    def __init__(self, mask: MaskFile, table: ClassTable, may_snap: bool = True) -> None:
        self.path, self.mask, self.table, self.may_snap = mask.path, mask, table, may_snap
        self._by_color = bool(table.colors) and (mask.is_rgb or not table.values)

    def read(self, window: Window) -> Labels:
        codes, valid = self.mask.codes(window)
        run_codes, lengths = runs(codes)
        distinct, which = np.unique(run_codes, return_inverse=True)
        indices = [self.index_of(code) for code in distinct.tolist()]
        unknown = distinct[[index is None for index in indices]]
        if unknown.size and (valid is None or np.isin(codes[valid], unknown).any()):
            labels = self._snap(window)
        else:
            lookup = np.array([IGNORE if index is None else index for index in indices], np.uint8)
            labels = np.repeat(lookup[which], lengths).reshape(codes.shape)
        if valid is not None and (labels[~valid] != IGNORE).any():
            is_a_gap = np.isin(codes, [*self._histogram]) if self.may_snap else False
            labels[~valid & is_a_gap] = IGNORE
        return labels

    def release(self) -> None:
        self.mask.file.release()

    def index_of(self, code: float) -> int | None:
        if not float(code).is_integer():
            return None
        if self._by_color:
            color = self.mask.color_of(int(code))
            return None if color is None else self.table.colors.get(color)
        value = self.mask.value_of(int(code), white_is_one=1 in self.table.values)
        return None if value is None else self.table.values.get(value)

    @cached_property
    def _histogram(self) -> Counter[int]:
        return self.mask.histogram(most=10_000)

    def _snap(self, window: Window) -> Labels:
        if isinstance(self._snapper, GigasegError):
            raise self._snapper
        self.snapped = True
        around = window.grown(MARGIN).clipped_to(self.mask.file.extent)
        labels = self._snapper.snap(self.mask.file.read(around).pixels)
        return labels[window.relative_to(around).slices]

    @cached_property
    def _snapper(self) -> Snapper | GigasegError:
        """Decide once, for the whole mask, whether its unknown codes are blur."""
        mask, file = self.mask, self.mask.file
        unknown = {
            code: n for code, n in self._histogram.most_common() if self.index_of(code) is None
        }
        known = (
            self.table.colors
            if self._by_color
            else {v * _GREY: i for v, i in self.table.values.items()}
        )
        is_picture = file.dtype == "uint8" and file.palette is None
        fits = all(0 <= code <= WHITE and (mask.is_rgb or not code % _GREY) for code in known)
        if (
            self.may_snap
            and is_picture
            and fits
            and (mask.is_lossy or len(unknown) >= FEWEST_BLENDS)
        ):
            snapper = Snapper({tuple(c.to_bytes(3)[: file.bands]): i for c, i in known.items()})
            if snapper.gap >= SMALLEST_GAP and not any(
                snapper.has_a_stranger(*file.read(tile), mask.is_lossy) for tile in mask.tiles()
            ):
                return snapper
        listed = []
        for code, pixels in unknown.items():
            color, value = mask.color_of(code), mask.value_of(code)
            as_color = color is not None and (self._by_color or value is None)
            what = f"colour #{color:06X}" if as_color else f"value {value}"
            listed.append(f"{what} ({pixels:,} pixels)")
        return GigasegError(
            f"{self.path} holds {some_of(listed)}, which no class has. Add a row for each to the "
            "classes file, named 'ignore' if it is no class. A mask that JPEG or smooth resizing "
            "has blurred beyond telling its classes apart must be exported again without loss."
        )
