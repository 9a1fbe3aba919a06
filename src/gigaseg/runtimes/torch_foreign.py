"""A user's own `nn.Module`."""

import copy
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from gigaseg.core.digests import compute_digest
from gigaseg.core.errors import GigasegError
from gigaseg.core.spec import ForeignSpec
from gigaseg.runtimes.canvas import Size
from gigaseg.runtimes.choice import Choice
from gigaseg.runtimes.foreign_runtime import ForeignRuntime
from gigaseg.runtimes.foreign_spec import PROBE, Facts, foreign_spec, noise
from gigaseg.runtimes.runtime import Lanes, Runtime
from gigaseg.runtimes.score_cells import Floats
from gigaseg.runtimes.torch_device import Compute
from gigaseg.runtimes.torch_folding import with_norms_folded
from gigaseg.runtimes.torch_lanes import PREDICTION_REMEDY, LaneScheduler
from gigaseg.runtimes.torch_model import weights_digest

MOST_ROUNDING = 0.05
"""The mean error that half precision may bring, as a share of the scores' spread."""


@dataclass(frozen=True)
class TorchModule:
    module: nn.Module
    """Its own copy."""
    spec: ForeignSpec

    @classmethod
    def of(cls, module: nn.Module, name: str, facts: Facts) -> Self:
        if not isinstance(module, nn.Module):
            raise GigasegError(f"{name} is no model. Expected a path or a torch.nn.Module.")
        own = copy.deepcopy(module).cpu().float().eval()
        first = next((m for m in own.modules() if isinstance(m, nn.Conv2d)), None)
        facts = facts.over(Facts(bands=first.in_channels if first else None))
        compute = Compute.pick("cpu", "float32")
        with compute.use_threads():
            return cls(own, foreign_spec(_Forward(own, compute), name, facts))

    def open(self, choice: Choice) -> Runtime:
        compute = Compute.for_prediction(choice.device, choice.runtime == "float32")
        exact = replace(compute, bfloat16=False, float16=False)
        with compute.run_operators("loading the model", PREDICTION_REMEDY):
            module = copy.deepcopy(self.module).to(compute.device)
        forward = _Forward(module, exact, choice.worker_threads)
        with compute.use_threads(), suppress(RuntimeError):
            forward = _sped_up(
                forward, compute, noise(self.spec.bands, self.spec.padded(PROBE[0], PROBE[0]))
            )
        if choice.runtime == "pytorch-compiled":
            forward.module.compile(dynamic=True)
            forward.description += ", compiled"
        return ForeignRuntime(forward, self.spec)

    def network(self) -> nn.Module:
        return copy.deepcopy(self.module)

    def portable(self) -> Self:
        return self


class _Forward:
    def __init__(
        self,
        module: nn.Module,
        compute: Compute,
        worker_threads: int | None = None,
        layout: torch.memory_format = torch.contiguous_format,
    ) -> None:
        self.module, self.compute, self.layout = module, compute, layout
        self.worker_threads = worker_threads
        self._scheduler: LaneScheduler | None = None
        self.description = f"PyTorch on {compute}"

    @cached_property
    def digest(self) -> str:
        return compute_digest([weights_digest(self.module), str(self.module)])

    def lanes(self, spec: ForeignSpec) -> AbstractContextManager[Lanes]:
        def predict_blank_window(size: Size) -> None:
            with self.scores(np.zeros((spec.bands, *spec.padded(*size)), np.float32)):
                pass

        if self._scheduler is None:
            self._scheduler = LaneScheduler(
                self.compute, spec, self.worker_threads, predict_blank_window
            )
        return self._scheduler.open_lanes()

    @contextmanager
    def scores(self, image: Floats) -> Iterator[Floats]:
        compute = self.compute
        activity = f"predicting a window of {image.shape[2]}x{image.shape[1]} px"
        remedy = "Stop other programs that use the device, or pass a smaller --window."
        with compute.run_operators(activity, remedy), torch.inference_mode(), compute.autocast():
            batch = torch.from_numpy(image)[None].to(compute.device, memory_format=self.layout)
            found = _scores_in(self.module(batch))
        kind = torch.float32 if found.is_floating_point() else found.dtype
        yield found.to("cpu", kind, memory_format=torch.contiguous_format).numpy()


def _sped_up(plain: _Forward, compute: Compute, image: Floats) -> _Forward:
    """Fold norms, and take channels-last and half precision, if that keeps the scores."""
    batch = torch.from_numpy(image)[None].to(compute.device)
    module = with_norms_folded(plain.module, lambda own: _scores_in(own(batch)))
    compute.place(module)
    for layer in module.modules() if compute.bfloat16 or compute.float16 else ():
        # Autocast would convert these again for every window.
        if isinstance(layer, nn.Conv2d | nn.Linear):
            layer.to(compute.autocast().fast_dtype)
    fast = _Forward(module, compute, plain.worker_threads, compute.memory_format)
    with plain.scores(image) as wanted, fast.scores(image) as found:
        return fast if np.abs(found - wanted).mean() <= MOST_ROUNDING * wanted.std() else plain


def _scores_in(output: Any) -> Tensor:
    """Libraries wrap them, and put their auxiliary outputs after them."""
    if isinstance(output, Mapping) and "masks_queries_logits" in output:
        # MaskFormer's kind. The last class of a query is "nothing".
        classes = output["class_queries_logits"].float().softmax(-1)[..., :-1]
        masks = output["masks_queries_logits"].float().sigmoid()
        return torch.einsum("bqc,bqhw->bchw", classes, masks).float().clamp(min=1e-12).log()
    if isinstance(output, Mapping):
        return _scores_in(output["logits"] if "logits" in output else next(iter(output.values())))
    return output if isinstance(output, Tensor) else _scores_in(output[0])
