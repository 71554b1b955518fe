"""Draws smoke.sh's downloads in the current folder."""

import shutil
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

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


def draw_wheat(folder: Path, count: int = 100, test_count: int = 4) -> None:
    """In Global Wheat's layout: up to four pale ovals on a mottled green."""
    random = np.random.default_rng(0)
    rows, sample = ["image_id,bbox"], ["image_id,PredictionString"]
    for number in range(count + test_count):
        picture = mottled(random, (60, 110, 40)).resize(SIZE[::-1], Image.Resampling.BICUBIC)
        split = "train" if number < count else "test"
        for quarter in random.permutation(4)[: number % 5]:
            width, height = random.integers(18, 34, 2)
            left = quarter % 2 * 64 + random.integers(64 - width)
            top = quarter // 2 * 48 + random.integers(48 - height)
            corners = (left, top, left + width - 1, top + height - 1)
            ImageDraw.Draw(picture).ellipse(corners, (220, 200, 120))
            if split == "train":
                rows.append(f'wheat{number},"[{left}, {top}, {width}, {height}]"')
        if split == "test":
            sample.append(f"wheat{number},1.0 0 0 50 50")
        (folder / split).mkdir(parents=True, exist_ok=True)
        picture.save(folder / split / f"wheat{number}.jpg")
    (folder / "train.csv").write_text("\n".join(rows) + "\n")
    (folder / "sample_submission.csv").write_text("\n".join(sample) + "\n")


def draw_lesions(folder: Path, count: int = 600, test_count: int = 4) -> None:
    """In the layout of SIIM-ISIC Melanoma. Only a dark spot and the row together tell the class."""
    random = np.random.default_rng(0)
    header = "image_name,patient_id,sex,age_approx,anatom_site_general_challenge"
    tables = {"train": [f"{header},target"], "test": [header]}
    for number in range(count + test_count):
        is_dark, age = random.random() < 0.5, random.integers(4, 18) * 5
        sex, site = random.choice(["female", "male"]), random.choice(["torso", "head/neck", ""])
        picture = mottled(random, (220, 170, 150)).resize((48, 48), Image.Resampling.BICUBIC)
        ImageDraw.Draw(picture).ellipse((16, 16, 31, 31), (60, 30, 20) if is_dark else "peru")
        split = "train" if number < count else "test"
        row = f"ISIC_{number},IP_{number // 3},{sex},{age if number % 40 else ''},{site}"
        is_malignant = is_dark and age > 50 and site != "torso"
        tables[split].append(f"{row},{is_malignant:d}" if split == "train" else row)
        (folder / "jpeg" / split).mkdir(parents=True, exist_ok=True)
        picture.save(folder / "jpeg" / split / f"ISIC_{number}.jpg")
    ids = [row.partition(",")[0] for row in tables["test"][1:]]
    tables["sample_submission"] = ["image_name,target", *(f"{name},0" for name in ids)]
    for name, rows in tables.items():
        (folder / f"{name}.csv").write_text("\n".join(rows) + "\n")


def mottled(random: np.random.Generator, colour: tuple[int, int, int]) -> Image.Image:
    """A small patch that differs from every other, so that no two images pass for copies."""
    pixels = colour + random.normal(0, 25, (12, 12, 1))
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8))


for name, count in [("cassava_leaf_disease", 300), ("sartorius_cells", 40), ("hubmap_organs", 40)]:
    make_download(COMPETITIONS[name], "downloads", count=count, size=SIZE)
draw_hidden_test_set()
draw_salt(Path("downloads/tgs-salt"))
draw_wheat(Path("downloads/wheat"))
draw_lesions(Path("downloads/melanoma"))
