"""The `sartorius_cells` dataset: one row for each cell, with runs that go along the rows."""

from __future__ import annotations

import functools
import re
from collections.abc import Iterator
from typing import ClassVar

import numpy as np
import tensorflow_datasets as tfds

from sartorius_cassava_datasets.builder.download_manager import Downloads
from sartorius_cassava_datasets.datasets.download_tables import Download
from sartorius_cassava_datasets.datasets.kaggle import (
    FIRST_RELEASE,
    Competition,
    KaggleBuilder,
    kaggle_citation,
)
from sartorius_cassava_datasets.datasets.synthetic.cells import write_download
from sartorius_cassava_datasets.errors import DataError
from sartorius_cassava_datasets.folds.duplicates.search import Search
from sartorius_cassava_datasets.io import rle
from sartorius_cassava_datasets.io.image_rows import ImageRows
from sartorius_cassava_datasets.io.table_values import is_missing, parse_class, quoted
from sartorius_cassava_datasets.io.tables import Column, Table
from sartorius_cassava_datasets.tasks.instances.instance_runs import (
    MAX_INSTANCES,
    join_runs,
    make_instances,
)
from sartorius_cassava_datasets.tasks.instances.instances_task import instance_features
from sartorius_cassava_datasets.tasks.task import Example

CELL_TYPES = ("astro", "cort", "shsy5y")
TITLES = ("Astrocytes", "Cortical neurons", "SH-SY5Y")


_TEXTS = {
    "sample_id": "The sample that was imaged",
    "plate_time": "The table's plate time, such as 11h30m00s",
    "sample_date": "The date of the sample",
    "elapsed_timedelta": "The time since the sample's first image",
}
_COLUMNS = [
    *map(Column, ("id", "annotation", "width", "height", "cell_type")),
    *(Column(name, required=False) for name in _TEXTS),
]
_FOLDERS = {"train": "train", "test": "test", "unlabeled": "train_semi_supervised"}
_FEW_REPEATS = 5
_ISO_DATE = re.compile(r"[0-9]{4}-[0-9]{2}-[0-9]{2}")

_parse_cell_type = functools.partial(parse_class, names=CELL_TYPES, titles=TITLES, numbered=False)


class SartoriusCells(KaggleBuilder):
    """Phase-contrast images of neural cells, with a mask for every cell."""

    VERSION = tfds.core.Version("1.0.0")
    RELEASE_NOTES: ClassVar = {"1.0.0": FIRST_RELEASE}
    COMPETITION = Competition(
        name="sartorius_cells",
        title="Sartorius - Cell Instance Segmentation",
        slug="sartorius-cell-instance-segmentation",
        expected_files=(
            "train.csv",
            "train/",
            "test/ (optional)",
            "train_semi_supervised/ (optional)",
        ),
        signature=("annotation", "cell_type"),
        write_synthetic=write_download,
    )
    CREDIT = "The images and annotations are the work of Sartorius."
    RESOLUTIONS = ("original", "512px", "256px")
    GROUP = "sample_id"
    STRATIFY = "cell_type"
    SEARCH = Search(wide=False, same_field=True)
    ID_COLUMN = "id"
    CLASS_TITLES = TITLES
    OBJECT_NAME = "cell"
    RUN_ORDER = "rows"
    DISJOINT_SUBMISSIONS = True
    # A culture has no up or left, so every flip and turn is as good.
    AUGMENTATION: ClassVar = {"flips": "both", "quarter_turns": True}

    def _info(self) -> tfds.core.DatasetInfo:
        return self.competition_info(
            {
                "image": tfds.features.Image(
                    shape=(None, None, 1), encoding_format="png", doc="The whole image."
                ),
                **instance_features("cell"),
                "cell_type": tfds.features.ClassLabel(
                    names=CELL_TYPES, doc="The kind of cell; -1 if unknown."
                ),
                **{k: tfds.features.Text(doc=f"{v}; empty if unknown.") for k, v in _TEXTS.items()},
            },
            supervised_keys=("image", "mask"),
            description=(
                "Phase-contrast microscope images of three kinds of neural cell, with a mask for "
                "every cell. The folds are stratified by cell type, and keep together the images "
                "of one sample, near-duplicates, and views of one field at different times."
            ),
            citation=kaggle_citation(
                self.COMPETITION.slug, self.COMPETITION.title, "Sartorius", 2021
            ),
        )

    def _split_generators(self, dl_manager: Downloads) -> dict[str, Iterator[tuple[str, Example]]]:
        download = self.open_download(dl_manager.manual_dir)
        return {split: self._generate_examples(download, split) for split in _FOLDERS}

    def _generate_examples(self, download: Download, split: str) -> Iterator[tuple[str, Example]]:
        """`mask` and `instance_map` are drawn from `instances`, on a worker."""
        if split == "test":
            download.problems.train_only |= {"cell_type", *_TEXTS}
        if split != "train":
            for image_id, image in download.folder_images(_FOLDERS[split], split):
                cell_type = _named_cell_type(image.name) if split == "unlabeled" else -1
                blank = {"instances": None, **dict.fromkeys(_TEXTS, "")}
                yield image_id, {"image": image, "cell_type": cell_type, **blank}
            return
        table = download.table("train.csv", _COLUMNS)
        _refuse_pasted_rows(table)
        for rows in download.table_images(table, "id", "train", several_rows=True):
            example = {
                "image": rows.image,
                **{name: rows.optional(name, str, "") for name in _TEXTS},
                "cell_type": rows.value("cell_type", _parse_cell_type),
                "original_size": rows.size("height", "width"),
                "instances": _read_cells(rows),
            }
            if rows.is_valid:
                yield rows.image_id, example
        download.problems.notes += _signs_of_editing(table)


def _named_cell_type(file_name: str) -> int:
    """The cell type that starts a name such as "astro[hippo]_..." or "astros[cereb]_..."."""
    for number, name in enumerate(CELL_TYPES):
        if file_name.lower().startswith(name):
            return number
    return -1


def _read_cells(rows: ImageRows) -> dict[str, np.ndarray] | None:
    """An image's cells, one from each row; None if its size is not known."""
    if rows.stated_size is None:
        return None
    height, width = rows.stated_size
    if len(rows.rows) > MAX_INSTANCES:
        problem = f"the image has {len(rows.rows)} cells, and instance_map holds {MAX_INSTANCES}"
        rows.refuse(rows.rows[MAX_INSTANCES], problem, "Cut the image into smaller ones.")
    if clean := rle.parse_clean([row["annotation"] for row in rows.rows], height * width):
        return make_instances(*clean, width)

    def parse(text: str) -> np.ndarray:
        return rle.parse("" if is_missing(text) else text, height * width)

    cells = [rows.parse(row, "annotation", parse) for row in rows.rows]
    return make_instances(*join_runs([runs for runs in cells if runs is not None]), width)


def _refuse_pasted_rows(table: Table) -> None:
    # The real table repeats about 115 of its 73,585 cells.
    repeats = len(table.rows) - len({(row["id"], row["annotation"]) for row in table.rows})
    if repeats > max(len(table.rows) // 10, _FEW_REPEATS):
        raise DataError(
            f"{repeats} rows of {table.file} repeat a cell, as if it had been pasted twice, so "
            "each would count as a second cell. Delete the repeated rows, or download it again."
        )


def _signs_of_editing(table: Table) -> Iterator[str]:
    """Notes on a table that a spreadsheet seems to have rewritten."""
    dates = {row["sample_date"] for row in table.rows}
    if respelled := sorted(d for d in dates if not is_missing(d) and not _ISO_DATE.fullmatch(d)):
        yield (
            f"sample_date holds {quoted(respelled[0])} where Kaggle writes YYYY-MM-DD, as if a "
            "spreadsheet had rewritten it. It is stored as spelled; the folds do not depend on it."
        )
