"""Writing polygons as GeoPackage, FlatGeobuf or GeoJSON, a batch at a time."""

import json
import warnings
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import shapely

from gigaseg.core.classes import ClassTable
from gigaseg.core.errors import GigasegError
from gigaseg.core.outputs import unwritable
from gigaseg.raster.gdal_paths import alias_output_path, alias_vector_input, is_literal_for_pyogrio
from gigaseg.raster.ground import DEGREES, Points
from gigaseg.raster.pixel_areas import area_unit
from gigaseg.raster.source import Source
from gigaseg.vector.rings import Polygons
from gigaseg.vector.tracing import Features

Batches = Iterable[tuple[Source, Features]]
"""Each with the grid whose pixels it is in."""
LONGEST_EDGE = 256
"""In pixels. A longer edge would not stay straight in another CRS."""
MAX_INDEX_BYTES = 100_000_000
"""GDAL builds a GeoPackage's spatial index in memory up to this size, and then in the file."""
_INDEX_MEMORY_OPTION = "OGR_GPKG_MAX_RAM_USAGE_RTREE"
_GEOJSON = {"RFC7946": "YES", "COORDINATE_PRECISION": "10", "AUTODETECT_JSON_STRINGS": "NO"}


class CopiedFeatures(NamedTuple):
    """Features to copy from a layer that `write_layer` wrote earlier, in the same format."""

    path: Path
    index_ranges: Sequence[range]


def write_layer(
    path: Path,
    layer_name: str,
    batches: Batches,
    classes: ClassTable,
    first: Source,
    copied: CopiedFeatures | None = None,
) -> None:
    """Write the `copied` features, and then `batches`.

    The layer takes its CRS and its unit from the `first` grid, or its CRS from `copied`.
    """
    is_geojson, crs = path.suffix.lower() == ".geojson", first.ground.crs if first.ground else None
    if is_geojson and not first.ground:
        _write_for_qupath(path, batches, classes)
        return

    import pyarrow as pa
    import pyogrio.errors
    import pyogrio.raw

    if pyogrio.get_gdal_config_option(_INDEX_MEMORY_OPTION) is None:
        pyogrio.set_gdal_config_options({_INDEX_MEMORY_OPTION: str(MAX_INDEX_BYTES)})
    if is_geojson:
        crs = DEGREES
    elif copied:
        with alias_vector_input(copied.path) as alias:
            crs = pyogrio.read_info(alias)["crs"]
    names, values = pa.array(classes.names), classes.value_lookup()
    schema = pa.schema({
        "geometry": pa.binary(), "class": pa.string(), "value": pa.int32(),
        f"area_{area_unit(first)}": pa.float64(), "confidence": pa.float64(),
    })  # fmt: skip
    count, failures = 0, list[BaseException]()

    def records() -> Iterator[Any]:
        nonlocal count
        try:
            for batch in _read_features(copied, schema) if copied else ():
                count += len(batch)
                yield batch
            for grid, (polygons, labels, areas, confidence) in batches:
                count += len(labels)
                shapes = shapely.to_wkb(_placed(polygons, grid, crs))
                rated = pa.array(confidence.round(3), from_pandas=True)
                yield pa.record_batch(
                    [shapes, names.take(labels), values[labels], areas, rated], schema
                )
        except BaseException as error:
            # GDAL would turn it into text.
            failures.append(error)

    try:
        with (
            warnings.catch_warnings(action="ignore"),
            alias_output_path(path, is_literal_for_pyogrio) as alias,
        ):
            pyogrio.raw.write_arrow(
                pa.RecordBatchReader.from_batches(schema, records()), alias, layer_name,
                geometry_name="geometry", crs=crs, layer_options=_GEOJSON if is_geojson else None,
                # Across the 180th meridian, GeoJSON cuts a polygon in two.
                geometry_type="Unknown" if is_geojson else "Polygon",
                # Newer ones make older programs warn.
                dataset_options={"VERSION": "1.2"} if path.suffix.lower() == ".gpkg" else None,
            )  # fmt: skip
            if not failures and not _is_whole(alias, count):
                raise unwritable(path, "part of it is missing")
    except (pyogrio.errors.DataSourceError, pyogrio.errors.DataLayerError) as error:
        raise unwritable(path, error) from error
    if failures:
        raise failures[0]


def _read_features(copied: CopiedFeatures, schema: Any) -> Iterator[Any]:
    """Yield the selected features as Arrow record batches with `schema`."""
    import pyarrow as pa
    import pyogrio.errors
    import pyogrio.raw

    bounds = [bound for indices in copied.index_ranges for bound in (indices.start, indices.stop)]
    # GeoJSON has no schema, so GDAL would take a class such as "2020-01-01" for a date.
    options = {"DATE_AS_STRING": "YES"} if copied.path.suffix.lower() == ".geojson" else {}
    try:
        with (
            alias_vector_input(copied.path) as alias,
            pyogrio.raw.open_arrow(alias, use_pyarrow=True, **options) as (metadata, reader),
        ):
            columns = [metadata["geometry_name"] or "wkb_geometry", *schema.names[1:]]
            offset = 0
            for batch in reader:
                indices = offset + np.arange(len(batch))
                offset += len(batch)
                selected = batch.filter(np.searchsorted(bounds, indices, side="right") % 2 == 1)
                yield pa.record_batch([selected[name] for name in columns], schema)
    except (OSError, pyogrio.errors.DataSourceError, pyogrio.errors.DataLayerError) as error:
        raise GigasegError(
            f"The polygons of {copied.path} cannot be copied ({error}). Delete it, and repeat the "
            "command to trace all the images."
        ) from error


def _is_whole(path: Path, count: int) -> bool:
    """GDAL does not report a disk that fills while it closes a file."""
    import pyogrio.raw

    if path.suffix.lower() == ".geojson":
        with path.open("rb") as file:
            file.seek(max(path.stat().st_size - 8, 0))
            return file.read().split()[-2:] == [b"]", b"}"]
    facts = pyogrio.read_info(path)
    return not count or (
        (facts["features"], facts["capabilities"]["fast_spatial_filter"]) == (count, True)
        and len(pyogrio.raw.read(path, skip_features=count - 1)[2]) == 1
    )


def _placed(polygons: Polygons, grid: Source, crs: str | None) -> Polygons:
    ground = grid.ground
    if ground is None:
        # QGIS shows a plain picture below its x axis.
        return shapely.transform(polygons, lambda points: (points - grid.drawing_origin) * (1, -1))
    if ground.crs != crs or ground.transform is None:
        long = shapely.length(polygons) > 2 * LONGEST_EDGE
        polygons = polygons.copy()
        polygons[long] = shapely.segmentize(polygons[long], LONGEST_EDGE)

    def to_world(points: Points) -> Points:
        return ground.to_world(points, crs)

    return shapely.transform(polygons, to_world) if len(polygons) else polygons


def _write_for_qupath(path: Path, batches: Batches, classes: ClassTable) -> None:
    count = 0
    with path.open("w", encoding="utf-8") as file:
        file.write('{"type": "FeatureCollection", "features": [')
        for grid, (polygons, *facts) in batches:
            origin = np.array(grid.drawing_origin)
            shapes = shapely.to_geojson(shapely.transform(polygons, origin.__rsub__))
            for shape, label, area, confidence in zip(
                shapes, *(f.tolist() for f in facts), strict=True
            ):
                row, measured = classes.classes[label], {f"area_{area_unit(grid)}": area}
                properties = {
                    "objectType": "annotation",
                    "classification": {"name": row.name, "color": row.rgb},
                    "measurements": measured
                    | ({"confidence": round(confidence, 3)} if confidence >= 0 else {}),
                }
                members = f'"geometry": {shape}, "properties": {json.dumps(properties)}'
                file.write("," * bool(count) + f'\n{{"type": "Feature", {members}}}')
                count += 1
        file.write("\n]}\n")
