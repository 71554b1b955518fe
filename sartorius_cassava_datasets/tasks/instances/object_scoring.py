"""Predictions of instances: how they are read, scored and checked."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from sartorius_cassava_datasets.geometry.placement import Size
from sartorius_cassava_datasets.io import rle
from sartorius_cassava_datasets.tasks import arrays
from sartorius_cassava_datasets.tasks.auditing import Verdict
from sartorius_cassava_datasets.tasks.classes import Classes
from sartorius_cassava_datasets.tasks.classification import class_number
from sartorius_cassava_datasets.tasks.instances import precision
from sartorius_cassava_datasets.tasks.instances.instance_runs import (
    crowd_flags,
    join_runs,
    map_to_runs,
    split_runs,
)
from sartorius_cassava_datasets.tasks.run_cells import RunCells
from sartorius_cassava_datasets.tasks.scoring import (
    ANY_CLASS,
    Function,
    Metric,
    Output,
    Part,
    f_beta,
    metric_key,
)
from sartorius_cassava_datasets.tasks.segmentation import (
    CLOSE,
    RUN_CELLS,
    RunsCheck,
    RunsScorer,
    dice,
    global_dice,
    global_dice_totals,
    iou,
    paint_runs,
    shared_and_union,
)
from sartorius_cassava_datasets.tasks.sweeps import GridSweep, Sweep, grid, mean_of_sums
from sartorius_cassava_datasets.tasks.task import Example
from sartorius_cassava_datasets.wording import counted


class Objects(NamedTuple):
    """An answer: each object's row-major runs, and its class."""

    runs: Sequence[np.ndarray]
    classes: Sequence[int]
    size: Size
    crowds: Sequence[Part] = ()
    """Those of a truth, each with its class. They are not among its objects."""
    output: Output | None = None
    """For a sweep, a prediction as the model gave it, in place of runs."""
    no_data: np.ndarray = rle.NO_RUNS
    """For a truth, the runs of the pixels at which its image has no data."""

    @classmethod
    def of(cls, parts: Iterable[Part], size: Size, crowds: Sequence[Part] = ()) -> Objects:
        filled = [(number, runs) for number, runs in parts if len(runs)]
        return cls([runs for _, runs in filled], [number for number, _ in filled], size, crowds)

    def of_class(self, number: int) -> Objects:
        parts = zip(self.classes, self.runs, strict=True)
        crowds = [part for part in self.crowds if part[0] == number]
        return Objects.of((part for part in parts if part[0] == number), self.size, crowds)

    def outside(self, pixels: np.ndarray) -> Objects:
        """Without these pixels, and so without the objects that have no others."""
        if not len(pixels):
            return self
        parts = zip(self.classes, (rle.without(r, pixels) for r in self.runs), strict=True)
        return Objects.of(parts, self.size, self.crowds)

    def without_overlaps(self) -> Objects:
        """The earlier object keeps a pixel."""
        kept = precision.without_overlaps(list(self.runs), self.size)
        return Objects.of(zip(self.classes, kept, strict=True), self.size)


def match(truth: Objects, guess: Objects) -> tuple[np.ndarray, np.ndarray]:
    """Bool (thresholds, predictions) twice, whatever the classes: which find an object, and which
    count at all. One that finds none and lies in a crowd does not, as in COCO's evaluation."""
    found = precision.matches(truth.runs, guess.runs, truth.size)
    crowds = [runs for _, runs in truth.crowds]
    return found, found | ~precision.in_crowds(crowds, guess.runs, truth.size)


class ObjectScorer(RunsScorer[Objects]):
    """Reads an instance map, masks with or without labels, or a row of runs for each object."""

    DEFAULT_METRIC = "precision"
    COLUMNS = ("id", "predicted")
    CELLS = dataclasses.replace(RUN_CELLS, row_per_object=True)

    def __init__(
        self,
        order: rle.Order,
        classes: Classes,
        *,
        classes_in_use: Collection[int],
        has_crowds: bool,
        may_overlap: bool,
        rows_may_overlap: bool,
        cells: RunCells,
    ) -> None:
        """`may_overlap` is said of a model's objects, and `rows_may_overlap` of a table's."""
        self.order, self.classes = order, classes
        self._has_crowds, self.cells = has_crowds, cells
        self._may_overlap, self._rows_may_overlap = may_overlap, rows_may_overlap
        # Labelling tools list categories that no object has.
        has_one = len(classes) > 1 and len(classes_in_use) == 1
        self._unstated_class = min(classes_in_use) if has_one else ANY_CLASS

    def truth(self, example: Example) -> Objects:
        instances = example["instances"]
        runs, is_crowd = split_runs(instances), crowd_flags(instances) & self._has_crowds
        labels = instances["label"] if len(self.classes) > 1 else [ANY_CLASS] * len(runs)
        parts = list(zip(map(int, labels), runs, strict=True))
        single, crowds = ([parts[n] for n in np.flatnonzero(is_crowd == x)] for x in (False, True))
        objects = Objects.of(single, example["original_size"], crowds)
        if example.get("no_data") is None:
            return objects
        no_data = example["no_data"].in_order("C").where()
        return objects.outside(no_data)._replace(no_data=no_data)

    def accept(self, output: Output, size: Size, thresholds: np.ndarray) -> Objects:
        if self.settings.is_sweep:
            return Objects([], [], size, output=output)
        return self._cut(output, size, thresholds)

    def _cut(self, output: Output, size: Size, thresholds: np.ndarray) -> Objects:
        objects = self.join(self._find_objects(output, size, thresholds), size, thresholds)
        return objects if self._may_overlap else objects.without_overlaps()

    def _find_objects(self, output: Any, size: Size, thresholds: np.ndarray) -> list[Part]:
        if isinstance(output, Mapping):
            return self._labelled_objects(output, size, thresholds)
        if not isinstance(output, list | tuple):
            output = arrays.as_numbers(output)
            if output.shape[:2] == size == output.shape[1:]:
                raise ValueError(
                    f"its shape is {output.shape}, so any axis may count the objects; "
                    "give its masks as a list"
                )
            counts = (1, len(self.classes) or 1) if output.dtype.kind == "f" else (1,)
            output = arrays.channels_last(output, size, counts)
            planes = np.atleast_3d(output)
            channels = planes.shape[2] if output.dtype.kind == "f" and output.ndim in (2, 3) else 0
            if channels == 1:
                return [(ANY_CLASS, r) for r in _components(output, size, _only(thresholds))]
            if channels == len(self.classes) > 1:
                return [
                    (number, runs)
                    for number, threshold in enumerate(thresholds)
                    for runs in _components(planes[..., number], size, threshold)
                ]
        return [(ANY_CLASS, runs) for runs in precision.to_runs(output, size, _only(thresholds))]

    def _labelled_objects(self, output: Mapping, size: Size, thresholds: np.ndarray) -> list[Part]:
        if not {"masks", "labels"} <= output.keys():
            raise ValueError("a dict of objects needs the keys 'masks' and 'labels'")
        masks, count = output["masks"], len(self.classes)
        if _is_stack_of(masks, len(output["labels"]), size):
            masks = list(arrays.as_numbers(masks))
        if count < 2:
            return self._find_objects(masks, size, thresholds)
        numbers = [
            self.classes.parse(label)
            if isinstance(label, str)
            else class_number(arrays.as_numbers(label), count)
            for label in output["labels"]
        ]
        if isinstance(masks, list | tuple) and len(masks) == len(numbers):
            pairs = zip(numbers, masks, strict=True)
            return [(n, precision.to_runs([mask], size, thresholds[n])[0]) for n, mask in pairs]
        objects = precision.to_runs(masks, size, _only(thresholds))
        if len(objects) != len(numbers):
            raise ValueError(f"it has {len(objects)} masks and {len(numbers)} labels")
        return list(zip(numbers, objects, strict=True))

    def parse(self, text: str, size: Size) -> np.ndarray:
        return rle.reorder(self.cells.parse(text, size), size, self.order, "C")

    def join(self, parts: Sequence[Part], size: Size, thresholds: np.ndarray) -> Objects:
        named = ((self._unstated_class if n == ANY_CLASS else n, runs) for n, runs in parts)
        return Objects.of(named, size)

    def find_overlap(self, parts: Sequence[Part]) -> tuple[int, int] | None:
        return None if self._rows_may_overlap else precision.find_overlap([r for _, r in parts])

    def texts(self, answer: Objects) -> list[Part]:
        answer = answer if self._rows_may_overlap else answer.without_overlaps()
        ordered = (rle.reorder(runs, answer.size, "C", self.order) for runs in answer.runs)
        return list(zip(answer.classes, map(self.cells.to_text, ordered), strict=True))

    def agree(self, first: Objects, second: Objects) -> bool:
        def pixels(answer: Objects) -> set[bytes]:
            return {rle.pixel_indices(runs).tobytes() for runs in answer.runs}

        # A copy of the truth may list its crowds, or leave them out.
        crowds = pixels(Objects.of([*first.crowds, *second.crowds], first.size))
        return pixels(first) - crowds == pixels(second) - crowds

    def is_void(self, truth: Objects, guess: Objects) -> bool:
        """Beside nothing but crowds, only a false find can be judged."""
        if rle.area(truth.no_data) == truth.size[0] * truth.size[1]:
            return True
        guess = guess.outside(truth.no_data)
        return bool(truth.crowds) and not truth.runs and not match(truth, guess)[1][0].any()

    def check_classes(self, answer: Objects) -> None:
        """Refuses objects without a class, where the truth has several."""
        if len(self.classes) > 1 and ANY_CLASS in answer.classes:
            raise ValueError(
                f"an object has no class, and the dataset has {len(self.classes)}; give a table a "
                "column 'class' that is filled for every object, and a model's output as "
                "{'masks': ..., 'labels': ...}; the metric 'outline_precision' needs no classes"
            )

    def _match_by_class(self, truth: Objects, guess: Objects) -> tuple[np.ndarray, np.ndarray]:
        """`match`, where only objects and crowds of a prediction's own class count."""
        self.check_classes(guess)
        found, counted = np.zeros((2, len(precision.IOU_TWENTIETHS), len(guess.runs)), bool)
        for number in set(guess.classes):
            own = np.equal(guess.classes, number)
            found[:, own], counted[:, own] = match(truth.of_class(number), guess.of_class(number))
        return found, counted

    def metrics(self, beta: float) -> dict[str, Metric]:
        def matched(title: str, score: Callable[..., float], matcher: Function) -> Metric:
            def measure(truth: Objects, guess: Objects) -> float:
                counts = np.sum(matcher(truth, guess), axis=2).T.tolist()
                return float(np.mean([score(hits, len(truth.runs), n) for hits, n in counts]))

            return Metric(title, measure)

        def overlap(truth: Objects, guess: Objects) -> tuple[int, int]:
            size, crowds = truth.size, [runs for _, runs in truth.crowds]
            true = _merged(truth.runs, size)
            void = rle.without(_merged(crowds, size), true)
            predicted = rle.without(_merged(guess.runs, size), void)
            return shared_and_union(true, predicted, size)

        def merged(title: str, score: Function) -> Metric:
            return Metric(title, lambda truth, guess: score(*overlap(truth, guess)))

        return {
            "precision": matched("mean precision", precision.from_counts, self._match_by_class),
            "f<beta>": matched(
                f"mean F{beta:g} over IoU thresholds",
                lambda *counts: f_beta(*counts, beta=beta),
                self._match_by_class,
            ),
            "outline_precision": matched(
                "mean precision, whatever the class", precision.from_counts, match
            ),
            "dice": merged("mean Dice", dice),
            "iou": merged("mean IoU", iou),
            "global_dice": Metric("global Dice", overlap, gather=global_dice_totals),
        }

    def metric(self, choice: str | Function | None) -> Metric:
        metric = super().metric(choice)

        def measure(truth: Objects, guess: Objects) -> object:
            return metric.measure(truth, guess.outside(truth.no_data))

        return dataclasses.replace(metric, measure=measure)

    def sweep(self, choice: str | None) -> Sweep[Objects]:
        """Each threshold gives other objects, which are found and matched anew; so it tries few."""
        metric = self.metric(choice)
        is_summed = metric_key(choice or self.DEFAULT_METRIC)[0] == "global_dice"

        def count(truth: Objects, guess: Objects, thresholds: np.ndarray) -> np.ndarray:
            output, classes = guess.output, len(self.classes) or 1
            if output is None or not _has_probabilities(output):
                raise ValueError(
                    "no threshold changes runs or whole numbers; give probabilities, as pairs "
                    "such as those of scd.predict"
                )
            counts = np.zeros((len(thresholds), 2))
            for place, threshold in enumerate(thresholds):
                objects = self._cut(output, truth.size, np.full(classes, threshold))
                if not self.is_void(truth, objects):
                    measured = metric.measure(truth, objects)
                    counts[place] = measured if is_summed else (measured, 1)
            return counts

        formula = global_dice if is_summed else mean_of_sums
        return GridSweep(metric.title, count, formula, grid(20)[1:])

    def custom_metric(self, title: str, function: Function) -> Metric:
        def measure(truth: Objects, guess: Objects) -> float:
            counted = match(truth, guess)[1][0] if truth.crowds else [True] * len(guess.runs)
            sides = truth.runs, list(itertools.compress(guess.runs, counted))
            return function(*(arrays.draw_stack(runs, truth.size, "C")[None] for runs in sides))

        return Metric(title, measure)


def _has_probabilities(output: object) -> bool:
    """Whether all its masks are floats, as are those of an empty list."""
    masks = output.get("masks", ()) if isinstance(output, Mapping) else output
    each = map(arrays.as_numbers, masks if isinstance(masks, list | tuple) else [masks])
    return all(mask.dtype.kind == "f" or not mask.size for mask in each)


def _merged(objects: Sequence[np.ndarray], size: Size) -> np.ndarray:
    return rle.checked(join_runs(objects)[0], size[0] * size[1])


def _is_stack_of(masks: Any, count: int, size: Size) -> bool:
    """Whether it is one array of (count, height, width), or of (count, 1, height, width)."""
    shape = tuple(getattr(masks, "shape", ()))
    if len(shape) == 4:
        return shape[:2] == (count, 1)
    is_float_or_bool = len(shape) == 3 and arrays.as_numbers(masks).dtype.kind in "bf"
    return is_float_or_bool and shape == (count, *size) and shape[:2] != size


def _only(thresholds: np.ndarray) -> float:
    if (thresholds != thresholds[0]).any():
        raise ValueError("it says no class, and each class has a threshold of its own")
    return float(thresholds[0])


def _components(probabilities: np.ndarray, size: Size, threshold: float) -> list[np.ndarray]:
    """Each patch of the foreground is an object. Patches that touch at a corner stay apart."""
    import scipy.ndimage

    return map_to_runs(scipy.ndimage.label(arrays.to_mask(probabilities, size, threshold))[0])


class ObjectCheck(RunsCheck[Objects]):
    """Counts each class's objects."""

    UNIT = "objects, found at an IoU above 0.5"

    def verdict(self, truth: Objects, guess: Objects, score: Function) -> Verdict:
        guess = guess.outside(truth.no_data)
        if len(self.names) > 1 and ANY_CLASS in guess.classes:
            self.names, self.counts = [], self.counts.sum(1, keepdims=True)
        if len(self.names) > 1:
            numbers = {*truth.classes, *guess.classes}
            parts = {n: (truth.of_class(n), guess.of_class(n)) for n in numbers}
        else:
            parts = {0: (truth, guess)}
        for number, (true, predicted) in parts.items():
            found, counts = match(true, predicted)
            self.counts[:, number] += found[0].sum(), len(true.runs), counts[0].sum()
        error = 1 - float(score(truth, guess))
        first, second = (counted(len(side.runs), "object") for side in (truth, guess))
        blank = not truth.runs and not error
        return Verdict(first, second, error, error > 0, blank=blank, close=1 - error >= CLOSE)

    def ids(self, answer: Objects) -> np.ndarray:
        return paint_runs(answer.runs, answer.size, "C")
