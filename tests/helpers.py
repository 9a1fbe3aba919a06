"""Small generated data, and shortcuts that several test files use."""

import json
import shutil
import subprocess
import sys
import time
from contextlib import contextmanager

import numpy as np
import pytest
import rasterio
import torch
from PIL import Image
from typer.testing import CliRunner

from gigaseg import Reporter
from gigaseg.cli.commands import app
from gigaseg.core.classes import ClassTable, LabelClass
from gigaseg.core.errors import Problems
from gigaseg.core.reporter import SILENT
from gigaseg.data.inspection import inspect
from gigaseg.data.options import DataOptions

PLACE = {"crs": "EPSG:32633", "transform": rasterio.Affine(0.5, 0, 400_000, 0, -0.5, 5_000_000)}
TINTS = np.array([(200, 60, 60), (60, 200, 60), (60, 60, 200)])
VALUES = np.array([10, 20, 80], np.uint8)
CLASSES_CSV = "name,value\nred,10\ngreen,20\nblue,80\n"
TINY = {
    "pretrained": False,
    "compiled": False,
    "model.encoder": "patches",
    "model.width": 16,
    "model.detail_width": 8,
    "crop": 64,
    "batch": 4,
    "learning_rate": 0.02,
}
TINY_SWIN = {
    "pretrained": False,
    "compiled": False,
    "model.width": 8,
    "model.heads": 1,
    "model.depths": [2, 2, 2, 2],
    "model.ratio": 4,
    "model.head_width": 16,
}


def flags_of(settings):
    return [f"--set={key}={json.dumps(value)}" for key, value in settings.items()]


TINY_FLAGS = flags_of(TINY)


def cli(*arguments):
    return CliRunner().invoke(app, [str(a) for a in arguments], catch_exceptions=False)


class Notes(Reporter):
    text = ""

    def note(self, text):
        self.text += text + "\n"


class Interrupt(Notes):
    def __init__(self, task, at):
        self.task, self.at = task, at

    def progress(self, task, done, status=""):
        if task == self.task and done >= self.at:
            raise KeyboardInterrupt


def kill_when(condition, *arguments):
    process = subprocess.Popen([sys.executable, "-m", "gigaseg", *map(str, arguments)])
    while not condition():
        assert process.poll() is None, "it ended before it could be killed"
        time.sleep(0.005)
    process.kill()
    process.wait()


@contextmanager
def files_limited_to(size):
    resource = pytest.importorskip("resource")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def renamed(run, folder, names):
    """A copy of a model, with other names for its classes."""
    spec = json.loads((shutil.copytree(run, folder) / "model.json").read_text())
    for row, name in zip(spec["classes"]["classes"], names, strict=True):
        row["name"] = name
    (folder / "model.json").write_text(json.dumps(spec))
    return folder


def inspected(data, val=None, reporter=SILENT, **options):
    """What training would see."""
    problems = Problems()
    found = inspect(data, val, DataOptions(**options), reporter, problems)
    problems.raise_any()
    return found


def labels_of(data, reporter=SILENT, **options):
    """Each image's whole labels, as values with -1 for "ignore"."""
    split, labels = inspected(data, None, reporter, **options).split, {}
    for scene in split.train + split.val:
        values = np.array([c.value for c in scene.classes.classes] + [-1] * 256)
        labels[scene.name.as_posix()] = values[scene.labels(scene.image.extent)]
    return labels


def blobs(height, width, classes=3, seed=0, cell=24):
    coarse = np.random.default_rng(seed).integers(
        classes, size=(height // cell + 1, width // cell + 1)
    )
    return coarse.repeat(cell, 0).repeat(cell, 1)[:height, :width].astype(np.uint8)


def painted(labels, seed=0):
    """An RGB image whose colours give its labels away."""
    noise = np.random.default_rng(seed).normal(0, 12, (*labels.shape, 3))
    return (TINTS[labels] + noise).clip(1, 255).astype(np.uint8)


def save_photo(path, array, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    (array if isinstance(array, Image.Image) else Image.fromarray(array)).save(path, **options)
    return path


def save_tiff(path, array, **profile):
    bands = array[None] if array.ndim == 2 else array.transpose(2, 0, 1)
    count, height, width = bands.shape
    path.parent.mkdir(parents=True, exist_ok=True)
    with rasterio.open(
        path, "w", "GTiff", width, height, count, dtype=bands.dtype, **profile
    ) as dataset:
        dataset.write(bands)
    return path


def read_map(path):
    with rasterio.open(path) as dataset:
        return dataset.read(1)


def write_data(folder, count, seed=0, size=(120, 150)):
    for index in range(count):
        labels = blobs(*size, seed=seed + index)
        save_photo(folder / "images" / f"{index}.png", painted(labels, seed + index))
        save_photo(folder / "masks" / f"{index}.png", VALUES[labels])
    return folder


def class_table(*values):
    classes = tuple(LabelClass(name=f"class {v}", value=v, color=i) for i, v in enumerate(values))
    return ClassTable(classes=classes, values={v: i for i, v in enumerate(values)})


def randomise_zero_layers(module):
    """Otherwise a residual branch passes every test, whatever it computes."""
    with torch.no_grad():
        for parameter in module.parameters():
            if not parameter.any():
                parameter.normal_(0, 0.1)
    return module
