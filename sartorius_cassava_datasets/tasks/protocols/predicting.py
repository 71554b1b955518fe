"""How a model's outputs are taken back to the original image, and joined into one prediction."""

from __future__ import annotations

import abc
import dataclasses
from collections.abc import Callable, Iterable, Sequence
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from sartorius_cassava_datasets.errors import UsageError
from sartorius_cassava_datasets.geometry.placement import Size, Window
from sartorius_cassava_datasets.tasks.task import Task

ViewOutput = TypeVar("ViewOutput")
"""What a model says of one tile or image in one orientation."""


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

    def undo_points(self, points: np.ndarray, size: Size) -> np.ndarray:
        """Where the (y, x) points of a turned image of this size lay before the turn."""
        points = np.where([self.rows < 0, self.columns < 0], size - points, points)
        return points[..., ::-1] if self.swap else points


@dataclasses.dataclass(frozen=True, eq=False)
class ModelView:
    """One tile of an image, or the whole of one that is not tiled."""

    image_id: str
    original: Size
    scaled: Size
    window: Window
    """Its place in the scaled image."""
    weights: tuple[np.ndarray, np.ndarray] | None
    """Of its rows and its columns, where other tiles overlap it."""
    resized: Size
    """What the image, or the tile with its padding, was resized to."""
    extent: Size
    """The top left part of the model's input that shows it; the rest is padding."""
    is_moved: bool
    """Whether the user's transform has moved its pixels, other than by resizing the whole."""
    grid: tuple[Sequence[int], Sequence[int]] = ((0,), (0,))
    """The tops and the lefts of all the image's views. The model sees none that is all blank."""
    blank: Sequence[Window] = ()
    """The parts of its window, counted from that, which a slide's left-out tiles cover."""

    def check_unmoved(self, noun: str) -> None:
        """Refuses a view from which a mask or boxes cannot be taken back to the original."""
        if self.is_moved:
            raise UsageError(
                f"transform has moved the pixels of image {self.image_id!r}, so its {noun} would "
                "not lie on the original. Give predict a transform that changes only values, and "
                "size or pad the images with Preprocess(image_size=..., fit='pad')."
            )


@dataclasses.dataclass(frozen=True)
class JoinOptions:
    """What `predict` gives one model, and what its caller says of the outputs."""

    input_size: Size
    placed_size: Size
    """That of an input before the user's transform, which may resize it."""
    outputs_per_view: int = 1
    """The orientations times the models."""
    tile: int | None = None
    fit: str = "stretch"
    central_crop: float = 1
    channels_first: bool = False
    box_format: str = "yxyx"
    """That of the batches from which the model has learnt."""
    merge: str | None = None
    merge_iou: float | None = None
    first_label: int | None = None
    detector_classes: int | None = None
    """How many classes one of torchvision's detectors tells apart, any background among them."""

    def refuse_box_arguments(self) -> None:
        """For a task that has no boxes."""
        for name in ("merge", "merge_iou", "first_label"):
            if getattr(self, name) is not None:
                raise UsageError(f"{name} is for datasets of boxes. Leave it out.")


class Joiner(abc.ABC, Generic[ViewOutput]):
    """Reads what a model returns for a batch, and joins all that is said of one image."""

    @abc.abstractmethod
    def split(self, result: object, rows: int, used: int) -> Sequence[ViewOutput]:
        """The outputs for the first `used` of a batch's rows. The others are padding.

        Outputs that cannot be read yet may be held back, and come before a later batch's.
        """

    def finish(self) -> None:
        """Called after the last batch, to refuse what is still held back."""

    @abc.abstractmethod
    def join(self, outputs: Iterable[tuple[ModelView, Turn, ViewOutput]]) -> object:
        """An image's prediction. Those of its outputs that share a view follow one another."""


class Predicted(Task):
    """Has outputs that are not one array, for `predict`. Without it, arrays are averaged."""

    @abc.abstractmethod
    def joiner(self, options: JoinOptions) -> Joiner:
        """How one model's outputs are read and joined."""


class Thresholded(Task):
    """Has a mask that `predict(threshold=)` can give as runs, however large it is."""

    @abc.abstractmethod
    def runs_joiner(self, options: JoinOptions, thresholds: Callable[[str], np.ndarray]) -> Joiner:
        """`thresholds` gives those of an image, by its id: one for each class."""
