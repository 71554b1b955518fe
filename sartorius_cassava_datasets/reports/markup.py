"""HTML in which text is escaped unless it is `Markup` already."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence

from markupsafe import Markup, escape

LIST_KILOBYTES = 150
IN_JSON = "`scd report --json` lists everything."
_VOID = {"img", "meta"}


def join(*children: object) -> Markup:
    return Markup().join(map(escape, children))


def tag(name: str, /, *children: object, **attributes: object) -> Markup:
    """An element. Write `class_` for class, and `aria_label` for aria-label."""
    settings = "".join(
        f' {key.strip("_").replace("_", "-")}="{escape(value)}"'
        for key, value in attributes.items()
        if value is not None
    )
    closing = "" if name in _VOID else f"</{name}>"
    return Markup(f"<{name}{settings}>{join(*children)}{closing}")


def note(*children: object) -> Markup:
    return tag("p", *children, class_="note")


def badge(text: str, tone: str = "") -> Markup:
    return tag("span", text, class_=f"badge {tone}".strip())


def number(value: float) -> str:
    return f"{value:,.0f}" if value == int(value) or abs(value) >= 100 else f"{value:.3g}"


def table_row(cells: Iterable[object]) -> Markup:
    return tag("tr", *(tag("td", number(c) if isinstance(c, int | float) else c) for c in cells))


def table(header: Sequence[str], rows: Iterable[Markup], kind: str = "text") -> Markup:
    head = tag("thead", tag("tr", *(tag("th", name) for name in header)))
    return tag("div", tag("table", head, tag("tbody", *rows), class_=kind), class_="scroll")


def section(name: str, title: object, *content: object) -> Markup:
    return tag("section", tag("h2", title), *content, id=name)


def listing(
    header: Sequence[str],
    items: Sequence,
    cells: Callable[..., Iterable[object]],
    kind: str = "text",
) -> Markup:
    rows = within(LIST_KILOBYTES, (table_row(cells(item)) for item in items))
    rest = len(items) - len(rows)
    return join(
        table(header, rows, kind), note(f"Not listed: {rest:,} more. {IN_JSON}") if rest else ""
    )


def folded(summary: str, content: Markup) -> Markup:
    return tag("details", tag("summary", summary), content)


def within(kilobytes: int, pieces: Iterable[Markup]) -> list[Markup]:
    """The first pieces that fit in this many kilobytes. No more than one other is even made."""
    kept, room = [], kilobytes * 1000
    for piece in pieces:
        room -= len(encode(piece))
        if room < 0:
            break
        kept.append(piece)
    return kept


def encode(markup: str) -> bytes:
    # A file name that was not valid UTF-8 holds surrogates.
    return markup.encode("utf-8", "backslashreplace")
