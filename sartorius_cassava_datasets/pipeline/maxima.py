"""The highest value of each tiled 16-bit image, by which all its tiles are scaled."""

from __future__ import annotations

from collections.abc import Iterable

import numpy as np
import tensorflow as tf

from sartorius_cassava_datasets.parallel import ThreadRunner
from sartorius_cassava_datasets.pipeline.graph_decoding import IMAGE_MAXIMUM
from sartorius_cassava_datasets.pipeline.maps import untouched
from sartorius_cassava_datasets.pipeline.preprocess import Example
from sartorius_cassava_datasets.store.manifest import ExampleRow
from sartorius_cassava_datasets.store.prepared import Prepared

# By a dataset's fingerprint and an image's index. Records do not hold them, and finding one
# decodes the image, so the pipelines of all folds share them.
_KNOWN: dict[str, np.ndarray] = {}


def with_image_maxima(
    records: tf.data.Dataset, prepared: Prepared, rows: Iterable[ExampleRow]
) -> tf.data.Dataset:
    """Adds `IMAGE_MAXIMUM` to records that are tiles of the images in `rows`."""
    unknown = np.full(len(prepared.examples), np.nan, np.float32)
    maxima = _KNOWN.setdefault(prepared.manifest.fingerprint, unknown)

    def maximum(index: int, /) -> int:
        return int(prepared.read(index, ["image"])["image"].max())

    missing = sorted({row.index for row in rows if np.isnan(maxima[row.index])})
    maxima[missing] = list(ThreadRunner().map(maximum, missing))
    table = np.nan_to_num(maxima)

    def add(record: Example) -> Example:
        return record | {IMAGE_MAXIMUM: tf.gather(table, record["index"])}

    return records.map(untouched(add))
