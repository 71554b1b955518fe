"""A DICOM file's tags, and its values after the rescale."""

from __future__ import annotations

import contextlib
import dataclasses
import io
from collections.abc import Iterator
from typing import TYPE_CHECKING

import numpy as np

from sartorius_cassava_datasets.errors import UsageError
from sartorius_cassava_datasets.io.dicom_frames import stored_values
from sartorius_cassava_datasets.io.limits import check_size
from sartorius_cassava_datasets.io.refusals import Unsupported

if TYPE_CHECKING:
    from pydicom import Dataset

_PIXEL_TAGS = ("PixelData", "FloatPixelData", "DoubleFloatPixelData")
_DEFLATED = b"1.2.840.10008.1.2.1.99"
_META_BYTES = 1024


@dataclasses.dataclass(frozen=True)
class DicomImage:
    """The pixels of a DICOM file, with low values dark."""

    pixels: np.ndarray
    """(height, width, channels). Several frames are channels."""
    mirror: float | None
    """For MONOCHROME1: this less a pixel is the file's own value. None for any other file."""


def is_dicom(data: bytes) -> bool:
    """Whether the bytes start as a DICOM file does, with or without its preamble."""
    if data.startswith(b"DICM", 128):
        return True
    # A bare data set starts with a low element of group 2 or 8, in little-endian order.
    return data[:2] in (b"\2\0", b"\x08\0") and data[2:4] in (b"\0\0", b"\1\0", b"\5\0", b"\x08\0")


def read_tags(data: bytes) -> Dataset:
    """All that comes before the pixels. Raises ValueError, with a clause, for a damaged file."""
    with _naming_damage():
        return _parse(data, stop_before_pixels=True)


def tag_text(tags: Dataset, keyword: str) -> str:
    """A tag as a table's cell would hold it: empty if absent, and a list joined by spaces."""
    from pydicom.multival import MultiValue

    with _naming_damage():
        value = tags.get(keyword)
    parts = value if isinstance(value, MultiValue | list) else [] if value is None else [value]
    return " ".join(str(part).strip() for part in parts)


def shape_of(tags: Dataset) -> tuple[int, int, int]:
    """The height, width and channels that `load_dicom` gives. Refuses what is past the limits."""
    with _naming_damage():
        if "Rows" not in tags or "Columns" not in tags:
            raise Unsupported(
                "the DICOM file holds no image, or is cut short before it",
                "Leave it out, or replace it with an intact copy.",
            )
        is_palette = tags.get("PhotometricInterpretation") == "PALETTE COLOR"
        samples = 3 if is_palette else int(tags.get("SamplesPerPixel") or 1)
        frames = int(tags.get("NumberOfFrames") or 1)
        if frames > 1 and samples > 1:
            raise Unsupported(
                f"the DICOM file has {frames} frames in colour, as a video has",
                "Save the frames that you need as files of their own.",
            )
        shape = int(tags.Rows), int(tags.Columns), samples * frames
        check_size(*shape, itemsize=4)
    return shape


def dtype_of(tags: Dataset) -> np.dtype:
    """The type for the values that the header allows.

    A CT scan's 16 bits less 1024 could pass int16, though none does: it gets int16, and
    `load_dicom` widens that for a file whose values do not fit.
    """
    with _naming_damage():
        if _is_float(tags):
            return np.dtype(np.float32)
        if tags.get("PhotometricInterpretation") == "PALETTE COLOR":
            return np.dtype(np.uint8 if tags.RedPaletteColorLookupTableDescriptor[2] <= 8 else "u2")
        rescales = _rescales(tags)
        low, high = _possible_range(tags)
    if int(tags.BitsStored) > 16 or (rescales != np.round(rescales)).any():
        return np.dtype(np.float32)
    for dtype in (np.uint8, np.uint16, np.int16):
        if np.iinfo(dtype).min <= low and high <= np.iinfo(dtype).max:
            return np.dtype(dtype)
    is_shifted = (rescales[0] == 1).all() and low < 0 and not _is_inverted(tags)
    return np.dtype(np.int16 if is_shifted else np.float32)


def load_dicom(data: bytes) -> DicomImage:
    """Decodes a whole file. Raises ValueError, with a clause, if it is damaged or unsupported."""
    tags = read_tags(data)
    shape, dtype = shape_of(tags), dtype_of(tags)
    with _naming_damage():
        dataset = _parse(data)
        if not any(keyword in dataset for keyword in _PIXEL_TAGS):
            raise ValueError("the DICOM file has no pixels, or is cut short in them")
        frames = stored_values(dataset)
        values = np.moveaxis(frames, 0, 2).reshape(*shape[:2], -1)
        values = _after_lookup(values, dataset)
        mirror = None
        if _is_inverted(dataset):
            mirror = float(sum(_possible_range(dataset)))
            values = mirror - values if values.dtype.kind == "f" else int(mirror) - _wide(values)
    return DicomImage(_narrowed(values, dtype), mirror)


def _parse(data: bytes, *, stop_before_pixels: bool = False) -> Dataset:
    import pydicom

    if _DEFLATED in data[:_META_BYTES]:  # pydicom would inflate all of it, without a bound.
        raise Unsupported(
            "the DICOM file is deflated as a whole, so its size cannot be known beforehand",
            "Write it again with another transfer syntax, such as Explicit VR Little Endian.",
        )
    dataset = pydicom.dcmread(io.BytesIO(data), stop_before_pixels=stop_before_pixels, force=True)
    if "TransferSyntaxUID" not in dataset.file_meta:
        is_implicit = dataset.original_encoding[0]
        uid = pydicom.uid
        syntax = uid.ImplicitVRLittleEndian if is_implicit else uid.ExplicitVRLittleEndian
        dataset.file_meta.TransferSyntaxUID = syntax
    return dataset


@contextlib.contextmanager
def _naming_damage() -> Iterator[None]:
    """pydicom reads a tag when it is first used, and fails on damage with errors of many types."""
    try:
        yield
    except (Unsupported, UsageError, MemoryError):
        raise
    except Exception as error:
        cause = " ".join(str(error).split())[:200]
        if cause.startswith("the "):
            raise
        raise ValueError(f"the DICOM file is truncated or damaged ({cause})") from error


def _is_float(tags: Dataset) -> bool:
    return "BitsStored" not in tags and tags.BitsAllocated >= 32


def _is_inverted(tags: Dataset) -> bool:
    return tags.get("PhotometricInterpretation") == "MONOCHROME1"


def _rescales(tags: Dataset) -> np.ndarray:
    """(2, frames or 1): slopes and intercepts. An enhanced file may have a pair for each frame."""
    holders = [tags]
    for keyword in ("SharedFunctionalGroupsSequence", "PerFrameFunctionalGroupsSequence"):
        groups = tags.get(keyword) or []
        if groups and all(group.get("PixelValueTransformationSequence") for group in groups):
            holders = [group.PixelValueTransformationSequence[0] for group in groups]
    if tags.get("ModalityLUTSequence") or int(tags.get("SamplesPerPixel") or 1) > 1:
        return np.array([[1.0], [0.0]])
    slopes = [holder.get("RescaleSlope") for holder in holders]
    intercepts = [float(holder.get("RescaleIntercept") or 0) for holder in holders]
    pairs = np.array([[1 if slope is None else float(slope) for slope in slopes], intercepts])
    if not np.isfinite(pairs).all() or not pairs[0].all():
        raise ValueError("the DICOM file's rescale has a slope of 0, or is not a number")
    return pairs


def _possible_range(tags: Dataset) -> tuple[float, float]:
    """The least and the greatest value after the rescale, whatever the pixels hold."""
    if table := tags.get("ModalityLUTSequence"):
        return 0, 2 ** int(table[0].LUTDescriptor[2]) - 1
    bits = int(tags.BitsStored)
    low = -(2 ** (bits - 1)) if tags.PixelRepresentation else 0
    slopes, intercepts = _rescales(tags)
    ends = np.outer([low, low + 2**bits - 1], slopes) + intercepts
    return float(ends.min()), float(ends.max())


def _after_lookup(values: np.ndarray, dataset: Dataset) -> np.ndarray:
    """From stored values to those of the modality, or to a palette's colours."""
    from pydicom import pixels

    if dataset.get("PhotometricInterpretation") == "PALETTE COLOR":
        return pixels.apply_color_lut(values[..., 0], dataset)[..., :3]
    if dataset.get("ModalityLUTSequence"):
        return pixels.apply_modality_lut(values, dataset)
    slopes, intercepts = rescales = _rescales(dataset)
    if (slopes == 1).all() and not intercepts.any():
        return values
    if (slopes == 1).all() and values.dtype.kind != "f" and (rescales == np.round(rescales)).all():
        return _wide(values) + intercepts.astype(np.int32)
    return values * slopes + intercepts


def _wide(values: np.ndarray) -> np.ndarray:
    return values.astype(np.int32 if values.dtype.itemsize < 4 else np.int64)


def _narrowed(values: np.ndarray, dtype: np.dtype) -> np.ndarray:
    if dtype.kind != "f" and not np.can_cast(values.dtype, dtype):
        limits = np.iinfo(dtype)
        if values.min() < limits.min or values.max() > limits.max:
            dtype = np.dtype(np.float32)
    if dtype.kind == "f" and values.dtype.kind != "f" and np.abs(_wide(values)).max() > 1 << 24:
        raise Unsupported(
            "the DICOM file has whole numbers past 16,777,216, which float32 would round",
            "Scale them, and save them as a .npy array of float32.",
        )
    return np.ascontiguousarray(values, dtype)
