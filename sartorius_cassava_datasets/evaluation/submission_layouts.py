"""A sample submission's form, and how one image's prediction fills its columns."""

from __future__ import annotations

import dataclasses
import itertools
import re
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from sartorius_cassava_datasets.errors import DataError, UsageError
from sartorius_cassava_datasets.evaluation.column_names import (
    Role,
    class_named,
    class_of_probability,
    class_sets,
    is_generic,
    names_class_column,
    role_of,
)
from sartorius_cassava_datasets.evaluation.scored_split import ScoredSplit
from sartorius_cassava_datasets.io import rle
from sartorius_cassava_datasets.io.table_labels import SEPARATORS, flag_in, listed_items
from sartorius_cassava_datasets.io.table_values import is_missing, name_key, number_in, quoted
from sartorius_cassava_datasets.tasks.arrays import check_probabilities
from sartorius_cassava_datasets.tasks.classes import Classes, words_of
from sartorius_cassava_datasets.tasks.scorers.masks import MaskScorer
from sartorius_cassava_datasets.tasks.scorers.objects import ObjectScorer
from sartorius_cassava_datasets.tasks.scorers.plain import (
    ClassScorer,
    Guess,
    LabelScorer,
    LabelsScorer,
)
from sartorius_cassava_datasets.tasks.scorers.scorer import ANY_CLASS
from sartorius_cassava_datasets.wording import listed

OTHER_SAMPLE = (
    "Give the right sample submission as sample=, or sample=False for the dataset's own columns."
)


@dataclasses.dataclass(frozen=True)
class SampleSubmission:
    columns: Sequence[str]
    """The id's first."""
    ids: Sequence[str] = ()
    rows: Sequence[Sequence[str]] = ()
    """Some that differ from one another, without their ids."""
    whole_columns: Mapping[int, Sequence[str]] = dataclasses.field(default_factory=dict)
    """By their place after the id, where ids repeat."""
    id_place: int = 0
    """Where the file has the id."""
    class_in_id: bool = False
    """Whether the file joins the first two columns, as in "a.jpg_Fish"."""
    delimiter: str = ","

    @classmethod
    def of(cls, stored: Mapping[str, Any]) -> SampleSubmission:
        if "error" in stored:
            raise DataError(f"{stored['error']}\nNo submission was written. {OTHER_SAMPLE}")
        first = [stored["first_row"][1:]] if stored["first_row"] else []
        keys = ("second_column", "third_column")
        return cls(
            stored["columns"],
            stored["ids"],
            [*first, *stored.get("other_rows", ())],
            {place: stored[key] for place, key in enumerate(keys) if key in stored},
            stored.get("id_place", 0),
            delimiter=stored.get("delimiter", ","),
        )

    def cells(self, place: int = 0) -> list[str]:
        """What it shows in a column, counted from the first after the id."""
        return [row[place] for row in self.rows]

    def with_class_column(self, classes: Classes) -> SampleSubmission:
        """With the ids parted, if each ends in a class."""
        pattern = re.compile(f"(.+?)_({'|'.join(map(re.escape, classes.names))})")
        found = [match.groups() for match in map(pattern.fullmatch, self.ids) if match]
        if len(self.columns) != 2 or not found or len(found) < len(self.ids):
            return self
        (key, runs), (ids, names) = self.columns, zip(*found, strict=True)
        rows = [(names[0], cell) for cell in self.cells()]
        columns = [key, "class", runs]
        return dataclasses.replace(
            self, columns=columns, ids=ids, rows=rows, whole_columns={0: names}, class_in_id=True
        )

    def header(self) -> list[str]:
        return self._with_id(self.columns[0], self.columns[2 if self.class_in_id else 1 :])

    def line(self, image_id: str, cells: Sequence[Any]) -> list[Any]:
        if self.class_in_id:
            return self._with_id(f"{image_id}_{cells[0]}", cells[1:])
        return self._with_id(image_id, cells)

    def _with_id(self, image_id: str, cells: Sequence[Any]) -> list[Any]:
        return [*cells[: self.id_place], image_id, *cells[self.id_place :]]


Rows = Sequence[Sequence[Any]]

_BOX_COLUMN = re.compile("predictionstring|.*box.*")
_RUNS_COLUMN = re.compile(
    ".*(rle|encod|runs|runlength).*|(pred(icted)?)?(masks?|segmentation)|pixels"
)
_FIGURE_WORD = re.compile("counts?|n|num|number|has|is|area|present|prob(ability)?|score")
_FLAG_WORDS = (("false", "true"), ("no", "yes"), ("n", "y"), ("f", "t"))
_MOST_PIXELS = 2**31 - 2
_CASES: Sequence[Callable[[str], str]] = (str, str.lower, str.upper, str.capitalize, str.title)
_JOINS = (("", ""), ("_", " "), (" ", "_"), (" ", "-"), ("_", "-"), ("-", " "), ("-", "_"))


@dataclasses.dataclass(frozen=True)
class SubmissionLayout:
    fill: Callable[[Any], Rows]
    """From an answer to its rows, without the id."""
    class_place: int | None = None
    """Which of those cells is the class, where each class of a mask has a row."""


@dataclasses.dataclass(frozen=True)
class Wishes:
    """What the caller of `write_submission` asks for."""

    probabilities: bool | None
    positive: str | None
    for_score: bool
    """Whether `score` must be able to read the file, which then matters more than the sample."""


def default_sample(task: ScoredSplit, probabilities: bool | None) -> SampleSubmission:
    """The dataset's own columns."""
    scorer, (key, *others) = task.scorer, task.columns
    names = scorer.classes.names
    if len(others) > 1 or len(names) < 2:
        return SampleSubmission(task.columns)
    if scorer.RUNS:
        return SampleSubmission([key, "class", *others])
    if isinstance(scorer, LabelsScorer):
        column_a_class = probabilities or any(scorer.separator in name for name in names)
    else:
        one_will_do = isinstance(scorer, LabelScorer) and scorer.takes_probability
        column_a_class = bool(probabilities) and not one_will_do
    return SampleSubmission([key, *names] if column_a_class else task.columns)


def choose_layout(task: ScoredSplit, sample: SampleSubmission, wishes: Wishes) -> SubmissionLayout:
    """Raises DataError unless the dataset's answers can take the sample's form."""
    scorer = task.scorer
    if wishes.probabilities and not isinstance(scorer, ClassScorer):
        raise UsageError("probabilities=True is for datasets of labels.")
    is_binary = isinstance(scorer, LabelScorer) and len(scorer.classes) == 2
    if wishes.positive is not None and not is_binary:
        raise UsageError("positive is for datasets of two classes.")
    layout = None
    if isinstance(scorer, MaskScorer | ObjectScorer):
        layout = _runs_layout(task, scorer, sample, wishes)
    elif isinstance(scorer, ClassScorer) and (order := _class_order(scorer, sample.columns[1:])):
        layout = _columns_layout(scorer, order, sample, wishes)
    elif len(sample.columns) == 2:
        shown = [cell for cell in sample.cells() if not is_missing(cell)]
        if isinstance(scorer, LabelScorer):
            layout = _label_layout(task, scorer, sample, wishes)
        elif isinstance(scorer, LabelsScorer):
            layout = None if wishes.probabilities else _labels_layout(scorer, shown, wishes)
        elif None not in map(number_in, shown):
            layout = SubmissionLayout(lambda value: [[value]])
    if layout is None:
        raise _misfit(task, sample, wishes)
    return layout


def _misfit(task: ScoredSplit, sample: SampleSubmission, wishes: Wishes) -> DataError:
    names = task.scorer.classes.names
    classes = f" with the classes {listed(names)}" if len(names) > 1 else ""
    example = f", with cells such as {quoted(','.join(sample.rows[0]))}," if sample.rows else ""
    own = listed(default_sample(task, wishes.probabilities).columns)
    runs = " with runs, and not with boxes or scores" if task.scorer.RUNS else ""
    return DataError(
        f"The submission's columns {listed(list(map(quoted, sample.columns)))}{example} do not fit "
        f"this dataset's target{classes}, which fills {own}{runs}. {OTHER_SAMPLE}"
    )


def _class_order(scorer: ClassScorer | MaskScorer, columns: Sequence[str]) -> list[int] | None:
    """The class of each column, if there is a column for each."""
    classes = scorer.classes
    if len(columns) != len(classes):
        return None
    if sets := class_sets(columns, classes):
        numbers = {column: number for number, column in enumerate(sets[0])}
        return [numbers[column] for column in columns]
    order = [class_named(column, classes) for column in columns]
    known = [number for number in order if number is not None]
    return known if len(set(known)) == len(classes) else None


def _columns_layout(
    scorer: ClassScorer, order: Sequence[int], sample: SampleSubmission, wishes: Wishes
) -> SubmissionLayout | None:
    """A column for each class: of probabilities, unless the sample has words such as False."""
    shown = {cell for row in sample.rows for cell in row if not is_missing(cell)}
    if wishes.for_score or wishes.probabilities or None not in map(number_in, shown):
        return _probabilities_layout(scorer, order, wishes)
    spellings = ([case(word) for word in pair] for pair in _FLAG_WORDS for case in _CASES)
    if (words := next((pair for pair in spellings if shown <= set(pair)), None)) is None:
        return None
    return SubmissionLayout(
        lambda guess: [[words[flag] for flag in scorer.scores(Guess(guess.decided))[list(order)]]]
    )


def _probabilities_layout(
    scorer: ClassScorer, order: Sequence[int], wishes: Wishes
) -> SubmissionLayout:
    def fill(guess: Guess) -> Rows:
        scores = scorer.scores(Guess(guess.decided) if wishes.probabilities is False else guess)
        check_probabilities(scores)
        return [list(scores.clip(0, 1)[list(order)])]

    return SubmissionLayout(fill)


def _spellings(
    classes: Classes, shown: Sequence[str], *, numbered: bool = False
) -> Sequence[str] | None:
    """Each class as the sample spells those that it shows. None if that follows no known rule."""
    numbers = [str(number) for number in range(len(classes))]
    known = {text: number for text in shown if (number := classes.find(text)) is not None}
    if not known:
        return numbers if numbered and not classes.values else classes.names
    digits = classes.names if classes.values else numbers
    width = min(map(len, known))
    ways = [
        classes.names,
        classes.titles,
        [title.partition("(")[0].strip() for title in classes.titles],
        digits,
        [f"{number}.0" for number in digits],
        [number.zfill(width) for number in digits],
    ]
    flags = [flag_in(name) for name in classes.names]
    if len(flags) == 2 and None not in flags:
        words = (("0", "1"), *_FLAG_WORDS)
        ways += [[pair[flag or 0] for flag in flags] for pair in words]
    for case, join, way in itertools.product(_CASES, _JOINS, filter(None, ways)):
        spellings = [case(text.replace(*join)) for text in way]
        is_distinct = len(set(spellings)) == len(spellings)
        if is_distinct and all(spellings[number] == text for text, number in known.items()):
            return spellings
    return None


def _label_layout(
    task: ScoredSplit, scorer: LabelScorer, sample: SampleSubmission, wishes: Wishes
) -> SubmissionLayout | None:
    classes = scorer.classes
    shown = [cell for cell in sample.cells() if cell in classes.names or not is_missing(cell)]
    unknown = [cell for cell in shown if classes.find(cell) is None]
    # 0,5 is a half.
    if guesses := [c for c in unknown if number_in(c) is None and _separator_in(classes, [c])]:
        is_wanted = not wishes.probabilities and not wishes.for_score
        return _ranking_layout(classes, guesses) if is_wanted else None
    values = [number for number in map(number_in, shown) if number is not None and 0 <= number <= 1]
    is_flag = 0 < len(values) == len(shown)
    is_number = is_flag and (scorer.takes_probability or any(value % 1 for value in values))
    if len(classes) == 2 and (wishes.probabilities or is_number):
        return _binary_layout(task, scorer, sample, wishes, shown)
    spellings = _spellings(classes, shown, numbered=task.schema.traits.classes_numbered)
    if wishes.probabilities or spellings is None or not _may_stand_in(unknown, classes):
        return None
    if len(unknown) == len(shown) > 1:  # The sample has a vocabulary of its own.
        return None
    decided = SubmissionLayout(lambda guess: [[spellings[guess.decided]]])
    if len(classes) == 2 and sample.rows and not shown and not wishes.for_score:
        return _unless_in_doubt(task, decided, wishes, "empty cells")
    if len(classes) == 2 and not sample.rows:
        return _unless_lone(task, scorer, decided, wishes)
    return decided


def _unless_lone(
    task: ScoredSplit, scorer: LabelScorer, decided: SubmissionLayout, wishes: Wishes
) -> SubmissionLayout:
    """Without a sample, a score for each class gives the class. One probability is not rounded."""
    if wishes.probabilities is False or _has_threshold(task):
        return decided

    def fill(guess: Guess) -> Rows:
        if not guess.is_lone:
            return decided.fill(guess)
        if wishes.for_score and scorer.takes_probability and scorer.positive:
            return [[scorer.scores(guess)[1]]]
        raise UsageError(
            "No sample submission shows whether classes or probabilities are wanted. Pass "
            "probabilities=True for AUC or log loss, or False for classes."
        )

    return SubmissionLayout(fill)


def _unless_in_doubt(
    task: ScoredSplit, decided: SubmissionLayout, wishes: Wishes, shown: str
) -> SubmissionLayout:
    """Rounds no probability to a class unasked, where the sample may want either."""
    if wishes.probabilities is False or _has_threshold(task):
        return decided

    def fill(guess: Guess) -> Rows:
        if guess.scores is not None and set(guess.scores.tolist()) != {0, 1}:
            raise UsageError(
                f"The sample submission shows only {shown}, so it may want classes or "
                "probabilities. Pass probabilities=True for AUC or log loss, or False for classes."
            )
        return decided.fill(guess)

    return SubmissionLayout(fill)


def _may_stand_in(cells: Sequence[str], classes: Classes) -> bool:
    """Whether cells that are no classes look like some that the training images lack."""
    for cell in cells:
        if (number := number_in(cell)) is not None:
            if not number.is_integer() or not (classes.values or number == -1):
                return False
            continue
        if len(classes.values) == len(classes) or flag_in(cell) is not None:
            return False
        if listed_items(cell) is not None or any(map(number_in, cell.split())):
            return False
        if _respells_a_class(cell, classes):
            return False
    return True


def _respells_a_class(cell: str, classes: Classes) -> bool:
    """As class_a does a, a does class_a, and class_0 does the first of cat and dog."""
    words, names = set(words_of(cell)), [set(words_of(name)) for name in classes.names]
    if any(words and name and (words <= name or name <= words) for name in names):
        return True
    has_numbers = any(word.isdecimal() for name in names for word in name)
    return not has_numbers and any(w.isdecimal() and int(w) <= len(classes) for w in words)


def _binary_layout(
    task: ScoredSplit,
    scorer: LabelScorer,
    sample: SampleSubmission,
    wishes: Wishes,
    shown: Sequence[str],
) -> SubmissionLayout | None:
    """One number for two classes: a probability, or 1 for the positive class."""
    if wishes.for_score and not scorer.takes_probability:
        return None
    positive = _positive_class(scorer, sample.columns[1], wishes)
    layout = _number_layout(task, scorer, positive, wishes, shown)
    if positive or wishes.positive is None or wishes.for_score:
        return layout
    first, second = map(quoted, scorer.classes.names)

    def fill(guess: Guess) -> Rows:
        if guess.is_lone:
            raise UsageError(
                f"One probability p stands for the second class, {second}, and positive is "
                f"{first}. Give a score for each: [p, 1 - p] if p is that of {first}, or "
                f"[1 - p, p] if it is that of {second}, as from a model trained on these labels."
            )
        return layout.fill(guess)

    return SubmissionLayout(fill)


def _number_layout(
    task: ScoredSplit, scorer: LabelScorer, positive: int, wishes: Wishes, shown: Sequence[str]
) -> SubmissionLayout:
    scores = _probabilities_layout(scorer, [positive], wishes)
    if wishes.probabilities is not None or not all(map(str.isdigit, shown)):
        return scores
    decided = _probabilities_layout(
        scorer, [positive], dataclasses.replace(wishes, probabilities=False)
    )
    if len(set(shown)) > 1 or _has_threshold(task):
        return decided
    if not wishes.for_score:
        return _unless_in_doubt(task, decided, wishes, shown[0])

    def fill(guess: Guess) -> Rows:
        """`score` reads probabilities for every metric, and logits only by their class."""
        given = scorer.scores(guess)
        return (decided if given.min() < 0 or given.max() > 1 else scores).fill(guess)

    return SubmissionLayout(fill)


def _has_threshold(task: ScoredSplit) -> bool:
    """A threshold of the caller's own is a wish for classes."""
    return bool((task.thresholds(task.images[0]) != 0.5).any())


def named_for_score(
    task: ScoredSplit, sample: SampleSubmission, wishes: Wishes
) -> SampleSubmission:
    """With the class in the header of a lone probability, where `score` would ask for it."""
    scorer = task.scorer
    if not wishes.for_score or not isinstance(scorer, LabelScorer) or len(sample.columns) != 2:
        return sample
    if not scorer.takes_probability or scorer.positive:
        return sample
    numbers = list(map(number_in, sample.cells()))
    is_number = wishes.probabilities or (numbers and None not in numbers)
    if not is_number or class_named(sample.columns[1], scorer.classes) is not None:
        return sample
    return dataclasses.replace(sample, columns=[sample.columns[0], f"p_{scorer.classes.names[1]}"])


def _positive_class(scorer: LabelScorer, column: str, wishes: Wishes) -> int:
    names = scorer.classes.names
    remedy = f"Name the class that 1 stands for, as in positive={names[0]!r}."
    if wishes.positive is not None and not wishes.for_score:
        if (asked := scorer.classes.find(str(wishes.positive))) is None:
            raise UsageError(f"positive must be {listed(names, 'or')}, not {wishes.positive!r}.")
        return asked
    try:
        named = class_of_probability(column, scorer.classes)
    except ValueError as error:
        raise DataError(f"In the sample submission, {error}. {remedy}") from None
    if named is not None:
        return named
    is_plain = scorer.order_is_meant or is_generic(column)
    if (scorer.positive is None or not is_plain) and not wishes.for_score:
        raise DataError(
            f"The submission's column {quoted(column)} names no class, and by the alphabet it "
            f"would hold the probability of {quoted(names[1])}. {remedy}"
        )
    return 1


def _separator_in(classes: Classes, cells: Sequence[str], own: str = " ") -> str | None:
    """What the sample puts between classes, if a cell of it has several."""
    spaced = [f"{mark} " for mark in SEPARATORS]
    for mark in (*spaced, own, *SEPARATORS, " "):
        for cell in cells:
            parts = cell.split(mark)
            is_list = len(parts) > 1 and classes.find(cell) is None
            if is_list and any(classes.find(part) is not None for part in parts):
                return mark
    return None


def _ranking_layout(classes: Classes, cells: Sequence[str]) -> SubmissionLayout | None:
    """As many of the best classes as the sample has guesses, the best first."""
    separator = _separator_in(classes, cells) or " "
    guesses = max((cell.split(separator) for cell in cells), key=len)
    count, spellings = len(guesses), _spellings(classes, guesses)
    unknown = [guess for guess in guesses if classes.find(guess) is None]
    if len(set(guesses)) < count or count > len(classes) or not _may_stand_in(unknown, classes):
        return None
    if spellings is None or any(separator in text for text in spellings):
        return None

    def fill(guess: Guess) -> Rows:
        if guess.scores is None:
            raise ValueError(
                f"the sample submission has {count} guesses an image, so a score for each class "
                "is needed"
            )
        best = np.argsort(-guess.scores, kind="stable")[:count]
        return [[separator.join(spellings[number] for number in best)]]

    return SubmissionLayout(fill)


def _labels_layout(
    scorer: LabelsScorer, shown: Sequence[str], wishes: Wishes
) -> SubmissionLayout | None:
    classes = scorer.classes
    separator = _separator_in(classes, shown, scorer.separator) or scorer.separator
    cells = [cell.split(separator) for cell in shown]
    parts = [part for cell in cells for part in cell]
    if any(len(set(cell)) < len(cell) for cell in cells):  # No list names a class twice.
        are_flags = set(parts) <= {"0", "1"} and {len(cell) for cell in cells} == {len(classes)}
        if not are_flags or wishes.for_score:
            return None
        return SubmissionLayout(lambda guess: [[separator.join(map(str, guess.decided))]])
    spellings = _spellings(classes, parts)
    unknown = [part for part in parts if classes.find(part) is None]
    if spellings is None or not _may_stand_in(unknown, classes):
        return None
    if any(listed_items(cell) is not None for cell in shown):
        return None
    if any(separator in text for text in spellings):
        return None
    return SubmissionLayout(
        lambda guess: [[separator.join(spellings[n] for n in guess.decided.nonzero()[0])]]
    )


def _is_empty_mask(cell: str) -> bool:
    return is_missing(cell) or cell in ("-1", "1 0")


def _shows_runs(task: ScoredSplit, sample: SampleSubmission, place: int) -> bool:
    column = sample.columns[1 + place]
    if _BOX_COLUMN.fullmatch(name_key(column)) and column not in task.columns:
        return False
    if column not in task.columns and not _RUNS_COLUMN.fullmatch(name_key(column)):
        # Only its name could tell runs from a count, a flag or a box.
        blank = task.schema.traits.empty_mask
        shown = [cell for cell in sample.cells(place) if not _is_empty_mask(cell) and cell != blank]
        if {len(cell.split()) for cell in shown} in ({1}, {4}):
            return False
        is_class = task.scorer.classes.find(column) is not None
        if not is_class and any(map(_FIGURE_WORD.fullmatch, words_of(column))):
            return False
    for cell in sample.cells(place):
        words = cell.split()
        is_placeholder = len(words) <= 2 and all(map(str.isdigit, words))
        if not _is_empty_mask(cell) and not is_placeholder:
            try:
                rle.parse(cell, _MOST_PIXELS)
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


def _runs_layout(
    task: ScoredSplit, scorer: MaskScorer | ObjectScorer, sample: SampleSubmission, wishes: Wishes
) -> SubmissionLayout | None:
    classes, columns = scorer.classes, sample.columns[1:]
    order = class_place = None
    if isinstance(scorer, MaskScorer) and len(columns) > 1:
        order = _class_order(scorer, columns)
    if not order and len(columns) == 2 and len(classes):
        class_place = _class_place(sample, classes)
    is_one_column = len(columns) == 1 and (scorer.SEVERAL_ROWS or len(classes) == 1)
    if is_one_column and wishes.for_score and len(classes) > 1:
        return None
    places = [place for place in range(len(columns)) if place != class_place]
    if not (order or class_place is not None or is_one_column):
        return None
    if not all(_shows_runs(task, sample, place) for place in places):
        return None
    blanks = [cell for place in places for cell in sample.cells(place) if _is_empty_mask(cell)]
    empty = blanks[0] if blanks and not wishes.for_score else task.schema.traits.empty_mask

    def parts(answer: Any) -> list[tuple[int, str]]:
        # Kaggle wants a row even for an image without objects.
        return [(n, text or empty) for n, text in scorer.texts(answer)] or [(ANY_CLASS, empty)]

    def column_a_class(answer: Any) -> Rows:
        texts = parts(answer)
        return [[texts[number][1] for number in order or ()]]

    if order:
        return SubmissionLayout(column_a_class)
    if class_place is None:
        return SubmissionLayout(lambda answer: [[text] for _, text in parts(answer)])
    if (spellings := _spellings(classes, sample.cells(class_place))) is None:
        return None

    def row_a_class(answer: Any) -> Rows:
        if isinstance(scorer, ObjectScorer):
            scorer.check_classes(answer)
        rows = []
        for number, text in parts(answer):
            name = "" if len(classes) > 1 and number == ANY_CLASS else spellings[number]
            rows.append([text, name] if class_place else [name, text])
        return rows

    return SubmissionLayout(row_a_class, None if scorer.SEVERAL_ROWS else class_place)
