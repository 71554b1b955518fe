"""Turns any image file into upright 8-bit pixels, or says what is wrong with it.

docs/sources.md states the policy for each kind of file.
"""

from __future__ import annotations

import dataclasses
import io
import struct
import warnings
from typing import Any

import numpy as np
from PIL import Image, UnidentifiedImageError

from sartorius_cassava_datasets.formats import jpeg, png, tiff

MAX_PIXELS = 80_000_000
"""Four times HuBMAP's largest image of 4500 x 4500."""

_FORMATS = ("JPEG", "PNG", "TIFF", "BMP", "WEBP")
_ORIENTATION = 274
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
_PILLOW_ERRORS = (OSError, SyntaxError, EOFError, struct.error, IndexError, KeyError, TypeError)

# The limit above is lower than Pillow's and is reported as a fault, so the warning adds nothing.
warnings.filterwarnings("ignore", category=Image.DecompressionBombWarning, module="PIL.Image")


@dataclasses.dataclass(frozen=True)
class LoadedImage:
    pixels: np.ndarray
    """uint8 (height, width, channels)."""
    keep_as: str | None
    """"jpeg" or "png" if TensorFlow decodes the file's own bytes to this picture."""


def load_image(
    data: bytes, channels: int, annotated_size: tuple[int, int] | None = None
) -> LoadedImage:
    """Decodes a whole image, whatever its file is called.

    Args:
        data: The file's bytes.
        channels: 1 or 3.
        annotated_size: The (height, width) that the image's masks were drawn at, if it has any.

    Raises:
        ValueError: The file is damaged or ambiguous. The text is a clause that names the cause.
    """
    if not data:
        raise ValueError("the file is empty")
    try:
        return _load(data, channels, annotated_size)
    except UnidentifiedImageError:
        known = data.startswith((jpeg.SIGNATURE, png.SIGNATURE, *tiff.SIGNATURES))
        problem = "truncated, damaged or of a rare kind" if known else "no JPEG, PNG or TIFF image"
        raise ValueError(f"the file is {problem}") from None
    except Image.DecompressionBombError:
        raise ValueError(f"the image has more than the limit of {MAX_PIXELS:,} pixels") from None
    except _PILLOW_ERRORS as error:
        if data.startswith(b"MM\0+"):
            raise ValueError("the file is a big-endian BigTIFF, which Pillow cannot read") from None
        raise ValueError(f"the image is truncated or damaged ({error})") from error


def _load(data: bytes, channels: int, annotated_size: tuple[int, int] | None) -> LoadedImage:
    image = Image.open(io.BytesIO(data), formats=_FORMATS)
    if image.width * image.height > MAX_PIXELS:
        raise ValueError(
            f"the image has {image.width} x {image.height} pixels; the limit is {MAX_PIXELS:,}"
        )
    pixels, keep_as, png_exif = None, None, None
    if data.startswith(jpeg.SIGNATURE):
        decoded = jpeg.decode_jpeg(data, channels)
        if decoded is not None and jpeg.is_common(data):
            pixels, keep_as = decoded, "jpeg"
    elif image.format == "PNG":
        checked = png.check_png(data)
        png_exif = checked.chunks.get(b"eXIf", b"")
        if checked.is_plain(channels):
            pixels, keep_as = checked.plain_pixels(channels), "png"
    elif image.format == "TIFF":
        tiff.check_tiff(image, data)
    # Pillow turns a TIFF and forgets the tag as it loads, so the tag is read first.
    orientation = _orientation(image, png_exif)
    if pixels is None:
        pixels = _to_pixels(image, channels)
    if orientation not in _TURNS:
        return LoadedImage(pixels, keep_as)
    upright = pixels if image.format == "TIFF" else _turn(pixels, orientation)
    if annotated_size is None:
        return LoadedImage(upright, None)
    return LoadedImage(_as_annotated(upright, orientation, annotated_size), None)


def _as_annotated(upright: np.ndarray, orientation: int, size: tuple[int, int]) -> np.ndarray:
    """Chooses between the upright and the stored picture by the size that the masks have."""
    stored = _turn(upright, {6: 8, 8: 6}.get(orientation, orientation))
    if stored.shape == upright.shape:
        raise ValueError(
            f"the image has an orientation tag ({orientation}), and nothing tells whether its "
            "masks were drawn before or after turning it"
        )
    return stored if stored.shape[:2] == size else upright


def _turn(pixels: np.ndarray, orientation: int) -> np.ndarray:
    image = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels)
    return np.atleast_3d(np.asarray(image.transpose(_TURNS[orientation])))


def _orientation(image: Image.Image, png_exif: bytes | None) -> Any:
    """Broken EXIF data turns nothing in any viewer, and spoils no pixel."""
    try:
        if png_exif is None:
            return image.getexif().get(_ORIENTATION)
        # Asking Pillow for a PNG's would decode the image again.
        exif = Image.Exif()
        exif.load(png_exif)
        return exif.get(_ORIENTATION)
    except (ValueError, *_PILLOW_ERRORS):
        return None


def _to_pixels(image: Image.Image, channels: int) -> np.ndarray:
    if image.mode in ("I", "F"):
        raise ValueError("the image holds signed, 32-bit or floating-point values of unknown range")
    if image.mode.startswith("I;16"):
        # Pillow would clip these. It takes the high byte of 16-bit colour, as TensorFlow does.
        values = np.asarray(image)
        _check_range(int(values.max()))
        image = Image.fromarray((values >> 8).astype(np.uint8))
    elif any(";16" in str(tile.args) for tile in getattr(image, "tile", ())):
        _check_range(int(np.asarray(image.convert("RGB")).max()) << 8 | 0xFF)
    if image.mode == "P":
        image = image.convert("RGBA")
    mode = "L" if channels == 1 else "RGB"
    return np.atleast_3d(np.asarray(image if image.mode == mode else image.convert(mode)))


def _check_range(brightest: int) -> None:
    if 0 < brightest < 1 << 12:
        raise ValueError(
            "the image is 16-bit but no value passes 4095, so it is unclear which value is white"
        )


def decode_stored(data: bytes, channels: int) -> np.ndarray:
    """Decodes a JPEG or PNG from a prepared record, keeping 16-bit values as they are."""
    if data.startswith(jpeg.SIGNATURE) and jpeg.is_common(data):
        pixels = jpeg.decode_jpeg(data, channels) if channels in (1, 3) else None
        if pixels is not None:
            return pixels
    image: Image.Image = Image.open(io.BytesIO(data))
    if not image.mode.startswith("I"):
        mode = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}[channels]
        image = image if image.mode == mode else image.convert(mode)
    return np.atleast_3d(np.array(image))
