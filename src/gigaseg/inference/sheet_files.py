"""The files that are made of one image's planes, in one pass over them."""

import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from gigaseg.core.classes import ClassTable, Labels
from gigaseg.core.outputs import write_whole
from gigaseg.core.window import Window
from gigaseg.inference.areas import AreaTally, MapAreas
from gigaseg.inference.manifest import Pins
from gigaseg.inference.map_folder import AREAS, TRACED, MapFolder
from gigaseg.inference.predictor import Stream
from gigaseg.inference.views import Extras
from gigaseg.raster.map_writer import (
    Blocks,
    build_map,
    writing_planes,
    writing_probabilities,
)
from gigaseg.raster.source import Source

BuildMap = Callable[[Path, Blocks, Window, ClassTable, Source], None]


class Sheet(NamedTuple):
    image: Source
    target: Path
    probabilities: Path | None = None


@dataclass(frozen=True)
class SheetFiles:
    classes: ClassTable
    maps: MapFolder
    probabilities: MapFolder | None
    for_polygons: bool
    """Also keep labels and their confidence, until the job ends."""
    build: BuildMap = build_map

    @property
    def extras(self) -> Extras:
        return Extras(self.for_polygons, self.probabilities is not None)

    def targets(self, sheet: Sheet) -> list[tuple[MapFolder, Path]]:
        pairs = (self.maps, sheet.target), (self.probabilities, sheet.probabilities)
        return [(folder, target) for folder, target in pairs if folder and target]

    def is_up_to_date(self, sheet: Sheet, pins: Pins, needs_tracing: bool) -> bool:
        """Test whether all the files of `sheet` exist and were produced with `pins`."""
        if needs_tracing and not (
            self.maps.get_unfinished_record(sheet.target)
            and self.maps.kept(sheet.target, TRACED).exists()
        ):
            return False
        records = (directory.get_record(target) for directory, target in self.targets(sheet))
        return all(record and record.pins == pins for record in records)

    def areas(self, sheet: Sheet) -> MapAreas:
        if record := self.maps.get_finished_record(sheet.target):
            return MapAreas(*record.areas)
        return MapAreas(*json.loads(self.maps.kept(sheet.target, AREAS).read_bytes()))

    def write(
        self, sheet: Sheet, pins: Pins, stream: Stream, part: Window, counted: Sequence[Window]
    ) -> None:
        """The image lies at `part`. Its map is renamed last, and stands for the other files."""
        place, tally = (
            sheet.image.georeference,
            AreaTally(sheet.image, len(self.classes), part, counted),
        )
        with ExitStack() as files:
            built, *others = (
                files.enter_context(folder.building(target, pins))
                for folder, target in self.targets(sheet)
            )
            self.maps.kept(sheet.target, TRACED).unlink(missing_ok=True)
            writers = []
            if self.for_polygons:
                kept = writing_planes(self.maps.kept(sheet.target, TRACED), part, 2, place)
                writers.append((files.enter_context(kept), slice(2)))
            for other in others:
                percent = writing_probabilities(other, part, self.classes, place)
                writers.append((files.enter_context(percent), slice(-len(self.classes), None)))

            def labels() -> Iterator[tuple[Window, Labels]]:
                for window, planes in stream:
                    tally.add(window, planes[0])
                    for write, which in writers:
                        write(window, planes[which])
                    yield window, planes[0]

            self.build(built, labels(), part, self.classes, sheet.image)
            areas = json.dumps(tally.result())
            write_whole(self.maps.kept(sheet.target, AREAS), areas)
