"""Turns any image or mask file into upright pixels, or says what is wrong with it.

docs/sources.md states the policy for each kind of file.
"""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import io
import re
import struct
import sys
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import numpy.typing as npt
from PIL import ExifTags, Image, ImageOps, UnidentifiedImageError
from PIL.TiffImagePlugin import TiffImageFile

from sartorius_cassava_datasets.io import jpeg, png, tiff
from sartorius_cassava_datasets.io.limits import MAX_PIXELS, SHRINK
from sartorius_cassava_datasets.io.refusals import CHOOSE_BANDS, Unsupported
from sartorius_cassava_datasets.io.signatures import START_BYTES, name_format

_FORMATS = ("JPEG", "PNG", "TIFF", "BMP", "WebP", "GIF")
_PILLOW_ERRORS = (OSError, SyntaxError, EOFError, struct.error, IndexError, KeyError, TypeError)
_LUMA = np.array([19595, 38470, 7471], np.uint32)  # Pillow's weights, in 65536ths.
_SAME_COLOUR = 16
"""Colours whose channels differ by less than this look alike."""


@dataclasses.dataclass(frozen=True)
class LoadedImage:
    """A decoded image, turned upright."""

    pixels: np.ndarray
    """(height, width, channels)."""
    keep_as: str | None
    """"jpeg" or "png" if TensorFlow decodes the file's own bytes to this picture."""
    orientation: int | None = None
    """The tag by which the file's pixels were turned."""
    is_picture: bool = True
    """Whether its values are shades from black to white, and not measurements."""
    mirror: float | None = None
    """Where the file shows low values as white: this less a pixel is the file's own value."""

    def fitting(self, size: tuple[int, int] | None) -> LoadedImage:
        """Passes over an orientation tag if the upright image has not the size of its masks."""
        return self if size in (None, self.pixels.shape[:2]) else self.unturned()

    def unturned(self) -> LoadedImage:
        """The pixels as the file holds them."""
        if self.orientation is None:
            return self
        pixels = _turn_back(self.pixels, self.orientation)
        return dataclasses.replace(self, pixels=pixels, keep_as=None, orientation=None)


@dataclasses.dataclass(frozen=True)
class Palette:
    """The colours that a mask file's indexes stand for."""

    indexes: dict[str, int]
    """The index of each colour that the file shows, such as "#ff0000"."""
    is_trimmed: bool = False
    """Whether it has no other colours, as when an optimiser has made it for this one file."""
    is_bilevel: bool = False


def load_image(
    data: bytes,
    channels: int,
    annotated_size: tuple[int, int] | None = None,
    dtype: npt.DTypeLike = np.uint8,
) -> LoadedImage:
    """Decodes a whole image, whatever its file is called.

    Args:
        data: The file's bytes.
        channels: 1 or 3.
        annotated_size: The (height, width) of its masks. An orientation tag is passed over if
            only the unturned picture fits that.
        dtype: uint8, or uint16, which keeps 16-bit values and scales 8-bit ones by 257.

    Raises:
        ValueError: The file is damaged or ambiguous. The text is a clause that names the cause.
    """
    deep = np.dtype(dtype) == np.uint16
    if not deep and (plain := _plain_jpeg(data, channels)) is not None:
        return LoadedImage(plain, "jpeg")
    with _opened(data) as image:
        pixels, keep_as, checked = None, None, None
        if data.startswith(jpeg.SIGNATURE):
            decoded = jpeg.decode_jpeg(data, channels)
            if decoded is not None and jpeg.is_common(data) and not deep:
                pixels, keep_as = decoded, "jpeg"
        elif image.format == "PNG":
            checked = png.check_png(data)
            if checked.is_plain(channels, 16 if deep else 8):
                keep_as = "png"
                if not deep:
                    pixels = checked.plain_pixels(channels)
        elif isinstance(image, TiffImageFile):
            tiff.check_tiff(image, data)
            tiff.check_unsigned(image)
        # Pillow turns a TIFF and forgets the tag as it loads, so the tag is read first.
        orientation = _orientation(image, checked)
        if pixels is None and image.has_transparency_data:
            _check_alpha(data)
        if pixels is None:
            pixels = _to_uint16(image, data, channels) if deep else _to_uint8(image, channels)
    if orientation is None:
        return LoadedImage(pixels, keep_as)
    upright = pixels if image.format == "TIFF" else _turn(pixels, orientation)
    return LoadedImage(upright, None, orientation).fitting(annotated_size)


def load_with_alpha(data: bytes) -> LoadedImage:
    """Decodes a picture whose alpha is a channel like the others."""
    with _opened(data) as image:
        checked = png.check_png(data) if image.format == "PNG" else None
        if isinstance(image, TiffImageFile):
            tiff.check_tiff(image, data)
        orientation = _orientation(image, checked)
        pixels = _values(image, data)
    if orientation and image.format != "TIFF":
        pixels = _turn(pixels, orientation)
    return LoadedImage(pixels, None, orientation)


def is_picture_tiff(data: bytes) -> bool:
    """Whether a TIFF holds one grey or colour picture, which Pillow reads as it is meant."""
    try:
        with _opened(data) as image:
            assert isinstance(image, TiffImageFile)
            tiff.check_tiff(image, data)
            tiff.check_unsigned(image)
            if image.mode in ("I", "F"):
                return False
            if image.has_transparency_data:
                _check_alpha(data)
    except ValueError:
        return False
    return True


def _plain_jpeg(data: bytes, channels: int) -> np.ndarray | None:
    """Decodes the usual JPEG without Pillow, which reads a header slowly and holds the lock.

    None leaves any other file, and the naming of any damage, to the general way.
    """
    with contextlib.suppress(ValueError):
        if 0 < (jpeg.untagged_pixel_count(data) or 0) <= MAX_PIXELS:
            return jpeg.decode_jpeg(data, channels)
    return None


def orientation_tag(data: bytes) -> int | None:
    """The tag by which an image is turned; None if it is upright, or no valid image."""
    is_png = data.startswith(png.SIGNATURE)
    if is_png and b"eXIf" not in data:
        return None
    with contextlib.suppress(ValueError), _opened(data) as image:
        return _orientation(image, png.check_png(data) if is_png else None)
    return None


def describe_picture(data: bytes) -> tuple[int, int, bool]:
    """1 or 3, 8 or 16, and whether there is alpha too. Raises ValueError if `data` cannot tell."""
    with _opened(data) as image:
        is_grey = Image.getmodebase(image.mode) == "L"
        channels = 1 if is_grey or _raw_mode(image) == "LA;16B" else 3
        return channels, 16 if _has_16_bits(image) else 8, image.mode in ("LA", "RGBA")


def channels_and_bits(data: bytes) -> tuple[int, int]:
    """1 or 3, and 8 or 16, from a file's header. Raises ValueError if `data` does not hold that."""
    with _opened(data) as image:
        is_grey = Image.getmodebase(image.mode) == "L"
        channels = 1 if is_grey or _raw_mode(image) == "LA;16B" else 3
        bits = 16 if _has_16_bits(image) else 8
        return channels, bits


def load_mask(
    data: bytes,
    size: tuple[int, int] | None = None,
    *,
    colours: bool = False,
    fractions: bool = False,
) -> np.ndarray:
    """Gives a mask file's own integers as (height, width, channels), upright and never converted.

    A palette gives its indexes, but a grey GIF its shades. One bit gives 0 and 1, and alpha is
    dropped where it is opaque.

    Args:
        data: The file's bytes.
        size: The image's. An orientation tag is passed over if only the unturned mask fits that.
        colours: Whether a palette gives its colours.
        fractions: Whether floats from 0 to 1 are given as they are, and not refused.

    Raises:
        ValueError: The file is damaged or ambiguous. The text is a clause that names the cause.
    """
    with _opened(data) as image:
        checked = png.check_png(data) if image.format == "PNG" else None
        if data.startswith(jpeg.SIGNATURE):
            jpeg.decode_jpeg(data, 1)
        if isinstance(image, TiffImageFile):
            tiff.check_tiff(image, data)
        elif getattr(image, "is_animated", False):
            problem = "the file has several frames, and any could be the mask"
            raise Unsupported(problem, "Save the frame that you need as a file of its own.")
        orientation, raw_mode = _orientation(image, checked), _raw_mode(image)
        is_turned = image.format == "TIFF"
        if colours and image.mode == "P":
            image = image.convert("RGBA")
        mask = _values(image, data)
        if image.format == "GIF" and image.mode == "P":
            mask = _gif_shades(image, mask)
    mask = _as_written(mask, image.mode, raw_mode, fractions)
    if orientation is None:
        return mask
    upright = mask if is_turned else _turn(mask, orientation)
    return _turn_back(upright, orientation) if size and upright.shape[:2] != size else upright


def _as_written(mask: np.ndarray, mode: str, raw_mode: str, fractions: bool) -> np.ndarray:
    """From the values that Pillow gives for a mask, those that its writer meant."""
    if mode == "1":
        mask = (mask ^ raw_mode.startswith("1;I")).astype(np.uint8)
    elif mode == "L" and (packed := re.match("L;([24]?)(I?)", raw_mode)):
        # Pillow stretches 2 and 4 bits to 255, and inverts a TIFF that has 0 for white.
        bits, is_inverted = int(packed[1] or 8), bool(packed[2])
        if is_inverted:
            mask = ~mask
        mask = mask // (255 // (2**bits - 1))
    elif raw_mode == "I;32N":
        mask = mask.view(np.uint32)
    elif mode == "F":
        if np.all((mask == np.round(mask)) & (np.abs(mask) < 2**31)):
            mask = mask.astype(np.int32)
        elif not (fractions and np.all(np.abs(mask - 0.5) < 0.75)):  # Resampling overshoots.
            raise Unsupported("the mask holds floating-point values that are not whole numbers")
    if mode.endswith("A") and mask[..., -1].min() == np.iinfo(mask.dtype).max:
        mask = mask[..., :-1]
    return mask


def palette_of(data: bytes) -> Palette:
    """A mask file's palette.

    Empty unless `load_mask` gives the file's indexes, or black and white as 0 and 1.

    Empty too where two of its indexes look alike, since its colours cannot then be what it means.
    """
    with _opened(data) as image:
        if image.mode == "1" and not _raw_mode(image).startswith("1;I"):
            return Palette({"#000000": 0, "#ffffff": 1}, is_bilevel=True)
        if image.mode != "P":
            return Palette({})
        palette = np.reshape(image.getpalette() or (), (-1, 3))
        if image.format == "GIF" and (palette == palette[:, :1]).all():
            return Palette({})
        used = np.flatnonzero(image.histogram()[: len(palette)]).tolist()
    colours = {f"#{bytes(palette[index].tolist()).hex()}": index for index in used}
    return Palette(colours if len(colours) == len(used) else {}, len(used) == len(palette))


def _gif_shades(image: Image.Image, indexes: np.ndarray) -> np.ndarray:
    """A grey GIF's shades in place of its indexes.

    GIF has no grey mode, and writers number each file's shades anew: white may be 0 or 1.
    """
    palette = np.reshape(image.getpalette() or (), (-1, 3))
    shades = np.zeros(256, np.uint8)
    shades[: len(palette)] = palette[:, 0]
    if "transparency" in image.info:
        shades[image.info["transparency"]] = 0
    used = shades[np.flatnonzero(np.bincount(indexes.ravel()))]
    is_grey = (palette == palette[:, :1]).all() and len(set(used)) == len(used)
    return shades[indexes] if is_grey else indexes


def upright_size(data: bytes) -> tuple[int, int] | None:
    """The (height, width) that `load_image` gives, if the header alone can tell."""
    try:
        image = Image.open(io.BytesIO(data), formats=("JPEG", "PNG", "TIFF"))
        if image.format == "PNG":
            turnable = b"eXIf" in data
        else:
            turnable = image.getexif().get(ExifTags.Base.Orientation, 1) != 1
    except (ValueError, Image.DecompressionBombError, *_PILLOW_ERRORS):
        return None
    return None if turnable else (image.height, image.width)


def decode_stored(data: bytes, channels: int) -> np.ndarray:
    """Decodes a JPEG or PNG from a prepared record, keeping 16-bit values as they are."""
    if data.startswith(jpeg.SIGNATURE) and jpeg.is_common(data):
        pixels = jpeg.decode_jpeg(data, channels) if channels in (1, 3) else None
        if pixels is not None:
            return pixels
    image: Image.Image = Image.open(io.BytesIO(data))
    if ";16" in _raw_mode(image) and image.format == "PNG":
        return _to_uint16(image, data, channels) if channels in (1, 3) else _values(image, data)
    if not image.mode.startswith("I"):
        mode = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}[channels]
        image = image if image.mode == mode else image.convert(mode)
    return np.atleast_3d(np.array(image))


@contextlib.contextmanager
def _opened(data: bytes) -> Iterator[Image.Image]:
    """Opens an image within the limit, and turns whatever Pillow raises into a cause."""
    try:
        file = io.BytesIO(data)
        image: Any = Image.open(file, formats=_FORMATS)  # Pillow's types lack `load_read`.
        if image.format in ("BMP", "GIF"):  # The others have checks of their own.
            image.load_read = functools.partial(_read_more, file)
        if image.width * image.height > MAX_PIXELS:
            raise Unsupported(
                f"the image has {image.width} x {image.height} pixels; the limit is {MAX_PIXELS:,}",
                SHRINK,
            )
        yield image
    except (Image.DecompressionBombError, Image.DecompressionBombWarning):
        problem = f"the image has more than the limit of {MAX_PIXELS:,} pixels"
        raise Unsupported(problem, SHRINK) from None
    except _PILLOW_ERRORS as error:
        raise _cause(data, error) from error


def _read_more(file: io.BytesIO, count: int) -> bytes:
    """Reads on, and raises at the end of the file.

    TFDS, like many notebooks, sets LOAD_TRUNCATED_IMAGES, and Pillow then pads with zeros.
    """
    if not (more := file.read(count)):
        raise OSError("it ends before its last pixel")
    return more


def _cause(data: bytes, error: Exception) -> ValueError:
    """The error that says why Pillow failed on a file."""
    opened = not isinstance(error, UnidentifiedImageError)
    if unsupported := tiff.why_unsupported(data, opened=opened):
        return unsupported
    if data.startswith(jpeg.SIGNATURE):
        jpeg.check_precision(data)
    if opened:
        return ValueError(f"the image is truncated or damaged ({error})")
    kind = name_format(data[:START_BYTES])
    if kind in [f"a {name} image" for name in _FORMATS]:
        return ValueError("the file is truncated, damaged or of a rare kind")
    if not data:
        return ValueError("the file is empty")
    problem = f"the file is {kind + ', ' if kind else ''}not a JPEG, PNG or TIFF image"
    holds_pixels = kind.endswith(("image", "volume", "array"))
    return Unsupported(problem) if holds_pixels else ValueError(problem)


def _check_alpha(data: bytes) -> None:
    """Refuses an image whose alpha channel holds more than transparency.

    Alpha is dropped. That suits a cut-out photograph, but not a band or a drawing in alpha.
    """
    with _opened(data) as image:
        has_alpha = image.mode in ("LA", "RGBA")
        values = _values(image, data) if has_alpha else np.asarray(image.convert("RGBA"))
    colours, alpha, full = values[..., :-1], values[..., -1], np.iinfo(values.dtype).max
    if alpha.min() == alpha.max():
        return
    is_faint = alpha.max() < full // 16
    if is_faint or np.mean((alpha > 0) & (alpha < full - full // 64)) > 0.5:
        problem = f"the image has {values.shape[2]} bands, and the last one, its alpha, holds data"
        flatten = "If it is only transparency, lay the image on a plain background."
        raise Unsupported(problem, f"{CHOOSE_BANDS} {flatten}")
    shown = alpha > (int(alpha.min()) + int(alpha.max())) // 2
    hidden = colours[~shown].astype(np.int32)
    sheet, alike = np.median(hidden, axis=0), _SAME_COLOUR * (full // 255)
    is_plain = np.mean(np.abs(hidden - sheet).max(axis=1) < alike) > 0.9
    if is_plain and np.mean(np.abs(colours[shown] - sheet).max(axis=1) < alike) > 0.5:
        raise Unsupported(
            "the picture lies in the image's alpha channel, which is not stored",
            "Lay it on a plain background that sets it off, and save it without transparency.",
        )


def _turn_back(upright: np.ndarray, orientation: int) -> np.ndarray:
    return _turn(upright, {6: 8, 8: 6}.get(orientation, orientation))


def _turn(pixels: np.ndarray, orientation: int) -> np.ndarray:
    """Turns pixels upright by an orientation tag.

    Goes channel by channel, because Pillow has no mode for 16-bit colour.
    """
    planes = [Image.fromarray(plane) for plane in np.moveaxis(pixels, 2, 0)]
    for plane in planes:
        plane.getexif()[ExifTags.Base.Orientation] = orientation
    return np.dstack([np.asarray(ImageOps.exif_transpose(plane)) for plane in planes])


def _orientation(image: Image.Image, checked: png.CheckedPng | None) -> int | None:
    """The orientation tag of an opened image.

    None for an upright image. Invalid EXIF data turns nothing in any viewer, so not here.
    """
    try:
        # Asking Pillow for a PNG's would decode the image again.
        exif = Image.Exif() if checked else image.getexif()
        if checked:
            exif.load(checked.chunks.get(b"eXIf", b""))
        orientation = exif.get(ExifTags.Base.Orientation)
    except (ValueError, *_PILLOW_ERRORS):
        return None
    return orientation if orientation in range(2, 9) else None


def _raw_mode(image: Image.Image) -> str:
    """Pillow's name for the layout in the file, such as "RGB;16B". Loading forgets it."""
    tiles = getattr(image, "tile", None)
    args = tiles[0].args if tiles else ""
    return str(args[0] if isinstance(args, tuple) else args)


def _has_16_bits(image: Image.Image) -> bool:
    # A BMP's "BGR;16" is 16 bits a pixel, not a channel.
    return image.mode.startswith("I;16") or bool(re.search(";16[BLN]", _raw_mode(image)))


def _values(image: Image.Image, data: bytes) -> np.ndarray:
    """Gives all channels at the file's depth, though Pillow keeps 8 bits of 16-bit colour."""
    raw_mode = _raw_mode(image)
    if image.mode.startswith("I") or not _has_16_bits(image):
        values = np.atleast_3d(np.asarray(image))
        return values.astype(np.uint16) if image.mode.startswith("I;16") else values
    if raw_mode == "LA;16B":
        return _decode_as(data, "RGBA").view(">u2").astype(np.uint16)
    if image.mode not in ("RGB", "RGBA") or "RGBa" in raw_mode or tiff.has_planes(image):
        raise Unsupported("the TIFF has planes, CMYK or premultiplied alpha, not read at 16 bits")
    # Told the opposite byte order, Pillow keeps the other 8 bits.
    opposite = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}[raw_mode[-1]]
    return np.asarray(image).astype(np.uint16) << 8 | _decode_as(data, raw_mode[:-1] + opposite)


def _decode_as(data: bytes, raw_mode: str) -> np.ndarray:
    """Decodes a file as if its pixels had another of Pillow's layouts."""
    image = Image.open(io.BytesIO(data))
    image.tile = [
        tile._replace(args=(raw_mode, *tile.args[1:]) if isinstance(tile.args, tuple) else raw_mode)
        for tile in image.tile
    ]
    return np.asarray(image)


def _to_uint16(image: Image.Image, data: bytes, channels: int) -> np.ndarray:
    if not _has_16_bits(image):
        return _to_uint8(image, channels).astype(np.uint16) * 257
    values = _values(image, data)
    if values.shape[2] < 3:
        return values[..., :1].repeat(channels, axis=2)
    if channels == 3:
        return values[..., :3]
    return ((values[..., :3] @ _LUMA + 0x8000) >> 16).astype(np.uint16)[..., None]


def _to_uint8(image: Image.Image, channels: int) -> np.ndarray:
    if image.mode in ("I", "F"):
        raise Unsupported(
            "the image holds signed, 32-bit or floating-point values of unknown range"
        )
    if image.mode.startswith("I;16"):
        # Pillow would clip these. It takes the high byte of 16-bit colour, as TensorFlow does.
        values = np.asarray(image)
        _check_range(int(values.max()))
        image = Image.fromarray((values >> 8).astype(np.uint8))
    elif _has_16_bits(image):
        _check_range(int(np.asarray(image.convert("RGB")).max()) << 8 | 0xFF)
    if image.mode == "P":
        image = image.convert("RGBA")
    mode = "L" if channels == 1 else "RGB"
    return np.atleast_3d(np.asarray(image if image.mode == mode else image.convert(mode)))


def _check_range(brightest: int) -> None:
    """Refuses a 16-bit image that 8 bits would show as nearly black."""
    if 0 < brightest < 1 << 12:
        raise Unsupported(
            "the image is 16-bit but no value passes 4095, so it is unclear which value is white",
            "Convert it to 8 bits, as the dataset's images are.",
        )


def is_lossy(data: bytes) -> bool:
    """Whether the file is a JPEG, or a WebP that is compressed like one."""
    if data[:4] != b"RIFF" or data[8:12] != b"WEBP":
        return data.startswith(jpeg.SIGNATURE)
    start = 12
    while start < len(data) and data[start : start + 4] != b"VP8 ":
        size = int.from_bytes(data[start + 4 : start + 8], "little")
        start += 8 + size + size % 2
    return start < len(data)


def are_spread_out(values: Sequence[int]) -> bool:
    """Whether a mask's sorted 8-bit values, which end at white, were spread out to be seen.

    Class numbers beside a void of 255 are not.
    """
    steps = np.diff([0, *filter(None, values)])
    if len(steps) < 2:
        return True
    are_even = len(steps) > 2 and steps[0] >= 5 and np.ptp(steps[:-1]) <= 1 and steps[-1] > 1
    return bool(values[-2] >= 50 and (are_even or steps.min() >= 20))


def range_of(image: np.ndarray) -> tuple[int, int]:
    """The values that show as black and as white. A 16-bit image's white is its own maximum.

    Scanners and microscopes use a small part of 16 bits, and another part in every image. Black is
    0, as in batches, unless an offset would then leave all the image in the brighter half.
    """
    if image.dtype == np.uint8:
        return 0, 255
    low, high = int(image.min()), max(int(image.max()), 1)
    black = low if high / 2 < low < high else 0
    return black, high


def in_8_bits(image: np.ndarray) -> np.ndarray:
    """An image as uint8, to be shown. Give it a whole one: each tile has another range."""
    if image.dtype == np.uint8:
        return image
    black, white = range_of(image)
    return np.rint((image - black) * np.float32(255 / (white - black))).astype(np.uint8)
