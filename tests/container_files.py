"""Writes containers as their users' tools do."""

import io
import json

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from PIL import Image


def pictures(count, shape=(6, 8, 3), seed=0):
    return np.random.default_rng(seed).integers(0, 256, (count, *shape), np.uint8)


def encoded(pixels, kind="PNG"):
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, kind)
    return file.getvalue()


def write_hdf5(path, datasets, **options):
    with h5py.File(path, "w") as file:
        for name, value in datasets.items():
            if isinstance(value, bytes):
                value = np.array(value, f"S{len(value)}")
            if isinstance(value, np.ndarray):
                file.create_dataset(name, data=value, **(options if value.ndim > 1 else {}))
            else:
                file[name] = value
    return path


def write_hub_shard(path, files, labels, classes, paths=None, **columns):
    """As `datasets` writes an `Image` and a `ClassLabel`."""
    cells = [
        {"bytes": b, "path": p} for b, p in zip(files, paths or [None] * len(files), strict=True)
    ]
    images = pa.array(cells, pa.struct({"bytes": pa.binary(), "path": pa.string()}))
    features = {"image": {"_type": "Image"}, "label": {"names": classes, "_type": "ClassLabel"}}
    metadata = {"huggingface": json.dumps({"info": {"features": features}})}
    path.parent.mkdir(parents=True, exist_ok=True)
    table = pa.table({"image": images, "label": labels, **columns}, metadata=metadata)
    pq.write_table(table, path, row_group_size=4, write_page_checksum=True, use_dictionary=False)
    return path


def write_wide_parquet(path, images, **columns):
    flat = images.reshape(len(images), -1)
    pq.write_table(pa.table(columns | {str(n): flat[:, n] for n in range(flat.shape[1])}), path)
    return path


def flat_csv(images, **columns):
    """The text of a table with a column a pixel."""
    flat = images.reshape(len(images), -1).tolist()
    header = [*columns, *(f"pixel{n}" for n in range(len(flat[0])))]
    rows = [[*(cells[n] for cells in columns.values()), *row] for n, row in enumerate(flat)]
    return "".join(",".join(map(str, row)) + "\n" for row in (header, *rows))
