"""An image's fingerprint, and the search for matches among fingerprints."""

from __future__ import annotations

import dataclasses
import struct
from collections.abc import Sequence

import google_crc32c
import numpy as np
from threadpoolctl import threadpool_limits

from sartorius_cassava_datasets.folds.similarity.near_duplicates import find_near_duplicates
from sartorius_cassava_datasets.folds.similarity.same_field import (
    find_same_fields,
    local_contrast,
    make_field_map,
)
from sartorius_cassava_datasets.folds.similarity.thumbnails import THUMBNAIL, make_thumbnail

# The parts of a fingerprint. The checksum leads, so that sorting fingerprints shuffles them.
_HEADER = struct.Struct("<4I")
GREY = slice(_HEADER.size, _HEADER.size + THUMBNAIL.itemsize)
CONTRAST = slice(GREY.stop, GREY.stop + THUMBNAIL.itemsize)
FIELD = slice(CONTRAST.stop, None)

# A field that changed little looks like a rough copy. This chooses only the name of the match.
_PLAIN_COPY = 950


@dataclasses.dataclass(frozen=True, order=True)
class Match:
    """Two images that belong in one fold, by position, with `first < second`."""

    first: int
    second: int
    kind: str
    """One of "identical" (the same pixels), "near-duplicate" and "same-field"."""
    score: float
    """A correlation, up to 1. Each kind has its own scale."""


def fingerprint(pixels: np.ndarray, *, same_field: bool, wide: bool = False) -> bytes:
    """All that `find_matches` needs of a uint8 or uint16 (height, width, 1 or 3) image."""
    pixels = np.ascontiguousarray(pixels)
    header = _HEADER.pack(google_crc32c.value(pixels.view(np.uint8)), *pixels.shape)
    if pixels.dtype == np.uint16:
        pixels = (pixels.astype(np.uint32) * 255 // max(int(pixels.max()), 255)).astype(np.uint8)
    parts = [header, make_thumbnail(pixels)]
    if same_field:
        # A cell's dark body and bright halo cancel in a grey thumbnail, but not in its contrast.
        contrast = local_contrast(pixels)
        parts += [make_thumbnail(contrast), make_field_map(contrast)]
    return b"".join(parts)


def find_matches(
    fingerprints: Sequence[bytes], *, same_field: bool, wide: bool = False
) -> list[Match]:
    """The pairs that belong together, sorted. The groups they form ignore the images' order.

    Of several identical images, the first stands for all: the others are paired only with it.
    """
    position: dict[bytes, int] = {}
    matches = {}
    for second, value in enumerate(fingerprints):
        first = position.setdefault(value, second)
        if first != second:
            matches[first, second] = Match(first, second, "identical", 1.0)
    distinct = sorted(position)
    if len(distinct) > 1:
        # BLAS's threads spin while they wait, which on busy cores is many times slower than one.
        with threadpool_limits(1, "blas"):
            found = _search(distinct, same_field)
        for pair, (kind, score) in found.items():
            first, second = sorted(position[distinct[image]] for image in pair)
            matches[first, second] = Match(first, second, kind, score / 1000)
    return sorted(matches.values())


def _search(distinct: list[bytes], same_field: bool) -> dict[tuple[int, int], tuple[str, int]]:
    copies = find_near_duplicates(lambda image: distinct[image][GREY], len(distinct))
    fields = {}
    if same_field:
        by_contrast = find_near_duplicates(lambda image: distinct[image][CONTRAST], len(distinct))
        copies |= {pair: max(score, copies.get(pair, 0)) for pair, score in by_contrast.items()}
        fields = find_same_fields([value[FIELD] for value in distinct])
    found = {pair: ("near-duplicate", score) for pair, score in copies.items()}
    for pair, score in fields.items():
        if copies.get(pair, 0) < _PLAIN_COPY:
            found[pair] = "same-field", score
    return found
