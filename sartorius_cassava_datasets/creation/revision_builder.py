"""The builder of a revision: a registered builder that reads another source under a new name."""

from __future__ import annotations

import dataclasses
import functools
import json
import types
from collections.abc import Sequence

import tensorflow_datasets as tfds

from sartorius_cassava_datasets import tfds_internals
from sartorius_cassava_datasets.builder import by_name
from sartorius_cassava_datasets.builder.definition import Definition
from sartorius_cassava_datasets.builder.image_builder import ImageBuilder
from sartorius_cassava_datasets.builder.listing import Listing
from sartorius_cassava_datasets.io.paths import PathLike
from sartorius_cassava_datasets.store import dataset_folders

REVISION = "revision.json"


@dataclasses.dataclass(frozen=True)
class Revision:
    """What is remembered of a revision, in each of its prepared folders."""

    name: str
    version: str
    parent: str
    """The name of the builder that reads the source."""
    source: str


def revision_class(revision: Revision, resolutions: Sequence[str]) -> type[ImageBuilder]:
    """A subclass of the parent's builder, with the revision's name, version and source."""
    parent = tfds_internals.our_builders()[revision.parent]

    def definition(self: ImageBuilder) -> Definition:
        files = {REVISION: json.dumps(dataclasses.asdict(revision), indent=1).encode()}
        inherited = parent.definition.func(self)
        return dataclasses.replace(inherited, files=files)

    def list_examples(self: ImageBuilder, source: PathLike | None, *arguments: object) -> Listing:
        return parent._list_examples(self, source or revision.source, *arguments)

    def reduce(self: ImageBuilder) -> tuple[object, ...]:
        """No module holds the class, so a Beam worker makes it anew."""
        return _new_revision_builder, (revision, resolutions), self.__getstate__()

    attributes = {
        "__module__": __name__,
        "__reduce__": reduce,
        "name": revision.name,
        "VERSION": tfds.core.Version(revision.version),
        "RESOLUTIONS": tuple(resolutions),
        "REVISION": revision,
        "definition": functools.cached_property(definition),
        "_list_examples": list_examples,
    }
    options = {"skip_registration": True}
    return types.new_class("Revised", (parent,), options, lambda space: space.update(attributes))


def _new_revision_builder(revision: Revision, resolutions: Sequence[str]) -> ImageBuilder:
    return object.__new__(revision_class(revision, resolutions))


def find_revision(
    name: str, data_dir: PathLike | None, version: str | None = None
) -> type[ImageBuilder] | None:
    """The builder of that version, or else of the newest; None without its parent's class."""
    dataset_dir = dataset_folders.data_root(data_dir, name) / name
    folders = [f for f in dataset_folders.prepared_folders(dataset_dir) if (f / REVISION).exists()]
    wanted = dataset_folders.DatasetName(name, None, str(version) if "." in str(version) else None)
    folders.sort(key=lambda f: (wanted.matches_version(f.name), tfds.core.Version(f.name)))
    if not folders:
        return None
    stored = json.loads((folders[-1] / REVISION).read_bytes())
    revision = Revision(*(stored[field.name] for field in dataclasses.fields(Revision)))
    default = dataset_folders.DatasetName(name).config(data_dir)
    if revision.name != name or revision.parent not in tfds_internals.our_builders() or not default:
        return None
    return revision_class(revision, [default.stored])


by_name.FINDERS.append(find_revision)
