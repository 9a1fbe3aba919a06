"""Regrouping windows so that each of a file's tiles is written once, and whole.

GDAL can lose part of a tile that is written in pieces while other threads read other files.
"""

import zlib
from collections import defaultdict

import numpy as np

from gigaseg.core.classes import IGNORE, Planes
from gigaseg.core.window import Window

TILE = 512
MOST_PLAIN_BYTES = 16 << 20
"""Past this, pieces wait compressed, so that a wide map takes little more memory."""


class WholeTiles:
    """Windows must cover the extent, each after those above it and to its left."""

    def __init__(self, height: int, width: int) -> None:
        self._extent, self._plain_bytes = Window(0, 0, height, width), 0
        self._waiting: dict[Window, list[tuple[Window, Planes | bytes]]] = defaultdict(list)

    def completed_by(self, window: Window, planes: Planes) -> tuple[Window, Planes] | None:
        """Return the tiles that now lack nothing, unless they hold no label."""
        top, left = window.row - window.row % TILE, window.column - window.column % TILE
        bottom, right = (
            end if end == last else end - end % TILE
            for end, last in (
                (window.bottom, self._extent.height),
                (window.right, self._extent.width),
            )
        )
        done, has_labels = Window(top, left, bottom - top, right - left), planes[0].min() != IGNORE
        for rest in window.without(done) if has_labels else ():
            for tile in rest.reduced(TILE).tiles(1, 1):
                piece = rest.clipped_to(tile.enlarged(TILE))
                self._hold(tile, piece, planes[:, *piece.relative_to(window).slices])

        tiles = done.reduced(TILE).tiles(1, 1) if done.area else ()
        pieces = [self._taken(*held) for tile in tiles for held in self._waiting.pop(tile, ())]
        if has_labels and (own := window.clipped_to(done)).area:
            pieces.append((own, planes[:, *own.relative_to(window).slices]))
        if not pieces:
            return None
        whole = np.full((len(planes), done.height, done.width), IGNORE, np.uint8)
        for piece, content in pieces:
            whole[:, *piece.relative_to(done).slices] = content
        return done, whole

    def _hold(self, tile: Window, piece: Window, planes: Planes) -> None:
        if self._plain_bytes > MOST_PLAIN_BYTES:
            self._waiting[tile].append((piece, zlib.compress(planes.tobytes(), 1)))
        else:
            self._waiting[tile].append((piece, planes.copy()))
            self._plain_bytes += planes.size

    def _taken(self, piece: Window, held: Planes | bytes) -> tuple[Window, Planes]:
        if isinstance(held, bytes):
            planes = np.frombuffer(zlib.decompress(held), np.uint8)
            return piece, planes.reshape(-1, piece.height, piece.width)
        self._plain_bytes -= held.size
        return piece, held
