"""From listed files to scenes. What is wrong with one is noted, and the others go on."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from gigaseg.core.classes import IGNORE, ClassTable
from gigaseg.core.errors import GigasegError, Problems, some_of
from gigaseg.core.reporter import Reporter
from gigaseg.core.window import Window
from gigaseg.data.class_discovery import discover_classes
from gigaseg.data.labels import LabelSource, on_grid_of, placement_of
from gigaseg.data.listing import Item
from gigaseg.data.masks import MaskFile, RasterLabels
from gigaseg.data.options import DataOptions
from gigaseg.data.scene import Scene
from gigaseg.data.vectors.naming import is_vector
from gigaseg.raster.image import open_image
from gigaseg.raster.source import Source
from gigaseg.raster.warping import Placement

if TYPE_CHECKING:
    from gigaseg.data.vectors.burning import AreaOfInterest

Images = dict[Item, Source]
Labelled = tuple[dict[Item, LabelSource], ClassTable | None]


def open_images(items: Sequence[Item], options: DataOptions, problems: Problems) -> Images:
    images = {}
    for item in items:
        with problems.caught():
            images[item] = open_image(item.files, options.bands)
    return images


def open_scenes(
    images: Images, options: DataOptions, reporter: Reporter, problems: Problems
) -> dict[Item, Scene]:
    """Without classes in `options`, find them in the labels."""
    aoi = options.aoi
    areas = touched_by(area_of_interest(aoi), images, aoi, reporter) if aoi else {}
    images = {item: image for item, image in images.items() if item in areas or not options.aoi}
    by_shapes = {item: image for item, image in images.items() if is_vector(item.labels)}
    by_masks = {item: image for item, image in images.items() if item not in by_shapes}
    if by_masks and options.of_shapes and not by_shapes:
        problems.add(
            f"{next(iter(by_masks)).labels} is a mask. Leave out --class-field, --bare-ground "
            "and --line-width, which are for shapes."
        )
    labels, table = _from_masks(by_masks, options.classes, reporter, problems)
    if by_shapes:
        drawn, table = _from_shapes(by_shapes, replace(options, classes=table), reporter, problems)
        labels |= drawn
    if not (labels and table):
        problems.raise_any()
        raise GigasegError(
            f"Nothing in {next(iter(images)).labels} overlaps an image, such as "
            f"{next(iter(images.values())).name}. Check the CRS of both. On an image with no "
            "georeference, shapes must be in pixels."
        )
    if missed := [item.name for item in images if item.shares_labels and item not in labels]:
        reporter.note(f"Left out {len(missed)} image(s) beyond the labels: {some_of(missed)}.")
    return {
        item: Scene(item.name, image, labels[item], table, image.extent, areas.get(item))
        for item, image in images.items()
        if item in labels
    }


def area_of_interest(path: Path) -> Callable[[Source], AreaOfInterest]:
    """Read it once, to be laid on any image."""
    from gigaseg.data.vectors.burning import AreaOfInterest
    from gigaseg.data.vectors.reading import read_shapes

    return partial(AreaOfInterest, read_shapes(path))


def touched_by[Key](
    area_on: Callable[[Source], AreaOfInterest],
    images: dict[Key, Source],
    path: Path,
    reporter: Reporter,
) -> dict[Key, AreaOfInterest]:
    areas = {key: area_on(image) for key, image in images.items()}
    outside = [images[key].name for key, area in areas.items() if not area.overlaps]
    if outside and len(outside) == len(images):
        raise GigasegError(f"Nothing in {path} overlaps {some_of(outside)}. Check the CRS of both.")
    if outside:
        reporter.note(f"Left out {len(outside)} image(s) outside {path}: {some_of(outside, 3)}.")
    return {key: area for key, area in areas.items() if area.overlaps}


def _from_masks(
    images: Images, table: ClassTable | None, reporter: Reporter, problems: Problems
) -> Labelled:
    masks: dict[Path, MaskFile] = {}
    used: dict[Path, dict[Item, Window]] = {}
    for item, image in images.items():
        with problems.caught():
            mask = masks[item.labels] = masks.get(item.labels) or MaskFile(item.labels)
            if item.shares_labels and not (image.ground and mask.file.ground):
                raise GigasegError(
                    f"{item.labels} cannot label several images unless it and they are "
                    "georeferenced. Name one image, or a folder of masks as --labels."
                )
            place = Placement if item.shares_labels else placement_of
            if (under := place(mask.file, image).under(image.extent)).area:
                used.setdefault(item.labels, {})[item] = under
    if not used:
        return {}, table
    for path, windows in used.items():
        masks[path].used = list(dict.fromkeys(windows.values()))
    table = table or discover_classes([masks[path] for path in used], reporter)
    decoded = {path: RasterLabels(masks[path], table) for path in used}
    _note_nodata([*decoded.values()], reporter)
    return {
        item: on_grid_of(images[item], decoded[path], masks[path].file, item.shares_labels)
        for path, windows in used.items()
        for item in windows
    }, table


def _note_nodata(masks: list[RasterLabels], reporter: Reporter) -> None:
    for labels in masks:
        if (code := labels.mask.nodata_code) is not None:
            index, value = labels.index_of(code), labels.mask.file.nodata
            fate = (
                "It is ignored."
                if index in (None, IGNORE)
                else f"It counts as the class {labels.table.names[index or 0]}, as listed."
            )
            reporter.note(f"Masks such as {labels.path} declare {value:g} as nodata. {fate}")
            return


def _from_shapes(
    images: Images, options: DataOptions, reporter: Reporter, problems: Problems
) -> Labelled:
    from gigaseg.data.vectors.legend import Legend
    from gigaseg.data.vectors.placing import lies_near
    from gigaseg.data.vectors.reading import read_shapes

    layers = {}
    for path in dict.fromkeys(item.labels for item in images):
        with problems.caught():
            layers[path] = read_shapes(path)
    if not any(len(layer.parts) for layer in layers.values()):
        problems.raise_any()
        raise GigasegError(f"{some_of([*layers], 3)} holds no shape. Expected some labels.")
    legend = Legend([*layers.values()], options, reporter)
    labels: dict[Item, LabelSource] = {}
    any_overlaps = False
    for item, image in images.items():
        if not (layer := layers.get(item.labels)):
            continue
        with problems.caught():
            drawn = legend.labels(layer, image)
            any_overlaps |= drawn.overlaps
            if item.shares_labels or options.labels == item.labels:
                # Between the shapes, an image with none is a true example of bare ground.
                if drawn.overlaps or options.aoi or lies_near(layer, image):
                    labels[item] = drawn
            elif drawn.overlaps or not len(layer.parts):
                labels[item] = drawn
            else:
                raise GigasegError(
                    f"Nothing in {item.labels} overlaps {image.name}. Check the CRS of both. "
                    "On an image with no georeference, shapes must be in pixels."
                )
    return labels if any_overlaps else {}, legend.classes
