"""The images of DATA, each with the file that holds its labels. Nothing is opened."""

from pathlib import Path
from typing import NamedTuple

from gigaseg.core.errors import GigasegError, Problems, some_of
from gigaseg.core.location import Location, Url
from gigaseg.core.reporter import Reporter
from gigaseg.data.band_files import band_stacks, no_band_files
from gigaseg.data.options import DataOptions
from gigaseg.data.pairing import has_a_mask_word, match_by_name, pair_up, without_masks
from gigaseg.data.vectors.naming import VECTOR_SUFFIXES, file_and_layer
from gigaseg.raster.image import SUFFIXES, find_rasters


class Item(NamedTuple):
    name: Path
    """The image's path in DATA."""
    files: tuple[Location, ...]
    labels: Path
    shares_labels: bool
    """Whether its labels were given for all images, so that they may miss this one."""


def list_items(
    data: Location, options: DataOptions, reporter: Reporter, problems: Problems
) -> list[Item]:
    labels = options.labels
    if labels and not file_and_layer(labels)[0].exists():
        raise GigasegError(f"{labels} does not exist. Expected shapes, a mask or a folder.")
    files = _files(data, options)
    if labels is None:
        if isinstance(data, Url) or data.is_file():
            raise GigasegError(f"{data} is one image. Name its mask or its shapes with --labels.")
        found, alone = _labels_inside(data, [*files], options, problems)
    else:
        inside = labels.resolve()
        own = (
            name
            for name, (first, *_) in files.items()
            if isinstance(first, Url) or not first.resolve().is_relative_to(inside)
        )
        found, alone = _labels_apart(labels, without_masks([*own]), problems)
    if not found:
        problems.raise_any()
        raise GigasegError(
            f"{data} has no image with labels (files: {some_of(alone) or 'none'}). Expected "
            "sibling folders such as images/a.tif and masks/a.png, names such as a.tif and "
            "a_mask.png, or --labels."
        )
    if alone:
        reporter.note(
            f"Left out {len(alone)} file(s) in {data} with no image or no mask: {some_of(alone)}."
        )
    shared = len(found) > 1 and len({*found.values()}) == 1
    return [Item(name, files[name], found[name], shared) for name in sorted(found)]


def _files(data: Location, options: DataOptions) -> dict[Path, tuple[Location, ...]]:
    words = options.bands.words if options.bands else ()
    if isinstance(data, Url) or data.is_file():
        return {Path(data.name): (data,)}
    if not data.is_dir():
        raise GigasegError(f"{data} does not exist. Expected a folder of images and masks.")
    paths = find_rasters(data)
    if stacks := band_stacks(paths, words, data):
        taken = {path for stack in stacks.values() for path in stack}
        masks = {p: [p] for p in paths if has_a_mask_word(p) and p not in taken}
        return {name: tuple(data / p for p in stack) for name, stack in (stacks | masks).items()}
    if words and options.bands and not options.bands.out_of:
        raise no_band_files(data, words)
    return {path: (data / path,) for path in paths}


def _labels_inside(
    data: Path, names: list[Path], options: DataOptions, problems: Problems
) -> tuple[dict[Path, Path], list[Path]]:
    pairs, alone = pair_up(names, data, problems)
    aoi = options.aoi and file_and_layer(options.aoi)[0].resolve()
    shapes = [p for p in find_rasters(data, VECTOR_SUFFIXES) if (data / p).resolve() != aoi]
    found = dict(pairs) | match_by_name(alone, shapes, data, problems)
    if not found and len(shapes) == 1:
        found = dict.fromkeys(alone, shapes[0])
    unused = [] if pairs else sorted({*shapes} - {*found.values()})
    alone = [name for name in alone if name not in found] + unused
    return {name: data / path for name, path in found.items()}, alone


def _labels_apart(
    labels: Path, images: list[Path], problems: Problems
) -> tuple[dict[Path, Path], list[Path]]:
    if not labels.is_dir():
        return dict.fromkeys(images, labels), []
    others = find_rasters(labels, SUFFIXES | VECTOR_SUFFIXES)
    found = match_by_name(images, others, labels, problems)
    alone = [name for name in images if name not in found]
    if len(images) > 1:
        alone += [labels / path for path in sorted({*others} - {*found.values()})]
    return {name: labels / path for name, path in found.items()}, alone
