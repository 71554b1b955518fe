"""Reads a JSON object of long lists one record at a time. `json.load` needs ten times the file.

Each record is parsed by the standard library. With ijson, reading LIVECell's COCO files took 2.8
times as long, and the NaN that Python writes needed a filter as long as this file.
"""

from __future__ import annotations

import codecs
import itertools
import json
import re
from collections.abc import Iterable, Iterator
from typing import Any

_SPACE = re.compile(r"\s*")
_LONGEST_RECORD = 64 << 20
_decode = json.JSONDecoder().raw_decode


def records(pieces: Iterable[bytes]) -> Iterator[tuple[str, Any]]:
    """Yields (key, record) for the items of each list, and the values of each object, at the top.

    Raises:
        ValueError: The text is not one whole JSON object. The message is a clause.
    """
    text = _Text(pieces)
    if text.peek() != "{":
        raise ValueError("the file does not hold a JSON object")
    for key in text.members():
        if text.peek() in ("[", "{"):
            yield from ((key, text.value()) for _ in text.members())
        else:
            text.value()
    if text.peek():
        raise text.invalid("more text follows the object")


class _Text:
    """JSON text that is read a piece at a time, with a position in it."""

    def __init__(self, pieces: Iterable[bytes]) -> None:
        rest = iter(pieces)
        first = next(rest, b"")
        self._pieces = codecs.iterdecode(
            itertools.chain([first], rest), json.detect_encoding(first)
        )
        self._text, self._place, self._passed = "", 0, 0

    def peek(self) -> str:
        """The next character that is not a space; empty at the end."""
        while True:
            self._place = _SPACE.match(self._text, self._place).end()  # type: ignore[union-attr]
            if self._place < len(self._text) or not self._read_more():
                return self._text[self._place : self._place + 1]

    def value(self) -> Any:
        """Parses the next value."""
        self.peek()
        while True:
            try:
                value, end = _decode(self._text, self._place)
            except json.JSONDecodeError as error:
                if len(self._text) > _LONGEST_RECORD or not self._read_more():
                    raise self.invalid(error.msg) from None
                continue
            # A number may go on in the next piece, as "1" does in "1e-5".
            if end + 2 < len(self._text) or not self._read_more():
                self._place = end
                return value

    def members(self) -> Iterator[str]:
        """Stops before each value of a list or an object, for the caller to read."""
        closing = "]" if self._take("[{") == "[" else "}"
        if self.peek() == closing:
            self._take(closing)
            return
        while True:
            key = ""
            if closing == "}":
                key = self.value()
                self._take(":")
            yield key
            if self._take("," + closing) == closing:
                return

    def invalid(self, cause: str) -> ValueError:
        place = self._passed + self._place
        return ValueError(f"the JSON is truncated or invalid after character {place:,} ({cause})")

    def _take(self, wanted: str) -> str:
        character = self.peek()
        if not character or character not in wanted:
            raise self.invalid(f"expected {' or '.join(wanted)}")
        self._place += 1
        return character

    def _read_more(self) -> bool:
        if more := next(self._pieces, ""):
            self._passed += self._place
            self._text, self._place = self._text[self._place :] + more, 0
        return bool(more)
