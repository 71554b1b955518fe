"""From a model's outputs to a mask's runs at the original size, a block at a time."""

from __future__ import annotations

import collections
import dataclasses
import itertools
from collections.abc import Callable, Iterable, Iterator

import numpy as np

from sartorius_cassava_datasets.errors import DataError
from sartorius_cassava_datasets.geometry.block_resizing import Taps
from sartorius_cassava_datasets.geometry.placement import Size, Window
from sartorius_cassava_datasets.geometry.run_masks import Layer, RunMask
from sartorius_cassava_datasets.io import rle
from sartorius_cassava_datasets.io.limits import MAX_PIXELS
from sartorius_cassava_datasets.io.table_values import quoted
from sartorius_cassava_datasets.tasks import arrays
from sartorius_cassava_datasets.tasks.array_outputs import OneArray
from sartorius_cassava_datasets.tasks.protocols.predicting import (
    Joiner,
    JoinOptions,
    ModelView,
    Turn,
)

Decide = Callable[[np.ndarray], np.ndarray]
"""From (height, width, channels) outputs to the mask's integers, pixel by pixel."""
Rule = Callable[[np.ndarray, np.ndarray], Decide]
"""Checks an output, and says how such are decided at these thresholds. Raises ValueError."""

MOST_RUNS = 10_000_000
"""Of a mask too large for an array. They take about 0.5 GB to join, and 150 MB as text."""

_BLOCK = 512
_EDGES_BETWEEN_JOINS = 1_000_000


class _TooManyRuns(ValueError):
    """Apart from the errors of a model, which runs while its mask is collected."""


class RunCollector:
    """Resizes, decides and encodes the parts of one mask, and keeps only their runs' edges."""

    def __init__(self, size: Size, order: rle.Order, decide: Decide) -> None:
        self._size, self._order, self._decide = size, order, decide
        self._edges: dict[Layer, list[np.ndarray]] = collections.defaultdict(list)
        self._channels, self._unjoined = 1, 0

    def add(self, values: np.ndarray, corner: Size, rows: Taps, columns: Taps, place: Size) -> None:
        """Makes the pixels that `rows` and `columns` stand for, whose first lies at `place`.

        `values` begin at `corner` of the output, and hold all that those pixels need.
        """
        starts = range(0, len(rows), _BLOCK), range(0, len(columns), _BLOCK)
        for top, left in itertools.product(*starts):
            down, across = rows[top : top + _BLOCK], columns[left : left + _BLOCK]
            source = values[_shifted(down.span, corner[0]), _shifted(across.span, corner[1])]
            decided = self._decide(source)
            self._channels = decided.shape[2]
            if not decided.any():
                continue
            if (decided == decided[0, 0]).all():  # No blend of them is decided otherwise.
                decided = np.broadcast_to(decided[0, 0], (len(down), len(across), self._channels))
            elif max(down.sources.shape[1], across.sources.shape[1]) == 1:
                decided = down.apply(across.apply(decided, 1), 0)
            else:
                decided = self._decide(down.apply(across.apply(source, 1), 0))
            self._encode(decided, place[0] + top, place[1] + left)

    def _encode(self, block: np.ndarray, top: int, left: int) -> None:
        line_length = self._size[1]
        if self._order == "F":
            block, top, left, line_length = block.swapaxes(0, 1), left, top, self._size[0]
        # With a blank last column, so that no run goes on into the block's next line.
        plane = np.zeros((block.shape[0], block.shape[1] + 1), block.dtype)
        for channel in range(block.shape[2]):
            plane[:, :-1] = block[..., channel]
            for value, runs in rle.encode_values(plane).items():
                lines, places = np.divmod(rle.edges(runs), plane.shape[1])
                self._edges[channel, value].append((lines + top) * line_length + places + left)
                self._unjoined += len(lines)
        if self._unjoined > _EDGES_BETWEEN_JOINS and self._size[0] * self._size[1] > MAX_PIXELS:
            self._join()

    def _join(self) -> None:
        """A run that blocks have cut in two has two edges in one place."""
        for parts in self._edges.values():
            parts[:] = [np.concatenate(parts)]
            parts[0] = rle.unpaired(parts[0])
        self._unjoined = 0
        count = sum(len(parts[0]) for parts in self._edges.values()) // 2
        if count > MOST_RUNS and self._size[0] * self._size[1] > MAX_PIXELS:
            raise _TooManyRuns(
                f"its mask has over {MOST_RUNS:,} runs, as the noise of an untrained model has; "
                "smooth the model's output, or choose a threshold further from its usual values"
            )

    def mask(self) -> RunMask:
        self._join()
        runs = {layer: rle.from_edges(self._edges[layer][0]) for layer in sorted(self._edges)}
        return RunMask(self._size, self._order, self._channels, runs)


def _shifted(span: slice, start: int) -> slice:
    return slice(span.start - start, span.stop - start)


def resized_runs(output: np.ndarray, size: Size, order: rle.Order, decide: Decide) -> RunMask:
    """The mask of (height, width, channels) outputs that span an image of this size."""
    taps = Taps.bilinear if output.dtype.kind == "f" else Taps.nearest
    collector = RunCollector(size, order, decide)
    rows, columns = map(taps, output.shape[:2], size)
    collector.add(output, (0, 0), rows, columns, (0, 0))
    return collector.mask()


@dataclasses.dataclass(frozen=True)
class _Step:
    """One row or column of tiles, and what is settled once it has been blended."""

    start: int
    end: int
    kept_from: int
    """Where its sums begin: before `start`, if the resizing still needs those pixels."""
    next_kept_from: int
    next_start: int
    taps: Taps
    """Of the original's pixels that it settles."""
    place: int
    """Of the first of those."""


def _steps(starts: Iterable[int], side: int, scaled: int, original: int) -> list[_Step]:
    taps, steps = Taps.bilinear(scaled, original), []
    for start, following in itertools.pairwise([*starts, scaled]):
        first, last = taps.ready(start), taps.ready(following)
        kept = taps.needed_from(start), taps.needed_from(following)
        steps.append(_Step(start, start + side, *kept, following, taps[first:last], first))
    return steps


class StitchedMask(Joiner[np.ndarray]):
    """Gives the `RunMask` that `OneArray`'s prediction would be cut to, without that array."""

    def __init__(
        self,
        options: JoinOptions,
        order: rle.Order,
        rule: Rule,
        thresholds: Callable[[str], np.ndarray],
    ) -> None:
        self._arrays, self._order = OneArray(options), order
        self._rule, self._thresholds = rule, thresholds

    def split(self, result: object, rows: int, used: int) -> list[np.ndarray]:
        return self._arrays.split(result, rows, used)

    def join(self, outputs: Iterable[tuple[ModelView, Turn, np.ndarray]]) -> RunMask:
        tiles = self._arrays.by_view(outputs)
        view, output = first = next(tiles)
        decide = self._checked(view, output)
        try:
            if view.weights is None:
                return resized_runs(output, view.original, self._order, decide)
            collector = RunCollector(view.original, self._order, decide)
            for block, rows, columns in self._blended(first, tiles):
                corner, place = (rows.kept_from, columns.kept_from), (rows.place, columns.place)
                collector.add(block, corner, rows.taps, columns.taps, place)
            return collector.mask()
        except _TooManyRuns as error:
            raise _refusal(view, error) from None

    def _checked(self, view: ModelView, output: np.ndarray) -> Decide:
        thresholds = self._thresholds(view.image_id)
        try:
            if output.ndim != 3:
                raise ValueError(f"its shape is {output.shape}, and not a mask's")
            return self._rule(arrays.as_numbers(output), thresholds)
        except ValueError as error:
            raise _refusal(view, error) from None

    def _blended(
        self, first: tuple[ModelView, np.ndarray], others: Iterator[tuple[ModelView, np.ndarray]]
    ) -> Iterator[tuple[np.ndarray, _Step, _Step]]:
        """For each place of the grid, the blend so far around it. Tiles come row by row.

        Only the strip in which one row of tiles overlaps the next is held across the image.
        """
        view, output = first
        tile: tuple[ModelView, np.ndarray] | None = first
        channels, width = output.shape[2], view.scaled[1]
        down, across = map(_steps, view.grid, view.window[2:], view.scaled, view.original)
        height = max(rows.end - rows.next_kept_from for rows in down)
        strip = np.zeros((height, width, channels), np.float32)
        carried, low, high = 0, np.inf, -np.inf
        for rows in down:
            beside = np.zeros((rows.end - rows.kept_from, 0, channels), np.float32)
            for columns in across:
                block = np.zeros((len(beside), columns.end - columns.kept_from, channels), "f4")
                block[:carried] = strip[:carried, columns.kept_from : columns.end]
                block[:, : beside.shape[1]] = beside
                if tile and tile[0].window[:2] == (rows.start, columns.start):
                    view, output = tile
                    assert view.weights is not None
                    self._checked(view, output)
                    low, high = min(low, output.min()), max(high, output.max())
                    own = Window(
                        rows.start - rows.kept_from,
                        columns.start - columns.kept_from,
                        *view.window[2:],
                    )
                    block[own.slices] += output * np.outer(*view.weights)[..., None]
                    tile = next(others, None)
                beside = block[:, columns.next_kept_from - columns.kept_from :].copy()
                settled = block[:, : columns.next_start - columns.kept_from]
                lowest = settled[rows.next_kept_from - rows.kept_from :]
                # What this overwrites of the row above, the next block takes from `beside`.
                place = strip[: len(lowest), columns.kept_from : columns.next_start]
                if lowest.any() or place.any():  # Zeros that are never written take no memory.
                    place[...] = lowest
                if low <= high:
                    arrays.clip_blend(settled, low, high)
                yield settled, rows, columns
            carried = rows.end - rows.next_kept_from


def _refusal(view: ModelView, error: ValueError) -> DataError:
    return DataError(f"The prediction for {quoted(view.image_id)} cannot be used: {error}.")
