"""Activation checkpointing: a block keeps only its input, and runs again on the way back."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import partial

from torch import nn
from torch.utils.checkpoint import checkpoint

_ENDINGS = ("Block", "Bottleneck", "UperNet", "BoundaryAttention", "DetailPath", "FeatureFusion")
"""The names of blocks, in gigaseg and in timm's encoders."""


@contextmanager
def recomputing(network: nn.Module, is_enabled: bool = True) -> Iterator[None]:
    blocks = list(_blocks(network)) if is_enabled else []
    for block in blocks:
        contexts = partial(lambda own: (nullcontext(), _unmeasured(own)), block)
        block.forward = partial(checkpoint, block.forward, use_reentrant=False, context_fn=contexts)
    try:
        yield
    finally:
        for block in blocks:
            del block.forward


def _blocks(module: nn.Module) -> Iterator[nn.Module]:
    for child in module.children():
        yield from [child] if type(child).__name__.endswith(_ENDINGS) else _blocks(child)


@contextmanager
def _unmeasured(block: nn.Module) -> Iterator[None]:
    """The second pass must not count in the norms' running statistics."""
    kinds = nn.BatchNorm1d, nn.BatchNorm2d, nn.SyncBatchNorm
    norms = {norm: norm.momentum for norm in block.modules() if isinstance(norm, kinds)}
    for norm in norms:
        norm.momentum = 0.0
    try:
        yield
    finally:
        for norm, momentum in norms.items():
            norm.momentum = momentum
