"""The tiles and orientations in which a model sees an image."""

from __future__ import annotations

import itertools
import random
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from sartorius_cassava_datasets.evaluation.scaled_images import ScaledImage
from sartorius_cassava_datasets.geometry.placement import (
    Size,
    Window,
    cut_tile,
    overlapping_windows,
)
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
from sartorius_cassava_datasets.tasks.protocols.batching import Arrays, Boxed
from sartorius_cassava_datasets.tasks.protocols.predicting import ModelView, Turn
from sartorius_cassava_datasets.tasks.protocols.storing import Moved
from sartorius_cassava_datasets.tasks.task import Example

TTA = {"none": 1, "flips": 4, "dihedral": 8}
"""How many of the orientations each takes."""
_NO_DRAWS = random.Random(0)
_PROBE = np.array([[0.1, 0.3, 0.6, 0.95]])
"""A box, in fractions, that no flip or turn leaves in place."""


class ModelInputs(NamedTuple):
    """What a model is given of one tile or image."""

    examples: Iterable[Arrays]
    """For each turn, the "image" and any tabular inputs."""
    resized: Size
    extent: Size
    is_moved: bool = False


class InputMaker(Protocol):
    size: Size
    """The height and width of the inputs."""

    def make(
        self, record: Example, columns: Arrays, maximum: float, turns: Sequence[Turn]
    ) -> ModelInputs:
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

    def make(
        self, record: Example, columns: Arrays, maximum: float, turns: Sequence[Turn]
    ) -> ModelInputs:
        source = DecodedRecord.of(record["image"], record, maximum if self._feed.tile else None)
        view = PlacedExample(source, self._feed, _NO_DRAWS)
        image, is_moved = self._transformed(view.image([1]), int(record["index"]))
        scaler = PixelScaler(self._feed.options.scaling, image.shape[2], False)
        scaler.write(image, scaled := np.empty(*scaler.empty_row(image)))
        scaled = to_asked_dtype(scaled, self._feed)
        images = [turn.apply(scaled) for turn in turns]
        if self._channels_first:
            images = [np.moveaxis(image, 2, 0) for image in images]
        examples = [{"image": image, **columns} for image in images]
        return ModelInputs(examples, view.resized, view.extent, is_moved)

    def _transformed(self, image: np.ndarray, seed: int) -> tuple[np.ndarray, bool]:
        """A box, or a mask that holds each pixel's place, shows what the transform has moved."""
        if self._transform is None:
            return image, False
        places = box = None
        if Boxed.among(self._feed.tasks) and _takes_boxes(self._transform):
            box = _PROBE * np.tile(image.shape[:2], 2)
        is_probed = box is not None and not self._feed.masked_tasks
        if Moved.among(self._feed.tasks) and not is_probed:
            has_mask = takes_argument(self._transform, "mask")
            places = _pixel_places(image.shape[:2]) if has_mask else None
        result = SeededTransform(self._transform, seed)(
            image,
            places,
            box,
            needs_origins=False,
            may_normalise=self._feed.options.scaling == "none",
        )
        size = result.image.shape[:2]
        if result.mask is not None:
            # Sampling the nearest pixel may be off by half a pixel of each size.
            slack = 0.5 / min(size) + 1 / min(image.shape[:2]) if size != image.shape[:2] else 0
            shift = np.abs(result.mask - _pixel_places(size)).max()
            return result.image, bool(shift > slack + 1e-6)
        if result.boxes is not None:
            shifts = np.abs(result.boxes.boxes - _PROBE * np.tile(size, 2))
            return result.image, not shifts.size or bool(shifts.max() > 0.1)
        return result.image, size != image.shape[:2]


def _takes_boxes(transform: Transform) -> bool:
    """albumentations takes them only if it was made with `bbox_params`, and then may need them."""
    if (processors := getattr(transform, "processors", None)) is not None:
        return "bboxes" in processors
    return takes_argument(transform, "bboxes")


def _pixel_places(size: Sequence[int]) -> np.ndarray:
    """Float32 (height, width, 2): each pixel's centre as fractions of the image, plus 1."""
    return (1 + (np.indices(size).transpose(1, 2, 0) + 0.5) / size).astype(np.float32)


class ModelViews:
    """Cuts images into the tiles and orientations that a model sees."""

    def __init__(self, feed: Feed, tta: str, inputs: InputMaker, overlap: float) -> None:
        self._overlap = overlap
        self.feed, self._inputs, self.size = feed, inputs, inputs.size
        turns = [Turn(*turn) for turn in itertools.product((False, True), (1, -1), (1, -1))]
        # As in training, an input that is not square keeps its shape.
        square = self.size[0] == self.size[1]
        self.turns = [turn for turn in turns[: TTA[tta]] if square or not turn.swap]

    def of(
        self, row: ExampleRow, image: ScaledImage, columns: Arrays
    ) -> Iterator[tuple[ModelView, Turn, Arrays]]:
        """Yields each view that is not blank, once for each of `turns`, with the model's input."""
        scaled, side = image.size, self.feed.tile
        tiles = overlapping_windows(scaled, side) if side else []
        windows = [tile[0] for tile in tiles] or [Window(0, 0, *scaled)]
        grid = sorted({w.top for w in windows}), sorted({w.left for w in windows})
        maximum = 255.0
        if self.feed.needs_image_maximum:
            maximum = max(float(part.max()) for part in image.parts())
        for number, pixels, blank in self._shown(image, windows):
            window = windows[number]
            record = {
                "image": cut_tile(pixels, Window(0, 0, *window[2:]), side) if side else pixels,
                "index": np.int32(row.index),
                "original_size": np.array([row.height, row.width], np.int32),
                "window": np.array(window, np.int32),
            }
            try:
                inputs = self._inputs.make(record, columns, maximum, self.turns)
            except Exception as error:
                name_example(error, f"image {row.image_id!r}")
                raise
            view = ModelView(
                image_id=row.image_id,
                original=(row.height, row.width),
                scaled=scaled,
                window=window,
                weights=tiles[number][1:] if len(tiles) > 1 else None,
                resized=inputs.resized,
                extent=inputs.extent,
                is_moved=inputs.is_moved,
                grid=grid,
                blank=blank,
            )
            for turn, example in zip(self.turns, inputs.examples, strict=True):
                yield view, turn, example

    def _shown(
        self, image: ScaledImage, windows: Sequence[Window]
    ) -> Iterator[tuple[int, np.ndarray, Sequence[Window]]]:
        """The windows that are not all blank. A slide without any gives its last, in white."""
        is_any = False
        for number, window in enumerate(windows):
            pixels, blank = image.read(window)
            if pixels is not None:
                is_any = True
                yield number, pixels, blank
        if not is_any:
            shape, dtype = (*window[2:], self.feed.schema.channels), self.feed.schema.dtype
            yield number, np.full(shape, np.iinfo(dtype).max, dtype), blank
