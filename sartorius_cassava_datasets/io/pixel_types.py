"""The five types that pixels are stored in, and how other numbers get into them unchanged."""

from __future__ import annotations

import numpy as np
import numpy.typing as npt

from sartorius_cassava_datasets.io.refusals import Unsupported

DTYPES = ("uint8", "uint16", "int16", "float16", "float32")

_CHOOSE = "pass --dtype float32 (dtype='float32') to `scd create`"


def is_picture(channels: int, dtype: npt.DTypeLike) -> bool:
    """Whether a PNG holds such pixels. Any others are stored as a tensor."""
    return channels in (1, 3) and np.dtype(dtype) in (np.uint8, np.uint16)


def stored_dtype(dtype: np.dtype) -> np.dtype:
    """The type for a file's values. Of 32 and 64 bits, only the values tell if they fit."""
    if dtype.name in DTYPES:
        return np.dtype(dtype.name)
    return np.dtype({"bool": "uint8", "int8": "int16"}.get(dtype.name, "float32"))


def converted(values: np.ndarray, dtype: np.dtype, *, round_floats: bool = False) -> np.ndarray:
    """The same numbers in another type. Raises ValueError, with a clause, if one would change."""
    if values.dtype.kind not in "biuf":
        raise Unsupported(
            f"the image holds {values.dtype.name} values, and not real numbers",
            "Save it as real numbers, such as the two parts in a channel each.",
        )
    if np.can_cast(values.dtype, dtype):
        return np.ascontiguousarray(values, dtype)
    with np.errstate(all="ignore"):
        result = np.ascontiguousarray(values, dtype)
        changed = result != values
        if values.dtype.kind in "iu":  # They were compared as float64, which rounds them too.
            changed |= result.astype(values.dtype) != values
    if values.dtype.kind == dtype.kind == "f":
        changed &= ~np.isnan(values)
    if not changed.any():
        return result
    only_rounded = dtype.kind == "f" and np.isfinite(result[changed]).all()
    if only_rounded and round_floats:
        return result
    value = values[changed][0]
    if only_rounded:
        raise Unsupported(
            f"the image holds {values.dtype.name} values, such as {value}, "
            f"that {dtype} would round",
            f"To have them rounded, {_CHOOSE}, or give a builder ROUND_FLOATS = True.",
        )
    if dtype.kind == "f":
        value = values[changed & ~np.isfinite(result)][0]
    remedy = f"Leave it out; or {_CHOOSE}, or declare a wider type in a builder."
    raise Unsupported(
        f"the image holds {values.dtype.name} values, such as {value}, that {dtype} cannot hold",
        "Scale them, or put NaN where there is no data." if dtype == np.float32 else remedy,
    )
