"""Submissions for several targets: wide, with a column for each, or long, with a row for each."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Sequence

from sartorius_cassava_datasets.errors import DataError
from sartorius_cassava_datasets.io.ids import id_stem
from sartorius_cassava_datasets.io.table_values import number_in, quoted
from sartorius_cassava_datasets.tasks.classes import Classes, words_of
from sartorius_cassava_datasets.tasks.scoring import Answer
from sartorius_cassava_datasets.tasks.submitting import (
    OTHER_SAMPLE,
    Rows,
    SampleSubmission,
    SubmissionLayout,
    Wishes,
)
from sartorius_cassava_datasets.tasks.target_names import (
    PartedId,
    part_id,
    short_names,
    targets_of,
)
from sartorius_cassava_datasets.wording import listed

WideLayout = Callable[[Sequence[int], SampleSubmission], SubmissionLayout | None]
"""From the target of each column, and a wide sample, to the layout of its one row an image."""
Template = Callable[[str, str], str]
"""A cell from an image's id and a target's name."""


@dataclasses.dataclass(frozen=True)
class LongSample(SampleSubmission):
    """A sample with a row for each target of each image. A layout fills a name and its cells."""

    file_header: Sequence[str] = ()
    templates: Sequence[Template | None] = ()
    """For each of the file's columns. Those of the predictions have none."""
    spelt: Sequence[str] = ()
    """The targets that it asks for, in its own spelling and order."""
    order: Sequence[int] = ()
    """Which of the dataset's targets each of those is."""

    def header(self) -> list[object]:
        return list(self.file_header)

    def line(self, image_id: str, cells: Sequence[object]) -> list[object]:
        name, values = str(cells[0]), iter(cells[1:])
        return [make(image_id, name) if make else next(values) for make in self.templates]


def default_header(names: Sequence[str], wishes: Wishes) -> Sequence[str]:
    """The builder's own columns if it has one for each target, or else the targets' names."""
    own = wishes.own_columns
    return own if len(own) == len(names) + 1 > 2 else [own[0], *names]


def as_long(
    sample: SampleSubmission,
    names: Sequence[str],
    wishes: Wishes,
    row_classes: Classes | None = None,
) -> SampleSubmission:
    """The sample as a `LongSample` if its ids, or a column beside them, name the targets.

    It has one column of predictions, or one for each of the `row_classes`.
    """
    rows = _parted_ids(sample, names, wishes) or _named_rows(sample, names, wishes)
    if not rows:
        return sample
    spelt = list(dict.fromkeys(row.name for row in rows))
    order = _targets(spelt, names, wishes)
    first = rows[0]
    beside = zip(sample.columns[1:], sample.rows[0], strict=True)
    templates = [_template(column, cell, first) for column, cell in beside]
    if len(templates) == 1:
        templates = [None]
    places = [place for place, template in enumerate(templates) if template is None]
    columns = [sample.columns[1 + place] for place in places]
    if len(places) != 1 and not (row_classes and len(places) > 1):
        return sample
    templates.insert(sample.id_place, functools.partial(_row_id, first.joint))
    images = list(dict.fromkeys(row.image for row in rows))
    # Where each image has its rows together and in one order, the layout gives them so.
    is_regular = [(row.image, row.name) for row in rows] == [(i, n) for i in images for n in spelt]
    own = {text: names[number] for text, number in zip(spelt, order, strict=True)}
    return LongSample(
        [sample.columns[0], *columns],
        images if is_regular else [row.image for row in rows],
        list(dict.fromkeys(tuple(row[place] for place in places) for row in sample.rows)),
        {} if is_regular else {0: [own[row.name] for row in rows]},
        delimiter=sample.delimiter,
        file_header=list(map(str, sample.header())),
        templates=templates,
        spelt=spelt,
        order=order,
    )


def _row_id(joint: str, image: str, name: str) -> str:
    return image + joint + name if joint else image


def _parted_ids(sample: SampleSubmission, names: Sequence[str], wishes: Wishes) -> list[PartedId]:
    """The sample's ids, if each is an image's and a target's name, joined in one way."""
    for spelling in (names, short_names(names)):
        known = {name.lower() for name in (*spelling, *wishes.sample_names)}
        rows = [row for text in sample.ids if (row := part_id(text, known))]
        if len(rows) == len(sample.ids) and len({row.joint for row in rows}) == 1:
            return rows
    return []


def _named_rows(sample: SampleSubmission, names: Sequence[str], wishes: Wishes) -> list[PartedId]:
    """The same where ids repeat, and a column of its own names the targets."""
    for cells in sample.whole_columns.values():
        if targets_of(list(dict.fromkeys(cells)), names, wishes.sample_names):
            return [PartedId(i, "", name) for i, name in zip(sample.ids, cells, strict=True)]
    return []


def _template(column: str, cell: str, row: PartedId) -> Template | None:
    """What gives a cell that repeats its row's target or image, as image_path does."""
    if cell == row.name:
        return lambda image, name: name
    if number_in(cell) is not None and not {"id", "image"} & set(words_of(column)):
        return None  # A prediction of 0 does not repeat the image 0.
    if id_stem(cell.rpartition("/")[2]) == row.image or cell == row.image:
        before, _, after = cell.rpartition(row.image)
        return lambda image, name: before + image + after
    return None


def _targets(given: Sequence[str], names: Sequence[str], wishes: Wishes) -> list[int]:
    order = targets_of(given, names, wishes.sample_names)
    # `score` needs every target, and knows nothing of the sample's own names.
    reads_back = len(given) == len(names) and not wishes.sample_names
    if order and (reads_back or not wishes.for_score):
        return order
    if len(given) > len(names):
        raise DataError(
            f"The sample submission asks for {listed(list(map(quoted, given)), most=12)}, and the "
            f"dataset has only the targets {listed(names, most=12)}. {OTHER_SAMPLE}"
        )
    unknown = next((text for text in given if text not in names), given[0])
    free = next((name for name in names if name not in given), names[0])
    raise DataError(
        f"It is not certain which of the targets {listed(names, most=12)} the sample submission "
        f"means by {listed(list(map(quoted, given)), most=12)}. Give each of its names a target "
        f"of its own, as in sample_names={{{unknown!r}: {free!r}}}. {OTHER_SAMPLE}"
    )


def named_layout(
    sample: SampleSubmission, names: Sequence[str], wishes: Wishes, wide: WideLayout
) -> SubmissionLayout | None:
    """Fills a sample that has been through `as_long`. Asks where its names leave a doubt."""
    if isinstance(sample, LongSample):
        return _long_layout(sample, len(names), wide)
    columns = sample.columns[1:]
    if list(sample.columns) == list(wishes.own_columns) and len(columns) == len(names):
        # A builder lists its own columns in the targets' order, unless their names say otherwise.
        order = targets_of(columns, names, wishes.sample_names) or list(range(len(names)))
        return wide(order, sample)
    if len(columns) == 1 == len(names):
        return wide([0], sample)
    if len(columns) == 1 and not targets_of(columns, names, wishes.sample_names):
        raise _unparted_ids(sample, names)
    return wide(_targets(columns, names, wishes), sample) if columns else None


def _unparted_ids(sample: SampleSubmission, names: Sequence[str]) -> DataError:
    example = f", such as {quoted(sample.ids[0])}," if sample.ids else ""
    return DataError(
        f"The sample submission has one column for the targets {listed(names, most=12)}, and its "
        f"ids{example} do not all end in one of those names. If they end in other names, give the "
        f"target of each, as in sample_names={{'ITS_NAME': {names[0]!r}}}. {OTHER_SAMPLE}"
    )


def _long_layout(sample: LongSample, count: int, wide: WideLayout) -> SubmissionLayout | None:
    rows = [[cell] * len(sample.spelt) for cell in sample.cells()]
    layout = wide(sample.order, SampleSubmission([sample.columns[0], *sample.spelt], rows=rows))
    if layout is None:
        return None
    return rows_layout(sample, count, lambda answer: [[cell] for cell in layout.fill(answer)[0]])


def rows_layout(
    sample: LongSample, count: int, cells: Callable[[Answer], Rows]
) -> SubmissionLayout[Answer]:
    """`cells` gives the predictions in each of an image's rows, in the order of `sample.spelt`."""

    def fill(answer: Answer) -> Rows:
        return [[name, *own] for name, own in zip(sample.spelt, cells(answer), strict=True)]

    def fill_by_target(answer: Answer) -> Rows:
        rows = dict(zip(sample.order, fill(answer), strict=True))
        return [rows.get(number, ()) for number in range(count)]

    return SubmissionLayout(fill_by_target, 0) if sample.whole_columns else SubmissionLayout(fill)
