"""The folds of the prepared dataset that `like=` names."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping

from sartorius_cassava_datasets.errors import DataError, UsageError
from sartorius_cassava_datasets.formats.paths import PathLike
from sartorius_cassava_datasets.store.configs import fold_of
from sartorius_cassava_datasets.store.layout import find_any_config
from sartorius_cassava_datasets.store.manifest import read_source_record
from sartorius_cassava_datasets.store.prepared import Prepared


@dataclasses.dataclass(frozen=True)
class EarlierFolds:
    name: str
    """With its config and version, so that it names these folds for good."""
    num_folds: int
    by_id: Mapping[str, int]
    by_digest: Mapping[str, int]
    """For an image that has only been renamed."""

    def fold(self, image_id: str, digest: str) -> int | None:
        return self.by_id.get(image_id, self.by_digest.get(digest))


def read_earlier_folds(name: str, data_dir: PathLike | None) -> EarlierFolds:
    try:
        prepared = Prepared.open(find_any_config(name, data_dir))
    except DataError as error:
        raise DataError(f"The folds of {name} cannot be kept. {error}") from None
    if not prepared.manifest.has_folds:
        raise UsageError(f"like names {name}, which was imported and has no folds to keep.")
    record = read_source_record(prepared.path, prepared.manifest)
    by_id = {row.image_id: fold_of(row.split) for row in prepared.examples if row.group >= 0}
    by_digest = {record[f"train/{image_id}"][0]: fold for image_id, fold in by_id.items()}
    manifest = prepared.manifest
    return EarlierFolds(manifest.full_name, manifest.settings["num_folds"], by_id, by_digest)
