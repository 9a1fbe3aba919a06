"""Fills in what the user left open, by rules about the data and the machine."""

import math
from typing import Any

import numpy as np

from gigaseg.core.choices import resolve
from gigaseg.core.errors import GigasegError
from gigaseg.core.presets import RESNET, THINNED_RESNET, Choices, Usual
from gigaseg.core.recipe import LARGEST_BATCH, Optimisation, PretrainRecipe, Recipe
from gigaseg.core.reporter import SILENT, Reporter
from gigaseg.core.settings import PATCH_ENCODER, BPTSettings
from gigaseg.data.survey import Survey
from gigaseg.data.texture import REDUCTIONS
from gigaseg.runtimes.torch_device import Compute
from gigaseg.training.budget import estimate_cpu_rate, trained_pixels
from gigaseg.training.context_plan import context_for
from gigaseg.training.step_cost import measure_step_cost

DEFAULT_MINUTES = 5.0
RICH, MANY_CLASSES = 8, 32
THIN = 24
"""Runs shorter than this, in the network's pixels, need scores at full resolution."""
MOST_LABEL_LOSS, SMALLEST_REDUCED_SIDE = 0.015, 256
FAINT = 0.1
"""Photos and satellite images have a contrast of about 0.2 and more."""
ENOUGH_PIXELS = 2e7
FEW_STEPS, USUAL_STEPS, MANY_STEPS = 200, 1500, 8000
MUON_RATE, MANY_PASSES = 3.6e-3, 50
SPECKLE_WEIGHT = 120.0


class _Plan:
    def __init__(self, choices: Choices, reporter: Reporter) -> None:
        self.choices, self.reporter = dict(choices), reporter

    def choose(self, key: str, value: Any, reason: str) -> Any:
        if key not in self.choices or isinstance(self.choices[key], Usual):
            self.choices[key] = value
            self.reporter.note(f"Plan: {key} = {str(value).lower()}, as {reason}.")
        return self.choices[key]

    def follow(self, given: Optimisation, crop: int) -> None:
        """Make the choices that follow from the other settings."""
        if not {"steps", "minutes"} & self.choices.keys():
            self.choose("minutes", DEFAULT_MINUTES, "no budget was given")
        # A network must not look further in prediction than it could in training.
        if isinstance(given.model, BPTSettings):
            reach = 1 << int(np.log2(max(crop // given.model.token_stride, 2)))
            self.choose("model.reach", min(reach, 128), "that many tokens span a crop")
        else:
            self.choose("model.reach", crop, "that is the crop")
        if not _starts_trained(given):
            self.choose("encoder_rate", 1.0, "the encoder starts from random weights")


def _starts_trained(given: Optimisation) -> bool:
    published = given.pretrained and given.model.encoder != PATCH_ENCODER
    return published or bool(getattr(given, "init", None))


def plan_pretraining(choices: Choices, images: int, reporter: Reporter) -> PretrainRecipe:
    planned, given = _Plan(choices, reporter), resolve(choices, PretrainRecipe)
    if epochs := given.epochs:
        del planned.choices["epochs"]
        planned.choose(
            "steps", math.ceil(epochs * images / given.batch), f"that is {epochs:g} epochs"
        )
    # Rounded up, so that one tile holds a whole picture.
    planned.follow(given, crop=2 * given.crop - 1)
    return resolve(planned.choices, PretrainRecipe)


def plan(choices: Choices, survey: Survey, compute: Compute, reporter: Reporter) -> Recipe:
    """On a GPU, a provisional plan is measured first, for its speed and its memory."""
    planned, pixels_per_second = _Plan(choices, reporter), estimate_cpu_rate(compute)
    if compute.device.type == "cpu":
        return _apply_rules(planned, survey, compute, pixels_per_second, None)
    provisional = _apply_rules(_Plan(choices, SILENT), survey, compute, pixels_per_second, None)
    cost = measure_step_cost(provisional, survey, compute)
    if cost is None and "activation_checkpointing" not in choices:
        planned.choose("activation_checkpointing", True, "one crop does not fit in memory without")
        provisional = provisional.model_copy(update={"activation_checkpointing": True})
        cost = measure_step_cost(provisional, survey, compute)
    if cost is None:
        raise GigasegError(
            f"Out of memory on {compute.device} with one crop of {provisional.crop} px. Stop other "
            "programs that use the device, or pass a smaller --set crop=PX."
        )
    pixels_per_second = cost.pixels_per_second * compute.processes
    return _apply_rules(planned, survey, compute, pixels_per_second, cost.max_crop_count)


def _apply_rules(
    planned: _Plan,
    survey: Survey,
    compute: Compute,
    pixels_per_second: float,
    max_crop_count: int | None,
) -> Recipe:
    _plan_sizes(planned, survey, compute, pixels_per_second)
    given = resolve(planned.choices, Recipe)
    process_batch = math.ceil(given.batch / compute.processes)
    if max_crop_count and max_crop_count < process_batch:
        micro_batch = math.ceil(process_batch / math.ceil(process_batch / max_crop_count))
        planned.choose("micro_batch", micro_batch, f"the free memory holds {max_crop_count} crops")
    if isinstance(given.model, BPTSettings):
        planned.choose("model.context", *context_for(survey, given, pixels_per_second))
    _plan_sampling(planned, survey, pixels_per_second)
    _plan_encoder(planned, survey, compute)
    return resolve(planned.choices, Recipe)


def _plan_sizes(planned: _Plan, survey: Survey, compute: Compute, pixels_per_second: float) -> None:
    choose, given = planned.choose, resolve(planned.choices, Recipe)
    on_gpu = compute.device.type != "cpu"
    scale = (
        given.scale if given.base_size or given.init else float(choose("scale", *_scale(survey)))
    )
    thinnest = float(survey.thickness.min()) * scale
    reason = f"the thinnest class is about {thinnest:.0f} px across"
    if len(survey.thickness) > MANY_CLASSES:
        choose("model.output_stride", 4, "finer scores for so many classes would be slow")
    choose("model.output_stride", 1 if thinnest < THIN else 2, reason)

    # Swin's windows should tile a crop: padding is wasted work, and unlike what prediction sees.
    unit = 128 if isinstance(given.model, BPTSettings) else 16 * given.model.window
    largest = 4 * unit if on_gpu else unit
    halvings = max(math.ceil(math.log2(largest / max(survey.shortest_side * scale, 1))), 0)
    crop = int(choose("crop", max(largest >> halvings, 64), "that suits the images and the device"))
    pixels_per_step = (16 if compute.bfloat16 and not on_gpu else 8) * largest**2
    batch = min(32, max(2, pixels_per_step // crop**2))
    # A card is slow on a smaller share. A CPU's cores have the same work, however they are split.
    batch = batch * compute.processes if on_gpu else max(batch, 2 * compute.processes)
    batch = min(batch, LARGEST_BATCH // 2)
    planned.follow(given, crop)
    given = resolve(planned.choices, Recipe)
    if given.minutes and given.optimiser == "muon":
        steps = trained_pixels(given, pixels_per_second) / (batch * crop**2)
        if steps < FEW_STEPS and batch >= 16:
            choose("batch", batch // 2, "so short a run gains more from steps than from crops")
        elif steps > MANY_STEPS:
            choose("batch", 2 * batch, "so long a run has steps to spare")
    choose("batch", batch, "that suits the crop and the device")
    planned.choices.setdefault("test.window", (crop, given.crop_width or crop))


def _scale(survey: Survey) -> tuple[float, str]:
    scale, reason = (
        1.0,
        f"a class would lose {survey.label_losses[0]:.0%} of its pixels at half size",
    )
    for factor, loss in zip(REDUCTIONS, survey.label_losses, strict=True):
        if loss > MOST_LABEL_LOSS:
            break
        if survey.shortest_side < factor * SMALLEST_REDUCED_SIDE:
            return scale, "the images are too small to be reduced further"
        scale, reason = 1 / factor, f"no class loses over {loss:.1%} of its pixels at that size"
    return scale, reason


def _plan_sampling(planned: _Plan, survey: Survey, pixels_per_second: float) -> None:
    choose, given = planned.choose, resolve(planned.choices, Recipe)
    upright = choose("upright", *_upright(survey))
    if given.crops_at != "labels":
        return
    pixels = survey.pixels.sum(0)
    if (rarest := pixels[pixels > 0].min() / pixels.sum()) * len(pixels) < given.class_sampling:
        choose(
            "class_sampling", given.class_sampling, f"a class has just {rarest:.1%} of the pixels"
        )
    if given.optimiser != "muon":
        return
    trained = trained_pixels(given, pixels_per_second)
    steps = max(trained / (given.batch * math.prod(given.crop_size)), 1)
    rate = float(f"{MUON_RATE * min(USUAL_STEPS / steps, 1) ** 0.25:.2g}")
    choose("learning_rate", rate, f"the budget is about {steps:.0f} steps")
    fits_grown_crops = given.batch >= 8 and (given.micro_batch or given.batch) >= 4
    if upright and fits_grown_crops and survey.shortest_side * given.scale >= 2 * given.crop:
        choose("grown", 0.4, "upright scenes are told by their layout, which needs wide crops")
    if (passes := trained / _labelled(survey, given)) > MANY_PASSES:
        reason = f"labels that are seen about {passes:.0f} times are soon learnt by heart"
        choose("color_jitter", 0.4, reason)
        choose("zoom", 1.5, reason)
    elif survey.contrast < FAINT:
        choose("color_jitter", 0.4, "the images are faint, so brightness tells little")
        choose("zoom", 1.1, "resizing would blur what detail there is")
    if len(pixels) == 2:
        choose("logit_adjustment", 0.0, "the region loss already balances two classes")
    elif len(pixels) <= MANY_CLASSES and isinstance(given.model, BPTSettings):
        choose("loss.speckle", SPECKLE_WEIGHT, "a third class can leave single pixels along edges")


def _plan_encoder(planned: _Plan, survey: Survey, compute: Compute) -> None:
    choose, given = planned.choose, resolve(planned.choices, Recipe)
    if given.model.encoder == PATCH_ENCODER or not _starts_trained(given):
        return
    labelled = _labelled(survey, given)
    if isinstance(planned.choices.get("model.encoder"), Usual):
        rich = len(survey.thickness) >= RICH
        if labelled < ENOUGH_PIXELS / 2:
            name = RESNET if rich else f"{RESNET}@layer3.0"
            choose("model.encoder", name, "so few labels could not mend a thinned encoder")
        elif rich:
            choose("model.encoder", THINNED_RESNET, "so many classes need the whole third stage")
    if given.optimiser == "muon":
        # With --init, the rate holds for the decoder too, which has more to learn.
        rate = round(min(max(labelled / ENOUGH_PIXELS, 0.3 if given.init else 0.05), 1.0) / 3, 3)
        choose("encoder_rate", rate, f"there are {labelled / 1e6:.3g} Mpx of labels to learn from")
    if compute.device.type == "cpu" and survey.bands in (1, 3):
        if survey.contrast < FAINT:
            choose("frozen_stride", 0, "the images are far fainter than photos")
        choose("frozen_stride", 4, "the first stage already suits such images and is slow to train")


def _labelled(survey: Survey, recipe: Recipe) -> float:
    return float(survey.pixels.sum() * recipe.scale**2)


def _upright(survey: Survey) -> tuple[bool, str]:
    shares = survey.pixels / survey.pixels.sum(1, keepdims=True).clip(min=1)
    if np.abs(shares[0] - shares[1]).sum() / 2 > 0.5:
        return True, "the top and the bottom of the images hold different classes"
    return False, "the top and the bottom of the images hold much the same classes"
