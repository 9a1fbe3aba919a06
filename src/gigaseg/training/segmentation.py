"""Segmentation as a task for the step loop."""

import dataclasses
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from gigaseg.core.classes import IGNORE
from gigaseg.core.recipe import Recipe
from gigaseg.core.reporter import Reporter
from gigaseg.core.settings import LossSettings
from gigaseg.core.spec import ModelSpec
from gigaseg.data.split import Split
from gigaseg.data.survey import Survey
from gigaseg.losses.bpt_loss import bpt_loss
from gigaseg.losses.graph_segmenter_loss import graph_segmenter_loss
from gigaseg.models.bpt.network import BPT
from gigaseg.models.layers import Lattice
from gigaseg.models.networks import build_network
from gigaseg.runtimes.torch_device import Compute
from gigaseg.runtimes.torch_runtime import TorchRuntime
from gigaseg.training.crops import Crop, Crops
from gigaseg.training.start import Start, inherit
from gigaseg.training.task import Part, Validation, parts_of
from gigaseg.training.team import ALONE, Team
from gigaseg.training.validation import Validator

VALIDATED_PER_TRAINED = 0.12
"""Pixels. A trained pixel costs about three validated ones, so this is near 4% of a run."""
SPECKLE_SHARE = 0.25
"""The last share of a run, in which the speckle loss counts. Earlier, it would slow learning."""
MAX_ISOLATED_PER_MPX = 75
"""The speckle loss costs a few tenths of mIoU, so a model with cleaner val maps goes without."""
SPECKLE_TOLERANCE = 0.01
"""The mIoU that a last model with less speckle may trail an earlier one by, and still be kept."""


class Segmentation:
    metric = "miou"

    def __init__(
        self,
        recipe: Recipe,
        spec: ModelSpec,
        split: Split,
        survey: Survey,
        compute: Compute,
        start: Start | None,
        reporter: Reporter,
        has_checkpoint: bool = False,
        team: Team = ALONE,
    ) -> None:
        torch.manual_seed(recipe.seed)
        names = spec.classes.names
        pretrained = recipe.pretrained and start is None and not has_checkpoint and team.leads
        network = build_network(spec.network, len(names), spec.bands, pretrained)
        self.inherited = inherit(network, start, names, reporter) if start else []
        self.starts_trained = start is not None and len(start.rows_for(names)) == len(names)
        self.network: nn.Module = network
        self.segmenter, self.phase_two = network, network.phase_two_parameters()
        self.recipe, self.spec, self.compute, self.team = recipe, spec, compute, team
        self.val, self.scorer = split.val, split.scorer
        self.crops = Crops(split.train, survey, recipe, spec)
        self.handicap = _handicap(survey, recipe).to(compute.device)
        self.validator: Validator | None = None
        self._kept_isolated_per_mpx = 0.0

    def read(self, step: int, done: float) -> list[Part[Crop]]:
        """Grown crops have twice the side, and are a quarter as many."""
        grown = (step / self.recipe.steps if self.recipe.steps else done) > 1 - self.recipe.grown
        count, micro_batch = self.recipe.batch, self.recipe.micro_batch
        if grown:
            count, micro_batch = max(count // 4, 1), micro_batch and max(micro_batch // 4, 1)
        return parts_of(count, micro_batch, self.team, partial(self.crops.read, step, grown=grown))

    def validate(self, first_step: int) -> Validation:
        if self.validator is None:
            height, width = self.recipe.crop_size
            steps = first_step or (self.recipe.steps or 0) // 50
            allowed = VALIDATED_PER_TRAINED * steps * self.recipe.batch * height * width
            self.validator = Validator(self.val, self.spec, allowed)
        runtime = TorchRuntime(self.segmenter, self.spec, self.compute)
        counts, worst, isolated_per_mpx = self.validator.count(runtime, self.team)
        scores = self.scorer(counts)
        record = {"val_share": self.validator.share, **dataclasses.asdict(scores)}
        record |= {"confusion": counts.confusion.tolist(), "worst": [m._asdict() for m in worst]}
        record["isolated_per_mpx"] = isolated_per_mpx
        is_cleaner = self._uses_speckle_loss and isolated_per_mpx < self._kept_isolated_per_mpx
        return Validation(scores.miou, record, SPECKLE_TOLERANCE if is_cleaner else 0.0)

    def adapt_to(self, record: dict[str, Any]) -> None:
        self._kept_isolated_per_mpx = record.get("isolated_per_mpx", 0.0)

    @property
    def _uses_speckle_loss(self) -> bool:
        return self.recipe.loss.speckle > 0 and self._kept_isolated_per_mpx > MAX_ISOLATED_PER_MPX

    def loss(self, part: Part[Crop], step: int, done: float) -> Tensor:
        images, valid, labels, context = self.crops.batch(part.samples, self.compute)
        network, pool = self.segmenter, self.team.pool
        if part.is_filler:
            labels.fill_(IGNORE)
        if isinstance(network, BPT):
            settings = self._get_loss_settings(done)
            random = np.random.default_rng([step, self.recipe.seed])
            lattice = Lattice(settings.stride, *random.integers(settings.stride, size=2).tolist())
            with self.compute.autocast():
                final, semantic, boundary = network.training_outputs(
                    images, valid, lattice, context
                )
            outputs = final.float() + self.handicap, semantic.float(), _float(boundary)
            return bpt_loss(*outputs, labels, settings, lattice.of(labels), pool)
        with self.compute.autocast():
            phase_two = done >= 1 - self.recipe.phase_two
            final, auxiliary, features = network.training_outputs(images, phase_two)
        outputs = final.float() + self.handicap, auxiliary.float(), _float(features)
        return graph_segmenter_loss(*outputs, labels, pool)

    def _get_loss_settings(self, done: float) -> LossSettings:
        """The speckle term joins late, and then needs the logits of every pixel."""
        settings = self.recipe.loss
        if self._uses_speckle_loss and done >= 1 - SPECKLE_SHARE:
            return settings.model_copy(update={"stride": 1})
        return settings.model_copy(update={"speckle": 0.0})


def _float(tensor: Tensor | None) -> Tensor | None:
    return None if tensor is None else tensor.float()


def _handicap(survey: Survey, recipe: Recipe) -> Tensor:
    """Logit adjustment (Menon et al. 2021): added to the scores in training only.

    The likeliest class is the best guess for accuracy. IoU gains from leaning to rare ones.
    """
    pixels = torch.from_numpy(survey.pixels.sum(0))
    shares = (pixels / pixels.max()).where(pixels > 0, 1)
    return recipe.logit_adjustment * shares.log()[:, None, None]
