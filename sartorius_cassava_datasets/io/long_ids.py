"""Ids that join an image's id and a target's name, such as ID_0000aee4b_epidural."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Callable, Iterable

from sartorius_cassava_datasets.io.tables import Row, Table

NAMES = "the name in the id"
"""The column that `parted` adds."""

IsImage = Callable[[str], bool]

_JOINT = re.compile("__|[-_:|/. ]")


def ending_of(text: str, is_image: IsImage) -> str:
    """What follows the longest start that names an image, with its joint; else empty."""
    for joint in reversed(list(_JOINT.finditer(text, 1))):
        if joint.end() < len(text) and is_image(text[: joint.start()]):
            return text[joint.start() :]
    return ""


def names_in_ids(texts: Iterable[str], is_image: IsImage) -> list[str]:
    """The names that these ids end in. Empty unless they are fewer than the ids, as targets are."""
    endings = [ending for text in set(texts) if (ending := ending_of(text, is_image))]
    names = sorted({_name(ending) for ending in endings})
    return names if len(names) < len(endings) else []


def parted(table: Table, column: str, is_image: IsImage) -> Table:
    """The table with only the image's id in `column`, and the rest in the column `NAMES`."""
    names: dict[str, str] = {}
    images: dict[str, str] = {}
    lengths: list[int] = []
    parts: list[tuple[str, str]] = []
    for row in table.rows:
        text = row[column]
        # Most rows repeat an ending and an image, which spares the search among the files.
        for length in lengths:
            if text[-length:] in names and text[:-length] in images:
                ending = text[-length:]
                break
        else:
            ending = ending_of(text, is_image)
        if not ending:
            parts.append((text, ""))
            continue
        if ending not in names:
            names[ending] = _name(ending)
            lengths = sorted({*lengths, len(ending)})
        image = text[: -len(ending)]
        parts.append((images.setdefault(image, image), names[ending]))

    def cells(image: str, name: str) -> tuple[str, str]:
        """The rows of an image that has no file are one fault, under its own id."""
        if name:
            return image, name
        for length in reversed(lengths):
            if image[-length:] in names:
                return image[:-length], names[image[-length:]]
        return image, name

    extend = Row.extender((column, NAMES))
    rows = [extend(row, cells(*part)) for row, part in zip(table.rows, parts, strict=True)]
    faults = [
        dataclasses.replace(fault, image_id=cells(fault.image_id, "")[0])
        if fault.image_id
        else fault
        for fault in table.faults
    ]
    return dataclasses.replace(table, rows=rows, faults=faults, columns=table.columns | {NAMES})


def _name(ending: str) -> str:
    return ending[2:] if ending.startswith("__") else ending[1:]
