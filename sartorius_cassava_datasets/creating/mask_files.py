"""The reader of masks that are image files."""

from __future__ import annotations

import collections
import dataclasses
import functools
import os
from collections.abc import Callable, Sequence
from typing import Any, Self

import numpy as np
import tensorflow_datasets as tfds

from sartorius_cassava_datasets.creating.inputs import Entry, Inputs
from sartorius_cassava_datasets.creating.places import Place
from sartorius_cassava_datasets.creating.target import Found, Target
from sartorius_cassava_datasets.errors import DataError, warn
from sartorius_cassava_datasets.formats import jpeg
from sartorius_cassava_datasets.formats.ids import id_stem
from sartorius_cassava_datasets.formats.images import load_mask, palette_indexes
from sartorius_cassava_datasets.formats.table_values import quoted
from sartorius_cassava_datasets.kinds.base import Example, Size
from sartorius_cassava_datasets.kinds.instances.kind import instance_features
from sartorius_cassava_datasets.kinds.instances.runs import join_runs, map_to_runs
from sartorius_cassava_datasets.parallel import ThreadRunner, progress_bar
from sartorius_cassava_datasets.sources.handles import Deferred, File
from sartorius_cassava_datasets.wording import counted, listed

_COLOUR = 1 << 48
"""Set in the number that stands for a colour."""
_GREY = 0x010101
_MOST_CLASSES = 256
_FEWEST_SHADES = 32
_Palettes = dict[str, dict[int, File]]
"""For each colour, the first file that has it at each index."""


@dataclasses.dataclass(frozen=True)
class MaskFiles(Target):
    """Mask files in a folder, or at a pattern with `{id}`.

    They are two-valued, or hold class numbers or colours. With `instances`, each value of each
    file is an object, so a file may be one object or a map of ids.
    """

    pattern: Any
    instances: bool = False
    ignore: int | str | Sequence[int] | None = None
    background: int | str | Sequence[int] | None = None

    def __post_init__(self) -> None:
        self._set(pattern=os.fspath(self.pattern))

    @property
    def paths(self) -> Sequence[str]:
        return [self.pattern]

    def with_paths(self, change: Callable[[str], str]) -> Self:
        return dataclasses.replace(self, pattern=change(self.pattern))

    @property
    def mask_pattern(self) -> str:
        return self.pattern

    def survey(self, inputs: Inputs) -> Found:
        place = inputs.place(self.pattern)
        files = [file for found in _files(inputs, place).values() for file in found]
        if self.instances:
            return Found("instances")
        pixels: collections.Counter[int] = collections.Counter()
        palettes: _Palettes = {}
        mixed = False
        with progress_bar("masks", len(files), "files") as bar:
            looks = ThreadRunner().map(_look_at, files)
            for file, (counts, palette) in zip(files, looks, strict=True):
                pixels.update(counts)
                for colour, index in palette.items():
                    palettes.setdefault(colour, {}).setdefault(index, file)
                mixed |= len(counts) > 1
                bar.update()
        _warn_of_palettes(palettes)
        return _interpret(pixels, mixed, place.path)

    def features(self, found: Found) -> dict[str, Any]:
        if self.instances:
            return instance_features()
        doc = "Each pixel's class." if found.classes else "1 in the mask."
        return {found.feature: tfds.features.Image(shape=(None, None, 1), doc=doc)}

    def reader(self, inputs: Inputs, found: Found) -> Callable[[Entry], Example]:
        place = inputs.place(self.pattern)
        by_image = _files(inputs, place)
        _note_leftovers(inputs, place, by_image)

        def read(entry: Entry) -> Example:
            if entry.image is None:
                return {}
            files = by_image.get(entry.name, [])
            if not files and not place.has_several_files:
                remedy = "Restore it, or add an empty mask."
                entry.refuse_file(f"the image has no mask at {place.path}", remedy)
            elif len(files) > 1 and not place.has_several_files:
                names = listed([quoted(file.path, 200) for file in files])
                remedy = "Remove one, or give a pattern that matches only one."
                entry.refuse_file(f"the image has {len(files)} masks: {names}", remedy)
            draw = functools.partial(_instances if self.instances else _mask, found, files)
            return {found.feature: Deferred(draw, (), tuple(files))}

        return read


def _files(inputs: Inputs, place: Place) -> dict[str, list[File]]:
    """The masks of each image, by its name."""
    owners = collections.defaultdict(list)
    for name in inputs.image_names:
        owners[id_stem(inputs.images.id_in(name)).casefold()].append(name)
    for entry in inputs.entries:
        if entry.image:
            owners.setdefault(id_stem(entry.image_id).casefold(), [entry.name])
    by_image = collections.defaultdict(list)
    for name in place.without(place.names, inputs.images) if not place.pattern else place.names:
        key = id_stem(place.id_in(name.casefold(), owners))
        if candidates := owners.get(key) or owners.get(id_stem(key)):  # As in "a.jpg.png".
            by_image[_nearest(candidates, name)].append(place.file(name))
    if not by_image:
        seen = f"holds {quoted(place.names[0], 200)}" if place.names else "matches no image file"
        raise DataError(
            f"No image has a mask: {place.path} {seen}, and an image is "
            f"{quoted(inputs.image_names[0], 200)}. Give a pattern in which {{id}} is the image's "
            "name without its extension, such as 'masks/{id}_mask.png'."
        )
    return by_image


def _nearest(images: Sequence[str], mask: str) -> str:
    """Where file names repeat across folders, the image that shares most folders with the mask."""
    folders = set(mask.split("/")[:-1])
    return max(images, key=lambda name: len(folders.intersection(name.split("/")[:-1])))


def _note_leftovers(inputs: Inputs, place: Place, by_image: dict[str, list[File]]) -> None:
    used = {file.path for files in by_image.values() for file in files}
    names = place.names if place.pattern else place.without(place.names, inputs.images)
    if orphans := [name for name in names if place.file(name).path not in used]:
        inputs.problems.notes.append(
            f"Left out {counted(len(orphans), 'mask')} of {place.path} without a training image, "
            f"such as {quoted(orphans[0], 200)}."
        )
    bare = [entry.name for entry in inputs.entries if entry.image and entry.name not in by_image]
    if bare and place.has_several_files:
        inputs.problems.notes.append(
            f"No file of {place.path} belongs to {counted(len(bare), 'image')}, such as "
            f"{quoted(bare[0], 200)}. They are stored with an empty mask."
        )


def _plane(data: bytes) -> np.ndarray:
    """One number a pixel: the file's own, or one that stands for its colour. Transparent is 0."""
    mask = load_mask(data)
    if data.startswith(jpeg.SIGNATURE):  # Its noise would pass for hundreds of classes.
        brightest = mask.max(axis=2)
        if 0 < brightest.max() < 128:
            raise ValueError("it is a dark JPEG, whose compression has mixed up its values")
        return (brightest > 127).view(np.uint8) * np.uint8(255)
    if mask.shape[2] in (2, 4):
        colours, alpha = mask[..., :-1], mask[..., -1:]
        mask = colours * (alpha > 0) if colours.any() else alpha
    if (mask == mask[..., :1]).all():
        return mask[..., 0]
    packed: np.ndarray = mask @ np.array([1 << 16, 1 << 8, 1], np.int64)
    return np.where((mask == mask[..., :1]).all(axis=2), mask[..., 0], packed | _COLOUR)


def _look_at(file: File) -> tuple[dict[int, int], dict[str, int]]:
    """Its values' counts and its `palette_indexes`. An invalid file is the build's to report."""
    try:
        data = file.read_bytes()
        return _count_values(_plane(data).ravel()), palette_indexes(data)
    except (OSError, ValueError):
        return {}, {}


def _warn_of_palettes(palettes: _Palettes) -> None:
    """Editors and PNG optimisers number each file's colours anew."""
    for colour, files in palettes.items():
        if len(files) > 1:
            (one, first), (other, second), *_ = files.items()
            warn(
                f"The masks' palettes differ: {colour} is index {one} in {first} and {other} in "
                f"{second}. The indexes are read, not the colours. If the colours are the classes, "
                "save the masks as RGB."
            )
            return


def _count_values(flat: np.ndarray) -> dict[int, int]:
    """The pixels of each value but 0."""
    starts = np.flatnonzero(np.append(True, flat[1:] != flat[:-1]))
    values, places = np.unique(flat[starts], return_inverse=True)
    counts = np.bincount(places, np.diff(starts, append=len(flat)))
    return {int(value): int(count) for value, count in zip(values, counts, strict=True) if value}


def _interpret(pixels: collections.Counter[int], mixed: bool, place: str) -> Found:
    """`mixed` says whether any one file has two values beside 0."""
    values = sorted(pixels)
    if len(values) < 2 or (not mixed and set(values) <= {1, 255, 65535}):
        return Found("mask")
    if len(values) > _FEWEST_SHADES and values[-1] == 255 and 2 * pixels[255] > pixels.total():
        warn(f"The masks of {place} have soft edges. Values above 127 count as the mask.")
        return Found("mask", encoding="soft")
    if len(values) >= _MOST_CLASSES or values[0] < 0:
        raise DataError(
            f"The masks of {place} hold {len(values):,} values beside 0, and a class map holds the "
            f"classes 0 to {_MOST_CLASSES - 1}. If each value is an object, pass --instances."
        )
    if values[-1] < _MOST_CLASSES:
        return Found("class_map", [str(value) for value in range(values[-1] + 1)])
    if values[-1] < _COLOUR:
        return Found("class_map", [str(value) for value in (0, *values)])
    colours = {value - _COLOUR if value >= _COLOUR else value * _GREY for value in (0, *values)}
    return Found("class_map", [f"#{colour:06x}" for colour in sorted(colours)], encoding="colours")


def _planes(files: Sequence[File], contents: Sequence[bytes], size: Size) -> Any:
    for file, data in zip(files, contents, strict=True):
        try:
            plane = _plane(data)
        except ValueError as error:
            raise ValueError(f"its mask {file} cannot be read: {error}") from None
        if plane.shape != tuple(size):
            raise ValueError(
                f"its mask {file} is {plane.shape[1]} wide and {plane.shape[0]} high, "
                f"and the image {size[1]} wide and {size[0]} high"
            )
        yield file, plane


def _mask(found: Found, files: Sequence[File], size: Size, contents: Sequence[bytes]) -> np.ndarray:
    mask = np.zeros(size, np.uint8)
    for file, plane in _planes(files, contents, size):
        try:
            np.maximum(mask, _classes(plane, found), out=mask)
        except ValueError as error:
            raise ValueError(f"its mask {file} holds {error}") from None
    return mask


def _classes(plane: np.ndarray, found: Found) -> np.ndarray:
    if found.encoding == "soft":
        return plane > 127
    if not found.classes:
        if ((plane != 0) & (plane != plane.max())).any():
            raise ValueError("several values, where the dataset's masks are two-valued")
        return plane != 0
    if found.encoding == "colours":
        known = np.array([int(name[1:], 16) for name in found.classes])
        plane = plane.astype(np.int64)
        plane = np.where(plane >= _COLOUR, plane - _COLOUR, plane * _GREY)
    else:
        known = np.array(found.classes, np.int64)
    numbers = np.searchsorted(known, plane).clip(max=len(known) - 1)
    if (known[numbers] != plane).any():
        raise ValueError("a value that is not one of the dataset's classes")
    return numbers.astype(np.uint8)


def _instances(_: Found, files: Sequence[File], size: Size, contents: Sequence[bytes]) -> Example:
    planes = (plane for _, plane in _planes(files, contents, size))
    runs, run_count = join_runs([runs for plane in planes for runs in map_to_runs(plane)])
    return {"runs": runs, "run_count": run_count}
