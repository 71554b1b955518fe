"""How a task goes into other tools' files."""

from __future__ import annotations

import abc
from collections.abc import Callable, Mapping, Sequence
from typing import (
    NamedTuple,
)

import numpy as np

from sartorius_cassava_datasets.geometry.placement import Size
from sartorius_cassava_datasets.io import rle
from sartorius_cassava_datasets.tasks.protocols.storing import Masked
from sartorius_cassava_datasets.tasks.task import Example, Task

Cell = str | int | float


class ExportedObject(NamedTuple):
    """One object of an exported image."""

    runs: np.ndarray
    """Along the rows of the exported image."""
    box: Sequence[int]
    """Top, left, bottom and right."""
    area: int
    label: int
    is_crowd: bool
    """Whether it is neither truth nor error. With a negative label, that holds for every class."""
    number: int
    """Its place among the objects of the whole image."""

    def cropped(self, width: int) -> np.ndarray:
        """Its pixels within its box."""
        top, left, bottom, right = self.box
        mask = np.zeros((bottom - top, right - left), bool)
        rows, columns = np.divmod(rle.pixel_indices(self.runs), width)
        mask[rows - top, columns - left] = True
        return mask


class Exported(Task):
    """Goes into the files of `scd export`, as columns of their table."""

    @property
    def exported_features(self) -> tuple[str, ...]:
        """What is read from each record."""
        return (self.feature,)

    @abc.abstractmethod
    def cells(self, example: Example) -> Mapping[str, Cell]:
        """Its columns of the table. The example is empty for an image without truth."""

    def frame_cell(self, value: np.ndarray) -> object:
        """An array that its feature holds, as one cell of `to_frame`."""
        return value


class ExportedAsObjects(Masked, Exported):
    """Is exported as objects: COCO's annotations, YOLO's polygons or an instance map."""

    @property
    def whole_features(self) -> tuple[str, ...]:
        """What is read once an image, and brought to each exported size and tile by `cut`."""
        return ()

    def cells(self, example: Example) -> Mapping[str, Cell]:
        return {}

    @abc.abstractmethod
    def object_classes(self, image_classes: Sequence[str]) -> Sequence[str]:
        """The names of its objects' labels."""

    @abc.abstractmethod
    def folder_classes(self) -> dict[int, str]:
        """The name of each number that its files in plain folders give a class."""

    @abc.abstractmethod
    def objects(self, example: Example, image_class: int) -> list[ExportedObject]:
        """Those that have pixels. Without classes of their own, objects have their image's."""

    def void_object(self, example: Example) -> ExportedObject | None:
        """The void pixels that are in no object, as one crowd of no class."""
        return None

    def crowd_flags(self, whole: Example) -> np.ndarray:
        """For each object that `whole_features` hold, whether it is a crowd."""
        return np.zeros(0, bool)

    @abc.abstractmethod
    def dense_mask(self, read: Callable[..., Example]) -> np.ndarray:
        """Its mask for a layout that cannot mark void. `read` takes the names of features."""


class ExportedAsMasks(ExportedAsObjects):
    """Is exported as it is where a layout holds masks, and as objects elsewhere."""

    @property
    @abc.abstractmethod
    def void(self) -> int | None:
        """The value of void pixels."""

    @abc.abstractmethod
    def mask_files(self, example: Example) -> list[np.ndarray]:
        """The pixels of each PNG."""


class ExportedBox(NamedTuple):
    """One box of an exported image."""

    corners: Sequence[float]
    """Left, top, right and bottom, in the exported image's pixels."""
    area: float
    """By which COCO's metric tells small objects from large ones."""
    label: int
    is_crowd: bool
    is_difficult: bool


class ExportedAsBoxes(Exported):
    """Is exported as boxes: COCO's annotations, YOLO's lines or the rows of a table."""

    @property
    @abc.abstractmethod
    def box_classes(self) -> Mapping[int, str]:
        """For each label in turn, its category's id in a COCO file and its name."""

    @property
    def coco_id_feature(self) -> str | None:
        """The feature with each image's id in the COCO file that it came from, or -1."""
        return None

    @abc.abstractmethod
    def exported_boxes(self, example: Example, frame: Size, size: Size) -> list[ExportedBox]:
        """Those of a record whose picture has `size`. `frame` is the original's, or the tile's."""

    def cells(self, example: Example) -> Mapping[str, Cell]:
        return {}
