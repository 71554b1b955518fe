"""Gathers what a builder's generators yield. The examples stay light: no image is read."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Iterable, Mapping

import numpy as np
import tensorflow_datasets as tfds

from sartorius_cassava_datasets.errors import DataError, Fault, UsageError
from sartorius_cassava_datasets.io.handles import Deferred, Spool
from sartorius_cassava_datasets.io.problems import Problems
from sartorius_cassava_datasets.io.table_values import quoted
from sartorius_cassava_datasets.store.configs import HOLDOUT, TRAIN, fold_of
from sartorius_cassava_datasets.tasks.schema import Schema
from sartorius_cassava_datasets.tasks.task import Example
from sartorius_cassava_datasets.wording import listed

# Keys that an example carries through the build, and that are not stored.
SPLIT, HAS_TRUTH = "__split__", "__has_truth__"
PATIENT = "__patient__"
"""A number that the training images of one patient share. It shapes the folds, unstored."""
NOT_FEATURES = frozenset({"image_id", "original_size", SPLIT, HAS_TRUTH, PATIENT})

_MUTABLE = (np.ndarray, dict, list)


@dataclasses.dataclass(frozen=True)
class Listing:
    """The light examples of a source, and what was wrong with the rest."""

    examples: list[Example]
    """In the order that numbers them: `train`, then the other splits by name; each by id."""
    invalid: list[Example]
    problems: Problems


def key_of(example: Example) -> str:
    """Tells an example from all others, since splits may share ids."""
    return f"{example[SPLIT]}/{example['image_id']}"


def group_of(example: Example, schema: Schema) -> str:
    """The example's group as text. Empty where it is unknown, which joins nothing."""
    value = example.get(schema.traits.group) if schema.traits.group else None
    if value is None or value != value or value == -1:  # Only NaN differs from itself.
        return ""
    return value.decode() if isinstance(value, bytes) else str(value)


def list_examples(
    generators: Mapping[str, Iterable[tuple[object, Example]]],
    schema: Schema,
    problems: Problems,
    only: str | None = None,
) -> Listing:
    """Runs the generators. With `only`, those of the other splits are never started."""
    spool, examples = Spool(), {}
    for split, pairs in zip(_split_names(generators), generators.values(), strict=True):
        if only not in (None, split):
            continue
        for key, values in pairs:
            image_id = _as_id(values.get("image_id", key))
            example = {**values, "image_id": image_id, SPLIT: split}
            _check_keys(example, schema)
            try:
                if key_of(example) in examples:
                    raise ValueError(f"an earlier example of {split} has the same key")
                _normalise(example, schema, spool)
                examples[key_of(example)] = example
            except UsageError:
                raise
            except ValueError as error:
                problem = f"the example {quoted(image_id)} is invalid: {error}"
                fault = Fault(problems.place, problem, "Correct its source.", None, image_id)
                problems.faults.append(fault)
    invalid = [
        {**values, "image_id": image_id, SPLIT: split, HAS_TRUTH: split == TRAIN}
        for split, image_id, values in problems.invalid
    ]
    if not only and not problems.faults and not any(e[SPLIT] == TRAIN for e in examples.values()):
        raise DataError(f"{problems.place} gives no example for the split 'train'. Check the path.")
    order = sorted(examples.values(), key=lambda e: (e[SPLIT] != TRAIN, e[SPLIT], e["image_id"]))
    return Listing(order, invalid, problems)


def _split_names(generators: Mapping[str, object]) -> list[str]:
    names = [HOLDOUT if name == "validation" else name for name in map(str, generators)]
    if TRAIN not in names:
        raise UsageError(
            f"_split_generators gives {listed(names) or 'nothing'}, and no split 'train' to assign "
            "to folds. Give the labelled images that name."
        )
    for name in names:
        if fold_of(name) >= 0 or name == "all" or names.count(name) > 1 or not name.isidentifier():
            raise UsageError(
                f"_split_generators may not name a split {name!r}: 'all' and 'fold<k>' are taken, "
                "'validation' is stored as 'holdout', and a name is one word. Rename it."
            )
    return names


def _as_id(key: object) -> str:
    text = os.fsdecode(key) if isinstance(key, bytes | os.PathLike) else str(key)
    return text.encode(errors="backslashreplace").decode()


def _check_keys(example: Example, schema: Schema) -> None:
    """These are mistakes in a generator, and not in one image, so the first of them is enough."""
    given = example.keys() - NOT_FEATURES
    if given == schema.features.keys():
        return
    derived = {name for task in schema.stored_tasks for name in task.owned} | {"image_id"}
    absent = [
        name
        for name, feature in schema.features.items()
        if name not in given and name not in derived and not _may_be_absent(feature, name, example)
    ]
    start = f"_generate_examples yields the {example[SPLIT]} example {quoted(example['image_id'])}"
    if undeclared := sorted(given - schema.features.keys()):
        raise UsageError(f"{start} with {listed(undeclared)}, which _info does not declare.")
    if absent:
        raise UsageError(f"{start} without {listed(absent)}, which _info declares.")


def _may_be_absent(feature: tfds.features.FeatureConnector, name: str, example: Example) -> bool:
    if _is_optional(feature):
        return True
    return example[SPLIT] != TRAIN and name != "image" and _unknown(feature) is not None


def _is_optional(feature: tfds.features.FeatureConnector) -> bool:
    return getattr(feature.get_tensor_info(), "optional", False)


def _unknown(feature: tfds.features.FeatureConnector) -> object:
    """What stands for a value that a test image lacks; None if nothing can."""
    if not isinstance(feature, tfds.features.Tensor) or feature.shape or _is_optional(feature):
        return None
    return {"f": -1.0, "i": -1, "b": False, "u": None}.get(np.dtype(feature.np_dtype).kind, "")


def _snapshot(value: object) -> object:
    """TFDS encodes an example at once, so a generator may go on to refill its lists and arrays."""
    if isinstance(value, np.ndarray):
        return value.copy()
    if isinstance(value, dict):
        return {key: _snapshot(part) for key, part in value.items()}
    return list(map(_snapshot, value)) if isinstance(value, list) else value


def _normalise(example: Example, schema: Schema, spool: Spool) -> None:
    """Brings an example into the build's form, in place. Raises ValueError if it is invalid."""
    for name in ("image", *schema.masks):
        if name == "image" or example.get(name) is not None:
            description = f"the {name} of {example[SPLIT]} example {quoted(example['image_id'])}"
            example[name] = spool.handle(example[name], description)
    example |= {name: _snapshot(v) for name, v in example.items() if isinstance(v, _MUTABLE)}
    example[HAS_TRUTH] = schema.target is None or schema.target.has_truth(example)
    for task in schema.stored_tasks:
        if not isinstance(example.get(task.feature), Deferred):
            example.update(task.normalise(example))
    if example[SPLIT] == TRAIN and not example[HAS_TRUTH]:
        assert schema.target is not None
        raise ValueError(f"it has no {schema.target.feature}, so it belongs in 'unlabeled'")
    derived = {name for task in schema.stored_tasks for name in task.owned}
    for name in schema.features.keys() - example.keys() - derived:
        example[name] = _unknown(schema.features[name])
