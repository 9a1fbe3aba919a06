"""Raw pixels to a network's input. Training and prediction share this, so they cannot differ."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional as F

from gigaseg.core.spec import Normalisation
from gigaseg.core.window import Window
from gigaseg.models.segmenter import Context
from gigaseg.raster.source import Patch
from gigaseg.raster.surroundings import Surroundings
from gigaseg.runtimes.canvas import on_canvas

CPU = torch.device("cpu")
LARGEST_DEVIATION = 30.0
"""A stray fill value such as -9999 must not swamp the pixels around it."""


def network_input(
    patch: Patch,
    canvas: Window,
    size: tuple[int, int],
    normalisation: Normalisation,
    device: torch.device = CPU,
) -> tuple[Tensor, Tensor]:
    """Lay a patch on `canvas`, resize that to `size`, and normalise it.

    Returns the image (1, bands, *size) and its validity (1, 1, *size).
    """
    pixels, valid = on_canvas(patch, canvas, normalisation)
    image = torch.from_numpy(pixels)[None]
    if valid.shape != size:
        image = F.interpolate(image, size, mode="bilinear", antialias=True)
    shown = nearest(torch.from_numpy(valid), size)[None, None].bool()
    return normalised(uploaded(image, device), normalisation), uploaded(shown, device)


def normalised(image: Tensor, normalisation: Normalisation) -> Tensor:
    mean, std = (
        torch.tensor(values, device=image.device)[:, None, None]
        for values in (normalisation.mean, normalisation.std)
    )
    return (image.float() - mean).div_(std).clamp_(-LARGEST_DEVIATION, LARGEST_DEVIATION)


def uploaded(tensor: Tensor, device: torch.device) -> Tensor:
    """From pinned memory, a copy runs beside the card's other work."""
    if device.type == "cuda":
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


def context_input(
    around: Surroundings, canvas: Window, size: tuple[int, int], normalisation: Normalisation
) -> Context:
    """Go with the `network_input` of the same `canvas` and `size`."""
    whole = around.patch.extent
    view = network_input(around.patch, whole, (whole.height, whole.width), normalisation)
    step = around.steps(canvas, size)
    return Context(*view, torch.tensor([(around.row, around.column)]), torch.tensor([step]))


def joined(contexts: Sequence[Context], device: torch.device) -> Context:
    return Context(*(uploaded(torch.cat(part), device) for part in zip(*contexts, strict=True)))


def nearest(plane: Tensor, size: tuple[int, int]) -> Tensor:
    """Resize a (height, width) byte tensor by taking the pixel under each new centre."""
    if plane.shape == size:
        return plane
    return F.interpolate(plane[None, None], size, mode="nearest-exact")[0, 0]
