"""What masks and instances have in common: answers made of runs, their overlap and their tables."""

from __future__ import annotations

import abc
import re
from collections.abc import Sequence

import numpy as np
import numpy.typing as npt

from sartorius_cassava_datasets.geometry.placement import Size
from sartorius_cassava_datasets.io import relative_runs, rle
from sartorius_cassava_datasets.io.table_values import is_missing, name_key
from sartorius_cassava_datasets.tasks.auditing import OUTLIERS, PredictionCheck
from sartorius_cassava_datasets.tasks.classes import Classes, words_of
from sartorius_cassava_datasets.tasks.column_names import Role, names_class_column, role_of
from sartorius_cassava_datasets.tasks.run_cells import RunCells
from sartorius_cassava_datasets.tasks.scoring import ANY_CLASS, Answer, CellForm, Part, Scorer
from sartorius_cassava_datasets.tasks.submitting import (
    Rows,
    SampleSubmission,
    SubmissionLayout,
    Wishes,
    class_order,
    class_spellings,
)
from sartorius_cassava_datasets.tasks.sweeps import ratio
from sartorius_cassava_datasets.tasks.totals import SummedTotals, Totals

_BOX_COLUMN = re.compile("predictionstring|.*box.*")
_RUNS_COLUMN = re.compile(
    ".*(rle|encod|runs|runlength).*|(pred(icted)?)?(masks?|segmentation)|pixels"
)
_FIGURE_WORD = re.compile("counts?|n|num|number|has|is|area|present|prob(ability)?|score")

CLOSE = 0.9
"""From this score on, a model and the truth differ only in where they draw an edge."""

RUN_CELLS = CellForm(
    re.compile(r"\d\D+\d"),
    are_numbers=False,
    may_be_blank=True,
    row_per_class=True,
    noun="runs, and not with boxes or scores",
)


def shared_and_union(first: np.ndarray, second: np.ndarray, size: Size) -> tuple[int, int]:
    """The pixels that two masks' runs have in common, and that they have together."""
    union = rle.area(rle.checked(np.concatenate([first, second]), int(size[0]) * int(size[1])))
    return rle.area(first) + rle.area(second) - union, union


def dice(shared: int, union: int) -> float:
    return 2 * shared / (shared + union) if union else 1.0


def global_dice(overlaps: np.ndarray) -> np.ndarray:
    """From (..., 2): the shared pixels and the union of many masks, as if they were one."""
    return ratio(2 * overlaps[..., 0], overlaps.sum(axis=-1), 1.0)


def global_dice_totals(overlaps: Sequence[npt.ArrayLike]) -> Totals:
    return SummedTotals(np.array(overlaps, np.int64), global_dice)


def iou(shared: int, union: int) -> float:
    return shared / union if union else 1.0


class RunsScorer(Scorer[Answer]):
    """Reads and writes cells that hold runs."""

    CELLS = RUN_CELLS
    cells: RunCells

    def check_cells(self, cells: Sequence[str]) -> None:
        self.cells.check_column(cells)

    def parse_columns(self, cells: Sequence[str | float], size: Size) -> list[Part]:
        return list(enumerate(self.parse(str(cell), size) for cell in cells))

    @abc.abstractmethod
    def texts(self, answer: Answer) -> list[Part]:
        """The class and the text of each of an answer's cells."""

    def check_classes(self, answer: Answer) -> None:
        """Refuses an answer that does not say its classes, where the truth has several."""


class RunsCheck(PredictionCheck[Answer]):
    """Doubts an annotation that scores unusually low."""

    SUGGESTS_LABELS = False

    ERROR = "The error is 1 less the image's score."
    RULE = (
        f"The error is {OUTLIERS}, among the images of its class in which anything is true or "
        f"predicted; and the score is below {CLOSE}, for masks the Dice of some class."
    )


def paint_runs(masks: Sequence[np.ndarray], size: Size, order: rle.Order) -> np.ndarray:
    """Masks' runs as one map of ids. The largest first, so that none is hidden whole."""
    ids = np.zeros(size[0] * size[1], np.int32)
    for number, runs in sorted(enumerate(masks, 1), key=lambda part: -part[1][:, 1].sum()):
        ids[rle.pixel_indices(runs)] = number
    return ids.reshape(size, order=order)


def columns_with_class(classes: Classes, wishes: Wishes) -> Sequence[str]:
    """The dataset's own columns, with one for the class if there are several."""
    image_id, *others = wishes.own_columns
    if len(others) > 1 or len(classes) < 2:
        return wishes.own_columns
    return [image_id, "class", *others]


def _is_empty_mask(cell: str) -> bool:
    return is_missing(cell) or cell in ("-1", "1 0")


def _shows_runs(sample: SampleSubmission, place: int, classes: Classes, wishes: Wishes) -> bool:
    column = sample.columns[1 + place]
    if _BOX_COLUMN.fullmatch(name_key(column)) and column not in wishes.own_columns:
        return False
    if column not in wishes.own_columns and not _RUNS_COLUMN.fullmatch(name_key(column)):
        # Only its name could tell runs from a count, a flag or a box.
        blank = wishes.traits.empty_mask
        shown = [cell for cell in sample.cells(place) if not _is_empty_mask(cell) and cell != blank]
        if {len(cell.split()) for cell in shown} in ({1}, {4}):
            return False
        is_class = classes.find(column) is not None
        if not is_class and any(map(_FIGURE_WORD.fullmatch, words_of(column))):
            return False
    parse = relative_runs.parse if wishes.traits.relative_runs else rle.parse
    for cell in sample.cells(place):
        words = cell.split()
        is_placeholder = len(words) <= 2 and all(map(str.isdigit, words))
        if not _is_empty_mask(cell) and not is_placeholder:
            try:
                parse(cell, rle.MOST_PIXELS)
            except ValueError:
                return False
    return True


def _class_place(sample: SampleSubmission, classes: Classes) -> int | None:
    """Severstal's class comes after its runs, and UW-Madison's before."""
    places = [place for place in (0, 1) if names_class_column(sample.columns[1 + place])]
    if len(places) != 1:
        places = [
            place
            for place in (0, 1)
            if role_of(sample.columns[1 + place], ()) not in (Role.MEASURE, Role.PROBABILITY)
            and any(classes.find(cell) is not None for cell in sample.cells(place))
        ]
    if not places and not sample.rows:  # The builder's own columns have it in the middle.
        return 0
    return places[0] if len(places) == 1 else None


def runs_layout(
    scorer: RunsScorer[Answer], sample: SampleSubmission, wishes: Wishes
) -> SubmissionLayout | None:
    """Runs in one column, in a column for each class, or beside a column of classes."""
    wishes.refuse_probabilities()
    classes, columns = scorer.classes, sample.columns[1:]
    row_per_object = scorer.CELLS.row_per_object
    order = class_place = None
    if not row_per_object and len(columns) > 1:
        order = class_order(classes, columns)
    if not order and len(columns) == 2 and len(classes):
        class_place = _class_place(sample, classes)
    is_one_column = len(columns) == 1 and (row_per_object or len(classes) == 1)
    if is_one_column and wishes.for_score and len(classes) > 1:
        return None
    places = [place for place in range(len(columns)) if place != class_place]
    if not (order or class_place is not None or is_one_column):
        return None
    if not all(_shows_runs(sample, place, classes, wishes) for place in places):
        return None
    blanks = [cell for place in places for cell in sample.cells(place) if _is_empty_mask(cell)]
    empty = blanks[0] if blanks and not wishes.for_score else wishes.traits.empty_mask

    def parts(answer: Answer) -> list[tuple[int, str]]:
        # Kaggle wants a row even for an image without objects.
        return [(n, text or empty) for n, text in scorer.texts(answer)] or [(ANY_CLASS, empty)]

    def column_a_class(answer: Answer) -> Rows:
        texts = parts(answer)
        return [[texts[number][1] for number in order or ()]]

    if order:
        return SubmissionLayout(column_a_class)
    if class_place is None:
        return SubmissionLayout(
            lambda answer: [[text] for _, text in parts(answer)], None, row_per_object
        )
    if (spellings := class_spellings(classes, sample.cells(class_place))) is None:
        return None

    def row_a_class(answer: Answer) -> Rows:
        scorer.check_classes(answer)
        rows = []
        for number, text in parts(answer):
            name = "" if len(classes) > 1 and number == ANY_CLASS else spellings[number]
            rows.append([text, name] if class_place else [name, text])
        return rows

    return SubmissionLayout(row_a_class, None if row_per_object else class_place, row_per_object)
