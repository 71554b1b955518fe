"""The reader of Kaggle's run-length masks, and the evidence on their order."""

from __future__ import annotations

import dataclasses
import functools
import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import tensorflow_datasets as tfds

from sartorius_cassava_datasets import checks
from sartorius_cassava_datasets.creation.readers.class_names import (
    ClassIndex,
    class_decisions,
    found_classes,
)
from sartorius_cassava_datasets.creation.readers.target_reader import (
    Decision,
    TargetReader,
    TargetSurvey,
)
from sartorius_cassava_datasets.creation.source_images import Entry, SourceImages
from sartorius_cassava_datasets.errors import UsageError
from sartorius_cassava_datasets.io import rle
from sartorius_cassava_datasets.io.handles import Deferred
from sartorius_cassava_datasets.io.images import MAX_PIXELS, load_image
from sartorius_cassava_datasets.io.table_labels import class_name
from sartorius_cassava_datasets.io.table_values import is_missing
from sartorius_cassava_datasets.tasks.instances.instance_runs import join_runs
from sartorius_cassava_datasets.tasks.instances.instances_task import instance_features
from sartorius_cassava_datasets.tasks.task import Example, Size

ORDERS: dict[str, rle.Order] = {"rows": "C", "columns": "F"}
_EMPTY_MASKS = {"-": "-", "-1": "-1", "-1.0": "-1", "[]": "[]"}
"""What tables write for an empty mask beside a blank, and what a submission then writes."""
_SPREADSHEET_CELL_LIMITS = (32_759, 32_767)


def parse_runs(text: str) -> np.ndarray:
    """Whether they fit the image is seen later, when its size is known."""
    if is_missing(text) or text in _EMPTY_MASKS:
        return rle.NO_RUNS
    runs = rle.parse(text, MAX_PIXELS)
    if 2 * len(runs) <= text.count(" ") and 2 * len(runs) < len(text.split()):
        raise ValueError("the runs overlap, as they would if each start counted from the last run")
    return runs


@dataclasses.dataclass(frozen=True)
class Runs(TargetReader):
    """Run-length masks, whose pixels count from 1 along the "rows" or down the "columns".

    `classes` is the column with each row's class. With `instances`, each row is an object.
    `unlisted` says what images without a row are: "empty" masks, or to "skip". An order that the
    images contradict is refused, unless `check_order` is false.
    """

    column: str
    order: str
    classes: str | None = None
    instances: bool = False
    unlisted: str | None = None
    check_order: bool = True

    def __post_init__(self) -> None:
        checks.one_of("unlisted", self.unlisted, (None, "empty", "skip"))
        checks.one_of("order", self.order, tuple(ORDERS))
        if not isinstance(self.column, str) or not isinstance(self.classes, str | None):
            raise UsageError("The `column` and `classes` of Runs each name one column.")

    @property
    def columns(self) -> Sequence[str]:
        return [self.column, self.classes] if self.classes else [self.column]

    @property
    def has_several_rows(self) -> bool:
        return self.instances or self.classes is not None

    @property
    def unlisted_images(self) -> str | None:
        return self.unlisted

    @property
    def sorts_classes(self) -> bool:
        return True

    def survey(self, inputs: SourceImages) -> TargetSurvey:
        feature = "instances" if self.instances else "mask"
        found = TargetSurvey(feature)
        if self.classes is not None:
            names = (class_name(row[self.classes]) for row in inputs.table.rows)
            found = found_classes(feature, names, inputs.describe(self.classes))
        spellings = sorted(inputs.cells(self.column) & _EMPTY_MASKS.keys())
        if spellings:
            details = {**found.details, "empty_mask": _EMPTY_MASKS[spellings[0]]}
            found = dataclasses.replace(found, details=details)
        return found

    def revised(self, inputs: SourceImages, earlier: TargetSurvey) -> TargetSurvey:
        return earlier.with_classes_of(self.survey(inputs))

    def decisions(self, found: TargetSurvey) -> list[Decision]:
        rows = "each row is an object" if self.instances else "an image's rows are joined"
        decisions = [
            Decision("mask", rows, "--instances (instances=)"),
            Decision("run order", self.order, "--run-order (order=)"),
        ]
        if found.classes:
            decisions += class_decisions(found, "")
        return decisions

    def attributes(self, found: TargetSurvey) -> dict[str, Any]:
        return {"RUN_ORDER": self.order, "EMPTY_MASK": found.details.get("empty_mask", "")}

    def features(self, found: TargetSurvey) -> dict[str, Any]:
        if self.instances:
            return instance_features(labelled=bool(found.classes))
        if len(found.classes) < 2:
            return {"mask": tfds.features.Image(shape=(None, None, 1), doc="1 in the mask.")}
        shape, doc = (None, None, len(found.classes)), "0 or 1, in a channel for each class."
        return {"mask": tfds.features.Tensor(shape=shape, dtype=np.uint8, encoding="zlib", doc=doc)}

    def reader(self, inputs: SourceImages, found: TargetSurvey) -> Callable[[Entry], Example]:
        longest = max(len(row[self.column]) for row in inputs.table.rows)

        def parse(text: str) -> np.ndarray:
            if len(text) == longest and longest in _SPREADSHEET_CELL_LIMITS:
                raise ValueError(f"the runs end at {longest} characters, where spreadsheets cut")
            return parse_runs(text)

        parse_class = ClassIndex(found.classes).number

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
            arguments = [part[:2] for part in parts], ORDERS[self.order], len(found.classes)
            return {found.feature: Deferred(draw, arguments)}

        return read


Parts = Sequence[tuple[int, np.ndarray]]


def _check(lines: Sequence[int], parts: Parts, size: Size) -> None:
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
    lines: Sequence[int], size: Size, _: Any, parts: Parts, order: rle.Order, classes: int
) -> np.ndarray:
    _check(lines, parts, size)
    mask = np.zeros((*size, classes or 1), np.uint8)
    for number, runs in parts:
        mask[..., number] |= rle.decode(runs, size, order)
    return mask


def _instances(
    lines: Sequence[int], size: Size, _: Any, parts: Parts, order: rle.Order, classes: int
) -> Example:
    _check(lines, parts, size)
    runs, run_count = join_runs([rle.reorder(runs, size, order, "C") for _, runs in parts])
    labels = {"label": np.array([number for number, _ in parts], np.int32)} if classes else {}
    return {"runs": runs, "run_count": run_count, **labels}


_MOST_IMAGES, _MOST_PIXELS = 40, 40_000_000
_FAR_LONGER = 2
_CHANCE = 0.005


@dataclasses.dataclass(frozen=True)
class RunSample:
    image_id: str
    pixels: np.ndarray
    """uint16 (height, width, 3)."""
    masks: Mapping[str, np.ndarray]
    """In each order."""


def run_samples(inputs: SourceImages, column: str) -> Iterator[RunSample]:
    """Annotated images from all over the table. Invalid ones are the build's to report."""
    entries, count, pixel_count = inputs.entries, 0, 0
    for place in np.random.default_rng(0).permutation(len(entries)):
        entry = entries[place]
        try:
            runs = np.concatenate([parse_runs(row[column]) for row in entry.rows])
            if not len(runs) or entry.image is None:
                continue
            image = load_image(entry.image.read_bytes(), 3, dtype=np.uint16)
            if image.orientation:  # Its runs may be those of the unturned picture.
                continue
            pixels = image.pixels
            size = pixels.shape[0], pixels.shape[1]
            runs = rle.checked(runs, size[0] * size[1])
        except (OSError, ValueError):
            continue
        masks = {name: rle.decode(runs, size, order) for name, order in ORDERS.items()}
        yield RunSample(entry.image_id, pixels, masks)
        count, pixel_count = count + 1, pixel_count + size[0] * size[1]
        if count == _MOST_IMAGES or pixel_count > _MOST_PIXELS:
            return


def likelier_order(inputs: SourceImages, column: str) -> tuple[str, str] | None:
    """The order that the data clearly favours, and the reason as a clause."""
    # The wrong order shreds an oblong image's mask. A square one's it only mirrors.
    lengths, contrasts = [], []
    for sample in run_samples(inputs, column):
        grey = sample.pixels.sum(axis=2, dtype=np.int32)
        outlines = [_outline_steps(grey, mask) for mask in sample.masks.values()]
        if all(map(len, outlines)):
            contrasts.append(np.sign(outlines[0].mean() - outlines[1].mean()))
            if grey.shape[0] != grey.shape[1]:
                lengths.append(len(outlines[1]) / len(outlines[0]))
    ratio = float(np.median(lengths or [1]))
    if max(ratio, 1 / ratio) >= _FAR_LONGER:
        times = max(ratio, 1 / ratio)
        reason = f"its objects are far more compact, with outlines {times:.0f} times shorter"
        return "rows" if ratio > 1 else "columns", reason
    wins = {"rows": contrasts.count(1), "columns": contrasts.count(-1)}
    best, total = max(wins, key=wins.__getitem__), sum(wins.values())
    if _by_chance(wins[best], total) < _CHANCE:
        return (
            best,
            f"its outlines follow the picture's edges better in {wins[best]} of {total} images",
        )
    return None


def _outline_steps(grey: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """How much the picture changes across each step of the outline, over a few pixels."""
    steps: list[np.ndarray] = []
    for picture, inside in ((grey, mask), (grey.T, mask.T)):
        rows, columns = np.nonzero(inside[1:] != inside[:-1])
        before, after = np.maximum(rows - 1, 0), np.minimum(rows + 2, len(picture) - 1)
        steps.append(np.abs(picture[after, columns] - picture[before, columns]))
    return np.concatenate(steps)


def _by_chance(wins: int, total: int) -> float:
    return sum(math.comb(total, count) for count in range(wins, total + 1)) / 2**total
