"""A task of your own: keypoints that are stored, flipped with the image, batched, scored and drawn.

    python examples/keypoints.py --out faces
    scd build faces/64px --imports examples/keypoints.py --source faces/source

It draws its own images: two eyes and a nose, as bright dots. docs/tasks.md explains the protocols.
"""

from __future__ import annotations

import argparse
import csv
from collections.abc import Collection, Iterator, Sequence
from pathlib import Path

import numpy as np
import tensorflow_datasets as tfds
from PIL import Image

import sartorius_cassava_datasets as scd
from sartorius_cassava_datasets import pictures, tasks
from sartorius_cassava_datasets.tasks import Example, Size, Window

POINTS = ("left_eye", "right_eye", "nose")
MIRRORED_ORDER = (1, 0, 2)
SHAPE = (len(POINTS), 2)


class Keypoints(tasks.Stored, tasks.Moved, tasks.Loaded, tasks.Scored, tasks.Drawn):
    """A (y, x) for each of POINTS, stored as fractions of the image to suit every resolution."""

    NAME = "keypoints"
    OVERLAY_NOUN = "points"

    def complete(self, example: Example, size: Size) -> Example:
        if not self.has_truth(example):
            return {self.feature: np.full(SHAPE, np.nan, np.float32)}
        fractions = np.reshape(example[self.feature], SHAPE) / size
        if not ((fractions >= 0) & (fractions <= 1)).all():
            raise ValueError("one of its keypoints lies outside the image")
        return {self.feature: fractions.astype(np.float32)}

    def cut(
        self, example: Example, scaled: Size, windows: Sequence[Window], side: int
    ) -> Iterator[Example]:
        for window in windows:
            pixels = example[self.feature] * scaled - (window.top, window.left)
            yield {self.feature: (pixels / side).astype(np.float32)}

    def batch(self, view: tasks.RecordView, targets: Collection[str]) -> tasks.Batch:
        import tensorflow as tf

        points = view.points(view.record[self.feature])
        # In a mirror, what was the left eye looks like the right one.
        swapped = tf.gather(points, MIRRORED_ORDER, axis=-2)
        return {self.feature: tf.where(view.mirrored[..., None, None], swapped, points)}

    def load(self, view: tasks.ArrayView, targets: Collection[str]) -> tasks.Arrays:
        points = view.points(view.record[self.feature])
        return {self.feature: points[list(MIRRORED_ORDER)] if view.mirrored else points}

    def overlay(self, example: Example) -> np.ndarray:
        size = example["image"].shape[:2]
        ids = np.zeros(size, np.uint8)
        for number, (y, x) in enumerate((example[self.feature] * size).astype(int), 1):
            ids[max(y - 1, 0) : y + 2, max(x - 1, 0) : x + 2] = number
        return ids

    def scorer(self) -> DistanceScorer:
        return DistanceScorer()


class DistanceScorer(tasks.Scorer[np.ndarray]):
    """A prediction is a (y, x) for each point, in pixels of the original image."""

    DEFAULT_METRIC = "distance"

    def truth(self, example: Example) -> np.ndarray:
        return example["keypoints"] * example["original_size"]

    def accept(self, output: tasks.Output, size: Size, thresholds: np.ndarray) -> np.ndarray:
        return np.array(output, float).reshape(SHAPE)

    def metrics(self, beta: float) -> dict[str, tasks.Metric]:
        def distance(truth: np.ndarray, guess: np.ndarray) -> float:
            return np.linalg.norm(truth - guess, axis=1).mean()

        return {"distance": tasks.Metric("mean distance in pixels", distance)}


class Faces(scd.ImageBuilder):
    """Reads a folder of images, with their points in pixels in points.csv."""

    VERSION = tfds.core.Version("1.0.0")
    MANUAL_DOWNLOAD_INSTRUCTIONS = "Draw the images with `python keypoints.py --out FOLDER`."
    TASKS = (Keypoints,)

    def _info(self) -> tfds.core.DatasetInfo:
        features = {
            "image": tfds.features.Image(),
            "keypoints": tfds.features.Tensor(shape=SHAPE, dtype=np.float32),
        }
        return tfds.core.DatasetInfo(
            builder=self,
            features=tfds.features.FeaturesDict(features),
            supervised_keys=("image", "keypoints"),
        )

    def _split_generators(self, dl_manager: tfds.download.DownloadManager) -> dict[str, Iterator]:
        return {"train": self._generate_examples(dl_manager.manual_dir)}

    def _generate_examples(self, folder: Path) -> Iterator[tuple[str, Example]]:
        for name, *numbers in csv.reader((folder / "points.csv").read_text().splitlines()):
            yield name, {"image": folder / name, "keypoints": list(map(float, numbers))}


def draw_faces(folder: Path, count: int = 20) -> dict[str, np.ndarray]:
    """Writes noise with a red left eye, a green right eye and a blue nose. Gives their places."""
    folder.mkdir(parents=True, exist_ok=True)
    random, places = np.random.default_rng(0), {}
    for number in range(count):
        pixels = random.integers(0, 60, (96, 128, 3), np.uint8)
        points = np.array([(30, 40), (30, 88), (64, 64)]) + random.integers(-12, 13, SHAPE)
        for channel, (y, x) in enumerate(points):
            pixels[y - 4 : y + 4, x - 4 : x + 4, channel] = 255
        Image.fromarray(pixels).save(folder / f"{number}.png")
        places[f"{number}.png"] = points
    with open(folder / "points.csv", "w", newline="") as file:
        csv.writer(file).writerows([name, *points.ravel()] for name, points in places.items())
    return places


def find_dots(image: np.ndarray) -> np.ndarray:
    """Stands in for a model: the centre of each channel's bright pixels."""
    bright = image > image.max() / 2
    return np.array([np.argwhere(bright[..., n]).mean(axis=0) + 0.5 for n in range(len(POINTS))])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, required=True)
    out, name = parser.parse_args().out, "faces/64px_fold0"
    draw_faces(out / "source")
    scd.build(name, source=out / "source")
    pictures.draw_examples(scd.open_prepared(name)).save(out / "faces.jpg")

    flips = scd.Preprocess(flips="horizontal")
    for make in (scd.train_dataset, scd.train_loader):
        points = next(iter(make(name, batch_size=16, preprocess=flips)))["keypoints"]
        assert np.all(points[:, 0, 1] < points[:, 1, 1]), "The left eye stays left, flipped or not."

    predictions = {
        example["index"]: find_dots(example["image"]) / 64 * example["original_size"]
        for example in scd.data_source(name, split="validation")
    }
    print(score := scd.score(name, predictions))
    assert score.score < 1


if __name__ == "__main__":
    main()
