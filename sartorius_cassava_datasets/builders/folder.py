"""A prepared folder as a TFDS builder, for a dataset whose class the program does not have."""

from __future__ import annotations

from typing import Any

from sartorius_cassava_datasets import tfds_internals
from sartorius_cassava_datasets.builders.reading import ServesShards
from sartorius_cassava_datasets.store.prepared import Prepared


class FolderBuilder(ServesShards, tfds_internals.ReadOnlyBuilder, skip_registration=True):  # type: ignore[call-arg]
    """TFDS's own reader of folders, with fold views and random access."""

    def __init__(self, prepared: Prepared) -> None:
        super().__init__(prepared.path)
        self.prepared = prepared
        tfds_internals.set_view(self.info, prepared.manifest, prepared.path, prepared.view)

    def __reduce__(self) -> tuple[Any, ...]:
        return FolderBuilder, (self.prepared,)
