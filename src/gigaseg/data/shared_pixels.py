"""Finding copies of an image, and chips that were cut with an overlap from one picture."""

import hashlib
from collections import Counter
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from gigaseg.core.background import map_ahead
from gigaseg.raster.source import Pixels, Source

LARGEST_CHIP = 2048**2
SIDE = 8
COMPARED_SIDE = 2048
Shift = tuple[int, int, int, int]
"""Two images' indices, and the row and column in the first of the second's corner."""


def shared_pixels(images: Sequence[Source]) -> Iterator[Shift]:
    """Anchors are squares picked by their content, so images agree on them wherever they lie."""
    anchors = np.concatenate([*map_ahead(lambda at: _anchors(*at), enumerate(images), workers=2)])
    anchors = anchors[np.argsort(anchors[:, 0], kind="stable")]
    first, second = anchors[:-1], anchors[1:]
    alike = (first[:, 0] == second[:, 0]) & (first[:, 1] != second[:, 1])
    shifts = np.column_stack([first[:, 1], second[:, 1], first[:, 2:] - second[:, 2:]])[alike]
    tried = set()
    for (one, other, row, column), _ in Counter(map(tuple, shifts.tolist())).most_common():
        if (one, other) not in tried:
            tried.add((one, other))
            if _agree(images[one], images[other], row, column):
                yield one, other, row, column


def _anchors(index: int, image: Source) -> NDArray[np.int64]:
    """Return rows of hash, image, row and column. The first stands for the image as a whole."""
    extent, is_chip = image.extent, image.extent.area <= LARGEST_CHIP
    pixels = image.read(extent if is_chip else extent.middle(512)).pixels
    digest = hashlib.blake2b(repr(extent).encode() + pixels[:, ::4, ::4].tobytes(), digest_size=7)
    whole = np.array([[int.from_bytes(digest.digest()), index, 0, 0]])
    if not is_chip or min(extent.height, extent.width) <= SIDE:
        return whole
    plane = _as_bytes(pixels[len(pixels) // 2])
    squares = np.lib.stride_tricks.sliding_window_view(plane, (SIDE, SIDE))
    mixed = squares[..., 0, 0] * 31 + squares[..., 2, 7] * 17 + squares[..., 7, 3] * 113
    rows, columns = np.nonzero((mixed == 77) & (squares[..., 0, 0] != squares[..., 7, 3]))
    picked = squares[rows, columns].reshape(-1, SIDE**2)
    hashes = (picked.view(np.uint64) * _ODD).sum(1) >> np.uint64(1)
    textured = np.count_nonzero(np.diff(picked), axis=1) > SIDE**2 / 2
    found = np.column_stack([hashes.astype(np.int64), np.full_like(rows, index), rows, columns])
    return np.concatenate([whole, found[textured & (hashes >> np.uint64(40) & np.uint64(1) == 0)]])


_ODD = np.random.default_rng(0).integers(1 << 62, size=SIDE, dtype=np.uint64) * 2 + 1


def _as_bytes(plane: Pixels) -> NDArray[np.uint8]:
    parts = np.ascontiguousarray(plane).view(np.uint8).reshape(*plane.shape, -1)
    return parts[..., 0] if plane.itemsize == 1 else np.asarray(parts.sum(2, np.uint8))


def _agree(one: Source, other: Source, row: int, column: int) -> bool:
    """A logo or a frame is shared too, so all that the two have in common must be equal."""
    common = other.extent.moved(row, column).clipped_to(one.extent).middle(COMPARED_SIDE)
    ours, theirs = one.read(common).pixels, other.read(common.moved(-row, -column)).pixels
    return np.array_equal(ours, theirs, equal_nan=True) and bool((ours != ours[:, :1, :1]).any())
