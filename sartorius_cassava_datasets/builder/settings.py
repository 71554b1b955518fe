"""The user's choices for a build."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Iterable, Sequence

from sartorius_cassava_datasets.checks import whole_number
from sartorius_cassava_datasets.errors import UsageError
from sartorius_cassava_datasets.io.paths import PathLike

DEFAULT_FOLDS = 5
DEFAULT_SEED = 0


@dataclasses.dataclass(frozen=True)
class Settings:
    """The options of a build. None means "not given": what is prepared holds, or the default."""

    num_folds: int | None = None
    seed: int | None = None
    folds: PathLike | None = None
    exclude: PathLike | Sequence[PathLike] | None = None
    skip_bad: bool | None = None
    num_shards: int | None = None
    like: str | None = None
    """A prepared dataset whose folds are kept."""
    allow_leaks: bool | None = None
    """Keep given folds, or a holdout, though they part images that belong together."""

    def __post_init__(self) -> None:
        for name, least in (("num_folds", 2), ("seed", 0), ("num_shards", 1)):
            if (value := getattr(self, name)) is not None:
                object.__setattr__(self, name, whole_number(name, value, least))
        if not isinstance(self.folds, str | os.PathLike | None):
            raise UsageError("folds must be a table's path. Save a DataFrame with to_csv first.")
        if self.like is not None and self.folds is not None:
            raise UsageError("like and folds are two ways to choose the folds. Give one.")
        if self.exclude is not None:
            object.__setattr__(self, "exclude", self.exclude_entries)

    @property
    def exclude_entries(self) -> tuple[str, ...]:
        """The ids and files that `exclude` names, whether it is one or several."""
        if self.exclude is None:
            return ()
        if isinstance(self.exclude, str) or not isinstance(self.exclude, Iterable):
            return (str(self.exclude),)
        return tuple(map(str, self.exclude))
