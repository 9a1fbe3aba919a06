"""Which token each pixel of an image is merged into."""

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from gigaseg.core.errors import GigasegError
from gigaseg.core.spec import PredictionSpec
from gigaseg.core.window import Window
from gigaseg.models.bpt.network import BPT
from gigaseg.raster.scale import working_scale
from gigaseg.raster.source import Source
from gigaseg.raster.surroundings import coarse_factor, read_surroundings
from gigaseg.runtimes.canvas import canvas_of
from gigaseg.runtimes.torch_inputs import context_input, network_input

TokenMap = NDArray[np.int32]


@torch.inference_mode()
def token_maps(
    network: nn.Module, spec: PredictionSpec, source: Source
) -> tuple[list[TokenMap], TokenMap | None]:
    """Return those of each level, and that of the far context."""
    if not isinstance(network, BPT):
        raise GigasegError(f"Only BPT merges tokens, and this is a {type(network).__name__}.")
    extent = source.extent
    patch = source.read(extent)
    canvas, size = canvas_of(patch, working_scale(source, spec), spec)

    def per_pixel(cells: Tensor, covered: Window) -> TokenMap:
        rows = (np.arange(extent.height) - covered.row) * cells.shape[0] // covered.height
        columns = (np.arange(extent.width) - covered.column) * cells.shape[1] // covered.width
        tokens: TokenMap = cells.int().numpy()[rows[:, None], columns]
        return tokens if patch.valid is None else np.where(patch.valid, tokens, -1)

    levels = network.token_maps(*network_input(patch, canvas, size, spec.normalisation))
    far = None
    if network.far_context is not None:
        factor = coarse_factor(source, spec)
        around = read_surroundings(source, extent, 1, factor)
        view, valid, *_ = context_input(around, canvas, size, spec.normalisation)
        cells = network.far_context.coarse.token_map(view, valid)[0]
        covered = Window(-round(around.row), -round(around.column), *view.shape[2:])
        far = per_pixel(cells, covered.enlarged(factor))
    return [per_pixel(level[0], canvas) for level in levels], far
