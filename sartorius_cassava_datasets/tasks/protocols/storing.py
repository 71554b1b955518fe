"""How a task's truth is stored, and how it follows the image's geometry."""

from __future__ import annotations

import abc
from collections.abc import Iterator, Sequence
from typing import (
    TYPE_CHECKING,
    ClassVar,
    Generic,
    Literal,
    TypeAlias,
    TypeVar,
)

import numpy as np

from sartorius_cassava_datasets.geometry.placement import Size, Window
from sartorius_cassava_datasets.tasks.task import Example, Features, Summary, Task

if TYPE_CHECKING:
    import tensorflow as tf


Batch: TypeAlias = "dict[str, tf.Tensor]"
"""Tensors by their keys in a batch: of one example, or of a whole batch."""
Stratum = float | tuple[float, ...]
"""What the folds balance: a class's number, an amount, or several of either."""
Balance = Literal["class", "classes", "labels", "objects", "quantile", "quantiles", "area"]
"""What a stratum is. "classes" has a class for each of several labels, "labels" the classes that
an image has, "objects" the class of each object, and "quantiles" several values, or NaN."""
Facts = TypeVar("Facts")


class Stored(Task, Generic[Facts]):
    """Checks and completes what generators yield. Without it, values are stored as they come."""

    BALANCE: ClassVar[Balance] = "class"
    """How the folds balance what `stratum` gives."""

    @property
    def balance(self) -> Balance:
        """`BALANCE`, unless it depends on the dataset."""
        return self.BALANCE

    def added_features(self) -> Features:
        """Features that it stores whether or not the builder declares them."""
        return {}

    def normalise(self, example: Example) -> Example:
        """Its light values in their stored form, blank for an image without truth.

        No file has been read yet.
        """
        return {}

    def complete(self, example: Example, size: Size) -> Example:
        """Its other values, such as masks drawn from runs, once the image's size is known."""
        return {}

    def stratum(self, example: Example, size: Size) -> Stratum:
        """What the folds balance."""
        return 0

    def facts(self, example: Example) -> Facts | None:
        """What `summarise` needs to know of one complete example."""
        return None

    def summarise(self, facts: Sequence[Facts]) -> Summary:
        """What readers must know before they read a record, from the images that have truth."""
        return {}


class Classifying(Task):
    """Gives each image one class, by which scores are broken down and batches balanced.

    Its feature holds the class's number, or -1. The table of examples holds the class's name.
    """

    @property
    @abc.abstractmethod
    def names(self) -> tuple[str, ...]: ...

    @property
    def titles(self) -> tuple[str, ...]:
        """The classes as pictures and reports call them."""
        return self.names


class Moved(Task):
    """Follows the image's geometry, and so cannot be mixed with another image's truth.

    A resized record holds its values unchanged, so they must not depend on the stored size: they
    count the original's pixels, or are fractions of the image.
    """

    @property
    def cut_features(self) -> tuple[str, ...]:
        """The features, beside masks, that a tile holds in its own coordinates."""
        return (self.feature,)

    @abc.abstractmethod
    def cut(
        self, example: Example, scaled: Size, windows: Sequence[Window], side: int
    ) -> Iterator[Example]:
        """The values of `cut_features` in each tile of the image scaled to `scaled`."""


class Masked(Moved):
    """Has a mask, which is resized, cut and turned with the image.

    Some of its pixels may be void: neither truth nor error.
    """

    @property
    def mask_feature(self) -> str:
        return self.feature

    @property
    def keeps_original(self) -> bool:
        """Whether a resized record must also hold the mask at its original size."""
        return False

    @property
    def has_void(self) -> bool:
        return False

    @property
    def void_features(self) -> tuple[str, ...]:
        """The features that `void_pixels` and `void_tensor` read."""
        return (self.mask_feature,)

    def void_pixels(self, example: Example) -> np.ndarray:
        """Bool (height, width, 1), at the size of the example's mask."""
        return np.zeros((*example[self.mask_feature].shape[:2], 1), bool)

    @abc.abstractmethod
    def void_tensor(self, record: Batch) -> tf.Tensor:
        """`void_pixels` in TensorFlow's ops. It is called only where the task `has_void`."""

    def without_void(self, example: Example) -> np.ndarray:
        """The example's mask, with 0 at its void pixels."""
        pixels = example[self.mask_feature]
        return pixels * ~self.void_pixels(example) if self.has_void else pixels
