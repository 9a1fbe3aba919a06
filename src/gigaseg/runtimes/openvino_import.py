"""Importing OpenVINO and NNCF so that they report nothing over the network."""

import sys
from importlib import import_module
from importlib.util import find_spec
from typing import Any


def has_openvino() -> bool:
    return find_spec("openvino") is not None


def import_silenced(module: str) -> Any:
    # Both use a stub when their telemetry package cannot be imported, which None brings about.
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    return import_module(module)
