"""Everything that one pass over someone's TFRecords can tell."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable

from sartorius_cassava_datasets.errors import DataError, UsageError
from sartorius_cassava_datasets.tfrecord_tools.field_inference import infer_fields
from sartorius_cassava_datasets.tfrecord_tools.fields import Field
from sartorius_cassava_datasets.tfrecord_tools.hints import Overrides, sidecar_hints
from sartorius_cassava_datasets.tfrecord_tools.key_survey import RecordSurvey, survey_files
from sartorius_cassava_datasets.tfrecord_tools.record_files import Paths, find_files
from sartorius_cassava_datasets.tfrecord_tools.record_findings import Finding, find_all
from sartorius_cassava_datasets.wording import counted, listed, quoted

_FAULTS_SHOWN = 10


@dataclasses.dataclass(frozen=True)
class Inspection:
    survey: RecordSurvey
    fields: list[Field]
    findings: list[Finding]
    passed_over: list[str]

    @property
    def faults(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.fault]

    def require_examples(self) -> None:
        if not self.survey.examples.count:
            raise refusal("The files hold no tf.train.Example.", self.faults)
        if not self.fields:
            raise DataError("The records have no keys, or all of them were dropped.")

    def require_shapes(self, how: Callable[[Field], str]) -> None:
        """Refuses to choose among equally likely shapes. `how` words the way to give one."""
        questions = [
            f"{ask(field)} Say which: {how(field)}" for field in self.fields if field.choices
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
    found = find_files(paths)
    survey = survey_files(found.records, limit, on_record)
    given = {**sidecar_hints(found.records), **overrides.hints(survey.keys)} if survey.keys else {}
    fields = infer_fields(survey, given, overrides.drop)
    return Inspection(survey, fields, find_all(survey, fields, found.gaps), found.passed_over)


def ask(field: Field) -> str:
    start = f"{quoted(field.key)} is a raw buffer"
    if field.choices[0].shape == (None,):
        return f"{start} whose length varies, and no key gives its shape."
    forms = listed([str(form) for form in field.choices], "or")
    return f"{start} whose shape nothing settles: it could as well be {forms}."


def refusal(headline: str, faults: list[Finding]) -> DataError:
    lines = [headline, *map(str, faults[:_FAULTS_SHOWN])]
    if len(faults) > _FAULTS_SHOWN:
        lines.append(f"... and {counted(len(faults) - _FAULTS_SHOWN, 'more fault')}.")
    return DataError("\n  ".join(lines))
