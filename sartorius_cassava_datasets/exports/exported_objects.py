"""The objects that each exported image shows, whether the dataset has instances or masks."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from sartorius_cassava_datasets.errors import UsageError
from sartorius_cassava_datasets.io import rle
from sartorius_cassava_datasets.tasks.instances.instance_runs import join_runs, make_instances
from sartorius_cassava_datasets.tasks.instances.shapes import split_pieces
from sartorius_cassava_datasets.tasks.mask import MaskTask
from sartorius_cassava_datasets.tasks.schema import Schema
from sartorius_cassava_datasets.tasks.task import Example


class Object(NamedTuple):
    runs: np.ndarray
    """Along the rows of the exported image."""
    box: Sequence[int]
    """Top, left, bottom and right."""
    area: int
    label: int
    is_crowd: bool
    """Whether it is neither truth nor error. With a negative label, that holds for every class."""

    def cropped(self, width: int) -> np.ndarray:
        """Its pixels within its box."""
        top, left, bottom, right = self.box
        mask = np.zeros((bottom - top, right - left), bool)
        rows, columns = np.divmod(rle.pixel_indices(self.runs), width)
        mask[rows - top, columns - left] = True
        return mask


def object_classes(schema: Schema) -> Sequence[str]:
    kind = schema.spatial
    if isinstance(kind, MaskTask):
        return list(mask_classes(kind).values())
    if kind and "label" in schema.features["instances"]:
        return schema.traits.classes or kind.names_of(kind.summary.get("object_classes", 1))
    return schema.class_names or [schema.traits.object_name]


def mask_classes(kind: MaskTask) -> dict[int, str]:
    """The classes' names, by their channel or else by their number in a class map."""
    if kind.is_binary:
        unnamed = kind.channels == 1 and len(kind.traits.classes) != 1
        return dict(enumerate(["foreground"] if unnamed else kind.names_of(kind.channels)))
    if kind.channels > 1:
        raise UsageError(
            f"The {kind.feature} is painted in colours, which do not say what its classes are. "
            "Use --layout folders, or store it as a class_map."
        )
    scorer = kind.scorer()
    declared = dict(enumerate(getattr(kind.features[kind.feature], "names", None) or ()))
    pairs = zip(scorer.numbers or [1], scorer.classes.names, strict=True)
    return {number: declared.get(number, name) for number, name in pairs}


def regions(kind: MaskTask, values: Example) -> Example:
    """Each connected region of each class, as an `instances` feature."""
    mask = kind.without_void(values)
    height, width = mask.shape[:2]
    pieces, labels = [], []
    for label, number in enumerate(mask_classes(kind)):
        plane = mask[..., number] if kind.is_binary else mask[..., 0] == number
        found = split_pieces(rle.encode(plane, "C"), height, width)
        pieces += found
        labels += [label] * len(found)
    return make_instances(*join_runs(pieces), width) | {"label": np.array(labels)}


def void_region(kind: MaskTask, values: Example) -> Object | None:
    """All of a mask's void pixels, as one crowd of no class."""
    if not kind.has_void:
        return None
    void = kind.void_pixels(values)[..., 0]
    instances = make_instances(*join_runs([rle.encode(void, "C")]), void.shape[1])
    return next(shown(instances, -1, np.array([True])), None)


def shown(
    instances: Example, image_class: int, crowds: np.ndarray | None = None
) -> Iterator[Object]:
    """Those that have pixels. Without classes of their own, objects have their image's."""
    ends = np.cumsum(instances["run_count"])
    for n in np.flatnonzero(instances["area"]):
        yield Object(
            instances["runs"][ends[n] - instances["run_count"][n] : ends[n]],
            instances["box"][n].tolist(),
            int(instances["area"][n]),
            int(instances["label"][n]) if "label" in instances else image_class,
            crowds is not None and bool(crowds[n]),
        )
