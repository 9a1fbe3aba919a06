"""The largest images that gigaseg takes. docs/data.md lists them."""

from gigaseg.core.errors import PastLimit
from gigaseg.core.window import Window

LONGEST_SIDE = 4_000_000
MOST_PIXELS = 1 << 41
MOST_UNTILED_PIXELS = 1 << 34
MOST_BANDS = 1024


def check_size(name: object, extent: Window, bands: int, tiled: bool = True) -> None:
    size = f"{name} is {extent.width:,} x {extent.height:,} px"
    if max(extent.height, extent.width) > LONGEST_SIDE or extent.area > MOST_PIXELS:
        raise PastLimit(
            f"{size}; the limits are {LONGEST_SIDE:,} px a side and {MOST_PIXELS / 1e12:.1f} "
            "terapixels. Map it in parts."
        )
    if not tiled and extent.area > MOST_UNTILED_PIXELS:
        raise PastLimit(
            f"{size} and not tiled; the limit for that is {MOST_UNTILED_PIXELS / 1e9:.0f} "
            "gigapixels. Save it as a tiled GeoTIFF."
        )
    if bands > MOST_BANDS:
        raise PastLimit(
            f"{name} has {bands:,} bands; the limit is {MOST_BANDS:,}. Pick some with --bands."
        )
