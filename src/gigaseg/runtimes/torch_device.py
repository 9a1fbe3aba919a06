"""Which device PyTorch computes on, in what precision, and with how many threads."""

import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Self

import torch
from torch import nn

from gigaseg.core.errors import GigasegError
from gigaseg.core.recipe import Precision
from gigaseg.core.threads import get_thread_count
from gigaseg.runtimes.torch_cuda import diagnose_cuda_device, list_cuda_devices

# Only CUDA's allocator raises torch.OutOfMemoryError. MPS, cuBLAS and the CPU raise RuntimeError.
_OUT_OF_MEMORY = re.compile("out of memory|ALLOC_FAILED|can't allocate memory|not enough memory")


@dataclass(frozen=True)
class Compute:
    device: torch.device
    bfloat16: bool
    float16: bool = False
    """Only in prediction, on cards that have no bfloat16."""
    processes: int = 1
    """How many such devices train together."""
    thread_count: int = field(default_factory=lambda: get_thread_count(torch.get_num_threads()))

    @classmethod
    def pick(cls, device: str = "auto", precision: Precision = "auto", processes: int = 1) -> Self:
        chosen = select_device(device)
        native = precision == "auto" and _has_bfloat16(chosen)
        return cls(chosen, native or precision == "bfloat16", processes=processes)

    @classmethod
    def for_prediction(cls, device: str = "auto", float32: bool = False) -> Self:
        picked = cls.pick(device, "float32" if float32 else "auto")
        is_cuda = picked.device.type == "cuda"
        has_half = is_cuda and torch.cuda.get_device_capability(picked.device)[0] >= 7
        return replace(picked, float16=has_half and not picked.bfloat16 and not float32)

    def __str__(self) -> str:
        lower = "bfloat16" if self.bfloat16 else "float16" if self.float16 else None
        where = self.device if self.processes == 1 else f"{self.processes} x {self.device.type}"
        return f"{where} in {lower or 'float32'}"

    @property
    def memory_format(self) -> torch.memory_format:
        """Channels-last is faster, but on MPS it gives batch norm wrong gradients."""
        return torch.contiguous_format if self.device.type == "mps" else torch.channels_last

    def autocast(self) -> torch.autocast:
        dtype = torch.float16 if self.float16 else torch.bfloat16
        return torch.autocast(self.device.type, dtype, enabled=self.bfloat16 or self.float16)

    def place(self, network: nn.Module) -> None:
        network.to(self.device, memory_format=self.memory_format)  # type: ignore[call-overload]

    @contextmanager
    def use_threads(self) -> Iterator[None]:
        """Run PyTorch's CPU operators on `thread_count` threads until the context ends."""
        previous_count = torch.get_num_threads()
        torch.set_num_threads(self.thread_count)
        try:
            yield
        finally:
            torch.set_num_threads(previous_count)

    @contextmanager
    def run_operators(self, activity: str, remedy: str) -> Iterator[None]:
        """Compute in the stated precision, and turn an out-of-memory error into one message."""
        is_cuda_float32 = self.device.type == "cuda" and not (self.bfloat16 or self.float16)
        try:
            with _TF32_SWITCH.disable(is_cuda_float32):
                yield
        except RuntimeError as error:
            if not is_out_of_memory(error):
                raise
            raise GigasegError(f"Out of memory on {self.device} {activity}. {remedy}") from error


class _TF32Switch:
    """From Ampere on, cuDNN rounds float32 to TF32. Its setting is shared by all threads."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._user_count = 0
        self._previous_precision = "tf32"

    @contextmanager
    def disable(self, is_needed: bool) -> Iterator[None]:
        if not is_needed:
            yield
            return
        convolution = torch.backends.cudnn.conv  # type: ignore[attr-defined]
        with self._lock:
            if not self._user_count:
                self._previous_precision = convolution.fp32_precision
                convolution.fp32_precision = "ieee"
            self._user_count += 1
        try:
            yield
        finally:
            with self._lock:
                self._user_count -= 1
                if not self._user_count:
                    convolution.fp32_precision = self._previous_precision


_TF32_SWITCH = _TF32Switch()


def is_out_of_memory(error: RuntimeError) -> bool:
    return isinstance(error, torch.OutOfMemoryError) or bool(_OUT_OF_MEMORY.search(str(error)))


def select_device(name: str) -> torch.device:
    """`auto` is the first of CUDA, MPS and the CPU that runs a kernel."""
    cuda_names = ["cuda", *devices] if (devices := list_cuda_devices()) else []
    other_names = ["mps", "cpu"] if torch.backends.mps.is_available() else ["cpu"]
    if name == "auto":
        usable = (device for device in cuda_names if not diagnose_cuda_device(device))
        return torch.device(next(usable, other_names[0]))
    needs_diagnosis = name in cuda_names or (name.startswith("cuda") and not cuda_names)
    if needs_diagnosis and (problem := diagnose_cuda_device(name)):
        raise GigasegError(f"The device {name!r} cannot be used. {problem}")
    if name not in (names := cuda_names + other_names):
        raise GigasegError(f"There is no device {name!r}. Choose from auto, {', '.join(names)}.")
    return torch.device(name)


def _has_bfloat16(device: torch.device) -> bool:
    """Emulated, it is slower than float32."""
    if device.type == "cuda":
        return torch.cuda.get_device_capability(device)[0] >= 8
    return device.type == "cpu" and bool(torch.cpu.get_capabilities().get("avx512_bf16"))
