"""What a run's report shows of the model that was kept."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from gigaseg.core.spec import ModelSpec
from gigaseg.core.window import Window
from gigaseg.data.scene import Scene
from gigaseg.inference.predictor import Predictor
from gigaseg.models.bpt.network import BPT
from gigaseg.raster.reduction import read_reduced, view_of
from gigaseg.raster.source import ArraySource
from gigaseg.report.run_report import Crop, Findings
from gigaseg.report.token_picture import token_picture
from gigaseg.runtimes.torch_device import Compute
from gigaseg.runtimes.torch_model import load_network
from gigaseg.runtimes.torch_runtime import TorchRuntime
from gigaseg.runtimes.torch_tokens import token_maps
from gigaseg.training.validation import CROP

TOKEN_SIDE = 512


def findings(
    folder: Path, spec: ModelSpec, val: Sequence[Scene], record: dict[str, Any], compute: Compute
) -> Findings:
    network = load_network(folder, spec)
    predictor = Predictor(
        TorchRuntime(network, spec, compute), spec.tested(scales=(1,), flip=False)
    )
    places = [_place(val, m["image"], Window(*m["window"])) for m in record["worst"]]
    worst = [
        _crop(predictor, scene, _around(scene, window, spec, CROP)) for scene, window in places
    ]
    scene, window = places[0] if places else (val[0], val[0].area)
    tokens = None
    if isinstance(network, BPT):
        tokens = _tokens(network, spec, scene, _around(scene, window, spec, TOKEN_SIDE))
    return Findings(spec.classes, spec.ranges, worst, tokens)


def _place(val: Sequence[Scene], image: str, window: Window) -> tuple[Scene, Window]:
    named = (scene for scene in val if scene.name.as_posix() == image)
    return next(scene for scene in named if window.clipped_to(scene.area).area), window


def _around(scene: Scene, window: Window, spec: ModelSpec, side: int) -> Window:
    """Return `side` of the network's pixels each way, on the grid that the blocks are read on."""
    reduction, scale = view_of(scene.image, spec)
    area, cells = (part.relative_to(scene.area).reduced(reduction) for part in (scene.area, window))
    middle = cells.row + cells.height // 2, cells.column + cells.width // 2
    grown = area.around(*middle, *scale.covered_by(side, side)).enlarged(reduction)
    return grown.moved(scene.area.row, scene.area.column).clipped_to(scene.area)


def _crop(predictor: Predictor, scene: Scene, window: Window) -> Crop:
    """It is predicted in the block that it lies in, so that it looks as in a map."""
    reduction = view_of(scene.image, predictor.spec).reduction
    patch, truth = scene.read(window, reduction)
    prediction = np.empty_like(truth)
    blocks = predictor.blocks(scene.image, scene.area, window)
    for core, planes in predictor.planes(scene.image, blocks):
        if (part := core.clipped_to(window)).area:
            labels = planes[0][part.relative_to(core).slices][::reduction, ::reduction]
            prediction[part.relative_to(window).reduced(reduction).slices] = labels
    return Crop(scene.name.as_posix(), window, patch, truth, prediction)


def _tokens(network: BPT, spec: ModelSpec, scene: Scene, window: Window) -> Image.Image:
    reduction, scale = view_of(scene.image, spec)
    patch = read_reduced(scene.image, window, reduction)
    gaps = np.broadcast_to(False if patch.valid is None else ~patch.valid, patch.pixels.shape)
    source = ArraySource(np.ma.array(patch.pixels, mask=gaps).transpose(1, 2, 0))
    seen = spec.model_copy(update={"scale": min(scale), "base_size": None})
    # The far context's tokens are each larger than this picture.
    return token_picture(patch, token_maps(network, seen, source)[0], None)
