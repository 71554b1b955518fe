"""The largest image that is decoded, checked on a header before any memory is taken."""

from __future__ import annotations

from sartorius_cassava_datasets.io.refusals import Unsupported

MAX_PIXELS = 80_000_000
"""Four times HuBMAP's largest image of 4500 x 4500."""
MAX_CHANNELS = 1024
MAX_IMAGE_BYTES = 1 << 30

SHRINK = "Shrink it, or cut it into parts."
_AS_SLIDE = "If it is a TIFF slide, pass --min-tissue 0 (min_tissue=0), or set SLIDES in a builder."
SHRINK_OR_TILE = f"{SHRINK} {_AS_SLIDE}"


def check_size(height: int, width: int, channels: int = 1, itemsize: int = 1) -> None:
    """Raises ValueError, with a clause, for an image that is empty or past a limit."""
    if min(height, width, channels) < 1:
        raise ValueError(f"the image has {width} x {height} pixels in {channels} channels")
    if height * width > MAX_PIXELS:
        problem = f"the image has {width} x {height} pixels; the limit is {MAX_PIXELS:,}"
        raise Unsupported(problem, SHRINK)
    if channels > MAX_CHANNELS:
        problem = f"the image has {channels:,} channels; the limit is {MAX_CHANNELS:,}"
        raise Unsupported(problem, SHRINK)
    if (size := height * width * channels * itemsize) > MAX_IMAGE_BYTES:
        problem = f"the image's values take {size:,} bytes; the limit is {MAX_IMAGE_BYTES:,}"
        raise Unsupported(problem, SHRINK)
