"""The hidden file that records what produced each output of a finished directory job."""

import json
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import asdict, dataclass, field
from functools import cache
from pathlib import Path
from typing import Any

from gigaseg.core.errors import GigasegError
from gigaseg.core.location import fingerprint
from gigaseg.core.outputs import check_writable, write_whole

MANIFEST_VERSION = 1
MANIFEST_SUFFIX = ".gigaseg.json"
Pins = dict[str, str]
"""Digests of all that an output depends on, such as the model, the input and the settings."""


@dataclass(frozen=True)
class OutputRecord:
    """What produced an output file, and what a later job can reuse of it.

    Attributes:
        pins: The digests of its dependencies.
        areas: For a map, the fields of its `MapAreas`.
        map_names: For a layer or an areas table, the maps that it covers.
        feature_counts: For a layer, the number of features of each group of adjacent sheets,
            keyed by the group's digest, in the order in which they were written.
    """

    pins: Pins
    areas: Sequence[Any] = ()
    map_names: Sequence[str] = ()
    feature_counts: Mapping[str, int] = field(default_factory=dict)


class Manifest:
    """The records of a directory of maps, and of the other outputs that were written with it."""

    def __init__(self, output_directory: Path) -> None:
        self._directory = output_directory.resolve()
        self._path = _locate_manifest(self._directory)
        self._entries = self._read_entries()
        self._fingerprint = cache(lambda path, _size, _mtime_ns: fingerprint(path))

    def __contains__(self, path: Path) -> bool:
        return self._get_key(path) in self._entries

    def get_record(self, path: Path) -> OutputRecord | None:
        """Return the record of `path`, unless the file is missing or was modified since."""
        if not (entry := self._entries.get(self._get_key(path))) or not path.is_file():
            return None
        expected_fingerprint, record = entry
        return record if self._compute_fingerprint(path) == expected_fingerprint else None

    def list_conflicting_maps(self, pins: Pins) -> list[Path]:
        """Return the unmodified maps that were produced with other values of `pins`."""
        return [
            Path(key)
            for key, (_, record) in self._entries.items()
            if record.areas
            and not pins.items() <= record.pins.items()
            and self.get_record(self._directory / key)
        ]

    def update(self, records: Mapping[Path, OutputRecord]) -> None:
        """Save `records` together with the earlier ones whose files still exist."""
        self._entries = {
            key: entry for key, entry in self._entries.items() if (self._directory / key).exists()
        }
        for path, record in records.items():
            self._entries[self._get_key(path)] = self._compute_fingerprint(path), record
        outputs = {
            key: {"fingerprint": file_fingerprint} | {k: v for k, v in asdict(record).items() if v}
            for key, (file_fingerprint, record) in self._entries.items()
        }
        write_whole(self._path, json.dumps({"version": MANIFEST_VERSION, "outputs": outputs}))

    def _read_entries(self) -> dict[str, tuple[str, OutputRecord]]:
        """Ignore a manifest that is corrupt, has another version, or has outlived its maps."""
        with suppress(OSError, ValueError, LookupError, TypeError, AttributeError):
            stored = json.loads(self._path.read_bytes())
            entries = {
                key: (fields.pop("fingerprint"), OutputRecord(**fields))
                for key, fields in stored["outputs"].items()
            }
            maps = (self._directory / key for key, (_, record) in entries.items() if record.areas)
            if stored["version"] == MANIFEST_VERSION and any(map(Path.exists, maps)):
                return entries
        return {}

    def _compute_fingerprint(self, path: Path) -> str:
        status = path.stat()
        return self._fingerprint(path, status.st_size, status.st_mtime_ns)

    def _get_key(self, path: Path) -> str:
        """Use a relative path, so that a project can be moved, except across Windows drives."""
        path = path.parent.resolve() / path.name
        if path.anchor == self._directory.anchor:
            path = path.relative_to(self._directory, walk_up=True)
        return path.as_posix()


def _locate_manifest(output_directory: Path) -> Path:
    """Prefer a sibling of the directory, so that a listing of it has nothing but maps."""
    inner_path = output_directory / MANIFEST_SUFFIX
    # The parent of a mounted volume or of the working directory is not part of the project.
    is_root = os.path.ismount(output_directory) or Path.cwd().is_relative_to(output_directory)
    if not is_root and not inner_path.exists():
        sibling_path = output_directory.with_name(f".{output_directory.name}{MANIFEST_SUFFIX}")
        with suppress(GigasegError):
            check_writable(sibling_path)
            return sibling_path
    return inner_path
