"""How far a network's context should reach."""

import numpy as np

from gigaseg.core.recipe import Recipe
from gigaseg.core.settings import CONTEXT_REGION
from gigaseg.data.survey import Survey
from gigaseg.raster.surroundings import CACHE_BYTES
from gigaseg.training.budget import trained_pixels

REACHES, FEWEST_VIEWS, SMALLEST_AREA = (2048, 1024, 512, 256), 6, 4e6
"""With few different surroundings, a network would learn the labels by their place."""
MOST_BANDS, READ_PER_TRAINED = 32, 30
"""Values that may be decoded per trained pixel. That takes about a tenth of the run."""


def context_for(survey: Survey, recipe: Recipe, pixels_per_second: float) -> tuple[int, str]:
    """Return the reach, and the reason."""
    side, area = survey.longest_side * recipe.scale, survey.area * recipe.scale**2
    fitting = [
        reach for reach in REACHES if reach <= 1.2 * side and FEWEST_VIEWS * reach**2 <= area
    ]
    if not fitting or area < SMALLEST_AREA:
        return 0, "the images are too few or too small to teach it"
    reach, points = fitting[0], np.concatenate(survey.points)
    regions = np.unique(
        np.column_stack([points[:, 0], points[:, 1:] * recipe.scale // reach]), axis=0
    )
    values = min(area, 9 * len(regions) * reach**2) * survey.bands
    kept_bytes = values * (CONTEXT_REGION / reach) ** 2 * np.dtype(survey.dtype).itemsize
    too_slow = values > READ_PER_TRAINED * trained_pixels(recipe, pixels_per_second)
    if too_slow or 2 * kept_bytes > CACHE_BYTES or survey.bands > MOST_BANDS:
        return 0, "reading the labels' surroundings would take too much of the budget"
    return reach, f"the images are about {side:.0f} px long and hold {area / 1e6:.0f} Mpx"
