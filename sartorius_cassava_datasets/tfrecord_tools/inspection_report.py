"""An inspection as plain data, which `--json` prints, and in words."""

from __future__ import annotations

import collections
import math
import shlex
from collections.abc import Iterator, Sequence
from typing import TypedDict

import numpy as np

from sartorius_cassava_datasets.tfrecord_tools import fields, hints
from sartorius_cassava_datasets.tfrecord_tools.fields import Field, whole_values
from sartorius_cassava_datasets.tfrecord_tools.inspection import Finding, Inspection, shape_question
from sartorius_cassava_datasets.tfrecord_tools.key_survey import VALUE_BYTES, KeySurvey
from sartorius_cassava_datasets.tfrecord_tools.parser_source import parser_source
from sartorius_cassava_datasets.wording import counted, listed, printable, shortened, span

_EXAMPLES = 3

_FILES_SHOWN = 8
_FINDINGS_SHOWN = 20
_COUNTS_SHOWN = 12


class _FileSummary(TypedDict):
    path: str
    compression: str | None
    records: int
    unreadable: int
    bytes: int
    complete: bool


class _KeySummary(TypedDict):
    """What one key holds. Each range is a list of its least and its greatest."""

    type: str
    records: int
    values_per_record: list[int]
    bytes_per_value: list[int] | None
    contents: dict[str, int]
    encoding: str
    dtype: str
    shape: list[int | None]
    shape_range: list[list[int]] | None
    guess: bool
    basis: str | None
    choices: list[dict[str, object]]
    range: list[float] | None
    sample_range: list[float] | None
    value_counts: dict[str, int] | None
    examples: list[str]


class InspectionSummary(TypedDict):
    """What `scd inspect --json` prints."""

    records: int
    unreadable: int
    complete: bool
    files: list[_FileSummary]
    passed_over: list[str]
    keys: dict[str, _KeySummary]
    findings: list[dict[str, object]]
    parser: str | None


def summarise(inspection: Inspection) -> InspectionSummary:
    """An inspection as plain data."""
    survey = inspection.survey
    return {
        "records": survey.examples.count,
        "unreadable": sum(survey.unreadable_counts.values()),
        "complete": survey.complete,
        "files": [
            {
                "path": file.path,
                "compression": file.compression or None,
                "records": file.examples,
                "unreadable": file.unreadable,
                "bytes": file.bytes_read,
                "complete": file.finished,
            }
            for file in survey.files
        ],
        "passed_over": inspection.passed_over,
        "keys": {field.key: _key(field, survey.keys[field.key]) for field in inspection.fields},
        "findings": [_finding(finding) for finding in inspection.findings],
        "parser": parser_source(inspection),
    }


def _key(field: Field, key: KeySurvey) -> _KeySummary:
    contents: collections.Counter[str] = collections.Counter()
    for kind, tally in key.kinds.ranked():
        contents[kind.content if kind.storage == "bytes" else kind.storage] += tally.count
    value_counts, examples = _values(field, key)
    return {
        "type": field.storage,
        "records": key.present,
        "values_per_record": [key.counts.low, key.counts.high],
        "bytes_per_value": [key.lengths.low, key.lengths.high] if key.lengths.seen else None,
        "contents": dict(contents),
        "encoding": field.encoding,
        "dtype": field.dtype,
        "shape": list(field.shape or ()),
        "shape_range": _shape_range(field, key),
        "guess": field.guessed,
        "basis": field.basis or None,
        "choices": [{"dtype": form.dtype, "shape": list(form.shape)} for form in field.choices],
        "range": [key.low, key.high] if math.isfinite(key.low) else None,
        "sample_range": _sample_range(field, key),
        "value_counts": value_counts,
        "examples": examples,
    }


def _shape_range(field: Field, key: KeySurvey) -> list[list[int]] | None:
    """The least and the greatest size along each axis, among the values that state a shape."""
    rank = len(field.shape or ())
    spreads = [spread for kind, spread in key.shapes.items() if kind.rank == rank]
    if not spreads:
        return None
    return [
        [min(sizes) for sizes in zip(*(spread.low for spread in spreads), strict=True)],
        [max(sizes) for sizes in zip(*(spread.high for spread in spreads), strict=True)],
    ]


def _sample_range(field: Field, key: KeySurvey) -> list[float] | None:
    """The range of some values: enough to tell pixels of 0 to 1 from those of 0 to 255."""
    if field.encoding not in ("raw", "tensor") or not field.dtype.startswith(("u", "i", "f")):
        return None
    if field.shape == ():  # Samples are few and never zero, so a label's range would be wrong.
        return None
    values = whole_values(b"".join(sample for _, sample in key.samples), field.dtype)
    values = values[np.isfinite(values)]
    return [values.min().item(), values.max().item()] if len(values) else None


def _values(field: Field, key: KeySurvey) -> tuple[dict[str, int] | None, list[str]]:
    """Counts for what repeats like a label; a few examples of any other text."""
    wanted = {"text": bytes, "numbers": int}.get(field.encoding)
    seen = {value: tally.count for value, tally in key.values.seen.items() if type(value) is wanted}
    if field.encoding == "raw" and field.shape == () and not field.disagreement:
        wanted = int
        seen = {
            np.frombuffer(value, field.dtype).item(): tally.count
            for value, tally in key.values.seen.items()
            if isinstance(value, bytes) and field.dtype.startswith(("u", "i"))
        }
    names = {
        value: value.decode(errors="replace") if isinstance(value, bytes) else str(value)
        for value in seen
    }
    countable = seen and not key.values.rest.count and key.lengths.high <= VALUE_BYTES
    # Only single values are tallied, which says nothing of a key that also has longer lists.
    countable = countable and key.counts.high == 1
    repeats = len(seen) < key.values.total or wanted is int
    counts = {names[value]: seen[value] for value in sorted(seen)}
    value_counts = counts if countable and repeats else None
    examples = list(names.values())[:_EXAMPLES] if wanted is bytes else []
    return value_counts, examples


def _finding(finding: Finding) -> dict[str, object]:
    return {
        "kind": finding.kind,
        "fault": finding.fault,
        "key": finding.key,
        "file": finding.file or (finding.places[0].file if finding.places else None),
        "places": [place._asdict() for place in finding.places],
        "problem": finding.problem,
        "remedy": finding.remedy,
    }


def text_report(inspection: Inspection) -> str:
    """An inspection in words: the files, the keys, the findings and a parser."""
    summary = summarise(inspection)
    lines = list(_files(summary))
    if inspection.fields:
        lines += ["", "Keys"]
        width = min(max(len(shortened(field.key)) for field in inspection.fields), 28)
        for field in inspection.fields:
            first, *rest = _key_line(field, summary["keys"][field.key], summary["records"])
            lines.append(f"  {shortened(field.key):{width}}  {first}")
            lines += [" " * (width + 4) + line for line in rest]
    notes = [finding for finding in inspection.findings if not finding.fault]
    lines += [*_findings("Faults", inspection.faults), *_findings("Notes", notes)]
    if summary["parser"]:
        lines += ["", "# A parser to paste:", summary["parser"].rstrip()]
    return "\n".join(lines)


def how_to_choose(field: Field) -> str:
    """The flags that give a raw buffer its likeliest shape."""
    form, key = field.choices[0], field.key
    sizes = ",".join(str(size or -1) for size in form.shape)
    shape, dtype = (printable(shlex.quote(f"{key}={value}")) for value in (sizes, form.dtype))
    return f"--shape {shape} --dtype {dtype}"


def _files(summary: InspectionSummary) -> Iterator[str]:
    files = summary["files"]
    size = sum(file["bytes"] for file in files)
    records = counted(summary["records"], "record")
    total = f"{size / 1e6:,.1f} MB" if size >= 100_000 else counted(size, "byte")
    line = f"{records} ({total}) in {counted(len(files), 'file')}"
    if summary["unreadable"]:
        line += f", {summary['unreadable']:,} more unreadable"
    if not summary["complete"]:
        line += "; stopped at the limit"
    yield line
    for file in files[:_FILES_SHOWN]:
        facts = counted(file["records"], "record")
        if not file["complete"]:
            facts += " so far"
        if file["compression"]:
            facts += f", {file['compression']}"
        yield f"  {printable(file['path'])}: {facts}"
    if len(files) > _FILES_SHOWN:
        yield f"  and {counted(len(files) - _FILES_SHOWN, 'more file')}"
    if others := summary["passed_over"]:
        names = listed([printable(path.rpartition("/")[2]) for path in others], most=3)
        yield f"  passed over, as they hold no records: {names}"


def _key_line(field: Field, key: _KeySummary, records: int) -> Iterator[str]:
    facts = [f"in {key['records']:,} of {counted(records, 'record')}"]
    if key["values_per_record"] != [1, 1]:
        facts.append(f"{span(*key['values_per_record'])} values each")
    if key["bytes_per_value"]:
        low, high = key["bytes_per_value"]
        longest = counted(high, "byte")
        facts.append(f"{low:,} to {longest}" if low < high else longest)
    if key["range"]:
        least, greatest = key["range"]
        facts.append(f"{'always' if least == greatest else 'range'} {span(least, greatest)}")
    yield f"{key['type']:5}  {', '.join(facts)}"
    if content := _content(field, key):
        yield content
    if field.choices:
        yield f"{shape_question(field)} Say which, as in: {how_to_choose(field)}"
    elif field.guessed:
        yield f"a guess, from {field.basis}; --shape and --dtype override it"
    counts = key["value_counts"] or {}
    fewest = 1 if field.encoding == "text" else 2
    repeating = fewest <= len(counts) <= min(_COUNTS_SHOWN, key["records"] - 1)
    if repeating or (counts and fields.named_like_label(field.key)):
        quote = repr if field.encoding == "text" else str
        pairs = [f"{quote(value)}: {count:,}" for value, count in counts.items()]
        more = f", and {len(pairs) - _COUNTS_SHOWN:,} more" if len(pairs) > _COUNTS_SHOWN else ""
        yield f"counts: {', '.join(pairs[:_COUNTS_SHOWN])}{more}"


def _content(field: Field, key: _KeySummary) -> str:
    if field.encoding == "numbers":
        return ""
    if field.encoding == "text":
        examples = [repr(text if len(text) < 40 else f"{text[:37]}...") for text in key["examples"]]
        counts = key["value_counts"]
        listed_below = counts and len(counts) <= _COUNTS_SHOWN
        return f"text, such as {', '.join(examples)}" if examples and not listed_below else "text"
    if field.encoding == "bytes":
        return f"left undecoded: {listed(list(key['contents']))}"
    name = {"tensor": "serialized tensor", "raw": "raw buffer"}.get(field.encoding, field.encoding)
    if field.deflated:
        name += " in zlib"
    text = f"{name}, {field.dtype} {field.shape}"
    if key["shape_range"] and None in (field.shape or ()):
        text += ", from {} to {}".format(*map(tuple, key["shape_range"]))
    if key["sample_range"]:
        text += f", values {span(*key['sample_range'])} in a sample"
    if field.basis in (hints.USER, hints.SIDECAR) and not field.guessed:
        text += f", as given by {field.basis}"
    return text


def _findings(title: str, findings: Sequence[Finding]) -> Iterator[str]:
    if findings:
        yield from ("", title)
    yield from (f"  {finding}" for finding in findings[:_FINDINGS_SHOWN])
    if len(findings) > _FINDINGS_SHOWN:
        yield f"  and {len(findings) - _FINDINGS_SHOWN:,} more; see --json"
