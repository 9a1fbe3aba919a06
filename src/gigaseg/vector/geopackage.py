"""Layer names, and what else an existing GeoPackage holds."""

import re
import sqlite3
from contextlib import closing
from pathlib import Path

from gigaseg.core.errors import GigasegError
from gigaseg.core.location import escape_file_name

JOURNAL_SUFFIXES = ("-wal", "-shm", "-journal")
"""SQLite would apply an old file's journal to the file that replaces it."""
_RESERVED_NAME = re.compile(
    r"""gpkg|ogr_empty_table$|(?i:sqlite_)|[`~!@#$%^&*()+,\-./:;<=>?{}|\[\]\\"']"""
)
_INTERNAL_TABLE = re.compile(r"gpkg_|rtree_|sqlite_")


def is_geopackage(path: Path) -> bool:
    return path.suffix.lower() == ".gpkg"


def get_layer_name(path: Path) -> str:
    """Return the file's stem, with a prefix if a GeoPackage's table name may not start so."""
    name = escape_file_name(path.stem)
    return f"layer_{name}" if is_geopackage(path) and _RESERVED_NAME.match(name) else name


def list_other_layers(path: Path) -> list[str]:
    """Return all the layers and tables of `path`, except the vector layer that gigaseg writes."""
    has_journal = any(Path(f"{path}{suffix}").exists() for suffix in JOURNAL_SUFFIXES)
    # Without `immutable`, reading a database in WAL mode creates journal files.
    uri = f"{path.absolute().as_uri()}?{'mode=ro' if has_journal else 'immutable=1'}"
    try:
        # SQLite accepts a UNC host only as part of the URI's path.
        with closing(sqlite3.connect(re.sub("^file://(?!/)", "file:////", uri), uri=True)) as db:
            rows = db.execute("SELECT name FROM sqlite_master WHERE type IN ('table', 'view')")
            tables = [name for (name,) in rows]
            data_types = {name: "" for name in tables if not _INTERNAL_TABLE.match(name)}
            if "gpkg_contents" in tables:
                data_types.update(db.execute("SELECT table_name, data_type FROM gpkg_contents"))
    except sqlite3.DatabaseError as error:
        if error.sqlite_errorcode == sqlite3.SQLITE_NOTADB:
            return []
        raise GigasegError(
            f"The layers of {path} cannot be listed ({error}), so it is not replaced. Close it in "
            "other programs, or delete it."
        ) from error
    own_layer = get_layer_name(path), "features"
    return [name for name, data_type in data_types.items() if (name, data_type) != own_layer]
