"""Checks for the TIFF files that Pillow would misread without a word."""

from __future__ import annotations

import io
import logging
import zlib

from PIL import Image
from PIL.ExifTags import Base as Tag
from PIL.TiffImagePlugin import TiffImageFile

from sartorius_cassava_datasets.io.refusals import CHOOSE_BANDS, NotAPicture

SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
NO_DATA_TAG = 42113
"""GDAL's tag for the value that stands for no measurement."""

_UNCOMPRESSED, _DEFLATE = 1, (8, 32946)
_COMMON_COMPRESSIONS = (1, 2, 3, 4, 5, 7, 8, 32773, 32946)
_GREY = (0, 1)
_NOT_COLOURS = "the TIFF has {} bands but does not say that they are colours"
_INFLATE_STEP = 1 << 20


def check_tiff(image: TiffImageFile, data: bytes) -> None:
    """Raises ValueError for a damaged or ambiguous TIFF, opened by Pillow but not loaded."""
    tags = image.tag_v2
    offsets = tags.get(Tag.StripOffsets) or tags.get(Tag.TileOffsets) or ()
    counts = tags.get(Tag.StripByteCounts) or tags.get(Tag.TileByteCounts) or ()
    blocks = list(zip(offsets, counts, strict=False))
    if any(offset + count > len(data) for offset, count in blocks):
        raise ValueError("the TIFF is truncated")
    check_layout(image)
    if tags.get(Tag.Compression) in _DEFLATE:
        # Tiles may reach past the image, but not to many times the size of its pixels.
        room = 32 * max(image.width, 1024) * max(image.height, 1024)
        for offset, count in blocks:
            if count:
                room -= _inflated_size(data[offset : offset + count], room)


def check_layout(image: TiffImageFile) -> None:
    """Refuses the bands and pages that Pillow would drop or misread."""
    _check_bands(image)
    if image.is_animated:
        size = image.size
        image.seek(1)
        # Smaller pages are a pyramid or a thumbnail of the first.
        if image.size == size:
            raise NotAPicture(
                "the TIFF has several pages of one size, and any could be the image",
                "Save the page that you need as a file of its own.",
            )
        image.seek(0)


def why_unsupported(data: bytes, *, opened: bool) -> NotAPicture | None:
    """The cause, if Pillow failed on a whole TIFF for its layout or its compression."""
    if data.startswith(b"MM\0+"):
        return NotAPicture("the file is a big-endian BigTIFF, which Pillow cannot read")
    tags = _first_page_tags(data)
    if (compression := tags.get("Compression", _UNCOMPRESSED)) not in _COMMON_COMPRESSIONS:
        return NotAPicture(
            f"the TIFF has a compression (number {compression}) that Pillow cannot read"
        )
    if opened or not ("StripByteCounts" in tags or "TileByteCounts" in tags):
        return None
    if (samples := tags.get("SamplesPerPixel", 1)) not in (1, 3):
        return NotAPicture(f"the TIFF has {samples} bands", CHOOSE_BANDS)
    if samples == 3 and tags.get("PhotometricInterpretation") in _GREY:
        return NotAPicture(_NOT_COLOURS.format(samples), CHOOSE_BANDS)
    return NotAPicture(
        f"the TIFF's channels have {tags.get('BitsPerSample')} bits, "
        "in a layout that Pillow cannot read"
    )


def _first_page_tags(data: bytes) -> dict[str, object]:
    """By name, of a file that Pillow may be unable to open. Empty if it is damaged or no TIFF."""
    import tifffile  # Only a file that is refused needs it.

    log = logging.getLogger("tifffile")  # It would log the damage that our error names.
    was_disabled, log.disabled = log.disabled, True
    try:
        with tifffile.TiffFile(io.BytesIO(data)) as file:
            return {tag.name: tag.value for tag in file.pages.first.tags}
    except Exception:  # Damaged tags fail in it with errors of many types.
        return {}
    finally:
        log.disabled = was_disabled


def check_unsigned(image: TiffImageFile) -> None:
    """Refuses signed and floating-point pixels."""
    if set(image.tag_v2.get(Tag.SampleFormat, ())) - {1}:
        raise NotAPicture("the image holds signed or floating-point values of unknown range")


def has_planes(image: Image.Image) -> bool:
    """Whether an image is a TIFF that stores each channel apart."""
    tags = getattr(image, "tag_v2", {})
    return tags.get(Tag.SamplesPerPixel, 1) > 1 and tags.get(Tag.PlanarConfiguration) == 2


def _check_bands(image: TiffImageFile) -> None:
    tags, bands = image.tag_v2, len(image.getbands())
    samples, deep = tags.get(Tag.SamplesPerPixel, 1), max(tags.get(Tag.BitsPerSample, (8,))) > 8
    if samples > 2 and bands < 3:
        raise NotAPicture(_NOT_COLOURS.format(samples), CHOOSE_BANDS)
    if samples > bands:  # Pillow drops those that the file does not call alpha.
        raise NotAPicture(f"the TIFF has {samples} bands", CHOOSE_BANDS)
    if deep and has_planes(image) and tags.get(Tag.Compression, _UNCOMPRESSED) == _UNCOMPRESSED:
        raise NotAPicture("the TIFF has uncompressed 16-bit planes, which Pillow misreads")
    if deep and tags.get(Tag.PhotometricInterpretation) == 0:
        raise NotAPicture("the TIFF is 16-bit with 0 for white, which Pillow misreads")


def _inflated_size(block: bytes, most: int) -> int:
    """Inflates a block to its end, and gives its size.

    libtiff stops when it has enough pixels, before the checksum that ends each block.
    """
    inflate, size = zlib.decompressobj(), 0
    try:
        while not inflate.eof:
            step = len(inflate.decompress(block, _INFLATE_STEP))
            block, size = inflate.unconsumed_tail, size + step
            if size > most or not (step or inflate.eof):
                raise zlib.error("a block does not end where it should")
    except zlib.error as error:
        raise ValueError(f"the TIFF is damaged ({error})") from error
    return size
