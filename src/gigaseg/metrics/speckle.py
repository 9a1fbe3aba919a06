"""How speckled a map is."""

import numpy as np

from gigaseg.core.classes import Labels


def count_isolated_pixels(labels: Labels) -> int:
    """Count the pixels of (height, width) whose label differs from all four neighbors."""
    differs_below = labels[:-1, 1:-1] != labels[1:, 1:-1]
    differs_right = labels[1:-1, :-1] != labels[1:-1, 1:]
    is_isolated = differs_below[:-1] & differs_below[1:]
    return int(np.count_nonzero(is_isolated & differs_right[:, :-1] & differs_right[:, 1:]))
