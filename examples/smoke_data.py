"""Draws smoke.sh's downloads in the current folder."""

import shutil
from pathlib import Path

import numpy as np
from PIL import Image

from sartorius_cassava_datasets.datasets import COMPETITIONS
from sartorius_cassava_datasets.datasets.synthetic import make_download

SIZE = (96, 128)
SALT_SIDE = 101


def draw_hidden_test_set() -> None:
    """Images that no model has seen, with their labels kept aside."""
    cassava = COMPETITIONS["cassava_leaf_disease"]
    hidden = make_download(cassava, "hidden", count=60, size=SIZE, seed=1)
    shutil.rmtree(hidden / "test_images")
    (hidden / "train_images").rename(hidden / "test_images")
    header, *rows = (hidden / "train.csv").rename("answers.csv").read_text().splitlines()
    guesses = [row[:-1] + "4" for row in rows]
    (hidden / "sample_submission.csv").write_text("\n".join([header, *guesses]))


def draw_salt(folder: Path, count: int = 80, test_count: int = 5) -> None:
    """In TGS Salt's layout: wavy layers of rock, and in most images a plain dome below them."""
    random = np.random.default_rng(0)
    down, across = np.mgrid[:SALT_SIDE, :SALT_SIDE]
    tables = {"train": ["id,rle_mask"], "test": ["id,rle_mask"]}
    for number in range(count + test_count):
        top, middle = random.uniform(20, 70, 2)
        mask = (down > top + (across - middle) ** 2 / 80) & (number % 3 > 0)
        depth = down * random.uniform(0.4, 0.8) + 3 * np.sin(across / random.uniform(8, 20) + top)
        pixels = 128 + np.where(mask, 0, 70 * np.sin(depth)) + random.normal(0, 12, mask.shape)
        split = "train" if number < count else "test"
        (images := folder / split / "images").mkdir(parents=True, exist_ok=True)
        picture = Image.fromarray(pixels.clip(0, 255).astype(np.uint8)).convert("RGB")
        picture.save(images / f"salt{number}.png")
        # Runs count from 1, down the columns.
        edges = np.flatnonzero(np.diff(mask.T.ravel(), prepend=False, append=False)) + 1
        runs = " ".join(f"{start} {end - start}" for start, end in edges.reshape(-1, 2))
        tables[split].append(f"salt{number},{runs if split == 'train' else '1 1'}")
    (folder / "train.csv").write_text("\n".join(tables["train"]) + "\n")
    (folder / "sample_submission.csv").write_text("\n".join(tables["test"]) + "\n")


for name, count in [("cassava_leaf_disease", 300), ("sartorius_cells", 40), ("hubmap_organs", 40)]:
    make_download(COMPETITIONS[name], "downloads", count=count, size=SIZE)
draw_hidden_test_set()
draw_salt(Path("downloads/tgs-salt"))
