"""Decodes small windows of large JPEGs with TensorFlow, whose decoder can pass over columns.

`jpeg.decode_top` is quicker for each pixel and each call, but makes all that lies above and beside.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence

import numpy as np
import tensorflow as tf

from sartorius_cassava_datasets.io import jpeg
from sartorius_cassava_datasets.pipeline.graph_decoding import ACCURATE
from sartorius_cassava_datasets.pipeline.plans import Plan

Job = tuple[memoryview, int, Plan]
"""An image's file, its width and its plan."""

# What TensorFlow's calls cost, in pixels decoded: for each image, and for making a group's tensors.
_CALL_PIXELS, _GROUP_PIXELS = 70_000, 400_000


def windows_worth_decoding(jobs: Sequence[Job], channels: int) -> Iterator[np.ndarray | None]:
    """For each job, its window, or None where `jpeg.decode_top` is quicker."""
    gains = [max(_pixels_spared(*job) - _CALL_PIXELS, 0) for job in jobs]
    if sum(gains) <= _GROUP_PIXELS:
        return itertools.repeat(None, len(jobs))
    windows = decode_windows([*itertools.compress(jobs, gains)], channels)
    return (next(windows) if gain else None for gain in gains)


def _pixels_spared(file: memoryview, width: int, plan: Plan) -> float:
    """0 at a reduced scale, where reading the codes is nearly all of the work."""
    if plan.window is None or (plan.ratio or 1) > 1 or not jpeg.is_jpeg(file):
        return 0
    y, _, rows, columns = plan.window
    return (y + rows) * width - 1.5 * rows * columns


def decode_windows(jobs: Sequence[Job], channels: int) -> Iterator[np.ndarray]:
    """As `decoding.decode_jpeg_window`, and each only when it is taken."""
    files, widths, plans = zip(*jobs, strict=True)
    windows = [plan.window for plan in plans]
    wider = [
        (y, left := max(x - 1, 0), rows, min(x + columns + 1, width) - left)
        for (y, x, rows, columns), width in zip(windows, widths, strict=True)
    ]
    # All at once, since making a tensor holds the interpreter's lock for long.
    with tf.device("CPU"):
        data, crops = (tf.unstack(tf.constant(each)) for each in ([*map(bytes, files)], wider))
    for file, crop, (_, x, _, columns) in zip(data, crops, windows, strict=True):
        pixels = tf.raw_ops.DecodeAndCropJpeg(
            contents=file, crop_window=crop, channels=channels, dct_method=ACCURATE
        )
        yield np.asarray(memoryview(pixels))[:, min(x, 1) :][:, :columns]
