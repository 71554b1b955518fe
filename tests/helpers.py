"""Plain ways to edit downloads and read results, which share no code with the package."""

import csv
import hashlib
import io
import json
from pathlib import Path

import numpy as np

CASSAVA, SARTORIUS, HUBMAP = NAMES = ("cassava_leaf_disease", "sartorius_cells", "hubmap_organs")

# The start of a program for a new process that uses TensorFlow, but for no model.
IMPORT_TENSORFLOW = """
import gc, sys
gc.disable()
sys.modules.update(keras=None, jax=None)  # TensorFlow would spend seconds importing them.
import tensorflow
del sys.modules["keras"], sys.modules["jax"]
gc.freeze()
gc.enable()
"""

csv.field_size_limit(1 << 30)


def read_csv(path):
    with open(path, newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def write_csv(path, rows, **options):
    with open(path, "w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, list(rows[0]), **options)
        writer.writeheader()
        writer.writerows(rows)


def edit_row(table, number, **values):
    """Changes the row that an editor shows as line `number + 2`, and returns it."""
    rows = read_csv(table)
    rows[number].update(values)
    write_csv(table, rows)
    return rows[number]


def paint_runs(text, height, width, *, down_columns=False):
    """Kaggle's run-length code, one pixel at a time."""
    mask = np.zeros((height, width), np.uint8)
    numbers = [int(word) for word in text.split()]
    for start, length in zip(numbers[::2], numbers[1::2], strict=True):
        for pixel in range(start - 1, start - 1 + length):
            if down_columns:
                mask[pixel % height, pixel // height] = 1
            else:
                mask[pixel // width, pixel % width] = 1
    return mask


def in_column_order(masks):
    """`np.asfortranarray` for uint8 masks, many times quicker where nearly all is zero."""
    places = np.unravel_index(np.flatnonzero(masks.view(bool)), masks.shape)
    copy = np.zeros(masks.shape, np.uint8, order="F")
    copy[places] = masks[places]
    return copy


def image_bytes(image, kind, **options):
    buffer = io.BytesIO()
    image.save(buffer, kind, **options)
    return buffer.getvalue()


def shard_hashes(folder):
    shards = [path for path in Path(folder).iterdir() if ".tfrecord" in path.name]
    assert shards
    return {path.name: hashlib.sha256(path.read_bytes()).hexdigest() for path in shards}


def manifest_of(folder):
    return json.loads((Path(folder) / "manifest.json").read_text())


def splits_of(folder):
    return {row["image_id"]: row["split"] for row in read_csv(Path(folder) / "examples.csv")}


def tree(folder):
    """Every path under a folder, with each file's content."""
    return {path: path.is_file() and path.read_bytes() for path in Path(folder).rglob("*")}
