"""File names for ids and classes, which are users' text."""

from __future__ import annotations

import collections
import re
import unicodedata
from collections.abc import Iterable, Sequence

_MOST_BYTES = 150
_PLAIN = re.compile(r"\w[\w.-]*(?<!\.)")
# Windows's devices, and the endings by which Cellpose tells its other files from images.
_RESERVED = re.compile(
    r"(con|prn|aux|nul|com\d|lpt\d)(\..*)?|.*_(masks|flows(_\d)?|cellprob|cp_output|seg)", re.I
)


def file_names(texts: Iterable[str]) -> list[str]:
    """A name for each text, distinct even on a disk that ignores case and Unicode's forms.

    A text that will not do as it is ends in `~` and its position, which no plain text can.
    """
    texts = list(texts)
    uses = collections.Counter(map(_folded, texts))
    return [
        text if _is_plain(text) and uses[_folded(text)] == 1 else f"{_cleaned(text)}~{number}"
        for number, text in enumerate(texts)
    ]


def class_folders(classes: Sequence[str]) -> list[str]:
    """Trainers number folders in sorted order, so numbers lead where that is not the classes'."""
    names = file_names(classes)
    if names == sorted(names) == sorted(names, key=_natural):
        return names
    return [f"{number:0{len(str(len(names) - 1))}}_{name}" for number, name in enumerate(names)]


def _natural(name: str) -> list[int | str]:
    """timm's order, in which 2 comes before 10."""
    return [int(part) if part.isdecimal() else part for part in re.split(r"(\d+)", name.lower())]


def _folded(text: str) -> str:
    return unicodedata.normalize("NFKC", text).upper().casefold()


def _is_plain(text: str) -> bool:
    return bool(
        _PLAIN.fullmatch(text)
        and not _RESERVED.fullmatch(text)
        and len(text.encode()) <= _MOST_BYTES
    )


def _cleaned(text: str) -> str:
    """The end of a long id says more than its start, which is usually folders."""
    return re.sub(r"^-|[^\w-]", "_", text).encode()[-_MOST_BYTES:].decode(errors="ignore")
