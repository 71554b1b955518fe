"""Copies a prepared dataset's JPEGs, byte for byte, into a folder for each class."""

from __future__ import annotations

from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

import sartorius_cassava_datasets as scd
from benchmarks.worker import expect


def open_source(name: str, data_dir: str) -> Any:
    return scd.data_source(name, split="+".join(f"fold{n}" for n in range(5)), data_dir=data_dir)


def write(name: str, data_dir: str, out: str) -> None:
    """Also checks that a file and its example hold the same picture."""
    prepared = scd.open_prepared(name, data_dir)
    for position, example in enumerate(open_source(name, data_dir)):
        path = Path(out, str(example["label"]), f"{example['index']}.jpg")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(prepared.read(example["index"], ["image"], decode=False)["image"])
        if position < 32:
            expect(
                "the same pixels",
                np.array_equal(example["image"], np.asarray(Image.open(path))),
                True,
            )
