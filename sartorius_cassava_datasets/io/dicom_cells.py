"""DICOM tags as a table's columns: their names, and their values as cells."""

from __future__ import annotations

import functools
import math
import re
from typing import NamedTuple

from sartorius_cassava_datasets.io.dicom_tags import BINARY_NUMBERS, Tags, value_representation
from sartorius_cassava_datasets.io.table_values import name_key

_WHOLE = frozenset({"IS", "US or SS", *BINARY_NUMBERS}) - {"FL", "FD"}
_FRACTIONS = frozenset({"DS", "FL", "FD", "AS"})
_TEXTS = frozenset(
    {"AE", "CS", "DA", "DT", "LO", "LT", "PN", "SH", "ST", "TM", "UC", "UI", "UR", "UT"}
)
_ONE_VALUE = re.compile(r"(.+)_([0-9]{1,3})")
_AGE = re.compile(r"([0-9]+) ?([DWMY]?)", re.IGNORECASE)
_PER_YEAR = {"D": 365.25, "W": 365.25 / 7, "M": 12, "Y": 1, "": 1}
_DATE = re.compile(r"([0-9]{4})[.-]?([0-9]{2})[.-]?([0-9]{2})")
_TIME = re.compile(r"([0-9]{2}):?([0-9]{2})?:?([0-9]{2})?(\.[0-9]*)?")
_PLACEHOLDER = re.compile(
    r"(anonymous|anonymi[sz]ed|anonyme?|anon|deidentified|unknown|removed|redacted|hidden|dummy"
    r"|default|test|empty|blank|none|null|not|no|available|patient|subject|id|name|first|last"
    r"|john|jane|doe|xx+)*+"
)


class TagColumn(NamedTuple):
    """A tag, or one value of a tag that has several, as `ImagePositionPatient_2` is."""

    keyword: str
    place: int | None

    @property
    def is_text(self) -> bool:
        return value_representation(self.keyword) in _TEXTS

    @property
    def has_fractions(self) -> bool:
        return value_representation(self.keyword) in _FRACTIONS


@functools.cache
def column_keywords() -> dict[str, str]:
    """The tags that hold text or numbers, by their `name_key`."""
    from pydicom.datadict import DicomDictionary

    return {
        name_key(keyword): keyword
        for vr, _, _, _, keyword in DicomDictionary.values()
        if keyword and (vr in _WHOLE or vr in _FRACTIONS or vr in _TEXTS)
    }


@functools.lru_cache(maxsize=1024)
def tag_column(name: str) -> TagColumn | None:
    """The tag that a column's name means, in any case and with any spaces."""
    if keyword := column_keywords().get(name_key(name)):
        return TagColumn(keyword, None)
    if (match := _ONE_VALUE.fullmatch(name)) and (whole := tag_column(match[1])):
        return TagColumn(whole.keyword, int(match[2]))
    return None


def is_placeholder(text: str) -> bool:
    """Whether a patient's id or name is such as "Anonymous", and so is no one's."""
    return bool(_PLACEHOLDER.fullmatch(name_key(text)))


def tag_cell(tags: Tags, name: str) -> str:
    """A tag as a table would hold it: empty if absent, and a list joined by spaces."""
    column = tag_column(name)
    assert column is not None
    parts = tags.parts(column.keyword)
    if column.keyword == "PatientID" and is_placeholder("".join(parts)):
        return ""
    if column.place is not None:
        parts = parts[column.place : column.place + 1]
    vr = value_representation(column.keyword)
    return " ".join(_plain(part, vr) for part in parts if part)


def _plain(text: str, vr: str) -> str:
    """Ages as years, dates and times as ISO 8601 has them, and numbers without padding."""
    if vr == "AS" and (age := _AGE.fullmatch(text)):
        return _number(str(round(int(age[1]) / _PER_YEAR[age[2].upper()], 4)))
    if vr in ("DS", "IS", "FL", "FD"):
        return _number(text)
    if vr == "DA" and (date := _DATE.fullmatch(text)):
        return "-".join(date.groups())
    if vr == "TM" and (time := _TIME.fullmatch(text)):
        fraction = (time[4] or "").rstrip("0").rstrip(".")
        return f"{time[1]}:{time[2] or '00'}:{time[3] or '00'}{fraction}"
    if vr == "DT" and (date := _DATE.match(text)) and (time := _TIME.match(text, date.end())):
        return f"{_plain(date[0], 'DA')}T{_plain(time[0], 'TM')}{text[time.end() :]}"
    if vr == "DT":
        return _plain(text, "DA")
    if vr == "PN":  # Empty parts at the end do not count.
        return "=".join(group.rstrip("^ ") for group in text.split("=")).rstrip("=")
    return text


def _number(text: str) -> str:
    try:
        value = float(text.replace(",", "."))
    except ValueError:
        return text
    return str(int(value)) if math.isfinite(value) and value.is_integer() else repr(value)
