"""Classes, flags, groups and lists of labels, as the cells of any table spell them."""

from __future__ import annotations

import ast
import functools
import re
import unicodedata

from sartorius_cassava_datasets.io.table_values import name_key, number_in, quoted

SEPARATORS = "|;,"
"""What commonly stands between the labels of a cell, beside a space."""

_FORMULA_ERRORS = frozenset({"#REF!", "#VALUE!", "#DIV/0!", "#NAME?", "#NUM!", "#NULL!", "#ERROR!"})
# Fewer than `is_missing` takes, and in their own case: a class may be called "none" or "Na".
_BLANKS = _FORMULA_ERRORS | {
    "",
    "NA",
    "N/A",
    "n/a",
    "#N/A",
    "<NA>",
    "NaN",
    "nan",
    "NULL",
    "null",
    "\\N",
}
_NO_GROUP = frozenset(
    {
        "-1",
        "-",
        "?",
        "none",
        "unknown",
        "unk",
        "missing",
        "unspecified",
        "notavailable",
    }
)
_BOOLEANS = {"false": "0", "true": "1"}
_FLAG_WORDS = {"false": 0, "f": 0, "no": 0, "n": 0, "true": 1, "t": 1, "yes": 1, "y": 1}
# Three zeros may be a thousand.
_WHOLE = re.compile(r"(-?(?:0|[1-9][0-9]*))[.,](?:0{1,2}|0{4,})")
_SAVETXT = re.compile(r"-?[0-9]\.[0-9]+[eE]\+(0[0-9]|1[0-4])")
# What stands between two digits is kept, and so is a sign: 1-2 is not 12, nor A- the class A.
_JOINERS = re.compile(
    r"""(\d[\s_.,:/-]+(?=\d))|(?<=[^\W_])-(?=[^\W_])|\s-\s|[\s_.,;:/()"]|(?<=\w)'(?=\w)"""
)
_QUOTED = r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*\""""
_BRACKETS = re.compile(r"\[+(.*?)\]+|\{(.*)\}|\(((?:['\"].*|[0-9., ]*,[0-9., ]*)?)\)", re.DOTALL)
_QUOTED_ITEM = re.compile(rf"[\s,]*(?:np\.str_\()?({_QUOTED})\)?[\s,]*")
_NUMPY_NUMBER = re.compile(r"np\.\w+\(([^()]*)\)")


def is_blank(text: str) -> bool:
    """Whether a cell of names holds none. Among numbers, `is_missing` takes more spellings."""
    return text in _BLANKS


@functools.lru_cache(maxsize=4096)
def class_name(text: str) -> str:
    """A cell's class, or "" if it is blank. pandas writes 3 as 3.0 once a column has a gap."""
    if is_blank(text):
        return ""
    if whole := _WHOLE.fullmatch(text):
        return whole[1]
    if _SAVETXT.fullmatch(text) and float(text).is_integer():
        return str(int(float(text)))
    return " ".join(text.split())


def class_key(text: str) -> str:
    """What the spellings of one class share: `Leaf rust` and `leaf_rust`; `True`, `1` and `1.0`."""
    name = unicodedata.normalize("NFKC", class_name(text) or text).casefold()
    if number_in(name) is not None:
        return name.replace(",", ".")
    return _BOOLEANS.get(name) or _JOINERS.sub(r"\1", name) or name


def group_key(text: str) -> str:
    """What the spellings of one patient or other group share. "" if the group is unknown."""
    key = "" if is_blank(text.strip()) else class_key(text.strip())
    return "" if key in _NO_GROUP else key


def group_column_key(name: str) -> str:
    """What the columns `patient`, `patient_id` and `PatientID` share."""
    key = name_key(name)
    return key.removesuffix("id") or key


def flag_in(text: str) -> int | None:
    """0 or 1 for a number in any format, for True and False, and for yes and no."""
    if text in ("0", "1"):
        return int(text)
    value = _FLAG_WORDS.get(text.lower(), number_in(text.replace(",", ".")))
    return int(value) if value is not None and value in (0, 1) else None


def parse_flag(text: str) -> int:
    """As `flag_in`, but raises ValueError for anything else."""
    if (flag := flag_in(text)) is None:
        raise ValueError(f"{quoted(text)} is neither 0 nor 1")
    return flag


def split_labels(text: str, separator: str = " ") -> list[str]:
    """The labels of a cell, as it spells them: between separators, or in a bracketed list."""
    if text in _FORMULA_ERRORS:
        raise ValueError(f"{quoted(text)} is the error of a spreadsheet's formula")
    if is_blank(text):
        return []
    parts = listed_items(text, separator)
    if parts is None:
        parts = text.split(None if separator == " " else separator)
    return [part.strip() for part in parts if part.strip()]


def listed_items(text: str, separator: str = " ") -> list[str] | None:
    """The items of a list, tuple or set as Python, NumPy, JSON or SQL write it; else None."""
    if text == "set()":
        return []
    if not (match := _BRACKETS.fullmatch(text)):
        return None
    inside = "".join(filter(None, match.groups()))
    if not _QUOTED_ITEM.sub("", inside):
        try:
            return [ast.literal_eval(item) for item in _QUOTED_ITEM.findall(inside)]
        except (SyntaxError, ValueError):
            return None
    if re.search(r"[\[\]{}]", inside):
        return None
    inside = _NUMPY_NUMBER.sub(r"\1", inside)
    is_array = all(number_in(word) is not None for word in inside.split())
    if "," in inside:
        mark = ","
    elif is_array:
        mark = " "
    else:
        mark = separator
    return [item.strip().strip("'\"") for item in inside.split(None if mark == " " else mark)]
