"""A submission's cell of boxes, such as Kaggle's `PredictionString`: its form, read and written."""

from __future__ import annotations

import dataclasses
import functools
import re
from collections.abc import Sequence

import numpy as np

from sartorius_cassava_datasets.errors import DataError, UsageError
from sartorius_cassava_datasets.geometry.placement import Size
from sartorius_cassava_datasets.io.table_values import is_missing, number_in, parse_float, quoted
from sartorius_cassava_datasets.tasks.boxes.detections import (
    Detections,
    checked_boxes,
    checked_scores,
)
from sartorius_cassava_datasets.tasks.boxes.image_boxes import BOX_FORMATS
from sartorius_cassava_datasets.tasks.classes import Classes
from sartorius_cassava_datasets.tasks.submitting import class_spellings
from sartorius_cassava_datasets.wording import listed

_CLASS_WORDS = ("class", "name", "index")
"""A class as the source numbers it, by its name, and by its place among the dataset's."""
_BOX_WORDS = {
    "xywh": "x y width height",
    "xyxy": "xmin ymin xmax ymax",
    "yxyx": "ymin xmin ymax xmax",
    "cxcywh": "x_centre y_centre width height",
}
_NO_FINDING_BOX = [0, 0, 1, 1]
_NO_FINDING_NAME = re.compile(r"no[ _-]?findings?|none|negative", re.IGNORECASE)
_GIVE_FORMAT = "--box-format (box_format=)"


@dataclasses.dataclass(frozen=True)
class BoxClasses:
    """The dataset's classes, with the source's own number for each if it has any."""

    classes: Classes
    ids: Sequence[int] = ()

    @functools.cached_property
    def _by_id(self) -> dict[float, int]:
        return {number: label for label, number in enumerate(self.ids)}

    @property
    def are_numbered(self) -> bool:
        return bool(self.ids) or len(self.classes.values) == len(self.classes)

    def words(self, style: str) -> Sequence[str]:
        """Each class as one of `_CLASS_WORDS` writes it."""
        if style == "class" and self.ids:
            return list(map(str, self.ids))
        if style == "name" or (style == "class" and self.classes.values):
            return ["_".join(name.split()) for name in self.classes.names]
        return list(map(str, range(len(self.classes))))

    def find(self, word: str, style: str = "class") -> int | None:
        number = number_in(word)
        if number is not None and style == "index":
            return int(number) if number in range(len(self.classes)) else None
        if number is not None and style == "class" and self.ids:
            return self._by_id.get(number)
        return self.classes.find(word)

    def means_no_finding(self, word: str, style: str = "class") -> bool:
        """Whether it does so before the box 0 0 1 1."""
        label = self.find(word, style)
        return label is None or bool(_NO_FINDING_NAME.fullmatch(self.classes.names[label]))


@dataclasses.dataclass(frozen=True)
class StringForm:
    """What a cell holds for each box. All its words are joined by spaces."""

    classes: BoxClasses
    fields: tuple[str, ...]
    """In their order: a box's format, "score" if it has one, and any of `_CLASS_WORDS`."""
    is_stated: bool = False
    """Whether the caller has said so."""
    in_fractions: bool = False
    spellings: Sequence[str] = ()
    """Of the classes, where a sample has its own."""
    no_finding: str | None = None
    """The class that says of an image that it has no object, with the box 0 0 1 1."""

    @property
    def box_format(self) -> str:
        return next(field for field in self.fields if field in BOX_FORMATS)

    @property
    def class_style(self) -> str | None:
        return next((field for field in self.fields if field in _CLASS_WORDS), None)

    def __str__(self) -> str:
        words = " ".join(_BOX_WORDS.get(field, field) for field in self.fields)
        return f"{words}, in fractions" if self.in_fractions else words

    def columns(self, text: str) -> dict[str, list[list[str]]]:
        """Each field's columns of words: four for the box, and one for any other."""
        words, width = [] if is_missing(text) else text.split(), len(self.fields) + 3
        if len(words) % width:
            raise ValueError(f"it has {len(words)} values, and a box takes {width}")
        columns = (words[place::width] for place in range(width))
        return {
            field: [next(columns) for _ in range(4 if field in BOX_FORMATS else 1)]
            for field in self.fields
        }

    def read(self, text: str, size: Size) -> Detections:
        """Raises ValueError."""
        try:
            return self._read(text, size)
        except ValueError as error:
            raise ValueError(
                f"{error} (a box was read as '{self}'; if it is written otherwise, say so with "
                f"{_GIVE_FORMAT}, such as 'xywh' or 'class score xyxy')"
            ) from None

    def _read(self, text: str, size: Size) -> Detections:
        columns = self.columns(text)
        numbers = _numbers(columns[self.box_format]).T
        scores = _numbers(columns["score"])[0] if "score" in columns else np.ones(len(numbers))
        scores, labels = checked_scores(scores, len(numbers)), np.zeros(len(numbers), np.int64)
        if style := self.class_style:
            labels = self._labels(
                columns[style][0], (numbers == _NO_FINDING_BOX).all(axis=1), style
            )
        xywh = checked_boxes(numbers[labels >= 0], self.box_format)
        return Detections(
            xywh * np.tile(size[::-1], 2) if self.in_fractions else xywh,
            scores[labels >= 0],
            labels[labels >= 0],
            max(scores[labels < 0].tolist(), default=None),
            sizes_assumed=self.box_format == "xywh" and not self.is_stated,
        )

    def _labels(self, words: Sequence[str], is_unit_box: np.ndarray, style: str) -> np.ndarray:
        """-1 for no finding."""
        labels = np.array([self._label(word, style) for word in words], np.int64)
        for place in np.flatnonzero(is_unit_box | (labels < 0)).tolist():
            word = words[place]
            if not is_unit_box[place]:
                choices = listed(self.spellings or self.classes.words(style), "or", most=12)
                raise ValueError(f"{quoted(word)} is not a known class ({choices})")
            if word not in self.spellings and self.classes.means_no_finding(word, style):
                labels[place] = -1
        return labels

    @functools.cached_property
    def _known(self) -> dict[str, int]:
        return {word: label for label, word in enumerate(self.spellings)}

    def _label(self, word: str, style: str) -> int:
        if word not in self._known:
            label = self.classes.find(word, style)
            self._known[word] = -1 if label is None else label
        return self._known[word]

    def write(self, boxes: Detections) -> str:
        """The best box first."""
        boxes, digits = boxes.best_first(), 6
        if self.in_fractions:
            assert boxes.size is not None
            boxes = dataclasses.replace(boxes, xywh=boxes.xywh / np.tile(boxes.size[::-1], 2))
            digits = 10
        spellings = self.spellings or self.classes.words(self.class_style or "class")
        rows = zip(
            (spellings[label] for label in boxes.labels.tolist()),
            boxes.scores.tolist(),
            boxes.to(self.box_format).round(digits).tolist(),
            strict=True,
        )
        texts = [self._text(*row) for row in rows]
        if self.no_finding is not None and (boxes.no_finding is not None or not texts):
            score = 1.0 if boxes.no_finding is None else boxes.no_finding
            texts.append(self._text(self.no_finding, score, _NO_FINDING_BOX))
        return " ".join(texts)

    def _text(self, class_word: str, score: float, box: Sequence[float]) -> str:
        words = {"score": _plain(_shortened(score)), self.box_format: " ".join(map(_plain, box))}
        return " ".join(words.get(field, class_word) for field in self.fields)


def _numbers(columns: Sequence[Sequence[str]]) -> np.ndarray:
    try:
        return np.array(columns, np.float64)
    except ValueError:
        return np.array([list(map(parse_float, column)) for column in columns], np.float64)


def _shortened(score: float) -> float:
    """Without the digits that only widening has added: 0.8, and not 0.800000011920929."""
    narrow = np.float32(score)
    return float(str(narrow) if float(narrow) == score else f"{score:.10g}")


def _plain(number: float) -> str:
    """Without an exponent or a needless ".0"."""
    text = repr(number + 0.0)  # Adding 0 makes -0 positive.
    return np.format_float_positional(number, trim="-") if "e" in text else text.removesuffix(".0")


def choose_form(
    classes: BoxClasses, table_format: str | None, stated: str | None, sample: Sequence[str] | None
) -> StringForm:
    """The form that the caller states, or else that of a sample's cells, or the dataset's own.

    A sample's `0 0 50 50` may be sizes or corners. Competitions take boxes as their training
    table gives them, so `table_format` decides. Raises DataError where the form is not certain.
    """
    words, in_fractions = _stated_words(stated, classes)
    box_format = next((word for word in words if word in BOX_FORMATS), table_format)
    if len(words) > 1:
        form = StringForm(classes, words, True, in_fractions)
        return _with_no_finding(form, sample or ())
    forms = [
        StringForm(classes, (*first, "score", box_format or "xyxy"), bool(words), in_fractions)
        for first in ([("class",)] if len(classes.classes) > 1 else [(), ("class",)])
    ]
    if sample is None:
        return forms[0]
    cells = [cell for cell in sample if not is_missing(cell)]
    fitting = [form for form in forms if cells and all(_fits(form, cell) for cell in cells)]
    if len(fitting) != 1:
        example = " ".join(forms[0].fields)
        raise _uncertain(cells, "what it holds for a box", f"in their order, as in {example!r}")
    if not words and box_format not in ("xywh", "xyxy"):
        raise _uncertain(cells, "whether a box ends in sizes or in a corner", "'xywh' or 'xyxy'")
    return _with_spellings(_with_no_finding(fitting[0], cells), cells)


def _stated_words(stated: str | None, classes: BoxClasses) -> tuple[tuple[str, ...], bool]:
    """The fields, and whether boxes are in fractions."""
    if stated is None:
        return (), False
    given = str(stated).lower().replace(",", " ").split()
    words = tuple(word for word in given if word != "fractions")
    formats, styles, scores = (
        sum(word in kind for word in words) for kind in (BOX_FORMATS, _CLASS_WORDS, ["score"])
    )
    if formats != 1 or max(styles, scores) > 1 or formats + styles + scores < len(words):
        raise UsageError(
            f"box_format cannot be {stated!r:.80}. Give one of {listed(BOX_FORMATS, 'or')}; or all "
            "that a box has, in order, as in 'class score xyxy'. A class is 'class' (the source's "
            "number), 'name' or 'index' (from 0), and 'fractions' means not in pixels."
        )
    if len(words) > 1 and not styles and len(classes.classes) > 1:
        raise UsageError(
            f"box_format {stated!r} has no class, and the dataset has {len(classes.classes)}. "
            f"Put it in its place, as in 'class {' '.join(words)}'."
        )
    return words, len(words) < len(given)


def _fits(form: StringForm, cell: str) -> bool:
    """Whether a sample's cell can be of this form, and does not look like another."""
    try:
        columns = form.columns(cell)
        numbers, scores = _numbers(columns[form.box_format]).T, _numbers(columns["score"])[0]
        checked_boxes(numbers, form.box_format)
    except ValueError:
        return False
    are_fractions = numbers.max() <= 1 and (numbers % 1).any()
    class_is_score = any("." in word for column in columns.get("class", ()) for word in column)
    has_scores = ((scores > 0) & (scores <= 1)).all()
    return bool(has_scores and not class_is_score and (form.in_fractions or not are_fractions))


def _shown_classes(form: StringForm, cells: Sequence[str]) -> list[tuple[str, bool]]:
    """Each class in a sample's cells, and whether it stands for no finding."""
    if (style := form.class_style) is None:
        return []
    shown = []
    for cell in cells:
        if len(cell.split()) % (len(form.fields) + 3) == 0:
            columns = form.columns(cell)
            for word, *box in zip(*columns[style], *columns[form.box_format], strict=True):
                is_unit_box = list(map(number_in, box)) == _NO_FINDING_BOX
                shown.append((word, is_unit_box and form.classes.means_no_finding(word, style)))
    return shown


def _with_no_finding(form: StringForm, cells: Sequence[str]) -> StringForm:
    words = (word for word, is_nothing in _shown_classes(form, cells) if is_nothing)
    return dataclasses.replace(form, no_finding=next(words, None))


def _with_spellings(form: StringForm, cells: Sequence[str]) -> StringForm:
    """Writes classes as the sample does: by the source's numbers, or by their names."""
    classes, shown = form.classes, _shown_classes(form, cells)
    words = [word for word, is_nothing in shown if not is_nothing]
    are_numbers = all(number_in(word) is not None for word, _ in shown)
    if not shown or (are_numbers and classes.are_numbered):
        return form
    if len(classes.classes) == 1 and len(set(words)) == 1:
        return dataclasses.replace(form, spellings=words[:1])
    if not are_numbers and None not in map(classes.classes.find, words):
        spellings = class_spellings(classes.classes, words) or classes.classes.names
        return dataclasses.replace(form, spellings=["_".join(name.split()) for name in spellings])
    example = f"'index score {form.box_format}'"
    order = listed(classes.classes.names, most=5)
    raise _uncertain(
        cells, "how it writes each class", f"such as {example} to count {order} from 0"
    )


def _uncertain(cells: Sequence[str], question: str, choices: str) -> DataError:
    shown = f"cells such as {quoted(cells[0])}" if cells else "empty cells"
    return DataError(
        f"The sample submission has {shown}, which leave open {question}. Look that up in the "
        f"competition's description, and give {_GIVE_FORMAT}: {choices}."
    )
