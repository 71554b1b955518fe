"""Turns a grey or colour picture, or a mask file, into upright pixels, or says what is wrong.

docs/sources.md states the policy for each kind of file. `image_values` reads any other image.
"""

from __future__ import annotations

import contextlib
import dataclasses
import io
import re
from collections.abc import Sequence

import numpy as np
import numpy.typing as npt
from PIL import ExifTags, Image
from PIL.TiffImagePlugin import TiffImageFile

from sartorius_cassava_datasets.errors import UsageError
from sartorius_cassava_datasets.io import dicom, jpeg, npy, png, tiff, tiff_bands
from sartorius_cassava_datasets.io.limits import MAX_PIXELS
from sartorius_cassava_datasets.io.pillow_files import (
    PILLOW_ERRORS,
    has_16_bits,
    opened,
    orientation_of,
    own_values,
    raw_mode_of,
)
from sartorius_cassava_datasets.io.refusals import CHOOSE_BANDS, NotAPicture, Unsupported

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
    no_data: float | None = None
    """What a file of measurements says stands for none."""

    def fitting(self, size: tuple[int, int] | None) -> LoadedImage:
        """Passes over an orientation tag if the upright image has not the size of its masks."""
        return self if size in (None, self.pixels.shape[:2]) else self.unturned()

    def unturned(self) -> LoadedImage:
        """The pixels as the file holds them."""
        if self.orientation is None:
            return self
        pixels = turn_back(self.pixels, self.orientation)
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
    with opened(data) as image:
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
        orientation = orientation_of(image, checked)
        if pixels is None and image.has_transparency_data:
            _check_alpha(data)
        if pixels is None:
            pixels = _to_uint16(image, data, channels) if deep else _to_uint8(image, channels)
    if orientation is None:
        return LoadedImage(pixels, keep_as)
    upright = pixels if image.format == "TIFF" else turn(pixels, orientation)
    return LoadedImage(upright, None, orientation).fitting(annotated_size)


def load_with_alpha(data: bytes) -> LoadedImage:
    """Decodes a PNG, a WebP or a BMP whose alpha is a channel like the others."""
    with opened(data) as image:
        checked = png.check_png(data) if image.format == "PNG" else None
        orientation = orientation_of(image, checked)
        pixels = own_values(image, data)
    return LoadedImage(turn(pixels, orientation) if orientation else pixels, None, orientation)


def _plain_jpeg(data: bytes, channels: int) -> np.ndarray | None:
    """Decodes the usual JPEG without Pillow, which reads a header slowly and holds the lock.

    None leaves any other file, and the naming of any damage, to the general way.
    """
    with contextlib.suppress(ValueError):
        if 0 < (jpeg.untagged_pixel_count(data) or 0) <= MAX_PIXELS:
            return jpeg.decode_jpeg(data, channels)
    return None


def turn(pixels: np.ndarray, orientation: int) -> np.ndarray:
    """Turns (height, width, channels) upright by an EXIF or TIFF orientation tag."""
    if orientation > 4:
        pixels = pixels.swapaxes(0, 1)
    down = -1 if orientation in (3, 4, 7, 8) else 1
    across = -1 if orientation in (2, 3, 6, 7) else 1
    return np.ascontiguousarray(pixels[::down, ::across])


def turn_back(upright: np.ndarray, orientation: int) -> np.ndarray:
    """The pixels as the file holds them."""
    return turn(upright, {6: 8, 8: 6}.get(orientation, orientation))


def orientation_tag(data: bytes) -> int | None:
    """The tag by which an image is turned; None if it is upright, or no valid image."""
    is_png = data.startswith(png.SIGNATURE)
    if is_png and b"eXIf" not in data:
        return None
    if tiff_bands.has_many_bands(data):
        with contextlib.suppress(ValueError):
            return tiff_bands.describe_bands(data).orientation
        return None
    with contextlib.suppress(ValueError), opened(data) as image:
        return orientation_of(image, png.check_png(data) if is_png else None)
    return None


def describe_picture(data: bytes) -> tuple[int, int, bool]:
    """1 or 3, 8 or 16, and whether there is alpha too. Raises ValueError if `data` cannot tell."""
    with opened(data) as image:
        if isinstance(image, TiffImageFile):
            tiff.check_layout(image)
            tiff.check_unsigned(image)
        is_grey = Image.getmodebase(image.mode) == "L"
        channels = 1 if is_grey or raw_mode_of(image) == "LA;16B" else 3
        return channels, 16 if has_16_bits(image) else 8, image.mode in ("LA", "RGBA")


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
    if data.startswith(npy.SIGNATURE):
        return whole_numbers(npy.load_npy(data), fractions)
    if dicom.is_dicom(data):
        return whole_numbers(dicom.load_dicom_mask(data), fractions)
    if not data.startswith(tiff.SIGNATURES):
        return _load_picture_mask(data, size, colours, fractions)
    if not tiff_bands.has_many_bands(data):
        with contextlib.suppress(NotAPicture):
            return _load_picture_mask(data, size, colours, fractions)
    try:
        values, bands = tiff_bands.load_bands(data)
    except UsageError:  # Without imagecodecs, Pillow still reads one band of int32 or float32.
        with contextlib.suppress(ValueError):
            return _load_picture_mask(data, size, colours, fractions)
        raise
    mask = whole_numbers(values, fractions)
    upright = turn(mask, bands.orientation or 1)
    return mask if size and upright.shape[:2] != size else upright


def _load_picture_mask(
    data: bytes, size: tuple[int, int] | None, colours: bool, fractions: bool
) -> np.ndarray:
    with opened(data) as image:
        checked = png.check_png(data) if image.format == "PNG" else None
        if data.startswith(jpeg.SIGNATURE):
            jpeg.decode_jpeg(data, 1)
        if isinstance(image, TiffImageFile):
            tiff.check_tiff(image, data)
        elif getattr(image, "is_animated", False):
            problem = "the file has several frames, and any could be the mask"
            raise Unsupported(problem, "Save the frame that you need as a file of its own.")
        orientation, raw_mode = orientation_of(image, checked), raw_mode_of(image)
        is_turned = image.format == "TIFF"
        if colours and image.mode == "P":
            image = image.convert("RGBA")
        mask = own_values(image, data)
        if image.format == "GIF" and image.mode == "P":
            mask = _gif_shades(image, mask)
    mask = _as_written(mask, image.mode, raw_mode, fractions)
    if orientation is None:
        return mask
    upright = mask if is_turned else turn(mask, orientation)
    return turn_back(upright, orientation) if size and upright.shape[:2] != size else upright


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
        mask = whole_numbers(mask, fractions)
    if mode.endswith("A") and mask[..., -1].min() == np.iinfo(mask.dtype).max:
        mask = mask[..., :-1]
    return mask


def whole_numbers(mask: np.ndarray, fractions: bool) -> np.ndarray:
    """A mask as integers, or with `fractions` as the floats from 0 to 1 that it holds."""
    if mask.dtype.kind == "b":
        return mask.astype(np.uint8)
    if mask.dtype.kind in "iu":
        return mask
    if mask.dtype.kind == "f":
        # GDAL's no data is NaN or the lowest float. -1 is the usual void of a signed mask.
        whole = np.where(mask > np.float64(-(2**31)), mask, -1)
        if np.all((whole == np.round(whole)) & (np.abs(whole) < np.int64(2**31))):
            return whole.astype(np.int32)
    if fractions and np.all(np.abs(mask - 0.5) < 0.75):  # Resampling overshoots.
        return mask.astype(np.float32, copy=False)
    raise Unsupported("the mask holds floating-point values that are not whole numbers")


def palette_of(data: bytes) -> Palette:
    """A mask file's palette.

    Empty unless `load_mask` gives the file's indexes, or black and white as 0 and 1.

    Empty too where two of its indexes look alike, since its colours cannot then be what it means.
    """
    if data.startswith(npy.SIGNATURE) or dicom.is_dicom(data) or tiff_bands.has_many_bands(data):
        return Palette({})
    with contextlib.suppress(NotAPicture):
        return _picture_palette(data)
    return Palette({})


def _picture_palette(data: bytes) -> Palette:
    with opened(data) as image:
        if image.mode == "1" and not raw_mode_of(image).startswith("1;I"):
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
    except (ValueError, Image.DecompressionBombError, *PILLOW_ERRORS):
        return None
    return None if turnable else (image.height, image.width)


def decode_stored(data: bytes, channels: int) -> np.ndarray:
    """Decodes a JPEG or PNG from a prepared record, keeping 16-bit values as they are."""
    if data.startswith(jpeg.SIGNATURE) and jpeg.is_common(data):
        pixels = jpeg.decode_jpeg(data, channels) if channels in (1, 3) else None
        if pixels is not None:
            return pixels
    image: Image.Image = Image.open(io.BytesIO(data))
    if ";16" in raw_mode_of(image) and image.format == "PNG":
        return _to_uint16(image, data, channels) if channels in (1, 3) else own_values(image, data)
    if not image.mode.startswith("I"):
        mode = {1: "L", 2: "LA", 3: "RGB", 4: "RGBA"}[channels]
        image = image if image.mode == mode else image.convert(mode)
    return np.atleast_3d(np.array(image))


def _check_alpha(data: bytes) -> None:
    """Refuses an image whose alpha channel holds more than transparency.

    Alpha is dropped. That suits a cut-out photograph, but not a band or a drawing in alpha.
    """
    with opened(data) as image:
        has_alpha = image.mode in ("LA", "RGBA")
        values = own_values(image, data) if has_alpha else np.asarray(image.convert("RGBA"))
    _check_alpha_values(values, is_tiff=data.startswith(tiff.SIGNATURES))


def check_tiff_alpha(data: bytes) -> None:
    """The same for a TIFF. Where tifffile has the codec, it reads 16 bits several times sooner."""
    try:
        values = tiff_bands.load_bands(data)[0]
    except (UsageError, Unsupported):
        _check_alpha(data)
    else:
        _check_alpha_values(values, is_tiff=True)


def _check_alpha_values(values: np.ndarray, *, is_tiff: bool) -> None:
    """Refuses pixels whose last channel holds more than transparency."""
    colours, alpha, full = values[..., :-1], values[..., -1], np.iinfo(values.dtype).max
    alpha = np.ascontiguousarray(alpha)
    if alpha.min() == alpha.max():
        return
    is_faint = alpha.max() < full // 16
    # A stain on a dark field is seldom at its brightest. Nor are thin lines and soft shadows, so
    # this tells only in a TIFF, whose writers call any fourth band alpha.
    most_opaque = np.count_nonzero(alpha >= int(alpha.max()) - full // 64)
    is_stain = is_tiff and 10 * most_opaque < np.count_nonzero(alpha > alpha.min())
    if is_faint or is_stain or np.mean((alpha > 0) & (alpha < full - full // 64)) > 0.5:
        problem = f"the image has {values.shape[2]} bands, and the last one, its alpha, holds data"
        flatten = "If it is only transparency, lay the image on a plain background."
        raise NotAPicture(problem, f"{CHOOSE_BANDS} {flatten}")
    shown = alpha > (int(alpha.min()) + int(alpha.max())) // 2
    hidden = colours[~shown].astype(np.int32)
    sheet, alike = np.median(hidden, axis=0), _SAME_COLOUR * (full // 255)
    is_plain = np.mean(np.abs(hidden - sheet).max(axis=1) < alike) > 0.9
    if is_plain and np.mean(np.abs(colours[shown] - sheet).max(axis=1) < alike) > 0.5:
        raise NotAPicture(
            "the picture lies in the image's alpha channel, which is not stored",
            "Lay it on a plain background that sets it off, and save it without transparency.",
        )


def _to_uint16(image: Image.Image, data: bytes, channels: int) -> np.ndarray:
    if not has_16_bits(image):
        return _to_uint8(image, channels).astype(np.uint16) * 257
    values = own_values(image, data)
    if values.shape[2] < 3:
        return values[..., :1].repeat(channels, axis=2)
    if channels == 3:
        return values[..., :3]
    return ((values[..., :3] @ _LUMA + 0x8000) >> 16).astype(np.uint16)[..., None]


def _to_uint8(image: Image.Image, channels: int) -> np.ndarray:
    if image.mode in ("I", "F"):
        raise NotAPicture(
            "the image holds signed, 32-bit or floating-point values of unknown range"
        )
    if image.mode.startswith("I;16"):
        # Pillow would clip these. It takes the high byte of 16-bit colour, as TensorFlow does.
        values = np.asarray(image)
        _check_range(int(values.max()))
        image = Image.fromarray((values >> 8).astype(np.uint8))
    elif has_16_bits(image):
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
