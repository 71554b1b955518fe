"""Run-length masks as Kaggle writes them.

Runs are an array of (start, length) rows: int32, or int64 where they reach past that. Starts count
from 1. `order` says how pixels are numbered: "C" along the rows, "F" down the columns.
"""

from __future__ import annotations

import re
from collections.abc import Iterable, Sequence
from typing import Literal

import numpy as np

Order = Literal["C", "F"]
NO_RUNS = np.zeros((0, 2), np.int32)
MOST_PIXELS = 2**50
"""The pixel count to check runs against while their image's is not known."""

_PART = 1 << 16
_PLAIN = b"0123456789 "
_WHOLE_NUMBER = re.compile(r"[+-]?[0-9]+(\.0*)?")


def parse(text: str, pixel_count: int) -> np.ndarray:
    """Reads "start length start length ..." into sorted runs that share no pixel.

    Raises:
        ValueError: The runs are odd, not positive, or reach past `pixel_count`.
    """
    return checked(numbers_in(text), pixel_count)


def checked(values: np.ndarray, pixel_count: int) -> np.ndarray:
    """Like `parse`, for runs that are numbers already."""
    numbers = np.asarray(values, np.int64).ravel()
    if len(numbers) % 2:
        raise ValueError(f"the runs hold an odd count of numbers ({len(numbers)})")
    runs = numbers.reshape(-1, 2)
    if not len(runs):
        return runs.astype(np.int32)
    if numbers.min() < 1:
        start, length = runs[(runs < 1).any(axis=1)][0]
        raise ValueError(f"the run '{start} {length}' is zero or negative; both count from 1")
    # Clipped first, so that an absurd number cannot overflow the sum.
    ends = np.minimum(runs, pixel_count + 1).sum(axis=1)
    if ends.max() > pixel_count + 1:
        start, length = runs[ends > pixel_count + 1][0]
        raise ValueError(
            f"the run '{start} {length}' is out of range: the image has {pixel_count} pixels"
        )
    if (runs[1:, 0] < ends[:-1]).any():
        runs = _merged(runs)
    return _narrowed(runs)


def _narrowed(runs: np.ndarray) -> np.ndarray:
    """Sorted runs in int32, if that holds their last end."""
    return runs.astype(np.int64 if len(runs) and runs[-1].sum() >= 2**31 else np.int32)


def parse_clean(texts: Sequence[str], pixel_count: int) -> tuple[np.ndarray, np.ndarray] | None:
    """Reads many masks at once, as their joined runs and the number of runs in each.

    This is ten times quicker than `parse` for an image's cells. It gives None if any text is
    unusual or wrong, and `parse` must then be asked about each.
    """
    data = " ".join(texts).encode()
    if data.translate(None, _PLAIN) or not data.strip():
        return None
    numbers = np.fromstring(data, dtype=np.int64, sep=" ")
    counts = np.array([text.count(" ") + 1 for text in texts])
    if counts.sum() != len(numbers) or (counts % 2).any():
        return None
    if numbers.min() < 1 or numbers.max() > pixel_count:
        return None
    runs = numbers.reshape(-1, 2)
    ends = runs.sum(axis=1)
    goes_back = runs[1:, 0] < ends[:-1]
    goes_back[np.cumsum(counts // 2)[:-1] - 1] = False
    if goes_back.any() or ends.max() > pixel_count + 1:
        return None
    return runs.astype(np.int32), (counts // 2).astype(np.int32)


def numbers_in(text: str) -> np.ndarray:
    """A cell's whole numbers, as int64."""
    data = text.strip().encode()
    if data and not data.translate(None, _PLAIN):
        return np.fromstring(data, dtype=np.int64, sep=" ")
    words = text.split()
    for word in words:
        if not _WHOLE_NUMBER.fullmatch(word) or len(word) > 18:
            raise ValueError(f"the runs hold {word[:30]!r}, which is not a whole number of pixels")
    return np.array([int(word.partition(".")[0]) for word in words], dtype=np.int64)


def _merged(runs: np.ndarray) -> np.ndarray:
    """Sorts runs and joins those that overlap."""
    runs = runs[np.argsort(runs[:, 0], kind="stable")]
    starts = runs[:, 0]
    reach = np.maximum.accumulate(runs.sum(axis=1))
    opens = np.flatnonzero(np.append(True, starts[1:] >= reach[:-1]))
    closes = np.append(opens[1:], len(runs)) - 1
    return np.stack([starts[opens], reach[closes] - starts[opens]], axis=1)


def to_text(runs: np.ndarray) -> str:
    """Writes runs as a submission holds them."""
    numbers = runs.ravel()  # In parts, since Python's numbers take ten times the memory.
    parts = (numbers[start : start + _PART].tolist() for start in range(0, len(numbers), _PART))
    return " ".join(" ".join(map(str, part)) for part in parts)


def pixel_indices(runs: np.ndarray) -> np.ndarray:
    """Lists the pixels that the runs cover, counted from 0, run after run."""
    lengths = runs[:, 1].astype(np.int64)
    before = np.cumsum(lengths) - lengths
    return np.repeat(runs[:, 0] - 1 - before, lengths) + np.arange(lengths.sum())


def area(runs: np.ndarray) -> int:
    return int(runs[:, 1].sum(dtype=np.int64))


def edges(runs: np.ndarray) -> np.ndarray:
    """Each run's first pixel and the one after its last, counted from 0, in one int64 row."""
    return (runs.cumsum(axis=1, dtype=np.int64) - 1).ravel()


def from_edges(places: np.ndarray) -> np.ndarray:
    """The runs whose sorted `edges` these are."""
    return _narrowed(np.stack([places[::2] + 1, places[1::2] - places[::2]], 1))


def unpaired(places: np.ndarray) -> np.ndarray:
    """The numbers that occur an odd number of times, sorted: two edges in one place are none."""
    places = np.sort(places, kind="stable")
    firsts = np.flatnonzero(np.diff(places, prepend=-1))
    return places[firsts[np.diff(firsts, append=len(places)) % 2 == 1]]


def union(masks: Iterable[np.ndarray]) -> np.ndarray:
    """The pixels of any of these masks' runs, as the fewest runs."""
    runs = np.concatenate([NO_RUNS, *masks], dtype=np.int64)
    return from_edges(unpaired(edges(_merged(runs)))) if len(runs) else NO_RUNS


def without(runs: np.ndarray, others: np.ndarray) -> np.ndarray:
    """The pixels of `runs` that are not in `others`. Both count in one order, whichever it is."""
    if not len(runs) or not len(others):
        return runs
    return from_edges(unpaired(np.concatenate([edges(union([runs, others])), edges(others)])))


def reorder(runs: np.ndarray, shape: tuple[int, int], old: Order, new: Order) -> np.ndarray:
    """The same pixels in another order. The work goes with the mask's outline, not its area."""
    if old == new or not len(runs):
        return runs
    lines, length = shape if old == "C" else shape[::-1]
    # The new runs begin and end where a pixel differs from its neighbour in the line before.
    own = edges(runs)
    outline = pixel_indices(from_edges(unpaired(np.concatenate([own, own + int(length)]))))
    line, place = np.divmod(outline, length)
    return from_edges(unpaired(place * lines + line))


def decode(runs: np.ndarray, shape: tuple[int, int], order: Order) -> np.ndarray:
    """Draws sorted runs that share no pixel as a uint8 (height, width) mask of 0 and 1."""
    edges = np.empty(2 * len(runs) + 2, dtype=np.int64)
    edges[0], edges[-1] = 0, shape[0] * shape[1]
    edges[1:-1:2] = runs[:, 0] - 1
    edges[2:-1:2] = edges[1:-1:2] + runs[:, 1]
    values = (np.arange(len(edges) - 1) % 2).astype(np.uint8)
    return np.repeat(values, np.diff(edges)).reshape(shape, order=order)


def encode(mask: np.ndarray, order: Order) -> np.ndarray:
    """Finds the runs of a (height, width) mask's non-zero pixels."""
    flat = np.concatenate([[False], mask.ravel(order=order) != 0, [False]])
    runs = (np.flatnonzero(flat[1:] != flat[:-1]) + 1).reshape(-1, 2)
    runs[:, 1] -= runs[:, 0]
    return _narrowed(runs)


def encode_values(mask: np.ndarray) -> dict[int, np.ndarray]:
    """The runs, along the rows, of each value but 0 in an integer (height, width) mask."""
    flat = mask.ravel()
    starts = np.append(0, np.flatnonzero(flat[1:] != flat[:-1]) + 1)
    runs, values = np.stack([starts + 1, np.diff(starts, append=len(flat))], 1), flat[starts]
    return {int(value): _narrowed(runs[values == value]) for value in np.unique(values) if value}
