"""Digests that depend on values and stored keys, and never on Python class names."""

import hashlib
import json
import os
from typing import Any, Final

from pydantic_core import to_jsonable_python

DIGEST_VERSION: Final = 2
"""Stored beside digests. A file without it has version 1: see `format_1_digests`."""


def compute_digest(value: object) -> str:
    """Hash the canonical JSON of `value`: sorted keys, no whitespace, ASCII only.

    Pydantic models and dataclasses become objects, paths strings, and NumPy values numbers.
    Sets are not supported, because their order is undefined.
    """
    text = json.dumps(value, sort_keys=True, separators=(",", ":"), default=_convert_to_json)
    return hashlib.sha256(text.encode()).hexdigest()[:32]


def _convert_to_json(value: object) -> Any:
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return to_jsonable_python(value, fallback=lambda array: array.tolist())
