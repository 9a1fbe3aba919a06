"""The one predictor: validation, evaluation, the API and the command line all call it."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import AbstractContextManager, closing
from itertools import chain, islice

from gigaseg.core.background import map_ahead
from gigaseg.core.classes import Labels, Planes
from gigaseg.core.errors import PastLimit
from gigaseg.core.reporter import Progress
from gigaseg.core.spec import ForeignSpec, PredictionSpec
from gigaseg.core.window import Window
from gigaseg.inference.block_job import BlockJob, Wanted
from gigaseg.inference.block_store import BlockStore, packed
from gigaseg.inference.blocks import Block, Grid
from gigaseg.inference.range_watch import RangeWatch
from gigaseg.inference.views import NO_EXTRAS, Extras
from gigaseg.raster.reduction import view_of
from gigaseg.raster.scale import working_scale
from gigaseg.raster.source import Source
from gigaseg.runtimes.runtime import Lanes, Runtime

LARGEST_WHOLE_IMAGE = 128 << 20
Stream = Generator[tuple[Window, Planes]]
Labelled = Generator[tuple[Block, Planes | None]]
"""None stands for a block with nothing to label."""


def check_source(source: Source, spec: PredictionSpec) -> None:
    as_told = ", going by --normalise in the image's own units," * isinstance(spec, ForeignSpec)
    source.check_like(spec.bands, spec.dtype, f"the model's training data{as_told}")
    if pixels_seen(source, spec) > LARGEST_WHOLE_IMAGE and spec.sees_whole_images:
        raise PastLimit(
            f"{source.name} is {source.extent.width}x{source.extent.height}, too large to "
            f"be seen whole: the limit is {LARGEST_WHOLE_IMAGE >> 20} Mpx at any scale. "
            "Use --mode blocks, with a model that was trained without a base_size."
        )


def pixels_seen(source: Source, spec: PredictionSpec) -> float:
    """At the largest of the image's own size and those at which the network sees it."""
    down, across = working_scale(source, spec).times(max(spec.test.scales))
    return source.extent.area * max(down * across, 1)


class BlockPredictor(ABC):
    """Cuts images into blocks, and streams their labels. Subclasses say where the work is done."""

    spec: PredictionSpec
    description: str
    busy_with = 2
    """An image of fewer blocks leaves room for others beside it."""

    @property
    @abstractmethod
    def fingerprint(self) -> str: ...

    @abstractmethod
    def lanes(self) -> AbstractContextManager[Lanes]:
        """Say how many small images to map side by side."""

    @abstractmethod
    def _labelled(
        self,
        job: BlockJob,
        blocks: Iterator[Block],
        store: BlockStore | None,
        watch: RangeWatch | None,
    ) -> Labelled: ...

    def sheets_at_once(self, blocks: int) -> int:
        """Say how many adjacent sheets, of so many blocks each, to map side by side."""
        return 1

    def blocks(self, source: Source, area: Window, part: Window | None = None) -> Iterator[Block]:
        """Cut `area` into blocks, and yield those that label some of `part`."""
        return Grid.of(self.spec, view_of(source, self.spec), area).blocks(area, part)

    def planes(
        self,
        source: Source,
        blocks: Iterable[Block] | None = None,
        wanted: Wanted | None = None,
        warn: Callable[[str], None] | None = None,
        store: BlockStore | None = None,
        extras: Extras = NO_EXTRAS,
    ) -> Stream:
        """Yield windows that cover the blocks' cores, in order, while later ones are under way."""
        check_source(source, self.spec)
        watch = RangeWatch(source, self.spec, warn) if warn else None
        job = BlockJob(source, self.spec, view_of(source, self.spec), wanted, extras)
        rest = iter(self.blocks(source, source.extent) if blocks is None else blocks)
        with closing(self._labelled(job, rest, store, watch)) as done:
            for block, planes in done:
                yield from job.at_full_size(block.core, planes)
        if watch:
            watch.finish()


class Predictor(BlockPredictor):
    """Works in this process."""

    def __init__(self, runtime: Runtime, spec: PredictionSpec) -> None:
        self.runtime, self.spec, self.description = runtime, spec, runtime.description

    @property
    def fingerprint(self) -> str:
        return self.runtime.fingerprint

    def lanes(self) -> AbstractContextManager[Lanes]:
        return self.runtime.lanes()

    def _labelled(
        self,
        job: BlockJob,
        blocks: Iterator[Block],
        store: BlockStore | None,
        watch: RangeWatch | None,
    ) -> Labelled:
        def read(block: Block) -> Callable[[], tuple[Block, Planes | None]]:
            """Read what a block needs, and return the rest of its work."""
            stored = store.get(job.core_of(block)) if store else None
            if stored is not None or not (seen := job.read(block)):
                return lambda: (block, stored)
            if watch and watch.wants_more:
                watch.see(job.sample(seen))

            def label() -> tuple[Block, Planes]:
                planes = job.label(self.runtime, block, seen)
                if store:
                    store.put(job.core_of(block), packed(planes))
                return block, planes

            return label

        with self.lanes() as lanes:
            first = list(islice(blocks, lanes.fewest_blocks))
            if lanes.threads > 1 and len(first) == lanes.fewest_blocks:
                yield from map_ahead(
                    lambda block: read(block)(), chain(first, blocks), lanes.threads, lanes.setup
                )
            else:
                with closing(map_ahead(read, chain(first, blocks))) as ready:
                    yield from (label() for label in ready)


def labels_in(stream: Iterable[tuple[Window, Planes]]) -> Iterator[tuple[Window, Labels]]:
    return ((window, planes[0]) for window, planes in stream)


def reported(stream: Stream, part: Window, progress: Progress) -> Stream:
    """Keep what lies in `part`. Progress stops short of 1, since the caller has more to do."""
    labelled = 0
    with closing(stream):
        for window, planes in stream:
            if (kept := window.clipped_to(part)).area:
                yield kept, planes[:, *kept.relative_to(window).slices]
                labelled += kept.area
                progress(0.97 * labelled / part.area)
