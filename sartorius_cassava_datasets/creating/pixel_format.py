"""The channels and depth in which a created dataset stores its images."""

from __future__ import annotations

import contextlib
from collections.abc import Sequence

from sartorius_cassava_datasets.errors import warn
from sartorius_cassava_datasets.formats.images import channels_and_bits
from sartorius_cassava_datasets.sources.handles import File
from sartorius_cassava_datasets.wording import counted

_HEADER_BYTES = 4096
_EIGHT_BIT_FILES = (".jpg", ".jpeg")


def pixel_format(files: Sequence[File]) -> tuple[int, str]:
    """Colour if any image has it, and 16 bits if any has them, so that nothing is lost."""
    channels, deep = 1, []
    for file in files:
        if channels == 1 or not file.path.lower().endswith(_EIGHT_BIT_FILES):
            own_channels, bits = _header(file)
            channels = max(channels, own_channels)
            deep += [file] * (bits == 16)
    if 0 < len(deep) < len(files):
        warn(
            f"{counted(len(deep), 'image')} of {len(files):,} have 16 bits, such as {deep[0]}. "
            "All are stored so, the others with their values times 257."
        )
    return channels, "uint16" if deep else "uint8"


def _header(file: File) -> tuple[int, int]:
    """An invalid file is the build's to report. A TIFF's header may be at its end."""
    if not file.path.lower().endswith((".tif", ".tiff")):
        with contextlib.suppress(OSError, ValueError):
            return channels_and_bits(file.source.head(file.path, _HEADER_BYTES))
    with contextlib.suppress(OSError, ValueError):
        return channels_and_bits(file.read_bytes())
    return 1, 8
