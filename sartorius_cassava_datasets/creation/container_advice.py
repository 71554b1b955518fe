"""Recognises tables of flat pixels, and suggests their shape."""

from __future__ import annotations

import contextlib
import posixpath

from sartorius_cassava_datasets.creation.container_places import ContainerPlace, is_container
from sartorius_cassava_datasets.creation.readers.class_names import declared_classes
from sartorius_cassava_datasets.creation.source_images import SourceImages
from sartorius_cassava_datasets.errors import DataError
from sartorius_cassava_datasets.io.containers.flat_pixels import fitting_shapes
from sartorius_cassava_datasets.wording import listed

_SHAPES_NAMED = 6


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
