"""Exclusive access to all the outputs of a job, from before its first computation to its end."""

import json
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock, Timeout

from gigaseg.core.errors import GigasegError, some_of
from gigaseg.core.outputs import LOCK_FILE, check_writable, partial_folder, workspace, writing

LOCKED_PATHS_FILE = "locked-paths.json"


class OutputPaths(NamedTuple):
    """The value of one output option, and the files that the job writes for it."""

    path: Path
    files: Sequence[Path]

    @property
    def work_directory(self) -> Path:
        return partial_folder(self.path, is_folder=self.path not in self.files)


@contextmanager
def lock_outputs(outputs: Mapping[str, OutputPaths]) -> Iterator[dict[str, Path]]:
    """Check that every output is writable, and lock it against other jobs.

    Args:
        outputs: The outputs by option name, such as "--polygons".

    Yields:
        Each option's hidden work directory, which is on the file system of its output.
    """
    files = [file for output in outputs.values() for file in output.files]
    for file in {file.parent: file for file in files}.values():
        check_writable(file)
    # Only the directory is resolved, since a rename replaces a symlink and not its target.
    parents = {parent: parent.resolve() for parent in {file.parent for file in files}}
    options = {
        parents[file.parent] / file.name: option
        for option, output in outputs.items()
        for file in output.files
    }
    with ExitStack() as locks:
        locked_directories = set()
        for option, output in outputs.items():
            if (directory := output.work_directory).resolve() in locked_directories:
                continue
            with writing(output.path):
                # `write_whole` uses this name for a file, which a killed process leaves behind.
                if directory.is_file():
                    directory.unlink()
                locks.enter_context(workspace(directory, option))
                locks.callback((directory / LOCKED_PATHS_FILE).unlink, missing_ok=True)
                (directory / LOCKED_PATHS_FILE).write_text(json.dumps([*map(str, options)]))
            locked_directories.add(directory.resolve())
        _check_overlapping_jobs(options, locked_directories)
        yield {option: output.work_directory for option, output in outputs.items()}


def _check_overlapping_jobs(options: Mapping[Path, str], own_directories: set[Path]) -> None:
    """Refuse a file that another job has locked by another name: itself, or an ancestor."""
    ancestors = {ancestor for path in options for ancestor in path.parents}
    directories = {partial_folder(ancestor, is_folder=True) for ancestor in ancestors}
    for directory in (directories | {*map(partial_folder, options)}) - own_directories:
        with suppress(OSError, ValueError):
            locked_paths = map(Path, json.loads((directory / LOCKED_PATHS_FILE).read_bytes()))
            if (shared := sorted(options.keys() & locked_paths)) and _is_locked(directory):
                raise GigasegError(
                    f"Another gigaseg is writing {some_of(shared)}. Wait for it, or name another "
                    f"{options[shared[0]]}."
                )


def _is_locked(directory: Path) -> bool:
    try:
        with FileLock(directory / LOCK_FILE, blocking=False):
            return False
    except Timeout:
        return True
