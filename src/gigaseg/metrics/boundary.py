"""The bands of Boundary IoU (Cheng et al. 2021)."""

import numpy as np
from numpy.typing import NDArray

from gigaseg.core.classes import IGNORE, Labels

BOUNDARY_WIDTH = 5
"""In pixels. The authors' 2% of the diagonal means nothing on a gigapixel image."""


def boundary_band(labels: Labels, width: int) -> NDArray[np.bool_]:
    """Mark the pixels within `width` of another class or of the array's edge, in any direction.

    Ignored pixels are in no band and make none.
    """
    lowest = _square_extreme(np.minimum, labels, width)
    # Adding 1 wraps IGNORE to 0, where it loses every maximum as it lost every minimum.
    highest = _square_extreme(np.maximum, labels + np.uint8(1), width)
    band = np.ones(labels.shape, bool)
    band[width:-width, width:-width] = lowest + np.uint8(1) != highest
    band &= labels != IGNORE
    return band


def _square_extreme(pick: np.ufunc, values: Labels, radius: int) -> Labels:
    """Reduce each whole square of side 2 * radius + 1, by spans that double."""
    side, span = 2 * radius + 1, 1
    while span < side:
        step = min(span, side - span)
        values = pick(values[step:], values[:-step])
        values = pick(values[:, step:], values[:, :-step])
        span += step
    return values
