"""`scd.create`: settles a recipe for a source, and builds the dataset from it."""

from __future__ import annotations

import dataclasses
import functools
import posixpath
import re
import sys
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Literal, TypeVar

import numpy.typing as npt
import tensorflow_datasets as tfds
from etils import epath

from sartorius_cassava_datasets import tfds_internals
from sartorius_cassava_datasets.builder import by_name
from sartorius_cassava_datasets.builder.by_name import BuildResult
from sartorius_cassava_datasets.builder.earlier_folds import read_earlier_folds
from sartorius_cassava_datasets.builder.image_builder import ImageBuilder
from sartorius_cassava_datasets.builder.settings import DEFAULT_FOLDS, Settings
from sartorius_cassava_datasets.creation import places
from sartorius_cassava_datasets.creation.argument_checks import (
    as_texts,
    check_arguments,
    rooted_arguments,
    with_mask_patterns,
    with_own_places,
)
from sartorius_cassava_datasets.creation.arguments import SourceArguments
from sartorius_cassava_datasets.creation.column_patterns import columns_to_keep
from sartorius_cassava_datasets.creation.created_builder import (
    CreatedBuilder,
    builder_class,
    created_folders,
    find_created,
)
from sartorius_cassava_datasets.creation.decisions import survey_source
from sartorius_cassava_datasets.creation.group_columns import choose_group
from sartorius_cassava_datasets.creation.readers.target_reader import TargetReader
from sartorius_cassava_datasets.creation.recipe import Recipe
from sartorius_cassava_datasets.creation.revision_builder import (
    Revision,
    find_revision,
    revision_class,
)
from sartorius_cassava_datasets.creation.slide_survey import DEFAULT_RESOLUTION
from sartorius_cassava_datasets.creation.source_images import SourceImages
from sartorius_cassava_datasets.creation.tag_columns import with_tags
from sartorius_cassava_datasets.errors import DataError, UsageError, warn
from sartorius_cassava_datasets.io.containers.container import temporary_files
from sartorius_cassava_datasets.io.paths import PathLike
from sartorius_cassava_datasets.store import dataset_folders
from sartorius_cassava_datasets.store.configs import Config
from sartorius_cassava_datasets.store.manifest import read_manifest
from sartorius_cassava_datasets.store.transaction import Transaction, recover_interrupted_commit

if TYPE_CHECKING:
    import pandas as pd

Builder = TypeVar("Builder", bound=ImageBuilder)

_VERSION = re.compile(r"(0|[1-9][0-9]*)(\.(0|[1-9][0-9]*)){2}")


@temporary_files()
def create(
    name: str,
    *,
    images: PathLike | None = None,
    target: TargetReader | Sequence[TargetReader] | None = None,
    table: PathLike | pd.DataFrame | None = None,
    id: str | None = None,
    path: str | None = None,
    test: PathLike | None = None,
    test_table: PathLike | pd.DataFrame | None = None,
    unlabeled: PathLike | None = None,
    group: str | Literal[False] | None = None,
    per: str | Sequence[str] = (),
    stratify: str | None = None,
    keep: str | Sequence[str] = (),
    pixel_size: str | float | None = None,
    channels: Sequence[str] | Sequence[int] | None = None,
    slices: int | None = None,
    allow_gaps: bool = False,
    unsigned_ct: bool = False,
    shape: Sequence[int] | None = None,
    channel_axis: int | None = None,
    no_data: float | Literal[False] | None = None,
    dtype: npt.DTypeLike | None = None,
    min_tissue: float | None = None,
    near_duplicates: bool | None = None,
    resolutions: str | Sequence[str] | None = None,
    version: str = "1.0.0",
    like: str | None = None,
    source: PathLike | None = None,
    data_dir: PathLike | None = None,
    overwrite: bool = False,
    workers: int | None = None,
    beam_options: Sequence[str] | None = None,
    num_folds: int | None = None,
    seed: int | None = None,
    folds: PathLike | None = None,
    exclude: PathLike | Sequence[PathLike] | None = None,
    skip_bad: bool | None = None,
    num_shards: int | None = None,
    allow_leaks: bool | None = None,
) -> list[BuildResult]:
    """Builds a dataset from files, and makes it known by its name wherever `data_dir` is used.

    It prints its decisions to stderr and stores them, for every later build to follow.
    docs/create.md has the details, and the call for each usual layout.

    Args:
        name: The dataset's name.
        images: A folder or zip, searched at any depth; an HDF5, Parquet or CSV container; or a
            pattern such as "train/{id}/*.png". With `{study}` in it, each row of the table
            serves all the images of a study.
        target: `Label`, `MultiLabel`, `Value`, `MaskFiles`, `Runs`, `Coco`, `Boxes`, `Voc` or
            `Yolo`, or a list of them.
        table: A CSV or Parquet file, or a DataFrame.
        id: Its column of ids. By default, the one that names the images.
        path: A column with each image's path inside `images`, where ids are not file names; or a
            pattern of columns, such as "video_{video}/{frame}.jpg".
        test: Like `images`, for the test split. It may be the same folder.
        test_table: The test images' rows. By default, the `test.csv` beside a `train.csv`.
        unlabeled: Like `test`, for images without annotations.
        group: A column whose equal values stay in one fold. By default, one that looks like a
            patient's or a video's id; False for none.
        per: The columns that name a study: it stays in one fold, and gets one prediction.
        stratify: A column to stratify by, instead of the first target.
        keep: Columns to store as features, or patterns such as "SOIL_*". "*" is all that the
            test rows have too.
        pixel_size: Micrometres a pixel: a column or a number.
        channels: What `{channel}` stands for in a pattern such as "train/{id}_{channel}.png", in
            order. Without `{channel}`, the bands to take from each file, counted from 1.
        slices: How many evenly spaced slices of each series become its channels, with a pattern
            such as "train/{id}/*.dcm".
        allow_gaps: Take a series though some of its slices are missing.
        unsigned_ct: Read CT as unsigned where its header says so, even if air then lies past bone.
        shape: The height and width, and perhaps channels, of flat pixels in a table.
        channel_axis: The axis of channels in arrays of three axes. By default, the short one.
        no_data: The value of pixels without a measurement. By default, the one that the files'
            tags give; False for none. NaN always counts.
        dtype: The type to store, to which floats are rounded. By default, one that holds every
            value, and a file is refused if there is none.
        min_tissue: Leave out the tiles of a slide of which less than this share is tissue.
        near_duplicates: Whether they stay in one fold, or only identical images do. By default
            they do, or with `source` it is as in `like`.
        resolutions: What to build now. The first is the default, and others are built on demand.
            If None, "original", or its tiles of 512 pixels for slides.
        version: The dataset's version.
        like: A prepared dataset whose folds are kept.
        source: In place of `images` and the rest: a download to read as `like` reads its own.
        data_dir: Where prepared datasets live; TFDS's default if None.
        overwrite: Rebuild this version, in every resolution that is prepared.
        workers: Threads; one for each core if None.
        beam_options: Beam's flags, to build on Beam.
        num_folds: How many folds; 5 by default.
        seed: The seed of the folds.
        folds: Your own table of id and fold.
        exclude: Ids to leave out, or a file of them.
        skip_bad: Leave out images with faults, and record them.
        num_shards: Shards in each split; by default it goes by size.
        allow_leaks: Keep given folds though they part duplicates or groups.
    """
    if like:  # With its config and version, so that a later resolution finds the same folds.
        like = read_earlier_folds(like, data_dir).name
    settings = Settings(
        num_folds=num_folds,
        seed=seed,
        folds=folds,
        exclude=exclude,
        skip_bad=skip_bad,
        num_shards=num_shards,
        like=like,
        allow_leaks=allow_leaks,
    )
    stored = [Config.parse(text).stored for text in as_texts(resolutions)]
    if resolutions is not None and not stored:
        raise UsageError("Give at least one resolution, or None for the default.")
    job = _Job(name, str(version), stored, data_dir, overwrite, workers, beam_options, settings)
    _check_job(job)
    earlier = _recipe_of(like, data_dir) if like else None

    if source is None:
        images, test = with_own_places(target, images, test)
    if source is None and images is not None:
        root, arguments = rooted_arguments(
            images=images,
            target=target,
            table=table,
            id=id,
            path=path,
            test=test,
            test_table=test_table,
            per=per,
            unlabeled=unlabeled,
            group=group,
            stratify=stratify,
            keep=keep,
            pixel_size=pixel_size,
            near_duplicates=near_duplicates,
            channels=channels,
            slices=slices,
            shape=shape,
            channel_axis=channel_axis,
            no_data=no_data,
            dtype=dtype,
            allow_gaps=allow_gaps,
            unsigned_ct=unsigned_ct,
            min_tissue=min_tissue,
        )
        return _create_from_arguments(job, root, arguments, earlier)

    described = (images, target, table, id, path, test, unlabeled, group, stratify, pixel_size)
    of_pixels = (channels, slices, shape, channel_axis, no_data, dtype, min_tissue)
    is_described = (
        len(keep)
        or len(per)
        or allow_gaps
        or unsigned_ct
        or any(value is not None for value in (*described, test_table, *of_pixels))
    )
    if source is None or not like or is_described:
        raise UsageError("Give `images` and what describes them, or else only `like` and `source`.")
    if earlier:
        root, arguments = _arguments_like(like, earlier, source, near_duplicates)
        return _create_from_arguments(job, root, arguments, earlier)
    if near_duplicates is not None:
        raise UsageError(
            f"The builder of {like} decides on near-duplicates. Give only `like` and `source`."
        )
    return _create_revision(job, like, source)


@dataclasses.dataclass(frozen=True)
class _Job:
    """What `create` is to build, where and how: all its arguments but those about the source."""

    name: str
    version: str
    resolutions: Sequence[str]
    """Empty until the source has told the default."""
    data_dir: PathLike | None
    overwrite: bool
    workers: int | None
    beam_options: Sequence[str] | None
    settings: Settings

    @functools.cached_property
    def dataset_dir(self) -> epath.Path:
        return dataset_folders.data_root(self.data_dir, self.name) / self.name

    def with_default_resolution(self, *, slides: bool) -> _Job:
        default = DEFAULT_RESOLUTION if slides else "original"
        return dataclasses.replace(self, resolutions=self.resolutions or [default])

    def prepared_class(self) -> type[CreatedBuilder] | None:
        """The builder of this version, if that is prepared and is not to be overwritten."""
        versions = [folder.name for folder in created_folders(self.dataset_dir)]
        if self.overwrite or self.version not in versions:
            return None
        return find_created(self.name, self.data_dir, self.version)

    def new_builder(self, builder_type: type[Builder], source: PathLike) -> Builder:
        return builder_type(
            source=source,
            data_dir=self.dataset_dir.parent,
            overwrite=self.overwrite,
            workers=self.workers,
            **vars(self.settings),
        )


def _create_from_arguments(
    job: _Job, root: str, arguments: SourceArguments[TargetReader], earlier: Recipe | None
) -> list[BuildResult]:
    """Settles the recipe, or takes the prepared one, and builds what is missing."""
    arguments = with_mask_patterns(arguments, root)
    inputs = with_tags(SourceImages(arguments, root))
    arguments = _with_settled_tags(arguments, inputs)
    check_arguments(arguments)
    if arguments.has_studies:
        column = inputs.study_column
        per = tuple(dict.fromkeys([column, *arguments.per]))
        arguments = dataclasses.replace(arguments, id=column, per=per)
        inputs = inputs.with_arguments(arguments)
    if (keep := columns_to_keep(inputs)) != arguments.keep:
        arguments = dataclasses.replace(arguments, keep=keep)
        inputs = inputs.with_arguments(arguments)
    if prepared := job.prepared_class():
        recipe, inputs = _prepared_recipe(job, prepared.RECIPE, root, arguments)
    else:
        recipe, inputs = _new_recipe(job, inputs, arguments, earlier)
    job = job.with_default_resolution(slides=recipe.survey.slides)
    resolutions = list(job.resolutions)
    if prepared:
        resolutions.insert(0, prepared.RESOLUTIONS[0])  # The default stays.
    _print_decisions(recipe)

    def check_rival() -> None:
        """Another `create` may have committed while this one read its source or waited."""
        if not prepared and (rival := job.prepared_class()):
            _refuse_other_arguments(rival.RECIPE, recipe.arguments, job.dataset_dir)

    created = builder_class(recipe, list(dict.fromkeys(resolutions)))
    builder = job.new_builder(created, recipe.root or inputs.images.folder)
    builder.surveyed = inputs
    del inputs  # The builder lets go of the table before it reads the images.
    return _build(job, builder, check_rival)


def _with_settled_tags(
    arguments: SourceArguments[TargetReader], inputs: SourceImages
) -> SourceArguments[TargetReader]:
    """The arguments with all that `with_tags` may have changed in the source's."""
    own = inputs.arguments
    return dataclasses.replace(
        arguments, tags=own.tags, id_tag=own.id_tag, id=own.id, group=own.group
    )


def _create_revision(job: _Job, like: str, source: PathLike) -> list[BuildResult]:
    """Reads a source with the builder of `like`, which is a class and not a recipe."""
    parsed = dataset_folders.DatasetName.parse(like)
    model = by_name.builder_class(parsed.name, job.data_dir, parsed.version)
    if model is None:
        raise UsageError(
            f"To read a source as {parsed.name} does, import the module that defines it."
        )
    parent = model.REVISION.parent if hasattr(model, "REVISION") else model.name
    job = job.with_default_resolution(slides=model.SLIDES)
    revision = Revision(job.name, job.version, parent, places.absolute(source))
    return _build(job, job.new_builder(revision_class(revision, job.resolutions), source))


def _arguments_like(
    like: str, earlier: Recipe, source: PathLike, near_duplicates: bool | None
) -> tuple[str, SourceArguments[TargetReader]]:
    """The root and the arguments that read `source` as `like` reads its own."""
    arguments = earlier.arguments
    if not earlier.root or arguments.frame is not None or arguments.test_frame is not None:
        raise UsageError(
            f"{like} was not read from one folder. Give `like` with `images` and the rest."
        )
    if near_duplicates is not None:
        arguments = dataclasses.replace(arguments, near_duplicates=bool(near_duplicates))
    return places.relocated(earlier.root, places.absolute(source), arguments.paths), arguments


def _new_recipe(
    job: _Job,
    inputs: SourceImages,
    arguments: SourceArguments[TargetReader],
    earlier: Recipe | None,
) -> tuple[Recipe, SourceImages]:
    """Surveys the source. It is returned too, so that the build need not read it again."""
    settings = job.settings
    least_folds = settings.num_folds or (2 if settings.folds or settings.like else DEFAULT_FOLDS)
    group = choose_group(inputs, least_folds, earlier)
    if group != arguments.group:
        arguments = dataclasses.replace(arguments, group=group)
        inputs = with_tags(inputs.with_arguments(arguments))
        arguments = _with_settled_tags(arguments, inputs)
    followed = None if earlier is None or earlier.unconfirmed else earlier
    by_scale = any(Config.parse(text).resolution.micrometres for text in job.resolutions)
    survey = survey_source(inputs, arguments.targets, followed, least_folds, by_scale=by_scale)
    return Recipe(job.name, job.version, inputs.root, arguments, survey), inputs


def _prepared_recipe(
    job: _Job, before: Recipe, root: str, arguments: SourceArguments[TargetReader]
) -> tuple[Recipe, SourceImages]:
    """The prepared version's recipe at this root, if the arguments are the same."""
    if arguments.group is None:
        arguments = dataclasses.replace(arguments, group=before.arguments.group)
        if arguments.group in before.arguments.tags:
            arguments = dataclasses.replace(arguments, tags=before.arguments.tags)
    root, arguments = _rooted_as(before, root, arguments)
    _refuse_other_arguments(before, arguments, job.dataset_dir)
    inputs = SourceImages(arguments, root, before.survey.id_column)
    return dataclasses.replace(before, root=root, arguments=arguments), inputs


def _print_decisions(recipe: Recipe) -> None:
    if recipe.survey.decisions:
        lines = "".join(f"\n  {decision}" for decision in recipe.survey.decisions)
        print(f"Decisions for {recipe.name}:{recipe.version}:{lines}", file=sys.stderr)


def _recipe_of(like: str, data_dir: PathLike | None) -> Recipe | None:
    parsed = dataset_folders.DatasetName.parse(like)
    created = find_created(parsed.name, data_dir, parsed.version)
    return created.RECIPE if created else None


def _build(
    job: _Job,
    builder: ImageBuilder,
    check_under_lock: Callable[[], None] = lambda: None,
) -> list[BuildResult]:
    """Builds the resolutions that are missing, in one transaction."""
    beam = None if job.beam_options is None else list(job.beam_options)
    preparation = builder.preparation(tfds.download.DownloadConfig(beam_options=beam))
    preparation = dataclasses.replace(preparation, source_may_be_gone=False, keeps_settings=False)
    configs = list(map(Config.parse, dict.fromkeys(job.resolutions)))
    if preparation.overwrite:  # Each folder holds the recipe, so none may keep the old one.
        folders = dataset_folders.prepared_folders(preparation.dataset_dir)
        version = preparation.definition.version
        configs += [Config.parse(f.parent.name) for f in folders if f.name == version]
    missing = preparation.missing(configs)
    with Transaction() as transaction:
        if missing:
            transaction.staging_area(preparation.dataset_dir)
            check_under_lock()
        built = preparation.build(missing, transaction)
    if not built:
        for note in preparation.listing.problems.notes:
            warn(note)
    return [
        BuildResult(str(preparation.folder(config)), config in built, manifest)
        for config in dict.fromkeys(configs)
        if (manifest := read_manifest(preparation.folder(config)))
    ]


def _check_job(job: _Job) -> None:
    if not _VERSION.fullmatch(job.version):
        raise UsageError("Give a version of the form 1.0.0.")
    _check_name(job.name, job.dataset_dir)


def _check_name(name: str, dataset_dir: epath.Path) -> None:
    """Refuses a name that is not valid, or that another dataset has."""
    if not re.fullmatch(r"[a-z][a-z0-9_]*", name):
        raise UsageError(
            f"{name!r} is not a valid name. It has small letters, digits and _, a letter first. "
            "Resolutions and the version are arguments of their own."
        )
    recover_interrupted_commit(dataset_dir)
    # Looked at before the recipes, since another `create` of this name may commit at any moment.
    is_in_tfds, is_in_use = tfds_internals.has_builder(name), _holds_files(dataset_dir)
    if name in tfds_internals.our_builders() or name in ("downloads", dataset_folders.TRIALS):
        owner = "this package or one of your builders"
    elif created_folders(dataset_dir) or find_revision(name, dataset_dir.parent):
        return
    elif is_in_tfds:
        owner = "a dataset of TFDS"
    elif is_in_use:
        owner = f"{dataset_dir}, which `create` did not make"
    else:
        return
    raise UsageError(f"The name {name!r} is taken by {owner}. Choose another, such as my_{name}.")


def _holds_files(path: epath.Path) -> bool:
    """Whether a folder is in use. Hidden files and empty folders are a running `create`'s."""
    if not path.is_dir():
        return path.exists()
    return any(_holds_files(child) for child in path.iterdir() if not child.name.startswith("."))


def _rooted_as(
    before: Recipe, root: str, arguments: SourceArguments[TargetReader]
) -> tuple[str, SourceArguments[TargetReader]]:
    """Spells the paths as `before` does, if they name the same files.

    Those may have had another root, since a sample submission bears on it.
    """

    def whole(top: str, paths: Sequence[str]) -> list[str]:
        return [posixpath.normpath(posixpath.join(top, path)) for path in paths]

    if whole(root, arguments.paths) != whole(before.root, before.arguments.paths):
        return root, arguments
    spellings = dict(zip(arguments.paths, before.arguments.paths, strict=True))
    return before.root, arguments.with_paths(spellings.__getitem__)


def _refuse_other_arguments(
    before: Recipe, arguments: SourceArguments[TargetReader], dataset_dir: epath.Path
) -> None:
    if differences := arguments.differences(before.arguments):
        lines = "".join(f"\n  {difference}" for difference in differences)
        raise DataError(
            f"{before.name}:{before.version} in {dataset_dir.parent} was created with other "
            f"arguments:{lines}\nPass --overwrite (overwrite=True) to rebuild it, or choose "
            "another version, name or data_dir."
        )
