"""The stored values of a DICOM file, in any transfer syntax.

The codecs are named, and not left to pydicom, whose choice depends on what is installed: lossy
JPEG differs by a grey level between decoders.
"""

from __future__ import annotations

import struct
from typing import TYPE_CHECKING

import numpy as np

from sartorius_cassava_datasets.io.extras import import_codecs
from sartorius_cassava_datasets.io.refusals import Unsupported

if TYPE_CHECKING:
    from pydicom import Dataset

_END_OF_IMAGE = b"\xff\xd9"
_FRAME_MARKERS = {*range(0xC0, 0xD0), 0xF7} - {0xC4, 0xC8, 0xCC}


def stored_values(dataset: Dataset) -> np.ndarray:
    """(frames, height, width, samples), with colours as RGB and only the stored bits."""
    from pydicom import encaps, pixels

    syntax, count = dataset.file_meta.TransferSyntaxUID, int(dataset.get("NumberOfFrames") or 1)
    shape = (int(dataset.Rows), int(dataset.Columns), int(dataset.get("SamplesPerPixel") or 1))
    if not syntax.is_transfer_syntax:
        raise _unsupported(syntax)
    if not syntax.is_encapsulated:
        values = pixels.pixel_array(dataset, allow_excess_frames=False)
        return values.astype(values.dtype.newbyteorder("="), copy=False).reshape(count, *shape)
    encoded = list(encaps.generate_frames(dataset.PixelData, number_of_frames=count))
    if len(encoded) != count:
        raise ValueError(f"the DICOM file has {len(encoded)} of its {count} frames")
    frames = np.stack([_decode(frame, dataset, shape) for frame in encoded])
    return _stored_bits(frames, dataset)


def _decode(frame: bytes, dataset: Dataset, shape: tuple[int, int, int]) -> np.ndarray:
    from pydicom import pixels, uid

    codecs = import_codecs("Compressed DICOM")
    syntax = dataset.file_meta.TransferSyntaxUID
    is_ybr = str(dataset.get("PhotometricInterpretation")).startswith("YBR_FULL")
    if syntax == uid.RLELossless:
        dtype = f"u{dataset.BitsAllocated // 8}"
        size = int(np.prod(shape)) * np.dtype(dtype).itemsize
        planes = np.frombuffer(codecs.dicomrle_decode(frame, dtype, out=size), dtype)
        values = np.moveaxis(planes.reshape(shape[2], *shape[:2]), 0, 2)
    elif syntax in uid.JPEG2000TransferSyntaxes:
        _check_whole(frame, _jpeg2000_size(frame), shape)
        values = codecs.jpeg2k_decode(frame, numthreads=1)
    elif syntax in uid.JPEGLSTransferSyntaxes:
        _check_whole(frame, _jpeg_size(frame), shape)
        values = codecs.jpegls_decode(frame)
        if values.shape == (shape[2], *shape[:2]) != shape:
            values = np.moveaxis(values, 0, 2)
    elif syntax in uid.JPEGTransferSyntaxes:
        _check_whole(frame, _jpeg_size(frame), shape)
        # The header says what the colours are. The stream's own markers are often absent.
        colours = "GRAYSCALE" if shape[2] == 1 else "YCBCR" if is_ybr else "RGB"
        values = codecs.jpeg8_decode(frame, colorspace=colours, outcolorspace=colours)
    else:
        raise _unsupported(syntax)
    values = values.reshape(shape)
    return pixels.convert_color_space(values, "YBR_FULL", "RGB") if is_ybr else values


def _unsupported(syntax: object) -> Unsupported:
    return Unsupported(
        f"the DICOM file's transfer syntax ({getattr(syntax, 'name', syntax)}) is not read",
        "Write it again uncompressed.",
    )


def _check_whole(frame: bytes, size: tuple[int, int], shape: tuple[int, int, int]) -> None:
    """A codec goes by its stream's own size, and fills what a cut stream lacks with grey."""
    if size != shape[:2]:
        raise ValueError(
            f"the DICOM file's header has {shape[1]} x {shape[0]} pixels, and its compressed "
            f"frame {size[1]} x {size[0]}"
        )
    if not frame.rstrip(b"\0\xff").endswith(_END_OF_IMAGE):
        raise ValueError("the DICOM file's compressed frame is cut short")


def _jpeg_size(frame: bytes) -> tuple[int, int]:
    """From the first segment that starts a frame, in JPEG or JPEG-LS."""
    place = 2
    while frame[place : place + 1] == b"\xff" and place + 9 <= len(frame):
        marker, length, height, width = struct.unpack_from(">BHxHH", frame, place + 1)
        if marker in _FRAME_MARKERS:
            return height, width
        place += 1 if marker == 0xFF else 2 + length
    return 0, 0


def _jpeg2000_size(frame: bytes) -> tuple[int, int]:
    """From the SIZ segment, which follows the start of the code stream."""
    start = frame.find(b"\xff\x4f\xff\x51")
    if start < 0:
        return 0, 0
    right, bottom, left, top = np.frombuffer(frame, ">u4", 4, start + 8).tolist()
    return bottom - top, right - left


def _stored_bits(values: np.ndarray, dataset: Dataset) -> np.ndarray:
    """Drops the bits above `BitsStored`, and extends the sign from there. No codec does."""
    size = max(values.dtype.itemsize, dataset.BitsAllocated // 8)
    values = values.astype(f"{'i' if dataset.PixelRepresentation else 'u'}{size}", copy=False)
    if (unused := 8 * size - int(dataset.BitsStored)) > 0:
        values <<= unused
        values >>= unused
    return values
