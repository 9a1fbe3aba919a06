"""Gradients and validation counts of every kind of loss, saved by each process that runs this."""

import sys
from pathlib import Path

import torch
from helpers import TINY, TINY_SWIN, inspected, randomise_zero_layers

from gigaseg.core.choices import create_request, gather, resolve
from gigaseg.core.classes import IGNORE
from gigaseg.core.recipe import PretrainRecipe
from gigaseg.core.reporter import SILENT
from gigaseg.data.class_folders import read_class_folders
from gigaseg.runtimes.torch_device import Compute
from gigaseg.training.classification import Classification, pretrained_spec
from gigaseg.training.model_spec import model_spec
from gigaseg.training.planner import plan
from gigaseg.training.segmentation import Segmentation
from gigaseg.training.team import joined_team

SWIN = TINY_SWIN | {"crop": 64, "batch": 4, "model.car": True}
CASES = {
    "bpt": ("bpt", TINY | {"model.context": 256}),
    "bpt, with one process's crops ignored": ("bpt", TINY),
    "bpt, in parts that leave a process idle": ("bpt", TINY | {"batch": 5, "micro_batch": 2}),
    "graph-segmenter with CAR": ("graph-segmenter", SWIN),
    "graph-segmenter with CAR, with one process's crops ignored": ("graph-segmenter", SWIN),
}


def tasks(data, team):
    compute = Compute.pick("cpu", "float32")
    split, survey, *_ = inspected(data / "train", data / "val")
    for name, (model, settings) in CASES.items():
        if "micro_batch" in settings:
            settings = settings | {"micro_batch": 4 // team.size}
        recipe = plan(gather(model, None, settings, {"steps": 9}), survey, compute, SILENT)
        spec = model_spec(recipe, survey, split.train[0].classes)
        task = Segmentation(recipe, spec, split, survey, compute, None, SILENT, team=team)
        if "ignored" in name:

            def read(step, index, grown, read=task.crops.read):
                crop = read(step, index, grown)
                return crop._replace(labels=crop.labels | IGNORE * (index % 2))

            task.crops.read = read
        yield name, task
    settings = {key: value for key, value in TINY.items() if key != "compiled"} | {"batch": 3}
    recipe = resolve(
        create_request(None, None, settings, {}, pretraining=True).merge_choices(), PretrainRecipe
    )
    photos = read_class_folders(data / "photos", SILENT)
    yield (
        "pre-training",
        Classification(recipe, pretrained_spec(recipe, photos), photos, compute, team),
    )


def results(data, team):
    found = {}
    for name, task in tasks(data, team):
        # Norms are frozen, and dropout is off.
        network, total = randomise_zero_layers(task.network).eval(), 0
        for part in task.read(2, 1.0):
            (loss := task.loss(part, 2, 1.0) * part.weight).backward()
            total += loss.item()
        team.sum_gradients(network)
        gradients = {key: p.grad for key, p in network.named_parameters() if p.grad is not None}
        found[name] = total, gradients, task.validate(0).record
    return found


if __name__ == "__main__":
    with joined_team("cpu") as own:
        torch.save(results(Path(sys.argv[1]), own), Path(sys.argv[1], f"{own.rank}.pt"))
