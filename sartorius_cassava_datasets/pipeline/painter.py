"""The Python callback that makes a batch: it reads records by their place, and paints each row."""

from __future__ import annotations

import concurrent.futures
import functools
import os
from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np

from sartorius_cassava_datasets.parallel import default_workers, keep_image_buffers_mapped
from sartorius_cassava_datasets.pipeline import kernel
from sartorius_cassava_datasets.pipeline.buffers import empty_batch
from sartorius_cassava_datasets.pipeline.colors import scaling_terms
from sartorius_cassava_datasets.pipeline.feed import Feed
from sartorius_cassava_datasets.pipeline.fetching import Fetcher
from sartorius_cassava_datasets.pipeline.plans import Mix, Plan
from sartorius_cassava_datasets.pipeline.preprocess import Example
from sartorius_cassava_datasets.store.prepared import Prepared

VALID_PIXELS = "valid_pixels"
# Of one thread's job, which holds their records in memory together.
_MOST_ROWS = 16


@functools.cache
def _threads(process: int) -> concurrent.futures.Executor:
    """A forked child needs its own."""
    # OpenCV's own threads would split each image again, and spin on our cores while they wait.
    cv2.setNumThreads(0)
    return concurrent.futures.ThreadPoolExecutor(default_workers(), "scd-feed")


class Painter:
    def __init__(
        self,
        prepared: Prepared,
        places: np.ndarray,
        feed: Feed,
        names: Sequence[str],
        cache_bytes: int,
    ) -> None:
        """Reads the features in `names`. `Fetcher` explains `places` and `cache_bytes`."""
        keep_image_buffers_mapped()
        self._size, self._workers = feed.output_size, default_workers()
        self._masks = [name for name in names if name in feed.schema.masks]
        self._others = [name for name in names if name not in ("image", *self._masks)]
        self._fetcher = Fetcher(
            prepared, places, ["image", *self._masks], self._others, cache_bytes
        )
        options, channels = feed.options, 3 if feed.options.rgb else feed.schema.channels
        self._scaling = scaling_terms(options, self._size[1], channels)
        dtype: Any = np.uint8 if options.scaling == "none" else np.float32
        self.specs: dict[str, tuple[tuple[int, ...], Any]] = {
            "image": ((*self._size, channels), dtype)
        }
        """The shape and the dtype of a row of each array."""
        for name in self._masks:
            feature = prepared.features[name]
            # Batches hold no uint16, and widening here saves a pass.
            dtype = np.uint8 if feature.np_dtype == np.uint8 else np.int32
            self.specs[name] = (*self._size, feature.shape[2]), dtype
        for name in self._others:
            self.specs[name] = prepared.features[name].shape, prepared.features[name].np_dtype
        if feed.has_valid_pixels:
            self.specs[VALID_PIXELS] = (*self._size, 1), np.uint8

    def paint(self, numbers: Sequence[int], plans: Sequence[Plan], mix: Mix | None) -> Example:
        batch = {
            name: empty_batch((len(plans), *shape), np.dtype(dtype))
            for name, (shape, dtype) in self.specs.items()
        }
        step = min(-(-len(plans) // self._workers), _MOST_ROWS)

        def paint_rows(first: int) -> None:
            own = slice(first, first + step)
            for row, record in enumerate(self._fetcher.fetch(numbers[own], plans[own]), first):
                plan = plans[row]
                kernel.paint_image(record["image"], plan, self._scaling, batch["image"][row])
                for name in self._masks:
                    kernel.paint_mask(record[name], plan, batch[name][row])
                for name in self._others:
                    batch[name][row] = record[name]
                if VALID_PIXELS in batch:
                    kernel.paint_valid_pixels(plan, batch[VALID_PIXELS][row])

        firsts = range(0, len(plans), step)
        try:
            painting = _threads(os.getpid()).map(paint_rows, firsts)
        except RuntimeError:  # The pool closes when the main thread ends, and another may train on.
            painting = map(paint_rows, firsts)
        list(painting)
        if mix:
            kernel.mix_images(batch["image"], mix)
        return batch
