"""The `hubmap_organs` dataset."""

from __future__ import annotations

from typing import Any

import numpy as np
import tensorflow_datasets as tfds

from sartorius_cassava_datasets.builders.base import CompetitionBuilder
from sartorius_cassava_datasets.building.competition import Competition, Item, kaggle_citation
from sartorius_cassava_datasets.competitions.hubmap import table
from sartorius_cassava_datasets.formats import rle
from sartorius_cassava_datasets.writing.features import packed_int32

_TITLE = "HuBMAP + HPA - Hacking the Human Body"
_SLUG = "hubmap-organ-segmentation"


def features() -> dict[str, Any]:
    def number(doc: str) -> Any:
        return tfds.features.Scalar(dtype=np.float32, doc=f"{doc}; -1 if unknown.")

    return {
        "runs": packed_int32(
            (None, 2),
            "Start and length at the original size. Pixels count from 1, down the columns.",
        ),
        "organ": tfds.features.ClassLabel(names=table.ORGANS, doc="The organ; -1 if unknown."),
        "sex": tfds.features.ClassLabel(names=table.SEXES, doc="The donor's sex; -1 if unknown."),
        "age": number("The donor's age in years"),
        "pixel_size": number("Micrometres a pixel, at the original size"),
        "tissue_thickness": number("The section's thickness in micrometres"),
        "data_source": tfds.features.Text(doc="HPA or Hubmap; empty if unknown."),
    }


def draw_masks(item: Item, shape: tuple[int, int]) -> dict[str, np.ndarray]:
    return {"mask": rle.decode(item.fields["runs"], shape, "F")}


class HubmapOrgans(CompetitionBuilder):
    """Stained sections of five organs, with a mask of their functional tissue units."""

    COMPETITION = Competition(
        name="hubmap_organs",
        title=_TITLE,
        slug=_SLUG,
        description=(
            "Stained tissue sections of five human organs, each with a mask of its functional "
            "tissue units. The folds are stratified by organ and keep near-duplicates together."
        ),
        credit="The images and annotations are the work of HuBMAP and the Human Protein Atlas.",
        citation=kaggle_citation(_SLUG, _TITLE, "HuBMAP and the Human Protein Atlas", 2022),
        resolutions=("640px", "512px", "768px", "1024px", "original"),
        channels=3,
        lossy=False,
        class_feature="organ",
        class_names=table.ORGANS,
        class_titles=table.TITLES,
        supervised_keys=("image", "mask"),
        features=features,
        expected_files=("train.csv", "train_images/", "test.csv and test_images/ (optional)"),
        signature=("organ", "img_height"),
        list_images=table.list_images,
        masks={"mask": (np.uint8, "1 in a functional tissue unit, else 0.")},
        draw_masks=draw_masks,
    )
