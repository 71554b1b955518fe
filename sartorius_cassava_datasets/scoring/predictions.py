"""Reads a predictions file, and holds it against the images that it must cover."""

from __future__ import annotations

import collections
import os
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, Any

from sartorius_cassava_datasets.errors import DataError, Fault
from sartorius_cassava_datasets.formats.ids import IdMatcher
from sartorius_cassava_datasets.formats.paths import PathLike, to_path
from sartorius_cassava_datasets.formats.table_values import quoted
from sartorius_cassava_datasets.formats.tables import Column, Row, Table, read_table
from sartorius_cassava_datasets.kinds.base import Kind
from sartorius_cassava_datasets.wording import counted

if TYPE_CHECKING:
    from sartorius_cassava_datasets.store.manifest import ExampleRow
    from sartorius_cassava_datasets.store.prepared import Prepared

_ID_NAMES = ("id", "image_id", "image", "image_name", "file", "file_name")
_PREDICTION_NAMES = (
    "predicted", "prediction", "predictions", "pred", "preds", "y_pred", "oof",
    "predicted_label", "pred_label", "label_pred", "predicted_class", "pred_class",
    "predicted_rle", "pred_rle", "rle_pred", "predict", "y_hat", "yhat", "oof_pred", "oof_preds",
    "oof_label", "prediction_label", "predicted_mask", "pred_mask",
)  # fmt: skip
_RIVAL = "second prediction"
_MOST_FAULTS_SHOWN = 10


def read_predictions(
    path: PathLike, kind: Kind, prepared: Prepared, images: Sequence[ExampleRow]
) -> dict[int, list[Any]]:
    """Gives the parsed rows of each of `images`, by index. Every fault is found in one pass."""
    table = _read_table(os.fspath(path), kind)
    rows, faults = _rows_by_image(table, kind, prepared, images)
    predictions: dict[int, list[Any]] = {}
    for image in images:
        parsed = predictions[image.index] = []
        for row in rows[image.image_id]:
            try:
                parsed.append(
                    kind.parse(row[kind.submission_columns[1]], (image.height, image.width))
                )
            except ValueError as error:
                remedy = f"Correct the prediction for {quoted(image.image_id)}."
                faults.append(Fault(table.file, str(error), remedy, row.line, image.image_id))
        if len(parsed) == len(rows[image.image_id]):
            faults += _clashes(table.file, kind, image, rows[image.image_id], parsed)
    faults = sorted([*table.faults, *faults], key=lambda fault: fault.row or 0)
    invalid = {fault.image_id for fault in table.faults}
    missing = [i.image_id for i in images if not rows[i.image_id] and i.image_id not in invalid]
    if missing:
        faults.insert(0, _missing(table.file, kind, missing, len(images)))
    if faults:
        count = counted(len(faults), "fault")
        if len(faults) > _MOST_FAULTS_SHOWN:
            count += f", of which these are the first {_MOST_FAULTS_SHOWN}"
        raise DataError(f"The predictions cannot be scored: {count}.", faults[:_MOST_FAULTS_SHOWN])
    return predictions


def _read_table(file: str, kind: Kind) -> Table:
    try:
        data = to_path(file).read_bytes()
    except (FileNotFoundError, IsADirectoryError):
        remedy = (
            f"Give the path of a CSV file with the columns {','.join(kind.submission_columns)}."
        )
        fault = Fault(file, "there is no such file", remedy)
        raise DataError("The predictions cannot be read.", [fault]) from None
    id_name, value_name = kind.submission_columns
    columns = [
        Column(id_name, [name for name in _ID_NAMES if name != id_name]),
        Column(value_name, [name for name in _PREDICTION_NAMES[:4] if name != value_name]),
        Column(_RIVAL, _PREDICTION_NAMES, required=False),
    ]
    table = read_table(data, file, columns)
    if _RIVAL in table.columns:
        # Notebooks often keep the truth under Kaggle's name, and reading that would score 1.
        for row in table.rows:
            if row[_RIVAL] != row[value_name]:
                problem = f"{value_name!r} differs from another column that is named as predictions"
                remedy = f"Keep only the predictions, under the name {value_name!r}."
                fault = Fault(file, problem, remedy, row.line)
                raise DataError("The predictions can be read in two ways.", [fault])
    return table


def _rows_by_image(
    table: Table, kind: Kind, prepared: Prepared, images: Sequence[ExampleRow]
) -> tuple[dict[str, list[Row]], list[Fault]]:
    wanted = {image.image_id for image in images}
    places = {image.image_id: f"is in {image.split}" for image in prepared.examples}
    places.update(dict.fromkeys(prepared.manifest.excluded, "was excluded from the build"))
    among_wanted, among_all = IdMatcher(wanted), IdMatcher(places)
    rows: dict[str, list[Row]] = collections.defaultdict(list)
    faults: dict[str, Fault] = {}
    for row in table.rows:
        text = row[kind.submission_columns[0]]
        try:
            rows[among_wanted.match(text)].append(row)
        except ValueError:
            # Once for each id, because an image may have hundreds of rows.
            if text not in faults:
                faults[text] = Fault(table.file, *_why_unwanted(text, among_all, places), row.line)
    return rows, list(faults.values())


def _why_unwanted(text: str, known: IdMatcher, places: dict[str, str]) -> tuple[str, str]:
    try:
        place = places[known.match(text)]
    except ValueError as error:
        return str(error), "Spell the id as the dataset's image_id does, or delete the row."
    problem = f"the image {quoted(text)} {place}, and not among those scored"
    return problem, "Check the config's fold, or delete the row."


def _clashes(
    file: str, kind: Kind, image: ExampleRow, rows: Sequence[Row], parsed: Sequence[Any]
) -> Iterator[Fault]:
    name = quoted(image.image_id)
    if not kind.SEVERAL_ROWS:
        for row in rows[1:]:
            problem = f"the id {name} is repeated from row {rows[0].line}"
            yield Fault(file, problem, "Give each image one row.", row.line, image.image_id)
    elif overlap := kind.find_overlap(parsed):
        first, second = (rows[number].line for number in overlap)
        problem = f"this prediction for {name} overlaps the one in row {first}"
        remedy = "Give each pixel to one prediction only, as write_submission does."
        yield Fault(file, problem, remedy, second, image.image_id)


def _missing(file: str, kind: Kind, ids: Sequence[str], total: int) -> Fault:
    remedy = "Give every image a row"
    if kind.SEVERAL_ROWS:
        remedy += ", with an empty prediction if nothing was found in it"
    problem = f"{len(ids)} of the {total} images to score are missing: {some_of(ids)}"
    return Fault(file, problem, f"{remedy}, and check the config's fold.")


def some_of(ids: Sequence[str]) -> str:
    return ", ".join(map(quoted, ids[:5])) + (f" and {len(ids) - 5} more" if ids[5:] else "")
