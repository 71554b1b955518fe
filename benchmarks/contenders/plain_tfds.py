"""A TFDS builder as its guide teaches: serial, with arrays handed over for TFDS to encode."""

from __future__ import annotations

import csv
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import tensorflow as tf  # TFDS would import it while timed.
import tensorflow_datasets as tfds
from PIL import Image

from benchmarks.bench import FIVE_SIDES
from benchmarks.worker import Result, expect, folder_bytes, stopwatch


class _OfflineInfo(tfds.core.DatasetInfo):
    def initialize_from_bucket(self) -> None:
        """TFDS would ask Google's bucket about the dataset."""


class PlainCassava(tfds.core.GeneratorBasedBuilder):
    VERSION = tfds.core.Version("1.0.0")
    BUILDER_CONFIGS = tuple(tfds.core.BuilderConfig(name=str(side)) for side in FIVE_SIDES)
    MANUAL_DOWNLOAD_INSTRUCTIONS = "The Kaggle download."

    def _info(self) -> tfds.core.DatasetInfo:
        side = int(self.builder_config.name)
        features = {
            "image": tfds.features.Image(shape=(side, side, 3), encoding_format="jpeg"),
            "image_id": tfds.features.Text(),
            "label": tfds.features.ClassLabel(num_classes=5),
        }
        return _OfflineInfo(builder=self, features=tfds.features.FeaturesDict(features))

    def _split_generators(self, dl_manager: Any) -> dict[str, Any]:
        return {"train": self._generate_examples(Path(dl_manager.manual_dir))}

    def _generate_examples(self, source: Path) -> Iterator[tuple[str, dict[str, Any]]]:
        side = int(self.builder_config.name)
        for row in csv.DictReader((source / "train.csv").read_text().splitlines()):
            name = row["image_id"]
            with Image.open(source / "train_images" / name) as image:
                pixels = np.asarray(image.resize((side, side), Image.Resampling.BICUBIC))
            yield name, {"image": pixels, "image_id": name, "label": int(row["label"])}


def build(sides: list[int], source: str, images: int, out: str) -> Result:
    tfds.disable_progress_bar()
    config = tfds.download.DownloadConfig(manual_dir=source, try_download_gcs=False)
    # The first use of either library finishes its imports.
    tf.io.encode_jpeg(tf.zeros((8, 8, 3), tf.uint8))
    builders = [PlainCassava(config=str(side), data_dir=out) for side in sides]
    with stopwatch() as result:
        for builder in builders:
            builder.download_and_prepare(download_config=config)
    for side, builder in zip(sides, builders, strict=True):
        expect("examples", builder.info.splits["train"].num_examples, images)
        first = next(iter(builder.as_dataset(split="train[:1]")))
        expect("image shape", first["image"].numpy().shape, (side, side, 3))
    return {**result, "images": images, "bytes": folder_bytes(out)}
