"""TFRecord framing: a length, its checksum, the record, and the record's checksum."""

from __future__ import annotations

import struct
from typing import IO

import google_crc32c

from sartorius_cassava_datasets.errors import DataError

HEADER_BYTES = 12
FOOTER_BYTES = 4
FRAMING_BYTES = HEADER_BYTES + FOOTER_BYTES
MAX_RECORD_BYTES = 1 << 30
"""Several times the largest record in use: a `dense` Sartorius image of 289 MB."""

_HEADER = struct.Struct("<QI")
_FOOTER = struct.Struct("<I")


def checksum(data: bytes) -> int:
    """The masked CRC32C that TFRecord files store."""
    crc = google_crc32c.value(data)
    return int((((crc >> 15) | (crc << 17)) + 0xA282EAD8) & 0xFFFFFFFF)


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
    if len(header) < HEADER_BYTES:
        raise _damage(place, "the file ends inside the record's header")
    length, length_checksum = _HEADER.unpack(header)
    if checksum(header[:8]) != length_checksum:
        raise _damage(place, "the checksum of the record's length is wrong")
    if length > MAX_RECORD_BYTES:
        raise _damage(place, f"the record claims {length} bytes; the limit is {MAX_RECORD_BYTES}")
    record = file.read(length)
    footer = file.read(FOOTER_BYTES)
    if len(footer) < FOOTER_BYTES:
        raise _damage(place, "the file ends inside the record")
    if _FOOTER.unpack(footer)[0] != checksum(record):
        raise _damage(place, "the record's checksum is wrong")
    return record


def _damage(place: str, problem: str) -> DataError:
    return DataError(f"{place}: {problem}. Copy the file again, or rebuild with --overwrite.")
