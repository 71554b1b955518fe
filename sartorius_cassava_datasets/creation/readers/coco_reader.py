"""The reader of COCO files."""

from __future__ import annotations

import collections
import contextlib
import dataclasses
import functools
import os
from collections.abc import Callable, Mapping, Sequence
from typing import Self

import numpy as np
import tensorflow_datasets as tfds

from sartorius_cassava_datasets import checks
from sartorius_cassava_datasets.creation.readers.target_reader import (
    Decision,
    TargetDetails,
    TargetReader,
    TargetSurvey,
)
from sartorius_cassava_datasets.creation.source_images import Entry, SourceImages
from sartorius_cassava_datasets.errors import DataError, Fault, UsageError
from sartorius_cassava_datasets.io import coco_masks
from sartorius_cassava_datasets.io.coco import CocoFile, CocoImage
from sartorius_cassava_datasets.io.handles import Deferred
from sartorius_cassava_datasets.io.paths import PathLike
from sartorius_cassava_datasets.io.table_values import quoted
from sartorius_cassava_datasets.tasks.instances.instances_task import (
    instance_features,
    packed_int32,
)
from sartorius_cassava_datasets.tasks.task import Example, Size
from sartorius_cassava_datasets.wording import counted, listed


@dataclasses.dataclass(frozen=True, init=False)
class Coco(TargetReader):
    """The objects of a COCO file, or of a list of them: polygons, both kinds of RLE, and crowds.

    Crowds are neither truth nor error; with `crowds=False` they are ordinary objects. `repeats`
    says what two listings of one image are, where they share a category: objects to "merge", or
    the same ones again, of which the "largest" listing is kept.
    """

    path: tuple[str, ...]
    crowds: bool | None
    repeats: str | None

    def __init__(
        self,
        path: PathLike | Sequence[PathLike],
        crowds: bool | None = None,
        repeats: str | None = None,
    ) -> None:
        checks.one_of("crowds", crowds, (None, True, False))
        checks.one_of("repeats", repeats, (None, "merge", "largest"))
        paths = [path] if isinstance(path, str | os.PathLike) else path
        if not paths:
            raise UsageError("Coco takes the path of a COCO file, or a list of such paths.")
        self._set(path=tuple(os.fspath(file) for file in paths), crowds=crowds, repeats=repeats)

    @property
    def paths(self) -> Sequence[str]:
        return self.path

    coco_files = paths

    def with_paths(self, change: Callable[[str], str]) -> Self:
        return dataclasses.replace(self, path=tuple(map(change, self.path)))

    def survey(self, inputs: SourceImages) -> TargetSurvey:
        details: TargetDetails = {}
        if not self._has_crowds(inputs.coco):
            details["crowds"] = False
        if boxes := sum(coco.boxes for coco in inputs.coco):
            details["boxes"] = boxes
        return TargetSurvey("instances", list(_categories(inputs).values()), details=details)

    def _has_crowds(self, files: Sequence[CocoFile]) -> bool:
        """Whether `iscrowd` means what COCO means by it."""
        if self.crowds is not None:
            return self.crowds
        if all(coco.crowds == coco.objects for coco in files):
            return False
        for coco in files:
            if coco.brushed:
                raise DataError(
                    f"{coco.file} marks {counted(coco.crowds, 'object')} as crowds, but seems to "
                    "come from CVAT, which marks every mask of its brush so. If they are ordinary "
                    "objects, pass --no-crowds (Coco(crowds=False)); else --crowds (crowds=True)."
                )
        return True

    def revised(self, inputs: SourceImages, earlier: TargetSurvey) -> TargetSurvey:
        return earlier.with_classes_of(
            TargetSurvey("instances", list(_categories(inputs).values()))
        )

    def decisions(self, survey: TargetSurvey) -> list[Decision]:
        crowds = "neither truth nor error" if survey.details.get("crowds", True) else "objects"
        decisions = [
            Decision("classes", listed([quoted(name) for name in survey.classes], most=12)),
            Decision("crowds", crowds, "--crowds, --no-crowds (crowds=)"),
        ]
        if boxes := survey.details.get("boxes"):
            choice = f"the filled box, for {counted(boxes, 'object')} without a segmentation"
            decisions.append(Decision("mask", choice))
        return decisions

    def features(self, survey: TargetSurvey) -> dict[str, tfds.features.FeatureConnector]:
        features = instance_features(labelled=True)
        crowd = packed_int32((None,), "1 for a region that holds a crowd of objects, else 0.")
        parts = dict(features["instances"].items(), is_crowd=crowd)
        doc = "Every object at the original size, in the file's order, overlaps kept."
        return features | {"instances": tfds.features.FeaturesDict(parts, doc=doc)}

    def reader(self, inputs: SourceImages, survey: TargetSurvey) -> Callable[[Entry], Example]:
        categories = _categories(inputs)
        if new := [name for name in categories.values() if name not in survey.classes]:
            raise DataError(
                f"{inputs.coco[0].file} has gained the category {quoted(new[0])} since the dataset "
                "was created. Run `scd create` again, with --overwrite or a new --version."
            )
        numbers = {category: survey.classes.index(name) for category, name in categories.items()}
        draw = functools.partial(_instances, numbers, survey.details.get("crowds", True))
        listings = _listings(inputs)

        def read(entry: Entry) -> Example:
            if entry.name not in listings:
                if entry.image:
                    entry.refuse_file("no COCO file lists the image", "Add it, or delete its row.")
                return {}
            for listing in listings[entry.name]:
                for fault in (*listing.faults, *listing.hollow):
                    problem = f"for the image {quoted(entry.image_id)}, {fault.problem}"
                    entry.faults.append(
                        Fault(fault.file, problem, fault.remedy, None, entry.image_id)
                    )
            kept = self._listings_that_count(entry, listings[entry.name])
            objects = np.concatenate([listing.objects for listing in kept])
            size = next((listing.size for listing in kept if listing.size), None)
            return {"instances": Deferred(draw, (objects,)), "original_size": size}

        return read

    def _listings_that_count(self, entry: Entry, listings: list[CocoImage]) -> list[CocoImage]:
        """The listings of an image that are stored. Different categories add up; copies do not."""
        distinct = list(
            {listing.packed.tobytes(): listing for listing in listings if listing.count}.values()
        )
        if len(distinct) < 2:
            return distinct or listings[:1]
        if len({listing.size for listing in distinct} - {None}) > 1:
            entry.refuse_file("the COCO data lists the image with two sizes", "Correct one.")
        categories = [category for listing in distinct for category in listing.categories]
        if self.repeats == "largest":
            return [max(distinct, key=lambda listing: listing.count)]
        if self.repeats is None and len(set(categories)) < len(categories):
            files = listed(list(dict.fromkeys(listing.file for listing in distinct)))
            entry.refuse_file(
                f"the image has {len(distinct)} listings with objects of one category, in {files}",
                "Pass --repeats merge (Coco(repeats='merge')) if they are different objects, or "
                "--repeats largest if they are the same ones drawn again.",
            )
        return distinct


def _categories(inputs: SourceImages) -> dict[int, str]:
    """The categories' names, in the order of their ids. Two of one name get the id added."""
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


def _listings(inputs: SourceImages) -> Mapping[str, list[CocoImage]]:
    """What the files say of each image, by its name."""
    listings = collections.defaultdict(list)
    for coco in inputs.coco:
        inputs.problems.faults += coco.faults
        for image in coco.images:
            with contextlib.suppress(ValueError):  # Its entry reports a missing image.
                name = inputs.find_coco_image(image)
                listings[name].append(image)
    return listings


def _instances(
    numbers: Mapping[int, int],
    has_crowds: bool,
    size: Size,
    _: Sequence[bytes],
    objects: np.ndarray,
) -> Example:
    """An image's objects as runs, computed on a worker."""
    instances = coco_masks.unpack(objects, size)
    instances["label"] = np.array([numbers[category] for category in instances["label"]], np.int32)
    if not has_crowds:
        instances["is_crowd"] = np.zeros_like(instances["is_crowd"])
    return instances
