"""A target's classes, as tables spell them in cells and in headers."""

from __future__ import annotations

import collections
import dataclasses
import functools
import re
from collections.abc import Sequence

from sartorius_cassava_datasets.io.table_labels import SEPARATORS, class_key, flag_in, split_labels
from sartorius_cassava_datasets.io.table_values import is_missing, name_key, number_in, quoted
from sartorius_cassava_datasets.wording import listed

_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[^\W\d_A-Z]+|\d+")
_NEGATION = "no|non|not|without|un"
_NOTHING_FOUND = re.compile(
    "no|non.*|not|without|free|normal|healthy|benign|neg|negative|false|controls?|others?|ok|okay"
    "|good|background|absent|clean|clear|intact|safe|pass|real|genuine|authentic"
)
_FINDING = re.compile(
    "ai|fake|generated|synthetic|spoof|pos|positive|abnormal|anomal.*|bad|def|defect.*|damage.*"
    "|crack.*|fault.*|disease.*|infect.*|sick|tumou?r.*|cancer.*|malignant|.*(?:noma|lioma)|lesions?"
    "|covid|pneumonia|fracture.*|fire|smoke|finding.*"
)


def words_of(name: str) -> list[str]:
    """In lower case, whether they are parted by signs or by capitals."""
    return [word.lower() for word in _WORD.findall(name)]


def _negates(words: Sequence[str], others: Sequence[str]) -> bool:
    """Whether a name denies another's word or a finding, as `nofire` and `NonDemented` do."""
    joined = "".join(words)
    rests = [
        text.removeprefix(prefix)
        for text in (joined, *words)
        for prefix in _NEGATION.split("|")
        if text.startswith(prefix)
    ]
    return any(rest in (*others, "".join(others)) or _FINDING.fullmatch(rest) for rest in rests)


def _is_negative(name: str, other: str) -> bool:
    words, others = words_of(name), words_of(other)
    distinct = [word for word in words if word not in others]
    return name == "-ve" or _negates(words, others) or any(map(_NOTHING_FOUND.fullmatch, distinct))


@dataclasses.dataclass(frozen=True)
class Classes:
    """The names of a task's classes, and the class that a cell or a header means."""

    names: Sequence[str] = ()
    titles: Sequence[str] = ()

    def __len__(self) -> int:
        return len(self.names)

    def __contains__(self, name: str) -> bool:
        return name in self._exact

    @functools.cached_property
    def values(self) -> dict[float, int]:
        """The classes whose names are numbers. If any are, a number in a cell is a name."""
        numbers = map(number_in, self.names)
        return {value: place for place, value in enumerate(numbers) if value is not None}

    @functools.cached_property
    def _exact(self) -> dict[str, int]:
        return {name: number for number, name in enumerate(self.names)}

    @functools.cached_property
    def _loose(self) -> dict[str, set[int]]:
        found = collections.defaultdict(set)
        for spellings in self._spellings:
            for number, spelling in enumerate(spellings):
                found[class_key(spelling)].add(number)
        return dict(found)

    @functools.cached_property
    def _flags(self) -> dict[int | None, int]:
        """Two classes such as no and yes, which False and True name as well."""
        flags = {flag_in(name): number for number, name in enumerate(self.names[:3])}
        return flags if len(self) == 2 and set(flags) == {0, 1} else {}

    @property
    def _spellings(self) -> list[Sequence[str]]:
        short = [title.partition("(")[0] for title in self.titles]
        return [self.names, self.titles, short] if self.titles else [self.names]

    @property
    def first_seems_positive(self) -> bool:
        """Whether the names of two classes speak against the second as the one that is sought."""
        first, second = self.names
        if _is_negative(second, first):
            # "unhealthy" is what is sought beside "healthy".
            is_denial = _negates(words_of(second), words_of(first))
            return not (is_denial and _is_negative(first, second))
        found = [any(map(_FINDING.fullmatch, words_of(name))) for name in self.names]
        return found[0] and not found[1] and not _is_negative(first, second)

    def find(self, text: str) -> int | None:
        """The class with this name, title or number."""
        if text in self._exact:
            return self._exact[text]
        if (value := number_in(text)) is not None:
            if self.values:
                return self.values.get(value)
            return int(value) if value.is_integer() and 0 <= value < len(self) else None
        if found := self._loose.get(class_key(text)):
            return next(iter(found)) if len(found) == 1 else None
        flag = flag_in(text)
        return None if flag is None else self._flags.get(flag)

    def parse(self, text: str) -> int:
        """As `find`, but a ValueError lists the choices."""
        if (number := self.find(text)) is not None:
            return number
        choices = listed(self.names, "or", most=12)
        if not self.values:
            choices += f"; or 0 to {len(self) - 1}"
        if not text:
            raise ValueError(f"the cell is empty where a class is needed ({choices})")
        raise ValueError(f"{quoted(text)} is not a known class ({choices})")

    def parse_several(self, text: str, separator: str = " ") -> list[int]:
        """The classes of a cell: between the dataset's separator or a usual one, or in a list."""
        if text in self._exact:
            return [self._exact[text]]
        if is_missing(text) and self.find(text) is None:
            return []
        marks = [mark for mark in (separator, *SEPARATORS, " ") if mark in text] or [separator]
        readings = [split_labels(text, mark) for mark in marks]
        # With no mark taken for a separator, "leaf rust" is the class leaf_rust.
        if number_in(text) is None:
            readings.append([text])
        for names in readings:
            numbers = [number for number in map(self.find, names) if number is not None]
            if len(numbers) == len(names):
                return numbers
        return [self.parse(name) for name in readings[0]]

    def column_sets(self, columns: Sequence[str]) -> list[tuple[str, ...]]:
        """Each set with a column for every class, such as p_rust, p_scab; in the classes' order."""
        if not 2 <= len(self) <= len(columns):
            return []
        counts = [[str(n + start) for n in range(len(self))] for start in (0, 1)]
        free, found = list(columns), []
        for spellings in [*self._spellings, *counts]:
            # "C" and "C++" differ only in what the loose form drops.
            key = name_key if len(set(map(name_key, spellings))) == len(self) else str
            wanted, by_key = list(map(key, spellings)), {key(column): column for column in free}
            for text in list(by_key):
                before, first, after = text.rpartition(wanted[0] or "?")
                if first and all(before + name + after in by_key for name in wanted):
                    found.append(tuple(by_key.pop(before + name + after) for name in wanted))
            taken = {column for columns in found for column in columns}
            free = [column for column in free if column not in taken]
        return found
