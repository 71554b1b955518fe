"""A grid of the first images in someone's records, with their labels or masks."""

from __future__ import annotations

import itertools
import os
from collections.abc import Iterator

import numpy as np
from PIL import Image

from sartorius_cassava_datasets import pictures
from sartorius_cassava_datasets.errors import DataError, UsageError
from sartorius_cassava_datasets.pictures import Tile
from sartorius_cassava_datasets.pictures.overlays import channels_note
from sartorius_cassava_datasets.tasks.arrays import painted_ids
from sartorius_cassava_datasets.tfrecord_tools import field_decoding
from sartorius_cassava_datasets.tfrecord_tools.fields import (
    IMAGE_ENCODINGS,
    Field,
    Roles,
    find_roles,
)
from sartorius_cassava_datasets.tfrecord_tools.inspection import Inspection
from sartorius_cassava_datasets.tfrecord_tools.inspection_report import how_to_choose
from sartorius_cassava_datasets.wording import backticked, printable, shortened

_SIDE = 256
_LABELLED, _MASKED = 20, 8


def draw_records(inspection: Inspection, count: int | None = None) -> Image.Image:
    """Draws the first `count` records that can be decoded."""
    roles = find_roles(inspection.fields)
    if roles.image is None:
        inspection.require_shapes(how_to_choose)
        raise UsageError("No key holds an image to draw. If one does, give its --shape.")
    count = count or (_MASKED if roles.masks else _LABELLED)
    rows = list(itertools.islice(_drawn(inspection, roles, roles.image), count))
    if not rows:
        raise DataError(f"No record has an {backticked(roles.image.key)} that can be drawn.")
    tiles = [tile for row in rows for tile in row]
    title = printable(os.path.basename(inspection.survey.files[0].path))
    if len(inspection.survey.files) > 1:
        title += " and others"
    return pictures.grid(tiles, columns=6 if roles.masks else 5, side=_SIDE, title=title)


def _drawn(inspection: Inspection, roles: Roles, image: Field) -> Iterator[list[Tile]]:
    """Yields the tiles of each record that can be drawn.

    Tiles are made small at once, since one record's arrays can be hundreds of megabytes.
    """
    mask = roles.masks[0] if roles.masks else None
    texts = [*roles.labels[:2], *roles.captions][:3]
    wanted = [image, mask] if mask else [image]
    wanted += [text for text in texts if not text.disagreement]
    for file in inspection.survey.files:
        for item in field_decoding.decode_file(file.path, wanted):
            if not isinstance(item, field_decoding.Decoded):
                continue
            try:
                pixels = _pixels(image, item.values)
                labels = _pixels(mask, item.values) if mask else None
            except ValueError:
                continue
            if not pixels.size:
                continue
            lines = [_caption(text.key, item.values[text.key]) for text in texts if text in wanted]
            caption = "\n".join(lines or [f"record {item.example.place.record}"])
            caption = f"{caption}\n{channels_note(pixels)}".strip()
            tiles = [Tile(pictures.to_picture(pixels, _SIDE), caption)]
            if mask and labels is not None:
                if mask.encoding in IMAGE_ENCODINGS:
                    labels = painted_ids(labels, lossy=mask.encoding != "PNG")
                if not all(labels.shape[:2]):
                    labels = np.zeros(pixels.shape[:2], np.uint8)
                planes = f", {labels.shape[2]} planes" if labels.shape[2:] > (1,) else ""
                tiles.append(
                    Tile(pictures.mask_picture(labels, _SIDE), shortened(mask.key) + planes)
                )
                tiles.append(Tile(pictures.overlay(pixels, labels, _SIDE), "overlay"))
            yield tiles


def _pixels(field: Field, values: dict[str, np.ndarray | bytes]) -> np.ndarray:
    value = values[field.key]
    array = field_decoding.decode_image(field, value) if isinstance(value, bytes) else value
    channels_first = array.ndim == 3 and array.shape[0] in (1, 3) and array.shape[2] > 4
    return np.moveaxis(array, 0, 2) if channels_first or field.planes_first else array


def _caption(key: str, value: np.ndarray | bytes) -> str:
    item = value if isinstance(value, bytes) else value.item()
    text = item.decode(errors="replace") if isinstance(item, bytes) else f"{item:.10g}"
    return f"{shortened(key)}: {shortened(text)}"
