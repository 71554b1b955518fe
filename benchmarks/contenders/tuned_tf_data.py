"""tf.data pipelines written for speed alone: they give up a repeatable order and resuming."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import tensorflow as tf

from benchmarks.contenders import batches
from benchmarks.contenders.batches import SIDE, Files
from benchmarks.machine import cores
from benchmarks.worker import Result, expect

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


def _crop(record: tf.Tensor, files: Files) -> tuple[tf.Tensor, tf.Tensor]:
    """An Inception crop of a record, and its label."""
    example = tf.io.parse_single_example(record, _FEATURES)
    data, label = example["image"], example["label"]
    if files.folder.name == "original":
        window = inception_window(tf.cast([example["height"], example["width"], 3], tf.int32))
        # The JPEG decoder halves a large crop almost for free.
        crop = tf.cond(
            tf.reduce_min(window[2:]) >= 2 * SIDE,
            lambda: tf.io.decode_and_crop_jpeg(data, window // 2, 3, ratio=2),
            lambda: tf.io.decode_and_crop_jpeg(data, window, 3),
        )
        return crop, label
    shape = files.shape("image")
    if files.raw:
        return _crop_pixels(tf.reshape(tf.io.decode_raw(data, tf.uint8), shape)), label
    return tf.io.decode_and_crop_jpeg(data, inception_window(tf.constant(shape)), 3), label


def _crop_pixels(pixels: tf.Tensor) -> tf.Tensor:
    y, x, height, width = tf.unstack(inception_window(tf.constant(pixels.shape.as_list())))
    return tf.slice(pixels, [y, x, 0], [height, width, 3])


def _batches(
    files: Files,
    prepare: Callable[..., Any],
    batch_size: int,
    cached: Callable[..., Any] | None = None,
    mix: Callable[..., Any] | None = None,
) -> tf.data.Dataset:
    """`prepare` gets each record, or what `cached` has made of it in the first epoch."""
    options = tf.data.Options()
    options.deterministic = False
    options.threading.max_intra_op_parallelism = 1
    options.threading.private_threadpool_size = cores() + 1
    shards = tf.data.Dataset.list_files(f"{files.folder}/train-*.tfrec")
    dataset = (shards if cached else shards.repeat()).interleave(
        tf.data.TFRecordDataset, cycle_length=4, num_parallel_calls=tf.data.AUTOTUNE
    )
    if cached:
        dataset = dataset.map(cached, num_parallel_calls=tf.data.AUTOTUNE).cache().repeat()
    dataset = (
        dataset.shuffle(min(batches.SHUFFLE_BUFFER, files.count))
        .map(prepare, num_parallel_calls=tf.data.AUTOTUNE)
        .batch(batch_size, drop_remainder=True)
    )
    if mix:
        dataset = dataset.map(mix, num_parallel_calls=2)
    return dataset.prefetch(2).with_options(options)


def labels(folder: str, cached: bool, **timing: Any) -> Result:
    files = Files(folder)

    def finish(crop: tf.Tensor, label: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        # Flipped while it is still one byte a value.
        crop = tf.image.random_flip_left_right(crop)
        if folder.endswith("original"):
            return tf.image.resize(crop, (SIDE, SIDE)) * (1 / 255), label
        # Scaled first, because most of these crops have fewer pixels than the output.
        return tf.image.resize(tf.cast(crop, tf.float32) * (1 / 255), (SIDE, SIDE)), label

    def decode(record: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        example = tf.io.parse_single_example(record, _FEATURES)
        pixels = tf.ensure_shape(tf.io.decode_jpeg(example["image"], 3), files.shape("image"))
        return pixels, example["label"]

    size = timing["batch_size"]
    if cached:
        pairs = _batches(
            files, lambda pixels, label: finish(_crop_pixels(pixels), label), size, decode
        )
    else:
        pairs = _batches(files, lambda record: finish(*_crop(record, files)), size)
    return batches.time_labels(pairs, **timing)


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


def heavy(folder: str, cached: bool, **timing: Any) -> Result:
    expect("a cache, which this pipeline lacks", cached, False)
    files = Files(folder)

    def prepare(record: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        crop, label = _crop(record, files)
        # All before the resize, because most crops have fewer pixels than the output.
        crop = tf.image.random_flip_left_right(crop)
        crop = _sometimes(tf.image.transpose, _sometimes(_upside_down, crop))
        return tf.image.resize(_jitter(crop), (SIDE, SIDE)), label

    pairs = _batches(files, prepare, timing["batch_size"], mix=_mix)
    return batches.time_labels(pairs, mixed=True, **timing)


def masks(folder: str, cached: bool, crop: int | None = None, **timing: Any) -> Result:
    files, keys = Files(folder), ("image", "mask")
    features = dict.fromkeys(keys, tf.io.FixedLenFeature([], tf.string))

    def decode_one(data: tf.Tensor, key: str) -> tf.Tensor:
        if files.raw:
            return tf.reshape(tf.io.decode_raw(data, files.dtypes[key]), files.shape(key))
        return tf.io.decode_png(data, files.channels[key], files.dtypes[key])

    def decode(record: tf.Tensor) -> list[tf.Tensor]:
        example = tf.io.parse_single_example(record, features)
        pair = [decode_one(example[key], key) for key in keys]
        if crop:
            room = tf.shape(pair[0])[:2] - crop + 1
            top, left = tf.unstack(tf.random.uniform([2], maxval=2**30, dtype=tf.int32) % room)
            pair = [tf.slice(pixels, [top, left, 0], [crop, crop, -1]) for pixels in pair]
        return [fastest_to_flip(pixels, key) for pixels, key in zip(pair, keys, strict=True)]

    def fastest_to_flip(pixels: tf.Tensor, key: str) -> tf.Tensor:
        """Single bytes, and a last axis of one, are both reversed several times slower."""
        if files.channels[key] == 3:
            return tf.ensure_shape(pixels, files.shape(key, crop))
        return tf.cast(tf.reshape(pixels, files.shape(key, crop)[:2]), tf.uint16)

    def transposed(pixels: tf.Tensor) -> tf.Tensor:
        return tf.transpose(pixels, [1, 0, 2][: pixels.shape.rank])

    def augment(*pair: tf.Tensor) -> tuple[tf.Tensor, tf.Tensor]:
        changes = [_upside_down, lambda pixels: tf.reverse(pixels, [1])]
        if files.is_square(crop):
            changes.append(transposed)
        for change in changes:
            pair = _sometimes(lambda both, change=change: tuple(map(change, both)), pair)
        image, mask = pair
        image = tf.reshape(tf.cast(image, tf.float32) * (1 / 255), files.shape("image", crop))
        return image, tf.cast(mask, files.batch_mask_dtype)[..., None]

    if cached:
        pairs = _batches(files, augment, timing["batch_size"], decode)
    else:
        pairs = _batches(files, lambda record: augment(*decode(record)), timing["batch_size"])
    return batches.time_masks(pairs, files, crop, **timing)
