"""Decides which of the columns that the arguments name are DICOM tags."""

from __future__ import annotations

import dataclasses
import difflib
from collections.abc import Sequence

from sartorius_cassava_datasets.creation.readers.target_reader import Decision
from sartorius_cassava_datasets.creation.source_images import SourceImages
from sartorius_cassava_datasets.creation.tag_rows import tag_of_image
from sartorius_cassava_datasets.errors import DataError, UsageError
from sartorius_cassava_datasets.io.dicom_cells import column_keywords, tag_column
from sartorius_cassava_datasets.io.dicom_headers import head_tags, may_be_dicom
from sartorius_cassava_datasets.io.table_values import name_key, quoted
from sartorius_cassava_datasets.io.tables import Column
from sartorius_cassava_datasets.wording import listed

_FILES_TO_TRY = 20
_MOST_LISTED = 60


def with_tags(inputs: SourceImages) -> SourceImages:
    """The source with `tags` and `id_tag` settled. A table's own column wins over a tag."""
    arguments = inputs.arguments
    arguments = dataclasses.replace(arguments, id=arguments.id or arguments.id_tag)
    named = [name for name in (arguments.id, *arguments.columns) if name]
    if not named or not has_tags(inputs):
        return inputs
    header = inputs.header if arguments.has_table else []
    keys = {name_key(name) or name for name in header}
    lacking = [
        name
        for name in dict.fromkeys(named)
        if (name_key(name) or name) not in keys and "*" not in name
        if name not in arguments.path_columns and not _is_under_title(inputs, name)
    ]
    for name in lacking:
        if not tag_column(name):
            raise UsageError(_no_such_column(inputs, name, header))
    tags = tuple(name for name in lacking if name in arguments.columns)
    arguments = dataclasses.replace(arguments, tags=tags)
    if arguments.id in lacking:
        arguments = dataclasses.replace(arguments, id=None, id_tag=arguments.id)
    elif arguments.id and not arguments.id_tag and _has_ids_of_tag(inputs, arguments.id):
        arguments = dataclasses.replace(arguments, id_tag=arguments.id)
    inputs = inputs.with_arguments(arguments)
    if arguments.pixel_size in tags and not name_key(str(arguments.pixel_size)).endswith("spacing"):
        raise UsageError("Of the tags, --pixel-size (pixel_size=) takes one such as PixelSpacing.")
    if arguments.group in tags and _is_anonymised(inputs, str(arguments.group)):
        # The patients are then told apart by other tags, as they are unasked.
        return with_tags(inputs.with_arguments(dataclasses.replace(arguments, group=None, tags=())))
    _check_tags_occur(inputs, lacking, header)
    return inputs


def has_tags(inputs: SourceImages) -> bool:
    """Whether the training images are DICOM files."""
    return bool(_sampled_keywords(inputs))


def tag_decisions(inputs: SourceImages) -> list[Decision]:
    """Which columns come from the headers, and which files' values are mended."""
    arguments, decisions = inputs.arguments, []
    if arguments.id_tag:
        decisions.append(Decision("images' ids", f"the tag {arguments.id_tag!r}", "--id (id=)"))
    if arguments.tags:
        choice = f"{listed(list(map(repr, arguments.tags)), most=12)}; no other is stored"
        decisions.append(Decision("DICOM tags", choice))
    images = (e.image for e in inputs.entries if e.image and may_be_dicom(e.image))
    headers = (inputs.headers.of(image) for image in images)
    count = sum(header.format.may_wrap for header in headers if header)
    if count and not arguments.unsigned_ct:
        choice = (
            f"in {count:,} of the images, the header allows no value as low as air's. Where a "
            "slice shows that its values are signed, they are read so"
        )
        decisions.append(Decision("CT values", choice, "--unsigned-ct (unsigned_ct=)"))
    return decisions


def _sampled_keywords(inputs: SourceImages) -> list[str]:
    """The tags of a few images that could be columns. Empty if those are not DICOM files."""
    names = inputs.names_in(inputs.images)
    keywords: set[str] = set()
    for image in map(inputs.images.file, names[:: max(1, len(names) // _FILES_TO_TRY)]):
        try:
            tags = head_tags(image) if may_be_dicom(image) else None
        except (OSError, ValueError):
            continue
        keywords.update(tags.keywords() if tags else ())
    return sorted(filter(tag_column, keywords))


def _is_under_title(inputs: SourceImages, name: str) -> bool:
    """Whether the table has the column, though a title passed for its header."""
    if not inputs.arguments.has_table:
        return False
    table = inputs.open_table(inputs.arguments.table, inputs.arguments.frame)
    return name_key(name) in map(name_key, table.column_names(Column(name)))


def _has_ids_of_tag(inputs: SourceImages, column: str) -> bool:
    """Whether the table's ids name no file, and are what the headers hold in the tag so named."""
    arguments = inputs.arguments
    if not tag_column(column) or arguments.path or arguments.has_studies or inputs.has_long_ids:
        return False
    rows = inputs.read_columns([column]).rows
    if inputs.finder.column_of_ids(rows, [column]):
        return False
    inputs.headers.want([column])
    ids, images = {row[column] for row in rows} - {""}, map(inputs.images.file, inputs.image_names)
    return any(tag_of_image(inputs.headers, column, image) in ids for image in images)


def _is_anonymised(inputs: SourceImages, column: str) -> bool:
    """Whether the column is the patients' id, and has one value or none."""
    if name_key(column) != "patientid":
        return False
    images = map(inputs.images.file, inputs.image_names)
    ids = filter(None, (tag_of_image(inputs.headers, column, image) for image in images))
    first = next(ids, "")
    return all(text == first for text in ids)


def _check_tags_occur(inputs: SourceImages, names: Sequence[str], header: Sequence[str]) -> None:
    for name in names:
        images = map(inputs.images.file, inputs.image_names)
        if not any(tag_of_image(inputs.headers, name, image) for image in images):
            raise DataError(_no_such_column(inputs, name, header))


def _no_such_column(inputs: SourceImages, name: str, header: Sequence[str]) -> str:
    keywords = _sampled_keywords(inputs)
    known = {name_key(each): each for each in (*keywords, *header) if each != name}
    close = difflib.get_close_matches(name_key(name), known, n=3, cutoff=0.75)
    ends = (key for key in known if key.endswith(name_key(name)) or key.startswith(name_key(name)))
    close += [key for key in ends if key not in close]
    spelt = [known[key] for key in close[:3]]
    if not spelt and not tag_column(name):
        keys = difflib.get_close_matches(name_key(name), column_keywords(), n=1, cutoff=0.85)
        spelt = [column_keywords()[key] for key in keys]
    problem = f"{name!r} is no DICOM tag that holds text or numbers"
    if tag_column(name):
        problem = f"No image of {inputs.images.path} has a value in the tag {name!r}"
    table = ""
    if header:
        problem += ", and the table has no such column"
        table = f" The table has {listed([quoted(column) for column in header], most=12)}."
    guess = f" Did you mean {' or '.join(map(repr, spelt))}?" if spelt else ""
    return f"{problem}.{guess}{table} The files have {listed(keywords, most=_MOST_LISTED)}."
