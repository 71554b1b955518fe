"""Random access to a dataset, or to its mixture with extra data and given labels."""

from __future__ import annotations

import operator
import re
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np

from sartorius_cassava_datasets.builder.by_name import open_dataset
from sartorius_cassava_datasets.checks import one_of
from sartorius_cassava_datasets.errors import UsageError
from sartorius_cassava_datasets.io.paths import PathLike
from sartorius_cassava_datasets.pipeline import leak_guard
from sartorius_cassava_datasets.pipeline.fitting import fit_masks
from sartorius_cassava_datasets.pipeline.mixture import PERIOD, Mixture, Part, make_mixture
from sartorius_cassava_datasets.store.random_access import DataSource
from sartorius_cassava_datasets.tasks.protocols.batching import Batched, Boxed
from sartorius_cassava_datasets.tasks.protocols.storing import Masked
from sartorius_cassava_datasets.tasks.task import Example, Task


def data_source(
    name: str,
    *,
    split: Any,
    data_dir: PathLike | None = None,
    extra: Mapping[str, Any] | None = None,
    labels: Any = None,
    training: bool | None = None,
) -> Sequence[Any]:
    """A split's examples with `len()` and `[i]`, as NumPy values, without TensorFlow.

    It checks each record's checksum and pickles, so PyTorch's and Grain's workers can use it.
    `extra` and `labels` are those of `train_dataset`.

    With `training`, it leaves out what `train_dataset` does: images without truth, and those
    related to a validation or holdout image. That is the default for a split that names `train`
    or joins a fold to another split. Any other split gives every stored example.
    """
    prepared = open_dataset(name, data_dir)
    one_of("training", training, (None, True, False))
    if not extra and labels is None:
        guarded = _is_for_training(split, prepared.splits) if training is None else training
        left_out = leak_guard.left_out_of_training(prepared, split) if guarded else frozenset()
        return DataSource(prepared, split, left_out=left_out)
    if training is False:
        raise UsageError("extra and labels are for training, and training is False.")
    tasks = prepared.schema.usual_tasks if prepared.schema else []
    return MixedSource(make_mixture(prepared, split, extra, labels, tasks, data_dir), tasks)


def _is_for_training(split: Any, splits: Collection[str]) -> bool:
    names = set(re.findall(r"\w+", str(split))).intersection(splits)
    has_fold = any(re.fullmatch("fold[0-9]+", name) for name in names)
    return "train" in names or (has_fold and len(names) > 1)


class MixedSource(Sequence[Any]):
    """Each dataset has its share of the items, and there are enough to hold every image once.

    So the others repeat. An item has the features that all the datasets have.
    """

    def __init__(self, mixture: Mixture, tasks: Sequence[Task]) -> None:
        self._mixture, (main, *extras) = mixture, mixture.parts
        targets = [target for task in Batched.among(tasks) for target in task.default_targets]
        if all(map(_objects_have_classes, mixture.parts)):
            # Items hold the objects' classes, so these must agree.
            targets += [task.OBJECT_TARGET for task in Boxed.among(tasks)]
        self._fits = [None, *(fit_masks(part, main.schema, tasks, targets) for part in extras)]
        self._mask = main.schema.masked.feature if main.schema.masked else ""
        for part in extras:
            _check_pixels_agree(part, main)
        shared = set.intersection(*(set(part.prepared.features.keys()) for part in mixture.parts))
        # Equal names may number their classes differently.
        keys = [
            key
            for key in sorted(shared - main.values.keys())
            if len(
                {
                    _outline(part.prepared.features[key], key in main.schema.masks)
                    for part in mixture.parts
                }
            )
            == 1
            or key == "image"
        ]
        _refuse_lost_void(mixture, keys)
        self._sources = [DataSource(part.prepared, part.split, keys=keys) for part in mixture.parts]
        self._positions = [part.positions for part in mixture.parts]
        self._length = mixture.length

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, position: Any) -> Any:
        if isinstance(position, slice):
            return [self[number] for number in range(len(self))[position]]
        return self._item(range(len(self))[operator.index(position)], operator.getitem)

    def __getitems__(self, positions: Sequence[int]) -> list[Any]:
        """What PyTorch's `DataLoader` calls, as for `DataSource`."""
        return [self._item(at, lambda source, n: source.__getitems__([n])[0]) for at in positions]

    def _item(self, position: int, read: Any) -> Example:
        mixture, number = self._mixture, int(self._mixture.pattern[position % PERIOD])
        part, own = mixture.parts[number], self._positions[number]
        example = read(self._sources[number], own[mixture.taken(number, position) % len(own)])
        index = example["index"]
        example |= {name: values[index] for name, values in part.values.items()}
        example |= {name: shares[index] for name, shares in part.soft.items()}
        if fit := self._fits[number]:
            repeats = mixture.parts[0].schema.channels // part.schema.channels
            example["image"] = example["image"].repeat(repeats, axis=2)
            example |= {"index": np.int32(mixture.index(part, index)), "fold": np.int32(-1)}
            if fit.channels is not None:
                example[self._mask] = ((example[self._mask] != 0) @ fit.channels).astype(np.uint8)
            for task in Boxed.among(part.schema.tasks):
                if fit.object_classes is not None and task.feature in example:
                    example |= task.with_classes(example, fit.object_classes)
        return example

    def __repr__(self) -> str:
        # Grain compares this text to see whether a checkpoint belongs to the data.
        return f"MixedSource({self._sources!r}, {len(self)})"


def _check_pixels_agree(part: Part, main: Part) -> None:
    """Items are stored values, which a model and a loss read as the main dataset's."""
    own, wanted = part.schema, main.schema
    is_repeated = (own.channels, wanted.channels) == (1, 3)
    if own.dtype != wanted.dtype or not (own.channels == wanted.channels or is_repeated):
        raise UsageError(
            f"{part.prepared.name} does not fit: its images have other channels or depth."
        )
    if own.traits.no_data != wanted.traits.no_data or own.has_inverted != wanted.has_inverted:
        raise UsageError(
            f"{part.prepared.name} does not fit: it has another no-data value, or only one of the "
            "two has inverted images, and items could not tell. Use train_loader(extra=), which "
            "reads each dataset's values in their own way."
        )


def _refuse_lost_void(mixture: Mixture, keys: Sequence[str]) -> None:
    """Items are stored values, which a loss reads as the main dataset's: void must still show."""
    main_has_void = any(task.has_void for task in Masked.among(mixture.parts[0].schema.tasks))
    for part in mixture.parts:
        for task in (task for task in Masked.among(part.schema.tasks) if task.has_void):
            needed = {name.partition("/")[0] for name in task.void_features}
            if not main_has_void or not needed.issubset(keys):
                raise UsageError(
                    f"{part.prepared.name} has void pixels or crowds, which would pass for truth "
                    "in this mixture. Use train_dataset(extra=), whose batches have `valid_pixels`."
                )


def _objects_have_classes(part: Part) -> bool:
    return any(task.objects_have_classes for task in Boxed.among(part.schema.tasks))


def _outline(feature: Any, is_mask: bool) -> str:
    if is_mask:
        return ""
    return repr((getattr(feature, "names", None), feature.get_tensor_info()))
