"""The folds from which inputs' codes and channels' statistics are learnt."""

from __future__ import annotations

import contextlib

from sartorius_cassava_datasets.builder.by_name import open_dataset
from sartorius_cassava_datasets.errors import DataError, SourceNotFound, UsageError
from sartorius_cassava_datasets.io.paths import PathLike
from sartorius_cassava_datasets.store.configs import fold_of
from sartorius_cassava_datasets.store.prepared import Prepared, open_prepared


def training_folds(prepared: Prepared) -> set[str]:
    """Those of the config's `train`; or all of them, if it names no fold."""
    splits = prepared.view.get("train", prepared.manifest.splits)
    return {split for split in splits if fold_of(split) >= 0}


def trained_on(name: str, data_dir: PathLike | None, need: str, remedy: str = "") -> Prepared:
    """The dataset as it lies there: its source may have other test images by now.

    `need` and `remedy` are for the message, should it not be prepared.
    """
    with contextlib.suppress(DataError, UsageError):
        return open_prepared(name, data_dir)
    try:
        return open_dataset(name, data_dir)
    except SourceNotFound:
        raise DataError(
            f"{need} the training folds, and {name} is not prepared. Build it, or give the "
            f"data_dir that it was trained from. {remedy}".rstrip()
        ) from None
