"""Parquet files: Hugging Face's images and class names, bare bytes, arrays and flat pixels."""

from __future__ import annotations

import collections
import contextlib
import dataclasses
import itertools
import json
import math
import posixpath
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import numpy as np

from sartorius_cassava_datasets.io.containers.container import (
    PART_BYTES,
    BadRow,
    Container,
    ContainerRows,
    Scratch,
    Shape,
    as_npy,
    cell_text,
    narrowed,
)
from sartorius_cassava_datasets.io.containers.flat_pixels import (
    image_of_texts,
    pixel_columns,
    shape_of_rows,
    split_field,
    values_in_field,
    wrong_count,
)
from sartorius_cassava_datasets.io.handles import File
from sartorius_cassava_datasets.io.table_values import name_key, quoted
from sartorius_cassava_datasets.wording import listed

if TYPE_CHECKING:
    import pyarrow as pa
    import pyarrow.parquet as pq

_IMAGE_NAMES = ("image", "img", "images", "pixels", "pixelvalues", "jpg", "png")
_ROWS_AT_ONCE = 32
_COLUMNS_AT_ONCE = 128
_BUFFER_BYTES = 1 << 16


@dataclasses.dataclass(frozen=True)
class _Tile:
    """Some rows of some pixels' columns, in a temporary file."""

    rows: range
    width: int
    dtype: np.dtype
    start: int

    def read(self, scratch: Scratch, rows: range) -> np.ndarray:
        """Those of `rows` that it has."""
        first, stop = max(rows.start, self.rows.start), min(rows.stop, self.rows.stop)
        size = self.width * self.dtype.itemsize
        data = scratch.read(self.start + (first - self.rows.start) * size, (stop - first) * size)
        return np.frombuffer(data, self.dtype).reshape(-1, self.width)


class ParquetContainer(Container):
    """Images in one column, or a column a pixel, beside any other columns."""

    _pixels: Sequence[str] = ()
    """The column of images, or those of the pixels."""
    _paths: Sequence[str] = ()
    """Each row's path, unless all rows are known to hold their bytes."""

    def stamp(self, index: int) -> str:
        stamp = super().stamp(index)
        if self._paths and (file := self._file_at(self._paths[index])):
            return f"{stamp}:{file.stamp()}"
        return stamp

    def read(self, index: int) -> bytes:
        if data := super().read(index):
            return data
        if not (path := self._paths[index] if self._paths else ""):
            raise BadRow("the row holds no image")
        if file := self._file_at(path):
            return file.read_bytes()
        raise BadRow(
            f"the row holds only the path {quoted(path, 200)}, and there is no such file "
            "below the container's folder"
        )

    def _file_at(self, path: str) -> File | None:
        """The file that a row names. A stranger's path must not lead out of the download."""
        path = posixpath.normpath(path.replace("\\", "/"))
        for folder in self.reading.folders:
            below = path.removeprefix(f"{str(folder).rstrip('/')}/")
            if not below.startswith(("/", ".")) and ":" not in below:
                file = File(folder.source, posixpath.join(folder.path, below))
                with contextlib.suppress(OSError, ValueError):
                    file.stamp()
                    return file
        return None

    @contextlib.contextmanager
    def _opened(self) -> Iterator[pq.ParquetFile]:
        import pyarrow as pa
        import pyarrow.parquet as pq

        with self.file.source.open(self.file.path) as stream:
            try:
                # Without a buffer, a column is read a whole row group at a time.
                yield pq.ParquetFile(
                    stream,
                    buffer_size=_BUFFER_BYTES,
                    pre_buffer=False,
                    page_checksum_verification=True,
                )
            except (pa.ArrowException, OSError, UnicodeError) as error:
                raise self.refusal(f"this is not a whole Parquet file ({_cause(error)})") from None

    def _contents(self) -> ContainerRows:

        self._check_format("a Parquet table")
        with self._opened() as file:
            self._check_count(file.metadata.num_rows)
            schema, contents = file.schema_arrow, ContainerRows(file.metadata.num_rows)
            if len(set(schema.names)) < len(schema.names):
                raise self.refusal("two columns have one name", "Delete or rename one.")
            if self.reading.has_images and contents.count:
                self._pixels, contents.flat_values = self._find_pixels(file, schema)
                contents.pixel_names = self._pixels
            pixels, declared = set(self._pixels), _declared_classes(schema)
            for field in schema:
                if field.name in pixels or _holds_files(field.type) or _axes(field.type) > 2:
                    continue
                values = _values(file, field.name)
                if classes := declared.get(field.name):
                    contents.classes[field.name] = classes
                    values = [_class_names(value, classes) for value in values]
                contents.columns[field.name] = list(map(cell_text, values))
            if self._pixels:
                # A column of masks goes by the names of its images.
                usual = [name for name in schema.names if name_key(name) in _IMAGE_NAMES]
                images = self._pixels[0] if self._pixels[0] in usual or not usual else usual[0]
                contents.names = _paths_in(file, images)
                if _may_lack_bytes(file, self._pixels[0]):
                    self._paths = _paths_in(file, self._pixels[0])
        return contents

    def _find_pixels(self, file: pq.ParquetFile, schema: pa.Schema) -> tuple[list[str], int | None]:
        """The columns that hold the images, and how many values those have if they are flat."""
        import pyarrow as pa

        fields, inner = list(schema), self.reading.inner
        if inner and not (fields := [field for field in fields if field.name == inner]):
            names = listed(list(map(quoted, schema.names)))
            raise self.refusal(f"it has no column {quoted(inner)}, only {names}", "Check the path.")
        files = [field.name for field in fields if _holds_files(field.type)]
        arrays = [field.name for field in fields if _axes(field.type) in (2, 3)]
        # Lists of lists may as well be boxes.
        arrays = [name for name in arrays if inner or name_key(name) in _IMAGE_NAMES]
        if whole := files + arrays:
            likely = [name for name in whole if name_key(name) in _IMAGE_NAMES] or whole
            if len(likely) > 1:
                problem = f"{listed(list(map(quoted, likely)))} may each hold the images"
                raise self.refusal(problem, f"Name one after the file: {self.file}/{likely[0]}.")
            return likely, None
        numeric = [field.name for field in fields if _is_numeric(field.type)]
        pixels = [numeric[place] for place in pixel_columns(numeric)]
        count = len(pixels)
        for field in fields:
            is_text = pa.types.is_string(field.type) or pa.types.is_large_string(field.type)
            if is_text or _axes(field.type) == 1:
                batches = file.iter_batches(_ROWS_AT_ONCE, columns=[field.name])
                cells = [c for b in itertools.islice(batches, 1) for c in b.column(0).to_pylist()]
                if (values := values_in_field(list(map(cell_text, cells)))) > count:
                    pixels, count = [field.name], values
        if not count:
            raise self.refusal(
                f"it holds no images, only the columns {listed(list(map(quoted, schema.names)))}",
                "If its rows name image files, give it as --table, and their folder as --images. "
                f"If a column holds arrays, name it after the file: {self.file}/COLUMN.",
            )
        return pixels, count

    def _images(self) -> Iterator[bytes | str]:
        import pyarrow as pa

        shape: Shape = ()
        if self.contents.flat_values:
            shape = shape_of_rows(self.reading.shape, self.contents, str(self.file))
        read = self._wide_images if len(self._pixels) > 1 else self._cell_images
        with self._opened() as file:
            for group in range(file.num_row_groups):
                left = file.metadata.row_group(group).num_rows
                try:
                    for image in read(file, group, shape):
                        left -= 1
                        yield image
                except (pa.ArrowException, OSError) as error:
                    yield from itertools.repeat(f"its row group is damaged ({_cause(error)})", left)

    def _cell_images(self, file: pq.ParquetFile, group: int, shape: Shape) -> Iterator[bytes | str]:
        """A row group's images, from their one column. Empty bytes for a row with only a path."""
        for batch in file.iter_batches(_ROWS_AT_ONCE, [group], self._pixels, use_threads=False):
            column = batch.column(0)
            if _axes(column.type):
                yield from (_image_of_list(column[n : n + 1], shape) for n in range(len(column)))
                continue
            for cell in column.to_pylist():
                if shape:
                    yield image_of_texts(split_field(cell or ""), shape)
                else:
                    yield (cell["bytes"] if isinstance(cell, dict) else cell) or b""

    def _wide_images(self, file: pq.ParquetFile, group: int, shape: Shape) -> Iterator[bytes | str]:
        """Turns a column a pixel into an image a row, through a temporary file.

        Reading a few rows of all the columns would hold a page of each: most of the row group.
        """
        scratch, strips = Scratch(), []
        problems: dict[int, str] = {}
        for first in range(0, len(self._pixels), _COLUMNS_AT_ONCE):
            names, tiles, row = self._pixels[first : first + _COLUMNS_AT_ONCE], [], 0
            rows_at_once = PART_BYTES // (8 * _COLUMNS_AT_ONCE)
            for batch in file.iter_batches(rows_at_once, [group], names, use_threads=False):
                columns = []
                for name in names:
                    values, empty = _numbers(batch.column(name))
                    problems |= {row + n: f"the column {quoted(name)} is empty" for n in empty}
                    columns.append(values)
                values = narrowed(np.stack(columns))
                rows = range(row, row + batch.num_rows)
                row = rows.stop
                tiles.append(_Tile(rows, len(names), values.dtype, scratch.add(values.T.tobytes())))
            strips.append(tiles)
        count = file.metadata.row_group(group).num_rows
        widest = max((tile.dtype.itemsize for tiles in strips for tile in tiles), default=1)
        step = max(1, PART_BYTES // (2 * widest * len(self._pixels)))
        for first in range(0, count, step):
            rows = range(first, min(first + step, count))
            parts = [
                np.vstack([tile.read(scratch, rows) for tile in tiles if _overlap(tile.rows, rows)])
                for tiles in strips
            ]
            for row, values in zip(rows, np.hstack(parts), strict=True):
                yield problems.get(row) or as_npy(values.reshape(shape))


def _overlap(first: range, second: range) -> bool:
    return first.start < second.stop and second.start < first.stop


def _cause(error: Exception) -> str:
    return " ".join(str(error).split()).partition(". ")[0].rstrip(".")


def _values(file: pq.ParquetFile, column: str) -> list[object]:
    import pyarrow as pa

    values = file.read([column], use_threads=False).column(0)
    if pa.types.is_float32(values.type):  # As a Python float, 0.1 would be 0.10000000149.
        values = values.cast(pa.string())
    return values.to_pylist()


def _paths_in(file: pq.ParquetFile, column: str) -> list[str]:
    """Each row's path in a column of Hugging Face's images. Empty for any other column."""
    if f"{column}.path" not in _leaves(file):
        return []
    cells = _values(file, f"{column}.path")
    return [cell["path"] or "" if isinstance(cell, dict) else "" for cell in cells]


def _leaves(file: pq.ParquetFile) -> list[str]:
    return [file.schema.column(place).path for place in range(file.metadata.num_columns)]


def _may_lack_bytes(file: pq.ParquetFile, column: str) -> bool:
    """Whether some row may have only a path, by the statistics in the file's footer."""
    if f"{column}.bytes" not in (leaves := _leaves(file)):
        return False
    place = leaves.index(f"{column}.bytes")
    chunks = (file.metadata.row_group(group).column(place) for group in range(file.num_row_groups))
    return any(not chunk.statistics or chunk.statistics.null_count != 0 for chunk in chunks)


def _numbers(values: pa.Array) -> tuple[np.ndarray, list[int]]:
    """The values, and where some are null. Among floats, null is how pandas writes NaN."""
    import pyarrow as pa

    if not values.null_count or pa.types.is_floating(values.type):
        return values.to_numpy(zero_copy_only=False), []
    empty = np.flatnonzero(values.is_null().to_numpy(zero_copy_only=False)).tolist()
    zero = pa.scalar(0).cast(values.type)
    return values.fill_null(zero).to_numpy(zero_copy_only=False), empty


def _image_of_list(cell: pa.Array, shape: Shape) -> bytes | str:
    """One row's lists as a .npy file, or a clause. Without `shape`, their nesting gives it."""
    import pyarrow as pa
    import pyarrow.compute as pc

    if cell.null_count:
        return "the row holds no image"
    flat, sides = cell.storage if isinstance(cell, pa.ExtensionArray) else cell, []
    for _ in range(_axes(flat.type)):
        lengths = set(pc.list_value_length(flat).to_pylist())
        if len(lengths) != 1 or None in lengths:
            return "its lists differ in length"
        flat = flat.flatten()
        sides.append(lengths.pop())
    shape = shape or sides
    values, empty = _numbers(flat)
    if empty:
        return f"pixel value {empty[0] + 1:,} is empty"
    if len(values) != math.prod(shape):
        return wrong_count(len(values), shape)
    return as_npy(values.reshape(shape))


def _is_numeric(kind: pa.DataType) -> bool:
    from pyarrow import types

    return bool(types.is_integer(kind) or types.is_floating(kind) or types.is_boolean(kind))


def _axes(kind: pa.DataType) -> int:
    """How deep a column's lists of numbers are nested; 0 for any other column."""
    import pyarrow as pa

    if isinstance(kind, pa.BaseExtensionType):  # Such as Hugging Face's Array3D.
        kind = kind.storage_type
    axes = 0
    while isinstance(kind, pa.ListType | pa.LargeListType | pa.FixedSizeListType):
        kind, axes = kind.value_type, axes + 1
    return axes if axes and _is_numeric(kind) else 0


def _holds_files(kind: pa.DataType) -> bool:
    """Whether a column's cells are bytes, bare or as Hugging Face's struct<bytes, path>."""
    from pyarrow import types

    if types.is_struct(kind):
        return bool(kind.get_field_index("bytes") >= 0)
    return bool(types.is_binary(kind) or types.is_large_binary(kind))


def _declared_classes(schema: pa.Schema) -> dict[str, list[str]]:
    """The names of each `ClassLabel` in Hugging Face's metadata, alone or in a list."""
    try:
        features = json.loads((schema.metadata or {})[b"huggingface"])["info"]["features"].items()
    except (KeyError, TypeError, ValueError, AttributeError):
        return {}
    classes = {}
    for column, feature in features:
        if isinstance(feature, list) and feature:
            feature = feature[0]
        if isinstance(feature, dict):
            feature = feature.get("feature", feature)
        if isinstance(feature, dict) and feature.get("_type") == "ClassLabel":
            classes[column] = _distinct(list(map(str, feature.get("names") or ())))
    return classes


def _distinct(names: list[str]) -> list[str]:
    """Adds its number to each class whose name is not its own, as with the two kinds of `crane`."""
    counts = collections.Counter(names)
    return [
        name if counts[name] == 1 and name.strip() else f"{name} ({number})".strip()
        for number, name in enumerate(names)
    ]


def _class_names(value: object, classes: Sequence[str]) -> object:
    """A cell's classes by name. -1 is no label, and a number past the classes names none."""
    if isinstance(value, list):
        return [_class_names(part, classes) for part in value if part not in (None, -1)]
    if not isinstance(value, int):
        return value
    if value == -1:
        return None
    return classes[value] if 0 <= value < len(classes) else f"class number {value}"
