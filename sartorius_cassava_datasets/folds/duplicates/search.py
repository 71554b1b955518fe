"""The search for duplicates: its settings, an image's fingerprint, and the matches among those."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import hashlib
import struct
import threading
from collections import defaultdict
from collections.abc import Sequence

import google_crc32c
import numpy as np
from threadpoolctl import ThreadpoolController

from sartorius_cassava_datasets.errors import UsageError
from sartorius_cassava_datasets.folds.duplicates.arithmetic import to_8_bits
from sartorius_cassava_datasets.folds.duplicates.close_ups import CLOSE_UP, Images, make_close_up
from sartorius_cassava_datasets.folds.duplicates.crowds import crowd_members, split_crowds
from sartorius_cassava_datasets.folds.duplicates.equalising import to_grey_levels
from sartorius_cassava_datasets.folds.duplicates.near_duplicates import (
    NARROW,
    WIDE,
    Method,
    Thumbnails,
    find_near_duplicates,
)
from sartorius_cassava_datasets.folds.duplicates.same_field import (
    HEIGHT,
    WIDTH,
    find_same_fields,
    local_contrast,
    make_field_map,
)
from sartorius_cassava_datasets.folds.duplicates.thumbnails import (
    THUMBNAIL,
    is_faint,
    make_thumbnail,
    make_views,
)
from sartorius_cassava_datasets.graphs import join_groups
from sartorius_cassava_datasets.io.no_data import where_missing
from sartorius_cassava_datasets.io.pixel_types import is_picture

# A fingerprint is a header and the grey views; the contrast's views, for same fields or a faint
# image; the field map, for same fields; and the close-up, to split look-alikes.
# The checksum leads, so that sorting fingerprints shuffles them.
_HEADER = struct.Struct("<4I")
_BLANK = bytes(_HEADER.size)
FIELD = slice(-HEIGHT * WIDTH, None)

_GREY_SIDE, _FIELD_SIDE = 128, 512

# Ranking and viewing a CT slice is dozens of short NumPy calls. Two threads at that work would hand
# each other the interpreter's lock at every call, which takes longer than the calls do.
_SMALL_IMAGE = 512 * 512
_ONE_AT_A_TIME = threading.Lock()

# A field that changed little looks like a rough copy. This chooses only the name of the match.
_PLAIN_COPY = 950


@dataclasses.dataclass(frozen=True)
class Search:
    """Which images are looked for, to be kept in one fold. docs/folds.md describes each."""

    wide: bool = True
    same_field: bool = False
    near_duplicates: bool = True
    """If false, only images with the same pixels are joined, whatever the other fields say."""
    split_look_alikes: bool = True
    """Whether the wide search tells apart the pictures of a fixed camera. A prepared folder keeps
    its groups either way, so this is no part of what makes one stale."""

    @property
    def declaration(self) -> object:
        """The part that makes prepared data stale if it changes."""
        return (self.wide, self.same_field) if self.near_duplicates else "identical"


@dataclasses.dataclass(frozen=True, order=True)
class Match:
    """Two images that belong in one fold, by position, with `first < second`."""

    first: int
    second: int
    kind: str
    """One of "identical" (the same pixels), "near-duplicate" and "same-field"."""
    score: float
    """A correlation, up to 1. Each kind has its own scale."""


def fingerprint(
    pixels: np.ndarray,
    *,
    same_field: bool,
    wide: bool = False,
    near_duplicates: bool = True,
    split_look_alikes: bool = True,
    no_data: float | None = None,
) -> bytes:
    """All that `find_matches` needs of a (height, width, channels) image.

    The options but `no_data` are the fields of `Search`. `wide` prepares for the search that also
    finds quarter turns and centre squares.
    """
    pixels = np.ascontiguousarray(pixels)
    header = _HEADER.pack(google_crc32c.value(pixels.view(np.uint8)), *pixels.shape)
    missing = where_missing(pixels, no_data)
    if wide and is_blank(pixels, missing):
        header = _BLANK
    if not near_duplicates:
        # Without a thumbnail beside it, the header's 32-bit checksum would collide in a large set.
        return header + hashlib.sha256(pixels.data).digest()
    has_shades = is_picture(pixels.shape[2], pixels.dtype) and no_data is None
    is_brief = not has_shades and not same_field and pixels.size <= _SMALL_IMAGE
    with _ONE_AT_A_TIME if is_brief else contextlib.nullcontext():
        if has_shades:
            pixels = to_8_bits(pixels)
        else:
            pixels = to_grey_levels(pixels, missing, _FIELD_SIDE if same_field else _GREY_SIDE)
        make = make_views if wide else make_thumbnail
        parts = [header, make(pixels)]
        if same_field or (wide and is_faint(parts[1][: THUMBNAIL.itemsize])):
            # A cell's dark body and bright halo cancel in a grey thumbnail, not in its contrast.
            contrast = local_contrast(pixels)
            parts.append(make(contrast))
            if same_field:
                parts.append(make_field_map(contrast))
        if wide and split_look_alikes:
            parts.append(make_close_up(pixels))
    return b"".join(parts)


def is_blank(pixels: np.ndarray, missing: np.ndarray | None = None) -> bool:
    """Whether an image has one colour, wherever it has any data."""
    if missing is not None:
        planes = (pixels[..., c][~missing[..., c]] for c in range(pixels.shape[2]))
        return all((values == values[:1]).all() for values in planes)
    # The middle row settles it for nearly every image.
    middle = pixels[len(pixels) // 2]
    return middle.tobytes() == middle[0].tobytes() * len(middle) and bool((pixels == middle).all())


def find_matches(
    fingerprints: Sequence[bytes],
    *,
    same_field: bool,
    wide: bool = False,
    near_duplicates: bool = True,
    split_look_alikes: bool = True,
) -> list[Match]:
    """The pairs that belong together, sorted. The groups they form ignore the images' order.

    Of several identical images, the first stands for all: the others are paired only with it. In
    the `wide` search an image of one colour matches nothing, as it has nothing to leak.
    """
    method = WIDE if wide else NARROW
    close_up = CLOSE_UP.itemsize if wide and split_look_alikes else 0
    if near_duplicates and any(
        len(value) != _length(value, method, same_field) + close_up for value in fingerprints
    ):
        raise UsageError(
            f"The fingerprints must be made with {same_field=}, {wide=} and {split_look_alikes=}."
        )
    position: dict[bytes, int] = {}
    matches = {}
    for second, value in enumerate(fingerprints):
        if value.startswith(_BLANK):
            continue
        first = position.setdefault(value, second)
        if first != second:
            matches[first, second] = Match(first, second, "identical", 1.0)
    distinct = sorted(position)
    if near_duplicates and len(distinct) > 1:
        # BLAS's threads spin while they wait, which on busy cores is many times slower than one.
        with _thread_pools().limit(limits=1, user_api="blas"):
            near_matches = _search(distinct, same_field, method, close_up)
        for pair, (kind, score) in near_matches.items():
            first, second = sorted(position[distinct[image]] for image in pair)
            matches[first, second] = Match(first, second, kind, score / 1000)
    return sorted(matches.values())


@functools.cache
def _thread_pools() -> ThreadpoolController:
    """Finding them means reading the list of every library that the process has loaded."""
    return ThreadpoolController()


def find_duplicates_between(
    fingerprints_a: Sequence[bytes], fingerprints_b: Sequence[bytes]
) -> list[tuple[int, int]]:
    """The sorted (position in a, position in b) of all images that would share a group.

    The fingerprints are wide ones. Same fields count only if both sides were made for them.
    """
    both = [*fingerprints_a, *fingerprints_b]
    close_up = CLOSE_UP.itemsize
    for_fields = [len(value) == _length(value, WIDE, same_field=True) + close_up for value in both]
    same_field = all(for_fields)
    both = [
        value[: _length(value, WIDE, same_field)] + value[-close_up:] if longer else value
        for value, longer in zip(both, for_fields, strict=True)
    ]
    matches = find_matches(both, same_field=same_field, wide=True)
    groups = join_groups(len(both), ((match.first, match.second) for match in matches))
    in_b = defaultdict(list)
    for b, group in enumerate(groups[len(fingerprints_a) :]):
        in_b[group].append(b)
    return [(a, b) for a in range(len(fingerprints_a)) for b in in_b.get(groups[a], ())]


def _length(value: bytes, method: Method, same_field: bool) -> int:
    """The length of this image's fingerprint for such a search, without a close-up."""
    views = method.views * THUMBNAIL.itemsize
    if same_field:
        return _HEADER.size + 2 * views + HEIGHT * WIDTH
    faint = method is WIDE and is_faint(value[_HEADER.size :][: THUMBNAIL.itemsize])
    return _HEADER.size + (2 * views if faint else views)


def thumbnails_of(fingerprints: Sequence[bytes], method: Method, skip: int = 0) -> Thumbnails:
    """The views of the grey levels; or, skipping those, the views of the contrast."""

    def thumbnail(number: int) -> bytes:
        image, view = divmod(number, method.views)
        start = _HEADER.size + (skip + view) * THUMBNAIL.itemsize
        return fingerprints[image][start : start + THUMBNAIL.itemsize]

    return thumbnail


def _search(
    distinct: list[bytes], same_field: bool, method: Method, close_up: int
) -> dict[tuple[int, int], tuple[str, int]]:
    """The kind and the score of each matching pair among distinct fingerprints.

    `close_up` is the length of the close-up that ends each fingerprint, or 0.
    """
    copies = find_near_duplicates(thumbnails_of(distinct, method), len(distinct), method)
    grey_only = _HEADER.size + method.views * THUMBNAIL.itemsize + close_up
    images = [image for image, value in enumerate(distinct) if len(value) > grey_only]
    contrasts = thumbnails_of([distinct[image] for image in images], method, skip=method.views)
    for (first, second), score in find_near_duplicates(contrasts, len(images), method).items():
        pair = images[first], images[second]
        copies[pair] = max(score, copies.get(pair, 0))
    if close_up and crowd_members(len(distinct), copies).any():
        close_ups = [memoryview(value)[-close_up:] for value in distinct]
        copies = split_crowds(Images(thumbnails_of(distinct, method), close_ups), copies)
    fields = {}
    if same_field:
        fields = find_same_fields([value[: len(value) - close_up][FIELD] for value in distinct])
    matches = {pair: ("near-duplicate", score) for pair, score in copies.items()}
    for pair, score in fields.items():
        if copies.get(pair, 0) < _PLAIN_COPY:
            matches[pair] = "same-field", score
    return matches
