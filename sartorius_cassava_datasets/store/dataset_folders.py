"""Dataset names, and where each lives under `data_dir`."""

from __future__ import annotations

import collections
import dataclasses
import difflib
import inspect
import json
import os
import re
import shlex
from collections.abc import Iterator
from typing import Protocol

import tensorflow_datasets as tfds
from etils import epath

from sartorius_cassava_datasets import tfds_internals
from sartorius_cassava_datasets.errors import DataError, UsageError, warn
from sartorius_cassava_datasets.io.paths import PathLike, is_local, to_path
from sartorius_cassava_datasets.store.configs import Config
from sartorius_cassava_datasets.store.manifest import MANIFEST, Manifest, read_manifest
from sartorius_cassava_datasets.store.transaction import (
    recover_interrupted_commit,
    retry_after_commit,
)
from sartorius_cassava_datasets.tasks.task import Traits

TRIALS = "trials"
"""The folder of `data_dir` for trial builds, where nothing can take one for the full dataset."""

DEFAULT_CONFIG = ".config/metadata.json"
"""The file of a dataset's folder from which plain TFDS, too, learns its default config."""
_DEFAULT_KEY = "default_config_name"

_SOURCE_NOTES = ("recipe.json", "revision.json")
"""The files in which `create` remembers a dataset's source."""

_NAME = re.compile(r"(\w+)(?:/(\w[\w.-]*))?(?::((?:[0-9]+|\*)(?:\.(?:[0-9]+|\*)){2}))?")
_VERSION = re.compile(r"[0-9]+\.[0-9]+\.[0-9]+")


class KnownBuilder(Protocol):
    """What the store asks of a dataset's class, where the program has defined one."""

    VERSION: tfds.core.Version
    RESOLUTIONS: tuple[str, ...]

    def traits(self) -> Traits: ...


def known_builder(name: str) -> KnownBuilder | None:
    """The class of the dataset of this name, if the program has defined one."""
    return tfds_internals.our_builders().get(name)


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

    def config(self, data_dir: PathLike | None) -> Config | None:
        """The named config, or the dataset's default. None for imported records."""
        if self.config_name:
            return Config.parse(self.config_name)
        if builder := known_builder(self.name):
            return Config.parse(builder.RESOLUTIONS[0])
        folder = data_root(data_dir, self.name) / self.name
        if (folder / DEFAULT_CONFIG).exists():
            return Config.parse(json.loads((folder / DEFAULT_CONFIG).read_bytes())[_DEFAULT_KEY])
        configs = [path.parent.name for path in prepared_folders(folder) if path.parent != folder]
        return Config.parse(configs[0]) if configs else None

    def unknown(self, data_dir: PathLike | None = None) -> UsageError:
        """The error for a name that no dataset has, with the names that exist."""
        root = data_root(data_dir)
        prepared = [manifest.name for _, manifest in list_prepared(root)]
        known = list(dict.fromkeys([*tfds_internals.our_builders(), *prepared]))
        close = difflib.get_close_matches(self.name, known, n=1, cutoff=0.4)
        hint = f" Did you mean {close[0]}?" if close else ""
        return UsageError(
            f"There is no dataset {self.name!r}.{hint} The datasets that are defined, or prepared "
            f"in {root}, are {', '.join(known)}.{_absence(root)}"
        )

    def matches_version(self, version: str) -> bool:
        """Whether a version fits this name's, in which `*` stands for any number."""
        wanted = (self.version or "*.*.*").split(".")
        return all(w in ("*", v) for w, v in zip(wanted, version.split("."), strict=True))


def data_roots(data_dir: PathLike | None) -> list[epath.Path]:
    """`data_dir`, or else TFDS's default and then those given to `tfds.core.add_data_dir`."""
    return [to_path(root) for root in ([data_dir] if data_dir else tfds_internals.data_dirs())]


def data_root(
    data_dir: PathLike | None, name: str = "", config: str | None = None, version: str | None = None
) -> epath.Path:
    """Of `data_roots`, the one with the dataset's newest matching version, or else the first.

    It first undoes any commit of that dataset which a killed command left unfinished.
    """
    roots = data_roots(data_dir)
    if not name:
        return roots[0]
    for root in roots:
        recover_interrupted_commit(root / name)
    if len(roots) == 1:
        return roots[0]
    holders = collections.defaultdict(list)
    for root in roots:
        for prepared_version in prepared_versions(root / name / (config or "")):
            if DatasetName(name, config, version).matches_version(prepared_version):
                holders[prepared_version].append(root)
    if not holders:
        if not config:
            for root in roots:
                if (root / name).is_dir():
                    return root
        return roots[0]
    newest = max(holders, key=tfds.core.Version)
    first, *others = holders[newest]
    copies = (read_manifest(dataset_folder(r, name, config, newest)) for r in (first, *others))
    if len({manifest and manifest.fingerprint for manifest in copies}) > 1:
        raise UsageError(
            f"{first} and {', '.join(map(str, others))} hold different copies of {name}. "
            "Choose one as data_dir."
        )
    return first


def default_config_content(config: str) -> bytes:
    """The content of `DEFAULT_CONFIG`."""
    return json.dumps({_DEFAULT_KEY: config}).encode()


def dataset_folder(root: epath.Path, name: str, config: str | None, version: str) -> epath.Path:
    """Where one version of one config lies under a `data_dir`."""
    return root / name / config / version if config else root / name / version


def prepared_versions(folder: epath.Path) -> list[str]:
    """The versions prepared in a config's folder, oldest first."""
    children = folder.iterdir() if folder.is_dir() else ()
    versions = [c.name for c in children if _VERSION.fullmatch(c.name) and (c / MANIFEST).exists()]
    return sorted(versions, key=tfds.core.Version)


def prepared_folders(dataset_dir: epath.Path) -> Iterator[epath.Path]:
    """Every prepared config and version of one dataset. No glob: a path may hold brackets."""
    if dataset_dir.is_dir():
        configs = [c for c in dataset_dir.iterdir() if not _VERSION.fullmatch(c.name)]
        for folder in [dataset_dir, *sorted(configs, key=os.fspath)]:
            yield from (folder / version for version in prepared_versions(folder))


def find_prepared(name: str, data_dir: PathLike | None = None) -> tuple[epath.Path, Config | None]:
    """The folder that holds `NAME[/CONFIG][:VERSION]`, by default in its newest version."""
    parsed = DatasetName.parse(name)
    config, builder = parsed.config(data_dir), known_builder(parsed.name)
    stored = config.stored if config else None
    root = data_root(data_dir, parsed.name, stored, parsed.version)
    folder = root / parsed.name / (stored or "")
    versions = retry_after_commit(root / parsed.name, lambda: prepared_versions(folder))
    if matching := [version for version in versions if parsed.matches_version(version)]:
        if builder and parsed.version is None:
            warn_of_newer_code(parsed.name, matching[-1], str(builder.VERSION))
        return folder / matching[-1], config
    if versions:
        raise DataError(f"{folder} holds version {', '.join(versions)}, not {parsed.version}.")
    if not builder and not (root / parsed.name).is_dir():
        raise parsed.unknown(data_dir)
    remedy = _how_to_build(parsed, stored, root, data_dir)
    if (root / TRIALS / parsed.name / (stored or "")).exists():
        remedy = f"There is only a trial, in {root / TRIALS}. {remedy}"
    raise DataError(f"{name} is not prepared in {root}.{_absence(root)} {remedy}")


def _absence(root: epath.Path) -> str:
    """A hint for a message, if `root` is a bucket with nothing in it.

    Not every kind of bucket tells a misspelt name from an empty folder.
    """
    return "" if is_local(root) or root.is_dir() else " Nothing is there: check the bucket's name."


def _how_to_build(
    name: DatasetName, config: str | None, root: epath.Path, data_dir: PathLike | None
) -> str:
    """The remedy for a dataset that is not prepared.

    Ends in a command that runs as it stands, but for what only the user knows.
    """
    folders = [f for f in prepared_folders(root / name.name) if name.matches_version(f.name)]
    manifests = [manifest for manifest in map(read_manifest, folders) if manifest]
    builder = known_builder(name.name)
    if manifests and not any(manifest.has_folds for manifest in manifests):
        return f"It was imported, as {', '.join(manifest.full_name for manifest in manifests)}."
    target = f"{name.name}/{config}" if config else name.name
    words = ["scd", "build", f"{target}:{name.version}" if name.version else target]
    if data_dir or root != data_roots(None)[0]:
        words += ["--data-dir", os.fspath(root)]
    if not builder and any((f / note).exists() for f in folders for note in _SOURCE_NOTES):
        return f"Build it with: {shlex.join(words)}"
    unknowns = ["the download for PATH"]
    if not builder or not builder.__module__.startswith(__name__.partition(".")[0] + "."):
        file = _defining_file(builder)
        words += ["--imports", file or "FILE.py"]
        if not file:
            unknowns.append("the file that defines it for FILE.py")
    return f"Build it, with {' and '.join(unknowns)}: {shlex.join(words)} --source PATH"


def _defining_file(builder: object) -> str | None:
    """The file of a builder's class; None for a class from a notebook or a prompt."""
    file = getattr(builder and inspect.getmodule(builder), "__file__", None)
    return os.path.abspath(file) if file else None


def find_any_config(name: str, data_dir: PathLike | None = None) -> epath.Path:
    """Like `find_prepared`, for what all configs share: a name without one takes any there is."""
    parsed = DatasetName.parse(name)
    folders = prepared_folders(data_root(data_dir, parsed.name) / parsed.name)
    if not parsed.config_name:
        matching = [folder for folder in folders if parsed.matches_version(folder.name)]
        if matching:
            return max(matching, key=lambda folder: tfds.core.Version(folder.name))
    return find_prepared(name, data_dir)[0]


def warn_of_newer_code(name: str, prepared: str, code: str) -> None:
    """Warns if the prepared version is older than its builder's."""
    if tfds.core.Version(prepared) < tfds.core.Version(code):
        warn(
            f"Opening {name} at version {prepared}, the newest that is prepared; its builder is at "
            f"{code}. Give the source to build that, or put :{prepared} after the name."
        )


def list_prepared(root: epath.Path) -> list[tuple[epath.Path, Manifest]]:
    """Everything that this package has prepared or imported in a `data_dir`."""
    if not root.is_dir():
        return []
    datasets = []
    for dataset_dir in sorted(root.iterdir(), key=os.fspath):
        if dataset_dir.name in ("downloads", TRIALS):
            continue
        try:
            recover_interrupted_commit(dataset_dir)
            for folder in prepared_folders(dataset_dir):
                if manifest := read_manifest(folder):
                    datasets.append((folder, manifest))
        except (DataError, PermissionError) as error:
            warn(str(error))
    return datasets
