"""Libraries that only some formats need, and that an extra of the package installs."""

from __future__ import annotations

import types

import numpy as np

from sartorius_cassava_datasets.errors import UsageError


def import_codecs(purpose: str) -> types.ModuleType:
    """The library imagecodecs. Its absence is no fault of a file, so no build skips one for it."""
    try:
        import imagecodecs
    except ModuleNotFoundError as error:
        if error.name != "imagecodecs":
            raise
        # Unless it is named, pip replaces a NumPy that is too old for the newest imagecodecs.
        command = f"pip install imagecodecs numpy=={np.__version__}"
        raise UsageError(f"{purpose} needs imagecodecs. Run: {command}") from None
    return imagecodecs
