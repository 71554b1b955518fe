"""The wide search over prepared datasets: which of their images are copies of one another."""

from __future__ import annotations

import collections
import contextlib
import hashlib
import json
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from sartorius_cassava_datasets.folds.duplicates import Match, find_matches, fingerprint
from sartorius_cassava_datasets.folds.duplicates.search import Search, is_blank
from sartorius_cassava_datasets.geometry.resizing import ImageResizer
from sartorius_cassava_datasets.io.no_data import where_missing
from sartorius_cassava_datasets.io.paths import write_file
from sartorius_cassava_datasets.parallel import ThreadRunner, progress_bar
from sartorius_cassava_datasets.store.configs import TRAIN
from sartorius_cassava_datasets.store.manifest import (
    ExampleRow,
    declared_digest,
    read_source_record,
)
from sartorius_cassava_datasets.store.older_formats import recorded_declarations
from sartorius_cassava_datasets.store.overviews import read_overview
from sartorius_cassava_datasets.store.prepared import Prepared

LEAST_SIDE = 64
"""Below this, stored pixels no longer show every near-duplicate."""
_LEAST_SQUARE = 48
"""The same for an image's centre square, of which stretching leaves less."""
_METHOD = "wide-2"
_CACHE_FOLDER = ".twins"  # Prepared datasets already hold their results under this name.
_IMAGES_A_TASK = 64
_remembered: dict[str, list[Any]] = {}
T = TypeVar("T")


def find_copies(datasets: Sequence[Prepared], *, save: bool = True) -> list[Match]:
    """The matching pairs among all their images, which are numbered one dataset after another.

    It reads the stored pixels, so it needs no source and works on folders of any release.
    """
    near = finds_near_duplicates(datasets[0])

    def search() -> list[tuple[int, int, str, float]]:
        fingerprints = [value for prepared in datasets for value in _fingerprints(prepared, near)]
        matches = find_matches(fingerprints, same_field=False, wide=True, near_duplicates=near)
        return [(match.first, match.second, match.kind, match.score) for match in matches]

    method = _METHOD if near else "identical-1"
    return [Match(*values) for values in remembered(datasets, method, search, save=save)]


def finds_near_duplicates(prepared: Prepared) -> bool:
    """Whether the search in this dataset looks beyond identical images.

    False for a dataset that was built to join identical images only, as its own look alike.
    """
    declared = recorded_declarations(prepared.manifest).get("SEARCH")
    if declared is None:
        return True
    return declared != declared_digest(Search(near_duplicates=False).declaration)


def same_files(datasets: Sequence[Prepared]) -> list[tuple[int, int]]:
    """The pairs, numbered as above, that were built from the same bytes. No resizing hides these.

    An image of one colour pairs with nothing: it has nothing to leak, and would chain groups.
    """

    def compare() -> list[tuple[int, int]]:
        images = [(prepared, row) for prepared in datasets for row in prepared.examples]
        digests = (digest for prepared in datasets for digest in _digests(prepared))
        numbers = collections.defaultdict(list)
        for number, digest in enumerate(digests):
            numbers[digest].append(number)
        return [
            (first, other)
            for first, *others in numbers.values()
            if others and not _is_blank(*images[first])
            for other in others
        ]

    return [(first, second) for first, second in remembered(datasets, "files-1", compare)]


def remembered(
    datasets: Sequence[Prepared], method: str, compute: Callable[[], list[T]], *, save: bool = True
) -> list[T]:
    """The JSON list that `compute` gives, worked out once for these datasets and this method.

    With `save`, it is kept beside the first dataset, where that may be written to.
    """
    prints = [prepared.manifest.fingerprint for prepared in datasets]
    key = hashlib.sha256(" ".join([method, *prints]).encode()).hexdigest()[:24]
    cache = datasets[0].path.parents[1] / _CACHE_FOLDER / f"{key}.json"
    computed = False
    if key not in _remembered:
        try:
            _remembered[key] = list(json.loads(cache.read_bytes()))
        except (OSError, ValueError, TypeError):
            _remembered[key], computed = compute(), True
    if save:
        with contextlib.suppress(OSError):
            if computed or not cache.exists():
                write_file(cache, json.dumps(_remembered[key]).encode())
    return _remembered[key]


def is_too_small(prepared: Prepared) -> bool:
    """Whether some image was shrunk, along either axis, to less than the search needs."""
    for row in prepared.examples:
        square = min(row.height, row.width)
        for stored, side in zip(prepared.stored_size(row), (row.height, row.width), strict=True):
            if stored < side and (stored < LEAST_SIDE or stored * square / side < _LEAST_SQUARE):
                return True
    return False


def _digests(prepared: Prepared) -> list[str]:
    """The digest of each image's source files, in the order of the examples."""
    record = read_source_record(prepared.path, prepared.manifest)
    keys = (f"{TRAIN if row.group >= 0 else row.split}/{row.image_id}" for row in prepared.examples)
    return [record[key][0] for key in keys]


def _is_blank(prepared: Prepared, row: ExampleRow) -> bool:
    pixels = _pixels(prepared, row)
    return is_blank(pixels, where_missing(pixels, _no_data(prepared)))


def _pixels(prepared: Prepared, row: ExampleRow) -> np.ndarray:
    """The stored image; of a slide in tiles, a sample of it."""
    if prepared.has_tiled_slides:
        return read_overview(prepared, row.index, ["image"]).values["image"]
    return prepared.read(row.index, ["image"])["image"]


def _no_data(prepared: Prepared) -> float | None:
    return prepared.schema.traits.no_data if prepared.schema else None


def _fingerprints(prepared: Prepared, near_duplicates: bool) -> list[bytes]:
    def of_rows(rows: Sequence[ExampleRow]) -> list[bytes]:
        return [_fingerprint(prepared, row, near_duplicates) for row in rows]

    rows = prepared.examples
    tasks = [rows[start : start + _IMAGES_A_TASK] for start in range(0, len(rows), _IMAGES_A_TASK)]
    fingerprints: list[bytes] = []
    with progress_bar(f"Looking for copies in {prepared.name}", len(rows), "images") as bar:
        for values in ThreadRunner().map(of_rows, tasks):
            fingerprints += values
            bar.update(len(values))
    return fingerprints


def _fingerprint(prepared: Prepared, row: ExampleRow, near_duplicates: bool) -> bytes:
    """A stored image's fingerprint for the wide search.

    A stretched image gets its shape back first, since that says where its centre square is.
    """
    pixels = _pixels(prepared, row)
    if prepared.config and prepared.config.resolution.size:
        scale = min(1, (pixels.shape[0] * pixels.shape[1] / (row.height * row.width)) ** 0.5)
        size = max(1, round(row.height * scale)), max(1, round(row.width * scale))
        pixels = ImageResizer(pixels, no_data=_no_data(prepared)).resize(*size)
    return fingerprint(
        pixels,
        same_field=False,
        wide=True,
        near_duplicates=near_duplicates,
        no_data=_no_data(prepared),
    )
