"""Makes the synthetic downloads. Each function fills the empty folder `out` with one."""

from __future__ import annotations

import io
import json
import os
import shutil
import tempfile
from pathlib import Path

import cv2
import numpy as np
from PIL import Image

from benchmarks.bench import CASSAVA, SARTORIUS
from sartorius_cassava_datasets.datasets import COMPETITIONS
from sartorius_cassava_datasets.datasets.synthetic import make_download
from sartorius_cassava_datasets.io import jpeg

_TILE_HEIGHT, _TILE_WIDTH, _TILES_ACROSS = 32, 42, 3
_PICTURES_TO_CUT = 200
_ROWS_AT_ONCE = 1000


def draw(out: str, dataset: str, count: int, size: list[int] | None = None) -> None:
    shape = (size[0], size[1]) if size else None
    make_download(COMPETITIONS[dataset], out, count=count, size=shape, test_count=0)


def draw_cells(out: str, count: int, unlabelled: int) -> None:
    """Unlabelled images repeat the labelled ones. They cost as much, since none is compared."""
    folder = make_download(COMPETITIONS[SARTORIUS], out, count=count, test_count=0)
    images = sorted((folder / "train").iterdir())
    extra = folder / "train_semi_supervised"
    for number in range(len(list(extra.iterdir())), unlabelled):
        _link(images[number % count], extra / f"cort[copy]_{number}.png")


def draw_small(out: str, count: int) -> None:
    """Patchworks of 126 x 96, cut from drawn plants: many times quicker than drawing each."""
    with tempfile.TemporaryDirectory(dir=out) as parent:
        drawn = make_download(
            COMPETITIONS[CASSAVA], parent, count=min(count, _PICTURES_TO_CUT), size=(192, 256)
        )
        plants = np.stack([Image.open(file) for file in sorted(drawn.glob("train_images/*"))])
    tiles = np.lib.stride_tricks.sliding_window_view(
        plants, (_TILE_HEIGHT, _TILE_WIDTH, 3), (1, 2, 3)
    )
    folder = Path(out, COMPETITIONS[CASSAVA].slug)
    (folder / "train_images").mkdir(parents=True)
    random = np.random.default_rng(0)
    for number in range(count):
        plant, top, left = random.integers(
            tiles.shape[:3], size=(_TILES_ACROSS, _TILES_ACROSS, 3)
        ).T
        pixels = (
            tiles[plant, top, left, 0].swapaxes(1, 2).reshape(_TILES_ACROSS * _TILE_HEIGHT, -1, 3)
        )
        Image.fromarray(pixels).save(buffer := io.BytesIO(), "JPEG", quality=80)
        (folder / f"train_images/{number}.jpg").write_bytes(buffer.getvalue())
    rows = (
        f"{number}.jpg,{label}\n" for number, label in enumerate(random.integers(5, size=count))
    )
    (folder / "train.csv").write_text("image_id,label\n" + "".join(rows))


def draw_lesions(out: str, count: int) -> None:
    """A table of ISIC 2024's 55 columns, its images at 32 x 32, and a model's predictions.

    As there, a patient has about 400 rows and positives are rare: here one in a hundred.
    """
    (folder := Path(out, "images")).mkdir()
    random = np.random.default_rng(0)
    numbers, texts = [f"number_{n}" for n in range(37)], [f"text_{n}" for n in range(15)]
    with (
        Path(out, "train.csv").open("w") as table,
        Path(out, "predictions.csv").open("w") as predictions,
    ):
        print("isic_id", "target", "patient_id", *numbers, *texts, sep=",", file=table)
        print("isic_id,target", file=predictions)
        line = "%s,%d,IP_%07d" + ",%.6f" * len(numbers) + ",%s" * len(texts) + "\n"
        kinds = np.array(["", *(f"kind {n}" for n in range(8))])  # An empty cell is missing.
        for first in range(0, count, _ROWS_AT_ONCE):
            rows = np.arange(first, min(first + _ROWS_AT_ONCE, count))
            names, targets = [f"ISIC_{row:07}" for row in rows], rows % 100 == 0
            columns = [
                targets,
                random.integers(max(count // 400, 20), size=len(rows)),
                *random.normal(20, 5, (len(numbers), len(rows))),
                *random.choice(kinds, (len(texts), len(rows))),
            ]
            cells = zip(names, *(column.tolist() for column in columns), strict=True)
            table.writelines(line % row for row in cells)
            guesses = zip(names, random.beta(2 + 2 * targets, 4).tolist(), strict=True)
            predictions.writelines(f"{name},{guess:.6f}\n" for name, guess in guesses)
            coarse = random.integers(256, size=(len(rows), 8, 8, 3), dtype=np.uint8)
            for name, pixels in zip(names, coarse, strict=True):
                data = jpeg.encode_jpeg(cv2.resize(pixels, (32, 32)), 80)
                (folder / f"{name}.jpg").write_bytes(data)


def draw_coco(out: str, count: int, objects_each: int) -> None:
    """Grey fields of LIVECell's size, and polygons of 35 corners as its cells have."""
    (folder := Path(out, "images")).mkdir()
    random, (height, width) = np.random.default_rng(0), (520, 704)
    angles = np.linspace(0, 2 * np.pi, 35, endpoint=False)
    circle = np.stack([np.cos(angles), np.sin(angles)], axis=1)
    images = [
        {"id": number, "file_name": f"{number}.jpg", "height": height, "width": width}
        for number in range(count)
    ]
    with Path(out, "coco.json").open("w") as file:
        head = {"images": images, "categories": [{"id": 1, "name": "cell"}]}
        file.write(json.dumps(head)[:-1] + ', "annotations": [')
        for number, image in enumerate(images):
            coarse = Image.fromarray(random.integers(256, size=(26, 35), dtype=np.uint8))
            coarse.resize((width, height)).save(folder / image["file_name"])
            centres = random.uniform(0, (width, height), (objects_each, 1, 2))
            corners = centres + circle * random.uniform(8, 14, (objects_each, len(circle), 1))
            records = [
                {"id": number * objects_each + place, "image_id": number, "category_id": 1}
                | {"segmentation": [polygon], "iscrowd": 0}
                for place, polygon in enumerate(corners.round(2).reshape(objects_each, -1).tolist())
            ]
            file.write("," * (number > 0) + json.dumps(records)[1:-1])
        file.write("]}")


def take_first(out: str, source: str, count: int) -> None:
    """The first rows of a Cassava download, with their images."""
    folder = Path(out, Path(source).name)
    (folder / "train_images").mkdir(parents=True)
    lines = Path(source, "train.csv").read_text().splitlines(keepends=True)[: count + 1]
    (folder / "train.csv").write_text("".join(lines))
    for line in lines[1:]:
        name = f"train_images/{line.partition(',')[0]}"
        _link(Path(source, name), folder / name)


def as_test_set(out: str, source: str, count: int) -> None:
    """A HuBMAP download of test images alone, which repeat the largest training image."""
    images = [(Image.open(file).size, file) for file in Path(source, "train_images").iterdir()]
    (width, height), image = max(images)
    Path(out, "test_images").mkdir()
    lines = ["id,organ,data_source,img_height,img_width,pixel_size,tissue_thickness"]
    for number in range(1, count + 1):
        _link(image, Path(out, f"test_images/{number}.tiff"))
        lines.append(f"{number},lung,HPA,{height},{width},0.4,4")
    Path(out, "test.csv").write_text("\n".join(lines) + "\n")


def _link(existing: Path, new: Path) -> None:
    try:
        os.link(existing, new)
    except OSError:
        shutil.copyfile(existing, new)
