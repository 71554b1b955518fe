"""Predictions of masks: how they are read, scored and checked."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import numpy.typing as npt

from sartorius_cassava_datasets.geometry.placement import Size
from sartorius_cassava_datasets.geometry.resizing import resize_mask
from sartorius_cassava_datasets.io import rle
from sartorius_cassava_datasets.tasks import arrays
from sartorius_cassava_datasets.tasks.auditing import Verdict
from sartorius_cassava_datasets.tasks.classes import Classes
from sartorius_cassava_datasets.tasks.instances.precision import IOU_TWENTIETHS
from sartorius_cassava_datasets.tasks.run_cells import RunCells
from sartorius_cassava_datasets.tasks.scoring import (
    ANY_CLASS,
    Function,
    Metric,
    Output,
    Part,
    metric_key,
)
from sartorius_cassava_datasets.tasks.segmentation import (
    CLOSE,
    RunsCheck,
    RunsScorer,
    dice,
    global_dice,
    global_dice_totals,
    iou,
    paint_runs,
    shared_and_union,
)
from sartorius_cassava_datasets.tasks.sweeps import (
    GridSweep,
    Sweep,
    count_above,
    grid,
    mean_of_sums,
)
from sartorius_cassava_datasets.tasks.task import Example
from sartorius_cassava_datasets.wording import counted


class Masks(NamedTuple):
    """An answer: runs for each class, in the dataset's order."""

    runs: Sequence[np.ndarray]
    size: Size
    void: np.ndarray = rle.NO_RUNS
    """The runs of a truth's void pixels."""
    planes: Sequence[np.ndarray] = ()
    """For a sweep, a prediction's probabilities for each class, in place of runs."""

    def outside(self, void: np.ndarray) -> Masks:
        return self._replace(runs=[rle.without(runs, void) for runs in self.runs])


class MaskScorer(RunsScorer[Masks]):
    """Reads probabilities, a class map, or runs for each class."""

    DEFAULT_METRIC = "dice"
    COLUMNS = ("id", "rle")

    def __init__(
        self,
        key: str,
        order: rle.Order,
        classes: Classes,
        numbers: Sequence[int] = (),
        *,
        void: int | None = None,
        cells: RunCells,
    ) -> None:
        """`numbers` are the classes' in a class map. Without them, each class has a channel."""
        self._key, self.order, self.classes = key, order, classes
        self.numbers, self._void, self.cells = numbers, void, cells

    def truth(self, example: Example) -> Masks:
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

    def accept(self, output: Output, size: Size, thresholds: np.ndarray) -> Masks:
        array, count = arrays.as_numbers(output), len(self.classes)
        with_background = max(self.numbers, default=count) + 1
        array = arrays.channels_last(array, size, (1, count, with_background))
        channels = array.shape[2] if array.ndim == 3 else 1
        if count == 1 == channels:
            planes = [array]
        elif channels == count:
            planes = list(np.moveaxis(array, 2, 0))
        elif channels == 1 and array.dtype.kind in "iu":
            return self._from_map(arrays.as_plane(array), size)
        elif self.numbers and channels == with_background:
            return self._from_map(arrays.best_channel(array, size), size)
        else:
            forms = f"(height, width, {count})"
            if count > 1:
                forms += ", or an integer class map"
            if self.numbers:
                forms += f", or {with_background} channels with the background"
            raise ValueError(f"it is {array.dtype} of shape {array.shape}, not {forms}")
        if self.settings.is_sweep:
            return Masks([], size, planes=planes)
        masks = map(arrays.to_mask, planes, [size] * count, thresholds)
        return Masks([rle.encode(mask, self.order) for mask in masks], size)

    def parse(self, text: str, size: Size) -> np.ndarray:
        return self.cells.parse(text, size)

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
        return list(enumerate(map(self.cells.to_text, answer.runs)))

    def _mean(self, score: Function, truth: Masks, guess: Masks) -> float:
        pairs = zip(truth.runs, guess.outside(truth.void).runs, strict=True)
        return float(np.mean([score(*shared_and_union(*pair, truth.size)) for pair in pairs]))

    def _overlap(self, truth: Masks, guess: Masks) -> np.ndarray:
        """The shared pixels and the union, summed over the classes."""
        pairs = zip(truth.runs, guess.outside(truth.void).runs, strict=True)
        return np.sum([shared_and_union(*pair, truth.size) for pair in pairs], axis=0)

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
            "global_dice": Metric("global Dice", self._overlap, gather=global_dice_totals),
            "iou": metric("mean IoU", iou),
            "precision": metric("mean precision", _thresholds_passed),
            "f<beta>": metric(f"mean F{beta:g} over IoU thresholds", _thresholds_passed),
        }

    def sweep(self, choice: str | None) -> Sweep[Masks]:
        title, (key, _) = self.metric(choice).title, metric_key(choice or self.DEFAULT_METRIC)
        score = np.vectorize({"dice": dice, "iou": iou}.get(key, _thresholds_passed), [float])

        def summed(truth: Masks, guess: Masks, thresholds: np.ndarray) -> np.ndarray:
            return self._overlaps_above(truth, guess, thresholds).sum(axis=1).T

        def mean(truth: Masks, guess: Masks, thresholds: np.ndarray) -> np.ndarray:
            scores = score(*self._overlaps_above(truth, guess, thresholds)).mean(axis=0)
            return np.stack([scores, np.ones(len(scores))], 1) * (not self.is_void(truth, guess))

        if key == "global_dice":
            return GridSweep(title, summed, global_dice, grid(100))
        return GridSweep(title, mean, mean_of_sums, grid(100))

    def _overlaps_above(self, truth: Masks, guess: Masks, thresholds: np.ndarray) -> np.ndarray:
        """The shared pixels and the union, (2, classes, thresholds), just as `accept` would cut."""
        if not guess.planes or guess.planes[0].dtype.kind != "f":
            raise ValueError(
                "no threshold changes runs, whole numbers or scores with a background; give "
                "probabilities for each class, as pairs such as those of scd.predict"
            )
        is_judged = ~rle.decode(truth.void, truth.size, self.order).astype(bool)
        overlaps = []
        for runs, plane in zip(truth.runs, guess.planes, strict=True):
            arrays.check_probabilities(plane)
            probabilities = arrays.resized_plane(arrays.as_plane(plane), truth.size)
            is_true = rle.decode(runs, truth.size, self.order).astype(bool)
            false = count_above(probabilities[is_judged & ~is_true], thresholds)
            overlaps.append(
                [count_above(probabilities[is_true], thresholds), false + is_true.sum()]
            )
        return np.moveaxis(np.array(overlaps), 1, 0)

    def custom_metric(self, title: str, function: Function) -> Metric:
        def drawn(answer: Masks) -> np.ndarray:
            return arrays.draw_stack(answer.runs, answer.size, self.order)[None]

        def measure(truth: Masks, guess: Masks) -> float:
            return function(drawn(truth), drawn(guess.outside(truth.void)))

        return Metric(title, measure)


def _thresholds_passed(shared: int, union: int) -> float:
    return float(np.mean(20 * shared > IOU_TWENTIETHS * union)) if union else 1.0


class MaskCheck(RunsCheck[Masks]):
    """Counts each class's pixels."""

    scorer: MaskScorer

    UNIT = "pixels"

    def verdict(self, truth: Masks, guess: Masks, score: Function) -> Verdict:
        guess = guess.outside(truth.void)
        pairs = [shared_and_union(*p, truth.size) for p in zip(truth.runs, guess.runs, strict=True)]
        shared, unions = zip(*pairs, strict=True)
        areas = [[int(runs[:, 1].sum()) for runs in side.runs] for side in (truth, guess)]
        self.counts += [shared, *areas]
        error = 1 - float(score(truth, guess))
        true, predicted = (counted(sum(side), "pixel") for side in areas)
        close = min(map(dice, shared, unions)) >= CLOSE
        return Verdict(true, predicted, error, error > 0, blank=not any(unions), close=close)

    def ids(self, answer: Masks) -> np.ndarray:
        return paint_runs(answer.runs, answer.size, self.scorer.order)


def mean_dice(truths: Iterable[npt.ArrayLike], predictions: Iterable[npt.ArrayLike]) -> float:
    """The mean over images of 2 |truth and prediction| / (|truth| + |prediction|).

    Each item is one image's (height, width) or (height, width, 1) mask. Floats are probabilities
    and count above 0.5. A prediction of another size is resized to its truth's. Two empty masks
    score 1.
    """

    def score_masks(truth: npt.ArrayLike, prediction: npt.ArrayLike) -> float:
        true = arrays.to_mask(truth)
        guess = arrays.to_mask(prediction, true.shape)
        return dice(int(np.count_nonzero(true & guess)), int(np.count_nonzero(true | guess)))

    arrays.refuse_single_image(truths)
    return arrays.mean_over_images(score_masks, truths, predictions)
