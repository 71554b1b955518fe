"""TFRecord framing: a length, its checksum, the record, and the record's checksum."""

from __future__ import annotations

import io
import struct
from typing import IO, TypeVar

import google_crc32c
import numpy as np

from sartorius_cassava_datasets.errors import DataError

Crc = TypeVar("Crc", int, np.ndarray)

HEADER_BYTES = 12
FOOTER_BYTES = 4
FRAMING_BYTES = HEADER_BYTES + FOOTER_BYTES
MAX_RECORD_BYTES = 1 << 30
"""Several times the largest record in use: a `dense` Sartorius image of 289 MB."""

_FOOTER = struct.Struct("<I")


def mask_crc(crc: Crc) -> Crc:
    """What TFRecord files store in place of a CRC32C. Takes an int, or an array of uint32."""
    return (((crc >> 15) | (crc << 17)) + 0xA282EAD8) & 0xFFFFFFFF


def checksum(data: bytes | np.ndarray) -> int:
    """The masked CRC32C of a record or of its length."""
    return mask_crc(google_crc32c.value(data))


def stated_length(header: bytes) -> int | None:
    """The record's length, or None if the header is cut short or its checksum fails."""
    intact = header[8:HEADER_BYTES] == _FOOTER.pack(checksum(header[:8]))
    return int.from_bytes(header[:8], "little") if intact else None


def header_problem(header: bytes) -> str:
    """Why `stated_length` gave None, as a clause."""
    if len(header) < HEADER_BYTES:
        return "the file ends inside the record's header"
    return "the checksum of the record's length is wrong"


def frame(record: bytes) -> tuple[bytes, bytes]:
    """Returns the bytes that go before and after a record."""
    length = len(record).to_bytes(8, "little")
    return length + _FOOTER.pack(checksum(length)), _FOOTER.pack(checksum(record))


def read_record(file: IO[bytes], place: str) -> bytes | None:
    """Reads and checks the record at the file's position; None at the end of the file.

    Raises:
        DataError: The record is damaged. The message starts with `place`.
    """
    header = file.read(HEADER_BYTES)
    if not header:
        return None
    if (length := stated_length(header)) is None:
        raise _damage(place, header_problem(header))
    if length > MAX_RECORD_BYTES:
        raise _damage(place, f"the record claims {length} bytes; the limit is {MAX_RECORD_BYTES}")
    record = file.read(length)
    footer = file.read(FOOTER_BYTES)
    if len(footer) < FOOTER_BYTES:
        raise _damage(place, "the file ends inside the record")
    if _FOOTER.unpack(footer)[0] != checksum(record):
        raise _damage(place, "the record's checksum is wrong")
    return record


def unframe(framed: bytes, place: str) -> memoryview:
    """`read_record` for the bytes that should hold exactly one record. It copies nothing."""
    view = memoryview(framed)[HEADER_BYTES:-FOOTER_BYTES]
    # The checksum's library takes an array, but no memoryview.
    footer = _FOOTER.pack(checksum(np.frombuffer(view, np.uint8)))
    if stated_length(framed[:HEADER_BYTES]) == len(view) and framed.endswith(footer):
        return view
    read_record(io.BytesIO(framed), place)
    raise _damage(place, "the record has another length" if framed else "the file ends here")


def _damage(place: str, problem: str) -> DataError:
    return DataError(f"{place}: {problem}. Copy the file again, or rebuild with --overwrite.")
