"""What a model is shown of one image: every tile in every orientation, as evaluation makes it."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf

from sartorius_cassava_datasets.feeding import examples
from sartorius_cassava_datasets.feeding.decoding import IMAGE_MAXIMUM
from sartorius_cassava_datasets.feeding.feed import Feed
from sartorius_cassava_datasets.feeding.preprocess import Example
from sartorius_cassava_datasets.geometry.placement import (
    Size,
    Window,
    cut_tile,
    overlapping_windows,
)
from sartorius_cassava_datasets.store.manifest import ExampleRow

TTA = {"none": 1, "flips": 4, "dihedral": 8}
"""How many of the orientations each takes."""


class Turn(NamedTuple):
    """Swaps the axes, then steps through the rows and the columns forwards (1) or back (-1)."""

    swap: bool
    rows: int
    columns: int

    def apply(self, pixels: np.ndarray) -> np.ndarray:
        return (pixels.swapaxes(0, 1) if self.swap else pixels)[:: self.rows, :: self.columns]

    def undo(self, pixels: np.ndarray) -> np.ndarray:
        pixels = pixels[:: self.rows, :: self.columns]
        return pixels.swapaxes(0, 1) if self.swap else pixels


@dataclasses.dataclass(frozen=True, eq=False)
class Piece:
    """One tile of an image, or the whole of one that is not tiled."""

    row: ExampleRow
    scaled: Size
    window: Window
    """Its place in the scaled image."""
    weights: tuple[np.ndarray, np.ndarray] | None
    """Of its rows and its columns, where other tiles overlap it."""
    extent: Size
    """The top left part of the model's input that shows it; the rest is padding."""


class Inputs:
    def __init__(self, feed: Feed, tta: str) -> None:
        self.feed = feed
        turns = [Turn(*turn) for turn in itertools.product((False, True), (1, -1), (1, -1))]
        # As in training, an input that is not square keeps its shape.
        square = feed.output_size[0] == feed.output_size[1]
        self.turns = [turn for turn in turns[: TTA[tta]] if square or not turn.swap]
        pair = tf.TensorSpec([2], tf.int32)
        record = {
            "image": tf.TensorSpec([None, None, feed.schema.channels], feed.schema.dtype),
            "index": tf.TensorSpec([], tf.int32),
            "original_size": pair,
            "window": tf.TensorSpec([4], tf.int32),
            IMAGE_MAXIMUM: tf.TensorSpec([], tf.float32),
        }
        self._place = tf.function(self._placed, input_signature=[record], autograph=False)
        self._hook = tf.function(self._hooked, autograph=False)

    def of(self, row: ExampleRow, image: np.ndarray) -> Iterator[tuple[Piece, np.ndarray]]:
        """Yields each piece once for each of `turns`, with the model's input."""
        scaled, side = (image.shape[0], image.shape[1]), self.feed.tile
        tiles: list[Any] = overlapping_windows(scaled, side) if side else [(Window(0, 0, *scaled),)]
        maximum = np.float32(image.max())
        for window, *weights in tiles:
            record = {
                "image": cut_tile(image, window, side) if side else image,
                "index": np.int32(row.index),
                "original_size": np.array([row.height, row.width], np.int32),
                "window": np.array(window, np.int32),
                IMAGE_MAXIMUM: maximum,
            }
            with tf.device("CPU"):
                placed, (height, width), others = self._place(record)
            placed = placed.numpy()
            overlap = (weights[0], weights[1]) if len(tiles) > 1 else None
            piece = Piece(row, scaled, window, overlap, (int(height), int(width)))
            for turn in self.turns:
                pixels = turn.apply(placed)
                if others:
                    with tf.device("CPU"):
                        pixels = self._hook({**others, "image": tf.constant(pixels)}).numpy()
                yield piece, pixels

    def _placed(self, record: Example) -> tuple[tf.Tensor, tf.Tensor, Example]:
        """The input before the hook, its extent, and what else a hook is given."""
        hooked = self.feed.options.eval_hook is not None
        view = examples.evaluation_view(self._with_blanks(record) if hooked else record, self.feed)
        return examples.make_image(view), view.extent, examples.make_targets(view) if hooked else {}

    def _hooked(self, example: Example) -> tf.Tensor:
        return examples.apply_hook(example, examples.evaluation_view(example, self.feed))["image"]

    def _with_blanks(self, record: Example) -> Example:
        """Zeros stand for the targets, which a hook may expect and prediction must not see."""
        schema = self.feed.schema

        def blank(name: str) -> Any:
            feature = schema.features[name]
            if name in schema.masks:
                shape = tf.concat([tf.shape(record["image"])[:2], feature.shape[2:]], 0)
                return tf.zeros(shape, feature.np_dtype)
            return tf.nest.map_structure(
                lambda spec: tf.zeros([side or 0 for side in spec.shape], spec.dtype),
                feature.get_tensor_spec(),
            )

        return record | {name: blank(name) for name in self.feed.features - record.keys()}
