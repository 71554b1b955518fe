"""Copies the stored images, byte for byte, into the containers that the other loaders read."""

from __future__ import annotations

import importlib.util
import io
import json
import tarfile
from pathlib import Path

import numpy as np

from benchmarks.bench import CASSAVA
from sartorius_cassava_datasets.formats import tfrecord
from sartorius_cassava_datasets.formats.examples import encode_example
from sartorius_cassava_datasets.store.prepared import open_prepared

_RECORD_SHARDS = 4
_TAR_SHARDS = 16

Sample = tuple[bytes, int]


def write(data_dir: str, configs: list[str], out: str) -> None:
    for config in configs:
        prepared = open_prepared(f"{CASSAVA}/{config}", data_dir)
        assert prepared.config is not None
        samples = []
        for row in prepared.examples:
            example = prepared.read(row.index, ("image", "label"), decode=False)
            image = example["image"].tobytes() if prepared.config.raw else example["image"]
            samples.append((image, int(example["label"])))
        (folder := Path(out, config)).mkdir()
        side, first = prepared.config.size, prepared.examples[0]
        _write_records(folder, samples, side or first.height, side or first.width)
        _write_files(folder, samples, prepared.config.raw)
        if config == "256px":
            _write_tars(folder, samples)
            _write_arrow(folder, samples)


def _write_records(folder: Path, samples: list[Sample], height: int, width: int) -> None:
    """In the layout of the `jpeg` recipe."""
    for shard in range(_RECORD_SHARDS):
        with (folder / f"train-{shard}.tfrec").open("wb") as file:
            for image, label in samples[shard::_RECORD_SHARDS]:
                record = encode_example(
                    {"image": image, "label": label, "height": height, "width": width, "depth": 3}
                )
                header, footer = tfrecord.frame(record)
                file.write(header + record + footer)


def _write_files(folder: Path, samples: list[Sample], raw: bool) -> None:
    (folder / "labels.json").write_text(json.dumps([label for _, label in samples]))
    if raw:
        np.save(folder / "pixels.npy", [np.frombuffer(image, np.uint8) for image, _ in samples])
        return
    for number, (image, _) in enumerate(samples):
        (folder / f"{number}.jpg").write_bytes(image)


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
