"""The report's pictures, each embedded in the page and made only when it is asked for."""

from __future__ import annotations

import base64
import dataclasses
import math

import numpy as np
from PIL import Image

from sartorius_cassava_datasets.io.jpeg import encode_jpeg
from sartorius_cassava_datasets.pictures.drawn_examples import read_picture, read_sample
from sartorius_cassava_datasets.pictures.overlays import overlay
from sartorius_cassava_datasets.pictures.picture_grid import Tile, grid
from sartorius_cassava_datasets.reports.finding_types import (
    ImageEntry,
    ImageSet,
    SuspectEntry,
    VerdictEntry,
)
from sartorius_cassava_datasets.reports.related_groups import facts
from sartorius_cassava_datasets.store.prepared import Prepared
from sartorius_cassava_datasets.tasks.auditing import Audit
from sartorius_cassava_datasets.tasks.outlines import Marks

IMAGES_PER_SET = 24
_SAMPLE_SIDE, _VERDICT_SIDE, _THUMBNAIL_SIDE = 352, 256, 168
_MOSAIC_SIDE = 480
_LEAST_CROP = 28


@dataclasses.dataclass(frozen=True)
class Jpeg:
    """A picture, encoded for a data URL."""

    base64: str
    width: int
    height: int


@dataclasses.dataclass(frozen=True)
class Figure:
    """A picture with its caption."""

    picture: Jpeg
    name: str
    lines: list[str]


@dataclasses.dataclass(frozen=True)
class VerdictCard:
    """One of the worst predictions, beside its truth."""

    name: str
    pictures: list[Jpeg]
    """The image alone, or under its truth and then under the prediction."""
    truth: str
    predicted: str
    details: list[str]
    is_doubtful: bool


@dataclasses.dataclass(frozen=True)
class SetCard:
    """A set of related images, of which `figures` may show only some."""

    group: int | None
    size: int
    figures: list[Figure]
    reasons: list[str]
    warnings: list[str]


def _jpeg(picture: Image.Image, quality: int) -> Jpeg:
    data = base64.b64encode(encode_jpeg(np.asarray(picture), quality)).decode()
    return Jpeg(data, picture.width, picture.height)


def _figure(picture: Image.Image, image: ImageEntry, detail: str = "", quality: int = 70) -> Figure:
    return Figure(_jpeg(picture, quality), image["image_id"], [" · ".join(facts(image)), detail])


def sample_figure(prepared: Prepared, image: ImageEntry) -> Figure:
    """An image, under its annotation if it has one, beside its channels or some of its tiles."""
    sample = read_sample(prepared, image["index"], _SAMPLE_SIDE)
    picture = sample.picture if sample.labels is None else overlay(sample.picture, sample.labels)
    if sample.details:
        tiles = [Tile(picture), *(Tile(t.image, t.caption.split("\n")[0]) for t in sample.details)]
        picture = grid(tiles, side=_MOSAIC_SIDE // math.ceil(math.sqrt(len(tiles))))
    return _figure(picture, image, quality=80 if sample.labels is None else 88)


def verdict_card(
    prepared: Prepared,
    image: VerdictEntry,
    marks: tuple[Marks, Marks] | None,
    is_doubtful: bool,
) -> VerdictCard:
    """An image with its truth beside the prediction: two overlays, or else two captions."""
    if marks is None:
        pictures = [_jpeg(read_picture(prepared, image["index"], _VERDICT_SIDE), 75)]
        details = [image["split"]]
    else:
        plain = read_picture(prepared, image["index"], _SAMPLE_SIDE)
        pictures = [_jpeg(overlay(plain, mark), 80) for mark in marks]
        details = facts(image)
    details = [*details, f"error {image['error']:.3g}"]
    return VerdictCard(
        image["image_id"], pictures, image["truth"], image["predicted"], details, is_doubtful
    )


def set_card(prepared: Prepared, image_set: ImageSet, warnings: list[str]) -> SetCard:
    """Images that belong together, side by side."""
    shown = _most_varied(image_set["images"])
    figures = [
        _figure(read_picture(prepared, image["index"], _THUMBNAIL_SIDE), image) for image in shown
    ]
    return SetCard(
        image_set.get("group"), len(image_set["images"]), figures, image_set["reasons"], warnings
    )


def _most_varied(images: list[ImageEntry]) -> list[ImageEntry]:
    """The images to show of a set. One with another class or split is the one to see."""
    firsts = {tuple(facts(image)): image["index"] for image in reversed(images)}
    distinct = set(firsts.values())
    shown = sorted(images, key=lambda image: image["index"] not in distinct)[:IMAGES_PER_SET]
    return sorted(shown, key=lambda image: image["index"])


def suspect_figure(prepared: Prepared, audit: Audit, suspect: SuspectEntry) -> Figure:
    """A close view of one annotation, as it is at the original size."""
    example = prepared.read(suspect["index"], [*audit.keys, "original_size"])
    mask = audit.draw_suspect(example, suspect["instance"])
    height, width = mask.shape
    top, left, bottom, right = _surroundings(mask)
    picture = read_picture(prepared, suspect["index"])
    across, down = picture.width / width, picture.height / height
    box = (
        left * across,
        top * down,
        min(right * across, picture.width),
        min(bottom * down, picture.height),
    )
    crop = picture.resize((right - left, bottom - top), Image.Resampling.BICUBIC, box)
    number = "" if suspect["instance"] is None else f"no. {suspect['instance']}: "
    close = overlay(crop, mask[top:bottom, left:right], _THUMBNAIL_SIDE)
    return _figure(close, suspect, number + suspect["detail"], quality=85)


def _surroundings(mask: np.ndarray) -> tuple[int, int, int, int]:
    """A square around the mask's pixels, as far as the image allows: top, left, bottom, right."""
    height, width = mask.shape
    rows, columns = np.flatnonzero(mask.any(axis=1)), np.flatnonzero(mask.any(axis=0))
    if not len(rows):
        return 0, 0, height, width
    side = max(_LEAST_CROP, int(1.3 * (1 + max(np.ptp(rows), np.ptp(columns)))))
    top = max(0, min(int(rows[0] + rows[-1] + 1 - side) // 2, height - side))
    left = max(0, min(int(columns[0] + columns[-1] + 1 - side) // 2, width - side))
    return top, left, min(top + side, height), min(left + side, width)
