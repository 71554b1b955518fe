"""The five layouts in plain TensorFlow, as notebooks write and read them.

Nothing here imports the package, so that the two cannot share a mistake.
"""

import re
from pathlib import Path

import numpy as np
import tensorflow as tf


def photo(seed, height, width, channels=3):
    """Soft blobs with a little grain: neighbouring pixels are alike, as in any photograph."""
    rng = np.random.default_rng(seed)
    down, across = np.ogrid[:height, :width]
    pixels = rng.normal(128, 2, (height, width, channels))
    for _ in range(4):
        rows, columns, phase = rng.uniform(0.05, 0.3, 3)
        wave = np.sin(down * rows + 20 * phase) * np.cos(across * columns)
        pixels += wave[..., None] * rng.uniform(10, 30, channels)
    return np.clip(pixels + rng.uniform(-30, 30, channels), 0, 255).astype(np.uint8)


def feature(value):
    values = value if isinstance(value, list) else [value]
    if values and isinstance(values[0], bytes):
        return tf.train.Feature(bytes_list=tf.train.BytesList(value=values))
    if values and isinstance(values[0], float):
        return tf.train.Feature(float_list=tf.train.FloatList(value=values))
    return tf.train.Feature(int64_list=tf.train.Int64List(value=values))


def example(values):
    features = tf.train.Features(feature={key: feature(value) for key, value in values.items()})
    return tf.train.Example(features=features).SerializeToString()


def write(path, records, compression=""):
    """Writes dicts as examples, and bytes as they are."""
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    with tf.io.TFRecordWriter(str(path), compression) as writer:
        for record in records:
            writer.write(record if isinstance(record, bytes) else example(record))
    return path


def jpeg(pixels):
    return tf.io.encode_jpeg(pixels).numpy()


def png(pixels):
    return tf.io.encode_png(pixels).numpy()


def tensor(array):
    return tf.io.serialize_tensor(array).numpy()


# Each writer returns what a reader should get, in the order of the files' names.


def write_kaggle(folder):
    expected = []
    for shard in range(2):
        rows = [
            {"image": jpeg(photo(n, 512, 512)), "target": n % 3, "image_name": b"%d.jpg" % n}
            for n in (2 * shard, 2 * shard + 1)
        ]
        write(folder / f"ld_train{shard:02}-2.tfrec", rows)
        expected += [
            {**row, "image": tf.io.decode_jpeg(row["image"], dct_method="INTEGER_ACCURATE").numpy()}
            for row in rows
        ]
    return expected


def write_raw(folder):
    expected = []
    for fold in range(5):
        row = {"image": photo(fold, 192, 192), "target": fold, "image_name": b"%d.jpg" % fold}
        write(folder / f"train{fold:02}-1.tfrec", [{**row, "image": row["image"].tobytes()}])
        expected.append(row)
    return expected


def write_jpeg(folder):
    expected = []
    for number, name in enumerate(f"{s}-{n}" for s in ("train", "valid") for n in range(4)):
        size = {"height": 60, "width": 80, "depth": 3}
        row = {"image": jpeg(photo(number, 60, 80)), "label": number % 5, **size}
        write(folder / name, [row])
        expected.append(
            {**row, "image": tf.io.decode_jpeg(row["image"], dct_method="INTEGER_ACCURATE").numpy()}
        )
    return expected


def write_dense(folder):
    expected = []
    for cells in (2, 3):
        image = np.repeat(photo(cells, 520, 704, 1), 3, axis=2).astype(np.float32)
        label = np.zeros((520, 704, cells), np.uint8)
        for cell in range(cells):
            label[100 * cell : 100 * cell + 160, 50 : 90 + 200 * cell, cell] = 1
        expected.append({"image": image, "label": label})
    rows = [{key: array.tobytes() for key, array in row.items()} for row in expected]
    options = tf.io.TFRecordOptions("GZIP", compression_level=1)
    write(folder / "sartorius.tfrec", rows, options)
    return expected


def write_tensor(folder):
    expected = []
    for number, (organ, sex) in enumerate([(b"lung", b"Male"), (b"kidney", b"Female")]):
        image = photo(number, 640, 640).astype(np.float32) / 255
        mask = (image[..., :1] > 0.6).astype(np.float32)
        row = {"image": image, "mask": mask, "organ": organ, "sex": sex, "age": 41.5 + number}
        stored = {**row, "image": tensor(image), "mask": tensor(mask)}
        write(folder / f"part{number}.tfrecords", [stored])
        expected.append(row)
    return expected


WRITERS = {
    "kaggle": write_kaggle,
    "raw": write_raw,
    "jpeg": write_jpeg,
    "dense": write_dense,
    "tensor": write_tensor,
}

_BYTES = tf.io.FixedLenFeature([], tf.string)
_INT = tf.io.FixedLenFeature([], tf.int64)


def _parsed(files, features, compression=""):
    for record in tf.data.TFRecordDataset(sorted(map(str, files)), compression):
        assert set(tf.train.Example.FromString(record.numpy()).features.feature) == set(features)
        yield tf.io.parse_single_example(record, features)


def count_from_names(files):
    return sum(int(re.search(r"-([0-9]*)\.", Path(file).name)[1]) for file in files)


def read_kaggle(files, labelled=True):
    features = {"image": _BYTES, "image_name": _BYTES} | ({"target": _INT} if labelled else {})
    for row in _parsed(files, features):
        assert tf.io.is_jpeg(row["image"])
        image = tf.io.decode_jpeg(row["image"], 3, dct_method="INTEGER_ACCURATE")
        yield {**row, "image": tf.reshape(image, [512, 512, 3])}


def read_raw(files, side):
    for row in _parsed(files, {"image": _BYTES, "target": _INT, "image_name": _BYTES}):
        image = tf.reshape(tf.io.decode_raw(row["image"], tf.uint8), [side, side, 3])
        yield {**row, "image": tf.cast(image, tf.float32) / 255}


def read_jpeg(files):
    sizes = {"height": _INT, "width": _INT, "depth": _INT}
    for row in _parsed(files, {"image": _BYTES, "label": _INT, **sizes}):
        yield {**row, "pixels": tf.io.decode_jpeg(row["image"], dct_method="INTEGER_ACCURATE")}


def read_dense(files, height=520, width=704):
    for row in _parsed(files, {"image": _BYTES, "label": _BYTES}, "GZIP"):
        yield {
            "image": tf.reshape(tf.io.decode_raw(row["image"], tf.float32), [height, width, 3]),
            "label": tf.reshape(tf.io.decode_raw(row["label"], tf.uint8), [height, width, -1]),
        }


def read_tensor(files):
    features = {"image": _BYTES, "mask": _BYTES, "organ": _BYTES, "sex": _BYTES}
    for row in _parsed(files, features | {"age": tf.io.FixedLenFeature([], tf.float32)}):
        image = tf.ensure_shape(tf.io.parse_tensor(row["image"], tf.float32), [640, 640, 3])
        mask = tf.ensure_shape(tf.io.parse_tensor(row["mask"], tf.float32), [640, 640, 1])
        yield {**row, "image": image, "mask": mask}
