"""`Preprocess(mosaic=)`: four training images in one, each at its usual scale."""

from __future__ import annotations

import random
from collections.abc import Sequence

import numpy as np

from sartorius_cassava_datasets.geometry.placement import Size, Window
from sartorius_cassava_datasets.pipeline.feed import Feed
from sartorius_cassava_datasets.pipeline.pixels import Reflections, UnscaledImage
from sartorius_cassava_datasets.pipeline.placed_example import PlacedExample
from sartorius_cassava_datasets.pipeline.record_reader import DecodedRecord
from sartorius_cassava_datasets.tasks.protocols.batching import Detected, MosaicPiece


class Mosaic(PlacedExample):
    """Four examples around a random point. Each quarter is a random window of a finished one.

    It is a record of its own, already in place, which a transform and the task then take as usual.
    """

    def __init__(self, records: Sequence[DecodedRecord], feed: Feed, draws: random.Random) -> None:
        height, width = size = feed.output_size
        y, x = (round(side * draws.uniform(0.25, 0.75)) for side in size)
        quarters = [
            Window(top, left, down, across)
            for top, down in ((0, y), (y, height - y))
            for left, across in ((0, x), (x, width - x))
        ]
        self._valid = np.empty((height, width, 1), np.uint8)
        pieces, images, blank = [], [], None
        for record, quarter in zip(records, quarters, strict=True):
            view = PlacedExample(record, feed, draws)
            window = _draw_window(view.unpadded(), quarter[2:], draws)
            image = view.image([1])
            images.append(image.values[window.slices])
            self._valid[quarter.slices] = view.valid_pixels()[window.slices]
            if image.blank is not None:
                blank = np.zeros((*size, image.channels), bool) if blank is None else blank
                blank[quarter.slices] = image.blank[window.slices]
            pieces.append(MosaicPiece(view, window, quarter[:2]))
        self._image = UnscaledImage(
            np.vstack([np.hstack(images[:2]), np.hstack(images[2:])]), blank
        )
        [task] = Detected.among(feed.tasks)
        values = records[0].values | task.join(pieces, size)
        super().__init__(DecodedRecord.of(self._image.values, values), feed, draws)

    def _place(self) -> None:
        self._reflections = Reflections()

    def image(self, jpeg_ratios: list[int], may_defer: bool = False) -> UnscaledImage:
        return self._image

    def valid_pixels(self) -> np.ndarray:
        return self._follow(self._valid)


def _draw_window(valid: np.ndarray, size: Size, draws: random.Random) -> Window:
    """One that holds as little padding as it can. Flips may have put that on any side."""
    starts = []
    for axis, side in enumerate(size):
        is_filled = valid.max(axis=1 - axis).ravel()
        first = int(is_filled.argmax())
        ends = sorted((first, first + int(is_filled.sum()) - side))
        starts.append(draws.randint(max(ends[0], 0), min(ends[1], len(is_filled) - side)))
    return Window(starts[0], starts[1], *size)
