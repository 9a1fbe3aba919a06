"""Finding the images that are adjacent sheets of one grid."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np

from gigaseg.core.groups import connected
from gigaseg.raster.source import Source
from gigaseg.raster.warping import Placement

MOST_GRIDS_PER_KIND = 16


def adjacent_sheets(images: Sequence[Source]) -> list[list[int]]:
    """Group the images by index. Most are alone.

    Sheets may share a collar. Images that mostly cover one another are dates or versions, which
    must not show through each other's gaps.
    """
    grids: dict[object, list[list[tuple[int, tuple[int, int, int, int]]]]] = defaultdict(list)
    for index, image in enumerate(images):
        if image.ground and (matrix := image.ground.transform):
            steps = [f"{step:.4g}" for step in (matrix.a, matrix.b, matrix.d, matrix.e)]
            known = grids[image.ground.crs, image.bands, image.dtype, *steps]
            for grid in known[-MOST_GRIDS_PER_KIND:]:
                if (placed := Placement(image, images[grid[0][0]])).shift is not None:
                    box = placed.footprint
                    break
            else:
                known.append(grid := [])
                box = image.extent
            grid.append((index, (box.column, box.row, box.right, box.bottom)))

    links: list[tuple[int, int]] = []
    stacked = set()
    for grid in (grid for known in grids.values() for grid in known if len(grid) > 1):
        import shapely

        indices, corners = map(np.array, zip(*grid, strict=True))
        corners, first, copies = np.unique(corners, return_index=True, return_counts=True, axis=0)
        indices, boxes = indices[first[copies == 1]], shapely.box(*corners[copies == 1].T)
        one, other = shapely.STRtree(boxes).query(boxes)
        shared = shapely.area(shapely.intersection(boxes[one], boxes[other]))
        covered = (one != other) & (shared > shapely.area(boxes[one]) / 2)
        stacked |= {*indices[one[covered]].tolist()}
        links += zip(indices[one].tolist(), indices[other].tolist(), strict=True)
    return connected(len(images), (link for link in links if not stacked.intersection(link)))
