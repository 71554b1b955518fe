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
    """Empty where the image lacks the tag, or is unreadable. A slice tells a series'."""
    header = headers.of(image) if image else None
    return header.cells[headers.columns.index(column)] if header else ""


def add_tags(
    entries: Sequence[ImageRows],
    headers: DicomHeaders,
    arguments: SourceArguments[SourceNeeds],
    *,
    gives_rows: bool,
) -> None:
    """Gives each of an image's rows its tags.

    Without `gives_rows`, an image that has none stays so, and holds its tags apart.
    """
    names = tuple(arguments.tags)
    extend = Row.extender(names)
    blank = Row(0, [], dict.fromkeys(arguments.columns))
    for entry in entries if names or arguments.id_tag else ():
        cells = [tag_of_image(headers, name, entry.image) for name in names]
        entry.tag_columns = names
        if names and entry.image and not headers.of(entry.image):
            _note_damage(entry, entry.image, is_series=bool(arguments.slices))
        if names and (entry.rows or gives_rows):
            entry.rows = [extend(row, cells) for row in entry.rows or [blank]]
        elif names:
            entry.tags = extend(blank, cells)
        if not (arguments.id_tag and entry.image and headers.of(entry.image)):
            continue
        if not tag_of_image(headers, arguments.id_tag, entry.image):
            problem = f"the file has no {arguments.id_tag}, which is to be its id"
            remedy = "Choose another tag as --id (id=)."
            entry.faults.append(Fault(str(entry.image), problem, remedy, None, entry.image_id))


def _note_damage(entry: ImageRows, image: File, *, is_series: bool) -> None:
    """Names an unreadable file's own fault, which spares one for each of its empty tags."""
    try:
        header_of(image)
    except (OSError, ValueError) as error:
        entry.is_unreadable = True
        if not is_series:  # Its slices are checked together.
            remedy = "Replace the file with an intact copy."
            if isinstance(error, ValueError):
                remedy = remedy_for(error, remedy)
            entry.faults.append(Fault(str(image), str(error), remedy, None, entry.image_id))
