"""A layer of shapes, whatever file it came from."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import shapely
from numpy.typing import NDArray

from gigaseg.core.errors import GigasegError, some_of

Geometries = NDArray[np.object_]
QUPATH_FIELD = "classification"


@dataclass(frozen=True, eq=False)
class Shapes:
    path: Path
    parts: Geometries
    """Valid single polygons, lines and points, in the order of the file."""
    owners: NDArray[np.int64]
    """The feature that each part belongs to."""
    fields: dict[str, list[Any]]
    """Each feature's values, with None for a missing one."""
    crs: str | None

    @classmethod
    def mended(
        cls,
        path: Path,
        geometries: Geometries,
        owners: NDArray[np.int64],
        fields: dict[str, list[Any]],
        crs: str | None,
    ) -> Shapes:
        if not np.isfinite(shapely.get_coordinates(geometries)).all():
            raise GigasegError(f"{path} has a coordinate that is no number. Export it again.")
        geometries, owners = _single(geometries, owners)
        broken = ~shapely.is_valid(geometries)
        geometries[broken] = shapely.make_valid(
            geometries[broken], method="structure", keep_collapsed=False
        )
        return cls(path, *_single(geometries, owners), fields, crs)

    @cached_property
    def tree(self) -> shapely.STRtree:
        return shapely.STRtree(self.parts)

    @cached_property
    def bounds(self) -> NDArray[np.float64]:
        """Left, lowest y, right, highest y."""
        return np.asarray(shapely.total_bounds(self.parts) if len(self.parts) else np.zeros(4))

    def field_like(self, name: str) -> str | None:
        alike = [field for field in self.fields if field.casefold() == name.casefold()]
        return name if name in self.fields else next(iter(alike), None)

    def values_of(self, name: str, option: str) -> list[Any]:
        """Return a field's value for each part."""
        field = self.field_like(name)
        if field is None and len(self.parts):
            raise GigasegError(
                f"{self.path} has no field {name!r} (its fields: "
                f"{some_of([*self.fields], 20) or 'none'}). Name one of them with {option}."
            )
        return [self.fields[field][owner] for owner in self.owners.tolist()] if field else []


def _single(
    geometries: Geometries, owners: NDArray[np.int64]
) -> tuple[Geometries, NDArray[np.int64]]:
    while (shapely.get_type_id(geometries) >= shapely.GeometryType.MULTIPOINT).any():
        geometries, index = shapely.get_parts(geometries, return_index=True)
        owners = owners[index]
    present = ~shapely.is_missing(geometries) & ~shapely.is_empty(geometries)
    return geometries[present], owners[present]
