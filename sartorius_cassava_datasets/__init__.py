"""TFDS builders and input pipelines for Kaggle's Cassava, Sartorius and HuBMAP data.

Importing this package registers the builders with TFDS. It does not import TensorFlow.
"""

from __future__ import annotations

import importlib
from typing import TYPE_CHECKING, Any

import tensorflow_datasets as _tfds

if not hasattr(_tfds, "load"):
    # TFDS swallows the error of a failed import, and is then left without its functions.
    raise ImportError(
        "tensorflow_datasets is installed but failed to import. The usual cause is a "
        "tensorflow-metadata that is too new for protobuf: with protobuf 5, install "
        "'tensorflow-metadata<1.18'. `python -c 'import tensorflow_datasets.core'` shows the error."
    )

from sartorius_cassava_datasets.builders.loading import build, data_source
from sartorius_cassava_datasets.competitions import CassavaLeafDisease, HubmapOrgans, SartoriusCells
from sartorius_cassava_datasets.competitions.sartorius.cells import instance_masks
from sartorius_cassava_datasets.errors import DataError, DataWarning, UsageError
from sartorius_cassava_datasets.store.verifying import verify

if TYPE_CHECKING:
    from sartorius_cassava_datasets.competitions.cassava.scoring import accuracy
    from sartorius_cassava_datasets.competitions.hubmap.scoring import mean_dice
    from sartorius_cassava_datasets.competitions.sartorius.scoring import mean_precision
    from sartorius_cassava_datasets.feeding.hosts import Host
    from sartorius_cassava_datasets.feeding.pipelines import eval_dataset, train_dataset
    from sartorius_cassava_datasets.feeding.preprocess import Preprocess
    from sartorius_cassava_datasets.feeding.statistics import class_weights, steps_per_epoch
    from sartorius_cassava_datasets.records.reading import read_tfrecords
    from sartorius_cassava_datasets.scoring import score, write_submission

__version__ = "1.0.0"

# Imported on first use, because some of them import TensorFlow, which takes seconds.
_LAZY = {
    "Host": "feeding.hosts",
    "Preprocess": "feeding.preprocess",
    "accuracy": "competitions.cassava.scoring",
    "class_weights": "feeding.statistics",
    "eval_dataset": "feeding.pipelines",
    "mean_dice": "competitions.hubmap.scoring",
    "mean_precision": "competitions.sartorius.scoring",
    "read_tfrecords": "records.reading",
    "score": "scoring",
    "steps_per_epoch": "feeding.statistics",
    "train_dataset": "feeding.pipelines",
    "write_submission": "scoring",
}

__all__ = [
    "CassavaLeafDisease",
    "DataError",
    "DataWarning",
    "Host",
    "HubmapOrgans",
    "Preprocess",
    "SartoriusCells",
    "UsageError",
    "accuracy",
    "build",
    "class_weights",
    "data_source",
    "eval_dataset",
    "instance_masks",
    "mean_dice",
    "mean_precision",
    "read_tfrecords",
    "score",
    "steps_per_epoch",
    "train_dataset",
    "verify",
    "write_submission",
]


def __getattr__(name: str) -> Any:
    if name not in _LAZY:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_LAZY[name]}"), name)


def __dir__() -> list[str]:
    return sorted({*globals(), *_LAZY})
