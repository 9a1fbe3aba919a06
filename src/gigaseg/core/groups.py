"""Things that are linked, directly or by way of others."""

from collections import defaultdict
from collections.abc import Iterable


def connected(count: int, links: Iterable[tuple[int, int]]) -> list[list[int]]:
    """Group 0 to `count` - 1. Each group is sorted, and so are the groups."""
    leader = list(range(count))

    def find(index: int) -> int:
        while leader[index] != index:
            leader[index] = leader[leader[index]]
            index = leader[index]
        return index

    for one, other in links:
        leader[find(one)] = find(other)
    groups = defaultdict(list)
    for index in range(count):
        groups[find(index)].append(index)
    return list(groups.values())
