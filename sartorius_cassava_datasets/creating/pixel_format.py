"""The channels and depth in which a created dataset stores its images."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence

from sartorius_cassava_datasets.creating.target import Decision
from sartorius_cassava_datasets.formats.images import channels_and_bits
from sartorius_cassava_datasets.sources.handles import File

_HEADER_BYTES = 4096
_EIGHT_BIT_FILES = (".jpg", ".jpeg")


def pixel_format(files: Sequence[File]) -> tuple[int, str]:
    """Colour if any image has it, and 16 bits if any has them, so that nothing is lost."""
    channels, bits = 1, 8
    for file in files:
        if channels == 1 or not file.path.lower().endswith(_EIGHT_BIT_FILES):
            own_channels, own_bits = _header(file)
            channels, bits = max(channels, own_channels), max(bits, own_bits)
    return channels, f"uint{bits}"


def pixel_decisions(channels: int, dtype: str) -> list[Decision]:
    """What `pixel_format` gave, in words."""
    colour = "grey" if channels == 1 else "RGB"
    depth = "8 bits" if dtype == "uint8" else "16 bits (the values of any 8-bit file times 257)"
    return [Decision("pixels", f"{colour}, {depth}")]


def _header(file: File) -> tuple[int, int]:
    """An invalid file is the build's to report. A TIFF's header may be at its end."""
    if not file.path.lower().endswith((".tif", ".tiff")):
        with contextlib.suppress(OSError, ValueError):
            return channels_and_bits(file.source.head(file.path, _HEADER_BYTES))
    with contextlib.suppress(OSError, ValueError):
        return channels_and_bits(file.read_bytes())
    return 1, 8
