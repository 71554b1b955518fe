"""Recognises the layouts that take more than one column: boxes, several targets and studies."""

from __future__ import annotations

import itertools
import posixpath
import re
from collections.abc import Mapping, Sequence

from sartorius_cassava_datasets.creation.image_finder import ROWS_TO_TRY, spread_sample
from sartorius_cassava_datasets.creation.other_splits import open_test_table
from sartorius_cassava_datasets.creation.places import Place
from sartorius_cassava_datasets.creation.readers.box_table_reader import Boxes
from sartorius_cassava_datasets.creation.source_images import SourceImages
from sartorius_cassava_datasets.errors import DataError
from sartorius_cassava_datasets.io import box_cells
from sartorius_cassava_datasets.io.ids import id_stem
from sartorius_cassava_datasets.io.long_ids import names_in_ids
from sartorius_cassava_datasets.io.table_labels import class_name, flag_in
from sartorius_cassava_datasets.io.table_values import is_missing, name_key, number_in
from sartorius_cassava_datasets.io.tables import Column

Cells = Mapping[str, Sequence[str]]
"""A table's texts, by their column."""

_BOX_COLUMN = re.compile(r"box|annotation|rect", re.IGNORECASE)
_CLASS_COLUMN = re.compile("(class|label|category)(id|name)?")
_WORD = re.compile(r"([^\W_]+)")
_MOST_PATTERNS = 200
_MOST_GRADES = 10


def box_columns(cells: Cells) -> Sequence[str]:
    """The four columns that are named as a box's, or the one whose cells hold boxes."""
    if columns := box_cells.in_order(list(cells), "xyxy"):
        return columns
    reader = box_cells.CellReader("xywh")
    for column, texts in cells.items():
        filled = [text for text in dict.fromkeys(texts) if text not in ("", "[]")][:ROWS_TO_TRY]
        if _BOX_COLUMN.search(column) and filled and not _are_bare_numbers(column, filled):
            try:
                if sum(len(reader.boxes(text)) for text in filled):
                    return [column]
            except ValueError:
                continue
    return ()


def _are_bare_numbers(column: str, texts: Sequence[str]) -> bool:
    """Such an `annotation` is more likely to hold runs."""
    return "box" not in column.lower() and texts[0].replace(" ", "").isdigit()


def box_flags(inputs: SourceImages, columns: Sequence[str]) -> list[list[str]]:
    """The flags for each format that fits the boxes."""
    classes = [name for name in inputs.header if _CLASS_COLUMN.fullmatch(name_key(name))]
    flags = ["--boxes", ",".join(columns), *(["--box-classes", classes[0]] if classes else [])]
    return [
        [*flags, "--box-format", each.format, *(["--box-fractions"] if each.fractions else [])]
        for each in Boxes.fitting_formats(inputs, columns)
    ]


def box_file_flags(inputs: SourceImages) -> list[str]:
    """The flags for YOLO's or VOC's files, among the images or in their usual place beside them."""
    folder, others = inputs.images.folder, inputs.images.other_names
    if "data.yaml" in others:
        return ["--yolo", f"{folder}/data.yaml"]
    stems = {id_stem(name).rpartition("/")[2] for name in inputs.image_names}
    parent = posixpath.dirname(folder)
    for flag, suffix, beside in (("--voc", ".xml", "Annotations"), ("--yolo", ".txt", "labels")):
        for place in (inputs.images, Place(f"{parent}/{beside}")):
            try:
                files = {name.rpartition("/")[2] for name in place.other_names}
            except DataError:
                continue
            if 2 * sum(stem + suffix in files for stem in stems) > len(stems):
                return [flag, place.folder]
    return []


def path_flags(inputs: SourceImages, cells: Cells) -> list[str]:
    """--id and --path, where the cells of some columns together spell each image's path."""
    ids = [name for name, texts in cells.items() if len(set(texts)) == len(texts)]
    ids = [name for name in ids if name_key(name).endswith("id")]
    if not ids:
        return []
    stem = id_stem(inputs.image_names[0])
    suffix, names = inputs.image_names[0].removeprefix(stem), set(inputs.image_names)
    choices = [
        [f"{{{name}}}" for name, texts in cells.items() if part in texts and part] + [part]
        for part in _WORD.split(stem)
    ]
    rows = [dict(zip(cells, texts, strict=True)) for texts in zip(*cells.values(), strict=True)]
    rows = list(spread_sample(rows))
    for parts in itertools.islice(itertools.product(*choices), _MOST_PATTERNS):
        if sum(part.startswith("{") for part in parts) < 2:
            continue  # A pattern of the images serves one column, and may hide other files.
        paths = {
            "".join(row[p[1:-1]] if p[:1] == "{" and p[1:-1] in row else p for p in parts) + suffix
            for row in rows
        }
        if len(paths) == len(rows) and paths <= names:
            return ["--id", ids[0], "--path", "".join(parts) + suffix]
    return []


def _are_numbers(texts: Sequence[str]) -> bool:
    filled = {text for text in texts if not is_missing(text)}
    return bool(filled) and all(number_in(text) is not None for text in filled)


def _are_flags(texts: Sequence[str]) -> bool:
    return all(flag_in(text) is not None for text in set(texts) if text)


def several_target_flags(inputs: SourceImages, cells: Cells, id_column: str) -> list[str]:
    """The flags for several values or labels, as the table's rows or the sample show them."""
    others = {name: texts for name, texts in cells.items() if name != id_column}
    if flags := _long_flags(others, cells[id_column]):
        return flags
    # PlantTraits asks for `X4` where its table has `X4_mean`.
    by_key = {name_key(name): name for name in others}
    keys = [name_key(name) for name in inputs.sample_columns[1:]]
    asked = {by_key.get(key) or by_key.get(f"{key}mean") for key in keys}
    if len(asked) < 2 or None in asked:
        ids = inputs.sample_ids[:ROWS_TO_TRY]
        asked = {name for name in others if any(text.endswith(f"_{name}") for text in ids)}
        are_classes = all(text.isdigit() for text in inputs.sample.get("first_row", [])[1:])
    else:
        are_classes = False
    columns = [name for name in others if name in asked]
    if len(columns) < 2 or all(_are_flags(cells[name]) for name in columns):
        return []
    texts = [text for name in columns for text in cells[name]]
    are_values = _are_numbers(texts) and not (are_classes and all(map(str.isdigit, texts)))
    return ["--value" if are_values else "--labels", ",".join(columns)]


def _long_flags(cells: Cells, ids: Sequence[str]) -> list[str]:
    """Each image has the same few rows, which one column names and another holds a number for."""
    count = len(set(ids))
    pairs = {name: len(set(zip(ids, texts, strict=True))) for name, texts in cells.items()}
    names = [
        name
        for name, texts in cells.items()
        if count < pairs[name] == len(ids) and len(set(texts)) * count <= 1.25 * len(ids)
    ]
    numbers = [n for n, texts in cells.items() if n not in names[:1] and pairs[n] > count]
    numbers = [name for name in numbers if _are_numbers(cells[name])]
    return ["--value", numbers[-1], "--value-by", names[0]] if names and numbers else []


def long_id_flags(inputs: SourceImages, cells: Cells) -> tuple[list[str], list[str]]:
    """The flags and the targets' names, where each id joins an image's id and such a name."""
    for column, texts in cells.items():
        tried = [*texts[:ROWS_TO_TRY], *spread_sample(texts)]
        if any(map(inputs.finder.find_or_none, tried[:ROWS_TO_TRY])):
            continue
        names = names_in_ids(tried, lambda text: bool(inputs.finder.find_or_none(text)))
        numbers = [name for name in cells if name != column and _are_numbers(cells[name])]
        if names and numbers:
            if _are_flags(cells[numbers[-1]]):
                return ["--multi-label", numbers[-1], "--label-by", column], names
            return ["--value", numbers[-1], "--value-by", column], names
    return [], []


def graded_columns(cells: Cells) -> list[str]:
    """The most columns of words that share a few grades, as a study's findings do."""
    values = {
        name: {text for text in set(texts) if not is_missing(text)} for name, texts in cells.items()
    }
    words = [
        name
        for name in cells
        if 0 < len(values[name]) <= _MOST_GRADES and not _are_numbers(cells[name])
    ]
    alike = [[other for other in words if values[name] & values[other]] for name in words]
    most = max(alike, key=len, default=[])
    return most if len(most) > 1 else []


def ranked_column(inputs: SourceImages, cells: Cells, id_column: str) -> str | None:
    """The column of classes, where the sample gives each image its best few."""
    guesses = inputs.sample.get("first_row", ["", ""])[-1].split()
    if len(inputs.sample_columns) != 2 or len(guesses) < 3 or _are_numbers(guesses):
        return None
    counts = {
        name: len(set(texts))
        for name, texts in cells.items()
        if name != id_column and not _are_numbers(texts) and " " not in "".join(texts)
    }
    known = [name for name in counts if set(guesses) & set(cells[name])]
    return max(known or counts, key=counts.__getitem__, default=None)


def study_columns(inputs: SourceImages, cells: Cells, id_column: str) -> Sequence[str]:
    """The one or two columns that spell the sample's ids, where those are not the images'."""
    if inputs.arguments.has_studies:
        return [inputs.study_column]
    key = inputs.sample_columns[0] if inputs.sample_columns else id_column
    if name_key(key) == name_key(id_column):
        return ()
    images = cells[id_column]
    if key in cells:
        return [key] if len(set(cells[key])) < len(set(images)) else ()
    if not (test := open_test_table(inputs)):
        return ()
    shared = [name for name in test.column_names() if name in cells and name != id_column]
    rows = test.read(list(map(Column, shared))).rows if shared else []
    wanted = set(inputs.sample_ids)
    for columns in itertools.chain(zip(shared), itertools.permutations(shared, 2)):
        if rows and all("_".join(class_name(row[c]) for c in columns) in wanted for row in rows):
            studies = set(zip(*(cells[name] for name in columns), strict=True))
            return columns if len(studies) < len(set(images)) else ()
    return ()
