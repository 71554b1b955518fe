"""Decides whether a source's images are slides, and says at which scale they are."""

from __future__ import annotations

import contextlib
import dataclasses
import math
from collections.abc import Mapping, Sequence

from sartorius_cassava_datasets.creation.other_splits import (
    other_images,
)
from sartorius_cassava_datasets.creation.readers.target_reader import Decision
from sartorius_cassava_datasets.creation.source_images import SourceImages
from sartorius_cassava_datasets.errors import UsageError
from sartorius_cassava_datasets.geometry.placement import Size
from sartorius_cassava_datasets.io.handles import File
from sartorius_cassava_datasets.io.image_headers import header_of
from sartorius_cassava_datasets.io.slides import (
    bytes_in,
    is_past_limits,
    is_tiff_name,
    opened_slide,
)
from sartorius_cassava_datasets.io.table_values import quoted
from sartorius_cassava_datasets.wording import counted

DEFAULT_RESOLUTION = "original_tile512"

_PIXEL_SIZE = "--pixel-size (pixel_size=)"
_LARGEST_SEEN = 32
_REMOTE_SEEN = 3
"""A slide in a zip must be unpacked for its header, so few are."""


@dataclasses.dataclass(frozen=True)
class SlideHeader:
    """What a TIFF's header says, if it can be read by region as a picture."""

    levels: Sequence[Size]
    pixel_size: float | None
    channels: int
    dtype: str
    has_no_data: bool
    is_only_slide: bool
    """Whether it is no ordinary image too: it is a scanner's file, or past the limits."""

    @property
    def size(self) -> Size:
        return self.levels[0]


@dataclasses.dataclass(frozen=True)
class SlideSurvey:
    """The pixels of a dataset of slides, and all that was decided of them in words."""

    channels: int
    dtype: str
    decisions: Sequence[Decision]


def slide_header(file: File) -> SlideHeader | None:
    """None if the file is invalid, or no slide. A small pyramid is one if it gives its scale."""
    if (header := _header(file)) is None:
        return None
    is_scan = len(header.levels) > 1 and header.pixel_size is not None
    return header if header.is_only_slide or is_scan else None


def _header(file: File) -> SlideHeader | None:
    """That of any TIFF which could be read as a slide, however small it is."""
    with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
        try:
            slide = stack.enter_context(opened_slide(file))
        except UsageError:  # imagecodecs is missing, and Pillow reads an ordinary TIFF without it.
            with contextlib.suppress(ValueError):
                if not (_is_svs(file) or is_past_limits(file, header_of(file).size)):
                    return None
            raise
        except ValueError:  # An invalid file is the build's to report.
            return None
        if slide and not slide.why_no_picture:
            return SlideHeader(
                [level.size for level in slide.levels],
                slide.pixel_size,
                slide.colours,
                slide.dtype.name,
                slide.no_data is not None,
                is_past_limits(file, slide.size) or _is_svs(file),
            )
    return None


def _is_svs(file: File) -> bool:
    return file.path.lower().endswith(".svs")


def survey_slides(inputs: SourceImages, by_scale: bool, were_slides: bool) -> SlideSurvey | None:
    """None if the images are ordinary ones, which are read whole.

    A TIFF that can be read either way is a slide only if the arguments need that. `by_scale` tells
    that a resolution is in micrometres.
    """
    arguments = inputs.arguments
    files = _all_files(inputs)
    is_asked = were_slides or arguments.min_tissue is not None
    tiffs = [file for file in files if is_tiff_name(file.path)]
    tiffs.sort(key=bytes_in, reverse=True)
    needs_scale = by_scale and arguments.pixel_size is None
    slides: dict[File, SlideHeader] = {}
    others = [file for file in files if not is_tiff_name(file.path)]
    are_slides = is_asked or any(map(_is_svs, tiffs))
    for number, file in enumerate(tiffs):
        most = len(tiffs) if are_slides else _LARGEST_SEEN
        if number >= (most if file.source.local_path(file.path) else _REMOTE_SEEN):
            break
        if header := _header(file):
            slides[file] = header
            are_slides |= header.is_only_slide or (needs_scale and header.pixel_size is not None)
        else:
            others.append(file)
    if not are_slides:
        return None
    _refuse_no_data(inputs, slides)
    formats = [(header.channels, header.dtype) for header in slides.values()]
    formats += _picture_formats(others, are_all=not slides and arguments.min_tissue is not None)
    channels = max((channels for channels, _ in formats), default=3)
    dtype = "uint16" if any(dtype == "uint16" for _, dtype in formats) else "uint8"
    decisions = [
        _slides_decision(list(slides.values()), channels, dtype),
        _scale_decision(arguments.pixel_size, slides),
        _blank_decision(arguments.min_tissue),
    ]
    return SlideSurvey(channels, dtype, decisions)


def _all_files(inputs: SourceImages) -> list[File]:
    """Of every split, since one large slide among the test images decides as well."""
    files = [entry.image for entry in inputs.entries if entry.image]
    for _, place, names in other_images(inputs):
        files += map(place.file, names)
    return files


def _picture_formats(files: Sequence[File], are_all: bool) -> list[tuple[int, str]]:
    """The channels and the types of the ordinary pictures among slides.

    If the files `are_all` that `min_tissue` is given for, one of them must be a picture.
    """
    headers = {}
    for file in files:
        with contextlib.suppress(OSError, ValueError):
            headers[file] = header_of(file)
    formats = [(h.channels, str(h.dtype)) for h in headers.values() if h.is_picture]
    if are_all and headers and not formats:
        file, header = next(iter(headers.items()))
        raise UsageError(
            f"Slides are grey or RGB, of 8 or 16 bits, and {file} has "
            f"{counted(header.channels, 'channel')} of {header.dtype}. Leave out --min-tissue "
            "(min_tissue=)."
        )
    return formats


def _refuse_no_data(inputs: SourceImages, slides: Mapping[File, SlideHeader]) -> None:
    given = inputs.arguments.no_data
    tagged = [file for file, header in slides.items() if header.has_no_data]
    if given != "none" and (tagged or given is not None):
        whose = f"{tagged[0]} has one" if tagged else "one is given"
        raise UsageError(
            f"The images are read as slides, which cannot have a no-data value, and {whose}. Pass "
            "--no-data none (no_data=False) to take those pixels as they are."
        )


def _slides_decision(headers: Sequence[SlideHeader], channels: int, dtype: str) -> Decision:
    choice = f"{'grey' if channels == 1 else 'RGB'}, {dtype[4:]} bits; slides, read by region"
    if headers:
        height, width = max((header.size for header in headers), key=math.prod)
        choice += f", of up to {width:,} x {height:,}"
    return Decision("pixels", choice)


def _scale_decision(given: str | float | None, slides: Mapping[File, SlideHeader]) -> Decision:
    sizes = sorted(header.pixel_size for header in slides.values() if header.pixel_size)
    span = " to ".join(dict.fromkeys(f"{size:.4g}" for size in sizes[:1] + sizes[-1:]))
    if isinstance(given, str):
        choice = f"the column {given!r}, or else each file's own"
    elif given is not None:
        choice = f"{given:g} micrometres a pixel, as given"
        choice += f", in place of the files' {span}" if sizes and span != f"{given:.4g}" else ""
    elif not sizes:
        choice = "unknown, so there are no resolutions in um"
    else:
        choice = f"{span} micrometres a pixel, from the files"
        if lacking := [file.name for file, header in slides.items() if not header.pixel_size]:
            choice += f"; unknown for {counted(len(lacking), 'slide')}, such as "
            choice += quoted(lacking[0], 200)
    return Decision("scale", choice, _PIXEL_SIZE)


def _blank_decision(min_tissue: float | None) -> Decision:
    choice = "kept"
    if min_tissue:
        choice = f"left out, if under {100 * min_tissue:g}% is other than even glass or black"
    return Decision("blank tiles", choice, "--min-tissue (min_tissue=)")
