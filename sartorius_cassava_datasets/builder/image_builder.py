"""`ImageBuilder`, the base of every dataset: what it declares, and how it prepares data."""

from __future__ import annotations

import abc
import dataclasses
import functools
import os
from collections.abc import Mapping, Sequence
from typing import Any, ClassVar

import tensorflow_datasets as tfds
from etils import epath

from sartorius_cassava_datasets import tfds_internals
from sartorius_cassava_datasets.builder.beam_runner import BeamRunner
from sartorius_cassava_datasets.builder.definition import Definition, define
from sartorius_cassava_datasets.builder.download_manager import Downloads, unpacked
from sartorius_cassava_datasets.builder.folder_builder import (
    FolderBuilder,
    ServesShards,
    check_format,
)
from sartorius_cassava_datasets.builder.freshness import refuse_stale, setting_differences
from sartorius_cassava_datasets.builder.listing import Listing, list_examples
from sartorius_cassava_datasets.builder.preparation import Preparation
from sartorius_cassava_datasets.builder.settings import DEFAULT_FOLDS, Settings
from sartorius_cassava_datasets.builder.stored_features import stored_features
from sartorius_cassava_datasets.checks import whole_number
from sartorius_cassava_datasets.errors import DataError, Fault, SourceNotFound, UsageError
from sartorius_cassava_datasets.folds.duplicates.search import Search
from sartorius_cassava_datasets.io.paths import PathLike, to_path
from sartorius_cassava_datasets.io.problems import Problems
from sartorius_cassava_datasets.io.sources import FolderSource
from sartorius_cassava_datasets.parallel import ThreadRunner
from sartorius_cassava_datasets.store import dataset_folders
from sartorius_cassava_datasets.store.configs import TEST, Config
from sartorius_cassava_datasets.store.manifest import read_manifest
from sartorius_cassava_datasets.store.prepared import Prepared, check_shards_present, warn_of_trial
from sartorius_cassava_datasets.store.transaction import Transaction
from sartorius_cassava_datasets.tasks.schema import register_tasks
from sartorius_cassava_datasets.tasks.task import Task, Traits


class PreparingBuilder(ServesShards, tfds.core.GeneratorBasedBuilder, skip_registration=True):  # type: ignore[call-arg]
    """The half of `ImageBuilder` that decides which folder is read, and when one is built."""

    RESOLUTIONS: ClassVar[tuple[str, ...]]

    @functools.cached_property
    def definition(self) -> Definition:
        return define(self, self._info())

    @abc.abstractmethod
    def _list_examples(self, source: PathLike | None, config: Any, download_dir: Any) -> Listing:
        """Runs the generators."""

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
        config: Any = None,
        version: Any = None,
        file_format: Any = None,
    ) -> None:
        """Takes TFDS's own arguments and those of `scd build`, which docs/building.md explains."""
        name, _, pinned = (getattr(config, "name", config) or self.RESOLUTIONS[0]).partition(":")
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
    def info(self) -> Any:
        """What the config stores, where `_info` gives what the generators yield."""
        features = stored_features(self.definition.schema, self._stored_config)
        return tfds_internals.OfflineInfo(builder=self, features=features, **self.definition.info)

    @functools.cached_property
    def prepared(self) -> Prepared:
        """The prepared data, with its manifest and its table of examples."""
        self._require_prepared()
        return Prepared.open(self.data_path, self._stored_config)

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
            if root == self._data_root:  # The build of a trial warns before it lands.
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
        if self._overwrite or not (version := self._newest_prepared()):
            raise UsageError(
                f"This code builds version {self.VERSION} of {self.name}, not "
                f"{self._wanted.version}, which it can only open where it is prepared already."
            )
        return version

    def _opens_other_version(self, preparation: Preparation) -> bool:
        """Turns to a version that this code does not build, if it is pinned or all there is."""
        version, code = self._pinned_older(), str(self.VERSION)
        if version is None:
            version = self._newest_prepared()
            if version in (None, code) or preparation.overwrite or preparation.trial is not None:
                return False
            is_newer = tfds.core.Version(version) > tfds.core.Version(code)
            if preparation.source is not None if is_newer else preparation.has_source():
                self._open(self._data_root, code)
                return False
            assert version is not None
            dataset_folders.warn_of_newer_code(self.name, version, code)
        elif preparation.overwrite or preparation.trial is not None:
            raise UsageError(f"This code builds version {code} of {self.name}, not {version}.")
        self._open(self._data_root, version)
        manifest = Prepared.open(self.data_path).manifest
        check_shards_present(self.data_path, manifest)
        differences = setting_differences(preparation.settings, self.data_path, manifest)
        refuse_stale(self.definition, manifest, self._data_root, differences)
        return True

    def preparation(self, config: Any = None, download_dir: PathLike | None = None) -> Preparation:
        """The build that these arguments and a `tfds.download.DownloadConfig` ask for."""
        config = config or tfds.download.DownloadConfig()
        settings = self._settings
        if config.num_shards is not None:
            settings = dataclasses.replace(settings, num_shards=config.num_shards)
        keeps = (tfds.GenerateMode.REUSE_DATASET_IF_EXISTS, tfds.GenerateMode.UPDATE_DATASET_INFO)
        on_beam = config.beam_runner is not None or config.beam_options is not None
        source = self._given_source or config.manual_dir
        return Preparation(
            self.definition,
            self._data_root,
            functools.partial(self._list_examples, source, config, download_dir),
            source=source,
            settings=settings,
            overwrite=self._overwrite or config.download_mode not in keeps,
            allow_edits=self._allow_edits,
            trial=config.max_examples_per_split,
            runner=(
                BeamRunner(config.beam_runner, config.beam_options)
                if on_beam
                else ThreadRunner(self._workers)
            ),
        )

    def is_prepared(self) -> bool:
        """Raises DataError if the data is there, but from another source or other settings."""
        self._found_current = False  # It stays so if a check raises.
        preparation = self.preparation()
        self._found_current = self._opens_other_version(preparation) or preparation.is_current(
            self._stored_config
        )
        if self._found_current and not self.info.splits:
            self._open(self._data_root, str(self.version))
        return self._found_current

    def download_and_prepare(
        self,
        *,
        download_dir: Any = None,
        download_config: Any = None,
        file_format: Any = None,
        **options: Any,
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
            mode = download_config and download_config.download_mode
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


@functools.cache
def _builder_config(name: str) -> Any:
    """Cached, since TFDS tells configs apart by identity."""
    return tfds.core.BuilderConfig(name=name, description=Config.parse(name).description)


class ImageBuilder(PreparingBuilder, skip_registration=True):  # type: ignore[call-arg]
    """A `GeneratorBasedBuilder` with resolutions, folds and checked, parallel builds.

    A subclass writes TFDS's `_info`, `_split_generators` and `_generate_examples`.
    docs/builders.md explains them, and the optional attributes below.
    """

    RESOLUTIONS: ClassVar[tuple[str, ...]] = ("original",)
    TASKS: ClassVar[Sequence[type[Task]]] = ()
    GROUP: ClassVar[str | None] = None
    STRATIFY: ClassVar[str | None] = None
    SEARCH: ClassVar[Search] = Search()
    TITLE: ClassVar[str] = ""
    CREDIT: ClassVar[str] = ""
    CLASSES: ClassVar[Sequence[str]] = ()
    CLASS_TITLES: ClassVar[Sequence[str]] = ()
    CLASSES_NUMBERED: ClassVar[bool] = False
    CLASSES_ORDERED: ClassVar[bool] = True
    VOID: ClassVar[int | None] = None
    ID_COLUMN: ClassVar[str | None] = None
    SEPARATOR: ClassVar[str] = " "
    EMPTY_MASK: ClassVar[str] = ""
    OBJECT_NAME: ClassVar[str] = "instance"
    RUN_ORDER: ClassVar[str] = "columns"
    SUBMISSION_COLUMNS: ClassVar[Sequence[str]] = ()
    DISJOINT_SUBMISSIONS: ClassVar[bool] = False
    AUGMENTATION: ClassVar[Mapping[str, Any]] = {}

    problems: Problems
    """What the generators have found wrong, while they run."""

    def __init_subclass__(cls, **kwargs: Any) -> None:
        if vars(cls).get("BUILDER_CONFIGS"):
            raise UsageError(
                f"{cls.__name__} may not have BUILDER_CONFIGS: its configs are its RESOLUTIONS and "
                "their folds. Make a subclass for each variant of the data."
            )
        if isinstance(cls.RESOLUTIONS, str):
            cls.RESOLUTIONS = (cls.RESOLUTIONS,)
        views = ["", *(f"_fold{fold}" for fold in range(DEFAULT_FOLDS))]
        # `_raw` goes by name only: `tfds build` makes every listed config, and these are large.
        cls.BUILDER_CONFIGS = [_builder_config(r + v) for r in cls.RESOLUTIONS for v in views]
        cls.builder_configs = tfds_internals.ConfigsByName(cls.BUILDER_CONFIGS, _builder_config)
        name = vars(cls).get("name") or tfds.core.naming.camelcase_to_snakecase(cls.__name__)
        if name != "builder" and name in (vars(base).get("name") for base in cls.__mro__[1:]):
            raise UsageError(f"A subclass of {name} is a dataset of its own. Give it another name.")
        super().__init_subclass__(**kwargs)
        register_tasks(cls.name, cls.TASKS)

    @classmethod
    def traits(cls) -> Traits:
        return Traits(
            title=cls.TITLE or cls.name,
            credit=cls.CREDIT,
            group=cls.GROUP,
            stratify=cls.STRATIFY,
            classes=tuple(cls.CLASSES),
            class_titles=tuple(cls.CLASS_TITLES),
            classes_numbered=cls.CLASSES_NUMBERED,
            classes_ordered=cls.CLASSES_ORDERED,
            void=cls.VOID,
            id_column=cls.ID_COLUMN,
            separator=cls.SEPARATOR,
            empty_mask=cls.EMPTY_MASK,
            object_name=cls.OBJECT_NAME,
            run_order=cls.RUN_ORDER,
            submission_columns=tuple(cls.SUBMISSION_COLUMNS),
            disjoint_submissions=cls.DISJOINT_SUBMISSIONS,
            augmentation=dict(cls.AUGMENTATION),
        )

    def report_fault(
        self, file: PathLike, problem: str, remedy: str, *, row: int | None = None, key: Any = None
    ) -> None:
        """For a generator that leaves an example out. The build fails with all faults together."""
        image_id = None if key is None else str(key)
        self.problems.faults.append(Fault(os.fspath(file), problem, remedy, row, image_id))

    def list_test_images(self, source: PathLike | None) -> Listing:
        """Runs the test generator alone, on `source` or on what lies in the usual places."""
        config = tfds.download.DownloadConfig() if source else None
        return self._list_examples(source, config, None, TEST)

    def _list_examples(
        self, source: PathLike | None, config: Any, download_dir: Any, only: str | None = None
    ) -> Listing:
        """Without a `DownloadConfig`, nothing is downloaded or unpacked."""

        def make_manager() -> Any:
            if config is None:
                raise SourceNotFound(f"{self.name} would have to be downloaded.")
            return tfds_internals.download_manager(self, download_dir, config)

        place = to_path(source or tfds_internals.manual_dir(self._data_root, download_dir))
        self.problems = Problems(os.fspath(place) if source else self.name)
        downloads = Downloads(make_manager, place, source is not None, only, self._as_manual_dir)
        generators = tfds_internals.split_generators(self, downloads)
        return list_examples(generators, self.definition.schema, self.problems, only)

    def _as_manual_dir(self, downloads: Downloads) -> epath.Path:
        """What generators get as `dl_manager.manual_dir`. A zip is unpacked first."""
        place = downloads.place
        if not place.exists() or (place.is_dir() and not any(place.iterdir())):
            raise SourceNotFound(
                f"Found nothing to build {self.name} from in {place}. Pass the download to "
                '`scd build` as --source PATH, or to tfds.load as builder_kwargs={"source": PATH}. '
                f"{' '.join((self.MANUAL_DOWNLOAD_INSTRUCTIONS or '').split())}"
            )
        folder = place if place.is_dir() else unpacked(place, self._data_root / "downloads")
        self.problems.source = FolderSource(os.fspath(folder))
        return folder
