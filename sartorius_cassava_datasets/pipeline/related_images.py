"""Which images of prepared datasets belong together, as near-duplicates or by their groups."""

from __future__ import annotations

import itertools
import math
import os
import shlex
from collections.abc import Hashable, Iterable, Iterator, Mapping, Sequence

import numpy as np
import tensorflow_datasets as tfds

from sartorius_cassava_datasets.builder.by_name import open_dataset
from sartorius_cassava_datasets.errors import DataError, SourceNotFound, UsageError
from sartorius_cassava_datasets.folds import prepared_duplicates
from sartorius_cassava_datasets.graphs import join_groups
from sartorius_cassava_datasets.io.table_labels import group_column_key, group_key
from sartorius_cassava_datasets.parallel import ThreadRunner
from sartorius_cassava_datasets.store.configs import HOLDOUT, MAX_SIZE
from sartorius_cassava_datasets.store.dataset_folders import prepared_folders
from sartorius_cassava_datasets.store.manifest import ExampleRow
from sartorius_cassava_datasets.store.prepared import Prepared

Pair = tuple[int, int]

_SEARCH_SIDE = 256


def is_assigned(row: ExampleRow) -> bool:
    """Whether the image is in a fold or the holdout, which the build checks against each other."""
    return row.group >= 0 or row.split == HOLDOUT


def groups_within(prepared: Prepared) -> list[int]:
    """By index, a group for each image of the folds and the holdout. It searches nothing."""
    rows = prepared.examples
    if HOLDOUT not in prepared.manifest.splits:
        return [row.group for row in rows]
    matches = prepared.manifest.matches
    inside = {row.index for row in rows if is_assigned(row)}
    # Of identical images the first stands for all, and it may be in any split.
    inside |= {m["first"] for m in matches if m["kind"] == "identical" and m["second"] in inside}
    pairs = [pair for pair in _stored_pairs(prepared) if inside.issuperset(pair)]
    if column := _group_column(prepared):
        values = _group_values(prepared, column)
        pairs += _equal(value if is_assigned(rows[i]) else "" for i, value in enumerate(values))
    return join_groups(len(rows), pairs)


def groups_across(datasets: Sequence[Prepared], given: Mapping[str, str]) -> list[list[int]]:
    """For each dataset and by index, a group that all linked images share, however far apart.

    `given` has, by id, the first dataset's group column for images that do not store it.
    """
    counts = [len(prepared.examples) for prepared in datasets]
    starts = list(itertools.accumulate(counts, initial=0))
    searched = datasets
    if prepared_duplicates.finds_near_duplicates(datasets[0]):
        searched = [_large_enough(prepared) for prepared in datasets]
    pairs = [(match.first, match.second) for match in prepared_duplicates.find_copies(searched)]
    pairs += prepared_duplicates.same_files(searched)
    for prepared, start in zip(datasets, starts, strict=False):
        pairs += [(start + first, start + second) for first, second in _stored_pairs(prepared)]
    for column in dict.fromkeys(filter(None, map(_group_column, datasets))):
        told = given if column == _group_column(datasets[0]) else {}
        pairs += _equal(value for values in _known(datasets, column, told) for value in values)
    groups = join_groups(starts[-1], pairs)
    return [groups[start:stop] for start, stop in itertools.pairwise(starts)]


def without_group(prepared: Prepared, given: Mapping[str, str]) -> set[int]:
    """The indexes of the images whose group is unknown, in a dataset that has groups."""
    if not (column := _group_column(prepared)):
        return set()
    [values] = _known([prepared], column, given)
    return {index for index, value in enumerate(values) if not value}


def in_groups_of_folds(prepared: Prepared, rows: Sequence[ExampleRow]) -> list[ExampleRow]:
    """Those of the rows whose patient or value in the group column an image of the folds has."""
    linked = {index for _, index in _patient_links(prepared)}
    if not rows or not (column := _group_column(prepared)):
        return [row for row in rows if row.index in linked]
    values = _group_values(prepared, column)
    in_folds = {values[row.index] for row in prepared.examples if row.group >= 0} - {""}
    return [row for row in rows if values[row.index] in in_folds or row.index in linked]


def _known(
    datasets: Sequence[Prepared], column: str, given: Mapping[str, str]
) -> Iterator[list[str]]:
    """Each dataset's values in the column. An id that several have means the first one's image."""
    for prepared in datasets:
        stored = zip(prepared.examples, _group_values(prepared, column), strict=True)
        yield [value or group_key(given.get(row.image_id, "")) for row, value in stored]
        own = {row.image_id for row in prepared.examples}
        given = {image_id: text for image_id, text in given.items() if image_id not in own}


def _stored_pairs(prepared: Prepared) -> list[Pair]:
    groups = [(row.group, row.index) for row in prepared.examples if row.group >= 0]
    matches = [(match["first"], match["second"]) for match in prepared.manifest.matches]
    return groups + matches + _patient_links(prepared)


def _patient_links(prepared: Prepared) -> list[Pair]:
    """A training image for each image of its patient outside the folds. No id is stored."""
    return [(first, second) for first, second in prepared.manifest.summary.get("patient_links", ())]


def _equal(values: Iterable[Hashable]) -> Iterator[Pair]:
    """Pairs each position with the first that has its value. An empty value joins nothing."""
    first: dict[Hashable, int] = {}
    return ((first.setdefault(value, at), at) for at, value in enumerate(values) if value)


def _group_column(prepared: Prepared) -> str:
    """Empty if the dataset has none."""
    name = prepared.schema.traits.group if prepared.schema else None
    return group_column_key(name) if name else ""


def _group_values(prepared: Prepared, column: str) -> list[str]:
    """By index, each image's value in the column, in one spelling. Empty where it has none."""
    features, own = prepared.features, prepared.schema.traits.group if prepared.schema else None
    names = [name for name in features.keys() if group_column_key(name) == column]  # noqa: SIM118
    names = [name for name in names if name == own or _is_column(name, features[name])]
    if not names:
        return [""] * len(prepared.examples)
    name = own if own and own in names else names[0]
    classes = getattr(features[name], "names", None)

    def read(row: ExampleRow) -> str:
        value = np.asarray(prepared.read(row.index, [name])[name]).tolist()
        if isinstance(value, bytes):
            return value.decode(errors="replace")
        if value is None or value != value or value == -1:
            return ""
        return classes[value] if classes else str(value)

    # Only the records hold the column, so it is read once and kept.
    texts = prepared_duplicates.remembered(
        [prepared], f"column-1 {name}", lambda: list(ThreadRunner().map(read, prepared.examples))
    )
    return [group_key(text) for text in texts]


def _is_column(name: str, feature: tfds.features.FeatureConnector) -> bool:
    """Every dataset has an `image_id`, and two that count from 1 have nothing in common."""
    return name != "image_id" and isinstance(feature, tfds.features.Tensor) and not feature.shape


def _large_enough(prepared: Prepared) -> Prepared:
    """The same images at a resolution that shows their near-duplicates. It is built if need be."""
    if not prepared_duplicates.is_too_small(prepared):
        return prepared
    folders = [f for f in prepared_folders(prepared.path.parents[1]) if f.name == prepared.version]
    others = [Prepared.open(folder) for folder in folders]
    usable = [
        o for o in others if _same_images(o, prepared) and not prepared_duplicates.is_too_small(o)
    ]
    if usable:
        return min(usable, key=lambda other: other.manifest.num_bytes)

    name = f"{prepared.name}/{_search_resolution(prepared)}:{prepared.version}"
    data_dir = os.fspath(prepared.path.parents[2])
    problem = (
        f"{prepared.full_name} stores images too small to find their near-duplicates, which must "
        f"stay out of training. The search needs {name}, with the same images"
    )
    command = shlex.join(["scd", "build", name, "--data-dir", data_dir])
    try:
        larger = open_dataset(name, data_dir)
    except SourceNotFound as error:
        raise DataError(
            f"{problem}. Build it, with the path of the download: {command} --source PATH"
        ) from error
    except (DataError, UsageError, OSError) as error:
        raise DataError(f"{problem}, and that could not be built: {error}") from error
    if not _same_images(larger, prepared):
        both = shlex.join(["scd", "build", name, prepared.full_name, "--data-dir", data_dir])
        raise DataError(f"{problem}, but that has others. Build both again: {both} --overwrite")
    return larger


def _same_images(one: Prepared, other: Prepared) -> bool:
    same_source = one.manifest.source_fingerprint == other.manifest.source_fingerprint
    return same_source and [r.image_id for r in one.examples] == [
        r.image_id for r in other.examples
    ]


def _search_resolution(prepared: Prepared) -> str:
    """The smallest of 256, 512 and so on that leaves enough of every image's shorter side."""
    sides = (sorted((row.height, row.width)) for row in prepared.examples)
    needed = max(long * min(1, prepared_duplicates.LEAST_SIDE / short) for short, long in sides)
    longest = max(_SEARCH_SIDE, 2 ** math.ceil(math.log2(needed)))
    return f"max{longest}px" if longest <= MAX_SIZE else "original"
