"""Muon (Jordan et al. 2024): momentum, with each weight matrix's update made orthogonal.

PyTorch's own takes no convolutions, and always computes in bfloat16, which most CPUs emulate.
"""

from collections import defaultdict
from typing import Any

import torch
from torch import Tensor

MOMENTUM = 0.9
ADAM_LIKE_SIZE = 0.2
"""The root mean square of an update, so that a learning rate means what it does for AdamW."""
USUAL_SPREAD = 0.04
"""Published weights differ tenfold in size, and a norm follows them. So their steps scale too."""
NEWTON_SCHULZ = [(3.4445, -4.7750, 2.0315)] * 5


class Muon(torch.optim.Optimizer):
    """Each group says whether its weights start `trained`."""

    def __init__(self, groups: list[dict[str, Any]], dtype: torch.dtype) -> None:
        super().__init__(groups, {"lr": 0.0})
        self.dtype = dtype

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            alike = defaultdict(list)
            for parameter in group["params"]:
                if parameter.grad is not None:
                    alike[_as_matrix(parameter).shape].append(parameter)
            for shape, parameters in alike.items():
                updates = _orthogonal(torch.stack([*map(self._direction, parameters)]))
                size = group["lr"] * ADAM_LIKE_SIZE * max(shape) ** 0.5
                for parameter, update in zip(parameters, updates, strict=True):
                    parameter.mul_(1 - group["lr"] * group["weight_decay"])
                    rows = parameter.movedim(1, -1)
                    spread = parameter.std() / USUAL_SPREAD if group["trained"] else 1
                    rows.sub_(update.reshape(rows.shape).float() * (size * spread))

    def _direction(self, parameter: Tensor) -> Tensor:
        assert parameter.grad is not None
        state = self.state[parameter]
        if not state:
            state["momentum"] = torch.zeros_like(parameter)
        momentum = state["momentum"].lerp_(parameter.grad, 1 - MOMENTUM)
        return _as_matrix(parameter.grad.lerp(momentum, MOMENTUM)).to(self.dtype)


def _as_matrix(weight: Tensor) -> Tensor:
    return weight.movedim(1, -1).flatten(1)


def _orthogonal(matrices: Tensor) -> Tensor:
    is_tall = matrices.shape[1] > matrices.shape[2]
    x = matrices.mT if is_tall else matrices
    x = x / torch.linalg.matrix_norm(x, keepdim=True).clamp(min=1e-12)
    for a, b, c in NEWTON_SCHULZ:
        gram = x @ x.mT
        x = torch.baddbmm(x, torch.baddbmm(gram, gram, gram, beta=b, alpha=c), x, beta=a)
    return x.mT if is_tall else x
