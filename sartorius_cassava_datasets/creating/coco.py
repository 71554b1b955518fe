"""The reader of COCO files."""

from __future__ import annotations

import collections
import dataclasses
import functools
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

import numpy as np
import tensorflow_datasets as tfds

from sartorius_cassava_datasets.creating.inputs import Entry, Inputs
from sartorius_cassava_datasets.creating.target import Found, Target
from sartorius_cassava_datasets.errors import DataError, Fault, UsageError
from sartorius_cassava_datasets.formats import coco_masks
from sartorius_cassava_datasets.formats.coco import CocoImage
from sartorius_cassava_datasets.formats.table_values import quoted
from sartorius_cassava_datasets.kinds.base import Example, Size
from sartorius_cassava_datasets.kinds.instances.kind import instance_features, packed_int32
from sartorius_cassava_datasets.sources.handles import Deferred
from sartorius_cassava_datasets.wording import counted


@dataclasses.dataclass(frozen=True)
class Coco(Target):
    """The objects of a COCO file, or of a list of them: polygons, both kinds of RLE, and crowds."""

    path: Any

    def __post_init__(self) -> None:
        paths = [self.path] if isinstance(self.path, str | os.PathLike) else self.path
        if not paths:
            raise UsageError("Coco takes the path of a COCO file, or a list of such paths.")
        self._set(path=tuple(map(os.fspath, paths)))

    @property
    def paths(self) -> Sequence[str]:
        return self.path

    coco_files = paths

    def with_paths(self, change: Callable[[str], str]) -> Self:
        return dataclasses.replace(self, path=list(map(change, self.path)))

    def survey(self, inputs: Inputs) -> Found:
        return Found("instances", list(_categories(inputs).values()))

    def features(self, found: Found) -> dict[str, Any]:
        features = instance_features(labelled=True)
        crowd = packed_int32((None,), "1 for a region that holds a crowd of objects, else 0.")
        parts = dict(features["instances"].items(), is_crowd=crowd)
        doc = "Every object at the original size, in the file's order, overlaps kept."
        return features | {"instances": tfds.features.FeaturesDict(parts, doc=doc)}

    def reader(self, inputs: Inputs, found: Found) -> Callable[[Entry], Example]:
        categories = _categories(inputs)
        if list(categories.values()) != list(found.classes):
            raise DataError(
                f"The categories of {inputs.coco[0].file} have changed since the dataset was "
                "created. Create it again, with --overwrite (overwrite=True) or a new version."
            )
        draw = functools.partial(_instances, np.array(list(categories)))
        listings = _listings(inputs)

        def read(entry: Entry) -> Example:
            if entry.name not in listings:
                if entry.image:
                    entry.refuse_file("no COCO file lists the image", "Add it, or delete its row.")
                return {}
            for fault in (fault for listing in listings[entry.name] for fault in listing.faults):
                problem = f"for the image {quoted(entry.image_id)}, {fault.problem}"
                entry.faults.append(Fault(fault.file, problem, fault.remedy, None, entry.image_id))
            image = max(listings[entry.name], key=lambda listing: listing.count)
            return {"instances": Deferred(draw, (image.objects,)), "original_size": image.size}

        return read


def _categories(inputs: Inputs) -> dict[int, str]:
    """In the order of their ids. Two of one name are told apart by the id."""
    names: dict[int, str] = {}
    for coco in inputs.coco:
        for number, name in coco.categories.items():
            if names.setdefault(number, name) != name:
                raise DataError(
                    f"Category {number} is {quoted(name)} in {coco.file}, and "
                    f"{quoted(names[number])} in an earlier file. Number them alike."
                )
    uses = collections.Counter(names.values())
    return {n: name if uses[name] == 1 else f"{name} ({n})" for n, name in sorted(names.items())}


def _listings(inputs: Inputs) -> Mapping[str | None, list[CocoImage]]:
    """What the files say of each image, by its name."""
    listings, notes = collections.defaultdict(list), inputs.problems.notes
    for coco in inputs.coco:
        inputs.problems.faults += coco.faults
        for image in coco.images:
            listings[inputs.finder.find_or_none(image.file_name)].append(image)
        if coco.boxes:
            notes.append(
                f"{coco.file} has {counted(coco.boxes, 'object')} without a segmentation. "
                "The box of each is stored as its mask."
            )
    listings.pop(None, None)
    if repeated := [name for name, found in listings.items() if len(found) > 1]:
        notes.append(
            f"The COCO data lists {counted(len(repeated), 'image')} more than once, such as "
            f"{quoted(str(repeated[0]), 200)}. Each keeps only its listing with the most objects."
        )
    return listings


def _instances(category_ids: np.ndarray, size: Size, _: Any, objects: np.ndarray) -> Example:
    instances = coco_masks.unpack(objects, size)
    return instances | {"label": np.searchsorted(category_ids, instances["label"]).astype(np.int32)}
