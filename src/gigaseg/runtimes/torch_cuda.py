"""Which CUDA devices PyTorch can use, and why it cannot use the others."""

import warnings
from functools import cache

import torch

_INSTALL_PAGE = "https://pytorch.org/get-started/locally/"


def list_cuda_devices() -> list[str]:
    """Return the visible devices. This creates no CUDA context, and so tests none of them."""
    with warnings.catch_warnings(action="ignore"):
        count = torch.cuda.device_count() if torch.cuda.is_available() else 0
    return [f"cuda:{index}" for index in range(count)]


@cache
def diagnose_cuda_device(name: str) -> str | None:
    """Run a kernel on the device `name`. Return None if that works, or the cause and the remedy."""
    version = f"PyTorch {torch.__version__}"
    if not torch.backends.cuda.is_built():
        return f"{version} is built without CUDA. Install a CUDA build from {_INSTALL_PAGE}"
    # PyTorch warns about the same causes, without a remedy.
    with warnings.catch_warnings(action="ignore"):
        try:
            torch.cuda.init()
        except RuntimeError as error:
            return (
                f"{version} cannot initialize CUDA {torch.version.cuda} ({_summarize(error)}). "
                f"Update the GPU driver, or install a build for an older CUDA from {_INSTALL_PAGE}"
            )
        try:
            run_test_kernel(name)
        except RuntimeError as error:
            if "out of memory" in str(error):
                return f"{name} has no free memory. Stop the programs that use it."
            major, minor = torch.cuda.get_device_capability(name)
            return (
                f"{name} ({torch.cuda.get_device_name(name)}, sm_{major}{minor}) cannot run a "
                f"kernel ({_summarize(error)}). {version} has kernels for "
                f"{', '.join(torch.cuda.get_arch_list())}. Install a build for this GPU from "
                f"{_INSTALL_PAGE}"
            )
    return None


def run_test_kernel(name: str) -> None:
    torch.ones(1, device=name).add_(1).item()


def _summarize(error: RuntimeError) -> str:
    return str(error).strip().partition("\n")[0].partition(". ")[0][:200]
