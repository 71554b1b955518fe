"""Resizing with Hugging Face's `datasets.map`, in a process for each core."""

from __future__ import annotations

import csv
import io
from pathlib import Path
from typing import Any

import datasets
from PIL import Image

from benchmarks.machine import cores
from benchmarks.worker import Result, expect, folder_bytes, stopwatch


def _resize(row: dict[str, Any], folder: Path, side: int) -> dict[str, bytes]:
    """Encodes here: handed a picture, `datasets` would store a far slower and larger PNG."""
    with Image.open(folder / row["image_id"]) as image:
        resized = image.resize((side, side), Image.Resampling.BICUBIC)
    resized.save(buffer := io.BytesIO(), "JPEG", quality=95)
    return {"image": buffer.getvalue()}


def build(side: int, source: str, images: int, out: str) -> Result:
    # The first call imports whichever other frameworks are installed.
    datasets.Dataset.from_dict({"number": [0]}).map(lambda row: row)
    with stopwatch() as result:
        rows = list(csv.DictReader(Path(source, "train.csv").read_text().splitlines()))
        resized = datasets.Dataset.from_list(rows).map(
            _resize,
            fn_kwargs={"folder": Path(source, "train_images"), "side": side},
            num_proc=cores(),
            cache_file_name=f"{out}/resized.arrow",
        )
    expect("examples", len(resized), images)
    expect("image size", Image.open(io.BytesIO(resized[-1]["image"])).size, (side, side))
    return {**result, "images": images, "bytes": folder_bytes(out)}
