"""The stored values of a DICOM file, in any transfer syntax.

The codecs are named, and not left to pydicom, whose choice depends on what is installed: lossy
JPEG differs by a grey level between decoders.
"""

from __future__ import annotations

import io
import math
import struct

import numpy as np

from sartorius_cassava_datasets.io import dicom_tags
from sartorius_cassava_datasets.io.dicom_tags import Damaged, PixelElement, Tags
from sartorius_cassava_datasets.io.extras import import_codecs
from sartorius_cassava_datasets.io.refusals import Unsupported

Shape = tuple[int, int, int]

_NATIVE = (dicom_tags.IMPLICIT, dicom_tags.EXPLICIT, dicom_tags.BIG_ENDIAN, dicom_tags.DEFLATED)
WHOLE_NUMBERS = 0x7FE00010
"""The tag PixelData. Floating-point pixels have tags of their own."""
_UNDEFINED_LENGTH = 0xFFFFFFFF
_END_OF_IMAGE = b"\xff\xd9"
_FRAME_MARKERS = {*range(0xC0, 0xD0), 0xF7} - {0xC4, 0xC8, 0xCC}
_CUT = "the DICOM file is cut short in its pixels"


def decode_frames(data: bytes, tags: Tags) -> np.ndarray:
    """(frames, height, width, samples), with colours as RGB and only the stored bits."""
    from pydicom import encaps

    assert tags.pixels is not None
    count = tags.number("NumberOfFrames") or 1
    shape = tags.number("Rows"), tags.number("Columns"), tags.number("SamplesPerPixel") or 1
    if tags.syntax in _NATIVE:
        return _uncompressed(data, tags, tags.pixels, (count, *shape))
    if tags.pixels.length != _UNDEFINED_LENGTH:
        raise _unsupported(tags.syntax)
    stream = io.BytesIO(data)
    stream.seek(tags.pixels.start)
    if count == 1:
        encaps.parse_basic_offsets(stream)
        encoded = [b"".join(encaps.generate_fragments(stream))]
    else:
        encoded = list(encaps.generate_frames(stream, number_of_frames=count))
    if len(encoded) != count:
        raise Damaged(f"the DICOM file has {len(encoded)} of its {count} frames")
    frames = [_decode(frame, tags, shape) for frame in encoded]
    return _stored_bits(frames[0][None] if count == 1 else np.stack(frames), tags)


def _uncompressed(
    data: bytes, tags: Tags, element: PixelElement, shape: tuple[int, ...]
) -> np.ndarray:
    bits, colours = tags.number("BitsAllocated"), tags.text("PhotometricInterpretation")
    size = math.ceil(math.prod(shape) * bits / 8)
    if colours == "YBR_FULL_422":
        size = size * 2 // 3
    if element.length == _UNDEFINED_LENGTH:
        raise Damaged("the DICOM file's pixels are compressed, and its header says they are not")
    if not size <= element.length < size + max(size // shape[0], 4):
        raise Damaged(
            f"the DICOM file has {element.length:,} bytes of pixels, and its header asks for "
            f"{size:,}"
        )
    if tags.syntax == dicom_tags.DEFLATED:
        data = dicom_tags.inflated(data, element.start + size + 1)
    if len(data) < element.start + size:
        raise Damaged(_CUT)
    if shape[3] > 1 or bits == 1 or tags.syntax == dicom_tags.BIG_ENDIAN:
        return _by_pydicom(data[element.start : element.start + size + size % 2], tags, shape)
    dtype = f"<{'u' if element.tag == WHOLE_NUMBERS else 'f'}{bits // 8}"
    values = np.frombuffer(data, dtype, math.prod(shape), element.start).reshape(shape)
    if not values.flags.aligned:
        values = values.copy()
    return _stored_bits(values, tags) if element.tag == WHOLE_NUMBERS else values


def _by_pydicom(data: bytes, tags: Tags, shape: tuple[int, ...]) -> np.ndarray:
    """Colours in their layouts, single bits, and the other order of bytes."""
    from pydicom import pixels

    assert tags.pixels is not None
    dataset = tags.dataset()
    dataset.add_new(tags.pixels.tag, tags.pixels.vr or "OB", data)
    dataset.NumberOfFrames = shape[0]
    dataset.PlanarConfiguration = tags.number("PlanarConfiguration")
    values = pixels.pixel_array(dataset, allow_excess_frames=False)
    return values.astype(values.dtype.newbyteorder("="), copy=False).reshape(shape)


def _decode(frame: bytes, tags: Tags, shape: Shape) -> np.ndarray:
    from pydicom import pixels, uid

    codecs, syntax = import_codecs("Compressed DICOM"), tags.syntax
    is_ybr = shape[2] == 3 and tags.text("PhotometricInterpretation").startswith("YBR_FULL")
    if syntax == uid.RLELossless:
        dtype = np.dtype(f"u{tags.number('BitsAllocated') // 8}")
        size = math.prod(shape) * dtype.itemsize
        planes = np.frombuffer(codecs.dicomrle_decode(frame, dtype, out=size), dtype)
        if planes.nbytes < size:
            raise Damaged(_CUT)
        values = np.moveaxis(planes.reshape(shape[2], *shape[:2]), 0, 2)
    elif syntax in uid.JPEG2000TransferSyntaxes:
        _check_whole(frame, _jpeg2000_shape(frame), shape)
        values = codecs.jpeg2k_decode(frame, numthreads=1)
    elif syntax in uid.JPEGLSTransferSyntaxes:
        _check_whole(frame, _jpeg_shape(frame), shape)
        values = codecs.jpegls_decode(frame)
        if values.shape == (shape[2], *shape[:2]) != shape:
            values = np.moveaxis(values, 0, 2)
    elif syntax in uid.JPEGTransferSyntaxes:
        _check_whole(frame, _jpeg_shape(frame), shape)
        # The header says what the colours are. The stream's own markers are often absent.
        colours = "GRAYSCALE" if shape[2] == 1 else "YCBCR" if is_ybr else "RGB"
        values = codecs.jpeg8_decode(frame, colorspace=colours, outcolorspace=colours)
    else:
        raise _unsupported(syntax)
    values = values.reshape(shape)
    return pixels.convert_color_space(values, "YBR_FULL", "RGB") if is_ybr else values


def _unsupported(syntax: str) -> Unsupported:
    from pydicom import config, uid

    name = uid.UID(syntax[:64], config.IGNORE).name
    return Unsupported(
        f"the DICOM file's transfer syntax ({name}) is not read", "Write it again uncompressed."
    )


def _check_whole(frame: bytes, own: Shape, shape: Shape) -> None:
    """Refuses a compressed frame that is cut short, or whose shape is not the header's.

    A codec goes by its stream's own size, and fills what a cut stream lacks with grey.
    """
    if not frame.rstrip(b"\0\xff").endswith(_END_OF_IMAGE):
        raise Damaged("the DICOM file's compressed frame is cut short")
    if own[:2] != shape[:2]:
        raise Damaged(
            f"the DICOM file's header has {shape[1]} x {shape[0]} pixels, and its compressed "
            f"frame {own[1]} x {own[0]}"
        )
    if own[2] != shape[2]:
        raise Damaged(
            f"the DICOM file's header has {shape[2]} samples a pixel, and its compressed frame "
            f"{own[2]}"
        )


def _jpeg_shape(frame: bytes) -> Shape:
    """From the first segment that starts a frame, in JPEG or JPEG-LS."""
    place = 2
    while frame[place : place + 1] == b"\xff" and place + 10 <= len(frame):
        marker, length, height, width, samples = struct.unpack_from(">BHxHHB", frame, place + 1)
        if marker in _FRAME_MARKERS:
            return height, width, samples
        place += 1 if marker == 0xFF else 2 + length
    return 0, 0, 0


def _jpeg2000_shape(frame: bytes) -> Shape:
    """From the SIZ segment, which follows the start of the code stream."""
    start = frame.find(b"\xff\x4f\xff\x51")
    if not 0 <= start <= len(frame) - 42:
        return 0, 0, 0
    right, bottom, left, top, samples = struct.unpack_from(">4I16xH", frame, start + 8)
    return bottom - top, right - left, samples


def _stored_bits(values: np.ndarray, tags: Tags) -> np.ndarray:
    """Drops the bits above `BitsStored`, and extends the sign from there. No codec does."""
    allocated = tags.number("BitsAllocated")
    size = max(values.dtype.itemsize, allocated // 8)
    dtype = np.dtype(f"{'i' if tags.number('PixelRepresentation') else 'u'}{size}")
    values = values.view(dtype) if values.itemsize == size else values.astype(dtype)
    bits = tags.number("BitsStored") or allocated
    if (unused := 8 * size - bits) <= 0:
        return values
    if dtype.kind == "u":
        return values & ((1 << bits) - 1) if int(values.max()) >> bits else values
    return (values << unused) >> unused
