"""Predictions of masks: how they are read, scored and checked."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import Literal, NamedTuple

import numpy as np
import numpy.typing as npt

from sartorius_cassava_datasets.errors import UsageError
from sartorius_cassava_datasets.geometry.placement import Size
from sartorius_cassava_datasets.geometry.resizing import resize_mask
from sartorius_cassava_datasets.geometry.run_masks import MOST_PIXELS_SHOWN, RunMask
from sartorius_cassava_datasets.io import rle
from sartorius_cassava_datasets.io.limits import MAX_PIXELS
from sartorius_cassava_datasets.tasks import arrays
from sartorius_cassava_datasets.tasks.auditing import Verdict
from sartorius_cassava_datasets.tasks.classes import Classes
from sartorius_cassava_datasets.tasks.instances.precision import IOU_TWENTIETHS
from sartorius_cassava_datasets.tasks.mask_stitching import Decide, resized_runs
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

_TRY_THRESHOLDS = "Compare a few thresholds with scd.score(name, scd.predict(..., threshold=t))."
_USE_RUNS = "Choose 'dice', 'global_dice', 'iou', 'precision' or 'f2', which are counted on runs."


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
        void = rle.NO_RUNS
        if self._key == "runs":
            masks = Masks([stored], size)
        elif isinstance(stored, RunMask):
            stored = stored.in_order(self.order)
            masks = self._from_runs(stored, is_map=bool(self.numbers))
            void = void if self._void is None else stored.where(value=self._void)
        else:
            if self.numbers:
                masks = self._from_map(stored[..., 0], size)
            else:
                planes = np.moveaxis(stored, 2, 0)
                masks = Masks([rle.encode(plane, self.order) for plane in planes], size)
            if self._void is not None:
                void = rle.encode((stored == self._void).any(axis=2), self.order)
        if (no_data := example.get("no_data")) is not None:
            void = rle.union([void, no_data.in_order(self.order).where()])
        return masks.outside(void)._replace(void=void)

    @property
    def _map_numbers(self) -> Sequence[int]:
        return self.numbers or range(1, len(self.classes) + 1)

    def _from_runs(self, mask: RunMask, *, is_map: bool) -> Masks:
        """The mask counts in the dataset's order."""
        if not is_map:
            return Masks([mask.where(channel) for channel in range(mask.channels)], mask.size)
        if unknown := mask.values - {*self._map_numbers, self._void}:
            raise ValueError(f"its class map holds {min(unknown)}, which is not a class's number")
        return Masks([mask.where(value=number) for number in self._map_numbers], mask.size)

    def _from_map(self, ids: np.ndarray, size: Size) -> Masks:
        numbers = self._map_numbers
        if not (known := np.isin(ids, [0, *numbers, self._void or 0])).all():
            raise ValueError(f"its class map holds {ids[~known][0]}, which is not a class's number")
        ids = resize_mask(ids.astype(np.int32), *size)
        return Masks([rle.encode(ids == number, self.order) for number in numbers], size)

    def _form(self, shape: Sequence[int], dtype: np.dtype) -> Literal["planes", "map", "scores"]:
        """Whether an output has a plane for each class, their numbers, or the background too."""
        channels, count = shape[2] if len(shape) == 3 else 1, len(self.classes)
        if channels == count:
            return "planes"
        if channels == 1 and dtype.kind in "iu":
            return "map"
        if self.numbers and channels == self._with_background:
            return "scores"
        forms = f"(height, width, {count})"
        if count > 1:
            forms += ", or an integer class map"
        if self.numbers:
            forms += f", or {self._with_background} channels with the background"
        raise ValueError(f"it is {dtype} of shape {tuple(shape)}, not {forms}")

    @property
    def _with_background(self) -> int:
        return max(self.numbers, default=len(self.classes)) + 1

    def rule(self, output: np.ndarray, thresholds: np.ndarray) -> Decide:
        """How `accept` decides each pixel of such (height, width, channels) outputs."""
        form = self._form(output.shape, output.dtype)
        if form == "map":
            return lambda ids: ids
        if form == "scores":
            dtype = np.min_scalar_type(output.shape[2])
            return lambda scores: scores.argmax(axis=2, keepdims=True).astype(dtype)
        if output.dtype.kind != "f" and output.min() >= 0:
            return lambda masks: (masks != 0).view(np.uint8)
        arrays.check_probabilities(output)
        limits = thresholds.astype(np.float32)
        return lambda probabilities: (probabilities > limits).view(np.uint8)

    def accept(self, output: Output, size: Size, thresholds: np.ndarray) -> Masks:
        if self.settings.is_sweep:
            _refuse_too_large(size, "best_threshold", _TRY_THRESHOLDS)
        if isinstance(output, RunMask):
            return self._accept_runs(output, size)
        array, count = arrays.as_numbers(output), len(self.classes)
        array = arrays.channels_last(array, size, (1, count, self._with_background))
        form = self._form(array.shape, array.dtype)
        if array.ndim != 3:
            array = arrays.as_plane(array)[..., None]
        if size[0] * size[1] > MAX_PIXELS and array.size:
            decide = self.rule(array, thresholds)
            return self._accept_runs(resized_runs(array, size, self.order, decide), size)
        if form == "map":
            return self._from_map(arrays.as_plane(array), size)
        if form == "scores":
            return self._from_map(arrays.best_channel(array, size), size)
        planes = list(np.moveaxis(array, 2, 0))
        if self.settings.is_sweep:
            return Masks([], size, planes=planes)
        masks = map(arrays.to_mask, planes, [size] * count, thresholds)
        return Masks([rle.encode(mask, self.order) for mask in masks], size)

    def _accept_runs(self, mask: RunMask, size: Size) -> Masks:
        if tuple(mask.size) != tuple(size):
            raise ValueError(
                f"its runs are those of {mask.size[1]} x {mask.size[0]} pixels, and the image has "
                f"{size[1]} x {size[0]}"
            )
        is_map = self._form(mask.shape, np.dtype(np.uint8)) == "map"
        return self._from_runs(mask.in_order(self.order), is_map=is_map)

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
            _refuse_too_large(truth.size, "A metric of your own", _USE_RUNS)
            return function(drawn(truth), drawn(guess.outside(truth.void)))

        return Metric(title, measure)


def _refuse_too_large(size: Size, subject: str, remedy: str) -> None:
    if size[0] * size[1] > MAX_PIXELS:
        raise UsageError(
            f"{subject} needs masks as arrays, and one has {size[1]:,} x {size[0]:,} pixels where "
            f"the limit is {MAX_PIXELS:,}. {remedy}"
        )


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
        order = self.scorer.order
        if answer.size[0] * answer.size[1] <= MOST_PIXELS_SHOWN:
            return paint_runs(answer.runs, answer.size, order)
        masks = (RunMask.of_runs(answer.size, order, runs).overview() for runs in answer.runs)
        planes = [mask[..., 0] for mask in masks]
        return paint_runs([rle.encode(plane, order) for plane in planes], planes[0].shape, order)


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
