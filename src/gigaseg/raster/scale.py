"""The size at which a network sees an image."""

from typing import NamedTuple

from gigaseg.core.errors import GigasegError
from gigaseg.core.spec import PredictionSpec
from gigaseg.raster.ground import PixelSize
from gigaseg.raster.source import Source

SAME_SIZE = 0.03
"""Pixel sizes that differ by less are one: resampling would only blur."""
MOST_ENLARGED, MOST_SHRUNK = 16, 256


class Scale(NamedTuple):
    """The network's pixels per pixel of the image."""

    down: float
    across: float

    def times(self, factor: float) -> Scale:
        return Scale(self.down * factor, self.across * factor)

    def covered_by(self, height: float, width: float) -> tuple[int, int]:
        """Return the image's pixels under so many of the network's."""
        return max(round(height / self.down), 1), max(round(width / self.across), 1)


def working_scale(source: Source, spec: PredictionSpec) -> Scale:
    if spec.base_size:
        sides = sorted((source.extent.height, source.extent.width))
        fit = min(most / side for most, side in zip(sorted(spec.base_size), sides, strict=True))
        return Scale(fit, fit).times(spec.scale)
    return resampling(source, spec.pixel_size).times(spec.scale)


def resampling(source: Source, wanted: PixelSize | None) -> Scale:
    """Return what gives an image pixels of the `wanted` size, if both sizes are known."""
    if wanted is None or source.pixel_size is None:
        return Scale(1, 1)
    ratios = [has / wants for has, wants in zip(source.pixel_size, wanted, strict=True)]
    if max(ratios) > MOST_ENLARGED or min(ratios) < 1 / MOST_SHRUNK:
        raise GigasegError(
            f"{source.name} has pixels of {size_in_words(source.pixel_size)}, too far from the "
            f"model's {size_in_words(wanted)} to be resampled. If its georeference is wrong, pass "
            "--no-resample."
        )
    return Scale(*(1.0 if abs(ratio - 1) < SAME_SIZE else round(ratio, 6) for ratio in ratios))


def size_in_words(size: PixelSize) -> str:
    factor, unit = (1e6, "µm") if max(size) < 1e-3 else (1, "m")
    down, across = (f"{side * factor:.3g}" for side in size)
    return f"{down} {unit}" if down == across else f"{across} x {down} {unit}"
