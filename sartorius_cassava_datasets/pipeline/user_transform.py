"""Calls the user's `transform` as albumentations is called, without importing that."""

from __future__ import annotations

import contextlib
import copy
import inspect
import random
from collections.abc import Callable, Iterator, Mapping
from typing import NamedTuple, Protocol

import numpy as np

from sartorius_cassava_datasets.errors import UsageError
from sartorius_cassava_datasets.pipeline.feed import Feed
from sartorius_cassava_datasets.pipeline.levels import Levels
from sartorius_cassava_datasets.pipeline.pixels import UnscaledImage, to_uint8
from sartorius_cassava_datasets.tasks.protocols.batching import Boxed, TransformedBoxes
from sartorius_cassava_datasets.tasks.protocols.storing import Masked, Moved

Transform = Callable[..., Mapping[str, np.ndarray]]

_UNCLIPPED_STEPS = ("Normalize", "ChannelShuffle", "ChannelDropout")
"""Those of albumentations' steps on values that take floats outside 0 to 1."""
_RESCALING_STEPS = ("Normalize", "ToFloat", "FromFloat", "Lambda")


class TransformResult(NamedTuple):
    image: UnscaledImage
    mask: np.ndarray | None
    origins: np.ndarray | None
    """(2, height, width): the row and the column that each pixel came from, or -1."""
    boxes: TransformedBoxes | None


def check_transform(transform: Transform | None, feed: Feed) -> None:
    """Refuses what is no transform, and targets that could not follow one."""
    if transform is None:
        return
    if not callable(transform):
        raise UsageError(
            "transform must be callable, such as albumentations.Compose([...]), "
            f"not {transform!r:.80}."
        )
    for task in Moved.among(feed.tasks):
        if not isinstance(task, Masked | Boxed):
            raise UsageError(
                f"The task {task.NAME!r} cannot follow a transform, which moves only masks and "
                "boxes with the image. Augment with Preprocess's flips, quarter_turns, crop_size, "
                "scale_jitter and color_jitter instead."
            )
    keeps_values = feed.levels.rule == "values" and not feed.levels.standardises
    if keeps_values:
        _refuse_clipping_steps(transform, feed)


def _refuse_clipping_steps(transform: Transform | None, feed: Feed) -> None:
    for step in _steps(transform):
        kinds = {kind.__name__ for kind in type(step).__mro__}
        if "ImageOnlyTransform" in kinds and kinds.isdisjoint(_UNCLIPPED_STEPS):
            raise UsageError(
                f"{type(step).__name__} clips floats to 0 to 1, and with scaling='none' the "
                f"transform gets the stored values ({feed.schema.dtype}). Give "
                "Preprocess(scaling='dataset'), or a window."
            )


def _steps(transform: object) -> Iterator[object]:
    """An albumentations pipeline and all that is in it."""
    yield transform
    for step in getattr(transform, "transforms", None) or ():
        yield from _steps(step)


def _keeps_scale(transform: Transform) -> bool:
    """Whether it is albumentations' own throughout, and none of its steps rescales the values."""
    return all(
        kind.__module__.startswith("albumentations.") and kind.__name__ not in _RESCALING_STEPS
        for kind in map(type, _steps(transform))
    )


class SeededTransform:
    """A transform for one thread, whose draws depend on `seed` alone."""

    def __init__(
        self, transform: Transform, levels: Levels, seed: int, min_box_visibility: float = 0
    ) -> None:
        self._transform, self._levels = transform, levels
        # Cubic and Lanczos kernels overshoot, the more so at a window's hard edges.
        self._overshoot = np.inf if _keeps_scale(transform) else 0.25
        self._arguments: dict[str, object] = {}
        generator = np.random.default_rng(seed)
        if hasattr(transform, "set_random_state"):
            # A copy, since albumentations keeps its generators and each call's draws in itself.
            # `set_random_seed` would give all its steps one seed, so that they drew alike.
            own = copy.deepcopy(transform)
            own.set_random_state(generator, random.Random(seed))
            self._transform = own
            # It clips the boxes itself, so only it can tell a sliver. A rule of its own stands.
            if (parameters := _box_parameters(own)) and not parameters.min_visibility:
                parameters.min_visibility = min_box_visibility
        elif takes_argument(transform, "rng", by_name=True):
            self._arguments["rng"] = generator

    def for_levels(self, levels: Levels) -> SeededTransform:
        """For another dataset's images in the same batch, with the same stream of draws."""
        other = copy.copy(self)
        other._levels = levels
        return other

    def __call__(
        self,
        image: UnscaledImage,
        mask: np.ndarray | None,
        boxes: np.ndarray | None,
        *,
        needs_origins: bool,
    ) -> TransformResult:
        """`boxes` are yxyx. What is blank in the image stays so only with `needs_origins`."""
        levels, values, blank = self._levels, _filled(image, self._levels), image.blank
        if needs_origins and levels.may_lack and not takes_argument(self._transform, "masks"):
            raise UsageError(
                "The batches mark missing values and padding, so transform must take `masks` and "
                "return them, moved as it moves the image."
            )
        # albumentations takes floats to lie between 0 and 1.
        is_deep = values.dtype != np.uint8 and levels.scaling != "none"
        is_stretched = is_deep and levels.rule == "values"
        if is_stretched:
            # In deviations, or a step's noise and fill would swamp a channel of a narrow range.
            mean, std = levels.offset_and_divisor(image.channels)
            scores = (values - mean) / std
            low, span = scores.min(), np.ptp(scores) or 1
            given = (scores - low) / span
        else:  # Copies, since a transform may work in place, and these may lie in the cache.
            given = values / 255 if is_deep else values.copy()
        arguments = {**self._arguments, "image": given}
        if mask is not None:
            arguments["mask"] = mask.astype(np.uint8 if mask.dtype == bool else mask.dtype, "C")
        if needs_origins:
            # Counted from 1, since 0 fills what a transform brings in from outside.
            dtype = np.uint16 if max(given.shape) < 1 << 16 else np.float32
            arguments["masks"] = np.indices(given.shape[:2], dtype) + 1
        if boxes is not None:
            arguments |= self._box_arguments(boxes)

        result = self._transform(**arguments)
        wanted = [key for key in ("image", "mask", "masks", "bboxes") if key in arguments]
        if not isinstance(result, Mapping) or not all(key in result for key in wanted):
            raise UsageError(f"transform must return a dict with the keys {', '.join(wanted)}.")
        values = _checked_image(result["image"], is_deep, levels.scaling == "none", self._overshoot)
        if is_stretched:
            mean, std = levels.offset_and_divisor(values.shape[2])
            values = (values / np.float32(255) * span + low) * std + mean
        size, origins, moved = values.shape[:2], None, None
        if mask is not None:
            mask = _checked_plane(result["mask"], size).astype(mask.dtype, copy=False)
        if needs_origins:
            planes = [_checked_plane(plane, size)[..., 0] for plane in result["masks"]]
            origins = np.array(planes, np.int32) - 1
        if boxes is not None:
            rows = _checked_boxes(result["bboxes"], len(boxes))
            moved = TransformedBoxes(np.rint(rows[:, 4]).astype(int), rows[:, [1, 0, 3, 2]], size)
        if blank is not None:
            blank = None if origins is None else _followed(blank, origins, values.shape[2])
        return TransformResult(UnscaledImage(values, blank), mask, origins, moved)

    def _box_arguments(self, boxes: np.ndarray) -> dict[str, object]:
        """Each row is xmin, ymin, xmax, ymax, and a number that tells which boxes are left."""
        numbers = np.arange(len(boxes))
        rows = np.column_stack([boxes[:, [1, 0, 3, 2]], numbers]).astype(np.float32)
        arguments: dict[str, object] = {"bboxes": rows}
        if hasattr(self._transform, "processors"):
            parameters = _box_parameters(self._transform)
            if parameters is None or parameters.format != "pascal_voc":
                raise UsageError(
                    "The batches hold boxes, so make the transform as albumentations.Compose("
                    "[...], bbox_params=albumentations.BboxParams('pascal_voc'))."
                )
            arguments |= {field: numbers.tolist() for field in parameters.label_fields or ()}
        elif not takes_argument(self._transform, "bboxes"):
            raise UsageError(
                "The batches hold boxes, so transform must take `bboxes` and return them, moved "
                "as it moves the image."
            )
        return arguments


def _filled(image: UnscaledImage, levels: Levels) -> np.ndarray:
    """The image's values with the mean where it is blank: 0 may be far from any measurement."""
    if image.blank is None or not levels.standardises:
        return image.values
    mean, _ = levels.offset_and_divisor(image.channels)
    values = np.where(image.blank, mean, image.values)
    return to_uint8(values) if levels.rule == "bytes" else values


def _followed(blank: np.ndarray, origins: np.ndarray, channels: int) -> np.ndarray:
    if blank.shape[2] != channels:
        blank = blank.max(2, keepdims=True)
    y, x = origins
    return blank[y, x] & (y >= 0)[..., None]


class _BoxParameters(Protocol):
    """What is used of albumentations' `BboxParams`."""

    format: str
    label_fields: list[str] | None
    min_visibility: float


def _box_parameters(transform: Transform) -> _BoxParameters | None:
    return getattr(getattr(transform, "processors", {}).get("bboxes"), "params", None)


def takes_argument(transform: Transform, name: str, *, by_name: bool = False) -> bool:
    """Whether it takes this keyword. Unless `by_name`, **keywords count too."""
    with contextlib.suppress(TypeError, ValueError):  # Not every callable has a signature.
        parameters = inspect.signature(transform).parameters
        takes_any = any(each.kind is each.VAR_KEYWORD for each in parameters.values())
        return name in parameters or (takes_any and not by_name)
    return False


def _checked_image(
    image: object, is_deep: bool, may_normalise: bool, overshoot: float
) -> np.ndarray:
    """As uint8, or as float32 on the scale on which it was given."""
    if not isinstance(image, np.ndarray) or image.ndim not in (2, 3):
        raise UsageError(
            "transform must return the image as a NumPy array of (height, width, channels). "
            "In place of ToTensorV2, give channels_first=True."
        )
    image = np.ascontiguousarray(np.atleast_3d(image))
    if image.dtype == np.uint8:
        return image
    if may_normalise:
        return image.astype(np.float32, copy=False)
    if is_deep and image.min() > -overshoot and image.max() < 1 + overshoot:
        return np.clip(image, 0, 1).astype(np.float32) * 255
    raise UsageError(
        f"transform has changed the pixels' scale (to {image.dtype}), and Preprocess would scale "
        "them again. In place of Normalize, give Preprocess(scaling='imagenet'); or keep it, and "
        "give scaling='none'."
    )


def _checked_boxes(boxes: np.ndarray, count: int) -> np.ndarray:
    """Float32 (boxes, 5), of the `count` that were given."""
    rows = np.asarray(boxes, np.float32)
    if not rows.size:
        return rows.reshape(0, 5)
    if rows.shape[1:] != (5,) or not np.isin(rows[:, 4].round(), np.arange(count)).all():
        raise UsageError(
            "transform must return each of `bboxes` as xmin, ymin, xmax, ymax and the fifth number "
            "that it came with, by which its class follows it."
        )
    if not (rows[:, :2] <= rows[:, 2:4]).all():
        raise UsageError(
            "transform returned a box that ends before it starts. Return xmin, ymin, xmax and "
            "ymax: a flip swaps the two sides."
        )
    return rows


def _checked_plane(mask: object, size: tuple[int, ...]) -> np.ndarray:
    plane = np.atleast_3d(np.asarray(mask))
    if plane.shape[:2] != size:
        raise UsageError(
            f"transform returned an image of {size} and a mask of {plane.shape[:2]}. "
            "It must move `mask` and each of `masks` as it moves the image."
        )
    return plane
