"""BPT's merged tokens, drawn over an image at each level (the paper's Figure 3b)."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from PIL import Image, ImageDraw, ImageFont

from gigaseg.raster.source import Patch, Pixels
from gigaseg.report.colors import as_rgb

TokenMap = NDArray[np.int32]
PANEL, GAP, TEXT_ROW = 512, 10, 28
OUTLINE = (255, 235, 60)


def token_picture(patch: Patch, levels: Sequence[TokenMap], far: TokenMap | None) -> Image.Image:
    """Each map holds the token of each of the patch's pixels."""
    maps = {f"Level {n}" if n else "Patches": level for n, level in enumerate(levels)}
    maps |= {} if far is None else {"Far context": far}
    image = as_rgb(patch)
    size = tuple(max(side * PANEL // max(image.size), 1) for side in image.size)
    small = np.asarray(image.resize((size[0], size[1]), Image.Resampling.BOX))
    across = 2 if len(maps) == 4 else min(len(maps), 3)
    down = -(-len(maps) // across)
    width, height = max(size[0], PANEL // 3) + GAP, size[1] + TEXT_ROW
    sheet = Image.new("RGB", (across * width + GAP, down * height + GAP), "white")
    for index, (title, tokens) in enumerate(maps.items()):
        left, top = GAP + index % across * width, TEXT_ROW + index // across * height
        count = np.count_nonzero(np.unique(tokens) >= 0)
        text = f"{title}: {count:,} tokens"
        ImageDraw.Draw(sheet).text((left, top - 7), text, "black", ImageFont.load_default(15), "ls")
        sheet.paste(_outlined(small, tokens, size), (left, top))
    return sheet


def _outlined(rgb: Pixels, tokens: TokenMap, size: Sequence[int]) -> Image.Image:
    small = np.asarray(Image.fromarray(tokens).resize((size[0], size[1]), Image.Resampling.NEAREST))
    edge = np.zeros(small.shape, bool)
    edge[1:] |= small[1:] != small[:-1]
    edge[:, 1:] |= small[:, 1:] != small[:, :-1]
    # A shadow keeps the line in sight on sand or glass.
    shadow = np.roll(edge, (1, 1), (0, 1))[..., None]
    drawn = np.where(edge[..., None], OUTLINE, rgb * np.where(shadow, 0.45, 1))
    return Image.fromarray((drawn * (small >= 0)[..., None]).astype(np.uint8))
