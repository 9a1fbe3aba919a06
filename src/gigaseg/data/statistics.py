"""Each band's mean, deviation and usual values, from a sample of windows."""

from collections.abc import Iterable

import numpy as np

from gigaseg.core.background import map_ahead
from gigaseg.core.spec import Normalisation
from gigaseg.core.window import Window
from gigaseg.raster.sampling import Ranges, Samples, ranges_of, sample_of
from gigaseg.raster.source import Source

TILES_FOR_STATISTICS = 64


def band_statistics(
    spots: Iterable[tuple[Source, Window]], bands: int
) -> tuple[Normalisation, Ranges]:
    def sample(spot: tuple[Source, Window]) -> Samples:
        source, window = spot
        return sample_of(source.read(window), source.nodata, bands)

    samples = np.hstack([*map_ahead(sample, spots, workers=2)])
    values = np.ma.masked_invalid(samples)
    mean, std = values.mean(1).filled(0), values.std(1).filled(0)
    return Normalisation(mean=tuple(mean), std=tuple(np.where(std > 0, std, 1))), ranges_of(samples)
