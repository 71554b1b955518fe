"""What containers leave open in the arguments of `create`: shards, the table and the ids."""

from __future__ import annotations

import collections
import dataclasses
import posixpath
import re
from collections.abc import Iterator, Sequence

from sartorius_cassava_datasets.creation.arguments import SourceArguments
from sartorius_cassava_datasets.creation.container_places import (
    ContainerPlace,
    is_binary_table,
    is_container,
)
from sartorius_cassava_datasets.creation.places import Place, open_source
from sartorius_cassava_datasets.creation.readers.target_reader import TargetReader
from sartorius_cassava_datasets.creation.source_images import SourceImages
from sartorius_cassava_datasets.errors import DataError, UsageError
from sartorius_cassava_datasets.io.containers.container import split_in
from sartorius_cassava_datasets.io.containers.container_source import OWN_IDS, format_of
from sartorius_cassava_datasets.io.containers.csv_container import CsvContainer
from sartorius_cassava_datasets.io.containers.flat_pixels import shape_of_rows
from sartorius_cassava_datasets.io.ids import id_stem
from sartorius_cassava_datasets.io.sources import Source, is_system_file
from sartorius_cassava_datasets.io.table_labels import class_name
from sartorius_cassava_datasets.io.table_values import name_key, quoted
from sartorius_cassava_datasets.wording import counted, listed

Arguments = SourceArguments[TargetReader]

_FILES_TO_LOOK_AT = 20_000


def with_containers(arguments: Arguments, root: str) -> Arguments:
    """Settles what must stay the same for every later build and hidden test set."""
    inputs = SourceImages(arguments, root)
    patterns = {path: _shard_pattern(inputs, path) for path in arguments.image_paths}
    arguments = arguments.with_paths(lambda path: patterns.get(path, path))
    inputs = SourceImages(arguments, root)
    if arguments.shape:
        _check_shape(inputs)
    tables = filter(None, (arguments.table, arguments.test_table))
    if not _containers(inputs) and not any(is_binary_table(inputs.absolute(t)) for t in tables):
        return arguments
    _refuse_overlaps(inputs)
    arguments = dataclasses.replace(arguments, first_id=1)
    if not isinstance(images := inputs.images, ContainerPlace):
        return arguments
    if any(target.mask_pattern == arguments.images for target in arguments.targets):
        raise UsageError(f"Name the masks' column or array after the file: {images.path}/NAME.")
    if arguments.has_table and arguments.table != arguments.images:
        return _joined(inputs, arguments, images)
    first_id = 0 if inputs.sample_ids and inputs.sample_ids[0] == "0" else 1
    arguments = dataclasses.replace(arguments, first_id=first_id)
    if not images.source.columns:
        return arguments
    test = inputs.place(arguments.test) if arguments.test else None
    places = [place for place in (images, test) if isinstance(place, ContainerPlace)]
    arguments = dataclasses.replace(arguments, table=arguments.images, id=_own_ids(inputs, places))
    if isinstance(test, ContainerPlace) and test.source.columns and not arguments.has_test_table:
        return dataclasses.replace(arguments, test_table=arguments.test)
    return arguments


def _check_shape(inputs: SourceImages) -> None:
    """Refuses a `shape` that is wrong or of no use. Reading an image refuses a missing one."""
    arguments, is_used = inputs.arguments, False
    for place in _containers(inputs):
        for shard in place.source.shards:
            if shard.contents.flat_values:
                shape_of_rows(arguments.shape, shard.contents, str(shard.file))
                is_used = True
    if not is_used and inputs.image_names:  # Which refuses a path without images.
        raise UsageError(
            f"--shape (shape=) is for flat pixels, and the images of {inputs.images.path} have "
            "shapes of their own. Leave it out; --resolutions (resolutions=) resizes them."
        )


def _containers(inputs: SourceImages) -> list[ContainerPlace]:
    paths = dict.fromkeys(inputs.arguments.image_paths)
    return [place for place in map(inputs.place, paths) if isinstance(place, ContainerPlace)]


def _shard_pattern(inputs: SourceImages, path: str) -> str:
    """A pattern of shards for a folder, a zip or "train-*" without image files; else the path."""
    place = Place(inputs.absolute(path))
    is_open = not place.pattern or (place.pattern.endswith("*") and "{" not in place.pattern)
    if not is_open or (is_container(place.path) and not format_of(path)):
        return path
    source, inner = open_source(place.folder)
    shards = collections.defaultdict(list)
    for number, below in enumerate(_files_below(source, inner)):
        name = below.removeprefix(inner).lstrip("/")
        is_meant = not place.pattern or place.match(name)
        if number > _FILES_TO_LOOK_AT or (is_meant and id_stem(name) != name):
            return path
        kind = format_of(name)
        if is_meant and kind and (kind is not CsvContainer or inputs.arguments.shape):
            shards[name.rpartition(".")[2].lower()].append(name)
    # Beside other containers, CSV files are their tables.
    extensions = [end for end in shards if format_of(f".{end}") is not CsvContainer] or list(shards)
    if not extensions or is_container(place.path):
        return path
    names = sorted(name for end in extensions for name in shards[end])
    splits = set(map(split_in, names))
    if len(extensions) > 1 or len(splits) > 1:
        first = next((name for name in names if "train" in name.lower()), names[0])
        raise DataError(
            f"{place.path} holds the containers {listed([quoted(name, 200) for name in names])}, "
            "which are not the shards of one split. Give each split its own file or pattern, "
            f"such as '{place.folder}/{re.sub('[0-9]+(-of-[0-9]+.*)?(?=[.][^.]+$)', '*', first)}'."
        )
    if place.pattern and not any("/" in name for name in names):
        return f"{path}.{extensions[0]}"
    return posixpath.normpath(f"{path}/**/*.{extensions[0]}")


def _files_below(source: Source, folder: str) -> Iterator[str]:
    """As `Source.walk`, but one at a time, so that a folder of images is told at its first."""
    for name in source.files(folder) or ():
        path = posixpath.join(folder, name)
        if is_system_file(name) or name == "__MACOSX":
            continue
        if id_stem(name) != name or source.files(path) is None:
            yield path
        else:
            yield from _files_below(source, path)


def _refuse_overlaps(inputs: SourceImages) -> None:
    places = _containers(inputs)
    for number, place in enumerate(places):
        for other in places[:number]:
            if not place.same_as(other) and (file := place.overlap(other)):
                raise DataError(
                    f"Both {other.path} and {place.path} take the images of {file}. Give each "
                    "split a pattern of its own, such as 'data/train-*.parquet'."
                )


def _own_ids(inputs: SourceImages, places: Sequence[ContainerPlace]) -> str | None:
    """The given column of ids, or else the sample submission's, where a container needs it."""
    given = inputs.arguments.id
    keys = list(map(name_key, [given] if given else inputs.sample_columns[:1]))
    for place in places:
        for column in place.source.columns:
            if name_key(column) in keys and (given or _is_key(place, column)):
                return given or (None if place.source.id_column else column)
    if given and name_key(given) != name_key(OWN_IDS):
        columns = listed(list(map(quoted, places[0].source.columns)), most=12)
        raise DataError(
            f"{places[0].path} has no column {given!r}, only {columns}. Correct --id (id=), or "
            "leave it out."
        )
    return given


def _is_key(images: ContainerPlace, column: str) -> bool:
    return len(set(images.source.cells(column))) == len(images.names)


def _joined(inputs: SourceImages, arguments: Arguments, images: ContainerPlace) -> Arguments:
    """The arguments with which a separate table finds the images."""
    if not images.source.is_numbered:
        return arguments
    header = [arguments.id] if arguments.id else inputs.header
    shared = [c for c in images.source.columns if name_key(c) in map(name_key, header)]
    if column := next((column for column in shared if _is_key(images, column)), None):
        return dataclasses.replace(arguments, id=column)
    # Rows that are matched one off would give every image its neighbour's truth.
    table, count = inputs.read_columns(header), len(images.names)
    for column in header:
        cells = {class_name(row[column]) for row in table.rows}
        for first in (0, 1):
            numbers = set(map(str, range(first, first + count)))
            is_certain = arguments.id and str(0 if first == 0 else count) in cells
            if cells == numbers or (is_certain and cells <= numbers):
                return dataclasses.replace(arguments, id=column, first_id=first)
    raise DataError(
        f"{images.path} has {counted(count, 'image')} without ids, and no column of {table.file} "
        f"({counted(len(table.rows), 'row')}) numbers them all, from 0 or from 1. Add one that "
        "does, such as `id`; pandas's `reset_index()` does so for a table whose rows are in the "
        "images' order."
    )
