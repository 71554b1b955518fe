"""The folds of the prepared dataset that `like=` names."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Mapping, Sequence

from sartorius_cassava_datasets.errors import DataError, UsageError
from sartorius_cassava_datasets.io.paths import PathLike
from sartorius_cassava_datasets.store.configs import fold_of
from sartorius_cassava_datasets.store.dataset_folders import find_any_config
from sartorius_cassava_datasets.store.manifest import read_source_record
from sartorius_cassava_datasets.store.prepared import Prepared


@dataclasses.dataclass(frozen=True)
class EarlierFolds:
    """The fold of each image of a prepared dataset, for a build that is to keep them."""

    name: str
    """With its config and version, so that it names these folds for good."""
    num_folds: int
    by_id: Mapping[str, int]
    digests: Mapping[str, str]
    """Of each image's files, by its id."""
    excluded: Sequence[str]

    @classmethod
    def of(cls, prepared: Prepared) -> EarlierFolds:
        manifest = prepared.manifest
        record = read_source_record(prepared.path, manifest)
        by_id = {row.image_id: fold_of(row.split) for row in prepared.examples if row.group >= 0}
        digests = {image_id: record[f"train/{image_id}"][0] for image_id in by_id}
        num_folds = manifest.settings["num_folds"]
        return cls(manifest.full_name, num_folds, by_id, digests, manifest.excluded)

    @functools.cached_property
    def _ids_by_digest(self) -> dict[str, str]:
        return {digest: image_id for image_id, digest in self.digests.items()}

    def former_id(self, image_id: str, digest: str) -> str:
        """The id that an image had then. Its digest decides, since files get renumbered."""
        if self.digests.get(image_id) == digest:
            return image_id
        return self._ids_by_digest.get(digest, image_id)

    def fold(self, image_id: str, digest: str) -> int | None:
        return self.by_id.get(self.former_id(image_id, digest))


def read_earlier_folds(name: str, data_dir: PathLike | None) -> EarlierFolds:
    try:
        prepared = Prepared.open(find_any_config(name, data_dir))
    except DataError as error:
        raise DataError(f"The folds of {name} cannot be kept. {error}") from None
    if not prepared.manifest.has_folds:
        raise UsageError(f"like names {name}, which was imported and has no folds to keep.")
    return EarlierFolds.of(prepared)
