"""The local files that a raster reads: its sidecars, and a VRT's sources at any depth."""

import re
from collections import deque
from contextlib import suppress
from pathlib import Path
from typing import Any

import rasterio

from gigaseg.core.errors import GigasegError
from gigaseg.core.libgdal import list_dataset_files
from gigaseg.core.location import Location
from gigaseg.raster.gdal import GDAL_ERRORS, reading
from gigaseg.raster.gdal_paths import decode_raster_name, encode_raster_name

_DERIVED_SIDECARS = (".ovr", ".aux.xml")
"""A GIS writes overviews and statistics beside any file that it shows."""
_LOCAL_CONNECTION_STRING = re.compile(r"(vrt://|\w{2,}:)(?!.*(//|/vsi))", re.IGNORECASE)
"""Matches a source such as vrt://a.tif?bands=1 or GTIFF_DIR:1:a.tif."""


def list_dependencies(location: Location, dataset: Any) -> list[Path]:
    """Return the other files of `location`, which is open as `dataset`, breadth first."""
    dependencies: dict[Path, Path] = {}
    visited_names = set()
    if isinstance(location, Path) and dataset.name != encode_raster_name(location):
        # `encode_vrt_sources` has replaced its sources.
        pending = deque(_list_nested_names(encode_raster_name(location))[1:])
    else:
        pending = deque(_list_file_names(dataset)[1:])
    while pending:
        if (name := pending.popleft()) in visited_names or name.endswith(_DERIVED_SIDECARS):
            continue
        visited_names.add(name)
        if (path := decode_raster_name(name)).is_file():
            if (resolved_path := path.resolve()) not in dependencies:
                dependencies[resolved_path] = path
                if dataset.driver == "VRT" and _is_vrt(path):
                    pending += _list_nested_names(encode_raster_name(path))
        elif _LOCAL_CONNECTION_STRING.match(name):
            pending += _list_nested_names(name)
    return [*dependencies.values()]


def list_raster_files(location: Location) -> list[Location]:
    """Return `location` and its dependencies. A file that is not a readable raster has none."""
    with suppress(GigasegError), reading(location) as dataset:
        return [location, *list_dependencies(location, dataset)]
    return [location]


def _list_file_names(dataset: Any) -> list[str]:
    try:
        return list(dataset.files)
    except UnicodeDecodeError:
        return list_dataset_files(dataset.name)


def _list_nested_names(name: str) -> list[str]:
    """An unreadable source is reported when its pixels are read."""
    with suppress(*GDAL_ERRORS, UnicodeError), rasterio.DatasetReader(name) as dataset:
        return _list_file_names(dataset)
    return []


def _is_vrt(path: Path) -> bool:
    """GDAL identifies a VRT by its content, whatever its suffix."""
    with suppress(OSError), path.open("rb") as file:
        return b"<VRTDataset" in file.read(1024)
    return False
