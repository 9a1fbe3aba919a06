"""Wall time and peak memory of a whole command."""

import os
import subprocess
import sys
import time
from pathlib import Path
from typing import NamedTuple

GIGASEG = (sys.executable, "-m", "gigaseg")
PEER_PYTHON = Path(__file__).parents[1] / ".venv-peer/bin/python"
"""`make peer-environment` creates it."""

# A child's peak starts from its parent's, so a bare interpreter stands in between.
_PEAK_OF_CHILD = """
import resource, subprocess, sys
subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL)
print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)
"""


class Cost(NamedTuple):
    seconds: float
    peak_mb: float


def output(*command: str | os.PathLike) -> str:
    result = subprocess.run(command, capture_output=True, text=True)
    if result.returncode:
        sys.exit(result.stderr)
    return result.stdout


def measure(*command: str | os.PathLike) -> Cost:
    started = time.perf_counter()
    peak = output(sys.executable, "-c", _PEAK_OF_CHILD, *command)
    unit = 1 if sys.platform == "darwin" else 1024
    return Cost(time.perf_counter() - started, int(peak) * unit / 1e6)
