"""An inspection as plain data, which is what `--json` prints and the text is made from."""

from __future__ import annotations

import collections
import math
from typing import Any

import numpy as np

from sartorius_cassava_datasets.records.fields import Field, whole_values
from sartorius_cassava_datasets.records.findings import Finding
from sartorius_cassava_datasets.records.inspection import Inspection
from sartorius_cassava_datasets.records.parser_source import parser_source
from sartorius_cassava_datasets.records.survey import VALUE_BYTES, KeySurvey

_EXAMPLES = 3


def summarise(inspection: Inspection) -> dict[str, Any]:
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


def _key(field: Field, key: KeySurvey) -> dict[str, Any]:
    contents: collections.Counter[str] = collections.Counter()
    for kind, tally in key.kinds.ranked():
        contents[kind.content if kind.storage == "bytes" else kind.storage] += tally.count
    spreads = [s for kind, s in key.shapes.items() if kind.rank == len(field.shape or ())]
    return {
        "type": field.storage,
        "records": key.present,
        "values_per_record": [key.counts.low, key.counts.high],
        "bytes_per_value": [key.lengths.low, key.lengths.high] if key.lengths.seen else None,
        "contents": dict(contents),
        "encoding": field.encoding,
        "dtype": field.dtype,
        "shape": list(field.shape or ()),
        "shape_range": [
            [min(sizes) for sizes in zip(*(spread.low for spread in spreads), strict=True)],
            [max(sizes) for sizes in zip(*(spread.high for spread in spreads), strict=True)],
        ]
        if spreads
        else None,
        "guess": field.guessed,
        "basis": field.basis or None,
        "choices": [{"dtype": form.dtype, "shape": list(form.shape)} for form in field.choices],
        "range": [key.low, key.high] if math.isfinite(key.low) else None,
        "sample_range": _sample_range(field, key),
        **_values(field, key),
    }


def _sample_range(field: Field, key: KeySurvey) -> list[float] | None:
    """Enough to tell pixels of 0 to 1 from pixels of 0 to 255."""
    if field.encoding not in ("raw", "tensor") or not field.dtype.startswith(("u", "i", "f")):
        return None
    if field.shape == ():  # Samples are few and never zero, so a label's range would be wrong.
        return None
    values = whole_values(b"".join(sample for _, sample in key.samples), field.dtype)
    values = values[np.isfinite(values)]
    return [values.min().item(), values.max().item()] if len(values) else None


def _values(field: Field, key: KeySurvey) -> dict[str, Any]:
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
    return {
        "value_counts": counts if countable and repeats else None,
        "examples": list(names.values())[:_EXAMPLES] if wanted is bytes else [],
    }


def _finding(finding: Finding) -> dict[str, Any]:
    return {
        "kind": finding.kind,
        "fault": finding.fault,
        "key": finding.key,
        "file": finding.file or (finding.places[0].file if finding.places else None),
        "places": [place._asdict() for place in finding.places],
        "problem": finding.problem,
        "remedy": finding.remedy,
    }
