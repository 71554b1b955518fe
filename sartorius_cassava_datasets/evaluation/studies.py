"""Studies: the images of a patient, a breast or a series, which share one truth and one score."""

from __future__ import annotations

import collections
import dataclasses
import functools
import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import ClassVar, Literal, TypeVar

import numpy as np
import tensorflow_datasets as tfds

from sartorius_cassava_datasets import checks
from sartorius_cassava_datasets.errors import DataError, UsageError
from sartorius_cassava_datasets.evaluation.scored_split import ScoredSplit, some_of
from sartorius_cassava_datasets.graphs import join_groups
from sartorius_cassava_datasets.io.table_labels import group_key
from sartorius_cassava_datasets.io.table_values import name_key, quoted
from sartorius_cassava_datasets.store.configs import fold_of
from sartorius_cassava_datasets.store.manifest import ExampleRow
from sartorius_cassava_datasets.wording import listed

Per = str | Sequence[str] | Literal[False] | None
"""The columns that name a study. None for those given to `create`, and False for no studies."""
Result = TypeVar("Result")

_REDUCERS: Mapping[str, Callable[..., np.ndarray]] = {
    "mean": np.mean,
    "max": np.max,
    "min": np.min,
    "median": np.median,
}
_WORD = re.compile(r"[^\W\d_]+|[0-9]+")
_ZERO_FRACTION = re.compile(r"(?<=[0-9])\.0(?![0-9.])")


@dataclasses.dataclass(frozen=True, eq=False, kw_only=True)
class StudySplit(ScoredSplit):
    """A split whose `images` are studies: the row of a study's first image, under its own id."""

    UNIT: ClassVar[str] = "study"
    UNITS: ClassVar[str] = "studies"

    by_image: ScoredSplit
    reduce: str
    members: Mapping[ExampleRow, Sequence[ExampleRow]]
    """Each study's images."""
    by_cells: Mapping[tuple[str, ...], ExampleRow]
    """Each study, by the `group_key` of its cells."""

    @property
    def id_column(self) -> str:
        return "_".join(self.per)

    @property
    def columns(self) -> Sequence[str]:
        return [self.id_column, *self.by_image.columns[1:]]

    @functools.cached_property
    def study_of(self) -> dict[ExampleRow, ExampleRow]:
        return {image: study for study, images in self.members.items() for image in images}

    @functools.cached_property
    def image_counts(self) -> np.ndarray:
        return np.array([len(self.members[study]) for study in self.images])

    def check_truth(self) -> None:
        """Also refuses studies whose images disagree."""
        self.by_image.check_truth()
        split = []
        for study, (first, *others) in self.members.items():
            truth = self.truth(first) if others else None
            for other in others:
                if not self.scorer.agree(truth, self.truth(other)):
                    ids = some_of([first.image_id, other.image_id])
                    split.append(f"{quoted(study.image_id)} ({ids})")
                    break
        if split:
            raise DataError(
                f"By {listed(self.per)}, the images of these studies differ in their truth: "
                f"{listed(split, most=3)}. Add the column that tells them apart to --per (per=), "
                "or correct the table and create the dataset again."
            )

    def knows(self, text: str) -> bool:
        return bool(self._candidates(text))

    def find(self, key: int | str) -> ExampleRow:
        studies = self._candidates(str(key))
        if len(studies) > 1:
            names = listed([quoted(study.image_id) for study in studies], "or")
            raise ValueError(f"the study {quoted(str(key))} may be {names}")
        if not studies:
            raise ValueError(
                f"the split {self.split!r} has no study {quoted(str(key))}; by "
                f"{listed(self.per)}, its first is {quoted(self.images[0].image_id)}"
            )
        return studies[0]

    def _candidates(self, text: str) -> list[ExampleRow]:
        if text in self._by_key:
            return [self._by_key[text]]
        return self._by_words.get(_words(text), [])

    @functools.cached_property
    def _by_words(self) -> Mapping[tuple[str, ...], list[ExampleRow]]:
        studies = collections.defaultdict(list)
        for study in self.images:
            studies[_words(study.image_id)].append(study)
        return studies

    def id_of(self, cells: Sequence[object]) -> str:
        """The id of the study with these cells, however they are spelt."""
        texts = list(map(_text, cells))
        study = self.by_cells.get(tuple(map(group_key, texts)))
        return study.image_id if study else "_".join(texts)

    def are_named_by(self, ids: Collection[str], column: str = "") -> bool:
        """Whether these distinct ids are studies' and not images'. Numbers may be either."""
        some = list(ids)[:: len(ids) // 200 + 1]
        of_studies, of_images = sum(map(self.knows, some)), sum(map(self.by_image.knows, some))
        if not of_studies or not of_images:
            return of_studies > 0
        if name_key(column) == name_key(self.id_column):
            return True
        if name_key(column) in map(name_key, ("image_id", self.by_image.id_column)):
            return False
        if of_studies != of_images:
            return of_studies > of_images
        return abs(len(ids) - len(self.images)) < abs(len(ids) - len(self.by_image.images))

    def pooling(
        self, use: Callable[[ExampleRow, object], Result], results: dict[ExampleRow, Result]
    ) -> Callable[[ExampleRow, object], None]:
        """What takes images' answers, and puts `use` of a study's in `results` once it is whole."""
        waiting: dict[ExampleRow, dict[ExampleRow, object]] = collections.defaultdict(dict)
        reduce = functools.partial(_REDUCERS[self.reduce], axis=0)

        def take(image: ExampleRow, answer: object) -> None:
            study = self.study_of[image]
            waiting[study][image] = answer
            if len(waiting[study]) == len(self.members[study]):
                given = waiting.pop(study)
                # In the split's order, so that the order of the predictions changes no digit.
                answers = [given[member] for member in self.members[study]]
                pooled = self.scorer.pool(answers, reduce, self.thresholds(study))
                results[study] = use(study, pooled)

        return take


def by_study(scored: ScoredSplit, per: Per, reduce: str, sought: str = "") -> ScoredSplit:
    """The split's studies, or the split itself where there are none.

    `sought` may name the one of two classes whose probability is pooled.
    """
    checks.one_of("reduce", reduce, _REDUCERS)
    if per is None:
        per = scored.schema.traits.per if scored.scorer.POOLS else False
    if per is not False and not isinstance(per, Iterable):
        raise UsageError(f"per must be a column's name, a list of them or False, not {per!r}.")
    if per is False or not (names := per.split(",") if isinstance(per, str) else list(per)):
        if reduce != "mean":
            raise UsageError("reduce pools the images of a study. Name its columns with per=.")
        return scored
    if not scored.scorer.POOLS:
        raise UsageError("per is for labels and values, which a study's images can share.")
    features = _features_named(names, scored)
    members: dict[tuple[str, ...], list[ExampleRow]] = collections.defaultdict(list)
    ids: dict[tuple[str, ...], str] = {}
    for image in scored.images:
        cells = _cells(scored, image, features)
        key = tuple(map(group_key, cells))
        if not all(key):
            raise _in_no_study(scored, image, features[key.index("")])
        members[key].append(image)
        ids.setdefault(key, "_".join(cells))
    _refuse_crossing(scored, features, members, ids)
    name, count = collections.Counter(ids.values()).most_common(1)[0]
    if count > 1:
        raise DataError(
            f"By {listed(features)}, two studies would have the id {quoted(name)}. Give per= one "
            "column that holds each study's id."
        )
    groups = _groups(list(members.values()))
    studies = {
        key: images[0]._replace(image_id=ids[key], group=group)
        for (key, images), group in zip(members.items(), groups, strict=True)
    }
    return StudySplit(
        scored.schema,
        scored.split,
        list(studies.values()),
        scored.threshold,
        scored.prepared,
        dataclasses.replace(scored.settings, sought=sought),
        scored.read_unbuilt,
        per=features,
        by_image=scored,
        reduce=reduce,
        members={studies[key]: images for key, images in members.items()},
        by_cells=studies,
    )


def class_in_metric(metric: object) -> str:
    """What may name a class, as melanoma does in "pf1:melanoma" and in "pauc:0.88:melanoma"."""
    return metric.rpartition(":")[2].strip() if isinstance(metric, str) and ":" in metric else ""


def _features_named(names: Sequence[str], scored: ScoredSplit) -> tuple[str, ...]:
    """The features that hold these columns."""
    schema = scored.schema
    kept = [
        name
        for name, feature in schema.features.items()
        if feature.shape == () and name not in scored.target.owned
    ]
    by_key = {name_key(name): name for name in kept}
    features = []
    for name in map(str, names):
        if name not in kept and name_key(name) not in by_key:
            raise UsageError(
                f"per names {quoted(name)}, and the dataset stores only "
                f"{listed(list(map(quoted, kept)), most=20)}. Choose among those, or create it "
                f"again with --per, which stores the columns."
            )
        features.append(name if name in kept else by_key[name_key(name)])
    return tuple(dict.fromkeys(features))


def _cells(scored: ScoredSplit, image: ExampleRow, features: Sequence[str]) -> list[str]:
    stored = scored.read(image.index, features)
    cells = []
    for name in features:
        value, feature = stored[name], scored.schema.features[name]
        if isinstance(feature, tfds.features.ClassLabel):
            value = feature.names[value] if value >= 0 else ""
        cells.append(_text(value))
    return cells


def _text(value: object) -> str:
    if isinstance(value, bytes):
        return value.decode(errors="replace").strip()
    if isinstance(value, float | np.floating) and float(value).is_integer():
        return str(int(value))
    return str(value).strip()


def _words(study_id: str) -> tuple[str, ...]:
    """What the spellings of an id share: "P-007_L", "p-7-l" and "P7L"; "7_L" and "7.0_L"."""
    words = _WORD.findall(_ZERO_FRACTION.sub("", study_id.casefold()))
    return tuple(word.lstrip("0") for word in words)


def _in_no_study(scored: ScoredSplit, image: ExampleRow, feature: str) -> DataError:
    remedy = "Fill its cell and create the dataset again"
    if scored.prepared is None:
        remedy = "Put its row in the download's test table, as `create` read it (--test-table)"
    elif fold_of(image.split) < 0 and feature in scored.schema.traits.train_only:
        remedy = "Create the dataset again with the test images' rows as --test-table"
    return DataError(
        f"The image {quoted(image.image_id)} of {image.split} has no {feature}, and so is in no "
        f"study. {remedy}, or go by image with per=False (--by-image)."
    )


def _refuse_crossing(
    scored: ScoredSplit,
    features: Sequence[str],
    members: Mapping[tuple[str, ...], Sequence[ExampleRow]],
    ids: Mapping[tuple[str, ...], str],
) -> None:
    """A study in two folds would be scored by a model that was trained on it."""
    folds = {
        key: {image.split: image for image in images if fold_of(image.split) >= 0}
        for key, images in members.items()
    }
    stored = set(scored.schema.traits.per)
    is_kept_whole = bool(stored) and stored <= set(features)
    if scored.prepared and not is_kept_whole and any(folds.values()):
        inside = set(scored.images)
        for image in scored.prepared.examples:
            if fold_of(image.split) >= 0 and image not in inside:
                key = tuple(map(group_key, _cells(scored, image, features)))
                folds.get(key, {}).setdefault(image.split, image)
    crossing = [key for key, images in folds.items() if len(images) > 1]
    if crossing:
        places = [f"{quoted(i.image_id)} in {fold}" for fold, i in folds[crossing[0]].items()]
        raise DataError(
            f"By {listed(features)}, {len(crossing):,} of the {len(folds):,} studies lie in "
            f"several folds, so a model has been trained on what it is scored on: "
            f"{quoted(ids[crossing[0]])} has {listed(places)}. Create the dataset again with "
            f"--per {','.join(features)}, which keeps a study in one fold, and train again."
        )


def _groups(studies: Sequence[Sequence[ExampleRow]]) -> list[int]:
    """Each study's group. One that has images in several groups joins them."""
    groups = sorted({image.group for images in studies for image in images})
    places = {group: place for place, group in enumerate(groups)}
    links = (
        (places[first.group], places[image.group])
        for first, *others in studies
        for image in others
        if image.group != first.group
    )
    joined = join_groups(len(groups), links)
    return [groups[joined[places[images[0].group]]] for images in studies]
