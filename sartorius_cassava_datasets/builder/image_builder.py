"""`ImageBuilder`, the base of every dataset: what it declares, and how its generators are run."""

from __future__ import annotations

import functools
import os
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, ClassVar

import tensorflow_datasets as tfds
from etils import epath

from sartorius_cassava_datasets import tfds_internals
from sartorius_cassava_datasets.builder.definition import declared_no_data, single_values
from sartorius_cassava_datasets.builder.download_manager import Downloads, unpacked
from sartorius_cassava_datasets.builder.listing import Listing, list_examples
from sartorius_cassava_datasets.builder.preparing_builder import PreparingBuilder
from sartorius_cassava_datasets.builder.settings import DEFAULT_FOLDS
from sartorius_cassava_datasets.errors import Fault, SourceNotFound, UsageError
from sartorius_cassava_datasets.folds.duplicates.search import Search
from sartorius_cassava_datasets.io.paths import PathLike, to_path
from sartorius_cassava_datasets.io.problems import Problems
from sartorius_cassava_datasets.io.sources import FolderSource
from sartorius_cassava_datasets.store.configs import TEST, Config
from sartorius_cassava_datasets.tasks.schema import register_tasks
from sartorius_cassava_datasets.tasks.task import Example, Task, Traits, declared_targets


class ImageBuilder(PreparingBuilder, skip_registration=True):  # type: ignore[call-arg]
    """A `GeneratorBasedBuilder` with resolutions, folds and checked, parallel builds.

    A subclass writes TFDS's `_info`, `_split_generators` and `_generate_examples`.
    docs/builders.md explains them, and the optional attributes below.
    """

    # What is built, and how it is split into folds.
    RESOLUTIONS: ClassVar[tuple[str, ...]] = ("original",)
    TASKS: ClassVar[Sequence[type[Task]]] = ()
    TARGETS: ClassVar[Sequence[str] | Mapping[str, Mapping[str, object]]] = ()
    GROUP: ClassVar[str | None] = None
    PER: ClassVar[Sequence[str]] = ()
    STRATIFY: ClassVar[str | None] = None
    SEARCH: ClassVar[Search] = Search()

    # What its pixels mean.
    NO_DATA: ClassVar[float | None] = None
    ROUND_FLOATS: ClassVar[bool] = False
    UNSIGNED_CT: ClassVar[bool] = False
    CHANNEL_NAMES: ClassVar[Sequence[str]] = ()
    IS_SERIES: ClassVar[bool] = False
    SLIDES: ClassVar[bool] = False
    MIN_TISSUE: ClassVar[float | None] = None

    # What the dataset and its classes are called.
    TITLE: ClassVar[str] = ""
    CREDIT: ClassVar[str] = ""
    CLASSES: ClassVar[Sequence[str]] = ()
    CLASS_TITLES: ClassVar[Sequence[str]] = ()
    CLASSES_NUMBERED: ClassVar[bool] = False
    CLASSES_ORDERED: ClassVar[bool] = True
    CLASS_IDS: ClassVar[Sequence[int]] = ()
    VOID: ClassVar[int | None] = None

    # How its tables and submissions are written.
    ID_COLUMN: ClassVar[str | None] = None
    SEPARATOR: ClassVar[str] = " "
    EMPTY_MASK: ClassVar[str] = ""
    OBJECT_NAME: ClassVar[str] = "instance"
    RUN_ORDER: ClassVar[str] = "columns"
    RELATIVE_RUNS: ClassVar[bool] = False
    BOX_FORMAT: ClassVar[str | None] = None
    SUBMISSION_COLUMNS: ClassVar[Sequence[str]] = ()
    DISJOINT_SUBMISSIONS: ClassVar[bool] = False

    # How it is best trained on.
    AUGMENTATION: ClassVar[Mapping[str, Any]] = {}

    problems: Problems
    """What the generators have found wrong, while they run."""

    def __init_subclass__(cls, **kwargs: object) -> None:
        if vars(cls).get("BUILDER_CONFIGS"):
            raise UsageError(
                f"{cls.__name__} may not have BUILDER_CONFIGS: its configs are its RESOLUTIONS and "
                "their folds. Make a subclass for each variant of the data."
            )
        if isinstance(cls.RESOLUTIONS, str):
            cls.RESOLUTIONS = (cls.RESOLUTIONS,)
        views = ["", *(f"_fold{fold}" for fold in range(DEFAULT_FOLDS))]
        # `_raw` goes by name only: `tfds build` makes every listed config, and these are large.
        cls.BUILDER_CONFIGS = [
            _builder_config(resolution + view) for resolution in cls.RESOLUTIONS for view in views
        ]
        cls.builder_configs = tfds_internals.ConfigsByName(cls.BUILDER_CONFIGS, _builder_config)
        name = vars(cls).get("name") or tfds.core.naming.camelcase_to_snakecase(cls.__name__)
        inherited_names = [vars(base).get("name") for base in cls.__mro__[1:]]
        if name != "builder" and name in inherited_names:
            raise UsageError(f"A subclass of {name} is a dataset of its own. Give it another name.")
        super().__init_subclass__(**kwargs)
        register_tasks(cls.name, cls.TASKS)

    @classmethod
    def traits(cls) -> Traits:
        """The class's declarations, as its prepared folders store them."""
        return Traits(
            title=cls.TITLE or cls.name,
            credit=cls.CREDIT,
            group=cls.GROUP,
            stratify=cls.STRATIFY,
            classes=tuple(cls.CLASSES),
            class_titles=tuple(cls.CLASS_TITLES),
            classes_numbered=cls.CLASSES_NUMBERED,
            classes_ordered=cls.CLASSES_ORDERED,
            class_ids=tuple(cls.CLASS_IDS),
            void=cls.VOID,
            id_column=cls.ID_COLUMN,
            separator=cls.SEPARATOR,
            empty_mask=cls.EMPTY_MASK,
            object_name=cls.OBJECT_NAME,
            run_order=cls.RUN_ORDER,
            relative_runs=cls.RELATIVE_RUNS,
            box_format=cls.BOX_FORMAT,
            submission_columns=tuple(cls.SUBMISSION_COLUMNS),
            disjoint_submissions=cls.DISJOINT_SUBMISSIONS,
            augmentation=dict(cls.AUGMENTATION),
            per=(cls.PER,) if isinstance(cls.PER, str) else tuple(cls.PER),
            targets=declared_targets(cls.TARGETS),
            no_data=declared_no_data(cls.NO_DATA),
            ignores_no_data_tags=cls.NO_DATA is False,
            round_floats=cls.ROUND_FLOATS,
            unsigned_ct=cls.UNSIGNED_CT,
            channel_names=tuple(cls.CHANNEL_NAMES),
            is_series=cls.IS_SERIES,
            slides=cls.SLIDES or cls.MIN_TISSUE is not None,
            min_tissue=cls.MIN_TISSUE,
        )

    def report_fault(
        self,
        file: PathLike,
        problem: str,
        remedy: str,
        *,
        row: int | None = None,
        key: object = None,
    ) -> None:
        """For a generator that leaves an example out. The build fails with all faults together."""
        image_id = None if key is None else str(key)
        self.problems.faults.append(Fault(os.fspath(file), problem, remedy, row, image_id))

    def list_test_images(self, source: PathLike | None) -> Listing:
        """Runs the test generator alone, on `source` or on what lies in the usual places."""
        config = tfds.download.DownloadConfig() if source else None
        return self._list_examples(source, config, None, TEST)

    def _list_examples(
        self,
        source: PathLike | None,
        config: tfds.download.DownloadConfig | None,
        download_dir: PathLike | None,
        only: str | None = None,
    ) -> Listing:
        """Without a `DownloadConfig`, nothing is downloaded or unpacked."""

        def make_manager() -> tfds.download.DownloadManager:
            if config is None:
                raise SourceNotFound(f"{self.name} would have to be downloaded.")
            return tfds_internals.download_manager(self, download_dir, config)

        place = to_path(source or tfds_internals.manual_dir(self._data_root, download_dir))
        self.problems = Problems(os.fspath(place) if source else self.name)
        downloads = Downloads(make_manager, place, source is not None, only, self._as_manual_dir)
        generators = tfds_internals.split_generators(self, downloads)
        if self.definition.schema.has_inverted:
            generators = {split: _not_inverted(pairs) for split, pairs in generators.items()}
        if TEST in generators:
            generators = {**generators, TEST: self._noting_absent_features(generators[TEST])}
        return list_examples(generators, self.definition.schema, self.problems, only)

    def _noting_absent_features(
        self, pairs: Iterable[tuple[object, Example]]
    ) -> Iterator[tuple[object, Example]]:
        """Passes the test examples on, and notes the single values that none of them has."""
        schema = self.definition.schema
        absent = set(single_values(schema.features))
        absent -= set(schema.target.owned if schema.target else ())
        for key, example in pairs:
            absent = {name for name in absent if example.get(name) is None}
            yield key, example
        self.problems.train_only |= absent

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


def _not_inverted(pairs: Iterable[tuple[object, Example]]) -> Iterator[tuple[object, Example]]:
    """An image is not inverted, unless its generator says so or its file turns out to be."""
    for key, example in pairs:
        yield key, {"inverted": False, "mirror": 0.0, **example}


@functools.cache
def _builder_config(name: str) -> tfds.core.BuilderConfig:
    """Cached, since TFDS tells configs apart by identity."""
    return tfds.core.BuilderConfig(name=name, description=Config.parse(name).description)
