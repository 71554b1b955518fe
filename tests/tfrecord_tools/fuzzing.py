"""Seeded fuzzing of the record reader.

For a long run: `python -m tests.tfrecord_tools.fuzzing 20000`.

Two things are varied: the bytes of a file, and the content of records whose checksums hold.
"""

import contextlib
import gzip
import json
import random
import sys
import tempfile
import warnings
import zlib
from pathlib import Path

import numpy as np

import sartorius_cassava_datasets as scd
from sartorius_cassava_datasets.io.jpeg import encode_jpeg
from sartorius_cassava_datasets.io.png import encode_png
from sartorius_cassava_datasets.io.serialized_tensors import serialize_tensor
from sartorius_cassava_datasets.io.tf_example import encode_example
from sartorius_cassava_datasets.io.tfrecord import frame
from sartorius_cassava_datasets.tfrecord_tools import field_decoding
from sartorius_cassava_datasets.tfrecord_tools.hints import Overrides
from sartorius_cassava_datasets.tfrecord_tools.inspection import inspect_records
from sartorius_cassava_datasets.tfrecord_tools.inspection_report import summarise, text_report
from sartorius_cassava_datasets.tfrecord_tools.preview import draw_records
from sartorius_cassava_datasets.tfrecord_tools.record_files import Record, identify, scan

KEYS = ["image", "mask", "label", "height", "width", "depth", "image/shape", "image_name", "'\n"]


def framed(record):
    header, footer = frame(record)
    return header + record + footer


def mutated(rng, data):
    data = bytearray(data)
    for _ in range(rng.choice([1, 1, 2, 6])):
        at, size = rng.randrange(len(data) + 1), rng.choice([1, 1, 4, 13, 90])
        action = rng.choice(["flip", "flip", "zero", "noise", "cut", "insert", "truncate"])
        if action == "flip" and at < len(data):
            data[at] ^= 1 << rng.randrange(8)
        elif action == "truncate":
            del data[at:]
        else:
            new = {"zero": bytes(size), "cut": b""}.get(action, rng.randbytes(size))
            data[at : at + size * (action != "insert")] = new
    return bytes(data)


def fuzz_framing(seed, path):
    """No record is invented, and in an uncompressed file every untouched one is found."""
    rng = random.Random(seed)
    records = [encode_example({"n": n, "b": rng.randbytes(rng.randrange(200))}) for n in range(8)]
    compress = rng.choice([bytes, bytes, gzip.compress, zlib.compress])
    data = mutated(rng, compress(b"".join(map(framed, records))))
    path.write_bytes(data)
    with open(path, "rb") as file:
        items = list(scan(file, "" if compress is bytes else identify(file).compression))
    found = [item.data for item in items if isinstance(item, Record)]
    assert set(found) <= set(records)
    if compress is bytes:
        assert found == [record for record in records if framed(record) in data]
        assert (len(found) == len(items)) == (data == b"".join(map(framed, found)))
    report(path)
    return True


def random_value(rng, kind, shape):
    pixels = np.frombuffer(rng.randbytes(int(np.prod(shape))), np.uint8).reshape(shape)
    smooth = (np.indices(shape).sum(axis=0) * 3).astype(np.uint8)
    makers = [
        lambda: encode_jpeg(pixels),
        lambda: encode_png(pixels),
        lambda: serialize_tensor(pixels.astype(np.float32)),
        lambda: serialize_tensor(pixels[0]),
        lambda: pixels.tobytes(),
        lambda: smooth.tobytes(),
        lambda: smooth.astype(np.float32).tobytes(),
        lambda: (pixels // 250).tobytes(),
        lambda: shape[0],
        lambda: shape[1],
        lambda: list(shape),
        lambda: rng.choice([0, -1, 2**63 - 1, -(2**63)]),
        lambda: rng.choice([0.5, float("nan"), float("inf")]),
        lambda: rng.choice(["", "cmd", "葉\x1b"]),
        lambda: [rng.randbytes(3) for _ in range(rng.randrange(3))],
        lambda: np.arange(rng.randrange(3)),
    ]
    return makers[kind % len(makers)]()


def random_records(rng, *, ruin):
    """Records that mostly share a schema. With `ruin`, some values and messages are mangled."""
    usual = {"height": 8, "width": 9, "image/shape": 10}
    schema = {
        key: usual[key] if key in usual and rng.random() < 0.8 else rng.randrange(16)
        for key in rng.sample(KEYS, rng.randint(1, 6))
    }
    shapes = [(rng.randint(1, 20), rng.randint(1, 20), rng.choice([1, 3])) for _ in range(2)]
    oddness = rng.choice([0, 0, 0.1, 0.3])
    for _ in range(rng.randint(1, 6)):
        shape, values = shapes[rng.random() < 2 * oddness], {}
        for key, kind in schema.items():
            if rng.random() >= oddness / 2:
                value = random_value(
                    rng, rng.randrange(16) if rng.random() < oddness else kind, shape
                )
                mangle = ruin and isinstance(value, bytes) and rng.random() < 0.3
                values[key] = mutated(rng, value) if mangle else value
        record = encode_example(values)
        yield mutated(rng, record) if ruin and rng.random() < 0.2 else record


def random_overrides(rng, path):
    key = rng.choice(sorted(inspect_records(path).survey.keys) or KEYS)
    shape = [rng.choice([-1, 1, 2, 3]) for _ in range(rng.randrange(4))]
    dtype = rng.choice(["uint8", "float32", "bytes", "bool"])
    choices = [{"shapes": {key: shape}}, {"dtypes": {key: dtype}}, {"drop": [key]}]
    return rng.choice([{}, {}, {}, *choices])


def report(path, **overrides):
    """Makes every form of the report; none may fail, or let a control character through."""
    inspection = inspect_records(path, overrides=Overrides(**overrides))
    summary = summarise(inspection)
    json.dumps(summary, allow_nan=False)
    assert text_report(inspection).replace("\n", "").isprintable()
    compile(summary["parser"] or "", "parser", "exec")
    return inspection


def fuzz_content(seed, path):
    """Whatever the records hold, there is a report, and it is clean only if they all decode."""
    rng = random.Random(seed)
    path.write_bytes(b"".join(map(framed, random_records(rng, ruin=True))))
    try:
        inspection = report(path, **random_overrides(rng, path))
    except scd.UsageError:
        return False
    items = list(field_decoding.decode_file(str(path), inspection.fields))
    assert inspection.faults or all(isinstance(item, field_decoding.Decoded) for item in items)
    if seed % 8 == 0:
        with contextlib.suppress(scd.UsageError, scd.DataError):
            draw_records(inspection, 1)
    return True


def fuzz_readers(seed, path):
    """The printed parser reads every example, and the other readers agree on the intact ones."""
    import tensorflow_datasets as tfds

    from sartorius_cassava_datasets.tfrecord_tools.import_records import import_records
    from tests.tfrecord_tools.helpers import assert_same, run_parser

    rng = random.Random(seed)
    path.write_bytes(b"".join(map(framed, random_records(rng, ruin=False))))
    overrides = random_overrides(rng, path)
    with (
        contextlib.suppress(scd.UsageError, scd.DataError),
        warnings.catch_warnings(action="ignore"),
    ):
        inspection = report(path, **overrides)
        inspection.require_examples()
        source = summarise(inspection)["parser"]
        rows = list(run_parser(source).as_numpy_iterator()) if source else None
        assert rows is None or len(rows) == inspection.survey.examples.count
        dataset = scd.read_tfrecords(path, skip_bad=True, **overrides)
        assert_same(dataset, rows if not inspection.faults else list(dataset.as_numpy_iterator()))
        options = {"data_dir": path.parent / "data", "overrides": Overrides(**overrides)}
        import_records(path, "fuzzed", skip_bad=True, overwrite=True, **options)
        config = tfds.ReadConfig(interleave_cycle_length=1)
        loaded = tfds.load(
            "fuzzed", split="train", data_dir=options["data_dir"], read_config=config
        )
        for row, wanted in zip(loaded, dataset, strict=True):
            for field in inspection.fields:
                assert row[field.key].shape == wanted[field.key].shape
                if not (field.optional and "JPEG" in field.encoding):  # Another decoder's rounding.
                    np.testing.assert_array_equal(row[field.key], wanted[field.key])
        return True
    return False


def run(fuzzer, seeds, folder):
    """Returns how many cases got to the end, and were not refused with a message on the way."""
    finished = 0
    for seed in seeds:
        try:
            finished += fuzzer(seed, Path(folder) / "fuzzed.tfrec")
        except Exception as error:
            error.add_note(f"{fuzzer.__name__}, seed {seed}")
            raise
    return finished


if __name__ == "__main__":
    count = int(sys.argv[1])
    with tempfile.TemporaryDirectory() as scratch:
        for one, share in [(fuzz_framing, 1), (fuzz_content, 1), (fuzz_readers, 50)]:
            ended = run(one, range(count // share), scratch)
            print(f"{one.__name__}: {count // share} cases passed, {ended} without a refusal")
