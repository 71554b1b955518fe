"""From matching pairs to groups."""

from __future__ import annotations

import itertools
from collections.abc import Iterable

import numpy as np


def join_groups(count: int, pairs: Iterable[tuple[int, int]]) -> list[int]:
    """For each of `count` images, the smallest image that `pairs` link it to, however far."""
    first, second = np.fromiter(itertools.chain.from_iterable(pairs), np.int32).reshape(-1, 2).T
    if not len(first):
        return list(range(count))
    # Imported here, since that takes a fifth of a second.
    from scipy.sparse import coo_array, csgraph

    graph = coo_array((np.ones(len(first), bool), (first, second)), shape=(count, count))
    _, components = csgraph.connected_components(graph, directed=False)
    _, smallest = np.unique(components, return_index=True)
    return smallest[components].tolist()
