"""The base of the TFDS builders: TFDS's interface over this package's build."""

from __future__ import annotations

import dataclasses
import functools
import tempfile
from collections.abc import Iterator, Sequence
from typing import Any, ClassVar

import tensorflow_datasets as tfds
from etils import epath

from sartorius_cassava_datasets import tfds_internals
from sartorius_cassava_datasets.building import competition as competitions
from sartorius_cassava_datasets.checks import whole_number
from sartorius_cassava_datasets.errors import DataError, UsageError
from sartorius_cassava_datasets.formats.paths import PathLike
from sartorius_cassava_datasets.parallel import Runner, ThreadRunner
from sartorius_cassava_datasets.store.configs import Config, fold_of
from sartorius_cassava_datasets.store.data_source import tfds_data_sources
from sartorius_cassava_datasets.store.decoding import decode_record
from sartorius_cassava_datasets.store.layout import data_root, dataset_folder
from sartorius_cassava_datasets.store.manifest import read_manifest
from sartorius_cassava_datasets.store.prepared import Prepared, warn_of_trial
from sartorius_cassava_datasets.writing.beam_runner import BeamRunner
from sartorius_cassava_datasets.writing.drafting import make_plan
from sartorius_cassava_datasets.writing.features import info_arguments
from sartorius_cassava_datasets.writing.preparing import Preparation
from sartorius_cassava_datasets.writing.settings import DEFAULT_FOLDS, Settings
from sartorius_cassava_datasets.writing.shards import Piece, read_pieces

tfds_internals.prefer_our_builders()
tfds_internals.hide_tfds_own_deprecations()


@functools.cache
def _builder_config(name: str) -> Any:
    """Cached, since TFDS tells configs apart by identity."""
    return tfds.core.BuilderConfig(name=name, description=Config.parse(name).description)


class CompetitionBuilder(tfds.core.GeneratorBasedBuilder, skip_registration=True):  # type: ignore[call-arg]
    """A subclass sets `COMPETITION`, and is registered with TFDS under its name in snake case."""

    COMPETITION: ClassVar[competitions.Competition]
    VERSION = tfds.core.Version(competitions.VERSION)
    RELEASE_NOTES = competitions.RELEASE_NOTES

    def __init_subclass__(cls, **kwargs: Any) -> None:
        competition = cls.COMPETITION
        views = ["", *(f"_fold{fold}" for fold in range(DEFAULT_FOLDS))]
        # `_raw` goes by name only: `tfds build` makes every listed config, and these are large.
        cls.BUILDER_CONFIGS = [
            _builder_config(r + v) for r in competition.resolutions for v in views
        ]
        cls.builder_configs = tfds_internals.ConfigsByName(cls.BUILDER_CONFIGS, _builder_config)
        cls.MANUAL_DOWNLOAD_INSTRUCTIONS = (
            f"Run `kaggle competitions download -c {competition.slug}` and put the zip in "
            "`manual_dir`, or pass its path to the builder as `source`."
        )
        super().__init_subclass__(**kwargs)
        competitions.REGISTERED[competition.name] = competition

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
        workers: int | None = None,
        overwrite: bool = False,
        data_dir: PathLike | None = None,
        config: Any = None,
        version: Any = None,
        file_format: Any = None,
    ) -> None:
        """Takes TFDS's own arguments and those of `scd build`, which docs/building.md explains."""
        self._check_format(file_format)
        name = getattr(config, "name", config) or self.COMPETITION.resolutions[0]
        self._config = Config.parse(name.partition(":")[0])
        self._source = source
        self._settings = Settings(num_folds, seed, folds, exclude, skip_bad, num_shards)
        self._workers = None if workers is None else whole_number("workers", workers, 1)
        self._overwrite = overwrite
        self._root = data_root(data_dir, self.name, self._config.stored)
        self._found_current = False
        super().__init__(data_dir=self._root, config=config, version=version)
        arguments = {"source": source, "workers": workers, **vars(self._settings)}
        tfds_internals.remember_arguments(self, arguments)
        self._open(self._root)

    def _check_format(self, file_format: Any) -> None:
        # `tfds.data_source` asks for ArrayRecord unbidden, and is served from the TFRecord shards.
        if getattr(file_format, "value", file_format) not in (None, "tfrecord", "array_record"):
            raise UsageError(f"{self.name} is stored as TFRecord only, not as {file_format}.")

    def _open(self, root: epath.Path) -> None:
        """Reads what is prepared under `root` into `info`."""
        folder = dataset_folder(root, self.name, self._config.stored, str(self.version))
        if folder != self.data_path:
            tfds_internals.point_at(self, root, folder)
            self.__dict__.pop("info", None)
        self.__dict__.pop("prepared", None)
        self.info.set_file_format("tfrecord")
        manifest = None if self._overwrite else read_manifest(folder)
        # `is_prepared` explains a fold that is not there, in the light of the settings.
        if manifest is not None and (self._config.fold or 0) < manifest.settings["num_folds"]:
            warn_of_trial(manifest)
            view = self._config.view(list(manifest.splits))
            self.info.set_splits(tfds_internals.split_dict(manifest, folder, view))

    @functools.cached_property
    def info(self) -> Any:
        return self._info()

    def _info(self) -> Any:
        arguments = info_arguments(self.COMPETITION, self._config)
        return tfds_internals.OfflineInfo(builder=self, **arguments)

    @functools.cached_property
    def prepared(self) -> Prepared:
        """The prepared data, with its manifest and its table of examples."""
        self._require_prepared()
        return Prepared.open(self.data_path, self._config)

    def _preparation(self, config: Any = None, download_dir: PathLike | None = None) -> Preparation:
        config = config or tfds.download.DownloadConfig()
        settings = self._settings
        if config.num_shards is not None:
            settings = dataclasses.replace(settings, num_shards=config.num_shards)
        reuse = config.download_mode == tfds.GenerateMode.REUSE_DATASET_IF_EXISTS
        return Preparation(
            self.COMPETITION,
            self._root,
            source=self._source or config.manual_dir,
            manual_dir=tfds_internals.manual_dir(self._root, download_dir, config),
            settings=settings,
            overwrite=self._overwrite or not reuse,
            trial=config.max_examples_per_split,
            runner=self._runner(config),
            source_may_be_gone=True,
        )

    def _runner(self, config: Any) -> Runner:
        if config.beam_runner is not None or config.beam_options is not None:
            return BeamRunner(config.beam_runner, config.beam_options)
        return ThreadRunner(self._workers)

    def is_prepared(self) -> bool:
        """Raises DataError if the data is there, but from another source or other settings."""
        config = tfds_internals.download_config_of_load()
        if config is not None:
            return False  # So that `download_and_prepare` is called, and sees the config.
        self._found_current = False  # It stays so if the check raises.
        self._found_current = self._preparation().is_current(self._config)
        if self._found_current and not self.info.splits:
            self._open(self._root)
        return self._found_current

    def download_and_prepare(
        self,
        *,
        download_dir: Any = None,
        download_config: Any = None,
        file_format: Any = None,
        **options: Any,
    ) -> None:
        """Builds the config's resolution unless it is prepared. Nothing is downloaded.

        This replaces TFDS's method, which would delete the old copy first and work on one core.
        """
        self._check_format(file_format)
        if options:
            raise UsageError(f"{self.name} does not take {', '.join(options)}.")
        if tfds_internals.is_mocked():
            return
        preparation = self._preparation(download_config, download_dir)
        if preparation.trial == 0:  # TFDS's way of asking for a look at the tables only.
            _ = preparation.listing
            return
        preparation.prepare([self._config])
        self._found_current, self._overwrite = True, False
        self._open(preparation.root)

    def _require_prepared(self) -> None:
        if not self._found_current and not self.is_prepared():
            raise DataError(
                f"{self.name}/{self._config.name} is not prepared in {self._root}. Call "
                "download_and_prepare(), or run `scd build` with the download as --source."
            )

    def as_dataset(self, *args: Any, **kwargs: Any) -> Any:
        if not tfds_internals.is_mocked():
            self._require_prepared()
        return super().as_dataset(*args, **kwargs)

    def as_data_source(
        self, split: Any = None, *, decoders: Any = None, deserialize_method: Any = None, **_: Any
    ) -> Any:
        """Random access, which TFDS itself refuses for TFRecord files."""
        return tfds_data_sources(self.prepared, split, decoders, deserialize_method)

    def _split_generators(self, dl_manager: Any) -> dict[str, Iterator[tuple[int, Any]]]:
        """The same examples as plain generators, for TFDS's own writers and for subclasses."""
        preparation, stored = self._preparation(), self._config.without_fold()
        spool = tempfile.TemporaryDirectory()
        plan = make_plan(preparation.listing, self._settings)
        splits = preparation.draft([stored], plan, epath.Path(spool.name)).pieces(stored)
        return {
            name: self._generate_examples({part: splits[part] for part in parts}, spool)
            for name, parts in self._config.view(list(splits)).items()
        }

    def _generate_examples(
        self, splits: dict[str, list[Piece]], spool: Any
    ) -> Iterator[tuple[int, Any]]:
        """Holds on to `spool`, which deletes its files when the last generator is gone."""
        for split, pieces in splits.items():
            for record in read_pieces(pieces, fold_of(split)):
                example = decode_record(record, self.info.features, decode=False)
                yield int(example["index"]), example
