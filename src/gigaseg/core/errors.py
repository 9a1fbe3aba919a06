"""The one error that users should ever see."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from pydantic import ValidationError


class GigasegError(Exception):
    """Says which file, what was found, what was expected, and the way out.

    Each of its `args` is one problem.
    """

    def __str__(self) -> str:
        return "\n".join(self.args)


class PastLimit(GigasegError):
    """Raised at once, without a look for other problems."""


class EndsJob(GigasegError):
    """The next file of a folder would fare no better."""


class Problems:
    """Collects errors, so that a user can mend them all before trying again."""

    def __init__(self) -> None:
        self.found: dict[str, None] = {}

    def add(self, problem: str) -> None:
        self.found[problem] = None

    @contextmanager
    def caught(self) -> Iterator[None]:
        try:
            yield
        except PastLimit:
            raise
        except GigasegError as error:
            self.found.update(dict.fromkeys(error.args))

    def raise_any(self) -> None:
        if self.found:
            raise GigasegError(*self.found)


def describe_invalid(error: ValidationError) -> str:
    problems = []
    for problem in error.errors():
        key = ".".join(map(str, problem["loc"]))
        text = "no such setting" if problem["type"] == "extra_forbidden" else problem["msg"]
        problems.append(f"{key}: {text}" if key else text)
    return some_of(problems, separator="; ").replace("Value error, ", "")


def some_of(items: Sequence[object], most: int = 5, separator: str = ", ") -> str:
    """List the first few, so that a message stays readable."""
    rest = f" and {len(items) - most} more" if len(items) > most else ""
    return separator.join(map(str, items[:most])) + rest
