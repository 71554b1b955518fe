"""Builds and opens datasets by name."""

from __future__ import annotations

import collections
import dataclasses
from collections.abc import Sequence
from typing import Any

import tensorflow_datasets as tfds

from sartorius_cassava_datasets.building.competition import REGISTERED, VERSION, Competition
from sartorius_cassava_datasets.checks import whole_number
from sartorius_cassava_datasets.errors import UsageError
from sartorius_cassava_datasets.formats.paths import PathLike
from sartorius_cassava_datasets.parallel import Runner, ThreadRunner
from sartorius_cassava_datasets.store.configs import Config
from sartorius_cassava_datasets.store.data_source import DataSource
from sartorius_cassava_datasets.store.layout import DatasetName, data_root
from sartorius_cassava_datasets.store.manifest import Manifest, read_manifest
from sartorius_cassava_datasets.store.prepared import open_prepared
from sartorius_cassava_datasets.writing.beam_runner import BeamRunner
from sartorius_cassava_datasets.writing.preparing import Preparation
from sartorius_cassava_datasets.writing.settings import Settings


@dataclasses.dataclass(frozen=True)
class BuildResult:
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
    **settings: Any,
) -> list[BuildResult]:
    """Builds configs, decoding each image once for all of a dataset's resolutions.

    Args:
        *names: Such as "cassava_leaf_disease/224px". A fold view builds its resolution.
        source: The download, or a folder that holds the downloads.
        data_dir: Where prepared datasets live; TFDS's default if None.
        overwrite: Rebuild what is prepared.
        workers: Threads; one for each core if None.
        beam_options: Beam's flags, to build on Beam.
        **settings: `num_folds`, `seed`, `folds`, `exclude`, `skip_bad` and `num_shards`.
    """
    if not names:
        raise UsageError(f"Name what to build, such as {next(iter(REGISTERED))!r}.")
    wanted: dict[Competition, list[Config]] = collections.defaultdict(list)
    for name in map(_current_version, names):
        wanted[name.competition].append(name.config)
    chosen = Settings(**settings)
    if len(wanted) > 1 and (chosen.folds or chosen.exclude):
        raise UsageError("--folds and --exclude name one dataset's images. Build each on its own.")
    runner: Runner = ThreadRunner(None if workers is None else whole_number("workers", workers, 1))
    if beam_options is not None:
        runner = BeamRunner(options=list(beam_options))
    results = []
    for competition, configs in wanted.items():
        preparation = Preparation(
            competition, data_root(data_dir), source, None, chosen, overwrite, runner=runner
        )
        built = preparation.prepare(configs)
        for config in dict.fromkeys(config.without_fold() for config in configs):
            folder = preparation.folder(config)
            manifest = read_manifest(folder)
            assert manifest is not None
            results.append(BuildResult(str(folder), config in built, manifest))
    return results


def _current_version(text: str) -> DatasetName:
    name = DatasetName.parse(text)
    if not name.matches_version(VERSION):
        raise UsageError(f"This release builds version {VERSION}, not {name.version}.")
    return name


def open_builder(name: str, data_dir: PathLike | None = None) -> Any:
    """A prepared builder. Like `tfds.load`, it builds first if it must and finds the download."""
    parsed = _current_version(name)
    builder_class = tfds.builder_cls(parsed.competition.name)
    builder = builder_class(config=parsed.config.name, data_dir=data_dir)
    if not builder.is_prepared():
        builder.download_and_prepare()
    return builder


def data_source(name: str, *, split: Any, data_dir: PathLike | None = None) -> DataSource:
    """A split's examples with `len()` and `[i]`, as NumPy values, without TensorFlow.

    It checks each record's checksum and pickles, so PyTorch's and Grain's workers can use it.
    """
    parsed = DatasetName.parse(name)
    if parsed.name in REGISTERED and parsed.matches_version(VERSION):
        return DataSource(open_builder(name, data_dir).prepared, split)
    return DataSource(open_prepared(name, data_dir), split)
