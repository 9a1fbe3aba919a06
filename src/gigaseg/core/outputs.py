"""Outputs are built apart and renamed last, so that a partial one never looks finished."""

import os
import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from filelock import FileLock, Timeout

from gigaseg.core.errors import EndsJob, GigasegError

LOCK_FILE = ".lock"


def refuse_to_replace(path: Path, overwrite: bool, option: str = "--out") -> None:
    if path.is_dir():
        raise GigasegError(f"{path} is a folder, where a file is to go. Name another {option}.")
    if path.exists() and not overwrite:
        raise GigasegError(f"{path} already exists. Name another {option}, or pass --overwrite.")


def check_writable(path: Path) -> None:
    """Raise unless a file can be created in the nearest existing ancestor of `path`."""
    with writing(path):
        ancestor = next(filter(os.path.lexists, path.absolute().parents))
        tempfile.TemporaryFile(prefix=".gigaseg-", dir=ancestor).close()


@contextmanager
def workspace(folder: Path, option: str = "--out") -> Iterator[Path]:
    """Hold a folder that no other process is using. It goes once nothing is left in it."""
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
        lock = FileLock(folder / LOCK_FILE)
        try:
            lock.acquire(blocking=False)
        except Timeout as error:
            raise GigasegError(
                f"Another gigaseg is writing in {folder}. Wait for it, or name another {option}."
            ) from error
    try:
        yield folder
    finally:
        lock.release()
        with suppress(OSError):
            if not any(path.name != LOCK_FILE for path in folder.iterdir()):
                (folder / LOCK_FILE).unlink(missing_ok=True)
                folder.rmdir()


@contextmanager
def scratch_folder(folder: Path) -> Iterator[Path]:
    """Make an empty folder, in place of any that a killed job left, and remove it afterwards."""
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


@contextmanager
def writing(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise unwritable(path, error.strerror or error) from error


def unwritable(path: Path, cause: object) -> EndsJob:
    return EndsJob(
        f"{path} could not be written ({cause}). Check that the disk has room and that you may "
        "write there. The same command then continues."
    )


def partial_folder(out: Path, is_folder: bool = False) -> Path:
    return out / ".gigaseg.partial" if is_folder else out.with_name(f".{out.name}.partial")


def write_whole(path: Path, content: bytes | str) -> None:
    """Replace a file, so that a crash or a full disk leaves the old one or the new."""
    partial = path.with_name(f".{path.name}.partial")
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            partial.write_bytes(content.encode() if isinstance(content, str) else content)
            publish(partial, path)
        finally:
            partial.unlink(missing_ok=True)


def publish(built: Path, final: Path, sidecar_suffixes: Sequence[str] = ()) -> None:
    """Rename `built` to `final` once its bytes are on disk. On failure, `final` is unchanged.

    Args:
        built: The new file. If it has sidecars, it must be in a scratch directory.
        final: The destination, on the same file system.
        sidecar_suffixes: Appended to a file's name, these name the files that belong to it.
            Those of `final` are removed, and those of `built` are published with it.
    """
    with built.open("r+b") as file:
        os.fsync(file.fileno())
    final.parent.mkdir(parents=True, exist_ok=True)
    sidecars = {Path(f"{final}{suffix}"): Path(f"{built}{suffix}") for suffix in sidecar_suffixes}
    with remove_with_rollback([*sidecars], built.parent):
        for final_sidecar, built_sidecar in sidecars.items():
            if built_sidecar.exists():
                publish(built_sidecar, final_sidecar)
        with _explain_sharing_violation(final):
            built.replace(final)


@contextmanager
def remove_with_rollback(paths: Sequence[Path], scratch_directory: Path) -> Iterator[None]:
    """Move `paths` into `scratch_directory`, and restore their previous state on an exception."""
    backups: dict[Path, Path | None] = {}
    try:
        for index, path in enumerate(paths):
            backup = None
            if os.path.lexists(path):
                with _explain_sharing_violation(path):
                    backup = path.replace(scratch_directory / f"backup-{index}")
            backups[path] = backup
        yield
    except BaseException:
        for path, backup in backups.items():
            if backup:
                backup.replace(path)
            else:
                path.unlink(missing_ok=True)
        raise


@contextmanager
def _explain_sharing_violation(path: Path) -> Iterator[None]:
    """Windows refuses to rename or replace a file that another process has open."""
    try:
        yield
    except PermissionError as error:
        if not path.exists():
            raise
        raise EndsJob(
            f"{path} could not be replaced ({error.strerror or error}): it is open in another "
            "program, such as QGIS, or is write-protected. The existing output is unchanged. "
            "Close it there, and repeat the command."
        ) from error
