"""The builder that follows a recipe, and how a dataset's name finds it."""

from __future__ import annotations

import dataclasses
import functools
import types
from collections.abc import Iterator, Sequence
from typing import ClassVar

import numpy as np
import tensorflow_datasets as tfds
from etils import epath

from sartorius_cassava_datasets.builder import by_name
from sartorius_cassava_datasets.builder.definition import Definition
from sartorius_cassava_datasets.builder.download_manager import Downloads
from sartorius_cassava_datasets.builder.image_builder import ImageBuilder
from sartorius_cassava_datasets.builder.listing import PATIENT
from sartorius_cassava_datasets.builder.stored_features import image_feature, inversion_features
from sartorius_cassava_datasets.creation import other_splits
from sartorius_cassava_datasets.creation.decisions import confirm_decisions
from sartorius_cassava_datasets.creation.entries import Entry, folder_entries
from sartorius_cassava_datasets.creation.image_assembly import ImageAssembler
from sartorius_cassava_datasets.creation.kept_columns import (
    KeptColumn,
    feature_name,
    for_other_table,
    parse_pixel_size,
    parse_pixel_spacing,
)
from sartorius_cassava_datasets.creation.name_groups import ORIGIN, origin_of
from sartorius_cassava_datasets.creation.named_targets import (
    NamedTarget,
    column_features,
    named_targets,
    scored_targets,
)
from sartorius_cassava_datasets.creation.other_splits import SplitEntries
from sartorius_cassava_datasets.creation.patients import patient_numbers
from sartorius_cassava_datasets.creation.places import Place, absolute, relocated, whole_source
from sartorius_cassava_datasets.creation.recipe import PixelReading, Recipe
from sartorius_cassava_datasets.creation.source_images import SourceImages
from sartorius_cassava_datasets.creation.study_checks import (
    refuse_disagreements,
    refuse_unknown_study,
)
from sartorius_cassava_datasets.errors import DataError, SourceNotFound
from sartorius_cassava_datasets.folds.duplicates.search import Search
from sartorius_cassava_datasets.io.handles import Channels, File
from sartorius_cassava_datasets.io.ids import id_stem
from sartorius_cassava_datasets.io.paths import PathLike, to_path
from sartorius_cassava_datasets.io.table_values import quoted
from sartorius_cassava_datasets.store import dataset_folders
from sartorius_cassava_datasets.store.configs import TEST, TRAIN, UNLABELED
from sartorius_cassava_datasets.store.manifest import RECIPE
from sartorius_cassava_datasets.tasks.task import Example, Traits
from sartorius_cassava_datasets.wording import counted

_DESCRIPTIONS = (
    ".csv",
    ".json",
    ".txt",
    ".md",
    ".yaml",
    ".yml",
    ".xml",
    ".names",
    ".labels",
    ".cache",
)

CREATE_AGAIN = (
    "Run `scd create` again with --overwrite (overwrite=True) to rebuild every resolution, or "
    "with a new --version to keep both."
)


class CreatedBuilder(ImageBuilder, skip_registration=True):  # type: ignore[call-arg]
    """The builder of a dataset that `create` made. It follows its class's `RECIPE`.

    Its subclasses are not in TFDS's registry: two data_dirs may each have one of a name.
    """

    MANUAL_DOWNLOAD_INSTRUCTIONS = (
        "Give a folder that is laid out like the one it was created from."
    )
    RECIPE: ClassVar[Recipe]
    surveyed: SourceImages | None = None
    """The source as `create` has just read it, which saves reading it again."""

    def __reduce__(self) -> tuple[object, ...]:
        return _new_builder, (self.RECIPE, self.RESOLUTIONS), self.__getstate__()

    @functools.cached_property
    def definition(self) -> Definition:
        files = {RECIPE: self.RECIPE.to_json()}
        return dataclasses.replace(super().definition, files=files, rebuild=CREATE_AGAIN)

    @classmethod
    def traits(cls) -> Traits:
        reading = cls.RECIPE.survey.pixels or PixelReading()
        ignores_tags = reading.ignores_no_data_tags
        return dataclasses.replace(super().traits(), ignores_no_data_tags=ignores_tags)

    def _info(self) -> tfds.core.DatasetInfo:
        arguments, survey = self.RECIPE.arguments, self.RECIPE.survey
        shape = (None, None, survey.channels)
        features = {"image": image_feature(shape, survey.dtype, "The whole image.")}
        if survey.pixels and survey.pixels.inverted:
            features |= inversion_features()
        targets = _targets_of(self.RECIPE)
        for target in targets:
            features |= target.renamed(target.reader.features(target.survey))
        features |= {kept.name: kept.feature() for kept in survey.kept}
        if arguments.pixel_size is not None or survey.slides:
            doc = "Micrometres a pixel, at the original size; -1 if unknown."
            features["pixel_size"] = tfds.features.Scalar(dtype=np.float32, doc=doc)
        if survey.groups_by_name:
            doc = "The video or the picture that the file's name tells of; empty if none."
            features[ORIGIN] = tfds.features.Text(doc=doc)
        first, *others = (target.name for target in scored_targets(targets))
        truth = "mask" if first == "instances" else first
        return tfds.core.DatasetInfo(
            builder=self,
            features=tfds.features.FeaturesDict(features),
            supervised_keys=(
                "image",
                {name: name for name in (first, *others)} if others else truth,
            ),
            description="Images and their annotations, read by `scd.create`.",
        )

    def _as_manual_dir(self, downloads: Downloads) -> epath.Path:
        """The given source, or else the one that it was created from. Zips are read in place."""
        if downloads.is_given or not self.RECIPE.root:
            return downloads.place
        if not to_path(self.RECIPE.root).exists():
            raise SourceNotFound(
                f"{self.name} was created from {self.RECIPE.root}, which is not there. Pass its "
                'new place to `scd build` as --source, or as builder_kwargs={"source": PATH}.'
            )
        return to_path(self.RECIPE.root)

    def _split_generators(self, dl_manager: Downloads) -> dict[str, Iterator[tuple[str, Example]]]:
        recipe = self.RECIPE
        # Paths that share no folder are remembered whole, and cannot move.
        top = absolute(dl_manager.manual_dir) if recipe.root else ""
        root = relocated(recipe.root, top, recipe.arguments.paths)
        inputs = self.surveyed or SourceImages(recipe.arguments, root, recipe.survey.id_column)
        self.surveyed, reading = None, recipe.survey.pixels or PixelReading()
        inputs.slides, inputs.channel_axis = reading.slides, reading.channel_axis
        self.problems.place, self.problems.source = root or inputs.images.path, whole_source(top)
        splits = [TRAIN]
        if recipe.arguments.test:
            splits.append(TEST)
        if recipe.arguments.unlabeled:
            splits.append(UNLABELED)
        return {split: self._generate_examples(inputs, split) for split in splits}

    def _generate_examples(self, inputs: SourceImages, split: str) -> Iterator[tuple[str, Example]]:
        if split == TRAIN and self.RECIPE.unconfirmed:
            confirm_decisions(inputs, self.RECIPE, CREATE_AGAIN)
        if split == TRAIN:
            _note_unused_files(inputs)
            images, kept = SplitEntries(inputs.entries), self.RECIPE.survey.kept
        else:
            images = self._other_entries(inputs, split)
            kept = for_other_table(
                self.RECIPE.survey.kept, images.cells, images.delimiter, images.file
            )
        entries = images.entries
        assembled = self._assemble(inputs, split, entries)
        pairs = zip(entries, assembled, strict=True)
        examples = [{"image": image, **self._read_columns(e, kept)} for e, image in pairs]
        for target in _targets_of(self.RECIPE) if split != UNLABELED else ():
            if split == TRAIN:
                read = target.reader.reader(inputs, target.survey)
            else:
                read = target.reader.test_reader(inputs, entries, target.survey)
            for entry, example in zip(entries, examples, strict=True):
                example |= target.renamed(read(entry))
        self._check_studies(split, images, examples)
        if inputs.is_listed:  # A hidden test set is read without the training images.
            for example, patient in zip(examples, patient_numbers(inputs, entries), strict=True):
                if patient is not None:
                    example[PATIENT] = patient
        for entry, example in zip(entries, examples, strict=True):
            if entry.is_valid:
                yield entry.image_id, example
            elif (image := example["image"]) and not entry.is_unreadable:
                self.problems.invalid.append((split, entry.image_id, {"image": image}))
            self.problems.faults += entry.faults
        self.problems.faults += inputs.problems.faults
        self.problems.notes += inputs.problems.notes
        inputs.problems.faults, inputs.problems.notes = [], []

    def _assemble(
        self, inputs: SourceImages, split: str, entries: Sequence[Entry]
    ) -> list[File | Channels | None]:
        """Each entry's image. One that lacks a channel or a slice becomes invalid."""
        arguments, reading = self.RECIPE.arguments, self.RECIPE.survey.pixels or PixelReading()
        path = {TEST: arguments.test, UNLABELED: arguments.unlabeled}.get(split)
        place = inputs.place(path) if path else inputs.images
        assembler = ImageAssembler(arguments, inputs.headers, reading, is_test=split == TEST)
        assemblies = assembler.assemble(place, entries)
        if flawed := [assembly.passed_over[0] for assembly in assemblies if assembly.passed_over]:
            self.problems.notes.append(
                f"Slices are missing or odd in {len(flawed):,} of the test series, which are "
                f"read from the slices that fit. One is {flawed[0]}."
            )
        for entry, assembly in zip(entries, assemblies, strict=True):
            entry.faults += assembly.faults
        return [assembly.image for assembly in assemblies]

    def _check_studies(self, split: str, images: SplitEntries, examples: Sequence[Example]) -> None:
        per = self.RECIPE.arguments.per
        if per and (split == TRAIN or (split == TEST and images.columns.issuperset(per))):
            for entry in images.entries:
                refuse_unknown_study(entry, per, images.file or entry.file)
        if per and split == TRAIN:
            scored = scored_targets(_targets_of(self.RECIPE))
            # As text, since NaN differs from itself.
            truths = [repr([example.get(t.name) for t in scored]) for example in examples]
            columns = [column for target in scored for column in target.reader.columns]
            refuse_disagreements(list(zip(images.entries, truths, strict=True)), per, columns)

    def _other_entries(self, inputs: SourceImages, split: str) -> SplitEntries:
        """The test or the unlabelled images. What the split leaves out is noted."""
        arguments, survey = self.RECIPE.arguments, self.RECIPE.survey
        path = arguments.test if split == TEST else arguments.unlabeled
        assert path is not None
        place = inputs.place(path)
        if split == TEST:
            images = other_splits.test_entries(inputs, place, survey)
        else:
            names = other_splits.unlabeled_names(inputs)
            images = SplitEntries(
                folder_entries(
                    place, names, with_folders=True, with_extension=survey.ids_have_extension
                )
            )
        if not self.RECIPE.unconfirmed:  # Its resolutions were built without, and must stay alike.
            other_splits.add_groups(inputs, place, images, survey)
        other_splits.add_header_tags(inputs, images)
        self.problems.faults += images.problems.faults
        self.problems.notes += images.problems.notes
        if split == TEST:
            lacking = (kept for kept in survey.kept if kept.column not in images.columns)
            self.problems.train_only |= {kept.name for kept in lacking}
            size = arguments.pixel_size
            if isinstance(size, str) and size not in images.columns and not survey.slides:
                self.problems.train_only.add("pixel_size")
        if not images.entries:
            self.problems.notes.append(
                f"{place.path} has no {split} image, so there is no such split."
            )
        if not place.same_as(inputs.images):
            _note_other_files(inputs, place)
        return images

    def _read_columns(self, entry: Entry, kept: Sequence[KeptColumn]) -> Example:
        """An image's kept columns, origin and pixel size."""
        example: Example = {column.name: column.read(entry) for column in kept}
        if grouping := self.RECIPE.survey.groups_by_name:
            example[ORIGIN] = origin_of(entry.name, grouping)
        if isinstance(size := self.RECIPE.arguments.pixel_size, str):
            parse = parse_pixel_spacing if size in entry.tag_columns else parse_pixel_size
            size = entry.optional(size, parse, -1.0)
        if size is None and self.RECIPE.survey.slides:
            size = -1.0  # The build takes the file's own.
        return example if size is None else example | {"pixel_size": size}


def _targets_of(recipe: Recipe) -> list[NamedTarget]:
    return named_targets(recipe.arguments.targets, recipe.survey.targets)


def _note_other_files(inputs: SourceImages, place: Place) -> None:
    names = [name for name in place.other_names if not name.lower().endswith(_DESCRIPTIONS)]
    others = [name for name in names if id_stem(name) == name]
    inputs.note_left_out(others, "they do not have an image's extension", place)
    if beside := [name for name in names if id_stem(name) != name]:
        pattern = f"**/*.{beside[0].rpartition('.')[2]}"
        cause = f"they lie among pictures. To take them instead, end the path with {pattern}"
        inputs.note_left_out(beside, cause, place)


def _note_unused_files(inputs: SourceImages) -> None:
    """Notes the files that no split has, and refuses them where they may have empty masks."""
    arguments, images = inputs.arguments, inputs.images
    _note_other_files(inputs, images)
    if inputs.names_repeat and not arguments.has_table and "/" in inputs.entries[-1].image_id:
        inputs.problems.notes.append(
            f"File names repeat across the folders of {images.path}, so ids hold the folder too, "
            f"as in {inputs.entries[-1].image_id!r}. If one folder is a copy, narrow --images."
        )
    unused = other_splits.unused_names(inputs)
    lister = "the COCO data" if inputs.coco else "the source's annotation"
    if arguments.has_table:
        lister = inputs.table.file
    if (
        unused
        and arguments.has_table
        and any(reader.unlisted_images is None for reader in arguments.targets)
    ):
        raise DataError(
            f"{lister} has no row for {counted(len(unused), 'image')} of {images.path}, such as "
            f"{quoted(unused[0], 200)}. If it lists only the images that have a mask, pass "
            "--unlisted empty (Runs(unlisted='empty')) to `scd create`. Else give the same folder "
            "as --test or --unlabeled to keep them, or pass --unlisted skip."
        )
    remedy = "If it is whole, give the same folder as --test or --unlabeled to keep them"
    inputs.note_left_out(unused, f"{lister} does not list them. {remedy}", images)


def builder_class(recipe: Recipe, resolutions: Sequence[str]) -> type[CreatedBuilder]:
    """The subclass of `CreatedBuilder` that follows a recipe."""
    arguments, survey = recipe.arguments, recipe.survey
    targets = _targets_of(recipe)
    plain = [target for target in targets if not target.is_listed]
    with_classes = [target.survey for target in plain if target.survey.classes]
    stored_as = {name: feature_name(name) for name in arguments.kept_columns}
    stored_as |= column_features(targets)
    group = ORIGIN if survey.groups_by_name else None
    mask_classes = [target for target in with_classes if target.feature != "label"]
    attributes: dict[str, object] = {
        "__module__": __name__,
        "name": recipe.name,
        "RECIPE": recipe,
        "VERSION": tfds.core.Version(recipe.version),
        "RESOLUTIONS": tuple(resolutions),
        "GROUP": stored_as[arguments.group] if arguments.group else group,
        "PER": tuple(stored_as[name] for name in arguments.per),
        "TARGETS": {target.name: target.own_traits for target in targets if target.is_listed},
        "STRATIFY": stored_as[arguments.stratify] if arguments.stratify else None,
        "CLASSES": mask_classes[0].classes if mask_classes else (),
        "CLASS_TITLES": with_classes[0].titles if with_classes else (),
        "SEARCH": Search(near_duplicates=arguments.near_duplicates),
        "SUBMISSION_COLUMNS": survey.submission_columns,
        "ID_COLUMN": survey.id_column,
    }
    attributes |= _pixel_attributes(recipe)
    attributes["UNSIGNED_CT"] = recipe.arguments.unsigned_ct
    # Backwards, so that the dataset's first target has the last word.
    for target in reversed(plain):
        attributes |= target.reader.attributes(target.survey)
    return types.new_class(
        "Created", (CreatedBuilder,), {"skip_registration": True}, lambda ns: ns.update(attributes)
    )


def _pixel_attributes(recipe: Recipe) -> dict[str, object]:
    arguments, survey = recipe.arguments, recipe.survey
    if survey.pixels is None:
        return {}
    names = [f"band {name}" if arguments.bands else name for name in arguments.channels]
    if arguments.slices:
        names = [f"{name} {n + 1}" for name in names for n in range(arguments.slices)]
    if widths := survey.pixels.widths:
        pairs = zip(names, widths, strict=True)
        names = [
            f"{name} {n + 1}" if count > 1 else name for name, count in pairs for n in range(count)
        ]
    return {
        "NO_DATA": survey.pixels.no_data,
        "ROUND_FLOATS": (arguments.dtype or "").startswith("float"),
        "CHANNEL_NAMES": names if len(names) == survey.channels else (),
        "SLIDES": survey.slides,
        "MIN_TISSUE": arguments.min_tissue,
        "IS_SERIES": bool(arguments.slices),
    }


def _new_builder(recipe: Recipe, resolutions: Sequence[str]) -> CreatedBuilder:
    """Unpickles a builder, whose class no module holds."""
    return object.__new__(builder_class(recipe, resolutions))


def created_folders(dataset_dir: epath.Path) -> list[epath.Path]:
    """A dataset's prepared folders that hold a recipe."""
    return [
        folder
        for folder in dataset_folders.prepared_folders(dataset_dir)
        if (folder / RECIPE).exists()
    ]


def find_created(
    name: str, data_dir: PathLike | None, version: str | None = None
) -> type[CreatedBuilder] | None:
    """The builder of that version if there is one, and else of the newest."""
    dataset_dir = dataset_folders.data_root(data_dir, name) / name
    if not (folders := created_folders(dataset_dir)):
        return None
    wanted = dataset_folders.DatasetName(name, None, str(version) if "." in str(version) else None)
    versions = sorted({folder.name for folder in folders}, key=tfds.core.Version, reverse=True)
    best_version = next(filter(wanted.matches_version, versions), versions[0])
    folders = [folder for folder in folders if folder.name == best_version]
    default = dataset_folders.DatasetName(name).config(data_dir)
    resolutions = [folder.parent.name for folder in folders]
    if default:
        resolutions.insert(0, default.stored)
    for file in (folder / RECIPE for folder in folders):
        created = _class_of(file.read_bytes(), str(file), tuple(dict.fromkeys(resolutions)))
        # They differ only in their root, if the source has moved between two builds.
        if to_path(created.RECIPE.root).exists():
            break
    return created if created.name == name else None


@functools.lru_cache(maxsize=16)
def _class_of(data: bytes, file: str, resolutions: tuple[str, ...]) -> type[CreatedBuilder]:
    return builder_class(Recipe.from_json(data, file), resolutions)


by_name.FINDERS.append(find_created)
