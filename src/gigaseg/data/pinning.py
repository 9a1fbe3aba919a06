"""Detecting that the data has changed between two attempts at a run."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from pathlib import Path
from typing import Any

from gigaseg.core.digests import compute_digest
from gigaseg.core.errors import Problems
from gigaseg.core.location import Location, fingerprint
from gigaseg.core.reporter import SILENT
from gigaseg.core.settings import Settings
from gigaseg.data.options import DataOptions
from gigaseg.data.split import download_of, listed_split
from gigaseg.data.vectors.naming import files_of
from gigaseg.raster.dependencies import list_raster_files

MAX_HASHED_FILE_COUNT = 1024
"""In a larger group, each file's size and modification time replace the hash of its content."""


@dataclass(frozen=True)
class DataInventory:
    """Everything that identifies a run's data. It has no absolute path, so the data may move."""

    options: dict[str, Any] | None
    """The data options that are set, other than paths."""
    names: object
    """Relative file names, in nested lists."""
    file_groups: Sequence[Sequence[Location]]

    def compute_digest(self) -> str:
        options = {
            key: value.model_dump(by_alias=True, exclude_defaults=True)
            if isinstance(value, Settings)
            else value
            for key, value in (self.options or {}).items()
        }
        files = [_fingerprint_files(group) for group in self.file_groups]
        return compute_digest({"options": options, "names": self.names, "files": files})


def list_data(data: Location, val: Location | None, options: DataOptions) -> DataInventory:
    values = {field.name: getattr(options, field.name) for field in fields(options)}
    values = {key: value for key, value in values.items() if not isinstance(value, Path | None)}
    others: list[Location] = [*files_of(options.aoi)] if options.aoi else []
    if options.splits:
        others += (
            [options.splits] if options.splits.is_file() else sorted(options.splits.glob("*.txt"))
        )
    if options.benchmark:
        download = download_of(data, val, options, SILENT)
        return DataInventory(values, None, [others, [download.root / p for p in download.files]])
    parts = listed_split(data, val, options, SILENT, Problems())
    items = parts[0] + parts[1]
    images = [file for item in items for file in item.files]
    labels = dict.fromkeys(item.labels for item in items)
    others += [file for path in labels for file in files_of(path)]
    names = [[item.name for item in part] for part in parts], [path.name for path in labels]
    return DataInventory(values, names, [images, others])


def _fingerprint_files(files: Sequence[Location]) -> list[str]:
    mosaics = [file for file in files if file.suffix.lower() == ".vrt"]
    files = [*files, *(source for mosaic in mosaics for source in list_raster_files(mosaic)[1:])]

    def fingerprint_file(file: Location) -> str:
        if len(files) <= MAX_HASHED_FILE_COUNT or not isinstance(file, Path):
            return fingerprint(file)
        status = file.stat()
        return f"{status.st_size} {status.st_mtime_ns}"

    return [fingerprint_file(file) for file in files]
