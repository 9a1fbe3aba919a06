"""Which images `predict` maps, and where each map goes."""

from collections import Counter
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from gigaseg.core.bands import BandChoice
from gigaseg.core.errors import GigasegError, some_of
from gigaseg.core.location import Location
from gigaseg.core.reporter import Reporter
from gigaseg.core.spec import PredictionSpec
from gigaseg.data.band_files import band_stacks, no_band_files
from gigaseg.data.benchmarks.download import Download
from gigaseg.data.pairing import without_masks
from gigaseg.inference.predictor import check_source
from gigaseg.raster.file import RasterFile
from gigaseg.raster.image import find_rasters, open_image
from gigaseg.raster.map_writer import CLASSES_TAG, FORMATS, PROBABILITIES_TAG
from gigaseg.raster.scale import resampling, size_in_words
from gigaseg.raster.source import Source


class Input(NamedTuple):
    files: tuple[Location, ...]
    target: Path
    """Several that share one are sheets of a mosaic."""


def is_one_map(out: Path) -> bool:
    return out.suffix.lower() in FORMATS


def file_input(source: Location, out: Path, bands: BandChoice | None) -> list[Input]:
    if bands and bands.words and not bands.out_of:
        raise no_band_files(source, bands.words)
    return [Input((source,), out)]


def folder_inputs(
    folder: Path, out: Path, other_out: Path | None, bands: BandChoice | None, reporter: Reporter
) -> list[Input]:
    if out.is_file() and not is_one_map(out):
        raise GigasegError(f"{folder} is a folder, so --out must be one too, or a .tif.")
    outs = [path.resolve() for path in (out, other_out) if path]
    paths = [path for path in find_rasters(folder) if not _is_earlier_map(folder / path, outs)]
    images = band_stacks(paths, bands.words if bands else (), folder)
    if not images:
        if bands and bands.words and not bands.out_of:
            raise no_band_files(folder, bands.words)
        images = {path: [path] for path in without_masks(paths)}
        if masks := sorted({*paths} - {*images}):
            reporter.note(f"Left out {len(masks)} mask(s) of other files: {some_of(masks, 3)}.")
    if not images:
        raise GigasegError(f"{folder} holds no image. Expected files such as .tif, .png or .jpg.")

    inputs = [
        Input(
            tuple(folder / f for f in files),
            out if is_one_map(out) else out / name.with_suffix(".tif"),
        )
        for name, files in images.items()
    ]
    uses = Counter(str(one.target).casefold() for one in inputs)
    clashes = [one.files[0] for one in inputs if uses[str(one.target).casefold()] > 1]
    if clashes and not is_one_map(out):
        raise GigasegError(f"{some_of(clashes)} would share one map's name. Rename one of them.")
    spare((one.target for one in inputs), (folder / path for path in paths))
    return inputs


def benchmark_inputs(
    download: Download, split: str | None, submission: bool, out: Path
) -> list[Input]:
    if submission and not download.benchmark.takes_submissions:
        raise GigasegError(f"{download.name} takes no submissions; cityscapes and ade20k do.")
    if is_one_map(out) or out.is_file():
        raise GigasegError(f"A benchmark has many images, so --out must be a folder, not {out}.")
    images = download.images(split or ("test" if submission else download.reported))
    suffix = ".png" if submission else ".tif"
    inputs = [Input((download.root / image,), out / f"{image.stem}{suffix}") for image in images]
    spare((one.target for one in inputs), (download.root / path for path in download.files))
    return inputs


def spare(outputs: Iterable[Path], files: Iterable[Location]) -> None:
    taken = {path.resolve() for path in files if isinstance(path, Path)}
    if hit := sorted({path for path in outputs if path.resolve() in taken}):
        raise GigasegError(f"{some_of(hit)} would replace an input. Name another --out.")


def opened(
    inputs: list[Input], choice: BandChoice | None, spec: PredictionSpec
) -> tuple[dict[Input, Source], dict[Location, GigasegError]]:
    images, failures = {}, {}
    for one in inputs:
        try:
            image = open_image(one.files, choice)
            check_source(image, spec)
            images[one] = image
        except GigasegError as error:
            failures[one.files[0]] = error
    return images, failures


def note_resampling(images: list[Source], spec: PredictionSpec, reporter: Reporter) -> None:
    others = [image for image in images if resampling(image, spec.pixel_size) != (1, 1)]
    if others and not spec.base_size and spec.pixel_size and others[0].pixel_size:
        reporter.note(
            f"Resampling {len(others)} image(s) to the model's {size_in_words(spec.pixel_size)}, "
            f"such as {others[0].name} from {size_in_words(others[0].pixel_size)}."
        )


def _is_earlier_map(path: Path, outs: list[Path]) -> bool:
    """They may lie inside the input folder."""
    with suppress(GigasegError):
        is_inside = any(map(path.resolve().is_relative_to, outs))
        return is_inside and not {CLASSES_TAG, PROBABILITIES_TAG}.isdisjoint(RasterFile(path).tags)
    return False
