"""An image and its label layers as tiles at every zoom, in memory that does not grow with it."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

import numpy as np
from PIL import Image

from gigaseg.core.background import map_ahead
from gigaseg.core.classes import IGNORE, Labels
from gigaseg.core.reporter import Progress
from gigaseg.core.window import Window
from gigaseg.report.colors import BACKDROP, as_palette_picture

TILE, BLOCK_LEVELS, IMAGE = 512, 2, "image"
"""A block, which one thread reads and cuts up, spans so many halvings."""
MOST_THREADS = 8


class Square(NamedTuple):
    """The layers of one part of the image. Empty ones are left out."""

    image: Image.Image | None
    labels: dict[str, Labels]


class Pyramid:
    """Level 0 is the full size. A tile lies at LAYER/LEVEL/ROW/COLUMN."""

    def __init__(self, folder: Path, extent: Window, palettes: Mapping[str, bytes]) -> None:
        self.folder, self.extent, self.palettes = folder, extent, palettes
        self.top = ((max(extent.height, extent.width) - 1) // TILE).bit_length()
        self.layers = [IMAGE, *palettes]
        grids = (extent.reduced(TILE << level) for level in range(self.top + 1))
        self.present = [np.zeros((grid.height, grid.width), np.uint8) for grid in grids]
        """For each tile, a bit for each layer that has it."""
        self._clear = {name: np.frombuffer(p, np.uint8)[3::4] == 0 for name, p in palettes.items()}

    def build(self, read: Callable[[Window], Square], threads: int, progress: Progress) -> None:
        """`read` gives the layers of a window. Any thread may call it."""
        level = min(BLOCK_LEVELS, self.top)
        side = TILE << level

        def block(place: tuple[int, int]) -> Square:
            window = Window(*place, 1, 1).enlarged(side).clipped_to(self.extent)
            square = _padded(read(window), side)
            for finer in range(level + 1):
                square = _halved(square) if finer else square
                count = 1 << level - finer
                self._save(square, finer, Window(*place, 1, 1).enlarged(count))
            return square

        def counted(squares: Iterator[Square]) -> Iterator[Square]:
            for done, square in enumerate(squares):
                progress(0.99 * done / self.present[level].size)
                yield square

        places = self._below(self.top, (0, 0), level)
        with closing(map_ahead(block, places, min(threads, MOST_THREADS))) as squares:
            self._assembled(self.top, (0, 0), level, counted(squares))

    def _children(self, level: int, place: tuple[int, int]) -> list[tuple[int, int]]:
        rows, columns = self.present[level - 1].shape
        four = ((2 * place[0] + down, 2 * place[1] + across) for down, across in np.ndindex(2, 2))
        return [(row, column) for row, column in four if row < rows and column < columns]

    def _below(self, level: int, place: tuple[int, int], lowest: int) -> Iterator[tuple[int, int]]:
        """In the order in which `_assembled` takes them."""
        if level == lowest:
            yield place
        else:
            for child in self._children(level, place):
                yield from self._below(level - 1, child, lowest)

    def _assembled(
        self, level: int, place: tuple[int, int], lowest: int, blocks: Iterator[Square]
    ) -> Square:
        if level == lowest:
            return next(blocks)
        parts = {
            Window(child[0] % 2, child[1] % 2, 1, 1).enlarged(TILE): self._assembled(
                level - 1, child, lowest, blocks
            )
            for child in self._children(level, place)
        }
        square = _halved(_joined(parts, 2 * TILE))
        self._save(square, level, Window(*place, 1, 1))
        return square

    def _save(self, square: Square, level: int, tiles: Window) -> None:
        for tile in tiles.clipped_to(Window(0, 0, *self.present[level].shape)).tiles(1, 1):
            part = tile.relative_to(tiles).enlarged(TILE)
            if square.image:
                picture = square.image.crop((part.column, part.row, part.right, part.bottom))
                picture.save(self._claim(IMAGE, level, tile, "jpg"), quality=88)
            for name, labels in square.labels.items():
                own = np.ascontiguousarray(labels[part.slices])
                if own.min() != own.max() or not self._clear[name][own[0, 0]]:
                    picture = as_palette_picture(own, self.palettes[name])
                    picture.save(self._claim(name, level, tile, "png"), compress_level=1)

    def _claim(self, layer: str, level: int, tile: Window, suffix: str) -> Path:
        self.present[level][tile.row, tile.column] |= 1 << self.layers.index(layer)
        folder = self.folder / layer / str(level) / str(tile.row)
        folder.mkdir(parents=True, exist_ok=True)
        return folder / f"{tile.column}.{suffix}"


def _padded(square: Square, side: int) -> Square:
    is_full = square.image and square.image.size == (side, side)
    return square if is_full else _joined({Window(0, 0, side, side): square}, side)


def _joined(parts: Mapping[Window, Square], side: int) -> Square:
    image, layers = None, dict[str, Labels]()
    for at, part in parts.items():
        if part.image:
            image = image or Image.new("RGB", (side, side), BACKDROP)
            image.paste(part.image, (at.column, at.row))
        for name, labels in part.labels.items():
            whole = layers.setdefault(name, np.full((side, side), IGNORE, np.uint8))
            whole[Window(at.row, at.column, *labels.shape).slices] = labels
    return Square(image, layers)


def _halved(square: Square) -> Square:
    labels = {name: np.ascontiguousarray(layer[::2, ::2]) for name, layer in square.labels.items()}
    return Square(square.image and square.image.reduce(2), labels)
