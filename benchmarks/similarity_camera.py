"""Measures the search on a fixed camera: real objects pasted on real backgrounds, and copies.

SCD_REAL_DATA=DIR python -m benchmarks.similarity_camera [--frames 128]
"""

from __future__ import annotations

import argparse
import io
import os
import time
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from benchmarks import similarity_images as images
from sartorius_cassava_datasets.folds.duplicates import find_matches, fingerprint
from sartorius_cassava_datasets.folds.duplicates.close_ups import CLOSE_UP
from sartorius_cassava_datasets.graphs import join_groups

Camera = Callable[[images.Rng], Image.Image]


def expose(scene: Image.Image, rng: images.Rng) -> Image.Image:
    """The scene in slightly other light, with sensor noise, saved as a camera would."""
    pixels = images.pixels_of(scene).astype(np.float32)
    light = rng.uniform(0.9, 1.1) + rng.uniform(-0.02, 0.02) * np.linspace(-1, 1, scene.width)
    pixels *= light[:, None].astype(np.float32)
    pixels += rng.integers(-4, 5, (scene.height, scene.width, 1), np.int8)
    file = io.BytesIO()
    Image.fromarray(pixels.clip(0, 255).astype(np.uint8).squeeze()).save(file, "JPEG", quality=90)
    return Image.open(file).convert(scene.mode)


def objects_on(
    background: Image.Image, photos: Sequence[Image.Image], share: float, count: int
) -> Camera:
    """Each picture has `count` patches of the photographs, `share` of its width across."""
    side = round(share * background.width)

    def camera(rng: images.Rng) -> Image.Image:
        scene = background.copy()
        for _ in range(count):
            patch = images.patchwork(photos, rng, 1, (100, 100)).resize((side, side))
            scene.paste(patch, tuple(int(rng.integers(n - side)) for n in scene.size))
        return expose(scene, rng)

    return camera


def variants_of(template: Image.Image, levels: float) -> Camera:
    """Aligned X-rays or faces: each differs a little from the template, and does so everywhere."""

    def camera(rng: images.Rng) -> Image.Image:
        pixels = np.asarray(template) + levels * images.clouds(rng, template.size, (7, 15, 31))
        return expose(Image.fromarray(pixels.clip(0, 255).astype(np.uint8)), rng)

    return camera


def forms(rng: images.Rng) -> Image.Image:
    """One printed form, with other numbers in four of its fields."""
    page = Image.new("L", (850, 1100), 235)
    draw, font = ImageDraw.Draw(page), ImageFont.load_default(22)
    for row in range(12):
        top = 80 + 80 * row
        draw.text((60, top), f"Question {row} of the form"[: 12 + row * 5 % 11], 30, font)
        draw.rectangle((330, top - 10, 790 - row * 37 % 150, top + 40), outline=30, width=2)
        if row % 3 == 0:
            draw.text((350, top), str(rng.integers(10**7, 10**8)), 30, font)
    return expose(page, rng)


def cameras(real: Path) -> dict[str, Camera]:
    def first(pattern: str, size: tuple[int, int], mode: str = "RGB") -> Image.Image:
        return Image.open(min(real.glob(pattern))).convert(mode).resize(size)

    photos = [Image.open(file).convert("RGB") for file in sorted(real.glob("other/coco/**/*.jpg"))]
    leaves = first("cassava-leaf*/train_images/*.jpg", (640, 480))
    room = first("other/yolo-cones/train/images/*.jpg", (640, 360))
    chest = first("other/rsna-pneumonia/**/*.jpg", (512, 512), "L")
    large = first("other/plant-pathology-2020/**/*.jpg", (2048, 1365))
    return {
        "leaves, 1 object of 4%": objects_on(leaves, photos, 0.04, 1),
        "room, 2 objects of 3%": objects_on(room, photos, 0.03, 2),
        "X-ray, 1 object of 4%": objects_on(chest, photos, 0.04, 1),
        "one photograph, 8 levels everywhere": variants_of(
            photos[2].convert("L").resize((178, 218)), 8
        ),
        "3 megapixels, 2 objects of 1.5%": objects_on(large, photos, 0.015, 2),
        "forms": forms,
    }


def fingerprints_of(camera: Camera, frames: int, rng: images.Rng) -> tuple[list[bytes], list[str]]:
    """Those of the frames, then of one copy each of the first half; and each copy's edit."""
    originals, copies, edits = [], [], list(images.WIDE_EDITS) * frames
    for number in range(frames):
        frame = camera(rng)
        originals.append(fingerprint(images.pixels_of(frame), same_field=False, wide=True))
        if number < frames // 2:
            copy = images.WIDE_EDITS[edits[number]](frame, rng)
            copies.append(fingerprint(images.pixels_of(copy), same_field=False, wide=True))
    return originals + copies, edits[: len(copies)]


def report(title: str, prints: list[bytes], edits: list[str]) -> None:
    frames = len(prints) - len(edits)
    for split in (False, True):
        values = prints if split else [value[: -CLOSE_UP.itemsize] for value in prints]
        start = time.process_time()
        found = find_matches(values, same_field=False, wide=True, split_look_alikes=split)
        seconds = time.process_time() - start
        groups = join_groups(len(prints), ((match.first, match.second) for match in found))
        sizes = Counter(groups[:frames])
        missed = Counter(edit for n, edit in enumerate(edits) if groups[n] != groups[frames + n])
        print(
            f"{title}, {split=}: {frames} frames in {len(sizes)} groups, the largest of "
            f"{max(sizes.values())}; {len(edits) - missed.total()} of {len(edits)} copies found; "
            f"{seconds:.1f} s; missed: {dict(missed)}"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--frames", type=int, default=128)
    frames = parser.parse_args().frames
    for title, camera in cameras(Path(os.environ["SCD_REAL_DATA"])).items():
        report(title, *fingerprints_of(camera, frames, np.random.default_rng(1)))


if __name__ == "__main__":
    main()
