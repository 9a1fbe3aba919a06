"""Finished maps, matched to the scenes that they are of."""

from collections.abc import Sequence
from pathlib import Path

from pydantic import ValidationError

from gigaseg.core.classes import IGNORE, ClassTable
from gigaseg.core.errors import GigasegError, Problems, describe_invalid, some_of
from gigaseg.core.reporter import Reporter
from gigaseg.data.class_discovery import discover_classes
from gigaseg.data.labels import LabelSource, on_grid_of
from gigaseg.data.masks import MaskFile, RasterLabels
from gigaseg.data.pairing import match_by_name
from gigaseg.data.scene import Scene
from gigaseg.raster.image import find_rasters
from gigaseg.raster.map_writer import CLASSES_TAG


def find_maps(predictions: Path, images: Sequence[Path]) -> dict[Path, MaskFile]:
    """Return the maps of those images that have one. One file stands for them all."""
    if predictions.is_file():
        return dict.fromkeys(images, MaskFile(predictions))
    if not predictions.is_dir():
        raise GigasegError(
            f"{predictions} is neither a model nor a map, nor a folder of maps. Name a run, or "
            "the --out of `gigaseg predict`."
        )
    problems = Problems()
    matches = match_by_name(images, find_rasters(predictions), predictions, problems)
    problems.raise_any()
    if not matches:
        raise _no_maps(predictions, images)
    return {image: MaskFile(predictions / path) for image, path in matches.items()}


def fitted_maps(
    predictions: Path, maps: dict[Path, MaskFile], scenes: Sequence[Scene]
) -> list[LabelSource]:
    if missing := [scene.name for scene in scenes if scene.name not in maps]:
        raise _no_maps(predictions, missing)
    shared = predictions.is_file() and len({scene.name for scene in scenes}) > 1
    fitted = []
    for scene in scenes:
        mask = maps[scene.name]
        if shared and not (mask.file.ground and scene.image.ground):
            raise GigasegError(
                f"{predictions} is one map, for several images that are not all georeferenced. "
                "Name a folder with a map of each."
            )
        fitted.append(on_grid_of(scene.image, map_labels(mask, scene.classes), mask.file, shared))
    return fitted


def map_labels(prediction: MaskFile, classes: ClassTable) -> RasterLabels:
    return RasterLabels(prediction, spelling_of(prediction, classes), may_snap=False)


def classes_of_map(
    prediction: MaskFile, given: ClassTable | None, reporter: Reporter
) -> ClassTable:
    return classes_written_in(prediction) or given or discover_classes([prediction], reporter)


def _no_maps(predictions: Path, images: Sequence[Path]) -> GigasegError:
    return GigasegError(
        f"{predictions} is not a model, and holds no map for {some_of(images)}. Expected one "
        "per image, at the same relative path. Predict those first."
    )


def classes_written_in(prediction: MaskFile) -> ClassTable | None:
    """Return the classes of the model that wrote a map, if gigaseg wrote it."""
    if CLASSES_TAG not in prediction.file.tags:
        return None
    try:
        return ClassTable.model_validate_json(prediction.file.tags[CLASSES_TAG])
    except ValidationError as error:
        raise GigasegError(
            f"The classes in {prediction.path} are damaged ({describe_invalid(error)}). "
            "Predict it again."
        ) from error


def spelling_of(prediction: MaskFile, classes: ClassTable) -> ClassTable:
    """Return the table to read a map by. A plain band holds values, even for colour masks."""
    if written := classes_written_in(prediction):
        by_value = ClassTable(classes=written.classes, values=_own_values(written))
        return in_order_of(by_value, classes, str(prediction.path))
    if classes.values or prediction.file.palette is not None:
        return classes
    return classes.model_copy(update={"values": _own_values(classes)})


def _own_values(table: ClassTable) -> dict[int, int]:
    return {label_class.value: index for index, label_class in enumerate(table.classes)}


def table_for(given: ClassTable | None, known: ClassTable | None, where: str) -> ClassTable | None:
    """Return the table to read labels by, from the user's and from that of a model or a map."""
    return in_order_of(given, known, where) if given and known else given or known


def in_order_of(table: ClassTable, known: ClassTable, where: str) -> ClassTable:
    """Return `known`'s classes, spelt in masks as `table` spells the classes of the same names."""
    if strangers := [name for name in table.names if name not in known.names]:
        raise GigasegError(
            f"{where} has the class(es) {some_of(strangers)}; expected only "
            f"{some_of(known.names, 20)}. Use the same names, or leave out --classes."
        )
    index = dict(enumerate(map(known.names.index, table.names))) | {IGNORE: IGNORE}
    return ClassTable(
        classes=known.classes,
        values={value: index[old] for value, old in table.values.items()},
        colors={color: index[old] for color, old in table.colors.items()},
    )
