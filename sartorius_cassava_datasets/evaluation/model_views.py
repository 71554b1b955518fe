"""The tiles and orientations in which a model sees an image, and how its outputs are joined."""

from __future__ import annotations

import dataclasses
import itertools
import operator
import random
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
from PIL import Image

from sartorius_cassava_datasets.errors import UsageError
from sartorius_cassava_datasets.geometry.placement import (
    Size,
    Window,
    cut_tile,
    overlapping_windows,
)
from sartorius_cassava_datasets.geometry.resizing import resize_mask
from sartorius_cassava_datasets.pipeline.collate import name_example, to_asked_dtype
from sartorius_cassava_datasets.pipeline.feed import Feed
from sartorius_cassava_datasets.pipeline.pixels import PixelScaler
from sartorius_cassava_datasets.pipeline.placed_example import PlacedExample
from sartorius_cassava_datasets.pipeline.record_reader import DecodedRecord
from sartorius_cassava_datasets.pipeline.user_transform import (
    SeededTransform,
    Transform,
    check_transform,
    takes_argument,
)
from sartorius_cassava_datasets.store.manifest import ExampleRow
from sartorius_cassava_datasets.tasks.arrays import as_array
from sartorius_cassava_datasets.tasks.task import Example

TTA = {"none": 1, "flips": 4, "dihedral": 8}
"""How many of the orientations each takes."""
_NO_DRAWS = random.Random(0)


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
    is_moved: bool
    """Whether the user's transform has moved its pixels, other than by resizing the whole."""


class ModelInputs(NamedTuple):
    """What a model is given of one tile or image."""

    images: Iterable[np.ndarray]
    """One for each turn."""
    extent: Size
    is_moved: bool = False


class InputMaker(Protocol):
    size: Size
    """The height and width of the inputs."""

    def make(self, record: Example, maximum: float, turns: Sequence[Turn]) -> ModelInputs:
        """`maximum` is the highest value of the whole image, of which the record may be a tile."""


class NumpyInputs:
    """An `InputMaker` that takes the steps of `eval_loader`."""

    def __init__(self, feed: Feed, channels_first: bool, transform: Transform | None) -> None:
        check_transform(transform, feed)
        self._feed, self._channels_first, self._transform = feed, channels_first, transform
        self.size = feed.output_size
        if transform is not None:
            channels = 3 if feed.options.rgb else feed.schema.channels
            blank, _ = self._transformed(np.zeros((*self.size, channels), np.uint8), 0)
            self.size = blank.shape[0], blank.shape[1]

    def make(self, record: Example, maximum: float, turns: Sequence[Turn]) -> ModelInputs:
        source = DecodedRecord.of(record["image"], record, maximum if self._feed.tile else None)
        view = PlacedExample(source, self._feed, _NO_DRAWS)
        image, is_moved = self._transformed(view.image([1]), int(record["index"]))
        scaler = PixelScaler(self._feed.options.scaling, image.shape[2], False)
        scaler.write(image, scaled := np.empty(*scaler.empty_row(image)))
        scaled = to_asked_dtype(scaled, self._feed)
        images = [turn.apply(scaled) for turn in turns]
        if self._channels_first:
            images = [np.moveaxis(image, 2, 0) for image in images]
        return ModelInputs(images, view.extent, is_moved)

    def _transformed(self, image: np.ndarray, seed: int) -> tuple[np.ndarray, bool]:
        """Where masks are wanted, one that holds each pixel's place shows what has moved."""
        if self._transform is None:
            return image, False
        places = None
        if self._feed.masked_tasks and takes_argument(self._transform, "mask"):
            places = _pixel_places(image.shape[:2])
        result = SeededTransform(self._transform, seed)(
            image,
            places,
            None,
            needs_origins=False,
            may_normalise=self._feed.options.scaling == "none",
        )
        size = result.image.shape[:2]
        if result.mask is None:
            return result.image, size != image.shape[:2]
        # Sampling the nearest pixel may be off by half a pixel of each size.
        slack = 0.5 / min(size) + 1 / min(image.shape[:2]) if size != image.shape[:2] else 0
        return result.image, bool(np.abs(result.mask - _pixel_places(size)).max() > slack + 1e-6)


def _pixel_places(size: Sequence[int]) -> np.ndarray:
    """Float32 (height, width, 2): each pixel's centre as fractions of the image, plus 1."""
    return (1 + (np.indices(size).transpose(1, 2, 0) + 0.5) / size).astype(np.float32)


class ModelViews:
    """Cuts images into the tiles and orientations that a model sees."""

    def __init__(self, feed: Feed, tta: str, inputs: InputMaker) -> None:
        self.feed, self._inputs, self.size = feed, inputs, inputs.size
        turns = [Turn(*turn) for turn in itertools.product((False, True), (1, -1), (1, -1))]
        # As in training, an input that is not square keeps its shape.
        square = self.size[0] == self.size[1]
        self.turns = [turn for turn in turns[: TTA[tta]] if square or not turn.swap]

    def of(self, row: ExampleRow, image: np.ndarray) -> Iterator[tuple[ModelView, np.ndarray]]:
        """Yields each piece once for each of `turns`, with the model's input."""
        scaled, side = (image.shape[0], image.shape[1]), self.feed.tile
        tiles = overlapping_windows(scaled, side) if side else []
        maximum = float(image.max())
        for number, window in enumerate([tile[0] for tile in tiles] or [Window(0, 0, *scaled)]):
            record = {
                "image": cut_tile(image, window, side) if side else image,
                "index": np.int32(row.index),
                "original_size": np.array([row.height, row.width], np.int32),
                "window": np.array(window, np.int32),
            }
            try:
                inputs = self._inputs.make(record, maximum, self.turns)
            except Exception as error:
                name_example(error, f"image {row.image_id!r}")
                raise
            overlap = tiles[number][1:] if len(tiles) > 1 else None
            piece = ModelView(row, scaled, window, overlap, inputs.extent, inputs.is_moved)
            for pixels in inputs.images:
                yield piece, pixels


def checked(result: object, rows: int, size: Size, channels_first: bool = False) -> np.ndarray:
    """What the model returned, as (rows,), (rows, classes) or (rows, height, width, channels)."""
    if result is None or isinstance(result, dict | tuple) or _lists_outputs(result, rows, size):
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
    ends_in_size = outputs.shape[2:] == size and outputs.shape[1:3] != size
    may_be_either = channels_first and outputs.ndim == 4 and outputs.shape[3] > 1
    if may_be_either and _spans(outputs.shape[2:], size):
        outputs = np.moveaxis(outputs, 1, 3)
    elif ends_in_size or not _spans(outputs.shape[1:3], size):
        is_channels_first = outputs.ndim == 4 and _spans(outputs.shape[2:], size)
        if not is_channels_first or outputs.shape[2:] == (1, 1):
            height, width = size
            raise UsageError(
                f"For images of {height} x {width}, the model returned the shape {outputs.shape}. "
                "Return (batch, classes), or masks with the images' proportions as (batch, "
                "height, width, channels) or (batch, channels, height, width)."
            )
        outputs = np.moveaxis(outputs, 1, 3)
    return outputs.reshape(*outputs.shape[:3], -1)


def _lists_outputs(result: object, rows: int, size: Size) -> bool:
    """Whether a list has a batch for each of a model's heads, and not an output for each image."""
    if not isinstance(result, list) or not result:
        return False
    shapes = {tuple(np.shape(part)) for part in result}
    if any(shape[:1] != (rows,) for shape in shapes):
        return False
    if len(shapes) > 1:
        return True
    (shape,) = shapes
    suits_an_image = len(shape) == 1 or size in (shape[:2], shape[-2:])
    return len(result) != rows or not suits_an_image


def _spans(sides: Sequence[int], size: Size) -> bool:
    """Whether a mask may cover an input. A model may answer at a coarser stride, and round."""
    return abs(sides[0] * size[1] - sides[1] * size[0]) < max(size)


def join(
    outputs: Iterable[tuple[ModelView, np.ndarray]], turns: Sequence[Turn], feed: Feed
) -> np.ndarray:
    """Takes one image's outputs, in the order of `ModelViews.of`."""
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
    if feed.options.central_crop < 1:
        raise UsageError("A mask cannot be predicted for the whole image under central_crop.")
    if piece.is_moved:
        raise UsageError(
            f"transform has moved the pixels of image {piece.row.image_id!r}, so its mask would "
            "not lie on the original. Give predict a transform that changes only values, and size "
            "or pad the images with Preprocess(image_size=..., fit='pad')."
        )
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
