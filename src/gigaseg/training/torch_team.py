"""A team over torch.distributed: NCCL for what lies on a GPU, and Gloo for the rest."""

import atexit
import os
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import Any

import torch
from timm.layers.norm_act import convert_sync_batchnorm
from torch import Tensor, distributed, nn

from gigaseg.core.errors import GigasegError
from gigaseg.runtimes.torch_cuda import diagnose_cuda_device, list_cuda_devices
from gigaseg.training.team import Team

PATIENCE = timedelta(hours=12)
"""The others wait while the leader surveys the data, or compiles the model."""
VALUES_AT_ONCE = 1 << 24


@contextmanager
def joined(device: str) -> Iterator[Team]:
    own, cards = int(os.environ.get("LOCAL_RANK", 0)), len(list_cuda_devices())
    # Only this process's own device is tested, as a test creates a CUDA context there.
    is_unusable = own < cards and device == "auto" and diagnose_cuda_device(f"cuda:{own}")
    if device in ("auto", "cuda") and cards and not is_unusable:
        if own >= cards:
            raise GigasegError(f"This machine has {cards} GPU(s). Pass that as --nproc-per-node.")
        torch.cuda.set_device(device := f"cuda:{own}")
    elif device in ("auto", "cpu"):
        device = "cpu"
    else:
        raise GigasegError(
            f"Under torchrun, --device is auto, cpu or cuda, not {device}. "
            "Choose cards with CUDA_VISIBLE_DEVICES."
        )
    # It stays until the process ends, since a second one could not meet at the same address.
    if not distributed.is_initialized():
        distributed.init_process_group("gloo" if device == "cpu" else "cpu:gloo,cuda:nccl")
        atexit.register(distributed.destroy_process_group)
    objects = distributed.new_group(backend="gloo", timeout=PATIENCE)
    try:
        yield TorchTeam(device, objects)
    finally:
        distributed.destroy_process_group(objects)


class TorchTeam(Team):
    def __init__(self, device: str, objects: Any) -> None:
        self.device, self._objects = device, objects
        self.rank, self.size = distributed.get_rank(), distributed.get_world_size()

    def led[Item](self, work: Callable[[], Item]) -> Item:
        sent: list[Any] = [None, None]
        if self.leads:
            try:
                sent[0] = work()
            except GigasegError as error:
                sent[1] = error
        distributed.broadcast_object_list(sent, 0, self._objects)
        result: Item = sent[0]
        if sent[1]:
            raise sent[1]
        return result

    def gathered[Item](self, item: Item) -> list[Item]:
        items = [item] * self.size
        distributed.all_gather_object(items, item, self._objects)
        return items

    def pool(self, own: Tensor) -> Tensor:
        # Every process then computes the same loss, so going backward needs no exchange.
        distributed.all_reduce(total := own.detach().clone())
        return total + (own - own.detach())

    def sum_gradients(self, network: nn.Module) -> None:
        """No branch depends on the data, so every process has gradients for the same weights."""
        gradients = (p.grad for p in network.parameters() if p.grad is not None)
        _in_bulk(distributed.all_reduce, gradients)

    def follow_leader(self, network: nn.Module) -> None:
        floats = (tensor for tensor in network.state_dict().values() if tensor.is_floating_point())
        _in_bulk(lambda values: distributed.broadcast(values, 0), floats)

    def with_shared_norms(self, network: nn.Module) -> None:
        if self.device != "cpu":
            convert_sync_batchnorm(network)  # type: ignore[no-untyped-call]


def _in_bulk(exchange: Callable[[Tensor], object], tensors: Iterable[Tensor]) -> None:
    buckets: list[list[Tensor]] = []
    room = 0
    for tensor in tensors:
        if room <= 0:
            buckets.append([])
            room = VALUES_AT_ONCE
        buckets[-1].append(tensor)
        room -= tensor.numel()
    for bucket in buckets:
        exchange(flat := torch.cat([tensor.flatten() for tensor in bucket]))
        for tensor, values in zip(bucket, flat.split([t.numel() for t in bucket]), strict=True):
            tensor.copy_(values.view(tensor.shape))
