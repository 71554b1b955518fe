"""From matching pairs to groups."""

from __future__ import annotations

from collections.abc import Iterable


class Groups:
    """Disjoint sets of the numbers below `count`, each named by its smallest member."""

    def __init__(self, count: int) -> None:
        self._parent = list(range(count))

    def name(self, member: int) -> int:
        parent = self._parent
        while parent[member] != member:
            parent[member] = member = parent[parent[member]]
        return member

    def join(self, first: int, second: int) -> None:
        low, high = sorted((self.name(first), self.name(second)))
        self._parent[high] = low


def join_groups(count: int, pairs: Iterable[tuple[int, int]]) -> list[int]:
    """For each of `count` images, the smallest image that `pairs` link it to, however far."""
    groups = Groups(count)
    for first, second in pairs:
        groups.join(first, second)
    return [groups.name(member) for member in range(count)]
