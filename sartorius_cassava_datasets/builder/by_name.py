"""Builds and opens datasets by name."""

from __future__ import annotations

import collections
import dataclasses
from collections.abc import Callable, Sequence
from typing import Any

import tensorflow_datasets as tfds

from sartorius_cassava_datasets import tfds_internals
from sartorius_cassava_datasets.builder.folder_builder import FolderBuilder, check_format
from sartorius_cassava_datasets.builder.image_builder import ImageBuilder
from sartorius_cassava_datasets.builder.settings import Settings
from sartorius_cassava_datasets.errors import DataError, UsageError
from sartorius_cassava_datasets.io.paths import PathLike
from sartorius_cassava_datasets.store.configs import Config
from sartorius_cassava_datasets.store.dataset_folders import DatasetName, data_root, find_prepared
from sartorius_cassava_datasets.store.manifest import Manifest, read_manifest
from sartorius_cassava_datasets.store.prepared import Prepared, check_shards_present, open_prepared
from sartorius_cassava_datasets.store.transaction import Transaction

FINDERS: list[Callable[[str, PathLike | None, str | None], type[ImageBuilder] | None]] = []
"""They make the class of a dataset that no module defines, from what is in its `data_dir`."""


@dataclasses.dataclass(frozen=True)
class BuildResult:
    """What `build` tells of one prepared folder."""

    path: str
    built: bool
    """False if it was prepared already."""
    manifest: Manifest


def build(
    *names: str,
    source: PathLike | None = None,
    data_dir: PathLike | None = None,
    overwrite: bool = False,
    workers: int | None = None,
    beam_options: Sequence[str] | None = None,
    allow_edits: bool = False,
    **settings: Any,
) -> list[BuildResult]:
    """Builds configs, decoding each image once for all of a dataset's resolutions.

    Args:
        *names: Such as "cassava_leaf_disease/224px". A fold view builds its resolution.
        source: The download, or a folder that holds the downloads.
        data_dir: Where prepared datasets live; TFDS's default if None.
        overwrite: Rebuild what is prepared; if the result differs, the other resolutions too.
        workers: Threads; one for each core if None.
        beam_options: Beam's flags, to build on Beam.
        allow_edits: Accept prepared data though the builder's code has changed since.
        **settings: `num_folds`, `seed`, `folds`, `exclude`, `skip_bad`, `num_shards`, `like` and
            `allow_leaks`. Those that are not given follow what is prepared.
    """
    if not names:
        raise UsageError("Name what to build. `scd list` shows the datasets.")
    given = Settings(**settings)
    wanted = [DatasetName.parse(name) for name in names]
    if len({name.name for name in wanted}) > 1 and (given.folds or given.exclude or given.like):
        raise UsageError(
            "--folds, --exclude and --like name one dataset's images. Build each on its own."
        )
    options = {"source": source, "overwrite": overwrite, "workers": workers, **vars(given)}
    beam = None if beam_options is None else list(beam_options)
    folders, groups = [], collections.defaultdict(list)
    for name in wanted:
        builder = make_builder(name, data_dir, allow_edits=allow_edits, **options)
        folders.append(builder.data_path)
        if str(builder.version) == str(builder.VERSION):
            groups[builder.name, builder.data_dir_root].append(builder)
        else:
            builder.is_prepared()  # A pinned older version can only be checked.
    # Everything is checked before anything is built. Locks are taken in one order by everybody.
    work = []
    for _, builders in sorted(groups.items()):
        preparation = builders[0].preparation(tfds.download.DownloadConfig(beam_options=beam))
        preparation = dataclasses.replace(preparation, source_may_be_gone=False)
        configs = [Config.parse(builder.builder_config.name) for builder in builders]
        work.append((preparation, preparation.missing(configs)))
    built = []
    with Transaction() as transaction:
        for preparation, missing in work:
            built += [
                preparation.folder(config) for config in preparation.build(missing, transaction)
            ]
    return [
        BuildResult(str(folder), folder in built, manifest)
        for folder in dict.fromkeys([*folders, *built])
        if (manifest := read_manifest(folder))
    ]


def builder_class(
    name: str, data_dir: PathLike | None, version: str | None = None
) -> type[ImageBuilder] | None:
    """The class that builds a dataset; None if it is unknown, or can only be read."""
    if imported := tfds_internals.our_builders().get(name):
        return imported
    for find in FINDERS:
        if made := find(name, data_dir, version):
            return made
    return None


def make_builder(name: DatasetName, data_dir: PathLike | None, **options: Any) -> ImageBuilder:
    """A dataset's builder. Raises an error that says why, if it has none."""
    if dataset_class := builder_class(name.name, data_dir, name.version):
        return dataset_class(
            config=name.config_name, version=name.version, data_dir=data_dir, **options
        )
    if (data_root(data_dir, name.name) / name.name).is_dir():
        raise UsageError(
            f"{name.name} can be read, but not built, without its class. Import the module that "
            "defines it, or give that to `scd build` as --imports."
        )
    raise name.unknown(data_dir)


def open_dataset(name: str, data_dir: PathLike | None = None) -> Prepared:
    """Like `tfds.load`, this builds first if it must and can, and refuses stale data."""
    parsed = DatasetName.parse(name)
    dataset_class = builder_class(parsed.name, data_dir, parsed.version)
    if dataset_class is None or not parsed.matches_version(str(dataset_class.VERSION)):
        prepared = open_prepared(name, data_dir)
        check_shards_present(prepared.path, prepared.manifest)
        return prepared
    builder = make_builder(parsed, data_dir)
    if not builder.is_prepared():
        builder.download_and_prepare()
    return builder.prepared


def find_builder(name: str, arguments: dict[str, Any]) -> tfds.core.DatasetBuilder | None:
    """What `tfds.builder` gives for one of our datasets, with or without its class; else None."""
    data_dir = arguments.get("data_dir")
    if dataset_class := builder_class(name, data_dir, arguments.get("version")):
        return dataset_class(**arguments)
    if arguments.keys() - {"config", "version", "data_dir", "file_format"}:
        return None
    config, version = arguments.get("config"), arguments.get("version")
    full_name = f"{name}/{config}" if config else name
    if version:
        full_name += f":{version}"
    try:
        find_prepared(full_name, data_dir)
    except (DataError, UsageError):
        return None
    check_format(name, arguments.get("file_format"), prepared=True)
    return FolderBuilder(open_dataset(full_name, data_dir))


tfds_internals.ask_first(find_builder)
tfds_internals.always_show_download_config(ImageBuilder)
