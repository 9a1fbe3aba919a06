"""Finished blocks on disk, so that a map that was cut short goes on where it stopped."""

from compression import zstd
from pathlib import Path

import numpy as np

from gigaseg.core.classes import Planes
from gigaseg.core.outputs import writing
from gigaseg.core.window import Window

_OPTIONS: dict[int, int] = {
    zstd.CompressionParameter.compression_level: 1,
    zstd.CompressionParameter.checksum_flag: 1,
}


def packed(planes: Planes) -> bytes:
    """Zstandard is several times as fast as zlib, both ways."""
    return zstd.compress(planes.ravel().data, options=_OPTIONS)


def unpacked(block: bytes, core: Window) -> Planes:
    """The frame's checksum tells a whole block from one that a crash or a full disk cut off."""
    content = bytearray(zstd.decompress(block))  # Callers write to the planes.
    return np.frombuffer(content, np.uint8).reshape(-1, core.height, core.width)


class BlockStore:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def get(self, core: Window) -> Planes | None:
        try:
            return unpacked(self._path(core).read_bytes(), core)
        except OSError, zstd.ZstdError, ValueError:
            return None

    def has(self, core: Window) -> bool:
        """It may still turn out to be damaged."""
        return self._path(core).exists()

    def put(self, core: Window, block: bytes) -> None:
        path = self._path(core)
        with writing(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_bytes(block)

    def _path(self, core: Window) -> Path:
        return self.folder / str(core.row) / str(core.column)
