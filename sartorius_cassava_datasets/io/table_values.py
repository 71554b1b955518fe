"""Numbers and class names as people and spreadsheets write them.

Each parser raises a ValueError whose text is a clause that names the value and the cause.
"""

from __future__ import annotations

import functools
import math
import re
import unicodedata
from collections.abc import Iterable, Sequence
from decimal import Decimal

_MISSING = frozenset({"", "na", "n/a", "#n/a", "<na>", "nan", "null", "none", "-", "\\n"})
_NUMBER = re.compile(r"[+-]?([0-9]+[.,]?[0-9]*|[.,][0-9]+)([eE][+-]?[0-9]{1,3})?")
_ORDINARY = re.compile(r"-?[0-9]{1,30}(\.[0-9]{1,30})?")
# 3,000 is three in Berlin and three thousand in Boston.
_TWO_READINGS = re.compile(r"[+-]?[1-9][0-9]{0,2}[.,][0-9]{3}")
_GROUPED = re.compile(
    r"[+-]?[1-9][0-9]{0,2}(?P<mark>[,.' \xa0\u202f\u2019])[0-9]{3}((?P=mark)[0-9]{3})*"
    r"((?!(?P=mark))[.,][0-9]+)?"
)
_PLAIN_DIGITS = {0x2212: "-"} | {code + 0xFEE0: chr(code) for code in b"0123456789.,+-"}
"""The true minus sign, and the full-width digits of East Asian keyboards."""
_PUNCTUATION = re.compile(r"[\W_]+")
_MOST_CHOICES = 20


def quoted(text: str, limit: int = 60) -> str:
    """A user's text for a message: in quotes, control characters spelled out, cut if long."""
    return repr(text if len(text) <= limit else text[:limit] + "...")


def name_key(text: str) -> str:
    """What is left of a name without its case, spaces and punctuation."""
    return _PUNCTUATION.sub("", unicodedata.normalize("NFKC", text).casefold())


def is_missing(text: str) -> bool:
    """Whether a cell is empty, or holds what pandas, R, SQL or Excel write for an empty one."""
    return len(text) < 20 and text.strip().lower() in _MISSING


def parse_int(text: str) -> int:
    """Reads a whole number: 3, 3.0, 3,0 or 3e0. Refuses 3.000 and 3,000, which may mean 3000."""
    if text.isascii() and text.isdigit() and len(text) < 19:
        return int(text)
    _refuse_two_readings(_plain(text), ".,")
    return _whole(text)


def parse_float(text: str, decimal: str = "") -> float:
    """Reads a finite number with a decimal point or comma.

    6,263 may mean 6263, so it needs its column's `decimal_mark`; 6.263 is 6263 if that is a comma.
    """
    if decimal != "," and _ORDINARY.fullmatch(text):  # Nearly every cell, and many times quicker.
        return float(text)
    plain = _plain(text)
    if not decimal:
        _refuse_two_readings(plain, ",")
    elif _TWO_READINGS.fullmatch(plain) and decimal not in plain:
        return float(plain[:-4] + plain[-3:])
    number = float(_decimal(text))
    if not math.isfinite(number):
        raise ValueError(f"{quoted(text)} is too large a number")
    return number


def number_in(text: str) -> float | None:
    """What `parse_float` reads, or None where it refuses."""
    try:
        return parse_float(text)
    except ValueError:
        return None


def decimal_mark(texts: Iterable[str], delimiter: str = ",", usual: str = "") -> str:
    """The `decimal` with which `parse_float` reads a column, or "" if it needs none or has none.

    One 12,5 shows what 3,142 and 1.200 mean, and so does one 12.5. Where no cell shows it,
    it is `usual`, if that is given.

    Raises:
        ValueError: Nothing shows it, and the points may well set off thousands.
    """
    cells = set(map(_plain, texts))
    clear = (text for text in cells if not _TWO_READINGS.fullmatch(text))
    if not any("," in text for text in cells) and "." in map(_shown_mark, clear):
        return ""
    doubtful = sorted(filter(_TWO_READINGS.fullmatch, cells))
    if not doubtful:
        return ""
    marks = {_shown_mark(text) for text in cells if not _TWO_READINGS.fullmatch(text)} - {""}
    pointed = [text for text in doubtful if "." in text]
    if marks == {","}:
        return ","
    if marks == {"."} and len(pointed) < len(doubtful):
        return "."
    if usual and not marks:
        return usual
    if pointed and not marks:
        whole = [text for text in cells if text.lstrip("+-").isdigit()]
        # What writes 2 for 2.000 writes 1.2 for 1.200. Semicolons go with decimal commas.
        is_padded = any(text.endswith("0") for text in pointed)
        has_hundreds = any(len(text.lstrip("+-")) == 3 for text in whole)
        if delimiter == ";" or (whole and is_padded) or has_hundreds:
            _refuse_two_readings(pointed[0], ".")
    return ""


def _shown_mark(text: str) -> str:
    """The decimal mark of a number that has one reading. 1.200.000 shows that it is a comma."""
    if not (_NUMBER.fullmatch(text) or _GROUPED.fullmatch(text)):
        return ""
    marks = re.findall("[.,]", text)
    if len(marks) > 1 and marks[-1] == marks[0]:
        return "," if marks[0] == "." else "."
    return marks[-1] if marks else ""


def _plain(text: str) -> str:
    text = text.strip().removeprefix("'")
    return text if text.isascii() else text.translate(_PLAIN_DIGITS)


def _two_readings(text: str, marks: str) -> str | None:
    if not _TWO_READINGS.fullmatch(text) or text[-4] not in marks:
        return None
    small, large = float(text.replace(",", ".")), text[:-4] + text[-3:]
    return f"{quoted(text)} is ambiguous: it may mean {small:g} or {large}"


def _refuse_two_readings(text: str, marks: str) -> None:
    if doubt := _two_readings(text, marks):
        raise ValueError(doubt)


def _whole(text: str) -> int:
    number = _decimal(text)
    if number.adjusted() > 17 and number:
        raise ValueError(f"{quoted(text)} is too large a number")
    if number != number.to_integral_value():
        raise ValueError(f"{quoted(text)} is not a whole number")
    return int(number)


def _decimal(text: str) -> Decimal:
    digits = _plain(text)
    if not digits:
        raise ValueError("the cell is empty where a number is needed")
    if len(digits) <= 100:
        if _NUMBER.fullmatch(digits):
            return Decimal(digits.replace(",", "."))
        if grouped := _GROUPED.fullmatch(digits):
            return Decimal(digits.replace(grouped["mark"], "").replace(",", "."))
    raise ValueError(f"{quoted(text)} is not a number")


def parse_class(
    text: str, names: Sequence[str], titles: Sequence[str] = (), *, numbered: bool = True
) -> int:
    """Reads a class by its name, its title or its number from 0.

    Give `numbered=False` where the competition gives its classes no numbers, so that someone
    else's numbering is not taken for ours.
    """
    text = text.strip()
    matches = _classes_by_key(tuple(names), tuple(titles)).get(name_key(text), ())
    if len(matches) == 1:
        return matches[0]
    choices = ", ".join(names[:_MOST_CHOICES]) + (", ..." if len(names) > _MOST_CHOICES else "")
    if numbered:
        choices += f", or 0 to {len(names) - 1}"
        try:
            if 0 <= (number := _whole(text)) < len(names):
                return number
        except ValueError:
            pass
    if not text:
        raise ValueError(f"the cell is empty where a class is needed ({choices})")
    raise ValueError(f"{quoted(text)} is not a known class ({choices})")


@functools.lru_cache(maxsize=16)
def _classes_by_key(names: tuple[str, ...], titles: tuple[str, ...]) -> dict[str, list[int]]:
    """The classes that each spelling may mean."""
    by_key: dict[str, list[int]] = {}
    for number, name in enumerate(names):
        title = titles[number] if number < len(titles) else ""
        for key in set(map(name_key, (name, title, title.partition("(")[0]))) - {""}:
            by_key.setdefault(key, []).append(number)
    return by_key
