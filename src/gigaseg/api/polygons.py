"""gigaseg.polygons, and the same step at the end of `predict`."""

import math
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING

from gigaseg.api import PathLike
from gigaseg.core.classes import ClassTable
from gigaseg.core.errors import GigasegError, some_of
from gigaseg.core.output_locks import OutputPaths, lock_outputs
from gigaseg.core.outputs import publish, refuse_to_replace, scratch_folder, writing
from gigaseg.core.reporter import SILENT, Reporter, part_of
from gigaseg.core.threads import apply_threads_keyword
from gigaseg.data.classes_csv import read_classes
from gigaseg.data.masks import MaskFile
from gigaseg.data.predictions import classes_of_map, map_labels
from gigaseg.raster.gdal import gdal_job
from gigaseg.raster.pixel_areas import area_unit
from gigaseg.raster.source import Source
from gigaseg.vector.geopackage import (
    JOURNAL_SUFFIXES,
    get_layer_name,
    is_geopackage,
    list_other_layers,
)

if TYPE_CHECKING:
    from gigaseg.vector.layer_file import CopiedFeatures
    from gigaseg.vector.tracing import Features, TracedMap

LAYER_SUFFIXES = (".gpkg", ".geojson", ".fgb")


@dataclass(frozen=True)
class PolygonsResult:
    path: Path
    count: int
    seconds: float


@dataclass(frozen=True)
class PolygonOptions:
    only: Sequence[str] = ()
    min_area: float = 0.0
    simplify: bool = True
    square: bool = False

    def chosen(self, classes: ClassTable) -> list[int]:
        """Return the classes to trace, once the options have passed."""
        if not 0 <= self.min_area < math.inf:
            raise GigasegError(f"--min-area is {self.min_area}; expected 0 or more.")
        only = [self.only] if isinstance(self.only, str) else self.only
        if unknown := [name for name in only if name not in classes.names]:
            raise GigasegError(
                f"There is no class {some_of(unknown)}. --only takes {some_of(classes.names, 20)}."
            )
        chosen = [*{classes.names.index(name) for name in only}]
        chosen = chosen or [index for index in range(len(classes)) if index != classes.background]
        if self.square and len(chosen) > 1:
            raise GigasegError(
                "Squared shapes no longer meet their neighbours, so --square takes one class. "
                f"Name it with --only: {some_of(classes.names, 20)}."
            )
        return chosen


@gdal_job()
@apply_threads_keyword
def polygons(
    map: PathLike,
    out: PathLike,
    *,
    classes: PathLike | None = None,
    only: Sequence[str] = (),
    min_area: float = 0.0,
    simplify: bool = True,
    square: bool = False,
    threads: int | None = None,
    overwrite: bool = False,
    reporter: Reporter = SILENT,
) -> PolygonsResult:
    """Turn a finished map, or any mask, into a .gpkg, .geojson or .fgb file."""
    from gigaseg.vector.tracing import TracedMap

    started, mask, path = time.monotonic(), MaskFile(Path(map)), Path(out)

    def check_output() -> None:
        check_layer(path, [mask.file], "--out")
        refuse_to_replace(path, overwrite)

    with lock_outputs({"--out": OutputPaths(path, [path])}) as work_directories:
        check_output()
        given_classes = None if classes is None else read_classes(Path(classes))
        table = classes_of_map(mask, given_classes, reporter)
        labels = map_labels(mask, table)
        source = TracedMap(mask.file, lambda window: labels.read(window)[None], labels.release)
        options = PolygonOptions(only, min_area, simplify, square)
        with writing(path), scratch_folder(work_directories["--out"] / "building") as scratch:
            layer = build_layer(path, scratch, [source], mask.file, table, options, reporter)
            # Another program may have created or modified it during the tracing.
            check_output()
            publish(layer.path, path, layer.sidecar_suffixes)
    reporter.progress("Tracing", 1)
    return PolygonsResult(path, sum(layer.feature_counts), time.monotonic() - started)


def check_layer(path: Path, grids: Sequence[Source], option: str) -> None:
    """Raise unless `path` can hold the polygons of `grids` without losing other layers."""
    if path.suffix.lower() not in LAYER_SUFFIXES:
        raise GigasegError(f"{path} is no kind of layer. End it in {', '.join(LAYER_SUFFIXES)}.")
    for grid in grids:
        has_crs = grid.ground and area_unit(grid) == "m2"
        if len(grids) > 1 and not has_crs:
            raise GigasegError(
                f"{grid.name} has no georeference that places it in one layer. "
                f"Name a folder as {option}, for a file of each image."
            )
        if grid.ground and not has_crs and path.suffix.lower() == ".geojson":
            raise GigasegError(f"GeoJSON is in degrees, and {grid.name} has no CRS. Write a .gpkg.")
    if is_geopackage(path) and path.is_file() and (others := list_other_layers(path)):
        raise GigasegError(
            f"{path} holds the layer(s) {some_of(others)}, which would be lost. "
            f"Name another {option}."
        )


@dataclass(frozen=True)
class BuiltLayer:
    """A layer in a scratch directory, with the number of features traced from each map."""

    path: Path
    feature_counts: Sequence[int]

    @property
    def sidecar_suffixes(self) -> Sequence[str]:
        return JOURNAL_SUFFIXES if is_geopackage(self.path) else ()


def build_layer(
    path: Path,
    scratch_directory: Path,
    maps: Sequence[TracedMap],
    first_grid: Source,
    classes: ClassTable,
    options: PolygonOptions,
    reporter: Reporter,
    copied: CopiedFeatures | None = None,
) -> BuiltLayer:
    """Trace `maps` into a file in `scratch_directory`, which the caller publishes as `path`."""
    from gigaseg.vector.layer_file import write_layer
    from gigaseg.vector.tracing import Tracing, traced

    how = Tracing(options.chosen(classes), options.min_area, options.simplify, options.square)
    feature_counts = [0] * len(maps)

    def batches() -> Iterator[tuple[Source, Features]]:
        for index, source in enumerate(maps):
            progress = part_of(reporter, "Tracing", index, len(maps), path.name)
            for features in traced(source, how, progress):
                feature_counts[index] += len(features.labels)
                yield source.grid, features

    built = scratch_directory / f"layer{path.suffix.lower()}"
    write_layer(built, get_layer_name(path), batches(), classes, first_grid, copied)
    return BuiltLayer(built, feature_counts)
