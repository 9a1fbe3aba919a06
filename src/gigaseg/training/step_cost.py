"""The speed and the memory of a training step, measured on the device before planning."""

import math
import time
from functools import partial
from typing import NamedTuple

import numpy as np

from gigaseg.core.recipe import Recipe
from gigaseg.core.reporter import SILENT
from gigaseg.core.window import Window
from gigaseg.data.split import Split
from gigaseg.data.survey import Survey
from gigaseg.metrics.scores import scores_of
from gigaseg.raster.scale import Scale
from gigaseg.raster.source import Patch
from gigaseg.runtimes.foreign_spec import table_of
from gigaseg.runtimes.torch_device import Compute, is_out_of_memory
from gigaseg.runtimes.torch_lanes import get_free_bytes, measure_peak_bytes
from gigaseg.training.crops import Crop
from gigaseg.training.model_spec import model_spec
from gigaseg.training.optimiser import Optimiser
from gigaseg.training.recomputing import recomputing
from gigaseg.training.segmentation import Segmentation
from gigaseg.training.task import Part

TIMED_STEP_COUNT = 3
USABLE_MEMORY_FRACTION = 0.8
"""The rest is for fragmentation, far context and validation."""


class StepCost(NamedTuple):
    pixels_per_second: float
    """Of one process."""
    max_crop_count: int | None
    """How many crops fit in memory at once, or None if no limit is known."""


def measure_step_cost(recipe: Recipe, survey: Survey, compute: Compute) -> StepCost | None:
    """Train a randomly initialized network on noise. Return None if one crop does not fit."""
    crop_count = recipe.get_micro_batch_size(compute.processes)
    memory_limit = None
    while crop_count:
        try:
            with compute.use_threads():
                rate, max_crop_count = _run_steps(recipe, survey, compute, crop_count)
            if max_crop_count != 0:
                return StepCost(
                    rate, min(filter(None, (max_crop_count, memory_limit)), default=None)
                )
        except RuntimeError as error:
            if not is_out_of_memory(error):
                raise
        crop_count = memory_limit = crop_count // 2
    return None


def _run_steps(recipe: Recipe, survey: Survey, compute: Compute, crop_count: int) -> StepCost:
    recipe = recipe.model_copy(update={"pretrained": False})
    class_count, device = len(survey.thickness), compute.device
    names = [*map(str, range(class_count))]
    spec = model_spec(recipe, survey, table_of(names))
    split = Split([], [], partial(scores_of, names=names))
    task = Segmentation(recipe, spec, split, survey, compute, None, SILENT)
    compute.place(task.network)
    optimiser = Optimiser(task, recipe, compute)

    random, size = np.random.default_rng(0), recipe.crop_size
    canvas = Window(0, 0, *Scale(*[max(recipe.scale, 0.25)] * 2).covered_by(*size))
    labels = random.integers(class_count, size=(canvas.height, canvas.width), dtype=np.uint8)
    patch = Patch(np.repeat(labels[None], survey.bands, 0).astype(survey.dtype), None)
    part = Part([Crop(patch, labels, canvas, size, random, None)] * crop_count, 1.0, False)

    def run_step() -> float:
        started = time.perf_counter()
        with recomputing(task.network, recipe.activation_checkpointing):
            loss = task.loss(part, step=1, done=1.0)
            loss.backward()
        optimiser.step()
        loss.item()
        return time.perf_counter() - started

    # The first step selects kernels, and allocates the optimizer's state.
    run_step()
    max_crop_count = None
    if device.type == "cuda":
        # The steps with the speckle loss take the most memory, and the others most of the time.
        task.adapt_to({"isolated_per_mpx": math.inf})
        crop_bytes = measure_peak_bytes(run_step, device) / crop_count
        task.adapt_to({})
        max_crop_count = int(USABLE_MEMORY_FRACTION * get_free_bytes(device) / crop_bytes)
    seconds = min(run_step() for _ in range(TIMED_STEP_COUNT))
    return StepCost(crop_count * size[0] * size[1] / seconds, max_crop_count)
