"""The five record layouts that notebooks expect: what each needs, holds and calls its files."""

from __future__ import annotations

import dataclasses
import re
from collections.abc import Callable, Collection
from typing import Literal, NamedTuple

import numpy as np

from sartorius_cassava_datasets.exports.exported_pixels import ExportedPixels, Treatment
from sartorius_cassava_datasets.geometry.placement import Resolution
from sartorius_cassava_datasets.io.jpeg import SIGNATURE, encode_jpeg
from sartorius_cassava_datasets.io.no_data import missing_pixels
from sartorius_cassava_datasets.io.serialized_tensors import serialize_tensor
from sartorius_cassava_datasets.store.configs import Config
from sartorius_cassava_datasets.store.manifest import ExampleRow
from sartorius_cassava_datasets.store.prepared import Prepared
from sartorius_cassava_datasets.tasks.instances.instance_runs import instance_masks
from sartorius_cassava_datasets.tasks.protocols.exporting import ExportedAsObjects
from sartorius_cassava_datasets.tasks.task import Example

SIZE_ANY = -1


class RecordSource(NamedTuple):
    """One example of a prepared dataset, on its way into a record."""

    prepared: Prepared
    row: ExampleRow
    float_max: float
    """What white becomes in a float image."""
    pixels: ExportedPixels

    def picture(self) -> np.ndarray:
        """Its image in 8 bits."""
        return self.pixels.converter(self.row.index)(self.read("image")["image"])

    def read(self, *keys: str, decode: bool = True) -> Example:
        return self.prepared.read(self.row.index, keys, decode=decode)

    def holder_of(self, feature: str) -> ExportedAsObjects | None:
        """The task that owns a feature, and so knows its void pixels."""
        tasks = ExportedAsObjects.among(self.prepared.schema.tasks if self.prepared.schema else ())
        return next((task for task in tasks if feature in task.owned), None)


@dataclasses.dataclass(frozen=True)
class RecordLayout:
    """One layout of records: the data that it suits, its records' values and its files' names."""

    name: str
    needs: frozenset[str]
    """The features that a dataset must have."""
    size: int | None
    """The side of the images; None for their original size, SIZE_ANY for any square."""
    values: Callable[[RecordSource], dict[str, object]]
    file_name: str
    """Its fields are `dataset`, `split`, `number`, `files` and `count`."""
    files: Literal["one a fold", "four", "one"] = "one a fold"
    """How a split is cut: "one a fold", "four" of equal size, or "one"."""
    whole_name: str = ""
    """The name of the one file of a config without a fold, where the layout has one."""
    compressed: bool = False
    needs_jpeg_bytes: bool = False
    floats: bool = False
    array_bytes: Callable[[RecordSource], int] = lambda source: 0
    """The size of a record's arrays, where they can outgrow the stored example."""

    def nearest_config(self, config: Config, resolutions: Collection[str]) -> Config:
        """The config most like this one that suits the layout; the same one if it does."""
        size = self.size
        if size == SIZE_ANY:
            squares = (Config.parse(name).size for name in resolutions)
            size = config.size or next(filter(None, squares), 512)
        raw = config.raw and size == config.size and not self.needs_jpeg_bytes
        return Config(Resolution((size, size) if size else None), raw, config.fold)

    def name_pattern(self, dataset: str, splits: Collection[str]) -> re.Pattern[str]:
        """Matches the names that this layout gives to these splits, whatever their sizes."""
        fields = {"dataset": re.escape(dataset), "split": f"({'|'.join(splits)})"}
        parts = re.split(r"\{(\w+)[^}]*\}", self.file_name)
        # The text between fields is at the even places, and the fields' names at the odd ones.
        pieces = (
            fields.get(part, "[0-9]+") if place % 2 else re.escape(part)
            for place, part in enumerate(parts)
        )
        pattern = "".join(pieces)
        if "train" in splits:
            pattern += f"|{re.escape(self.whole_name.format(dataset=dataset))}"
        return re.compile(pattern)


def _labelled(key: str, example: Example) -> dict[str, int]:
    """The label under this key. Kaggle's test records have none, and their readers expect none."""
    return {key: int(example["label"])} if example["label"] >= 0 else {}


def _jpeg_bytes(source: RecordSource, stored: bytes | np.ndarray) -> bytes:
    is_jpeg = isinstance(stored, bytes) and stored.startswith(SIGNATURE)
    if is_jpeg and source.pixels.treatment == Treatment.KEPT:
        return bytes(stored)
    return encode_jpeg(source.picture())


def _rgb(image: np.ndarray) -> np.ndarray:
    """An image with three channels: a grey one has its one channel three times."""
    return np.broadcast_to(image, (*image.shape[:2], 3))


def _floats(source: RecordSource) -> np.ndarray:
    """A picture in RGB from 0 to `float_max`, and any other image with its own values."""
    pixels = source.pixels
    if pixels.treatment == Treatment.CHOSEN:
        image, (black, white) = source.picture(), (0, 255)
    else:
        image = source.read("image")["image"]
        if not pixels.is_picture:
            return image.astype(np.float32, order="C")
        black, white = pixels.picture_range(source.row.index)
        if pixels.treatment == Treatment.SCALED:
            image = np.where(missing_pixels(image, pixels.display.no_data), black, image)
    floats = _rgb(image - black).astype(np.float32, order="C")
    # Rounding could take white past the top of the range.
    return np.minimum(floats / np.float32((white - black) / source.float_max), source.float_max)


def _class_name(source: RecordSource, key: str, number: int) -> str:
    return source.prepared.features[key].names[number] if number >= 0 else ""


def _kaggle(source: RecordSource) -> dict[str, object]:
    example = source.read("image", "label", "image_id", decode=False)
    image = _jpeg_bytes(source, example["image"])
    return {"image": image, "image_name": example["image_id"], **_labelled("target", example)}


def _raw(source: RecordSource) -> dict[str, object]:
    example = source.read("label", "image_id")
    image = _rgb(source.picture()).tobytes()
    return {"image": image, "image_name": example["image_id"], **_labelled("target", example)}


def _jpeg(source: RecordSource) -> dict[str, object]:
    example = source.read("image", "label", decode=False)
    size = {"height": source.row.height, "width": source.row.width}
    depth = source.pixels.channels
    image = _jpeg_bytes(source, example["image"])
    return {"image": image, **size, "depth": depth, **_labelled("label", example)}


def _dense(source: RecordSource) -> dict[str, object]:
    example = source.read("instances", "original_size")
    image = _floats(source)
    masks = instance_masks(example)
    task = source.holder_of("instances")
    if task and task.has_void:
        masks = masks[..., ~task.crowd_flags(example)]
    # Nothing else would tell a reader the number of channels.
    shape = {} if source.pixels.is_picture else {"image/shape": np.array(image.shape)}
    return {"image": image.tobytes(), "label": masks.tobytes(), **shape}


def _dense_bytes(source: RecordSource) -> int:
    cells = len(source.read("instances")["instances"]["area"])
    channels = 3 if source.pixels.is_picture else source.pixels.channels
    return source.row.height * source.row.width * (channels * np.float32().nbytes + cells)


def _tensor(source: RecordSource) -> dict[str, object]:
    example = source.read("organ", "sex", "age")
    task = source.holder_of("mask")
    mask = task.dense_mask(source.read) if task else source.read("mask")["mask"]
    return {
        "image": serialize_tensor(_floats(source)),
        "mask": serialize_tensor(mask.astype(np.float32)),
        "organ": _class_name(source, "organ", example["organ"]),
        "sex": _class_name(source, "sex", example["sex"]).capitalize(),  # As Kaggle's table has it.
        "age": float(example["age"]),
    }


_LABEL = frozenset({"label"})
LAYOUTS = {
    layout.name: layout
    for layout in (
        RecordLayout("kaggle", _LABEL, 512, _kaggle, "ld_{split}{number:02}-{count}.tfrec"),
        RecordLayout("raw", _LABEL, SIZE_ANY, _raw, "{split}{number:02}-{count}.tfrec"),
        RecordLayout(
            "jpeg",
            _LABEL,
            None,
            _jpeg,
            "{split}-{number:05}-of-{files:05}.tfrec",
            files="four",
            needs_jpeg_bytes=True,
        ),
        RecordLayout(
            "dense",
            frozenset({"instances"}),
            None,
            _dense,
            "{dataset}_{split}.tfrec",
            files="one",
            whole_name="{dataset}.tfrec",
            compressed=True,
            array_bytes=_dense_bytes,
            floats=True,
        ),
        RecordLayout(
            "tensor",
            frozenset({"mask", "organ", "sex", "age"}),
            640,
            _tensor,
            "{split}{number:02}-{count}.tfrecords",
            floats=True,
        ),
    )
}
