"""What a task can do. It derives from the protocols that it needs, and commands ask for those.

They are abstract classes, so that most members have a default, and a forgotten method is an error
as soon as the dataset is declared. Only methods that take tensors may import TensorFlow.
"""

from __future__ import annotations

import abc
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import (
    TYPE_CHECKING,
    ClassVar,
    Generic,
    Literal,
    NamedTuple,
    Protocol,
    TypeAlias,
    TypeVar,
)

import numpy as np

from sartorius_cassava_datasets.errors import UsageError
from sartorius_cassava_datasets.geometry.placement import Size, Window
from sartorius_cassava_datasets.io import rle
from sartorius_cassava_datasets.io.tables import Table
from sartorius_cassava_datasets.tasks.auditing import Audit, FoldTally, PredictionCheck
from sartorius_cassava_datasets.tasks.scoring import Scorer
from sartorius_cassava_datasets.tasks.submitting import SampleSubmission, SubmissionLayout, Wishes
from sartorius_cassava_datasets.tasks.task import Example, Features, Summary, Task

if TYPE_CHECKING:
    import tensorflow as tf

    from sartorius_cassava_datasets.geometry.tensors import Orientation

Batch: TypeAlias = "dict[str, tf.Tensor]"
"""Tensors by their keys in a batch: of one example, or of a whole batch."""
Arrays: TypeAlias = dict[str, np.ndarray | np.generic]
"""One example's NumPy values by their keys in a batch."""
Stratum = float | tuple[int, ...]
"""What the folds balance: a class's number, an amount, or the numbers of several classes."""
Cell = str | int | float
Facts = TypeVar("Facts")


# Storing


class Stored(Task, Generic[Facts]):
    """Checks and completes what generators yield. Without it, values are stored as they come."""

    BALANCE: ClassVar[Literal["class", "labels", "quantile", "area"]] = "class"
    """How the folds balance what `stratum` gives."""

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


# Moving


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


# Batching


class BatchOptions(Protocol):
    """What a task may read of the user's `Preprocess`."""

    @property
    def max_instances(self) -> int | None: ...

    @property
    def drop_extra_instances(self) -> bool: ...

    @property
    def box_mask_size(self) -> int: ...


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


# Scoring and submitting


class Scored(Task):
    """Has metrics, for `score` and `compare`."""

    @abc.abstractmethod
    def scorer(self) -> Scorer:
        """How its predictions are read and scored."""


class Submitted(Scored):
    """Fills a submission, for `write_submission`."""

    @abc.abstractmethod
    def submission_layout(
        self, sample: SampleSubmission, wishes: Wishes
    ) -> SubmissionLayout | None:
        """How an answer fills the sample's columns; None if it cannot."""

    def default_columns(self, wishes: Wishes) -> Sequence[str]:
        """The header where there is no sample to follow."""
        return wishes.own_columns

    def adapt_sample(self, sample: SampleSubmission, wishes: Wishes) -> SampleSubmission:
        """The sample as `submission_layout` is to see it."""
        return sample


class Relabelled(Batched, Scored):
    """Has a value of fixed shape, which `labels=` may replace and `extra=` may supply."""

    @abc.abstractmethod
    def label_parser(self, table: Table, column: str) -> Callable[[str], float | np.ndarray]:
        """What reads a cell of this column as the feature's value."""


class Mixed(Masked, Batched, Scored):
    """Has masks or objects that `extra=` may supply from a dataset with other classes."""

    OBJECT_TARGET: ClassVar[str] = ""
    """The target, if any, whose batches have a row for each object."""
    OBJECT_CLASSES_KEY: ClassVar[str] = ""
    """The batch key of those objects' classes."""

    @property
    def most_objects(self) -> int:
        """In any one image of the dataset."""
        return 0

    @property
    def mask_class_count(self) -> int:
        """How many classes its masks in a batch tell apart."""
        return 1

    @property
    def objects_have_classes(self) -> bool:
        return False

    def channels_from(
        self, other: Mixed, renumber: Callable[[], Sequence[int]]
    ) -> np.ndarray | None:
        """Bool (the other's channels, its own): which goes into which. None for no change.

        `renumber` gives its own number for each of the other's classes.
        """
        if self.mask_class_count > 1 or other.mask_class_count > 1:
            raise ValueError("its masks have other classes")
        return None


# Drawing and auditing


class Drawn(Task):
    """Shows in the pictures of `scd show`, as words or as an overlay."""

    OVERLAY_NOUN: ClassVar[str] = "classes"
    """What the ids of an overlay count."""

    @property
    def drawn_features(self) -> tuple[str, ...]:
        """What `caption` and `overlay` read. The first gives the overlay its title."""
        return (self.feature,)

    def caption(self, example: Example) -> str:
        """Its value in words, for below a picture."""
        return ""

    def overlay(self, example: Example) -> np.ndarray | None:
        """(height, width) ids to lay over `example["image"]`, with 0 for nothing."""
        return None


class Audited(Task):
    """Has annotations that `scd report` measures and checks."""

    @abc.abstractmethod
    def audit(self) -> Audit: ...


class Tallied(Task):
    """Has a value whose spread over the folds `scd report` shows."""

    @abc.abstractmethod
    def tally(self, by_fold: Mapping[str, Sequence[np.ndarray]]) -> FoldTally:
        """Takes its feature's values in each fold."""


class Reviewed(Scored):
    """Tells `scd report --predictions` how wrong a prediction is, and when to doubt the truth."""

    @abc.abstractmethod
    def prediction_check(self) -> PredictionCheck: ...


# Exporting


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
