"""What is known of a key beforehand: from the user, or from a TFDS dataset's `features.json`."""

from __future__ import annotations

import dataclasses
import json
import operator
import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
from etils import epath

from sartorius_cassava_datasets.errors import UsageError
from sartorius_cassava_datasets.tfrecord_tools.fields import Shape
from sartorius_cassava_datasets.wording import backticked, listed

DTYPES = (
    "uint8",
    "int8",
    "uint16",
    "int16",
    "int32",
    "int64",
    "float16",
    "float32",
    "float64",
    "bool",
)
"""What `tf.io.decode_raw` can give."""
UNDECODED = "bytes"
USER, SIDECAR = "you", "features.json"


@dataclasses.dataclass(frozen=True)
class Hint:
    """A key's dtype and shape, as far as they are given, and who gave them."""

    dtype: str | None = None
    shape: Shape | None = None
    source: str = USER
    deflated: bool = False


@dataclasses.dataclass(frozen=True)
class Overrides:
    """What the user says about some keys, in place of any guess."""

    shapes: Mapping[str, Sequence[int | None]] = dataclasses.field(default_factory=dict)
    dtypes: Mapping[str, object] = dataclasses.field(default_factory=dict)
    drop: Sequence[str] = ()

    @classmethod
    def from_options(
        cls, shapes: Iterable[str], dtypes: Iterable[str], drop: Iterable[str]
    ) -> Overrides:
        """Reads the command line's `KEY=520,704,3` and `KEY=float32`."""
        sizes = {key: _parse_shape(text) for key, text in _pairs(shapes, "--shape", "520,704,3")}
        return cls(sizes, dict(_pairs(dtypes, "--dtype", "float32")), tuple(drop))

    def hints(self, keys: Iterable[str]) -> dict[str, Hint]:
        """Checks the overrides against the keys that the records have."""
        known = sorted(keys)
        for key in [*self.shapes, *self.dtypes, *self.drop]:
            if key not in known:
                names = listed([backticked(name) for name in known], most=30)
                raise UsageError(
                    f"No record has the key {backticked(str(key))}. They have {names}."
                )
        return {
            key: Hint(
                _dtype_name(key, self.dtypes[key]) if key in self.dtypes else None,
                _shape(key, self.shapes[key]) if key in self.shapes else None,
            )
            for key in {*self.shapes, *self.dtypes}
        }


def _pairs(options: Iterable[str], flag: str, example: str) -> Iterator[tuple[str, str]]:
    for option in options:
        key, equals, value = option.rpartition("=")
        if not equals:
            raise UsageError(f"{flag} takes KEY=VALUE, such as image={example}, not {option!r}.")
        yield key, value


def _parse_shape(text: str) -> list[int | None]:
    words = re.findall(r"[^\sx,()\[\]]+", text)
    if not all(re.fullmatch(r"[0-9]{1,12}|-1|None|\?", word) for word in words):
        raise UsageError(f"{text!r} is not a valid shape. Write 520,704,3, or -1 where it varies.")
    return [int(word) if word.isdigit() else None for word in words]


def _shape(key: str, sizes: Sequence[int | None]) -> Shape:
    try:
        shape = tuple(None if size in (None, -1) else operator.index(size or 0) for size in sizes)
        if all(size is None or size > 0 for size in shape):
            return shape
    except TypeError:
        pass
    raise UsageError(
        f"{sizes!r} is not a valid shape for {backticked(key)}. Give positive "
        "whole numbers, with -1 "
        "or None where the size varies."
    )


def _dtype_name(key: str, dtype: object) -> str:
    name = getattr(dtype, "name", dtype)  # That of a NumPy or TensorFlow dtype.
    if isinstance(dtype, type):
        name = UNDECODED if dtype is bytes else np.dtype(dtype).name
    if name in (UNDECODED, "string"):
        return UNDECODED
    if not isinstance(name, str) or name not in DTYPES:
        raise UsageError(
            f"{dtype!r} is not a valid dtype for {backticked(key)}. Give one of "
            f"{', '.join(DTYPES)}, "
            f"or {UNDECODED} to leave the value undecoded."
        )
    return name


def sidecar_hints(paths: Sequence[str]) -> dict[str, Hint]:
    """What TFDS's `features.json` says, if all the files lie beside the same one.

    It is read as plain JSON, because TFDS would import whatever module it names.
    """
    sidecars = [epath.Path(folder) / SIDECAR for folder in set(map(os.path.dirname, paths))]
    try:
        (text,) = {sidecar.read_text() if sidecar.exists() else "{}" for sidecar in sidecars}
        return dict(_described("", json.loads(text)))
    except (OSError, ValueError, TypeError, KeyError, AttributeError):
        return {}  # The records are then judged by themselves, like anyone else's.


def _described(key: str, feature: Mapping[str, Any]) -> Iterator[tuple[str, Hint]]:
    for name, inner in feature.get("featuresDict", {}).get("features", {}).items():
        yield from _described(f"{key}/{name}" if key else name, inner)
    tensor = feature.get("tensor", {})
    deflated = tensor.get("encoding") == "zlib"
    is_image = key == "image" and len(tensor.get("shape", {}).get("dimensions", [])) == 3
    if deflated and not (is_image and tensor["dtype"] in DTYPES):
        yield from ((name, Hint(UNDECODED, source=SIDECAR)) for name in (key, f"{key}/value"))
    elif (deflated or tensor.get("encoding") == "bytes") and tensor["dtype"] in DTYPES:
        sizes = [int(size) for size in tensor["shape"].get("dimensions", [])]
        shape = tuple(None if size < 0 else size for size in sizes)
        hint = Hint(tensor["dtype"], shape, SIDECAR, deflated)
        stored_key = f"{key}/value" if shape.count(None) > 1 else key
        yield stored_key, hint
