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

from benchmarks.bench import ALL_FOLDS, CASSAVA, SARTORIUS
from benchmarks.contenders.batches import checksum
from sartorius_cassava_datasets.io import tfrecord
from sartorius_cassava_datasets.io.tf_example import Example, encode_example
from sartorius_cassava_datasets.store.prepared import Prepared, open_prepared

_RECORD_SHARDS = 4
_TAR_SHARDS = 16

Sample = tuple[bytes, int]


def write_cassava(data_dir: str, configs: list[str], out: str) -> None:
    for config in configs:
        prepared = open_prepared(f"{CASSAVA}/{config}", data_dir)
        assert prepared.config is not None
        records = _stored(prepared, ("image",))
        for record, row in zip(records, prepared.rows(ALL_FOLDS), strict=True):
            # The layout of the `jpeg` recipe.
            side, label = prepared.config.size, prepared.read(row.index, ("label",))["label"]
            record |= {
                "label": int(label),
                "height": side or row.height,
                "width": side or row.width,
            }
            record["depth"] = 3
        samples = [(record["image"], record["label"]) for record in records]
        _write(folder := Path(out, config), records, ("image",))
        (folder / "labels.json").write_text(json.dumps([label for _, label in samples]))
        if prepared.config.raw:
            np.save(folder / "pixels.npy", [np.frombuffer(image, np.uint8) for image, _ in samples])
        if config == "256px":
            _write_tars(folder, samples)
            _write_arrow(folder, samples)


def write_sartorius(data_dir: str, configs: list[str], out: str) -> None:
    keys = ("image", "instance_map")
    for config in configs:
        prepared = open_prepared(f"{SARTORIUS}/{config}", data_dir)
        _write(Path(out, config), _stored(prepared, keys), keys)
    checksums = [
        checksum(*(np.flip(example[key], axes) for key in keys))
        for example in (prepared.read(row.index, keys) for row in prepared.rows(ALL_FOLDS))
        for axes in ((), 0, 1, (0, 1))
    ]
    Path(out, "checksums.json").write_text(json.dumps(checksums))


def _stored(prepared: Prepared, keys: Sequence[str]) -> list[dict[str, Any]]:
    # Raw pixels of no fixed size are stored beside their shape.
    suffix = "/value" if prepared.config.raw and not prepared.config.fixed_size else ""
    examples = (Example.FromString(prepared.record(row.index)) for row in prepared.rows(ALL_FOLDS))
    return [
        {key: example.features.feature[key + suffix].bytes_list.value[0] for key in keys}
        for example in examples
    ]


def _write(folder: Path, records: list[dict[str, Any]], pictures: Sequence[str]) -> None:
    """TFRecord shards, and a file for each picture, such as `7.image`."""
    folder.mkdir()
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
