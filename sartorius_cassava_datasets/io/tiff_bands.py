"""A TIFF's own values, with any number of bands. Pillow misreads these without a word."""

from __future__ import annotations

import contextlib
import io
import logging
import math
import threading
from collections.abc import Iterator
from typing import IO, TYPE_CHECKING, NamedTuple

import numpy as np

from sartorius_cassava_datasets.errors import UsageError
from sartorius_cassava_datasets.io.extras import import_codecs
from sartorius_cassava_datasets.io.limits import MAX_IMAGE_BYTES, check_size
from sartorius_cassava_datasets.io.no_data import is_missing
from sartorius_cassava_datasets.io.refusals import Unsupported
from sartorius_cassava_datasets.io.tiff import NO_DATA_TAG, SIGNATURES

if TYPE_CHECKING:
    import tifffile

    _Part = tifffile.TiffPageSeries | tifffile.TiffPage

_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB, _YCBCR = 0, 1, 2, 6
_JPEG = 7
_WITHOUT_CODECS = (1, 8, 32773, 32946)
"""None, Deflate and PackBits, which tifffile reads alone."""


class Bands(NamedTuple):
    """What a TIFF's header says of its first image."""

    shape: tuple[int, int, int]
    dtype: np.dtype
    no_data: float | None
    """The value that GDAL's tag gives to pixels without a measurement; mirrored, if they are."""
    orientation: int | None = None
    """The tag by which to turn it. `shape` and `load_bands` give it as it is stored."""
    is_picture: bool = False
    """Whether it is one grey or RGB page of 8 or 16 bits."""
    mirror: int | None = None
    """Where the file has 0 for white: its greatest possible value."""


class _Complaints(logging.Filter):
    """Keeps what tifffile logs on this thread. It logs damage, and goes on with zeros."""

    def __init__(self) -> None:
        self.thread = threading.get_ident()
        self.messages: list[str] = []

    def filter(self, record: logging.LogRecord) -> bool:
        if record.thread == self.thread and record.levelno >= logging.ERROR:
            self.messages.append(record.getMessage())
        return record.thread != self.thread


@contextlib.contextmanager
def opened_tiff(file: IO[bytes]) -> Iterator[tifffile.TiffFile]:
    """Opens a TIFF, and turns whatever tifffile raises or logs into a ValueError with a clause."""
    import tifffile

    log, complaints = logging.getLogger("tifffile"), _Complaints()
    log.addFilter(complaints)
    try:
        with tifffile.TiffFile(file) as tiff:
            yield tiff
        if complaints.messages:
            raise RuntimeError(complaints.messages[0])
    except (Unsupported, UsageError, MemoryError):
        raise
    except Exception as error:  # Damage fails in it with errors of many types.
        cause = " ".join(str(error).split())[:200]
        if cause.startswith("the "):
            raise
        raise ValueError(f"the TIFF is truncated or damaged ({cause})") from error
    finally:
        log.removeFilter(complaints)


def has_many_bands(data: bytes) -> bool:
    """Whether it is a TIFF with more planes, or of another type, than Pillow reads.

    Pillow would give the first plane alone. False for a damaged header, which is Pillow's to name.
    """
    if not data.startswith(SIGNATURES):
        return False
    try:
        with opened_tiff(io.BytesIO(data)) as tiff:
            return _has_many_bands(tiff)
    except ValueError:
        return False


def _has_many_bands(tiff: tifffile.TiffFile) -> bool:
    page = tiff.pages.first
    is_stack = sum(math.prod(part.shape) for part in _parts(tiff)) > page.size
    is_deep = page.sampleformat != 1 or page.bitspersample > 16
    is_many = page.samplesperpixel > 4 or page.imagedepth > 1
    return bool(is_stack or is_deep or is_many or (tiff.is_bigtiff and tiff.byteorder == ">"))


def describe_plain(file: IO[bytes]) -> Bands | None:
    """From an opened file's tags; None where Pillow may see it otherwise, as for a palette."""
    with contextlib.suppress(ValueError), opened_tiff(file) as tiff:
        page, bands = tiff.pages.first, _describe(tiff)
        is_plain = bands.is_picture and page.photometric in (_BLACK_IS_ZERO, _RGB)
        return bands if is_plain or _has_many_bands(tiff) else None
    return None


def describe_bands(data: bytes) -> Bands:
    """From the header alone. Raises ValueError, with a clause, as `load_bands` does."""
    with opened_tiff(io.BytesIO(data)) as tiff:
        return _describe(tiff)


def load_bands(data: bytes) -> tuple[np.ndarray, Bands]:
    """(height, width, bands), whether the bands lie in pixels, in planes or in pages."""
    import tifffile

    with opened_tiff(io.BytesIO(data)) as tiff:
        bands = _describe(tiff)
        check_size(*bands.shape, bands.dtype.itemsize)
        _check_colours(tiff.pages.first)
        planes = []
        for part in _parts(tiff):
            for page in [part] if isinstance(part, tifffile.TiffPage) else part.pages:
                check_page(page, len(data))
            values = np.moveaxis(part.asarray(maxworkers=1), _sides(part), [0, 1])
            planes.append(values.reshape(*bands.shape[:2], -1))
        values = planes[0] if len(planes) == 1 else np.concatenate(planes, axis=2)
        _check_gdal_mask(tiff, values, bands)
        return np.ascontiguousarray(values, bands.dtype), bands


def no_data_of(data: bytes) -> float | None:
    """The value that GDAL's tag gives to pixels without a measurement."""
    with contextlib.suppress(ValueError), opened_tiff(io.BytesIO(data)) as tiff:
        page = tiff.pages.first
        # Pillow gives other numbers than the file's for a palette, or where 0 is white.
        return tagged_no_data(page) if page.photometric in (_BLACK_IS_ZERO, _RGB, _YCBCR) else None
    return None


def encode_tiff(pixels: np.ndarray, no_data: float | None) -> bytes:
    """A TIFF that holds any channels and type exactly, with GDAL's tag for no data."""
    import tifffile

    file, is_grey = io.BytesIO(), pixels.shape[2] == 1
    # Readers parse the tag as the pixels' type, so "-9999.0" would not do for integers.
    tags = [] if no_data is None else [(NO_DATA_TAG, "s", 0, f"{no_data:.17g}", True)]
    tifffile.imwrite(
        file,
        pixels[..., 0] if is_grey else pixels,
        photometric="minisblack",
        planarconfig=None if is_grey else "contig",
        compression="zlib",
        compressionargs={"level": 1},
        maxworkers=1,
        metadata=None,
        software=False,
        extratags=tags,
    )
    return file.getvalue()


def several_images() -> Unsupported:
    """The refusal of a TIFF in which nothing tells which image is meant."""
    return Unsupported(
        "the TIFF has several images of one size, and any could be the one",
        "Save the one that you need as a file of its own.",
    )


def check_page(page: tifffile.TiffPage | tifffile.TiffFrame | None, file_size: int) -> None:
    """Refuses a page whose strips or tiles are not all in the file, or whose codec is missing."""
    if page is None or (first := page.keyframe) is None:
        raise ValueError("the TIFF lacks one of its pages")
    ends = np.add(page.dataoffsets, page.databytecounts)
    if len(ends) < math.prod(first.chunked) or ends.max() > file_size:
        raise ValueError("the TIFF is truncated")
    if math.prod(first.chunks) * first.bitspersample > 8 * MAX_IMAGE_BYTES:
        problem = f"the TIFF's strips or tiles each take more than the limit of {MAX_IMAGE_BYTES:,}"
        raise Unsupported(f"{problem} bytes", "Save it again in tiles of 512 pixels.")
    is_packed = first.bitspersample not in (1, 8, 16, 32, 64, 128)
    if first.compression not in _WITHOUT_CODECS or first.predictor > 2 or is_packed:
        import tifffile

        import_codecs("This TIFF's compression")
        if first.compression not in tifffile.TIFF.DECOMPRESSORS:
            raise Unsupported(
                f"the TIFF has a compression (number {int(first.compression)}) that is not read",
                "Save it again with Deflate.",
            )


def _parts(tiff: tifffile.TiffFile) -> list[_Part]:
    """The first image, and the others of its size. Smaller ones are its levels and thumbnails."""
    page = tiff.pages.first
    if not tiff.pages.is_multipage and not (tiff.is_imagej or tiff.is_shaped):
        return [page]  # Whatever its description says of other files.
    alike = [series for series in _of_its_size(tiff) if not series.keyframe.is_mask]
    if len(alike) > 1 and alike[0].kind == "generic":
        # tifffile sorts pages into series by their type and compression.
        pages = [page for series in alike for page in series.pages if page is not None]
        return [page.aspage() for page in sorted(pages, key=lambda page: page.treeindex)]
    return [*alike] or [page]


def _of_its_size(tiff: tifffile.TiffFile) -> list[tifffile.TiffPageSeries]:
    def size(series: tifffile.TiffPageSeries) -> tuple[int, int]:
        return series.keyframe.imagelength, series.keyframe.imagewidth

    return [series for series in tiff.series if size(series) == size(tiff.series[0])]


def _check_gdal_mask(tiff: tifffile.TiffFile, values: np.ndarray, bands: Bands) -> None:
    """Refuses measurements whose gaps only a page of GDAL's tells. A picture's are just black."""
    if bands.is_picture or not tiff.pages.is_multipage:
        return
    for series in _of_its_size(tiff):
        if series.keyframe.is_mask:
            hidden = values[series.keyframe.asarray() == 0]
            if not is_missing(hidden, bands.no_data).all():
                raise Unsupported(
                    "the TIFF marks its pixels without data in a mask, and not by a value",
                    "Give them a no-data value, as `gdalwarp -dstnodata` does.",
                )


def _sides(part: _Part) -> list[int]:
    """Which axes are the height and the width."""
    if part.axes != "QYX":
        return [part.axes.index("Y"), part.axes.index("X")]
    # An array that was saved without saying: tifffile makes (64, 64, 13) a page for each row.
    first, middle, last = part.shape
    if middle == last or 2 * first <= min(middle, last):
        return [1, 2]
    if first == middle or 2 * last <= min(first, middle):
        return [0, 1]
    raise Unsupported(
        f"the TIFF holds an array of the shape {part.shape}, and does not say where its bands are",
        "Save it with tifffile's metadata={'axes': 'YXC'} if they come last, or 'CYX' if first.",
    )


def _describe(tiff: tifffile.TiffFile) -> Bands:
    page, parts = tiff.pages.first, _parts(tiff)
    first, sides = parts[0], _sides(parts[0])
    others = [len(parts), *(side for axis, side in enumerate(first.shape) if axis not in sides)]
    if len(parts) > 1 and any(part.size > page.imagelength * page.imagewidth for part in parts):
        raise several_images()
    if sum(side > 1 for side in others) > 1:
        raise Unsupported(
            f"the TIFF has the shape {first.shape} ({first.axes}), with more than one axis "
            "beside its height and width",
            "Save the part that you need, with one axis of channels.",
        )
    dtypes = [part.dtype for part in parts if part.dtype is not None]
    if len(dtypes) < len(parts):
        raise Unsupported(f"the TIFF's values have {page.bitspersample} bits, of no known type")
    shape = first.shape[sides[0]], first.shape[sides[1]], math.prod(others)
    dtype = np.result_type(*dtypes).newbyteorder("=")
    orientation = page.tags.valueof("Orientation")
    is_inverted = page.photometric == _WHITE_IS_ZERO and dtype.kind == "u" and shape[2] == 1
    is_shown = shape[2] == 1 or (shape[2] == 3 and page.photometric in (_RGB, _YCBCR))
    mirror = 2**page.bitspersample - 1 if is_inverted and dtype.itemsize <= 2 else None
    no_data = tagged_no_data(page)
    return Bands(
        shape,
        dtype,
        no_data if mirror is None or no_data is None else mirror - no_data,
        int(orientation) if orientation in range(2, 9) else None,
        is_picture=is_shown and dtype.kind == "u" and page.bitspersample in (8, 16),
        mirror=mirror,
    )


def tagged_no_data(page: tifffile.TiffPage) -> float | None:
    """The number in a page's GDAL tag."""
    with contextlib.suppress(ValueError):
        return float(str(page.tags.valueof(NO_DATA_TAG)).replace(",", "."))
    return None


def _check_colours(page: tifffile.TiffPage) -> None:
    """Refuses numbers that are not the image's values, such as a palette's indexes."""
    is_decoded = page.photometric == _YCBCR and page.compression == _JPEG
    if page.photometric not in (_WHITE_IS_ZERO, _BLACK_IS_ZERO, _RGB) and not is_decoded:
        name = getattr(page.photometric, "name", page.photometric)
        raise Unsupported(f"the TIFF has its colours as {name}, in a layout that is not read")
