"""The peers for accuracy: a ResNet-18 U-Net or FPN, trained for the same time on the same split.

ImageNet weights, 256 px crops of decoded images, flips and quarter turns (no turns for upright
scenes), AdamW at 1e-3 with a warm-up and decay, cross-entropy, channels-last, and bfloat16 where
it is native. Its budget pays for no validation. It prints its scores as `evaluate --json` does.
"""

import argparse
import dataclasses
import json
import time
from pathlib import Path

import numpy as np
import segmentation_models_pytorch as smp
import torch
from torch.nn import functional as F

import gigaseg.api  # noqa: F401  It gets the same allocator setting.
from gigaseg.core.classes import IGNORE
from gigaseg.core.errors import Problems
from gigaseg.core.reporter import SILENT
from gigaseg.core.window import Window
from gigaseg.data.classes_csv import read_classes
from gigaseg.data.inspection import inspect
from gigaseg.data.options import DataOptions
from gigaseg.evaluation.streaming import count_map
from gigaseg.metrics.boundary import BOUNDARY_WIDTH
from gigaseg.metrics.counts import Counts
from gigaseg.runtimes.torch_device import Compute
from gigaseg.training.planner import plan

CROP = 256
NETWORKS = {"unet": smp.Unet, "fpn": smp.FPN}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("network", choices=NETWORKS)
parser.add_argument("data", type=Path)
parser.add_argument("--classes", type=Path)
parser.add_argument("--labels", type=Path)
parser.add_argument("--minutes", type=float, default=4)
parser.add_argument("--seed", type=int, default=0)
parser.add_argument("--scale", type=float, default=1)
parser.add_argument("--batch", type=int, default=8)
parser.add_argument("--save", type=Path, help="a folder for the network and its normalisation")
options = parser.parse_args()

reading = DataOptions(options.classes and read_classes(options.classes), labels=options.labels)
split, survey, *_ = inspect(options.data, None, reading, SILENT, Problems())
compute, random = Compute.pick(), np.random.default_rng(options.seed)
classes, upright = len(split.train[0].classes), plan({}, survey, compute, SILENT).upright
mean, std = (torch.tensor(values)[:, None, None] for _, values in survey.normalisation)
torch.manual_seed(options.seed)
network = NETWORKS[options.network](
    "tu-resnet18.a1_in1k", encoder_weights=True, in_channels=survey.bands, classes=classes
)
compute.place(network)
optimiser = torch.optim.AdamW(network.parameters(), fused=True)


def decode(scene):
    patch, labels = scene.read(scene.area)
    size = [round(n * options.scale) for n in labels.shape]
    image = torch.from_numpy(patch.pixels.astype(np.float32))[None]
    return (F.interpolate(image, size, mode="bilinear", antialias=True)[0] - mean) / std, labels


def for_crops(scene):
    image, labels = decode(scene)
    labels = F.interpolate(
        torch.from_numpy(labels)[None, None], image.shape[1:], mode="nearest-exact"
    )
    padding = (0, max(CROP - image.shape[2], 0), 0, max(CROP - image.shape[1], 0))
    return F.pad(image, padding), F.pad(labels[0, 0], padding, value=IGNORE)


def crop(image, labels):
    top, left = (random.integers(n - CROP + 1) for n in labels.shape)
    turns, flips = 0 if upright else int(random.integers(4)), [-1] * int(random.integers(2))
    parts = (part[..., top : top + CROP, left : left + CROP] for part in (image, labels))
    return [part.rot90(turns, (-2, -1)).flip(flips) for part in parts]


def scores(images):
    with compute.autocast():
        return network(images.to(compute.device, memory_format=torch.channels_last)).float()


def reader(labels):
    return lambda window: labels[window.slices]


scenes, areas = [*map(for_crops, split.train)], np.array([s.area.area for s in split.train])
started, steps = time.monotonic(), 0
while (done := (time.monotonic() - started) / (60 * options.minutes)) < 1:
    optimiser.param_groups[0]["lr"] = 1e-3 * min(1, 0.05 + done / 0.04) * (1 - done) ** 0.9
    chosen = random.choice(len(scenes), options.batch, p=areas / areas.sum())
    images, labels = map(torch.stack, zip(*(crop(*scenes[n]) for n in chosen), strict=True))
    F.cross_entropy(
        scores(images), labels.to(compute.device).long(), ignore_index=IGNORE
    ).backward()
    optimiser.step()
    optimiser.zero_grad()
    steps += 1

network.eval()
if options.save:
    network.save_pretrained(options.save)
    (options.save / "normalisation.json").write_text(survey.normalisation.model_dump_json())
counts = Counts.empty(classes)
with torch.inference_mode():
    for image, labels in map(decode, split.val):
        height, width = image.shape[1:]
        padded = scores(F.pad(image, (0, -width % 32, 0, -height % 32))[None])
        full = F.interpolate(padded[..., :height, :width], labels.shape, mode="bilinear")
        found = full[0].max(0).indices.byte().cpu().numpy()
        count_map(
            counts, reader(labels), reader(found), Window(0, 0, *labels.shape), BOUNDARY_WIDTH
        )
print(json.dumps(dataclasses.asdict(split.scorer(counts)) | {"steps": steps}))
