"""COCO's polygons and run-length masks, pixel for pixel as pycocotools draws them.

An image's objects wait as one packed array of int32, which is a tenth of their size as JSON values.
Each part is its kind, its length and its numbers. An OBJECT part opens each object.
"""

from __future__ import annotations

import array
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from sartorius_cassava_datasets.io.limits import MAX_PIXELS

Segmentation = Mapping[str, Any] | Sequence[Any]
"""Unchecked JSON: a mask's `size` and `counts`, a list of polygons, or one bare polygon."""

OBJECT, POLYGON, COUNTS = range(3)
MAX_COORDINATE = 100_000
_FINE = 5
"""COCO traces a polygon on a grid that is this many times finer than the pixels."""
_PIXELS_AT_ONCE = 1 << 22


def pack(
    packed: array.array[int], segmentation: Segmentation, category: int, is_crowd: bool
) -> None:
    """Appends an object. Raises a ValueError that holds a clause, and then appends nothing."""
    if isinstance(segmentation, Mapping):
        parts = [(COUNTS, _counts(segmentation))]
    else:
        parts = [(POLYGON, _corners(polygon)) for polygon in polygons_of(segmentation) if polygon]
    packed.extend((OBJECT, 2, category, is_crowd))
    for kind, numbers in parts:
        packed.extend((kind, len(numbers)))
        packed.frombytes(numbers.astype(np.int32).tobytes())


def polygons_of(segmentation: Sequence[Any]) -> Sequence[Sequence[float]]:
    """An object's polygons. Some writers give a single one without the list around it."""
    return segmentation if isinstance(segmentation[0], list) else [segmentation]


def _corners(polygon: Sequence[float]) -> np.ndarray:
    """A polygon's x and y in turn, on the fine grid."""
    numbers = np.array(polygon, np.float64)
    if numbers.ndim != 1 or len(numbers) % 2:
        raise ValueError("a polygon is not a flat list of x and y in turn")
    if not np.abs(numbers).max() <= MAX_COORDINATE:
        raise ValueError(f"a polygon has a coordinate that is not within {MAX_COORDINATE:,} of 0")
    return _FINE * numbers + 0.5


def _counts(mask: Mapping[str, Any]) -> np.ndarray:
    """The height, the width, and then the lengths of background and object in turn."""
    (height, width), counts = map(int, mask["size"]), mask["counts"]
    lengths = _decompress(counts) if isinstance(counts, str) else np.array(counts, np.int64)
    if lengths.sum() != height * width or lengths.min() < 0 or lengths.max() > MAX_PIXELS:
        raise ValueError(f"its counts do not add up to its size of {width} x {height} pixels")
    return np.concatenate([[height, width], lengths])


def _decompress(text: str) -> np.ndarray:
    """Signed numbers in 5-bit digits, lowest first. From the fourth on they are differences."""
    digits = np.frombuffer(text.encode(), np.uint8).astype(np.int64) - 48
    if not len(digits) or digits.min() < 0 or digits.max() > 63 or digits[-1] & 32:
        raise ValueError("its counts are not a valid compressed string")
    lasts = np.flatnonzero(digits < 32)
    widths = np.diff(lasts, prepend=-1)
    numbers = np.add.reduceat((digits & 31) << 5 * _steps(widths), lasts + 1 - widths)
    numbers -= (digits[lasts] >> 4) << 5 * widths
    numbers[1::2], numbers[2::2] = numbers[1::2].cumsum(), numbers[2::2].cumsum()
    return numbers


def unpack(packed: np.ndarray, size: tuple[int, int]) -> dict[str, np.ndarray]:
    """The objects' row-major `runs` and `run_count`, their `label` and `is_crowd`."""
    facts: list[np.ndarray] = []
    polygons, owners, spans = [], [], [np.zeros((0, 3), np.int64)]
    for kind, numbers in _parts(packed):
        if kind == OBJECT:
            facts.append(numbers)
        elif kind == POLYGON:
            polygons.append(numbers.reshape(-1, 2))
            owners.append(len(facts) - 1)
        elif tuple(numbers[:2]) != size:
            raise ValueError(
                f"an object's mask is {numbers[1]} wide and {numbers[0]} high, "
                f"and the image {size[1]} wide and {size[0]} high"
            )
        else:
            edges = numbers[2 : len(numbers) // 2 * 2].cumsum().reshape(-1, 2)
            spans.append(np.insert(edges, 0, len(facts) - 1, axis=1))
    if polygons:
        polygon, edges = _trace(polygons, size)
        spans.append(np.column_stack([np.array(owners)[polygon], edges]))
    runs, owner = _along_rows(np.concatenate(spans), size)
    label, is_crowd = np.array(facts, np.int32).reshape(-1, 2).T
    run_count = np.bincount(owner, minlength=len(facts)).astype(np.int32)
    return {"runs": runs, "run_count": run_count, "label": label, "is_crowd": is_crowd}


def _parts(packed: np.ndarray) -> Iterator[tuple[int, np.ndarray]]:
    place = 0
    while place < len(packed):
        kind, length = packed[place : place + 2].tolist()
        place += 2 + length
        yield kind, packed[place - length : place]


def _steps(counts: np.ndarray) -> np.ndarray:
    """0 to count - 1, for each count."""
    return np.arange(counts.sum()) - np.repeat(counts.cumsum() - counts, counts)


def _trace(polygons: list[np.ndarray], size: tuple[int, int]) -> tuple[np.ndarray, np.ndarray]:
    """Each span's polygon, and its start and end down the columns, counted from 0."""
    height, width = size
    corners = np.array([len(polygon) for polygon in polygons])
    start = np.concatenate(polygons).astype(np.int64)
    following = np.arange(1, len(start) + 1)
    following[corners.cumsum() - 1] -= corners
    end = start[following]
    # A side is walked upwards along its longer axis, and the other coordinate is rounded.
    extent = np.abs(end - start)
    steep = (extent[:, 0] < extent[:, 1])[:, None]
    start, end = np.where(steep, start[:, ::-1], start), np.where(steep, end[:, ::-1], end)
    backwards = (start[:, 0] > end[:, 0])[:, None]
    start, end = np.where(backwards, end, start), np.where(backwards, start, end)
    length = extent.max(axis=1)
    slope = (end[:, 1] - start[:, 1]) / np.maximum(length, 1)
    side, step = np.repeat(np.arange(len(start)), length + 1), _steps(length + 1)
    along = start[side, 0] + step
    across = (start[side, 1] + slope[side] * step + 0.5).astype(np.int64)
    x, y = np.where(steep[side, 0], [across, along], [along, across])
    # The mask switches on or off wherever a side crosses the middle of a column.
    moves = np.flatnonzero((x[1:] != x[:-1]) & (step[1:] > 0))
    column, offset = np.divmod(np.minimum(x[moves], x[moves + 1]), _FINE)
    crosses = (offset == _FINE // 2) & (column >= 0) & (column < width)
    moves, column = moves[crosses], column[crosses]
    row = np.ceil((np.minimum(y[moves], y[moves + 1]) + 0.5) / _FINE - 0.5).clip(0, height)
    polygon = np.repeat(np.arange(len(polygons)), corners)[side[moves]]
    stride = height * width + 1
    switches = np.sort(polygon * stride + column * height + row.astype(np.int64))
    return switches[::2] // stride, (switches % stride).reshape(-1, 2)


def _along_rows(spans: np.ndarray, size: tuple[int, int]) -> tuple[np.ndarray, np.ndarray]:
    """Joins (object, start, end) spans down the columns into row-major runs, and their objects."""
    height, width = size
    stride = height * width + 1  # The gap keeps a run from passing into the next object.
    spans = spans[np.argsort(spans[:, 0], kind="stable")]
    lengths = spans[:, 2] - spans[:, 1]
    # Whole objects, a few at a time: a large image's objects would fill the memory as pixels.
    batch = np.bincount(spans[:, 0], lengths).cumsum()[spans[:, 0]] // _PIXELS_AT_ONCE
    batches = []
    for part in np.split(np.arange(len(spans)), np.flatnonzero(np.diff(batch)) + 1):
        counts = lengths[part]
        column, row = np.divmod(np.repeat(spans[part, 1], counts) + _steps(counts), height)
        pixels = np.sort(np.repeat(spans[part, 0] * stride, counts) + row * width + column)
        firsts = pixels[np.diff(pixels, prepend=-2) > 1]
        lasts = pixels[np.diff(pixels, append=pixels[-1:] + 2) > 1]
        batches.append(np.column_stack([firsts // stride, firsts % stride + 1, lasts - firsts + 1]))
    runs = np.concatenate(batches)
    return runs[:, 1:].astype(np.int32), runs[:, 0]
