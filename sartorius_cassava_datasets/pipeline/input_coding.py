"""Which stored features can be inputs, and how one becomes numbers in a batch."""

from __future__ import annotations

import dataclasses
import fnmatch
from collections.abc import Collection, Sequence

import numpy as np
import tensorflow_datasets as tfds

from sartorius_cassava_datasets.errors import UsageError
from sartorius_cassava_datasets.io.table_labels import class_key
from sartorius_cassava_datasets.pipeline.giveaways import Cells
from sartorius_cassava_datasets.pipeline.stored_columns import read_columns
from sartorius_cassava_datasets.store.configs import fold_of
from sartorius_cassava_datasets.store.manifest import RECIPE
from sartorius_cassava_datasets.store.prepared import Prepared
from sartorius_cassava_datasets.tasks.task import Features
from sartorius_cassava_datasets.wording import listed

_BOOKKEEPING = ("image_id", "index", "fold", "coco_id")
_BATCH_KEYS = frozenset({
    "weight", "valid", "valid_pixels", "boxes", "box_masks", "box_labels", "box_ids",
    "num_instances", "num_dropped",
})  # fmt: skip
_PREFIX = "source_"


@dataclasses.dataclass(frozen=True)
class InputColumn:
    """One of `Preprocess(inputs=)`, as the training folds show it."""

    name: str
    """Its key in batches."""
    categories: tuple[str, ...] | None = None
    """For text, what each code stands for; -1 is anything else. None for numbers."""
    mean: float = 0.0
    """Of its numbers. A batch holds it in place of a missing one."""
    std: float = 1.0
    """Of its numbers; 1 where all are equal, so that one can divide by it."""
    has_gaps: bool = False
    """Whether some image lacks its number. Batches then hold `<name>_missing` too."""

    @property
    def keys(self) -> tuple[str, ...]:
        """All that it adds to a batch."""
        return (self.name, f"{self.name}_missing") if self.has_gaps else (self.name,)

    def encode(self, cells: Cells) -> dict[str, np.ndarray]:
        """The values of its `keys` for these cells."""
        if self.categories is not None:
            own = np.array([*_codes(cells.texts or (), self.categories), -1], np.int32)
            return {self.name: own[np.nan_to_num(cells.numbers, nan=-1).astype(int)]}
        numbers = np.where(cells.is_filled, cells.numbers, self.mean).astype(np.float32)
        return dict(zip(self.keys, (numbers, (~cells.is_filled).astype(np.float32)), strict=False))


def _codes(texts: Sequence[str], categories: Sequence[str]) -> list[int]:
    """Each text's place, or that of the one category that it respells, as MALE does male."""
    exact = {text: code for code, text in enumerate(categories)}
    alike: dict[str, int] = {}
    for code, key in enumerate(map(class_key, categories)):
        alike[key] = -1 if key in alike else code
    return [exact[text] if text in exact else alike.get(class_key(text), -1) for text in texts]


def possible_inputs(features: Features) -> list[str]:
    """The key in batches of each feature that holds one text or number.

    They are sorted, since TFDS reads a folder's features in another order in each process.
    """
    return sorted(
        _PREFIX + name if name in _BATCH_KEYS else name
        for name, feature in features.items()
        if isinstance(feature, tfds.features.Tensor)
        and not feature.shape
        and name not in _BOOKKEEPING
    )


def feature_of(key: str) -> str:
    return key.removeprefix(_PREFIX) if key.removeprefix(_PREFIX) in _BATCH_KEYS else key


def choose_inputs(prepared: Prepared, asked: Sequence[str], targets: Collection[str]) -> list[str]:
    """The keys that names and patterns stand for. `targets` are the features that hold truth."""
    possible = possible_inputs(prepared.features)
    offered = [key for key in possible if feature_of(key) not in targets]
    # No validation image has a group that training shows, so a pattern passes over that.
    group = prepared.schema.traits.group if prepared.schema else None
    matchable = [key for key in offered if feature_of(key) != group]
    keys = []
    for name in asked:
        if name in targets:
            raise UsageError(
                f"{name!r} is a target of {prepared.name}, so as an input it would give the answer "
                "away. Leave it out of Preprocess(inputs=)."
            )
        spelt = name.replace("/", "_")
        if found := [spelt] if spelt in offered else fnmatch.filter(matchable, name):
            keys += found
        elif _PREFIX + name in offered:
            raise UsageError(
                f"Batches have a {name!r} of their own. Ask for that column as {_PREFIX + name!r}."
            )
        else:
            has = f"Its columns are {listed(offered, most=20)}" if offered else "It has none"
            raise UsageError(
                f"{prepared.name} has no column {name!r} to feed as an input. {has}. Of a table's "
                "columns, `create` stores those in --keep (keep=)."
            )
    return list(dict.fromkeys(keys))


def stored_cells(prepared: Prepared, keys: Sequence[str]) -> dict[str, Cells]:
    """These inputs of all the dataset's images, by `index`."""
    columns = read_columns(prepared, list(map(feature_of, keys)))
    return {key: as_cells(prepared, key, columns[feature_of(key)]) for key in keys}


def as_cells(prepared: Prepared, key: str, values: np.ndarray) -> Cells:
    """Reads each of the ways in which a feature of this dataset says "unknown"."""
    feature = feature_of(key)
    if values.dtype == object:
        texts = sorted(set(values) - {""})
        places = {text: place for place, text in enumerate(texts)}
        return Cells(key, np.array([places.get(text, np.nan) for text in values], float), texts)
    numbers = values.astype(np.float64)
    numbers[~(np.abs(numbers) <= np.finfo(np.float32).max)] = np.nan
    if (numbers == -1).any() and _minus_one_is_unknown(prepared, feature):
        numbers[numbers == -1] = np.nan
    declared = prepared.features[feature]
    is_class = isinstance(declared, tfds.features.ClassLabel)
    return Cells(key, numbers, declared.names if is_class else None)


def _minus_one_is_unknown(prepared: Prepared, name: str) -> bool:
    feature = prepared.features[name]
    if isinstance(feature, tfds.features.ClassLabel):
        return True
    if "-1 if unknown" not in (feature.doc.desc or ""):
        return False
    if np.dtype(feature.np_dtype).kind == "f" or RECIPE not in prepared.manifest.files:
        return True
    # `create` stores a column as whole numbers only if every training image has one.
    in_folds = [row.index for row in prepared.examples if fold_of(row.split) >= 0]
    return -1 not in read_columns(prepared, [name])[name][in_folds]
