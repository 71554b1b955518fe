"""Which DICOM images are one patient's, and so share a fold.

A patient is only ever a number here, counted in the order of the images. Even a hash would give
the id back.
"""

from __future__ import annotations

import collections
import functools
import re
from collections.abc import Sequence
from typing import NamedTuple

from sartorius_cassava_datasets.creation.entries import Entry
from sartorius_cassava_datasets.creation.other_splits import (
    other_images,
)
from sartorius_cassava_datasets.creation.readers.target_reader import Decision
from sartorius_cassava_datasets.creation.source_images import SourceImages
from sartorius_cassava_datasets.errors import DataError
from sartorius_cassava_datasets.graphs import join_groups
from sartorius_cassava_datasets.io.dicom_cells import is_placeholder
from sartorius_cassava_datasets.io.dicom_headers import DicomHeader, may_be_dicom
from sartorius_cassava_datasets.io.handles import File
from sartorius_cassava_datasets.io.table_labels import group_key
from sartorius_cassava_datasets.io.table_values import quoted
from sartorius_cassava_datasets.wording import counted, listed

NO_GROUP = "--no-group (group=False)"
_ID, _NAME, _STUDY, _SERIES = "PatientID", "PatientName", "StudyInstanceUID", "SeriesInstanceUID"
_ZEROS = re.compile("0+")


class Patients(NamedTuple):
    """Some images' patients."""

    numbers: list[int | None]
    """For each image. None where its header tells nothing."""
    tags: collections.Counter[str]
    """How many images are known by each tag."""


def find_patients(
    inputs: SourceImages, images: Sequence[File | None], trained: int = 0
) -> Patients:
    """Joins the images that share a patient or a study.

    Where an id is a placeholder, or the same in all the images, the next tag stands in. If only
    the first `trained` are training images, those alone tell which ids are such.
    """
    headers = [
        inputs.headers.of(image) if image and may_be_dicom(image) else None for image in images
    ]
    places = [place for place, header in enumerate(headers) if header]
    count = sum(place < trained for place in places) if trained else len(places)
    keys = _keys([header for header in headers if header], count)
    pairs: list[tuple[int, int]] = []
    for column in keys.values():
        first: dict[str, int] = {}
        pairs += [(first.setdefault(key, at), at) for at, key in enumerate(column) if key]
    numbers: list[int | None] = [None] * len(images)
    tags: collections.Counter[str] = collections.Counter()
    for at, group in enumerate(join_groups(len(places), pairs)):
        if tag := next((tag for tag, column in keys.items() if column[at]), None):
            numbers[places[at]] = group
            tags[tag] += 1
    return Patients(numbers, tags)


def _keys(headers: Sequence[DicomHeader], trained: int) -> dict[str, list[str]]:
    """By tag, what joins each image to others; empty where the tag does not count for it."""
    person_key = functools.cache(_person_key)
    ids = _unless_constant([person_key(header.patient) for header in headers], trained)
    most, times = max(collections.Counter(ids).items(), key=lambda pair: pair[1], default=("", 0))
    if _ZEROS.fullmatch(most) and 2 * times > len(ids):  # Else it is the first of counted ids.
        ids = ["" if key == most else key for key in ids]
    names = [
        "" if known else person_key(h.patient_name) for known, h in zip(ids, headers, strict=True)
    ]
    names = _unless_constant(names, trained)
    people = [known or name for known, name in zip(ids, names, strict=True)]
    # A study counts beside a patient too: some anonymisers give each file an id of its own.
    studies = _unless_common([header.study for header in headers], people, trained)
    series = _unless_common([header.series for header in headers], people, trained)
    series = ["" if p or s else uid for p, s, uid in zip(people, studies, series, strict=True)]
    return {_ID: ids, _NAME: names, _STUDY: studies, _SERIES: series}


def _person_key(text: str) -> str:
    return "" if is_placeholder(text) else group_key(text)


def _unless_constant(keys: list[str], trained: int) -> list[str]:
    """Drops a value that most images have, if no image has another."""
    seen = collections.Counter(filter(None, keys[:trained]))
    if len(seen) == 1 and 2 * seen.total() > trained:
        return ["" if key in seen else key for key in keys]
    return keys


def _unless_common(uids: list[str], people: Sequence[str], trained: int) -> list[str]:
    """Drops a UID that all the images have, or that most have though their patients differ.

    Patients of one file each may be an anonymiser's ids for the slices of one large study.
    """
    counts = collections.Counter(uids[:trained])
    for uid, times in counts.most_common(1):
        owners = {person for person, own in zip(people, uids, strict=True) if own == uid} - {""}
        if times == trained or (2 * times > trained and 1 < len(owners) < times):
            return ["" if own == uid else own for own in uids]
    return uids


def patient_numbers(inputs: SourceImages, entries: Sequence[Entry]) -> list[int | None]:
    """The patient of each of a split's images. In another split, only a training image's counts."""
    own = [entry.image for entry in entries]
    if inputs.arguments.group is False or not any(map(may_be_dicom, filter(None, own))):
        return [None] * len(entries)
    trained = [entry.image for entry in inputs.entries]
    numbers = find_patients(inputs, trained).numbers
    if entries is inputs.entries:
        return numbers
    joint = find_patients(inputs, [*trained, *own], len(trained)).numbers
    as_trained = dict(zip(joint, numbers, strict=False))
    return [as_trained.get(number) for number in joint[len(trained) :]]


def patient_decisions(inputs: SourceImages, num_folds: int) -> list[Decision]:
    """Tells of the patients, and of those in other splits too. Refuses too few for the folds."""
    images = [entry.image for entry in inputs.entries if entry.image]
    if not any(may_be_dicom(image) and inputs.headers.of(image) for image in images):
        return []
    decisions = []
    if inputs.arguments.group is False:
        decisions.append(Decision("patients", "not kept in one fold", "leave out --no-group"))
    else:
        patients = find_patients(inputs, images)
        _refuse_too_few(inputs, patients, num_folds)
        decisions.append(Decision("patients", _described(patients), NO_GROUP))
    for split, place, names in other_images(inputs):
        own = list(map(place.file, names))
        numbers = find_patients(inputs, [*images, *own], len(images)).numbers
        trained = set(numbers[: len(images)]) - {None}
        shared = [
            name for name, n in zip(names, numbers[len(images) :], strict=True) if n in trained
        ]
        if shared:
            advice = ". A score on it may be too high: go by the folds" if split == "test" else ""
            choice = (
                f"as the source chose it, though by their headers {len(shared):,} of "
                f"{len(own):,}, such as {quoted(shared[0], 200)}, share a patient with "
                f"training images{advice}"
            )
            decisions.append(Decision(f"{split} split", choice))
    return decisions


def _described(patients: Patients) -> str:
    if not patients.tags:
        return "none are known, since no id, study or series in the headers tells images apart"
    count = len(set(patients.numbers) - {None})
    if list(patients.tags) == [_ID]:
        text = f"{count:,} by {_ID}"
    else:
        tags = listed([f"{tag} ({counted(n, 'image')})" for tag, n in patients.tags.most_common()])
        where = "where" if _ID in patients.tags else "since"
        text = f"{count:,} by {tags}, {where} {_ID} is empty, a placeholder or the same in all"
    if unknown := patients.numbers.count(None):
        text += f", and {counted(unknown, 'image')} without any"
    return f"{text}. Each stays in one fold"


def _refuse_too_few(inputs: SourceImages, patients: Patients, num_folds: int) -> None:
    count = len(set(patients.numbers) - {None}) + patients.numbers.count(None)
    if count < num_folds <= len(patients.numbers):
        fewer = f"--num-folds {count} (num_folds=) gives fewer folds. " if count > 1 else ""
        raise DataError(
            f"By {listed(list(patients.tags))}, the images of {inputs.images.path} are those of "
            f"{counted(count, 'patient')}. Those should stay in one fold each, and cannot fill "
            f"{num_folds}. {fewer}{NO_GROUP} parts them, so scores on another patient may be "
            "lower than yours."
        )
