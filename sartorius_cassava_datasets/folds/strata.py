"""Turns several targets, or an image's objects, into labels that folds can spread evenly."""

from __future__ import annotations

import math
from collections.abc import Sequence

from sartorius_cassava_datasets.folds.stratified import area_classes, quantile_classes

Rows = Sequence[Sequence[float]]
"""Some numbers for each image."""

_FINE_TO_COARSE = 4


def labels_of_classes(rows: Rows) -> list[list[int]]:
    """A label for each class of each of several targets."""
    return _numbered([list(enumerate(row)) for row in rows])


def labels_of_values(rows: Rows, num_folds: int) -> list[list[int]]:
    """Labels for each value's quantile, and for its absence.

    Not every quantile of every value can be even. Coarser ones make the leftovers cancel out.
    """
    names: list[list[tuple[int, int, int]]] = [[] for _ in rows]
    for target, column in enumerate(zip(*rows, strict=True)):
        known = [value for value in column if not math.isnan(value)]
        quantiles = iter(quantile_classes(known, num_folds))
        for own, value in zip(names, column, strict=True):
            fine = -1 if math.isnan(value) else next(quantiles)
            own += [(target, 0, fine), (target, 1, fine // _FINE_TO_COARSE)]
    return _numbered(names)


def labels_of_objects(rows: Rows, num_folds: int) -> list[list[int]]:
    """A label for each object, for each class that an image has, and for how crowded it is."""
    crowding = area_classes([len(row) for row in rows], num_folds)
    return _numbered(
        [
            [(0, quantile), *((1, name) for name in set(row)), *((2, name) for name in row)]
            for row, quantile in zip(rows, crowding, strict=True)
        ]
    )


def _numbered(names: Sequence[Sequence[tuple[float, ...]]]) -> list[list[int]]:
    numbers = {name: n for n, name in enumerate(sorted({name for own in names for name in own}))}
    return [[numbers[name] for name in own] for own in names]
