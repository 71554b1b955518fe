"""Copies the stored images, byte for byte, into the containers that the other loaders read."""

from __future__ import annotations

import importlib.util
import io
import json
import tarfile
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.bench import ALL_FOLDS, HUBMAP, SARTORIUS
from benchmarks.contenders.batches import checksum
from sartorius_cassava_datasets import data_source, open_prepared
from sartorius_cassava_datasets.io import tfrecord
from sartorius_cassava_datasets.io.tf_example import Example, encode_example

_MASKS = {SARTORIUS: "instance_map", HUBMAP: "mask"}
_RECORD_SHARDS = 4
_TAR_SHARDS = 16

Sample = tuple[bytes, int]


def write(dataset: str, configs: list[str], data_dir: str, out: str) -> None:
    """A folder for each config, as `batches.Files` reads it."""
    for config in configs:
        (folder := Path(out, config)).mkdir()
        prepared = open_prepared(f"{dataset}/{config}", data_dir)
        keys = {"image": "image"}
        if dataset in _MASKS:
            keys["mask"] = _MASKS[dataset]
        records, checksums = [], []
        pixels: dict[str, list[np.ndarray]] = {key: [] for key in keys}
        examples = data_source(f"{dataset}/{config}", split=ALL_FOLDS, data_dir=data_dir)
        for (index, tile), example in zip(prepared.records_of(ALL_FOLDS), examples, strict=True):
            stored = Example.FromString(prepared.record(index, tile))
            record = {key: _content(stored, feature) for key, feature in keys.items()}
            # The layout of the `jpeg` recipe.
            record |= dict(zip(("height", "width", "depth"), example["image"].shape, strict=True))
            if "mask" in keys:
                checksums.append(checksum(example["image"], example[keys["mask"]]))
            else:
                record["label"] = int(example["label"])
            records.append(record)
            if config.endswith("_raw"):
                for key, feature in keys.items():
                    pixels[key].append(example[feature])

        _write_records_and_files(folder, records, list(keys))
        for key, arrays in pixels.items():
            if arrays:
                np.save(folder / f"{key}.npy", arrays)
        layout = {
            "count": len(records),
            "size": [records[0]["height"], records[0]["width"]],
            "channels": records[0]["depth"],
            "mask_dtype": "uint16" if dataset == SARTORIUS else "uint8",
            "labels": [record["label"] for record in records if "label" in record],
            "checksums": checksums,
        }
        (folder / "layout.json").write_text(json.dumps(layout))
        if config == "256px":
            samples = [(record["image"], record["label"]) for record in records]
            _write_tars(folder, samples)
            _write_arrow(folder, samples)


def _content(example: Example, key: str) -> bytes:
    features = example.features.feature
    # Raw pixels of no fixed size are stored beside their shape.
    return features[key if key in features else f"{key}/value"].bytes_list.value[0]


def _write_records_and_files(
    folder: Path, records: list[dict[str, Any]], pictures: Sequence[str]
) -> None:
    """TFRecord shards, and a file for each picture, such as `7.image`."""
    for shard in range(_RECORD_SHARDS):
        with (folder / f"train-{shard}.tfrec").open("wb") as file:
            for record in map(encode_example, records[shard::_RECORD_SHARDS]):
                header, footer = tfrecord.frame(record)
                file.write(header + record + footer)
    for number, values in enumerate(records):
        for key in pictures:
            (folder / f"{number}.{key}").write_bytes(values[key])


def _write_tars(folder: Path, samples: list[Sample]) -> None:
    for shard in range(_TAR_SHARDS):
        with tarfile.open(folder / f"train-{shard}.tar", "w") as archive:
            for number, (image, label) in enumerate(samples[shard::_TAR_SHARDS]):
                for extension, content in (("jpg", image), ("cls", b"%d" % label)):
                    member = tarfile.TarInfo(f"{shard}-{number}.{extension}")
                    member.size = len(content)
                    archive.addfile(member, io.BytesIO(content))


def _write_arrow(folder: Path, samples: list[Sample]) -> None:
    if importlib.util.find_spec("datasets"):
        import datasets

        images, labels = map(list, zip(*samples, strict=True))
        datasets.Dataset.from_dict({"image": images, "label": labels}).save_to_disk(
            folder / "arrow"
        )
