"""Reads the Cassava download: one row and one label for each photograph."""

from __future__ import annotations

import functools

from sartorius_cassava_datasets.building.competition import TEST
from sartorius_cassava_datasets.formats.table_values import parse_class
from sartorius_cassava_datasets.formats.tables import Column
from sartorius_cassava_datasets.sources.listing import Listing
from sartorius_cassava_datasets.sources.rows import Description, ImageRows

LABELS = ("cbb", "cbsd", "cgm", "cmd", "healthy")
TITLES = (
    "Cassava Bacterial Blight (CBB)",
    "Cassava Brown Streak Disease (CBSD)",
    "Cassava Green Mottle (CGM)",
    "Cassava Mosaic Disease (CMD)",
    "Healthy",
)

_parse_label = functools.partial(parse_class, names=LABELS, titles=TITLES)


def list_images(listing: Listing) -> None:
    table = listing.table("train.csv", [Column("image_id"), Column("label")])
    listing.add_rows(table, "image_id", "train_images", _describe, with_extension=True)
    listing.add_folder("test_images", TEST, lambda name: {"label": -1}, with_extension=True)


def _describe(rows: ImageRows) -> Description:
    return Description({"label": rows.value("label", _parse_label)})
