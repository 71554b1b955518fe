"""Downloads with one of each thing that the report should find."""

import dataclasses
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

import sartorius_cassava_datasets as scd
from sartorius_cassava_datasets import reports
from sartorius_cassava_datasets.datasets import COMPETITIONS
from sartorius_cassava_datasets.errors import DataWarning
from sartorius_cassava_datasets.store.prepared import Prepared, open_prepared
from tests.helpers import CASSAVA, SARTORIUS, read_csv, write_csv

MARKUP_ID = "x&amp;' onload='a'.jpg"
MARKUP_LABEL = "<img src=x onerror=alert(1)></td><script>"


@dataclasses.dataclass
class Planted:
    prepared: Prepared
    data_dir: Path
    rows: list[dict]
    findings: dict
    page: Path


def copy_download(name, dummy_data, folder):
    source = shutil.copytree(dummy_data / COMPETITIONS[name].slug, folder / "download")
    return source, read_csv(source / "train.csv")


def audit(name, source, rows, **settings):
    write_csv(source / "train.csv", rows)
    data_dir, page = source.parent / "data", source.parent / "report.html"
    scd.build(name, source=source, data_dir=data_dir, **settings)
    prepared = open_prepared(name, data_dir)
    return Planted(prepared, data_dir, rows, reports.report(prepared, page), page)


def plant_cassava(dummy_data, folder):
    source, rows = copy_download(CASSAVA, dummy_data, folder)
    images = source / "train_images"
    shutil.copy(images / rows[0]["image_id"], images / MARKUP_ID)
    rows.append({"image_id": MARKUP_ID, "label": (int(rows[0]["label"]) + 1) % 5})
    with Image.open(images / rows[1]["image_id"]) as image:
        image.transpose(Image.Transpose.FLIP_LEFT_RIGHT).save(images / "mirror.jpg", quality=90)
    rows.append({**rows[1], "image_id": "mirror.jpg"})
    shutil.copy(images / rows[2]["image_id"], source / "test_images" / "leak.jpg")
    rows[3]["label"] = MARKUP_LABEL
    folds = {row["image_id"]: number % 3 for number, row in enumerate(rows)}
    folds |= {MARKUP_ID: 0, "mirror.jpg": 2}
    write_csv(folder / "folds.csv", [{"id": key, "fold": fold} for key, fold in folds.items()])
    settings = {"folds": folder / "folds.csv", "exclude": rows[4]["image_id"], "skip_bad": True}
    with pytest.warns(DataWarning):
        return audit(f"{CASSAVA}/96px_fold1", source, rows, allow_leaks=True, **settings)


def plant_sartorius(dummy_data, folder):
    """The first image gets cells 1 to 9 as they are listed here, and no others."""
    source, rows = copy_download(SARTORIUS, dummy_data, folder)
    first = rows[0]

    def cell(*boxes, hole=np.s_[:0]):
        mask = np.zeros((int(first["height"]), int(first["width"])), bool)
        for box in boxes:
            mask[box] = True
        mask[hole] = False
        return {**first, "annotation": " ".join(f"{p + 1} 1" for p in np.flatnonzero(mask))}

    cells = [
        cell(np.s_[0:10, 0:10]),
        cell(np.s_[0:10, 10:20]),
        cell(np.s_[0:10, 0:20]),  # under 1 and 2
        cell(np.s_[0:10, 0:10]),  # 1 again
        cell(),
        cell(np.s_[20:24, 0:4]),  # 16 pixels
        cell(np.s_[30:36, 0:6], np.s_[30:36, 8:14]),
        cell(np.s_[40:60, 0:20], hole=np.s_[45:55, 5:15]),
        cell(np.s_[72:73, 0:40]),  # between the rows that 32px samples: 70 and 73
    ]
    others = [row for row in rows if row["id"] != first["id"]]
    return audit(f"{SARTORIUS}/32px", source, cells + others)
