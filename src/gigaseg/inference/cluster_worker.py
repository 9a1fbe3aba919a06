"""What runs on a Dask worker: the same block job as in a local run."""

import os
import pickle
import tempfile
import threading
from collections import ChainMap
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path
from typing import NamedTuple

from cachetools import LRUCache, cached
from distributed import get_worker
from filelock import BaseFileLock, FileLock

from gigaseg.core.digests import compute_digest
from gigaseg.core.errors import EndsJob, GigasegError
from gigaseg.core.location import Location, fingerprint
from gigaseg.core.window import Window
from gigaseg.inference.block_job import BlockJob
from gigaseg.inference.block_store import packed
from gigaseg.inference.blocks import Block
from gigaseg.raster.gdal import settle_worker
from gigaseg.raster.sampling import Samples
from gigaseg.raster.surroundings import Regions, coarse_factor, read_region, regions_under
from gigaseg.runtimes.choice import cards, is_usable_card, open_runtime

MODELS_KEPT, IMAGES_KEPT = 2, 16


class Parcel(NamedTuple):
    """Pickled by hand, so that a worker unpacks it once and not for every task."""

    token: str
    content: bytes


class Reply(NamedTuple):
    block: bytes | None = None
    sample: Samples | None = None
    failure: GigasegError | None = None
    """Returned, as Dask would pickle a raised one with its causes, and GDAL's do not pickle."""


def describe(model: Parcel) -> tuple[str, str]:
    runtime = _loaded(model).runtime
    return runtime.description, runtime.fingerprint


def read_context(image: Parcel, part: Window) -> Regions:
    """Read a part of the coarse view. What fails is left to the blocks, which report it."""
    with suppress(GigasegError):
        job = _opened(image)
        factor = coarse_factor(job.source, job.spec)
        return {region: read_region(job.source, region, factor) for region in regions_under(part)}
    return {}


def label_block(
    model: Parcel, image: Parcel, block: Block, wants_sample: bool, context: list[Regions]
) -> Reply:
    try:
        return _labelled(
            _loaded(model), _opened(image), block, wants_sample, ChainMap(*map(dict, context))
        )
    except GigasegError as error:
        return Reply(failure=type(error)(*error.args))


def _labelled(
    loaded: _Loaded, job: BlockJob, block: Block, wants_sample: bool, known: Regions
) -> Reply:
    if not (seen := job.read(block, known)):
        return Reply()
    if not hasattr(loaded.thread, "is_set_up"):
        loaded.thread.is_set_up = loaded.lanes.setup and loaded.lanes.setup()
    with loaded.room:
        planes = job.label(loaded.runtime, block, seen)
    return Reply(packed(planes), job.sample(seen) if wants_sample else None)


def mark_of(file: Location) -> str:
    """Copies of a file on several machines agree in it."""
    if not isinstance(file, Path):
        return fingerprint(file)
    with file.open("rb") as stream:
        return compute_digest([stream.read(4096).hex(), stream.seek(0, os.SEEK_END)])


class _Loaded:
    def __init__(self, model: Parcel) -> None:
        loadable, choice = pickle.loads(model.content)
        device = choice.device
        if device == "auto" and (card := _own_card()) and is_usable_card(card):
            device = card
        own = replace(choice, device=device, worker_threads=get_worker().state.nthreads)
        self.runtime = open_runtime(loadable, own)
        with self.runtime.lanes() as self.lanes:
            self.room, self.thread = threading.Semaphore(self.lanes.threads), threading.local()


@cached(LRUCache(MODELS_KEPT), key=lambda model: model.token, condition=threading.Condition())
def _loaded(model: Parcel) -> _Loaded:
    try:
        return _Loaded(model)
    except (GigasegError, ImportError, AttributeError) as error:
        raise EndsJob(f"The worker {get_worker().address} cannot load the model: {error}") from None


@cached(LRUCache(IMAGES_KEPT), key=lambda image: image.token, condition=threading.Condition())
def _opened(image: Parcel) -> BlockJob:
    settle_worker()
    content: tuple[BlockJob, dict[Location, str]] = pickle.loads(image.content)
    job, marks = content
    for file, mark in marks.items():
        try:
            cause = None if mark_of(file) == mark else "it finds another file there"
        except (OSError, GigasegError) as error:
            cause = getattr(error, "strerror", None) or str(error)
        if cause:
            raise EndsJob(
                f"The worker {get_worker().address} cannot read {file} ({cause}). Every worker "
                "must reach the input as this machine does: mount it at that path, or name a URL."
            )
    return job


_held: list[BaseFileLock] = []


@cache
def _own_card() -> str | None:
    """Workers that see the same cards each take one that no other has, while there are any."""
    found = cards()
    for card in found:
        name = f"gigaseg-{os.environ.get('CUDA_VISIBLE_DEVICES', '')[:80]}-{card[5:]}.lock"
        with suppress(OSError):
            lock = FileLock(Path(tempfile.gettempdir(), name), thread_local=False)
            lock.acquire(blocking=False)
            _held.append(lock)
            return card
    return found[os.getpid() % len(found)] if found else None
