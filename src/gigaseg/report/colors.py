"""Pixels and labels as pictures."""

import base64
import io

import numpy as np
from PIL import Image

from gigaseg.core.classes import IGNORE, ClassTable, Labels
from gigaseg.raster.sampling import Ranges, ranges_of, sample_of
from gigaseg.raster.source import Patch

BACKDROP = (238, 240, 243)
WRONG = (255, 32, 64)


def as_rgb(patch: Patch, ranges: Ranges = ()) -> Image.Image:
    """Show the first three bands. Types other than bytes are stretched over their `ranges`."""
    bands = [0, 1, 2] if len(patch.pixels) >= 3 else [0, 0, 0]
    planes = [patch.pixels[band] for band in bands]
    if patch.pixels.dtype != np.uint8:
        ranges = ranges or ranges_of(sample_of(patch, None, len(patch.pixels)))
        for index, (low, high) in enumerate(ranges[band] for band in bands):
            shares = (planes[index].astype(np.float32) - low) / max(high - low, 1e-30)
            planes[index] = (255 * np.nan_to_num(shares).clip(0, 1)).astype(np.uint8)
    picture = Image.merge("RGB", [Image.fromarray(plane) for plane in planes])
    if patch.valid is not None:
        picture.paste(BACKDROP, mask=Image.fromarray(~patch.valid))
    return picture


def class_palette(classes: ClassTable) -> bytes:
    """RGBA for each label. The background, like what has no label, lets the image through."""
    palette = np.zeros((IGNORE + 1, 4), np.uint8)
    for index, row in enumerate(classes.classes):
        palette[index] = *row.rgb, 255 * (index != classes.background)
    return palette.tobytes()


ERROR_PALETTE = bytes([*WRONG, 255] + [0] * 4 * IGNORE)


def errors_of(truth: Labels, prediction: Labels) -> Labels:
    """Labels for ERROR_PALETTE."""
    return np.asarray(((truth == prediction) | (truth == IGNORE)).view(np.uint8) * np.uint8(IGNORE))


def as_palette_picture(labels: Labels, palette: bytes) -> Image.Image:
    picture = Image.fromarray(labels)
    picture.putpalette(palette, "RGBA")
    return picture


def as_png(picture: Image.Image) -> bytes:
    picture.save(stream := io.BytesIO(), "PNG", compress_level=3)
    return stream.getvalue()


def data_url(picture: Image.Image) -> str:
    """Photos go as JPEG, and labels without loss."""
    kind = "jpeg" if picture.mode == "RGB" else "png"
    picture.save(stream := io.BytesIO(), kind, quality=88)
    return f"data:image/{kind};base64,{base64.b64encode(stream.getvalue()).decode()}"
