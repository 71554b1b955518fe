"""Decides a target's classes, from the names that a source uses or from a file that lists them."""

from __future__ import annotations

import collections
import json
import os
import re
from collections.abc import Collection, Iterable, Mapping, Sequence

from sartorius_cassava_datasets.creation.places import absolute, open_file
from sartorius_cassava_datasets.creation.readers.target_reader import Decision, TargetSurvey
from sartorius_cassava_datasets.creation.source_images import SourceImages
from sartorius_cassava_datasets.errors import DataError, UsageError
from sartorius_cassava_datasets.io.containers.container_table import ContainerTable
from sartorius_cassava_datasets.io.paths import PathLike
from sartorius_cassava_datasets.io.table_labels import class_key, class_name, is_blank
from sartorius_cassava_datasets.io.table_parsing import (
    decode_lines,
    guess_header,
    refusal,
    split_rows,
)
from sartorius_cassava_datasets.io.table_values import (
    is_missing,
    name_key,
    number_in,
    parse_float,
    quoted,
)
from sartorius_cassava_datasets.io.tables import COMMENTS
from sartorius_cassava_datasets.wording import listed, shortened

Columns = str | tuple[str, ...]
"""One column that names classes, or a column of 0 and 1 for each class."""
GivenClasses = PathLike | Mapping[str, str] | Mapping[int, str] | Iterable[object]
"""A file that lists classes, their titles by name, or names or (name, title) pairs."""
TitledClasses = tuple[tuple[str, str], ...]

CLASSES_ARGUMENT = "--classes (classes=)"
_PAIRS_IN_AN_ALPHABET = 3

_HEADER_WORDS = re.compile(
    "(class(es)?|labels?|names?|titles?|categor(y|ies)|ids?|index|number|code|key|value|tags?"
    "|targets?|description|species|diagnosis|disease|breed|grade|type|attribute)+"
)


def given_classes(
    classes: GivenClasses | None, column: Columns | None = None
) -> TitledClasses | None:
    """(name, title) pairs from a list, a dict, or a file that lists them."""
    if classes is None:
        return None
    if isinstance(column, tuple):
        raise UsageError("A list of columns names the classes itself. Leave out `classes`.")
    if isinstance(classes, str | os.PathLike):
        file = open_file(absolute(classes))
        classes = read_class_list(file.read_bytes(), str(file), column)
    items = classes.items() if isinstance(classes, Mapping) else classes
    pairs = [item if isinstance(item, list | tuple) else (item, item) for item in items]
    named = {class_name(str(name)) or str(name): str(title) for name, title in pairs}
    if len(named) < len(pairs) or not named or "" in named:
        raise UsageError("`classes` must name each class once, and none may be blank.")
    return tuple(named.items())


def declared_classes(inputs: SourceImages, column: str) -> TitledClasses | None:
    """The classes that the table itself lists for a column, whether or not a row has each."""
    path = inputs.arguments.table
    table = inputs.open_table(path, None) if path else None
    names = table.classes(column) if isinstance(table, ContainerTable) else []
    return tuple((class_name(name) or name, name) for name in names) or None


def read_class_list(data: bytes, file: str, column: str | None) -> list[tuple[str, str]]:
    """Each class's name and title. A header may be called `column`, as in the table of labels."""
    lines = decode_lines(data, file)
    if file.lower().endswith(".json"):
        return _from_json("\n".join(lines), file)
    if not (first := guess_header(lines)):
        raise refusal(file, "the file is empty", "List the classes in it, one a line.")
    is_list = first.named_width == 1 and not file.lower().endswith((".csv", ".tsv"))
    if is_list:  # A name may hold a comma.
        split = [(line, line, [text]) for line, text in enumerate(lines, 1)]
    else:
        split = split_rows(lines, file, first.delimiter, first.first_line - 1)
    places = [place for place, cell in enumerate(first.cells) if cell][:2]
    rows = []
    for line, _, cells in split:
        if not "".join(cells).strip() or cells[0].startswith(COMMENTS):
            continue
        if len(cells) <= places[-1] or "".join(cells[len(first.cells) :]).strip():
            problem = f"the row has {len(cells)} cells in a table of {len(first.cells)}"
            remedy = f"Complete it, or put quotes around a cell that holds {first.delimiter!r}."
            raise refusal(file, problem, remedy, line)
        name, title = cells[places[0]].strip(), cells[places[-1]].strip()
        rows.append((name, title or name))
    if rows and _starts_with_header(rows, column):
        return rows[1:]
    if rows and not is_list and number_in(rows[0][0]) is None:
        problem = f"{quoted(rows[0][0])} may be a class, or the header"
        remedy = "Start the file with the header 'name', or 'name,title' for two columns."
        raise refusal(file, problem, remedy, first.first_line)
    return rows


def _starts_with_header(rows: Sequence[tuple[str, str]], column: str | None) -> bool:
    name, title = rows[0]
    if number_in(name) is not None:
        return False
    if (
        name != title
        and len(rows) > 1
        and all(number_in(other) is not None for other, _ in rows[1:])
    ):
        return True
    keys = {name_key(name), name_key(title)}
    return name_key(column or "label") in keys or any(map(_HEADER_WORDS.fullmatch, keys))


def _from_json(text: str, file: str) -> list[tuple[str, str]]:
    remedy = "Give a list of names, or an object from names to titles."
    try:
        stored = json.loads(text)
    except ValueError as error:
        raise refusal(file, f"this is not JSON ({error})", remedy) from None
    if isinstance(stored, list) and all(isinstance(name, str | int) for name in stored):
        return [(str(name), str(name)) for name in stored]
    if isinstance(stored, dict) and all(isinstance(title, str) for title in stored.values()):
        return list(stored.items())
    raise refusal(file, "it does not list classes", remedy)


def sorted_classes(names: Iterable[str]) -> list[str]:
    """The different names, in the order of their numbers if all are numbers."""
    ordered = sorted(set(names) - {""})
    try:
        return sorted(ordered, key=parse_float)
    except ValueError:
        return ordered


def survey_classes(
    feature: str, names: Iterable[str], place: str, given: Sequence[tuple[str, str]] | None = None
) -> TargetSurvey:
    """The `given` names and titles, or else `names` in order, each in its commonest spelling."""
    counts = collections.Counter(filter(None, names))
    if given:
        classes, titles = [name for name, _ in given], [title for _, title in given]
    else:
        classes, titles = sorted_classes(_one_spelling_each(feature, counts, place)), []
    if not classes:
        raise DataError(f"{place} holds no class. Check that it is the right one.")
    index = ClassIndex(classes)
    merged = {}
    for spelling in sorted(counts):
        name = index.find(spelling)
        if name and name != spelling:
            merged[spelling] = name
    return TargetSurvey(feature, classes, titles, details={"spellings": merged} if merged else {})


def _one_spelling_each(feature: str, counts: collections.Counter[str], place: str) -> list[str]:
    """The commonest spelling of each class. Refuses two that may be different classes."""
    names = sorted(counts, key=lambda name: (-counts[name], name))
    filled = [name for name in names if not is_missing(name) and name not in ("?", ".")]
    if filled and all(number_in(class_key(name)) is not None for name in filled):
        names = filled  # Among words, "none" and "-" may be classes.
    by_key, by_value = collections.defaultdict(list), collections.defaultdict(list)
    for name in names:
        by_key[class_key(name)].append(name)
    short = [group for key, group in by_key.items() if len(group) > 1 and _is_symbol(key)]
    if len(short) >= _PAIRS_IN_AN_ALPHABET:
        return names
    for key, spellings in by_key.items():
        if (value := number_in(key)) is not None:
            by_value[value].append(spellings[0])
    if doubtful := short + [group for group in by_value.values() if len(group) > 1]:
        both = listed([quoted(name) for name in doubtful[0]])
        remedy = "Spell one class one way, and give different classes clearly different names."
        if feature in ("label", "labels"):
            remedy = f"Spell it one way; or, if they differ, list each with {CLASSES_ARGUMENT}."
        raise DataError(f"{place} holds {both}, which may be one class or not. {remedy}")
    return [spellings[0] for spellings in by_key.values()]


def _is_symbol(key: str) -> bool:
    """Whether case matters in a name: in letters and genotypes (a, A; Aa, AA), not in words."""
    return 0 < sum(map(str.isalpha, key)) <= 2 and key not in ("no", "ok")


class ClassIndex:
    """Finds a cell's or a folder's class among those that were decided."""

    def __init__(self, classes: Collection[str]) -> None:
        self._numbers = {name: number for number, name in enumerate(classes)}
        by_key = {class_key(name): name for name in classes}
        # Where two classes differ only in spelling, every spelling counts.
        self._by_key = by_key if len(by_key) == len(classes) else {}

    def find(self, text: str) -> str | None:
        if text in self._numbers:
            return text
        if (name := class_name(text)) in self._numbers:
            return name
        return self._by_key.get(class_key(name)) if name else None

    def number(self, text: str) -> int:
        """A class's number. Raises ValueError, with a clause, if the text names none."""
        if (name := self.find(text)) is not None:
            return self._numbers[name]
        if not text:
            raise ValueError("the cell is empty where a class is needed")
        if is_blank(text) or is_missing(text):
            raise ValueError(
                f"the cell is empty where a class is needed: {quoted(text)} counts as empty, "
                "unless it is among the classes that you give"
            )
        classes = listed([quoted(known) for known in self._numbers])
        raise ValueError(f"{quoted(text)} is not one of the dataset's classes, {classes}")


def class_decisions(survey: TargetSurvey, override: str = CLASSES_ARGUMENT) -> list[Decision]:
    """A target's classes and merged spellings, in words."""
    names = listed([shortened(name) for name in survey.classes], most=12)
    decisions = [Decision("classes", f"{len(survey.classes):,}, in this order: {names}", override)]
    if spellings := survey.details.get("spellings"):
        merged = [f"{quoted(text)} is {quoted(name)}" for text, name in spellings.items()]
        decisions.append(Decision("spellings", listed(merged), override))
    return decisions
