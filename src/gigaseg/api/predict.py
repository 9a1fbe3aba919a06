"""gigaseg.predict"""

import os
import time
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
from PIL import Image

from gigaseg.api import PathLike
from gigaseg.api.model import Described, Model, described
from gigaseg.api.opening import Classes, Named, Normalise, WindowSize, facts_of
from gigaseg.api.options import Bands, local
from gigaseg.api.polygons import PolygonOptions
from gigaseg.api.predict_inputs import (
    benchmark_inputs,
    file_input,
    folder_inputs,
    is_one_map,
    note_resampling,
    opened,
    spare,
)
from gigaseg.api.predict_outputs import Outputs
from gigaseg.api.predict_writer import OutputWriter
from gigaseg.core.bands import band_choice
from gigaseg.core.classes import IGNORE, ClassTable
from gigaseg.core.digests import compute_digest
from gigaseg.core.errors import GigasegError
from gigaseg.core.extras import import_extra
from gigaseg.core.location import fingerprint, location_of
from gigaseg.core.output_locks import lock_outputs
from gigaseg.core.reporter import SILENT, Recorder, Reporter
from gigaseg.core.spec import ForeignSpec
from gigaseg.core.testing import Mode
from gigaseg.core.threads import apply_threads_keyword
from gigaseg.core.window import Window
from gigaseg.data.benchmarks.download import Download
from gigaseg.data.opening import area_of_interest, touched_by
from gigaseg.data.vectors.naming import files_of
from gigaseg.inference.areas import ClassArea, class_areas
from gigaseg.inference.manifest import Manifest
from gigaseg.inference.mapper import Mapper
from gigaseg.inference.predictor import BlockPredictor, check_source
from gigaseg.inference.sheet_dependencies import SheetDependencies
from gigaseg.inference.sheet_files import BuildMap
from gigaseg.raster.combined import Mosaic
from gigaseg.raster.dependencies import list_raster_files
from gigaseg.raster.gdal import gdal_job
from gigaseg.raster.map_writer import Blocks, build_map
from gigaseg.runtimes.choice import Choice, RuntimeName

if TYPE_CHECKING:
    from distributed import Client

type Scheduler = str | Client
"""Evaluated lazily, so that `inspect.signature` works without Dask."""


@dataclass(frozen=True)
class PredictResult:
    maps: tuple[Path, ...]
    failures: dict[Path, str]
    """For a folder of maps, the images that got none, and why. For one map, a failure is raised."""
    pixels: int
    seconds: float
    areas: tuple[ClassArea, ...] = ()
    polygons: int | None = None
    """How many were written, if any were asked for."""
    warnings: tuple[str, ...] = ()
    kept_maps: tuple[Path, ...] = ()
    """Those of `maps` that an earlier, finished job wrote. `pixels` does not count them."""

    def _repr_html_(self) -> str:
        from gigaseg.report.notebook import maps_html

        return maps_html(self.maps, self.areas, self.failures)


@gdal_job()
@apply_threads_keyword
def predict(
    model: Model | Named,
    input: PathLike,
    out: PathLike,
    *,
    aoi: PathLike | None = None,
    bands: Bands | None = None,
    polygons: PathLike | None = None,
    only: Sequence[str] = (),
    min_area: float = 0.0,
    simplify: bool = True,
    square: bool = False,
    probabilities: PathLike | None = None,
    areas: PathLike | None = None,
    threshold: float | None = None,
    benchmark: str | None = None,
    splits: PathLike | None = None,
    split: str | None = None,
    submission: bool = False,
    mode: Mode | None = None,
    scales: Sequence[float] | None = None,
    flip: bool | None = None,
    resample: bool = True,
    classes: Classes | None = None,
    normalise: Normalise | None = None,
    window: WindowSize | None = None,
    device: str = "auto",
    runtime: RuntimeName = "auto",
    scheduler: Scheduler | None = None,
    threads: int | None = None,
    overwrite: bool = False,
    reporter: Reporter = SILENT,
) -> PredictResult:
    """Map an image to a .tif or .png file, or a folder of images to a folder or to one map.

    With `benchmark`, `input` is its download, of which one split is mapped.
    The same call continues a job that was cut short, and maps the images added to a folder.
    """
    started, source, target = time.monotonic(), location_of(input), Path(out)
    if isinstance(source, Path) and not source.exists():
        raise GigasegError(f"{source} does not exist. Expected an image or a folder of images.")
    if isinstance(source, Path) and target.exists() and source.samefile(target):
        raise GigasegError(f"{out} is the input. Name another --out.")
    found, reporter = described(model, facts_of(classes, normalise, window)), Recorder(reporter)
    spec = found.spec.tested(resample, mode=mode, scales=scales, flip=flip, threshold=threshold)
    choice, area = band_choice(bands) or spec.band_choice, local(aoi)
    folder = source if isinstance(source, Path) and source.is_dir() else None
    outputs = Outputs(
        target, bool(folder) and not is_one_map(target), spec.classes, local(probabilities),
        local(polygons), PolygonOptions(only or (), min_area, simplify, square), local(areas),
        overwrite,
    )  # fmt: skip

    build: BuildMap = build_map
    if benchmark:
        download = Download(benchmark, Path(input), local(splits), reporter)
        download.check_classes(spec.classes)
        inputs = benchmark_inputs(download, split, submission, target)
        build = partial(_submission, download.classes) if submission else build
    elif splits or split or submission:
        raise GigasegError("--splits, --split and --submission need --benchmark here.")
    elif folder:
        inputs = folder_inputs(folder, target, outputs.probabilities, choice, reporter)
    else:
        inputs = file_input(source, target, choice)
    images, failures = opened(inputs, choice, spec)
    if failures and not outputs.many:
        raise GigasegError(*map(str, failures.values()))
    read = [file for image in images.values() for file in image.files]
    read += [file for location in failures for file in list_raster_files(location)]
    read += [Path(classes)] if isinstance(classes, str | os.PathLike) else []
    note_resampling([*images.values()], spec, reporter)
    wanted_in, area_files = (area_of_interest(area), files_of(area)) if area else (None, [])
    if area and wanted_in:
        images = {one: images[one] for one in touched_by(wanted_in, images, area, reporter)}
    sheets = [outputs.sheet(image, one.target) for one, image in images.items()]
    if not outputs.many and len(sheets) > 1:
        sheets = [outputs.sheet(Mosaic([*images.values()], str(source)), target)]
        check_source(sheets[0].image, spec)
    output_paths = outputs.list_paths(sheets)
    spare((file for paths in output_paths.values() for file in paths.files), [*read, *area_files])

    measured: tuple[ClassArea, ...] = ()
    count = 0
    kept_sheets = set()
    if sheets:
        aoi_fingerprints = [*map(fingerprint, area_files)]
        settings = compute_digest([choice, submission, aoi_fingerprints, area and area.name])
        with lock_outputs(output_paths) as work_directories:
            manifest = Manifest(target) if outputs.many and not benchmark else None
            writer = OutputWriter(outputs, sheets, work_directories, manifest, build, reporter)
            files = writer.files
            with _predictor(
                found._replace(spec=spec), Choice(device, runtime), scheduler, reporter
            ) as predictor:
                dependencies = SheetDependencies(sheets, predictor, settings)
                sheets_to_trace = writer.plan(dependencies, (one.target for one in inputs))
                failed = Mapper(
                    predictor, files, dependencies, sheets_to_trace, wanted_in, reporter
                ).map_all()
            # Tracing can use the network's memory.
            del predictor
            if failed and not outputs.many:
                raise next(iter(failed.values()))
            failures |= {image.files[0]: error for image, error in failed.items()}
            sheets = [sheet for sheet in sheets if sheet.image not in failed]
            kept_sheets = {s for s in sheets if files.maps.get_finished_record(s.target)}
            measured = class_areas(map(files.areas, sheets), spec.classes)
            count = writer.finish(sheets, is_complete=not failures)
    return PredictResult(
        maps=tuple(sheet.target for sheet in sheets),
        failures={Path(str(location)): str(error) for location, error in failures.items()},
        pixels=sum(sheet.image.extent.area for sheet in sheets if sheet not in kept_sheets),
        seconds=time.monotonic() - started,
        areas=measured,
        polygons=count if polygons and (count or not failures) else None,
        warnings=tuple(reporter.warnings),
        kept_maps=tuple(sheet.target for sheet in sheets if sheet in kept_sheets),
    )


@contextmanager
def _predictor(
    model: Described, choice: Choice, scheduler: Scheduler | None, reporter: Reporter
) -> Iterator[BlockPredictor]:
    predictor: BlockPredictor
    with ExitStack() as cleanup:
        if scheduler is None:
            predictor = model.predictor(choice, reporter.warn)
        else:
            import_extra("distributed", "dask", "--scheduler")
            from gigaseg.inference.cluster import ClusterPredictor
            from gigaseg.inference.cluster_connection import connected

            client = cleanup.enter_context(connected(scheduler))
            predictor = ClusterPredictor(client, model.loadable, choice, model.spec, reporter)
        how = f", {model.spec.in_words}" if isinstance(model.spec, ForeignSpec) else ""
        reporter.note(f"Predicting with {predictor.description}{how}.")
        yield predictor


def _submission(
    theirs: ClassTable, path: Path, blocks: Blocks, part: Window, ours: ClassTable, _: object
) -> None:
    """Write a plain grey PNG of the benchmark's own values, as its server takes."""
    values = {row.name: row.value for row in theirs.classes}
    lookup = np.zeros(IGNORE + 1, np.uint8)
    lookup[: len(ours)] = [values[name] for name in ours.names]
    picture = np.empty((part.height, part.width), np.uint8)
    for window, labels in blocks:
        picture[window.relative_to(part).slices] = lookup[labels]
    Image.fromarray(picture).save(path)
