"""Shapes and textures. Points are (x, y) rows, as Pillow takes them."""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageChops, ImageDraw

_GRAIN_SIDE = 1024


def clouds(
    random: np.random.Generator,
    size: tuple[int, int],
    first: Sequence[int],
    second: Sequence[int],
    patches: int,
) -> Image.Image:
    """A (height, width) picture that drifts between two grey levels or RGB colours."""
    share = random.random((patches, patches, 1))
    pixels = (share * first + (1 - share) * second).astype(np.uint8)
    coarse = Image.fromarray(pixels[..., 0] if len(first) == 1 else pixels)
    # The smooth kernel is slow, so it only goes part of the way.
    smooth = coarse.resize((8 * patches, 8 * patches), Image.Resampling.BICUBIC)
    return smooth.resize(size[::-1], Image.Resampling.BILINEAR)


def add_grain(random: np.random.Generator, image: Image.Image, deviation: float) -> Image.Image:
    """Adds sensor noise, without which files would compress far better than real ones."""
    tile = _grain(image.mode, deviation)
    grain = Image.new(image.mode, image.size)
    left, top = random.integers(_GRAIN_SIDE, size=2).tolist()
    for y in range(-top, image.height, _GRAIN_SIDE):
        for x in range(-left, image.width, _GRAIN_SIDE):
            grain.paste(tile, (x, y))
    return ImageChops.add(image, grain, offset=-128)


@functools.cache
def _grain(mode: str, deviation: float) -> Image.Image:
    """Noise around 128. Drawing it afresh would take longer than all the rest of an image."""
    noise = np.random.default_rng(0).normal(128.5, deviation, (_GRAIN_SIDE, _GRAIN_SIDE))
    return Image.fromarray(noise.clip(0, 255).astype(np.uint8)).convert(mode)


def blob(random: np.random.Generator, roughness: float, corners: int = 32) -> np.ndarray:
    """An uneven outline of radius about 1 around the origin."""
    angles = np.linspace(0, 2 * np.pi, corners, endpoint=False)
    waves = np.arange(2, 6)[:, None]
    heights = random.uniform(0, 2 * roughness, waves.shape) / waves
    radii = np.exp((heights * np.sin(waves * angles + random.uniform(0, 7, waves.shape))).sum(0))
    return np.stack([radii * np.cos(angles), radii * np.sin(angles)], axis=1)


def place(
    points: np.ndarray, centre: np.ndarray, length: float, width: float, angle: float
) -> np.ndarray:
    """Stretches points along x and y, turns them, and moves their origin to `centre`."""
    cos, sin = np.cos(angle), np.sin(angle)
    return points @ np.array([[length * cos, length * sin], [-width * sin, width * cos]]) + centre


def shade(colour: Sequence[int], brightness: float) -> tuple[int, ...]:
    return tuple(min(255, int(value * brightness)) for value in colour)


def fill(pen: ImageDraw.ImageDraw, outline: np.ndarray, colour: int | tuple[int, ...]) -> None:
    pen.polygon(outline.ravel().tolist(), fill=colour)


def dots(
    pen: ImageDraw.ImageDraw, centres: np.ndarray, radius: float, colour: int | tuple[int, ...]
) -> None:
    for x, y in centres.tolist():
        pen.ellipse((x - radius, y - radius, x + radius, y + radius), fill=colour)
