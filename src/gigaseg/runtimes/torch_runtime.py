"""Running a network in PyTorch."""

from collections.abc import Iterator
from contextlib import AbstractContextManager
from functools import cached_property

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional as F

from gigaseg.core.classes import Labels
from gigaseg.core.errors import GigasegError
from gigaseg.core.spec import ModelSpec
from gigaseg.core.window import Window
from gigaseg.models.segmenter import Segmenter
from gigaseg.raster.scale import Scale
from gigaseg.raster.source import Patch
from gigaseg.raster.surroundings import Surroundings
from gigaseg.runtimes.canvas import Size, canvas_of
from gigaseg.runtimes.runtime import NOT_FINITE, Lanes, best_class
from gigaseg.runtimes.score_cells import Taps
from gigaseg.runtimes.torch_device import Compute
from gigaseg.runtimes.torch_folding import folded_copy
from gigaseg.runtimes.torch_inputs import context_input, joined, network_input
from gigaseg.runtimes.torch_lanes import PREDICTION_REMEDY, LaneScheduler
from gigaseg.runtimes.torch_model import weights_digest

SCORES_AT_ONCE = {"cpu": 1 << 21, "gpu": 1 << 25}
"""Full-resolution scores are made a strip at a time: on a CPU, a strip that fits its cache."""


class TorchRuntime:
    """Works on its own copy of the network, as it is now."""

    def __init__(
        self,
        network: Segmenter,
        spec: ModelSpec,
        compute: Compute,
        compiled: bool = False,
        worker_threads: int | None = None,
    ) -> None:
        self.spec, self.compute, self.description = spec, compute, f"PyTorch on {compute}"
        with compute.use_threads(), compute.run_operators("loading the model", PREDICTION_REMEDY):
            self.network = folded_copy(network, spec)
            compute.place(self.network)
        self._scheduler = LaneScheduler(compute, spec, worker_threads, self._predict_blank_window)
        self._features = self.network.features
        if compiled:
            self._features = torch.compile(self.network.features, dynamic=True)
            self.description += ", compiled"
        self._configuration = self.description

    @cached_property
    def fingerprint(self) -> str:
        return f"{self._configuration}, {weights_digest(self.network)}"

    def lanes(self) -> AbstractContextManager[Lanes]:
        return self._scheduler.open_lanes()

    def labels(
        self, patch: Patch, core: Window, scale: Scale, around: Surroundings | None = None
    ) -> Labels:
        labels = np.empty((core.height, core.width), np.uint8)
        with self._run_operators(patch):
            for strip, scores in self._scores(patch, core, scale, around):
                best = (
                    best_class(scores.numpy()) if scores.is_cpu else scores.argmax(0).byte().cpu()
                )
                labels[strip.relative_to(core).slices] = best
        return labels

    def probabilities(
        self, patch: Patch, core: Window, scale: Scale, around: Surroundings | None = None
    ) -> Iterator[tuple[Window, NDArray[np.float32]]]:
        with self._run_operators(patch):
            for strip, scores in self._scores(patch, core, scale, around):
                yield strip, scores.softmax(0).cpu().numpy()

    def _run_operators(self, patch: Patch) -> AbstractContextManager[None]:
        activity = f"predicting a window of {patch.extent.width}x{patch.extent.height} px"
        return self.compute.run_operators(activity, PREDICTION_REMEDY)

    def _predict_blank_window(self, size: Size) -> None:
        dtype = np.uint8 if self.spec.dtype == "uint8" else np.float32
        patch = Patch(np.zeros((self.spec.bands, *size), dtype), None)
        self.labels(patch, patch.extent, Scale(1, 1))

    @torch.inference_mode()
    def _scores(
        self, patch: Patch, core: Window, scale: Scale, around: Surroundings | None
    ) -> Iterator[tuple[Window, Tensor]]:
        canvas, (height, width) = canvas_of(patch, scale, self.spec)
        device = self.compute.device
        image, valid = network_input(
            patch, canvas, (height, width), self.spec.normalisation, device
        )
        context = around and context_input(around, canvas, (height, width), self.spec.normalisation)
        with self.compute.autocast():
            features = self._features(
                image.to(device, memory_format=self.compute.memory_format),
                valid.to(device),
                context and joined([context], device),
            )
        if not features.sum(dtype=torch.float32).isfinite():
            raise GigasegError(NOT_FINITE)

        at_once = SCORES_AT_ONCE["cpu" if device.type == "cpu" else "gpu"]
        rows = max(at_once // (len(self.spec.classes) * canvas.width), 8)
        score_rows = height // self.network.output_stride
        for strip in core.tiles(rows, core.width):
            yield strip, self._strip_scores(features, score_rows, canvas, strip)

    def _strip_scores(
        self, features: Tensor, score_rows: int, canvas: Window, strip: Window
    ) -> Tensor:
        """Return `strip` of the scores (classes, rows, columns), resized bilinearly to `canvas`."""
        above, below, share = map(
            torch.from_numpy, Taps.of(strip.slices[0], canvas.height, score_rows)
        )
        per_feature = score_rows // features.shape[2]
        first, last = max(int(above[0]) // per_feature - 1, 0), int(below[-1]) // per_feature + 1
        scores: Tensor = self.network.classifier(features[:, :, first : last + 1].float())
        skipped = first * per_feature
        if score_rows == canvas.height and scores.shape[3] == canvas.width:
            return scores[0, :, *strip.relative_to(Window(skipped, 0, 0, 0)).slices]
        wide = F.interpolate(scores, (scores.shape[2], canvas.width), mode="bilinear")
        wide = wide[0, :, :, strip.column : strip.right]
        upper, lower = (
            wide.index_select(1, (rows - skipped).to(wide.device)) for rows in (above, below)
        )
        return upper.lerp_(lower, share.to(wide.device)[:, None])
