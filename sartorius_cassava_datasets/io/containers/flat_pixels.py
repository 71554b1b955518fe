"""Pixels that run row by row, in a column each or in one field, without their shape."""

from __future__ import annotations

import collections
import contextlib
import itertools
import math
import re
from collections.abc import Sequence

import numpy as np

from sartorius_cassava_datasets.errors import DataError
from sartorius_cassava_datasets.io.containers.container import Shape, as_npy
from sartorius_cassava_datasets.io.table_values import decimal_mark, parse_float, quoted
from sartorius_cassava_datasets.wording import listed

FEWEST_VALUES = 4
"""Fewer numbered columns than this, or numbers in a field, are no image."""

_NUMBERS = re.compile("[0-9]+")
_FIELD = re.compile(r"[\[\]\s0-9.,eE+-]+")
_FIELD_PUNCTUATION = str.maketrans("[]", "  ")
_MOST_SHAPES = 3


def pixel_columns(names: Sequence[str]) -> list[int]:
    """The places of the most columns whose names differ only in numbers, in the file's order.

    Such are pixel0, pixel1 and so on; 0, 1; or 1x1, 1x2. With r0, g0 and b0, all three count.
    """
    families = list(map(_family, names))
    counts = collections.Counter(family for family in families if "0" in family)
    most = max(counts.values(), default=0)
    if most < FEWEST_VALUES:
        return []
    return [place for place, family in enumerate(families) if counts[family] == most]


def check_order(names: Sequence[str], file: str) -> None:
    """Refuses pixels' columns that were sorted as text, or shuffled: their images would be too."""
    numbers = [_NUMBERS.findall(name) for name in names]
    if any(len(own) != 1 for own in numbers) or len(set(map(_family, names))) > 1:
        return
    for place, (first, second) in enumerate(itertools.pairwise(int(own[0]) for own in numbers)):
        if first > second:
            raise DataError(
                f"In {file}, the column {quoted(names[place])} comes before "
                f"{quoted(names[place + 1])}, so the pixels may run in the order of the columns or "
                "of their numbers. Put the columns in the pixels' order, and number them so."
            )


def _family(name: str) -> str:
    return _NUMBERS.sub("0", name.strip().casefold())


def split_field(text: str) -> list[str]:
    """The values of a field such as "70 80 82" or "[70, 80, 82]"."""
    if "[" in text or ", " in text or " " not in text.strip():
        text = text.translate(_FIELD_PUNCTUATION).replace(",", " ")
    return text.split()


def values_in_field(cells: Sequence[str]) -> int:
    """How many numbers most of a column's first cells list; 0 if they are no flat pixels."""
    counts = [len(split_field(cell)) if _FIELD.fullmatch(cell) else 0 for cell in cells if cell]
    count = collections.Counter(counts).most_common(1)[0][0] if counts else 0
    return count if count >= FEWEST_VALUES else 0


def fitting_shapes(count: int) -> list[tuple[int, ...]]:
    """The likeliest shapes of so many values: the squarest first, grey or in colour."""
    shapes: list[tuple[int, ...]] = []
    for channels in ((), (3,), (4,)):
        pixels, rest = divmod(count, math.prod(channels))
        sides = [side for side in range(math.isqrt(pixels), 0, -1) if pixels % side == 0]
        if rest or (channels == (4,) and (shapes[0][0] == shapes[0][1] or sides[0] ** 2 != pixels)):
            continue
        for height in sides[:_MOST_SHAPES]:
            shapes += [(height, pixels // height, *channels), (pixels // height, height, *channels)]
    return sorted(dict.fromkeys(shapes), key=lambda shape: max(shape[:2]) / min(shape[:2]))


def checked_shape(shape: Shape | None, count: int, file: str) -> Shape:
    """The given shape. Raises DataError, with those that fit, if it is missing or wrong."""
    if shape and math.prod(shape) == count:
        return shape
    shapes = fitting_shapes(count)[:6]
    if shape and count % math.prod(shape[:2]) == 0:
        channels = count // math.prod(shape[:2])
        shapes.insert(0, tuple(shape[:2]) if channels == 1 else (*shape[:2], channels))
    problem = "and does not give their shape"
    if shape:
        problem = f"and the shape {shape} needs {math.prod(shape):,}"
    remedy = (
        f"Give --shape {','.join(map(str, shapes[0]))} (shape={shapes[0]}), or another height and "
        f"width that fit: {listed(list(map(str, dict.fromkeys(shapes))), 'or', most=7)}."
    )
    if shape and 0 < count - math.prod(shape) < FEWEST_VALUES:
        remedy += " If a label or an id is numbered as the pixels' columns are, rename it."
    raise DataError(f"{file} has {count:,} pixel values an image, {problem}. {remedy}")


def image_of_texts(
    texts: Sequence[str], shape: Shape, delimiter: str = ",", columns: Sequence[str] = ()
) -> bytes | str:
    """The .npy file of values written as text, or a clause that says what is wrong with them."""
    if len(texts) != math.prod(shape):
        return wrong_count(len(texts), shape)
    line = "|".join(texts)
    # Beside semicolons, a point may set off thousands.
    if line and (delimiter != ";" or "." not in line):
        with contextlib.suppress(ValueError):
            return as_npy(np.loadtxt([line], delimiter="|", comments=None).reshape(shape))
    try:
        return as_npy(_typed_numbers(texts, delimiter, columns).reshape(shape))
    except ValueError as error:
        return str(error)


def wrong_count(count: int, shape: Shape) -> str:
    return f"the row has {count:,} pixel values, and the shape {shape} needs {math.prod(shape):,}"


def _typed_numbers(texts: Sequence[str], delimiter: str, columns: Sequence[str]) -> np.ndarray:
    """Numbers as people and spreadsheets write them. Raises ValueError, with a clause."""
    decimal, numbers = decimal_mark(texts, delimiter), {}
    for text in dict.fromkeys(texts):
        try:
            numbers[text] = math.nan if text.lower() == "nan" else parse_float(text, decimal)
        except ValueError as error:
            place = texts.index(text)
            where = f"column {quoted(columns[place])}" if columns else f"pixel value {place + 1:,}"
            raise ValueError(f"in {where}, {error}") from None
    return np.array([numbers[text] for text in texts])
