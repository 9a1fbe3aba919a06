"""How far a run has come, in steps or in minutes, and when it validates."""

import math
import time
from collections.abc import Callable

from gigaseg.core.recipe import Optimisation, Recipe
from gigaseg.runtimes.torch_device import Compute

BFLOAT16_CORE, FLOAT32_CORE = 7e5, 2.5e5
"""Pixels that the default network trains on in a second, roughly."""


def estimate_cpu_rate(compute: Compute) -> float:
    """Return pixels per second. It is not measured, so that one machine always gets one plan."""
    one_core = BFLOAT16_CORE if compute.bfloat16 else FLOAT32_CORE
    return one_core * math.pow(compute.thread_count, 0.7) * compute.processes


def trained_pixels(recipe: Recipe, pixels_per_second: float) -> float:
    """Estimate the pixels of all the crops of a run."""
    if recipe.steps is not None:
        return recipe.steps * recipe.batch * math.prod(recipe.crop_size)
    return 60 * (recipe.minutes or 0) * pixels_per_second


class Budget:
    """Minutes include validation: time is set aside for the last one."""

    def __init__(
        self, recipe: Optimisation, spent: float = 0, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self.steps, self.allowed = recipe.steps, 60 * (recipe.minutes or 0)
        self.validations = min(max(int((self.steps or 0) / 500 + self.allowed / 120), 4), 50)
        self._clock, self._start, self._set_aside = clock, clock() - spent, 0.0

    @property
    def seconds(self) -> float:
        return self._clock() - self._start

    def done(self, steps: int) -> float:
        """Return the share of the run that is over after `steps` steps."""
        if self.steps is not None:
            return steps / self.steps
        left = self.allowed - self._set_aside
        return 1.0 if self.seconds >= left else self.seconds / left

    def set_aside(self, seconds: float) -> None:
        self._set_aside = seconds

    def validation_is_due(self, before: float, after: float) -> bool:
        return int(after * self.validations) > int(before * self.validations)
