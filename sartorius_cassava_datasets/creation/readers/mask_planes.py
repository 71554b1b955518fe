"""A mask file as one value a pixel, and what its pixels say of each value.

A value is the file's own number, or a number that stands for a colour.
"""

from __future__ import annotations

import collections
import contextlib
import dataclasses
import numbers
import re
from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from sartorius_cassava_datasets.io import npy
from sartorius_cassava_datasets.io.handles import File
from sartorius_cassava_datasets.io.images import is_lossy, load_mask, whole_numbers
from sartorius_cassava_datasets.io.refusals import Unsupported
from sartorius_cassava_datasets.io.slides import Slide, opened_slide
from sartorius_cassava_datasets.tasks.task import Size

COLOUR = 1 << 48
"""Set in the value of a colour that is not a grey."""
WHITE = 255
_GREY = 0x010101
_SHIFTS = np.array([16, 8, 0])
_COLOUR_WORDS = {"black": "#000000", "white": "#ffffff"}
_DARKEST_RED = 40
_JPEG_NOISE = 12
"""By how much JPEG lets the pixels of a plain area differ."""


def spelled(given: object) -> str | None:
    """A user's number or colour as "255" or "#ffffff"; None if it is neither."""
    if isinstance(given, np.ndarray | list | tuple):
        given = ",".join(map(str, given))
    if not isinstance(given, str | numbers.Integral):
        return None
    text = str(given).strip("()[] ").lower()
    text = _COLOUR_WORDS.get(text, text)
    if re.fullmatch(r"#[0-9a-f]{6}", text):
        return text
    if re.fullmatch(r"-?[0-9]{1,10}", text):
        return str(int(text))
    parts = re.split(r"\s*,\s*|\s+", text)
    if len(parts) == 3 and all(part.isdecimal() and int(part) <= WHITE for part in parts):
        return f"#{bytes(map(int, parts)).hex()}"
    return None


def value_of(name: str) -> int:
    """The value of a name such as "255" or "#ff0000". A grey is its number."""
    if not name.startswith("#"):
        return int(name)
    packed = int(name[1:], 16)
    return packed // _GREY if packed % _GREY == 0 else packed | COLOUR


def name_of(value: int, as_colour: bool = False) -> str:
    """The inverse of `value_of`. With `as_colour`, a grey is spelt as a colour."""
    if value >= COLOUR:
        return f"#{value - COLOUR:06x}"
    return f"#{value * _GREY:06x}" if as_colour and 0 <= value <= WHITE else str(value)


def rgb(values: np.ndarray | Sequence[int] | int) -> np.ndarray:
    """The (..., 3) colours of 8-bit values."""
    numbers = np.asarray(values, np.int64)[..., None]
    return np.where(numbers >= COLOUR, numbers >> _SHIFTS & 0xFF, numbers)


@dataclasses.dataclass(frozen=True)
class Plane:
    """A mask file's pixels, as one value each."""

    values: np.ndarray
    """(height, width)."""
    is_lossy: bool = False
    has_fractions: bool = False
    """Whether the file holds floats from 0 to 1, which are given as 0 to 255."""
    has_soft_alpha: bool = False

    @classmethod
    def read(
        cls, data: bytes, size: Size | None = None, *, colours: bool, cut_alpha: bool = True
    ) -> Plane:
        """Decodes a file, in which transparent is 0.

        With `colours` a palette gives those, and with `cut_alpha` a fading alpha ends at half.
        """
        mask = load_mask(data, size, colours=colours, fractions=True)
        if mask.shape[2] in (2, 4) and data.startswith(npy.SIGNATURE):  # An array has no alpha.
            raise _several_planes(mask)
        return cls.of(mask, is_lossy(data), cut_alpha)

    @classmethod
    def of_band(cls, band: np.ndarray, is_lossy: bool, cut_alpha: bool = True) -> Plane:
        """Some rows of a slide's mask. A red too dark to see is a class's number, as in PANDA."""
        band = whole_numbers(band, fractions=True)
        if band.shape[2] == 3 and band.max() <= _DARKEST_RED:
            red = np.ascontiguousarray(band[..., 0])
            if np.count_nonzero(red) == np.count_nonzero(band):
                return cls(red, is_lossy)
        plane = cls.of(band, is_lossy, cut_alpha)
        if plane.values.max() < COLOUR:
            return plane
        is_number = (plane.values & 0xFFFF == 0) & (plane.values <= COLOUR | _DARKEST_RED << 16)
        return dataclasses.replace(plane, values=np.where(is_number, band[..., 0], plane.values))

    @classmethod
    def of(cls, mask: np.ndarray, is_lossy: bool, cut_alpha: bool) -> Plane:
        """From a file's own (height, width, channels) values."""
        if mask.shape[2] > 4:
            raise _several_planes(mask)
        if mask.dtype.kind == "f":
            shades = np.rint(mask[..., 0].clip(0, 1) * WHITE).astype(np.uint8)
            return cls(shades, has_fractions=True)
        is_soft = False
        if mask.shape[2] in (2, 4):
            paint, alpha = mask[..., :-1], mask[..., -1:]
            if mask.max() == 1 and (paint > alpha).any():  # Such as one-hot classes.
                raise _several_planes(mask)
            is_soft = bool(cut_alpha and paint.any() and len(count_values(alpha)) > 3)
            threshold = alpha.max() // 2 if is_soft else 0
            mask = paint * (alpha > threshold) if paint.any() else alpha
        is_grey = (mask == mask[..., :1]).all(axis=2) if mask.shape[2] > 1 else np.True_
        values = mask[..., 0]
        if not is_grey.all():
            mask = mask >> 8 if mask.max() > WHITE else mask
            values = np.where(is_grey, mask[..., 0], mask @ (1 << _SHIFTS) | COLOUR)
        return cls(values, is_lossy, has_soft_alpha=is_soft)

    def shades(self) -> np.ndarray:
        """The values with 16 bits brought down to 8, the scale on which soft edges are judged."""
        return self.values >> 8 if is_deep(int(self.values.max())) else self.values

    def channels(self) -> np.ndarray:
        """The shades as (height, width, 1 or 3) floats."""
        shades = self.shades()
        return (rgb(shades) if shades.max() >= COLOUR else shades[..., None]).astype(np.float32)


def _several_planes(mask: np.ndarray) -> Unsupported:
    return Unsupported(
        f"the mask has {mask.shape[2]} planes, and any could be the one",
        "Save it as (height, width), with a number for each class.",
    )


@contextlib.contextmanager
def opened_mask(file: File) -> Iterator[Slide | None]:
    """A slide's mask file, to be read in bands; None if it is one that is read whole."""
    with opened_slide(file) as slide:
        yield None if slide is None or slide.is_turned else slide


def is_deep(largest: int) -> bool:
    """Whether a file with this largest value has 16 bits."""
    return WHITE < largest < 1 << 16


@dataclasses.dataclass
class ValueTally:
    """How many pixels have each value."""

    pixels: collections.Counter[int] = dataclasses.field(default_factory=collections.Counter)
    edges: collections.Counter[int] = dataclasses.field(default_factory=collections.Counter)
    """Those that touch another value."""
    slopes: collections.Counter[int] = dataclasses.field(default_factory=collections.Counter)
    """Those that touch a lower value and a higher one."""
    frame: collections.Counter[int] = dataclasses.field(default_factory=collections.Counter)
    """Those in a file's outermost rows and columns."""

    @classmethod
    def of(cls, plane: Plane, outer_rows: Sequence[int] = (0, -1)) -> ValueTally:
        """`outer_rows` are those of the plane that are the file's first and last."""
        values = _plain_areas(plane) if plane.is_lossy else plane.values
        frame = np.concatenate([*values[list(outer_rows)], values[:, 0], values[:, -1]])
        tally = cls(count_values(values), frame=count_values(frame))
        if len(tally.pixels) > 2 and not plane.is_lossy:
            lowest, highest = neighbourhood(values, 1)
            tally.edges = count_values(values[lowest != highest])
            tally.slopes = count_values(values[(lowest < values) & (values < highest)])
        return tally

    def add(self, other: ValueTally, shift: int = 0) -> None:
        """Adds another's counts, with its values shifted right."""
        for name, counts in vars(other).items():
            totals = getattr(self, name)
            for value, count in counts.items():
                totals[value >> shift] += count

    def without(self, values: Iterable[int]) -> ValueTally:
        rest = ValueTally(*(counts.copy() for counts in vars(self).values()))
        for value in values:
            for counts in vars(rest).values():
                del counts[value]
        return rest

    def share(self, counts: collections.Counter[int], values: Sequence[int]) -> float:
        """Which part of these values' pixels `counts` has."""
        return sum(counts[v] for v in values) / sum(self.pixels[v] for v in values)


def count_values(values: np.ndarray) -> collections.Counter[int]:
    """How many pixels have each value. It goes by runs, which are far fewer than pixels."""
    flat = values.ravel()
    if not flat.size:
        return collections.Counter()
    starts = np.flatnonzero(np.append(True, flat[1:] != flat[:-1]))
    distinct, places = np.unique(flat[starts], return_inverse=True)
    counts = np.bincount(places, np.diff(starts, append=len(flat))).astype(np.int64)
    return collections.Counter(dict(zip(distinct.tolist(), counts.tolist(), strict=True)))


def neighbourhood(values: np.ndarray, radius: int) -> tuple[np.ndarray, np.ndarray]:
    """The lowest and the highest value in the square around each pixel.

    SciPy's filters would take several times as long as decoding the file does.
    """
    extremes = []
    for extreme in (np.minimum, np.maximum):
        result = values.copy()
        for lines in [result, result.swapaxes(0, 1)] * radius:
            pairs = extreme(lines[:-1], lines[1:])
            lines[:-1] = pairs
            extreme(lines[1:], pairs, out=lines[1:])
        extremes.append(result)
    return extremes[0], extremes[1]


def is_plain(channels: np.ndarray) -> np.ndarray:
    """Whether each pixel lies in an area of one colour, give or take JPEG's noise."""
    lowest, highest = neighbourhood(channels, 2)
    plain: np.ndarray = (highest - lowest).max(axis=2) <= _JPEG_NOISE
    return plain


def distances(values: Sequence[int], others: Sequence[int]) -> np.ndarray:
    """The largest difference in a channel, from each 8-bit value to each of the others."""
    apart: np.ndarray = np.abs(rgb(values)[:, None] - rgb(others)[None]).max(axis=2)
    return apart


def distinct(values: Sequence[int]) -> list[int]:
    """The values that JPEG's noise cannot have made from an earlier one."""
    kept, rest = [], np.array(values, np.int64)
    noise = 48 if rest.max() >= COLOUR else 24  # JPEG keeps colour less well than brightness.
    while len(rest):
        kept.append(int(rest[0]))
        rest = rest[distances(rest.tolist(), kept[-1:])[:, 0] > noise]
    return kept


def line_colour(strongest: int) -> int:
    """The true value of thin lines: a white one, once smoothed, may be white nowhere."""
    return WHITE if WHITE // 2 < strongest < WHITE else strongest


def _plain_areas(plane: Plane) -> np.ndarray:
    """A JPEG with each pixel set to the nearest of the colours that fill areas."""
    channels = plane.channels()
    counts = count_values(plane.values[is_plain(channels)]) or count_values(plane.values)
    colours = distinct([value for value, _ in counts.most_common()])[:8]
    if len(colours) == 1:  # Thin lines fill no area.
        apart = np.abs(channels - rgb(colours[0])).max(axis=2)
        colours = distinct([*colours, line_colour(int(plane.values.flat[apart.argmax()]))])
    nearest = np.argmin([np.abs(channels - colour).sum(axis=2) for colour in rgb(colours)], axis=0)
    values: np.ndarray = np.array(colours)[nearest]
    return values
