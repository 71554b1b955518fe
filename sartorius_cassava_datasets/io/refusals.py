"""The refusal of a file that is whole, and so needs another remedy than an intact copy."""

from __future__ import annotations

CONVERT = "Convert it to a PNG of 8 or 16 bits."
CHOOSE_BANDS = "Name the bands to store with --channels (channels=), such as 1,2,3,4."


class Unsupported(ValueError):
    """A whole file of a kind that is not read. Its text is a clause that names the cause."""

    def __init__(self, problem: str, remedy: str = CONVERT) -> None:
        super().__init__(problem)
        self.remedy = remedy


class NotAPicture(Unsupported):
    """A file that Pillow would misread as grey or RGB. If it is a TIFF, tifffile reads it."""


def remedy_for(error: Exception, otherwise: str) -> str:
    """The error's own remedy if it has one, or else `otherwise`."""
    return error.remedy if isinstance(error, Unsupported) else otherwise
