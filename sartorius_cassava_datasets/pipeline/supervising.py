"""A batch as Keras takes it: (image, target), with weights where some rows or pixels count less."""

from __future__ import annotations

import tensorflow as tf

from sartorius_cassava_datasets.errors import UsageError
from sartorius_cassava_datasets.pipeline.feed import Feed
from sartorius_cassava_datasets.pipeline.preprocess import Example
from sartorius_cassava_datasets.tasks.protocols import Masked


def supervised(batch: Example, feed: Feed) -> tuple:
    name = feed.targets[0]
    task = next(task for task in feed.tasks if name in task.targets)
    image, target, weight = batch["image"], task.supervised(batch, name), batch.get("weight")
    if "valid" in batch:
        valid = tf.cast(batch["valid"], tf.float32)
        weight = valid if weight is None else valid * weight
    has_mask = isinstance(task, Masked)
    form = feed.options.weights_for
    by_pixel = has_mask and not isinstance(target, dict) and form != "images"
    pixels = batch.get("valid_pixels") if by_pixel else None
    if has_mask and feed.has_void and isinstance(target, dict):
        target |= {"valid_pixels": batch["valid_pixels"]}
    elif has_mask and feed.has_void and form == "images":
        raise UsageError(
            f"The {name} has void pixels or crowds, and with weights_for='images' they would count "
            "as background. Leave that out, or use a batch's `valid_pixels` without as_supervised."
        )
    if weight is None and pixels is None:
        return image, target
    if not by_pixel or isinstance(target, dict):
        return image, target, weight

    # Keras's losses and IoU metrics fail on one weight a row where there is a value a pixel.
    weights = tf.ones(target.shape[:3]) if pixels is None else tf.cast(pixels[..., 0], tf.float32)
    if weight is not None:
        weights *= weight[:, None, None]
    if form == "pixels" or "weight" in batch:
        return image, target, weights
    # A last axis of 1 also suits a loss with a value an image, but that loss then takes the mean
    # weight for every row. So it must not be given class weights, nor blank rows.
    if "valid" in batch:
        count = tf.math.count_nonzero(batch["valid"], dtype=tf.int32)
        rows = tf.range(image.shape[0]) % tf.maximum(count, 1)
        image, target = tf.gather(image, rows), tf.gather(target, rows)
    return image, target, weights[..., None]
