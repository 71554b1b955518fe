"""This package's training pipelines. An earlier release runs this file too, so it uses nothing
newer than the first release but what `options` holds: further arguments of `train_dataset`.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import Any

from benchmarks.bench import ALL_FOLDS
from benchmarks.contenders.batches import CUTMIX, JITTER, MIXUP, SIDE, time_cassava, time_sartorius
from benchmarks.worker import Result, expect, time_batches
from sartorius_cassava_datasets import Preprocess, build, steps_per_epoch, train_dataset

_HEAVY = {"color_jitter": JITTER, "mixup": MIXUP, "cutmix": CUTMIX, "quarter_turns": True}


def prepare(names: list[str], source: str, data_dir: str) -> None:
    build(*names, source=source, data_dir=data_dir)


def _pairs(name: str, target: str, timing: dict[str, Any], **arguments: Any) -> Iterator[Any]:
    batches = train_dataset(name, split=ALL_FOLDS, batch_size=timing["batch_size"], **arguments)
    return ((batch["image"], batch[target]) for batch in batches)


def feed_cassava(
    name: str, data_dir: str, options: dict[str, Any], heavy: bool, **timing: Any
) -> Result:
    preprocess = Preprocess(image_size=SIDE, **(_HEAVY if heavy else {}))
    pairs = _pairs(name, "label", timing, data_dir=data_dir, preprocess=preprocess, **options)
    return time_cassava(pairs, heavy, **timing)


def feed_sartorius(name: str, data_dir: str, options: dict[str, Any], **timing: Any) -> Result:
    preprocess = Preprocess(targets=(target := "instance_map"))
    pairs = _pairs(name, target, timing, data_dir=data_dir, preprocess=preprocess, **options)
    return time_sartorius(pairs, **timing)


def feed_hubmap(
    name: str, data_dir: str, options: dict[str, Any], side: int, **timing: Any
) -> Result:
    def check(batch: Any) -> None:
        shapes = [(timing["batch_size"], side, side, channels) for channels in (3, 1)]
        expect("shapes of the images and masks", [tuple(each.shape) for each in batch], shapes)

    preprocess = Preprocess(crop_size=None if "tile" in name else side)
    pairs = _pairs(name, "mask", timing, data_dir=data_dir, preprocess=preprocess, **options)
    epoch = steps_per_epoch(name, batch_size=1, split=ALL_FOLDS, data_dir=data_dir)
    return time_batches(pairs, check, **{**timing, "epoch": epoch})
