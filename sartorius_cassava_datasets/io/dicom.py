"""A DICOM file's values after the rescale, with low values dark."""

from __future__ import annotations

import dataclasses
import math

import numpy as np

from sartorius_cassava_datasets.io.dicom_frames import WHOLE_NUMBERS, decode_frames
from sartorius_cassava_datasets.io.dicom_tags import (
    Damaged,
    Tags,
    is_dicom,
    naming_damage,
    read_tags,
)
from sartorius_cassava_datasets.io.limits import check_size
from sartorius_cassava_datasets.io.refusals import Unsupported

__all__ = ["DicomImage", "is_dicom", "load_dicom", "load_dicom_mask", "read_tags"]

_WHOLE_TYPES = [(np.dtype(t), np.iinfo(t).min, np.iinfo(t).max) for t in ("u1", "u2", "i2")]
_FLOAT: np.dtype = np.dtype(np.float32)
_LARGEST_EXACT = 1 << 24
# In 12 bits, Hounsfield units run from -1024 to 3071.
_CT_VALUES, _PAST_CT = 4096, 3072
_WRAPPED_AIR, _BELOW_AIR = (_PAST_CT, 3300), (2560, 3040)
_LEAST_AIR = 0.05

Rescale = tuple[float, float]
"""A slope and an intercept."""


@dataclasses.dataclass(frozen=True)
class DicomImage:
    """The pixels of a DICOM file, with low values dark."""

    pixels: np.ndarray
    """(height, width, channels). Several frames are channels."""
    mirror: float | None
    """For MONOCHROME1: this less a pixel is the file's own value. None for any other file."""


@dataclasses.dataclass(frozen=True, slots=True)
class DicomFormat:
    """What a header tells of the pixels that `load_dicom` gives."""

    shape: tuple[int, int, int]
    dtype: np.dtype
    """A CT scan's 16 bits less 1024 could pass int16, though none does. It gets int16, and
    `load_dicom` widens that for a file whose values do not fit."""
    mirror: float | None = None
    rescales: tuple[Rescale, ...] = ((1.0, 0.0),)
    """One for all frames, or one for each."""
    may_wrap: bool = False
    """Whether it is a CT scan whose unsigned values could not hold air."""
    highest: float = math.inf
    """The greatest value that the header allows."""


def pixel_format(tags: Tags) -> DicomFormat:
    """Raises ValueError, with a clause, for a file without an image or past the limits."""
    colours = tags.text("PhotometricInterpretation")
    with naming_damage():
        shape = _shape(tags, colours)
        if colours == "PALETTE COLOR":
            bits = tags.numbers("RedPaletteColorLookupTableDescriptor")[2]
            return DicomFormat(shape, np.dtype(np.uint8 if bits <= 8 else np.uint16))
        is_inverted, rescales = colours == "MONOCHROME1", _rescales(tags)
        if tags.pixels and tags.pixels.tag != WHOLE_NUMBERS:  # Floats have no range to mirror over.
            return DicomFormat(shape, _FLOAT, 0.0 if is_inverted else None, rescales)
        bits = tags.number("BitsStored") or tags.number("BitsAllocated")
        low, high = _possible_range(tags, bits, rescales)
    if bits == 12 and _is_ct_without_air(tags, rescales):
        return DicomFormat(shape, np.dtype(np.int16), None, rescales, may_wrap=True)
    dtype = _FLOAT
    if bits <= 16 and _are_whole(rescales):
        is_shifted = low < 0 and not is_inverted and all(slope == 1 for slope, _ in rescales)
        fitting = (whole for whole, least, most in _WHOLE_TYPES if least <= low and high <= most)
        dtype = next(fitting, np.dtype(np.int16) if is_shifted else _FLOAT)
    mirror = float(low + high) if is_inverted else None
    return DicomFormat(shape, dtype, mirror, rescales, highest=high)


def load_dicom(data: bytes, *, unsigned_ct: bool = False) -> DicomImage:
    """Decodes a whole file. Raises ValueError, with a clause, if it is damaged or unsupported.

    `unsigned_ct` believes a CT scan's header, even where its pixels show that they are signed.
    """
    tags = read_tags(data)
    declared = pixel_format(tags)
    may_wrap = declared.may_wrap and not unsigned_ct
    with naming_damage():
        frames = decode_frames(data, tags.without("BitsStored") if may_wrap else tags)
        values = frames[0] if len(frames) == 1 else np.moveaxis(frames[..., 0], 0, 2)
        values = _after_lookup(values, tags)
        if may_wrap:
            values = _unwrapped(values)
        return DicomImage(np.ascontiguousarray(_rescaled(values, declared)), declared.mirror)


def load_dicom_mask(data: bytes) -> np.ndarray:
    """A mask file's own values. Its frames could be slices or classes, and are no colours."""
    if (frames := read_tags(data).number("NumberOfFrames")) > 1:
        raise Unsupported(
            f"the DICOM file has {frames} frames, and any could be the mask",
            "Save the frame that you need as a file of its own.",
        )
    file = load_dicom(data, unsigned_ct=True)
    return file.pixels if file.mirror is None else file.mirror - file.pixels.astype(np.float32)


def _shape(tags: Tags, colours: str) -> tuple[int, int, int]:
    if "Rows" not in tags or "Columns" not in tags:
        raise Unsupported(
            "the DICOM file holds no image, or is cut short before it",
            "Leave it out, or replace it with an intact copy.",
        )
    if tags.pixels is None:
        raise Damaged("the DICOM file has no pixels, or is cut short before them")
    samples = 3 if colours == "PALETTE COLOR" else tags.number("SamplesPerPixel") or 1
    frames = tags.number("NumberOfFrames") or 1
    if frames > 1 and samples > 1:
        raise Unsupported(
            f"the DICOM file has {frames} frames in colour, as a video has",
            "Save the frames that you need as files of their own.",
        )
    shape = tags.number("Rows"), tags.number("Columns"), samples * frames
    if min(shape) < 1 or tags.number("BitsAllocated") not in (1, 8, 16, 32, 64):
        raise Damaged("the DICOM file's header gives its pixels no valid size")
    check_size(*shape, itemsize=4)
    return shape


def _rescales(tags: Tags) -> tuple[Rescale, ...]:
    """The slope and the intercept: one pair, or in an enhanced file perhaps one for each frame."""
    if tags.items("ModalityLUTSequence") or tags.number("SamplesPerPixel") > 1:
        return ((1.0, 0.0),)
    holders = [tags]
    for keyword in ("SharedFunctionalGroupsSequence", "PerFrameFunctionalGroupsSequence"):
        own = [group.items("PixelValueTransformationSequence") for group in tags.items(keyword)]
        if own and all(own):
            holders = [items[0] for items in own]
    rescales = tuple(
        ((held.numbers("RescaleSlope") or [1.0])[0], (held.numbers("RescaleIntercept") or [0.0])[0])
        for held in holders
    )
    if not all(slope and math.isfinite(slope + intercept) for slope, intercept in rescales):
        raise Damaged("the DICOM file's rescale has a slope of 0, or is not a number")
    if len(set(rescales)) > 1 and len(rescales) != tags.number("NumberOfFrames"):
        raise Damaged("the DICOM file does not have one rescale for each frame")
    return rescales if len(set(rescales)) > 1 else rescales[:1]


def _are_whole(rescales: tuple[Rescale, ...]) -> bool:
    return all(slope.is_integer() and intercept.is_integer() for slope, intercept in rescales)


def _possible_range(tags: Tags, bits: int, rescales: tuple[Rescale, ...]) -> tuple[float, float]:
    """The least and the greatest value after the rescale, whatever the pixels hold."""
    if not 0 < bits <= tags.number("BitsAllocated"):
        raise Damaged("the DICOM file stores more bits than it allocates")
    if tables := tags.items("ModalityLUTSequence"):
        return 0, 2 ** min(int(tables[0].numbers("LUTDescriptor")[2]), 16) - 1
    low = -(2 ** (bits - 1)) if tags.number("PixelRepresentation") else 0
    ends = [end * slope + shift for slope, shift in rescales for end in (low, low + 2**bits - 1)]
    return min(ends), max(ends)


def _after_lookup(values: np.ndarray, tags: Tags) -> np.ndarray:
    """A palette's colours, or the values of a table that stands in for the rescale."""
    from pydicom import pixels

    if tags.text("PhotometricInterpretation") == "PALETTE COLOR":
        return pixels.apply_color_lut(values[..., 0], tags.dataset())[..., :3]
    if tags.items("ModalityLUTSequence"):
        return pixels.apply_modality_lut(values, tags.dataset())
    return values


def _is_ct_without_air(tags: Tags, rescales: tuple[Rescale, ...]) -> bool:
    """Whether the header gives Hounsfield units, and allows none near air's -1000."""
    return (
        tags.text("Modality") == "CT"
        and tags.text("PhotometricInterpretation") == "MONOCHROME2"
        and (tags.number("BitsAllocated"), tags.number("PixelRepresentation")) == (16, 0)
        and "ModalityLUTSequence" not in tags
        and _are_whole(rescales)
        and all(slope == 1 and abs(intercept) < 100 for slope, intercept in rescales)
    )


def _unwrapped(words: np.ndarray) -> np.ndarray:
    """The 12 bits of a CT scan, as signed values if they show that they are."""
    signed, values = words.view(np.int16), words & (_CT_VALUES - 1)
    if -_CT_VALUES <= signed.min() < 0 <= signed.max() < _CT_VALUES:
        return signed  # The unused bits hold the sign, which tells padding from bone too.
    if not _has_wrapped_air(values):
        return values
    if -_CT_VALUES <= signed.min() < 0:
        return signed
    return values.astype(np.int16) - (values >= _PAST_CT) * np.int16(_CT_VALUES)


def _has_wrapped_air(values: np.ndarray) -> bool:
    """Whether much of a slice, and of its rim, lies just where air would if it were wrapped.

    Metal and contrast lie within the body, and fade through the values below. Nothing is below air.
    """
    is_air = (values >= _WRAPPED_AIR[0]) & (values < _WRAPPED_AIR[1])
    if is_air.mean() < _LEAST_AIR:
        return False
    below = np.count_nonzero((values >= _BELOW_AIR[0]) & (values < _BELOW_AIR[1]))
    rim = np.concatenate([is_air[0], is_air[-1], is_air[:, 0], is_air[:, -1]])
    return bool(rim.mean() >= _LEAST_AIR and below < _LEAST_AIR * np.count_nonzero(is_air))


def _rescaled(values: np.ndarray, declared: DicomFormat) -> np.ndarray:
    """Applies the rescale and the mirror as one step, and never wraps or rounds a whole number."""
    rescales, dtype = declared.rescales, declared.dtype
    if declared.mirror is not None:
        rescales = tuple((-slope, declared.mirror - shift) for slope, shift in rescales)
    if rescales == ((1, 0),) and np.can_cast(values.dtype, dtype):
        return values.astype(dtype, copy=False)
    slopes, shifts = np.array(rescales).T
    if values.dtype.kind != "f" and _are_whole(rescales):
        extremes = int(values.min()), int(values.max())
        ends = [value * slope + shift for slope, shift in rescales for value in extremes]
        limits = None if dtype.kind == "f" else np.iinfo(dtype)
        if limits and limits.min <= min(ends) and max(ends) <= limits.max:
            # A step on the way may wrap around. The result fits, so it is exact all the same.
            if (slopes != 1).any():
                values = values.astype(dtype) * slopes.astype(np.int64).astype(dtype)
            shifts = shifts.astype(np.int64).astype(dtype)
            return np.add(values, shifts, dtype=dtype, casting="unsafe")
        if max(map(abs, ends)) > _LARGEST_EXACT:
            raise Unsupported(
                "the DICOM file has whole numbers past 16,777,216, which float32 would round",
                "Scale them, and save them as a .npy array of float32.",
            )
    return (values * slopes + shifts).astype(np.float32)
