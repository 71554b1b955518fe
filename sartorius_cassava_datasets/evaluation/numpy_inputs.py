"""A model's inputs by the steps of `eval_loader`."""

from __future__ import annotations

import random
from collections.abc import Sequence

import numpy as np

from sartorius_cassava_datasets.evaluation.model_views import ModelInputs
from sartorius_cassava_datasets.pipeline.collate import to_asked_dtype
from sartorius_cassava_datasets.pipeline.feed import Feed
from sartorius_cassava_datasets.pipeline.pixels import PixelScaler, UnscaledImage
from sartorius_cassava_datasets.pipeline.placed_example import PlacedExample
from sartorius_cassava_datasets.pipeline.record_reader import DecodedRecord
from sartorius_cassava_datasets.pipeline.user_transform import (
    SeededTransform,
    Transform,
    check_transform,
    takes_argument,
)
from sartorius_cassava_datasets.tasks.protocols.batching import Arrays, Boxed
from sartorius_cassava_datasets.tasks.protocols.predicting import Turn
from sartorius_cassava_datasets.tasks.protocols.storing import Moved
from sartorius_cassava_datasets.tasks.task import Example

_NO_DRAWS = random.Random(0)
_PROBE = np.array([[0.1, 0.3, 0.6, 0.95]])
"""A box, in fractions, that no flip or turn leaves in place."""


class NumpyInputs:
    """An `InputMaker` that takes the steps of `eval_loader`."""

    def __init__(self, feed: Feed, channels_first: bool, transform: Transform | None) -> None:
        check_transform(transform, feed)
        self._feed, self._channels_first, self._transform = feed, channels_first, transform
        self.size = feed.output_size
        if transform is not None:
            channels = 3 if feed.options.rgb else feed.levels.channels
            is_bytes = feed.levels.rule == "bytes" or feed.levels.gives_bytes
            black = np.zeros((*self.size, channels), np.uint8 if is_bytes else np.float32)
            height, width, _ = self._transformed(UnscaledImage(black), 0)[0].values.shape
            self.size = height, width

    def make(self, record: Example, columns: Arrays, turns: Sequence[Turn]) -> ModelInputs:
        view = PlacedExample(DecodedRecord.of(record["image"], record), self._feed, _NO_DRAWS)
        placed = view.image([1], self._transform is None)
        image, is_moved = self._transformed(placed, int(record["index"]), view.has_missing)
        scaler = PixelScaler(self._feed.levels, image.channels, False)
        scaled = np.empty(*scaler.empty_row(image))
        scaler.write(image, scaled)
        scaled = to_asked_dtype(scaled, self._feed)
        images = [turn.apply(scaled) for turn in turns]
        if self._channels_first:
            images = [np.moveaxis(image, 2, 0) for image in images]
        examples = [{"image": image, **columns} for image in images]
        return ModelInputs(examples, view.resized, view.extent, is_moved)

    def _transformed(
        self, image: UnscaledImage, seed: int, has_missing: bool = False
    ) -> tuple[UnscaledImage, bool]:
        """A box, or a mask that holds each pixel's place, shows what the transform has moved."""
        if self._transform is None:
            return image, False
        before = image.values.shape[:2]
        places = box = None
        if Boxed.among(self._feed.tasks) and _takes_boxes(self._transform):
            box = _PROBE * np.tile(before, 2)
        is_probed = box is not None and not self._feed.masked_tasks
        if Moved.among(self._feed.tasks) and not is_probed:
            has_mask = takes_argument(self._transform, "mask")
            places = _pixel_places(before) if has_mask else None
        transform = SeededTransform(self._transform, self._feed.levels, seed)
        result = transform(image, places, box, needs_origins=has_missing)
        size = result.image.values.shape[:2]
        if result.mask is not None:
            # Sampling the nearest pixel may be off by half a pixel of each size.
            slack = 0.5 / min(size) + 1 / min(before) if size != before else 0
            shift = np.abs(result.mask - _pixel_places(size)).max()
            return result.image, bool(shift > slack + 1e-6)
        if result.boxes is not None:
            shifts = np.abs(result.boxes.boxes - _PROBE * np.tile(size, 2))
            return result.image, not shifts.size or bool(shifts.max() > 0.1)
        return result.image, size != before


def _takes_boxes(transform: Transform) -> bool:
    """albumentations takes them only if it was made with `bbox_params`, and then may need them."""
    if (processors := getattr(transform, "processors", None)) is not None:
        return "bboxes" in processors
    return takes_argument(transform, "bboxes")


def _pixel_places(size: Sequence[int]) -> np.ndarray:
    """Float32 (height, width, 2): each pixel's centre as fractions of the image, plus 1."""
    return (1 + (np.indices(size).transpose(1, 2, 0) + 0.5) / size).astype(np.float32)
