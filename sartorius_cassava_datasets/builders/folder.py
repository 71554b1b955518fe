"""A prepared folder as a TFDS builder, for a dataset whose class the program does not have."""

from __future__ import annotations

from typing import Any

from sartorius_cassava_datasets import tfds_internals
from sartorius_cassava_datasets.store.data_source import tfds_data_sources
from sartorius_cassava_datasets.store.prepared import Prepared


class FolderBuilder(tfds_internals.ReadOnlyBuilder, skip_registration=True):  # type: ignore[call-arg]
    """TFDS's own reader of folders, with fold views and random access."""

    def __init__(self, prepared: Prepared) -> None:
        super().__init__(prepared.path)
        self.prepared = prepared
        splits = tfds_internals.split_dict(prepared.manifest, prepared.path, prepared.view)
        self.info.set_splits(splits)

    def __reduce__(self) -> tuple[Any, ...]:
        return FolderBuilder, (self.prepared,)

    def as_data_source(
        self, split: Any = None, *, decoders: Any = None, deserialize_method: Any = None, **_: Any
    ) -> Any:
        return tfds_data_sources(self.prepared, split, decoders, deserialize_method)
