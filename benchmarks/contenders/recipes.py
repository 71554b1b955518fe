"""The `jpeg` and `dense` recipes, as they circulate in the competitions' forums."""

from __future__ import annotations

from typing import Any

import numpy as np
import pandas as pd
import tensorflow as tf
from PIL import Image

from benchmarks.contenders.batches import SIDE, time_labels
from benchmarks.contenders.tuned_tf_data import inception_window
from benchmarks.worker import Result, expect, folder_bytes, stopwatch, time_batches

_HEIGHT, _WIDTH = 520, 704
_DENSE_FILE = "sartorius.tfrec"


def feed_jpeg(folder: str, **timing: Any) -> Result:
    """Repeat, shuffle 100, one serial map that decodes the whole image; no prefetch."""
    number = tf.io.FixedLenFeature([], tf.int64)
    features = dict.fromkeys(("label", "height", "width", "depth"), number)
    features["image"] = tf.io.FixedLenFeature([], tf.string)

    def prepare(record: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        example = tf.io.parse_single_example(record, features)
        image = (tf.cast(tf.io.decode_jpeg(example["image"], 3), tf.float32) - 128) / 128
        crop = tf.image.crop_to_bounding_box(image, *tf.unstack(inception_window(tf.shape(image))))
        image = tf.image.resize(crop, (SIDE, SIDE), "area")
        return tf.image.random_flip_left_right(image), example["label"]

    records = tf.data.TFRecordDataset(tf.io.gfile.glob(f"{folder}/train-*.tfrec"))
    batches = records.repeat().shuffle(100).map(prepare).batch(timing["batch_size"])
    return time_labels(batches, **timing)


def _cell_mask(annotation: str) -> np.ndarray:
    mask = np.zeros(_HEIGHT * _WIDTH, np.uint8)
    for start, length in np.array(annotation.split(), int).reshape(-1, 2).tolist():
        mask[start - 1 : start - 1 + length] = 1
    return mask.reshape(_HEIGHT, _WIDTH)


def _bytes_feature(array: np.ndarray) -> tf.train.Feature:
    return tf.train.Feature(bytes_list=tf.train.BytesList(value=[array.tobytes()]))


def build_dense(source: str, images: int, out: str) -> Result:
    """One GZIP file of float32 images, each with a full-size mask for every cell."""
    cells = []
    with stopwatch() as result, tf.io.TFRecordWriter(f"{out}/{_DENSE_FILE}", "GZIP") as writer:
        table = pd.read_csv(f"{source}/train.csv", dtype=str)
        for image_id, texts in table.groupby("id")["annotation"]:
            with Image.open(f"{source}/train/{image_id}.png") as image:
                pixels = np.asarray(image.convert("RGB"), np.float32)
            # Stacking first and turning once is quicker than filling the last axis cell by cell.
            masks = np.stack([_cell_mask(each) for each in texts]).transpose(1, 2, 0)
            feature = {"image": _bytes_feature(pixels), "label": _bytes_feature(masks)}
            example = tf.train.Example(features=tf.train.Features(feature=feature))
            writer.write(example.SerializeToString())
            cells.append(len(texts))
    expect("records", len(cells), images)
    _check_dense(first := next(iter(_read_dense(out))))
    expect("cells of the first image", first[1].shape[-1], cells[0])
    return {**result, "images": images, "bytes": folder_bytes(out)}


def _read_dense(folder: str) -> tf.data.Dataset:
    features = dict.fromkeys(("image", "label"), tf.io.FixedLenFeature([], tf.string))

    def reshape(record: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        example = tf.io.parse_single_example(record, features)
        image = tf.reshape(tf.io.decode_raw(example["image"], tf.float32), (_HEIGHT, _WIDTH, 3))
        return image, tf.reshape(
            tf.io.decode_raw(example["label"], tf.uint8), (_HEIGHT, _WIDTH, -1)
        )

    return tf.data.TFRecordDataset(f"{folder}/{_DENSE_FILE}", "GZIP").map(reshape)


def _check_dense(example: tuple[tf.Tensor, tf.Tensor]) -> None:
    image, masks = example
    expect("image shape", tuple(image.shape), (_HEIGHT, _WIDTH, 3))
    expect("mask shape", tuple(masks.shape[:2]), (_HEIGHT, _WIDTH))
    expect("highest mask value", int(tf.reduce_max(masks)), 1)


def feed_dense(folder: str, **timing: Any) -> Result:
    """Single images, since stacks of different depths cannot be batched."""
    return time_batches(_read_dense(folder).repeat(), _check_dense, **timing)
