"""Libraries that only some inputs need."""

from importlib import import_module
from typing import Any

from gigaseg.core.errors import GigasegError


def import_extra(module: str, extra: str, needed_for: object) -> Any:
    try:
        return import_module(module)
    except ImportError as error:
        raise GigasegError(
            f"{needed_for} needs gigaseg's {extra!r} extra ({error}). In gigaseg's folder, run: "
            f'pip install ".[{extra}]"'
        ) from error
