"""Small sources, and plain ways to read what was made of them."""

import csv
import zlib

import numpy as np
from PIL import Image

import sartorius_cassava_datasets as scd
from tests.helpers import in_column_order

SIZE = (18, 26)


def save(path, pixels=None, *, mode="RGB", size=SIZE):
    """By default, noise that depends on the file's name and folder."""
    if pixels is None:
        random = np.random.default_rng(zlib.crc32("/".join(path.parts[-3:]).encode()))
        pixels = random.integers(256, size=(*size, 3), dtype=np.uint8)
        pixels = Image.fromarray(pixels).convert(mode)
    path.parent.mkdir(parents=True, exist_ok=True)
    (pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)).save(path)
    return path


def write_rows(path, header, rows):
    path.parent.mkdir(parents=True, exist_ok=True)
    with open(path, "w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([header, *rows])
    return path


def block(number, size=SIZE):
    """A rectangle whose place depends on the number."""
    mask = np.zeros(size, np.uint8)
    top, left = number % 5, 2 * (number % 7)
    mask[top : top + 9, left : left + 6 + number % 3] = 1
    return mask


def runs_text(mask, order):
    """Kaggle's run-length code, one pixel at a time."""
    numbers = []
    for place, value in enumerate(mask.ravel(order="F" if order == "columns" else "C"), 1):
        if value and numbers and numbers[-2] + numbers[-1] == place:
            numbers[-1] += 1
        elif value:
            numbers += [place, 1]
    return " ".join(map(str, numbers))


def examples(name, data_dir, split="all"):
    source = scd.data_source(name, split=split, data_dir=data_dir)
    return {example["image_id"].decode(): example for example in source}


def training_examples(name, data_dir):
    return {key: e for key, e in examples(name, data_dir).items() if e["fold"] >= 0}


def classes_of(name, data_dir):
    target = scd.open_prepared(name, data_dir).target
    return list(getattr(target, "names", None) or target.traits.classes)


def objects_of(example):
    return list(np.moveaxis(in_column_order(scd.instance_masks(example)), 2, 0))
