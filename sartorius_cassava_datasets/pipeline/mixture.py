"""What a model trains on once there is extra data or a table of labels."""

from __future__ import annotations

import collections
import dataclasses
from collections.abc import Container, Mapping, Sequence
from typing import Any

import numpy as np

from sartorius_cassava_datasets import checks
from sartorius_cassava_datasets.builder.by_name import open_dataset
from sartorius_cassava_datasets.errors import DataError, UsageError
from sartorius_cassava_datasets.io.table_values import quoted
from sartorius_cassava_datasets.pipeline import leak_guard
from sartorius_cassava_datasets.pipeline.given_labels import GivenLabels, read_labels
from sartorius_cassava_datasets.pipeline.stored_columns import read_columns
from sartorius_cassava_datasets.store.manifest import ExampleRow
from sartorius_cassava_datasets.store.prepared import Prepared
from sartorius_cassava_datasets.tasks.protocols.batching import Batched
from sartorius_cassava_datasets.tasks.protocols.evaluating import Relabelled, Scored
from sartorius_cassava_datasets.tasks.protocols.storing import Classifying, Moved
from sartorius_cassava_datasets.tasks.schema import Schema
from sartorius_cassava_datasets.tasks.task import Task
from sartorius_cassava_datasets.wording import listed

PERIOD = 1000
"""Shares are exact over this many rows."""


@dataclasses.dataclass(frozen=True)
class Extra:
    """A dataset to mix in, where its share alone does not say enough."""

    share: float
    classes: Mapping[Any, Any] | None = None
    """From its classes to the main dataset's, by name or number. None leaves those images out.

    Beside several labels, it has such a dict under each one's name.
    """
    split: Any = None
    """By default `train` of a fold view, and else every image that has a target."""


@dataclasses.dataclass
class Part:
    """One dataset of a mixture."""

    prepared: Prepared
    schema: Schema
    split: Any
    rows: Sequence[ExampleRow]
    """One for each record of the split."""
    classes: Mapping[Any, Any]
    first: int
    """The number of images in the parts before it."""
    left_out: set[int] = dataclasses.field(default_factory=set)
    values: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)
    """For each of the main dataset's features that is replaced, a value for each `index`."""
    soft: dict[str, np.ndarray] = dataclasses.field(default_factory=dict)
    """For each label that is given as shares, a row of them for each `index`."""

    @property
    def positions(self) -> list[int]:
        return [at for at, row in enumerate(self.rows) if row.index not in self.left_out]

    def class_numbers(self, own: Sequence[str], main: Task) -> list[int]:
        """For each of its classes the main dataset's number; -1 for one that is left out."""
        wanted, numbers = Scored.require(main, "extra=").scorer().classes, []
        classes = self.classes
        if any(isinstance(to, Mapping) for to in classes.values()):
            classes = classes.get(main.feature, {})
        own_names, wanted_names = set(own), set(wanted.names)
        given = {str(key): to for key, to in classes.items() if str(key) in own_names}
        for key in (key for key in classes if str(key) not in own_names):
            if not (isinstance(key, int) and 0 <= key < len(own)):
                raise UsageError(f"{self.prepared.name} has no class {key!r}, only {listed(own)}.")
            given.setdefault(own[key], classes[key])
        for name in own:
            to = given.get(name, name)
            # A class that is named by a number says nothing of another dataset's numbering.
            unsafe = name not in given and name.isdigit() and name not in wanted_names
            number = -1 if to is None else None if unsafe else wanted.find(str(to))
            if number is None:
                example = f"{{{name!r}: {wanted.names[0]!r}, ...}}"
                if len(main.traits.targets) > 1:
                    example = f"{{{main.feature!r}: {example}}}"
                raise UsageError(
                    f"The class {quoted(str(to))} for {self.prepared.name} is not one of "
                    f"{listed(wanted.names)}. Map each of its classes, to None to leave it out: "
                    f"scd.Extra(share, classes={example})."
                )
            numbers.append(number)
        return numbers


@dataclasses.dataclass(frozen=True)
class Mixture:
    parts: Sequence[Part]
    """The main dataset first."""
    pattern: np.ndarray
    """The part that each row of a period comes from."""

    def taken(self, part: int, rows: int) -> int:
        """How many of the first `rows` rows come from this part."""
        periods, rest = divmod(rows, PERIOD)
        own = self.pattern == part
        return periods * int(own.sum()) + int(own[:rest].sum())

    @property
    def length(self) -> int:
        """The fewest rows that hold every record of every part."""
        lengths = []
        for number, part in enumerate(self.parts):
            places = np.flatnonzero(self.pattern == number)
            periods, rest = divmod(len(part.positions) - 1, len(places))
            lengths.append(periods * PERIOD + int(places[rest]) + 1)
        return max(lengths)

    def class_shares(self, label: Classifying) -> list[float]:
        """How many rows of a period each class has, on average."""
        shares = np.zeros(len(label.names))
        for number, part in enumerate(self.parts):
            classes = part.values[label.feature][[part.rows[at].index for at in part.positions]]
            counts = np.bincount(classes[classes >= 0], minlength=len(shares))
            shares += counts / len(classes) * self.taken(number, PERIOD)
        return shares.tolist()

    def index(self, part: Part, own_index: Any) -> Any:
        """Extra images count down from -2, one dataset after another; -1 is padding."""
        extra_before = part.first - len(self.parts[0].prepared.examples)
        return -2 - extra_before - own_index if part.first else own_index


def make_mixture(
    main: Prepared, split: Any, extra: Any, labels: Any, needed: Sequence[Task], data_dir: Any
) -> Mixture:
    """`needed` has the main dataset's tasks that every example must have."""
    if not isinstance(extra, Mapping | None):
        raise UsageError(f"extra must be a dict from names to shares, not {extra!r}.")
    extras = {name: _as_extra(name, value) for name, value in (extra or {}).items()}
    extras = {name: each for name, each in extras.items() if each.share}
    parts = [_part(main, Extra(1, None, split), 0)]
    for name, each in extras.items():
        first = parts[-1].first + len(parts[-1].prepared.examples)
        parts.append(_part(open_dataset(name, data_dir), each, first))
    pattern = _pattern([each.share for each in extras.values()])
    plain = [
        Relabelled.require(task, "extra= or labels=")
        for task in needed
        if not isinstance(task, Moved)
    ]
    given = GivenLabels()
    if labels is not None:
        if not plain:
            raise UsageError(f"labels replaces a label or a value, and none of {main.name} is fed.")
        several = main.target.parts if plain[0] in main.target.parts else plain[:1]
        ids = [row.image_id for part in parts for row in part.prepared.examples]
        given = read_labels(labels, Relabelled.among(several), ids)
    own_ids = {row.image_id for row in main.examples}
    for part in parts:
        # An id that both have means the main dataset's image.
        own = given.without(own_ids) if part.first else given
        _refuse_shared_ids(part, set().union(*own.by_feature.values()))
        _set_targets(part, needed, plain, own)
        if not part.positions:
            raise UsageError(
                f"No image in the split {str(part.split)!r} of {part.prepared.full_name} has truth "
                "to train on. Choose another split, or list its images in `labels`."
            )
    leak_guard.warn_of_missing_truth(main, parts[0].left_out)
    candidates = [{row.index for row in part.rows} - part.left_out for part in parts]
    leaks = leak_guard.find_leaks([part.prepared for part in parts], candidates, given.groups)
    for part, found in zip(parts, leaks, strict=True):
        part.left_out |= found
    return Mixture(parts, pattern)


def _as_extra(name: str, value: Any) -> Extra:
    each = (
        value
        if isinstance(value, Extra)
        else Extra(*value)
        if isinstance(value, tuple)
        else Extra(value)
    )
    checks.number(f"The share of {name}", each.share, 1)
    return each


def _part(prepared: Prepared, extra: Extra, first: int) -> Part:
    if prepared.schema is None:
        raise UsageError(f"{prepared.name} was imported, so it has no ids or folds to guard by.")
    prepared.schema.check_imported()
    split = extra.split or ("train" if "validation" in prepared.splits else "all")
    return Part(prepared, prepared.schema, split, prepared.rows(split), extra.classes or {}, first)


def _pattern(shares: Sequence[float]) -> np.ndarray:
    """Spreads each part's rows evenly, so that every batch has its share to within a row or so."""
    counts = [round(share * PERIOD) for share in shares]
    counts.insert(0, PERIOD - sum(counts))
    if min(counts) < 1:
        raise UsageError(f"Each share is at least {1 / PERIOD}, and together they are under 1.")
    places = [((k + 0.5) / count, part) for part, count in enumerate(counts) for k in range(count)]
    return np.array([part for _, part in sorted(places)])


def _refuse_shared_ids(part: Part, labelled: Container[str]) -> None:
    """A download may have both train/1.jpg and test/1.jpg, and a row cannot say which it means."""
    counts = collections.Counter(row.image_id for row in part.prepared.examples)
    for row in part.rows:
        if row.group < 0 and row.image_id in labelled and counts[row.image_id] > 1:
            raise DataError(
                f"labels lists {quoted(row.image_id)}, which is the id of an image in "
                f"{row.split!r} of {part.prepared.name} and of one in another split. Rename the "
                f"files of {row.split!r} and build again, or leave it out of the split."
            )


def _set_targets(
    part: Part, needed: Sequence[Task], plain: Sequence[Relabelled], given: GivenLabels
) -> None:
    """Fills in the targets that are not masks, and leaves out the images that lack one."""
    prepared, images = part.prepared, {row.index: row for row in part.rows}
    lacking = {i for i, row in images.items() if not prepared.has_truth(row)}
    without = lacking if len(plain) < len(needed) else set()
    for task in plain:
        shape, dtype = (
            task.features[task.feature].shape,
            np.int64 if isinstance(task, Classifying) else np.float32,
        )
        values = part.values[task.feature] = np.zeros((len(prepared.examples), *shape), dtype)
        by_id, soft = given.by_feature.get(task.feature, {}), None
        stored = _stored(part, task, [row for row in images.values() if row.image_id not in by_id])
        if task.feature in given.soft:
            soft = np.zeros((len(values), len(task.scorer().classes)), np.float32)
            part.soft[task.feature] = soft
        for index, row in images.items():
            value = by_id.get(row.image_id, stored.get(index))
            if value is None or np.isnan(value).all():
                without.add(index)
            elif soft is not None:
                soft[index] = value if np.ndim(value) else np.arange(soft.shape[1]) == value
                values[index] = soft[index].argmax() if soft[index].any() else -1
            else:
                values[index] = value
    part.left_out |= without


def _stored(part: Part, task: Relabelled, rows: Sequence[ExampleRow]) -> dict[int, Any]:
    """The stored targets of these images, in the main dataset's classes."""
    own = _counterpart(task, part.schema)
    rows = [row for row in rows if leak_guard.has_truth(part.prepared, row, own)]
    if own is None:
        if rows and part.schema.target:
            raise UsageError(f"{part.prepared.name} does not fit: it has no task {task.key!r}.")
        return {}
    names = list(own.scorer().classes.names)
    numbers = part.class_numbers(names, task) if part.first else list(range(len(names)))
    if own is part.schema.label and not _has_gaps(own):  # The table of examples has that one.
        by_name = dict(zip(names, numbers, strict=True))
        return {row.index: by_name[row.class_name] for row in rows if by_name[row.class_name] >= 0}
    column = read_columns(part.prepared, [own.feature])[own.feature]
    values = {row.index: column[row.index] for row in rows}
    if isinstance(own, Classifying):
        gaps = {i: -1 for i, n in values.items() if n < 0 and _has_gaps(task)}
        return gaps | {i: numbers[n] for i, n in values.items() if n >= 0 and numbers[n] >= 0}
    if not names or not part.first:
        return values
    return {index: task.reordered(value, numbers) for index, value in values.items()}


def _has_gaps(task: Task) -> bool:
    return isinstance(task, Batched) and task.has_gaps


def _counterpart(task: Relabelled, schema: Schema) -> Relabelled | None:
    """The task of the same kind in another dataset. Several targets are told apart by name."""
    alike = [
        other
        for other in Relabelled.among(schema.tasks)
        if isinstance(other, type(task)) or isinstance(task, type(other))
    ]
    named = [other for other in alike if other.feature == task.feature]
    if named or max(len(task.traits.targets), len(schema.traits.targets)) > 1:
        alike = named
    return next(iter(alike), None)
