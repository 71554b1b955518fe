"""From matching pairs to groups."""

from __future__ import annotations

from collections.abc import Iterable


def join_groups(count: int, pairs: Iterable[tuple[int, int]]) -> list[int]:
    """For each of `count` images, the smallest image that `pairs` link it to, however far."""
    parent = list(range(count))

    def root(image: int) -> int:
        while parent[image] != image:
            parent[image] = parent[parent[image]]
            image = parent[image]
        return image

    for first, second in pairs:
        low, high = sorted((root(first), root(second)))
        parent[high] = low
    return [root(image) for image in range(count)]
