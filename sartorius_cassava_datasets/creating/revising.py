"""A revision of a dataset that has a class: that class's generators, over another download."""

from __future__ import annotations

import dataclasses
import functools
import json
import types
from collections.abc import Sequence
from typing import Any

import tensorflow_datasets as tfds

from sartorius_cassava_datasets import tfds_internals
from sartorius_cassava_datasets.builders.base import ImageBuilder
from sartorius_cassava_datasets.formats.paths import PathLike
from sartorius_cassava_datasets.store import layout
from sartorius_cassava_datasets.writing.definition import Definition
from sartorius_cassava_datasets.writing.listing import Listing

REVISION = "revision.json"


@dataclasses.dataclass(frozen=True)
class Revision:
    """What is remembered, in each prepared folder."""

    name: str
    version: str
    parent: str
    source: str


def revision_class(revision: Revision, resolutions: Sequence[str]) -> type[ImageBuilder]:
    parent = tfds_internals.our_builders()[revision.parent]

    def definition(self: Any) -> Definition:
        files = {REVISION: json.dumps(dataclasses.asdict(revision), indent=1).encode()}
        inherited = parent.definition.func(self)
        return dataclasses.replace(inherited, files=files)

    def list_examples(self: Any, source: PathLike | None, *arguments: Any) -> Listing:
        return parent._list_examples(self, source or revision.source, *arguments)

    attributes = {
        "__module__": __name__,
        "__reduce__": lambda self: (_new_builder, (revision, resolutions), self.__getstate__()),
        "name": revision.name,
        "VERSION": tfds.core.Version(revision.version),
        "RESOLUTIONS": tuple(resolutions),
        "REVISION": revision,
        "definition": functools.cached_property(definition),
        "_list_examples": list_examples,
    }
    options = {"skip_registration": True}
    return types.new_class("Revised", (parent,), options, lambda space: space.update(attributes))


def _new_builder(revision: Revision, resolutions: Sequence[str]) -> ImageBuilder:
    return object.__new__(revision_class(revision, resolutions))


def find_revision(name: str, data_dir: PathLike | None, version: str | None = None) -> Any:
    """The builder of that version, or else of the newest; None without its parent's class."""
    dataset_dir = layout.data_root(data_dir, name) / name
    folders = [f for f in layout.prepared_folders(dataset_dir) if (f / REVISION).exists()]
    wanted = layout.DatasetName(name, None, str(version) if "." in str(version) else None)
    folders.sort(key=lambda f: (wanted.matches_version(f.name), tfds.core.Version(f.name)))
    if not folders:
        return None
    stored = json.loads((folders[-1] / REVISION).read_bytes())
    revision = Revision(*(stored[field.name] for field in dataclasses.fields(Revision)))
    default = layout.DatasetName(name).config(data_dir)
    if revision.name != name or revision.parent not in tfds_internals.our_builders() or not default:
        return None
    return revision_class(revision, [default.stored])
