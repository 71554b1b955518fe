"""Prepares a dataset's configs: keeps the current, refuses the stale, builds the rest."""

from __future__ import annotations

import dataclasses
import functools
import json
import os
from collections.abc import Callable, Sequence
from typing import Any

from etils import epath

from sartorius_cassava_datasets.errors import DataError, SourceNotFound, warn
from sartorius_cassava_datasets.formats.paths import PathLike, to_path
from sartorius_cassava_datasets.parallel import Runner, ThreadRunner
from sartorius_cassava_datasets.store import layout
from sartorius_cassava_datasets.store.configs import Config, fold_of
from sartorius_cassava_datasets.store.manifest import (
    GEOMETRY,
    SOURCE,
    Manifest,
    folds_fingerprint,
    read_manifest,
)
from sartorius_cassava_datasets.store.prepared import Prepared, check_shards_present, warn_of_trial
from sartorius_cassava_datasets.store.staging import (
    Transaction,
    check_replaceable,
    clear_remains,
    look_settled,
)
from sartorius_cassava_datasets.writing import freshness
from sartorius_cassava_datasets.writing.definition import Definition
from sartorius_cassava_datasets.writing.drafting import Draft, make_draft
from sartorius_cassava_datasets.writing.earlier_folds import EarlierFolds, read_earlier_folds
from sartorius_cassava_datasets.writing.encoding import Job
from sartorius_cassava_datasets.writing.listing import Listing
from sartorius_cassava_datasets.writing.release import finish_folder, restage_folder
from sartorius_cassava_datasets.writing.selection import Selection, check_sizes, select
from sartorius_cassava_datasets.writing.settings import Settings
from sartorius_cassava_datasets.writing.shards import plan_shards, write_shards
from sartorius_cassava_datasets.writing.stored_features import stored_features

Siblings = list[tuple[epath.Path, Manifest]]


@dataclasses.dataclass(frozen=True)
class Preparation:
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

    @property
    def root(self) -> epath.Path:
        return self.data_dir if self.trial is None else self.data_dir / layout.TRIALS

    @property
    def dataset_dir(self) -> epath.Path:
        return self.root / self.definition.name

    def folder(self, config: Config) -> epath.Path:
        return self.dataset_dir / config.stored / self.definition.version

    @functools.cached_property
    def listing(self) -> Listing:
        return self.list_examples()

    @functools.cached_property
    def _build_settings(self) -> Settings:
        given = {name: value for name, value in vars(self.settings).items() if value is not None}
        return Settings(**{**self.definition.default_settings, **given})

    @functools.cached_property
    def _selection(self) -> Selection:
        return select(self.listing, self._build_settings, self.trial, self._earlier)

    @functools.cached_property
    def _earlier(self) -> EarlierFolds | None:
        like = self._build_settings.like
        return read_earlier_folds(like, self.data_dir) if like else None

    @functools.cached_property
    def _comparison(self) -> freshness.SourceComparison:
        return freshness.SourceComparison(self.listing, self.definition.schema)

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
        clear_remains(self.dataset_dir)
        folder = self.folder(config)
        manifest = look_settled(self.dataset_dir, lambda: read_manifest(folder))
        if manifest is None:
            if folder.exists() and any(folder.iterdir()):
                raise DataError(
                    f"{folder} has no manifest.json, so it is not a whole prepared dataset. "
                    "Copy the folder again, or rebuild with --overwrite."
                )
            return False
        try:
            check_shards_present(folder, manifest)
            differences = freshness.declaration_differences(self.definition, manifest)
            differences += freshness.setting_differences(self.settings, folder, manifest)
            differences += freshness.moved_images(
                self._earlier if self.settings.like else None, folder
            )
            if self._can_compare_source:
                differences += self._comparison.differences(folder, manifest)
        except (DataError, FileNotFoundError):
            if read_manifest(folder) == manifest:
                raise
            return self.is_current(config)  # A rebuild swapped the folder meanwhile.
        freshness.refuse_stale(manifest, self.root, differences)
        if not self._can_compare_source and freshness.code_has_changed(self.definition, manifest):
            warn(
                f"The code of {self.definition.name} has changed since {manifest.full_name} was "
                "prepared, and its VERSION has not, so the data may be stale. Raise VERSION, "
                "rebuild with overwrite=True, or give the source to have the two compared."
            )
        config.check_fold(manifest.settings["num_folds"])
        return True

    def missing(self, configs: Sequence[Config]) -> list[Config]:
        """The stored configs to build. Whatever can be refused without reading an image is."""
        missing = [config for config in configs if not self.is_current(config)]
        for config in missing:
            check_replaceable(self.folder(config))
            config.check_fold(self._selection.num_folds)
            check_sizes(self._selection, config)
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
        siblings = self._siblings()
        self._warn_of_forgotten_settings(siblings)
        for note in self.listing.problems.notes:
            warn(note)
        matches = [] if self.trial is not None else self._known_matches(siblings)
        search = self.definition.search if matches is None else None
        job = Job(self.definition.schema, tuple(configs), os.fspath(staging), search)
        draft = make_draft(self.definition, job, self._selection, self.runner, matches)
        self._write(draft, staging)
        for config in configs:
            transaction.add(staging / config.name, self.folder(config))
        self._stage_default_config(staging, transaction)
        kept = [m for folder, m in siblings if folder not in map(self.folder, configs)]
        self._warn_of_other_folds(kept, folds_fingerprint(draft.rows))
        return configs

    def update_info(self, config: Config, transaction: Transaction) -> None:
        """Describes a prepared config anew. Its records and folds stay as they are."""
        check_replaceable(self.folder(config))
        staged = transaction.staging_area(self.dataset_dir) / config.stored
        staged.mkdir()
        prepared = Prepared.open(self.folder(config))
        restage_folder(prepared, staged, self._info(config), self.definition)
        transaction.add(staged, self.folder(config))

    def _info(self, config: Config) -> dict[str, Any]:
        return {**self.definition.info, "features": stored_features(self.definition.schema, config)}

    def _write(self, draft: Draft, staging: epath.Path) -> None:
        tasks, spool_order = [], {}
        for config in draft.job.configs:
            (staging / config.name).mkdir()
            for split, pieces in draft.pieces(config).items():
                count = self._build_settings.num_shards
                tasks += plan_shards(staging / config.name, split, pieces, fold_of(split), count)
            for batch in {receipt.batch for receipt in draft.receipts}:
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
            own = [shard for shard in shards if epath.Path(shard.path).parent == folder]
            finish_folder(folder, manifest, own, draft.rows, self._info(config), self.definition)

    def _stage_default_config(self, staging: epath.Path, transaction: Transaction) -> None:
        staged, final = staging / layout.DEFAULT_CONFIG, self.dataset_dir / layout.DEFAULT_CONFIG
        content = layout.default_config_content(self.definition.default_config)
        if not final.exists() or final.read_bytes() != content:
            staged.parent.mkdir()
            staged.write_bytes(content)
            transaction.add(staged.parent, final.parent)

    def _siblings(self) -> Siblings:
        """The prepared resolutions of this version. A damaged one is no concern of this build."""
        siblings = []
        for folder in layout.prepared_folders(self.dataset_dir):
            try:
                manifest = read_manifest(folder) if folder.name == self.definition.version else None
                if manifest and not manifest.is_trial:
                    siblings.append((folder, manifest))
            except DataError:
                continue
        return siblings

    def _known_matches(self, siblings: Siblings) -> list[dict[str, Any]] | None:
        """Takes the matches from another resolution of the same images, if there is one."""
        for folder, manifest in [] if self.overwrite else siblings:
            try:
                # An image that was skipped then may be readable now, and would shift the indexes.
                if (
                    manifest.excluded == self._selection.excluded
                    and not manifest.skipped
                    and not freshness.declaration_differences(self.definition, manifest)
                    and not self._comparison.differences(folder, manifest)
                ):
                    return manifest.matches
            except DataError:
                continue
        return None

    def _warn_of_forgotten_settings(self, siblings: Siblings) -> None:
        """A build depends on its own arguments only, which surprises those who expect a memory."""
        for _, manifest in siblings:
            if forgotten := freshness.forgotten_settings(self._build_settings, manifest):
                warn(
                    f"{manifest.full_name} was prepared with {', '.join(forgotten)}, and this "
                    "build is not. For the same folds, stop it and give those again."
                )
                return

    def _warn_of_other_folds(self, kept: Sequence[Manifest], fingerprint: str) -> None:
        if others := [m.config or "" for m in kept if m.folds_fingerprint != fingerprint]:
            warn(
                f"The folds or indexes differ from those of {self.definition.name}/"
                f"{', '.join(others)}, prepared from another source or with other settings. "
                "Before you combine resolutions, rebuild one side to match the other."
            )
