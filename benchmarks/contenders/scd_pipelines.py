"""This package's training pipelines, with their default augmentation, and its prediction."""

from __future__ import annotations

from typing import Any

from benchmarks.bench import CASSAVA, HUBMAP, SARTORIUS
from benchmarks.contenders.batches import SIDE, time_cassava
from benchmarks.contenders.scd_commands import ALL_FOLDS
from benchmarks.worker import Result, expect, stopwatch, time_batches
from sartorius_cassava_datasets import Preprocess, predict, steps_per_epoch, train_dataset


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


def feed_hubmap(config: str, data_dir: str, side: int, **timing: Any) -> Result:
    def check(batch: dict[str, Any]) -> None:
        for name, channels in (("image", 3), ("mask", 1)):
            shape = (timing["batch_size"], side, side, channels)
            expect(f"shape of {name}", tuple(batch[name].shape), shape)

    name, place = f"{HUBMAP}/{config}", {"split": ALL_FOLDS, "data_dir": data_dir}
    options = Preprocess(crop_size=None if "tile" in config else side)
    batches = train_dataset(name, batch_size=timing["batch_size"], preprocess=options, **place)
    epoch = steps_per_epoch(name, batch_size=1, **place)
    return time_batches(batches, check, epoch=epoch, **timing)


def predict_hubmap(config: str, source: str, data_dir: str, images: int, side: int) -> Result:
    with stopwatch() as result:
        pairs = predict(
            lambda x: x[..., :1], f"{HUBMAP}/{config}", source=source, data_dir=data_dir
        )
        shapes = [output.shape for _, output in pairs]
    expect("shapes of the outputs", shapes, [(side, side, 1)] * images)
    return {**result, "images": images}
