"""AdamW and Muon, and their learning rates over a run."""

import math
from collections import defaultdict
from typing import Any, NamedTuple

import torch

from gigaseg.core.recipe import Optimisation
from gigaseg.models.encoder import Backbone
from gigaseg.models.layers import SubpixelClassifier
from gigaseg.runtimes.torch_device import Compute
from gigaseg.training.muon import Muon
from gigaseg.training.task import Task

SETTLING_STEPS = 40
"""By then, a norm's running statistics are those of the data."""


class _Group(NamedTuple):
    by_muon: bool
    trained: bool
    weight_decay: float
    start: float
    """The share of the run after which it joins."""


class Optimiser:
    """Also freezes the encoder's stages up to `recipe.frozen_stride`."""

    def __init__(self, task: Task[Any], recipe: Optimisation, compute: Compute) -> None:
        groups: list[dict[str, Any]] = [
            {"params": parameters, **group._asdict()}
            for group, parameters in _grouped(task, recipe).items()
        ]
        self._parts: list[torch.optim.Optimizer] = [
            torch.optim.AdamW(
                [group for group in groups if not group["by_muon"]],
                betas=(0.9, recipe.beta2),
                fused=compute.device.type != "mps",
            )
        ]
        self._classifiers = [
            module for module in task.network.modules() if isinstance(module, SubpixelClassifier)
        ]
        self.param_groups, self.state = groups, self._parts[0].state
        if kernels := [group for group in groups if group["by_muon"]]:
            self._parts.append(Muon(kernels, torch.bfloat16 if compute.bfloat16 else torch.float32))
            self._parts[1].state = self.state

    def step(self) -> None:
        for part in self._parts:
            part.step()
            part.zero_grad()
        for classifier in self._classifiers:
            classifier.equalize_gains()


def _grouped(task: Task[Any], recipe: Optimisation) -> dict[_Group, list[torch.nn.Parameter]]:
    network, trained = task.network, set(task.inherited)
    for encoder in (module for module in network.modules() if isinstance(module, Backbone)):
        trained |= set(encoder.published().values())
        if recipe.frozen_stride:
            for parameter in encoder.parameters_up_to(recipe.frozen_stride):
                parameter.requires_grad = False
    late, groups = set(task.phase_two), defaultdict(list)
    per_class = getattr(network, "per_class_layers", ())
    for name, parameter in network.named_parameters():
        if parameter.requires_grad:
            is_norm = parameter.ndim == 1 or name.endswith("position_bias_table")
            mixes_channels = parameter.ndim in (2, 4) and min(parameter.shape[:2]) > 1
            group = _Group(
                by_muon=recipe.optimiser == "muon"
                and mixes_channels
                and not name.startswith(per_class),
                trained=parameter in trained,
                weight_decay=0.0 if is_norm and not recipe.decay_norms else recipe.weight_decay,
                start=1 - recipe.phase_two if parameter in late else 0.0,
            )
            groups[group].append(parameter)
    return groups


def fix_norms(network: torch.nn.Module, recipe: Optimisation, done: float, step: int) -> None:
    """Stop measuring batches: in frozen layers once they know the data, and in all at the end."""
    for module in network.modules():
        if isinstance(module, torch.nn.BatchNorm2d | torch.nn.SyncBatchNorm):
            frozen = module.affine and not module.weight.requires_grad
            module.train(step <= SETTLING_STEPS or not (frozen or done > 1 - recipe.fixed_norms))


def set_learning_rate(optimiser: Optimiser, recipe: Optimisation, done: float) -> None:
    """`done` runs from 0 to 1. What joins in phase two goes through the whole schedule there."""
    for group in optimiser.param_groups:
        own = max(done - group["start"], 0) / (1 - group["start"])
        warm = min(1.0, recipe.warmup_start + own / recipe.warmup) if recipe.warmup else 1.0
        cosine = recipe.schedule == "cosine"
        decay = (1 + math.cos(math.pi * own)) / 2 if cosine else (1 - own) ** recipe.power
        share = recipe.encoder_rate if group["trained"] else 1.0
        group["lr"] = recipe.learning_rate * share * warm * decay
