"""Folding batch norms into the convolutions before them, which saves a pass over every map."""

import copy
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_eval

from gigaseg.core.spec import ModelSpec
from gigaseg.models.segmenter import Segmenter


def folded_copy(network: Segmenter, spec: ModelSpec) -> Segmenter:
    """Return a copy for prediction. A small input shows what feeds what."""
    side, device = 2 * spec.network.size_multiple, next(network.parameters()).device
    probe = (
        torch.arange(spec.bands * side**2, device=device).sin().reshape(1, spec.bands, side, side)
    )
    return with_norms_folded(network, lambda own: own.features(probe))


@torch.no_grad()
def with_norms_folded[Network: nn.Module](
    network: Network, run: Callable[[Network], Tensor]
) -> Network:
    folded = copy.deepcopy(network).eval()
    expected, pairs = _run_and_find_pairs(folded, run)
    modules: dict[str, Any] = dict(folded.named_modules())
    for conv, norm in dict(pairs).items():
        folded.set_submodule(conv, fuse_conv_bn_eval(modules[conv], modules[norm]))
        folded.set_submodule(norm, nn.Identity())
    # Some encoders use a convolution's output twice, and folding would change them.
    if (run(folded) - expected).abs().max() <= 1e-3 * expected.abs().max():
        return folded
    return copy.deepcopy(network).eval()


def _run_and_find_pairs[Network: nn.Module](
    network: Network, run: Callable[[Network], Tensor]
) -> tuple[Tensor, list[tuple[str, str]]]:
    names = {module: name for name, module in network.named_modules()}
    made_by: dict[Tensor, str] = {}
    pairs = []

    def record(module: nn.Module, inputs: tuple[Tensor, ...], output: Tensor) -> None:
        if type(module) is nn.Conv2d:
            made_by[output] = names[module]
        elif inputs[0] in made_by and module.running_mean is not None:
            pairs.append((made_by[inputs[0]], names[module]))

    plain = (
        module for module in names if type(module) in (nn.Conv2d, nn.BatchNorm2d, nn.SyncBatchNorm)
    )
    hooks = [module.register_forward_hook(record) for module in plain]
    output = run(network)
    for hook in hooks:
        hook.remove()
    return output, pairs
