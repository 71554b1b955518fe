"""Parses a record, and decodes its image and its masks, or only a window of a JPEG."""

from __future__ import annotations

import functools
from collections.abc import Callable

import numpy as np
import tensorflow as tf
import tensorflow_datasets as tfds

from sartorius_cassava_datasets.geometry import tensors as geometry
from sartorius_cassava_datasets.pipeline.feed import Feed
from sartorius_cassava_datasets.pipeline.graph.image_cache import (
    CachedRecord,
    bytes_beside_pictures,
)
from sartorius_cassava_datasets.pipeline.levels import IMAGE_RANGE
from sartorius_cassava_datasets.pipeline.planning import DatasetPlan
from sartorius_cassava_datasets.pipeline.preprocess import Example

# TensorFlow's default transform overflows on hard edges at every quality, and is no quicker.
_ACCURATE = "INTEGER_ACCURATE"


def parse(serialized: tf.Tensor, number: tf.Tensor, plan: DatasetPlan) -> Example:
    """The features that the batches need. Images and masks stay bytes until they are used."""
    feed = plan.feed
    # Imported records have keys of their own.
    keys = plan.stored_keys or {name: name for name in feed.features}
    keys = {name: key for name, key in keys.items() if name in feed.features - plan.values.keys()}
    pictures = keys.keys() & {"image", *feed.schema.masks}
    features = tfds.features.FeaturesDict(
        {key: plan.prepared.features[key] for key in keys.values()}
    )
    stored = features.deserialize_example(
        serialized, decoders={keys[name]: tfds.decode.SkipDecoding() for name in pictures}
    )
    record = {name: stored[key] for name, key in keys.items()}
    if plan.stored_keys is not None:
        indexes = np.array([plan.rows[position].index for position in plan.positions], np.int32)
        record["index"] = tf.gather(indexes, number)
        if plan.needs_truth:
            for name in record.keys() & {task.feature for task in feed.schema.tasks} - pictures:
                record[name] = _require_truth(record[name], plan)
    tables = dict(plan.values)
    if feed.needs_image_range:
        tables[IMAGE_RANGE] = plan.image_ranges()
    return record | {name: tf.gather(table, record["index"]) for name, table in tables.items()}


def parse_once(
    read: Callable[[], tf.Tensor], number: tf.Tensor, plan: DatasetPlan, cache: CachedRecord
) -> Example:
    """`parse` for a record that the cache keeps, with its image and its masks decoded.

    It is read anew each time only if the cache could not keep all of it within its size: where
    it has lists of any length, or a JPEG that is decoded at several scales.
    """
    feed = plan.feed
    names = sorted(feed.features & set(feed.schema.masks))
    if len(feed.jpeg_ratios) == 1:
        names.append("image")

    def with_pictures(record: Example) -> Example:
        return record | pictures(record)

    def pictures(record: Example) -> Example:
        return {name: decode(record, name, feed) for name in names}

    if "image" in names and bytes_beside_pictures(plan) is not None:
        return cache.get("record", lambda: with_pictures(parse(read(), number, plan)))
    record = parse(read(), number, plan)
    return record | cache.get("pictures", lambda: pictures(record)) if names else record


def _require_truth(target: tf.Tensor, plan: DatasetPlan) -> tf.Tensor:
    unknown = tf.math.is_nan(target) if target.dtype.is_floating else target < 0
    check = tf.raw_ops.Assert(condition=~unknown, data=[plan.lacks_truth()])
    with tf.control_dependencies([check]):
        return tf.identity(target)


def decode(record: Example, name: str, feed: Feed) -> tf.Tensor:
    """The whole of the image or of a mask, with its static shape if all records share one."""
    feature = feed.schema.features[name]
    channels = feed.schema.channels if name == "image" else (*feature.shape, 1)[2]
    shape = [*(feed.stored_size or (None, None)), channels]

    pixels = record[name]
    if isinstance(pixels, dict) or pixels.dtype == tf.string:
        if name == "image" and (encoding := _tensor_encoding(feature)) in ("bytes", "zlib"):
            pixels = _decode_tensor(pixels, feature, encoding)
        elif isinstance(feature, tfds.features.Tensor) or feature.np_dtype == tf.float32:
            pixels = feature.decode_example(pixels)
        elif name == "image" and "jpeg" in feed.image_formats:
            # This reads PNG as well, for a dataset that has both.
            pixels = tf.io.decode_jpeg(pixels, channels, dct_method=_ACCURATE)
        else:
            pixels = tf.io.decode_png(pixels, channels, feature.tf_dtype)
    if pixels.shape.rank == 2:
        pixels = pixels[..., None]
    return pixels if pixels.shape.as_list() == shape else tf.ensure_shape(pixels, shape)


def _tensor_encoding(feature: tfds.features.FeatureConnector) -> str:
    is_tensor = isinstance(feature, tfds.features.Tensor) and feature.np_dtype != np.uint64
    return feature.to_json_content().encoding if is_tensor else ""


def _decode_tensor(
    stored: tf.Tensor | Example, feature: tfds.features.Tensor, encoding: str
) -> tf.Tensor:
    """As TFDS does, but without the warning of a deprecation that it logs each time."""
    data, shape = stored, [side or -1 for side in feature.shape]
    if isinstance(stored, dict):
        data, shape = stored["value"], stored["shape"]
    if encoding == "zlib":
        data = tf.io.decode_compressed(data, "ZLIB")
    pixels = tf.reshape(tf.io.decode_raw(data, feature.tf_dtype), shape)
    pixels.set_shape(feature.shape)
    return pixels


def size_of(pixels: tf.Tensor) -> tf.Tensor:
    known = pixels.shape[:2].as_list()
    return tf.shape(pixels)[:2] if None in known else tf.constant(known)


def jpeg_size(record: Example, feed: Feed) -> tf.Tensor:
    if feed.stored_size:
        return tf.constant(feed.stored_size)
    if record["image"].dtype != tf.string:
        return size_of(record["image"])
    return tf.io.extract_jpeg_shape(record["image"])[:2]


def scale_window(window: tf.Tensor, feed: Feed) -> tuple[tf.Tensor | None, tf.Tensor]:
    """The ratio of `feed.jpeg_ratios` for a (y, x, height, width), and the window at its scale."""
    if len(ratios := feed.jpeg_ratios) == 1:
        return None, window
    corner, size = tf.split(window, 2)
    spare = tf.reduce_min(size // feed.output_size)
    ratio = tf.gather(ratios, tf.reduce_sum(tf.cast(spare >= ratios[1:], tf.int32)))
    start, stop = ((edge + ratio // 2) // ratio for edge in (corner, corner + size))
    return ratio, tf.concat([start, stop - start], 0)


def decode_jpeg_window(
    record: Example,
    ratio: tf.Tensor | None,
    window: tf.Tensor,
    feed: Feed,
    cache: CachedRecord | None,
) -> tf.Tensor:
    """Takes what `scale_window` returns."""
    decoders = [
        functools.partial(_jpeg_window, record, option, window, feed, cache)
        for option in feed.jpeg_ratios
    ]
    if ratio is None:
        return decoders[0]()
    return tf.switch_case(tf.argmax(ratio == feed.jpeg_ratios, output_type=tf.int32), decoders)


def _jpeg_window(
    record: Example, ratio: int, window: tf.Tensor, feed: Feed, cache: CachedRecord | None
) -> tf.Tensor:
    """Decodes little more than the window, unless the cache keeps the whole image."""
    data, channels = record["image"], feed.schema.channels

    def decode_window() -> tf.Tensor:
        # The decoder gets the colour of its first and last column wrong, so these are spare ones.
        y, x, height, width = tf.unstack(window)
        left = tf.maximum(x - 1, 0)
        right = tf.minimum(x + width + 1, -(-jpeg_size(record, feed)[1] // ratio))
        wider = tf.stack([y, left, height, right - left])
        pixels = tf.io.decode_and_crop_jpeg(data, wider, channels, ratio, dct_method=_ACCURATE)
        return geometry.cut(pixels, tf.stack([0, x - left, height, width]))

    def decode_whole() -> tf.Tensor:
        return tf.io.decode_jpeg(data, channels, ratio, dct_method=_ACCURATE)

    if data.dtype != tf.string:
        return geometry.cut(data, window)
    return geometry.cut(cache.get(ratio, decode_whole), window) if cache else decode_window()
