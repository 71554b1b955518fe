"""What a table's columns seem to hold, and the targets worth trying. It is only ever advice."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Sequence

from sartorius_cassava_datasets.builder.settings import DEFAULT_FOLDS
from sartorius_cassava_datasets.creation.group_columns import likely_group_columns
from sartorius_cassava_datasets.creation.kept_columns import column_type, sorted_classes
from sartorius_cassava_datasets.creation.other_splits import unused_names
from sartorius_cassava_datasets.creation.readers.label_readers import Label
from sartorius_cassava_datasets.creation.readers.runs_reader import likelier_order
from sartorius_cassava_datasets.creation.source_images import SourceImages
from sartorius_cassava_datasets.errors import DataError
from sartorius_cassava_datasets.io.table_labels import class_name
from sartorius_cassava_datasets.io.table_values import parse_float
from sartorius_cassava_datasets.wording import counted, listed, shortened, span

IDS, RUNS, LISTS, FLAGS, CLASSES, NUMBERS, GROUPS, TEXT = range(8)
_RUNS = re.compile(r"-1|[0-9]+ +[0-9]+( +[0-9]+ +[0-9]+)*")
_MASK_FOLDER = re.compile(
    r"(.*[_ -])?(masks?|labels?|annotations?|segmentations?|gt|ground_?truths?)", re.I
)
_TARGET_NAME = re.compile(r"target|label|class|categor|diagnosis", re.I)
_LIST_NAME = re.compile(r"(label|tag|id|classe|attribute)s$", re.I)
_MOST_NUMBERED_CLASSES = 20


@dataclasses.dataclass(frozen=True)
class ColumnGuess:
    column: str
    kind: int
    description: str


@dataclasses.dataclass(frozen=True)
class Advice:
    columns: Sequence[ColumnGuess]
    commands: Sequence[Sequence[str]]
    """The flags to add or replace: none if nothing looks like a target, two sets if in doubt."""
    remarks: Sequence[str] = ()


def advise(inputs: SourceImages) -> Advice:
    if not inputs.arguments.has_table:
        return _advise_on_folders(inputs)
    rows = inputs.read_columns(inputs.header).rows
    cells = {column: [row[column] for row in rows] for column in inputs.header}
    try:
        id_column = inputs.id_column
    except DataError as error:  # No command would run.
        return Advice([_guess(column, texts) for column, texts in cells.items()], [], [str(error)])
    ids = [row[id_column] for row in inputs.read_columns([id_column]).rows]
    groups, guesses = likely_group_columns(inputs), []
    remarks: list[str] = []
    for column, texts in cells.items():
        if column == id_column:
            guesses.append(
                ColumnGuess(column, IDS, f"the ids of {counted(len(set(ids)), 'image')}")
            )
        elif column in groups:
            guesses.append(
                ColumnGuess(column, GROUPS, f"{counted(len(set(texts)), 'group')} of images")
            )
        else:
            guesses.append(_guess(column, texts))
    if faults := [fault for entry in inputs.entries for fault in entry.faults]:
        remark = f"First correct {counted(len(faults), 'fault')} of the table, such as {faults[0]}"
        return Advice(guesses, [], [remark])
    flags = [] if inputs.arguments.id else ["--id", id_column]
    if groups and inputs.arguments.group is None:
        flags += ["--group", groups[0]]
        if (count := len(set(cells[groups[0]]))) < DEFAULT_FOLDS:
            flags += ["--num-folds", str(count)]
    if not (runs := _of_kind(guesses, RUNS)):
        target = _label_flags(guesses, cells, inputs.sample.get("columns", ()))
        return Advice(guesses, [[*flags, *target]] if target else [], remarks)
    likelier = likelier_order(inputs.with_column(runs[0]), runs[0])
    remarks.append(
        f"The run order seems to be {likelier[0]}: {likelier[1]}."
        if likelier
        else "The data does not tell the run order. Add --show-run-orders FILE.png to see both."
    )
    if unused := unused_names(inputs):
        lists_empty_masks = any(not _RUNS.fullmatch(t) or t == "-1" for t in cells[runs[0]])
        choice = (
            "skip" if lists_empty_masks or "--group" in flags or inputs.arguments.group else "empty"
        )
        remarks.append(
            f"There is no row for {counted(len(unused), 'image')}. --unlisted empty gives them "
            "empty masks; --unlisted skip leaves them out."
        )
        flags += ["--unlisted", choice]
    flags += ["--runs", runs[0], *_run_flags(guesses, cells, ids), "--run-order"]
    orders = likelier[:1] if likelier else ("columns", "rows")
    return Advice(guesses, [[*flags, order] for order in orders], remarks)


def _advise_on_folders(inputs: SourceImages) -> Advice:
    tops = {name.partition("/")[0] for name in inputs.image_names if "/" in name}
    if masks := sorted(filter(_MASK_FOLDER.fullmatch, tops)):
        remark = f"The files are in {_some(tops)}, and {masks[0]} seems to hold masks."
        if len(tops) != 2 or len(masks) != 1 or inputs.images.pattern:
            return Advice([], [], [remark])
        (images,) = tops - {masks[0]}
        top = inputs.images.path
        flags = ["--images", f"{top}/{images}", "--mask-files", f"{top}/{masks[0]}"]
        return Advice([], [flags], [remark])
    try:
        classes = set(Label().survey(inputs).classes)
    except DataError as error:
        return Advice([], [], [str(error)] if tops else [])
    remark = f"The images are in {counted(len(classes), 'folder')}: {_some(classes)}."
    return Advice([], [["--label-folders"]], [remark])


def _of_kind(guesses: Sequence[ColumnGuess], *kinds: int) -> list[str]:
    return [guess.column for guess in guesses if guess.kind in kinds]


def _some(names: set[str]) -> str:
    return listed([shortened(name) for name in sorted_classes(names)], most=5)


def _guess(column: str, texts: Sequence[str]) -> ColumnGuess:
    filled = [name for text in texts if (name := class_name(text))]
    kind, description = _kind(column, filled)
    blanks = len(texts) - len(filled)
    return ColumnGuess(column, kind, description + f"; {blanks:,} blank" * bool(blanks))


def _kind(column: str, filled: Sequence[str]) -> tuple[int, str]:
    values = set(filled)
    if not values:
        return TEXT, "nothing"
    if values != {"-1"} and all(map(_RUNS.fullmatch, values)) and _seem_runs(column, values):
        return RUNS, "run-length masks"
    if {value.lower() for value in values} <= {"0", "1", "true", "false"}:
        ones = sum(value.lower() in ("1", "true") for value in filled)
        return FLAGS, f"0 or 1, with 1 in {counted(ones, 'row')}"
    words = {word for value in values for word in value.split()}
    # Names such as "upper extremity" have spaces too, but their words never stand alone.
    joined = {word for value in values if " " in value for word in value.split()}
    if joined and (joined & values or _LIST_NAME.search(column)):
        return LISTS, f"several labels, of {len(words):,} classes: {_some(words)}"
    if (kind := column_type(values)) != "text":
        numbers = list(map(parse_float, values))
        whole = kind == "int" and (
            _TARGET_NAME.search(column) or max(numbers) < _MOST_NUMBERED_CLASSES
        )
        if not whole:
            return NUMBERS, f"numbers, {span(min(numbers), max(numbers))}"
    elif len(values) == len(filled) > _MOST_NUMBERED_CLASSES:
        return TEXT, "text, different in every row"
    return CLASSES, f"{len(values):,} class{'es' * (len(values) > 1)}: {_some(values)}"


def _seem_runs(column: str, values: set[str]) -> bool:
    """Class numbers in a cell can come in pairs too, but not always with rising starts."""
    starts = [list(map(int, value.split()[::2])) for value in list(values)[:200]]
    rising = all(each == sorted(each) for each in starts)
    if _LIST_NAME.search(column):
        return False
    return rising and (max(map(len, starts)) > 2 or not _TARGET_NAME.search(column))


def _run_flags(
    guesses: Sequence[ColumnGuess], cells: dict[str, list[str]], ids: list[str]
) -> list[str]:
    """A row for each class of an image, or one for each object."""
    varying = [
        column
        for column in _of_kind(guesses, CLASSES)
        if len(set(zip(ids, cells[column], strict=False))) > len(set(ids))
        or _TARGET_NAME.search(column)
    ]
    keys = set(zip(ids, *(cells[column] for column in varying[:1]), strict=False))
    return ["--run-classes", *varying[:1]] * bool(varying) + ["--instances"] * (
        len(keys) < len(ids)
    )


def _label_flags(
    guesses: Sequence[ColumnGuess], cells: dict[str, list[str]], submitted: Sequence[str]
) -> list[str]:
    """The target is what the sample submission asks for, or has a target's name, or comes last."""
    usable = [guess for guess in guesses if guess.kind in (LISTS, FLAGS, CLASSES, NUMBERS)]
    asked = [guess for guess in usable if guess.column in submitted]
    named = [guess for guess in usable if _TARGET_NAME.search(guess.column)]
    if not (candidates := asked or named or usable):
        return []
    last, flags = candidates[-1], _of_kind(candidates, FLAGS)
    if last.kind == FLAGS and flags[1:]:
        ones = zip(
            *([class_name(t).lower() in ("1", "true") for t in cells[c]] for c in flags),
            strict=True,
        )
        option = "--label" if all(sum(row) == 1 for row in ones) else "--multi-label"
        return [part for column in flags for part in (option, column)]
    return [{LISTS: "--multi-label", NUMBERS: "--value"}.get(last.kind, "--label"), last.column]
