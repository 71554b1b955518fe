"""An image's objects: from their runs to boxes, the instance map and full masks."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import numpy as np

from sartorius_cassava_datasets.errors import UsageError
from sartorius_cassava_datasets.io import rle
from sartorius_cassava_datasets.tasks.protocols.exporting import ExportedObject
from sartorius_cassava_datasets.tasks.task import Example

if TYPE_CHECKING:
    import tensorflow as tf


MAX_INSTANCES = int(np.iinfo(np.uint16).max)


def make_instances(runs: np.ndarray, run_count: np.ndarray, width: int) -> dict[str, np.ndarray]:
    """The `instances` feature of cells whose runs are joined end to end."""
    box = np.zeros((len(run_count), 4), np.int32)
    area = np.zeros(len(run_count), np.int32)
    if len(runs):
        top, left = np.divmod(runs[:, 0] - 1, width)
        bottom, right = np.divmod(runs[:, 0] + runs[:, 1] - 2, width)
        # A run that passes the end of a row touches both edges of the image.
        left, right = np.where(bottom > top, 0, left), np.where(bottom > top, width - 1, right)
        filled = run_count > 0
        first = (np.cumsum(run_count) - run_count)[filled]
        box[filled, :2] = np.minimum.reduceat(np.stack([top, left], axis=1), first)
        box[filled, 2:] = np.maximum.reduceat(np.stack([bottom, right], axis=1), first) + 1
        area[filled] = np.add.reduceat(runs[:, 1], first)
    return {"runs": runs, "run_count": run_count, "box": box, "area": area}


def split_runs(instances: Mapping[str, np.ndarray]) -> list[np.ndarray]:
    """Each cell's own (start, length) rows."""
    return np.split(np.asarray(instances["runs"]), np.cumsum(instances["run_count"]))[:-1]


def crowd_flags(instances: Mapping[str, np.ndarray]) -> np.ndarray:
    """Whether each object is marked as a crowd. The task's `has_void` says if the marks count."""
    return np.asarray(instances.get("is_crowd", np.zeros(len(instances["run_count"]))), bool)


def join_runs(objects: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """The `runs` and `run_count` of objects, from each one's own runs."""
    runs = np.concatenate([rle.NO_RUNS, *objects]).astype(np.int32, copy=False)
    return runs, np.array([len(part) for part in objects], np.int32)


def map_to_runs(ids: np.ndarray) -> list[np.ndarray]:
    """The runs of each number but 0 in a (height, width) instance map, lowest number first."""
    flat = ids.ravel()
    starts = np.flatnonzero(np.append(True, flat[1:] != flat[:-1]))
    runs = np.stack([starts + 1, np.diff(starts, append=len(flat))], axis=1)
    order = np.argsort(flat[starts], kind="stable")
    numbers, firsts = np.unique(flat[starts][order], return_index=True)
    return [part for n, part in zip(numbers, np.split(runs[order], firsts[1:]), strict=True) if n]


def instance_map(instances: Mapping[str, np.ndarray], shape: tuple[int, int]) -> np.ndarray:
    """Numbers cells from 1. Where they overlap the smallest wins, so it is not hidden whole."""
    area = instances["area"]
    by_size = np.argsort(area, kind="stable")
    priority = np.empty(len(area), np.uint16)
    priority[by_size] = np.arange(len(area), 0, -1)
    pixels = rle.pixel_indices(instances["runs"])
    ids = np.zeros(shape[0] * shape[1], np.uint16)
    np.maximum.at(ids, pixels, np.repeat(priority, area))
    ids[pixels] = (by_size + 1)[len(area) - ids[pixels]]
    return ids.reshape(shape)


def exported_objects(
    instances: Mapping[str, np.ndarray], image_class: int, crowds: np.ndarray
) -> list[ExportedObject]:
    """Those that have pixels. Without classes of their own, objects have their image's."""
    ends = np.cumsum(instances["run_count"])
    return [
        ExportedObject(
            runs=instances["runs"][ends[n] - instances["run_count"][n] : ends[n]],
            box=instances["box"][n].tolist(),
            area=int(instances["area"][n]),
            label=int(instances["label"][n]) if "label" in instances else image_class,
            is_crowd=bool(crowds[n]),
            number=n,
        )
        for n in np.flatnonzero(instances["area"]).tolist()
    ]


def instance_masks(example: Example) -> np.ndarray | tf.Tensor:
    """An example's objects as uint8 (height, width, objects), at the original size or a tile's.

    Overlapping objects are whole. Tensors give a tensor, eagerly or inside `Dataset.map`, and NumPy
    values give an array.
    """
    if "instances" not in example or "original_size" not in example:
        raise UsageError(
            "instance_masks needs an example with the features 'instances' "
            "and 'original_size', as tfds.load gives it without as_supervised."
        )
    instances, size = example["instances"], example["original_size"]
    if "window" in example:
        size = example["image"].shape[-3:-1]
    if len(instances["runs"].shape) != 2:
        raise UsageError("instance_masks takes one example. Apply it before batching.")
    if not isinstance(instances["runs"], np.ndarray):
        return _tensor_masks(instances, size)
    cells = len(instances["area"])
    masks = np.zeros((int(size[0]) * int(size[1]), cells), np.uint8)
    masks[rle.pixel_indices(instances["runs"]), np.repeat(np.arange(cells), instances["area"])] = 1
    return masks.reshape(size[0], size[1], cells)


def _tensor_masks(
    instances: Mapping[str, tf.Tensor], size: tf.Tensor | tf.TensorShape
) -> tf.Tensor:
    import tensorflow as tf

    starts, lengths = tf.unstack(tf.cast(instances["runs"], tf.int64), num=2, axis=1)
    pixels = tf.ragged.range(starts - 1, starts - 1 + lengths).flat_values
    count = tf.size(instances["area"], out_type=tf.int64)
    cells = tf.repeat(tf.range(count), instances["area"])
    height, width = tf.unstack(
        tf.cast(list(size) if isinstance(size, tf.TensorShape) else size, tf.int64), num=2
    )
    ones = tf.ones_like(pixels, tf.uint8)
    flat = tf.scatter_nd((pixels * count + cells)[:, None], ones, [height * width * count])
    return tf.reshape(flat, [height, width, count])
