"""Predictions in any form, held against the images that they must cover."""

from __future__ import annotations

import operator
import os
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, TypeAlias, TypeVar

import numpy as np

from sartorius_cassava_datasets.errors import DataError, Fault, UsageError
from sartorius_cassava_datasets.evaluation.column_choice import choose_columns, named_columns
from sartorius_cassava_datasets.evaluation.long_tables import part_ids
from sartorius_cassava_datasets.evaluation.prediction_tables import (
    CellError,
    MatchedTable,
    PredictionColumns,
    TableCells,
    describe,
    existing_table,
    find_key,
    frame_cells,
    match_rows,
    read_cells,
)
from sartorius_cassava_datasets.evaluation.scored_split import ScoredSplit, some_of
from sartorius_cassava_datasets.evaluation.studies import StudySplit
from sartorius_cassava_datasets.evaluation.study_predictions import (
    Pair,
    pairs_are_studies,
    table_of_studies,
)
from sartorius_cassava_datasets.io.paths import PathLike
from sartorius_cassava_datasets.io.table_values import quoted
from sartorius_cassava_datasets.store.manifest import ExampleRow
from sartorius_cassava_datasets.tasks.scoring import Output
from sartorius_cassava_datasets.wording import counted

if TYPE_CHECKING:
    import pandas as pd
    from typing_extensions import TypeIs

ImageKey = int | str | bytes | np.integer | tuple[object, ...]
Predictions: TypeAlias = (
    "PathLike | pd.DataFrame | Mapping[ImageKey, Output] | Iterable[tuple[ImageKey, Output]]"
)
"""A file's path, a DataFrame, a dict, or pairs of an `index` or `image_id` and an output."""
Columns = str | Sequence[str] | None
Result = TypeVar("Result")
Use = Callable[[ExampleRow, object], Result]
"""Makes what is kept of an image and its prediction."""

_MOST_FAULTS_SHOWN = 10
_FORMS = (
    "Predictions are a CSV file, a DataFrame, a dict, or pairs of an example's `index` or "
    "`image_id` and the model's output for it, such as zip(batch['index'], outputs)."
)


def map_answers(
    use: Use[Result],
    predictions: Predictions,
    scored: ScoredSplit,
    columns: Columns = None,
    needed: Collection[ExampleRow] | None = None,
) -> tuple[dict[ExampleRow, Result], PredictionColumns]:
    """Keeps `use(image, answer)` of each image, so only one answer is in memory at a time.

    For a split of studies, it is `use(study, answer)`. Also gives the columns that were read.
    By default, all the split's images are `needed`.
    """
    needed = scored.images if needed is None else needed
    by_image = scored.by_image if isinstance(scored, StudySplit) else scored
    given = _table_or_pairs(predictions, by_image)
    if columns is not None and not isinstance(given, TableCells):
        raise UsageError("columns is for a file or a DataFrame, and not for a dict or pairs.")
    if isinstance(given, TableCells):
        given = part_ids(given, by_image)
    if not isinstance(scored, StudySplit):
        return _map(use, given, scored, columns, needed)
    if not isinstance(given, TableCells):
        are_studies, given = pairs_are_studies(given, scored)
        if are_studies:
            return _map(use, given, scored, columns, needed)
    elif table := table_of_studies(part_ids(given, scored), scored):
        return _map(use, table, scored, columns, needed)
    results: dict[ExampleRow, Result] = {}
    images = [image for study in needed for image in scored.members[study]]
    return results, _map(scored.pooling(use, results), given, by_image, columns, images)[1]


def _table_or_pairs(predictions: Predictions, scored: ScoredSplit) -> TableCells | Iterator[Pair]:
    if (results := _results_in(predictions, scored)) is not None:
        return iter(results.items())
    if isinstance(predictions, str | os.PathLike):
        return read_cells(predictions, scored)
    if _is_frame(predictions):
        return frame_cells(predictions)
    if not isinstance(predictions, Iterable):
        raise UsageError(_FORMS)
    return map(_unpack, predictions.items() if isinstance(predictions, Mapping) else predictions)


def _map(
    use: Use[Result],
    given: TableCells | Iterator[Pair],
    scored: ScoredSplit,
    columns: Columns,
    needed: Collection[ExampleRow],
) -> tuple[dict[ExampleRow, Result], PredictionColumns]:
    if isinstance(given, TableCells):
        return _map_table(use, given, scored, columns, needed)
    return _map_pairs(use, given, scored, needed), ()


def _results_in(predictions: Predictions, scored: ScoredSplit) -> Mapping[str, Output] | None:
    """The outputs in a task's own kind of file, or in its content. None for any other form."""
    if (form := scored.scorer.results_file()) is None:
        return None
    images = list(map(scored.listed, scored.images))
    if not isinstance(predictions, str | os.PathLike):
        return form.unpack(predictions, images)
    if scored.results_file(predictions) is None:
        return None
    return form.read(existing_table(predictions), os.fspath(predictions), images)


def _is_frame(predictions: object) -> TypeIs[pd.DataFrame | pd.Series]:
    """Tells a DataFrame or a Series without importing pandas, which is slow."""
    return hasattr(predictions, "reset_index")


def _map_pairs(
    use: Use[Result],
    pairs: Iterator[Pair],
    scored: ScoredSplit,
    needed: Collection[ExampleRow],
) -> dict[ExampleRow, Result]:
    """`map_answers` for pairs. Stops at the first fault, since they may take hours to make."""
    results: dict[ExampleRow, Result] = {}
    for key, output in pairs:
        try:
            if isinstance(key, tuple):
                if not isinstance(scored, StudySplit):
                    raise ValueError(f"{key} names a study; give per=, and only studies as keys")
                key = scored.id_of(key)
            image = scored.find(key)
        except ValueError as error:
            unit = "a study" if scored.per else "an image"
            raise DataError(f"A prediction cannot be matched to {unit}: {error}.") from None
        name = quoted(image.image_id) + ("" if scored.per else f" (index {image.index})")
        if image in results:
            raise DataError(f"The prediction for {name} is repeated. Give each {scored.UNIT} one.")
        try:
            results[image] = use(image, scored.accept(output, image))
        except UsageError:
            raise
        except ValueError as error:
            raise DataError(f"The prediction for {name} cannot be used: {error}.") from None
        del output  # Or it would stay in memory while the next one is made.
    if missing := [image.image_id for image in needed if image not in results]:
        raise DataError(
            f"{len(missing)} of the {len(needed)} {scored.UNITS} in the split {scored.split!r} "
            f"are missing: {some_of(missing)}. "
            "Give each a prediction; with several hosts, gather them first."
        )
    return results


def _unpack(pair: tuple[ImageKey, Output]) -> Pair:
    """Checks a pair, and gives its key as an index, as text or as a study's cells."""
    try:
        key, output = pair
        key = key.numpy() if hasattr(key, "numpy") else key
        if isinstance(pair, str):
            raise TypeError
        if isinstance(key, tuple):
            return key, output
        if isinstance(key, str | bytes):
            return key if isinstance(key, str) else key.decode(), output
        return operator.index(key), output
    except (TypeError, ValueError):
        raise UsageError(_FORMS) from None


def _map_table(
    use: Use[Result],
    cells: TableCells,
    scored: ScoredSplit,
    columns: Columns,
    needed: Collection[ExampleRow],
) -> tuple[dict[ExampleRow, Result], PredictionColumns]:
    """`map_answers` for a table. Finds every fault in one pass."""
    key = find_key(cells, scored)
    rows, faults = match_rows(cells, key, scored)
    table = MatchedTable(cells, key, rows, scored)
    results: dict[ExampleRow, Result] = {}
    if columns is not None:
        prediction_columns = named_columns(table, columns)
    else:
        prediction_columns = choose_columns(table) if rows else ()
    if not scored.scorer.CELLS.are_numbers:
        for column in prediction_columns:
            table.check_cells(column)
    if len(prediction_columns) == 1:
        table.check_class_is_known(prediction_columns[0])
    for image in rows:
        try:
            results[image] = use(image, table.answer(prediction_columns, image))
        except UsageError:
            raise
        except ValueError as error:
            line = cells.lines[error.row if isinstance(error, CellError) else rows[image][0]]
            remedy = f"Correct the prediction for {quoted(image.image_id)}."
            faults.append(Fault(cells.file, str(error), remedy, line, image.image_id))
    faults = sorted([*cells.faults, *faults], key=lambda fault: fault.row or 0)
    ragged = {fault.image_id for fault in cells.faults}
    if missing := [
        image.image_id for image in needed if image not in rows and image.image_id not in ragged
    ]:
        problem = f"{len(missing)} of the {len(needed)} {scored.UNITS} to score are missing"
        remedy = f"Give every {scored.UNIT} a row"
        if scored.scorer.CELLS.may_be_blank:
            remedy += ", with an empty prediction if nothing was found in it"
        remedy += ", and check the config's fold."
        faults.insert(0, Fault(cells.file, f"{problem}: {some_of(missing)}", remedy))
    if faults:
        count = counted(len(faults), "fault")
        if len(faults) > _MOST_FAULTS_SHOWN:
            count += f", of which these are the first {_MOST_FAULTS_SHOWN}"
        where = f" in {describe(prediction_columns)}" if prediction_columns else ""
        raise DataError(
            f"The predictions{where} cannot be used: {count}.", faults[:_MOST_FAULTS_SHOWN]
        )
    return results, prediction_columns
