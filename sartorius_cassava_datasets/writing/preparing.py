"""Prepares a competition's configs: keeps the current, refuses the stale, builds the rest."""

from __future__ import annotations

import dataclasses
import functools
import json
import os
from collections.abc import Sequence
from typing import Any

from etils import epath

from sartorius_cassava_datasets import tfds_internals
from sartorius_cassava_datasets.building.competition import RELEASE_NOTES, VERSION, Competition
from sartorius_cassava_datasets.errors import DataError
from sartorius_cassava_datasets.formats.paths import PathLike, to_path
from sartorius_cassava_datasets.parallel import Runner, ThreadRunner
from sartorius_cassava_datasets.sources import locating
from sartorius_cassava_datasets.sources.listing import Listing, list_source
from sartorius_cassava_datasets.store.configs import Config, fold_of
from sartorius_cassava_datasets.store.layout import TRIALS, dataset_folder, prepared_folders
from sartorius_cassava_datasets.store.manifest import (
    SOURCE,
    Manifest,
    folds_fingerprint,
    read_manifest,
)
from sartorius_cassava_datasets.store.staging import (
    clear_remains,
    publish,
    staging_area,
    write_atomically,
)
from sartorius_cassava_datasets.writing.drafting import Draft, Plan, make_draft, make_plan, warn
from sartorius_cassava_datasets.writing.encoding import Job
from sartorius_cassava_datasets.writing.features import info_arguments
from sartorius_cassava_datasets.writing.freshness import (
    SourceComparison,
    check_shards_present,
    forgotten_settings,
    setting_differences,
)
from sartorius_cassava_datasets.writing.release import finish_folder
from sartorius_cassava_datasets.writing.settings import Settings
from sartorius_cassava_datasets.writing.shards import plan_shards, write_shards


@dataclasses.dataclass(frozen=True)
class Preparation:
    competition: Competition
    data_dir: epath.Path
    source: PathLike | None = None
    """The source that the user gave. Only a given one is compared with prepared data."""
    manual_dir: PathLike | None = None
    settings: Settings = dataclasses.field(default_factory=Settings)
    overwrite: bool = False
    trial: int | None = None
    """TFDS's `max_examples_per_split`."""
    runner: Runner = dataclasses.field(default_factory=ThreadRunner)
    source_may_be_gone: bool = False
    """True for a load, which needs no source once the data is prepared."""

    @property
    def root(self) -> epath.Path:
        return self.data_dir if self.trial is None else self.data_dir / TRIALS

    def folder(self, config: Config) -> epath.Path:
        return dataset_folder(self.root, self.competition.name, config.stored, VERSION)

    @functools.cached_property
    def listing(self) -> Listing:
        if self.source is not None:
            source = locating.open_source(self.competition, self.source)
        else:
            places = [self.manual_dir or self.data_dir / "downloads/manual", locating.KAGGLE_INPUT]
            source = locating.search_sources(self.competition, places)
        return list_source(self.competition, source)

    @functools.cached_property
    def _comparison(self) -> SourceComparison:
        return SourceComparison(self.listing)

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

    def is_current(self, config: Config) -> bool:
        """Whether the config is prepared. Raises DataError if from another source or settings."""
        if self.overwrite or self.trial is not None:
            return False
        clear_remains(self.root / self.competition.name)
        folder = self.folder(config)
        manifest = read_manifest(folder)
        if manifest is None:
            if folder.exists() and any(folder.iterdir()):
                raise DataError(
                    f"{folder} has no manifest.json, so it is not a whole prepared dataset. "
                    "Copy the folder again, or rebuild with --overwrite."
                )
            return False
        try:
            check_shards_present(folder, manifest)
            differences = setting_differences(self.settings, folder, manifest)
            if self._can_compare_source:
                differences += self._comparison.differences(folder, manifest)
        except (DataError, FileNotFoundError):
            if read_manifest(folder) == manifest:
                raise
            return self.is_current(config)  # A rebuild swapped the folder meanwhile.
        if differences:
            listed = "".join(f"\n  {difference}" for difference in differences)
            raise DataError(
                f"{manifest.full_name} in {self.root} was prepared from another source or with "
                f"other settings:{listed}\nPass --overwrite (overwrite=True) to rebuild it, or "
                "choose another data_dir. Without a source and settings, it loads as it is."
            )
        config.check_fold(manifest.settings["num_folds"])
        return True

    def prepare(self, configs: Sequence[Config]) -> list[Config]:
        """Builds the configs that are not prepared, in one pass, and returns their stored forms."""
        missing = [config for config in configs if not self.is_current(config)]
        if not missing:
            return []
        plan = make_plan(self.listing, self.settings, self.trial)
        for config in missing:
            config.check_fold(plan.num_folds)
        with staging_area(self.root / self.competition.name) as staging:
            # Another process may have built some while this one waited for its turn.
            stored = [config.without_fold() for config in missing if not self.is_current(config)]
            stored = list(dict.fromkeys(stored))
            if stored:
                self._build(stored, plan, staging)
        return stored

    def draft(self, configs: Sequence[Config], plan: Plan, spool: epath.Path) -> Draft:
        for note in self.listing.notes:
            warn(note)
        matches = [] if self.trial is not None else self._known_matches(plan)
        job = Job(
            self.competition, self.listing.source, tuple(configs), os.fspath(spool), matches is None
        )
        return make_draft(job, plan, self.runner, matches)

    def _build(self, configs: Sequence[Config], plan: Plan, staging: epath.Path) -> None:
        self._warn_of_forgotten_settings()
        draft = self.draft(configs, plan, staging)
        tasks, spool_order = [], {}
        for config in configs:
            (staging / config.name).mkdir()
            for split, pieces in draft.pieces(config).items():
                count = self.settings.num_shards
                tasks += plan_shards(staging / config.name, split, pieces, fold_of(split), count)
            for batch in {outcome.batch for outcome in draft.outcomes}:
                spool_order[draft.job.spool_file(config, batch)] = batch
        shards = write_shards(tasks, spool_order, self.runner, os.fspath(staging))
        source_record = json.dumps(draft.source_record).encode()
        for config in configs:
            folder = staging / config.name
            (folder / SOURCE).write_bytes(source_record)
            finish_folder(
                folder,
                dataclasses.replace(draft.manifest, config=config.name),
                [shard for shard in shards if epath.Path(shard.path).parent == folder],
                draft.rows,
                info_arguments(self.competition, config),
                class_column=self.competition.class_feature,
                config_description=config.description,
                release_notes=RELEASE_NOTES,
            )
        path, content = tfds_internals.default_config_file(
            staging.parent, self.competition.resolutions[0]
        )
        path.parent.mkdir(exist_ok=True)
        write_atomically(path, content)
        for config in configs:
            publish(staging / config.name, self.folder(config), staging)
        self._warn_of_other_folds(folds_fingerprint(draft.rows))

    def _siblings(self) -> list[tuple[epath.Path, Manifest]]:
        """The prepared resolutions of this version. A damaged one is no concern of this build."""
        siblings = []
        for folder in prepared_folders(self.root / self.competition.name):
            try:
                manifest = read_manifest(folder) if folder.name == VERSION else None
                if manifest and not manifest.is_trial:
                    siblings.append((folder, manifest))
            except DataError:
                continue
        return siblings

    def _known_matches(self, plan: Plan) -> list[dict[str, Any]] | None:
        """Takes the matches from another resolution of the same images, if there is one."""
        for folder, manifest in [] if self.overwrite else self._siblings():
            try:
                # An image that was skipped then may be readable now, and would shift the indexes.
                comparable = manifest.excluded == plan.excluded and not manifest.skipped
                if comparable and not self._comparison.differences(folder, manifest):
                    return manifest.matches
            except DataError:
                continue
        return None

    def _warn_of_forgotten_settings(self) -> None:
        """A build depends on its own arguments only, which surprises those who expect a memory."""
        for _, manifest in self._siblings():
            if forgotten := forgotten_settings(self.settings, manifest):
                warn(
                    f"{manifest.full_name} was prepared with {', '.join(forgotten)}, and this "
                    "build is not. For the same folds, stop it and give those again."
                )
                return

    def _warn_of_other_folds(self, fingerprint: str) -> None:
        others = [m.config or "" for _, m in self._siblings() if m.folds_fingerprint != fingerprint]
        if others:
            warn(
                f"The folds or indexes differ from those of {self.competition.name}/"
                f"{', '.join(others)}, prepared from another source or with other settings. "
                "Before you combine resolutions, rebuild one side to match the other."
            )
