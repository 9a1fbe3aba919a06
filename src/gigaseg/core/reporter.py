"""How long jobs tell their caller what is going on."""

from collections.abc import Callable

Progress = Callable[[float], None]
"""Takes the share that is done, from 0 to 1."""


class Reporter:
    """Says nothing. Subclass it to show notes and progress."""

    def note(self, text: str) -> None:
        """Take a fact that the user should know, such as a choice that was made for them."""

    def warn(self, text: str) -> None:
        """Take a sign that the result may be poor."""
        self.note(f"Warning: {text}")

    def progress(self, task: str, done: float, status: str = "") -> None:
        """Take the share of `task` that is done, from 0 to 1."""


SILENT = Reporter()


class Recorder(Reporter):
    """Passes all on to `reporter`, and keeps what is said."""

    def __init__(self, reporter: Reporter) -> None:
        self.reporter = reporter
        self.notes: list[str] = []
        self.warnings: list[str] = []

    def note(self, text: str) -> None:
        self.notes.append(text)
        self.reporter.note(text)

    def warn(self, text: str) -> None:
        self.warnings.append(text)
        self.reporter.warn(text)

    def progress(self, task: str, done: float, status: str = "") -> None:
        self.reporter.progress(task, done, status)


def part_of(reporter: Reporter, task: str, index: int, parts: int, status: str) -> Progress:
    """Report the progress of one of a task's equal parts."""
    return lambda done: reporter.progress(task, (index + done) / parts, status)
