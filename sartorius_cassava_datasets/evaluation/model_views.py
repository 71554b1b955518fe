"""The tiles and orientations in which a model sees an image."""

from __future__ import annotations

import itertools
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple, Protocol

import numpy as np

from sartorius_cassava_datasets.evaluation.scaled_images import ScaledImage
from sartorius_cassava_datasets.geometry.placement import (
    Size,
    Window,
    overlapping_windows,
    pad_tile,
)
from sartorius_cassava_datasets.pipeline.collate import name_example
from sartorius_cassava_datasets.pipeline.feed import Feed
from sartorius_cassava_datasets.pipeline.levels import IMAGE_RANGE, value_range
from sartorius_cassava_datasets.store.manifest import ExampleRow
from sartorius_cassava_datasets.tasks.protocols.batching import Arrays
from sartorius_cassava_datasets.tasks.protocols.predicting import ModelView, Turn
from sartorius_cassava_datasets.tasks.task import Example

TTA = {"none": 1, "flips": 4, "dihedral": 8}
"""How many of the orientations each takes."""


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

    def make(self, record: Example, columns: Arrays, turns: Sequence[Turn]) -> ModelInputs:
        """The record may be a tile. It has the features of the feed's `Levels`."""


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
        self, row: ExampleRow, image: ScaledImage, features: Example, columns: Arrays
    ) -> Iterator[tuple[ModelView, Turn, Arrays]]:
        """Yields each view that is not blank, once for each of `turns`, with the model's input.

        `features` are those that the feed's `Levels` need.
        """
        scaled, side = image.size, self.feed.tile
        tiles = overlapping_windows(scaled, side, self._overlap) if side else []
        windows = [tile[0] for tile in tiles] or [Window(0, 0, *scaled)]
        grid = sorted({w.top for w in windows}), sorted({w.left for w in windows})
        if self.feed.needs_image_range:
            ends = value_range(image.parts(), self.feed.levels.no_data)
            features = features | {IMAGE_RANGE: ends}
        for number, window in enumerate(windows):
            pixels, blank = image.read(window)
            if pixels is None:
                continue
            record = features | {
                "image": pad_tile(pixels, side),
                "index": np.int32(row.index),
                "original_size": np.array([row.height, row.width], np.int32),
                "window": np.array(window, np.int32),
            }
            try:
                inputs = self._inputs.make(record, columns, self.turns)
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
