"""What every synthetic download needs: seeds, ids, classes, tables and threads."""

from __future__ import annotations

import csv
import dataclasses
import os
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Protocol, TypeVar

import numpy as np

from sartorius_cassava_datasets.errors import UsageError
from sartorius_cassava_datasets.parallel import ThreadRunner, default_workers

Result = TypeVar("Result")

_SMALLEST_SIDE = 16
# Drawing holds the interpreter lock part of the time, so more threads only cost memory.
_MOST_THREADS = 8


class Imitable(Protocol):
    """A competition, as far as a synthetic download needs it."""

    @property
    def slug(self) -> str: ...

    @property
    def write_synthetic(self) -> Callable[[SyntheticRequest], None] | None: ...


@dataclasses.dataclass(frozen=True)
class SyntheticRequest:
    """What a competition's `synthetic.write_download` is asked to write."""

    folder: Path
    count: int
    test_count: int
    seed: int
    size: tuple[int, int] | None

    def random(self) -> np.random.Generator:
        """The stream for choices about the download as a whole."""
        return np.random.default_rng([self.seed, 0])

    def for_each_image(
        self, count: int, write: Callable[[int, np.random.Generator], Result]
    ) -> list[Result]:
        """Calls `write(number, random)` on threads. Each image has a stream of its own."""

        def seeded(number: int) -> Result:
            return write(number, np.random.default_rng([self.seed, 1, number]))

        return list(ThreadRunner(min(default_workers(), _MOST_THREADS)).map(seeded, range(count)))

    def file(self, name: str) -> Path:
        """The path of a file of the download, whose folder now exists."""
        path = self.folder / name
        path.parent.mkdir(parents=True, exist_ok=True)
        return path

    def write_csv(self, name: str, header: str, rows: Iterable[Sequence[object]]) -> None:
        with self.file(name).open("w", encoding="utf-8", newline="") as file:
            csv.writer(file, lineterminator="\n").writerows([header.split(","), *rows])


def make_download(
    competition: Imitable,
    parent: str | os.PathLike[str],
    *,
    count: int,
    seed: int = 0,
    size: tuple[int, int] | None = None,
    test_count: int = 3,
) -> Path:
    """Writes a synthetic download into `parent`/<the competition's Kaggle name> and returns it.

    One seed gives the same files on any number of cores, for given versions of NumPy and Pillow.

    Args:
        competition: Whose layout and kind of image to imitate.
        parent: The folder that gets the download.
        count: How many labelled images to draw.
        seed: Decides ids, labels and pixels.
        size: (height, width) of the images; by default the real download's.
        test_count: How many test images to draw.
    """
    if count < 1 or test_count < 0 or seed < 0:
        raise UsageError("count must be at least 1, and test_count and seed at least 0.")
    if size is not None and min(size) < _SMALLEST_SIDE:
        raise UsageError(f"Synthetic images need {_SMALLEST_SIDE} pixels a side, not {size}.")
    if competition.write_synthetic is None:
        raise UsageError(f"{competition.slug} has no generator of synthetic data.")
    folder = Path(parent).expanduser() / competition.slug
    if folder.is_dir() and any(folder.iterdir()):
        # It may be the real download, which has the same name.
        raise UsageError(f"{folder} is not empty. Remove it, or choose another parent folder.")
    competition.write_synthetic(SyntheticRequest(folder, count, test_count, seed, size))
    return folder


def distinct_numbers(random: np.random.Generator, count: int, below: int) -> list[int]:
    """Draws numbers for ids, from 1 up. The range grows where `count` needs it."""
    return (random.choice(max(below - 1, count), count, replace=False) + 1).tolist()


def assign_classes(random: np.random.Generator, count: int, weights: Sequence[int]) -> list[int]:
    """Draws classes as unevenly as `weights`, after three of each so that none is missing."""
    even = np.arange(min(count, 3 * len(weights))) % len(weights)
    rest = random.choice(len(weights), count - len(even), p=np.divide(weights, sum(weights)))
    return random.permutation(np.append(even, rest)).tolist()
