"""The task whose truth is every object's own mask."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import tensorflow_datasets as tfds

from sartorius_cassava_datasets.geometry.placement import Window
from sartorius_cassava_datasets.io import rle
from sartorius_cassava_datasets.tasks.auditing import Audit
from sartorius_cassava_datasets.tasks.classes import Classes
from sartorius_cassava_datasets.tasks.instances import box_arrays
from sartorius_cassava_datasets.tasks.instances.audit import make_audit
from sartorius_cassava_datasets.tasks.instances.instance_runs import (
    MAX_INSTANCES,
    crowd_flags,
    exported_objects,
    instance_map,
    join_runs,
    make_instances,
    map_to_runs,
    split_runs,
)
from sartorius_cassava_datasets.tasks.instances.object_scoring import ObjectCheck, ObjectScorer
from sartorius_cassava_datasets.tasks.instances.tiling import tile_instances
from sartorius_cassava_datasets.tasks.label import LabelTask
from sartorius_cassava_datasets.tasks.protocols.batching import (
    Arrays,
    ArrayView,
    Boxed,
    RecordView,
)
from sartorius_cassava_datasets.tasks.protocols.evaluating import Mixed, Submitted
from sartorius_cassava_datasets.tasks.protocols.exporting import ExportedAsObjects, ExportedObject
from sartorius_cassava_datasets.tasks.protocols.reporting import Audited, Drawn, Reviewed
from sartorius_cassava_datasets.tasks.protocols.storing import Batch, Stored
from sartorius_cassava_datasets.tasks.run_cells import RunCells
from sartorius_cassava_datasets.tasks.segmentation import columns_with_class, runs_layout
from sartorius_cassava_datasets.tasks.submitting import SampleSubmission, SubmissionLayout, Wishes
from sartorius_cassava_datasets.tasks.task import Example, Features, Size, Summary

if TYPE_CHECKING:
    import tensorflow as tf


_BOX_KEYS = ("boxes", "box_masks", "box_labels", "box_ids", "num_instances", "num_dropped")


def packed_int32(shape: tuple[int | None, ...], doc: str) -> tfds.features.Tensor:
    """An int32 tensor stored as one buffer, which is far quicker to write and parse than a list."""
    return tfds.features.Tensor(shape=shape, dtype=np.int32, encoding="bytes", doc=doc)


def instance_features(
    noun: str = "instance", *, labelled: bool = False
) -> dict[str, tfds.features.FeatureConnector]:
    """`mask`, `instance_map` and `instances`; with `instances/label` if objects have classes."""
    parts = {
        "runs": packed_int32(
            (None, 2),
            f"Start and length, {noun} after {noun}. Pixels count from 1, along the rows.",
        ),
        "run_count": packed_int32((None,), f"How many of the runs each {noun} has."),
        "box": packed_int32((None, 4), "Top, left, bottom and right; the last two are exclusive."),
        "area": packed_int32((None,), f"Each {noun}'s number of pixels."),
    }
    if labelled:
        parts["label"] = packed_int32((None,), f"Each {noun}'s class.")
    return {
        "mask": tfds.features.Image(shape=(None, None, 1), doc=f"1 in any {noun}, else 0."),
        "instance_map": tfds.features.Image(
            shape=(None, None, 1),
            dtype=np.uint16,
            doc=f"0 is background; n is {noun} n - 1 of instances. "
            f"The smaller {noun} wins an overlap.",
        ),
        "instances": tfds.features.FeaturesDict(
            parts, doc=f"Every {noun} at the original size, in the table's order, overlaps kept."
        ),
    }


class ObjectFacts(NamedTuple):
    """What the summary counts of one image's objects."""

    objects: int
    crowds: int
    labels: frozenset[int]
    overlap: bool


class InstancesTask(
    Stored[ObjectFacts], Mixed, Boxed, Submitted, Reviewed, Drawn, Audited, ExportedAsObjects
):
    """An example gives `instances` with its `runs` and `run_count`, or else an `instance_map`."""

    NAME = "instances"
    BALANCE = "area"
    OVERLAY_NOUN = "instances"
    PADDING = dict.fromkeys(("boxes", "box_labels", "box_ids"), -1)
    OBJECT_TARGET = "instances"

    @classmethod
    def find(cls, features: Features, masks: Sequence[str], named: Sequence[str]) -> list[str]:
        # A builder may use either name for something else, which is then left as it is.
        if "instances" in features:
            parts = features["instances"]
            ours = isinstance(parts, tfds.features.FeaturesDict) and "run_count" in parts
        else:
            ours = "instance_map" in masks and "mask" not in features
        return ["instances"] if ours else []

    @property
    def owned(self) -> tuple[str, ...]:
        return "instances", "instance_map", "mask"

    def added_features(self) -> Features:
        added = instance_features(self.traits.object_name)
        if "instances" in self.features:
            added["instances"] = self.features["instances"]
        return added

    def normalise(self, example: Example) -> Example:
        if self.has_truth(example):
            return {}
        nothing = make_instances(*join_runs([]), 1)
        return {"instances": dict.fromkeys(self.features["instances"], nothing["area"]) | nothing}

    def complete(self, example: Example, size: Size) -> Example:
        instances = example.get("instances")
        if instances is None:
            if example.get("instance_map") is None:
                raise ValueError("it has a mask, but neither instances nor an instance_map")
            runs, run_count = join_runs(map_to_runs(example["instance_map"][..., 0]))
            instances = {"runs": runs, "run_count": run_count}
        instances = {**instances, **_checked(instances, size)}
        ids = instance_map(instances, size)[..., None]
        return {"instances": instances, "instance_map": ids, "mask": (ids > 0).view(np.uint8)}

    @property
    def cut_features(self) -> tuple[str, ...]:
        return ("instances",)

    def cut(
        self, example: Example, scaled: Size, windows: Sequence[Window], side: int
    ) -> Iterator[Example]:
        tiles = tile_instances(
            example["instances"], example["original_size"], scaled, windows, side
        )
        return ({"instances": instances} for instances in tiles)

    def stratum(self, example: Example, size: Size) -> float:
        return np.count_nonzero(self.without_void(example)) / example["instance_map"].size

    def facts(self, example: Example) -> ObjectFacts:
        instances = example["instances"]
        runs = instances["runs"][np.argsort(instances["runs"][:, 0])]
        return ObjectFacts(
            objects=len(instances["area"]),
            crowds=int(crowd_flags(instances).sum()),
            labels=frozenset(map(int, instances.get("label", ()))),
            overlap=bool((runs[1:, 0] < runs[:-1].sum(axis=1)).any()),
        )

    def summarise(self, facts: Sequence[ObjectFacts]) -> Summary:
        summary: dict[str, object] = {
            "instances": sum(image.objects for image in facts),
            "max_instances": max(image.objects for image in facts),
            "crowds": sum(image.crowds for image in facts),
            "objects_overlap": any(image.overlap for image in facts),
        }
        if labels := sorted({label for image in facts for label in image.labels}):
            summary |= {"object_classes": labels[-1] + 1, "object_labels": labels}
        return summary

    @property
    def has_void(self) -> bool:
        """Crowds are void, unless every object is one: CVAT marks its brush masks so."""
        if "is_crowd" not in self.features["instances"]:
            return False
        if not self.summary:  # The build has yet to count them.
            return True
        return 0 < self.summary["crowds"] < self.summary["instances"]

    def crowds(self, instances: Mapping[str, np.ndarray]) -> np.ndarray:
        """Whether each of an image's instances is a crowd, and so no object."""
        return crowd_flags(instances) & self.has_void

    @property
    def void_features(self) -> tuple[str, ...]:
        return ("instance_map", "instances") if self.has_void else ("instance_map",)

    def void_pixels(self, example: Example) -> np.ndarray:
        if not self.has_void:
            return super().void_pixels(example)
        return np.append(False, crowd_flags(example["instances"]))[example["instance_map"]]

    def void_tensor(self, record: Batch) -> tf.Tensor:
        import tensorflow as tf

        is_void = tf.concat([[False], tf.cast(record["instances"]["is_crowd"], tf.bool)], 0)
        return tf.gather(is_void, tf.cast(record["instance_map"], tf.int32))

    @property
    def targets(self) -> tuple[str, ...]:
        return "mask", "instance_map", "instances"

    @property
    def default_targets(self) -> tuple[str, ...]:
        return "mask", "instance_map"

    @property
    def most_objects(self) -> int:
        return self.summary.get("max_instances", 1)

    @property
    def _image_class(self) -> list[str]:
        """The feature that gives objects their class, where they have none of their own."""
        return LabelTask.find(self.features, (), ["", self.traits.stratify or ""])

    def batch_features(self, targets: Collection[str]) -> set[str]:
        names = set()
        if "instance_map" in targets or self.has_void:  # A mask comes free with an instance map.
            names.add("instance_map")
        elif "mask" in targets:
            names.add("mask")
        if "instances" in targets:
            names |= {"instances", "original_size", *self._image_class}
        return names

    def batch(self, view: RecordView, targets: Collection[str]) -> Batch:
        import tensorflow as tf

        from sartorius_cassava_datasets.tasks.instances import boxes

        batch = {}
        if "instance_map" in targets:
            # Accelerators do not all take uint16.
            batch["instance_map"] = tf.cast(view.mask("instance_map"), tf.int32)
            if "mask" in targets:
                batch["mask"] = tf.cast(batch["instance_map"] > 0, tf.uint8)
        elif "mask" in targets and self.has_void:  # The stored mask holds the crowds.
            batch["mask"] = tf.cast(tf.cast(view.mask("instance_map"), tf.bool), tf.uint8)
        elif "mask" in targets:
            batch["mask"] = view.mask("mask")
        if "instances" in targets:
            labels = view.record["instances"].get("label")
            if labels is None:
                label = view.record[self._image_class[0]] if self._image_class else 0
                labels = tf.fill(tf.shape(view.record["instances"]["area"]), label)
            limit = box_arrays.instance_limit(view.options, self.most_objects)
            labels = tf.cast(labels, tf.int32)
            batch |= boxes.instance_targets(view, labels, limit, self.PADDING, self.has_void)
        return batch

    def load(self, view: ArrayView, targets: Collection[str]) -> Arrays:
        arrays: Arrays = {}
        if "instance_map" in targets:
            arrays["instance_map"] = view.mask("instance_map")
            if "mask" in targets:
                arrays["mask"] = (arrays["instance_map"] != 0).view(np.uint8)
        elif "mask" in targets and self.has_void:  # The stored mask holds the crowds.
            arrays["mask"] = (view.mask("instance_map") != 0).view(np.uint8)
        elif "mask" in targets:
            arrays["mask"] = view.mask("mask")
        if "instances" in targets:
            labels = view.record["instances"].get("label")
            if labels is None:
                label = view.record[self._image_class[0]] if self._image_class else 0
                labels = np.full(len(view.record["instances"]["area"]), label)
            limit = box_arrays.instance_limit(view.options, self.most_objects)
            arrays |= box_arrays.instance_arrays(view, labels, limit, self.PADDING, self.has_void)
        return arrays

    def boxes_to_transform(self, view: ArrayView, targets: Collection[str]) -> np.ndarray | None:
        if "instances" not in targets:
            return None
        return view.boxes(box_arrays.visible_objects(view, self.has_void).boxes)

    def supervised(self, batch: Batch, target: str) -> tf.Tensor | Batch:
        return {key: batch[key] for key in _BOX_KEYS} if target == "instances" else batch[target]

    def identity(self, truth: Example) -> object:
        """The objects' order does not count, nor how their runs are cut."""
        pixels = [rle.pixel_indices(runs).tobytes() for runs in split_runs(truth["instances"])]
        labels = truth["instances"].get("label", [-1] * len(pixels))
        names = dict(enumerate(self.traits.classes))
        classes = (str(names.get(n, n)) for n in labels)
        return sorted(zip(pixels, classes, self.crowds(truth["instances"]).tolist(), strict=True))

    @property
    def mask_feature(self) -> str:
        return "instance_map"

    @property
    def drawn_features(self) -> tuple[str, ...]:
        return self.void_features

    def overlay(self, example: Example) -> np.ndarray:
        return self.without_void(example)[..., 0]

    def audit(self) -> Audit:
        return make_audit(self.traits.object_name, self.crowds)

    @property
    def objects_have_classes(self) -> bool:
        return "label" in self.features["instances"]

    @property
    def exported_features(self) -> tuple[str, ...]:
        return ()

    @property
    def whole_features(self) -> tuple[str, ...]:
        return ("instances",)

    def object_classes(self, image_classes: Sequence[str]) -> Sequence[str]:
        if not self.objects_have_classes:
            return image_classes or [self.traits.object_name]
        return self.traits.classes or self.traits.class_names(self.summary.get("object_classes", 1))

    def folder_classes(self) -> dict[int, str]:
        return dict(enumerate(self.object_classes(()))) if self.objects_have_classes else {}

    def objects(self, example: Example, image_class: int) -> list[ExportedObject]:
        return exported_objects(example["instances"], image_class, self.crowd_flags(example))

    def crowd_flags(self, whole: Example) -> np.ndarray:
        return self.crowds(whole["instances"])

    def dense_mask(self, read: Callable[..., Example]) -> np.ndarray:
        if self.has_void:  # The stored mask holds the crowds.
            return self.without_void(read(*self.void_features)) != 0
        return read("mask")["mask"]

    def prediction_check(self) -> ObjectCheck:
        return ObjectCheck(self.scorer())

    def default_columns(self, wishes: Wishes) -> Sequence[str]:
        return columns_with_class(self.scorer().classes, wishes)

    def submission_layout(
        self, sample: SampleSubmission, wishes: Wishes
    ) -> SubmissionLayout | None:
        return runs_layout(self.scorer(), sample, wishes)

    def scorer(self) -> ObjectScorer:
        labelled = self.objects_have_classes
        names = self.traits.classes or self.traits.class_names(
            self.summary.get("object_classes", 0)
        )
        may_overlap = self.summary.get("objects_overlap", labelled)
        # Kaggle's competitions on objects without classes refuse a submission with an overlap.
        for_kaggle = "sample_submission" in self.summary and not labelled
        return ObjectScorer(
            self.traits.order,
            Classes(names if labelled else ()),
            classes_in_use=self.summary.get("object_labels", ()),
            has_crowds=self.has_void,
            may_overlap=may_overlap,
            rows_may_overlap=may_overlap and not (for_kaggle or self.traits.disjoint_submissions),
            cells=RunCells.of(self.traits),
        )


def _checked(instances: Mapping[str, np.ndarray], size: Size) -> dict[str, np.ndarray]:
    """Boxes and areas always come from the runs, so that a subclass need only change those."""
    if not {"runs", "run_count"} <= instances.keys():
        raise ValueError("its instances lack 'runs' or 'run_count'")
    runs = np.asarray(instances["runs"], np.int32).reshape(-1, 2)
    run_count = np.asarray(instances["run_count"], np.int32)
    if len(run_count) > MAX_INSTANCES:
        raise ValueError(f"it has {len(run_count)} objects, and the limit is {MAX_INSTANCES}")
    if run_count.sum() != len(runs) or len(instances.get("label", run_count)) != len(run_count):
        raise ValueError("its instances' runs, run_count and label do not agree in length")
    if len(instances.get("is_crowd", run_count)) != len(run_count):
        raise ValueError("its instances' run_count and is_crowd do not agree in length")
    ends = runs[:, 0] + runs[:, 1]
    goes_back = np.append(False, np.append(runs[1:, 0] < ends[:-1], False))
    goes_back[np.cumsum(run_count)] = False  # The next object starts there.
    if len(runs) and (runs.min() < 1 or ends.max() > size[0] * size[1] + 1):
        raise ValueError(f"its runs reach outside the image's {size[0] * size[1]} pixels")
    if goes_back.any():
        raise ValueError("an object's runs overlap or are not in order")
    return make_instances(runs, run_count, size[1])
