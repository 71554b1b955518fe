"""A tf.data pipeline written for speed alone: it gives up a repeatable order and resuming."""

from __future__ import annotations

import os
from pathlib import Path
from typing import Any

import tensorflow as tf

from benchmarks.contenders import batches
from benchmarks.contenders.batches import SIDE
from benchmarks.worker import Result

_FEATURES = {
    "image": tf.io.FixedLenFeature([], tf.string),
    **dict.fromkeys(("label", "height", "width"), tf.io.FixedLenFeature([], tf.int64)),
}


def inception_window(shape: tf.Tensor) -> tf.Tensor:
    """A random (y, x, height, width)."""
    corner, size, _ = tf.image.sample_distorted_bounding_box(
        shape,
        tf.zeros([0, 0, 4]),
        min_object_covered=0.0,
        aspect_ratio_range=batches.CROP_ASPECT,
        area_range=batches.CROP_AREA,
        max_attempts=batches.CROP_ATTEMPTS,
        use_image_if_no_bounding_boxes=True,
    )
    return tf.concat([corner[:2], size[:2]], 0)


def _crop(example: dict[str, tf.Tensor], config: str) -> tf.Tensor:
    data = example["image"]
    if config == "original":
        window = inception_window(tf.cast([example["height"], example["width"], 3], tf.int32))
        # The JPEG decoder halves a large crop almost for free.
        return tf.cond(
            tf.reduce_min(window[2:]) >= 2 * SIDE,
            lambda: tf.io.decode_and_crop_jpeg(data, window // 2, 3, ratio=2),
            lambda: tf.io.decode_and_crop_jpeg(data, window, 3),
        )
    window = inception_window(tf.constant(batches.RAW_SHAPE))
    if not config.endswith("_raw"):
        return tf.io.decode_and_crop_jpeg(data, window, 3)
    y, x, height, width = tf.unstack(window)
    pixels = tf.reshape(tf.io.decode_raw(data, tf.uint8), batches.RAW_SHAPE)
    return tf.slice(pixels, [y, x, 0], [height, width, 3])


def feed(folder: str, **timing: Any) -> Result:
    def prepare(record: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        example = tf.io.parse_single_example(record, _FEATURES)
        # Flipped while it is still one byte a value.
        crop = tf.image.random_flip_left_right(_crop(example, Path(folder).name))
        return tf.image.resize(crop, (SIDE, SIDE)) * (1 / 255), example["label"]

    options = tf.data.Options()
    options.deterministic = False
    options.threading.max_intra_op_parallelism = 1
    options.threading.private_threadpool_size = (os.cpu_count() or 1) + 1
    dataset = (
        tf.data.Dataset.list_files(f"{folder}/train-*.tfrec")
        .repeat()
        .interleave(tf.data.TFRecordDataset, cycle_length=4, num_parallel_calls=tf.data.AUTOTUNE)
        .shuffle(min(batches.SHUFFLE_BUFFER, timing["epoch"]))
        .map(prepare, num_parallel_calls=tf.data.AUTOTUNE)
        .batch(timing["batch_size"], drop_remainder=True)
        .prefetch(2)
        .with_options(options)
    )
    return batches.time_cassava(dataset, **timing)
