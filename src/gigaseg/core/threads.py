"""The one thread count that PyTorch, OpenVINO, GDAL and the thread pools follow."""

import math
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cache, wraps
from pathlib import Path
from typing import Any

from gigaseg.core.errors import GigasegError

MAX_THREAD_COUNT = 1024
CGROUP_ROOT = Path("/sys/fs/cgroup")
CGROUP_MEMBERSHIP_FILE = Path("/proc/self/cgroup")

_requested_counts: list[int] = []


@contextmanager
def limit_threads(thread_count: int | None) -> Iterator[None]:
    """Set the process's thread count until the context ends. None keeps the current count."""
    if thread_count is None:
        yield
        return
    if not 1 <= thread_count <= MAX_THREAD_COUNT:
        raise GigasegError(f"threads is {thread_count}; expected 1 to {MAX_THREAD_COUNT}.")
    _requested_counts.append(thread_count)
    try:
        yield
    finally:
        _requested_counts.remove(thread_count)


def apply_threads_keyword[**Parameters, Result](
    function: Callable[Parameters, Result],
) -> Callable[Parameters, Result]:
    """Run each call of `function` under `limit_threads`, with its `threads` keyword."""

    @wraps(function)
    def call(*arguments: Parameters.args, **keywords: Parameters.kwargs) -> Result:
        thread_count: Any = keywords.get("threads")
        with limit_threads(thread_count):
            return function(*arguments, **keywords)

    return call


def get_thread_count(library_default: int = MAX_THREAD_COUNT) -> int:
    """Return the requested count, or else the CPUs that affinity and the cgroup quota allow.

    `library_default` caps the second case, so that a library's own lower choice stands.
    """
    if requested := _requested_counts[-1:]:
        return requested[0]
    quota = _read_cpu_quota(CGROUP_ROOT, CGROUP_MEMBERSHIP_FILE)
    return math.ceil(min(os.process_cpu_count() or 1, quota, library_default))


@cache
def _read_cpu_quota(root: Path, membership_file: Path) -> float:
    """Return the lowest quota, in CPUs, of the process's cgroups and their ancestors."""
    quotas = [math.inf]
    for line in membership_file.read_text().splitlines() if membership_file.exists() else ():
        _, controllers, group = line.split(":", 2)
        # Version 2 has one hierarchy, with no controller name. Version 1 has one per controller.
        names = ["cpu.cfs_quota_us", "cpu.cfs_period_us"] if controllers else ["cpu.max"]
        relative_path = Path(group.lstrip("/"))
        for ancestor in (relative_path, *relative_path.parents):
            directory = root / controllers / ancestor
            # An unlimited group holds "max" or -1.
            with suppress(OSError, ValueError):
                values = " ".join((directory / name).read_text() for name in names)
                quota, period = map(int, values.split())
                quotas += [quota / period] if quota > 0 else []
    return min(quotas)
