"""Reads the HuBMAP download: one row for each image, with runs that go down the columns."""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from sartorius_cassava_datasets.building.competition import TEST
from sartorius_cassava_datasets.formats import rle
from sartorius_cassava_datasets.formats.table_values import is_missing, parse_class, parse_float
from sartorius_cassava_datasets.formats.tables import Column
from sartorius_cassava_datasets.sources.listing import Listing
from sartorius_cassava_datasets.sources.rows import Description, ImageRows

ORGANS = ("kidney", "largeintestine", "lung", "prostate", "spleen")
TITLES = ("Kidney", "Large intestine", "Lung", "Prostate", "Spleen")
SEXES = ("female", "male")

_NUMBERS = ("age", "pixel_size", "tissue_thickness")
_COLUMNS = [
    *map(Column, ("id", "organ", "img_height", "img_width")),
    *(Column(name, required=False) for name in (*_NUMBERS, "sex", "data_source")),
]
_UNKNOWN: dict[str, Any] = {
    "runs": np.zeros((0, 2), np.int32),
    "organ": -1,
    "sex": -1,
    "data_source": "",
    **dict.fromkeys(_NUMBERS, -1.0),
}
_EXCEL_CELL_LIMITS = (32_759, 32_767)
_parse_organ = functools.partial(parse_class, names=ORGANS, titles=TITLES, numbered=False)
_parse_sex = functools.partial(parse_class, names=SEXES, titles=("F", "M"), numbered=False)


def list_images(listing: Listing) -> None:
    train = listing.table("train.csv", [*_COLUMNS, Column("rle")])
    longest = max((len(row["rle"]) for row in train.rows), default=0)
    cut_at = longest if longest in _EXCEL_CELL_LIMITS else None
    listing.add_rows(train, "id", "train_images", functools.partial(_describe_labelled, cut_at))
    if "test.csv" in (listing.source.files("") or []):
        if not listing.image_files("test_images"):
            listing.notes.append("There is a test.csv but no test image, so no test split is made.")
        elif (test := listing.table("test.csv", _COLUMNS)).rows or test.faults:
            listing.add_rows(test, "id", "test_images", _describe, kind=TEST)
    listing.add_folder("test_images", TEST, lambda name: _UNKNOWN)


def _describe(rows: ImageRows) -> Description:
    fields = {
        **_UNKNOWN,
        "organ": rows.value("organ", _parse_organ),
        "sex": rows.optional("sex", _parse_sex, -1),
        "data_source": rows.optional("data_source", str, ""),
        **{name: rows.optional(name, parse_float, -1.0) for name in _NUMBERS},
    }
    return Description(fields, rows.size("img_height", "img_width"))


def _describe_labelled(cut_at: int | None, rows: ImageRows) -> Description | None:
    described = _describe(rows)
    if described.size is None:
        return None
    pixel_count = described.size[0] * described.size[1]

    def parse(text: str) -> np.ndarray:
        if len(text) == cut_at:
            raise ValueError(
                f"the runs end at {cut_at} characters, where a spreadsheet cuts a cell"
            )
        return rle.parse("" if is_missing(text) else text, pixel_count)

    return Description({**described.fields, "runs": rows.value("rle", parse)}, described.size)
