"""Reads a JSON object of long lists one record at a time. `json.load` needs ten times the file."""

from __future__ import annotations

import codecs
import itertools
import json
import re
import string
from collections.abc import Container, Iterable, Iterator
from typing import Any

import ijson

_STEP = 1 << 14
"""ijson holds the events of all that it is given at once, at many times its size."""
_WORD = (string.ascii_letters + string.digits + "+-.").encode()
_DIGITS_TO_ZERO = bytes.maketrans(b"123456789", b"000000000")
_STRING_OR_ODD_NUMBER = re.compile(
    rb'("(?:[^"\\]|\\.)*+")|(?<![\w.+-])(NaN|-?Infinity|-?[1-9]\d{18,})(?![\w.])'
)


def records(pieces: Iterable[bytes], sections: Container[str]) -> Iterator[tuple[str, Any]]:
    """Yields (key, record) for the items of each list, or the values of each object, so named.

    NaN, Infinity and integers of 19 digits or more come as strings, which `float` or `int` takes.

    Raises:
        ValueError: The text is not one whole JSON object. The message is a clause.
    """
    text = filter(None, _quote_odd_numbers(_as_utf8(pieces)))
    events = ijson.parse(ijson.from_iter(text), use_float=True)
    try:
        if next(events)[1] != "start_map":
            raise ValueError("the file does not hold a JSON object")
        for key, event, _ in events:
            if key in sections and event == "start_array":
                section = _up_to(events, (key, "end_array", None))
                yield from ((key, record) for record in ijson.items(section, f"{key}.item"))
            elif key in sections and event == "start_map":
                section = _up_to(events, (key, "end_map", None))
                yield from ((key, record) for _, record in ijson.kvitems(section, key))
    except (ijson.JSONError, UnicodeError) as error:
        # Its second line shows the text around the fault.
        cause = ": ".join(line.strip() for line in str(error).splitlines()[:2])
        raise ValueError(f"the JSON is truncated or invalid ({cause.rstrip(': ')})") from None


def _up_to(events: Iterator[object], last: object) -> Iterator[object]:
    return itertools.chain(iter(events.__next__, last), [last])


def _as_utf8(pieces: Iterable[bytes]) -> Iterator[bytes]:
    """Windows' tools write a byte order mark, or UTF-16, and ijson takes neither."""
    rest = iter(pieces)
    first = next(rest, b"")
    for text in codecs.iterdecode(itertools.chain([first], rest), json.detect_encoding(first)):
        yield from (text[start : start + _STEP].encode() for start in range(0, len(text), _STEP))


def _quote_odd_numbers(pieces: Iterable[bytes]) -> Iterator[bytes]:
    """Python's `json` writes NaN, Infinity and integers past 64 bits, which ijson refuses."""
    held = b""
    for piece in pieces:
        text = held + piece
        # A word or a string that may go on in the next piece is held back for it.
        unescaped = text.replace(b"\\\\", b"__").replace(b'\\"', b"__")
        ends_in_string = unescaped.count(b'"') % 2 == 1
        end = unescaped.rfind(b'"') if ends_in_string else len(text.rstrip(_WORD))
        whole, held = text[:end], text[end:]
        if b"NaN" in whole or b"Infinity" in whole or b"0" * 19 in whole.translate(_DIGITS_TO_ZERO):
            whole = _STRING_OR_ODD_NUMBER.sub(lambda match: match[1] or b'"%s"' % match[2], whole)
        yield whole
    yield held
