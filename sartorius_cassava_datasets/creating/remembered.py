"""Created datasets by name, from the recipes in their prepared folders."""

from __future__ import annotations

import functools

import tensorflow_datasets as tfds
from etils import epath

from sartorius_cassava_datasets.builders import loading
from sartorius_cassava_datasets.creating.builder import CreatedBuilder, builder_class
from sartorius_cassava_datasets.creating.recipe import Recipe
from sartorius_cassava_datasets.creating.revising import find_revision
from sartorius_cassava_datasets.formats.paths import PathLike, to_path
from sartorius_cassava_datasets.store import layout
from sartorius_cassava_datasets.store.manifest import RECIPE


def created_folders(dataset_dir: epath.Path) -> list[epath.Path]:
    return [folder for folder in layout.prepared_folders(dataset_dir) if (folder / RECIPE).exists()]


def find_class(
    name: str, data_dir: PathLike | None, version: str | None = None
) -> type[CreatedBuilder] | None:
    """The builder of that version if there is one, and else of the newest."""
    dataset_dir = layout.data_root(data_dir, name) / name
    if not (folders := created_folders(dataset_dir)):
        return None
    wanted = layout.DatasetName(name, None, str(version) if "." in str(version) else None)
    versions = sorted({folder.name for folder in folders}, key=tfds.core.Version, reverse=True)
    chosen = next(filter(wanted.matches_version, versions), versions[0])
    folders = [folder for folder in folders if folder.name == chosen]
    default = layout.DatasetName(name).config(data_dir)
    resolutions = [*([default.stored] if default else []), *(f.parent.name for f in folders)]
    for file in (folder / RECIPE for folder in folders):
        found = _class_of(file.read_bytes(), str(file), tuple(dict.fromkeys(resolutions)))
        # They differ only in their root, if the source has moved between two builds.
        if to_path(found.RECIPE.root).exists():
            break
    return found if found.name == name else None


@functools.lru_cache(maxsize=16)
def _class_of(data: bytes, file: str, resolutions: tuple[str, ...]) -> type[CreatedBuilder]:
    return builder_class(Recipe.from_json(data, file), resolutions)


loading.FINDERS.extend([find_class, find_revision])
