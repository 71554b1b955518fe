"""Reads exports as trainers do, with none of the package's code."""

import gzip

import numpy as np
from PIL import Image
from pycocotools import mask as coco_mask
from pycocotools.coco import COCO


def by_centres(polygon, height, width):
    """pycocotools's rule: the pixels whose centres are inside."""
    return coco_mask.decode(coco_mask.frPyObjects([polygon.ravel().tolist()], height, width))[
        ..., 0
    ]


def with_outline(polygon, height, width):
    """Ultralytics's rule, for level and upright sides: corners rounded down, outline included."""
    corners = polygon.astype(int)
    inside, line = np.zeros((2, height, width), np.uint8)
    for start, end in zip(corners, np.roll(corners, -1, axis=0), strict=True):
        (left, top), (right, bottom) = np.minimum(start, end), np.maximum(start, end)
        # A step from a pixel to the next on a diagonal has no side between them.
        steps = max(right - left, bottom - top)
        assert left == right or top == bottom or steps == 1
        x, y = np.linspace(start, end, steps + 1).round().astype(int).T
        line[y, x] = 1
        inside[top:bottom, left + 1 :] ^= 1
    return inside | line


def read_coco(folder, split):
    """Each image's (class name, mask) pairs, by its file's stem."""
    coco, found = COCO(str(folder / f"annotations/{split}.json")), {}
    for number, image in coco.imgs.items():
        path = folder / "images" / split / image["file_name"]
        assert Image.open(path).size == (image["width"], image["height"])
        found[path.stem] = []
        for one in coco.imgToAnns[number]:
            assert one["area"] == coco_mask.area(one["segmentation"]) > 0
            assert one["bbox"] == coco_mask.toBbox(one["segmentation"]).tolist()
            found[path.stem].append((coco.cats[one["category_id"]]["name"], coco.annToMask(one)))
    return found


def read_yolo(folder, split, draw=with_outline):
    """Each image's (class number, mask) pairs, by its file's stem."""
    found = {}
    for path in (folder / "images" / split).iterdir():
        width, height = Image.open(path).size
        found[path.stem] = []
        for line in (folder / "labels" / split / f"{path.stem}.txt").read_text().splitlines():
            label, *numbers = line.split()
            polygon = np.array(numbers, np.float32).reshape(-1, 2)
            assert len(polygon) >= 3 and polygon.min() >= 0 and polygon.max() <= 1
            found[path.stem].append((int(label), draw(polygon * (width, height), height, width)))
    return found


def read_records(folder, pattern="*"):
    """Each record's keys with their first values."""
    from tensorflow.core.example.example_pb2 import Example

    rows = []
    for path in sorted(folder.glob(pattern)):
        data = path.read_bytes()
        data = gzip.decompress(data) if data.startswith(b"\x1f\x8b\x08") else data
        while data:
            end = 12 + int.from_bytes(data[:8], "little")
            features, data = Example.FromString(data[12:end]).features.feature, data[end + 4 :]
            rows.append({k: getattr(v, v.WhichOneof("kind")).value[0] for k, v in features.items()})
    return rows


def pixels(path):
    return np.asarray(Image.open(path))


def same(pairs, expected):
    """Whether two lists of (class, mask) agree, in order."""
    return len(pairs) == len(expected) and all(
        a == b and np.array_equal(one, other)
        for (a, one), (b, other) in zip(pairs, expected, strict=True)
    )
