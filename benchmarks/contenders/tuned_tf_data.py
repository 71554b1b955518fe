"""tf.data pipelines written for speed alone: they give up a repeatable order and resuming."""

from __future__ import annotations

from collections.abc import Callable
from pathlib import Path
from typing import Any

import tensorflow as tf

from benchmarks.contenders import batches
from benchmarks.contenders.batches import SIDE
from benchmarks.machine import cores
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


def _batches(
    folder: str,
    prepare: Callable[..., Any],
    timing: dict[str, Any],
    mix: Callable[..., Any] | None = None,
) -> tf.data.Dataset:
    options = tf.data.Options()
    options.deterministic = False
    options.threading.max_intra_op_parallelism = 1
    options.threading.private_threadpool_size = cores() + 1
    dataset = (
        tf.data.Dataset.list_files(f"{folder}/train-*.tfrec")
        .repeat()
        .interleave(tf.data.TFRecordDataset, cycle_length=4, num_parallel_calls=tf.data.AUTOTUNE)
        .shuffle(min(batches.SHUFFLE_BUFFER, timing["epoch"]))
        .map(prepare, num_parallel_calls=tf.data.AUTOTUNE)
        .batch(timing["batch_size"], drop_remainder=True)
    )
    if mix:
        dataset = dataset.map(mix, num_parallel_calls=2)
    return dataset.prefetch(2).with_options(options)


def feed(folder: str, **timing: Any) -> Result:
    def prepare(record: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        example = tf.io.parse_single_example(record, _FEATURES)
        # Flipped while it is still one byte a value.
        crop = tf.image.random_flip_left_right(_crop(example, Path(folder).name))
        if folder.endswith("original"):
            return tf.image.resize(crop, (SIDE, SIDE)) * (1 / 255), example["label"]
        # Scaled first, because most of these crops have fewer pixels than the output.
        crop = tf.cast(crop, tf.float32) * (1 / 255)
        return tf.image.resize(crop, (SIDE, SIDE)), example["label"]

    return batches.time_cassava(_batches(folder, prepare, timing), **timing)


def _sometimes(change: Callable[[Any], Any], value: Any) -> Any:
    return tf.cond(tf.random.uniform([]) < 0.5, lambda: change(value), lambda: value)


def _upside_down(pixels: tf.Tensor) -> tf.Tensor:
    """`gather` copies whole rows, where `reverse` goes value by value."""
    return tf.gather(pixels, tf.range(tf.shape(pixels)[0] - 1, -1, -1))


def _jitter(image: tf.Tensor) -> tf.Tensor:
    """Saturation, contrast, brightness and the scaling to 1, as one matrix and one shift."""
    factors = tf.random.uniform([3], 1 - batches.JITTER, 1 + batches.JITTER)
    saturation, contrast, brightness = tf.unstack(factors)
    pixels = tf.reshape(tf.cast(image, tf.float32), [-1, 3])
    to_grey = tf.constant([[0.299] * 3, [0.587] * 3, [0.114] * 3])
    matrix = (saturation * tf.eye(3) + (1 - saturation) * to_grey) * (brightness * contrast / 255)
    shift = brightness * (1 - contrast) / 255 * tf.reduce_mean(pixels)
    return tf.reshape(tf.clip_by_value(pixels @ matrix + shift, 0, 1), tf.shape(image))


def _beta(alpha: float) -> tf.Tensor:
    draws = tf.random.gamma([2], alpha, dtype=tf.float64)
    return tf.cast(draws[0] / tf.reduce_sum(draws), tf.float32)


def _mix(images: tf.Tensor, labels: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
    """MixUp or CutMix of each row with the row before it."""
    count = images.shape[0]

    def shares(own: tf.Tensor) -> tf.Tensor:
        return own * tf.eye(count) + (1 - own) * tf.roll(tf.eye(count), 1, 0)

    def mixup() -> tuple[tf.Tensor, tf.Tensor]:
        # One pass over the batch, where a weighted sum with its rolled copy takes four.
        own = _beta(batches.MIXUP)
        return tf.reshape(shares(own) @ tf.reshape(images, [count, -1]), images.shape), own

    def cutmix() -> tuple[tf.Tensor, tf.Tensor]:
        half, centre = tf.sqrt(1 - _beta(batches.CUTMIX)) / 2, tf.random.uniform([2])
        start, stop = (
            tf.cast(SIDE * tf.clip_by_value(edge, 0, 1), tf.int32)
            for edge in (centre - half, centre + half)
        )
        rows = tf.reshape(images, [count, SIDE, 3 * SIDE])
        begin, end = (
            tf.stack([first, y_x[0], 3 * y_x[1]]) for first, y_x in ((0, start), (count, stop))
        )
        # Only the box is rolled.
        box = tf.slice(rows, begin, end - begin)
        pasted = tf.raw_ops.TensorStridedSliceUpdate(
            input=rows,
            begin=begin,
            end=end,
            strides=[1, 1, 1],
            value=tf.concat([box[-1:], box[:-1]], 0),
        )
        own = 1 - tf.cast(tf.reduce_prod(stop - start), tf.float32) / SIDE**2
        return tf.reshape(pasted, images.shape), own

    mixed, own = tf.cond(tf.random.uniform([]) < 0.5, mixup, cutmix)
    return mixed, shares(own) @ tf.one_hot(labels, batches.CLASSES)


def feed_heavy(folder: str, **timing: Any) -> Result:
    def prepare(record: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        example = tf.io.parse_single_example(record, _FEATURES)
        # All before the resize, because most crops have fewer pixels than the output.
        crop = tf.image.random_flip_left_right(_crop(example, Path(folder).name))
        crop = _sometimes(tf.image.transpose, _sometimes(_upside_down, crop))
        return tf.image.resize(_jitter(crop), (SIDE, SIDE)), example["label"]

    return batches.time_cassava(_batches(folder, prepare, timing, _mix), heavy=True, **timing)


def feed_cells(folder: str, **timing: Any) -> Result:
    dtypes = {"image": tf.uint8, "instance_map": tf.uint16}
    features = dict.fromkeys(dtypes, tf.io.FixedLenFeature([], tf.string))

    def decode(data: tf.Tensor, dtype: tf.DType) -> tf.Tensor:
        raw = folder.endswith("_raw")
        pixels = tf.io.decode_raw(data, dtype) if raw else tf.io.decode_png(data, 1, dtype)
        # Single bytes, and a last axis of one, are both reversed several times slower.
        return tf.cast(tf.reshape(pixels, batches.CELLS_SHAPE[:2]), tf.uint16)

    def prepare(record: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        example = tf.io.parse_single_example(record, features)
        pair = [decode(example[name], dtype) for name, dtype in dtypes.items()]
        pair = _sometimes(lambda both: [_upside_down(each) for each in both], pair)
        image, ids = _sometimes(lambda both: [tf.reverse(each, [1]) for each in both], pair)
        return tf.cast(image, tf.float32)[..., None] * (1 / 255), tf.cast(ids, tf.int32)[..., None]

    return batches.time_sartorius(_batches(folder, prepare, timing), **timing)
