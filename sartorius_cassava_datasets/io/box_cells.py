"""Boxes in a table's cells, and what the names of columns and keys say of their format."""

from __future__ import annotations

import ast
import functools
import json
import math
import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from sartorius_cassava_datasets.io.box_records import MAX_BOXES, ROTATED_REMEDY
from sartorius_cassava_datasets.io.refusals import Unsupported
from sartorius_cassava_datasets.io.table_labels import parse_flag
from sartorius_cassava_datasets.io.table_values import (
    is_missing,
    name_key,
    number_in,
    parse_float,
    quoted,
)
from sartorius_cassava_datasets.wording import counted

MAX_CELL_CHARACTERS = 8 << 20

ANGLE = re.compile("(b?box)?(angle|rotation|theta)")
CROWD = re.compile("(is)?crowd|isgroupof")
DIFFICULT = re.compile("(is)?difficult")
"""What keys and columns that say more of a box are called."""

_NO_BOX = ("nobox", "noboxes", "set")
_NUMPY_NUMBER = re.compile(r"np\.\w+\(([^()]*)\)")
_ARRAY = re.compile(r"\b(?:array|tensor|list)(?=\()|,\s*dtype=[\w.]+")
_BETWEEN_BOXES = re.compile(r"[\[\]();|]")
_AFFIX = re.compile("^(bounding)?(bbox|box|bb|roi|rect)|(px|pixels?|norm(alized)?|rel)$")
_BOX_KEY = re.compile("(bounding|bnd|b)?box")
_CLASS_KEYS = [
    re.compile(names)
    for names in (
        "(class|label|category)name|rectanglelabels",
        "class|label|category|cls",
        "(class|label|category)id",
        "name",
    )
]
"""The better ones first."""
_ROLES = {
    "x": "x|x1",
    "y": "y|y1",
    "left": "xmin|minx|left|x0|xtl|xleft|xstart",
    "top": "ymin|miny|top|y0|ytl|ytop|ystart",
    "right": "xmax|maxx|right|x2|xbr|xright|xend",
    "bottom": "ymax|maxy|bottom|y2|ybr|ybottom|yend",
    "cx": "cx|xc|xcent(er|re)|cent(er|re)x|xmid",
    "cy": "cy|yc|ycent(er|re)|cent(er|re)y|ymid",
    "w": "w|width",
    "h": "h|height",
}
_LAYOUTS = {
    "xywh": ("x left", "y top", "w", "h"),
    "xyxy": ("x left", "y top", "right", "bottom"),
    "yxyx": ("y top", "x left", "bottom", "right"),
    "cxcywh": ("x cx", "y cy", "w", "h"),
}


class CellBox(NamedTuple):
    numbers: Sequence[float]
    keys: tuple[str, ...] = ()
    """The numbers' names, where the cell has dicts."""
    name: str = ""
    """The class, where such a dict has one."""
    is_crowd: bool = False
    is_difficult: bool = False
    size: tuple[int, int] | None = None
    """The image's height and width, which Label Studio states."""


class _Keys(NamedTuple):
    """Those of a dict's keys that say each thing."""

    numbers: tuple[str, ...]
    classes: list[str]
    angles: list[str]
    crowd: list[str]
    difficult: list[str]


def _roles(names: Sequence[str]) -> list[str]:
    """What each name stands for, such as "left"; empty for one that says nothing."""
    keys = [_AFFIX.sub("", name_key(name)) for name in names]
    if "x0" in keys:  # x1 is then the far side.
        keys = [key.replace("1", "2") for key in keys]
    return [next((r for r, names in _ROLES.items() if re.fullmatch(names, k)), "") for k in keys]


def formats_named(names: Sequence[str]) -> list[str]:
    """The formats that four columns or keys of these names may hold, in this order."""
    roles = _roles(names)
    return [
        box_format
        for box_format, layout in _LAYOUTS.items()
        if len(roles) == 4 and all(r in part.split() for r, part in zip(roles, layout, strict=True))
    ]


def in_order(names: Sequence[str], box_format: str) -> tuple[str, ...]:
    """The four names among these that make a box, with x first unless the format has y first."""
    by_role = dict(zip(_roles(names), names, strict=True))
    corners = "yxyx" if box_format == "yxyx" else "xyxy"
    for layout in (_LAYOUTS[name] for name in (box_format, corners, "xywh", "cxcywh")):
        found = [[by_role[role] for role in part.split() if role in by_role] for part in layout]
        if all(found):
            return tuple(choices[0] for choices in found)
    return ()


def parse_number(text: str, decimal: str = "") -> float:
    """`parse_float`, but sooner for what most cells hold."""
    if decimal != "," and text.isascii() and text.replace(".", "", 1).isdigit() and len(text) < 30:
        return float(text)
    return parse_float(text, decimal)


def is_set(text: str) -> bool:
    """Whether a box's flag is on. Open Images writes -1 where it does not know."""
    return not is_missing(text) and text != "-1" and bool(parse_flag(text))


class CellReader:
    """Reads cells that hold a box or a list of them, as JSON, Python or NumPy write those."""

    def __init__(self, box_format: str) -> None:
        self._keys = functools.cache(functools.partial(_keys, box_format=box_format))

    def boxes(self, text: str) -> list[CellBox]:
        """Raises a ValueError that holds a clause."""
        if len(text) > MAX_CELL_CHARACTERS:
            raise ValueError(
                f"the cell is longer than the limit, {MAX_CELL_CHARACTERS:,} characters"
            )
        if is_missing(text) or (len(text) < 20 and name_key(text) in _NO_BOX):
            return []
        plain = _NUMPY_NUMBER.sub(r"\1", text)
        if max(map(plain.count, "{[;")) > MAX_BOXES + 1:
            raise ValueError(f"the cell has more boxes than the limit, {MAX_BOXES:,}")
        if "{" in plain:
            return list(map(self._from_dict, _dicts(plain)))
        plain = _ARRAY.sub("", plain)
        if plain.count("[") != plain.count("]") or plain.count("(") != plain.count(")"):
            raise ValueError(f"the brackets of {quoted(text)} do not close, as if it were cut off")
        groups = [part.replace(",", " ").split() for part in _BETWEEN_BOXES.split(plain)]
        groups = [words for words in groups if words]
        if groups and all(len(words) == 2 for words in groups) and len(groups) == 2:
            groups = [groups[0] + groups[1]]  # Two points.
        boxes = [CellBox([parse_number(word.strip("'\"")) for word in words]) for words in groups]
        for box in boxes:
            if len(box.numbers) != 4:
                raise ValueError(
                    f"{quoted(text)} has {counted(len(box.numbers), 'number')} where a box has "
                    "four (a rotated box, a score or a class is not read there)"
                )
        return boxes

    def _from_dict(self, box: Mapping[str, object]) -> CellBox:
        inner = next((value for key, value in box.items() if _BOX_KEY.fullmatch(key)), None)
        if isinstance(inner, dict):
            box = {**box, **{str(key): value for key, value in inner.items()}}
        keys = self._keys(tuple(box))
        if any(number_in(str(box[key])) for key in keys.angles):
            raise Unsupported("the cell holds a rotated box", ROTATED_REMEDY)
        names: tuple[str, ...]
        if isinstance(inner, list | tuple) and len(inner) == 4:
            numbers, names = list(map(_number, inner)), ()
        elif keys.numbers:
            numbers, names = [_number(box[key]) for key in keys.numbers], keys.numbers
        else:
            raise ValueError(
                f"the keys {quoted(', '.join(box))} do not name a box, as x, y, width and height "
                "do, or xmin, ymin, xmax and ymax, or a bbox of four numbers"
            )
        size = None
        if names == ("x", "y", "width", "height") and "original_width" in box:
            # Label Studio's numbers are percents.
            width, height = (_number(box.get(f"original_{side}")) for side in ("width", "height"))
            size, sides = (round(height), round(width)), (width, height) * 2
            numbers = [round(n * side / 100, 6) for n, side in zip(numbers, sides, strict=True)]
        return CellBox(
            numbers,
            names,
            _class(box[keys.classes[0]]) if keys.classes else "",
            any(is_set(str(box[key])) for key in keys.crowd),
            any(is_set(str(box[key])) for key in keys.difficult),
            size,
        )


def named(pattern: re.Pattern[str], names: Sequence[str]) -> list[str]:
    """Those of the keys or columns that the pattern matches, in any spelling."""
    return [name for name in names if pattern.fullmatch(name_key(name))]


def _keys(names: tuple[str, ...], box_format: str) -> _Keys:
    return _Keys(
        in_order(names, box_format),
        [name for pattern in _CLASS_KEYS for name in named(pattern, names)],
        *(named(pattern, names) for pattern in (ANGLE, CROWD, DIFFICULT)),
    )


def _class(value: object) -> str:
    if not isinstance(value, list):
        return str(value)
    if len(value) != 1:
        raise ValueError(f"a box has {counted(len(value), 'label')}, and not one")
    return str(value[0])


def _dicts(text: str) -> list[Mapping[str, object]]:
    try:
        try:
            value = json.loads(text)
        except ValueError:
            value = ast.literal_eval(text)
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        raise ValueError(
            f"{quoted(text)} is neither JSON nor a Python list, or is cut off"
        ) from None
    items = list(value) if isinstance(value, list | tuple) else [value]
    if not all(isinstance(item, dict) and all(isinstance(k, str) for k in item) for item in items):
        raise ValueError(f"{quoted(text)} is not a list of boxes")
    return [item for item in items if item]


def _number(value: object) -> float:
    if type(value) is float and math.isfinite(value):
        return value
    return parse_number(str(value))
