"""The parser that `scd inspect` prints: plain TensorFlow, which runs as it stands.

Keys and paths reach the code only as ASCII literals, so nothing in them can become code.
"""

from __future__ import annotations

import glob
import itertools
from collections.abc import Iterator, Sequence
from os.path import commonprefix

from sartorius_cassava_datasets.io.paths import is_local
from sartorius_cassava_datasets.tfrecord_tools.fields import ARRAY_ENCODINGS, STORED_DTYPES, Field
from sartorius_cassava_datasets.tfrecord_tools.inspection import Inspection
from sartorius_cassava_datasets.tfrecord_tools.record_files import RecordFile

_FILLERS = {"bytes": 'b""', "int64": "-1", "float": 'float("nan")'}
_FILES_LISTED = 3
_PALETTE_DECODER = """import io
import numpy as np
from PIL import Image

def palette_indexes(png):  # TensorFlow's decoder gives only colours.
    image = Image.open(io.BytesIO(png))
    return np.atleast_3d(image if image.mode == "P" else image.convert("L"))
"""


def parser_source(inspection: Inspection) -> str | None:
    """Code that defines `parse` and `dataset`; None if there is nothing to parse."""
    fields = [loose for field in inspection.fields if (loose := field.loosened())]
    sources = list(_sources(inspection.survey.files))
    if not fields:
        return None
    lines = ["import glob"] if any("glob.glob(" in source for source in sources) else []
    lines.append("import tensorflow as tf")
    lines.append(_PALETTE_DECODER if any(field.palette_indexes for field in fields) else "")
    lines.append("FEATURES = {")
    for field in inspection.fields:
        loose = field.loosened()
        if loose is None:
            lines.append(
                f"    # {_literal(field.key)} is left out: its type changes between records."
            )
        else:
            lines.append(f"    {_literal(field.key)}: {_specification(loose)},")
    lines += ["}", "", "def parse(record):"]
    lines.append("    example = tf.io.parse_single_example(record, FEATURES)")
    # Size keys are read before anything is done to them.
    for field in sorted(fields, key=lambda field: not field.size_keys):
        lines += [f"    {line}" for line in _decoding(field)]
    lines += ["    return example", ""]
    lines.append(f"records = {sources[0] if sources else 'tf.data.TFRecordDataset([])'}")
    lines += [f"records = records.concatenate({source})" for source in sources[1:]]
    if any(file.examples and file.unreadable for file in inspection.survey.files):
        lines.append(
            "# TensorFlow cannot read past a bad record, so take() stops before the first."
        )
    lines.append("dataset = records.map(parse, num_parallel_calls=tf.data.AUTOTUNE)")
    return "\n".join(lines) + "\n"


def _literal(text: str) -> str:
    literal = ascii(text)
    return f'"{literal[1:-1]}"' if literal[0] == "'" and '"' not in text else literal


def _specification(field: Field) -> str:
    dtype = f"tf.{STORED_DTYPES[field.storage]}"
    if field.count is None:
        return f"tf.io.FixedLenSequenceFeature([], {dtype}, allow_missing=True)"
    default = f", default_value={_FILLERS[field.storage]}" if field.sometimes_absent else ""
    return f"tf.io.FixedLenFeature([{'' if field.count == 1 else field.count}], {dtype}{default})"


def _decoding(field: Field) -> Iterator[str]:
    value = f"example[{_literal(field.key)}]"
    if field.disagreement:
        yield f"# {_literal(field.key)} differs between records, so less is assumed of it here."
    elif field.choices:
        yield f"# {_literal(field.key)} is left flat: its shape is not known. Give it with --shape."
    elif field.guessed:
        yield f"# The dtype and shape of {_literal(field.key)} are a guess."
    code = value
    if field.encoding == "numbers":
        if field.shape != (() if field.count == 1 else (field.count,)):
            code = f"tf.reshape({code}, {field.dimensions()})"
        if field.dtype != STORED_DTYPES[field.storage]:
            code = f"tf.cast({code}, tf.{field.dtype})"
    elif field.encoding in ARRAY_ENCODINGS:
        code = _decoder(field, value)
        if field.optional:
            blank = f"tf.zeros({list(field.blank_shape)}, tf.{field.dtype})"
            code = f'tf.cond({value} == b"", lambda: {blank}, lambda: {code})'
    if code != value:
        yield f"{value} = {code}"
    settled = field.encoding == "raw" and not (field.size_keys or field.optional)
    if field.encoding in ARRAY_ENCODINGS and field.decoded_shape is not None and not settled:
        yield f"{value} = tf.ensure_shape({value}, {list(field.decoded_shape)})"


def _decoder(field: Field, value: str) -> str:
    if field.encoding == "tensor":
        return f"tf.io.parse_tensor({value}, tf.{field.dtype})"
    if field.encoding == "raw":
        sizes = [f"example[{_literal(key)}]" for key in field.size_keys]
        if len(sizes) == 1 and field.stated_rank > 1:
            sizes = [f"{sizes[0]}[{axis}]" for axis in range(field.stated_rank)]
        if field.deflated:
            value = f'tf.io.decode_compressed({value}, "ZLIB")'
        shape = ", ".join(map(str, field.dimensions(sizes)))
        return f"tf.reshape(tf.io.decode_raw({value}, tf.{field.dtype}), [{shape}])"
    if field.palette_indexes:
        return f"tf.numpy_function(palette_indexes, [{value}], tf.uint8)"
    arguments = f"{value}, channels={(field.shape or ())[-1]}"
    if field.encoding == "JPEG":
        return f'tf.io.decode_jpeg({arguments}, dct_method="INTEGER_ACCURATE")'
    if field.encoding == "PNG":
        if field.dtype == "uint16":
            arguments += ", dtype=tf.uint16"
        return f"tf.io.decode_png({arguments})"
    return f"tf.io.decode_image({arguments}, expand_animations=False)"


def _sources(files: Sequence[RecordFile]) -> Iterator[str]:
    """One dataset for each run of files that are read alike, and one for each damaged file."""
    usable = [file for file in files if file.intact_start != 0]
    for (compression, damaged), run in itertools.groupby(
        usable, lambda file: (file.compression, file.intact_start and file.path)
    ):
        group = list(run)
        option = f', compression_type="{compression}"' if compression else ""
        source = f"tf.data.TFRecordDataset({_file_list([file.path for file in group])}{option})"
        if damaged:
            source += f".take({group[0].intact_start})"
        if damaged and compression:  # TensorFlow inflates ahead, and so meets the damage sooner.
            source += ".ignore_errors(log_warning=True)"
        yield source


def _file_list(paths: list[str]) -> str:
    """A pattern if one finds exactly these files, else the list of them."""
    if len(paths) > _FILES_LISTED and all(map(is_local, paths)):
        start = commonprefix(paths)  # noqa: RUF071 (a pattern may start anywhere)
        end = commonprefix([path[len(start) :][::-1] for path in paths])[::-1]  # noqa: RUF071
        pattern = f"{glob.escape(start)}*{glob.escape(end)}"
        if sorted(glob.glob(pattern)) == paths:
            return f"sorted(glob.glob({_literal(pattern)}))"
    literals = [_literal(path) for path in paths]
    if len(paths) == 1:
        return f"[{literals[0]}]"
    return "[\n" + "".join(f"    {literal},\n" for literal in literals) + "]"
