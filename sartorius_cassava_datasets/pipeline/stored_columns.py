"""The small features of all of a dataset's images, as arrays. Only the records hold them."""

from __future__ import annotations

import functools
from collections.abc import Collection

import numpy as np

from sartorius_cassava_datasets.store.prepared import Prepared
from sartorius_cassava_datasets.store.record_decoding import make_decoder

_ROWS_AT_ONCE = 256


def read_columns(prepared: Prepared, names: Collection[str]) -> dict[str, np.ndarray]:
    """Features of a fixed shape by `index`, with text as `str`. Do not change the arrays.

    That takes a pass over the records, so the pipelines of all folds share what was read.
    """
    known = _known_columns(prepared.manifest.fingerprint)
    if unread := [name for name in dict.fromkeys(names) if name not in known]:
        decode, count = make_decoder(prepared.features, unread), len(prepared.examples)
        chunks: dict[str, list[np.ndarray]] = {name: [] for name in unread}
        for start in range(0, count, _ROWS_AT_ONCE):
            indexes = range(start, min(start + _ROWS_AT_ONCE, count))
            # One record at a time, since each holds a whole image.
            examples = [decode([prepared.record(index)])[0] for index in indexes]
            for name in unread:
                chunks[name].append(as_column([example[name] for example in examples]))
        known |= {name: np.concatenate(parts) for name, parts in chunks.items()}
    return {name: known[name] for name in names}


def as_column(values: list[object]) -> np.ndarray:
    """Text is kept as objects, or one long cell would set the width of all."""
    if values and isinstance(values[0], bytes | str):
        texts = [v.decode(errors="replace") if isinstance(v, bytes) else v for v in values]
        return np.array(texts, object)
    return np.array(values)


@functools.lru_cache(maxsize=4)
def _known_columns(fingerprint: str) -> dict[str, np.ndarray]:
    return {}
