"""Reading of GZIP and ZLIB streams, never inflating more than was asked for."""

from __future__ import annotations

import zlib
from collections.abc import Callable
from typing import IO

_WINDOW_BITS = {"GZIP": 16 + zlib.MAX_WBITS, "ZLIB": zlib.MAX_WBITS}
_INPUT_BYTES = 1 << 16


def announced_compression(start: bytes) -> str:
    """The compression that a file's first bytes announce, as TensorFlow names it; else ""."""
    if start.startswith(b"\x1f\x8b\x08"):
        return "GZIP"
    if len(start) > 1 and start[0] & 0x8F == 8 and int.from_bytes(start[:2], "big") % 31 == 0:
        return "ZLIB"
    return ""


class Inflater:
    """A compressed file, read from its position on. The `gzip` module has no ZLIB and no rewind.

    A broken stream reads as if it ended there, and `problem` then says what is wrong with it.
    """

    def __init__(self, file: IO[bytes], compression: str) -> None:
        self.problem = ""
        self._file = file
        self._compression = compression
        self._stream = zlib.decompressobj(_WINDOW_BITS[compression])
        self._input = b""

    def read(self, size: int) -> bytes:
        parts = []
        while size and not self.problem:
            data = self._input or self._file.read(_INPUT_BYTES)
            if self._stream.eof:
                if not data:
                    break
                if self._compression != "GZIP":  # Only GZIP files may be joined end to end.
                    self.problem = f"other bytes follow the {self._compression} stream"
                    break
                self._stream = zlib.decompressobj(_WINDOW_BITS[self._compression])
            try:
                part = self._stream.decompress(data, size)
            except zlib.error as error:
                reason = str(error).rpartition(": ")[2]
                self.problem = f"the {self._compression} stream is corrupt ({reason})"
                break
            ended = self._stream.eof
            self._input = self._stream.unused_data if ended else self._stream.unconsumed_tail
            if not (data or part or ended):
                self.problem = (
                    f"the {self._compression} stream is cut short, as when a writer is not closed"
                )
            parts.append(part)
            size -= len(part)
        return b"".join(parts)

    def bookmark(self) -> Callable[[], None]:
        """Returns a function that comes back to the present position."""
        position, state = self._file.tell(), (self._stream.copy(), self._input, self.problem)

        def rewind() -> None:
            self._file.seek(position)
            self._stream, self._input, self.problem = state

        return rewind
