"""A model's inputs by TensorFlow's ops, for a `Preprocess` with a hook."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import tensorflow as tf

from sartorius_cassava_datasets.evaluation.model_views import ModelInputs
from sartorius_cassava_datasets.pipeline.feed import Feed
from sartorius_cassava_datasets.pipeline.graph import example_ops
from sartorius_cassava_datasets.pipeline.graph.input_pipeline import spare_gpu_memory
from sartorius_cassava_datasets.pipeline.levels import IMAGE_RANGE
from sartorius_cassava_datasets.tasks.protocols.batching import Arrays
from sartorius_cassava_datasets.tasks.protocols.predicting import Turn
from sartorius_cassava_datasets.tasks.task import Example, Size


class HookedInputs:
    """An `InputMaker` that runs the graph of `eval_dataset`."""

    def __init__(self, feed: Feed, channels_first: bool) -> None:
        spare_gpu_memory()
        self._feed, self._channels_first, self.size = feed, channels_first, feed.output_size
        record = {
            "image": tf.TensorSpec([None, None, feed.schema.channels], feed.schema.dtype),
            "index": tf.TensorSpec([], tf.int32),
            "original_size": tf.TensorSpec([2], tf.int32),
            "window": tf.TensorSpec([4], tf.int32),
        }
        record |= {
            name: feed.schema.features[name].get_tensor_spec() for name in feed.levels.features
        }
        if feed.needs_image_range:
            record[IMAGE_RANGE] = tf.TensorSpec([2], tf.float32)
        self._place = tf.function(self._placed, input_signature=[record], autograph=False)
        self._hook = tf.function(self._hooked, autograph=False)

    def make(self, record: Example, columns: Arrays, turns: Sequence[Turn]) -> ModelInputs:
        with tf.device("CPU"):
            placed, resized, extent, others = self._place(record)
        examples = (self._finish(turn.apply(placed.numpy()), columns, others) for turn in turns)
        return ModelInputs(examples, _size(resized), _size(extent))

    def _finish(self, pixels: np.ndarray, columns: Arrays, others: Example) -> Arrays:
        example = {"image": pixels, **columns}
        if others:
            with tf.device("CPU"):
                hooked = self._hook(others | {key: tf.constant(v) for key, v in example.items()})
            example = {key: np.asarray(hooked[key]) for key in example}
        if self._channels_first:
            example["image"] = np.moveaxis(np.asarray(example["image"]), -1, 0)
        return example

    def _placed(self, record: Example) -> tuple[tf.Tensor, tf.Tensor, tf.Tensor, Example]:
        """The input before the hook, its `resized` and `extent`, and what else a hook gets."""
        hooked = self._feed.options.eval_hook is not None
        if hooked:
            record = self._with_blanks(record)
        view = example_ops.evaluation_view(record, self._feed)
        others = example_ops.make_targets(view) if hooked else {}
        return example_ops.make_image(view), view.resized, view.extent, others

    def _hooked(self, example: Example) -> Example:
        view = example_ops.evaluation_view(example, self._feed)
        return example_ops.apply_hook(example, view)

    def _with_blanks(self, record: Example) -> Example:
        """Zeros stand for the targets, which a hook may expect and prediction must not see."""
        schema = self._feed.schema

        def blank(name: str) -> tf.Tensor | dict[str, tf.Tensor]:
            feature = schema.features[name]
            if name in schema.masks:
                shape = tf.concat([tf.shape(record["image"])[:2], feature.shape[2:]], 0)
                return tf.zeros(shape, feature.np_dtype)
            return tf.nest.map_structure(
                lambda spec: tf.zeros([side or 0 for side in spec.shape], spec.dtype),
                feature.get_tensor_spec(),
            )

        return record | {name: blank(name) for name in self._feed.features - record.keys()}


def _size(sides: tf.Tensor) -> Size:
    return int(sides[0]), int(sides[1])
