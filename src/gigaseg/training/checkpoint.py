"""All that a run needs to go on as if it had never stopped. No pickle is used."""

import dataclasses
import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
from torch import nn

from gigaseg.core.errors import GigasegError
from gigaseg.core.outputs import write_whole
from gigaseg.runtimes.torch_device import is_out_of_memory
from gigaseg.runtimes.torch_model import as_bytes
from gigaseg.training.optimiser import Optimiser


@dataclass
class Standing:
    """How far a run has come."""

    step: int = 0
    done: float = 0.0
    seconds: float = 0.0
    set_aside: float = 0.0
    recent_loss: float = 0.0
    log_length: int = 0
    first_validated: int | None = None
    """The step that sized the validation sample."""
    kept_score: float = 0.0
    kept: dict[str, Any] | None = None
    """The record of the model that is kept."""


def save_checkpoint(
    path: Path, network: nn.Module, optimiser: Optimiser, standing: Standing
) -> None:
    tensors = {f"network/{name}": tensor for name, tensor in network.state_dict().items()}
    for name, parameter in network.named_parameters():
        tensors |= {f"{key}/{name}": t for key, t in optimiser.state.get(parameter, {}).items()}
    write_whole(path, as_bytes(tensors, {"standing": json.dumps(dataclasses.asdict(standing))}))


def load_checkpoint(path: Path, network: nn.Module, optimiser: Optimiser) -> Standing:
    if not path.exists():
        return Standing()
    parameters, weights = dict(network.named_parameters()), {}
    try:
        content = path.read_bytes()
        for key, tensor in safetensors.torch.load(content).items():
            kind, _, name = key.partition("/")
            if kind == "network":
                weights[name] = tensor
                continue
            parameter = parameters[name]
            # The fused optimiser needs its moments laid out as their parameter is.
            like = tensor.to(parameter.device) if kind == "step" else parameter
            optimiser.state[parameter][kind] = torch.empty_like(like).copy_(tensor)
        network.load_state_dict(weights)
        # The library gives metadata only for a UTF-8 path. The header follows its 8-byte length.
        header = json.loads(content[8 : 8 + int.from_bytes(content[:8], "little")])
        return Standing(**json.loads(header["__metadata__"]["standing"]))
    except (safetensors.SafetensorError, RuntimeError, LookupError, TypeError) as error:
        if isinstance(error, RuntimeError) and is_out_of_memory(error):
            raise
        raise GigasegError(
            f"{path} is damaged ({str(error)[:200]}). Delete it to start the run again."
        ) from error
