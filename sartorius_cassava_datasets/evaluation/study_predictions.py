"""Whether predictions are given by image, to be pooled, or already by study."""

from __future__ import annotations

import contextlib
import copy
import dataclasses
import itertools
from collections.abc import Iterable, Iterator

from sartorius_cassava_datasets.errors import DataError
from sartorius_cassava_datasets.evaluation.prediction_tables import TableCells, find_key
from sartorius_cassava_datasets.evaluation.scored_split import ScoredSplit
from sartorius_cassava_datasets.evaluation.studies import StudySplit
from sartorius_cassava_datasets.io.table_values import name_key
from sartorius_cassava_datasets.store.manifest import ExampleRow
from sartorius_cassava_datasets.tasks.arrays import as_array
from sartorius_cassava_datasets.tasks.scoring import Output

Pair = tuple[int | str | tuple[object, ...], Output]
"""An output under an index, an id, or the cells of a study."""
_SAMPLED_ROWS = 200


def table_of_studies(cells: TableCells, studies: StudySplit) -> TableCells | None:
    """The table with the studies' ids in one column. None if its rows are images."""
    by_name = {name_key(name): name for name in cells.columns}
    named = [by_name[key] for key in map(name_key, studies.per) if key in by_name]
    others = _without(cells, named)
    image_key = _key(others, studies.by_image)
    if len(named) == len(studies.per):
        key, rows = studies.id_column, range(len(cells.lines))
        ids = [studies.id_of([cells.cell(name, row) for name in named]) for row in rows]
        cells = dataclasses.replace(others, columns={**others.columns, key: ids})
    elif not (key := _key(cells, studies)) or not studies.are_named_by(_distinct(cells, key), key):
        return None
    if name_key(image_key) == name_key(studies.by_image.id_column) != name_key(key):
        return None
    if name_key(image_key) == "index":
        # `reset_index` leaves one in a table of studies too, but there no study repeats.
        return cells if len(_distinct(cells, key)) == len(cells.lines) else None
    if image_key not in ("", key) and _holds_their_images(cells, image_key, key, studies):
        return None
    return cells


def _holds_their_images(cells: TableCells, column: str, key: str, studies: StudySplit) -> bool:
    """Whether most of a column names images of the rows' studies. Any number may be some id."""
    rows = range(0, len(cells.lines), len(cells.lines) // _SAMPLED_ROWS + 1)
    fitting = 0
    for row in rows:
        image, study = _image(str(cells.cell(column, row)), studies), str(cells.cell(key, row))
        with contextlib.suppress(ValueError):
            fitting += image is not None and studies.study_of[image] == studies.find(study)
    return 2 * fitting > len(rows)


def _key(cells: TableCells, scored: ScoredSplit) -> str:
    """The column that may hold the ids, or ""."""
    try:
        return find_key(cells, scored)
    except DataError:
        return ""


def _distinct(cells: TableCells, column: str) -> list[str]:
    return list(dict.fromkeys(str(cells.cell(column, row)) for row in range(len(cells.lines))))


def _without(cells: TableCells, names: Iterable[str]) -> TableCells:
    columns = {name: column for name, column in cells.columns.items() if name not in names}
    return dataclasses.replace(cells, columns=columns)


def pairs_are_studies(pairs: Iterator[Pair], studies: StudySplit) -> tuple[bool, Iterator[Pair]]:
    """Reads up to the first key that can only be a study or an image. Gives all the pairs back."""
    held: list[Pair] = []
    are_alike = True
    for key, output in pairs:
        if isinstance(key, tuple):
            return True, itertools.chain(held, [(key, output)], pairs)
        is_study, image = studies.knows(str(key)), _image(key, studies)
        if not is_study or image is None:
            return is_study, itertools.chain(held, [(key, output)], pairs)
        are_alike &= isinstance(key, str) or studies.study_of[image] == studies.find(key)
        # A generator may fill one buffer again and again.
        held.append((key, copy.deepcopy(as_array(output) if hasattr(output, "shape") else output)))
    if len(studies.images) < len(studies.by_image.images):
        return len(held) == len(studies.images), iter(held)
    if not are_alike:
        raise DataError(
            "The predictions' keys may be studies or examples' indexes, which are the same numbers "
            "here in another order. Give each image_id as text, or each study as a tuple."
        )
    return False, iter(held)


def _image(key: int | str, studies: StudySplit) -> ExampleRow | None:
    try:
        return studies.by_image.find(key)
    except ValueError:
        return None
