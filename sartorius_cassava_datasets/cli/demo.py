"""The whole path on made-up data: download, build, load and draw."""

from __future__ import annotations

import dataclasses
import tempfile
from collections.abc import Iterator
from pathlib import Path

import tensorflow_datasets as tfds
from PIL import Image

from sartorius_cassava_datasets import pictures
from sartorius_cassava_datasets.builder.by_name import build
from sartorius_cassava_datasets.datasets import COMPETITIONS
from sartorius_cassava_datasets.datasets.kaggle import Competition
from sartorius_cassava_datasets.datasets.synthetic import make_download
from sartorius_cassava_datasets.pictures.example_sheet import choose_examples, read_sample
from sartorius_cassava_datasets.store.prepared import open_prepared

CONFIG = "256px_fold0"

_IMAGES = 30
_SIZE = (288, 384)
_BATCH = 8
_PICTURED = 5
_SIDE = 256


@dataclasses.dataclass(frozen=True)
class LoadedDataset:
    """What `tfds.load` gave for one dataset."""

    name: str
    examples: dict[str, int]
    batch: dict[str, tuple[int, ...]]
    """The shape of each supervised feature in a batch."""


def build_and_load(downloads: Path, data_dir: str) -> Iterator[LoadedDataset]:
    """Builds each dataset from a synthetic download, and reads one batch with `tfds.load`."""
    for competition in COMPETITIONS.values():
        name = f"{competition.name}/{CONFIG}"
        # Never with `overwrite`: real data in this `data_dir` is refused, not replaced.
        build(name, source=_download(competition, downloads), data_dir=data_dir)
        train, info = tfds.load(
            name, split="train", data_dir=data_dir, as_supervised=True, with_info=True
        )
        batch = next(iter(train.batch(_BATCH)))
        yield LoadedDataset(
            name,
            {split: part.num_examples for split, part in info.splits.items()},
            {key: tuple(part.shape) for key, part in zip(info.supervised_keys, batch, strict=True)},
        )


def _download(competition: Competition, parent: Path) -> Path:
    """A competition's synthetic download, which is made unless it is there."""
    folder = parent / competition.slug
    if not folder.exists():
        parent.mkdir(parents=True, exist_ok=True)
        # Made aside, so that an interrupted demo leaves no half of a download for the next one.
        with tempfile.TemporaryDirectory(dir=parent, prefix=".") as scratch:
            make_download(competition, scratch, count=_IMAGES, size=_SIZE).rename(folder)
    return folder


def draw(data_dir: str) -> Image.Image:
    """One row of examples from each dataset, with their masks laid over them."""
    tiles = []
    for name in COMPETITIONS:
        prepared = open_prepared(f"{name}/{CONFIG}", data_dir)
        for index in choose_examples(prepared, None, _PICTURED):
            sample = read_sample(prepared, index, _SIDE)
            picture = sample.picture
            if sample.labels is not None:
                picture = pictures.overlay(picture, sample.labels)
            tiles.append(pictures.Tile(picture, sample.caption))
    title = f"Synthetic data: {', '.join(COMPETITIONS)}"
    return pictures.grid(tiles, columns=_PICTURED, side=_SIDE, title=title)
