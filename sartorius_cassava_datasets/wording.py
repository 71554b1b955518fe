"""Small pieces of messages. Keys and file names are a stranger's text, and must stay text."""

from __future__ import annotations

from collections.abc import Sequence

_LONGEST = 80


def printable(text: str) -> str:
    """`text`, or its Python literal if it holds anything that a terminal would act on."""
    return text if text.isprintable() and text and text == text.strip() else repr(text)


def shortened(text: str) -> str:
    """As `printable`, but cut to a length that suits a message."""
    return printable(text if len(text) <= _LONGEST else text[: _LONGEST - 3] + "...")


def backticked(key: str) -> str:
    """A key or a file's name in backticks, made safe to print."""
    return f"`{shortened(key)}`"


def counted(count: int, noun: str) -> str:
    """Writes "1 file", "2,000 files" or "3 boxes"."""
    ending = "es" if noun.endswith(("x", "ss", "ch")) else "s"
    return f"{count:,} {noun}" if count == 1 else f"{count:,} {noun}{ending}"


def listed(items: Sequence[str], conjunction: str = "and", *, most: int = 6) -> str:
    """Joins items as "a, b and c", naming at most `most` of them."""
    if len(items) > most:
        items = [*items[:most], f"{len(items) - most:,} more"]
    if len(items) < 2:
        return "".join(items)
    return f"{', '.join(items[:-1])} {conjunction} {items[-1]}"


def span(low: float, high: float) -> str:
    """Writes a range as "3 to 7", or as "3" if that is all of it."""
    ends = [f"{end:,}" if isinstance(end, int) else f"{end:.6g}" for end in (low, high)]
    return ends[0] if low == high else " to ".join(ends)
