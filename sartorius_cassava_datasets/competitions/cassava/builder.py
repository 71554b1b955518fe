"""The `cassava_leaf_disease` dataset."""

from __future__ import annotations

from typing import Any

import tensorflow_datasets as tfds

from sartorius_cassava_datasets.builders.base import CompetitionBuilder
from sartorius_cassava_datasets.building.competition import Competition, kaggle_citation
from sartorius_cassava_datasets.competitions.cassava import table

_TITLE = "Cassava Leaf Disease Classification"
_SLUG = "cassava-leaf-disease-classification"


def features() -> dict[str, Any]:
    doc = "The disease, or healthy; -1 for test images."
    return {"label": tfds.features.ClassLabel(names=table.LABELS, doc=doc)}


class CassavaLeafDisease(CompetitionBuilder):
    """Photographs of cassava plants, each with one of four diseases or healthy."""

    COMPETITION = Competition(
        name="cassava_leaf_disease",
        title=_TITLE,
        slug=_SLUG,
        description=(
            "Photographs of cassava plants in Uganda, each labelled with one of four diseases or "
            "as healthy. The folds are stratified by label and keep near-duplicates together."
        ),
        credit="The photographs and labels are the work of the Makerere AI Lab and its partners.",
        citation=kaggle_citation(_SLUG, _TITLE, "Makerere University AI Lab", 2020),
        resolutions=("512px", "384px", "256px", "224px", "192px", "original"),
        channels=3,
        lossy=True,
        class_feature="label",
        class_names=table.LABELS,
        class_titles=table.TITLES,
        supervised_keys=("image", "label"),
        features=features,
        expected_files=("train.csv", "train_images/", "test_images/ (optional)"),
        signature=("image_id", "label"),
        list_images=table.list_images,
    )
