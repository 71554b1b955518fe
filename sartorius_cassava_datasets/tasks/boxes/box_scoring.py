"""Boxes in `predict`, `score`, `compare`, `best_threshold` and `write_submission`."""

from __future__ import annotations

import dataclasses
import functools
import math
import re
from collections.abc import Sequence
from typing import Self

import numpy as np

from sartorius_cassava_datasets.errors import DataError, UsageError
from sartorius_cassava_datasets.geometry.placement import Size
from sartorius_cassava_datasets.tasks.boxes.box_metrics import (
    BoxAnswer,
    BoxSweep,
    CountedMetric,
    TrueBoxes,
    average_metric,
    function_metric,
)
from sartorius_cassava_datasets.tasks.boxes.box_storing import COCO_ID, StoredBoxes
from sartorius_cassava_datasets.tasks.boxes.coco_results import CocoResults
from sartorius_cassava_datasets.tasks.boxes.detections import (
    Detections,
    check_in_pixels,
    read_detections,
)
from sartorius_cassava_datasets.tasks.boxes.detector_outputs import DetectorOutputs
from sartorius_cassava_datasets.tasks.boxes.iou_thresholds import Ious, parse_ious
from sartorius_cassava_datasets.tasks.boxes.prediction_strings import (
    BoxClasses,
    StringForm,
    choose_form,
)
from sartorius_cassava_datasets.tasks.classes import Classes
from sartorius_cassava_datasets.tasks.protocols.evaluating import Submitted
from sartorius_cassava_datasets.tasks.protocols.predicting import JoinOptions, Predicted
from sartorius_cassava_datasets.tasks.scoring import (
    CellForm,
    Function,
    Metric,
    Output,
    Part,
    Scorer,
    ScoreSettings,
    metric_key,
)
from sartorius_cassava_datasets.tasks.submitting import SampleSubmission, SubmissionLayout, Wishes
from sartorius_cassava_datasets.tasks.task import Example


class ScoredBoxes(StoredBoxes, Submitted, Predicted):
    """A prediction is a dict of `scores`, `labels` and the boxes under their format's name."""

    @property
    def truth_features(self) -> tuple[str, ...]:
        own = super().truth_features
        return (*own, COCO_ID) if COCO_ID in self.features else own

    def joiner(self, options: JoinOptions) -> DetectorOutputs:
        return DetectorOutputs(len(self.names), options)

    def scorer(self) -> BoxScorer:
        return BoxScorer(self)

    def string_form(self, stated: str | None, sample: SampleSubmission | None = None) -> StringForm:
        """That of a sample. Without one, that in which `score` reads a table."""
        classes = BoxClasses(Classes(self.names), self.traits.class_ids)
        choose = functools.partial(choose_form, classes, self.traits.box_format, stated)
        if sample is not None:
            return choose(sample.cells())
        try:
            stored = self.summary.get("sample_submission")
            return choose(SampleSubmission.of(stored).cells() if stored else None)
        except DataError:
            return choose(None)

    def default_columns(self, wishes: Wishes) -> Sequence[str]:
        """Not the training table's column of boxes, whose cells have another form."""
        return wishes.own_columns[0], BoxScorer.COLUMNS[1]

    def submission_layout(
        self, sample: SampleSubmission, wishes: Wishes
    ) -> SubmissionLayout | None:
        wishes.refuse_probabilities()
        if len(sample.columns) != 2:
            return None
        form = self.string_form(wishes.box_format, sample if sample.rows else None)
        return SubmissionLayout(lambda boxes: [[form.write(boxes)]])


class BoxScorer(Scorer[BoxAnswer]):
    """Reads dicts of boxes, cells such as `PredictionString`, and COCO's results."""

    DEFAULT_METRIC = "map"
    DEFAULT_THRESHOLD = -math.inf  # As on a leaderboard, every box that is given counts.
    COLUMNS = ("image_id", "PredictionString")
    CELLS = CellForm(
        re.compile(r"\d\s+\d"), are_numbers=False, may_be_blank=True, noun="all of an image's boxes"
    )
    TAKES = ("iou_thresholds", "box_format")

    def __init__(self, task: ScoredBoxes) -> None:
        self._task, self.classes = task, Classes(task.names)
        self._form = task.string_form(None)
        self._ious: Ious | None = None

    def using(self, settings: ScoreSettings) -> Self:
        scorer = super().using(settings)
        scorer._form = self._task.string_form(settings.box_format)
        if settings.iou_thresholds is not None:
            scorer._ious = parse_ious(settings.iou_thresholds)
        return scorer

    @property
    def reading(self) -> str:
        return f"as {self._form}"

    def truth(self, example: Example) -> TrueBoxes:
        coco_id = int(example.get(COCO_ID, -1))
        return TrueBoxes(self._task.boxes(example), example["original_size"], coco_id)

    def accept(self, output: Output, size: Size, thresholds: np.ndarray) -> Detections:
        boxes = output if isinstance(output, Detections) else read_detections(output, self.classes)
        check_in_pixels(boxes.xywh, size)
        if thresholds.max() > -math.inf:
            boxes = boxes[boxes.scores > thresholds[boxes.labels]]
        return dataclasses.replace(boxes, size=size)

    def parse(self, text: str, size: Size) -> Detections:
        return self._form.read(text, size)

    def parse_columns(self, cells: Sequence[str | float], size: Size) -> list[Part]:
        raise ValueError("an image's boxes must all be in one column, such as PredictionString")

    def results_file(self) -> CocoResults:
        return CocoResults(self._task.category_ids, COCO_ID in self._task.features)

    def agree(self, first: BoxAnswer, second: BoxAnswer) -> bool:
        def rows(answer: BoxAnswer) -> set[tuple[float, ...]]:
            if isinstance(answer, TrueBoxes):
                answer = Detections(
                    answer.boxes.xywh, np.ones(len(answer.boxes)), answer.boxes.labels
                )
            return set(map(tuple, np.asarray(answer).round(3)))

        return rows(first) == rows(second)

    def metrics(self, beta: float) -> dict[str, Metric]:
        names = ("map", "mar", "voc_map", "voc07_map")
        averages = {name: average_metric(name, self._ious, self.classes.names) for name in names}
        counted = {name: metric.metric() for name, metric in self._counted(beta).items()}
        return {name: metric for name, metric in averages.items() if metric} | counted

    def _counted(self, beta: float) -> dict[str, CountedMetric]:
        return {
            "precision": CountedMetric.precision(self._ious),
            "f<beta>": CountedMetric.f_beta(self._ious, beta),
        }

    def metric(self, choice: str | Function | None) -> Metric:
        """A name such as "map" may also have an IoU and options."""
        if isinstance(choice, str):
            name = metric_key(choice)[0]
            if metric := average_metric(name, self._ious, self.classes.names):
                return metric
        try:
            return super().metric(choice)
        except UsageError as error:
            raise UsageError(f"{error} A name such as map50 or voc_map40 sets the IoU.") from None

    def custom_metric(self, title: str, function: Function) -> Metric:
        if self._ious is not None:
            raise UsageError("iou_thresholds is for the named metrics, and not for a function.")
        return function_metric(title, function)

    def sweep(self, choice: str | Function | None) -> BoxSweep:
        key, beta = metric_key(str("f1" if choice is None else choice))
        if metric := self._counted(beta).get(key):
            return BoxSweep(metric)
        raise UsageError(
            "A threshold for boxes is chosen by 'precision', or by an F score such as 'f1' or "
            "'f2'. Average precision needs none: it never rises when the worst boxes are cut."
        )
