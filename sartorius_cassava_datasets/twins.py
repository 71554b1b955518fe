"""The wide search over prepared datasets: which of their images are copies of one another."""

from __future__ import annotations

import contextlib
import hashlib
import json
from collections.abc import Iterator, Sequence

from sartorius_cassava_datasets.errors import warn
from sartorius_cassava_datasets.folds.similarity import Match, find_matches, fingerprint
from sartorius_cassava_datasets.formats.paths import write_file
from sartorius_cassava_datasets.geometry.resizing import ImageResizer
from sartorius_cassava_datasets.parallel import ThreadRunner, progress_bar
from sartorius_cassava_datasets.store.configs import TRAIN
from sartorius_cassava_datasets.store.manifest import ExampleRow, read_source_record
from sartorius_cassava_datasets.store.prepared import Prepared

LEAST_SIDE = 64
"""Below this, stored pixels no longer show every twin."""
_METHOD = "wide-1"
_IMAGES_A_TASK = 64
_found: dict[str, list[Match]] = {}


def find_copies(datasets: Sequence[Prepared], *, save: bool = True) -> list[Match]:
    """The matching pairs among all their images, which are numbered one dataset after another.

    It reads the stored pixels, so it needs no source and works on folders of any release. With
    `save`, the result is kept beside the first dataset, where that may be written to.
    """
    prints = [prepared.manifest.fingerprint for prepared in datasets]
    key = hashlib.sha256(" ".join([_METHOD, *prints]).encode()).hexdigest()[:24]
    cache, searched = datasets[0].path.parents[1] / ".twins" / f"{key}.json", False
    if key not in _found:
        try:
            _found[key] = [Match(*values) for values in json.loads(cache.read_bytes())]
        except (OSError, ValueError, TypeError):
            fingerprints = [value for prepared in datasets for value in _fingerprints(prepared)]
            _found[key], searched = find_matches(fingerprints, same_field=False, wide=True), True
    if save:
        with contextlib.suppress(OSError):
            if searched or not cache.exists():
                write_file(
                    cache, json.dumps([list(vars(m).values()) for m in _found[key]]).encode()
                )
    return _found[key]


def same_files(datasets: Sequence[Prepared]) -> Iterator[tuple[int, int]]:
    """The pairs, numbered as above, that were built from the same bytes. No resizing hides
    these."""
    first: dict[str, int] = {}
    digests = (
        record[f"{TRAIN if row.group >= 0 else row.split}/{row.image_id}"][0]
        for prepared in datasets
        for record in [read_source_record(prepared.path, prepared.manifest)]
        for row in prepared.examples
    )
    return ((first.setdefault(digest, number), number) for number, digest in enumerate(digests))


def is_too_small(prepared: Prepared) -> bool:
    shrunk = (
        row for row in prepared.examples if prepared.stored_size(row) < (row.height, row.width)
    )
    return any(min(prepared.stored_size(row)) < LEAST_SIDE for row in shrunk)


def warn_if_too_small(prepared: Prepared) -> None:
    if is_too_small(prepared):
        warn(
            f"{prepared.full_name} stores images under {LEAST_SIDE} pixels a side, at which the "
            "search for twins misses some. A larger resolution is guarded better."
        )


def _fingerprints(prepared: Prepared) -> list[bytes]:
    def of_rows(rows: Sequence[ExampleRow]) -> list[bytes]:
        return [_fingerprint(prepared, row) for row in rows]

    rows = prepared.examples
    tasks = [rows[start : start + _IMAGES_A_TASK] for start in range(0, len(rows), _IMAGES_A_TASK)]
    found: list[bytes] = []
    with progress_bar(f"Looking for twins in {prepared.name}", len(rows), "images") as bar:
        for values in ThreadRunner().map(of_rows, tasks):
            found += values
            bar.update(len(values))
    return found


def _fingerprint(prepared: Prepared, row: ExampleRow) -> bytes:
    """A stretched image gets its shape back first, since that says where its centre square is."""
    pixels = prepared.read(row.index, ["image"])["image"]
    if prepared.config and prepared.config.resolution.size:
        scale = min(1, (pixels.shape[0] * pixels.shape[1] / (row.height * row.width)) ** 0.5)
        size = max(1, round(row.height * scale)), max(1, round(row.width * scale))
        pixels = ImageResizer(pixels).resize(*size)
    return fingerprint(pixels, same_field=False, wide=True)
