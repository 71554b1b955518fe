"""Images for measuring how well near-duplicates are found: originals, and copies of them."""

from __future__ import annotations

import io
from collections.abc import Callable, Sequence

import numpy as np
from PIL import Image, ImageEnhance, ImageFilter

Rng = np.random.Generator
Edit = Callable[[Image.Image, Rng], Image.Image]


def pixels_of(image: Image.Image) -> np.ndarray:
    return np.atleast_3d(np.asarray(image))


def reencode(image: Image.Image, rng: Rng) -> Image.Image:
    file = io.BytesIO()
    image.save(file, "JPEG", quality=50)
    return Image.open(file).convert(image.mode)


def resize(image: Image.Image, rng: Rng) -> Image.Image:
    """Each side to between 0.3 and 1.3 times its length, with any of three kernels."""
    width, height = (int(side * rng.uniform(0.3, 1.3)) for side in image.size)
    kernels = Image.Resampling.BILINEAR, Image.Resampling.BICUBIC, Image.Resampling.LANCZOS
    return image.resize((width, height), kernels[rng.integers(3)])


def mirror(image: Image.Image, rng: Rng) -> Image.Image:
    ways = Image.Transpose
    return image.transpose(
        (ways.FLIP_LEFT_RIGHT, ways.FLIP_TOP_BOTTOM, ways.ROTATE_180)[rng.integers(3)]
    )


def brighten(image: Image.Image, rng: Rng) -> Image.Image:
    return ImageEnhance.Brightness(image).enhance(1.2)


def cut(image: Image.Image, shares: Sequence[float]) -> Image.Image:
    """Cuts these shares off the left, top, right and bottom."""
    left, top, right, bottom = (
        round(share * side) for share, side in zip(shares, image.size * 2, strict=True)
    )
    return image.crop((left, top, image.width - right, image.height - bottom))


def crop(image: Image.Image, rng: Rng) -> Image.Image:
    return cut(image, list(rng.uniform(0, 0.05, 4)))


def crop_all_sides(image: Image.Image, rng: Rng) -> Image.Image:
    return cut(image, [0.05] * 4)


def crop_corner(image: Image.Image, rng: Rng) -> Image.Image:
    return cut(image, [0.05, 0.05, 0, 0])


def combine(image: Image.Image, rng: Rng) -> Image.Image:
    for edit in (crop, mirror, brighten, resize, reencode):
        image = edit(image, rng)
    return image


EDITS: dict[str, Edit] = {
    "JPEG quality 50": reencode,
    "resized": resize,
    "mirrored": mirror,
    "20% brighter": brighten,
    "0-5% off each side": crop,
    "5% off all sides": crop_all_sides,
    "5% off two sides": crop_corner,
    "all five at once": combine,
}


def turn(image: Image.Image, rng: Rng) -> Image.Image:
    """A quarter turn either way, mirrored or not."""
    ways = Image.Transpose
    turns = ways.ROTATE_90, ways.ROTATE_270, ways.TRANSPOSE, ways.TRANSVERSE
    return image.transpose(turns[rng.integers(4)])


def centre_square(image: Image.Image, rng: Rng) -> Image.Image:
    side = min(image.size)
    left, top = (image.width - side) // 2, (image.height - side) // 2
    return image.crop((left, top, left + side, top + side))


def combine_widely(image: Image.Image, rng: Rng) -> Image.Image:
    for edit in (centre_square, turn, resize, reencode):
        image = edit(image, rng)
    return image


WIDE_EDITS: dict[str, Edit] = {
    "JPEG quality 50": reencode,
    "resized": resize,
    "mirrored": mirror,
    "turned": turn,
    "centre square": centre_square,
    "square, turned, resized, JPEG": combine_widely,
    "20% brighter": brighten,
    "0-5% off each side": crop,
}


def clouds(rng: Rng, size: tuple[int, int], scales: Sequence[int] = (5, 11, 23, 47)) -> np.ndarray:
    """Random shapes of several sizes, with mean 0 and a deviation of about 1."""
    layers = (Image.fromarray(rng.standard_normal((n, n), np.float32)) for n in scales)
    total = sum(np.asarray(layer.resize(size, Image.Resampling.BICUBIC)) for layer in layers)
    return np.asarray(total) / len(scales) ** 0.5


def scene(rng: Rng, size: tuple[int, int] = (200, 150)) -> Image.Image:
    """A stand-in for a photograph."""
    pixels = (100, 130, 70) + clouds(rng, size)[..., None] * (40, 45, 30)
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8))


def tissue(rng: Rng, side: int = 384) -> Image.Image:
    """A stained disc on a pale slide. All have nearly one outline, and some are very faint."""
    y, x = np.ogrid[:side, :side]
    centre = side * rng.uniform(0.48, 0.52, 2)
    inside = np.hypot(y - centre[0], x - centre[1]) < side * rng.uniform(0.43, 0.46)
    texture = clouds(rng, (side, side), (7, 19, 53, 150))
    stain = inside * (rng.uniform(40, 90) * (1 + rng.uniform(0.08, 0.4) * texture)).clip(0)
    pixels = 243 - stain[..., None] * (0.8, 1.1, 1.0)
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8))


def mosaic(tiles: Sequence[Image.Image], across: int) -> Image.Image:
    width, height = tiles[0].size
    image = Image.new(tiles[0].mode, (width * across, height * (len(tiles) // across)))
    for number, tile in enumerate(tiles):
        image.paste(tile, (number % across * width, number // across * height))
    return image


def patchwork(
    photos: Sequence[Image.Image], rng: Rng, across: int, size: tuple[int, int]
) -> Image.Image:
    """A mosaic of patches cut from anywhere in the photographs."""
    width, height = size[0] // across, size[1] // across
    patches = []
    for number in rng.integers(len(photos), size=across**2):
        photo = photos[number]
        left, top = rng.integers(photo.width - width + 1), rng.integers(photo.height - height + 1)
        patches.append(photo.crop((left, top, left + width, top + height)))
    return mosaic(patches, across)


def field(layout: int, visit: int, drift: tuple[int, int] = (0, 0)) -> Image.Image:
    """A stand-in for a microscope field. On each visit a third of its specks are somewhere new."""
    size = 260, 352
    lasting = np.random.default_rng(layout).integers(size, size=(200, 2))
    rng = np.random.default_rng([layout, visit + 1])
    y, x = (np.vstack([lasting, rng.integers(size, size=(100, 2))]) + drift).T
    specks = np.zeros(size, np.uint8)
    specks[y % size[0], x % size[1]] = 255
    bodies, halos = (
        np.asarray(Image.fromarray(specks).filter(ImageFilter.BoxBlur(radius)), np.float32)
        for radius in (1, 2)
    )
    pixels = 128 + 3 * (halos - bodies) + rng.standard_normal(size, np.float32)
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8))
