"""The processes that train together under torchrun. Alone, each of its steps does nothing."""

import os
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from torch import Tensor, nn


class Team:
    rank, size = 0, 1

    def __init__(self, device: str = "auto") -> None:
        self.device = device

    @property
    def leads(self) -> bool:
        """The leader alone writes, reports, and keeps the time."""
        return self.rank == 0

    def share[Item](self, items: Sequence[Item]) -> Sequence[Item]:
        return items[self.rank :: self.size]

    def led[Item](self, work: Callable[[], Item]) -> Item:
        """Only the leader works. All get its result, or its error."""
        return work()

    def gathered[Item](self, item: Item) -> list[Item]:
        return [item]

    def pool(self, own: Tensor) -> Tensor:
        """Return the sum over the processes, with the gradient of this one's part."""
        return own

    def sum_gradients(self, network: nn.Module) -> None: ...

    def follow_leader(self, network: nn.Module) -> None:
        """Take its weights and statistics."""

    def with_shared_norms(self, network: nn.Module) -> None:
        """On GPUs, make batch norms measure the batches of all processes."""


ALONE = Team()


def is_follower() -> bool:
    return _is_launched() and os.environ["RANK"] != "0"


@contextmanager
def joined_team(device: str) -> Iterator[Team]:
    """A process group that the caller has made is used, and left as it is."""
    if not _is_launched():
        yield Team(device)
        return

    from gigaseg.training.torch_team import joined

    with joined(device) as team:
        yield team


def _is_launched() -> bool:
    has_names = {"RANK", "WORLD_SIZE", "MASTER_ADDR"} <= os.environ.keys()
    return has_names and os.environ["WORLD_SIZE"] != "1"
