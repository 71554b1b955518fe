"""Config names: `<resolution>[_tile<N>][_raw][_fold<k>]`."""

from __future__ import annotations

import dataclasses
import re
from decimal import Decimal

from sartorius_cassava_datasets.errors import UsageError
from sartorius_cassava_datasets.geometry.placement import Resolution, Size

MAX_SIZE = 8192
TRAIN, HOLDOUT, TEST, UNLABELED = "train", "holdout", "test", "unlabeled"

_NAME = re.compile(
    r"(?:original|(?:(?P<height>{0})x)?(?P<width>{0})px|max(?P<longest>{0})px"
    r"|(?P<micrometres>(?=[0.]*[1-9])[0-9]{{1,6}}(?:\.[0-9]{{1,6}})?)um)"
    r"(?:_tile(?P<tile>{0}))?(?P<raw>_raw)?(?:_fold(?P<fold>0|{0}))?".format("[1-9][0-9]{0,17}")
)


@dataclasses.dataclass(frozen=True)
class Config:
    """What a config's name says: how images are scaled and stored, and which fold validates."""

    resolution: Resolution = dataclasses.field(default_factory=Resolution)
    raw: bool = False
    fold: int | None = None
    tile: int | None = None
    """The side of a record, where each holds a square part of its scaled image."""

    @classmethod
    def parse(cls, name: str) -> Config:
        """Reads a name such as `256px_fold0`, or raises UsageError."""
        match = _NAME.fullmatch(name)
        if not match:
            raise UsageError(
                f"{name!r} is not a valid config. A config is 'original', '<N>px', '<H>x<W>px', "
                "'max<N>px' or '<S>um'; then optionally '_tile<N>', '_raw' and '_fold<k>', in this "
                "order, as in '256px_fold0'."
            )
        height, width, longest, tile, fold = (
            None if match[part] is None else int(match[part])
            for part in ("height", "width", "longest", "tile", "fold")
        )
        if max(side or 0 for side in (height, width, longest, tile)) > MAX_SIZE:
            raise UsageError(f"{name!r} is too large: the limit is {MAX_SIZE}px.")
        size = (height or width, width) if width else None
        micrometres = Decimal(match["micrometres"]) if match["micrometres"] else None
        return cls(Resolution(size, longest, micrometres), bool(match["raw"]), fold, tile)

    @property
    def fixed_size(self) -> Size | None:
        """The (height, width) of every record, where the name alone tells it."""
        return (self.tile, self.tile) if self.tile else self.resolution.size

    @property
    def size(self) -> int | None:
        """The side of a whole square image; None for any other geometry."""
        size = self.resolution.size
        return size[0] if size and size[0] == size[1] and not self.tile else None

    @property
    def is_scaled(self) -> bool:
        return self.resolution != Resolution()

    @property
    def stored(self) -> str:
        """The name of the config whose shards this one reads."""
        tiles = f"_tile{self.tile}" if self.tile else ""
        raw = "_raw" if self.raw else ""
        return self.resolution.name + tiles + raw

    @property
    def name(self) -> str:
        return self.stored if self.fold is None else f"{self.stored}_fold{self.fold}"

    @property
    def description(self) -> str:
        size = self.resolution.description
        if self.tile:
            size += f", in tiles of {self.tile}"
        storage = ", uncompressed" if self.raw else ""
        splits = "a split for each fold" if self.fold is None else f"fold {self.fold} validates"
        return f"Images at {size}{storage}; {splits}."

    def without_fold(self) -> Config:
        return dataclasses.replace(self, fold=None)

    def view(self, stored_splits: list[str]) -> dict[str, list[str]]:
        """Says which stored splits make up each of this config's splits."""
        folds = [split for split in stored_splits if fold_of(split) >= 0]
        if self.fold is None:
            return {split: [split] for split in stored_splits}
        self.check_fold(len(folds))
        validation = f"fold{self.fold}"
        return {
            "train": [split for split in folds if split != validation],
            "validation": [validation],
            **{split: [split] for split in stored_splits if split not in folds},
        }

    def check_fold(self, num_folds: int) -> None:
        """Refuses a fold that a dataset of `num_folds` does not have."""
        if self.fold is not None and self.fold >= num_folds:
            raise UsageError(
                f"{self.name!r} names fold {self.fold}, but the folds are 0 to {num_folds - 1}."
            )


def fold_of(split: str) -> int:
    """A split's fold: 3 for "fold3", and -1 for a split outside the folds."""
    return int(split[4:]) if re.fullmatch(r"fold[0-9]+", split) else -1
