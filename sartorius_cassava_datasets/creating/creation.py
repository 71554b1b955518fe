"""`scd.create`."""

from __future__ import annotations

import dataclasses
import functools
import math
import numbers
import os
import re
from collections.abc import Iterable, Sequence
from typing import Any

import tensorflow_datasets as tfds
from etils import epath

from sartorius_cassava_datasets import tfds_internals
from sartorius_cassava_datasets.builders import loading
from sartorius_cassava_datasets.builders.base import ImageBuilder
from sartorius_cassava_datasets.builders.loading import BuildResult
from sartorius_cassava_datasets.creating import places
from sartorius_cassava_datasets.creating.arguments import Arguments
from sartorius_cassava_datasets.creating.builder import CreatedBuilder, builder_class
from sartorius_cassava_datasets.creating.inputs import Inputs
from sartorius_cassava_datasets.creating.labels import MultiLabel
from sartorius_cassava_datasets.creating.recipe import Recipe
from sartorius_cassava_datasets.creating.remembered import created_folders, find_class
from sartorius_cassava_datasets.creating.revising import Revision, find_revision, revision_class
from sartorius_cassava_datasets.creating.surveying import survey
from sartorius_cassava_datasets.creating.target import Target
from sartorius_cassava_datasets.errors import DataError, UsageError
from sartorius_cassava_datasets.formats.paths import PathLike
from sartorius_cassava_datasets.store import layout
from sartorius_cassava_datasets.store.configs import Config
from sartorius_cassava_datasets.store.manifest import read_manifest
from sartorius_cassava_datasets.store.staging import Transaction, clear_remains
from sartorius_cassava_datasets.wording import listed
from sartorius_cassava_datasets.writing.earlier_folds import read_earlier_folds
from sartorius_cassava_datasets.writing.settings import Settings


def create(
    name: str,
    *,
    images: PathLike | None = None,
    target: Target | Sequence[Target] | None = None,
    table: Any = None,
    id: str | None = None,
    path: str | None = None,
    test: PathLike | None = None,
    unlabeled: PathLike | None = None,
    group: str | None = None,
    stratify: str | None = None,
    keep: str | Sequence[str] = (),
    pixel_size: str | float | None = None,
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
        group: A column whose equal values stay in one fold.
        stratify: A column to stratify by, instead of the first target.
        keep: Columns to store as features.
        pixel_size: Micrometres a pixel: a column or a number.
        resolutions: What to build now. The first is the default, and others are built on demand.
        version: The dataset's version.
        like: A prepared dataset whose folds are kept.
        source: In place of `images` and the rest: a download to read as `like` reads its own.
        data_dir: Where prepared datasets live; TFDS's default if None.
        overwrite: Rebuild this version, in every resolution that is prepared.
        workers: Threads; one for each core if None.
        beam_options: Beam's flags, to build on Beam.
        **settings: `num_folds`, `seed`, `folds`, `exclude`, `skip_bad` and `num_shards`.
    """
    # With its config and version, so that a later resolution finds the same folds.
    like = like and read_earlier_folds(like, data_dir).name
    chosen, version = Settings(like=like, **settings), str(version)
    wanted = [Config.parse(text).stored for text in _texts(resolutions)]
    if not wanted or not re.fullmatch(r"(0|[1-9][0-9]*)(\.(0|[1-9][0-9]*)){2}", version):
        raise UsageError("Give at least one resolution, and a version of the form 1.0.0.")
    dataset_dir = layout.data_root(data_dir, name) / name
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
    if source is None and images is not None:
        root, arguments = rooted_arguments(**given)
    elif source is None or not like or any(value is not None for value in given.values()):
        raise UsageError("Give `images` and what describes them, or else only `like` and `source`.")
    elif issubclass(model := _class_of(like, data_dir), CreatedBuilder):
        arguments = model.RECIPE.arguments
        if not model.RECIPE.root or arguments.frame is not None:
            raise UsageError(
                f"{like} was not read from one folder. Give `like` with `images` and the rest."
            )
        root = places.relocated(model.RECIPE.root, places.absolute(source), arguments.paths)
    else:
        parent = model.REVISION.parent if hasattr(model, "REVISION") else model.name
        revision = Revision(name, version, parent, places.absolute(source), _as_data(chosen))
        others = [f.parent.name for f in layout.prepared_folders(dataset_dir) if f.name == version]
        revised = revision_class(revision, wanted)(source=source, **options)
        results = _build(revised, list(dict.fromkeys([*wanted, *others])), beam_options)
        return [r for r in results if r.built or r.manifest.config in wanted]
    _check_arguments(arguments)
    inputs = Inputs(arguments, root)
    prepared = [f.parent.name for f in created_folders(dataset_dir) if f.name == version]
    before = find_class(name, data_dir, version) if prepared and not overwrite else None
    if before is None:
        recipe = Recipe(name, version, root, arguments, survey(inputs), _as_data(chosen))
    else:
        _refuse_other_arguments(before.RECIPE, arguments, dataset_dir)
        recipe = dataclasses.replace(before.RECIPE, root=root, arguments=arguments)
    # All of a version's resolutions are compared or rebuilt, so that they never disagree.
    configs = list(dict.fromkeys([*(before.RESOLUTIONS[:1] if before else ()), *wanted, *prepared]))
    builder = builder_class(recipe, configs)(source=root or inputs.images.folder, **options)
    builder.surveyed = inputs
    results = _build(builder, list(dict.fromkeys([*wanted, *prepared])), beam_options)
    return [r for r in results if r.built or r.manifest.config in wanted]


def _class_of(like: str, data_dir: PathLike | None) -> Any:
    parsed = layout.DatasetName.parse(like)
    if found := loading.builder_class(parsed.name, data_dir, parsed.version):
        return found
    raise UsageError(f"To read a source as {parsed.name} does, import the module that defines it.")


def _build(
    builder: ImageBuilder, names: Sequence[str], beam_options: Sequence[str] | None
) -> list[BuildResult]:
    beam = None if beam_options is None else list(beam_options)
    preparation = builder.preparation(tfds.download.DownloadConfig(beam_options=beam))
    preparation = dataclasses.replace(preparation, source_may_be_gone=False)
    configs = list(map(Config.parse, names))
    missing = preparation.missing(configs)
    with Transaction() as transaction:
        built = preparation.build(missing, transaction)
    return [
        BuildResult(str(preparation.folder(config)), config in built, manifest)
        for config in configs
        if (manifest := read_manifest(preparation.folder(config)))
    ]


def rooted_arguments(
    *, target: Any = None, table: Any = None, keep: Any = (), pixel_size: Any = None, **others: Any
) -> tuple[str, Arguments]:
    """The folder above all the given paths, and the arguments as plain data relative to it."""
    targets = tuple(target if isinstance(target, list | tuple) else [target] * (target is not None))
    if not all(isinstance(each, Target) for each in targets):
        raise UsageError(f"A target is such as scd.Label('column'), and not {target!r}.")
    if not isinstance(pixel_size, str | None):
        if not isinstance(pixel_size, numbers.Real) or not 0 < float(pixel_size) < math.inf:
            raise UsageError(f"pixel_size must be a column or a number above 0, not {pixel_size}.")
        pixel_size = float(pixel_size)
    for name, value in others.items():
        if not isinstance(value, str | os.PathLike | None) or value == "":
            raise UsageError(f"{name} must be one name or path, not {value!r}.")
    is_file = isinstance(table, str | os.PathLike | None)
    others |= {"table": table} if is_file else {"frame": _as_csv(table, targets)}
    said = Arguments(targets=targets, keep=tuple(_texts(keep)), pixel_size=pixel_size, **others)
    said = said.with_paths(places.absolute)
    root = places.common_root(said.paths)
    return root, said.with_paths(functools.partial(places.relative, root=root))


def _texts(value: Any) -> list[str]:
    return [value] if isinstance(value, str) else list(map(str, () if value is None else value))


def _as_csv(frame: Any, targets: Sequence[Target]) -> str:
    if not hasattr(frame, "to_csv") or not hasattr(frame, "columns"):
        raise UsageError(f"table must be a path or a DataFrame, not {type(frame).__name__}.")
    for target in targets:
        if isinstance(target, MultiLabel) and target.column in list(frame.columns):
            cells = frame[target.column].map(functools.partial(_joined, target.separator))
            frame = frame.assign(**{str(target.column): cells})
    has_index = any(name is not None and name not in frame.columns for name in frame.index.names)
    return frame.to_csv(index=has_index, lineterminator="\n")


def _joined(separator: str, cell: Any) -> Any:
    if isinstance(cell, str) or not isinstance(cell, Iterable):
        return cell
    names = list(map(str, cell))
    if any(separator in name for name in names):
        raise UsageError(f"A class of {names} holds {separator!r}. Give another `separator`.")
    return separator.join(names)


def _check_arguments(said: Arguments) -> None:
    if not said.targets:
        raise UsageError(
            "Give a target: scd.Label, MultiLabel, Value, MaskFiles, Runs or Coco. "
            "`scd create NAME --images DIR --table FILE` suggests one."
        )
    if not said.has_table and (columns := [*filter(None, [said.id]), *said.columns]):
        raise UsageError(f"There is no table to read {listed(list(map(repr, columns)))} from.")
    if said.images in (target.mask_pattern for target in said.targets):
        raise UsageError("Masks that lie among the images need a pattern, such as '{id}_mask.png'.")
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
    if name in tfds_internals.our_builders() or name in ("downloads", layout.TRIALS):
        owner = "this package or one of your builders"
    elif created_folders(dataset_dir) or find_revision(name, dataset_dir.parent):
        return
    elif tfds_internals.has_builder(name):
        owner = "a dataset of TFDS"
    elif dataset_dir.exists() and not _is_empty(dataset_dir):
        owner = f"{dataset_dir}, which `create` did not make"
    else:
        return
    raise UsageError(f"The name {name!r} is taken by {owner}. Choose another, such as my_{name}.")


def _is_empty(folder: epath.Path) -> bool:
    """Hidden files are those of another `create` that is still running."""
    return folder.is_dir() and all(child.name.startswith(".") for child in folder.iterdir())


def _refuse_other_arguments(before: Recipe, arguments: Arguments, dataset_dir: epath.Path) -> None:
    if differences := arguments.differences(before.arguments):
        lines = "".join(f"\n  {difference}" for difference in differences)
        raise DataError(
            f"{before.name}:{before.version} in {dataset_dir.parent} was created with other "
            f"arguments:{lines}\nPass --overwrite (overwrite=True) to rebuild it, or choose "
            "another version, name or data_dir."
        )


def _as_data(settings: Settings) -> dict[str, Any]:
    given = {name: value for name, value in vars(settings).items() if value is not None}
    if "folds" in given:
        given["folds"] = places.absolute(given["folds"])
    if "exclude" in given:
        given["exclude"] = [
            places.absolute(entry) if os.path.isfile(entry) else entry for entry in given["exclude"]
        ]
    return given
