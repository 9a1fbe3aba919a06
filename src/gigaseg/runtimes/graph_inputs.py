"""A patch as the named arrays that a compiled or exported graph takes. It needs no PyTorch."""

import numpy as np

from gigaseg.core.spec import ModelSpec
from gigaseg.core.window import Window
from gigaseg.raster.scale import Scale
from gigaseg.raster.source import Patch, Pixels
from gigaseg.raster.surroundings import Surroundings
from gigaseg.runtimes.canvas import as_seen, on_canvas

Inputs = dict[str, Pixels]


def graph_inputs(
    patch: Patch, scale: Scale, around: Surroundings | None, spec: ModelSpec
) -> tuple[Inputs, Window]:
    """Also return the canvas that the graph's scores cover."""
    pixels, valid, canvas = as_seen(patch, scale, spec)
    size = valid.shape[0], valid.shape[1]
    side = spec.network.size_multiple
    patches = valid.reshape(-1, side, size[1]).max(1).reshape(size[0] // side, -1, side).any(2)
    inputs = {"image": pixels[None], "valid": np.asarray(patches)[None, None]}
    if around:
        view, shown = on_canvas(around.patch, around.patch.extent, spec.normalisation)
        inputs |= {
            "view": view[None],
            "view_valid": shown[None, None].astype(bool),
            "corner": np.array([(around.row, around.column)], np.float32),
            "step": np.array([around.steps(canvas, size)], np.float32),
        }
    return inputs, canvas
