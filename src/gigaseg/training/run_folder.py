"""The files of a run."""

import json
import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any

from gigaseg.core.choices import read_choices, resolve
from gigaseg.core.digests import DIGEST_VERSION
from gigaseg.core.errors import GigasegError
from gigaseg.core.extras import import_extra
from gigaseg.core.outputs import refuse_to_replace, workspace, write_whole, writing
from gigaseg.core.recipe import Optimisation
from gigaseg.core.reporter import Reporter
from gigaseg.core.spec import COMPILED_FILE, WEIGHTS_FILE, ModelSpec, PretrainedSpec, StoredNetwork
from gigaseg.data.split_file import SPLIT_FILE
from gigaseg.training.run_inputs import RunInputs
from gigaseg.training.team import Team

UNFINISHED = "unfinished"
RECIPE_FILE, LOG_FILE, SCORES_FILE = "recipe.toml", "log.jsonl", "scores.json"
REPORT_FILE, TENSORBOARD = "report.html", "tensorboard"
RECORDS = (RECIPE_FILE, LOG_FILE, SCORES_FILE, REPORT_FILE, SPLIT_FILE, WEIGHTS_FILE, COMPILED_FILE)
SPECS = (ModelSpec.file, PretrainedSpec.file)
BENCHMARK_FILE = "benchmark.json"
JOB_FILE, CHECKPOINT_FILE, SURVEY_FILE = "job.json", "checkpoint.safetensors", "survey.npz"
_OWN_FILES = (*SPECS, JOB_FILE, CHECKPOINT_FILE, SURVEY_FILE, *RECORDS)


class RunFolder:
    """RUN/unfinished. It holds the best model so far, and all that is needed to go on."""

    def __init__(self, path: Path, inputs: RunInputs | None) -> None:
        """`inputs` is None for a process that only follows the leader's copy of the run."""
        self.path = path
        self._board: Any = None
        try:
            self._job: dict[str, Any] = json.loads((path / JOB_FILE).read_bytes())
        except OSError, ValueError:
            self._job = {"pins": {}, "digest_version": DIGEST_VERSION}
        self._digests = inputs.compute_digests(DIGEST_VERSION) if inputs else {}
        expected = self._digests
        if inputs and (version := self._job.get("digest_version", 1)) != DIGEST_VERSION:
            expected = inputs.compute_digests(version)
        self.changed = [key for key in expected if self._job["pins"].get(key) != expected[key]]

    @property
    def has_job(self) -> bool:
        return bool(self._job["pins"])

    @property
    def continues(self) -> bool:
        return not self.changed

    @property
    def has_checkpoint(self) -> bool:
        return (self.path / CHECKPOINT_FILE).exists()

    def begin(self, recipe: Optimisation, spec: StoredNetwork, files: dict[str, bytes]) -> None:
        self.clear()
        for name, content in (files | {RECIPE_FILE: recipe.text().encode()}).items():
            write_whole(self.path / name, content)
        self._job = {
            "digest_version": DIGEST_VERSION,
            "pins": self._digests,
            "recipe": recipe.text(),
            "spec_file": spec.file,
            "spec": spec.text(),
        }
        write_whole(self.path / JOB_FILE, json.dumps(self._job))

    def plan[AnyRecipe: Optimisation, Spec: StoredNetwork](
        self, recipe: type[AnyRecipe], spec: type[Spec]
    ) -> tuple[AnyRecipe, Spec]:
        if "recipe" in self._job:
            # A truncated TOML file can still parse, and would silently give default settings.
            write_whole(self.path / RECIPE_FILE, self._job["recipe"])
        saved = resolve(read_choices(self.path / RECIPE_FILE), recipe)
        return saved, spec.model_validate_json(self._job["spec"])

    def log(self, **entry: float) -> None:
        with writing(self.path), (self.path / LOG_FILE).open("a", encoding="utf-8") as log:
            log.write(json.dumps(entry) + "\n")
        self._show(entry)

    @contextmanager
    def on_tensorboard(self) -> Iterator[None]:
        """Show the log so far in place of any older one, and each entry from now on."""
        board = import_extra("torch.utils.tensorboard", "tensorboard", "--tensorboard")
        with (
            writing(self.path),
            board.SummaryWriter(
                self.path.parent / TENSORBOARD, purge_step=0, flush_secs=10
            ) as self._board,
        ):
            for entry in self.entries():
                self._show(entry)
            yield
        self._board = None

    def _show(self, entry: dict[str, float]) -> None:
        for key in entry.keys() - {"step", "seconds"} if self._board else ():
            self._board.add_scalar(
                "train/loss" if key == "loss" else f"val/{key}", entry[key], entry["step"]
            )

    def entries(self) -> list[dict[str, float]]:
        return [json.loads(line) for line in self.log_text().splitlines()]

    def files(self) -> dict[str, bytes]:
        """What another process needs in order to go on from here."""
        names = JOB_FILE, RECIPE_FILE, SPLIT_FILE, SURVEY_FILE, CHECKPOINT_FILE
        return {
            name: (self.path / name).read_bytes() for name in names if (self.path / name).exists()
        }

    def log_text(self) -> str:
        path = self.path / LOG_FILE
        return path.read_text(encoding="utf-8", errors="replace") if path.exists() else ""

    def rewind_log(self, length: int) -> None:
        """Keep the complete entries among the first `length` characters.

        The log is appended without fsync, so a power failure can truncate or zero its end.
        """
        lines = []
        for line in self.log_text()[:length].splitlines():
            with suppress(ValueError):
                lines.append(json.dumps(json.loads(line)) + "\n")
        write_whole(self.path / LOG_FILE, "".join(lines))

    def keep(self, weights: bytes, record: dict[str, Any]) -> None:
        write_whole(self.path / WEIGHTS_FILE, weights)
        write_whole(self.path / SCORES_FILE, json.dumps(record, indent=2))
        write_whole(self.path / self._job["spec_file"], self._job["spec"])

    def finish(self) -> None:
        """Copy, so that a crash half way can be made good."""
        out = self.path.parent
        # The spec goes first and comes last: a folder is a model while it has one.
        for name in (*SPECS, BENCHMARK_FILE, SPLIT_FILE, COMPILED_FILE):
            (out / name).unlink(missing_ok=True)
        for name in (*RECORDS, *SPECS):
            if (self.path / name).exists():
                write_whole(out / name, (self.path / name).read_bytes())
        self.clear()

    def clear(self) -> None:
        for name in (JOB_FILE, *_OWN_FILES):
            for path in (self.path / name, self.path / f".{name}.partial"):
                path.unlink(missing_ok=True)


@contextmanager
def claimed_run(
    out: Path, inputs: RunInputs, overwrite: bool, reporter: Reporter
) -> Iterator[RunFolder]:
    """An unfinished run with the same `inputs` continues."""
    if out.is_file():
        raise GigasegError(f"{out} is a file, where a run's folder is to go. Name another --out.")
    path, existed = out / UNFINISHED, out.exists()
    if any(file.name not in _OWN_FILES for file in path.glob("[!.]*")):
        raise GigasegError(f"{path} holds files that are not gigaseg's. Name another --out.")
    try:
        with workspace(path):
            run = RunFolder(path, inputs)
            for name in SPECS:
                refuse_to_replace(out / name, overwrite)
            if run.continues:
                reporter.note(f"Continuing the run in {path}.")
            else:
                _check_replaceable(run, overwrite)
            yield run
    finally:
        if not existed:
            with suppress(OSError):
                out.rmdir()


@contextmanager
def team_run(team: Team, claim: Callable[[ExitStack], RunFolder]) -> Iterator[RunFolder]:
    """The leader claims and plans the run. The others get a passing copy of it."""
    with ExitStack() as held:
        claimed: list[RunFolder] = []

        def lead() -> dict[str, bytes]:
            claimed.append(claim(held))
            return claimed[0].files() if team.size > 1 else {}

        files = team.led(lead)
        if not team.leads:
            path = Path(held.enter_context(tempfile.TemporaryDirectory(prefix="gigaseg-")))
            for name, content in files.items():
                write_whole(path / name, content)
            claimed.append(RunFolder(path, None))
        files.clear()
        yield claimed[0]


def _check_replaceable(run: RunFolder, overwrite: bool) -> None:
    for name in (*RECORDS, BENCHMARK_FILE):
        refuse_to_replace(run.path.parent / name, overwrite)
    if not overwrite and any((run.path / name).exists() for name in (*SPECS, CHECKPOINT_FILE)):
        if not run.has_job:
            raise GigasegError(
                f"{run.path} holds a run that has not finished, and its {JOB_FILE} is missing or "
                "damaged. Restore that file, name another --out, or pass --overwrite to restart."
            )
        raise GigasegError(
            f"{run.path} holds a run that has not finished, and the "
            f"{' and the '.join(run.changed)} changed since. Repeat its command to continue it, "
            "name another --out, or pass --overwrite to start afresh."
        )


def refuse_inputs_as_out(out: Path, *inputs: object) -> None:
    for given in inputs:
        if isinstance(given, Path) and given.exists() and out.exists() and out.samefile(given):
            raise GigasegError(f"{out} is an input. Name another --out.")
