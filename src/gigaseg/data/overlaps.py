"""Which images show the same ground, and where."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from affine import Affine

from gigaseg.core.window import Window
from gigaseg.data.scene import Scene
from gigaseg.data.shared_pixels import shared_pixels
from gigaseg.raster.ground import DEGREES, applied, outline, window_around
from gigaseg.raster.source import Source

TOLERANCE = 1
"""Sheets that share no more than a line of pixels only touch."""
THINNEST_REMAINDER = 8


class Frame(NamedTuple):
    """Images that overlap form a group, and are placed in the pixels of one of them."""

    group: int
    to_group: Affine

    def out_of(self, window: Window) -> Window:
        return window_around(applied(self.to_group, outline(window, steps=1)))

    def into(self, window: Window) -> Window:
        return window_around(applied(~self.to_group, outline(window, steps=1)))


Frames = dict[Source, Frame]
Link = tuple[int, int, Affine]
"""Two images' indices, and the way from the second's pixels to the first's."""


def frames_of(scenes: Sequence[Scene]) -> Frames:
    images = list(dict.fromkeys(scene.image for scene in scenes))
    neighbours = defaultdict(list)
    if len(images) > 1:
        copies = ((a, b, Affine.translation(x, y)) for a, b, y, x in shared_pixels(images))
        for one, other, matrix in (*copies, *_shared_ground(images)):
            neighbours[one].append((other, matrix))
            neighbours[other].append((one, ~matrix))
    frames: dict[int, Frame] = {}
    for first in range(len(images)):
        if first not in frames:
            frames[first], reached = Frame(first, Affine.identity()), [first]
            for index in reached:
                for other, matrix in neighbours[index]:
                    if other not in frames:
                        frames[other] = Frame(first, frames[index].to_group @ matrix)
                        reached.append(other)
    return {image: frames[index] for index, image in enumerate(images)}


def _shared_ground(images: Sequence[Source]) -> Iterator[Link]:
    placed = {
        i: image.ground for i, image in enumerate(images) if image.ground and image.pixel_size
    }
    if len(placed) < 2:
        return
    import shapely

    def link(one: int, other: int) -> Link:
        return one, other, placed[other].affine_to(placed[one], images[other].extent)

    edges = np.array([g.to_world(outline(images[i].extent, 2), DEGREES) for i, g in placed.items()])
    edges, first, which = np.unique(edges, return_index=True, return_inverse=True, axis=0)
    indices = np.array([*placed])
    copies = zip(indices[first][which].tolist(), placed, strict=True)
    yield from (link(one, other) for one, other in copies if one != other)
    footprints = np.asarray(shapely.convex_hull(shapely.multipoints(edges)))
    pairs = indices[first][shapely.STRtree(footprints).query(footprints, "intersects")]
    for one, other, matrix in (link(a, b) for a, b in pairs.T.tolist() if a < b):
        common = Frame(one, matrix).out_of(images[other].extent).clipped_to(images[one].extent)
        if min(common.height, common.width) > TOLERANCE:
            yield one, other, matrix


def find_leaks(
    train: Sequence[Scene], val: Sequence[Scene], frames: Frames
) -> dict[Scene, dict[Window, Scene]]:
    """Return the windows of training scenes that val scenes show too."""
    held: dict[int, dict[Window, Scene]] = defaultdict(dict)
    for scene in val:
        held[frames[scene.image].group].setdefault(frames[scene.image].out_of(scene.area), scene)
    leaks: dict[Scene, dict[Window, Scene]] = defaultdict(dict)
    for scene in train:
        frame = frames[scene.image]
        box = frame.out_of(scene.area)
        for window, other in held[frame.group].items():
            common = window.clipped_to(box)
            if min(common.height, common.width) > TOLERANCE * (other.image is not scene.image):
                leaks[scene][frame.into(window).clipped_to(scene.area)] = other
    return leaks


def without_leaks(train: Sequence[Scene], leaks: dict[Scene, dict[Window, Scene]]) -> list[Scene]:
    """Cut each scene into rectangles that avoid its leaks, so that no crop can touch one."""
    kept = []
    for scene in train:
        areas = [scene.area]
        for hole in leaks.get(scene, ()):
            areas = [part for area in areas for part in area.without(hole)]
        thinnest = min(THINNEST_REMAINDER, scene.area.height // 8, scene.area.width // 8)
        kept += [replace(scene, area=a) for a in areas if min(a.height, a.width) >= thinnest]
    return kept
