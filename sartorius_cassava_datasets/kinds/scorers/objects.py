"""Predictions of instances. An answer holds each object's row-major runs, and its class."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from sartorius_cassava_datasets.errors import warn
from sartorius_cassava_datasets.formats import rle
from sartorius_cassava_datasets.kinds import arrays
from sartorius_cassava_datasets.kinds.classes import Classes
from sartorius_cassava_datasets.kinds.instances import precision
from sartorius_cassava_datasets.kinds.instances.runs import join_runs, map_to_runs, split_runs
from sartorius_cassava_datasets.kinds.scorers.base import (
    ANY_CLASS,
    Function,
    Metric,
    Part,
    Scorer,
    Size,
    f_beta,
)
from sartorius_cassava_datasets.kinds.scorers.masks import dice, iou, shared_and_union
from sartorius_cassava_datasets.kinds.scorers.plain import class_number


class Objects(NamedTuple):
    runs: Sequence[np.ndarray]
    classes: Sequence[int]
    size: Size

    @classmethod
    def of(cls, parts: Iterable[Part], size: Size) -> Objects:
        filled = [(number, runs) for number, runs in parts if len(runs)]
        return cls([runs for _, runs in filled], [number for number, _ in filled], size)

    def of_class(self, number: int) -> list[np.ndarray]:
        return [runs for runs, own in zip(self.runs, self.classes, strict=True) if own == number]


class ObjectScorer(Scorer):
    DEFAULT_METRIC = "precision"
    COLUMNS = ("id", "predicted")
    RUNS = SEVERAL_ROWS = True

    def __init__(self, order: rle.Order, classes: Classes) -> None:
        self.order, self.classes = order, classes
        self._warned = False

    def truth(self, example: Mapping[str, Any]) -> Objects:
        runs = split_runs(example["instances"])
        labels = example["instances"]["label"] if len(self.classes) > 1 else [ANY_CLASS] * len(runs)
        return Objects.of(zip(map(int, labels), runs, strict=True), example["original_size"])

    def accept(self, output: Any, size: Size, thresholds: np.ndarray) -> Objects:
        parts = self._find_objects(output, size, thresholds)
        kept = precision.without_overlaps([runs for _, runs in parts], size)
        return Objects.of(zip((number for number, _ in parts), kept, strict=True), size)

    def _find_objects(self, output: Any, size: Size, thresholds: np.ndarray) -> list[Part]:
        if isinstance(output, Mapping):
            return self._labelled_objects(output, size, thresholds)
        if not isinstance(output, list | tuple):
            output = arrays.as_numbers(output)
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
        return rle.reorder(arrays.parse_runs(text, size[0] * size[1]), size, self.order, "C")

    def join(self, parts: Sequence[Part], size: Size, thresholds: np.ndarray) -> Objects:
        return Objects.of(parts, size)

    def find_overlap(self, parts: Sequence[Part]) -> tuple[int, int] | None:
        return precision.find_overlap([runs for _, runs in parts])

    def texts(self, answer: Objects) -> list[Part]:
        ordered = (rle.reorder(runs, answer.size, "C", self.order) for runs in answer.runs)
        return list(zip(answer.classes, map(rle.to_text, ordered), strict=True))

    def agree(self, first: Objects, second: Objects) -> bool:
        def pixels(answer: Objects) -> set[bytes]:
            return {rle.pixel_indices(runs).tobytes() for runs in answer.runs}

        return pixels(first) == pixels(second)

    def _hits(self, truth: Objects, guess: Objects) -> np.ndarray:
        """The number of matches at each threshold. A match has the true object's class."""
        if ANY_CLASS not in guess.classes:
            shared = set(truth.classes) & set(guess.classes)
            hits = (
                precision.hits(truth.of_class(n), guess.of_class(n), truth.size) for n in shared
            )
            return sum(hits, np.zeros_like(precision.IOU_TWENTIETHS))
        if len(self.classes) > 1 and not self._warned:
            self._warned = True
            warn("Objects are predicted without their class, so they may match one of any class.")
        return precision.hits(truth.runs, guess.runs, truth.size)

    def metrics(self, beta: float) -> dict[str, Metric]:
        def matched(title: str, score: Any) -> Metric:
            def measure(truth: Objects, guess: Objects) -> float:
                hits = self._hits(truth, guess)
                return float(np.mean(score(hits, len(truth.runs), len(guess.runs))))

            return Metric(title, measure)

        def merged(title: str, score: Function) -> Metric:
            def measure(truth: Objects, guess: Objects) -> float:
                pixels = truth.size[0] * truth.size[1]
                first, second = (rle.checked(join_runs(o.runs)[0], pixels) for o in (truth, guess))
                return score(*shared_and_union(first, second, truth.size))

            return Metric(title, measure)

        return {
            "precision": matched("mean precision", precision.from_counts),
            "f<beta>": matched(
                f"mean F{beta:g} over IoU thresholds", lambda *counts: f_beta(*counts, beta=beta)
            ),
            "dice": merged("mean Dice", dice),
            "iou": merged("mean IoU", iou),
        }

    def custom_metric(self, title: str, function: Function) -> Metric:
        def drawn(answer: Objects) -> np.ndarray:
            return arrays.draw_stack(answer.runs, answer.size, "C")[None]

        return Metric(title, lambda truth, guess: function(drawn(truth), drawn(guess)))


def _only(thresholds: np.ndarray) -> float:
    if (thresholds != thresholds[0]).any():
        raise ValueError("it says no class, and each class has a threshold of its own")
    return float(thresholds[0])


def _components(probabilities: np.ndarray, size: Size, threshold: float) -> list[np.ndarray]:
    """Each patch of the foreground is an object. Patches that touch at a corner stay apart."""
    import scipy.ndimage

    return map_to_runs(scipy.ndimage.label(arrays.to_mask(probabilities, size, threshold))[0])
