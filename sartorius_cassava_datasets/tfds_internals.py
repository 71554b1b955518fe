"""Every use of TFDS beyond its documented interface, each with its reason.

Tested on TFDS 4.9.9 and 4.9.10.
"""

from __future__ import annotations

import json
import logging
import os
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import tensorflow_datasets as tfds
from etils import epath
from tensorflow_datasets.core import splits as splits_lib
from tensorflow_datasets.core.utils import file_utils

from sartorius_cassava_datasets.errors import UsageError
from sartorius_cassava_datasets.store.manifest import Manifest

_DOWNLOAD_AND_PREPARE = vars(tfds.core.DatasetBuilder)["download_and_prepare"]


class OfflineInfo(tfds.core.DatasetInfo):
    def initialize_from_bucket(self) -> None:
        """TFDS would ask Google's bucket about any dataset that is not prepared, and wait."""

    def read_from_directory(self, dataset_info_dir: Any) -> None:
        """Splits come from the manifest alone: one read cannot straddle the swap of a rebuild."""


class ConfigsByName(dict[str, Any]):
    """A builder's `builder_configs` that also holds the unlisted names.

    For a name that is not in there, `tfds.load` reads the files without asking the builder, which
    would pass over fold views and the checks for stale data.
    """

    def __init__(self, listed: Sequence[Any], make: Callable[[str], Any]) -> None:
        super().__init__({config.name: config for config in listed})
        self._make = make

    def __missing__(self, name: str) -> Any:
        try:
            return self._make(name)
        except UsageError:
            raise KeyError(name) from None

    def __contains__(self, name: object) -> bool:
        return isinstance(name, str) and self.get(name) is not None

    def get(self, name: str, default: Any = None) -> Any:
        try:
            return self[name]
        except KeyError:
            return default


def prefer_our_builders() -> None:
    """Makes `tfds.load("name/config:1.0.0")` ask our builder too, and leaves other datasets alone.

    Given a version, TFDS reads the files itself. It would then miss a changed `manual_dir`, and
    refuse `tfds.data_source`. Older versions still go that way, since no builder makes them.
    """
    load = sys.modules["tensorflow_datasets.core.load"]
    files_first = load._try_load_from_files_first

    def choose(cls: Any, **arguments: Any) -> bool:
        ours = isinstance(getattr(cls, "builder_configs", None), ConfigsByName)
        if ours and str(arguments.get("version")) in (str(cls.VERSION), *_wildcards(cls.VERSION)):
            return False
        return files_first(cls, **arguments)

    load._try_load_from_files_first = choose  # type: ignore[attr-defined]


def hide_tfds_own_deprecations() -> None:
    """TFDS uses its deprecated `dtype` to decode any Tensor feature, and blames the user."""
    logging.getLogger("absl").addFilter(
        lambda record: "`FeatureConnector.dtype` is deprecated" not in str(record.msg)
    )


def _wildcards(version: Any) -> tuple[str, ...]:
    return "*.*.*", f"{version.major}.*.*", f"{version.major}.{version.minor}.*"


def is_mocked() -> bool:
    """Whether `tfds.testing.mock_data` is on. It replaces methods that our builder overrides."""
    return vars(tfds.core.DatasetBuilder)["download_and_prepare"] is not _DOWNLOAD_AND_PREPARE


def find_data_dir(
    data_dir: str | None, name: str, config: str | None, version: str | None
) -> epath.Path:
    """The root that TFDS would use: the given one, or the registered one that has the dataset."""
    return epath.Path(file_utils.get_data_dir_and_dataset_dir(data_dir, name, config, version)[0])


def remember_arguments(builder: Any, arguments: Mapping[str, Any]) -> None:
    """TFDS pickles a builder as its arguments, but knows only its own three."""
    builder._original_state.update(arguments)


def point_at(builder: Any, root: epath.Path, folder: epath.Path) -> None:
    """Makes a builder read another folder than its config's, as fold views and trials do."""
    builder._data_dir_root, builder._data_dir = str(root), str(folder)


def manual_dir(root: epath.Path, download_dir: Any, config: Any) -> Any:
    """TFDS's `manual_dir`. Making a download manager to ask it would create folders."""
    # `DatasetBuilderTestCase` hands over its fake data by replacing this attribute.
    replaced = tfds.download.DownloadManager.manual_dir
    if isinstance(replaced, str | os.PathLike):
        return replaced
    return config.manual_dir or epath.Path(download_dir or root / "downloads") / "manual"


def download_config_of_load() -> Any:
    """The `DownloadConfig` of the `tfds.load` call that is asking `is_prepared`, if there is one.

    `tfds.load` shows it to a builder only if nothing is prepared, so a changed `manual_dir` or
    shard count would get stale data without a word.
    """
    caller = sys._getframe(2)
    if caller.f_code.co_name != "_download_and_prepare_builder":
        return None
    return (caller.f_locals.get("download_and_prepare_kwargs") or {}).get("download_config")


def split_dict(
    manifest: Manifest, folder: epath.Path, view: Mapping[str, Sequence[str]] | None = None
) -> Any:
    """TFDS's description of the stored splits, or of a view that joins them under other names."""
    stored = {
        name: tfds.core.SplitInfo(
            name=name,
            shard_lengths=[shard["records"] for shard in shards],
            num_bytes=sum(shard["bytes"] for shard in shards),
            filename_template=shard_template(manifest, folder, name),
        )
        for name, shards in manifest.splits.items()
    }
    if view is None:
        return tfds.core.SplitDict(stored.values())
    return tfds.core.SplitDict(
        stored[name] if [name] == parts else _JoinedSplit(name, [stored[part] for part in parts])
        for name, parts in view.items()
    )


class _JoinedSplit(splits_lib.MultiSplitInfo):
    """The one kind of split that can span the files of several."""

    def __repr__(self) -> str:
        return f"<SplitInfo num_examples={self.num_examples}, num_shards={self.num_shards}>"


def shard_template(manifest: Manifest, folder: epath.Path, split: str) -> Any:
    """TFDS's usual file names, with the data's fingerprint at the end.

    A reader that outlives a rebuild then stops at a missing file, instead of mixing two copies.
    """
    return tfds.core.ShardedFileTemplate(
        data_dir=folder,
        dataset_name=manifest.name,
        split=split,
        filetype_suffix="tfrecord",
        template="{DATASET}-{SPLIT}.{FILEFORMAT}-{SHARD_X_OF_Y}." + manifest.fingerprint[:8],
    )


def default_config_file(dataset_dir: epath.Path, config: str) -> tuple[epath.Path, bytes]:
    """The file from which plain TFDS learns a dataset's default config."""
    content = json.dumps({"default_config_name": config}).encode()
    return dataset_dir / ".config" / "metadata.json", content
