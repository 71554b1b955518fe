"""A large TIFF's levels and scale, from its header. Its tiles or strips are decoded one by one."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import math
import re
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from sartorius_cassava_datasets.io import jpeg
from sartorius_cassava_datasets.io.limits import MAX_IMAGE_BYTES, MAX_PIXELS
from sartorius_cassava_datasets.io.refusals import Unsupported
from sartorius_cassava_datasets.io.tiff_bands import check_page, several_images

if TYPE_CHECKING:
    import tifffile

MAX_SLIDE_SIDE = 1_000_000
MAX_SLIDE_PIXELS = 100_000_000_000
SAVE_TILED = "Save it as a tiled grey or RGB TIFF, with tiles of 256 or 512 pixels."

ReadBytes = Callable[[int, int], bytes]
"""Takes an offset and a length."""

_UNCOMPRESSED, _JPEG = 1, 7
_RGB, _YCBCR = 2, 6
_STRIP_BYTES = 1 << 20
_MICROMETRES_IN_UNIT = {2: 25_400, 3: 10_000, 4: 1_000, 5: 1}
_OME_UNITS = {"µm": 1.0, "μm": 1.0, "um": 1.0, "nm": 1e-3, "mm": 1e3}
_COARSEST_MICROSCOPE = 20
"""In micrometres a pixel. Coarser tags are a printer's or a default, such as 72 to the inch."""
_NOT_CONVERTED = b"\xff\xee\x00\x0eAdobe\x00\x64\x00\x00\x00\x00\x00"
"""Adobe's segment, by which a JPEG says that it holds RGB and not YCbCr."""


@dataclasses.dataclass(frozen=True)
class Level:
    """One size of an image, as a grid of chunks: tiles or strips."""

    size: tuple[int, int]
    chunk: tuple[int, int]
    channels: int
    dtype: np.dtype
    planes: Sequence[Callable[[int], np.ndarray | None]]
    """One for all channels, or one for each. It decodes a chunk by its number, row by row.

    None is a chunk that the file leaves out. Raises ValueError, with a clause, for a damaged one.
    """


def read_levels(tiff: tifffile.TiffFile, read: ReadBytes) -> list[Level]:
    """The first image at each size, the largest first. Labels and macro pictures are no levels."""
    first = tiff.series[0]
    alike = [series for series in tiff.series if series.shape == first.shape]
    # Some writers give each colour a page, and say nothing of how the pages belong together.
    if len(alike) > 1 and (len(alike) != 3 or first.size != math.prod(_size(first))):
        raise several_images()
    height, width = _size(first)
    if max(height, width) > MAX_SLIDE_SIDE or not 0 < height * width <= MAX_SLIDE_PIXELS:
        raise Unsupported(
            f"the header claims {width:,} x {height:,} pixels; the limits for a slide are "
            f"{MAX_SLIDE_SIDE:,} a side and {MAX_SLIDE_PIXELS:,} in all",
            "Replace the file with an intact copy, or cut it into parts.",
        )
    file_size = tiff.filehandle.size
    largest, *others = (
        _level(parts, read, file_size)
        for parts in zip(*(series.levels for series in alike), strict=False)
    )
    # tifffile takes a page for a level only if it is at most four times smaller than the last.
    for series in tiff.series[len(alike) :]:
        if series.keyframe.is_reduced and series.keyframe.is_tiled:
            with contextlib.suppress(Unsupported):
                others += [_level([part], read, file_size) for part in series.levels]
    return [largest, *(level for level in others if _shows_the_same(level, largest))]


def _size(series: tifffile.TiffPageSeries) -> tuple[int, int]:
    return int(series.keyframe.imagelength), int(series.keyframe.imagewidth)


def _shows_the_same(level: Level, largest: Level) -> bool:
    """Whether a level is the largest one, only smaller. A padded one would shift the picture."""
    (height, width), (full_height, full_width) = level.size, largest.size
    is_in_proportion = abs(height * full_width - width * full_height) <= full_height + full_width
    return is_in_proportion and (level.channels, level.dtype) == (largest.channels, largest.dtype)


def _level(parts: Sequence[tifffile.TiffPageSeries], read: ReadBytes, file_size: int) -> Level:
    series, key = parts[0], parts[0].keyframe
    size, samples = _size(series), int(key.samplesperpixel)
    channels = len(parts) * series.size // math.prod(size)
    sides = dict(zip(series.axes, series.shape, strict=True))
    is_stack = any(side > 1 for axis, side in sides.items() if axis in "ZT")
    if channels > 4 or is_stack or key.imagedepth > 1 or key.dtype is None:
        problem = f"the TIFF has the shape {series.shape} ({series.axes}), which is no slide's"
        raise Unsupported(problem, SAVE_TILED)
    pages = [page for part in parts for page in part.pages]
    if len(pages) * samples != channels:
        raise ValueError("the TIFF lacks one of its pages")
    dtype = np.dtype(np.uint8 if key.dtype == bool else key.dtype).newbyteorder("=")
    is_raw = key.compression == _UNCOMPRESSED and key.predictor == 1 and not key.is_tiled
    is_raw &= key.bitspersample == 8 * dtype.itemsize and key.photometric != _YCBCR
    chunk = (key.tilelength, key.tilewidth) if key.is_tiled else (key.rowsperstrip, size[1])
    if is_raw:  # One strip may be the whole image, and any of its rows can be read alone.
        chunk = max(1, _STRIP_BYTES // (size[1] * dtype.itemsize)), size[1]
    row_bytes = chunk[0] * size[1] * channels * dtype.itemsize
    if not 0 < math.prod(chunk) <= MAX_PIXELS or row_bytes > MAX_IMAGE_BYTES:
        problem = f"the TIFF is compressed in parts of {chunk[1]:,} x {chunk[0]:,} pixels"
        raise Unsupported(f"{problem}, which are too large to read by region", SAVE_TILED)
    planes: list[Callable[[int], np.ndarray | None]] = []
    for page in pages:
        check_page(page, file_size)
        assert page is not None
        for plane in range(key.shaped[0]):
            chunks = _Chunks(page, plane, read, size, chunk)
            planes.append(chunks.raw_rows if is_raw else chunks.decoded)
    return Level(size, chunk, channels, dtype, planes)


class _Chunks:
    """The chunks of one plane of a page."""

    def __init__(
        self,
        page: tifffile.TiffPage | tifffile.TiffFrame,
        plane: int,
        read: ReadBytes,
        size: tuple[int, int],
        chunk: tuple[int, int],
    ) -> None:
        assert page.keyframe is not None
        self._key: tifffile.TiffPage = page.keyframe
        self._read, self._size, self._chunk = read, size, chunk
        count = math.prod(self._key.chunked) // self._key.shaped[0]
        self._first = plane * count
        self._offsets = page.dataoffsets[self._first : self._first + count]
        self._lengths = page.databytecounts[self._first : self._first + count]
        self._samples = self._key.shaped[-1]
        self._dtype = np.dtype(self._key.dtype).newbyteorder(page.parent.byteorder)
        self._tables, self._header = page.jpegtables, self._key.jpegheader
        self._decode = self._key.decode  # It reads tags, so it is made while the file is parsed.

    def raw_rows(self, number: int) -> np.ndarray:
        (height, width), in_strip = self._size, self._key.rowsperstrip
        row_bytes = width * self._samples * self._dtype.itemsize
        row, end = number * self._chunk[0], min((number + 1) * self._chunk[0], height)
        parts = []
        while row < end:
            strip, skipped = divmod(row, in_strip)
            count = min(in_strip - skipped, end - row)
            if self._lengths[strip] < (skipped + count) * row_bytes:
                raise ValueError(f"the TIFF's strip at row {row:,} is cut short")
            parts.append(self._read(self._offsets[strip] + skipped * row_bytes, count * row_bytes))
            row += count
        return np.frombuffer(b"".join(parts), self._dtype).reshape(-1, width, self._samples)

    def decoded(self, number: int) -> np.ndarray | None:
        if not (self._offsets[number] and self._lengths[number]):
            return None
        data = self._read(self._offsets[number], self._lengths[number])
        row, column = divmod(number, -(-self._size[1] // self._chunk[1]))
        top, left = row * self._chunk[0], column * self._chunk[1]
        try:
            pixels = self._plain_jpeg(data) if self._is_plain_jpeg else None
            if pixels is None:
                index = self._first + number
                decoded = self._decode(
                    data, index, jpegtables=self._tables, jpegheader=self._header
                )[0]
                pixels = np.asarray(decoded)[0]
            needed = np.minimum(self._chunk, (self._size[0] - top, self._size[1] - left))
            if (pixels.shape[:2] < needed).any():
                raise ValueError("it has too few pixels")
        except MemoryError:
            raise
        except Exception as error:  # Each codec has an error of its own.
            raise ValueError(
                f"the TIFF's {'tile' if self._key.is_tiled else 'strip'} at x={left:,}, y={top:,} "
                f"of its level {self._size[1]:,} pixels wide is damaged ({str(error)[:200]})"
            ) from error
        return pixels

    @functools.cached_property
    def _is_plain_jpeg(self) -> bool:
        key = self._key
        is_plain = key.bitspersample == 8 and self._samples in (1, 3) and not self._header
        return key.compression == _JPEG and is_plain

    def _plain_jpeg(self, data: bytes) -> np.ndarray | None:
        """Decodes a JPEG tile strictly: tifffile fills a damaged one with grey, without a word."""
        if not data.startswith(jpeg.SIGNATURE):
            raise ValueError("it is no JPEG")
        # Aperio's tiles hold RGB and do not say so. A JFIF segment, where there is one, wins.
        colours = _NOT_CONVERTED if self._key.photometric == _RGB and self._samples == 3 else b""
        whole = b"".join([data[:2], colours, (self._tables or b"")[2:-2], data[2:]])
        if (jpeg.untagged_pixel_count(whole) or 0) > 4 * math.prod(self._chunk) + 4096:
            raise ValueError("it claims more pixels than a tile has")
        return jpeg.decode_jpeg(whole, self._samples)


def read_pixel_size(page: tifffile.TiffPage) -> float | None:
    """Micrometres a pixel, by Aperio's or OME's description or by the resolution tags."""
    if aperio := re.search(r"\|\s*MPP\s*=\s*([0-9]+(?:[.,][0-9]+)?)", page.description):
        return float(aperio[1].replace(",", ".")) or None
    across, down = (_ome_size(page.description, axis) or _tagged_size(page, axis) for axis in "XY")
    # One number cannot describe oblong pixels.
    return across if across and math.isclose(across, down or across, rel_tol=0.01) else None


def _ome_size(description: str, axis: str) -> float | None:
    size = re.search(rf'PhysicalSize{axis}="([0-9]+(?:\.[0-9]*)?(?:[eE]-?[0-9])?)"', description)
    unit = re.search(rf'PhysicalSize{axis}Unit="([^"]*)"', description)
    factor = _OME_UNITS.get(unit[1].replace("&#181;", "µ")) if unit else 1.0
    return float(size[1]) * factor if size and factor else None


def _tagged_size(page: tifffile.TiffPage, axis: str) -> float | None:
    fraction = page.tags.valueof(f"{axis}Resolution")
    unit = _MICROMETRES_IN_UNIT.get(page.tags.valueof("ResolutionUnit", 2))
    if not (unit and isinstance(fraction, tuple) and len(fraction) == 2 and all(fraction)):
        return None
    size = float(unit * fraction[1] / fraction[0])
    return size if 0 < size <= _COARSEST_MICROSCOPE else None
