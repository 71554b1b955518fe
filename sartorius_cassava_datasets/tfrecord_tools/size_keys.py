"""Keys that may state the shape of a raw buffer: `height` and `width`, or `image/shape`."""

from __future__ import annotations

import re
from collections.abc import Iterable

from sartorius_cassava_datasets.tfrecord_tools.record_files import Features

SizeKeys = tuple[str, ...]
"""Keys whose integers, one after another, are the leading dimensions of a shape."""

_MOST_SETS = 16
_MAX_RANK = 6
_AXES = (("height", "width"), ("rows", "cols"), ("rows", "columns"), ("h", "w"))
_DEPTHS = ("depth", "channels", "channel", "num_channels", "n_channels", "bands", "c", "d")
_SHAPE_NAME = re.compile(r"(shape|size|dims?|len|length)$", re.I)
DTYPE_NAME = re.compile(r"d(ata_?)?type$", re.I)
_WHOLE_SHAPE_NAME = re.compile(r"(shape|dims?)$", re.I)


def candidate_sets(keys: Iterable[str]) -> list[SizeKeys]:
    """The sets of keys whose names suggest a shape. Whether they fit is for the records to show."""
    by_lower_case = {key.lower(): key for key in sorted(keys)}
    sets: list[SizeKeys] = []
    for lower, key in by_lower_case.items():
        for down, across in _AXES:
            before, height_word, after = lower.rpartition(down)
            width = by_lower_case.get(before + across + after)
            if height_word and width and (len(down) > 1 or not (before[-1:] + after[:1]).isalpha()):
                names = [before + depth + after for depth in _DEPTHS] + list(_DEPTHS)
                depth = next((by_lower_case[name] for name in names if name in by_lower_case), None)
                sets += [(key, width, depth), (key, width)] if depth else [(key, width)]
        if _SHAPE_NAME.search(key):
            sets.append((key,))
    # A bare `size` or `length` is the weakest evidence, so it is the first to be left out.
    sets.sort(key=lambda keys: len(keys) == 1 and not state_whole_shape(keys))
    return sets[:_MOST_SETS]


def stated_sizes(features: Features, keys: SizeKeys) -> tuple[int, ...]:
    """The dimensions that one record states under `keys`; empty if they are not valid."""
    sizes: list[int] = []
    for key in keys:
        values = features[key].int64_list.value if key in features else ()
        if not 0 < len(values) <= (_MAX_RANK if len(keys) == 1 else 1):
            return ()
        sizes.extend(values)
    return tuple(sizes) if min(sizes, default=0) >= 0 else ()


def kinship(key: str, keys: SizeKeys) -> int:
    """How many words the names share: `mask` belongs with `mask_height`, not `image_height`."""
    return len(_words(key) & _words(keys[0]))


def describes(name: str, key: str) -> bool:
    """`label/shape` describes `label/encoded`, and a bare `shape` may describe any key."""
    return _words(DTYPE_NAME.sub("", _SHAPE_NAME.sub("", name))) <= _words(key)


def state_whole_shape(keys: SizeKeys) -> bool:
    """A `size` may be a height and width, a side, or a count of bytes. A `shape` is all of it."""
    return len(keys) == 1 and bool(_WHOLE_SHAPE_NAME.search(keys[0]))


def _words(name: str) -> set[str]:
    return set(re.findall(r"[^\W_]+", name.lower()))
