"""What a kind of target provides. A new kind is one subclass, listed in `schema.KINDS`."""

from __future__ import annotations

import abc
import dataclasses
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any, ClassVar, Literal, Protocol

import numpy as np

from sartorius_cassava_datasets.geometry.placement import Size, Window
from sartorius_cassava_datasets.io import rle
from sartorius_cassava_datasets.tasks.auditing import Audit
from sartorius_cassava_datasets.tasks.scorers.scorer import Scorer

Example = dict[str, Any]
ReadTruths = Callable[[Sequence[str]], Iterable[Example]]
"""From some features' names to their values in each of a prepared dataset's images with truth."""

ORIGINAL = "original/"
"""Before a mask's name: the key under which that mask is read at its original size."""


@dataclasses.dataclass(frozen=True)
class Traits:
    """What a dataset says of itself beyond its features. It is plain data, kept in the manifest."""

    title: str = ""
    credit: str = ""
    terms: str = ""
    group: str | None = None
    stratify: str | None = None
    classes: Sequence[str] = ()
    """The names of a target's channels or numbers, where its feature holds none."""
    class_titles: Sequence[str] = ()
    classes_numbered: bool = False
    """Whether the source's tables give a class by its number, and not by its name."""
    classes_ordered: bool = True
    """False where the classes' order is only the alphabet's, and so says nothing of grades."""
    void: int | None = None
    """The value of a class map's pixels that are neither truth nor error."""
    id_column: str | None = None
    """The column by which the source's tables name an image."""
    separator: str = " "
    """What the source's tables put between several labels in a cell."""
    empty_mask: str = ""
    """What the source's tables write for a mask without runs."""
    object_name: str = "instance"
    run_order: str = "columns"
    submission_columns: Sequence[str] = ()
    disjoint_submissions: bool = False
    """Whether a submission's objects may not overlap, even though true ones do."""
    augmentation: Mapping[str, Any] = dataclasses.field(default_factory=dict)

    @property
    def order(self) -> rle.Order:
        return "C" if self.run_order == "rows" else "F"


class RecordView(Protocol):
    """One record on its way into a batch, and where its image went. The values are tensors."""

    record: Example
    options: Any
    """The user's `Preprocess`."""
    one_hot: bool
    size: Size

    @property
    def orientation(self) -> Any:
        """The flips and the swap of axes."""

    @property
    def frame(self) -> Any:
        """The size that the record's runs count pixels in: the original's, or the tile's."""

    @property
    def resized(self) -> Any:
        """The image was resized to this, cropped or padded to `size`, and then oriented."""

    @property
    def corner(self) -> Any:
        """Where it was cropped."""

    def mask(self, name: str) -> Any:
        """A stored mask, decoded and taken through the image's geometry. Void pixels are 0."""


@dataclasses.dataclass(frozen=True)
class Task(abc.ABC):
    """One target of one dataset. Its methods refuse a value with a ValueError that holds a clause.

    Only `batch`, `void_tensor` and `even_weight` may import TensorFlow. Where the features that
    they read have a fixed shape, they may be given a whole batch in place of one record.
    """

    NAME: ClassVar[str]
    SPATIAL: ClassVar[bool] = False
    """Whether it follows the image's geometry, and so cannot be mixed with another image's."""
    BALANCE: ClassVar[Literal["class", "labels", "quantile", "area"]]
    """How the folds balance what `stratum` gives."""
    PADDING: ClassVar[Mapping[str, int]] = {}
    """The batch keys whose padding is not 0."""
    WEIGHS: ClassVar[bool] = False
    """Whether it has an `even_weight`."""

    feature: str
    features: Mapping[str, Any] = dataclasses.field(repr=False)
    traits: Traits = dataclasses.field(repr=False)
    summary: Mapping[str, Any] = dataclasses.field(default_factory=dict, repr=False)
    """What `summarise` gave when the dataset was built."""
    read_truths: ReadTruths | None = dataclasses.field(default=None, repr=False, compare=False)
    """For what the summary of an older folder lacks."""

    @classmethod
    @abc.abstractmethod
    def find(
        cls, features: Mapping[str, Any], masks: Sequence[str], named: Sequence[str]
    ) -> list[str]:
        """The features of this kind. `named` has the supervised target, then `STRATIFY`."""

    def names_of(self, count: int) -> tuple[str, ...]:
        """The names of `count` classes: the builder's, or else their numbers."""
        classes = self.traits.classes
        return tuple(classes if len(classes) == count else map(str, range(count)))

    # Storing

    @property
    def owned(self) -> tuple[str, ...]:
        """The features that hold it. An example may leave out any that `complete` derives."""
        return (self.feature,)

    def added_features(self) -> dict[str, Any]:
        """Features that it stores whether or not the builder declares them."""
        return {}

    def has_truth(self, example: Example) -> bool:
        return any(example.get(name) is not None for name in self.owned)

    def normalise(self, example: Example) -> Example:
        """Its light values in their stored form, blank ones for an image without truth."""
        return {}

    def complete(self, example: Example, size: Size) -> Example:
        """Its other values, such as masks drawn from runs. Files have been loaded by now."""
        return {}

    @property
    def keeps_original(self) -> bool:
        """Whether a resized record must also hold this mask at its original size."""
        return False

    @property
    def cut_features(self) -> tuple[str, ...]:
        """The features, beside masks, that a tile holds in its own coordinates."""
        return ()

    def cut(
        self, example: Example, scaled: Size, windows: Sequence[Window], side: int
    ) -> Iterator[Example]:
        """The values of `cut_features` in each tile of the image scaled to `scaled`."""
        return iter([{}] * len(windows))

    @abc.abstractmethod
    def stratum(self, example: Example, size: Size) -> Any:
        """What the folds balance."""

    def facts(self, example: Example) -> Any:
        """What `summarise` needs to know of one complete example that has truth."""
        return None

    def summarise(self, facts: Sequence[Any]) -> dict[str, Any]:
        """What readers must know before they read a record. It goes into the manifest."""
        return {}

    # Void: pixels that are neither truth nor error

    @property
    def has_void(self) -> bool:
        """Whether `drawn_feature` may have such pixels."""
        return False

    @property
    def void_features(self) -> tuple[str, ...]:
        """The features that `void_pixels` and `void_tensor` read."""
        return (self.drawn_feature,)

    def void_pixels(self, example: Example) -> np.ndarray:
        """Bool (height, width, 1), at the size of the example's `drawn_feature`."""
        return np.zeros((*example[self.drawn_feature].shape[:2], 1), bool)

    def void_tensor(self, record: Example) -> Any:
        """`void_pixels` in TensorFlow's ops, for a kind that `has_void`."""
        raise NotImplementedError

    def without_void(self, example: Example) -> np.ndarray:
        """The example's `drawn_feature`, with 0 at its void pixels."""
        pixels = example[self.drawn_feature]
        return pixels * ~self.void_pixels(example) if self.has_void else pixels

    # Batching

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
    def batch(self, view: RecordView, targets: Collection[str]) -> Example:
        """One example's part of a batch, with static shapes."""

    def supervised(self, batch: Example, target: str) -> Any:
        """What `as_supervised` yields beside the images."""
        return batch[target]

    def even_weight(self, record: Example) -> Any:
        """A record's weight under `balance="weights"`. Its mean over the labelled images is 1."""
        raise NotImplementedError

    # Comparing

    @property
    def truth_features(self) -> tuple[str, ...]:
        """The keys under which a record holds it at its original size."""
        return (self.feature,)

    def plain(self, value: Any) -> Any:
        """`feature`'s value as a cell of a table."""
        return value

    def identity(self, truth: Example) -> Any:
        """Equal for two truths that say the same, however their classes are numbered."""
        return self.plain(truth[self.feature])

    # Drawing

    @property
    def drawn_feature(self) -> str:
        return self.feature

    def caption(self, value: Any) -> str:
        """`drawn_feature`'s value in words, for below a picture."""
        return ""

    def overlay(self, value: Any) -> np.ndarray | None:
        """`drawn_feature`'s value as (height, width) ids, to lay over a picture."""
        return None

    @property
    def audit(self) -> Audit | None:
        """Its measures and checks for the report."""
        return None

    # Scoring and submitting

    @abc.abstractmethod
    def scorer(self) -> Scorer:
        """How its predictions are read, scored and written."""
