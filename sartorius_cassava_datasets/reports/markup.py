"""The Jinja environment of `templates/`, which escapes every value, and its filters."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, TypeVar

from sartorius_cassava_datasets.wording import counted

if TYPE_CHECKING:
    import jinja2

LIST_KILOBYTES = 150
_COLOURS = ("#3b74c4", "#e08a2e", "#2f9e83", "#9467bd", "#d1607a", "#8a8f3c", "#4bb3d4", "#8c6d5a")
Item = TypeVar("Item")


def render_macro(template: str, macro: str, /, **arguments: object) -> str:
    """A part of the page, which another template takes as HTML and does not escape again."""
    return getattr(environment().get_template(template).module, macro)(**arguments)


@functools.cache
def environment() -> jinja2.Environment:
    """The templates with their filters, loaded once."""
    import jinja2  # Only a page needs it.

    templates = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        extensions=["jinja2.ext.do"],
    )
    templates.filters.update(colour=colour, counted=counted, number=number, within=within)
    templates.globals.update(LIST_KILOBYTES=LIST_KILOBYTES)
    return templates


def colour(place: int) -> str:
    """The colour of the class or fold at this place."""
    return _COLOURS[place % len(_COLOURS)]


def number(value: float) -> str:
    """A whole or large number with commas, and any other to three digits."""
    return f"{value:,.0f}" if value == int(value) or abs(value) >= 100 else f"{value:.3g}"


def within(items: Iterable[Item], kilobytes: int, macro: Callable[[Item], str]) -> list[str]:
    """The HTML of the first items that fit in this many kilobytes. Only one other is even made."""
    kept, room = [], kilobytes * 1000
    for piece in map(macro, items):
        room -= len(encode(piece))
        if room < 0:
            break
        kept.append(piece)
    return kept


def encode(markup: str) -> bytes:
    """HTML as UTF-8."""
    # A file name that was not valid UTF-8 holds surrogates.
    return markup.encode("utf-8", "backslashreplace")
