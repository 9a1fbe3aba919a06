"""Training batches. Each follows from the seed and the step alone."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from gigaseg.core.classes import IGNORE, Labels
from gigaseg.core.recipe import Recipe
from gigaseg.core.settings import CONTEXT_REGION
from gigaseg.core.spec import ModelSpec
from gigaseg.core.window import Window
from gigaseg.data.scene import Scene
from gigaseg.data.survey import Survey
from gigaseg.models.segmenter import Context
from gigaseg.raster.reduction import view_of
from gigaseg.raster.source import Patch
from gigaseg.raster.surroundings import Surroundings, coarse_factor, read_surroundings
from gigaseg.runtimes.canvas import Size
from gigaseg.runtimes.torch_device import Compute
from gigaseg.runtimes.torch_inputs import context_input, joined, nearest, network_input
from gigaseg.training.augmentation import Turn, random_jitter

TRIES_FOR_A_LABEL = 8


class Crop(NamedTuple):
    """As read from the files."""

    patch: Patch
    labels: Labels
    canvas: Window
    """What it stands for. The patch is smaller where the scene is."""
    size: Size
    """What it is resized to."""
    random: np.random.Generator
    around: Surroundings | None


class Batch(NamedTuple):
    images: Tensor
    valid: Tensor
    labels: Tensor
    context: Context | None


class Crops:
    def __init__(
        self, scenes: Sequence[Scene], survey: Survey, recipe: Recipe, spec: ModelSpec
    ) -> None:
        self.scenes, self.points, self.recipe, self.spec = scenes, survey.points, recipe, spec
        pixels = survey.pixels.sum(0)
        floor = recipe.class_sampling * (pixels > 0) / np.count_nonzero(pixels)
        odds = np.maximum(pixels / pixels.sum(), floor)
        self.class_odds = odds / odds.sum()

    def read(self, step: int, index: int, grown: bool = False) -> Crop:
        """It uses no PyTorch, so that it can run beside the network."""
        height, width = (side << grown for side in self.recipe.crop_size)
        read = self._around_a_label if self.recipe.crops_at == "labels" else self._anywhere
        # Half of the steps go without context: it costs less, and a small image has none either.
        far = self.spec.network.context > 0 and step % 2 == 0
        return read((height, width), far, np.random.default_rng([self.recipe.seed, step, index]))

    def batch(self, crops: Sequence[Crop], compute: Compute) -> Batch:
        device = compute.device
        *parts, contexts = zip(*map(self._augment, crops), strict=True)
        images, valid, labels = (torch.stack(part).to(device) for part in parts)
        down, across = (-n % self.spec.network.crop_multiple for n in crops[0].size)
        if down or across:
            images, valid = (F.pad(part, (0, across, 0, down)) for part in (images, valid))
            labels = F.pad(labels, (0, across, 0, down), value=IGNORE)
        images = images.contiguous(memory_format=compute.memory_format)
        return Batch(images, valid, labels.long(), contexts[0] and joined(contexts, device))

    def _around_a_label(self, size: Size, far: bool, random: np.random.Generator) -> Crop:
        """Sparse labels then waste no steps."""
        for _ in range(TRIES_FOR_A_LABEL):
            crop = self._around_a_point(size, far, random)
            if crop.labels.min() != IGNORE:
                break
        return crop

    def _around_a_point(self, size: Size, far: bool, random: np.random.Generator) -> Crop:
        points = self.points[random.choice(len(self.class_odds), p=self.class_odds)]
        index, row, column = np.asarray(random.choice(points)).tolist()
        scene = self.scenes[index]
        covered = self._covered(scene, size, random)
        down, across = (int(random.integers(1 - max(n // 2, 1), max(n // 2, 1))) for n in covered)
        window = scene.area.around(row + down, column + across, *covered)
        return self._read(scene, window, covered, size, far, random)

    def _anywhere(self, size: Size, far: bool, random: np.random.Generator) -> Crop:
        """The papers' way: any image, and any place in it."""
        scene = self.scenes[int(random.integers(len(self.scenes)))]
        area, covered = scene.area, self._covered(scene, size, random)
        room = np.maximum(np.subtract((area.height, area.width), covered), 0)
        down, across = random.integers(room + 1).tolist()
        window = Window(area.row + down, area.column + across, *covered).clipped_to(area)
        return self._read(scene, window, covered, size, far, random)

    def _read(
        self,
        scene: Scene,
        window: Window,
        covered: Size,
        size: Size,
        far: bool,
        random: np.random.Generator,
    ) -> Crop:
        reduction = view_of(scene.image, self.spec).reduction
        canvas = Window(0, 0, *covered).reduced(reduction)
        around = None
        if far:
            factor = coarse_factor(scene.image, self.spec)
            view = self._view(window.reduced(factor), size, random)
            around = read_surroundings(scene.image, window, reduction, factor, view)
        return Crop(*scene.read(window, reduction), canvas, size, random, around)

    def _view(self, crop: Window, size: Size, random: np.random.Generator) -> Window:
        """In coarse pixels. The regions start anywhere, with one to spare on each side."""
        inner = math.ceil(max(size) * self.recipe.zoom / self.spec.network.context)
        room = np.maximum(inner * CONTEXT_REGION - np.array([crop.height, crop.width]), 0)
        up, left = random.integers(room + 1).tolist()
        side = inner * CONTEXT_REGION
        return Window(crop.row - up, crop.column - left, side, side).grown(CONTEXT_REGION)

    def _covered(self, scene: Scene, size: Size, random: np.random.Generator) -> Size:
        """Return the image's pixels under a crop, at a random zoom."""
        zoom = self.recipe.zoom ** random.uniform(-1, 1)
        reduction, scale = view_of(scene.image, self.spec)
        height, width = scale.covered_by(size[0] * zoom, size[1] * zoom)
        return height * reduction, width * reduction

    def _augment(self, crop: Crop) -> Batch:
        size, random = crop.size, crop.random
        image, valid = network_input(crop.patch, crop.canvas, size, self.spec.normalisation)
        labels = np.full((crop.canvas.height, crop.canvas.width), IGNORE, np.uint8)
        labels[Window(0, 0, *crop.labels.shape).slices] = crop.labels
        jitter = random_jitter(self.recipe.color_jitter, self.spec.bands, random)
        mirror = random.random() < 0.5
        turns = 0 if self.recipe.upright else int(random.integers(4))
        if size[0] != size[1]:
            turns -= turns % 2
        turn = Turn(mirror, turns)

        context = None
        if crop.around:
            context = context_input(crop.around, crop.canvas, size, self.spec.normalisation)
            context = context._replace(images=jitter(context.images).mul_(context.valid))
            context = turn.of_context(context, size)
        parts = (jitter(image) * valid)[0], valid[0], nearest(torch.from_numpy(labels), size)
        return Batch._make([*map(turn.of, parts), context])
