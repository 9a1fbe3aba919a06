"""What vector files are called."""

from pathlib import Path

VECTOR_SUFFIXES = frozenset([".geojson", ".gpkg", ".shp", ".fgb"])


def file_and_layer(given: Path) -> tuple[Path, str | None]:
    """Split FILE.gpkg:LAYER."""
    name, colon, layer = given.name.partition(":")
    if colon and name.lower().endswith(".gpkg") and not given.exists():
        return given.with_name(name), layer
    return given, None


def files_of(given: Path) -> list[Path]:
    path = file_and_layer(given)[0]
    beside = (".dbf", ".prj", ".DBF", ".PRJ") if path.suffix.lower() == ".shp" else ()
    return [file for file in (path, *map(path.with_suffix, beside)) if file.is_file()]


def is_vector(given: Path) -> bool:
    """A .json counts when it is named, but is not looked for: most hold something else."""
    return file_and_layer(given)[0].suffix.lower() in VECTOR_SUFFIXES | {".json"}
