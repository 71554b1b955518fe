"""Predictions of a mask. An answer holds runs for each class, in the dataset's order."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from sartorius_cassava_datasets.geometry.resizing import resize_mask
from sartorius_cassava_datasets.io import rle
from sartorius_cassava_datasets.tasks import arrays
from sartorius_cassava_datasets.tasks.classes import Classes
from sartorius_cassava_datasets.tasks.instances.precision import IOU_TWENTIETHS
from sartorius_cassava_datasets.tasks.scorers.scorer import (
    ANY_CLASS,
    Function,
    Metric,
    Part,
    Scorer,
    Size,
)


class Masks(NamedTuple):
    runs: Sequence[np.ndarray]
    size: Size
    void: np.ndarray = rle.NO_RUNS
    """The runs of a truth's void pixels."""

    def outside(self, void: np.ndarray) -> Masks:
        return self._replace(runs=[arrays.runs_without(r, void, self.size) for r in self.runs])


def shared_and_union(first: np.ndarray, second: np.ndarray, size: Size) -> tuple[int, int]:
    """The pixels that two masks' runs have in common, and that they have together."""
    both = np.concatenate([first, second])
    union = int(rle.checked(both, size[0] * size[1])[:, 1].sum())
    return int(both[:, 1].sum()) - union, union


def dice(shared: int, union: int) -> float:
    return 2 * shared / (shared + union) if union else 1.0


def iou(shared: int, union: int) -> float:
    return shared / union if union else 1.0


def _thresholds_passed(shared: int, union: int) -> float:
    return float(np.mean(20 * shared > IOU_TWENTIETHS * union)) if union else 1.0


class MaskScorer(Scorer):
    DEFAULT_METRIC = "dice"
    COLUMNS = ("id", "rle")
    RUNS = True

    def __init__(
        self,
        key: str,
        order: rle.Order,
        classes: Classes,
        numbers: Sequence[int] = (),
        *,
        void: int | None = None,
        empty_mask: str = "",
    ) -> None:
        """`numbers` are the classes' in a class map. Without them, each class has a channel."""
        self._key, self.order, self.classes = key, order, classes
        self.numbers, self._void, self._empty_mask = numbers, void, empty_mask

    def truth(self, example: Mapping[str, Any]) -> Masks:
        stored, size = example[self._key], example["original_size"]
        if self._key == "runs":
            return Masks([stored], size)
        if self.numbers:
            masks = self._from_map(stored[..., 0], size)
        else:
            planes = np.moveaxis(stored, 2, 0)
            masks = Masks([rle.encode(plane, self.order) for plane in planes], size)
        if self._void is None:
            return masks
        void = rle.encode((stored == self._void).any(axis=2), self.order)
        return masks.outside(void)._replace(void=void)

    def _from_map(self, ids: np.ndarray, size: Size) -> Masks:
        numbers = self.numbers or range(1, len(self.classes) + 1)
        if not (known := np.isin(ids, [0, *numbers, self._void or 0])).all():
            raise ValueError(f"its class map holds {ids[~known][0]}, which is not a class's number")
        ids = resize_mask(ids.astype(np.int32), *size)
        return Masks([rle.encode(ids == number, self.order) for number in numbers], size)

    def accept(self, output: Any, size: Size, thresholds: np.ndarray) -> Masks:
        array, count = arrays.as_numbers(output), len(self.classes)
        with_background = max(self.numbers, default=count) + 1
        array = arrays.channels_last(array, size, (1, count, with_background))
        channels = array.shape[2] if array.ndim == 3 else 1
        if count == 1 == channels:
            planes: Any = [array]
        elif channels == count:
            planes = np.moveaxis(array, 2, 0)
        elif channels == 1 and array.dtype.kind in "iu":
            return self._from_map(arrays.as_plane(array), size)
        elif self.numbers and channels == with_background:
            return self._from_map(arrays.best_channel(array, size), size)
        else:
            forms = f"(height, width, {count})" + ", or an integer class map" * (count > 1)
            forms += f", or {with_background} channels with the background" * bool(self.numbers)
            raise ValueError(f"it is {array.dtype} of shape {array.shape}, not {forms}")
        masks = map(arrays.to_mask, planes, [size] * count, thresholds)
        return Masks([rle.encode(mask, self.order) for mask in masks], size)

    def parse(self, text: str, size: Size) -> np.ndarray:
        return arrays.parse_runs(text, size[0] * size[1], self._empty_mask)

    def join(self, parts: Sequence[Part], size: Size, thresholds: np.ndarray) -> Masks:
        if len(self.classes) == 1:
            return Masks([parts[0][1]], size)
        if ANY_CLASS in (runs := dict(parts)):
            raise ValueError(
                f"one mask is given for {len(self.classes)} classes; give each class a column, or "
                "a row with its name in a column 'class'"
            )
        if absent := [name for n, name in enumerate(self.classes.names) if n not in runs]:
            raise ValueError(f"there is no row for the class {absent[0]!r}, not even an empty one")
        return Masks([runs[number] for number in range(len(self.classes))], size)

    def texts(self, answer: Masks) -> list[Part]:
        return list(enumerate(map(rle.to_text, answer.runs)))

    def _mean(self, score: Function, truth: Masks, guess: Masks) -> float:
        pairs = zip(truth.runs, guess.outside(truth.void).runs, strict=True)
        return float(np.mean([score(*shared_and_union(*pair, truth.size)) for pair in pairs]))

    def is_void(self, truth: Masks, guess: Masks) -> bool:
        return int(truth.void[:, 1].sum()) == truth.size[0] * truth.size[1]

    def agree(self, first: Masks, second: Masks) -> bool:
        return self._mean(iou, first.outside(second.void), second) == 1

    def metrics(self, beta: float) -> dict[str, Metric]:
        def metric(title: str, score: Function) -> Metric:
            return Metric(title, lambda truth, guess: self._mean(score, truth, guess))

        # With one object on each side, it is found or it is not, whatever beta is.
        return {
            "dice": metric("mean Dice", dice),
            "iou": metric("mean IoU", iou),
            "precision": metric("mean precision", _thresholds_passed),
            "f<beta>": metric(f"mean F{beta:g} over IoU thresholds", _thresholds_passed),
        }

    def custom_metric(self, title: str, function: Function) -> Metric:
        def drawn(answer: Masks) -> np.ndarray:
            return arrays.draw_stack(answer.runs, answer.size, self.order)[None]

        def measure(truth: Masks, guess: Masks) -> float:
            return function(drawn(truth), drawn(guess.outside(truth.void)))

        return Metric(title, measure)
