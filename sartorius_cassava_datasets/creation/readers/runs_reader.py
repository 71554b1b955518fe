"""The reader of Kaggle's run-length masks."""

from __future__ import annotations

import dataclasses
import functools
import heapq
from collections.abc import Callable, Sequence
from typing import Self

import numpy as np
import tensorflow_datasets as tfds

from sartorius_cassava_datasets import checks
from sartorius_cassava_datasets.creation.entries import Entry
from sartorius_cassava_datasets.creation.readers.class_names import (
    ClassIndex,
    class_decisions,
    survey_classes,
)
from sartorius_cassava_datasets.creation.readers.target_reader import (
    Decision,
    TargetReader,
    TargetSurvey,
)
from sartorius_cassava_datasets.creation.source_images import SourceImages
from sartorius_cassava_datasets.errors import DataError, UsageError
from sartorius_cassava_datasets.geometry.run_masks import RunMask
from sartorius_cassava_datasets.io import relative_runs, rle
from sartorius_cassava_datasets.io.handles import Deferred
from sartorius_cassava_datasets.io.table_labels import class_name
from sartorius_cassava_datasets.io.table_values import is_missing
from sartorius_cassava_datasets.tasks.instances.instance_runs import join_runs
from sartorius_cassava_datasets.tasks.instances.instances_task import instance_features
from sartorius_cassava_datasets.tasks.task import Example, Size

ORDERS: dict[str, rle.Order] = {"rows": "C", "columns": "F"}
_EMPTY_MASKS = {"-": "-", "-1": "-1", "-1.0": "-1", "[]": "[]"}
"""What tables write for an empty mask beside a blank, and what a submission then writes."""
_SPREADSHEET_CELL_LIMITS = (32_759, 32_767)
_CELLS_SEEN = 500
_RELATIVE = "--relative-runs (relative=True)"
_ABSOLUTE = "--absolute-runs (relative=False)"

Parts = Sequence[tuple[int, np.ndarray]]
"""The class number and the runs of each of an image's rows."""


def parse_runs(text: str, relative: bool = False) -> np.ndarray:
    """A cell's runs. Whether they fit the image is seen later, when its size is known."""
    if is_missing(text) or text in _EMPTY_MASKS:
        return rle.NO_RUNS
    if relative:
        return relative_runs.parse(text, rle.MOST_PIXELS)
    runs = rle.parse(text, rle.MOST_PIXELS)
    if 2 * len(runs) <= text.count(" ") and 2 * len(runs) < len(text.split()):
        raise ValueError("the runs overlap, as they would if each start counted from the last run")
    return runs


def column_parser(inputs: SourceImages, column: str) -> Callable[[str], np.ndarray]:
    """`parse_runs` for a look at a column, before there is a survey."""
    readers = (reader for reader in inputs.arguments.targets if isinstance(reader, Runs))
    relative = next((reader.relative for reader in readers if reader.column == column), None)
    if relative is None:
        relative = relative_runs.are_relative(_some_cells(inputs, column))
    return functools.partial(parse_runs, relative=bool(relative))


def _some_cells(inputs: SourceImages, column: str) -> list[str]:
    """Cells with runs, which are the same ones however the table is sorted."""
    cells = (text for text in inputs.cells(column) if " " in text)
    return heapq.nlargest(_CELLS_SEEN, cells, key=lambda text: (len(text), text))


@dataclasses.dataclass(frozen=True)
class Runs(TargetReader):
    """Run-length masks, whose pixels count from 1 along the "rows" or down the "columns".

    `classes` is the column with each row's class. With `instances`, each row is an object.
    `unlisted` says what images without a row are: "empty" masks, or to "skip". An order that the
    images contradict is refused, unless `check_order` is false.

    A `relative` run is a gap from the end of the last run, and a length. By default the cells
    decide whether they are.
    """

    column: str
    order: str
    classes: str | None = None
    instances: bool = False
    unlisted: str | None = None
    check_order: bool = True
    relative: bool | None = None

    def __post_init__(self) -> None:
        checks.one_of("unlisted", self.unlisted, (None, "empty", "skip"))
        checks.one_of("order", self.order, tuple(ORDERS))
        checks.one_of("relative", self.relative, (None, True, False))
        if not isinstance(self.column, str) or not isinstance(self.classes, str | None):
            raise UsageError("The `column` and `classes` of Runs each name one column.")

    @property
    def columns(self) -> Sequence[str]:
        return [self.column, self.classes] if self.classes else [self.column]

    @property
    def has_several_rows(self) -> bool:
        return self.instances or self.classes is not None

    @property
    def needs_every_group(self) -> bool:
        return True

    @property
    def unlisted_images(self) -> str | None:
        return self.unlisted

    @property
    def sorts_classes(self) -> bool:
        return True

    def following(self, survey: TargetSurvey) -> Self:
        return dataclasses.replace(self, relative="relative_runs" in survey.details)

    def survey(self, inputs: SourceImages) -> TargetSurvey:
        feature = "instances" if self.instances else "mask"
        survey = TargetSurvey(feature)
        if self.classes is not None:
            names = (class_name(row[self.classes]) for row in inputs.table.rows)
            survey = survey_classes(feature, names, inputs.describe(self.classes))
        details = survey.details.copy()
        if spellings := sorted(inputs.cells(self.column) & _EMPTY_MASKS.keys()):
            details["empty_mask"] = _EMPTY_MASKS[spellings[0]]
        if self._are_relative(inputs):
            details["relative_runs"] = True
        return dataclasses.replace(survey, details=details)

    def _are_relative(self, inputs: SourceImages) -> bool:
        cells, column = _some_cells(inputs, self.column), inputs.describe(self.column)
        shown = relative_runs.are_relative(cells)
        if self.relative is None and shown is None and relative_runs.may_be_relative(cells):
            raise DataError(
                f"{column} has runs out of order, so each start may count from the last "
                f"run's end. Pass {_RELATIVE} if it does, or else {_ABSOLUTE}."
            )
        if self.relative is None or shown in (None, self.relative):
            return bool(shown or self.relative)
        if shown:
            raise DataError(
                f"{column} has relative runs: read as absolute, most would lie on one "
                f"another. Pass {_RELATIVE}."
            )
        raise DataError(
            f"{column} has absolute runs: their starts rise, and are no gaps. Pass {_ABSOLUTE}."
        )

    def revised(self, inputs: SourceImages, earlier: TargetSurvey) -> TargetSurvey:
        """The earlier classes keep their numbers, but the table may have other runs."""
        survey = earlier.with_classes_of(self.survey(inputs))
        shown = relative_runs.are_relative(_some_cells(inputs, self.column))
        details = survey.details.copy()
        if shown:
            details["relative_runs"] = True
        elif shown is not None:
            details.pop("relative_runs", None)
        return dataclasses.replace(survey, details=details)

    def decisions(self, survey: TargetSurvey) -> list[Decision]:
        rows = "each row is an object" if self.instances else "an image's rows are joined"
        starts = "absolute, counted from 1"
        if survey.details.get("relative_runs"):
            starts = "relative, each a gap from the end of the last run"
        decisions = [
            Decision("mask", rows, "--instances (instances=)"),
            Decision("run order", self.order, "--run-order (order=)"),
            Decision("run starts", starts, "--relative-runs, --absolute-runs (relative=)"),
        ]
        if survey.classes:
            decisions += class_decisions(survey, "")
        return decisions

    def attributes(self, survey: TargetSurvey) -> dict[str, object]:
        return {
            "RUN_ORDER": self.order,
            "EMPTY_MASK": survey.details.get("empty_mask", ""),
            "RELATIVE_RUNS": survey.details.get("relative_runs", False),
        }

    def features(self, survey: TargetSurvey) -> dict[str, tfds.features.FeatureConnector]:
        if self.instances:
            return instance_features(labelled=bool(survey.classes))
        if len(survey.classes) < 2:
            return {"mask": tfds.features.Image(shape=(None, None, 1), doc="1 in the mask.")}
        shape, doc = (None, None, len(survey.classes)), "0 or 1, in a channel for each class."
        return {"mask": tfds.features.Tensor(shape=shape, dtype=np.uint8, encoding="zlib", doc=doc)}

    def reader(self, inputs: SourceImages, survey: TargetSurvey) -> Callable[[Entry], Example]:
        longest = max(len(row[self.column]) for row in inputs.table.rows)

        def parse(text: str) -> np.ndarray:
            if len(text) == longest and longest in _SPREADSHEET_CELL_LIMITS:
                raise ValueError(f"the runs end at {longest} characters, where spreadsheets cut")
            return parse_runs(text, survey.details.get("relative_runs", False))

        parse_class = ClassIndex(survey.classes).number

        def read(entry: Entry) -> Example:
            parts = []
            for row in entry.rows:
                if (runs := entry.parse(row, self.column, parse)) is not None and len(runs):
                    number = entry.parse(row, self.classes, parse_class) if self.classes else 0
                    parts.append((number or 0, runs, row.line))
            if not self.instances:
                parts.sort(key=lambda part: (part[0], part[1].tobytes()))
            # Rows are for messages, and not among the arguments: sorting a table changes no data.
            draw = functools.partial(
                _instances if self.instances else _mask, [part[2] for part in parts]
            )
            arguments = [part[:2] for part in parts], ORDERS[self.order], len(survey.classes)
            return {survey.feature: Deferred(draw, arguments)}

        return read


def _check_in_range(lines: Sequence[int], parts: Parts, size: Size) -> None:
    outside = [
        str(line)
        for line, (_, runs) in zip(lines, parts, strict=True)
        if runs[-1].sum() > size[0] * size[1] + 1
    ]
    if outside:
        raise ValueError(
            f"the runs in row {', '.join(outside)} are out of range: the image has "
            f"{size[1]} x {size[0]} = {size[0] * size[1]} pixels"
        )


def _mask(
    lines: Sequence[int],
    size: Size,
    _: Sequence[bytes],
    parts: Parts,
    order: rle.Order,
    classes: int,
) -> RunMask:
    """An image's mask, with a channel for each class. A slide's is never drawn."""
    _check_in_range(lines, parts, size)
    numbers = sorted({number for number, _ in parts})
    runs = {(n, 1): rle.union(runs for number, runs in parts if number == n) for n in numbers}
    return RunMask(size, order, classes or 1, runs)


def _instances(
    lines: Sequence[int],
    size: Size,
    _: Sequence[bytes],
    parts: Parts,
    order: rle.Order,
    classes: int,
) -> Example:
    """An image's objects as runs along the rows, computed on a worker."""
    _check_in_range(lines, parts, size)
    runs, run_count = join_runs([rle.reorder(runs, size, order, "C") for _, runs in parts])
    labels = {"label": np.array([number for number, _ in parts], np.int32)} if classes else {}
    return {"runs": runs, "run_count": run_count, **labels}
