"""How a task's truth goes into the batches of the graph and of the loader."""

from __future__ import annotations

import abc
from collections.abc import Collection, Mapping, Sequence
from typing import (
    TYPE_CHECKING,
    ClassVar,
    NamedTuple,
    Protocol,
    TypeAlias,
)

import numpy as np

from sartorius_cassava_datasets.errors import UsageError
from sartorius_cassava_datasets.geometry.placement import Size, Window
from sartorius_cassava_datasets.tasks.protocols.storing import Batch, Moved
from sartorius_cassava_datasets.tasks.task import Example, Task

if TYPE_CHECKING:
    import tensorflow as tf

    from sartorius_cassava_datasets.geometry.tensors import Orientation

Arrays: TypeAlias = dict[str, np.ndarray | np.generic]
"""One example's NumPy values by their keys in a batch."""


class BatchOptions(Protocol):
    """What a task may read of the user's `Preprocess`."""

    @property
    def max_instances(self) -> int | None: ...

    @property
    def drop_extra_instances(self) -> bool: ...

    @property
    def box_mask_size(self) -> int: ...

    @property
    def box_format(self) -> str: ...

    @property
    def min_box_visibility(self) -> float: ...

    @property
    def mosaic(self) -> float: ...


class RecordView(Protocol):
    """A record on its way into a batch, and where its image went.

    Where the features that a task reads have fixed shapes, it may be a whole batch of records.
    So count axes from the end.
    """

    record: Batch
    one_hot: bool
    size: Size
    """That of the images in the batch."""

    @property
    def options(self) -> BatchOptions: ...

    @property
    def frame(self) -> tf.Tensor:
        """The size that the record's runs count pixels in: the original's, or the tile's."""

    @property
    def resized(self) -> tf.Tensor:
        """The image was resized to this, cropped or padded to `size`, and then oriented."""

    @property
    def corner(self) -> tf.Tensor:
        """Where it was cropped."""

    @property
    def orientation(self) -> Orientation:
        """The flips and the swap of axes."""

    @property
    def mirrored(self) -> tf.Tensor:
        """Whether the image shows as in a mirror, so that left and right have changed places."""

    def mask(self, name: str) -> tf.Tensor:
        """A stored mask, decoded and taken through the image's geometry. Void pixels are 0."""

    def points(self, fractions: tf.Tensor) -> tf.Tensor:
        """Takes (points, 2) of (y, x) from fractions of the record's image to the batch's pixels.

        The first pixel's centre is (0.5, 0.5). A crop may leave a point outside the image.
        """

    def valid_pixels(self) -> tf.Tensor:
        """Uint8 (height, width, 1), with 0 at padding, masks' void pixels and missing values."""


class Batched(Task):
    """Goes into the batches of `train_dataset` and `eval_dataset`. See `Loaded` for the loaders."""

    PADDING: ClassVar[Mapping[str, int]] = {}
    """The batch keys whose padding is not 0."""

    @property
    def targets(self) -> tuple[str, ...]:
        """The names that `Preprocess(targets=)` may ask of it."""
        return (self.feature,)

    @property
    def default_targets(self) -> tuple[str, ...]:
        return self.targets

    @property
    def has_gaps(self) -> bool:
        """Whether an image with truth may lack some of its numbers (NaN), or this label (-1)."""
        return False

    def batch_features(self, targets: Collection[str]) -> set[str]:
        """The features that `batch` needs parsed."""
        return {self.feature}

    @abc.abstractmethod
    def batch(self, view: RecordView, targets: Collection[str]) -> Batch:
        """One example's part of a batch, with static shapes."""

    def supervised(self, batch: Batch, target: str) -> tf.Tensor | Batch:
        """What `as_supervised` yields beside the images."""
        return batch[target]


class TransformedBoxes(NamedTuple):
    """What the user's `transform` has made of `Loaded.boxes_to_transform`."""

    rows: np.ndarray
    """The places, among the boxes that it was given, of those that are left."""
    boxes: np.ndarray
    """Top, left, bottom and right, in the batch's pixels."""
    size: Size
    """That of the transformed image."""


class ArrayView(Protocol):
    """`RecordView` for the loader: always of one record, whose values are NumPy's.

    The values may lie in a cache, so do not change them in place.
    """

    record: Example
    one_hot: bool
    size: Size
    transformed_boxes: TransformedBoxes | None
    """None without a `transform`."""

    @property
    def options(self) -> BatchOptions: ...

    @property
    def frame(self) -> Size:
        """The size that the record's runs count pixels in: the original's, or the tile's."""

    @property
    def shown(self) -> Window:
        """The pixels of `frame` that the crop touches."""

    @property
    def mirrored(self) -> bool:
        """Whether the image shows as in a mirror, so that left and right have changed places."""

    def mask(self, name: str) -> np.ndarray:
        """A stored mask, taken through the image's geometry and `transform`. Void pixels are 0."""

    def points(self, fractions: np.ndarray) -> np.ndarray:
        """As `RecordView.points`."""

    def valid_pixels(self) -> np.ndarray:
        """As `RecordView.valid_pixels`, and through `transform`."""

    def boxes(self, boxes: np.ndarray) -> np.ndarray:
        """Takes (n, 4) of top, left, bottom and right from `frame` to the batch's pixels."""

    def orient(self, planes: np.ndarray) -> np.ndarray:
        """Flips and turns the last two axes as the image was."""

    def origins(self, y: np.ndarray, x: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Beside `transformed_boxes`: where these pixels of the batch lie in `frame`, or -1."""


class Loaded(Batched):
    """Also goes into the NumPy batches of `train_loader` and `eval_loader`."""

    @abc.abstractmethod
    def load(self, view: ArrayView, targets: Collection[str]) -> Arrays:
        """`batch` in NumPy. A batch holds uint16 and int64 as int32, and float64 as float32."""

    def boxes_to_transform(self, view: ArrayView, targets: Collection[str]) -> np.ndarray | None:
        """The boxes, from `view.boxes`, that the user's `transform` is to move before `load`."""
        return None


class Boxed(Moved, Loaded):
    """Has a target with a padded row for each object, in `boxes` and `box_labels`.

    A transform moves those boxes, and `extra=` may supply them from a dataset with other classes.
    """

    OBJECT_TARGET: ClassVar[str]
    """The name of that target."""

    @property
    @abc.abstractmethod
    def most_objects(self) -> int:
        """In any one image of the dataset."""

    @property
    def objects_have_classes(self) -> bool:
        """If not, each takes its image's."""
        return True

    def with_classes(self, example: Example, numbers: np.ndarray) -> Example:
        """Its stored features, with `numbers[n]` in place of each object's class `n`."""
        objects = example[self.feature]
        return {self.feature: objects | {"label": numbers[objects["label"]]}}


class MosaicPiece(NamedTuple):
    """One of the images of a mosaic."""

    view: ArrayView
    window: Window
    """The part of the view that is shown."""
    corner: Size
    """Where in the mosaic that part's top left corner lies."""


class Detected(Boxed):
    """Has boxes and no mask, so that a mosaic can join several images' truth."""

    @property
    def has_void(self) -> bool:
        """Whether some boxes are neither truth nor error. It then gives its own `valid_pixels`."""
        return False

    @abc.abstractmethod
    def count(self, example: Example) -> int:
        """How many true boxes its feature holds."""

    @abc.abstractmethod
    def join(self, pieces: Sequence[MosaicPiece], size: Size) -> Example:
        """The features that `load` reads, for a mosaic of this size as a record of its own."""


class Weighted(Batched):
    """Evens out its own values under `Preprocess(balance="weights")`."""

    @abc.abstractmethod
    def even_weight(self, record: Batch) -> tf.Tensor:
        """A record's weight. Its mean over the labelled images is 1."""

    def loaded_weight(self, example: Example) -> float:
        """`even_weight` in NumPy, for the loader."""
        raise UsageError(
            f"The task {self.NAME!r} has no `loaded_weight`, so a loader cannot balance it."
        )
