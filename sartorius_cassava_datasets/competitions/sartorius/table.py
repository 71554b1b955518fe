"""Reads the Sartorius download: one row for each cell, with runs that go along the rows."""

from __future__ import annotations

import functools
import re
from typing import Any

import numpy as np

from sartorius_cassava_datasets.building.competition import TEST, UNLABELED
from sartorius_cassava_datasets.competitions.sartorius.cells import MAX_CELLS, make_instances
from sartorius_cassava_datasets.formats import rle
from sartorius_cassava_datasets.formats.table_values import is_missing, parse_class, quoted
from sartorius_cassava_datasets.formats.tables import Column
from sartorius_cassava_datasets.sources.listing import Listing
from sartorius_cassava_datasets.sources.rows import Description, ImageRows

CELL_TYPES = ("astro", "cort", "shsy5y")
TITLES = ("Astrocytes", "Cortical neurons", "SH-SY5Y")
TEXT_COLUMNS = ("sample_id", "plate_time", "sample_date", "elapsed_timedelta")

_COLUMNS = [
    *map(Column, ("id", "annotation", "width", "height", "cell_type")),
    *(Column(name, required=False) for name in TEXT_COLUMNS),
]
_ISO_DATE = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}")
_NO_RUNS = np.zeros((0, 2), np.int32)
_parse_cell_type = functools.partial(parse_class, names=CELL_TYPES, titles=TITLES, numbered=False)


def list_images(listing: Listing) -> None:
    table = listing.table("train.csv", _COLUMNS)
    listing.add_rows(table, "id", "train", _describe, several_rows=True)
    # The real table repeats about 115 of its 73,585 cells.
    repeats = len(table.rows) - len({(row["id"], row["annotation"]) for row in table.rows})
    if repeats > len(table.rows) // 10:
        listing.notes.append(
            f"{repeats} rows of {table.file} repeat a cell, as if it had been pasted twice. "
            "All are kept."
        )
    dates = {item.fields["sample_date"] for item in listing.items}
    if respelled := sorted(date for date in dates if date and not _ISO_DATE.fullmatch(date)):
        listing.notes.append(
            f"sample_date holds {quoted(respelled[0])} where Kaggle writes YYYY-MM-DD, as if a "
            "spreadsheet had rewritten it. It is stored as spelled; the folds do not depend on it."
        )
    listing.add_folder("test", TEST, lambda name: _without_cells(-1))
    listing.add_folder("train_semi_supervised", UNLABELED, _describe_unlabeled)


def _describe(rows: ImageRows) -> Description | None:
    fields: dict[str, Any] = {name: rows.optional(name, str, "") for name in TEXT_COLUMNS}
    fields["cell_type"] = rows.value("cell_type", _parse_cell_type)
    size = rows.size("height", "width")
    if size is None:
        return None
    if len(rows.rows) > MAX_CELLS:
        problem = f"the image has {len(rows.rows)} cells, and instance_map holds {MAX_CELLS}"
        rows.refuse(rows.rows[MAX_CELLS], problem, "Cut the image into smaller ones.")
    runs, run_count = _read_cells(rows, size[0] * size[1])
    fields["instances"] = make_instances(runs, run_count, size[1])
    return Description(fields, size, group_key=fields["sample_id"])


def _read_cells(rows: ImageRows, pixel_count: int) -> tuple[np.ndarray, np.ndarray]:
    if clean := rle.parse_clean([row["annotation"] for row in rows.rows], pixel_count):
        return clean

    def parse(text: str) -> np.ndarray:
        return _NO_RUNS if is_missing(text) else rle.parse(text, pixel_count)

    parsed = (rows.parse(row, "annotation", parse) for row in rows.rows)
    cells = [_NO_RUNS if runs is None else runs for runs in parsed]
    return np.concatenate(cells), np.array([len(runs) for runs in cells], np.int32)


def _describe_unlabeled(file_name: str) -> dict[str, Any]:
    """The name starts with the cell type, as in "astro[hippo]_..." or "astros[cereb]_..."."""
    named = [n for n, name in enumerate(CELL_TYPES) if file_name.lower().startswith(name)]
    return _without_cells(named[0] if named else -1)


def _without_cells(cell_type: int) -> dict[str, Any]:
    instances = make_instances(_NO_RUNS, np.zeros(0, np.int32), 1)
    return {"cell_type": cell_type, "instances": instances, **dict.fromkeys(TEXT_COLUMNS, "")}
