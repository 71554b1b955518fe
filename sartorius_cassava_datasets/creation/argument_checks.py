"""Checks what the user gives to `create`, and turns it into `SourceArguments`."""

from __future__ import annotations

import dataclasses
import functools
import json
import math
import numbers
import os
from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Literal

import numpy.typing as npt

from sartorius_cassava_datasets.creation import pixel_arguments, places
from sartorius_cassava_datasets.creation.arguments import SourceArguments
from sartorius_cassava_datasets.creation.container_arguments import with_containers
from sartorius_cassava_datasets.creation.readers.box_files import BoxFiles
from sartorius_cassava_datasets.creation.readers.label_readers import MultiLabel
from sartorius_cassava_datasets.creation.readers.mask_reader import MaskFiles
from sartorius_cassava_datasets.creation.readers.target_reader import TargetReader
from sartorius_cassava_datasets.creation.source_images import SourceImages
from sartorius_cassava_datasets.errors import UsageError
from sartorius_cassava_datasets.io.paths import PathLike
from sartorius_cassava_datasets.wording import listed

if TYPE_CHECKING:
    import pandas as pd


def rooted_arguments(
    *,
    images: PathLike,
    target: TargetReader | Sequence[TargetReader] | None = None,
    table: PathLike | pd.DataFrame | None = None,
    id: str | None = None,
    path: str | None = None,
    test: PathLike | None = None,
    test_table: PathLike | pd.DataFrame | None = None,
    unlabeled: PathLike | None = None,
    per: str | Sequence[str] | None = None,
    group: str | Literal[False] | None = None,
    stratify: str | None = None,
    keep: str | Sequence[str] | None = None,
    pixel_size: str | float | None = None,
    near_duplicates: bool | None = None,
    channels: Sequence[str] | Sequence[int] | None = None,
    slices: int | None = None,
    shape: Sequence[int] | None = None,
    channel_axis: int | None = None,
    no_data: float | Literal[False] | None = None,
    dtype: npt.DTypeLike | None = None,
    allow_gaps: bool = False,
    unsigned_ct: bool = False,
    min_tissue: float | None = None,
) -> tuple[str, SourceArguments[TargetReader]]:
    """The folder above all the given paths, and the arguments as plain data relative to it."""
    targets = _as_readers(target)
    pixel_size = _checked_pixel_size(pixel_size)
    _check_names(images=images, id=id, path=path, test=test, unlabeled=unlabeled)
    _check_names(group=None if group is False else group, stratify=stratify)
    table_path, frame = _path_or_csv("table", table, targets)
    test_path, test_frame = _path_or_csv("test_table", test_table, ())
    arguments = SourceArguments(
        images=places.absolute(images),
        targets=tuple(reader.with_paths(places.absolute) for reader in targets),
        test=places.absolute(test) if test else None,
        unlabeled=places.absolute(unlabeled) if unlabeled else None,
        table=table_path,
        frame=frame,
        test_table=test_path,
        test_frame=test_frame,
        per=tuple(dict.fromkeys(as_texts(per))),
        id=id,
        path=path,
        group=group,
        stratify=stratify,
        keep=tuple(filter(None, as_texts(keep))),
        pixel_size=pixel_size,
        near_duplicates=near_duplicates is None or bool(near_duplicates),
        channels=pixel_arguments.checked_channels(channels, os.fspath(images)),
        slices=pixel_arguments.checked_slices(slices),
        shape=pixel_arguments.checked_shape(shape),
        channel_axis=pixel_arguments.checked_channel_axis(channel_axis),
        no_data=pixel_arguments.checked_no_data(no_data),
        dtype=pixel_arguments.checked_dtype(dtype),
        allow_gaps=bool(allow_gaps),
        unsigned_ct=bool(unsigned_ct),
        min_tissue=pixel_arguments.checked_min_tissue(min_tissue),
    )
    pixel_arguments.check_patterns(arguments)
    describes_itself = any(reader.own_places()[0] for reader in targets)
    root = places.common_root(arguments.paths, describes_itself=describes_itself)
    arguments = arguments.with_paths(functools.partial(places.relative, root=root))
    return root, with_containers(arguments, root)


def with_own_places(
    target: object, images: PathLike | None, test: PathLike | None
) -> tuple[PathLike | None, PathLike | None]:
    """The training and the test images: as given, or else where a target's own files put them."""
    for reader in _as_readers(target):
        own_images, own_test = reader.own_places()
        images = images or own_images
        if images and own_test and own_test.startswith(f"{places.absolute(images)}/"):
            test = test or own_test
    return images, test


def as_texts(value: str | Iterable[object] | None) -> list[str]:
    """One text, several or none, as a list."""
    if value is None:
        return []
    return [value] if isinstance(value, str) else list(map(str, value))


def _as_readers(target: object) -> tuple[TargetReader, ...]:
    if target is None:
        return ()
    readers = tuple(target) if isinstance(target, list | tuple) else (target,)
    if not all(isinstance(reader, TargetReader) for reader in readers):
        raise UsageError(f"A target is such as scd.Label('column'), and not {target!r}.")
    return readers


def _checked_pixel_size(pixel_size: object) -> str | float | None:
    if pixel_size is None or isinstance(pixel_size, str):
        return pixel_size
    if not isinstance(pixel_size, numbers.Real) or not 0 < float(pixel_size) < math.inf:
        raise UsageError(f"pixel_size must be a column or a number above 0, not {pixel_size}.")
    return float(pixel_size)


def _check_names(**arguments: object) -> None:
    for name, value in arguments.items():
        if not isinstance(value, str | os.PathLike | None) or value == "":
            raise UsageError(f"{name} must be one name or path, not {value!r}.")


def _path_or_csv(
    argument: str, table: PathLike | pd.DataFrame | None, targets: Sequence[TargetReader]
) -> tuple[str | None, str | None]:
    if table is None or isinstance(table, str | os.PathLike):
        return places.absolute(table) if table else None, None
    if not hasattr(table, "to_csv") or not hasattr(table, "columns"):
        raise UsageError(f"{argument} must be a path or a DataFrame, not {type(table).__name__}.")
    return None, _as_csv(table, targets)


def _as_csv(frame: pd.DataFrame, targets: Sequence[TargetReader]) -> str:
    """A DataFrame as CSV, in which lists of labels are JSON."""
    for target in targets:
        if isinstance(target, MultiLabel) and target.column in list(frame.columns):
            cells = frame[str(target.column)].map(_as_json_list)
            frame = frame.assign(**{str(target.column): cells})
    has_index = any(name is not None and name not in frame.columns for name in frame.index.names)
    return frame.to_csv(index=has_index, lineterminator="\n")


def _as_json_list(cell: object) -> object:
    if isinstance(cell, str) or not isinstance(cell, Iterable):
        return cell
    return json.dumps([str(name) for name in cell])


def with_mask_patterns(
    arguments: SourceArguments[TargetReader], root: str
) -> SourceArguments[TargetReader]:
    """Gives a pattern to masks that lie among the images, to tell them apart by their names."""
    targets = []
    for target in arguments.targets:
        if isinstance(target, MaskFiles) and target.pattern == arguments.images:
            pattern = target.suggested_pattern(SourceImages(arguments, root))
            if pattern is None:
                raise UsageError(
                    "Masks that lie among the images need a pattern, such as "
                    f"'{SourceImages(arguments, root).images.folder}/{{id}}_mask.png'."
                )
            target = dataclasses.replace(target, pattern=pattern)
        targets.append(target)
    return dataclasses.replace(arguments, targets=tuple(targets))


def check_arguments(arguments: SourceArguments[TargetReader]) -> None:
    """Refuses arguments that do not fit together."""
    if not arguments.targets:
        raise UsageError(
            "Give a target: scd.Label, MultiLabel, Value, MaskFiles, Runs, Coco, Boxes, Voc or "
            "Yolo. `scd create NAME --images DIR --table FILE` suggests one."
        )
    columns = [arguments.id, *arguments.columns] if arguments.id else arguments.columns
    columns = [name for name in columns if name not in arguments.tags and "*" not in name]
    if columns and not arguments.has_table:
        raise UsageError(f"There is no table to read {listed(list(map(repr, columns)))} from.")
    if arguments.has_test_table and not (arguments.test and arguments.has_table):
        raise UsageError("--test-table (test_table=) needs --test (test=) and --table (table=).")
    if arguments.has_studies and not arguments.targets[0].is_of_whole_image:
        raise UsageError(
            "A row of a study gives its images labels or values. For other targets, write * in "
            "place of {study}."
        )
    if arguments.per and not arguments.targets[0].is_of_whole_image:
        raise UsageError(
            "--per (per=) pools labels and values. To keep a study's images in one fold, give "
            "--group COLUMN (group=)."
        )
    if arguments.path and arguments.path_columns != [arguments.path] and not arguments.id:
        raise UsageError("Where --path (path=) is a pattern, give the column of ids as --id (id=).")
    lists_images = arguments.has_table or any(
        target.coco_files or isinstance(target, BoxFiles) for target in arguments.targets
    )
    if arguments.images in (arguments.test, arguments.unlabeled) and not lists_images:
        raise UsageError(
            "Only a table or a COCO file tells the splits of one folder apart. Give one, or a "
            "pattern for each split, such as 'images/test_*.jpg'."
        )
