"""Measures `scd inspect` beside `tf.data.TFRecordDataset`: `python -m benchmarks.inspection`.

Both check every record's checksums, and read from the page cache; imports are left out. `inspect`
also parses every record, and makes its whole report. The baseline is drained inside TensorFlow's
runtime, so no Python loop slows it. Rates count the records' bytes, after any decompression.
"""

from __future__ import annotations

import argparse
import dataclasses
import itertools
import os
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from sartorius_cassava_datasets.io.jpeg import encode_jpeg
from sartorius_cassava_datasets.io.serialized_tensors import serialize_tensor
from sartorius_cassava_datasets.io.tf_example import encode_example
from sartorius_cassava_datasets.tfrecord_tools.inspection import inspect_records
from sartorius_cassava_datasets.tfrecord_tools.inspection_report import text_report

TARGET = 300
"""MB/s, on uncompressed files of images."""


@dataclasses.dataclass(frozen=True)
class Figure:
    """Median rates in MB/s: by the clock, and by the CPU time of all threads."""

    case: str
    record_bytes: int
    inspect: float
    inspect_per_cpu: float
    tensorflow: float
    tensorflow_per_cpu: float


def picture(seed: int, side: int) -> np.ndarray:
    random = np.random.default_rng(seed)
    coarse = Image.fromarray(random.integers(0, 240, (16, 16, 3), np.uint8))
    smooth = np.asarray(coarse.resize((side, side), Image.Resampling.BICUBIC))
    return np.minimum(smooth, 240) + random.integers(0, 14, smooth.shape, np.uint8)


def named(number: int, image: bytes) -> dict[str, Any]:
    return {"image": image, "target": number % 5, "image_name": f"{number}.jpg"}


def tensors(number: int) -> dict[str, Any]:
    image = picture(number, 640).astype(np.float32) / 255
    mask = (image[..., :1] > 0.5).astype(np.float32)
    return {"image": serialize_tensor(image), "mask": serialize_tensor(mask), "organ": "lung"}


# Each case: how a record is made, the compression, and its share of the usual number of bytes.
CASES: dict[str, tuple[Callable[[int], dict[str, Any]], str, float]] = {
    "JPEG, 512 px": (lambda n: named(n, encode_jpeg(picture(n, 512))), "", 1),
    "raw, 192 px": (lambda n: named(n, picture(n, 192).tobytes()), "", 1),
    "raw, 512 px": (lambda n: named(n, picture(n, 512).tobytes()), "", 1),
    "tensors, 640 px": (tensors, "", 1),
    "raw, 192 px, GZIP": (lambda n: named(n, picture(n, 192).tobytes()), "GZIP", 0.1),
    "raw, 32 px": (lambda n: named(n, picture(n, 32).tobytes()), "", 0.1),
}


def rates(read: Callable[[], int], count: int, size: int, repeats: int) -> tuple[float, float]:
    """MB/s by the clock and by CPU time, after a first run that warms everything."""
    clock, cpu = [], []
    for _ in range(repeats + 1):
        start, start_cpu = time.perf_counter(), time.process_time()
        found = read()
        clock.append(time.perf_counter() - start)
        cpu.append(max(time.process_time() - start_cpu, 1e-6))
        if found != count:
            raise RuntimeError(f"{found} records were read, of {count}")
    return size / 1e6 / statistics.median(clock[1:]), size / 1e6 / statistics.median(cpu[1:])


def measure_case(case: str, path: str, megabytes: int, repeats: int) -> Figure:
    import tensorflow as tf

    make, compression, share = CASES[case]
    records = [encode_example(make(number)) for number in range(4)]
    count = size = 0
    with tf.io.TFRecordWriter(path, compression) as writer:
        for record in itertools.cycle(records):
            if size >= megabytes * share * 1e6:
                break
            writer.write(record)
            count, size = count + 1, size + len(record)

    def ours() -> int:
        inspection = inspect_records(path)
        text_report(inspection)
        return inspection.survey.examples.count

    def theirs() -> int:
        return int(tf.data.TFRecordDataset(path, compression).reduce(0, lambda n, _: n + 1))

    timed = [rate for read in (ours, theirs) for rate in rates(read, count, size, repeats)]
    return Figure(case, size // count, *timed)


def measure(quick: bool = False) -> list[Figure]:
    """Runs every case on a file of 500 MB, or of 10 MB if `quick`."""
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    megabytes, repeats = (10, 1) if quick else (500, 3)
    with tempfile.TemporaryDirectory() as folder:
        path = str(Path(folder, "records.tfrec"))
        return [measure_case(case, path, megabytes, repeats) for case in CASES]


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.inspection", description=__doc__)
    parser.add_argument("--quick", action="store_true", help="small files; timings mean nothing")
    figures = measure(parser.parse_args().quick)
    print(
        f"MB/s by the clock (and per CPU second). The target is {TARGET} on uncompressed images.\n"
    )
    print("| Records | kB each | `scd inspect` | `TFRecordDataset` |\n|---|---|---|---|")
    for each in figures:
        print(
            f"| {each.case} | {each.record_bytes / 1e3:,.0f} "
            f"| {each.inspect:,.0f} ({each.inspect_per_cpu:,.0f}) "
            f"| {each.tensorflow:,.0f} ({each.tensorflow_per_cpu:,.0f}) |"
        )


if __name__ == "__main__":
    main()
