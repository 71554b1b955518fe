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
from sartorius_cassava_datasets.io.limits import check_size
from sartorius_cassava_datasets.io.refusals import Unsupported

if TYPE_CHECKING:
    import tifffile

_NO_DATA_TAG = 42113
_WITHOUT_CODECS = (1, 8, 32773, 32946)
"""None, Deflate and PackBits, which tifffile reads alone."""


class Bands(NamedTuple):
    """What a TIFF's header says of its first image."""

    shape: tuple[int, int, int]
    dtype: np.dtype
    no_data: float | None
    """The value that GDAL's tag gives to pixels without a measurement."""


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


def describe_bands(data: bytes) -> Bands:
    """From the header alone. Raises ValueError, with a clause, as `load_bands` does."""
    with opened_tiff(io.BytesIO(data)) as tiff:
        return _describe(tiff)


def load_bands(data: bytes) -> tuple[np.ndarray, Bands]:
    """(height, width, bands), whether the bands lie in pixels, in planes or in pages."""
    with opened_tiff(io.BytesIO(data)) as tiff:
        bands, series = _describe(tiff), tiff.series[0]
        check_size(*bands.shape, bands.dtype.itemsize)
        for page in series.pages:
            check_page(page, len(data))
        values = series.asarray(maxworkers=1)
        values = np.moveaxis(values, [series.axes.index("Y"), series.axes.index("X")], [0, 1])
        return np.ascontiguousarray(values.reshape(bands.shape), bands.dtype), bands


def check_page(page: tifffile.TiffPage | tifffile.TiffFrame | None, file_size: int) -> None:
    """Refuses a page whose strips or tiles are not all in the file, or whose codec is missing."""
    if page is None:
        raise ValueError("the TIFF lacks one of its pages")
    ends = np.add(page.dataoffsets, page.databytecounts)
    if len(ends) < math.prod(page.keyframe.chunked) or ends.max() > file_size:
        raise ValueError("the TIFF is truncated")
    if page.keyframe.compression not in _WITHOUT_CODECS or page.keyframe.predictor > 2:
        import_codecs("This TIFF's compression")


def _describe(tiff: tifffile.TiffFile) -> Bands:
    series = tiff.series[0]
    sides = dict(zip(series.axes, series.shape, strict=True))
    others = [
        side for axis, side in zip(series.axes, series.shape, strict=True) if axis not in "YX"
    ]
    if sum(side > 1 for side in others) > 1:
        raise Unsupported(
            f"the TIFF has the shape {series.shape} ({series.axes}), with more than one axis "
            "beside its height and width",
            "Save the part that you need, with one axis of channels.",
        )
    if any(other.shape == series.shape for other in tiff.series[1:]):
        raise Unsupported(
            "the TIFF has several images of one size, and any could be the one",
            "Save the one that you need as a file of its own.",
        )
    tag = series.keyframe.tags.get(_NO_DATA_TAG)
    no_data = float(str(tag.value).replace(",", ".")) if tag else None
    shape = sides["Y"], sides["X"], math.prod(others)
    return Bands(shape, np.dtype(series.dtype).newbyteorder("="), no_data)
