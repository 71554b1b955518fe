"""Serves prepared shards as a TFDS builder does, with or without the dataset's class."""

from __future__ import annotations

from typing import Any

import tensorflow_datasets as tfds

from sartorius_cassava_datasets import tfds_internals
from sartorius_cassava_datasets.errors import UsageError
from sartorius_cassava_datasets.io.buckets import require_tensorflow_reads
from sartorius_cassava_datasets.store.prepared import Prepared
from sartorius_cassava_datasets.store.random_access import tfds_data_sources


class ServesShards:
    """Goes before a TFDS builder among the bases. The subclass has `prepared`."""

    def as_dataset(
        self: Any,
        split: tfds.typing.TreeDict[tfds.typing.SplitArg] | None = None,
        **options: object,
    ) -> Any:
        if not tfds_internals.is_mocked():
            self._require_prepared()
            require_tensorflow_reads(self.data_dir, ", or read them in place with scd.data_source")
            split = tfds_internals.shard_in_view(self.info.splits, split)
            tfds_internals.decode_jpegs_accurately(self.info.features)
        return super().as_dataset(split=split, **options)  # type: ignore[misc]

    def as_data_source(
        self: Any,
        split: tfds.typing.TreeDict[tfds.typing.SplitArg] | None = None,
        *,
        decoders: tfds.typing.TreeDict[tfds.decode.Decoder] | None = None,
        deserialize_method: tfds.decode.DeserializeMethod | None = None,
        **_: object,
    ) -> Any:
        """Random access, which TFDS itself refuses for TFRecord files."""
        if tfds_internals.is_mocked():
            options = {"decoders": decoders, "deserialize_method": deserialize_method}
            return super().as_data_source(split, **options)  # type: ignore[misc]
        return tfds_data_sources(self.prepared, split, decoders, deserialize_method)

    def _require_prepared(self) -> None:
        pass


def check_format(
    name: str, file_format: str | tfds.core.FileFormat | None, *, prepared: bool = False
) -> None:
    """Refuses any format but TFRecord.

    In `tfds.data_source`, ArrayRecord stands for random access, which the shards give too.
    That is accepted where TFDS asks unbidden, or where nothing is left to write.
    """
    requested = getattr(file_format, "value", file_format)
    if requested in (None, "tfrecord"):
        return
    unbidden = tfds_internals.data_source_chose_format()
    if requested != "array_record" or unbidden is None or not (unbidden or prepared):
        raise UsageError(
            f"{name} is stored as TFRecord only, not as {requested}. Leave out file_format: "
            "tfds.data_source gives random access to these shards too."
        )


class FolderBuilder(ServesShards, tfds_internals.ReadOnlyBuilder, skip_registration=True):  # type: ignore[call-arg]
    """TFDS's own reader of folders, with fold views and random access."""

    def __init__(self, prepared: Prepared) -> None:
        super().__init__(prepared.path)
        self.prepared = prepared
        tfds_internals.set_view(self.info, prepared.manifest, prepared.path, prepared.view)

    def __reduce__(self) -> tuple[object, ...]:
        return FolderBuilder, (self.prepared,)
