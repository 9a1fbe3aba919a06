"""Between an image's pixels and the ground. Points are rows of (x, y), or of (column, row)."""

import math
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, Self

import numpy as np
from affine import Affine
from numpy.typing import NDArray
from rasterio.transform import GCPTransformer

from gigaseg.core.errors import GigasegError
from gigaseg.core.window import Window
from gigaseg.raster.gdal import GDAL_ERRORS

Points = NDArray[np.float64]
PixelSize = tuple[float, float]
"""Metres on the ground, down and across."""
DEGREES = "EPSG:4326"
FAR = 1e12


@dataclass(frozen=True, eq=False)
class Ground:
    crs: str | None
    transform: Affine | None
    control_points: Any = None

    @classmethod
    def of(cls, georeference: dict[str, Any]) -> Self | None:
        transform, points = georeference.get("transform"), georeference.get("gcps", ())
        if not _are_solvable(points) and (transform is None or transform.is_degenerate):
            return None
        crs = georeference["crs"]
        return cls(crs.to_wkt() if crs else None, transform, points)

    def to_world(self, points: Points, crs: str | None) -> Points:
        if self.transform is not None:
            return reprojected(applied(self.transform, points), self.crs, crs)
        with GCPTransformer(self.control_points) as fit:
            world = np.column_stack(fit.xy(points[:, 1], points[:, 0], offset="ul"))
        return reprojected(world, self.crs, crs)

    def to_pixels(self, points: Points, crs: str | None) -> Points:
        world = reprojected(points, crs, self.crs)
        if self.transform is not None:
            return applied(~self.transform, world)
        with GCPTransformer(self.control_points) as fit:
            return np.column_stack(fit.rowcol(*world.T, op=np.positive)[::-1])

    def carried_to(self, other: Ground, points: Points) -> Points:
        """Return where these pixels lie among another image's."""
        return other.to_pixels(self.to_world(points, self.crs), self.crs)

    def affine_to(self, other: Ground, extent: Window) -> Affine:
        """The same as one matrix, which is exact within one CRS."""
        origin, right, below = self.carried_to(other, outline(extent, steps=1)[[0, 1, 3]])
        (a, d), (b, e) = (right - origin) / extent.width, (below - origin) / extent.height
        return Affine(a, b, origin[0], d, e, origin[1])

    def pixel_size(self, extent: Window) -> PixelSize | None:
        """Measure the middle pixel on the ellipsoid, since map units are not ground metres."""
        crs = self.crs and _crs(self.crs)
        if not crs or not crs.geodetic_crs or not (crs.is_projected or crs.is_geographic):
            return None
        middle = np.array([(extent.width / 2, extent.height / 2)])
        down, across = (self._step(middle, way)[1].item() for way in ((0, 1), (1, 0)))
        return (down, across) if 0 < down < math.inf and 0 < across < math.inf else None

    def pixel_areas(self, centres: Points) -> NDArray[np.float64]:
        """In square metres, for an image with a `pixel_size`. Off the Earth, it is 0."""
        (one, down), (other, across) = (self._step(centres, way) for way in ((0, 0.5), (0.5, 0)))
        areas = 4 * down * across * np.abs(np.sin(np.radians(one - other)))
        return np.where(np.isfinite(areas), areas, 0)

    def _step(self, points: Points, way: tuple[float, float]) -> tuple[Any, Any]:
        """Return the bearing and the metres of a move by some pixels."""
        crs = _crs(self.crs)
        geod = crs.get_geod()
        degrees = DEGREES if abs(geod.a / 6.378e6 - 1) < 0.01 else crs.geodetic_crs.to_wkt()
        start, end = (self.to_world(ends, degrees).T.tolist() for ends in (points, points + way))
        bearing, _, metres = map(np.array, geod.inv(*start, *end))
        return bearing, metres


def _are_solvable(control_points: Any) -> bool:
    if len(control_points) < 3:
        return False
    try:
        with GCPTransformer(control_points):
            return True
    except GDAL_ERRORS:
        return False


def applied(matrix: Affine, points: Points) -> Points:
    x, y = points.T
    return np.column_stack([a * x + b * y + c for a, b, c in np.reshape([*matrix], (3, 3))[:2]])


def reprojected(points: Points, old: str | None, new: str | None) -> Points:
    """A missing CRS is taken to be the other one. Points that have no place there go far away."""
    if not old or not new or old == new or not len(points):
        return points
    moved = np.column_stack(_transformer(old, new).transform(*points.T))
    return np.where(np.isfinite(moved), moved, FAR)


def outline(window: Window, steps: int = 8) -> Points:
    """Return points along the edges, clockwise from the top left corner."""
    along, ends = np.arange(steps) / steps, np.ones(steps)
    x = np.concatenate([along, ends, 1 - along, 0 * ends])
    return np.column_stack(
        [window.column + x * window.width, window.row + np.roll(x, steps) * window.height]
    )


def window_around(points: Points) -> Window:
    """Return the pixels that the points' box covers, leaving aside rounding errors."""
    left, top = (math.floor(n + 1e-3) for n in points.min(0))
    right, bottom = (math.ceil(n - 1e-3) for n in points.max(0))
    return Window(top, left, max(bottom - top, 0), max(right - left, 0))


def is_geographic(crs: str) -> bool:
    return bool(_crs(crs).is_geographic)


@lru_cache(maxsize=256)
def _crs(text: str) -> Any:
    import pyproj

    try:
        return pyproj.CRS(text)
    except pyproj.exceptions.CRSError as error:
        raise GigasegError(
            f"The CRS {text[:80]!r} is unknown. Export the file with an EPSG code."
        ) from error


@lru_cache(maxsize=256)
def _transformer(old: str, new: str) -> Any:
    import pyproj

    try:
        return pyproj.Transformer.from_crs(_crs(old), _crs(new), always_xy=True)
    except pyproj.exceptions.ProjError as error:
        raise GigasegError(
            f"Nothing converts the CRS {_crs(old).name!r} to {_crs(new).name!r}. "
            "Export the files in one CRS."
        ) from error
