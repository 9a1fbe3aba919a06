"""GeoJSON, also as QuPath writes it. GDAL takes no bare list, and fetches a CRS that is a link."""

import json
import struct
from pathlib import Path
from typing import Any

import numpy as np
import shapely

from gigaseg.core.errors import GigasegError
from gigaseg.data.vectors.shapes import Shapes
from gigaseg.raster.ground import DEGREES


def read_geojson(path: Path) -> Shapes:
    try:
        top = json.loads(path.read_bytes(), object_hook=_built)
        features = top.get("features", [top]) if isinstance(top, dict) else top
        geometries: list[Any] = []
        rows: list[dict[str, Any]] = []
        owners = []
        for feature in features if isinstance(features, list) else [features]:
            is_bare = isinstance(feature, tuple)
            parts = feature if is_bare else feature["geometry"] or ()
            geometries += parts
            owners += [len(rows)] * len(parts)
            rows.append({} if is_bare else feature.get("properties") or {})
        names = dict.fromkeys(name for row in rows for name in row)
        fields = {name: [_plain(row.get(name)) for row in rows] for name in names}
        crs = _crs(top.get("crs") if isinstance(top, dict) else None)
        return Shapes.mended(
            path,
            shapely.from_wkb(np.array(geometries, np.object_)),
            np.array(owners, int),
            fields,
            crs,
        )
    except (
        ValueError, LookupError, TypeError, AttributeError, RecursionError,
        struct.error, shapely.errors.ShapelyError,
    ) as error:  # fmt: skip
        cause = f"it lacks {error}" if isinstance(error, KeyError) else str(error)[:200]
        cause = "a coordinate is no number" if isinstance(error, struct.error) else cause
        raise GigasegError(
            f"{path} cannot be read as GeoJSON ({cause}). Export it again, in UTF-8."
        ) from error


def _built(node: dict[str, Any]) -> Any:
    """Turn each geometry into a tuple of WKB as it is read, which is small and converts in bulk."""
    kind = node.get("type")
    if kind == "GeometryCollection":
        return tuple(part for parts in node["geometries"] for part in parts)
    if isinstance(kind, str) and kind.removeprefix("Multi") in _BUILDERS and "coordinates" in node:
        each = node["coordinates"] if kind.startswith("Multi") else [node["coordinates"]]
        return tuple(_BUILDERS[kind.removeprefix("Multi")](one) for one in each or () if one)
    return node


def _packed(points: list[Any]) -> bytes:
    flat = [number for point in points for number in (point[0], point[1])]
    return struct.pack(f"<I{len(flat)}d", len(points), *flat)


def _polygon(rings: list[Any]) -> bytes | None:
    closed = [
        _packed(ring if ring[0] == ring[-1] else [*ring, ring[0]]) for ring in rings if ring[2:]
    ]
    return struct.pack("<BII", 1, 3, len(closed)) + b"".join(closed) if rings[0][2:] else None


_BUILDERS: dict[str, Any] = {
    "Polygon": _polygon,
    "LineString": lambda points: b"\1\2\0\0\0" + _packed(points) if points[1:] else None,
    "Point": lambda point: struct.pack("<BI2d", 1, 1, *point[:2]),
}


def _plain(value: Any) -> Any:
    """QuPath's class is an object with a name, or with the names of its parts."""
    if isinstance(value, dict):
        return value.get("name") or ": ".join(map(str, value.get("names", ()))) or None
    return value


def _crs(member: dict[str, Any] | None) -> str:
    if not member:
        return DEGREES
    named = member["properties"]
    return f"EPSG:{named['code']}" if "code" in named else str(named["name"])
