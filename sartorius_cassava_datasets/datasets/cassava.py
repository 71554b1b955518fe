"""The `cassava_leaf_disease` dataset: one row and one label for each photograph."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import ClassVar

import numpy as np
import numpy.typing as npt
import tensorflow_datasets as tfds

from sartorius_cassava_datasets.builder.download_manager import Downloads
from sartorius_cassava_datasets.datasets.download_tables import Download
from sartorius_cassava_datasets.datasets.kaggle import (
    FIRST_RELEASE,
    Competition,
    KaggleBuilder,
    kaggle_citation,
)
from sartorius_cassava_datasets.datasets.synthetic.leaves import write_download
from sartorius_cassava_datasets.folds.duplicates.search import Search
from sartorius_cassava_datasets.io.table_values import parse_class
from sartorius_cassava_datasets.io.tables import Column
from sartorius_cassava_datasets.tasks.arrays import as_numbers, mean_over_images
from sartorius_cassava_datasets.tasks.label import to_class
from sartorius_cassava_datasets.tasks.task import Example

LABELS = ("cbb", "cbsd", "cgm", "cmd", "healthy")
TITLES = (
    "Cassava Bacterial Blight (CBB)",
    "Cassava Brown Streak Disease (CBSD)",
    "Cassava Green Mottle (CGM)",
    "Cassava Mosaic Disease (CMD)",
    "Healthy",
)


def accuracy(truths: Iterable[npt.ArrayLike], predictions: Iterable[npt.ArrayLike]) -> float:
    """The share of images whose class is predicted rightly.

    Each item is one image's class: its number, its name, or five scores of which the highest wins.
    """

    def score_classes(truth: npt.ArrayLike, prediction: npt.ArrayLike) -> float:
        true_class = to_class(truth, LABELS, TITLES)
        if np.size(truth) > 1 and not as_numbers(truth).any():
            raise ValueError("its truth is a row of zeros, as that of padding or a test image is")
        return float(true_class == to_class(prediction, LABELS, TITLES))

    return mean_over_images(score_classes, truths, predictions)


class CassavaLeafDisease(KaggleBuilder):
    """Photographs of cassava plants, each with one of four diseases or healthy."""

    VERSION = tfds.core.Version("1.0.0")
    RELEASE_NOTES: ClassVar = {"1.0.0": FIRST_RELEASE}
    COMPETITION = Competition(
        name="cassava_leaf_disease",
        title="Cassava Leaf Disease Classification",
        slug="cassava-leaf-disease-classification",
        expected_files=("train.csv", "train_images/", "test_images/ (optional)"),
        signature=("image_id", "label"),
        write_synthetic=write_download,
    )
    CREDIT = "The photographs and labels are the work of the Makerere AI Lab and its partners."
    RESOLUTIONS = ("512px", "384px", "256px", "224px", "192px", "original")
    SEARCH = Search(wide=False)
    ID_COLUMN = "image_id"
    CLASS_TITLES = TITLES
    CLASSES_NUMBERED = True
    AUGMENTATION: ClassVar = {"inception_crop": True, "flips": "horizontal"}

    def _info(self) -> tfds.core.DatasetInfo:
        return self.competition_info(
            {
                "image": tfds.features.Image(encoding_format="jpeg", doc="The whole image."),
                "label": tfds.features.ClassLabel(
                    names=LABELS, doc="The disease, or healthy; -1 for test images."
                ),
            },
            supervised_keys=("image", "label"),
            description=(
                "Photographs of cassava plants in Uganda, each labelled with one of four "
                "diseases or as healthy. The folds are stratified by label and keep "
                "near-duplicates together."
            ),
            citation=kaggle_citation(
                self.COMPETITION.slug, self.COMPETITION.title, "Makerere University AI Lab", 2020
            ),
        )

    def _split_generators(self, dl_manager: Downloads) -> dict[str, Iterator[tuple[str, Example]]]:
        download = self.open_download(dl_manager.manual_dir)
        return {split: self._generate_examples(download, split) for split in ("train", "test")}

    def _generate_examples(self, download: Download, split: str) -> Iterator[tuple[str, Example]]:
        if split == "test":
            for image_id, image in download.folder_images(
                "test_images", split, with_extension=True
            ):
                yield image_id, {"image": image, "label": -1}
            return
        table = download.table("train.csv", [Column("image_id"), Column("label")])
        for rows in download.table_images(table, "image_id", "train_images", with_extension=True):
            label = rows.value("label", lambda text: parse_class(text, LABELS, TITLES))
            if rows.is_valid:
                yield rows.image_id, {"image": rows.image, "label": label}
