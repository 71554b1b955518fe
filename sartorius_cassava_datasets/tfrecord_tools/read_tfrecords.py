"""Anyone's TFRecords as a decoded `tf.data.Dataset`."""

from __future__ import annotations

import functools
import itertools
import os
import warnings
from collections.abc import Iterator, Mapping, Sequence

import tensorflow as tf

from sartorius_cassava_datasets.errors import DataWarning
from sartorius_cassava_datasets.io.buckets import require_tensorflow_reads
from sartorius_cassava_datasets.tfrecord_tools import field_decoding
from sartorius_cassava_datasets.tfrecord_tools.fields import (
    ARRAY_ENCODINGS,
    FILLERS,
    STORED_DTYPES,
    Field,
)
from sartorius_cassava_datasets.tfrecord_tools.file_finding import Paths
from sartorius_cassava_datasets.tfrecord_tools.hints import Overrides
from sartorius_cassava_datasets.tfrecord_tools.inspection import (
    Inspection,
    inspect_records,
    refusal,
)
from sartorius_cassava_datasets.wording import backticked

_WORTH_A_WARNING = (
    "missing",
    "empty-value",
    "one-row",
    "encoded-text",
    "count-in-name",
    "absent-shards",
)


def read_tfrecords(
    pattern: Paths,
    *,
    shapes: Mapping[str, Sequence[int | None]] | None = None,
    dtypes: Mapping[str, object] | None = None,
    drop: Sequence[str] = (),
    skip_bad: bool = False,
    inspect_limit: int | None = None,
) -> tf.data.Dataset:
    """Reads TFRecords of unknown schema as a dataset of dicts under the files' own keys.

    The files are read through once, now, so that a shape is static only where all records agree.
    Images, serialized tensors and raw buffers are decoded; text and numbers stay as stored.
    Each dtype or shape that had to be guessed gives a `DataWarning`.

    Args:
        pattern: A file, a folder, a glob pattern, or a list of them. GZIP and ZLIB are detected.
        shapes: Shapes by key, in place of guesses; None or -1 for a size that varies.
        dtypes: Dtypes by key, in place of guesses; "bytes" leaves a value undecoded.
        drop: Keys to leave out.
        skip_bad: Leave out damaged records and those unlike the rest, with a warning.
        inspect_limit: Decide the schema from this many records, and trust the others to agree.

    Raises:
        DataError: Records are damaged or disagree, and `skip_bad` is off.
        UsageError: A raw buffer could as well have one shape as another. Give it in `shapes`.
    """
    overrides = Overrides(shapes or {}, dtypes or {}, [drop] if isinstance(drop, str) else drop)
    paths = [pattern] if isinstance(pattern, str | os.PathLike) else list(pattern)
    for path in paths:
        require_tensorflow_reads(path)
    inspection = inspect_records(paths, limit=inspect_limit, overrides=overrides)
    inspection.require_examples()
    inspection.require_shapes(_how_to_choose)
    # An empty file and a tensor of another rank are suspicious, but can be read as they are.
    readable = {field.key for field in inspection.fields if field.disagreement == "rank"}
    faults = [f for f in inspection.faults if f.kind != "empty" and f.key not in readable]
    if faults and not skip_bad:
        raise refusal("Some records cannot be read. skip_bad=True leaves them out.", faults)
    for finding in inspection.findings:
        if finding.fault or finding.kind in _WORTH_A_WARNING:
            start = "Leaving out bad records. " if skip_bad and finding.fault else ""
            warnings.warn(f"{start}{finding}", DataWarning, stacklevel=2)
    for field in inspection.fields:
        if field.guessed:
            warnings.warn(
                f"{backticked(field.key)} is read as {field.dtype} {field.shape}: a guess, from "
                f"{field.basis}. To confirm or correct it, pass {_how_to_choose(field)}.",
                DataWarning,
                stacklevel=2,
            )

    if skip_bad and (inspection.faults or not inspection.survey.complete):
        fields, records = inspection.fields, _fitting_records(inspection)
    else:
        fields = [field.loosened() or field for field in inspection.fields]
        records = _all_records(inspection)
    parse = tf.autograph.experimental.do_not_convert(functools.partial(_parse, fields))
    return records.map(parse, num_parallel_calls=tf.data.AUTOTUNE)


def _how_to_choose(field: Field) -> str:
    form = field.choices[0] if field.choices else field
    return f"shapes={ {field.key: form.shape} }, dtypes={ {field.key: form.dtype} }"


def _all_records(inspection: Inspection) -> tf.data.Dataset:
    files = [file for file in inspection.survey.files if file.examples or not file.finished]
    parts = [
        tf.data.TFRecordDataset([file.path for file in run], compression_type=compression)
        for compression, run in itertools.groupby(files, lambda file: file.compression)
    ]
    records = functools.reduce(tf.data.Dataset.concatenate, parts)
    if not inspection.survey.complete:
        return records
    return records.apply(tf.data.experimental.assert_cardinality(inspection.survey.examples.count))


def _fitting_records(inspection: Inspection) -> tf.data.Dataset:
    """The records that fit the schema.

    TensorFlow's reader gives up on a file at its first damage, so ours feeds it.
    """

    def records() -> Iterator[bytes]:
        for file in inspection.survey.files:
            for item in field_decoding.decode_file(file.path, inspection.fields):
                if isinstance(item, field_decoding.Decoded):
                    yield item.example.serialized

    return tf.data.Dataset.from_generator(records, output_signature=tf.TensorSpec((), tf.string))


def _parse(fields: Sequence[Field], record: tf.Tensor) -> dict[str, tf.Tensor]:
    stored = tf.io.parse_single_example(record, {f.key: _specification(f) for f in fields})
    return {field.key: _decode(field, stored) for field in fields}


def _specification(field: Field) -> tf.io.FixedLenFeature | tf.io.FixedLenSequenceFeature:
    dtype = tf.as_dtype(STORED_DTYPES[field.storage])
    if field.count is None:
        return tf.io.FixedLenSequenceFeature([], dtype, allow_missing=True)
    default = FILLERS[field.storage] if field.sometimes_absent else None
    return tf.io.FixedLenFeature([] if field.count == 1 else [field.count], dtype, default)


def _decode(field: Field, stored: Mapping[str, tf.Tensor]) -> tf.Tensor:
    value, dtype = stored[field.key], tf.as_dtype(field.dtype)
    if field.encoding == "numbers":
        return tf.cast(tf.reshape(value, field.dimensions()), dtype)
    if field.encoding not in ARRAY_ENCODINGS:
        return value

    def array() -> tf.Tensor:
        if field.encoding == "tensor":
            return tf.io.parse_tensor(value, dtype)
        if field.palette_indexes:  # TensorFlow's decoder gives only colours.
            return tf.numpy_function(
                lambda png: field_decoding.decode_image(field, png), [value], dtype
            )
        if field.encoding == "JPEG":  # The quick transform is off by up to 255 on hard edges.
            return tf.io.decode_jpeg(value, field.blank_shape[-1], dct_method="INTEGER_ACCURATE")
        if field.encoding != "raw":
            return tf.io.decode_image(value, field.blank_shape[-1], dtype, expand_animations=False)
        sizes = [stored[key] for key in field.size_keys]
        if len(sizes) == 1 and field.stated_rank > 1:
            sizes = tf.unstack(sizes[0], field.stated_rank)
        data = tf.io.decode_compressed(value, "ZLIB") if field.deflated else value
        return tf.reshape(tf.io.decode_raw(data, dtype), field.dimensions(sizes))

    if field.optional:
        decoded = tf.cond(value == b"", lambda: tf.zeros(field.blank_shape, dtype), array)
    else:
        decoded = array()
    return decoded if field.shape is None else tf.ensure_shape(decoded, field.decoded_shape)
