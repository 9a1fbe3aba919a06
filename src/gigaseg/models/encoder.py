"""A hierarchical timm model as a pyramid of feature maps."""

from contextlib import suppress
from typing import Any

import timm
import torch
from torch import Tensor, nn

from gigaseg.core.errors import GigasegError
from gigaseg.core.hub import disable_hub_requests

FINEST_STRIDE = 4
_ADVICE = "Name a hierarchical timm model, such as resnet18.a1_in1k."


class Backbone(nn.Module):
    """Images to one map per stride. Its weights may come from a published model."""

    bands: int
    strides: list[int]
    widths: list[int]

    def published(self) -> dict[str, nn.Parameter]:
        """Return the parameters that a published model has weights for."""
        return dict(self.named_parameters())

    def parameters_up_to(self, stride: int) -> list[nn.Parameter]:
        """Return those of them that the map at `stride` depends on."""
        parameters = list(self.published().values())
        was_training = self.training
        probe = torch.zeros(1, self.bands, 64, 64, device=parameters[0].device)
        output = self.eval()(probe)[self.strides.index(stride)]
        self.train(was_training)
        gradients = torch.autograd.grad(output.sum(), parameters, allow_unused=True)
        return [
            p for p, gradient in zip(parameters, gradients, strict=True) if gradient is not None
        ]


def timm_model(name: str, pretrained: bool, **options: Any) -> Any:
    """The hub is asked only for weights that its local cache lacks."""
    _check_name(name)
    with suppress(Exception), disable_hub_requests():
        return timm.create_model(name, pretrained=pretrained, **options)
    try:
        return timm.create_model(name, pretrained=pretrained, **options)
    except Exception as error:
        # Hub clients raise many kinds of error, with no common root.
        raise GigasegError(
            f"Could not get the pretrained weights of {name!r} ({error}). Connect to the "
            "network once, copy the Hugging Face cache from a machine that has them, or start "
            "from random weights with --set pretrained=false."
        ) from error


class Encoder(Backbone):
    """Maps at strides 4, 8, ... up to `deepest_stride`. Deeper stages are not built.

    `name` is timm's. One such as `resnet18.a1_in1k@layer3.0` also ends a stage after that block.
    Commas part the blocks of several stages.
    """

    def __init__(self, name: str, bands: int, deepest_stride: int, pretrained: bool) -> None:
        super().__init__()
        self.bands = bands
        self.strides = [s for s in (FINEST_STRIDE, 8, 16, 32) if s <= deepest_stride]
        name, _, last_blocks = name.partition("@")
        stages = _stages_at(name, self.strides)
        body = timm_model(name, pretrained, features_only=True, out_indices=stages, in_chans=bands)
        self.body: nn.Module = body
        for block in filter(None, last_blocks.split(",")):
            _end_stage_at(body, block)
        self.widths = body.feature_info.channels()
        self.channels_last_output = getattr(self.body, "output_fmt", None) == "NHWC"

    def forward(self, images: Tensor) -> list[Tensor]:
        maps: list[Tensor] = self.body(images)
        return [m.permute(0, 3, 1, 2) for m in maps] if self.channels_last_output else maps


def _end_stage_at(body: Any, block: str) -> None:
    stage, _, index = block.rpartition(".")
    try:
        del body.get_submodule(stage)[int(index) + 1 :]
    except (AttributeError, TypeError, ValueError) as error:
        raise GigasegError(
            f"The encoder has no block {block!r}. After the @, name one such as layer3.0."
        ) from error


def _check_name(name: str) -> None:
    # A name with a source prefix would make timm fetch from the network when a model is loaded.
    if ":" in name or not timm.is_model(name):
        raise GigasegError(f"timm has no encoder named {name!r}. {_ADVICE}")


def _stages_at(name: str, strides: list[int]) -> list[int]:
    _check_name(name)
    try:
        with torch.device("meta"):
            outline: Any = timm.create_model(name, features_only=True)
        found = outline.feature_info.reduction()
    except RuntimeError as error:
        raise GigasegError(f"{name!r} cannot be an encoder ({error}). {_ADVICE}") from error
    if not set(strides) <= set(found):
        raise GigasegError(f"{name!r} has maps at strides {found}; expected {strides}. {_ADVICE}")
    return [found.index(stride) for stride in strides]
