"""Random access to prepared shards, for PyTorch, Grain and plain Python."""

from __future__ import annotations

import functools
import operator
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np
import tensorflow_datasets as tfds

from sartorius_cassava_datasets.errors import UsageError
from sartorius_cassava_datasets.parallel import keep_image_buffers_mapped
from sartorius_cassava_datasets.store.prepared import Prepared
from sartorius_cassava_datasets.store.record_decoding import Decoder, make_decoder


class DataSource(Sequence[Any]):
    """One split's examples as dicts of NumPy values, in the order of their records."""

    def __init__(
        self,
        prepared: Prepared,
        split: str | tfds.core.ReadInstruction,
        *,
        keys: Collection[str] | None = None,
        encoded: Collection[str] = (),
        serialized: bool = False,
        left_out: Collection[int] = frozenset(),
    ) -> None:
        """Decodes `keys`, or all features, except that the images named in `encoded` stay bytes.

        With `serialized`, an item is the record itself. `left_out` has indexes to pass over.
        """
        self._prepared = prepared
        self._split = str(split)
        self._records = [
            record for record in prepared.records_of(split) if record[0] not in left_out
        ]
        self._left_out = len(left_out)
        self._encoded = tuple(encoded)
        self._decoded = [key for key in keys or prepared.features.keys() if key not in encoded]
        self._serialized = serialized

    @functools.cached_property
    def _decode(self) -> Decoder:
        keep_image_buffers_mapped()
        keys = [*self._decoded, *self._encoded]
        return make_decoder(self._prepared.features, keys, self._encoded)

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name != "_decode"}

    def __len__(self) -> int:
        return len(self._records)

    def __getitem__(self, position: int | slice) -> Any:
        if isinstance(position, slice):
            return [self[number] for number in range(len(self))[position]]
        return self._items([position])[0]

    def __getitems__(self, positions: Sequence[int]) -> list[Any]:
        """What PyTorch's `DataLoader` calls. Few of its ops take uint16, so that becomes int32."""
        return list(map(_widened, self._items(positions)))

    def _items(self, positions: Sequence[int]) -> list[Any]:
        records, count = [], len(self)
        for position in positions:
            if not -count <= operator.index(position) < count:
                raise IndexError(f"{position} is out of range: the split has {count} examples")
            records.append(self._prepared.record(*self._records[position]))
        return records if self._serialized else self._decode(records)

    def __repr__(self) -> str:
        # Grain compares this text to see whether a checkpoint belongs to the data.
        fingerprint = self._prepared.manifest.fingerprint
        text = f"{self._prepared.full_name!r}, split={self._split!r}, {fingerprint=}"
        if self._left_out:
            text += f", left_out={self._left_out}"
        return f"DataSource({text})"


def _widened(value: object) -> object:
    if isinstance(value, dict):
        return {key: _widened(part) for key, part in value.items()}
    if isinstance(value, np.ndarray | np.generic) and value.dtype == np.uint16:
        return value.astype(np.int32)
    return value


def tfds_data_sources(
    prepared: Prepared,
    split: tfds.typing.Tree,
    decoders: tfds.typing.TreeDict,
    deserialize: tfds.decode.DeserializeMethod | None,
) -> Any:
    """Serves `tfds.data_source`: its trees of splits, and the decoders that make sense here."""
    if split is None:
        split = {name: name for name in prepared.splits}
    if isinstance(split, dict):
        return {k: tfds_data_sources(prepared, v, decoders, deserialize) for k, v in split.items()}
    if isinstance(split, list | tuple):
        return type(split)(tfds_data_sources(prepared, s, decoders, deserialize) for s in split)
    keys = None
    if isinstance(decoders, tfds.decode.PartialDecoding):
        keys = list(decoders.extract_features(prepared.features).keys())
        decoders = decoders.decoders
    method = getattr(deserialize, "name", None)
    skips = [isinstance(d, tfds.decode.SkipDecoding) for d in (decoders or {}).values()]
    if not all(skips) or method == "DESERIALIZE_NO_DECODE":
        raise UsageError(
            "This data source takes PartialDecoding, SkipDecoding and RAW_BYTES. "
            "Apply any other decoder to its items."
        )
    return DataSource(
        prepared, split, keys=keys, encoded=list(decoders or ()), serialized=method == "RAW_BYTES"
    )
