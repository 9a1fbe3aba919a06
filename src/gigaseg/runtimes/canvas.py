"""A patch, padded to a size that a network takes."""

import numpy as np
from PIL import Image

from gigaseg.core.spec import Normalisation, PredictionSpec
from gigaseg.core.window import Window
from gigaseg.raster.scale import Scale
from gigaseg.raster.source import Patch, Pixels

Size = tuple[int, int]


def canvas_of(patch: Patch, scale: Scale, spec: PredictionSpec) -> tuple[Window, Size]:
    """Return the padded patch's extent, and the size at which the network sees it."""
    height, width = spec.padded(patch.extent.height * scale.down, patch.extent.width * scale.across)
    return Window(0, 0, *scale.covered_by(height, width)), (height, width)


def on_canvas(patch: Patch, canvas: Window, normalisation: Normalisation) -> tuple[Pixels, Pixels]:
    """Lay a patch in the top left of `canvas`. Return the pixels, and their validity as bytes.

    Invalid pixels and the rest of the canvas take the bands' means. Bytes stay bytes, which resize
    several times faster; other types become float32.
    """
    inside = patch.extent.slices
    valid = np.zeros((canvas.height, canvas.width), np.uint8)
    valid[inside] = 1 if patch.valid is None else patch.valid

    fill = np.array(normalisation.mean, np.float32)[:, None, None]
    if patch.pixels.dtype == np.uint8:
        fill = fill.round().astype(np.uint8)
    pixels = np.empty((len(fill), *valid.shape), fill.dtype)
    pixels[:, *inside] = patch.pixels
    if patch.valid is not None or patch.pixels.shape[1:] != valid.shape:
        np.copyto(pixels, fill, where=valid == 0)
    if patch.pixels.dtype.kind == "f":
        np.copyto(pixels, fill, where=~np.isfinite(pixels))
    return pixels, valid


def as_seen(patch: Patch, scale: Scale, spec: PredictionSpec) -> tuple[Pixels, Pixels, Window]:
    """Return the pixels and their validity at the network's size, and the canvas they cover."""
    canvas, size = canvas_of(patch, scale, spec)
    pixels, valid = on_canvas(patch, canvas, spec.normalisation)
    if valid.shape != size:
        # Pillow's is the filter that PyTorch's antialiased resizing copies.
        pixels = np.stack([_resized(band, size, Image.Resampling.BILINEAR) for band in pixels])
        valid = _resized(valid, size, Image.Resampling.NEAREST)
    return pixels, valid, canvas


def _resized(plane: Pixels, size: Size, method: Image.Resampling) -> Pixels:
    return np.asarray(Image.fromarray(plane).resize(size[::-1], method))
