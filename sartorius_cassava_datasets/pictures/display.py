"""How an image of any channels and type is shown: which channels, in which ranges and colours."""

from __future__ import annotations

import dataclasses
import enum
import functools
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from sartorius_cassava_datasets.errors import UsageError
from sartorius_cassava_datasets.io.no_data import is_missing
from sartorius_cassava_datasets.pictures.value_ranges import Range, content_range, to_bytes
from sartorius_cassava_datasets.pipeline.windows import (
    GivenWindows,
    Windows,
    checked_windows,
    window_ends,
)
from sartorius_cassava_datasets.store.prepared import Prepared
from sartorius_cassava_datasets.tasks.schema import Schema
from sartorius_cassava_datasets.wording import listed

GivenChannels = Sequence[str | int]
"""By their names, or by their numbers from 1."""

MOST_PANELS = 16
NO_DATA_COLOUR = (255, 0, 255)
_HAIR = 1e-3
_TINTS = {
    "red": (1, 0, 0),
    "green": (0, 1, 0),
    "blue": (0, 0.3, 1),
    "yellow": (1, 1, 0),
    "cyan": (0, 1, 1),
}


class Blend(enum.Enum):
    """How the planes that are shown make one picture."""

    GREY = enum.auto()
    RGB = enum.auto()
    TINTS = enum.auto()
    MIDDLE = enum.auto()
    MEAN = enum.auto()


class ShownChannel(NamedTuple):
    """A channel of one image, with the stored values that show as black and as white."""

    channel: int
    black: float
    white: float
    title: str


@dataclasses.dataclass(frozen=True)
class Display:
    """The way that all of a dataset's images are shown."""

    names: Sequence[str]
    """Of all the image's channels."""
    chosen: Sequence[int] = ()
    """The channels that the user asked for, from 0."""
    windows: Windows = ()
    no_data: float | None = None
    is_series: bool = False
    is_plain: bool = False
    """Whether these are ordinary 8-bit or 16-bit pictures, of which nothing else was asked."""

    @classmethod
    def of(
        cls,
        schema: Schema,
        window: GivenWindows | None = None,
        channels: GivenChannels | None = None,
    ) -> Display:
        """Raises UsageError for a window or a channel that these images cannot have."""
        traits = schema.traits
        names = list(traits.channel_names) or numbered(schema.channels)
        chosen, windows = _find_channels(names, channels), checked_windows(window)
        count = len(chosen or names)
        if len(windows) > 1 and count not in (1, len(windows)):
            raise UsageError(
                f"There are {len(windows)} windows for {count} channels. Give one --window, or "
                "one for each channel, or choose one channel with --channels."
            )
        is_special = traits.is_series or traits.no_data is not None or schema.has_inverted
        is_plain = schema.is_picture and not (chosen or windows or is_special or traits.slides)
        display = cls(names, chosen, windows, traits.no_data, traits.is_series)
        return dataclasses.replace(display, is_plain=is_plain and display.blend != Blend.TINTS)

    @functools.cached_property
    def channels(self) -> Sequence[int]:
        """The channel of each plane: those chosen, or all, or some that are evenly spaced."""
        count = len(self.names)
        spread = np.linspace(0, count - 1, min(count, MOST_PANELS)).round().astype(int).tolist()
        channels = self.chosen or spread
        if len(channels) == 1:  # It is shown once for each window.
            return list(channels) * max(len(self.windows), 1)
        return channels

    @property
    def blend(self) -> Blend:
        names = [self.names[channel].lower() for channel in self.channels]
        if len(names) == 1:
            return Blend.GREY
        if len(set(self.channels)) == 1:
            return Blend.RGB if len(names) == 3 else Blend.MEAN
        if set(names) <= set(_TINTS) and names != ["red", "green", "blue"]:
            return Blend.TINTS
        if self.is_series:
            return Blend.MIDDLE
        return Blend.RGB if len(names) == 3 else Blend.MEAN

    @property
    def has_panels(self) -> bool:
        """Whether one picture would hide something, so that each plane is shown too."""
        return self.blend not in (Blend.GREY, Blend.RGB)

    @property
    def blend_note(self) -> str:
        """What the one picture shows, where that is not simply the image."""
        count, total = len(self.channels), len(self.names)
        noun = "windows" if len(self.windows) > 1 else "channels"
        if self.blend == Blend.TINTS:
            return "each channel in its colour"
        if self.blend == Blend.MIDDLE:
            return f"{self._title(self.channels[count // 2])} of {total}"
        if self.blend == Blend.MEAN:
            return f"mean of {count} {noun}" + (f" out of {total}" if count < total else "")
        if self.blend == Blend.GREY:
            return self._title(self.channels[0]) if total > 1 else ""
        if len(set(self.channels)) == 1 and noun == "windows":
            return "the windows as red, green and blue"
        names = ", ".join(self.names[channel] for channel in self.chosen)
        return f"channels {names} as red, green and blue" if names else ""

    @property
    def range_note(self) -> str:
        if self.windows:
            pairs = ", ".join(f"{centre:g}/{width:g}" for centre, width in self.windows)
            return f"window {pairs}"
        whose = "image" if self._shares_range else "channel"
        return f"each {whose} in its own range, without outliers and padding"

    def keeps_values(self, dtype: np.dtype) -> bool:
        """Whether the pixels are a picture's colours as they are."""
        return dtype == np.uint8 and self.blend == Blend.RGB and not self.windows

    @property
    def _shares_range(self) -> bool:
        """Slices are on one scale, and so are a picture's own red, green and blue."""
        return self.is_series or (not self.chosen and not self.has_panels)

    def _title(self, channel: int) -> str:
        name = self.names[channel]
        return f"{'slice' if self.is_series else 'channel'} {name}" if name.isdecimal() else name

    def planes(self, pixels: np.ndarray, mirror: float | None = None) -> list[ShownChannel]:
        """The planes of an image. Give it a whole one: each tile has another range.

        Where the file's own values are `mirror` less the stored ones, a window means the file's.
        """
        channels = self.channels
        titles = [self._title(channel) for channel in channels]
        if self.windows:
            ranges = [_stored_range(window, mirror) for window in self.windows]
            if len(ranges) > 1:
                titles = [f"window {centre:g}/{width:g}" for centre, width in self.windows]
        elif self.keeps_values(pixels.dtype):
            ranges = [(0, 255)]
        else:
            parts = [channels] if self._shares_range else [[channel] for channel in channels]
            ranges = [content_range([pixels[..., c] for c in part], self.no_data) for part in parts]
        ranges *= len(channels) // len(ranges)
        return [
            ShownChannel(channel, *ends, title)
            for channel, ends, title in zip(channels, ranges, titles, strict=True)
        ]

    def picture(self, pixels: np.ndarray, planes: Sequence[ShownChannel]) -> np.ndarray:
        """The planes as one RGB picture."""
        if self.blend == Blend.MIDDLE:
            return self.panel(pixels, planes[len(planes) // 2])
        if self.blend == Blend.RGB:
            colours = np.dstack([levels(pixels, plane) for plane in planes])
        elif self.blend == Blend.TINTS:
            colours = np.zeros((*pixels.shape[:2], 3), np.uint8)
            for plane in planes:
                tint = np.array(_TINTS[self.names[plane.channel].lower()], np.float32)
                tinted = levels(pixels, plane)[..., None] * tint
                colours = np.maximum(colours, tinted.astype(np.uint8))
        else:
            total = sum(levels(pixels, plane).astype(np.uint32) for plane in planes)
            colours = _grey((np.asarray(total) // len(planes)).astype(np.uint8))
        colours[self.missing(pixels, planes)] = NO_DATA_COLOUR
        return colours

    def panel(self, pixels: np.ndarray, plane: ShownChannel) -> np.ndarray:
        """One plane in grey, as RGB."""
        colours = _grey(levels(pixels, plane))
        colours[self.missing(pixels, [plane])] = NO_DATA_COLOUR
        return colours

    def missing(self, pixels: np.ndarray, planes: Iterable[ShownChannel]) -> np.ndarray:
        """Where any of the planes has no data."""
        missing = np.zeros(pixels.shape[:2], bool)
        for plane in planes:
            missing |= is_missing(pixels[..., plane.channel], self.no_data)
        return missing


def mirror_of(prepared: Prepared, index: int) -> float | None:
    """What an image's stored values are taken from to give its file's, if they are mirrored."""
    if not (prepared.schema and prepared.schema.has_inverted):
        return None
    values = prepared.read(index, ["inverted", "mirror"])
    return float(values["mirror"]) if values["inverted"] else None


def numbered(count: int) -> list[str]:
    return [str(number) for number in range(1, count + 1)]


def levels(pixels: np.ndarray, plane: ShownChannel) -> np.ndarray:
    return to_bytes(pixels[..., plane.channel], plane.black, plane.white)


def _grey(plane: np.ndarray) -> np.ndarray:
    return np.repeat(plane[..., None], 3, axis=2)


def _stored_range(window: tuple[float, float], mirror: float | None) -> Range:
    low, high = window_ends(*window)
    if mirror is None:
        return low, high
    if low == high:  # The step's own value is black in the file, and so white here.
        low = high = low + _HAIR
    return mirror - high, mirror - low


def _find_channels(names: Sequence[str], channels: GivenChannels | None) -> list[int]:
    if channels is None:
        return []
    wanted = [str(channels)] if isinstance(channels, str | int) else list(map(str, channels))
    # Bands that `create` picked keep their file's numbers.
    known = {} if any(map(str.isdecimal, names)) else {n: int(n) - 1 for n in numbered(len(names))}
    known |= {name.casefold(): place for place, name in enumerate(names)}
    for name in wanted:
        if name.casefold() not in known:
            raise UsageError(
                f"The images have no channel {name!r}, only {listed(list(names), most=16)}."
            )
    return [known[name.casefold()] for name in wanted]
