"""Keys that may state the shape of a raw buffer: `height` and `width`, or `image/shape`."""

from __future__ import annotations

import re
from collections.abc import Iterable

from sartorius_cassava_datasets.records.stream import Features

SizeKeys = tuple[str, ...]
"""Keys whose integers, one after another, are the leading dimensions of a shape."""

_MOST_SETS = 16
_MAX_RANK = 6
_AXES = (("height", "width"), ("rows", "cols"), ("rows", "columns"), ("h", "w"))
_DEPTHS = ("depth", "channels", "channel", "num_channels", "n_channels", "bands", "c", "d")
_SHAPE_NAME = re.compile(r"(shape|size|dims)$", re.I)


def candidate_sets(keys: Iterable[str]) -> list[SizeKeys]:
    """The sets of keys whose names suggest a shape. Whether they fit is for the records to show."""
    by_lower_case = {key.lower(): key for key in sorted(keys)}
    sets: list[SizeKeys] = []
    for lower, key in by_lower_case.items():
        for down, across in _AXES:
            before, found, after = lower.rpartition(down)
            width = by_lower_case.get(before + across + after)
            if found and width and (len(down) > 1 or not (before[-1:] + after[:1]).isalpha()):
                names = [before + depth + after for depth in _DEPTHS] + list(_DEPTHS)
                depth = next((by_lower_case[name] for name in names if name in by_lower_case), None)
                sets += [(key, width, depth), (key, width)] if depth else [(key, width)]
        if _SHAPE_NAME.search(key):
            sets.append((key,))
    return sets[:_MOST_SETS]


def stated_sizes(features: Features, keys: SizeKeys) -> tuple[int, ...] | None:
    """The dimensions that one record states under `keys`; None if they are not dimensions."""
    sizes: list[int] = []
    for key in keys:
        values = features[key].int64_list.value if key in features else ()
        if not 0 < len(values) <= (_MAX_RANK if len(keys) == 1 else 1):
            return None
        sizes.extend(values)
    return tuple(sizes) if len(sizes) > 1 and min(sizes) >= 0 else None


def kinship(key: str, keys: SizeKeys) -> int:
    """How many words the names share: `mask` belongs with `mask_height`, not `image_height`."""
    words = [set(re.findall(r"[^\W_]+", name.lower())) for name in (key, keys[0])]
    return len(words[0] & words[1])
