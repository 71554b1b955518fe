"""Tells from the images whether a table's runs go along the rows or down the columns."""

from __future__ import annotations

import contextlib
import dataclasses
import math
from collections.abc import Iterator, Mapping

import numpy as np

from sartorius_cassava_datasets.creation.readers.runs_reader import ORDERS, column_parser
from sartorius_cassava_datasets.creation.source_images import SourceImages
from sartorius_cassava_datasets.geometry.placement import Resolution, Size, Window
from sartorius_cassava_datasets.geometry.run_masks import RunMask
from sartorius_cassava_datasets.geometry.scaled_slides import ScaledSlide
from sartorius_cassava_datasets.io import rle
from sartorius_cassava_datasets.io.handles import File
from sartorius_cassava_datasets.io.image_values import read_image
from sartorius_cassava_datasets.io.slides import opened_slide
from sartorius_cassava_datasets.parallel import ThreadRunner

_MOST_IMAGES = 40
_MOST_PIXELS = 40_000_000
_OVERVIEW = Resolution(longest=2048)
_FAR_LONGER = 2
_CHANCE = 0.005


@dataclasses.dataclass(frozen=True)
class RunSample:
    """An image, and its runs decoded in both orders."""

    image_id: str
    pixels: np.ndarray
    """(height, width, channels), as the file has them; of a slide, an overview."""
    masks: Mapping[str, np.ndarray]
    """In each order."""


def run_samples(inputs: SourceImages, column: str) -> Iterator[RunSample]:
    """Annotated images from all over the table. Invalid ones are the build's to report."""
    entries, count, pixel_count = inputs.entries, 0, 0
    parse = column_parser(inputs, column)
    for place in np.random.default_rng(0).permutation(len(entries)):
        entry = entries[place]
        try:
            runs = np.concatenate([parse(row[column]) for row in entry.rows])
            if not len(runs) or entry.image is None:
                continue
            if (picture := _picture(entry.image, inputs)) is None:
                continue
            pixels, size, decoded = picture
            runs = rle.checked(runs, size[0] * size[1])
        except (OSError, ValueError):
            continue
        shown = pixels.shape[0], pixels.shape[1]
        masks = {
            name: RunMask.of_runs(size, order, runs).cut(shown, Window(0, 0, *shown))[..., 0]
            for name, order in ORDERS.items()
        }
        yield RunSample(entry.image_id, pixels, masks)
        count, pixel_count = count + 1, pixel_count + decoded
        if count == _MOST_IMAGES or pixel_count > _MOST_PIXELS:
            return


def _picture(file: File, inputs: SourceImages) -> tuple[np.ndarray, Size, int] | None:
    """Its pixels, its original size, and how many pixels were decoded."""
    with opened_slide(file) if inputs.slides else contextlib.nullcontext() as slide:
        if slide is not None and not slide.why_no_picture:
            size = _OVERVIEW.scaled_size(slide.size)
            scaled = ScaledSlide(slide, size, slide.colours, slide.dtype)
            pixels = scaled.read(Window(0, 0, *size), ThreadRunner().map_ahead)
            return pixels, slide.size, math.prod(slide.levels[-1].size)
    loaded = read_image(file.read_bytes(), inputs.channel_axis)
    if loaded.orientation:  # Its runs may be those of the unturned picture.
        return None
    size = loaded.pixels.shape[0], loaded.pixels.shape[1]
    return loaded.pixels, size, math.prod(size)


def likelier_order(inputs: SourceImages, column: str) -> tuple[str, str] | None:
    """The order that the data clearly favours, and the reason as a clause."""
    # The wrong order shreds an oblong image's mask. A square one's it only mirrors.
    lengths, contrasts = [], []
    for sample in run_samples(inputs, column):
        grey = np.nan_to_num(sample.pixels, posinf=0, neginf=0).sum(axis=2, dtype=np.float64)
        outlines = [_outline_steps(grey, mask) for mask in sample.masks.values()]
        if all(map(len, outlines)):
            contrasts.append(np.sign(outlines[0].mean() - outlines[1].mean()))
            if grey.shape[0] != grey.shape[1]:
                lengths.append(len(outlines[1]) / len(outlines[0]))
    ratio = float(np.median(lengths or [1]))
    times = max(ratio, 1 / ratio)
    if times >= _FAR_LONGER:
        reason = f"its objects are far more compact, with outlines {times:.0f} times shorter"
        return "rows" if ratio > 1 else "columns", reason
    wins = {"rows": contrasts.count(1), "columns": contrasts.count(-1)}
    best, total = max(wins, key=wins.__getitem__), sum(wins.values())
    if _by_chance(wins[best], total) < _CHANCE:
        return (
            best,
            f"its outlines follow the picture's edges better in {wins[best]} of {total} images",
        )
    return None


def _outline_steps(grey: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """How much the picture changes across each step of the outline, over a few pixels."""
    steps: list[np.ndarray] = []
    for picture, inside in ((grey, mask), (grey.T, mask.T)):
        rows, columns = np.nonzero(inside[1:] != inside[:-1])
        before, after = np.maximum(rows - 1, 0), np.minimum(rows + 2, len(picture) - 1)
        steps.append(np.abs(picture[after, columns] - picture[before, columns]))
    return np.concatenate(steps)


def _by_chance(wins: int, total: int) -> float:
    """The chance of at least that many wins in `total` tosses of a coin."""
    return sum(math.comb(total, count) for count in range(wins, total + 1)) / 2**total
