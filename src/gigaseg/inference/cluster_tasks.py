"""An image's blocks as tasks on a Dask cluster."""

import threading
from collections import deque
from collections.abc import Callable
from typing import Any
from uuid import uuid4
from weakref import WeakValueDictionary

from distributed import Client, Future

from gigaseg.core.classes import Planes
from gigaseg.core.settings import CONTEXT_REGION
from gigaseg.core.window import Window
from gigaseg.inference.block_job import BlockJob
from gigaseg.inference.block_store import BlockStore, unpacked
from gigaseg.inference.blocks import Block
from gigaseg.inference.cluster_worker import Parcel, Reply, label_block, read_context
from gigaseg.inference.range_watch import BLOCKS_SAMPLED, RangeWatch
from gigaseg.raster.surroundings import coarse_factor, view_around

Task = Future[Any]
CONTEXT_SIDE = 4096
"""Of the network's pixels, whose coarse view one task reads."""


def new_key(function: Callable[..., object]) -> str:
    return f"gigaseg_{function.__name__.lower()}-{uuid4().hex}"


class SentImage:
    """Sheets that are mapped side by side share the tasks that both need."""

    def __init__(self, client: Client, model: Task, image: Parcel | Task, job: BlockJob) -> None:
        self.client, self._model, self._image, self.job = client, model, image, job
        self._live: WeakValueDictionary[Block | Window, Task] = WeakValueDictionary()
        self._lock = threading.Lock()

    def reading(self, part: Window) -> Task:
        with self._lock:
            if (task := self._live.get(part)) is None:
                task = self.client.submit(
                    read_context, self._image, part, key=new_key(read_context)
                )
                self._live[part] = task
            return task

    def labelling(self, contexts: dict[Block, list[Task]], sampled: int) -> dict[Block, Task]:
        """The first `sampled` new ones also return a sample of their pixels."""
        with self._lock:
            tasks = {block: task for block in contexts if (task := self._live.get(block))}
            if new := [block for block in contexts if block not in tasks]:
                given = [
                    (self._model, self._image, b, n < sampled, contexts[b])
                    for n, b in enumerate(new)
                ]
                keys = [new_key(label_block) for _ in new]
                started = self.client.map(label_block, *zip(*given, strict=True), key=keys)
                tasks.update(zip(new, started, strict=True))
                self._live.update(tasks.items())
            return tasks


class BlockTasks:
    """Those of one map, in the order of its blocks."""

    def __init__(
        self,
        image: SentImage,
        awaited: Callable[[Task], Task],
        store: BlockStore | None,
        watch: RangeWatch | None,
    ) -> None:
        self.image, self.job, self.store, self.watch = image, image.job, store, watch
        self.pending: deque[tuple[Block, Task | None]] = deque()
        self._awaited = awaited
        self._replies: dict[Task, Reply] = {}
        self._context: dict[Window, Task] = {}

    def add(self, blocks: list[Block]) -> None:
        store, core_of = self.store, self.job.core_of
        started = self._started([b for b in blocks if not (store and store.has(core_of(b)))])
        self.pending += ((block, started.get(block)) for block in blocks)

    def first(self) -> tuple[Block, Planes | None]:
        (block, task), store = self.pending.popleft(), self.store
        core = self.job.core_of(block)
        if not task and store and (stored := store.get(core)) is not None:
            return block, stored
        if not (task := task or self._started([block]).get(block)):
            return block, None
        content, sample, failure = self._reply(task)
        if failure:
            raise failure
        if self.watch and sample is not None:
            self.watch.see(sample)
        if store and content:
            store.put(core, content)
        return block, unpacked(content, core) if content else None

    def drop(self) -> None:
        """The cluster forgets a task once nothing here refers to it."""
        self.pending, self._replies, self._context = deque(), {}, {}

    def _started(self, blocks: list[Block]) -> dict[Block, Task]:
        most = 2 * BLOCKS_SAMPLED - len(self.pending) if self.watch and self.watch.wants_more else 0
        return self.image.labelling(
            {b: self._context_of(b) for b in blocks if self.job.wants(b)}, most
        )

    def _context_of(self, block: Block) -> list[Task]:
        """A block's coarse view spans many blocks. So it is read once, and shared."""
        source, spec = self.job.source, self.job.spec
        if not spec.context or block.core == source.extent:
            return []
        factor = coarse_factor(source, spec)
        whole, side = source.extent.reduced(factor), CONTEXT_SIDE // spec.context * CONTEXT_REGION
        view = view_around(block.window, factor).clipped_to(whole)
        parts = [place.enlarged(side).clipped_to(whole) for place in view.reduced(side).tiles(1, 1)]
        if self._context and next(iter(self._context)).bottom <= view.row:
            self._context = {p: task for p, task in self._context.items() if p.bottom > view.row}
        self._context |= {part: self.image.reading(part) for part in parts}
        return [self._context[part] for part in parts]

    def _reply(self, task: Task) -> Reply:
        if task not in self._replies:
            # One trip fetches all that are ready.
            ready = [self._awaited(task)]
            ready += (
                t
                for _, t in self.pending
                if t and t.status == "finished" and t not in self._replies
            )
            self._replies.update(zip(ready, self.image.client.gather(ready), strict=True))
        return self._replies.pop(task)
