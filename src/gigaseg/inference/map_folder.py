"""The hidden folder in which maps are built, and from which a cut-short job continues."""

import hashlib
import json
import shutil
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from gigaseg.core.errors import EndsJob, GigasegError
from gigaseg.core.outputs import publish, refuse_to_replace, scratch_folder, write_whole, writing
from gigaseg.core.reporter import Reporter
from gigaseg.inference.block_store import BlockStore
from gigaseg.inference.manifest import Manifest, OutputRecord, Pins
from gigaseg.raster.map_writer import MAP_SIDECAR_SUFFIXES

PINS_FILE = "pins.json"
AREAS, TRACED = ".areas", ".tif"
OUTDATED = OutputRecord({})
"""Marks a file that the job may replace, and must make again."""


class MapFolder:
    """Maps are known by their path in `out`, so that it may be moved between tries.

    An output belongs to the job if it is unmodified, and either a marker file here or the
    manifest records it. With `overwrite`, the manifest is ignored, so finished maps are redone.
    """

    def __init__(self, path: Path, option: str, overwrite: bool, manifest: Manifest | None) -> None:
        self.path = path
        self._option = option
        self._overwrite = overwrite
        self._manifest = None if overwrite else manifest

    def get_record(self, target: Path) -> OutputRecord | None:
        return self.get_unfinished_record(target) or self.get_finished_record(target)

    def get_unfinished_record(self, target: Path) -> OutputRecord | None:
        """Return the record of `target`, if an unfinished job wrote it and nobody changed it."""
        with suppress(OSError, ValueError):
            stamp, pins, *optional_fields = json.loads(self._marker(target).read_bytes())
            feature_counts, replaced_stamp = optional_fields or ({}, None)
            if _stamp(target) == stamp:
                return OutputRecord(dict(pins), feature_counts=feature_counts)
            if _stamp(target) == replaced_stamp:
                return OUTDATED
        return None

    def get_finished_record(self, target: Path) -> OutputRecord | None:
        """Return the record of `target`, if a finished job wrote it and nobody changed it."""
        if self._manifest is None or self.get_unfinished_record(target):
            return None
        return self._manifest.get_record(target)

    def check_replaceable(self, target: Path, option: str | None = None) -> None:
        """Raise if `target` exists and does not belong to the job, unless `overwrite` is set."""
        option = option or self._option
        is_replaceable = self._overwrite or self.get_record(target) is not None
        if not is_replaceable and self._manifest and target in self._manifest and target.is_file():
            raise GigasegError(
                f"{target} already exists, and was modified after gigaseg wrote it. Move it "
                f"away, name another {option}, or pass --overwrite."
            )
        refuse_to_replace(target, is_replaceable, option)

    def store(self, owner: Path, pins: Pins, reporter: Reporter) -> BlockStore:
        """Open the blocks of the map `owner`. Those made under other pins are dropped."""
        folder = self._blocks(owner)
        try:
            old = json.loads((folder / PINS_FILE).read_bytes())
        except OSError, ValueError:
            old = None
        if old == pins:
            reporter.note(f"Continuing {owner} from its finished blocks.")
            return BlockStore(folder)
        if old:
            changed = " and the ".join(key for key in pins if old.get(key) != pins[key])
            reporter.note(f"Starting {owner} afresh: the {changed} changed since the last try.")
        self.drop_blocks(owner)
        with writing(folder):
            folder.mkdir()
        write_whole(folder / PINS_FILE, json.dumps(pins))
        return BlockStore(folder)

    def drop_blocks(self, owner: Path) -> None:
        folder = self._blocks(owner)
        if folder.exists():
            with writing(folder):
                (folder / PINS_FILE).unlink(missing_ok=True)
                shutil.rmtree(folder)

    def drop_blocks_if_empty(self, owner: Path) -> None:
        if not any(path.is_dir() for path in self._blocks(owner).glob("*")):
            self.drop_blocks(owner)

    def clear_scratch(self) -> None:
        for scratch in self.path.glob("*building"):
            shutil.rmtree(scratch, ignore_errors=True)

    def kept(self, target: Path, suffix: str) -> Path:
        """Name a file that goes with `target`, and lasts until the job ends."""
        return self.path / f"{self._key(target)}{suffix}"

    @contextmanager
    def building(self, target: Path, pins: Pins) -> Iterator[Path]:
        with writing(target), scratch_folder(self.kept(target, ".building")) as scratch:
            if self.get_unfinished_record(target):
                # It stays this job's, but the files that go with it are about to change.
                self._write_marker(target, target, OUTDATED)
            built = scratch / f"map{target.suffix}"
            yield built
            self.publish_output(built, target, OutputRecord(pins), MAP_SIDECAR_SUFFIXES)

    def publish_output(
        self,
        built: Path,
        target: Path,
        record: OutputRecord,
        sidecar_suffixes: Sequence[str] = (),
        option: str | None = None,
    ) -> None:
        """Rename `built` to `target`, which belongs to the job wherever a crash interrupts this."""
        try:
            # Another program may have created or modified it since the job started.
            self.check_replaceable(target, option)
        except GigasegError as error:
            raise EndsJob(*error.args) from error
        self._write_marker(target, built, record)
        publish(built, target, sidecar_suffixes)

    def _write_marker(self, target: Path, built: Path, record: OutputRecord) -> None:
        replaced_stamp = _stamp(target) if self.get_unfinished_record(target) else None
        fields = [_stamp(built), record.pins, record.feature_counts, replaced_stamp]
        write_whole(self._marker(target), json.dumps(fields))

    def forget(self, targets: Iterable[Path]) -> None:
        """End the job: delete the markers and the intermediate files of `targets`."""
        for target in targets:
            for suffix in (".made", AREAS, TRACED):
                self.kept(target, suffix).unlink(missing_ok=True)
            self.drop_blocks(target)

    def _marker(self, target: Path) -> Path:
        return self.kept(target, ".made")

    def _blocks(self, target: Path) -> Path:
        return self.path / self._key(target)

    def _key(self, target: Path) -> str:
        inside = target.is_relative_to(self.path.parent)
        name = (target.relative_to(self.path.parent) if inside else target.resolve()).as_posix()
        # The files of a killed job are found by this value, so it must be stable across versions.
        return hashlib.sha256(ascii((name,)).encode()).hexdigest()[:32]


def _stamp(path: Path) -> list[int]:
    status = path.stat()
    return [status.st_size, status.st_mtime_ns]
