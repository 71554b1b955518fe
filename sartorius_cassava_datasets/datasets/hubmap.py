"""The `hubmap_organs` dataset: one row for each image, with runs that go down the columns."""

from __future__ import annotations

import functools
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
from sartorius_cassava_datasets.datasets.synthetic.tissue import write_download
from sartorius_cassava_datasets.folds.duplicates.search import Search
from sartorius_cassava_datasets.io import rle
from sartorius_cassava_datasets.io.image_rows import ImageRows
from sartorius_cassava_datasets.io.table_values import is_missing, parse_class, parse_float
from sartorius_cassava_datasets.io.tables import Column, Table
from sartorius_cassava_datasets.tasks.instances.instances_task import packed_int32
from sartorius_cassava_datasets.tasks.task import Example

ORGANS = ("kidney", "largeintestine", "lung", "prostate", "spleen")
TITLES = ("Kidney", "Large intestine", "Lung", "Prostate", "Spleen")
SEXES = ("female", "male")


_NUMBERS = {
    "age": "The donor's age in years",
    "pixel_size": "Micrometres a pixel, at the original size",
    "tissue_thickness": "The section's thickness in micrometres",
}
_COLUMNS = [
    *map(Column, ("id", "organ", "img_height", "img_width")),
    *(Column(name, required=False) for name in (*_NUMBERS, "sex", "data_source")),
]
_UNKNOWN = {"runs": None, "organ": -1, "sex": -1, "data_source": ""} | dict.fromkeys(_NUMBERS, -1.0)
_EXCEL_CELL_LIMITS = (32_759, 32_767)

_parse_organ = functools.partial(parse_class, names=ORGANS, titles=TITLES, numbered=False)
_parse_sex = functools.partial(parse_class, names=SEXES, titles=("F", "M"), numbered=False)


class HubmapOrgans(KaggleBuilder):
    """Stained sections of five organs, with a mask of their functional tissue units."""

    VERSION = tfds.core.Version("1.0.0")
    RELEASE_NOTES: ClassVar = {"1.0.0": FIRST_RELEASE}
    COMPETITION = Competition(
        name="hubmap_organs",
        title="HuBMAP + HPA - Hacking the Human Body",
        slug="hubmap-organ-segmentation",
        expected_files=("train.csv", "train_images/", "test.csv and test_images/ (optional)"),
        signature=("organ", "img_height"),
        write_synthetic=write_download,
    )
    CREDIT = "The images and annotations are the work of HuBMAP and the Human Protein Atlas."
    RESOLUTIONS = ("640px", "512px", "768px", "1024px", "original")
    STRATIFY = "organ"
    SEARCH = Search(wide=False)
    ID_COLUMN = "id"
    CLASS_TITLES = TITLES
    RUN_ORDER = "columns"
    # A tissue section has no up or left, so every flip and turn is as good.
    AUGMENTATION: ClassVar = {"flips": "both", "quarter_turns": True}

    def _info(self) -> tfds.core.DatasetInfo:
        features = {
            "image": tfds.features.Image(encoding_format="png", doc="The whole image."),
            "mask": tfds.features.Image(
                shape=(None, None, 1), doc="1 in a functional tissue unit, else 0."
            ),
            "runs": packed_int32(
                (None, 2),
                "Start and length at the original size. Pixels count from 1, down the columns.",
            ),
            "organ": tfds.features.ClassLabel(names=ORGANS, doc="The organ; -1 if unknown."),
            "sex": tfds.features.ClassLabel(names=SEXES, doc="The donor's sex; -1 if unknown."),
            "data_source": tfds.features.Text(doc="HPA or Hubmap; empty if unknown."),
        }
        for name, doc in _NUMBERS.items():
            features[name] = tfds.features.Scalar(dtype=np.float32, doc=f"{doc}; -1 if unknown.")
        organisers = "HuBMAP and the Human Protein Atlas"
        return self.competition_info(
            features,
            supervised_keys=("image", "mask"),
            description=(
                "Stained tissue sections of five human organs, each with a mask of its functional "
                "tissue units. The folds are stratified by organ and keep near-duplicates together."
            ),
            citation=kaggle_citation(
                self.COMPETITION.slug, self.COMPETITION.title, organisers, 2022
            ),
        )

    def _split_generators(self, dl_manager: Downloads) -> dict[str, Iterator[tuple[str, Example]]]:
        download = self.open_download(dl_manager.manual_dir)
        return {split: self._generate_examples(download, split) for split in ("train", "test")}

    def _generate_examples(self, download: Download, split: str) -> Iterator[tuple[str, Example]]:
        """The mask is drawn from `runs`, on a worker."""
        table = _table(download, split)
        if split == "test":
            columns = table.columns if table else ()
            download.problems.train_only |= {"organ", "sex", "data_source", *_NUMBERS} - {*columns}
        if table:
            longest = max((len(row["rle"]) for row in table.rows), default=0)
            folder = f"{split}_images"
            for rows in download.table_images(table, "id", folder, split=split, has_runs=True):
                example = {
                    "image": rows.image,
                    "organ": rows.value("organ", _parse_organ),
                    "sex": rows.optional("sex", _parse_sex, -1),
                    "data_source": rows.optional("data_source", str, ""),
                    **{name: rows.optional(name, parse_float, -1.0) for name in _NUMBERS},
                    "original_size": rows.size("img_height", "img_width"),
                    "runs": _read_runs(rows, longest) if split == "train" else None,
                }
                if rows.is_valid:
                    yield rows.image_id, example
        if split == "test":
            for image_id, image in download.folder_images("test_images", split):
                yield image_id, {"image": image, **_UNKNOWN}


def _table(download: Download, split: str) -> Table | None:
    """A split's table. That of the test images may be missing or empty."""
    if split == "train":
        return download.table("train.csv", [*_COLUMNS, Column("rle")])
    if "test.csv" not in (download.source.files("") or []):
        return None
    if not download.image_files("test_images"):
        note = "There is a test.csv but no test image, so no test split is made."
        download.problems.notes.append(note)
        return None
    table = download.table("test.csv", [*_COLUMNS, Column("rle", required=False)])
    return table if table.rows or table.faults else None


def _read_runs(rows: ImageRows, longest: int) -> np.ndarray | None:
    """An image's runs. `longest` is the table's longest cell, which may have been cut."""
    if (size := rows.stated_size) is None:
        return None

    def parse(text: str) -> np.ndarray:
        if len(text) == longest and longest in _EXCEL_CELL_LIMITS:
            raise ValueError(
                f"the runs end at {longest} characters, where a spreadsheet cuts a cell"
            )
        return rle.parse("" if is_missing(text) else text, size[0] * size[1])

    return rows.value("rle", parse)
