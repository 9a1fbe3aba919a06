"""A bounded sample of a patch's values."""

import math

import numpy as np
from numpy.typing import NDArray

from gigaseg.raster.source import Patch

Samples = NDArray[np.float64]
"""(bands, pixels), with NaN for a band's nodata."""
Ranges = tuple[tuple[float, float], ...]
MOST_VALUES = 1 << 15
USUAL_PERCENTILES = (0.5, 99.5)


def sample_of(patch: Patch, nodata: float | None, bands: int) -> Samples:
    count = patch.pixels[0].size if patch.valid is None else int(np.count_nonzero(patch.valid))
    step = math.ceil(math.sqrt(max(count * bands / MOST_VALUES, 1)))
    values = patch.pixels[:, ::step, ::step]
    if patch.valid is not None:
        values = values[:, patch.valid[::step, ::step]]
    values = values.reshape(len(values), -1)
    usable = np.isfinite(values) & (values != nodata)
    return np.broadcast_to(np.where(usable, values, np.nan), (bands, values.shape[1])).astype(float)


def ranges_of(samples: Samples) -> Ranges:
    """Return each band's usual values."""
    known = (band[~np.isnan(band)] for band in samples)
    ends = (np.percentile(band, USUAL_PERCENTILES) if band.size else (0, 0) for band in known)
    return tuple((float(low), float(high)) for low, high in ends)


def range_in_words(ends: tuple[float, float]) -> str:
    return " to ".join(f"{end:.0f}" if 100 <= abs(end) < 1e9 else f"{end:.3g}" for end in ends)
