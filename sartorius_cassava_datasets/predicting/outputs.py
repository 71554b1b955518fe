"""A model's outputs for one image, joined and taken back to the image's original size."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from PIL import Image

from sartorius_cassava_datasets.errors import UsageError
from sartorius_cassava_datasets.feeding.feed import Feed
from sartorius_cassava_datasets.geometry.placement import Size
from sartorius_cassava_datasets.geometry.resizing import resize_mask
from sartorius_cassava_datasets.kinds.arrays import as_array
from sartorius_cassava_datasets.predicting.inputs import Piece, Turn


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
    outputs: Iterable[tuple[Piece, np.ndarray]], turns: Sequence[Turn], feed: Feed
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


def _without_padding(output: np.ndarray, piece: Piece, feed: Feed) -> np.ndarray:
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
