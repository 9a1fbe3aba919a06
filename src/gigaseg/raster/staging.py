"""A raw copy of a large file that can only be decoded from top to bottom."""

import tempfile
import threading
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from gigaseg.core.errors import GigasegError
from gigaseg.core.location import Location
from gigaseg.core.window import Window
from gigaseg.raster.gdal import open_raster, strictly
from gigaseg.raster.source import Patch, patch_of

BYTES_AT_ONCE = 16 << 20


class StagedCopy:
    """It grows as reads ask for lower rows, so work starts at once.

    Its file has no name, so nothing is left behind, however the process ends.
    """

    def __init__(
        self,
        location: Location,
        decode: Callable[[Any, Window], Patch],
        shape: tuple[int, int, int],
        dtype: str,
        has_gaps: bool,
    ) -> None:
        self._location, self._decode, self._has_gaps = location, decode, has_gaps
        bands, self._height, self._width = shape
        self._row = np.dtype(
            [("pixels", dtype, (bands, self._width)), ("valid", bool, (self._width * has_gaps,))]
        )
        self._lock, self._rows_done, self._dataset = threading.Lock(), 0, None
        self._file = tempfile.TemporaryFile(prefix="gigaseg-", buffering=0)  # noqa: SIM115
        self._mapping_lock = threading.Lock()
        weakref.finalize(self, self._file.close)

    def read(self, window: Window) -> Patch:
        while self._rows_done < window.bottom:
            with self._lock:
                if self._rows_done < window.bottom:
                    self._copy_more()
        # Mapped anew each time, since mapped pages count as the process's memory.
        with self._mapping_lock:
            offset = window.row * self._row.itemsize
            rows = np.memmap(self._file, self._row, "r", offset, window.height)
        columns = window.slices[1]
        pixels = np.array(rows["pixels"][..., columns].swapaxes(0, 1), order="C")
        return patch_of(pixels, np.array(rows["valid"][:, columns]) if self._has_gaps else None)

    def _copy_more(self) -> None:
        with strictly(self._location):
            dataset = self._dataset = self._dataset or open_raster(self._location)
            strip = dataset.block_shapes[0][0]
            count = max(BYTES_AT_ONCE // self._row.itemsize, 1)
            count = min(count - count % strip or count, self._height - self._rows_done)
            pixels, valid = self._decode(dataset, Window(self._rows_done, 0, count, self._width))
        rows = np.empty(count, self._row)
        rows["pixels"] = pixels.swapaxes(0, 1)
        rows["valid"] = valid if self._has_gaps and valid is not None else True
        try:
            with self._mapping_lock:
                self._file.seek(self._rows_done * self._row.itemsize)
                left = rows.view(np.uint8).data
                while left:
                    left = left[self._file.write(left) :]
        except OSError as error:
            raise GigasegError(
                f"{self._location} is not tiled, and its working copy of "
                f"{self._height * self._row.itemsize / 1e9:.1f} GB could not be written in "
                f"{tempfile.gettempdir()} ({error.strerror}). Free some space there, or set "
                "TMPDIR to another folder."
            ) from error
        self._rows_done += count
        if self._rows_done == self._height:
            dataset.close()
