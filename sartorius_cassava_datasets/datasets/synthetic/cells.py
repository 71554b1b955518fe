"""A synthetic Sartorius download: dark cells with bright halos, as phase contrast shows them."""

from __future__ import annotations

import dataclasses

import numpy as np
from PIL import Image, ImageDraw, ImageFilter

from sartorius_cassava_datasets.datasets.synthetic import drawing
from sartorius_cassava_datasets.datasets.synthetic.synthetic_download import (
    SyntheticRequest,
    assign_classes,
    distinct_numbers,
)
from sartorius_cassava_datasets.io import rle

_REAL_SIZE = (520, 704)
_HEADER = "id,annotation,width,height,cell_type,plate_time,sample_date,sample_id,elapsed_timedelta"
_UNLABELLED_COUNT = 4


@dataclasses.dataclass(frozen=True)
class _Culture:
    cell_type: str
    real_count: int
    treatment: str
    vessel: int
    date: str
    hour: int
    cells: tuple[int, int]
    """The fewest and the most in an image of the real size."""
    length: float
    width: float
    roughness: float

    def sample_id(self, well: int, moment: str = "") -> str:
        place = f"{'ABCDEFGH'[well % 8]}{well // 32 + 1}-{well // 8 % 4 + 1}"
        return f"{self.treatment}_{place}_Vessel-{self.vessel}{moment}_Ph_{well % 3 + 1}"


_CULTURES = (
    _Culture("astro", 131, "astro[hippo]", 361, "2020-09-14", 9, (40, 120), 24, 10, 0.45),
    _Culture("cort", 320, "cort[density]", 376, "2020-10-30", 13, (20, 80), 9, 8, 0.1),
    _Culture("shsy5y", 155, "shsy5y[diff]", 714, "2019-06-16", 11, (120, 520), 12, 6, 0.25),
)
# The real download spells some names of unlabelled astrocytes in this way.
_UNLABELLED = (*_CULTURES, dataclasses.replace(_CULTURES[0], treatment="astros[cereb]"))


def write_download(request: SyntheticRequest) -> None:
    random = request.random()
    height, width = size = request.size or _REAL_SIZE
    named = request.count + request.test_count
    ids = [f"{number:012x}" for number in distinct_numbers(random, named, 16**12)]
    weights = [culture.real_count for culture in _CULTURES]
    classes = sorted(assign_classes(random, request.count, weights))
    classes += assign_classes(random, request.test_count, weights)

    def write_image(number: int, random: np.random.Generator) -> list[tuple[object, ...]]:
        if number < named:
            culture = _CULTURES[classes[number]]
            name = f"{'train' if number < request.count else 'test'}/{ids[number]}"
        else:
            culture = _UNLABELLED[number - named]
            moment = f"_{culture.date}_{culture.hour:02}h30m00s"
            name = f"train_semi_supervised/{culture.sample_id(number, moment)}"
        outlines = _scatter_cells(random, size, culture)
        _draw_cells(random, size, outlines).save(request.file(f"{name}.png"), compress_level=3)
        if number >= request.count:
            return []
        # Every sixth image is a second look at the well before it, from another spot.
        well = number - 1 if number % 6 == 5 else number
        details = (
            width, height, culture.cell_type, f"{culture.hour:02}h30m00s", culture.date,
            culture.sample_id(well), f"0 days {culture.hour:02}:30:00",
        )  # fmt: skip
        return [(ids[number], _annotation(outline, size), *details) for outline in outlines]

    images = request.for_each_image(named + _UNLABELLED_COUNT, write_image)[: request.count]
    images.sort(key=lambda rows: str(rows[0][0]))
    request.write_csv("train.csv", _HEADER, (row for rows in images for row in rows))
    sample = [(image_id, "") for image_id in sorted(ids[request.count :])]
    request.write_csv("sample_submission.csv", "id,predicted", sample)


def _scatter_cells(
    random: np.random.Generator, size: tuple[int, int], culture: _Culture
) -> list[np.ndarray]:
    """Outlines in whole pixels. The first two always overlap; others do so by chance."""
    area = size[0] * size[1] / (_REAL_SIZE[0] * _REAL_SIZE[1])
    # Small images get fewer cells more than smaller ones, which would be mere specks.
    scale = min(1, area**0.15)
    count = max(3, round(random.integers(*culture.cells) * area / scale**2))
    centres = random.uniform(2, (size[1] - 4, size[0] - 4), (count, 2))
    inwards = np.sign(np.array(size[::-1]) / 2 - centres[0])
    centres[1] = centres[0] + inwards * 0.6 * scale * culture.width
    outlines = []
    for centre in centres:
        length, width = scale * random.uniform(0.75, 1.3, 2) * (culture.length, culture.width)
        shape = drawing.blob(random, culture.roughness)
        outline = drawing.place(shape, centre, length, width, random.uniform(0, np.pi))
        outlines.append(outline.round().astype(int))
    return outlines


def _draw_cells(
    random: np.random.Generator, size: tuple[int, int], outlines: list[np.ndarray]
) -> Image.Image:
    image = drawing.clouds(random, size, [120], [138], patches=7)
    pen = ImageDraw.Draw(image)
    debris = random.random((size[0] * size[1] // 4000, 2)) * size[::-1]
    drawing.dots(pen, debris, 1, 95)
    for outline in outlines:
        halo = np.concatenate([outline, outline[:1]]).ravel().tolist()
        pen.line(halo, fill=int(random.integers(165, 205)), width=4)
        drawing.fill(pen, outline, int(random.integers(85, 112)))
        drawing.dots(pen, outline.mean(axis=0, keepdims=True), 1.2, 65)
    # Fresh noise: grain that two images shared would make them look like one field, shifted.
    pixels = np.asarray(image.filter(ImageFilter.GaussianBlur(0.7))) + random.normal(0, 3, size)
    return Image.fromarray(pixels.round().clip(0, 255).astype(np.uint8))


def _annotation(outline: np.ndarray, size: tuple[int, int]) -> str:
    """Draws only the rows that the cell touches; row-major runs then just need an offset."""
    top = max(0, outline[:, 1].min())
    bottom = min(size[0], outline[:, 1].max() + 1)
    band = Image.new("L", (size[1], bottom - top))
    drawing.fill(ImageDraw.Draw(band), outline - (0, top), 1)
    runs = rle.encode(np.asarray(band), "C")
    runs[:, 0] += top * size[1]
    return rle.to_text(runs)
