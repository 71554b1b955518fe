"""Measures the wide search: recall and false joins on real images, then time and memory.

SCD_REAL_DATA=DIR python -m benchmarks.similarity_wide
"""

from __future__ import annotations

import itertools
import os
import time
import tracemalloc
from collections import Counter, defaultdict
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks import similarity_images as images
from benchmarks.similarity import groups_of, photos
from sartorius_cassava_datasets.folds.duplicates import (
    find_duplicates_between,
    find_matches,
    fingerprint,
)

COLLECTIONS = {
    "photographs": ("cassava*", "other/coco", "other/plant-*", "other/imet-2021"),
    "medical": ("hubmap-organ*", "other/aptos-2019", "other/siim-*", "other/uw-madison"),
    "microscope": ("sartorius-*", "same-field", "livecell", "other/data-science-*"),
    "sea": ("other/airbus-ships",),
    "seismic": ("other/tgs-salt",),
}


def real_files(real: Path, collection: str, masks: bool = False) -> list[Path]:
    return sorted(
        file
        for folder in COLLECTIONS[collection]
        for file in real.glob(f"{folder}/**/*")
        if file.suffix in (".jpg", ".png", ".tif", ".tiff") and masks == ("masks" in file.parts)
    )


def read(file: Path) -> Image.Image:
    image = Image.open(file)
    return image.copy() if image.mode in ("L", "I;16") else image.convert("RGB")


def in_8_bits(image: Image.Image) -> Image.Image:
    """Copies of 16-bit images are made as people make them: scaled by their brightest pixel."""
    if image.mode != "I;16":
        return image
    pixels = np.asarray(image)
    return Image.fromarray((pixels / pixels.max() * 255).astype(np.uint8))


def fingerprints(pictures: Iterable[Image.Image]) -> list[bytes]:
    return [fingerprint(images.pixels_of(each), same_field=False, wide=True) for each in pictures]


def joins(prints: list[bytes]) -> list[tuple[int, int]]:
    found = find_matches(prints, same_field=False, wide=True)
    return [(match.first, match.second) for match in found if match.kind != "identical"]


def recall(real: Path, rng: images.Rng) -> None:
    """All originals against one kind of copy of each. Blank images match nothing, by design."""
    names, originals = [], []
    copies: dict[str, list[bytes]] = {title: [] for title in images.WIDE_EDITS}
    for name in COLLECTIONS:
        for image in map(read, real_files(real, name)):
            if np.ptp(np.asarray(image)):
                names.append(name)
                originals += fingerprints([image])
                for title, edit in images.WIDE_EDITS.items():
                    copies[title] += fingerprints([edit(in_8_bits(image), rng)])
    print(f"{'originals':30} {dict(Counter(names))}")
    for title, prints in copies.items():
        duplicates = find_duplicates_between(originals, prints)
        found = Counter(names[a] for a, b in duplicates if a == b)
        others = Counter(names[a] for a, b in duplicates if a != b)
        print(f"{title:30} {dict(found)}; duplicates of other originals: {dict(others)}")


def false_joins(real: Path, rng: images.Rng) -> None:
    files = [file for name in COLLECTIONS for file in real_files(real, name)]
    pairs = joins(fingerprints(map(read, files)))
    # Same fields belong together, and Sartorius's own search tells which they are.
    prints = [fingerprint(images.pixels_of(read(file)), same_field=True) for file in files]
    fields = groups_of(prints, microscope=True)
    false = sum(fields[a] != fields[b] for a, b in pairs)
    print(f"{len(files)} images: {len(pairs)} joins, {false} of them not of one microscope field")

    masks = [file for name in COLLECTIONS for file in real_files(real, name, masks=True)]
    print(f"{len(masks)} masks as images: {len(joins(fingerprints(map(read, masks))))} joins")
    for name in COLLECTIONS:
        side = 48 if name == "seismic" else 96
        tiles = fingerprints(
            image.crop((left, top, left + side, top + side))
            for image in map(read, real_files(real, name))
            for left, top in itertools.product(*(range(0, n - side + 1, side) for n in image.size))
        )
        print(f"{len(tiles)} tiles of {name}: {len(joins(tiles))} joins")


def scale(rng: images.Rng) -> None:
    leaves = photos(rng)
    arrays = [images.pixels_of(leaf) for leaf in leaves] * 40
    times = defaultdict(list)
    for pixels, faint, wide in itertools.product(arrays, (False, True), (False, True)):
        copy = pixels // (16 if faint else 1)
        start = time.process_time()
        fingerprint(copy, same_field=False, wide=wide)
        times[f"{pixels.shape}, {faint=}, {wide=}"].append(time.process_time() - start)
    for title, each in times.items():
        print(f"a fingerprint of {title}: {np.median(each) * 1000:.2f} ms")

    small, planted = [leaf.reduce(2) for leaf in leaves], 2000
    originals = [images.patchwork(small, rng, 3, (240, 180)) for _ in range(planted)]
    firsts = fingerprints(originals)
    copies = fingerprints(images.combine_widely(each, rng) for each in originals)
    rest = fingerprints(images.patchwork(small, rng, 3, (96, 72)) for _ in range(96_000))
    for count_a, count_b in ((27_000, 21_000), (50_000, 50_000)):
        a, b = firsts + rest[: count_a - planted], copies + rest[planted - count_b :]
        start = time.process_time()
        duplicates = find_duplicates_between(a, b)
        seconds = time.process_time() - start
        tracemalloc.start()
        find_duplicates_between(a, b)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        found = sum(first == second < planted for first, second in duplicates)
        print(
            f"{count_a} against {count_b}: {seconds:.1f} s, {peak / 1e6:.0f} MB beside "
            f"{sum(map(len, a + b)) / 1e6:.0f} MB of fingerprints; {found} of {planted} found, "
            f"{len(duplicates) - found} false"
        )


def main() -> None:
    real, rng = Path(os.environ["SCD_REAL_DATA"]), np.random.default_rng(2)
    recall(real, rng)
    false_joins(real, rng)
    scale(rng)


if __name__ == "__main__":
    main()
