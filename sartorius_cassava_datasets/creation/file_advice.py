"""Recognises channels, series, masks, slides and flat pixels, from files' names and headers."""

from __future__ import annotations

import collections
import contextlib
import dataclasses
import math
import posixpath
import re
import statistics
from collections.abc import Sequence
from typing import NamedTuple

from sartorius_cassava_datasets.creation.container_places import ContainerPlace, is_container
from sartorius_cassava_datasets.creation.image_finder import spread_sample
from sartorius_cassava_datasets.creation.layout_advice import Cells, path_flags
from sartorius_cassava_datasets.creation.places import CHANNEL, Place, open_source
from sartorius_cassava_datasets.creation.readers.class_names import declared_classes
from sartorius_cassava_datasets.creation.slide_survey import slide_header
from sartorius_cassava_datasets.creation.source_images import USUAL_SLICES, SourceImages
from sartorius_cassava_datasets.errors import DataError
from sartorius_cassava_datasets.io import npy
from sartorius_cassava_datasets.io.containers.flat_pixels import fitting_shapes
from sartorius_cassava_datasets.io.dicom_headers import is_dicom_name
from sartorius_cassava_datasets.io.ids import id_stem
from sartorius_cassava_datasets.io.slides import is_tiff_name
from sartorius_cassava_datasets.io.table_labels import class_name
from sartorius_cassava_datasets.wording import counted, listed

MASK_FOLDER = re.compile(
    r"(.*[_ -])?(masks?|labels?|annotations?|segmentations?|gt|ground_?truths?)"
    r"((?-i:[A-Z])[a-z]+)?",
    re.I,
)

_COLOURS = ("red", "green", "blue", "yellow", "nir")
_CHANNEL_NAME = re.compile(
    rf"{'|'.join(_COLOURS)}|(b|band|c|ch|channel|w)[_-]?[0-9]+a?|dapi|gfp|vv|vh|hh|hv", re.I
)
_MASK_NAME = re.compile("mask|label|truth|^(seg|gt)$", re.I)
_JOINTS = re.compile("[-_./]")
_MOST_CHANNELS = 64
_SLIDES_SEEN = 8
_SHAPES_NAMED = 6


class Stacking(NamedTuple):
    """A way to read several files as one image."""

    pattern: str
    """Below the folder of the images. Empty if the user's own will do."""
    remark: str
    channels: Sequence[str] = ()
    slices: int | None = None
    masks: str = ""
    """The pattern of a mask that lies among each image's files."""

    def applied(self, inputs: SourceImages) -> tuple[SourceImages, list[str]]:
        """The source read in this way, and the flags that say so."""
        arguments, flags, paths = inputs.arguments, [], {}
        places = {"images": arguments.images, "test": arguments.test}
        for name, path in {**places, "unlabeled": arguments.unlabeled}.items():
            if path and self.pattern and not inputs.place(path).pattern:
                paths[path] = posixpath.normpath(f"{path}/{self.pattern}")
                flags += [f"--{name}", inputs.absolute(paths[path])]
        if self.slices:
            flags += ["--slices", str(self.slices)]
        else:
            flags += ["--channels", ",".join(self.channels)]
        arguments = arguments.with_paths(lambda path: paths.get(path, path))
        arguments = dataclasses.replace(arguments, channels=self.channels, slices=self.slices)
        return SourceImages(arguments, inputs.root), flags


def find_stacking(inputs: SourceImages, cells: Cells) -> Stacking | None:
    """Guesses that an image has a file a channel, or a folder of slices; None if neither fits."""
    arguments, names = inputs.arguments, inputs.image_names
    if arguments.channels or arguments.slices or arguments.path:
        return None
    if inputs.images.pattern:
        counts = collections.Counter(map(inputs.images.id_in, names)).values()
        are_slices = inputs.images.has_several_files and is_dicom_name(names[0])
        return _series("", list(counts)) if are_slices and max(counts) > 1 else None
    if any(_names_files(inputs, texts) for texts in cells.values()):
        return None
    # A path with a constant file name, as in {series}/10.dcm, would take one slice of each. So
    # would {series}/{label}.dcm, which fits by chance where the table has a row a folder.
    flags, folders = path_flags(inputs, cells), set(map(posixpath.dirname, names))
    if flags and "{" in posixpath.basename(flags[-1]) and len(cells[flags[1]]) > len(folders):
        return None
    columns = [set(map(class_name, set(texts))) for texts in cells.values()]
    return _channel_files(names, columns) or _series_folders(names, cells)


def _names_files(inputs: SourceImages, texts: Sequence[str]) -> bool:
    """Whether most cells name one file each. A class may be the number of a slice by chance."""
    tried = spread_sample(texts)
    return 2 * sum(bool(inputs.finder.find_or_none(text)) for text in tried) > len(tried)


def _channel_files(names: Sequence[str], columns: Sequence[set[str]]) -> Stacking | None:
    """Files such as <id>_red.png or <id>/band_08.npy, of which each id has the same few."""
    stem = id_stem(names[0])
    extension, joints = names[0].removeprefix(stem), list(_JOINTS.finditer(stem))
    for joint in reversed(joints):
        parts = 1 + stem.count(joint[0], joint.end())
        by_id = collections.defaultdict(list)
        for name in names:
            start, *ends = id_stem(name).rsplit(joint[0], parts)
            by_id[start].append(joint[0].join(ends))
        uses = collections.Counter(end for ends in by_id.values() for end in ends)
        usual = [end for end, count in uses.items() if 2 * count > len(by_id) and "/" not in end]
        channels = [end for end in usual if not _MASK_NAME.search(end)]
        if not 1 < len(channels) <= _MOST_CHANNELS or any("," in end for end in channels):
            continue
        ids = {posixpath.basename(start) for start in by_id}
        is_listed = any(2 * len(column & ids) > len(column) for column in columns)
        are_named = all(map(_CHANNEL_NAME.fullmatch, channels))
        are_slices = is_dicom_name(names[0]) or all(map(str.isdigit, channels))
        # `band_08` is a channel's whole name, where the table lists the folders.
        if (is_listed and not (are_slices and joint[0] == "/")) or (are_named and not columns):
            channels.sort(key=_channel_order)
            folders = "*/" * stem.count("/", 0, joint.start())
            remark = (
                f"The files seem to be the channels of {counted(len(by_id), 'image')}: "
                f"{listed(channels, most=16)}. --channels gives their order."
            )
            pattern = f"{folders}{{id}}{joint[0]}{CHANNEL}{extension}"
            masks = [pattern.replace(CHANNEL, end) for end in usual if end not in channels]
            return Stacking(pattern, remark, channels, masks=masks[0] if len(masks) == 1 else "")
    return None


def _channel_order(name: str) -> tuple[int, list[str]]:
    """Red, green and blue first, and then B2 before B10."""
    colour = _COLOURS.index(name.lower()) if name.lower() in _COLOURS else len(_COLOURS)
    return colour, [part.zfill(9) for part in re.split("([0-9]+)", name)]


def _series_folders(names: Sequence[str], cells: Cells) -> Stacking | None:
    """Folders of slices, which the table names: each series, or the study above it."""
    counts = collections.Counter(posixpath.dirname(name) for name in names)
    depth, extension = names[0].count("/"), names[0].removeprefix(id_stem(names[0]))
    if not depth or statistics.median(counts.values()) < 2:
        return None
    if not cells:
        is_numbered = all(re.search("[0-9]$", id_stem(name)) for name in names)
        if depth < 2 or not (is_dicom_name(names[0]) and is_numbered):
            return None
        return _series(f"{'*/' * (depth - 1)}{{id}}/*{extension}", list(counts.values()))
    folders = [folder.split("/") for folder in counts if folder.count("/") == depth - 1]
    for level in reversed(range(depth)):
        known = {folder[level] for folder in folders}
        for texts in cells.values():
            named = set(map(class_name, set(texts)))
            # Where pictures' folders have several rows each, the rows are the pictures'.
            if 2 * len(named & known) > len(named) and (
                is_dicom_name(names[0]) or len(named) == len(texts)
            ):
                parts = ["*"] * depth
                parts[level] = "{study}"
                parts[-1] = "{id}"
                return _series("/".join([*parts, f"*{extension}"]), list(counts.values()))
    return None


def _series(pattern: str, counts: Sequence[int]) -> Stacking:
    span = " to ".join(dict.fromkeys(f"{count:,}" for count in (min(counts), max(counts))))
    remark = (
        f"The files seem to be the slices of {len(counts):,} series, with {span} in each. "
        "--slices says how many to take of each, evenly spaced."
    )
    return Stacking(pattern, remark, slices=min(statistics.median_low(counts), USUAL_SLICES))


def paired_folder_flags(images: Place, masks: Place) -> list[str]:
    """--images and --mask-files, as patterns where each folder ends its files' names in its way."""
    endings = _ending(images), _ending(masks)
    stems = [
        {id_stem(posixpath.basename(name)) for name in place.names} for place in (images, masks)
    ]
    if all(endings) and not stems[0] & stems[1]:
        ids = [{stem[: -len(end)] for stem in own} for own, end in zip(stems, endings, strict=True)]
        if ids[0] & ids[1]:
            image_files, mask_files = (
                f"{place.path}/{'*/' * place.names[0].count('/')}{{id}}{ending}"
                + place.names[0].removeprefix(id_stem(place.names[0]))
                for place, ending in zip((images, masks), endings, strict=True)
            )
            return ["--images", image_files, "--mask-files", mask_files]
    return ["--images", images.path, "--mask-files", masks.path]


def _ending(place: Place) -> str:
    """The last word of the files' names with its joint, if all have the same."""
    words = {
        match[0] if (match := re.search(r"[-_.][^-_./]+$", id_stem(name))) else ""
        for name in place.names
    }
    return words.pop() if len(words) == 1 else ""


def masks_beside(inputs: SourceImages) -> Place | None:
    """A folder of masks beside that of the images, whose files have the images' ids."""
    parent = posixpath.dirname(inputs.images.folder)
    source, inner = open_source(parent)
    first = id_stem(inputs.images.id_in(inputs.image_names[0])).removesuffix(_ending(inputs.images))
    for name in sorted(filter(MASK_FOLDER.fullmatch, source.files(inner) or ())):
        with contextlib.suppress(DataError):
            masks = Place(f"{parent}/{name}")
            files = map(posixpath.basename, masks.names)
            if not masks.same_as(inputs.images) and any(f.startswith(first) for f in files):
                return masks
    return None


def rounding_flags(inputs: SourceImages) -> tuple[list[str], list[str]]:
    """The flags and the remarks for arrays of float64. Both are empty for other images."""
    file = inputs.images.file(inputs.image_names[0])
    with contextlib.suppress(OSError, ValueError):
        if file.name.lower().endswith(".npy") and npy.npy_header(file.read_bytes())[1] == "float64":
            return ["--dtype", "float32"], ["The arrays are float64. --dtype float32 rounds them."]
    return [], []


def slide_flags(inputs: SourceImages) -> tuple[list[str], list[str]]:
    """The flags and the remarks for slides. Both are empty for other images."""
    names = [name for name in inputs.image_names if is_tiff_name(name)]
    headers = [h for name in names[:_SLIDES_SEEN] if (h := slide_header(inputs.images.file(name)))]
    if not headers:
        return [], []
    height, width = max((header.size for header in headers), key=math.prod)
    remarks = [
        f"The images are slides, such as one of {width:,} x {height:,} pixels, and are stored in "
        "tiles. --min-tissue leaves out the blank ones."
    ]
    flags = ["--min-tissue", "0.05"] if inputs.arguments.min_tissue is None else []
    sizes = [header.pixel_size for header in headers if header.pixel_size]
    if isinstance(inputs.arguments.pixel_size, float):
        sizes = [inputs.arguments.pixel_size]
    elif len(sizes) < len(headers):
        remarks.append(
            "Not every file states its scale. With --pixel-size, a resolution such as 1um_tile512 "
            "brings all to one."
        )
        return flags, remarks
    # A round scale that enlarges no slide by more than a little.
    scale = 2.0 ** math.ceil(math.log2(max(sizes, default=1) / 1.05))
    return [*flags, "--resolutions", f"{scale:g}um_tile512"], remarks


def flat_table(inputs: SourceImages) -> str | None:
    """The path of a table of pixels, where the folder of the images holds no image files."""
    if isinstance(inputs.images, ContainerPlace) or inputs.images.pattern or inputs.images.names:
        return None
    arguments = inputs.arguments
    tables = [name for name in inputs.images.other_names if "train" in name.lower()]
    paths = [posixpath.normpath(f"{arguments.images}/{name}") for name in tables]
    paths = list(map(inputs.absolute, [arguments.table] if arguments.table else paths))
    for path in filter(is_container, paths):
        with contextlib.suppress(DataError):
            if ContainerPlace(path, arguments).flat_values:
                return path
    return None


def shape_flags(inputs: SourceImages) -> tuple[list[str], list[str]]:
    """The flags and the remarks for flat pixels without a shape. Both are empty for others."""
    place = inputs.images
    if not isinstance(place, ContainerPlace) or not place.flat_values or inputs.arguments.shape:
        return [], []
    shapes = [",".join(map(str, shape)) for shape in fitting_shapes(place.flat_values)]
    remark = f"Each image is a row of {place.flat_values:,} values, and the file has no shape."
    if shapes[1:]:
        remark += (
            f" If `scd show` draws stripes, try {listed(shapes[1:_SHAPES_NAMED], 'or')} as --shape."
        )
    return ["--shape", shapes[0] if shapes else f"1,{place.flat_values}"], [remark]


def declared_label(inputs: SourceImages) -> list[str]:
    """The flags for the one column whose classes the container names."""
    columns = [name for name in inputs.header if declared_classes(inputs, name) is not None]
    return ["--label", columns[0]] if len(columns) == 1 else []
