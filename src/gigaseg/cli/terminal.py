"""Notes, progress and errors, all on standard error. Users' text is never read as markup."""

import io
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn

from gigaseg.core.errors import GigasegError
from gigaseg.core.reporter import Reporter

MOST_PROBLEMS_SHOWN = 200


def printable(text: object) -> str:
    """Replace control characters, with which a name could drive the terminal."""
    return re.sub(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]+", " ", str(text))


class TerminalReporter(Reporter):
    """One bar at a time. In a log file, a line per tenth takes its place."""

    def __init__(self) -> None:
        self.console = Console(stderr=True, markup=False, emoji=False, highlight=False)
        self._bar: Progress | None = None
        self._tenths = 0

    def note(self, text: str) -> None:
        self.console.print(printable(text), soft_wrap=True)

    def progress(self, task: str, done: float, status: str = "") -> None:
        if self._bar is None or self._bar.tasks[0].description != task:
            self.close()
            self._bar, self._tenths = self._start(task), 0
        self._bar.update(self._bar.task_ids[0], completed=done, status=printable(status))
        state = self._bar.tasks[0]
        if self._bar.disable and int(10 * done) > self._tenths and (state.elapsed or 0) > 5:
            self._tenths = int(10 * done)
            self.note(f"{task} {done:.0%}  {state.time_remaining or 0:.0f} s left  {status}")
        if done >= 1:
            self.close()

    def fail_for(self, problems: Sequence[str]) -> None:
        self.close()
        for problem in problems[:MOST_PROBLEMS_SHOWN]:
            self.note(f"Error: {problem}")
        if (rest := len(problems) - MOST_PROBLEMS_SHOWN) > 0:
            self.note(f"There are {rest:,} more errors.")
        if problems:
            sys.exit(1)

    def close(self) -> None:
        if self._bar is not None and not self._bar.disable:
            self._bar.stop()
        self._bar = None

    def _start(self, task: str) -> Progress:
        bar = Progress(
            TextColumn("{task.description}"),
            BarColumn(bar_width=20),
            TaskProgressColumn(),
            TimeRemainingColumn(compact=True, elapsed_when_finished=True),
            TextColumn("{task.fields[status]}", markup=False),
            console=self.console,
            disable=not self.console.is_terminal,
            refresh_per_second=2,
        )
        bar.add_task(task, total=1, status="")
        bar.start()
        return bar


@contextmanager
def terminal() -> Iterator[TerminalReporter]:
    """Turn a failure into one message per problem, and a non-zero exit."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    reporter = TerminalReporter()
    try:
        yield reporter
    except (GigasegError, OSError) as error:
        reporter.fail_for(error.args if isinstance(error, GigasegError) else [str(error)])
    finally:
        reporter.close()
