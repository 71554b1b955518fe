"""The builders that `create` makes, from a recipe or as a revision, and how a name finds them."""

from __future__ import annotations

import dataclasses
import functools
import json
import types
from collections.abc import Callable, Iterator, Sequence
from typing import Any, ClassVar

import numpy as np
import tensorflow_datasets as tfds
from etils import epath

from sartorius_cassava_datasets import tfds_internals
from sartorius_cassava_datasets.builder import by_name
from sartorius_cassava_datasets.builder.definition import Definition
from sartorius_cassava_datasets.builder.download_manager import Downloads
from sartorius_cassava_datasets.builder.image_builder import ImageBuilder
from sartorius_cassava_datasets.builder.listing import Listing
from sartorius_cassava_datasets.creation import other_splits
from sartorius_cassava_datasets.creation.decisions import check_decisions_stand
from sartorius_cassava_datasets.creation.kept_columns import feature_name, parse_pixel_size
from sartorius_cassava_datasets.creation.places import absolute, relocated, whole_source
from sartorius_cassava_datasets.creation.recipe import FORMAT, Recipe
from sartorius_cassava_datasets.creation.source_images import Entry, SourceImages, folder_entries
from sartorius_cassava_datasets.errors import DataError, SourceNotFound
from sartorius_cassava_datasets.folds.duplicates.search import Search
from sartorius_cassava_datasets.io.paths import PathLike, to_path
from sartorius_cassava_datasets.io.table_values import quoted
from sartorius_cassava_datasets.store import dataset_folders
from sartorius_cassava_datasets.store.configs import TEST, TRAIN, UNLABELED
from sartorius_cassava_datasets.store.manifest import RECIPE
from sartorius_cassava_datasets.tasks.task import Example
from sartorius_cassava_datasets.wording import counted

CREATE_AGAIN = (
    "Run `scd create` again with --overwrite (overwrite=True) to rebuild every resolution, or "
    "with a new --version to keep both."
)


class CreatedBuilder(ImageBuilder, skip_registration=True):  # type: ignore[call-arg]
    """Its subclasses are not in TFDS's registry: two data_dirs may each have one of a name."""

    MANUAL_DOWNLOAD_INSTRUCTIONS = (
        "Give a folder that is laid out like the one it was created from."
    )
    RECIPE: ClassVar[Recipe]
    surveyed: SourceImages | None = None
    """The source as `create` has just read it, which saves reading it again."""

    def __reduce__(self) -> tuple[Any, ...]:
        return _new_builder, (self.RECIPE, self.RESOLUTIONS), self.__getstate__()

    @functools.cached_property
    def definition(self) -> Definition:
        files = {RECIPE: self.RECIPE.to_json()}
        return dataclasses.replace(super().definition, files=files, rebuild=CREATE_AGAIN)

    def _info(self) -> Any:
        said, survey = self.RECIPE.arguments, self.RECIPE.survey
        shape, dtype = (None, None, survey.channels), np.dtype(survey.dtype).type
        features = {"image": tfds.features.Image(shape=shape, dtype=dtype, doc="The whole image.")}
        for target, found in zip(said.targets, survey.targets, strict=True):
            features |= target.features(found)
        features |= {kept.name: kept.feature() for kept in survey.kept}
        if said.pixel_size is not None:
            doc = "Micrometres a pixel, at the original size; -1 if unknown."
            features["pixel_size"] = tfds.features.Scalar(dtype=np.float32, doc=doc)
        first = survey.targets[0].feature
        return tfds.core.DatasetInfo(
            builder=self,
            features=tfds.features.FeaturesDict(features),
            supervised_keys=("image", "mask" if first == "instances" else first),
            description="Images and their annotations, read by `scd.create`.",
        )

    def _as_manual_dir(self, downloads: Downloads) -> epath.Path:
        """Zips are read in place."""
        if downloads.is_given or not self.RECIPE.root:
            return downloads.place
        if not to_path(self.RECIPE.root).exists():
            raise SourceNotFound(
                f"{self.name} was created from {self.RECIPE.root}, which is not there. Pass its "
                'new place to `scd build` as --source, or as builder_kwargs={"source": PATH}.'
            )
        return to_path(self.RECIPE.root)

    def _split_generators(self, dl_manager: Any) -> dict[str, Any]:
        recipe = self.RECIPE
        # Paths that share no folder are remembered whole, and cannot move.
        top = recipe.root and absolute(dl_manager.manual_dir)
        root = relocated(recipe.root, top, recipe.arguments.paths)
        inputs = self.surveyed or SourceImages(recipe.arguments, root, recipe.survey.id_column)
        self.surveyed = None
        self.problems.place, self.problems.source = root or inputs.images.path, whole_source(top)
        places = {TRAIN: True, TEST: recipe.arguments.test, UNLABELED: recipe.arguments.unlabeled}
        return {split: self._generate_examples(inputs, split) for split in places if places[split]}

    def _generate_examples(self, inputs: SourceImages, split: str) -> Iterator[tuple[str, Example]]:
        said, survey = self.RECIPE.arguments, self.RECIPE.survey
        if split == TRAIN and self.RECIPE.format < FORMAT:
            check_decisions_stand(inputs, self.RECIPE, CREATE_AGAIN)
        readers: list[Callable[[Entry], Example]] = [self._read_columns]
        entries = self._entries(inputs, split)
        for target, found in zip(said.targets, survey.targets, strict=True):
            if split == TRAIN:
                readers.append(target.reader(inputs, found))
            elif split == TEST:
                readers.append(target.test_reader(entries, found))
        for entry in entries:
            example: Example = {"image": entry.image}
            for read in readers:
                example |= read(entry)
            if entry.is_valid:
                yield entry.image_id, example
            elif entry.image:
                self.problems.invalid.append((split, entry.image_id, {"image": entry.image}))
            self.problems.faults += entry.faults
        self.problems.faults += inputs.problems.faults
        self.problems.notes += inputs.problems.notes
        inputs.problems.faults, inputs.problems.notes = [], []

    def _entries(self, inputs: SourceImages, split: str) -> list[Entry]:
        said, survey = self.RECIPE.arguments, self.RECIPE.survey
        if split == TRAIN:
            _note_unused_files(inputs)
            return inputs.entries
        place = inputs.place(said.test if split == TEST else said.unlabeled)
        if split == TEST:
            entries = other_splits.test_entries(inputs, place, survey)
        else:
            names = other_splits.unlabeled_names(inputs)
            entries = folder_entries(place, names, True, survey.ids_have_extension)
        if self.RECIPE.format == FORMAT:  # An older dataset's resolutions must stay alike.
            other_splits.add_groups(inputs, place, entries, survey)
        if not entries:
            self.problems.notes.append(
                f"{place.path} has no {split} image, so there is no such split."
            )
        if not place.same_as(inputs.images):
            inputs.note_left_out(_maybe_images(place.other_names), _NOT_IMAGES, place)
        return entries

    def _read_columns(self, entry: Entry) -> Example:
        example = {kept.name: kept.read(entry) for kept in self.RECIPE.survey.kept}
        if isinstance(size := self.RECIPE.arguments.pixel_size, str):
            size = entry.optional(size, parse_pixel_size, -1.0)
        return example if size is None else example | {"pixel_size": size}


_NOT_IMAGES = "they do not have an image's extension"


def _maybe_images(names: Sequence[str]) -> list[str]:
    return [name for name in names if not name.lower().endswith((".csv", ".json", ".txt", ".md"))]


def _note_unused_files(inputs: SourceImages) -> None:
    said, images = inputs.arguments, inputs.images
    inputs.note_left_out(_maybe_images(images.other_names), _NOT_IMAGES, images)
    if inputs.names_repeat and not said.has_table and "/" in inputs.entries[-1].image_id:
        inputs.problems.notes.append(
            f"File names repeat across the folders of {images.path}, so ids hold the folder too, "
            f"as in {inputs.entries[-1].image_id!r}. If one folder is a copy, narrow --images."
        )
    unused = other_splits.unused_names(inputs)
    lister = inputs.table.file if said.has_table else "the COCO data"
    if unused and any(target.unlisted_images is None for target in said.targets):
        raise DataError(
            f"{lister} has no row for {counted(len(unused), 'image')} of {images.path}, such as "
            f"{quoted(unused[0], 200)}. If it lists only the images that have a mask, pass "
            "--unlisted empty (Runs(unlisted='empty')) to `scd create`. Else give the same folder "
            "as --test or --unlabeled to keep them, or pass --unlisted skip."
        )
    remedy = "If it is whole, give the same folder as --test or --unlabeled to keep them"
    inputs.note_left_out(unused, f"{lister} does not list them. {remedy}", images)


def builder_class(recipe: Recipe, resolutions: Sequence[str]) -> type[CreatedBuilder]:
    said, survey = recipe.arguments, recipe.survey
    with_classes = [found for found in survey.targets if found.classes]
    own_classes = [found for found in with_classes if found.feature != "label"]
    attributes: dict[str, Any] = {
        "__module__": __name__,
        "name": recipe.name,
        "RECIPE": recipe,
        "VERSION": tfds.core.Version(recipe.version),
        "RESOLUTIONS": tuple(resolutions),
        "GROUP": feature_name(said.group) if said.group else None,
        "STRATIFY": said.stratify and feature_name(said.stratify),
        "CLASSES": own_classes[0].classes if own_classes else (),
        "CLASS_TITLES": with_classes[0].titles if with_classes else (),
        "SEARCH": Search(near_duplicates=said.near_duplicates),
        "SUBMISSION_COLUMNS": survey.submission_columns,
        "ID_COLUMN": survey.id_column,
    }
    # Backwards, so that the dataset's first target has the last word.
    for target, found in reversed(list(zip(said.targets, survey.targets, strict=True))):
        attributes |= target.attributes(found)
    return types.new_class(
        "Created", (CreatedBuilder,), {"skip_registration": True}, lambda ns: ns.update(attributes)
    )


def _new_builder(recipe: Recipe, resolutions: Sequence[str]) -> CreatedBuilder:
    return object.__new__(builder_class(recipe, resolutions))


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
        "__reduce__": lambda self: (
            _new_revision_builder,
            (revision, resolutions),
            self.__getstate__(),
        ),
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


def find_revision(name: str, data_dir: PathLike | None, version: str | None = None) -> Any:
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


def created_folders(dataset_dir: epath.Path) -> list[epath.Path]:
    return [
        folder
        for folder in dataset_folders.prepared_folders(dataset_dir)
        if (folder / RECIPE).exists()
    ]


def find_class(
    name: str, data_dir: PathLike | None, version: str | None = None
) -> type[CreatedBuilder] | None:
    """The builder of that version if there is one, and else of the newest."""
    dataset_dir = dataset_folders.data_root(data_dir, name) / name
    if not (folders := created_folders(dataset_dir)):
        return None
    wanted = dataset_folders.DatasetName(name, None, str(version) if "." in str(version) else None)
    versions = sorted({folder.name for folder in folders}, key=tfds.core.Version, reverse=True)
    chosen = next(filter(wanted.matches_version, versions), versions[0])
    folders = [folder for folder in folders if folder.name == chosen]
    default = dataset_folders.DatasetName(name).config(data_dir)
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


by_name.FINDERS.extend([find_class, find_revision])
