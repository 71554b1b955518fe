"""TFDS builders and input pipelines for image datasets, Kaggle's among them.

Importing this package registers the builders with TFDS. It does not import TensorFlow.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import tensorflow_datasets as _tfds

if not hasattr(_tfds, "load"):
    # TFDS swallows the error of a failed import, and is then left without its functions.
    raise ImportError(
        "tensorflow_datasets is installed but failed to import. The usual cause is a "
        "tensorflow-metadata that is too new for protobuf: with protobuf 5, install "
        "'tensorflow-metadata<1.18'. `python -c 'import tensorflow_datasets.core'` shows the error."
    )

from sartorius_cassava_datasets.builder.by_name import build
from sartorius_cassava_datasets.builder.image_builder import ImageBuilder
from sartorius_cassava_datasets.builder.stored_features import inversion_features
from sartorius_cassava_datasets.creation.create import create
from sartorius_cassava_datasets.creation.readers.box_table_reader import Boxes
from sartorius_cassava_datasets.creation.readers.coco_reader import Coco
from sartorius_cassava_datasets.creation.readers.label_readers import Label, MultiLabel
from sartorius_cassava_datasets.creation.readers.mask_reader import MaskFiles
from sartorius_cassava_datasets.creation.readers.runs_reader import Runs
from sartorius_cassava_datasets.creation.readers.value_reader import Value
from sartorius_cassava_datasets.creation.readers.voc_reader import Voc
from sartorius_cassava_datasets.creation.readers.yolo_reader import Yolo
from sartorius_cassava_datasets.datasets import (
    CassavaLeafDisease,
    HubmapOrgans,
    Livecell,
    SartoriusCells,
)
from sartorius_cassava_datasets.datasets.cassava import accuracy
from sartorius_cassava_datasets.errors import DataError, DataWarning, UsageError
from sartorius_cassava_datasets.evaluation.best_threshold import best_threshold
from sartorius_cassava_datasets.evaluation.compare import compare
from sartorius_cassava_datasets.evaluation.predict import predict
from sartorius_cassava_datasets.evaluation.score import score
from sartorius_cassava_datasets.evaluation.submission import write_submission
from sartorius_cassava_datasets.exports.croissant import croissant
from sartorius_cassava_datasets.exports.dataset_diff import diff
from sartorius_cassava_datasets.exports.frames import to_frame
from sartorius_cassava_datasets.folds.duplicates.search import Search
from sartorius_cassava_datasets.geometry.run_masks import RunMask
from sartorius_cassava_datasets.pipeline.channel_statistics import channel_statistics
from sartorius_cassava_datasets.pipeline.data_source import data_source
from sartorius_cassava_datasets.pipeline.hosts import Host
from sartorius_cassava_datasets.pipeline.input_coding import InputColumn
from sartorius_cassava_datasets.pipeline.loader import eval_loader, train_loader
from sartorius_cassava_datasets.pipeline.mixture import Extra
from sartorius_cassava_datasets.pipeline.preprocess import ChannelStatistics, Preprocess
from sartorius_cassava_datasets.pipeline.statistics import class_weights, steps_per_epoch
from sartorius_cassava_datasets.pipeline.tabular_inputs import input_columns
from sartorius_cassava_datasets.store.prepared import open_prepared
from sartorius_cassava_datasets.store.verify import verify
from sartorius_cassava_datasets.tasks.boxes.box_merging import merge_boxes
from sartorius_cassava_datasets.tasks.boxes.box_storing import box_features
from sartorius_cassava_datasets.tasks.boxes.image_boxes import ImageBoxes
from sartorius_cassava_datasets.tasks.instances.instance_runs import instance_masks
from sartorius_cassava_datasets.tasks.instances.instances_task import instance_features
from sartorius_cassava_datasets.tasks.instances.precision import mean_precision
from sartorius_cassava_datasets.tasks.mask_scoring import mean_dice
from sartorius_cassava_datasets.tasks.task import Task

if TYPE_CHECKING:
    from sartorius_cassava_datasets.pipeline.graph.input_pipeline import eval_dataset, train_dataset
    from sartorius_cassava_datasets.tfrecord_tools.read_tfrecords import read_tfrecords

__version__ = "2.2.0"

__all__ = [
    "Boxes",
    "CassavaLeafDisease",
    "ChannelStatistics",
    "Coco",
    "DataError",
    "DataWarning",
    "Extra",
    "Host",
    "HubmapOrgans",
    "ImageBoxes",
    "ImageBuilder",
    "InputColumn",
    "Label",
    "Livecell",
    "MaskFiles",
    "MultiLabel",
    "Preprocess",
    "RunMask",
    "Runs",
    "SartoriusCells",
    "Search",
    "Task",
    "UsageError",
    "Value",
    "Voc",
    "Yolo",
    "accuracy",
    "best_threshold",
    "box_features",
    "build",
    "channel_statistics",
    "class_weights",
    "compare",
    "create",
    "croissant",
    "data_source",
    "diff",
    "eval_dataset",
    "eval_loader",
    "input_columns",
    "instance_features",
    "instance_masks",
    "inversion_features",
    "mean_dice",
    "mean_precision",
    "merge_boxes",
    "open_prepared",
    "predict",
    "read_tfrecords",
    "score",
    "steps_per_epoch",
    "to_frame",
    "train_dataset",
    "train_loader",
    "verify",
    "write_submission",
]


def __getattr__(name: str) -> Any:
    """These import TensorFlow, which takes seconds, so they wait for their first use."""
    if name in ("train_dataset", "eval_dataset"):
        from sartorius_cassava_datasets.pipeline.graph import input_pipeline

        return getattr(input_pipeline, name)
    if name == "read_tfrecords":
        from sartorius_cassava_datasets.tfrecord_tools.read_tfrecords import read_tfrecords

        return read_tfrecords
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*globals(), *__all__})
