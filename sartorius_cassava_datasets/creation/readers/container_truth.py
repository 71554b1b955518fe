"""The labels and values that a container of test images has for them."""

from __future__ import annotations

from collections.abc import Callable, Sequence

from sartorius_cassava_datasets.creation.container_places import ContainerPlace
from sartorius_cassava_datasets.creation.entries import Entry
from sartorius_cassava_datasets.creation.source_images import SourceImages
from sartorius_cassava_datasets.io.table_values import is_missing
from sartorius_cassava_datasets.io.tables import Column
from sartorius_cassava_datasets.tasks.task import Example

Read = Callable[[Entry], Example]


def container_truth(
    inputs: SourceImages, columns: Sequence[str], make_reader: Callable[[], Read]
) -> Read | None:
    """Reads a target's `columns` as for training; None unless the test images' container has them.

    A blank or -1 is no truth. Nor is a placeholder, such as "?" in every row.
    """
    place = inputs.place(inputs.arguments.test or inputs.arguments.images)
    if not (columns and isinstance(place, ContainerPlace)) or place.same_as(inputs.images):
        return None
    ids = place.table.id_column
    names = dict.fromkeys([ids, *inputs.arguments.columns])
    table = place.table.read([Column(name, required=False) for name in names])
    if not table.columns.issuperset(columns):
        return None
    read, rows = make_reader(), {row[ids]: row for row in table.rows}
    is_placeholder = len({tuple(row[name] for name in columns) for row in table.rows}) == 1

    def read_if_known(entry: Entry) -> Example:
        if (row := rows.get(entry.name)) is None or not any(row[name] for name in columns):
            return {}
        own = Entry(table.file, entry.image_id, [row])
        values = read(own)
        is_blank = all(is_missing(row[name]) or row[name] == "-1" for name in columns)
        if not (is_blank or is_placeholder):
            entry.faults += own.faults
        return values if own.is_valid else {}

    return read_if_known
