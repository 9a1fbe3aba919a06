"""A network's weights on disk."""

import hashlib
from pathlib import Path

import safetensors
import safetensors.torch
import torch
from torch import Tensor, nn

from gigaseg.core.errors import GigasegError
from gigaseg.core.spec import SPEC_FILE, WEIGHTS_FILE, ModelSpec
from gigaseg.models.networks import build_network
from gigaseg.models.segmenter import Segmenter


def as_bytes(tensors: dict[str, Tensor], metadata: dict[str, str] | None = None) -> bytes:
    plain = {name: tensor.cpu().contiguous() for name, tensor in tensors.items()}
    return safetensors.torch.save(plain, metadata)


def weights_digest(network: nn.Module) -> str:
    digest = hashlib.sha256()
    for tensor in network.state_dict().values():
        digest.update(tensor.cpu().reshape(-1).view(torch.uint8).numpy().tobytes())
    return digest.hexdigest()


def read_tensors(path: Path) -> dict[str, Tensor]:
    """Read a safetensors file by content, because the library takes only UTF-8 paths."""
    return safetensors.torch.load(path.read_bytes())


def read_weights(folder: Path) -> dict[str, Tensor]:
    try:
        return read_tensors(folder / WEIGHTS_FILE)
    except (OSError, safetensors.SafetensorError) as error:
        raise _unfit(folder, error) from error


def load_network(folder: Path, spec: ModelSpec) -> Segmenter:
    network = build_network(spec.network, len(spec.classes), spec.bands)
    try:
        network.load_state_dict(read_weights(folder))
    except RuntimeError as error:
        raise _unfit(folder, error) from error
    return network.eval()


def _unfit(folder: Path, error: Exception) -> GigasegError:
    return GigasegError(
        f"{folder / WEIGHTS_FILE} does not hold the weights that {SPEC_FILE} describes "
        f"({str(error)[:300]}). Copy both files again from their run."
    )
