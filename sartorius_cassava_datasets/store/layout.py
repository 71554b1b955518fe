"""Dataset names, and where each lives under `data_dir`."""

from __future__ import annotations

import dataclasses
import difflib
import os
import re
import warnings
from collections.abc import Iterator

from etils import epath

from sartorius_cassava_datasets import tfds_internals
from sartorius_cassava_datasets.building.competition import REGISTERED, VERSION, Competition
from sartorius_cassava_datasets.errors import DataError, DataWarning, UsageError
from sartorius_cassava_datasets.formats.paths import PathLike, to_path
from sartorius_cassava_datasets.store.configs import Config
from sartorius_cassava_datasets.store.manifest import MANIFEST, Manifest, read_manifest

TRIALS = "trials"
"""The folder of `data_dir` for trial builds, where nothing can take one for the full dataset."""

_NAME = re.compile(r"(\w+)(?:/(\w[\w.-]*))?(?::((?:[0-9]+|\*)(?:\.(?:[0-9]+|\*)){2}))?")
_VERSION = re.compile(r"[0-9]+\.[0-9]+\.[0-9]+")


@dataclasses.dataclass(frozen=True)
class DatasetName:
    """`name[/config][:version]`, as TFDS writes it."""

    name: str
    config_name: str | None = None
    version: str | None = None

    @classmethod
    def parse(cls, text: str) -> DatasetName:
        match = _NAME.fullmatch(text) if isinstance(text, str) else None
        if not match:
            raise UsageError(f"{text!r} is not of the form NAME[/CONFIG][:VERSION].")
        return cls(*match.groups())

    @property
    def competition(self) -> Competition:
        if self.name not in REGISTERED:
            close = difflib.get_close_matches(self.name, REGISTERED, n=1, cutoff=0.4)
            hint = f" Did you mean {close[0]}?" if close else ""
            raise UsageError(
                f"There is no dataset {self.name!r}.{hint} The datasets are "
                f"{', '.join(REGISTERED)}; `scd list` also shows imported ones."
            )
        return REGISTERED[self.name]

    @property
    def config(self) -> Config:
        default = self.competition.resolutions[0]
        return Config.parse(self.config_name or default)

    def matches_version(self, version: str) -> bool:
        wanted = (self.version or "*.*.*").split(".")
        return all(w in ("*", v) for w, v in zip(wanted, version.split("."), strict=True))


def data_root(data_dir: PathLike | None, name: str = "", config: str | None = None) -> epath.Path:
    """`data_dir`, or TFDS's default. With a name, `tfds.core.add_data_dir` is heeded too."""
    if data_dir:
        return to_path(data_dir)
    return to_path(tfds_internals.find_data_dir(None, name or "_", config, VERSION))


def dataset_folder(root: epath.Path, name: str, config: str | None, version: str) -> epath.Path:
    return root / name / config / version if config else root / name / version


def prepared_versions(folder: epath.Path) -> list[str]:
    """The versions prepared in a config's folder, oldest first."""
    children = folder.iterdir() if folder.is_dir() else ()
    found = [c.name for c in children if _VERSION.fullmatch(c.name) and (c / MANIFEST).exists()]
    return sorted(found, key=lambda version: [int(part) for part in version.split(".")])


def prepared_folders(dataset_dir: epath.Path) -> Iterator[epath.Path]:
    """Every prepared config and version of one dataset. No glob: a path may hold brackets."""
    if dataset_dir.is_dir():
        configs = [c for c in dataset_dir.iterdir() if not _VERSION.fullmatch(c.name)]
        for folder in [dataset_dir, *sorted(configs, key=os.fspath)]:
            yield from (folder / version for version in prepared_versions(folder))


def list_prepared(root: epath.Path) -> list[tuple[epath.Path, Manifest]]:
    """Everything that this package has prepared or imported in a `data_dir`."""
    found = []
    for dataset_dir in sorted(root.iterdir(), key=os.fspath) if root.is_dir() else ():
        if dataset_dir.name in ("downloads", TRIALS):
            continue
        try:
            for folder in prepared_folders(dataset_dir):
                if manifest := read_manifest(folder):
                    found.append((folder, manifest))
        except (DataError, PermissionError) as error:
            warnings.warn(str(error), DataWarning, stacklevel=2)
    return found
