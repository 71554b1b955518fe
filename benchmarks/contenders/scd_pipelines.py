"""This package's training pipelines. An earlier release runs this file too, with its default."""

from __future__ import annotations

import itertools
import sys
from collections.abc import Iterator
from typing import Any, TypedDict

import sartorius_cassava_datasets as scd
from benchmarks.bench import ALL_FOLDS
from benchmarks.contenders import batches
from benchmarks.contenders.batches import CUTMIX, JITTER, MIXUP, SIDE, Files
from benchmarks.worker import Result, expect, stopwatch


class Pipeline(TypedDict):
    way: str
    """"graph", "loader", "pure_graph=False" or "earlier"."""
    name: str
    data_dir: str
    cached: bool


def prepare(names: list[str], source: str, out: str) -> None:
    scd.build(*names, source=source, data_dir=out)


def _endless(way: str, name: str, **arguments: Any) -> Iterator[Any]:
    if way == "loader":
        return scd.train_loader(name, **arguments).repeat()  # One long epoch, as the peers get.
    if way != "earlier":
        arguments["pure_graph"] = way == "graph"
    return iter(scd.train_dataset(name, **arguments))


def _pairs(
    pipeline: Pipeline, preprocess: scd.Preprocess, target: str, batch_size: int
) -> Iterator[Any]:
    stream = _endless(
        pipeline["way"],
        pipeline["name"],
        split=ALL_FOLDS,
        batch_size=batch_size,
        data_dir=pipeline["data_dir"],
        preprocess=preprocess,
        **({} if pipeline["cached"] else {"cache_bytes": 0}),
    )
    for batch in stream:
        if pipeline["way"] == "loader":
            expect("TensorFlow beside the loader", "tensorflow" in sys.modules, False)
        yield batch["image"], batch[target]


def _epochs(pipeline: Pipeline, files: Files) -> dict[str, int]:
    """A cache is filled first. The graph reads ahead by epochs, so it is timed over whole ones."""
    return {
        "skip": files.count if pipeline["cached"] else 0,
        "multiple": files.count if pipeline["way"] == "graph" else 1,
    }


def labels(pipeline: Pipeline, folder: str, **timing: Any) -> Result:
    pairs = _pairs(pipeline, scd.Preprocess(image_size=SIDE), "label", timing["batch_size"])
    return batches.time_labels(pairs, **_epochs(pipeline, Files(folder)), **timing)


def heavy(pipeline: Pipeline, folder: str, **timing: Any) -> Result:
    preprocess = scd.Preprocess(
        image_size=SIDE, color_jitter=JITTER, mixup=MIXUP, cutmix=CUTMIX, quarter_turns=True
    )
    pairs = _pairs(pipeline, preprocess, "label", timing["batch_size"])
    return batches.time_labels(pairs, mixed=True, **_epochs(pipeline, Files(folder)), **timing)


def masks(pipeline: Pipeline, folder: str, crop: int | None = None, **timing: Any) -> Result:
    files = Files(folder)
    target = "instance_map" if files.dtypes["mask"] == "uint16" else "mask"
    preprocess = scd.Preprocess(targets=target, crop_size=crop)
    pairs = _pairs(pipeline, preprocess, target, timing["batch_size"])
    return batches.time_masks(pairs, files, crop, **_epochs(pipeline, files), **timing)


def first_batch(way: str, name: str, data_dir: str) -> Result:
    with stopwatch() as result:
        preprocess = scd.Preprocess(image_size=SIDE)
        stream = _endless(way, name, batch_size=32, data_dir=data_dir, preprocess=preprocess)
        batch = next(stream)
    expect("shape of the images", tuple(batch["image"].shape), (32, SIDE, SIDE, 3))
    expect("TensorFlow is imported", "tensorflow" in sys.modules, way != "loader")
    return result


def whole_epoch(way: str, name: str, data_dir: str, images: int, cache_bytes: int) -> Result:
    """Takes as many examples as the dataset has, so that whatever grows with them has grown."""
    steps = images // 32
    with stopwatch() as result:
        stream = _endless(
            way, name, split=ALL_FOLDS, batch_size=32, data_dir=data_dir, cache_bytes=cache_bytes
        )
        seen = {int(index) for batch in itertools.islice(stream, steps) for index in batch["index"]}
    expect("most of the images are seen", len(seen) > images // 2, True)
    return {**result, "images": images}
