"""What predictions are held against: some images, their task, and the thresholds."""

from __future__ import annotations

import collections
import dataclasses
import functools
import os
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import ClassVar

import numpy as np

from sartorius_cassava_datasets import checks
from sartorius_cassava_datasets.errors import UsageError, warn
from sartorius_cassava_datasets.io.ids import IdMatcher, id_stem
from sartorius_cassava_datasets.io.paths import PathLike
from sartorius_cassava_datasets.io.table_values import quoted
from sartorius_cassava_datasets.pipeline import related_images
from sartorius_cassava_datasets.store.configs import TEST, fold_of
from sartorius_cassava_datasets.store.manifest import ExampleRow
from sartorius_cassava_datasets.store.prepared import Prepared
from sartorius_cassava_datasets.tasks.classes import Classes
from sartorius_cassava_datasets.tasks.protocols.evaluating import Scored
from sartorius_cassava_datasets.tasks.protocols.storing import Masked, Moved
from sartorius_cassava_datasets.tasks.schema import Schema
from sartorius_cassava_datasets.tasks.scoring import (
    ANY_CLASS,
    ListedImage,
    Output,
    ResultsFile,
    Scorer,
    ScoreSettings,
)
from sartorius_cassava_datasets.tasks.target_scoring import by_name
from sartorius_cassava_datasets.tasks.task import Example, Task
from sartorius_cassava_datasets.wording import counted, listed

Threshold = float | Sequence[float] | Mapping[str, float] | Mapping[int, float]
"""One for all classes, or one for each: in their order, or by their names or numbers."""


@dataclasses.dataclass(frozen=True, eq=False)
class ScoredSplit:
    """The images that predictions must cover, with their truth and the thresholds."""

    UNIT: ClassVar[str] = "image"
    UNITS: ClassVar[str] = "images"

    schema: Schema
    split: str
    images: Sequence[ExampleRow]
    threshold: Threshold | None = None
    prepared: Prepared | None = None
    """None for test images that come straight from a download."""
    settings: ScoreSettings = dataclasses.field(default_factory=ScoreSettings)
    read_unbuilt: Callable[[int, Collection[str]], Example] | None = None
    """Reads features of such test images."""
    per: tuple[str, ...] = ()
    """The columns that name a study, where its images are scored as one."""

    def __post_init__(self) -> None:
        if not self.images:
            raise UsageError(f"The split {self.split!r} has no images.")
        _ = self._thresholds  # A wrong one is refused before any prediction is made.

    @classmethod
    def of(
        cls,
        prepared: Prepared,
        split: str | None,
        threshold: Threshold | None,
        settings: ScoreSettings | None = None,
    ) -> ScoredSplit:
        """A split of a prepared dataset: by default validation, or else all the folds."""
        _ = prepared.target  # Refuses a dataset without one.
        assert prepared.schema is not None
        if split is None and "validation" not in prepared.splits:
            split, rows = (
                "out-of-fold",
                [row for row in prepared.examples if fold_of(row.split) >= 0],
            )
        else:
            split = "validation" if split is None else split
            rows = prepared.rows(split)
        images = sorted(set(rows), key=lambda image: image.index)
        return cls(prepared.schema, split, images, threshold, prepared, settings or ScoreSettings())

    @functools.cached_property
    def scorer(self) -> Scorer:
        settings = dataclasses.replace(self.settings, has_threshold=self.has_threshold)
        return Scored.require(self.target, "Scoring").scorer().using(settings)

    @property
    def target(self) -> Task:
        if self.schema.target is None:
            raise UsageError("The dataset has no target, so it has no metric and no submissions.")
        return self.schema.target

    @property
    def columns(self) -> Sequence[str]:
        """A submission's columns, where there is no sample to follow."""
        return self.schema.traits.submission_columns or self.scorer.COLUMNS

    @property
    def id_column(self) -> str:
        """The dataset's own name for a column of ids."""
        return self.schema.traits.id_column or self.columns[0]

    @functools.cached_property
    def image_counts(self) -> np.ndarray:
        """For how many images each of `images` stands."""
        return np.ones(len(self.images), np.int64)

    def check_truth(self) -> None:
        """Refuses images that cannot be scored, before any prediction is made."""
        if self.prepared is None or not all(map(self.prepared.has_truth, self.images)):
            raise UsageError(
                f"The split {self.split!r} has images without truth. Score a fold instead."
            )
        self.prepared.check_scorable()
        tests = [image for image in self.images if image.split == TEST]
        if related := related_images.in_groups_of_folds(self.prepared, tests):
            group = self.schema.traits.group
            warn(
                f"The folds have the {repr(group) if group else 'patient'} of "
                f"{counted(len(related), 'test image')}: {some_of([r.image_id for r in related])}. "
                "A model that trained on the folds may score too high on those. The folds' own "
                "scores have no such leak."
            )

    def truth(self, image: ExampleRow) -> object:
        """An image's truth as the scorer reads it, or None where it is not known."""
        if self.prepared is None or not self.prepared.has_truth(image):
            return None
        keys = self.prepared.target.truth_features
        stored = self.prepared.read(image.index, keys) if keys else {}
        is_new = self._folds_of_class[image.class_name] <= {image.split}
        facts = {"original_size": size_of(image), "class_name": image.class_name}
        if Masked.among(self.target.parts):
            stored["no_data"] = self.prepared.no_data(image.index)
        return self.scorer.truth({**stored, **facts, "is_new_class": is_new})

    @functools.cached_property
    def _folds_of_class(self) -> dict[str, set[str]]:
        folds = collections.defaultdict(set)
        for image in self.prepared.examples if self.prepared else ():
            if fold_of(image.split) >= 0:
                folds[image.class_name].add(image.split)
        return folds

    def read(self, index: int, keys: Collection[str]) -> Example:
        """Some of an image's features."""
        if self.prepared is not None:
            return self.prepared.read(index, keys)
        assert self.read_unbuilt is not None
        return self.read_unbuilt(index, keys)

    def listed(self, image: ExampleRow) -> ListedImage:
        read = functools.partial(self.read, image.index)
        has_truth = self.prepared is not None and self.prepared.has_truth(image)
        size = size_of(image)
        stored_size = size if self.prepared is None else self.prepared.stored_size(image)
        return ListedImage(image.image_id, image.index, size, stored_size, has_truth, read)

    def results_file(self, path: PathLike) -> ResultsFile | None:
        """What reads and writes this file, unless it is a table."""
        form = self.scorer.results_file()
        return form if form and os.fspath(path).lower().endswith(form.SUFFIX) else None

    def accept(self, output: Output, image: ExampleRow) -> object:
        """The answer from a model's output, or from the text of a submission's cell."""
        size, thresholds = size_of(image), self.thresholds(image)
        if isinstance(output, str):
            parts = [(ANY_CLASS, self.scorer.parse(output.strip(), size))]
            return self.scorer.join(parts, size, thresholds)
        return self.scorer.accept(self._in_class_order(output), size, thresholds)

    def _in_class_order(self, output: Output) -> Output:
        """A Series, such as a DataFrame's row, goes by its names where they are the classes'."""
        named, classes = by_name(output), self.scorer.classes
        if named is output or not isinstance(named, Mapping) or len(named) != len(classes):
            return output
        sets = classes.column_sets(list(named))
        return [named[name] for name in sets[0]] if sets else output

    @property
    def has_threshold(self) -> bool:
        """Whether the caller gave one."""
        return self.threshold is not None

    @property
    def has_other_threshold(self) -> bool:
        """Whether the caller gave one that is not the default."""
        default = self.scorer.DEFAULT_THRESHOLD
        return any((values != default).any() for values in self._thresholds.values())

    def thresholds(self, image: ExampleRow) -> np.ndarray:
        """An image's thresholds: one for each class of the target, or just one."""
        thresholds = self._thresholds.get("", self._thresholds.get(image.class_name))
        if thresholds is None:
            raise UsageError(
                f"The thresholds go by class, and that of {quoted(image.image_id)} is not known. "
                "Give one threshold."
            )
        return thresholds

    @functools.cached_property
    def _thresholds(self) -> dict[str, np.ndarray]:
        """By the name of an image's class, or under "" for all images."""
        of_target, label = self.scorer.classes, self.schema.label
        count, default = max(len(of_target), 1), self.scorer.DEFAULT_THRESHOLD
        if self.threshold is None:
            return {"": np.full(count, default)}
        if not isinstance(self.threshold, Mapping) and not np.ndim(self.threshold):
            return {"": np.full(count, checks.number("threshold", self.threshold, 1))}
        given = by_name(self.threshold)
        of_images = Classes()
        if label and isinstance(self.target, Moved):
            of_images = Classes(label.names, label.titles)
        if values := _threshold_per_class(given, of_target, default):
            return {"": np.array(values)}
        if values := _threshold_per_class(given, of_images, default):
            return {
                name: np.full(count, value)
                for name, value in zip(of_images.names, values, strict=True)
            }
        choices = [listed(classes.names) for classes in (of_target, of_images) if len(classes) > 1]
        raise UsageError(
            "threshold must be one number"
            + "".join(f", or a dict or a list with one for each of {names}" for names in choices)
            + f", not {given!r:.200}."
        )

    @functools.cached_property
    def _by_key(self) -> dict[int | str, ExampleRow]:
        return {key: image for image in self.images for key in (image.index, image.image_id)}

    @functools.cached_property
    def _indexes_are_ids(self) -> bool:
        """Whether the ids are the numbers that the indexes are, but of other images."""
        stems = [id_stem(image.image_id) for image in self.images]
        if not all(stem.isdecimal() for stem in stems):
            return False
        numbers, indexes = list(map(int, stems)), [image.index for image in self.images]
        return numbers != indexes and set(numbers) == set(indexes)

    @functools.cached_property
    def _elsewhere(self) -> tuple[IdMatcher, dict[str, str]]:
        """A matcher of all the dataset's ids, and where each image is, in words."""
        places = {}
        if self.prepared:
            places = {image.image_id: f"is in {image.split}" for image in self.prepared.examples}
            places |= dict.fromkeys(self.prepared.manifest.excluded, "was excluded from the build")
        return IdMatcher({*places, *(image.image_id for image in self.images)}), places

    def knows(self, text: str) -> bool:
        """Whether this is the id of an image of any split."""
        try:
            return bool(self._elsewhere[0].candidates(text))
        except ValueError:
            return False

    def find(self, key: int | str) -> ExampleRow:
        """The image with this `index` or `image_id`. A ValueError says why there is none."""
        if not isinstance(key, str) and self._indexes_are_ids:
            raise ValueError(
                f"{key} may be an image's id or an example's index, which are the same numbers "
                "here in another order; give each image_id as text, or in a column 'image_id'"
            )
        if key in self._by_key:
            return self._by_key[key]
        if not isinstance(key, str):
            hint = "; give an image_id as text" if self.knows(str(key)) else ""
            if key < 0:
                hint = "; leave out the rows of a batch whose `valid` is false"
            raise ValueError(f"the index {key} is not in the split {self.split!r}{hint}")
        # Among all the dataset's ids, since cat/0.png is not the test image 0.png.
        matcher, places = self._elsewhere
        candidates = matcher.candidates(key)
        here = [image_id for image_id in candidates if image_id in self._by_key]
        # A test image may share its file's name with training images in class folders.
        is_test = len(here) == 1 and self._by_key[here[0]].split == TEST
        image_id = here[0] if is_test else matcher.match(key)
        if image_id in self._by_key:
            return self._by_key[image_id]
        raise ValueError(
            f"the image {quoted(key)} {places[image_id]}, and not in the split {self.split!r}"
        )


def _threshold_per_class(given: object, classes: Classes, default: float) -> list[float] | None:
    """A threshold for each class, if that is what is given. A dict may leave some out."""
    if isinstance(given, Mapping):
        by_number = {classes.find(str(name)): value for name, value in given.items()}
    else:
        by_number = dict(enumerate(given if isinstance(given, Iterable) else []))
    if None in by_number or (not isinstance(given, Mapping) and len(by_number) != len(classes)):
        return None
    return [
        checks.number("threshold", by_number[number], 1) if number in by_number else default
        for number in range(len(classes))
    ]


def size_of(image: ExampleRow) -> tuple[int, int]:
    return image.height, image.width


def some_of(ids: Sequence[str]) -> str:
    """The first few of these ids, for a message."""
    return listed([quoted(image_id) for image_id in ids], most=5)
