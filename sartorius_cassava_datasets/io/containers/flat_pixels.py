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
from sartorius_cassava_datasets.io.containers.container import ContainerRows, Shape, as_npy
from sartorius_cassava_datasets.io.table_values import decimal_mark, parse_float, quoted
from sartorius_cassava_datasets.wording import listed

FEWEST_VALUES = 4
"""Fewer numbered columns than this, or numbers in a field, are no image."""

_NUMBERS = re.compile("[0-9]+")
_FIELD = re.compile(r"[\[\]\s0-9.,eE+-]+")
_FIELD_PUNCTUATION = str.maketrans("[]", "  ")
_MOST_SHAPES = 3
_COLOURS = ("red", "green", "blue", "alpha")


def pixel_columns(names: Sequence[str]) -> list[int]:
    """The places of the most columns whose names differ only in numbers, in the pixels' order.

    Such are pixel0, pixel1 and so on; 0, 1; or 1x1, 1x2. With r0, g0 and b0, all three count.
    """
    families = list(map(_family, names))
    counts = collections.Counter(family for family in families if "0" in family)
    most = max(counts.values(), default=0)
    if most < FEWEST_VALUES:
        return []
    places = [place for place, family in enumerate(families) if counts[family] == most]
    channels = [family for family, count in counts.items() if count == most]
    is_sorted_as_text = all(names[a] <= names[b] for a, b in itertools.pairwise(places))
    if is_sorted_as_text:
        channels.sort(key=_place_of_colour)
    elif channels[0].count("0") > 1 and len(channels) == 1:
        return places  # Only their order tells which number is the row's.
    return sorted(places, key=lambda n: (_numbers_in(names[n]), channels.index(families[n])))


def _numbers_in(name: str) -> list[int]:
    return list(map(int, _NUMBERS.findall(name)))


def _place_of_colour(family: str) -> int:
    """Red comes first, though blue sorts before it."""
    words = re.findall("[a-z]+", family)
    return next((n for n, colour in enumerate(_COLOURS) if {colour, colour[0]} & set(words)), 0)


def _named_shape(names: Sequence[str]) -> tuple[int | None, int]:
    """The height and the channels that pixels' columns tell of. Such as 1x1 have a row's number."""
    channels = len(set(map(_family, names)))
    numbers = list(map(_numbers_in, names[::channels]))
    if any(len(own) != 2 for own in numbers):
        return None, channels
    row = 0 if numbers[0][0] == numbers[1][0] else 1
    return len({own[row] for own in numbers}), channels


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


def shape_of_rows(shape: Shape | None, contents: ContainerRows, file: str) -> Shape:
    """The given shape. Raises DataError, with those that fit, if it is missing or wrong."""
    count = contents.flat_values or 0
    if shape and math.prod(shape) == count:
        _check_names(shape, contents.pixel_names, file)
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


def _check_names(shape: Shape, names: Sequence[str], file: str) -> None:
    """Refuses a shape that the names of the pixels' columns contradict."""
    if len(names) < FEWEST_VALUES:
        return
    height, channels = _named_shape(names)
    told = []
    if channels > 1 and tuple(shape[2:]) != (channels,):
        told.append(f"{channels} channels")
    # Both 0_0 to 783_2 and 0_0 to 27_83 number an image of the shape (28, 28, 3).
    if height not in (None, shape[0], math.prod(shape[:-1])):
        told.append(f"a height of {height}")
    if told:
        raise DataError(
            f"The columns {quoted(names[0])} to {quoted(names[-1])} of {file} tell of "
            f"{listed(told)}, unlike the shape {shape}. Give --shape (shape=) as the height, the "
            "width and then any channels."
        )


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
