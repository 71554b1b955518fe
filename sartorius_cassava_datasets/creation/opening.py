"""Opens each path of the arguments as the kind of place or table that it names."""

from __future__ import annotations

from collections.abc import Callable

from sartorius_cassava_datasets.creation.arguments import SourceArguments, SourceNeeds
from sartorius_cassava_datasets.creation.container_places import (
    ContainerPlace,
    is_binary_table,
    is_container,
    prefix_of_rows,
)
from sartorius_cassava_datasets.creation.places import (
    CHANNEL,
    Place,
    open_file,
)
from sartorius_cassava_datasets.creation.stacked_places import StackedPlace
from sartorius_cassava_datasets.errors import DataError
from sartorius_cassava_datasets.io.tables import TableFile

FRAME = "the DataFrame"


def below(root: str, path: str) -> str:
    """The absolute form of a path that is relative to the root."""
    return f"{root}/{path}" if root else path


def open_place(root: str, arguments: SourceArguments[SourceNeeds], path: str) -> Place:
    """A container, a place with several files an image, or a plain one."""
    is_of_images = path in arguments.image_paths
    is_of_masks = any(path == target.mask_pattern for target in arguments.targets)
    if (is_of_images or is_of_masks) and is_container(below(root, path)):
        return ContainerPlace(below(root, path), arguments, prefix_of_rows(path, arguments))
    if is_of_images and CHANNEL in path:
        return StackedPlace(below(root, path), list(map(str, arguments.channels)))
    if is_of_images and arguments.slices and "{id}" in path:
        return StackedPlace(below(root, path))
    return Place(below(root, path))


def open_table(
    root: str,
    arguments: SourceArguments[SourceNeeds],
    place_at: Callable[[str], Place],
    path: str | None,
    frame: str | None,
) -> TableFile:
    """The table at a path, or else that of a DataFrame's CSV."""
    if path is None:
        return TableFile((frame or "").encode(), FRAME)
    if isinstance(place := place_at(path), ContainerPlace):
        return place.table
    if is_binary_table(place.path):
        return ContainerPlace(place.path, arguments, has_images=False).table
    file = open_file(below(root, path))
    try:
        return TableFile(file.read_bytes(), str(file))
    except OSError as error:
        raise DataError(f"{file} cannot be read: {error}. Check that it is the table.") from None
