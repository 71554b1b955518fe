"""Decides whether a source's images are slides, and says at which scale they are."""

from __future__ import annotations

import contextlib
import dataclasses
import math
from collections.abc import Mapping, Sequence

from sartorius_cassava_datasets.creation.readers.target_reader import Decision
from sartorius_cassava_datasets.creation.source_images import SourceImages
from sartorius_cassava_datasets.errors import UsageError
from sartorius_cassava_datasets.geometry.placement import Size
from sartorius_cassava_datasets.io.handles import File
from sartorius_cassava_datasets.io.image_headers import header_of
from sartorius_cassava_datasets.io.limits import MAX_PIXELS
from sartorius_cassava_datasets.io.slides import is_tiff_name, opened_slide
from sartorius_cassava_datasets.io.sources import MAX_FILE_BYTES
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
    """None if the file is no slide, or is invalid."""
    header = _header(file)
    return header if header and header.is_only_slide else None


def _header(file: File) -> SlideHeader | None:
    with contextlib.suppress(OSError), contextlib.ExitStack() as stack:
        try:
            slide = stack.enter_context(opened_slide(file))
        except UsageError:
            raise
        except ValueError:  # An invalid file is the build's to report.
            return None
        if slide and not slide.why_no_picture:
            is_large = math.prod(slide.size) > MAX_PIXELS or _bytes(file) > MAX_FILE_BYTES
            return SlideHeader(
                [level.size for level in slide.levels],
                slide.pixel_size,
                slide.colours,
                slide.dtype.name,
                slide.has_no_data,
                is_large or _is_svs(file),
            )
    return None


def _is_svs(file: File) -> bool:
    return file.path.lower().endswith(".svs")


def _bytes(file: File) -> int:
    with contextlib.suppress(OSError):
        return file.source.size(file.path)
    return 0


def survey_slides(inputs: SourceImages, by_scale: bool, were_slides: bool) -> SlideSurvey | None:
    """None if the images are ordinary ones, which are read whole.

    A TIFF that can be read either way is a slide only if the arguments need that. `by_scale` tells
    that a resolution is in micrometres.
    """
    arguments = inputs.arguments
    files = [entry.image for entry in inputs.entries if entry.image]
    is_asked = were_slides or arguments.min_tissue is not None
    tiffs = sorted((file for file in files if is_tiff_name(file.path)), key=_bytes, reverse=True)
    needs_scale = by_scale and arguments.pixel_size is None
    headers: dict[File, SlideHeader | None] = {}
    are_slides = is_asked or any(map(_is_svs, tiffs))
    for number, file in enumerate(tiffs):
        is_local = file.source.local_path(file.path) is not None
        if number >= (
            _REMOTE_SEEN if not is_local else len(tiffs) if are_slides else _LARGEST_SEEN
        ):
            break
        if header := headers.setdefault(file, _header(file)):
            are_slides |= header.is_only_slide or (needs_scale and header.pixel_size is not None)
    if not are_slides:
        return None
    slides = {file: header for file, header in headers.items() if header}
    _refuse_no_data(inputs, slides)
    others = [file for file in files if not is_tiff_name(file.path)]
    formats = [*((h.channels, h.dtype) for h in slides.values()), *map(_format, others)]
    channels = max((channels for channels, _ in formats), default=3)
    dtype = "uint16" if any(dtype == "uint16" for _, dtype in formats) else "uint8"
    decisions = [
        _slides_decision(list(slides.values()), channels, dtype),
        _scale_decision(arguments.pixel_size, slides),
        _blank_decision(arguments.min_tissue),
    ]
    return SlideSurvey(channels, dtype, decisions)


def _format(file: File) -> tuple[int, str]:
    """The channels and the type of an ordinary picture among slides."""
    with contextlib.suppress(OSError, ValueError):
        header = header_of(file)
        if header.is_picture:
            return header.channels, str(header.dtype)
    return 1, "uint8"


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
        choice = (
            f"left out, if under {100 * min_tissue:g}% is other than light grey, white or black"
        )
    return Decision("blank tiles", choice, "--min-tissue (min_tissue=)")
