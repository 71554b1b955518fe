"""Image ids. They are text, however much they look like numbers: 0030, 12e345678901."""

from __future__ import annotations

import collections
import functools
import re
import unicodedata
from collections.abc import Iterable

from sartorius_cassava_datasets.io.table_parsing import Column
from sartorius_cassava_datasets.io.table_values import name_key, quoted

ARRAYS_AND_SLIDES = (".npy", ".svs", ".btf", ".tf8")
IMAGE_EXTENSIONS = frozenset(
    {
        "jpg",
        "jpeg",
        "jpe",
        "jfif",
        "jif",
        "pjpeg",
        "png",
        "tif",
        "tiff",
        "bmp",
        "webp",
        "gif",
        "dcm",
        "dicom",
        "dic",
        "ima",
        "npy",
        "svs",
        "btf",
        "tf8",
        # These are not decoded. They count, so that each is refused by name, not passed over.
        "heic",
        "heif",
        "avif",
        "jp2",
        "j2k",
        "jxl",
    }
)
MAX_ID_LENGTH = 255
ID_ALIASES = ("id", "image", "image_name", "filename", "file_name", "file")

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\u2028\u2029]")
_DRIVE = re.compile(r"[A-Za-z]:")
_SCIENTIFIC = re.compile(r"[0-9]([.,][0-9]+[eE][+-]?|[eE][+-])[0-9]+")
_FLOAT = re.compile(r"([0-9]+)[.,]0{1,2}|([0-9]+)\.0{4,}")
_GROUPED = re.compile(r"[0-9]{1,3}([,.' \xa0\u202f][0-9]{3})+([.,]0+)?")
_EXPONENT_ID = re.compile(r"[0-9]+[eE][0-9]+")
_DIGIT = re.compile(r"[0-9]")
_DATE = re.compile(r"[0-9]{1,4}([-/.])[0-9]{1,2}\1[0-9]{1,4}")
_AS_TEXT = "the column must be imported as text"


class UnknownId(ValueError):
    """The id is sound, and no image has it. Other ValueErrors mean a damaged or ambiguous id."""


def column_of_ids(id_column: str | None) -> Column:
    """The column `image_id` of any table: under the dataset's own name for it, or a usual one."""
    if id_column and name_key(id_column) == "index":
        # In the tables that we write, `index` stands beside `image_id` and counts the examples.
        return Column("image_id", (id_column, *ID_ALIASES))
    return Column("image_id", ID_ALIASES, preferred=id_column)


def is_path(text: str) -> bool:
    """Whether an id has folders in it, as either Unix or Windows writes them."""
    return "/" in text or "\\" in text


def id_stem(text: str) -> str:
    """The id without its image extension, if it has one."""
    stem, _, extension = text.rpartition(".")
    return stem if stem and extension.lower() in IMAGE_EXTENSIONS else text


def has_extension(image_id: str, file_name: str) -> bool:
    """Whether an id has an extension. Among files such as `a.svs.png`, `a.svs` has none."""
    if image_id.lower().endswith(ARRAYS_AND_SLIDES):
        return file_name.lower().endswith(ARRAYS_AND_SLIDES)
    return id_stem(image_id) != image_id


def looks_like_id(text: str) -> bool:
    """Tells an id from a title or a date: it is a file name, or one word with a digit in it."""
    if id_stem(text) != text:
        return True
    return bool(_DIGIT.search(text)) and not (" " in text or ":" in text or _DATE.fullmatch(text))


def check_id(text: str) -> None:
    """Raises ValueError unless the id is a plain file name, which cannot lead out of a folder."""
    if not text.strip():
        raise ValueError("the id is empty")
    if _CONTROL.search(text):
        raise ValueError(f"the id {quoted(text)} holds a control character")
    if is_path(text) or not text.strip(". ") or _DRIVE.match(text):
        raise ValueError(f"the id {quoted(text)} is a path, not a plain file name")
    if len(text) > MAX_ID_LENGTH:
        raise ValueError(f"the id {quoted(text)} is longer than {MAX_ID_LENGTH} characters")


def _by_number(stems: Iterable[str]) -> dict[str, list[str]]:
    """The ids that a spreadsheet takes for numbers, by the digits that it would show."""
    by_number = collections.defaultdict(list)
    for stem in stems:
        if stem.isdigit():
            by_number[stem.lstrip("0")].append(stem)
        elif _EXPONENT_ID.fullmatch(stem):
            number = float(stem)
            by_number[f"{number:.0f}".lstrip("0")].append(stem)
    return dict(by_number)


def _explain(text: str, by_number: dict[str, list[str]]) -> str | None:
    """How a spreadsheet seems to have damaged an id, as a clause; None if it has not."""
    stem = id_stem(text)
    if _SCIENTIFIC.fullmatch(stem):
        return (
            f"the id {quoted(text)} was turned into scientific notation by a spreadsheet, "
            f"which loses digits ({_AS_TEXT})"
        )
    if _GROUPED.fullmatch(stem):
        return f"the id {quoted(text)} was given thousands separators by a spreadsheet ({_AS_TEXT})"
    digits = _without_fraction(stem)
    originals = sorted(by_number.get(digits.lower().lstrip("0"), [])) if digits else []
    if originals:
        names = " or ".join(map(quoted, originals[:3]))
        if originals[0].isdigit() and len(originals[0]) > len(digits):
            return (
                f"the id {quoted(text)} looks like {names} after a spreadsheet dropped its "
                f"leading zeros ({_AS_TEXT})"
            )
        if not originals[0].isdigit():
            return (
                f"the id {quoted(text)} looks like {names} after a spreadsheet read it as a "
                f"number ({_AS_TEXT})"
            )
    return None


def _without_fraction(text: str) -> str:
    """123 for the 123.0 that pandas writes once a column holds a gap."""
    match = _FLOAT.fullmatch(text)
    if not match:
        return text
    return match[1] or match[2]


def _loose(text: str) -> str:
    """What two spellings of one file name share. macOS decomposes accents; Windows ignores case."""
    return unicodedata.normalize("NFC", id_stem(text)).replace("\xa0", " ").casefold()


def _parts(text: str) -> tuple[str, ...]:
    return tuple(part for part in text.replace("\\", "/").split("/") if part not in ("", "."))


class IdMatcher:
    """Finds the known id that a table's text means. Neither ever becomes a real path."""

    def __init__(self, known: Iterable[str]) -> None:
        self._known = frozenset(known)

    def match(self, text: str) -> str:
        """The one id that `candidates` gives.

        Raises:
            UnknownId: No id fits.
            ValueError: The id is damaged, or several fit. The text names the cause.
        """
        ids = self.candidates(text)
        if len(ids) > 1:
            names = " or ".join(map(quoted, ids[:3]))
            raise ValueError(f"the id {quoted(text)} is ambiguous: it may mean {names}")
        return ids[0]

    def candidates(self, text: str) -> list[str]:
        """The ids that fit best: in any case, with or without extension and folders, or as 123.0.

        Raises:
            UnknownId: No id fits.
            ValueError: The id is damaged. The text names the cause.
        """
        if text in self._known:
            return [text]
        if is_path(text):
            if ids := self._ending_alike(text):
                return ids
            raise UnknownId(f"the path {quoted(text, 200)} matches no image")
        check_id(text)
        # The apostrophe is how people tell a spreadsheet that 0030 is text.
        ids = self._ending_alike(text) or self._ending_alike(text.lstrip("'"))
        digits = _without_fraction(text)
        if not ids and digits != text and self._ending_alike(digits):
            # A number has no leading zeros, so 30.0 may stand for 0030 as well as for 30.
            stems = self._numbers[digits.lstrip("0")]
            ids = sorted({known for stem in stems for known in self._ending_alike(stem)})
        if ids:
            return ids
        if cause := _explain(text, self._numbers):
            raise ValueError(cause)
        raise UnknownId(f"the id {quoted(text)} matches no image")

    def _ending_alike(self, text: str) -> list[str]:
        """The known ids whose paths end as `text` does.

        A table may spell fewer of the folders above a file than its id does, or more.
        """
        parts = _parts(_loose(text))
        for start in range(len(parts)):
            ids = self._endings.get(parts[start:], [])
            whole = [known for known in ids if len(_parts(known)) == len(parts) - start]
            if start or whole:
                ids = whole
            if ids:
                return _closest(ids, _parts(text)[start:])
        # A thumbnail or a preview may keep its source's whole name, as `a.svs.png` does.
        return self._ending_alike(f"{text}.png") if text.lower().endswith(ARRAYS_AND_SLIDES) else []

    @functools.cached_property
    def _endings(self) -> dict[tuple[str, ...], list[str]]:
        endings = collections.defaultdict(list)
        for known in self._known:
            parts = _parts(_loose(known))
            for start in range(len(parts)):
                endings[parts[start:]].append(known)
        return dict(endings)

    @functools.cached_property
    def _numbers(self) -> dict[str, list[str]]:
        return _by_number({id_stem(known).rpartition("/")[2] for known in self._known})


def _closest(ids: list[str], parts: tuple[str, ...]) -> list[str]:
    """Of ids that differ in case or extension, those that are spelled as `parts` are."""
    if len(ids) == 1:
        return ids
    text = "/".join(parts)
    endings = {known: "/".join(_parts(known)[-len(parts) :]) for known in sorted(ids)}
    same = [known for known, ending in endings.items() if ending == text]
    same_stem = [known for known, ending in endings.items() if id_stem(ending) == id_stem(text)]
    return same or same_stem or list(endings)
