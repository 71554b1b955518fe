"""COCO's results: one JSON list, with an `image_id`, `category_id`, `bbox` and `score` a box."""

from __future__ import annotations

import contextlib
import gc
import itertools
import json
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from sartorius_cassava_datasets.errors import DataError, Fault
from sartorius_cassava_datasets.io.ids import IdMatcher, id_stem
from sartorius_cassava_datasets.tasks.boxes.box_metrics import BoxAnswer
from sartorius_cassava_datasets.tasks.boxes.box_storing import COCO_ID, EXACT
from sartorius_cassava_datasets.tasks.boxes.detections import (
    Detections,
    box_iou,
    checked_boxes,
    checked_scores,
)
from sartorius_cassava_datasets.tasks.scoring import ListedImage, Output, ResultsFile
from sartorius_cassava_datasets.wording import listed

Entries = Sequence[Mapping[str, Any]]
"""As `json` gives them."""

_IMAGES_TRIED, _BOXES_TRIED = 50, 3
_KEYS = ("image_id", "category_id", "bbox", "score")
_FORM = f"COCO results are a list of objects with {listed(_KEYS)}, where bbox is [x, y, w, h]."


@contextlib.contextmanager
def _without_collecting() -> Iterator[None]:
    """The garbage collector would search a million new dicts and lists for cycles many times."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


class CocoResults(ResultsFile[BoxAnswer]):
    """An image's number is its id in the source's COCO file, or else its `index`, as in exports.

    An image without an entry has no boxes.
    """

    SUFFIX = ".json"

    def __init__(self, category_ids: Sequence[int], has_coco_ids: bool) -> None:
        self._category_ids, self._has_coco_ids = category_ids, has_coco_ids

    @_without_collecting()
    def read(self, data: bytes, file: str, images: Sequence[ListedImage]) -> Mapping[str, Output]:
        try:
            entries = json.loads(data)
        except (ValueError, RecursionError) as error:
            raise _refusal(file, f"it is not JSON: {error}", _FORM) from None
        if not isinstance(entries, list):
            raise _refusal(file, "it is not a list", _FORM)
        return self._by_image(entries, file, images)

    def unpack(self, content: object, images: Sequence[ListedImage]) -> Mapping[str, Output] | None:
        if isinstance(content, list) and content and isinstance(content[0], Mapping):
            return self._by_image(content, "the list", images)
        return None

    def _by_image(
        self, entries: Entries, file: str, images: Sequence[ListedImage]
    ) -> dict[str, Output]:
        try:
            boxes = self._boxes(entries)
            keys = [entry["image_id"] for entry in entries]
            distinct = list(dict.fromkeys(keys))
        except (KeyError, TypeError, ValueError):
            raise self._first_fault(entries, file) from None
        try:
            places = self._places(distinct, images)
        except ValueError as error:
            remedy = "Check the config's fold, or give each image's file name as its image_id."
            raise _refusal(file, str(error), remedy) from None
        owners = np.array([places[key] for key in keys], np.int64)
        boxes = boxes[np.argsort(owners, kind="stable")]
        bounds = np.cumsum([0, *np.bincount(owners, minlength=len(images))]).tolist()
        found = [boxes[start:end] for start, end in itertools.pairwise(bounds)]
        _check_original_pixels(images, found, file)
        return {image.image_id: own for image, own in zip(images, found, strict=True)}

    def _boxes(self, entries: Entries) -> Detections:
        labels = {number: label for label, number in enumerate(self._category_ids)}
        categories = [entry["category_id"] for entry in entries]
        if unknown := set(categories) - labels.keys():
            known = listed(list(map(str, labels)), most=12)
            raise ValueError(f"its category_id is {unknown.pop()!r}, and the dataset has {known}")
        return Detections(
            checked_boxes([entry["bbox"] for entry in entries] or np.zeros((0, 4)), "xywh"),
            checked_scores([entry["score"] for entry in entries], len(entries)),
            np.array([labels[number] for number in categories], np.int64),
        )

    def _first_fault(self, entries: Entries, file: str) -> DataError:
        """Found by halving, since there may be millions."""
        start, end = 0, len(entries)
        while end - start > 1:
            middle = (start + end) // 2
            start, end = (start, middle) if self._problem(entries[start:middle]) else (middle, end)
        problem = self._problem(entries[start:end]) or "its numbers differ in type from the others'"
        return _refusal(file, f"entry {start} (from 0) cannot be used: {problem}", _FORM)

    def _problem(self, entries: Entries) -> str | None:
        try:
            if not all(isinstance(entry["image_id"], int | str | np.integer) for entry in entries):
                return "its image_id is neither a whole number nor a text"
            self._boxes(entries)
        except KeyError as error:
            return f"it has no {error}"
        except TypeError:
            return "it is not an object of numbers"
        except ValueError as error:
            return str(error)
        return None

    def _places(self, keys: Sequence[object], images: Sequence[ListedImage]) -> dict[object, int]:
        """The place among `images` of each `image_id`. A ValueError says why there is none."""
        if all(isinstance(key, str) for key in keys):
            places = {image.image_id: place for place, image in enumerate(images)}
            matcher = IdMatcher(places)
            return {key: places[matcher.match(str(key))] for key in keys}
        numberings = [
            {number: place for place, number in enumerate(numbers)}
            for numbers in self._numberings(images)
        ]
        fitting = [
            {key: numbering[key] for key in keys}
            for numbering in numberings
            if all(key in numbering for key in keys)
        ]
        if not fitting:
            unknown = min(([key for key in keys if key not in n] for n in numberings), key=len)
            shown = listed(list(map(repr, unknown)), most=5)
            raise ValueError(f"no image of the split has the image_id {shown}")
        if fitting[-1] != fitting[0]:
            raise ValueError("its image_ids may be the images' indexes, or their files' numbers")
        return fitting[0]

    def _numberings(self, images: Sequence[ListedImage]) -> list[Sequence[object]]:
        """The ways to number the images, of which the first is the one to write."""
        if self._has_coco_ids:
            ids = [int(image.read([COCO_ID])[COCO_ID]) for image in images]
            if min(ids) >= 0 and len(set(ids)) == len(ids):
                return [ids]
        indexes, stems = [i.index for i in images], [id_stem(i.image_id) for i in images]
        numbers = [int(stem) for stem in stems if stem.isdecimal()]
        return [indexes, numbers] if len(set(numbers)) == len(images) else [indexes]

    def write(self, answers: Sequence[tuple[ListedImage, BoxAnswer]]) -> bytes:
        found = [boxes for _, boxes in answers if isinstance(boxes, Detections)]
        images = [image for image, _ in answers]
        keys, *others = self._numberings(images)
        if keys == [image.index for image in images] and not images[0].has_truth:
            # An index means nothing to whoever holds the test images' truth.
            keys = others[0] if others else [image.image_id for image in images]
        try:
            self._places(
                [key for key, boxes in zip(keys, found, strict=True) if len(boxes)], images
            )
        except ValueError:  # It would not be known which numbers these are.
            keys = [image.image_id for image in images]
        entries = [
            dict(zip(_KEYS, (key, self._category_ids[label], box, score), strict=True))
            for key, boxes in zip(keys, found, strict=True)
            for label, box, score in zip(
                boxes.labels.tolist(), boxes.xywh.tolist(), boxes.scores.tolist(), strict=True
            )
        ]
        return json.dumps(entries, separators=(",", ":")).encode() + b"\n"


def _check_original_pixels(
    images: Sequence[ListedImage], found: Sequence[Detections], file: str
) -> None:
    """A trainer that was given an export of a resized config answers in that one's pixels."""
    resized = [
        (image, boxes)
        for image, boxes in zip(images, found, strict=True)
        if image.has_truth and image.size != image.stored_size and len(boxes)
    ]
    tried = fit_given = fit_scaled = 0
    for image, boxes in resized[:: len(resized) // _IMAGES_TRIED + 1]:
        if (boxes.to("yxyx")[:, 2:] > 1.1 * np.array(image.stored_size)).any():
            return
        truth = image.read([EXACT])[EXACT][:, :4]
        best = boxes.best_first().xywh[: min(len(truth), _BOXES_TRIED), None]
        scale = np.tile(np.divide(image.size, image.stored_size)[::-1], 2)
        given, scaled = (box_iou(own, truth).max(axis=1, initial=0) for own in (best, best * scale))
        tried += len(best)
        fit_given += int(np.count_nonzero(given > np.maximum(scaled, 0.5)))
        fit_scaled += int(np.count_nonzero(scaled > np.maximum(given, 0.5)))
    if fit_scaled > max(2, tried / 5, 3 * fit_given):
        raise _refusal(
            file,
            "its boxes fit the truth in this config's resized pixels, and not in the original's",
            "Scale each bbox by its image's original size over its size here, or predict on an "
            "export of the 'original' config.",
        )


def _refusal(file: str, problem: str, remedy: str) -> DataError:
    return DataError("The COCO results cannot be used.", [Fault(file, problem, remedy)])
