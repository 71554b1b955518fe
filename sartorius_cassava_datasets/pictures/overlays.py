"""Images, masks and boxes as RGB pictures."""

from __future__ import annotations

import colorsys
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from sartorius_cassava_datasets.geometry.resizing import resize_mask
from sartorius_cassava_datasets.pictures.display import Display, numbered
from sartorius_cassava_datasets.pictures.value_ranges import to_bytes
from sartorius_cassava_datasets.tasks.arrays import to_ids
from sartorius_cassava_datasets.tasks.outlines import Marks, Outline

Pixels = np.ndarray | Image.Image

_DARKEST_WHITE = 32
"""Values that all lie below this are not taken for a picture from 0 to 255."""
_FILL_OPACITY = 0.3
_FAINT = (200, 200, 200)
_TEXT_SIZE = 11
_MOST_TEXTS = 30
"""With more outlines than this, their words would hide the picture."""
_GOLDEN_RATIO = 0.618033988749895
# Steps of the golden ratio keep the hues of neighbouring ids far apart.
_COLOURS = np.array(
    [
        colorsys.hsv_to_rgb((0.42 + step * _GOLDEN_RATIO) % 1, (0.9, 0.65, 0.8)[step % 3], 255)
        for step in range(233)
    ]
).astype(np.uint8)


def to_picture(image: Pixels, side: int | None = None) -> Image.Image:
    """An RGB picture of a (height, width[, channels]) array, whose longer side is `side` if given.

    uint8 is shown as it is, and uint16 from 0 to its own maximum, as in batches. Other types are
    taken to run from 0 to 1 or from 0 to 255 where their values suggest it, and are otherwise
    shown as `scd show` would. So are channels that are neither grey nor colour.
    """
    if not isinstance(image, Image.Image):
        image = Image.fromarray(_to_bytes(np.atleast_3d(np.asarray(image))))
    if side is not None:
        height, width = fitted(image.height, image.width, side)
        image = image.resize((width, height), Image.Resampling.BICUBIC, reducing_gap=3)
    return image.convert("RGB")


def fitted(height: int, width: int, side: int) -> tuple[int, int]:
    """The same shape with `side` as its longer side."""
    scale = side / max(height, width)
    return max(1, round(height * scale)), max(1, round(width * scale))


def _to_bytes(pixels: np.ndarray) -> np.ndarray:
    """Grey or RGB in uint8, by the rules of `to_picture`."""
    if pixels.dtype.kind == "b":
        pixels = pixels.astype(np.float32)
    pixels = _without_alpha(pixels)
    if pixels.shape[2] in (1, 3) and (white := _usual_white(pixels)):
        return to_bytes(pixels if pixels.shape[2] == 3 else pixels[..., 0], 0, white)
    display = Display(numbered(pixels.shape[2]))
    return display.picture(pixels, display.planes(pixels))


def _without_alpha(pixels: np.ndarray) -> np.ndarray:
    return pixels[..., :-1] if pixels.shape[2] in (2, 4) and pixels.dtype == np.uint8 else pixels


def channels_note(pixels: np.ndarray) -> str:
    """What `to_picture` makes of channels that are neither grey nor colour."""
    return Display(numbered(_without_alpha(np.atleast_3d(pixels)).shape[2])).blend_note


def _usual_white(pixels: np.ndarray) -> float | None:
    if pixels.dtype == np.uint8:
        return 255
    low, high = float(pixels.min()), float(pixels.max())
    if pixels.dtype == np.uint16:
        return high or 1
    if low >= 0 and high <= 1:
        return 1
    return 255 if low >= 0 and _DARKEST_WHITE <= high <= 255 else None


def stretch_contrast(picture: Image.Image) -> Image.Image:
    """Spreads a grey picture over the whole range: phase-contrast images use a sliver of it."""
    grey = np.asarray(picture.convert("L"))
    low, high = np.percentile(grey, [0.1, 99.9])
    # The gain is capped, so that an empty field does not turn into loud noise.
    gain = min(255 / max(high - low, 1), 4)
    levels = np.clip((np.arange(256) - (low + high) / 2) * gain + 127.5, 0, 255)
    return Image.fromarray(levels.astype(np.uint8)[grey]).convert("RGB")


def mask_picture(labels: np.ndarray, side: int | None = None) -> Image.Image:
    """A mask in white, or an instance map with a colour for each id, on black."""
    ids = to_ids(labels)
    binary = ids.max() <= 1
    if side is not None:
        ids = resize_mask(ids, *fitted(ids.shape[0], ids.shape[1], side))
    colours = np.full(3, 255, np.uint8) if binary else _colours(ids)
    return Image.fromarray(colours * (ids > 0)[..., None])


def overlay(image: Pixels, labels: Marks, side: int | None = None) -> Image.Image:
    """Tints and outlines each id of a mask or an instance map in a colour of its own.

    `labels` may also be a task's outlines. Lines are drawn after the picture is fitted to `side`,
    so they stay thin.
    """
    if isinstance(labels, list):
        if all(isinstance(mark, Outline) for mark in labels):
            return _with_outlines(to_picture(image, side), labels)
        labels = np.asarray(labels)
    pixels = np.asarray(to_picture(image, side))
    ids = resize_mask(to_ids(labels), pixels.shape[0], pixels.shape[1])
    around = np.pad(ids, 1, mode="edge")
    neighbours = (around[:-2, 1:-1], around[2:, 1:-1], around[1:-1, :-2], around[1:-1, 2:])
    edge = np.any([neighbour != ids for neighbour in neighbours], axis=0)
    opacity = (np.where(edge, 1, _FILL_OPACITY) * (ids > 0)).astype(np.float32)[..., None]
    blended = pixels * (1 - opacity) + _colours(ids) * opacity
    return Image.fromarray(np.rint(blended).astype(np.uint8))


def _with_outlines(picture: Image.Image, outlines: Sequence[Outline]) -> Image.Image:
    """Draws on the picture: first all rectangles, so that none crosses out another's words."""
    draw, font = ImageDraw.Draw(picture), ImageFont.load_default(_TEXT_SIZE)
    size = np.array([picture.height, picture.width] * 2)
    tags = []
    for outline in sorted(outlines, key=lambda outline: not outline.is_faint):
        top, left, bottom, right = np.rint(np.clip(outline.fractions, 0, 1) * size).tolist()
        colour = _FAINT if outline.is_faint else tuple(_COLOURS[outline.shade % len(_COLOURS)])
        corners = (left, top, max(right - 1, left), max(bottom - 1, top))
        draw.rectangle(corners, outline=colour, width=1 if outline.is_faint else 2)
        if text := " ".join(outline.text.split())[:40]:
            tags.append((text, left, top, colour))
    for text, left, top, colour in tags if len(tags) <= _MOST_TEXTS else ():
        width, height = font.getlength(text) + 3, _TEXT_SIZE + 2
        left, top = max(0, min(left, picture.width - width)), max(0, top - height)
        draw.rectangle((left, top, left + width, top + height), colour)
        draw.text((left + 2, top), text, "black", font)
    return picture


def _colours(ids: np.ndarray) -> np.ndarray:
    return _COLOURS[(ids.astype(np.int32) - 1) % len(_COLOURS)]
