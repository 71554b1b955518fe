"""A DICOM file's tags: split by pydicom, and decoded only when they are asked for.

A `pydicom.Dataset` takes ten times as long, holds the interpreter's lock meanwhile, and warns of
every illegal UID with its value.
"""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import io
import zlib
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

import numpy as np

from sartorius_cassava_datasets.errors import UsageError
from sartorius_cassava_datasets.io.refusals import Unsupported

if TYPE_CHECKING:
    from pydicom import Dataset
    from pydicom.dataelem import DataElement, RawDataElement

    Elements = Mapping[int, RawDataElement | DataElement]

IMPLICIT, EXPLICIT = "1.2.840.10008.1.2", "1.2.840.10008.1.2.1"
BIG_ENDIAN, DEFLATED = "1.2.840.10008.1.2.2", "1.2.840.10008.1.2.1.99"
_USUAL_TAGS, _MOST_TAGS = 1 << 16, 1 << 25
"""How many bytes of a deflated file are unpacked to find its pixels."""

BINARY_NUMBERS = {
    "US": "u2", "SS": "i2", "UL": "u4", "SL": "i4", "UV": "u8", "SV": "i8", "FL": "f4", "FD": "f8",
}  # fmt: skip
_FREE_TEXT = ("LT", "ST", "UT", "UR")
_PIXEL_TAGS = frozenset({0x7FE00008, 0x7FE00009, 0x7FE00010})
_PREAMBLE = 128
_FIRST_ELEMENTS = frozenset({0x00, 0x01, 0x05, 0x08, 0x12, 0x16})


class Damaged(ValueError):
    """A fault of a DICOM file. Its text is a clause that quotes no tag's value."""


@dataclasses.dataclass(frozen=True, slots=True)
class PixelElement:
    """Where the pixels lie."""

    tag: int
    vr: str | None
    start: int
    length: int
    """0xFFFFFFFF where they are compressed."""


@dataclasses.dataclass(frozen=True, slots=True)
class Tags:
    """All that comes before a file's pixels, or one item of a sequence."""

    elements: Elements
    syntax: str
    pixels: PixelElement | None = None
    """None if the bytes end before the pixels."""

    def __contains__(self, keyword: str) -> bool:
        return _look_up(keyword)[0] in self.elements

    def parts(self, keyword: str) -> list[str]:
        """A tag's values as the file spells them, without padding. Empty if it is absent."""
        tag, vr = _look_up(keyword)
        element = self.elements.get(tag)
        if element is None or not isinstance(data := element.value, bytes) or not data:
            return []
        if element.VR not in (None, "UN"):
            vr = str(element.VR)
        elif vr == "US or SS":
            vr = "SS" if self.number("PixelRepresentation") else "US"
        if code := BINARY_NUMBERS.get(vr):
            dtype = np.dtype((">" if self.syntax == BIG_ENDIAN else "<") + code)
            return list(map(str, np.frombuffer(data, dtype, len(data) // dtype.itemsize)))
        text = data.decode() if data.isascii() and b"\x1b" not in data else self._decoded(data, vr)
        parts = [part.strip(" \0") for part in ([text] if vr in _FREE_TEXT else text.split("\\"))]
        return parts if any(parts) else []

    def text(self, keyword: str) -> str:
        """A tag's values, joined by spaces."""
        return " ".join(self.parts(keyword))

    def numbers(self, keyword: str) -> list[float]:
        """A tag's numbers. Some scanners write a decimal comma."""
        try:
            return [float(part.replace(",", ".")) for part in self.parts(keyword)]
        except ValueError:
            raise Damaged(f"the DICOM file's {keyword} is not a number") from None

    def number(self, keyword: str) -> int:
        """A tag that holds one whole number; 0 if it is absent."""
        tag, vr = _look_up(keyword)
        element = self.elements.get(tag)
        if element is not None and vr == "US" and element.value:
            is_big = self.syntax == BIG_ENDIAN
            return int.from_bytes(element.value[:2], "big" if is_big else "little")
        return int(numbers[0]) if (numbers := self.numbers(keyword)) else 0

    def items(self, keyword: str) -> list[Tags]:
        """The items of a sequence."""
        from pydicom import dataelem

        element = self.elements.get(_look_up(keyword)[0])
        if isinstance(element, dataelem.RawDataElement):
            element = dataelem.convert_raw_data_element(element)
        items = element.value if element is not None else ()
        return [Tags({int(tag): raw for tag, raw in item.items()}, self.syntax) for item in items]

    def without(self, keyword: str) -> Tags:
        """A copy that lacks one tag."""
        others = {tag: raw for tag, raw in self.elements.items() if tag != _look_up(keyword)[0]}
        return dataclasses.replace(self, elements=others)

    def keywords(self) -> list[str]:
        """The standard tags that have a value."""
        from pydicom.datadict import keyword_for_tag

        filled = (tag for tag, element in self.elements.items() if element.value)
        return list(filter(None, map(keyword_for_tag, filled)))

    def dataset(self) -> Dataset:
        """The tags as pydicom's functions take them."""
        from pydicom import Dataset, dataset, tag, uid

        whole = Dataset({tag.BaseTag(number): raw for number, raw in self.elements.items()})
        whole.file_meta = dataset.FileMetaDataset()
        whole.file_meta.TransferSyntaxUID = uid.UID(self.syntax)
        return whole

    def _decoded(self, data: bytes, vr: str) -> str:
        from pydicom import charset

        element = self.elements.get(_look_up("SpecificCharacterSet")[0])
        names = (element.value or b"").decode("latin-1").strip(" \0") if element else ""
        if not names:  # Other than ASCII is illegal then, and is mostly UTF-8 where that fits.
            with contextlib.suppress(UnicodeError):
                return data.decode()
        encodings = charset.convert_encodings([name.strip() for name in names.split("\\")])
        return charset.decode_bytes(data, encodings, set(b"\\^=" if vr == "PN" else b"\\\t\r\n"))


@functools.cache
def _look_up(keyword: str) -> tuple[int, str]:
    """A keyword's tag and its value representation."""
    from pydicom import datadict

    tag = datadict.keyword_dict[keyword]
    return tag, datadict.dictionary_VR(tag)


def value_representation(keyword: str) -> str:
    """The standard's code for a tag's type, such as "DS" for decimal numbers."""
    return _look_up(keyword)[1]


def is_dicom(data: bytes) -> bool:
    """Whether the bytes start as a DICOM file does, with or without its preamble."""
    if data.startswith(b"DICM", _PREAMBLE):
        return True
    # A bare data set starts with a low element of group 2 or 8, in little-endian order.
    group, element = (int.from_bytes(data[at : at + 2], "little") for at in (0, 2))
    return len(data) >= 8 and group in (2, 8) and element in _FIRST_ELEMENTS


def read_tags(data: bytes) -> Tags:
    """The tags of a file, or of its head. Raises ValueError, with a clause, for damage."""
    with naming_damage():
        stream, syntax = _after_meta(data)
        if syntax != DEFLATED:
            return _read_data_set(stream, syntax)
        with contextlib.suppress(Damaged), naming_damage():
            if (tags := _read_data_set(io.BytesIO(inflated(data, _USUAL_TAGS)), syntax)).pixels:
                return tags
        return _read_data_set(io.BytesIO(inflated(data, _MOST_TAGS)), syntax)


def inflated(data: bytes, most: int) -> bytes:
    """The start of a deflated file's data set. It may claim any size, so no more is unpacked."""
    return zlib.decompressobj(-zlib.MAX_WBITS).decompress(_after_meta(data)[0].read(), most)


@contextlib.contextmanager
def naming_damage() -> Iterator[None]:
    """Turns the many errors with which pydicom and the codecs fail on damage into `Damaged`.

    Their texts are left out, since they may quote a header's bytes, and so a patient's name.
    """
    try:
        yield
    except (Damaged, Unsupported, UsageError, MemoryError):
        raise
    except Exception as error:
        raise Damaged(f"the DICOM file is truncated or damaged ({type(error).__name__})") from None


def _after_meta(data: bytes) -> tuple[io.BytesIO, str]:
    """The file from its data set on, and the transfer syntax if it states one."""
    from pydicom.filereader import data_element_generator

    stream = io.BytesIO(data)
    stream.seek(_PREAMBLE + 4 if data.startswith(b"DICM", _PREAMBLE) else 0)
    meta = data_element_generator(
        stream, _is_implicit(stream), True, lambda tag, vr, length: tag >> 16 != 2
    )
    elements = {int(element.tag): element for element in meta}
    return stream, Tags(elements, EXPLICIT).text("TransferSyntaxUID")


def _is_implicit(stream: io.BytesIO) -> bool:
    """Whether the next element lacks its type. Files do not always keep to their stated syntax."""
    start = stream.tell()
    letters = stream.read(6)[4:]
    stream.seek(start)
    return not (letters.isalpha() and letters.isupper())


def _read_data_set(stream: io.BytesIO, syntax: str) -> Tags:
    from pydicom.filereader import data_element_generator

    pixels = None

    def is_pixels(tag: int, vr: str | None, length: int) -> bool:
        nonlocal pixels
        if tag >> 16 == 0x7FE0 and int(tag) in _PIXEL_TAGS:
            pixels = PixelElement(int(tag), vr, stream.tell(), length)
        return pixels is not None

    is_implicit = _is_implicit(stream)
    found = data_element_generator(stream, is_implicit, syntax != BIG_ENDIAN, is_pixels)
    elements = {int(element.tag): element for element in found}
    return Tags(elements, syntax or (IMPLICIT if is_implicit else EXPLICIT), pixels)
