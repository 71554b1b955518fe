"""What a table's columns seem to hold, and the targets worth trying. It is only ever advice."""

from __future__ import annotations

import contextlib
import dataclasses
import enum
import re
from collections.abc import Iterator, Sequence

from sartorius_cassava_datasets.builder.settings import DEFAULT_FOLDS
from sartorius_cassava_datasets.creation.column_patterns import matching_columns
from sartorius_cassava_datasets.creation.container_places import ContainerPlace
from sartorius_cassava_datasets.creation.file_advice import (
    MASK_FOLDER,
    declared_label,
    find_stacking,
    masks_beside,
    paired_folder_flags,
    rounding_flags,
    shape_flags,
    slide_flags,
)
from sartorius_cassava_datasets.creation.group_columns import likely_group_columns
from sartorius_cassava_datasets.creation.kept_columns import column_type
from sartorius_cassava_datasets.creation.layout_advice import (
    box_columns,
    box_file_flags,
    box_flags,
    graded_columns,
    long_id_flags,
    path_flags,
    ranked_column,
    several_target_flags,
    study_columns,
)
from sartorius_cassava_datasets.creation.other_splits import open_test_table, unused_names
from sartorius_cassava_datasets.creation.places import Place
from sartorius_cassava_datasets.creation.readers.class_names import sorted_classes
from sartorius_cassava_datasets.creation.readers.label_readers import Label
from sartorius_cassava_datasets.creation.readers.run_order import likelier_order
from sartorius_cassava_datasets.creation.source_images import SourceImages
from sartorius_cassava_datasets.errors import DataError
from sartorius_cassava_datasets.io.ids import looks_like_id
from sartorius_cassava_datasets.io.relative_runs import are_relative
from sartorius_cassava_datasets.io.table_labels import class_name
from sartorius_cassava_datasets.io.table_values import parse_float
from sartorius_cassava_datasets.wording import counted, listed, shortened, span

_RUNS = re.compile(r"-1|[0-9]+ +[0-9]+( +[0-9]+ +[0-9]+)*")
_TARGET_NAME = re.compile(r"target|label|class|categor|diagnosis|cancer", re.I)
_RUNS_NAME = re.compile(r"rle|encod", re.I)
_LIST_NAME = re.compile(r"(label|tag|id|classe|attribute)s$", re.I)
_MOST_NUMBERED_CLASSES = 20
_MOST_MASKED_FOLDERS = 5


class ColumnContent(enum.Enum):
    """What a column holds."""

    IDS = enum.auto()
    RUNS = enum.auto()
    BOXES = enum.auto()
    LISTS = enum.auto()
    FLAGS = enum.auto()
    CLASSES = enum.auto()
    NUMBERS = enum.auto()
    GROUPS = enum.auto()
    TEXT = enum.auto()


@dataclasses.dataclass(frozen=True)
class ColumnGuess:
    """What one column seems to hold."""

    column: str
    content: ColumnContent
    description: str


@dataclasses.dataclass(frozen=True)
class Advice:
    """What `scd create` prints when it is given no target."""

    columns: Sequence[ColumnGuess]
    commands: Sequence[Sequence[str]]
    """The flags to add or replace: none if nothing looks like a target, two sets if in doubt."""
    remarks: Sequence[str] = ()
    units: int | None = None
    """How many images or groups there are to make folds of, where that is not every file."""


def advise(inputs: SourceImages, *, keeps_columns: bool = False) -> Advice:
    """Guesses what each column holds, and which flags would make a dataset of the source."""
    cells, remarks = _read_cells(inputs), []
    before: list[str] = []
    masks = ""
    if stacking := find_stacking(inputs, cells):
        masks = stacking.masks and f"{inputs.images.path}/{stacking.masks}"
        inputs, before = stacking.applied(inputs)
        cells = _read_cells(inputs) if inputs.arguments.has_studies else cells
        remarks.append(stacking.remark)
    after, on_slides = slide_flags(inputs)
    inputs.slides = bool(on_slides)
    shape, on_shape = shape_flags(inputs)
    rounding, on_rounding = rounding_flags(inputs)
    if inputs.arguments.has_table:
        advice = _advise_on_table(inputs, cells, keeps_columns)
    elif masks:
        advice = Advice([], [["--mask-files", masks]], [f"{masks} seems to be their masks."])
    else:
        advice = _advise_on_folders(inputs)
    count = advice.units or len(inputs.image_names)
    remarks += [*on_shape, *on_rounding, *on_slides, *advice.remarks]
    if count == 1 and advice.commands:
        remarks.append("First add images: folds need at least two that are not related.")
    folds = ["--num-folds", str(count)] if 1 < count < DEFAULT_FOLDS else []
    commands = [[*before, *shape, *rounding, *flags, *folds, *after] for flags in advice.commands]
    return Advice(advice.columns, commands, remarks)


def _read_cells(inputs: SourceImages) -> dict[str, list[str]]:
    if not inputs.arguments.has_table:
        return {}
    rows = inputs.read_columns(inputs.header).rows
    return {column: [row[column] for row in rows] for column in inputs.header}


def _advise_on_table(
    inputs: SourceImages, cells: dict[str, list[str]], keeps_columns: bool
) -> Advice:
    flags = [] if inputs.arguments.path else _path_flags(inputs, cells)
    if flags:
        inputs = SourceImages(
            dataclasses.replace(inputs.arguments, id=flags[1], path=flags[3]), inputs.root
        )
    try:
        id_column = inputs.id_column
    except DataError as error:  # No command would run.
        return _advise_without_ids(inputs, cells, error)
    ids = [row[id_column] for row in inputs.read_columns([id_column]).rows]
    if looks_like_id(id_column) and inputs.finder.find_or_none(id_column) in inputs.unlisted:
        return Advice([], [], ["The table's first line names an image. Put a header above it."])
    ranked, boxes = ranked_column(inputs, cells, id_column), box_columns(cells)
    groups = [name for name in likely_group_columns(inputs) if name != ranked]
    guesses = list(_guess_columns(cells, id_column, len(set(ids)), boxes, groups))
    if faults := [fault for entry in inputs.entries for fault in entry.faults]:
        remark = f"First correct {counted(len(faults), 'fault')} of the table, such as {faults[0]}"
        return Advice(guesses, [], [remark])
    if not _has_own_ids(inputs):
        flags += ["--id", id_column]
    units = None
    if groups and inputs.arguments.group is None:
        flags += ["--group", groups[0]]
        units = len(set(cells[groups[0]]))
    if runs := _holding(guesses, ColumnContent.RUNS):
        flags_of_rows = _run_flags(guesses, cells, ids)
        commands, remarks = _advise_on_runs(inputs, runs[0], cells[runs[0]], flags, flags_of_rows)
        return Advice(guesses, commands, remarks, units)
    if boxes:
        return dataclasses.replace(_advise_on_boxes(inputs, guesses, boxes, flags), units=units)
    target = (
        (["--label", ranked] if ranked else [])
        or declared_label(inputs)
        or several_target_flags(inputs, cells, id_column)
        or _study_flags(inputs, cells)
        or _label_flags(guesses, cells, inputs.sample_columns)
    )
    if not target:
        return Advice(guesses, [], [])
    per = study_columns(inputs, cells, id_column)
    flags += [*target, "--per", ",".join(per)] if per else target
    remarks = []
    if not keeps_columns and (shared := _shared_columns(inputs, [*groups, *per, *target])):
        flags += ["--keep", "*"]
        remarks.append(
            f"The test rows have {counted(len(shared), 'more column')} of these, such as "
            f"{shortened(shared[0])}. --keep '*' stores them, for a model's inputs."
        )
    return Advice(guesses, [flags], remarks, units or len(inputs.entries))


def _advise_without_ids(
    inputs: SourceImages, cells: dict[str, list[str]], error: DataError
) -> Advice:
    """For a table in which no column names the images, unless its ids end in targets' names."""
    guesses = [_guess(column, texts) for column, texts in cells.items()]
    flags, names = long_id_flags(inputs, cells)
    if not flags:
        return Advice(guesses, [], [str(error)])
    column, description = flags[-1], f"an image's id and {_some(set(names), 'or')}"
    joined = ColumnGuess(column, ColumnContent.IDS, description)
    return Advice([joined if guess.column == column else guess for guess in guesses], [flags])


def _guess_columns(
    cells: dict[str, list[str]],
    id_column: str,
    images: int,
    boxes: Sequence[str],
    groups: Sequence[str],
) -> Iterator[ColumnGuess]:
    """What each column holds, where those of ids, boxes and groups are known already."""
    for column, texts in cells.items():
        if column == id_column:
            yield ColumnGuess(column, ColumnContent.IDS, f"the ids of {counted(images, 'image')}")
        elif column in boxes:
            yield ColumnGuess(column, ColumnContent.BOXES, "boxes")
        elif column in groups:
            description = f"{counted(len(set(texts)), 'group')} of images"
            yield ColumnGuess(column, ColumnContent.GROUPS, description)
        else:
            yield _guess(column, texts)


def _has_own_ids(inputs: SourceImages) -> bool:
    """Whether --id is given, or would name a column that the user's table does not have."""
    arguments = inputs.arguments
    is_own_table = isinstance(inputs.images, ContainerPlace) and arguments.table == arguments.images
    return bool(arguments.id) or arguments.has_studies or is_own_table


def _study_flags(inputs: SourceImages, cells: dict[str, list[str]]) -> list[str]:
    columns = graded_columns(cells) if inputs.arguments.has_studies else []
    return ["--labels", ",".join(columns)] if columns else []


def _path_flags(inputs: SourceImages, cells: dict[str, list[str]]) -> list[str]:
    """Only where no one column names the images."""
    with contextlib.suppress(DataError):
        if not any(entry.faults for entry in inputs.entries):
            return []
    return path_flags(inputs, cells)


def _shared_columns(inputs: SourceImages, taken: Sequence[str]) -> list[str]:
    """The columns that the test rows have too, and that could be inputs."""
    if not open_test_table(inputs):
        return []
    return [name for name in matching_columns(inputs, "*") if name not in taken]


def _advise_on_boxes(
    inputs: SourceImages, guesses: Sequence[ColumnGuess], columns: Sequence[str], flags: list[str]
) -> Advice:
    try:
        choices = box_flags(inputs, columns)
    except DataError as error:
        return Advice(guesses, [], [str(error)])
    remarks = []
    if len(choices) != 1:
        remarks.append("The boxes do not tell their format. Look it up, or check with `scd show`.")
    return Advice(guesses, [[*flags, *choice] for choice in choices], remarks)


def _advise_on_runs(
    inputs: SourceImages,
    column: str,
    texts: Sequence[str],
    table_flags: Sequence[str],
    flags_of_rows: Sequence[str],
) -> tuple[list[list[str]], list[str]]:
    """A command for each run order that may be right, and the remarks."""
    if likelier := likelier_order(inputs.with_column(column), column):
        order, reason = likelier
        orders, remarks = [order], [f"The run order seems to be {order}: {reason}."]
    else:
        orders = ["columns", "rows"]
        remarks = [
            "The data does not tell the run order. Add --show-run-orders FILE.png to see both."
        ]
    flags = list(table_flags)
    if unused := unused_names(inputs):
        lists_empty_masks = any(not _RUNS.fullmatch(text) or text == "-1" for text in texts)
        has_groups = "--group" in flags or inputs.arguments.group
        flags += ["--unlisted", "skip" if lists_empty_masks or has_groups else "empty"]
        remarks.append(
            f"There is no row for {counted(len(unused), 'image')}. --unlisted empty gives them "
            "empty masks; --unlisted skip leaves them out."
        )
    flags += ["--runs", column, *flags_of_rows]
    return [[*flags, "--run-order", order] for order in orders], remarks


def _advise_on_folders(inputs: SourceImages) -> Advice:
    """Without a table: files of boxes, a folder of masks, or a folder for each class."""
    if flags := box_file_flags(inputs):
        return Advice([], [flags], [f"{flags[1]} seems to hold boxes."])
    tops = {name.partition("/")[0] for name in inputs.image_names if "/" in name}
    if masks := sorted(filter(MASK_FOLDER.fullmatch, tops)):
        remark = f"The files are in {_some(tops)}, and {masks[0]} seems to hold masks."
        if len(tops) > _MOST_MASKED_FOLDERS or len(masks) != 1 or inputs.images.pattern:
            return Advice([], [], [remark])
        places = {top: Place(f"{inputs.images.path}/{top}") for top in sorted(tops)}
        mask_place = places.pop(masks[0])
        commands = [paired_folder_flags(place, mask_place) for place in places.values()]
        if len(places) > 1:  # Such as two sensors. Without patterns, one may be a test set.
            commands = [flags for flags in commands if "{id}" in flags[1]]
        return Advice([], commands, [remark], len(mask_place.names))
    if beside := masks_beside(inputs):
        flags = paired_folder_flags(inputs.images, beside)
        if inputs.images.pattern:  # It is in the command already.
            flags = flags[2:]
        return Advice([], [flags], [f"{beside.path} seems to hold their masks."])
    try:
        classes = set(Label().survey(inputs).classes)
    except DataError as error:
        return Advice(
            [], [], [str(error) if tops else "If a table holds the targets, give --table."]
        )
    remark = f"The images are in {counted(len(classes), 'folder')}: {_some(classes)}."
    return Advice([], [["--label-folders"]], [remark])


def _holding(guesses: Sequence[ColumnGuess], *contents: ColumnContent) -> list[str]:
    return [guess.column for guess in guesses if guess.content in contents]


def _some(names: set[str], conjunction: str = "and") -> str:
    return listed([shortened(name) for name in sorted_classes(names)], conjunction, most=5)


def _guess(column: str, texts: Sequence[str]) -> ColumnGuess:
    filled = [name for text in texts if (name := class_name(text))]
    content, description = _content(column, filled)
    blanks = len(texts) - len(filled)
    if blanks:
        description += f"; {blanks:,} blank"
    return ColumnGuess(column, content, description)


def _content(column: str, filled: Sequence[str]) -> tuple[ColumnContent, str]:
    values = set(filled)
    if not values:
        return ColumnContent.TEXT, "nothing"
    if values != {"-1"} and all(map(_RUNS.fullmatch, values)) and _seem_runs(column, values):
        return ColumnContent.RUNS, "run-length masks"
    if {value.lower() for value in values} <= {"0", "1", "true", "false"}:
        ones = sum(value.lower() in ("1", "true") for value in filled)
        return ColumnContent.FLAGS, f"0 or 1, with 1 in {counted(ones, 'row')}"
    words = {word for value in values for word in value.split()}
    # Names such as "upper extremity" have spaces too, but their words never stand alone.
    joined = {word for value in values if " " in value for word in value.split()}
    if joined and (joined & values or _LIST_NAME.search(column)):
        return ColumnContent.LISTS, f"several labels, of {len(words):,} classes: {_some(words)}"
    if (stored_type := column_type(values)) != "text":
        numbers = list(map(parse_float, values))
        whole = stored_type == "int" and (
            _TARGET_NAME.search(column) or max(numbers) < _MOST_NUMBERED_CLASSES
        )
        if not whole:
            return ColumnContent.NUMBERS, f"numbers, {span(min(numbers), max(numbers))}"
    elif len(values) == len(filled) > _MOST_NUMBERED_CLASSES:
        return ColumnContent.TEXT, "text, different in every row"
    noun = "classes" if len(values) > 1 else "class"
    return ColumnContent.CLASSES, f"{len(values):,} {noun}: {_some(values)}"


def _seem_runs(column: str, values: set[str]) -> bool:
    """Whether pairs of numbers are runs. Class numbers do not always rise, nor do relative runs."""
    starts = [list(map(int, value.split()[::2])) for value in list(values)[:200]]
    rising = all(numbers == sorted(numbers) for numbers in starts)
    if _LIST_NAME.search(column):
        return False
    if not rising:
        return bool(are_relative(values) or _RUNS_NAME.search(column))
    return max(map(len, starts)) > 2 or not _TARGET_NAME.search(column)


def _run_flags(
    guesses: Sequence[ColumnGuess], cells: dict[str, list[str]], ids: list[str]
) -> list[str]:
    """The flags that say what a row is: one class of an image, or one object."""
    varying = [
        column
        for column in _holding(guesses, ColumnContent.CLASSES)
        if len(set(zip(ids, cells[column], strict=False))) > len(set(ids))
        or _TARGET_NAME.search(column)
    ]
    if varying:
        flags = ["--run-classes", varying[0]]
        distinct_rows = len(set(zip(ids, cells[varying[0]], strict=False)))
    else:
        flags, distinct_rows = [], len(set(ids))
    if distinct_rows < len(ids):
        flags.append("--instances")
    return flags


def _label_flags(
    guesses: Sequence[ColumnGuess], cells: dict[str, list[str]], submitted: Sequence[str]
) -> list[str]:
    """The flags of the likeliest target: the sample's, one that is named so, or the last."""
    usable = [
        guess
        for guess in guesses
        if guess.content
        in (ColumnContent.LISTS, ColumnContent.FLAGS, ColumnContent.CLASSES, ColumnContent.NUMBERS)
    ]
    asked = [guess for guess in usable if guess.column in submitted]
    named = [guess for guess in usable if _TARGET_NAME.search(guess.column)]
    # One class is no target, but a rare label's column may be all 0.
    varying = [
        guess
        for guess in usable
        if guess.content != ColumnContent.CLASSES or len(set(cells[guess.column])) > 1
    ]
    if not (candidates := asked or named or varying):
        return []
    last, flags = candidates[-1], _holding(candidates, ColumnContent.FLAGS)
    if last.content == ColumnContent.FLAGS and len(flags) > 1:
        is_set = [[class_name(text).lower() in ("1", "true") for text in cells[c]] for c in flags]
        ones = zip(*is_set, strict=True)
        option = "--label" if all(sum(row) == 1 for row in ones) else "--multi-label"
        return [part for column in flags for part in (option, column)]
    options = {ColumnContent.LISTS: "--multi-label", ColumnContent.NUMBERS: "--value"}
    return [options.get(last.content, "--label"), last.column]
