"""A synthetic HuBMAP download: stained cores of tissue, with outlined units in them."""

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
from sartorius_cassava_datasets.io import rle

_REAL_SIZE = (3000, 3000)
_TEST_HEADER = "id,organ,data_source,img_height,img_width,pixel_size,tissue_thickness"


@dataclasses.dataclass(frozen=True)
class _Organ:
    name: str
    real_count: int
    units: int
    radius: float
    """Of a unit, as a share of the image's shorter side."""
    roughness: float
    colour: tuple[int, int, int]
    lumen: float
    """The width of the hollow in a unit, as a share of the unit's."""


_ORGANS = (
    _Organ("kidney", 99, 4, 0.06, 0.08, (115, 70, 135), 0),
    _Organ("largeintestine", 58, 9, 0.055, 0.15, (135, 100, 175), 0.35),
    _Organ("lung", 48, 3, 0.08, 0.3, (150, 90, 150), 0.7),
    _Organ("prostate", 93, 4, 0.09, 0.35, (125, 75, 120), 0.5),
    _Organ("spleen", 53, 2, 0.12, 0.15, (85, 75, 150), 0),
)


def write_download(request: SyntheticRequest) -> None:
    random = request.random()
    total = request.count + request.test_count
    ids = distinct_numbers(random, total, 33000)
    weights = [organ.real_count for organ in _ORGANS]
    classes = assign_classes(random, request.count, weights)
    classes += assign_classes(random, request.test_count, weights)

    def write_image(number: int, random: np.random.Generator) -> tuple[object, ...]:
        image_id, organ = ids[number], _ORGANS[classes[number]]
        size = request.size or _REAL_SIZE
        # As in the real download, the test images and a few others have sizes of their own.
        if number >= request.count or number % 7 == 6:
            share = random.uniform(0.7, 0.95)
            size = (round(share * size[0]), round(share * size[1]))
        image, outlines = _draw_tissue(random, size, organ)
        if number >= request.count:
            image.save(request.file(f"test_images/{image_id}.tiff"))
            return (image_id, organ.name, "Hubmap", *size, 0.4945, 4)
        image.save(request.file(f"train_images/{image_id}.tiff"))
        polygons = json.dumps([outline.tolist() for outline in outlines])
        request.file(f"train_annotations/{image_id}.json").write_bytes(polygons.encode())
        donor = (float(random.integers(21, 85)), random.choice(["Female", "Male"]))
        return (image_id, organ.name, "HPA", *size, 0.4, 4, _annotation(outlines, size), *donor)

    rows = request.for_each_image(total, write_image)
    train = sorted(rows[: request.count], key=lambda row: str(row[0]))
    test = sorted(rows[request.count :], key=lambda row: str(row[0]))
    request.write_csv("train.csv", f"{_TEST_HEADER},rle,age,sex", train)
    request.write_csv("test.csv", _TEST_HEADER, test)
    request.write_csv("sample_submission.csv", "id,rle", [(row[0], "12 34") for row in test])


def _draw_tissue(
    random: np.random.Generator, size: tuple[int, int], organ: _Organ
) -> tuple[Image.Image, list[np.ndarray]]:
    corner, side = np.array(size[::-1]), min(size)
    image = drawing.clouds(random, size, (240, 220, 220), (165, 115, 90), patches=9)
    pen = ImageDraw.Draw(image)
    nuclei = random.random((min(6000, size[0] * size[1] // 60), 2)) * corner
    drawing.dots(pen, nuclei, side / 400, (150, 135, 170))

    middle = random.uniform(0.42, 0.58, 2) * corner
    core = drawing.blob(random, 0.15, corners=64) * random.uniform(0.44, 0.56, 2) * corner + middle
    glass = Image.new("1", image.size, 1)
    drawing.fill(ImageDraw.Draw(glass), core, 0)
    image.paste((240, 238, 241), mask=glass)

    outlines = []
    for _ in range(organ.units + random.integers(3)):
        centre = middle + (core[random.integers(len(core))] - middle) * random.uniform(0.1, 0.75)
        length, width = organ.radius * side * random.uniform(0.7, 1.4, 2)
        shape = drawing.blob(random, organ.roughness, corners=int(np.clip(side / 20, 16, 128)))
        outline = drawing.place(shape, centre, length, width, random.uniform(0, np.pi))
        outlines.append(outline.round().astype(int).clip(0, corner - 1))
        drawing.fill(pen, outlines[-1], drawing.shade(organ.colour, random.uniform(0.85, 1.15)))
        inside = centre + (outline - centre) * random.uniform(0.3, 0.85, (len(outline), 1))
        drawing.dots(pen, inside, side / 300, (65, 50, 115))
        if organ.lumen:
            drawing.fill(pen, centre + (outline - centre) * organ.lumen, (225, 220, 240))
    return drawing.add_grain(random, image, 4), outlines


def _annotation(outlines: list[np.ndarray], size: tuple[int, int]) -> str:
    mask = Image.new("L", size[::-1])
    for outline in outlines:
        drawing.fill(ImageDraw.Draw(mask), outline, 1)
    return rle.to_text(rle.encode(np.asarray(mask), "F"))
