"""Libraries that only some formats need, and that an extra of the package installs."""

from __future__ import annotations

import types

from sartorius_cassava_datasets.errors import UsageError


def import_codecs(purpose: str) -> types.ModuleType:
    """The library imagecodecs. Its absence is no fault of a file, so no build skips one for it."""
    try:
        import imagecodecs
    except ModuleNotFoundError as error:
        if error.name != "imagecodecs":
            raise
        raise UsageError(f"{purpose} needs imagecodecs. Run: pip install imagecodecs") from None
    return imagecodecs
