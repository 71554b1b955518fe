"""Adds the tags that the arguments name to the rows of DICOM images."""

from __future__ import annotations

from collections.abc import Sequence

from sartorius_cassava_datasets.creation.arguments import SourceArguments, SourceNeeds
from sartorius_cassava_datasets.errors import Fault
from sartorius_cassava_datasets.io.dicom_headers import DicomHeaders
from sartorius_cassava_datasets.io.handles import File
from sartorius_cassava_datasets.io.image_headers import header_of
from sartorius_cassava_datasets.io.image_rows import ImageRows
from sartorius_cassava_datasets.io.refusals import remedy_for
from sartorius_cassava_datasets.io.tables import Row


def tag_of_image(headers: DicomHeaders, column: str, image: File | None) -> str:
    """A tag as a cell; empty if it is absent or unreadable. One slice stands for its series."""
    header = headers.of(image) if image else None
    return header.cells[headers.columns.index(column)] if header else ""


def add_tags(
    entries: Sequence[ImageRows],
    headers: DicomHeaders,
    arguments: SourceArguments[SourceNeeds],
    *,
    gives_rows: bool,
) -> None:
    """Adds the cells of `arguments.tags` to each image's rows, and notes a missing `id_tag`.

    With `gives_rows`, an image that no row names gets one. Otherwise it stays without rows, and
    its cells go to `entry.tags`.
    """
    names, id_tag = tuple(arguments.tags), arguments.id_tag
    if not (names or id_tag):
        return
    extend = Row.extender(names)
    blank = Row(0, [], dict.fromkeys(arguments.columns))
    for entry in entries:
        cells = [tag_of_image(headers, name, entry.image) for name in names]
        has_header = bool(entry.image and headers.of(entry.image))
        entry.tag_columns = names
        if names and entry.image and not has_header:
            _note_damage(entry, entry.image, is_series=bool(arguments.slices))
        if names and (entry.rows or gives_rows):
            entry.rows = [extend(row, cells) for row in entry.rows or [blank]]
        elif names:
            entry.tags = extend(blank, cells)
        if id_tag and has_header and not tag_of_image(headers, id_tag, entry.image):
            problem = f"the file has no {id_tag}, which is to be its id"
            remedy = "Choose another tag as --id (id=)."
            entry.faults.append(Fault(str(entry.image), problem, remedy, None, entry.image_id))


def _note_damage(entry: ImageRows, image: File, *, is_series: bool) -> None:
    """Names an unreadable file's own fault, which spares one for each of its empty tags."""
    try:
        header_of(image)
    except (OSError, ValueError) as error:
        entry.is_unreadable = True
        if not is_series:  # Its slices are checked together.
            remedy = remedy_for(error)
            entry.faults.append(Fault(str(image), str(error), remedy, None, entry.image_id))
