"""The report's pictures, each embedded in the page and made only when it is asked for."""

from __future__ import annotations

import base64
from collections.abc import Iterable

import numpy as np
from markupsafe import Markup
from PIL import Image

from sartorius_cassava_datasets.formats.jpeg import encode_jpeg
from sartorius_cassava_datasets.kinds.auditing import Audit
from sartorius_cassava_datasets.pictures.examples import read_picture, read_sample
from sartorius_cassava_datasets.pictures.masks import overlay
from sartorius_cassava_datasets.reports.markup import badge, note, tag
from sartorius_cassava_datasets.reports.relations import Json, facts
from sartorius_cassava_datasets.store.prepared import Prepared
from sartorius_cassava_datasets.wording import counted

IMAGES_PER_SET = 24
_SAMPLE_SIDE, _VERDICT_SIDE, _THUMBNAIL_SIDE = 352, 256, 168
_LEAST_CROP = 28


def _img(picture: Image.Image, alt: str, quality: int) -> Markup:
    data = base64.b64encode(encode_jpeg(np.asarray(picture), quality)).decode()
    source = f"data:image/jpeg;base64,{data}"
    return tag("img", src=source, width=picture.width, height=picture.height, alt=alt)


def _figure(picture: Image.Image, image: Json, detail: str = "", quality: int = 70) -> Markup:
    return tag(
        "figure",
        _img(picture, image["image_id"], quality),
        tag(
            "figcaption",
            tag("b", image["image_id"]),
            *(tag("span", text) for text in (" · ".join(facts(image)), detail) if text),
        ),
    )


def sample_figure(prepared: Prepared, image: Json) -> Markup:
    """An image, under its annotation if it has one."""
    sample = read_sample(prepared, image["index"], _SAMPLE_SIDE)
    if sample.labels is None:
        return _figure(sample.picture, image, quality=80)
    return _figure(overlay(sample.picture, sample.labels), image, quality=88)


def verdict_card(
    prepared: Prepared, image: Json, truth: np.ndarray | None, guess: np.ndarray | None, mark: str
) -> Markup:
    """An image with its truth beside the prediction: two overlays, or else two captions."""
    name = image["image_id"]
    captions = [
        tag("figcaption", key.capitalize(), tag("b", image[key])) for key in ("truth", "predicted")
    ]
    if truth is None or guess is None:
        picture = _img(read_picture(prepared, image["index"], _VERDICT_SIDE), name, 75)
        content = [tag("figure", picture, tag("div", *captions, class_="beside"))]
        details = [image["split"]]
    else:
        plain = read_picture(prepared, image["index"], _SAMPLE_SIDE)
        pictures = (_img(overlay(plain, ids), name, 80) for ids in (truth, guess))
        content = [tag("div", *map(_pair, pictures, captions), class_="beside")]
        details = facts(image)
    line = note(" · ".join([*details, f"error {image['error']:.3g}"]), mark)
    return tag("div", tag("h3", name), line, *content, class_="card")


def _pair(picture: Markup, caption: Markup) -> Markup:
    return tag("figure", picture, caption)


def set_card(prepared: Prepared, found: Json, badges: Iterable[Markup]) -> Markup:
    """Images that belong together, side by side."""
    images = found["images"]
    shown = _most_varied(images)
    figures = [_figure(read_picture(prepared, i["index"], _THUMBNAIL_SIDE), i) for i in shown]
    name = f"Group {found['group']}: " if "group" in found else ""
    rest = len(images) - len(shown)
    return tag(
        "div",
        tag("h3", name, counted(len(images), "image"), *map(badge, found["reasons"]), *badges),
        tag("div", *figures, class_="thumbnails"),
        note(f"Not pictured: {counted(rest, 'more image')}.") if rest else "",
        class_="card",
    )


def _most_varied(images: list[Json]) -> list[Json]:
    """Of a large set, the one image with another class or split is the one to see."""
    firsts = {tuple(facts(image)): image["index"] for image in reversed(images)}
    distinct = set(firsts.values())
    chosen = sorted(images, key=lambda image: image["index"] not in distinct)[:IMAGES_PER_SET]
    return sorted(chosen, key=lambda image: image["index"])


def suspect_figure(prepared: Prepared, audit: Audit, suspect: Json) -> Markup:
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
