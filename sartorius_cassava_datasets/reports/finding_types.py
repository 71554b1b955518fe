"""The shape of the report's findings, which `scd report --json` prints as they are."""

from __future__ import annotations

from collections.abc import Mapping
from typing import NotRequired, TypedDict

_WithClass = TypedDict("_WithClass", {"class": str | None})


class ImageEntry(_WithClass):
    """An image, as every finding names it."""

    image_id: str
    index: int
    split: str
    targets: NotRequired[str]
    """Its targets in words, where it has others than a class and masks."""


class SuspectEntry(ImageEntry):
    """An image with the fields of one `Suspect` annotation."""

    kind: str
    detail: str
    instance: int | None
    severity: float


class VerdictEntry(ImageEntry):
    """An image with its truth and its prediction in words."""

    truth: str
    predicted: str
    error: float
    label: NotRequired[object]
    """The label suggested in place of a doubtful `stored_label`."""
    stored_label: NotRequired[object]


class ImageSet(TypedDict):
    """Images that belong together, and why."""

    group: NotRequired[int]
    """Only of a group of the folds."""
    images: list[ImageEntry]
    reasons: list[str]
    matches: list[dict[str, object]]
    spans_folds: NotRequired[bool]
    """Only of a set from the wide search, as is `conflicting`."""
    conflicting: NotRequired[bool]


class Relations(TypedDict):
    """The groups, and the sets of matching images that need a look."""

    groups: list[ImageSet]
    separated_groups: list[ImageSet]
    conflicting_labels: list[ImageSet]
    test_matches: list[ImageSet]


class SplitEntry(TypedDict):
    """The number of a split's images, in all and by class."""

    images: int
    classes: dict[str, int]


class SizeEntry(TypedDict):
    """The number of images with one original size."""

    height: int
    width: int
    images: int


class ChannelEntry(TypedDict):
    """The stored values of one channel. They are None where it has no data at all."""

    name: str
    min: float | None
    mean: float | None
    max: float | None
    no_data: float
    """The share of its pixels."""


class PixelFindings(TypedDict):
    """The values in an even sample of the records."""

    dtype: str
    records: int
    channels: list[ChannelEntry]


class Distribution(TypedDict):
    """A summary of some values of a measure."""

    count: int
    min: float | None
    median: float | None
    max: float | None
    histogram: list[int]


class MeasureEntry(Distribution):
    """A measure over all images, and by class or by fold."""

    title: str
    bin_edges: list[float]
    classes: dict[str, Distribution]


class CheckEntry(TypedDict):
    """A check of annotations, and the number of its suspects."""

    rule: str
    found: int


class AnnotationFindings(TypedDict):
    """What a task's audit found."""

    measures: dict[str, MeasureEntry]
    checks: dict[str, CheckEntry]
    suspects: list[SuspectEntry]


class ClassEntry(TypedDict):
    """How well one class is predicted."""

    true: int
    predicted: int
    found: int
    precision: float | None
    recall: float | None
    f1: float


class ConfusionEntry(TypedDict):
    """A cell of the confusion matrix."""

    truth: str
    predicted: str
    images: int


class MistakeEntry(CheckEntry):
    """One kind of error in the predictions, and the number of images that have it."""

    images: int


class PredictionFindings(TypedDict):
    """The score of some predictions, their mistakes, and the labels that they put in doubt.

    It has every field of a `Score`. Only those of the headline are declared here.
    """

    metric: str
    split: str
    score: float
    counted: str
    """What `classes` counts, such as "images"."""
    classes: dict[str, ClassEntry]
    confusion: list[ConfusionEntry]
    mistakes: dict[str, MistakeEntry]
    """Empty where the task tells no kinds of error apart."""
    worst: list[VerdictEntry]
    doubtful_labels: list[VerdictEntry]


class ReportFindings(Relations, AnnotationFindings):
    """All that the report says."""

    dataset: str
    title: str
    fingerprint: str
    folds_fingerprint: str
    settings: Mapping[str, object]
    validation_split: str | None
    classes: dict[str, str]
    """The title of each class, by its name."""
    splits: dict[str, SplitEntry]
    sizes: list[SizeEntry]
    wide_matches: list[ImageSet] | None
    """None unless the report ran the wide search."""
    too_small_to_search: bool
    labels: dict[str, Mapping[str, int]]
    """The number of images, by label and then by fold."""
    skipped: list[Mapping[str, object]]
    excluded: list[str]
    pixels: NotRequired[PixelFindings]
    """Absent for ordinary 8-bit and 16-bit pictures."""
    predictions: NotRequired[PredictionFindings]
