"""Every use of TFDS beyond its documented interface, each with its reason.

Tested on TFDS 4.9.9 and 4.9.10.
"""

from __future__ import annotations

import contextvars
import functools
import inspect
import os
import re
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Protocol, TypeVar

import numpy as np
import tensorflow_datasets as tfds
from etils import epath
from tensorflow_datasets.core import dataset_info, read_only_builder, registered
from tensorflow_datasets.core import splits as splits_lib
from tensorflow_datasets.core.features import image_feature
from tensorflow_datasets.core.utils import file_utils

from sartorius_cassava_datasets.errors import UsageError

if TYPE_CHECKING:
    import tensorflow as tf

SplitName = TypeVar("SplitName")

ReadOnlyBuilder: Any = read_only_builder.ReadOnlyBuilder
_load: Any = sys.modules["tensorflow_datasets.core.load"]
_tfds_chose_format = contextvars.ContextVar[bool | None]("tfds_chose_format", default=None)
_DOWNLOAD_AND_PREPARE = vars(tfds.core.DatasetBuilder)["download_and_prepare"]


class _StoredDataset(Protocol):
    """What this module needs of a manifest, whose class lies in a layer above it."""

    @property
    def name(self) -> str: ...

    @property
    def fingerprint(self) -> str: ...

    @property
    def splits(self) -> Mapping[str, Sequence[Mapping[str, Any]]]: ...


class OfflineInfo(tfds.core.DatasetInfo):
    """A `DatasetInfo` that reads nothing by itself."""

    def initialize_from_bucket(self) -> None:
        """Does nothing. TFDS would ask Google's bucket about an unprepared dataset, and wait."""

    def read_from_directory(self, dataset_info_dir: epath.PathLike) -> None:
        """Does nothing.

        Splits come from the manifest alone: one read cannot straddle the swap of a rebuild.
        """


class ConfigsByName(dict[str, tfds.core.BuilderConfig]):
    """A builder's `builder_configs` that also holds the unlisted names.

    For a name that is not in there, `tfds.load` reads the files without asking the builder, which
    would pass over fold views and the checks for stale data.
    """

    def __init__(
        self,
        listed: Sequence[tfds.core.BuilderConfig],
        make: Callable[[str], tfds.core.BuilderConfig],
    ) -> None:
        super().__init__({config.name: config for config in listed})
        self._make = make

    def __missing__(self, name: str) -> tfds.core.BuilderConfig:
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


def our_builders() -> dict[str, Any]:
    """The classes that the program has defined. `tfds.builder_cls` would also search the web."""
    return {
        name: builder_class
        for name, builder_class in registered._DATASET_REGISTRY.items()
        if isinstance(vars(builder_class).get("builder_configs"), ConfigsByName)
    }


def has_builder(name: str) -> bool:
    """Whether TFDS has a dataset of this name. Listing its community's would search the web."""
    return name in tfds.list_builders(with_community_datasets=False)


def ask_first(find: Callable[[str, dict[str, Any]], tfds.core.DatasetBuilder | None]) -> None:
    """Has `tfds.builder` and `tfds.load` ask `find(name, arguments)`, which gives None for others.

    Given a version, or a name without a class, TFDS reads the files itself. It would then know no
    fold view, miss a changed `manual_dir`, and refuse `tfds.data_source`.
    """
    original = _load.builder

    @functools.wraps(original)
    def builder(
        name: str, *, try_gcs: bool = False, **arguments: object
    ) -> tfds.core.DatasetBuilder:
        parsed, merged = tfds.core.naming.parse_builder_name_kwargs(name, **arguments)
        ours = None if parsed.namespace else find(parsed.name, merged)
        return ours or original(name, try_gcs=try_gcs, **arguments)

    _load.builder = tfds.builder = builder
    _watch_data_source()


def split_generators(
    builder: tfds.core.GeneratorBasedBuilder, dl_manager: tfds.download.DownloadManager
) -> dict[str, Any]:
    """Calls `_split_generators`. Many builders still return the older list of `SplitGenerator`."""
    if "pipeline" in inspect.signature(builder._split_generators).parameters:
        raise UsageError(
            f"{builder.name} generates its examples in a Beam pipeline. Yield their paths from a "
            "plain generator instead; Beam's options then move the work on the images to Beam."
        )
    splits = builder._split_generators(dl_manager)
    if isinstance(splits, dict):
        return splits
    return {split.name: builder._generate_examples(**(split.gen_kwargs or {})) for split in splits}


def download_manager(
    builder: tfds.core.DatasetBuilder,
    download_dir: epath.PathLike | None,
    config: tfds.download.DownloadConfig,
) -> tfds.download.DownloadManager:
    """The one that TFDS's own `download_and_prepare` would make, with the builder's checksums."""
    return builder._make_download_manager(download_dir=download_dir, download_config=config)


def load_late_metadata(info: tfds.core.DatasetInfo, folder: epath.Path) -> None:
    """Restores what generators may set on `info`, as `read_from_directory` would."""
    for name, feature in info.features.items():
        if isinstance(feature, tfds.features.ClassLabel) and not feature.num_classes:
            feature.load_metadata(folder, name.replace("/", "."))
    if info.metadata is not None:
        info.metadata.load_metadata(folder)


class _AccurateJpegs(image_feature._ImageEncoder):
    """TFDS's image codec, with the accurate transform for JPEGs."""

    def decode_image(self, img: tf.Tensor) -> tf.Tensor:
        import tensorflow as tf

        channels = self.shape[-1] or 0
        pixels = tf.cond(
            tf.io.is_jpeg(img),
            lambda: tf.io.decode_jpeg(img, channels, dct_method="INTEGER_ACCURATE"),
            lambda: tf.io.decode_image(img, channels, expand_animations=False),
        )
        pixels.set_shape(self.shape)
        return pixels


def decode_jpegs_accurately(features: tfds.features.FeaturesDict) -> None:
    """Has the image features decode JPEGs with the accurate transform.

    TFDS decodes with TensorFlow's quick transform, which is off by up to 255 on hard edges.

    A feature class of our own would be named in features.json, which plain TFDS could then not
    read. A `decoders` argument would not reach the user's own decoders, which call the feature.
    """
    for feature in features.values():
        if not isinstance(feature, tfds.features.Image) or feature.encoding_format == "png":
            continue
        if feature.np_dtype == np.uint8 and len(feature.shape) == 3:
            feature._image_encoder = _AccurateJpegs(
                feature.shape, feature.np_dtype, feature.encoding_format
            )


def is_mocked() -> bool:
    """Whether `tfds.testing.mock_data` is on. It replaces methods that our builder overrides."""
    return vars(tfds.core.DatasetBuilder)["download_and_prepare"] is not _DOWNLOAD_AND_PREPARE


def data_dirs() -> list[epath.Path]:
    """TFDS's default `data_dir`, then those given to `tfds.core.add_data_dir`."""
    default = epath.Path(tfds.core.constants.DATA_DIR).expanduser()
    return [default, *(path for path in file_utils.list_data_dirs() if path != default)]


def remember_arguments(builder: tfds.core.DatasetBuilder, arguments: Mapping[str, object]) -> None:
    """Has TFDS pickle these arguments with the builder. It knows only its own three."""
    builder._original_state.update(arguments)


def point_at(
    builder: tfds.core.DatasetBuilder, root: epath.Path, folder: epath.Path, version: str
) -> None:
    """Makes a builder read another folder than its own: for a view, a trial or an old version."""
    builder._version = tfds.core.Version(version)
    builder._data_dir_root, builder._data_dir = str(root), str(folder)


def manual_dir(root: epath.Path, download_dir: epath.PathLike | None) -> epath.PathLike:
    """TFDS's default `manual_dir`. Making a download manager to ask it would create folders."""
    # `DatasetBuilderTestCase` hands over its fake data by replacing this attribute.
    replaced = tfds.download.DownloadManager.manual_dir
    if isinstance(replaced, str | os.PathLike):
        return replaced
    return epath.Path(download_dir or root / "downloads") / "manual"


def always_show_download_config(builder_class: type[tfds.core.DatasetBuilder]) -> None:
    """Has `tfds.load` hand its `DownloadConfig` to these builders even where they are prepared.

    Otherwise a changed `manual_dir` or shard count would get stale data without a word.
    """
    original = _load._download_and_prepare_builder

    @functools.wraps(original)
    def prepare(
        builder: tfds.core.DatasetBuilder, download: bool, arguments: Mapping[str, object] | None
    ) -> None:
        has_config = bool(arguments and arguments.get("download_config"))
        if download and has_config and isinstance(builder, builder_class):
            builder.download_and_prepare(**arguments or {})
        else:
            original(builder, download, arguments)

    _load._download_and_prepare_builder = prepare


class _DataSourceArguments(dict[str, object]):
    """The `builder_kwargs` of a `tfds.data_source` call."""

    tfds_chose_format = False


def _watch_data_source() -> None:
    """Notes, for `data_source_chose_format`, who chose the `file_format`.

    `tfds.data_source` asks for ArrayRecord files unbidden. A builder cannot tell by itself.
    """
    set_format, fetch = _load._set_file_format_for_data_source, _load._fetch_builder

    def marked_arguments(
        data_dir: epath.PathLike | None, builder_kwargs: dict[str, object] | None
    ) -> _DataSourceArguments:
        arguments = _DataSourceArguments(set_format(data_dir, builder_kwargs))
        arguments.tfds_chose_format = not builder_kwargs
        return arguments

    def fetch_builder(
        name: str,
        data_dir: epath.PathLike | None,
        builder_kwargs: dict[str, object] | None,
        *more: object,
        **options: object,
    ) -> tfds.core.DatasetBuilder:
        token = _tfds_chose_format.set(getattr(builder_kwargs, "tfds_chose_format", None))
        try:
            return fetch(name, data_dir, builder_kwargs, *more, **options)
        finally:
            _tfds_chose_format.reset(token)

    _load._set_file_format_for_data_source, _load._fetch_builder = marked_arguments, fetch_builder


def data_source_chose_format() -> bool | None:
    """Whether `tfds.data_source` put in the `file_format` itself. None outside such a call."""
    return _tfds_chose_format.get()


def split_dict(
    manifest: _StoredDataset, folder: epath.Path, view: Mapping[str, Sequence[str]] | None = None
) -> tfds.core.SplitDict:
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


def supervised_keys(folder: epath.Path) -> dataset_info.SupervisedKeysType | None:
    """Those of a prepared dataset. A builder's `info` has them, but TFDS never frees either."""
    info = dataset_info.read_proto_from_builder_dir(folder)
    if not info.HasField("supervised_keys"):
        return None
    return dataset_info._supervised_keys_from_proto(info.supervised_keys)


def set_view(
    info: tfds.core.DatasetInfo,
    manifest: _StoredDataset,
    folder: epath.Path,
    view: Mapping[str, Sequence[str]],
) -> None:
    """Gives `info` a view's splits. In its proto and JSON, TFDS would list their stored parts."""
    info.set_splits(split_dict(manifest, folder, view))
    del info.as_proto.splits[:]
    info.as_proto.splits.extend(split.to_proto() for split in info.splits.values())


def shard_in_view(splits: tfds.core.SplitDict, split: SplitName) -> SplitName | str:
    """Turns a stored split's shard, such as `fold1[0shard]`, into the view's name for it.

    `tfds.beam.ReadFromTFDS` asks for each shard by the stored split in its file's name.
    """
    match = re.fullmatch(r"([\w-]+)\[(\d+)shard\]", split) if isinstance(split, str) else None
    if match and match[1] not in splits:
        for name, joined in splits.items():
            first = 0
            for part in getattr(joined, "split_infos", ()):
                if part.name == match[1] and int(match[2]) < part.num_shards:
                    return f"{name}[{first + int(match[2])}shard]"
                first += part.num_shards
    return split


class _JoinedSplit(splits_lib.MultiSplitInfo):
    """The one kind of split that can span the files of several."""

    def __repr__(self) -> str:
        return f"<SplitInfo num_examples={self.num_examples}, num_shards={self.num_shards}>"

    def to_proto(self) -> tfds.core.proto.dataset_info_pb2.SplitInfo:
        return tfds.core.SplitInfo(self.name, self.shard_lengths, self.num_bytes).to_proto()


def shard_template(
    manifest: _StoredDataset, folder: epath.Path, split: str
) -> tfds.core.ShardedFileTemplate:
    """The names of a split's shards: as the manifest lists them, or as a new split gets them.

    New names are TFDS's usual ones, with the data's fingerprint after the dataset's name. A reader
    that outlives a rebuild then stops at a missing file, instead of mixing two copies.
    """
    after_name, ending = f"_{manifest.fingerprint[:8]}", ""
    if shards := manifest.splits.get(split):
        pattern = (
            rf"{re.escape(manifest.name)}(\w*)-{re.escape(split)}\.tfrecord-\d+-of-\d+([.\w]*)"
        )
        if match := re.fullmatch(pattern, shards[0]["file"]):
            after_name, ending = match.groups()
    return tfds.core.ShardedFileTemplate(
        data_dir=folder,
        dataset_name=manifest.name,
        split=split,
        filetype_suffix="tfrecord",
        template="{DATASET}" + after_name + "-{SPLIT}.{FILEFORMAT}-{SHARD_X_OF_Y}" + ending,
    )
