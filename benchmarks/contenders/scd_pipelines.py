"""This package's training pipelines, with their default augmentation."""

from __future__ import annotations

from typing import Any

from benchmarks.bench import CASSAVA, SARTORIUS
from benchmarks.contenders.batches import SIDE, time_cassava
from benchmarks.contenders.scd_commands import ALL_FOLDS
from benchmarks.worker import Result, expect, time_batches
from sartorius_cassava_datasets import Preprocess, train_dataset


def feed_cassava(config: str, data_dir: str, **timing: Any) -> Result:
    batches = train_dataset(
        f"{CASSAVA}/{config}",
        split=ALL_FOLDS,
        data_dir=data_dir,
        batch_size=timing["batch_size"],
        preprocess=Preprocess(image_size=SIDE),
    )
    return time_cassava(((batch["image"], batch["label"]) for batch in batches), **timing)


def feed_sartorius(config: str, data_dir: str, **timing: Any) -> Result:
    def check(batch: dict[str, Any]) -> None:
        for name in ("image", "instance_map"):
            expect(
                f"shape of {name}", tuple(batch[name].shape), (timing["batch_size"], 520, 704, 1)
            )
        most = batch["instance_map"].numpy().max(axis=(1, 2, 3))
        expect("cells in every image", bool(most.all()), True)

    batches = train_dataset(
        f"{SARTORIUS}/{config}",
        split=ALL_FOLDS,
        data_dir=data_dir,
        batch_size=timing["batch_size"],
        preprocess=Preprocess(targets="instance_map"),
    )
    return time_batches(batches, check, **timing)
