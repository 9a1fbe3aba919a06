"""Prediction on a Dask cluster. Workers read and label; this process stores and writes."""

import re
import threading
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path
from typing import Any
from uuid import uuid4

import cloudpickle
from distributed import Client

from gigaseg.core.reporter import Reporter
from gigaseg.core.spec import PredictionSpec
from gigaseg.inference.block_job import BlockJob
from gigaseg.inference.block_store import BlockStore
from gigaseg.inference.blocks import Block
from gigaseg.inference.cluster_connection import on_the_cluster
from gigaseg.inference.cluster_tasks import BlockTasks, SentImage, Task, new_key
from gigaseg.inference.cluster_worker import (
    Parcel,
    describe,
    mark_of,
)
from gigaseg.inference.predictor import BlockPredictor, Labelled
from gigaseg.inference.range_watch import RangeWatch
from gigaseg.runtimes.choice import Choice, Loadable
from gigaseg.runtimes.runtime import Lanes

LOOK_SECONDS = 5
TASKS_PER_THREAD, SPARE_TASKS, MOST_IMAGES_AT_ONCE = 3, 12, 32
LARGEST_IN_A_TASK = 16 << 10


class ClusterPredictor(BlockPredictor):
    def __init__(
        self,
        client: Client,
        model: Loadable,
        choice: Choice,
        spec: PredictionSpec,
        reporter: Reporter,
    ) -> None:
        self.client, self.spec, self.reporter = client, spec, reporter
        self._threads, self._looked, self._said_waiting = 0, 0.0, False
        self._streams: set[BlockTasks] = set()
        self._last: SentImage | None = None
        self._sending = threading.Lock()
        with on_the_cluster():
            self._model = self._shared(_parcel((model.portable(), choice)))
            # With no worker yet, the first to come answers.
            workers: list[Any] = [[address] for address in client.nthreads()] or [None]
            asked = [
                client.submit(
                    describe,
                    self._model,
                    key=new_key(describe),
                    workers=one,
                    allow_other_workers=bool(one),
                )
                for one in workers
            ]
            descriptions, fingerprints = zip(
                *client.gather([*map(self._awaited, asked)]), strict=True
            )
            self._look()
        # Which card a worker took changes nothing.
        kinds, prints = (
            sorted({re.sub(r"cuda:\d+", "cuda", t) for t in texts})
            for texts in (descriptions, fingerprints)
        )
        self.description = f"{self._threads} Dask thread(s), in {' and '.join(kinds)}"
        self._fingerprint, self.busy_with = " and ".join(prints), self._room

    @property
    def fingerprint(self) -> str:
        return self._fingerprint

    @contextmanager
    def lanes(self) -> Iterator[Lanes]:
        yield Lanes(min(self._room, MOST_IMAGES_AT_ONCE), fewest_blocks=2)

    def sheets_at_once(self, blocks: int) -> int:
        """Enough to fill the cluster, and one more for the time that its file takes."""
        return min(self._room // blocks + 2, MOST_IMAGES_AT_ONCE)

    def _labelled(
        self,
        job: BlockJob,
        blocks: Iterator[Block],
        store: BlockStore | None,
        watch: RangeWatch | None,
    ) -> Labelled:
        with on_the_cluster():
            tasks = BlockTasks(self._sent(job), self._awaited, store, watch)
            self._streams.add(tasks)
            try:
                while True:
                    # A few at a time, since each message to the scheduler costs as much as a task.
                    room = max(self._room // len(self._streams), 1)
                    if (free := room - len(tasks.pending)) >= min(SPARE_TASKS, room) / 2:
                        tasks.add([*islice(blocks, free)])
                    if not tasks.pending:
                        break
                    yield tasks.first()
            finally:
                self._streams.remove(tasks)
                tasks.drop()

    @property
    def _room(self) -> int:
        """How many tasks may be in flight. Workers come and go."""
        if time.monotonic() > self._looked + LOOK_SECONDS:
            self._look()
        return TASKS_PER_THREAD * self._threads + SPARE_TASKS

    def _look(self) -> None:
        self._looked = time.monotonic()
        self._threads = sum(self.client.nthreads().values())

    def _awaited(self, task: Task) -> Task:
        while True:
            with suppress(TimeoutError):
                task.exception(LOOK_SECONDS)
                return task
            self._look()
            if not self._threads and not self._said_waiting:
                self.reporter.note("The scheduler has no worker. Waiting for `dask worker`.")
            self._said_waiting = not self._threads

    def _sent(self, job: BlockJob) -> SentImage:
        """The sheets of one mosaic share it."""
        with self._sending:
            if not self._last or self._last.job != job:
                files = (f.absolute() if isinstance(f, Path) else f for f in job.source.files)
                parcel = _parcel((job, {file: mark_of(file) for file in files}))
                image = parcel if len(parcel.content) < LARGEST_IN_A_TASK else self._shared(parcel)
                self._last = SentImage(self.client, self._model, image, job)
            return self._last

    def _shared(self, parcel: Parcel) -> Task:
        """As a task, and not scattered, so that it outlives the worker that holds it."""
        with warnings.catch_warnings(action="ignore"):
            return self.client.submit(Parcel, *parcel, key=new_key(Parcel))


def _parcel(content: object) -> Parcel:
    return Parcel(uuid4().hex, cloudpickle.dumps(content))
