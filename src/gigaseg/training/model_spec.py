"""What a planned run stores for prediction."""

from gigaseg.core.bands import BandChoice
from gigaseg.core.classes import ClassTable
from gigaseg.core.recipe import Recipe
from gigaseg.core.spec import ModelSpec
from gigaseg.data.survey import Survey

STEP, SHALLOW_STEP = 1152, 1792
"""Two blocks in flight then stay under 1 GB."""
HALO, WIDEST_HALO = 64, 256
MOST_SCORES = 1 << 25
"""A compiled graph holds all the scores of a window."""
LARGEST_WINDOW_VALUES = 1 << 25
"""Pixels times bands in one window of the image, which bounds the memory for reading it."""


def model_spec(
    recipe: Recipe, survey: Survey, classes: ClassTable, bands: BandChoice | None = None
) -> ModelSpec:
    """Windows step by whole periods, so every window cuts the image into the same tiles."""
    period, step = recipe.model.period, STEP if recipe.model.encoder_stride > 8 else SHALLOW_STEP
    side = min(step, (LARGEST_WINDOW_VALUES / survey.bands) ** 0.5 * max(recipe.scale, 0.25))
    side = min(side, (MOST_SCORES / len(classes)) ** 0.5 * recipe.model.output_stride)
    if not recipe.model.reach:
        # Such a network pools over all that it sees, so it is shown about what it was trained on.
        side = min(side, recipe.crop)
    # With under half a token tile, a window ends inside one, and the blocks' borders show.
    halo = min(max(period // 2, HALO), WIDEST_HALO) if recipe.architecture == "bpt" else HALO
    return ModelSpec(
        architecture=recipe.architecture,
        network=recipe.model,
        classes=classes,
        bands=survey.bands,
        dtype=survey.dtype,
        normalisation=survey.normalisation,
        scale=recipe.scale,
        window=max(int(side) // period, 1) * period + 2 * halo,
        halo=halo,
        base_size=recipe.base_size,
        test=recipe.test,
        pixel_size=survey.pixel_size if recipe.resample else None,
        ranges=survey.ranges,
        band_choice=bands,
    ).tested()
