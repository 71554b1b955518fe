"""The base of `ImageBuilder` that takes TFDS's calls: which folder is read, and when to build."""

from __future__ import annotations

import abc
import dataclasses
import functools
from collections.abc import Sequence
from typing import ClassVar

import tensorflow_datasets as tfds
from etils import epath

from sartorius_cassava_datasets import tfds_internals
from sartorius_cassava_datasets.builder.beam_runner import BeamRunner
from sartorius_cassava_datasets.builder.definition import Definition, define
from sartorius_cassava_datasets.builder.folder_builder import (
    FolderBuilder,
    ServesShards,
    check_format,
)
from sartorius_cassava_datasets.builder.freshness import refuse_stale, setting_differences
from sartorius_cassava_datasets.builder.listing import Listing
from sartorius_cassava_datasets.builder.preparation import Preparation
from sartorius_cassava_datasets.builder.settings import Settings
from sartorius_cassava_datasets.builder.stored_features import stored_features
from sartorius_cassava_datasets.checks import whole_number
from sartorius_cassava_datasets.errors import DataError, UsageError
from sartorius_cassava_datasets.io.paths import PathLike
from sartorius_cassava_datasets.parallel import Runner, ThreadRunner
from sartorius_cassava_datasets.store import dataset_folders
from sartorius_cassava_datasets.store.configs import Config
from sartorius_cassava_datasets.store.manifest import read_manifest
from sartorius_cassava_datasets.store.prepared import Prepared, check_shards_present, warn_of_trial
from sartorius_cassava_datasets.store.transaction import Transaction


class PreparingBuilder(ServesShards, tfds.core.GeneratorBasedBuilder, skip_registration=True):  # type: ignore[call-arg]
    """Decides which folder is read, and when one is built. `Preparation` does the building.

    Making one opens what is prepared, unchecked. `is_prepared` checks it against the source and
    the settings, and `download_and_prepare` builds what is missing.
    """

    RESOLUTIONS: ClassVar[tuple[str, ...]]

    def __init__(
        self,
        *,
        source: PathLike | None = None,
        num_folds: int | None = None,
        seed: int | None = None,
        folds: PathLike | None = None,
        exclude: PathLike | Sequence[PathLike] | None = None,
        skip_bad: bool | None = None,
        num_shards: int | None = None,
        like: str | None = None,
        allow_leaks: bool | None = None,
        allow_edits: bool = False,
        workers: int | None = None,
        overwrite: bool = False,
        data_dir: PathLike | None = None,
        config: str | tfds.core.BuilderConfig | None = None,
        version: str | tfds.core.Version | None = None,
        file_format: str | tfds.core.FileFormat | None = None,
    ) -> None:
        """Takes TFDS's own arguments and those of `scd build`, which docs/building.md explains."""
        config_name = str(getattr(config, "name", config) or self.RESOLUTIONS[0])
        name, _, pinned = config_name.partition(":")
        pinned = "" if version == "experimental_latest" else str(version or pinned)
        self._wanted = dataset_folders.DatasetName(self.name, name, pinned or None)
        self._stored_config = Config.parse(name)
        self._given_source = source
        self._settings = Settings(
            num_folds, seed, folds, exclude, skip_bad, num_shards, like, allow_leaks
        )
        self._allow_edits = allow_edits
        self._workers = None if workers is None else whole_number("workers", workers, 1)
        self._overwrite = overwrite
        self._data_root = dataset_folders.data_root(
            data_dir, self.name, self._stored_config.stored, pinned
        )
        self._found_current = False
        super().__init__(data_dir=self._data_root, config=name)
        arguments = {
            "source": source,
            "workers": workers,
            "allow_edits": allow_edits,
            "version": pinned or None,
        }
        tfds_internals.remember_arguments(self, arguments | vars(self._settings))
        self._open(self._data_root, self._pinned_older() or str(self.VERSION))
        check_format(self.name, file_format, prepared=bool(self.info.splits))

    @functools.cached_property
    def definition(self) -> Definition:
        """What the build needs to know of the dataset, beside its examples."""
        return define(self, self._info())

    @functools.cached_property
    def info(self) -> tfds.core.DatasetInfo:
        """What the config stores, where `_info` gives what the generators yield."""
        features = stored_features(self.definition.schema, self._stored_config)
        return tfds_internals.OfflineInfo(builder=self, features=features, **self.definition.info)

    @functools.cached_property
    def prepared(self) -> Prepared:
        """The prepared data, with its manifest and its table of examples."""
        self._require_prepared()
        return Prepared.open(self.data_path, self._stored_config)

    def preparation(
        self,
        config: tfds.download.DownloadConfig | None = None,
        download_dir: PathLike | None = None,
    ) -> Preparation:
        """The build that these arguments and a `tfds.download.DownloadConfig` ask for."""
        config = config or tfds.download.DownloadConfig()
        settings = self._settings
        if config.num_shards is not None:
            settings = dataclasses.replace(settings, num_shards=config.num_shards)
        reusing_modes = (
            tfds.GenerateMode.REUSE_DATASET_IF_EXISTS,
            tfds.GenerateMode.UPDATE_DATASET_INFO,
        )
        runner: Runner = ThreadRunner(self._workers)
        if config.beam_runner is not None or config.beam_options is not None:
            runner = BeamRunner(config.beam_runner, config.beam_options)
        source = self._given_source or config.manual_dir
        return Preparation(
            self.definition,
            self._data_root,
            functools.partial(self._list_examples, source, config, download_dir),
            source=source,
            settings=settings,
            overwrite=self._overwrite or config.download_mode not in reusing_modes,
            allow_edits=self._allow_edits,
            trial=config.max_examples_per_split,
            runner=runner,
        )

    def is_prepared(self) -> bool:
        """Raises DataError if the data is there, but from another source or other settings."""
        self._found_current = False  # It stays so if a check raises.
        preparation = self.preparation()
        if self._opens_other_version(preparation):
            self._found_current = True
        else:
            self._found_current = preparation.is_current(self._stored_config)
        if self._found_current and not self.info.splits:
            self._open(self._data_root, str(self.version))
        return self._found_current

    def download_and_prepare(
        self,
        *,
        download_dir: PathLike | None = None,
        download_config: tfds.download.DownloadConfig | None = None,
        file_format: str | tfds.core.FileFormat | None = None,
        **options: object,
    ) -> None:
        """Builds the config's resolution unless it is prepared.

        This replaces TFDS's method, which would delete the old copy first and work on one core.
        """
        check_format(self.name, file_format)
        if options:
            raise UsageError(f"{self.name} does not take {', '.join(options)}.")
        if tfds_internals.is_mocked():
            return
        preparation, config = self.preparation(download_config, download_dir), self._stored_config
        if preparation.trial == 0:  # TFDS's way of asking for a look at the tables only.
            _ = preparation.listing
            return
        if not self._opens_other_version(preparation):
            mode = download_config.download_mode if download_config else None
            missing = preparation.missing([config])
            with Transaction() as transaction:
                if not missing and mode == tfds.GenerateMode.UPDATE_DATASET_INFO:
                    preparation.update_info(config, transaction)
                preparation.build(missing, transaction)
            self._overwrite = False
            self._open(preparation.root, str(self.VERSION))
        self._found_current = True

    def _require_prepared(self) -> None:
        if not self._found_current and not self.is_prepared():
            raise DataError(
                f"{self.name}/{self._stored_config.name} is not prepared in {self._data_root}. "
                "Call download_and_prepare(), or run `scd build` with the download as --source."
            )

    def _open(self, root: epath.Path, version: str) -> None:
        """Reads what is prepared under `root` into `info`."""
        config = self._stored_config
        folder = dataset_folders.dataset_folder(root, self.name, config.stored, version)
        if folder != self.data_path:
            tfds_internals.point_at(self, root, folder, version)
            self.__dict__.pop("info", None)
        self.__dict__.pop("prepared", None)
        if version != str(self.VERSION):
            # Its features are its folder's, whatever `_info` says by now.
            self.info = FolderBuilder(Prepared.open(folder, config)).info
            return
        self.info.set_file_format("tfrecord")
        manifest = None if self._overwrite else read_manifest(folder)
        # `is_prepared` explains a fold that is not there, in the light of the settings.
        if manifest is not None and (config.fold or 0) < manifest.settings["num_folds"]:
            if root == self._data_root:  # The build of a trial warns before it is committed.
                warn_of_trial(manifest)
            tfds_internals.set_view(self.info, manifest, folder, config.view(list(manifest.splits)))
            tfds_internals.load_late_metadata(self.info, folder)

    def _newest_prepared(self) -> str | None:
        versions = dataset_folders.prepared_versions(
            self._data_root / self.name / self._stored_config.stored
        )
        return next(filter(self._wanted.matches_version, reversed(versions)), None)

    def _pinned_older(self) -> str | None:
        """The prepared version that the name asks for, if this code builds another."""
        if self._wanted.matches_version(str(self.VERSION)):
            return None
        version = None if self._overwrite else self._newest_prepared()
        if version is None:
            raise UsageError(
                f"This code builds version {self.VERSION} of {self.name}, not "
                f"{self._wanted.version}, which it can only open where it is prepared already."
            )
        return version

    def _opens_other_version(self, preparation: Preparation) -> bool:
        """Turns to a version that this code does not build, if it is pinned or all there is."""
        code_version = str(self.VERSION)
        must_build = preparation.overwrite or preparation.trial is not None
        version = self._pinned_older()
        if version is None:
            version = self._newest_prepared()
            if version is None or version == code_version or must_build:
                return False
            if tfds.core.Version(version) > tfds.core.Version(code_version):
                # Only a source that the user gave is a reason to build behind what is prepared.
                can_build = preparation.source is not None
            else:
                can_build = preparation.has_source()
            if can_build:
                self._open(self._data_root, code_version)
                return False
            dataset_folders.warn_of_newer_code(self.name, version, code_version)
        elif must_build:
            raise UsageError(
                f"This code builds version {code_version} of {self.name}, not {version}."
            )
        self._open(self._data_root, version)
        manifest = Prepared.open(self.data_path).manifest
        check_shards_present(self.data_path, manifest)
        differences = setting_differences(preparation.settings, self.data_path, manifest)
        refuse_stale(self.definition, manifest, self._data_root, differences)
        return True

    @abc.abstractmethod
    def _list_examples(
        self,
        source: PathLike | None,
        config: tfds.download.DownloadConfig | None,
        download_dir: PathLike | None,
    ) -> Listing:
        """Runs the generators."""
