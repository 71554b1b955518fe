"""A synthetic Cassava download: lobed leaves, with one kind of mark for each disease."""

from __future__ import annotations

import dataclasses
import json

import numpy as np
from PIL import Image, ImageDraw

from sartorius_cassava_datasets.datasets.synthetic import drawing
from sartorius_cassava_datasets.datasets.synthetic.synthetic_download import (
    SyntheticRequest,
    assign_classes,
    distinct_numbers,
)

_REAL_SIZE = (600, 800)
_ALONG = np.linspace(0, 1, 12)
_EDGE = np.stack([_ALONG, np.sin(np.pi * _ALONG**1.4)], axis=1)
_LOBE = np.concatenate([_EDGE, _EDGE[::-1] * (1, -1)])


@dataclasses.dataclass(frozen=True)
class _Disease:
    title: str
    real_count: int
    marks: int = 0
    """On each lobe."""
    radius: float = 0
    """Of a mark, as a share of the lobe's length."""
    spread: float = 0
    """How far marks stray from the vein, as a share of the way to the edge."""
    colour: tuple[int, int, int] = (0, 0, 0)


_DISEASES = (
    _Disease("Cassava Bacterial Blight (CBB)", 1087, 5, 0.045, 0.6, (105, 52, 28)),
    _Disease("Cassava Brown Streak Disease (CBSD)", 2189, 14, 0.028, 0.1, (235, 160, 35)),
    _Disease("Cassava Green Mottle (CGM)", 2386, 16, 0.014, 0.9, (225, 240, 220)),
    _Disease("Cassava Mosaic Disease (CMD)", 13158, 6, 0.055, 0.5, (205, 220, 85)),
    _Disease("Healthy", 2577),
)


def write_download(request: SyntheticRequest) -> None:
    random = request.random()
    total = request.count + request.test_count
    ids = [f"{number}.jpg" for number in distinct_numbers(random, total, 2**32)]
    weights = [disease.real_count for disease in _DISEASES]
    labels = assign_classes(random, request.count, weights)
    labels += assign_classes(random, request.test_count, weights)

    def write_image(number: int, random: np.random.Generator) -> None:
        folder = "train_images" if number < request.count else "test_images"
        image = _draw_plant(random, request.size or _REAL_SIZE, _DISEASES[labels[number]])
        image.save(request.file(f"{folder}/{ids[number]}"), quality=80)

    request.for_each_image(total, write_image)
    labelled = zip(ids[: request.count], labels[: request.count], strict=True)
    request.write_csv("train.csv", "image_id,label", sorted(labelled))
    sample = [(image_id, 4) for image_id in sorted(ids[request.count :])]
    request.write_csv("sample_submission.csv", "image_id,label", sample)
    titles = {label: disease.title for label, disease in enumerate(_DISEASES)}
    request.file("label_num_to_disease_map.json").write_bytes(f"{json.dumps(titles)}\n".encode())


def _draw_plant(
    random: np.random.Generator, size: tuple[int, int], disease: _Disease
) -> Image.Image:
    image = drawing.clouds(random, size, (15, 30, 15), (165, 135, 100), patches=7)
    pen = ImageDraw.Draw(image)
    corner = np.array(size[::-1])
    for _ in range(5):
        length = random.uniform(0.15, 0.3) * min(size)
        _draw_leaf(random, pen, random.random(2) * corner, length, 0.65, _DISEASES[-1])
    for _ in range(2):
        length = random.uniform(0.3, 0.48) * min(size)
        _draw_leaf(random, pen, random.uniform(0.2, 0.8, 2) * corner, length, 1, disease)
    return drawing.add_grain(random, image, 9)


def _draw_leaf(
    random: np.random.Generator,
    pen: ImageDraw.ImageDraw,
    centre: np.ndarray,
    length: float,
    light: float,
    disease: _Disease,
) -> None:
    green = drawing.shade(random.integers((45, 115, 40), (85, 160, 85)).tolist(), light)
    fan = np.linspace(-2.2, 2.2, random.choice([5, 7]))
    heading = random.uniform(0, 2 * np.pi)
    for turn in fan:
        reach = length * (1 - 0.12 * abs(turn))
        pose = (centre, reach, 0.15 * reach, heading + turn + random.normal(0, 0.06))
        lobe = drawing.place(_LOBE, *pose)
        drawing.fill(pen, lobe, drawing.shade(green, random.uniform(0.85, 1.15)))
        vein = [*centre, *lobe[len(_EDGE)]]
        pen.line(vein, fill=drawing.shade(green, 1.35), width=1 + int(reach / 120))
        if disease.marks:
            along = random.uniform(0.25, 0.9, disease.marks)
            across = random.uniform(-1, 1, disease.marks) * np.interp(along, *_EDGE.T)
            marks = drawing.place(np.stack([along, disease.spread * across], axis=1), *pose)
            drawing.dots(pen, marks, disease.radius * reach, disease.colour)
