"""A file that lists the classes: one a line, a table of names and titles, or JSON."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence

from sartorius_cassava_datasets.formats.table_header import guess_header
from sartorius_cassava_datasets.formats.table_text import decode_lines, refusal, split_rows
from sartorius_cassava_datasets.formats.table_values import name_key, number_in, quoted
from sartorius_cassava_datasets.formats.tables import COMMENTS

_HEADER_WORDS = re.compile(
    "(class(es)?|labels?|names?|titles?|categor(y|ies)|ids?|index|number|code|key|value|tags?"
    "|targets?|description|species|diagnosis|disease|breed|grade|type|attribute)+"
)


def read_class_list(data: bytes, file: str, column: str | None) -> list[tuple[str, str]]:
    """Each class's name and title. A header may be called `column`, as in the table of labels."""
    lines = decode_lines(data, file)
    if file.lower().endswith(".json"):
        return _from_json("\n".join(lines), file)
    if not (first := guess_header(lines)):
        raise refusal(file, "the file is empty", "List the classes in it, one a line.")
    is_list = first.named_width == 1 and not file.lower().endswith((".csv", ".tsv"))
    if is_list:  # A name may hold a comma.
        split = [(line, line, [text]) for line, text in enumerate(lines, 1)]
    else:
        split = split_rows(lines, file, first.delimiter, first.first_line - 1)
    places = [place for place, cell in enumerate(first.cells) if cell][:2]
    rows = []
    for line, _, cells in split:
        if not "".join(cells).strip() or cells[0].startswith(COMMENTS):
            continue
        if len(cells) <= places[-1] or "".join(cells[len(first.cells) :]).strip():
            problem = f"the row has {len(cells)} cells in a table of {len(first.cells)}"
            remedy = f"Complete it, or put quotes around a cell that holds {first.delimiter!r}."
            raise refusal(file, problem, remedy, line)
        name, title = cells[places[0]].strip(), cells[places[-1]].strip()
        rows.append((name, title or name))
    if rows and _starts_with_header(rows, column):
        return rows[1:]
    if rows and not is_list and number_in(rows[0][0]) is None:
        problem = f"{quoted(rows[0][0])} may be a class, or the header"
        remedy = "Start the file with the header 'name', or 'name,title' for two columns."
        raise refusal(file, problem, remedy, first.first_line)
    return rows


def _starts_with_header(rows: Sequence[tuple[str, str]], column: str | None) -> bool:
    name, title = rows[0]
    if number_in(name) is not None:
        return False
    if name != title and rows[1:] and all(number_in(other) is not None for other, _ in rows[1:]):
        return True
    keys = {name_key(name), name_key(title)}
    return name_key(column or "label") in keys or any(map(_HEADER_WORDS.fullmatch, keys))


def _from_json(text: str, file: str) -> list[tuple[str, str]]:
    remedy = "Give a list of names, or an object from names to titles."
    try:
        stored = json.loads(text)
    except ValueError as error:
        raise refusal(file, f"this is not JSON ({error})", remedy) from None
    if isinstance(stored, list) and all(isinstance(name, str | int) for name in stored):
        return [(str(name), str(name)) for name in stored]
    if isinstance(stored, dict) and all(isinstance(title, str) for title in stored.values()):
        return list(stored.items())
    raise refusal(file, "it does not list classes", remedy)
