"""Which devices and library run a model."""

import os
import platform
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Literal, Protocol, get_args

from gigaseg.core.errors import GigasegError
from gigaseg.core.spec import PredictionSpec
from gigaseg.runtimes.runtime import Runtime
from gigaseg.runtimes.several import SeveralRuntimes

if TYPE_CHECKING:
    from torch import nn

RuntimeName = Literal["auto", "float32", "pytorch", "pytorch-compiled"]
ALL_CARDS = "cuda:all"
NVIDIA_DRIVER_FILES = (
    "/dev/nvidiactl",
    "/usr/lib/wsl/lib/libcuda.so",
    "C:/Windows/System32/nvcuda.dll",
)
_OTHER_DRIVER_FILES = ("/dev/kfd", "/dev/dxg")


@dataclass(frozen=True)
class Choice:
    device: str = "auto"
    runtime: RuntimeName = "auto"
    worker_threads: int | None = None
    """A cluster worker's, each of which runs a block on one core."""

    def __post_init__(self) -> None:
        if self.runtime not in (known := get_args(RuntimeName)):
            raise GigasegError(
                f"There is no runtime {self.runtime!r}. Choose from {', '.join(known)}."
            )

    @property
    def is_cpu(self) -> bool:
        if self.device != "auto" or not _may_have_a_gpu():
            return self.device in ("auto", "cpu")

        from gigaseg.runtimes.torch_device import select_device

        return select_device("auto").type == "cpu"


class Loadable(Protocol):
    """A model that is described, and not yet on a device."""

    @property
    def spec(self) -> PredictionSpec: ...

    def open(self, choice: Choice) -> Runtime: ...

    def network(self) -> nn.Module: ...

    def portable(self) -> Loadable:
        """Return one that needs no file of this machine, to be pickled for a cluster's workers."""
        ...


def open_runtime(model: Loadable, choice: Choice) -> Runtime:
    devices = [name.strip() for name in choice.device.split(",")]
    if choice.device == ALL_CARDS:
        devices = [*filter(is_usable_card, cards())] or ["cuda"]
    runtimes = [model.open(replace(choice, device=device)) for device in devices]
    return runtimes[0] if len(runtimes) == 1 else SeveralRuntimes(runtimes)


def cards() -> list[str]:
    if not _may_have_a_gpu():
        return []

    from gigaseg.runtimes.torch_cuda import list_cuda_devices

    return list_cuda_devices()


def is_usable_card(name: str) -> bool:
    """This creates a CUDA context on the device."""
    from gigaseg.runtimes.torch_cuda import diagnose_cuda_device

    return diagnose_cuda_device(name) is None


def warn_of_unused_gpu(device: str, warn: Callable[[str], None]) -> None:
    """Explain why `auto` selects the CPU despite an NVIDIA GPU that the user has not hidden."""
    is_hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1")
    has_driver = any(map(os.path.exists, NVIDIA_DRIVER_FILES))
    if device == "auto" and has_driver and not is_hidden and Choice().is_cpu:
        from gigaseg.runtimes.torch_cuda import diagnose_cuda_device

        warn(f"The GPU is not used. {diagnose_cuda_device('cuda')}")


def _may_have_a_gpu() -> bool:
    """PyTorch takes seconds to import, so it is asked only where there may be one."""
    apple = (platform.system(), platform.machine()) == ("Darwin", "arm64")
    return apple or any(map(os.path.exists, NVIDIA_DRIVER_FILES + _OTHER_DRIVER_FILES))
