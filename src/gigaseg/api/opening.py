"""From whatever a user names as a model to one that can be loaded."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from gigaseg.api import PathLike
from gigaseg.core.classes import ClassTable
from gigaseg.core.errors import GigasegError
from gigaseg.core.spec import SPEC_FILE, ModelSpec, PretrainedSpec, model_folder
from gigaseg.data.classes_csv import read_classes
from gigaseg.data.predictions import in_order_of
from gigaseg.runtimes.choice import Loadable
from gigaseg.runtimes.foreign_folders import is_foreign_folder, read_folder
from gigaseg.runtimes.foreign_spec import Facts, scaling_of, table_of
from gigaseg.runtimes.onnx_file import OnnxFile, is_onnx
from gigaseg.runtimes.stored_run import StoredRun

if TYPE_CHECKING:
    from torch import nn

type Named = PathLike | nn.Module
Classes = PathLike | Sequence[str]
Normalise = str | Sequence[Sequence[float]]
WindowSize = int | tuple[int, int]


def names_a_model(given: object) -> bool:
    if not isinstance(given, str | os.PathLike):
        return True
    path = Path(given)
    # Another tool may leave its config.json beside its maps.
    has_weights = any(path.glob("*.safetensors")) or any(path.glob("*.bin"))
    return bool(model_folder(path)) or is_onnx(path) or (is_foreign_folder(path) and has_weights)


def facts_of(
    classes: Classes | None, normalise: Normalise | None, window: WindowSize | None
) -> Facts:
    if isinstance(classes, str | os.PathLike):
        table: ClassTable | None = read_classes(Path(classes))
    else:
        table = None if classes is None else table_of([*map(str, classes)])
    return Facts(
        classes=table,
        normalise=None if normalise is None else scaling_of(normalise),
        window=(window, window) if isinstance(window, int) else window,
    )


def loadable(model: Named, facts: Facts) -> Loadable:
    """One of gigaseg's own needs no PyTorch for this, so that bad input is refused at once."""
    if isinstance(model, str | os.PathLike):
        path = Path(model)
        if is_onnx(path):
            return OnnxFile.read(path, _in_output_order(facts, Facts()))
        if model_folder(path) or not is_foreign_folder(path):
            return StoredRun(folder := folder_of(path), ModelSpec.read(folder))
        name, (module, stated) = str(path), read_folder(path)
    else:
        name, module, stated = f"The {type(model).__name__}", model, Facts()

    from gigaseg.runtimes.torch_foreign import TorchModule

    return TorchModule.of(module, name, _in_output_order(facts, stated))


def _in_output_order(given: Facts, stated: Facts) -> Facts:
    """Listed classes go by the model's own names, else by values from 0, else by their rows."""
    if table := given.classes:
        rows, names = table.classes, stated.classes.names if stated.classes else []
        if sorted(names) == sorted(table.names):
            rows = tuple(sorted(rows, key=lambda row: names.index(row.name)))
        elif {row.value for row in rows} == {*range(len(rows))}:
            rows = tuple(sorted(rows, key=lambda row: row.value))
        given = replace(given, classes=in_order_of(table, ClassTable(classes=rows), "--classes"))
    return given.over(stated)


def refuse_facts(facts: Facts) -> None:
    if facts != Facts():
        raise GigasegError(
            "This model knows its classes and its input. Leave out --classes, --normalise and "
            "--window, which describe a model that gigaseg did not train."
        )


def folder_of(model: PathLike) -> Path:
    folder = model_folder(Path(model))
    if Path(model, PretrainedSpec.file).is_file():
        raise GigasegError(f"{model} is only pre-trained. Give it to `gigaseg train` as --init.")
    if folder is None:
        raise GigasegError(
            f"{model} is not a model: expected a folder with {SPEC_FILE}. "
            "Name the --out folder of a finished `gigaseg train`."
        )
    return folder
