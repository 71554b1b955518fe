"""The `sartorius_cells` dataset."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np
import tensorflow_datasets as tfds

from sartorius_cassava_datasets.builders.base import CompetitionBuilder
from sartorius_cassava_datasets.building.competition import Competition, Item, kaggle_citation
from sartorius_cassava_datasets.competitions.sartorius import cells, table
from sartorius_cassava_datasets.writing.features import packed_int32

_TITLE = "Sartorius - Cell Instance Segmentation"
_SLUG = "sartorius-cell-instance-segmentation"


def features() -> dict[str, Any]:
    text = tfds.features.Text
    instances = {
        "runs": packed_int32(
            (None, 2), "Start and length, cell after cell. Pixels count from 1, along the rows."
        ),
        "run_count": packed_int32((None,), "How many of the runs each cell has."),
        "box": packed_int32((None, 4), "Top, left, bottom and right; the last two are exclusive."),
        "area": packed_int32((None,), "Each cell's number of pixels."),
    }
    return {
        "instances": tfds.features.FeaturesDict(
            instances, doc="Every cell at the original size, in the table's order, overlaps kept."
        ),
        "cell_type": tfds.features.ClassLabel(
            names=table.CELL_TYPES, doc="The kind of cell; -1 if unknown."
        ),
        "sample_id": text(doc="The sample that was imaged; empty if unknown."),
        "plate_time": text(doc="The table's plate time, such as 11h30m00s; empty if unknown."),
        "sample_date": text(doc="The date of the sample; empty if unknown."),
        "elapsed_timedelta": text(doc="The time since the sample's first image; empty if unknown."),
    }


def draw_masks(item: Item, shape: tuple[int, int]) -> dict[str, np.ndarray]:
    ids = cells.instance_map(item.fields["instances"], shape)
    return {"mask": (ids > 0).view(np.uint8), "instance_map": ids}


def summarise(items: Sequence[Item]) -> dict[str, Any]:
    counts = [len(item.fields["instances"]["area"]) for item in items]
    return {"instances": sum(counts), "max_instances": max(counts)}


class SartoriusCells(CompetitionBuilder):
    """Phase-contrast images of neural cells, with a mask for every cell."""

    COMPETITION = Competition(
        name="sartorius_cells",
        title=_TITLE,
        slug=_SLUG,
        description=(
            "Phase-contrast microscope images of three kinds of neural cell, with a mask for every"
            " cell. The folds are stratified by cell type, and keep together the images of one "
            "sample, near-duplicates, and views of one field at different times."
        ),
        credit="The images and annotations are the work of Sartorius.",
        citation=kaggle_citation(_SLUG, _TITLE, "Sartorius", 2021),
        resolutions=("original", "512px", "256px"),
        channels=1,
        lossy=False,
        class_feature="cell_type",
        class_names=table.CELL_TYPES,
        class_titles=table.TITLES,
        supervised_keys=("image", "mask"),
        features=features,
        expected_files=(
            "train.csv",
            "train/",
            "test/ (optional)",
            "train_semi_supervised/ (optional)",
        ),
        signature=("annotation", "cell_type"),
        list_images=table.list_images,
        masks={
            "mask": (np.uint8, "1 in any cell, else 0."),
            "instance_map": (
                np.uint16,
                "0 is background; n is cell n - 1 of instances. The smaller cell wins an overlap.",
            ),
        },
        draw_masks=draw_masks,
        summarise=summarise,
        same_field=True,
    )
