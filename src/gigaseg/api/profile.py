"""gigaseg.profile"""

import os
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from gigaseg.api import PathLike
from gigaseg.core.choices import dotted, gather, resolve, shipped_recipes
from gigaseg.core.classes import MOST_CLASSES, ClassTable, LabelClass
from gigaseg.core.errors import GigasegError
from gigaseg.core.html_table import html_table
from gigaseg.core.presets import PRESETS
from gigaseg.core.recipe import Recipe
from gigaseg.core.spec import ModelSpec, Normalisation, model_folder
from gigaseg.core.threads import apply_threads_keyword
from gigaseg.core.window import Window
from gigaseg.inference.predictor import LARGEST_WHOLE_IMAGE
from gigaseg.raster.scale import Scale
from gigaseg.raster.source import Patch

DEFAULT_CLASSES = 19


@dataclass(frozen=True)
class Profile:
    parameters: int
    """Training-only heads included."""
    gmac: float
    peak_memory_mb: float
    """The weights, and the most that tensors hold at once while one image is labelled."""
    images_per_second: float
    device: str

    def _repr_html_(self) -> str:
        return html_table((), asdict(self).items())


@apply_threads_keyword
def profile(
    name: PathLike,
    *,
    size: int | tuple[int, int] = 512,
    num_classes: int | None = None,
    settings: Mapping[str, Any] | None = None,
    device: str = "auto",
    threads: int | None = None,
) -> Profile:
    """Measure a preset, a recipe or a run on one whole image of `size`, or (height, width)."""
    height, width = (size, size) if isinstance(size, int) else size
    if min(height, width) < 1 or height * width > LARGEST_WHOLE_IMAGE:
        raise GigasegError(
            f"The size is {width}x{height}; use 1 px to {LARGEST_WHOLE_IMAGE >> 20} Mpx."
        )
    spec = _spec(os.fspath(name), num_classes, settings or {})

    from gigaseg.models.networks import build_network
    from gigaseg.runtimes import torch_profile
    from gigaseg.runtimes.torch_device import Compute
    from gigaseg.runtimes.torch_runtime import TorchRuntime

    compute = Compute.pick(device)
    network = build_network(spec.network, len(spec.classes), spec.bands).eval()
    parameters, operations = torch_profile.count_operations(network, spec, height, width)
    runtime = TorchRuntime(network, spec, compute)
    noise = np.random.default_rng(0).integers(256, size=(spec.bands, height, width), dtype=np.uint8)

    def run() -> None:
        runtime.labels(Patch(noise, None), Window(0, 0, height, width), Scale(1, 1))

    with compute.use_threads():
        peak = torch_profile.peak_bytes(run, compute.device) + 4 * parameters
        seconds = torch_profile.median_seconds(run)
    return Profile(parameters, operations / 1e9, peak / 1e6, 1 / seconds, str(compute))


def _spec(name: str, classes: int | None, settings: Mapping[str, Any]) -> ModelSpec:
    bands, usual_classes = 3, DEFAULT_CLASSES
    if name not in PRESETS and (folder := model_folder(Path(name))):
        run = ModelSpec.read(folder)
        bands, usual_classes = run.bands, len(run.classes)
        shape = dotted({"architecture": run.architecture, "model": run.network.model_dump()})
        choices = gather(None, None, settings, {}, start=shape)
    elif name in shipped_recipes() or name.endswith(".toml"):
        choices = gather(None, name, settings, {})
    else:
        choices = gather(name, None, settings, {})
    shaping = {k: v for k, v in choices.items() if k == "architecture" or k.startswith("model.")}
    recipe = resolve(shaping | dotted(settings), Recipe)
    classes = usual_classes if classes is None else classes
    if not 2 <= classes <= MOST_CLASSES:
        raise GigasegError(f"The number of classes is {classes}; use 2 to {MOST_CLASSES}.")
    rows = tuple(LabelClass(name=str(i), value=i, color=0) for i in range(classes))
    return ModelSpec(
        architecture=recipe.architecture, network=recipe.model, classes=ClassTable(classes=rows),
        bands=bands, dtype="uint8", scale=1, window=1, halo=0,
        normalisation=Normalisation(mean=(128,) * bands, std=(64,) * bands),
    )  # fmt: skip
