"""What is said of a file that is refused: its cause, and the remedy that goes with it."""

from __future__ import annotations

REPLACE = "Replace the file with an intact copy."
CONVERT = "Convert it to a PNG of 8 or 16 bits."
CHOOSE_BANDS = "Name the bands to store with --channels (channels=), such as 1,2,3,4."


class Unsupported(ValueError):
    """A whole file of a kind that is not read. Its text is a clause that names the cause."""

    def __init__(self, problem: str, remedy: str = CONVERT) -> None:
        super().__init__(problem)
        self.remedy = remedy


class NotAPicture(Unsupported):
    """A file that Pillow would misread as grey or RGB. If it is a TIFF, tifffile reads it."""


def remedy_for(error: Exception, otherwise: str = REPLACE) -> str:
    """The error's own remedy if it has one, or else `otherwise`."""
    return error.remedy if isinstance(error, Unsupported) else otherwise


def unreadable(error: OSError) -> str:
    """The clause for a file that the system cannot read."""
    return f"the file cannot be read: {error.strerror or error}"
