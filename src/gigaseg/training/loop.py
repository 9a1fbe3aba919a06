"""The step loop."""

import itertools
import math
import os
from contextlib import AbstractContextManager, closing, nullcontext
from typing import Any, NamedTuple

import numpy as np
import torch

from gigaseg.core.background import map_ahead
from gigaseg.core.errors import GigasegError
from gigaseg.core.recipe import Optimisation
from gigaseg.core.reporter import Reporter
from gigaseg.core.threads import get_thread_count
from gigaseg.runtimes.torch_device import Compute
from gigaseg.runtimes.torch_model import as_bytes
from gigaseg.training.budget import Budget
from gigaseg.training.checkpoint import load_checkpoint, save_checkpoint
from gigaseg.training.optimiser import Optimiser, fix_norms, set_learning_rate
from gigaseg.training.recomputing import recomputing
from gigaseg.training.run_folder import CHECKPOINT_FILE, RunFolder
from gigaseg.training.task import Part, Task, Validation
from gigaseg.training.team import ALONE, Team

LOG_EVERY = 10
SAMPLE_NOISE = 0.01
"""The last model is usually the best, so on a val sample it yields only to a clear lead."""
CHECKPOINT_SECONDS, CHECKPOINT_SHARE = 20, 0.02
"""A checkpoint is saved this often, or less if saving would take more than this share."""


class Outcome(NamedTuple):
    kept: Validation
    steps: int
    seconds: float


class Loop:
    def __init__(
        self,
        task: Task[Any],
        recipe: Optimisation,
        compute: Compute,
        run: RunFolder,
        team: Team = ALONE,
    ) -> None:
        self.task, self.recipe, self.compute, self.run, self.team = task, recipe, compute, run, team
        team.with_shared_norms(task.network)
        with compute.run_operators("loading the model", "Stop other programs that use it."):
            compute.place(task.network)
            team.follow_leader(task.network)
            self.optimiser = Optimiser(task, recipe, compute)
            self.at = at = load_checkpoint(run.path / CHECKPOINT_FILE, task.network, self.optimiser)
        run.rewind_log(at.log_length)
        self._keep_if_chosen()
        self.budget = Budget(recipe, spent=at.seconds)
        self.budget.set_aside(at.set_aside)
        self._next_checkpoint = at.seconds + CHECKPOINT_SECONDS

    def fit(
        self, reporter: Reporter, starts_trained: bool = False, tensorboard: bool = False
    ) -> Outcome:
        """A network that `starts_trained` is validated first, so that no worse one is kept."""
        with self.run.on_tensorboard() if tensorboard and self.team.leads else nullcontext():
            return self._fit(reporter, starts_trained)

    def _fit(self, reporter: Reporter, starts_trained: bool) -> Outcome:
        at, budget = self.at, self.budget
        if (starts_trained or self.recipe.steps == 0) and not at.kept:
            at.done = float(self.recipe.steps == 0)
            self._validate(since=budget.seconds)
        # All read equally far ahead, so that they agree on how much was done at each reading.
        readers = self.team.led(self._readers)
        steps = ((step, at.done) for step in itertools.count(at.step))
        with closing(map_ahead(lambda when: self.task.read(*when), steps, readers)) as stream:
            while at.done < 1:
                parts, started = next(stream), budget.seconds
                self._step(parts)
                before, at.done = at.done, self.team.led(lambda: budget.done(at.step))
                if budget.validation_is_due(before, at.done):
                    self._validate(since=started)
                elif at.step % LOG_EVERY == 0:
                    self.run.log(step=at.step, seconds=budget.seconds, loss=at.recent_loss)
                if self.team.leads and budget.seconds >= self._next_checkpoint:
                    self._save()
                status = f"step {at.step}  loss {at.recent_loss:.3f}"
                score = f"  val {self.task.metric} {100 * at.kept_score:.1f}" if at.kept else ""
                reporter.progress("Training", at.done, status + score)
        assert at.kept  # The last step always validates.
        return Outcome(Validation(at.kept_score, at.kept), at.step, budget.seconds)

    def _readers(self) -> int:
        cores = get_thread_count() // int(os.environ.get("LOCAL_WORLD_SIZE", 1))
        return 1 if self.compute.device.type == "cpu" else min(max(cores, 1), 16)

    def _step(self, parts: list[Part[Any]]) -> None:
        at, network = self.at, self.task.network
        at.step += 1
        set_learning_rate(self.optimiser, self.recipe, at.done)
        fix_norms(network, self.recipe, at.done, at.step)
        # Dropout and drop path follow from the seed and the step, as the samples do.
        seed = np.random.SeedSequence([self.recipe.seed, at.step, self.team.rank])
        torch.manual_seed(seed.generate_state(1).item())
        total = 0.0
        with self._run_operators(f"at step {at.step}"):
            with recomputing(network, self.recipe.activation_checkpointing):
                for part in parts:
                    loss = self.task.loss(part, at.step, at.done) * part.weight
                    loss.backward()
                    total += loss.item()
            if not math.isfinite(total):
                raise self._diverged(f"The loss became {total}")
            self.team.sum_gradients(network)
            self.optimiser.step()
        at.recent_loss += (total - at.recent_loss) / min(at.step, 20)

    def _run_operators(self, activity: str) -> AbstractContextManager[None]:
        recipe = self.recipe
        micro_batch = recipe.get_micro_batch_size(self.team.size)
        remedies = [f"--set micro_batch={micro_batch // 2}"] if micro_batch > 1 else []
        remedies += (
            [] if recipe.activation_checkpointing else ["--set activation_checkpointing=true"]
        )
        return self.compute.run_operators(
            f"{activity} (crop={recipe.crop}, batch={recipe.batch}, micro_batch={micro_batch})",
            f"Pass {' or '.join([*remedies, 'a smaller --set crop=PX'])}.",
        )

    def _validate(self, since: float) -> None:
        at, budget = self.at, self.budget
        self.team.follow_leader(self.task.network)
        self._check_weights()
        at.first_validated = at.step if at.first_validated is None else at.first_validated
        with self._run_operators("in validation"):
            found = self.task.validate(at.first_validated)
        if self._is_to_keep(found):
            at.kept_score, at.kept = found.score, {"step": at.step, **found.record}
        entry = ({"loss": at.recent_loss} if at.step else {}) | {self.task.metric: found.score}
        self.run.log(step=at.step, seconds=budget.seconds, **entry)
        # Saved first: from the checkpoint, a crash in keeping the model can be made good.
        if self.team.leads:
            self._save()
        self._keep_if_chosen()
        at.set_aside = 1.2 * (budget.seconds - since)
        budget.set_aside(at.set_aside)

    def _is_to_keep(self, found: Validation) -> bool:
        at = self.at
        if not at.kept or self.recipe.checkpoint == "last":
            return True
        tolerance = found.tolerance + (SAMPLE_NOISE if found.record["val_share"] < 1 else 0)
        is_last_of_trained = at.done >= 1 and at.kept["step"] > 0
        return found.score >= at.kept_score - (tolerance if is_last_of_trained else 0)

    def _keep_if_chosen(self) -> None:
        if self.at.kept:
            self.task.adapt_to(self.at.kept)
        if self.team.leads and self.at.kept and self.at.kept["step"] == self.at.step:
            self.run.keep(as_bytes(self.task.network.state_dict()), self.at.kept)

    def _save(self) -> None:
        at = self.at
        self._check_weights()
        at.seconds, at.log_length = self.budget.seconds, len(self.run.log_text())
        save_checkpoint(self.run.path / CHECKPOINT_FILE, self.task.network, self.optimiser, at)
        took = self.budget.seconds - at.seconds
        self._next_checkpoint = at.seconds + max(CHECKPOINT_SECONDS, took / CHECKPOINT_SHARE)

    def _check_weights(self) -> None:
        if not all(tensor.isfinite().all() for tensor in self.task.network.state_dict().values()):
            raise self._diverged("The weights became infinite or NaN")

    def _diverged(self, what: str) -> GigasegError:
        return GigasegError(
            f"{what} at step {self.at.step}. Lower the rate with --set learning_rate=... "
            f"The last good checkpoint, and the best model so far, are in {self.run.path}."
        )
