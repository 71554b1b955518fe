"""This package's prediction."""

from __future__ import annotations

from benchmarks.bench import HUBMAP
from benchmarks.worker import Result, expect, stopwatch
from sartorius_cassava_datasets import predict


def predict_hubmap(config: str, source: str, data_dir: str, images: int, side: int) -> Result:
    with stopwatch() as result:
        pairs = predict(
            lambda x: x[..., :1], f"{HUBMAP}/{config}", source=source, data_dir=data_dir
        )
        shapes = [output.shape for _, output in pairs]
    expect("shapes of the outputs", shapes, [(side, side, 1)] * images)
    return {**result, "images": images}
