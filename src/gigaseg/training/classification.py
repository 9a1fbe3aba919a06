"""BPT's pre-training stage, image classification, as a task for the step loop."""

import math
import random
from collections.abc import Sequence
from functools import lru_cache, partial
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from gigaseg.core.background import map_ahead
from gigaseg.core.recipe import PretrainRecipe
from gigaseg.core.settings import BPTSettings
from gigaseg.core.spec import PretrainedSpec
from gigaseg.core.window import Window
from gigaseg.data.class_folders import ClassFolders, Example
from gigaseg.data.statistics import TILES_FOR_STATISTICS, band_statistics
from gigaseg.losses.terms import Sum
from gigaseg.models.bpt.classifier import BPTClassifier
from gigaseg.raster.image import ImageFile
from gigaseg.raster.source import Patch
from gigaseg.runtimes.torch_device import Compute
from gigaseg.runtimes.torch_inputs import network_input
from gigaseg.training.augmentation import random_jitter
from gigaseg.training.task import Part, Validation, parts_of
from gigaseg.training.team import ALONE, Team

CENTRE_SHARE = 0.875
WIDEST_ASPECT = 4 / 3
VALIDATED_PER_TRAINED, FEWEST_VALIDATED = 0.12, 256


class Picture(NamedTuple):
    patch: Patch
    label: int
    random: np.random.Generator | None
    """None in validation."""


def pretrained_spec(recipe: PretrainRecipe, data: ClassFolders) -> PretrainedSpec:
    sample = random.Random(0).sample(data.train, min(TILES_FOR_STATISTICS, len(data.train)))
    images = [ImageFile(example.path) for example in sample]
    widest = max(images, key=lambda image: image.bands)
    for image in images:
        image.check_like(widest.bands, widest.dtype, widest.name)
    spots = [(image, image.extent.middle(512)) for image in images]
    return PretrainedSpec(
        network=recipe.model,
        classes=data.names,
        bands=widest.bands,
        dtype=widest.dtype,
        normalisation=band_statistics(spots, widest.bands)[0],
    )


class Classification:
    metric = "accuracy"

    def __init__(
        self,
        recipe: PretrainRecipe,
        spec: PretrainedSpec,
        data: ClassFolders,
        compute: Compute,
        team: Team = ALONE,
    ) -> None:
        assert isinstance(spec.network, BPTSettings)
        torch.manual_seed(recipe.seed)
        classes = len(data.names)
        self.network: nn.Module = BPTClassifier(
            spec.network, classes, spec.bands, recipe.pretrained and team.leads
        )
        self.recipe, self.spec, self.data, self.compute = recipe, spec, data, compute
        self.team = team
        self.phase_two: list[nn.Parameter] = []
        self.inherited: list[nn.Parameter] = []
        self._validated: list[Example] = []

    def read(self, step: int, done: float) -> list[Part[Picture]]:
        """Each epoch shows every image once."""

        def picture(index: int) -> Picture:
            place, examples = step * self.recipe.batch + index, self.data.train
            epoch, turn = divmod(place, len(examples))
            example = examples[_shuffled(len(examples), self.recipe.seed, epoch)[turn]]
            return self._read(example, np.random.default_rng([self.recipe.seed, place]))

        return parts_of(self.recipe.batch, self.recipe.micro_batch, self.team, picture)

    def loss(self, part: Part[Picture], step: int, done: float) -> Tensor:
        smoothing = self.recipe.label_smoothing
        each = F.cross_entropy(
            *self._scores(part.samples), reduction="none", label_smoothing=smoothing
        )
        counted = torch.full_like(each, not part.is_filler)
        return Sum((each * counted).sum(), counted.sum()).mean(self.team.pool)

    @torch.no_grad()
    def validate(self, first_step: int) -> Validation:
        val = self.data.val
        if not self._validated:
            count = max(
                int(VALIDATED_PER_TRAINED * first_step * self.recipe.batch), FEWEST_VALIDATED
            )
            self._validated = random.Random(0).sample(val, min(count, len(val)))
        self.network.eval()
        right, read = 0, partial(self._read, random=None)
        own = self.team.share(self._validated)
        size = self.recipe.get_micro_batch_size(self.team.size)
        parts = (own[start : start + size] for start in range(0, len(own), size))
        for part in map_ahead(lambda examples: [*map(read, examples)], parts, workers=2):
            scores, labels = self._scores(part)
            right += int((scores.argmax(1) == labels).sum())
        self.network.train()
        right = sum(self.team.gathered(right))
        accuracy, share = right / len(self._validated), len(self._validated) / len(val)
        return Validation(accuracy, {"val_share": share, "accuracy": accuracy})

    def adapt_to(self, record: dict[str, Any]) -> None:
        """Its loss does not depend on validation."""

    def _read(self, example: Example, random: np.random.Generator | None) -> Picture:
        image = ImageFile(example.path)
        image.check_like(self.spec.bands, self.spec.dtype, "the other images")
        extent = image.extent
        if random is None:
            window = extent.middle(math.ceil(CENTRE_SHARE * min(extent.height, extent.width)))
        else:
            side = math.sqrt(extent.area * random.uniform(self.recipe.smallest_crop, 1))
            stretch = WIDEST_ASPECT ** random.uniform(-0.5, 0.5)
            size = np.minimum(
                np.ceil([side * stretch, side / stretch]), (extent.height, extent.width)
            )
            corner = random.integers((extent.height, extent.width) - size.astype(int) + 1)
            window = Window(*corner.tolist(), *size.astype(int).tolist())
        patch = image.read(window)
        image.release()
        return Picture(patch, example.label, random)

    def _scores(self, pictures: Sequence[Picture]) -> tuple[Tensor, Tensor]:
        multiple, images = self.spec.network.crop_multiple, []
        side = math.ceil(self.recipe.crop / multiple) * multiple
        for patch, _, generator in pictures:
            if generator and generator.random() < 0.5:
                patch = patch.mirrored()
            canvas = patch.extent
            image, _ = network_input(patch, canvas, (side, side), self.spec.normalisation)
            if generator:
                image = random_jitter(self.recipe.color_jitter, self.spec.bands, generator)(image)
            images.append(image)
        device = self.compute.device
        with self.compute.autocast():
            batch = torch.cat(images).to(device, memory_format=self.compute.memory_format)
            scores = self.network(batch)
        return scores.float(), torch.tensor([picture.label for picture in pictures], device=device)


@lru_cache(maxsize=4)
def _shuffled(count: int, seed: int, epoch: int) -> list[int]:
    order: list[int] = np.random.default_rng([seed, epoch, count]).permutation(count).tolist()
    return order
