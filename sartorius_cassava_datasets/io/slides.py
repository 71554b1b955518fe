"""An image that is read by region: a pyramid slide, or any TIFF too large to hold."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import io
import math
import threading
from collections.abc import Iterator, Sequence
from typing import IO

import numpy as np

from sartorius_cassava_datasets.io.handles import File, Handle
from sartorius_cassava_datasets.io.image_headers import size_of
from sartorius_cassava_datasets.io.limits import MAX_PIXELS
from sartorius_cassava_datasets.io.paths import is_local
from sartorius_cassava_datasets.io.refusals import Unsupported, unreadable
from sartorius_cassava_datasets.io.sources import MAX_FILE_BYTES
from sartorius_cassava_datasets.io.tiff import SIGNATURES
from sartorius_cassava_datasets.io.tiff_bands import opened_tiff, tagged_no_data
from sartorius_cassava_datasets.io.tiff_levels import (
    SAVE_TILED,
    Level,
    ReadBytes,
    read_levels,
    read_pixel_size,
)

_CACHE_BYTES = 128 << 20
"""Three rows of tiles of a slide that is 50,000 pixels wide."""
_BLOCK_BYTES, _BLOCKS_KEPT = 4 << 20, 16
_GREY, _RGB, _YCBCR = 1, 2, 6
_JPEGS = (6, 7)
_ALPHAS = (1, 2)


@dataclasses.dataclass
class _Slot:
    """A chunk in the cache. Its lock keeps two threads from both decoding it."""

    lock: threading.Lock = dataclasses.field(default_factory=threading.Lock)
    is_decoded: bool = False
    pixels: np.ndarray | None = None


class Regions:
    """Reads any part of one level, on any thread. Neighbouring parts share the decoded chunks."""

    def __init__(self, level: Level, fill: int = 0) -> None:
        """`fill` stands for the chunks that the file leaves out."""
        self.level, self._fill = level, fill
        self._channels = level.channels // len(level.planes)
        chunk_bytes = math.prod(level.chunk) * self._channels * level.dtype.itemsize
        count = max(2 * len(level.planes), _CACHE_BYTES // chunk_bytes)
        self._slot = functools.lru_cache(count)(lambda plane, row, column: _Slot())

    def read(self, top: int, left: int, height: int, width: int) -> np.ndarray:
        """Raises ValueError, with a clause, if a chunk is damaged."""
        level, (chunk_height, chunk_width) = self.level, self.level.chunk
        region = np.empty((height, width, level.channels), level.dtype)
        keys = [
            (plane, row, column)
            for row in range(top // chunk_height, (top + height - 1) // chunk_height + 1)
            for column in range(left // chunk_width, (left + width - 1) // chunk_width + 1)
            for plane in range(len(level.planes))
        ]
        # What another thread is decoding comes last, so that this one decodes others meanwhile.
        busy = [key for key in keys if not self._paste(key, region, top, left, wait=False)]
        for key in busy:
            self._paste(key, region, top, left, wait=True)
        return region

    def _paste(
        self, key: tuple[int, int, int], region: np.ndarray, top: int, left: int, wait: bool
    ) -> bool:
        """Copies one chunk into the region. False if it is busy, and is not to be waited for."""
        (plane, row, column), slot = key, self._slot(*key)
        height, width = self.level.chunk
        if not slot.lock.acquire(wait):
            return False
        try:
            if not slot.is_decoded:
                columns = -(-self.level.size[1] // width)
                slot.pixels = self.level.planes[plane](row * columns + column)
                slot.is_decoded = True
        finally:
            slot.lock.release()
        y, x = row * height - top, column * width - left
        channels = slice(plane * self._channels, (plane + 1) * self._channels)
        target = region[max(y, 0) : y + height, max(x, 0) : x + width, channels]
        if slot.pixels is None:
            target[...] = self._fill
        else:
            target[...] = slot.pixels[max(-y, 0) :, max(-x, 0) :][: len(target), : target.shape[1]]
        return True


@dataclasses.dataclass(frozen=True)
class Slide:
    """An opened file's levels, the largest first."""

    levels: Sequence[Level]
    pixel_size: float | None = None
    """In micrometres, if the file says."""
    is_lossy: bool = False
    is_turned: bool = False
    """Whether it has an orientation tag, which regions do not follow."""
    why_no_picture: str = ""
    """A clause, unless it is plain grey or RGB, perhaps with alpha. A mask need not be."""
    no_data: float | None = None
    """The value in GDAL's tag."""

    @classmethod
    def of(cls, pixels: np.ndarray) -> Slide:
        """An image that is in memory, as a slide of one level."""
        size = pixels.shape[0], pixels.shape[1]
        return cls([Level(size, size, pixels.shape[2], pixels.dtype, [lambda number: pixels])])

    @property
    def size(self) -> tuple[int, int]:
        return self.levels[0].size

    @property
    def colours(self) -> int:
        """1 or 3: its channels without alpha."""
        return 1 if self.levels[0].channels < 3 else 3

    @property
    def dtype(self) -> np.dtype:
        return self.levels[0].dtype

    def check_picture(self) -> None:
        if self.why_no_picture:
            raise Unsupported(f"{self.why_no_picture}, so it is not read as a slide", SAVE_TILED)


@contextlib.contextmanager
def opened_slide(handle: Handle) -> Iterator[Slide | None]:
    """Reads a TIFF's header, and keeps the file open for regions. None for any other file.

    Raises OSError, or ValueError with a clause. Regions raise only the latter.
    """
    with contextlib.ExitStack() as stack:
        if not isinstance(handle, File):
            file: IO[bytes] = io.BytesIO(handle.read_bytes())
        elif handle.source.head(handle.path, 4) in SIGNATURES:
            file = stack.enter_context(handle.source.open(handle.path))
        else:
            file = io.BytesIO()
        is_tiff = file.read(4) in SIGNATURES
        file.seek(0)
        yield _read_header(file, _reader(file, not is_local(str(handle)))) if is_tiff else None


def is_tiff_name(path: str) -> bool:
    return path.lower().endswith((".tif", ".tiff", ".svs", ".btf", ".tf8"))


def is_past_limits(file: File, size: Sequence[int] | None) -> bool:
    """Whether an image of this height and width, if known, is too large to be read whole."""
    return math.prod(size or ()) > MAX_PIXELS or bytes_in(file) > MAX_FILE_BYTES


def needs_regions(handle: object) -> bool:
    """Whether an example's image is a TIFF that is too large to be read whole."""
    if not isinstance(handle, File) or not is_tiff_name(handle.path):
        return False
    return is_past_limits(handle, size_of(handle))


def is_cheap_to_open(handle: object) -> bool:
    """Whether it is a TIFF whose header costs next to nothing: one in a zip must be unpacked."""
    if not isinstance(handle, File) or not is_tiff_name(handle.path):
        return False
    return handle.source.local_path(handle.path) is not None


def bytes_in(file: File) -> int:
    """The file's size; 0 if it cannot be read, which is the build's to report."""
    with contextlib.suppress(OSError):
        return file.source.size(file.path)
    return 0


def _reader(file: IO[bytes], is_in_bucket: bool) -> ReadBytes:
    """A function by which any thread reads a range of the file's bytes."""
    lock = threading.Lock()

    @functools.lru_cache(_BLOCKS_KEPT)
    def block(number: int) -> bytes:
        file.seek(number * _BLOCK_BYTES)
        return file.read(_BLOCK_BYTES)

    def read_bytes(offset: int, length: int) -> bytes:
        if not is_in_bucket:
            file.seek(offset)
            return file.read(length)
        # A request for each tile would take longer than decoding it.
        starts = range(offset - offset % _BLOCK_BYTES, offset + length, _BLOCK_BYTES)
        return b"".join(
            block(start // _BLOCK_BYTES)[max(offset - start, 0) : offset + length - start]
            for start in starts
        )

    def read(offset: int, length: int) -> bytes:
        try:
            with lock:
                data = read_bytes(offset, length)
        except OSError as error:
            raise ValueError(unreadable(error)) from error
        if len(data) < length:
            raise ValueError("the TIFF is truncated")
        return data

    return read


def _read_header(file: IO[bytes], read: ReadBytes) -> Slide:
    import tifffile

    # A temporary file's own name is a number, on which tifffile fails.
    with opened_tiff(tifffile.FileHandle(file, name="slide")) as tiff:  # type: ignore[arg-type]
        levels, page = read_levels(tiff, read), tiff.series[0].keyframe
        channels, dtype = levels[0].channels, levels[0].dtype
        is_turned = page.tags.valueof("Orientation", 1) != 1
        is_converted = page.compression in _JPEGS and len(levels[0].planes) == 1
        why = ""
        if dtype not in (np.uint8, np.uint16) or page.bitspersample < 8:
            why = f"the TIFF holds {page.bitspersample}-bit values of the type {page.dtype}"
        elif channels in (2, 4) and not set(page.extrasamples[-1:]).intersection(_ALPHAS):
            why = f"the TIFF has {channels} bands"
        elif page.photometric not in (_GREY, _RGB, _YCBCR if is_converted else _RGB):
            why = f"the TIFF's colours are {getattr(page.photometric, 'name', page.photometric)}"
        elif is_turned:
            why = "the TIFF has an orientation tag"
        return Slide(
            levels,
            pixel_size=read_pixel_size(page),
            is_lossy=page.compression in _JPEGS,
            is_turned=is_turned,
            why_no_picture=why,
            no_data=tagged_no_data(page),
        )


def as_picture(region: np.ndarray, channels: int, dtype: np.dtype) -> np.ndarray:
    """A region in a dataset's channels and type, neither of which may be less than its own.

    Where it is transparent it becomes white, as the glass around tissue is.
    """
    if region.shape[2] in (2, 4):
        white, alpha = np.iinfo(region.dtype).max, region[..., -1:]
        region = region[..., :-1]
        if alpha.min() < white:
            darkness = (white - region).astype(np.uint32) * alpha
            region = (white - (darkness + white // 2) // white).astype(region.dtype)
    if region.dtype != dtype:
        region = region * np.uint16(257)
    return region if region.shape[2] == channels else region.repeat(channels, axis=2)
