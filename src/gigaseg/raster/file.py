"""A raster file, read by window at a cost that does not grow with the file.

A tiled file is read in place. PNG, JPEG and striped TIFF have no cheap windows: a small one is
decoded into a bounded cache, and a large one is staged once as a raw copy.
"""

import threading
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from cachetools import LRUCache, cached
from pydantic import PositiveFloat, TypeAdapter
from rasterio.enums import ColorInterp, MaskFlags

from gigaseg.core.bands import BandChoice
from gigaseg.core.errors import GigasegError, some_of
from gigaseg.core.limits import check_size
from gigaseg.core.location import Location, Url
from gigaseg.core.window import Window
from gigaseg.raster.dependencies import list_dependencies
from gigaseg.raster.gdal import gdal_window, georeference_of, open_raster, reading, strictly
from gigaseg.raster.orientation import Orientation
from gigaseg.raster.source import SLIDE_TAG, Patch, Pixels, Source, patch_of
from gigaseg.raster.staging import StagedCopy

LARGEST_DECODED_BYTES = 128 << 20
DECODED_CACHE_BYTES = 768 << 20
WIDEST_CHEAP_STRIP = 8192
"""A VRT of files in wider strips is staged as they would be."""

_SLIDE_FACTS = TypeAdapter(tuple[tuple[PositiveFloat, PositiveFloat] | None, tuple[int, int]])
_decoded: LRUCache[object, Patch] = LRUCache(
    DECODED_CACHE_BYTES,
    getsizeof=lambda patch: patch.pixels.nbytes + (0 if patch.valid is None else patch.valid.size),
)
_decoded_lock = threading.Lock()


class _Bands(NamedTuple):
    """By their numbers in the file."""

    data: list[int]
    alpha: int | None
    masked: bool


class RasterFile(Source):
    """The values as they are stored: a palette is not applied. Alpha is validity, not a band."""

    def __init__(self, path: Location, choice: BandChoice | None = None) -> None:
        if isinstance(path, Path) and not path.is_file():
            raise GigasegError(f"{path} does not exist. Expected an image file.")
        self.path, self.name = path, str(path)
        with reading(path) as dataset:
            self._stored = Window(0, 0, dataset.height, dataset.width)
            self._tiled = dataset.block_shapes[0][1] < dataset.width if dataset.count else False
            picked = len(choice.numbers) if choice and choice.numbers else dataset.count
            check_size(path, self._stored, picked, self._tiled)
            self._bands = _bands_of(dataset, path, choice)
            self._describe(dataset)
        self._lock = threading.Lock()
        self._staged: StagedCopy | None = None
        self._idle: list[Any] = []

    def _describe(self, dataset: Any) -> None:
        data, alpha, masked = self._bands
        self.bands, self.bands_in_file, self.alpha = len(data), dataset.count, alpha
        self.dtype = np.result_type(*{dataset.dtypes[band - 1] for band in data}).name
        self.nodata, self.driver = dataset.nodatavals[data[0] - 1], dataset.driver
        self.may_have_gaps = masked or alpha is not None or "float" in self.dtype
        self.georeference = georeference_of(dataset)
        # A georeference describes the stored pixels.
        self.orientation = Orientation() if self.ground else Orientation.of(self.path, dataset)
        self.extent = self.orientation.extent(self._stored)
        self.is_lossy = "JPEG" in (dataset.driver, *dataset.tags(ns="IMAGE_STRUCTURE").values())
        self.tags: dict[str, str] = dataset.tags()
        with suppress(KeyError, ValueError):
            self.pixel_size, self.drawing_origin = _SLIDE_FACTS.validate_json(self.tags[SLIDE_TAG])
        self.bits = int(dataset.tags(data[0], ns="IMAGE_STRUCTURE").get("NBITS", 0)) or None
        is_palette = dataset.colorinterp[data[0] - 1] == ColorInterp.palette and len(data) == 1
        self.palette = _palette(dataset, data[0]) if is_palette else None

        self.files = (self.path, *list_dependencies(self.path, dataset))
        self._plain = not self._tiled and not self.bits and _is_plain_and_whole(dataset, self.path)
        self._slow_to_open = dataset.driver != "GTiff" or isinstance(self.path, Url)
        if dataset.driver == "VRT":
            self._tiled = not any(map(_has_wide_strips, self.files[1:5]))

    def __getstate__(self) -> dict[str, Any]:
        """For a cluster's worker, which has its own handles and its own working folder."""
        path = self.path.absolute() if isinstance(self.path, Path) else self.path
        return vars(self) | {"path": path, "_lock": None, "_staged": None, "_idle": []}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _lock=threading.Lock())

    def read(self, window: Window) -> Patch:
        return self.orientation.shown(self._read(self.orientation.stored(window, self.extent)))

    def read_alpha(self, window: Window) -> Pixels:
        with reading(self.path) as dataset:
            return np.asarray(dataset.read(self.alpha, window=gdal_window(window)))

    def probe(self) -> None:
        corner = Window(self._stored.height - 1, self._stored.width - 1, 1, 1)
        if self._is_small or self._tiled or self.driver != "GTiff":
            self._read(corner)
        else:
            with reading(self.path) as dataset:
                _decode(self._bands, self.dtype, dataset, corner)

    def release(self) -> None:
        with self._lock, _decoded_lock:
            _decoded.pop(self, None)
            self._staged, self._idle = None, []

    @property
    def _is_small(self) -> bool:
        size = self._stored.area * self.bands * np.dtype(self.dtype).itemsize
        return size <= LARGEST_DECODED_BYTES

    def _read(self, window: Window) -> Patch:
        decode = partial(_decode, self._bands, self.dtype)
        if self._tiled and self._slow_to_open:
            with self._lock:
                dataset = self._idle.pop() if self._idle else None
            with strictly(self.path):
                dataset = dataset or open_raster(self.path)
                patch = decode(dataset, window)
            self._idle.append(dataset)
            return patch
        if self._tiled or (self._plain and not self._is_small):
            # A handle per read is safe in any thread, and holds no descriptor or cache after.
            with reading(self.path, GTIFF_DIRECT_IO=not self._tiled) as dataset:
                return decode(dataset, window)
        with self._lock:
            if self._is_small:
                return _decode_whole(self).crop(window)
            shape = (self.bands, self._stored.height, self._stored.width)
            staged = self._staged = self._staged or StagedCopy(
                self.path, decode, shape, self.dtype, self.may_have_gaps
            )
        return staged.read(window)


def _bands_of(dataset: Any, path: Location, choice: BandChoice | None) -> _Bands:
    alphas = [n for n, kind in enumerate(dataset.colorinterp, 1) if kind == ColorInterp.alpha]
    data = [number for number in dataset.indexes if number not in alphas]
    if choice and choice.numbers and choice.out_of not in (None, dataset.count):
        # A file of just the first bands needs no picking.
        if choice.numbers != tuple(range(1, len(choice.numbers) + 1)):
            raise GigasegError(
                f"{path} has {dataset.count} band(s), but the model was trained on the bands "
                f"{some_of(choice.numbers, 12)} of {choice.out_of}. Pick the same with --bands."
            )
    elif choice and choice.numbers:
        if max(choice.numbers) > dataset.count:
            raise GigasegError(
                f"{path} has {dataset.count} band(s), and --bands asks for band "
                f"{max(choice.numbers)}. Count them from 1."
            )
        data = list(choice.numbers)
    if not data or "complex" in dataset.dtypes[data[0] - 1]:
        raise GigasegError(f"{path} has no band of real numbers. Export the bands to use.")
    masked = not {MaskFlags.all_valid, MaskFlags.alpha} & {*dataset.mask_flag_enums[data[0] - 1]}
    return _Bands(data, next((number for number in alphas if number not in data), None), masked)


def _decode(bands: _Bands, dtype: str, dataset: Any, window: Window) -> Patch:
    where, valid = gdal_window(window), None
    if len({*dataset.dtypes}) == 1:
        pixels = dataset.read(bands.data, window=where)
    else:
        pixels = np.stack([dataset.read(n, window=where, out_dtype=dtype) for n in bands.data])
    if bands.masked:
        valid = dataset.read_masks(bands.data, window=where).any(axis=0)
    if bands.alpha is not None:
        opaque = dataset.read(bands.alpha, window=where) > 0
        valid = opaque if valid is None else valid & opaque
    return patch_of(pixels, valid)


@cached(_decoded, key=lambda file: file, lock=_decoded_lock)
def _decode_whole(file: RasterFile) -> Patch:
    with reading(file.path) as dataset:
        if not file.may_have_gaps:
            return _decode(file._bands, file.dtype, dataset, file._stored)
        # In strips, so that GDAL still has the pixels at hand when asked for their validity.
        rows = max((4 << 20) // (file._stored.width * dataset.count), 1)
        pixels = np.empty((file.bands, file._stored.height, file._stored.width), file.dtype)
        valid = np.empty(pixels.shape[1:], bool)
        for strip in file._stored.tiles(rows, file._stored.width):
            part = _decode(file._bands, file.dtype, dataset, strip)
            pixels[:, *strip.slices] = part.pixels
            valid[strip.slices] = True if part.valid is None else part.valid
        return patch_of(pixels, valid)


def _is_plain_and_whole(dataset: Any, path: Location) -> bool:
    """GDAL reads an uncompressed TIFF's windows directly, but then overlooks a missing end."""
    if dataset.driver != "GTiff" or dataset.compression or isinstance(path, Url):
        return False
    last = (dataset.height - 1) // dataset.block_shapes[0][0]
    start, length = (
        dataset.get_tag_item(f"BLOCK_{fact}_0_{last}", "TIFF", dataset.count)
        for fact in ("OFFSET", "SIZE")
    )
    return bool(start and length) and int(start) + int(length) <= path.stat().st_size


def _has_wide_strips(path: Location) -> bool:
    try:
        with reading(path) as dataset:
            return bool(dataset.block_shapes[0][1] > WIDEST_CHEAP_STRIP)
    except GigasegError:
        return False


def _palette(dataset: Any, band: int) -> Pixels:
    """(entries, 4) RGBA, with an entry for every value of the band's type."""
    palette = np.zeros((np.iinfo(dataset.dtypes[band - 1]).max + 1, 4), np.uint8)
    entries = dataset.colormap(band)
    palette[list(entries)] = list(entries.values())
    return palette
