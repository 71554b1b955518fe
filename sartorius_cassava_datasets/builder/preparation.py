"""Prepares a dataset's configs: keeps the current, refuses the stale, builds the rest.

A build runs through this room in order: `listing` runs the generators, `selection` applies the
settings, `draft` encodes the images and assigns folds, `shards` writes the records, and
`finishing` describes them. `freshness` tells whether any of that is needed.
"""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import json
import os
from collections.abc import Callable, Sequence

from etils import epath

from sartorius_cassava_datasets.builder import freshness
from sartorius_cassava_datasets.builder.definition import Definition
from sartorius_cassava_datasets.builder.draft import Draft, make_draft
from sartorius_cassava_datasets.builder.earlier_folds import EarlierFolds, read_earlier_folds
from sartorius_cassava_datasets.builder.encoding import Job
from sartorius_cassava_datasets.builder.finishing import finish_folder, restage_folder
from sartorius_cassava_datasets.builder.listing import Listing
from sartorius_cassava_datasets.builder.selection import Selection, check_sizes, select, select_as
from sartorius_cassava_datasets.builder.settings import Settings
from sartorius_cassava_datasets.builder.shards import plan_shards, write_shards
from sartorius_cassava_datasets.builder.slide_loading import check_slides
from sartorius_cassava_datasets.builder.stored_features import stored_features
from sartorius_cassava_datasets.errors import DataError, SourceNotFound, warn
from sartorius_cassava_datasets.io.paths import PathLike, to_path
from sartorius_cassava_datasets.parallel import Runner, ThreadRunner
from sartorius_cassava_datasets.store import dataset_folders
from sartorius_cassava_datasets.store.configs import Config, fold_of
from sartorius_cassava_datasets.store.manifest import GEOMETRY, SOURCE, Manifest, read_manifest
from sartorius_cassava_datasets.store.prepared import Prepared, check_shards_present, warn_of_trial
from sartorius_cassava_datasets.store.transaction import (
    Transaction,
    check_replaceable,
    recover_interrupted_commit,
    retry_after_commit,
)


@dataclasses.dataclass(frozen=True)
class Preparation:
    """One request to prepare a dataset.

    Ask which configs are `missing`, and then `build` those. The two steps are apart so that several
    datasets can all be checked before any is built.
    """

    definition: Definition
    data_dir: epath.Path
    list_examples: Callable[[], Listing]
    """Runs the builder's generators."""
    source: PathLike | None = None
    """The source that the user gave. Only a given one is compared with prepared data."""
    settings: Settings = dataclasses.field(default_factory=Settings)
    overwrite: bool = False
    trial: int | None = None
    """TFDS's `max_examples_per_split`."""
    runner: Runner = dataclasses.field(default_factory=ThreadRunner)
    source_may_be_gone: bool = True
    """True for a load, which needs no source once the data is prepared."""
    allow_edits: bool = False
    """The user's word that the builder's edited code yields what it did."""
    keeps_settings: bool = True
    """Whether a rebuild takes the settings that are not given from the copy that it replaces."""

    @property
    def root(self) -> epath.Path:
        return self.data_dir if self.trial is None else self.data_dir / dataset_folders.TRIALS

    @property
    def dataset_dir(self) -> epath.Path:
        return self.root / self.definition.name

    def folder(self, config: Config) -> epath.Path:
        return self.dataset_dir / config.stored / self.definition.version

    @functools.cached_property
    def listing(self) -> Listing:
        return self.list_examples()

    def has_source(self) -> bool:
        """Whether there is anything to build from, given or in the usual places."""
        if self.source is not None:
            return self._can_compare_source
        try:
            return bool(self.listing)
        except (SourceNotFound, FileNotFoundError):
            return False

    def is_current(self, config: Config) -> bool:
        """Whether the config is prepared. Raises DataError if what is there is stale."""
        if self.overwrite or self.trial is not None:
            return False
        recover_interrupted_commit(self.dataset_dir)
        folder = self.folder(config)
        manifest = retry_after_commit(self.dataset_dir, lambda: read_manifest(folder))
        if manifest is None:
            if folder.exists() and any(folder.iterdir()):
                raise DataError(
                    f"{folder} has no manifest.json, so it is not a whole prepared dataset. "
                    "Copy the folder again, or rebuild with --overwrite."
                )
            return False
        try:
            check_shards_present(folder, manifest)
            differences = self._differences(
                folder, manifest, self.settings, self._can_compare_source
            )
        except (DataError, FileNotFoundError):
            if read_manifest(folder) == manifest:
                raise
            return self.is_current(config)  # A rebuild swapped the folder meanwhile.
        freshness.refuse_stale(self.definition, manifest, self.root, differences)
        accept = self.allow_edits or self._can_compare_source
        freshness.check_code(self.definition, manifest, self.dataset_dir, accept=accept)
        config.check_fold(manifest.settings["num_folds"])
        return True

    def missing(self, configs: Sequence[Config]) -> list[Config]:
        """The stored configs to build. Whatever can be refused without reading an image is."""
        missing = [config for config in configs if not self.is_current(config)]
        if missing:
            for config in missing:
                check_replaceable(self.folder(config))
            self._plan(missing)
        return list(dict.fromkeys(config.without_fold() for config in missing))

    def build(self, missing: Sequence[Config], transaction: Transaction) -> list[Config]:
        """Stages the configs in one pass over the images, and returns those that it built."""
        if not missing:
            return []
        staging = transaction.staging_area(self.dataset_dir)
        # Another process may have built some while this one waited for its turn.
        configs = [config for config in missing if not self.is_current(config)]
        if not configs:
            return []
        configs, selection = self._plan(configs)
        for note in [*self.listing.problems.notes, *selection.notes]:
            warn(note)
        search = None if selection.sibling else self.definition.search
        threads = self.runner.workers if isinstance(self.runner, ThreadRunner) else None
        job = Job(self.definition.schema, tuple(configs), os.fspath(staging), search, threads)
        self._write(make_draft(self.definition, job, selection, self.runner), staging)
        for config in configs:
            transaction.add(staging / config.name, self.folder(config))
        self._stage_default_config(staging, transaction)
        return configs

    def update_info(self, config: Config, transaction: Transaction) -> None:
        """Describes a prepared config anew. Its records and folds stay as they are."""
        check_replaceable(self.folder(config))
        staged = transaction.staging_area(self.dataset_dir) / config.stored
        staged.mkdir()
        prepared = Prepared.open(self.folder(config))
        restage_folder(prepared, staged, self._info(config), self.definition)
        transaction.add(staged, self.folder(config))

    @functools.cached_property
    def _can_compare_source(self) -> bool:
        """People delete a download once it is prepared, and leave its path in their scripts."""
        if self.source is None:
            return False
        path = to_path(self.source)
        if not self.source_may_be_gone:
            return True
        if path.exists() and (not path.is_dir() or any(path.iterdir())):
            return True
        warn(f"There is nothing at {path}, so the prepared data is not compared with it.")
        return False

    def _differences(
        self, folder: epath.Path, manifest: Manifest, settings: Settings, with_source: bool
    ) -> list[str]:
        differences = freshness.declaration_differences(self.definition, manifest)
        differences += freshness.setting_differences(settings, folder, manifest)
        differences += freshness.moved_images(self._earlier, folder)
        if with_source:
            differences += self._comparison.differences(folder, manifest)
        return differences

    @functools.cached_property
    def _comparison(self) -> freshness.SourceComparison:
        return freshness.SourceComparison(self.listing, self.definition.schema)

    @functools.cached_property
    def _earlier(self) -> EarlierFolds | None:
        like = self.settings.like
        return read_earlier_folds(like, self.data_dir) if like else None

    def _plan(self, wanted: Sequence[Config]) -> tuple[list[Config], Selection]:
        """What to build, and of which examples. A version's resolutions never disagree.

        So a new one follows those that are prepared, and a rebuild that differs replaces them all.
        """
        prepared = [] if self.trial is not None else self._prepared_resolutions()
        folders = list(map(self.folder, wanted))
        others = [other for other in prepared if other.path not in folders]
        differences = self._differences_from(others) if others else []
        if differences and not self.overwrite:
            freshness.refuse_stale(self.definition, others[0].manifest, self.root, differences)
        if others and not differences:
            selection = select_as(others[0], self.listing, self.settings)
            others = []
        else:
            replaced = prepared[0] if prepared and self.keeps_settings else None
            schema = self.definition.schema
            selection = select(
                self.listing, schema, self.settings, self.trial, self._earlier, replaced
            )
        configs = [*wanted, *(Config.parse(other.path.parent.name) for other in others)]
        for config in configs:
            check_replaceable(self.folder(config))
            config.check_fold(selection.num_folds)
        if (schema := self.definition.schema).traits.slides:
            check_slides(selection.examples, schema, configs, bool(selection.settings.skip_bad))
        else:
            for config in configs:
                check_sizes(selection, config)
        return configs, selection

    def _prepared_resolutions(self) -> list[Prepared]:
        """Those of this version. A damaged one cannot be opened, so it can mislead nobody."""
        resolutions = []
        for folder in dataset_folders.prepared_folders(self.dataset_dir):
            if folder.name == self.definition.version:
                with contextlib.suppress(DataError):
                    prepared = Prepared.open(folder)
                    if not prepared.manifest.is_trial:
                        resolutions.append(prepared)
        return resolutions

    def _differences_from(self, others: Sequence[Prepared]) -> list[str]:
        """How this build would differ from the version's other prepared resolutions."""
        first, settings = others[0], dataclasses.replace(self.settings, num_shards=None)
        try:
            differences = self._differences(first.path, first.manifest, settings, with_source=True)
        except DataError as error:
            if not self.overwrite:
                raise
            return [str(error)]
        return differences + [
            f"its folds or truth differ from those of {other.full_name}"
            for other in others[1:]
            if other.manifest.folds_fingerprint != first.manifest.folds_fingerprint
            or other.manifest.source_fingerprint != first.manifest.source_fingerprint
        ]

    def _write(self, draft: Draft, staging: epath.Path) -> None:
        """Turns the spooled records into a whole folder for each config."""
        tasks, spool_order = [], {}
        for config in draft.job.configs:
            (staging / config.name).mkdir()
            for split, records in draft.records_by_split(config).items():
                count = self.settings.num_shards
                tasks += plan_shards(staging / config.name, split, records, fold_of(split), count)
            for batch in {encoded_example.batch for encoded_example in draft.encoded_examples}:
                spool_order[draft.job.spool_file(config, batch)] = batch
        shards = write_shards(tasks, spool_order, self.runner, os.fspath(staging))
        source_record = json.dumps(draft.source_record).encode()
        for config in draft.job.configs:
            folder = staging / config.name
            (folder / SOURCE).write_bytes(source_record)
            if geometry := draft.geometry(config):
                (folder / GEOMETRY).write_bytes(json.dumps(geometry).encode())
            manifest = dataclasses.replace(draft.manifest, config=config.name)
            warn_of_trial(manifest)
            in_folder = [shard for shard in shards if epath.Path(shard.path).parent == folder]
            finish_folder(
                folder, manifest, in_folder, draft.rows, self._info(config), self.definition
            )

    def _info(self, config: Config) -> dict[str, object]:
        return {**self.definition.info, "features": stored_features(self.definition.schema, config)}

    def _stage_default_config(self, staging: epath.Path, transaction: Transaction) -> None:
        staged = staging / dataset_folders.DEFAULT_CONFIG
        final = self.dataset_dir / dataset_folders.DEFAULT_CONFIG
        content = dataset_folders.default_config_content(self.definition.default_config)
        if not final.exists() or final.read_bytes() != content:
            staged.parent.mkdir()
            staged.write_bytes(content)
            transaction.add(staged.parent, final.parent)
