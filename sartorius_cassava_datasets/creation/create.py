"""`scd.create`."""

from __future__ import annotations

import dataclasses
import functools
import json
import math
import numbers
import os
import posixpath
import re
import sys
from collections.abc import Callable, Iterable, Sequence
from typing import Any, Literal

import tensorflow_datasets as tfds
from etils import epath

from sartorius_cassava_datasets import tfds_internals
from sartorius_cassava_datasets.builder import by_name
from sartorius_cassava_datasets.builder.by_name import BuildResult
from sartorius_cassava_datasets.builder.earlier_folds import read_earlier_folds
from sartorius_cassava_datasets.builder.image_builder import ImageBuilder
from sartorius_cassava_datasets.builder.settings import DEFAULT_FOLDS, Settings
from sartorius_cassava_datasets.creation import places
from sartorius_cassava_datasets.creation.arguments import Arguments
from sartorius_cassava_datasets.creation.created_builder import (
    CreatedBuilder,
    Revision,
    builder_class,
    created_folders,
    find_class,
    find_revision,
    revision_class,
)
from sartorius_cassava_datasets.creation.decisions import survey, with_group
from sartorius_cassava_datasets.creation.readers.label_readers import MultiLabel
from sartorius_cassava_datasets.creation.readers.mask_reader import MaskFiles
from sartorius_cassava_datasets.creation.readers.target_reader import TargetReader
from sartorius_cassava_datasets.creation.recipe import FORMAT, Recipe
from sartorius_cassava_datasets.creation.source_images import SourceImages
from sartorius_cassava_datasets.errors import DataError, UsageError, warn
from sartorius_cassava_datasets.io.paths import PathLike
from sartorius_cassava_datasets.store import dataset_folders
from sartorius_cassava_datasets.store.configs import Config
from sartorius_cassava_datasets.store.manifest import read_manifest
from sartorius_cassava_datasets.store.transaction import Transaction, clear_remains
from sartorius_cassava_datasets.wording import listed


def create(
    name: str,
    *,
    images: PathLike | None = None,
    target: TargetReader | Sequence[TargetReader] | None = None,
    table: Any = None,
    id: str | None = None,
    path: str | None = None,
    test: PathLike | None = None,
    unlabeled: PathLike | None = None,
    group: str | Literal[False] | None = None,
    stratify: str | None = None,
    keep: str | Sequence[str] = (),
    pixel_size: str | float | None = None,
    near_duplicates: bool | None = None,
    resolutions: str | Sequence[str] = ("original",),
    version: str = "1.0.0",
    like: str | None = None,
    source: PathLike | None = None,
    data_dir: PathLike | None = None,
    overwrite: bool = False,
    workers: int | None = None,
    beam_options: Sequence[str] | None = None,
    **settings: Any,
) -> list[BuildResult]:
    """Builds a dataset from files, and makes it known by its name wherever `data_dir` is used.

    It prints its decisions to stderr and stores them, for every later build to follow.
    docs/create.md has the details, and the call for each usual layout.

    Args:
        name: The dataset's name.
        images: A folder or zip, searched at any depth, or a pattern such as "train/{id}/*.png".
        target: `Label`, `MultiLabel`, `Value`, `MaskFiles`, `Runs` or `Coco`, or a list of them.
        table: A CSV file or a DataFrame.
        id: Its column of ids. By default, the one that names the images.
        path: A column with each image's path inside `images`, where ids are not file names.
        test: Like `images`, for the test split. It may be the same folder.
        unlabeled: Like `test`, for images without annotations.
        group: A column whose equal values stay in one fold. By default, one that looks like a
            patient's or a video's id; False for none.
        stratify: A column to stratify by, instead of the first target.
        keep: Columns to store as features.
        pixel_size: Micrometres a pixel: a column or a number.
        near_duplicates: Whether they stay in one fold, or only identical images do. By default
            they do, or with `source` it is as in `like`.
        resolutions: What to build now. The first is the default, and others are built on demand.
        version: The dataset's version.
        like: A prepared dataset whose folds are kept.
        source: In place of `images` and the rest: a download to read as `like` reads its own.
        data_dir: Where prepared datasets live; TFDS's default if None.
        overwrite: Rebuild this version, in every resolution that is prepared.
        workers: Threads; one for each core if None.
        beam_options: Beam's flags, to build on Beam.
        **settings: `num_folds`, `seed`, `folds`, `exclude`, `skip_bad`, `num_shards` and
            `allow_leaks`.
    """
    # With its config and version, so that a later resolution finds the same folds.
    like = like and read_earlier_folds(like, data_dir).name
    chosen, version = Settings(like=like, **settings), str(version)
    wanted = [Config.parse(text).stored for text in _texts(resolutions)]
    if not wanted or not re.fullmatch(r"(0|[1-9][0-9]*)(\.(0|[1-9][0-9]*)){2}", version):
        raise UsageError("Give at least one resolution, and a version of the form 1.0.0.")
    dataset_dir = dataset_folders.data_root(data_dir, name) / name
    _check_name(name, dataset_dir)
    given: dict[str, Any] = {
        "images": images, "target": target, "table": table, "id": id, "path": path, "test": test,
        "unlabeled": unlabeled, "group": group, "stratify": stratify, "keep": keep or None,
        "pixel_size": pixel_size,
    }  # fmt: skip
    options: dict[str, Any] = {
        "data_dir": dataset_dir.parent,
        "overwrite": overwrite,
        "workers": workers,
        **vars(chosen),
    }
    earlier = _recipe_of(like, data_dir) if like else None
    if source is None and images is not None:
        root, arguments = rooted_arguments(**given, near_duplicates=near_duplicates)
    elif source is None or not like or any(value is not None for value in given.values()):
        raise UsageError("Give `images` and what describes them, or else only `like` and `source`.")
    elif earlier:
        arguments = earlier.arguments
        if not earlier.root or arguments.frame is not None:
            raise UsageError(
                f"{like} was not read from one folder. Give `like` with `images` and the rest."
            )
        root = places.relocated(earlier.root, places.absolute(source), arguments.paths)
        if near_duplicates is not None:
            arguments = dataclasses.replace(arguments, near_duplicates=bool(near_duplicates))
    elif near_duplicates is not None:
        raise UsageError(
            f"The builder of {like} decides on near-duplicates. Give only `like` and `source`."
        )
    else:
        model = _class_of(like, data_dir)
        parent = model.REVISION.parent if hasattr(model, "REVISION") else model.name
        revision = Revision(name, version, parent, places.absolute(source))
        return _build(
            revision_class(revision, wanted)(source=source, **options), wanted, beam_options
        )
    arguments = _with_mask_patterns(arguments, root)
    _check_arguments(arguments)

    def stored_class() -> type[CreatedBuilder] | None:
        is_prepared = any(folder.name == version for folder in created_folders(dataset_dir))
        return find_class(name, data_dir, version) if is_prepared and not overwrite else None

    if before := stored_class():
        if arguments.group is None:
            arguments = dataclasses.replace(arguments, group=before.RECIPE.arguments.group)
        root, arguments = _rooted_as(before.RECIPE, root, arguments)
        _refuse_other_arguments(before.RECIPE, arguments, dataset_dir)
        inputs = SourceImages(arguments, root, before.RECIPE.survey.id_column)
        recipe = dataclasses.replace(before.RECIPE, root=root, arguments=arguments)
    else:
        num_folds = chosen.num_folds or (2 if chosen.folds or like else DEFAULT_FOLDS)
        inputs = with_group(SourceImages(arguments, root), num_folds, earlier)
        decided = earlier if earlier and earlier.format == FORMAT else None
        recipe = Recipe(name, version, root, inputs.arguments, survey(inputs, decided))
    _print_decisions(recipe)

    def check_rival() -> None:
        """Another `create` may have landed while this one read its source or waited."""
        if not before and (rival := stored_class()):
            _refuse_other_arguments(rival.RECIPE, recipe.arguments, dataset_dir)

    configs = list(dict.fromkeys([*(before.RESOLUTIONS[:1] if before else ()), *wanted]))
    builder = builder_class(recipe, configs)(source=root or inputs.images.folder, **options)
    builder.surveyed = inputs
    return _build(builder, wanted, beam_options, check_rival)


def _print_decisions(recipe: Recipe) -> None:
    if recipe.survey.decisions:
        lines = "".join(f"\n  {decision}" for decision in recipe.survey.decisions)
        print(f"Decisions for {recipe.name}:{recipe.version}:{lines}", file=sys.stderr)


def _recipe_of(like: str, data_dir: PathLike | None) -> Recipe | None:
    parsed = dataset_folders.DatasetName.parse(like)
    found = find_class(parsed.name, data_dir, parsed.version)
    return found.RECIPE if found else None


def _class_of(like: str, data_dir: PathLike | None) -> Any:
    parsed = dataset_folders.DatasetName.parse(like)
    if found := by_name.builder_class(parsed.name, data_dir, parsed.version):
        return found
    raise UsageError(f"To read a source as {parsed.name} does, import the module that defines it.")


def _build(
    builder: ImageBuilder,
    names: Sequence[str],
    beam_options: Sequence[str] | None,
    check_under_lock: Callable[[], None] = lambda: None,
) -> list[BuildResult]:
    beam = None if beam_options is None else list(beam_options)
    preparation = builder.preparation(tfds.download.DownloadConfig(beam_options=beam))
    preparation = dataclasses.replace(preparation, source_may_be_gone=False, keeps_settings=False)
    configs = list(map(Config.parse, dict.fromkeys(names)))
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


def rooted_arguments(
    *,
    target: Any = None,
    table: Any = None,
    keep: Any = (),
    pixel_size: Any = None,
    near_duplicates: bool | None = None,
    **others: Any,
) -> tuple[str, Arguments]:
    """The folder above all the given paths, and the arguments as plain data relative to it."""
    targets = tuple(target if isinstance(target, list | tuple) else [target] * (target is not None))
    if not all(isinstance(each, TargetReader) for each in targets):
        raise UsageError(f"A target is such as scd.Label('column'), and not {target!r}.")
    if not isinstance(pixel_size, str | None):
        if not isinstance(pixel_size, numbers.Real) or not 0 < float(pixel_size) < math.inf:
            raise UsageError(f"pixel_size must be a column or a number above 0, not {pixel_size}.")
        pixel_size = float(pixel_size)
    for name, value in others.items():
        if name == "group" and value is False:
            continue
        if not isinstance(value, str | os.PathLike | None) or value == "":
            raise UsageError(f"{name} must be one name or path, not {value!r}.")
    is_file = isinstance(table, str | os.PathLike | None)
    others |= {"table": table} if is_file else {"frame": _as_csv(table, targets)}
    said = Arguments(
        targets=targets,
        keep=tuple(_texts(keep)),
        pixel_size=pixel_size,
        near_duplicates=near_duplicates is None or bool(near_duplicates),
        **others,
    )
    said = said.with_paths(places.absolute)
    root = places.common_root(said.paths)
    return root, said.with_paths(functools.partial(places.relative, root=root))


def _texts(value: Any) -> list[str]:
    return [value] if isinstance(value, str) else list(map(str, () if value is None else value))


def _as_csv(frame: Any, targets: Sequence[TargetReader]) -> str:
    if not hasattr(frame, "to_csv") or not hasattr(frame, "columns"):
        raise UsageError(f"table must be a path or a DataFrame, not {type(frame).__name__}.")
    for target in targets:
        if isinstance(target, MultiLabel) and target.column in list(frame.columns):
            cells = frame[target.column].map(_as_json_list)
            frame = frame.assign(**{str(target.column): cells})
    has_index = any(name is not None and name not in frame.columns for name in frame.index.names)
    return frame.to_csv(index=has_index, lineterminator="\n")


def _as_json_list(cell: Any) -> Any:
    if isinstance(cell, str) or not isinstance(cell, Iterable):
        return cell
    return json.dumps([str(name) for name in cell])


def _with_mask_patterns(said: Arguments, root: str) -> Arguments:
    """Masks that lie among the images are told from them by their names."""
    targets = []
    for target in said.targets:
        if isinstance(target, MaskFiles) and target.pattern == said.images:
            pattern = target.suggested_pattern(SourceImages(said, root))
            if pattern is None:
                raise UsageError(
                    "Masks that lie among the images need a pattern, such as "
                    f"'{SourceImages(said, root).images.folder}/{{id}}_mask.png'."
                )
            target = dataclasses.replace(target, pattern=pattern)
        targets.append(target)
    return dataclasses.replace(said, targets=tuple(targets))


def _check_arguments(said: Arguments) -> None:
    if not said.targets:
        raise UsageError(
            "Give a target: scd.Label, MultiLabel, Value, MaskFiles, Runs or Coco. "
            "`scd create NAME --images DIR --table FILE` suggests one."
        )
    if not said.has_table and (columns := [*filter(None, [said.id]), *said.columns]):
        raise UsageError(f"There is no table to read {listed(list(map(repr, columns)))} from.")
    lists_images = said.has_table or any(target.coco_files for target in said.targets)
    if said.images in (said.test, said.unlabeled) and not lists_images:
        raise UsageError(
            "Only a table or a COCO file tells the splits of one folder apart. Give one, or a "
            "pattern for each split, such as 'images/test_*.jpg'."
        )


def _check_name(name: str, dataset_dir: epath.Path) -> None:
    if not re.fullmatch(r"[a-z][a-z0-9_]*", name):
        raise UsageError(
            f"{name!r} is not a valid name. It has small letters, digits and _, a letter first. "
            "Resolutions and the version are arguments of their own."
        )
    clear_remains(dataset_dir)
    # Looked at before the recipes, since another `create` of this name may land at any moment.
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
    """Hidden files and empty folders are those of another `create` that is still running."""
    if not path.is_dir():
        return path.exists()
    return any(_holds_files(child) for child in path.iterdir() if not child.name.startswith("."))


def _rooted_as(before: Recipe, root: str, arguments: Arguments) -> tuple[str, Arguments]:
    """The same files may have had another root, since a sample submission bears on it."""

    def whole(top: str, paths: Sequence[str]) -> list[str]:
        return [posixpath.normpath(posixpath.join(top, path)) for path in paths]

    if whole(root, arguments.paths) != whole(before.root, before.arguments.paths):
        return root, arguments
    spellings = dict(zip(arguments.paths, before.arguments.paths, strict=True))
    return before.root, arguments.with_paths(spellings.__getitem__)


def _refuse_other_arguments(before: Recipe, arguments: Arguments, dataset_dir: epath.Path) -> None:
    if differences := arguments.differences(before.arguments):
        lines = "".join(f"\n  {difference}" for difference in differences)
        raise DataError(
            f"{before.name}:{before.version} in {dataset_dir.parent} was created with other "
            f"arguments:{lines}\nPass --overwrite (overwrite=True) to rebuild it, or choose "
            "another version, name or data_dir."
        )
