"""Someone's TFRecords as a versioned dataset with typed features, which `tfds.load` opens."""

from __future__ import annotations

import dataclasses
import os
import re
import zlib
from collections.abc import Callable, Iterator, Sequence

import numpy as np
import tensorflow_datasets as tfds

from sartorius_cassava_datasets.builder.finishing import publish_records
from sartorius_cassava_datasets.errors import DataError, Fault, FaultEntry, UsageError
from sartorius_cassava_datasets.io.paths import PathLike
from sartorius_cassava_datasets.io.png import encode_png
from sartorius_cassava_datasets.io.tf_example import encode_example
from sartorius_cassava_datasets.store.dataset_folders import (
    TRIALS,
    DatasetName,
    data_root,
    dataset_folder,
)
from sartorius_cassava_datasets.store.manifest import MANIFEST
from sartorius_cassava_datasets.store.prepared import Prepared
from sartorius_cassava_datasets.tfrecord_tools import field_decoding, fields
from sartorius_cassava_datasets.tfrecord_tools.fields import IMAGE_ENCODINGS, Field, find_roles
from sartorius_cassava_datasets.tfrecord_tools.file_finding import Paths, find_files
from sartorius_cassava_datasets.tfrecord_tools.hints import Overrides
from sartorius_cassava_datasets.tfrecord_tools.import_splits import assign_splits
from sartorius_cassava_datasets.tfrecord_tools.inspection import (
    Inspection,
    inspect_records,
    refusal,
)
from sartorius_cassava_datasets.tfrecord_tools.inspection_report import how_to_choose
from sartorius_cassava_datasets.tfrecord_tools.key_survey import KeySurvey, RecordSurvey
from sartorius_cassava_datasets.tfrecord_tools.record_files import Unreadable
from sartorius_cassava_datasets.wording import backticked, counted

_MOST_CLASSES = 100_000
# TFDS has no features of these types.
_WIDER = {"uint32": "int64", "bfloat16": "float32"}


_NAME = re.compile(r"[a-z][a-z0-9]*(_[a-z0-9]+)*")
_VERSION = re.compile(r"(0|[1-9][0-9]*)(\.(0|[1-9][0-9]*)){2}")


@dataclasses.dataclass(frozen=True)
class Imported:
    """An imported dataset, and the inspection that decided its features."""

    prepared: Prepared
    inspection: Inspection


def import_records(
    paths: Paths,
    name: str,
    *,
    data_dir: PathLike | None = None,
    split: str | Sequence[str] | None = None,
    overrides: Overrides | None = None,
    skip_bad: bool = False,
    overwrite: bool = False,
    on_record: Callable[[int], object] = lambda size: None,
) -> Imported:
    """Imports the files as `NAME[/CONFIG][:VERSION]`, reading them twice.

    `split` is what `--split` takes. Without it, the splits are taken from the files' names.
    """
    target = _target(name, data_dir, overwrite)
    paths = [paths] if isinstance(paths, str | os.PathLike) else list(paths)
    files = find_files(paths).records
    split_options = [split] if isinstance(split, str) else list(split or ())
    splits = assign_splits(files, split_options)
    inspection = inspect_records(paths, overrides=overrides, on_record=on_record)
    inspection.require_examples()
    if inspection.faults and not skip_bad:
        headline = "Nothing was imported, as some records are bad. --skip-bad leaves them out."
        raise refusal(headline, inspection.faults)
    inspection.require_shapes(how_to_choose)
    keys = typed_keys(inspection.fields, inspection.survey)
    skipped = [
        Fault(os.path.basename(fault.file), fault.problem, fault.remedy).to_entry()
        for fault in inspection.faults
        if fault.file and fault.kind in ("too-few", "absent-shards")
    ]

    def records(split_files: Sequence[str]) -> Iterator[bytes]:
        for item in (item for path in split_files for item in _converted(path, keys, on_record)):
            if isinstance(item, bytes):
                yield item
            elif skip_bad:
                skipped.append(_skip_entry(item))
            else:
                raise DataError(f"{item.place}: {item.problem}. --skip-bad leaves it out.")

    prepared = publish_records(
        name=target.name,
        config=target.config_name,
        version=target.version or "",
        data_dir=data_dir,
        features=tfds.features.FeaturesDict({key.field.key: key.feature for key in keys}),
        splits={split_name: records(split_files) for split_name, split_files in splits.items()},
        description=f"Imported from {counted(len(files), 'TFRecord file')} by `scd import`.",
        supervised_keys=_supervised_keys(inspection),
        settings={
            "imported_from": {key: [os.path.basename(f) for f in fs] for key, fs in splits.items()},
            "guessed": [field.key for field in inspection.fields if field.guessed],
            "skip_bad": skip_bad,
        },
        skipped=skipped,
        overwrite=overwrite,
    )
    return Imported(prepared, inspection)


def _target(name: str, data_dir: PathLike | None, overwrite: bool) -> DatasetName:
    """Checks the name and its place before any record is read."""
    target = DatasetName.parse(name)
    version = target.version or "1.0.0"
    if not _NAME.fullmatch(target.name) or not _VERSION.fullmatch(version):
        raise UsageError(f"{name!r} is not like my_data or my_data:1.0.0, in lower case.")
    if target.name in (*tfds.list_builders(with_community_datasets=False), "downloads", TRIALS):
        raise UsageError(
            f"The name {target.name!r} is taken: tfds.load would give other data under it. "
            f"Choose another, such as my_{target.name}."
        )
    place = target.name, target.config_name, version
    folder = dataset_folder(data_root(data_dir, *place), *place)
    if folder.exists() and not (folder / MANIFEST).exists():
        raise UsageError(f"{folder} exists, and was not made by scd. Choose another name.")
    if folder.exists() and not overwrite:
        raise UsageError(
            f"{folder} exists. Give a new version, as in --name {target.name}:2.0.0, or pass "
            "--overwrite to replace it."
        )
    return dataclasses.replace(target, version=version)


def _converted(
    path: str, keys: Sequence[TypedKey], on_record: Callable[[int], object]
) -> Iterator[bytes | Unreadable]:
    for item in field_decoding.decode_file(path, [key.field for key in keys]):
        if isinstance(item, Unreadable):
            yield item
            continue
        on_record(len(item.example.serialized))
        entries: dict[str, object] = {}
        for key in keys:
            try:
                entries |= key.entries(item.values[key.field.key])
            except ValueError as error:
                problem = f"in {backticked(key.field.key)}, {error}"
                yield Unreadable(item.example.place, "misfit", problem, "Write the record again.")
                break
        else:
            yield encode_example(entries)


def _skip_entry(item: Unreadable) -> FaultEntry:
    """A fault as the manifest lists it. Only the file's name is kept: a manifest is shared."""
    where = "" if item.whole_file else f"record {item.place.record} (byte {item.place.offset}): "
    fault = Fault(os.path.basename(item.place.file), where + item.problem, item.remedy)
    return fault.to_entry()


def _supervised_keys(inspection: Inspection) -> tuple[str, str] | None:
    roles = find_roles(inspection.fields)
    targets = [*roles.masks, *roles.labels]
    return (roles.image.key, targets[0].key) if roles.image and targets else None


class TypedKey:
    """One key as a built-in TFDS feature."""

    def __init__(self, field: Field, key: KeySurvey) -> None:
        self.field = field
        self._shape = field.decoded_shape or ()
        self._dtype = _WIDER.get(field.dtype, field.dtype)
        self._packed = field.storage == "bytes" and field.dtype != "string"
        self._deflated = self._packed and _compresses(key)
        self.states_shape = self._shape.count(None) > 1
        self.feature = self._feature(key)

    def _feature(self, key: KeySurvey) -> tfds.features.FeatureConnector:
        field, shape, features = self.field, self._shape, tfds.features
        doc = _doc(field)
        wide_colour = field.dtype == "uint16" and shape[2:] > (1,)
        if (
            field.dtype.startswith("complex")
            or (field.dtype == "string" and self.states_shape)
            or (field.encoding == "PNG" and field.optional and wide_colour)
        ):
            raise UsageError(
                f"{backticked(field.key)} is {field.dtype} {shape}, which no TFDS feature holds. "
                "Keep it as it is with --dtype KEY=bytes, or leave it out with --drop KEY."
            )
        if field.encoding in IMAGE_ENCODINGS and not field.optional:
            encoding = {"JPEG": "jpeg", "PNG": "png"}.get(field.encoding)
            dtype = np.dtype(field.dtype).type
            return features.Image(shape=shape, dtype=dtype, encoding_format=encoding, doc=doc)
        if field.encoding == "text" and shape == ():
            return features.Text(doc=doc)
        if field.dtype == "string":
            return features.Tensor(shape=shape, dtype=np.str_, doc=doc)
        is_label = field.dtype == "int64" and shape == () and fields.named_like_label(field.key)
        # To a ClassLabel -1 is no label, which is not what it means beside +1 alone.
        is_label = is_label and set(key.values.seen) != {-1, 1}
        if is_label and not self._packed and key.low >= -1 and 0 <= key.high < _MOST_CLASSES:
            return features.ClassLabel(num_classes=int(key.high) + 1, doc=doc)
        dtype = np.dtype(self._dtype).type
        if self._deflated:
            encoding = "zlib"
        elif self._packed:
            encoding = "bytes"
        else:
            encoding = "none"
        return features.Tensor(shape=shape, dtype=dtype, encoding=encoding, doc=doc)

    def entries(self, value: np.ndarray | bytes) -> dict[str, object]:
        """What to store for one decoded value. Raises ValueError for an image that is damaged."""
        key = self.field.key
        if isinstance(value, bytes):
            pixels = field_decoding.decode_image(self.field, value)
            if not self.field.optional:
                return {key: encode_png(pixels) if self.field.palette_indexes else value}
            value = pixels
        if self._dtype == "string":
            return {key: value.ravel().tolist()}
        if not self._packed:
            return {key: value}
        data = np.ascontiguousarray(value, self._dtype).ravel().view(np.uint8)
        stored = zlib.compress(data.data, 1) if self._deflated else data.tobytes()
        if self.states_shape:
            return {f"{key}/shape": np.array(value.shape), f"{key}/value": stored}
        return {key: stored}


def typed_keys(schema: Sequence[Field], survey: RecordSurvey) -> list[TypedKey]:
    """Each field as a TFDS feature.

    Raises UsageError for a key that TFDS would confuse with the way it stores another.
    """
    typed = [TypedKey(field, survey.keys[field.key]) for field in schema]
    names = {field.key for field in schema}
    for one in typed:
        key = one.field.key
        taken = {f"{key}/shape", f"{key}/value"} & names
        if taken and one.states_shape and not isinstance(one.feature, tfds.features.Image):
            raise UsageError(
                f"TFDS stores {backticked(key)}, whose shape varies, under "
                f"{backticked(min(taken))},"
                " which the records use already. Leave that one out with --drop."
            )
    return typed


def _compresses(key: KeySurvey) -> bool:
    """Whether a key's values are worth deflating.

    Masks and float pixels shrink several times over; uint8 photographs hardly do.
    """
    samples = [sample for _, sample in key.samples]
    packed = sum(len(zlib.compress(sample, 1)) for sample in samples)
    return 3 * packed <= sum(map(len, samples))


def _doc(field: Field) -> str:
    names = {"tensor": "a serialized tensor", "raw": "a raw buffer", "numbers": field.storage}
    doc = f"Was {names.get(field.encoding, field.encoding)}."
    if field.guessed:
        doc += f" Its dtype and shape were guessed from {field.basis}."
    if field.optional or field.sometimes_absent:
        doc += f" Where the record had none: {field.filler}."
    return doc
