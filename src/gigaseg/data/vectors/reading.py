"""Opening vector files."""

import warnings
from pathlib import Path
from typing import Any

import numpy as np
import shapely

from gigaseg.core.errors import GigasegError, some_of
from gigaseg.data.vectors.geojson import read_geojson
from gigaseg.data.vectors.naming import file_and_layer, is_vector
from gigaseg.data.vectors.shapes import Shapes
from gigaseg.raster.gdal_paths import alias_vector_input

# GDAL picks its driver by content, and some contents point at other files or at servers.
_MAGIC = {".gpkg": b"SQLite format 3", ".shp": b"\0\0\x27\x0a", ".fgb": b"fgb"}


def read_shapes(given: Path) -> Shapes:
    path, layer = file_and_layer(given)
    if not path.is_file() or not is_vector(given):
        raise GigasegError(
            f"{path} is no file of shapes. Expected GeoJSON, GeoPackage, Shapefile or FlatGeobuf."
        )
    if path.suffix.lower() not in _MAGIC:
        return read_geojson(path)
    import pyogrio.errors
    import pyogrio.raw

    try:
        with path.open("rb") as file:
            if not file.read(16).startswith(_MAGIC[path.suffix.lower()]):
                raise ValueError(f"it is no {path.suffix} file")
        with warnings.catch_warnings(action="ignore"), alias_vector_input(path) as alias:
            layers = [name for name, kind in pyogrio.list_layers(alias) if kind]
            if layer not in layers and (layer or len(layers) != 1):
                raise GigasegError(
                    f"{path} has the layers {some_of(layers, 20) or 'none'}. "
                    f"Name one, as in {path}:{next(iter(layers), 'NAME')}."
                )
            facts, _, wkb, columns = pyogrio.raw.read(alias, layer or layers[0], force_2d=True)
        geometries = shapely.from_wkb(wkb, on_invalid="fix")
    except (
        ValueError, pyogrio.errors.DataSourceError, pyogrio.errors.DataLayerError,
        shapely.errors.ShapelyError,
    ) as error:  # fmt: skip
        raise GigasegError(
            f"{path} cannot be read ({str(error).split(';')[0]}). Copy or export it again; "
            "a Shapefile needs its .shx and .dbf beside it."
        ) from error
    fields = dict(zip(facts["fields"], map(_values, columns), strict=True))
    return Shapes.mended(path, geometries, np.arange(len(geometries)), fields, facts["crs"])


def _values(column: Any) -> list[Any]:
    return [
        None if isinstance(value, float) and value != value else value for value in column.tolist()
    ]
