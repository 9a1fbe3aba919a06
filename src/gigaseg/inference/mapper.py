"""Mapping images to files, in a way that survives a crash."""

from collections.abc import Callable, Collection
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from itertools import chain, islice

from gigaseg.core.background import map_ahead
from gigaseg.core.digests import compute_digest
from gigaseg.core.errors import EndsJob, GigasegError
from gigaseg.core.reporter import SILENT, Progress, Reporter, part_of
from gigaseg.inference.block_job import Wanted
from gigaseg.inference.manifest import Pins
from gigaseg.inference.predictor import BlockPredictor, reported
from gigaseg.inference.sheet_dependencies import SheetDependencies
from gigaseg.inference.sheet_files import Sheet, SheetFiles
from gigaseg.raster.combined import Mosaic
from gigaseg.raster.source import Source
from gigaseg.runtimes.runtime import Lanes


@dataclass
class Mapper:
    predictor: BlockPredictor
    files: SheetFiles
    dependencies: SheetDependencies
    sheets_to_trace: Collection[Sheet]
    """These need their confidence, which a finished map does not store."""
    wanted_in: Callable[[Source], Wanted] | None
    reporter: Reporter
    failures: dict[Source, GigasegError] = field(default_factory=dict)

    def map_all(self) -> dict[Source, GigasegError]:
        """Return the failures. Adjacent sheets are seen as one image, so they have no seam."""
        small: list[list[Sheet]] = []
        large: list[list[Sheet]] = []
        for group in self.dependencies.groups:
            (small if self._has_under(self.predictor.busy_with, group) else large).append(group)
        self._places = {sheet: n for n, sheet in enumerate(chain(*small, *large))}
        with self.predictor.lanes() as lanes:
            if len(small) >= lanes.fewest_blocks:
                self._map_side_by_side(small, lanes)
                small = []
        for group in small + large:
            self._map_group(group, self.reporter)
        return self.failures

    def _has_under(self, blocks: int, group: list[Sheet]) -> bool:
        image, spec = group[0].image, self.predictor.spec
        # A whole image is one block however large, and two of those may not fit in memory.
        if len(group) > 1 or (spec.sees_whole_images and image.extent.area > spec.window**2):
            return False
        return len([*islice(self.predictor.blocks(image, image.extent), blocks)]) < blocks

    def _map_side_by_side(self, groups: list[list[Sheet]], lanes: Lanes) -> None:
        """One small image cannot keep the device busy. Only this thread reports progress."""
        mapped = map_ahead(
            partial(self._map_group, shown=SILENT), groups, lanes.threads, lanes.setup
        )
        with closing(mapped):
            for (sheet,), _ in zip(groups, mapped, strict=True):
                self._progress(self.reporter, sheet)(1)

    def _map_group(self, group: list[Sheet], shown: Reporter) -> None:
        """A damaged sheet is named, and its neighbours are mapped without it."""
        try:
            self._map_together(group, shown)
        except EndsJob:
            raise
        except GigasegError as error:
            if len(group) == 1:
                self.failures[group[0].image] = error
                return
            sound = [sheet for sheet in group if self._is_sound(sheet.image)]
            for smaller in [sound] if 0 < len(sound) < len(group) else [[s] for s in sound]:
                self._map_group(smaller, shown)

    def _is_sound(self, image: Source) -> bool:
        try:
            for tile in image.extent.tiles(2048, 2048):
                image.read(tile)
            return True
        except GigasegError as error:
            self.failures[image] = error
            return False
        finally:
            image.release()

    def _map_together(self, group: list[Sheet], shown: Reporter) -> None:
        images, owner = [sheet.image for sheet in group], group[0].target
        source, parts = images[0], [images[0].extent]
        if len(group) > 1:
            source = mosaic = Mosaic(images, f"{source.name} with its neighbours")
            parts = [placed.footprint for placed in mosaic.placed]
        pins, folder = self.dependencies.compute_group_pins(group), self.files.maps
        to_do = [
            index
            for index, sheet in enumerate(group)
            if not self.files.is_up_to_date(sheet, pins[sheet], sheet in self.sheets_to_trace)
        ]
        wanted = self.wanted_in(source) if self.wanted_in else None
        store = None
        if to_do and not self._has_under(2, group):
            store = folder.store(owner, self._compute_block_pins(group), self.reporter)

        def write(shown: Reporter, index: int) -> Sheet:
            sheet, part = group[index], parts[index]
            blocks = self.predictor.blocks(source, source.extent, part)
            stream = self.predictor.planes(
                source, blocks, wanted, self.reporter.warn, store, self.files.extras
            )
            progress = self._progress(shown, sheet)
            own = mosaic.uncovered(index) if len(group) > 1 else [part]
            with closing(stream):
                self.files.write(sheet, pins[sheet], reported(stream, part, progress), part, own)
            return sheet

        first = islice(
            self.predictor.blocks(source, source.extent, parts[0]), self.predictor.busy_with
        )
        threads = min(self.predictor.sheets_at_once(len([*first])), len(to_do))
        written = (write(shown, index) for index in to_do)
        if threads > 1:
            written = map_ahead(partial(write, SILENT), to_do, threads)
        try:
            with closing(written):
                for sheet in written:
                    self._progress(shown, sheet)(1)
        finally:
            source.release()
            folder.drop_blocks_if_empty(owner)
        folder.drop_blocks(owner)

    def _progress(self, shown: Reporter, sheet: Sheet) -> Progress:
        return part_of(shown, "Mapping", self._places[sheet], len(self._places), sheet.target.name)

    def _compute_block_pins(self, group: list[Sheet]) -> Pins:
        """Saved blocks depend on the whole group, and on which extra planes they hold."""
        job_pins = self.dependencies.job_pins
        return job_pins | {
            "input": compute_digest([*map(self.dependencies.get_input_digest, group)]),
            "settings": compute_digest([job_pins["settings"], self.files.extras]),
        }
