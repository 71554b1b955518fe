"""What one pass over someone's TFRecords tells: how to decode each key, and the findings.

A finding is something wrong or odd in the records, with the file and the record where it shows.
"""

from __future__ import annotations

import dataclasses
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np

from sartorius_cassava_datasets.errors import DataError, UsageError
from sartorius_cassava_datasets.tfrecord_tools import fields
from sartorius_cassava_datasets.tfrecord_tools.field_inference import infer_fields
from sartorius_cassava_datasets.tfrecord_tools.fields import ARRAY_ENCODINGS, Field
from sartorius_cassava_datasets.tfrecord_tools.file_finding import Gap, Paths, find_files
from sartorius_cassava_datasets.tfrecord_tools.hints import Overrides, sidecar_hints
from sartorius_cassava_datasets.tfrecord_tools.key_survey import (
    KeySurvey,
    RecordSurvey,
    Tally,
    ValueType,
    survey_files,
)
from sartorius_cassava_datasets.tfrecord_tools.record_files import RecordPlace
from sartorius_cassava_datasets.wording import backticked, counted, listed, printable

_FAULTS_SHOWN = 10

_COUNT_IN_NAME = re.compile(r"\d-([1-9][0-9]*)\.tfrec$")
_LEAVE_OUT = "Write the odd records again, or have an import leave them out with --skip-bad."
_ROW_REMEDY = "The writer probably indexed a single image as if it were a batch."
_PLACES_SHOWN = 3


@dataclasses.dataclass(frozen=True)
class Finding:
    """One thing that is wrong or odd in the records."""

    kind: str
    fault: bool
    """True if some records cannot be read like the rest; False for what is only worth knowing."""
    problem: str
    remedy: str = ""
    places: tuple[RecordPlace, ...] = ()
    key: str | None = None
    file: str | None = None
    """The file, where the finding is about the whole of one."""

    def __str__(self) -> str:
        if self.key is None:
            where = printable(self.file) if self.file else self.places[0]
            return f"{where}: {self.problem}. {self.remedy}".rstrip()
        places = "".join(f"\n    at {place}" for place in self.places)
        return f"{self.problem}. {self.remedy}".rstrip() + places


@dataclasses.dataclass(frozen=True)
class Inspection:
    """What the records hold, how to decode each key, and what is wrong with them."""

    survey: RecordSurvey
    fields: list[Field]
    findings: list[Finding]
    passed_over: list[str]

    @property
    def faults(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.fault]

    def require_examples(self) -> None:
        """Raises DataError if there is nothing to read."""
        if not self.survey.examples.count:
            raise refusal("The files hold no tf.train.Example.", self.faults)
        if not self.fields:
            raise DataError("The records have no keys, or all of them were dropped.")

    def require_shapes(self, how: Callable[[Field], str]) -> None:
        """Refuses to choose among equally likely shapes. `how` words the way to give one."""
        questions = [
            f"{shape_question(field)} Say which: {how(field)}"
            for field in self.fields
            if field.choices
        ]
        if questions:
            raise UsageError("\n".join(questions))


def inspect_records(
    paths: Paths,
    *,
    limit: int | None = None,
    overrides: Overrides | None = None,
    on_record: Callable[[int], object] = lambda size: None,
) -> Inspection:
    """Reads all the records, or the first `limit`. Bad data is reported, not raised."""
    if limit is not None and limit < 1:
        raise UsageError(f"The limit must be 1 or more, not {limit}.")
    overrides = overrides or Overrides()
    files = find_files(paths)
    stated = sidecar_hints(files.records)
    deflated = {key for key, hint in stated.items() if hint.deflated}
    survey = survey_files(files.records, limit, on_record, deflated)
    given = {**stated, **overrides.hints(survey.keys)} if survey.keys else {}
    fields = infer_fields(survey, given, overrides.drop)
    return Inspection(survey, fields, _find_all(survey, fields, files.gaps), files.passed_over)


def shape_question(field: Field) -> str:
    """Says that a raw buffer's shape is unknown, and what it could be."""
    start = f"{backticked(field.key)} is a raw buffer"
    if field.choices[0].shape == (None,):
        return f"{start} whose length varies, and no key gives its shape."
    forms = listed([str(form) for form in field.choices], "or")
    return f"{start} whose shape nothing settles: it could as well be {forms}."


def refusal(headline: str, faults: list[Finding]) -> DataError:
    """The error that lists the first few faults."""
    lines = [headline, *map(str, faults[:_FAULTS_SHOWN])]
    if len(faults) > _FAULTS_SHOWN:
        lines.append(f"... and {counted(len(faults) - _FAULTS_SHOWN, 'more fault')}.")
    return DataError("\n  ".join(lines))


def _find_all(survey: RecordSurvey, schema: Sequence[Field], gaps: Iterable[Gap]) -> list[Finding]:
    """The faults, then the notes."""
    ruined = {item.place.file for item in survey.unreadable if item.whole_file}
    gaps = [gap for gap in gaps if not ruined.issuperset(gap.found)]  # Those have their faults.
    findings = [*_unreadable(survey), *_miscounted(survey), *map(_absent, gaps)]
    for field in schema:
        key = survey.keys[field.key]
        findings += [*_disagreements(field, key), *_oddities(field, key, schema)]
    return sorted(findings, key=lambda finding: not finding.fault)


def _name_type(kind: ValueType) -> str:
    if kind.storage != "bytes":
        return kind.storage
    if kind.content == "tensor":
        return f"a serialized {kind.dtype} tensor"
    names = {"binary": "raw bytes", "JPEG": "a JPEG", "PNG": f"a {kind.dtype} PNG"}
    return names.get(kind.content, kind.content)


def _unreadable(survey: RecordSurvey) -> Iterator[Finding]:
    for item in survey.unreadable:
        problem, count = item.problem, survey.unreadable_counts[item.place.file, item.kind]
        if item.kind != "damage" and count > 1:
            problem += f"; the file has {count - 1:,} more like it"
        if item.whole_file:
            yield Finding(item.kind, True, problem, item.remedy, file=item.place.file)
        else:
            yield Finding(item.kind, True, problem, item.remedy, (item.place,))


def _absent(gap: Gap) -> Finding:
    """The finding for shards that are not there.

    A few shards of many are a sample, and many with a few missing are a failed copy.
    """
    problem = f"the shard is not there ({len(gap.absent):,} of {gap.total:,} absent)"
    remedy = "For the whole set, copy what is absent; or name the files that you want one by one."
    is_fault = 2 * len(gap.absent) <= gap.total
    return Finding("absent-shards", is_fault, problem, remedy, file=gap.absent[0])


def _miscounted(survey: RecordSurvey) -> Iterator[Finding]:
    """Finds the files that hold another number of records than their names say.

    A file that ends between two records looks whole, but for the count in its name.
    """
    promises = [
        (file, int(stated[1]))
        for file in survey.files
        if file.finished and (stated := _COUNT_IN_NAME.search(os.path.basename(file.path)))
    ]
    # The number may be something else, as in `fold0-3.tfrec`, unless most files bear it out.
    kept = sum(file.examples == count for file, count in promises)
    names_count = 2 * kept >= len(promises)
    damaged = {item.place.file for item in survey.unreadable if item.kind != "empty"}
    for file, count in promises:
        problem = f"the name promises {count} records, and the file has {file.examples}"
        if names_count and file.examples < count and file.path not in damaged:
            remedy = "Copy the file again, or rename it if it is whole."
            yield Finding("too-few", True, problem, remedy, file=file.path)
        elif file.examples not in (0, count):
            remedy = "Readers that count steps from file names will be off."
            yield Finding("count-in-name", False, problem, remedy, file=file.path)


def _split(field: Field, kind: str, groups: Iterable[tuple[str, Tally]], verb: str) -> Finding:
    """Says "`key` is A in 350 records and B in 1", pointing at the records of the rarer ones."""
    merged: dict[str, Tally] = {}
    for name, tally in groups:
        total = merged.setdefault(name, Tally())
        total.count += tally.count
        total.places += tally.places
    (name, usual), *others = sorted(merged.items(), key=lambda item: -item[1].count)
    parts = [f"{name} in {counted(usual.count, 'record')}"]
    parts += [f"{name} in {tally.count:,}" for name, tally in others]
    places_per_group = max(_PLACES_SHOWN // max(len(others), 1), 1)
    places = [
        place for _, tally in others[:_PLACES_SHOWN] for place in tally.places[:places_per_group]
    ]
    problem = f"{backticked(field.key)} {verb} {listed(parts, most=4)}"
    return Finding(kind, bool(field.disagreement), problem, _LEAVE_OUT, tuple(places), field.key)


def _shapes(key: KeySurvey) -> list[tuple[str, Tally]]:
    spreads = key.shapes.values()
    groups = [(str(shape), tally) for spread in spreads for shape, tally in spread.seen.items()]
    return groups + [("other shapes", spread.rest) for spread in spreads if spread.rest.count]


def _disagreements(field: Field, key: KeySurvey) -> Iterator[Finding]:
    """The fault of a key whose records cannot all be decoded alike."""
    name = backticked(field.key)
    if field.disagreement in ("storage", "content"):
        groups = [(_name_type(kind), tally) for kind, tally in key.kinds.seen.items()]
        if key.missing.count:
            groups.append(("missing", key.missing))
        yield _split(field, "type", groups, "is")
    elif field.disagreement == "cut short":
        problem = f"{name} is an image cut short in {counted(key.cut_short.count, 'record')}"
        yield Finding("cut-short", True, problem, _LEAVE_OUT, (*key.cut_short.places,), field.key)
    elif field.disagreement and key.shapes:
        finding = _split(field, "shape", _shapes(key), "is")
        shapes = {shape for spread in key.shapes.values() for shape in spread.seen}
        if any(len(shape) == 3 and shape[1:] in shapes for shape in shapes):
            remedy = f"The smaller is one row of the larger. {_ROW_REMEDY} {_LEAVE_OUT}"
            finding = dataclasses.replace(finding, remedy=remedy)
        yield finding
    elif field.disagreement and field.size_keys:
        ratios = key.fits[field.size_keys].ratios
        odd = [t for ratio, t in ratios.seen.items() if ratio not in (0, ratios.usual)]
        count = counted(sum(tally.count for tally in odd) + ratios.rest.count, "record")
        stated = listed([backticked(size_key) for size_key in field.size_keys])
        places = tuple(place for tally in odd for place in tally.places)[:_PLACES_SHOWN]
        problem = f"{name} has another length than {stated} call for in {count}"
        yield Finding("shape", True, problem, _LEAVE_OUT, places, field.key)
    elif field.disagreement:
        yield _lengths(field, key)


def _lengths(field: Field, key: KeySurvey) -> Finding:
    raw = field.storage == "bytes"
    sizes, unit = (key.lengths, "byte") if raw else (key.counts, "value")
    item = np.dtype(field.dtype).itemsize if raw else 1
    shape = field.shape or ()
    groups = [
        (str(shape) if fields.fills(size / item, shape) else counted(size, unit), tally)
        for size, tally in sizes.seen.items()
    ]
    extra = {"other lengths": sizes.rest, "missing": key.missing}
    groups += [(name, tally) for name, tally in extra.items() if tally.count]
    return _split(field, "shape", groups, "is")


def _oddities(field: Field, key: KeySurvey, schema: Sequence[Field]) -> Iterator[Finding]:
    """The notes on a key: what can be read, but may surprise."""

    def note(kind: str, problem: str, remedy: str, places: Iterable[RecordPlace] = ()) -> Finding:
        return Finding(
            kind, False, f"{backticked(field.key)} {problem}", remedy, (*places,), field.key
        )

    if key.missing.count:
        total = counted(key.missing.count + key.present, "record")
        problem = f"is missing in {key.missing.count:,} of {total}"
        yield note("missing", problem, f"There it reads as {field.filler}.", key.missing.places)
    if field.optional and field.encoding in ARRAY_ENCODINGS and 0 in key.lengths.seen:
        empty = key.lengths.seen[0]
        problem = f"is empty in {counted(empty.count, 'record')}"
        yield note("empty-value", problem, f"There it reads as {field.filler}.", empty.places)
    if key.not_finite.count:
        problem = f"holds NaN or infinity in {counted(key.not_finite.count, 'record')}"
        yield note("not-finite", problem, "", key.not_finite.places)
    if field.encoding == "text" and fields.named_like_image(field.key) and key.spells_bytes:
        problem = "looks like base64, hexadecimal or decimal text, and is left as text"
        yield note("encoded-text", problem, "tf.io.decode_base64 reads URL-safe base64.")
    if not field.disagreement:
        yield from _variations(field, key)
    if _is_one_row(field, schema):
        problem = f"is {field.shape} in every record, which looks like one row of an image"
        places = next(iter(key.kinds.seen.values())).places[:1]
        yield note("one-row", problem, f"{_ROW_REMEDY} If so, write the files again.", places)


def _variations(field: Field, key: KeySurvey) -> Iterator[Finding]:
    """The notes on a key whose shape, length or format varies.

    Sizes may well vary; it is pointed out where one is the rule and the others are few.
    """
    lengths = [(counted(count, "value"), tally) for count, tally in key.counts.seen.items()]
    contents = {kind.content for kind in key.kinds.seen}
    changes = [
        (_name_type(kind), t) for kind, t in key.kinds.seen.items() if kind.content != "empty"
    ]
    for kind, groups, verb, shown in (
        ("shape", _shapes(key), "is", False),
        ("length", lengths, "has", False),
        ("type", changes, "is", {"JPEG", "PNG"} <= contents),
    ):
        if len({name for name, _ in groups}) < 2 or (kind == "type" and not shown):
            continue
        commonest = max(tally.count for _, tally in groups)
        if shown or commonest >= max(key.present / 2, 2):
            remedy = "Such records cannot be batched without resizing or padding."
            if kind == "shape" and None not in (field.shape or ()):
                remedy = f"All are decoded as {field.shape}."
            finding = _split(field, kind, groups, verb)
            yield dataclasses.replace(finding, remedy="Both are decoded." if shown else remedy)


def _is_one_row(field: Field, schema: Sequence[Field]) -> bool:
    """Whether a tensor looks like one row of an image.

    (640, 3) could be 640 points, so the key's name or a neighbour's shape must agree.
    """
    shape = field.shape or ()
    if field.encoding != "tensor" or field.disagreement == "rank" or len(shape) not in (1, 2):
        return False
    widths = [other.shape[1] for other in schema if other.shape and len(other.shape) == 3]
    if not shape[0] or shape[0] < 16 or shape[1:] not in ((), (1,), (3,), (4,)):
        return False
    if len(shape) == 1:
        return fields.named_like_picture(field.key) and shape[0] in widths
    return fields.named_like_picture(field.key) or shape[0] in widths
