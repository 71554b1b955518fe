"""Checks the arguments of `create` that say how files become pixels."""

from __future__ import annotations

import contextlib
import math
import numbers
from collections.abc import Iterable
from typing import Literal

import numpy as np
import numpy.typing as npt

from sartorius_cassava_datasets.creation.arguments import SourceArguments, SourceNeeds
from sartorius_cassava_datasets.creation.places import CHANNEL, STUDY
from sartorius_cassava_datasets.errors import UsageError
from sartorius_cassava_datasets.io.limits import MAX_CHANNELS, check_size
from sartorius_cassava_datasets.io.pixel_types import DTYPES


def checked_channels(channels: object, images: str) -> tuple[str, ...] | tuple[int, ...]:
    """Names where the pattern of the images has `{channel}`, and else band numbers."""
    if channels is None:
        return ()
    if isinstance(channels, set | frozenset):
        raise UsageError("Give channels as a list, since their order counts.")
    given: list[object] = [channels]
    if isinstance(channels, Iterable):
        given = list(channels.split(",") if isinstance(channels, str) else channels)
    names = [str(name) for name in given]
    if len(names) > MAX_CHANNELS:
        raise UsageError(f"--channels (channels=) takes at most {MAX_CHANNELS:,} channels.")
    if CHANNEL in images:
        if len({name.casefold() for name in names}) < len(names) or not all(names):
            raise UsageError(f"--channels (channels=) must name each channel once, not {names}.")
        return tuple(names)
    if not all(name.isdecimal() and int(name) > 0 for name in names):
        raise UsageError(
            f"--channels (channels=) picks the bands of one file by their numbers, which count "
            f"from 1, and not by {given}. For a file a channel, give a pattern such as "
            "'train/{id}_{channel}.png' as --images."
        )
    return tuple(map(int, names))


def checked_slices(slices: object) -> int | None:
    if slices is None:
        return None
    if not (count := _whole(slices)) or not 0 < count <= MAX_CHANNELS:
        raise UsageError(
            f"--slices (slices=) must be a whole number from 1 to {MAX_CHANNELS:,}, not {slices!r}."
        )
    return count


def checked_shape(shape: object) -> tuple[int, ...] | None:
    if shape is None:
        return None
    sides = [_whole(side) or 0 for side in shape] if isinstance(shape, Iterable) else []
    if len(sides) not in (2, 3) or min(sides) < 1:
        raise UsageError(
            "--shape (shape=) is a height and a width, and perhaps a number of channels, such as "
            f"137,236 (shape=(137, 236)), and not {shape!r}."
        )
    try:
        check_size(*sides)
    except ValueError as error:
        raise UsageError(f"With --shape (shape=) {shape!r}, {error}.") from None
    return tuple(sides)


def checked_channel_axis(axis: object) -> int | None:
    if axis is None:
        return None
    if (number := _whole(axis)) is None or not -3 <= number < 3:
        raise UsageError(
            f"--channel-axis (channel_axis=) is 0 for the first axis or -1 for the last, and "
            f"not {axis!r}."
        )
    return number % 3


def checked_no_data(no_data: object) -> float | Literal["none"] | None:
    """NaN and the infinities always count as no data, so naming one adds nothing."""
    if no_data is None:
        return None
    if no_data is False:
        return "none"
    if not isinstance(no_data, numbers.Real) or no_data is True:
        raise UsageError(f"no_data must be a number, or False for none, not {no_data!r}.")
    return float(no_data) if math.isfinite(no_data) else "none"


def checked_min_tissue(share: object) -> float | None:
    if share is None:
        return None
    if not isinstance(share, numbers.Real) or isinstance(share, bool) or not 0 <= float(share) <= 1:
        raise UsageError(
            f"--min-tissue (min_tissue=) is a share of a tile from 0 to 1, not {share!r}."
        )
    return float(share)


def checked_dtype(dtype: npt.DTypeLike | None) -> str | None:
    if dtype is None:
        return None
    with contextlib.suppress(TypeError):
        if (name := np.dtype(dtype).name) in DTYPES:
            return name
    raise UsageError(f"--dtype (dtype=) is one of {', '.join(DTYPES)}, and not {dtype!r}.")


def check_patterns(arguments: SourceArguments[SourceNeeds]) -> None:
    """Refuses patterns that do not fit one another, or the arguments on pixels."""
    paths = {
        "--images": arguments.images,
        "--test": arguments.test,
        "--unlabeled": arguments.unlabeled,
    }
    for flag, path in paths.items():
        if path:
            _check_placeholders(flag, path, arguments.images)
    if arguments.has_studies and (not arguments.has_table or arguments.path):
        raise UsageError(
            f"{STUDY} is for a table whose rows are studies, and needs no --path (path=). Give "
            "--table (table=), or write * in its place."
        )
    if arguments.slices and arguments.bands:
        raise UsageError(
            "Give --slices (slices=) or the bands of --channels (channels=), not both."
        )
    if arguments.min_tissue is not None and arguments.describes_pixels:
        raise UsageError(
            "--min-tissue (min_tissue=) is for slides, each of which is one grey or RGB file. "
            "Leave it out, or leave out --channels, --slices, --shape, --channel-axis and --dtype."
        )
    if arguments.allow_gaps and not arguments.slices:
        raise UsageError("--allow-gaps (allow_gaps=) is for series, and needs --slices (slices=).")
    if (arguments.slices or 1) * len(arguments.channels) > MAX_CHANNELS:
        raise UsageError(f"The slices of all channels together may be at most {MAX_CHANNELS:,}.")


def _check_placeholders(flag: str, path: str, images: str) -> None:
    """A split's pattern needs the placeholders that the training images' has, and `{id}`."""
    for placeholder in (CHANNEL, STUDY):
        if placeholder in path and "{id}" not in path:
            raise UsageError(f"With {placeholder}, the pattern of {flag} needs {{id}} too.")
        is_needed = placeholder == CHANNEL or flag != "--unlabeled"
        if is_needed and (placeholder in path) != (placeholder in images):
            raise UsageError(
                f"Write {placeholder} in the patterns of both --images and {flag}, or of neither."
            )


def _whole(value: object) -> int | None:
    if isinstance(value, numbers.Integral) and not isinstance(value, bool):
        return int(value)
    return None
