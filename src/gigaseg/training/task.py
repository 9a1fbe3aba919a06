"""What the step loop asks of the thing that it trains."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from torch import Tensor, nn

from gigaseg.training.team import Team


@dataclass(frozen=True)
class Part[Sample]:
    """This process's share of a micro-batch."""

    samples: list[Sample]
    weight: float
    """The whole micro-batch's share of the step."""
    is_filler: bool
    """It counts for nothing. Every process must take part in every exchange."""


class Validation(NamedTuple):
    score: float
    """Higher is better."""
    record: dict[str, Any]
    """For scores.json."""
    tolerance: float = 0.0
    """How far the last model's score may trail the best, for a gain that the score omits."""


class Task[Sample](Protocol):
    network: nn.Module
    metric: str
    """The score's key in the log."""
    phase_two: list[nn.Parameter]
    inherited: list[nn.Parameter]
    """Those that start trained, and so learn at the encoder's rate."""

    def read(self, step: int, done: float) -> list[Part[Sample]]:
        """Return a step's samples, which follow from the seed and the step. Any thread may ask."""
        ...

    def loss(self, part: Part[Sample], step: int, done: float) -> Tensor:
        """Return the loss of the whole micro-batch, with the gradient of this process's share."""
        ...

    def validate(self, first_step: int) -> Validation:
        """`first_step` is that of the run's first validation, which sizes the sample."""
        ...

    def adapt_to(self, record: dict[str, Any]) -> None:
        """Take the validation record of the best model so far, also when a run continues."""
        ...


def parts_of[Sample](
    count: int, micro_batch: int | None, team: Team, read: Callable[[int], Sample]
) -> list[Part[Sample]]:
    """Deal a step's samples out. Which they are does not depend on the number of processes."""
    size, parts = (micro_batch or count) * team.size, []
    for start in range(0, count, size):
        joint = range(start, min(start + size, count))
        own = team.share(joint)
        parts.append(Part([*map(read, own or [start])], len(joint) / count, is_filler=not own))
    return parts
