"""A model's outputs that are arrays: scores and masks, averaged over tiles and orientations."""

from __future__ import annotations

import itertools
import math
import operator
from collections.abc import Iterable, Iterator, Mapping, Sequence

import numpy as np
from PIL import Image

from sartorius_cassava_datasets.errors import UsageError
from sartorius_cassava_datasets.geometry.placement import Size
from sartorius_cassava_datasets.geometry.resizing import resize_mask
from sartorius_cassava_datasets.io.limits import MAX_PIXELS
from sartorius_cassava_datasets.tasks.arrays import as_array, clip_blend
from sartorius_cassava_datasets.tasks.protocols.predicting import (
    Joiner,
    JoinOptions,
    ModelView,
    Predicted,
    Turn,
)
from sartorius_cassava_datasets.tasks.protocols.storing import Masked, Moved
from sartorius_cassava_datasets.tasks.task import Task
from sartorius_cassava_datasets.wording import listed

Heads = dict[str, np.ndarray]


def joiner_of(tasks: Sequence[Task], options: JoinOptions) -> Joiner:
    """For a model of these tasks: the first one's that has its own, or else that of arrays."""
    for own in Predicted.among(tasks):
        return own.joiner(options)
    for task in Moved.among(tasks):
        # Of arrays, only a mask can be taken back through tiles and turns to the original.
        if not isinstance(task, Masked):
            Predicted.require(task, "predict")
    return OneArray(options)


class OneArray(Joiner[np.ndarray]):
    """For a model that returns one array: of numbers, of scores by class, or of masks."""

    def __init__(self, options: JoinOptions) -> None:
        options.refuse_box_arguments()
        self._options = options

    def split(self, result: object, rows: int, used: int) -> list[np.ndarray]:
        outputs = checked(result, rows, self._options.input_size, self._options.channels_first)
        # Copies, since one row that is still in use would keep the whole batch in memory.
        return [np.array(row) for row in outputs[:used]]

    def join(self, outputs: Iterable[tuple[ModelView, Turn, np.ndarray]]) -> np.ndarray:
        tiles = self.by_view(outputs)
        view, output = first = next(tiles)
        if output.ndim == 3:
            _check_fits_array(view)
        if view.weights is not None:
            blend = _blended_masks if output.ndim == 3 else _pooled
            output = blend(itertools.chain([first], tiles))
        return np.asarray(_resize(output, view.original) if output.ndim == 3 else output, order="C")

    def by_view(
        self, outputs: Iterable[tuple[ModelView, Turn, np.ndarray]]
    ) -> Iterator[tuple[ModelView, np.ndarray]]:
        """The mean of each view's outputs. A tile's mask covers its window, and is 0 if blank."""
        for view, group in itertools.groupby(outputs, operator.itemgetter(0)):
            output = self._mean(view, group)
            if output.ndim == 3:
                output = self._without_padding(output, view)
                for window in view.blank:
                    output[window.slices] = 0
            yield view, output

    def _mean(
        self, view: ModelView, outputs: Iterable[tuple[ModelView, Turn, np.ndarray]]
    ) -> np.ndarray:
        count = self._options.outputs_per_view
        upright = (turn.undo(output) if output.ndim == 3 else output for _, turn, output in outputs)
        if count == 1:
            return next(upright) if view.weights is None else _averageable(next(upright))
        total = _averageable(next(upright))
        for output in upright:
            if output.shape != total.shape:
                raise UsageError(
                    f"Outputs of the shapes {total.shape} and {output.shape} cannot be averaged. "
                    "Call predict for each model, and average what it yields."
                )
            total = total + _averageable(output)
        return np.asarray(total / count)

    def _without_padding(self, output: np.ndarray, view: ModelView) -> np.ndarray:
        """Of a tile, this gives its window's pixels."""
        options, tile = self._options, self._options.tile
        if options.central_crop < 1:
            raise UsageError("A mask cannot be predicted for the whole image under central_crop.")
        view.check_unmoved("mask")
        if tile and options.fit == "stretch":
            # From the whole tile, because its window need not end on a pixel of the output.
            return _resize(output, (tile, tile))[: view.window.height, : view.window.width]
        if view.extent != options.placed_size:
            output = _resize(output, options.placed_size)[: view.extent[0], : view.extent[1]]
        return _resize(output, view.window[2:]) if tile else output


def _check_fits_array(view: ModelView) -> None:
    height, width = max(view.original, view.scaled, key=math.prod)
    if height * width > MAX_PIXELS:
        raise UsageError(
            f"The mask of {view.image_id!r} would have {width:,} x {height:,} pixels, and an array "
            f"may have {MAX_PIXELS:,}. Give predict a threshold, such as threshold=0.5, and it "
            "yields runs, which score and write_submission take. To choose one, score a few."
        )


def _blended_masks(tiles: Iterable[tuple[ModelView, np.ndarray]]) -> np.ndarray:
    whole, low, high = np.zeros(0, np.float32), np.inf, -np.inf
    for view, output in tiles:
        assert view.weights is not None
        if not whole.size:
            whole = np.zeros((*view.scaled, output.shape[2]), np.float32)
        whole[view.window.slices] += output * np.outer(*view.weights)[..., None]
        low, high = min(low, output.min()), max(high, output.max())
    if low <= high:
        clip_blend(whole, low, high)
    return whole


def _pooled(tiles: Iterable[tuple[ModelView, np.ndarray]]) -> np.ndarray:
    """The mean of the tiles' scores, each by its share of the pixels that are not blank."""
    outputs, shares = [], []
    for view, output in tiles:
        assert view.weights is not None
        rows, columns = (weights.astype(np.float64) for weights in view.weights)
        blank = (rows[part.slices[0]].sum() * columns[part.slices[1]].sum() for part in view.blank)
        outputs.append(output)
        shares.append(rows.sum() * columns.sum() - sum(blank))
    stack = np.array(outputs)
    return np.average(stack, 0, shares).astype(np.float32).clip(stack.min(), stack.max())


class NamedArrays(Joiner[np.ndarray | Heads]):
    """For a model with a head for each of several targets: a dict by name, or a tuple in order.

    One array, such as all the heads side by side, is passed on as one.
    """

    def __init__(self, names: Sequence[str], options: JoinOptions) -> None:
        self._names, self._options, self._head = names, options, OneArray(options)

    def split(self, result: object, rows: int, used: int) -> Sequence[np.ndarray | Heads]:
        if hasattr(result, "_asdict") and set(result._asdict()) == set(self._names):
            result = result._asdict()
        if isinstance(result, list | tuple) and self._lists_heads(result, rows):
            if len(result) != len(self._names):
                raise self._refusal(f"{len(result)} arrays")
            result = dict(zip(self._names, result, strict=True))
        if not isinstance(result, Mapping):
            return self._head.split(result, rows, used)
        names = [name for name in self._names if name in result]
        if not names:
            raise self._refusal(f"the keys {listed(list(map(repr, result))) or 'of an empty dict'}")
        heads = [self._head.split(result[name], rows, used) for name in names]
        return [dict(zip(names, row, strict=True)) for row in zip(*heads, strict=True)]

    def _lists_heads(self, result: Sequence[object], rows: int) -> bool:
        """Whether its items are heads. Those of a list may be the images' rows instead."""
        shapes = [tuple(item.shape) for item in result if hasattr(item, "shape")]
        if len(shapes) < len(result):
            return False
        if isinstance(result, tuple) or len(result) != rows:
            return True
        if set(shapes) == {(rows,)} and rows == len(self._names) > 1:
            raise self._refusal("a list whose items may be targets or images")
        return rows == len(self._names) and all(shape[:1] == (rows,) for shape in shapes)

    def _refusal(self, returned: str) -> UsageError:
        return UsageError(
            f"The model must return an array for each of {listed(self._names)}, in a dict by those "
            f"names or a tuple in that order, and returned {returned}."
        )

    def join(
        self, outputs: Iterable[tuple[ModelView, Turn, np.ndarray | Heads]]
    ) -> np.ndarray | Heads:
        heads: dict[str | None, list[tuple[ModelView, Turn, np.ndarray]]] = {}
        for view, turn, output in outputs:
            for name, array in output.items() if isinstance(output, dict) else [(None, output)]:
                heads.setdefault(name, []).append((view, turn, array))
        if list(heads) == [None]:
            return self._head.join(heads[None])
        if None in heads or len(set(map(len, heads.values()))) > 1:
            raise self._refusal("other ones than another model")
        return {str(name): self._head.join(head) for name, head in heads.items()}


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


def _averageable(output: np.ndarray) -> np.ndarray:
    if output.dtype.kind in "iu" and (not output.ndim or output.max() > 1):
        raise UsageError(
            "The model returns class numbers or ids, which cannot be averaged over tiles or "
            "orientations, or over models. Return probabilities, and turn the outputs of predict "
            "into ids."
        )
    return output.astype(np.float32, copy=False)


def _resize(output: np.ndarray, size: Size) -> np.ndarray:
    """Probabilities are interpolated, so an edge falls between coarse pixels. Ids are sampled."""
    if output.shape[:2] == size or output.dtype.kind != "f":
        return resize_mask(output, *size)
    resized = np.empty((*size, output.shape[2]), np.float32)
    for channel in range(output.shape[2]):
        plane = Image.fromarray(np.ascontiguousarray(output[..., channel]))
        resized[..., channel] = np.asarray(plane.resize(size[::-1], Image.Resampling.BILINEAR))
    return resized
