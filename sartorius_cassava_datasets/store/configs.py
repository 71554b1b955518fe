"""Config names: `<resolution>[_raw][_fold<k>]`."""

from __future__ import annotations

import dataclasses
import re

from sartorius_cassava_datasets.errors import UsageError

MAX_SIZE = 8192
TRAIN, HOLDOUT, TEST, UNLABELED = "train", "holdout", "test", "unlabeled"

_NAME = re.compile(r"(?:original|([1-9][0-9]*)px)(_raw)?(?:_fold(0|[1-9][0-9]*))?")


@dataclasses.dataclass(frozen=True)
class Config:
    size: int | None
    """The side of the stored square, or None for the original size."""
    raw: bool = False
    fold: int | None = None

    @classmethod
    def parse(cls, name: str) -> Config:
        match = _NAME.fullmatch(name)
        if not match:
            raise UsageError(
                f"{name!r} is not a valid config. A config is 'original' or '<N>px', then "
                f"optionally '_raw',"
                " then optionally '_fold<k>', as in '256px_fold0'."
            )
        size, raw, fold = match.groups()
        if size and int(size) > MAX_SIZE:
            raise UsageError(f"{name!r} is too large: the limit is {MAX_SIZE}px.")
        return cls(int(size) if size else None, bool(raw), int(fold) if fold else None)

    @property
    def stored(self) -> str:
        """The name of the config whose shards this one reads."""
        return ("original" if self.size is None else f"{self.size}px") + "_raw" * self.raw

    @property
    def name(self) -> str:
        return self.stored if self.fold is None else f"{self.stored}_fold{self.fold}"

    @property
    def description(self) -> str:
        size = "their original size" if self.size is None else f"{self.size} x {self.size}"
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
        if self.fold is not None and self.fold >= num_folds:
            raise UsageError(
                f"{self.name!r} names fold {self.fold}, but the folds are 0 to {num_folds - 1}."
            )


def fold_of(split: str) -> int:
    """3 for "fold3"; -1 for a split outside the folds."""
    return int(split[4:]) if re.fullmatch(r"fold[0-9]+", split) else -1
