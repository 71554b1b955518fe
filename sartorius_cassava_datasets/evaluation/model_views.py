"""The tiles and orientations in which a model sees an image, and how its outputs are joined."""

from __future__ import annotations

import dataclasses
import itertools
import operator
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import tensorflow as tf
from PIL import Image

from sartorius_cassava_datasets.errors import UsageError
from sartorius_cassava_datasets.geometry.placement import (
    Size,
    Window,
    cut_tile,
    overlapping_windows,
)
from sartorius_cassava_datasets.geometry.resizing import resize_mask
from sartorius_cassava_datasets.pipeline.feed import Feed
from sartorius_cassava_datasets.pipeline.graph import example_ops
from sartorius_cassava_datasets.pipeline.graph.decoding import IMAGE_MAXIMUM
from sartorius_cassava_datasets.pipeline.preprocess import Example
from sartorius_cassava_datasets.store.manifest import ExampleRow
from sartorius_cassava_datasets.tasks.arrays import as_array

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
class ModelView:
    """One tile of an image, or the whole of one that is not tiled."""

    row: ExampleRow
    scaled: Size
    window: Window
    """Its place in the scaled image."""
    weights: tuple[np.ndarray, np.ndarray] | None
    """Of its rows and its columns, where other tiles overlap it."""
    extent: Size
    """The top left part of the model's input that shows it; the rest is padding."""


class ModelViews:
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

    def of(self, row: ExampleRow, image: np.ndarray) -> Iterator[tuple[ModelView, np.ndarray]]:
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
            piece = ModelView(row, scaled, window, overlap, (int(height), int(width)))
            for turn in self.turns:
                pixels = turn.apply(placed)
                if others:
                    with tf.device("CPU"):
                        pixels = self._hook({**others, "image": tf.constant(pixels)}).numpy()
                yield piece, pixels

    def _placed(self, record: Example) -> tuple[tf.Tensor, tf.Tensor, Example]:
        """The input before the hook, its extent, and what else a hook is given."""
        hooked = self.feed.options.eval_hook is not None
        view = example_ops.evaluation_view(
            self._with_blanks(record) if hooked else record, self.feed
        )
        return (
            example_ops.make_image(view),
            view.extent,
            example_ops.make_targets(view) if hooked else {},
        )

    def _hooked(self, example: Example) -> tf.Tensor:
        return example_ops.apply_hook(example, example_ops.evaluation_view(example, self.feed))[
            "image"
        ]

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


def checked(result: Any, rows: int, feed: Feed) -> np.ndarray:
    """What the model returned, as (rows,), (rows, classes) or (rows, height, width, channels)."""
    if result is None or isinstance(result, dict | tuple) or _lists_outputs(result, rows, feed):
        raise UsageError(
            f"The model must return one array, not {type(result).__name__}. Pick the output in a "
            "lambda, as in `lambda images: model(images)['out']`."
        )
    outputs = as_array(result)
    if outputs.dtype.kind not in "biu":
        outputs = outputs.astype(np.float32, copy=False)
    if outputs.shape[:1] != (rows,) or outputs.ndim > 4:
        raise UsageError(
            f"The model must return one output for each of the {rows} images of a batch, and "
            f"returned the shape {outputs.shape}."
        )
    if outputs.ndim < 3:
        return outputs
    # (4, 16, 64) for an input of 16 x 64 is not a mask of 4 x 16 with 64 channels.
    ends_in_size = outputs.shape[2:] == feed.output_size != outputs.shape[1:3]
    if ends_in_size or not _spans(outputs.shape[1:3], feed.output_size):
        is_channels_first = outputs.ndim == 4 and _spans(outputs.shape[2:], feed.output_size)
        if not is_channels_first or outputs.shape[2:] == (1, 1):
            height, width = feed.output_size
            raise UsageError(
                f"For images of {height} x {width}, the model returned the shape {outputs.shape}. "
                "Return (batch, classes), or masks with the images' proportions as (batch, "
                "height, width, channels) or (batch, channels, height, width)."
            )
        outputs = np.moveaxis(outputs, 1, 3)
    if feed.options.central_crop < 1:
        raise UsageError("A mask cannot be predicted for the whole image under central_crop.")
    return outputs.reshape(*outputs.shape[:3], -1)


def _lists_outputs(result: Any, rows: int, feed: Feed) -> bool:
    """Whether a list has a batch for each of a model's heads, and not an output for each image."""
    if not isinstance(result, list) or not result:
        return False
    shapes = {tuple(np.shape(part)) for part in result}
    if any(shape[:1] != (rows,) for shape in shapes):
        return False
    shape = shapes.pop()
    suits_an_image = len(shape) == 1 or feed.output_size in (shape[:2], shape[-2:])
    return bool(shapes) or len(result) != rows or not suits_an_image


def _spans(sides: Sequence[int], size: Size) -> bool:
    """Whether a mask may cover an input. A model may answer at a coarser stride, and round."""
    return abs(sides[0] * size[1] - sides[1] * size[0]) < max(size)


def join(
    outputs: Iterable[tuple[ModelView, np.ndarray]], turns: Sequence[Turn], feed: Feed
) -> np.ndarray:
    """Takes one image's outputs, in the order of `Inputs.of`."""
    whole: Any = None
    low, high = np.inf, -np.inf
    for piece, group in itertools.groupby(outputs, operator.itemgetter(0)):
        several = len(turns) > 1 or piece.weights is not None
        output = _mean((_averageable(o) if several else o for _, o in group), turns)
        if output.ndim == 3:
            output = _without_padding(output, piece, feed)
        if piece.weights is None:
            whole = output
            continue
        low, high = min(low, output.min()), max(high, output.max())
        if output.ndim == 3:
            if whole is None:
                whole = np.zeros((*piece.scaled, output.shape[2]), np.float32)
            whole[piece.window.slices] += output * np.outer(*piece.weights)[..., None]
        else:
            share = piece.weights[0].mean() * piece.weights[1].mean()
            share *= piece.window.height * piece.window.width / np.prod(piece.scaled).item()
            whole = output * share + (0 if whole is None else whole)
    if low <= high:  # Rounding must not take a blend of probabilities past 1.
        whole = np.clip(whole, low, high)
    if whole.ndim == 3:
        whole = _resize(whole, (piece.row.height, piece.row.width))
    return np.asarray(whole, order="C")


def _averageable(output: np.ndarray) -> np.ndarray:
    if output.dtype.kind in "iu" and (not output.ndim or output.max() > 1):
        raise UsageError(
            "The model returns class numbers or ids, which cannot be averaged over tiles or "
            "orientations. Return probabilities, and turn the outputs of predict into ids."
        )
    return output.astype(np.float32, copy=False)


def _mean(outputs: Iterable[np.ndarray], turns: Sequence[Turn]) -> np.ndarray:
    pairs = zip(turns, outputs, strict=True)
    upright = (turn.undo(output) if output.ndim == 3 else output for turn, output in pairs)
    return next(upright) if len(turns) == 1 else np.asarray(sum(upright) / len(turns))


def _without_padding(output: np.ndarray, piece: ModelView, feed: Feed) -> np.ndarray:
    """Of a tile, this gives its window's pixels."""
    if feed.tile and feed.options.fit == "stretch":
        # From the whole tile, because its window need not end on a pixel of the output.
        return _resize(output, (feed.tile, feed.tile))[: piece.window.height, : piece.window.width]
    if piece.extent != feed.output_size:
        output = _resize(output, feed.output_size)[: piece.extent[0], : piece.extent[1]]
    return _resize(output, piece.window[2:]) if feed.tile else output


def _resize(output: np.ndarray, size: Size) -> np.ndarray:
    """Probabilities are interpolated, so an edge falls between coarse pixels. Ids are sampled."""
    if output.shape[:2] == size or output.dtype.kind != "f":
        return resize_mask(output, *size)
    resized = np.empty((*size, output.shape[2]), np.float32)
    for channel in range(output.shape[2]):
        plane = Image.fromarray(np.ascontiguousarray(output[..., channel]))
        resized[..., channel] = np.asarray(plane.resize(size[::-1], Image.Resampling.BILINEAR))
    return resized
