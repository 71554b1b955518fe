"""What duplicates do to a validation score: `python -m benchmarks.leaks [--quick]`.

One small model is trained on shuffled folds and on ours, and with extra data unguarded and
guarded. Each validation score is compared with the same model's score on fresh images.
"""

from __future__ import annotations

import argparse
import collections
import csv
import tempfile
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image, ImageOps
from sklearn.svm import SVC

import sartorius_cassava_datasets as scd
from benchmarks.tables import Table

CLASSES = 4
TWIN_SHARE = 0.3
"""Of the main images, and of the extra ones, the share that copies one of the main images."""
_SIGNAL = 9
_COPIES = (
    lambda image: image,
    lambda image: image.resize((96, 72)),
    ImageOps.mirror,
    lambda image: image.transpose(Image.Transpose.ROTATE_90),
    lambda image: ImageOps.fit(image, (96, 96)),
)
Labelled = tuple[Image.Image, int]


def draw(random: np.random.Generator, count: int, patterns: np.ndarray) -> list[Labelled]:
    """A faint pattern tells the class, under a bold one that only the image has."""
    labels = random.integers(0, CLASSES, count)
    coarse = random.normal(128, 45, (count, 6, 8, 3)) + _SIGNAL * patterns[labels]
    images = (Image.fromarray(pixels.clip(0, 255).astype(np.uint8)) for pixels in coarse)
    resized = [image.resize((128, 96), Image.Resampling.BICUBIC) for image in images]
    return list(zip(resized, labels.tolist(), strict=True))


def copies(random: np.random.Generator, originals: list[Labelled], count: int) -> list[Labelled]:
    chosen = [originals[at] for at in random.choice(len(originals), count, replace=False)]
    return [(_COPIES[n % len(_COPIES)](image), label) for n, (image, label) in enumerate(chosen)]


def save(folder: Path, images: list[Labelled]) -> list[str]:
    for number, (image, label) in enumerate(images):
        (folder / f"class{label}").mkdir(parents=True, exist_ok=True)
        image.save(folder / f"class{label}/{number}.jpg", quality=85)
    return [f"{number}.jpg" for number in range(len(images))]


def arrays(examples: Iterable[Any]) -> tuple[np.ndarray, np.ndarray]:
    distinct = {(int(e["index"]), e["image_id"]): e for e in examples}.values()
    small = [Image.fromarray(e["image"]).resize((8, 8), Image.Resampling.BOX) for e in distinct]
    return np.array(small) / 255, np.array([e["label"] for e in distinct])


def accuracies(train: Iterable[Any], *tests: Iterable[Any]) -> list[float]:
    """A support vector machine on 8 x 8 pixels, with every flip and turn as augmentation."""
    images, labels = arrays(train)
    views = [np.rot90(side, k, (1, 2)) for side in (images, images[:, :, ::-1]) for k in range(4)]
    model = SVC(C=10).fit(np.concatenate(views).reshape(-1, 192), np.tile(labels, len(views)))
    return [model.score(x.reshape(-1, 192), y) for x, y in map(arrays, tests)]


def run(seed: int, count: int, folds: int, root: Path) -> Iterator[tuple[str, list[float]]]:
    random, twins = np.random.default_rng(seed), round(TWIN_SHARE * count)
    # Alike under flips, so that the augmentation keeps the class.
    corner = random.normal(size=(CLASSES, 3, 4, 3))
    half = np.concatenate([corner, corner[:, ::-1]], 1)
    patterns = np.concatenate([half, half[:, :, ::-1]], 2)
    originals = draw(random, count - twins, patterns)
    ids = save(root / "main", originals + copies(random, originals, twins))
    save(root / "extra", draw(random, count - twins, patterns) + copies(random, originals, twins))
    save(root / "fresh", draw(random, 2 * count, patterns))
    with (root / "shuffled.csv").open("w", newline="") as file:
        rows = zip(ids, random.permutation(len(ids)) % 5, strict=True)
        csv.writer(file).writerows([("id", "fold"), *rows])
    for name, folder, settings in (
        ("ours", "main", {}),
        ("shuffled", "main", {"folds": root / "shuffled.csv", "allow_leaks": True}),
        ("more", "extra", {}),
        ("unseen", "fresh", {}),
    ):
        options = {"target": scd.Label(), "resolutions": "96px", "data_dir": root / "data"}
        scd.create(name, images=root / folder, **options, **settings)

    def source(name: str, split: str, **options: Any) -> list[Any]:
        return list(scd.data_source(name, split=split, data_dir=root / "data", **options))

    fresh = source("unseen", "all")
    more = [{**example, "index": -1} for example in source("more", "all")]
    for fold in range(folds):
        ours, shuffled = f"ours/96px_fold{fold}", f"shuffled/96px_fold{fold}"
        for title, name, train in (
            ("Shuffled folds", shuffled, source(shuffled, "train")),
            ("Our folds", ours, source(ours, "train")),
            ("Our folds, extra data unguarded", ours, source(ours, "train") + more),
            ("Our folds, extra data guarded", ours, source(ours, "train", extra={"more": 0.5})),
        ):
            yield title, accuracies(train, source(name, "validation"), fresh)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--quick", action="store_true", help="only check that it runs")
    seeds, count, folds = (2, 40, 1) if parser.parse_args().quick else (5, 400, 3)
    warnings.simplefilter("ignore", scd.DataWarning)
    by_seed = collections.defaultdict(list)
    for seed in range(seeds):
        found = collections.defaultdict(list)
        with tempfile.TemporaryDirectory() as folder:
            for title, scores in run(seed, count, folds, Path(folder)):
                found[title].append([*scores, scores[0] - scores[1]])
        for title, scores in found.items():
            by_seed[title].append(100 * np.mean(scores, axis=0))
    rows = [
        (title, *(f"{np.mean(s):.1f} ± {np.std(s, ddof=1):.1f}" for s in np.transpose(scores)))
        for title, scores in by_seed.items()
    ]
    print(Table(("Trained on", "Validation, %", "Fresh images, %", "Overstated by"), rows))


if __name__ == "__main__":
    main()
