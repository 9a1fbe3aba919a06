"""Boundary-aware Attention (BA), section 3.4."""

from torch import Tensor, nn

from gigaseg.models.layers import zero_started


class BoundaryAttention(nn.Module):
    """Eq. 12's gate, times its input."""

    def __init__(self, width: int, ratio: int) -> None:
        super().__init__()
        narrow = max(width // ratio, 1)
        self.squeeze = nn.Conv2d(width, narrow, 1)
        self.local = nn.Conv2d(narrow, narrow, 7, padding=3)
        self.restore = zero_started(nn.Conv2d(narrow, width, 1))

    def forward(self, features: Tensor) -> Tensor:
        gate: Tensor = self.restore(nn.functional.gelu(self.local(self.squeeze(features))))
        # Doubled, a fresh gate is exactly 1, so phase two starts from phase one's output.
        return features * (2 * gate.sigmoid())
