"""HDF5 files: a dataset for each image, or one array of all the images.

A file can point at other files, by links and by datasets that are stored elsewhere. None of those
is followed, since a stranger's file could so copy any of the user's into a dataset.
"""

from __future__ import annotations

import contextlib
import functools
import math
import weakref
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING

import numpy as np

from sartorius_cassava_datasets.io.containers.container import (
    PART_BYTES,
    BadRow,
    Container,
    ContainerRows,
    as_npy,
    cell_text,
    split_in,
)
from sartorius_cassava_datasets.io.containers.flat_pixels import shape_of_rows
from sartorius_cassava_datasets.io.limits import MAX_IMAGE_BYTES
from sartorius_cassava_datasets.io.signatures import image_header, name_format
from sartorius_cassava_datasets.io.table_values import quoted
from sartorius_cassava_datasets.wording import listed

if TYPE_CHECKING:
    import h5py

# h5py raises any of these for a damaged file.
_ERRORS = (OSError, KeyError, ValueError, RuntimeError, TypeError)
_MOST_ARRAYS = 200
"""A file with more datasets has one for each image."""
_MOST_CHANNELS = 4
_LONGEST_CELL = 1024
_MOST_FLAGS = 64
"""The widest array that is taken for one-hot columns, and not for flat pixels."""
_ELSEWHERE = "which is not followed; store the values in the file itself"


class Hdf5Container(Container):
    """Encoded images or arrays. Beside an array of all images, those as long are columns."""

    _stack: h5py.Dataset | None = None
    """The array of all the images, if there is one."""

    def read(self, index: int) -> bytes:
        names, stack = self.contents.names, self._stack
        if stack is not None and self._rows_in_a_chunk > 1:
            return super().read(index)
        try:
            if stack is None:
                return _image(self._open(self._start + names[index]))
            return self._stacked_images(index, index + 1)[0]
        except _ERRORS as error:
            raise BadRow(_cause(error)) from None

    @property
    def _start(self) -> str:
        return f"{self.reading.inner}/" if self.reading.inner else ""

    @functools.cached_property
    def _file(self) -> h5py.File:
        import h5py

        # By its path, HDF5 would lock it, and share it only with those who open it in the same way.
        with contextlib.ExitStack() as stack:
            stream = stack.enter_context(self.file.source.open(self.file.path))
            file = stack.enter_context(h5py.File(stream, "r"))
            weakref.finalize(self, stack.pop_all().close)
        return file

    @functools.cached_property
    def _links(self) -> dict[str, int]:
        """The type of each link, by its path. No link but a hard one is followed to list them."""
        links: dict[str, int] = {}

        def add(name: bytes, info: h5py.h5l.LinkInfo) -> None:
            links[name.decode(errors="backslashreplace")] = info.type

        self._file.id.links.visit(add, info=True)
        return links

    @functools.cached_property
    def _has_external_links(self) -> bool:
        import h5py

        return not set(self._links.values()) <= {h5py.h5l.TYPE_HARD, h5py.h5l.TYPE_SOFT}

    def _dataset(self, path: str) -> h5py.Dataset:
        import h5py

        return h5py.Dataset(self._open(path), readonly=True)

    def _open(self, path: str) -> h5py.h5d.DatasetID:
        """Raises OSError, with a clause, unless the file itself holds the dataset's values."""
        import h5py

        if self._links[path] != h5py.h5l.TYPE_HARD and self._has_external_links:
            raise OSError(f"it is a link that may lead to another file, {_ELSEWHERE}")
        opened = h5py.h5o.open(self._file.id, path.encode())
        if not isinstance(opened, h5py.h5d.DatasetID) or opened.shape is None:
            raise OSError("it holds no values")
        storage = opened.get_create_plist()
        if storage.get_layout() == h5py.h5d.VIRTUAL or storage.get_external_count():
            raise OSError(f"its values lie in another file, {_ELSEWHERE}")
        return opened

    def _contents(self) -> ContainerRows:
        self._check_format("an HDF5 file")
        try:
            groups = {path.rpartition("/")[0] for path in self._links}
            paths, inner = [path for path in self._links if path not in groups], self.reading.inner
            if inner in paths:
                return self._named_array_contents(paths)
            start = self._start
            names = [path.removeprefix(start) for path in paths if path.startswith(start)]
            if inner and not names:
                problem = f"it has no {quoted(inner)}, only {listed(list(map(quoted, paths)))}"
                raise self.refusal(problem, "Check the path.")
            arrays = self._arrays(start, names)
            if not self.reading.has_images:
                return self._table_contents(arrays)
            if len(names) <= _MOST_ARRAYS and (stack := self._choose_stack(arrays)):
                return self._stack_contents(arrays[stack], arrays)
            return ContainerRows(len(names), names=names)
        except _ERRORS as error:
            raise self.refusal(f"this is not a whole HDF5 file ({_cause(error)})") from None

    def _arrays(self, start: str, names: list[str]) -> dict[str, h5py.Dataset]:
        """Those that can be opened. Each of the others is a fault if its image is read."""
        arrays = {}
        for name in names[:_MOST_ARRAYS]:
            with contextlib.suppress(*_ERRORS):
                arrays[name] = self._dataset(start + name)
        return arrays

    def _choose_stack(self, arrays: Mapping[str, h5py.Dataset]) -> str | None:
        """The array of all the images; None if each dataset is an image."""
        # Beside such arrays, one of two axes is one-hot labels, and not an image or flat pixels.
        wide = any(map(_is_batch, arrays.values()))
        lengths = {len(array) for array in arrays.values() if _is_column(array, wide=wide)}
        others = {name: array for name, array in arrays.items() if not _is_column(array, wide=wide)}
        stacks = []
        for name, array in others.items():
            if array.ndim == 0 or _is_bytes(array):
                continue
            is_alone = len(others) == 1 and _is_batch(array)
            is_flat = array.ndim == 2 and self.reading.shape is not None
            is_told = array.ndim in (1, 4) or is_flat or is_alone
            if is_told or len(array) in lengths:
                stacks.append(name)
        if len(stacks) > 1:
            shapes = listed([f"{quoted(name)} {arrays[name].shape}" for name in stacks])
            first = next((name for name in stacks if split_in(name) == "train"), stacks[0])
            path = f"{self.file}/{self._start}{first}"
            problem = f"it has several arrays of images: {shapes}"
            raise self.refusal(problem, f"Name one after the file, as in {path}.")
        return stacks[0] if stacks else None

    def _named_array_contents(self, paths: list[str]) -> ContainerRows:
        """For a path that names an array. Its columns are the arrays beside it."""
        group, slash, name = self.reading.inner.rpartition("/")
        try:
            array = self._dataset(self.reading.inner)
        except OSError as error:
            problem = f"{quoted(self.reading.inner)} cannot be read: {error}"
            raise self.refusal(problem, "Or name another array.") from None
        if not self.reading.has_images:
            return self._table_contents({name: array})
        names = [path.rpartition("/")[2] for path in paths if path.rpartition("/")[0] == group]
        return self._stack_contents(array, self._arrays(group + slash, names))

    def _stack_contents(
        self, stack: h5py.Dataset, arrays: Mapping[str, h5py.Dataset]
    ) -> ContainerRows:
        if not 1 <= stack.ndim <= 4:
            problem = f"the array {quoted(stack.name)} has the shape {stack.shape}"
            raise self.refusal(problem, "Give an array of the shape (N, H, W) or (N, H, W, C).")
        self._stack = stack
        self._check_count(len(stack))
        splits = ("", split_in(stack.name))  # y_train is no column of x_test.
        columns = {
            name: array
            for name, array in arrays.items()
            if _is_column(array, wide=stack.ndim != 2) and len(array) == len(stack)
            if split_in(name) in splits or not splits[1]
        }
        contents = ContainerRows(len(stack), _columns(columns))
        if stack.ndim == 2 and stack.dtype.kind in "biuf":
            contents.flat_values = stack.shape[1]
        return contents

    def _table_contents(self, arrays: Mapping[str, h5py.Dataset]) -> ContainerRows:
        columns = {name: array for name, array in arrays.items() if _is_column(array, wide=True)}
        if len(lengths := set(map(len, columns.values()))) != 1:
            shapes = listed([f"{quoted(name)} {array.shape}" for name, array in arrays.items()])
            problem = f"its arrays are not the columns of one table: {shapes or 'there are none'}"
            raise self.refusal(problem, "Name the array after the file, as in labels.h5/y.")
        self._check_count(count := lengths.pop())
        return ContainerRows(count, _columns(columns))

    @functools.cached_property
    def _rows_in_a_chunk(self) -> int:
        """A chunk is decompressed whole, whichever of its images is read."""
        assert self._stack is not None
        return int(self._stack.chunks[0]) if self._stack.chunks else 1

    def _images(self) -> Iterator[bytes | str]:
        assert self._stack is not None
        count, size = len(self._stack), self._stack.nbytes // max(1, len(self._stack))
        step = max(1, min(self._rows_in_a_chunk, 2 * PART_BYTES // max(1, size)))
        if self._stack.dtype.kind == "O":  # The size of its images is not known.
            step = 1
        for first in range(0, count, step):
            stop = min(first + step, count)
            try:
                yield from self._stacked_images(first, stop)
            except _ERRORS as error:
                yield from [_cause(error)] * (stop - first)

    def _stacked_images(self, first: int, stop: int) -> list[bytes]:
        stack = self._stack
        assert stack is not None
        shape = stack.shape[1:]
        if self.contents.flat_values:
            shape = shape_of_rows(self.reading.shape, self.contents, str(self.file))
        _check_bytes(math.prod(shape) * stack.dtype.itemsize)
        if stack.ndim == 1:
            return _encoded_images(stack, range(first, stop))
        return [_array_image(pixels.reshape(shape)) for pixels in stack[first:stop]]


def _cause(error: Exception) -> str:
    return " ".join(str(error.args[-1] if error.args else error).split())


def _check_bytes(size: int) -> None:
    if size > MAX_IMAGE_BYTES:
        raise OSError(f"the image's values take {size:,} bytes; the limit is {MAX_IMAGE_BYTES:,}")


def _is_batch(array: h5py.Dataset) -> bool:
    """Whether its shape is likelier that of several images than that of one."""
    return array.ndim == 4 or (array.ndim == 3 and array.shape[2] > _MOST_CHANNELS)


def _is_bytes(array: h5py.Dataset) -> bool:
    """Whether it is one image's file as an array of bytes, and not a column of small numbers."""
    if array.ndim != 1 or array.dtype.kind not in "iu" or array.dtype.itemsize != 1:
        return False
    return _starts_as_image(array[:512].tobytes())


def _starts_as_image(start: bytes) -> bool:
    return name_format(start).endswith(("image", "array"))


def _is_column(array: h5py.Dataset, *, wide: bool = False) -> bool:
    """Whether it has a number or a text for each row. If `wide`, a row may have several."""
    if not array.ndim or not array.size:
        return False
    if array.dtype.kind in "biuf":
        is_wide = wide and array.ndim == 2 and array.shape[1] <= _MOST_FLAGS
        return (array.size == len(array) or is_wide) and not _is_bytes(array)
    if array.size != len(array) or array.dtype.kind not in "SO":
        return False
    if array.dtype.itemsize > _LONGEST_CELL:
        return False
    first = array[(0,) * array.ndim]
    return isinstance(first, bytes) and not _starts_as_image(first)


def _columns(arrays: Mapping[str, h5py.Dataset]) -> dict[str, list[str]]:
    """The cells of arrays, such as `y`; or `y_0`, `y_1` and so on if a row has several."""
    columns = {}
    for name, array in arrays.items():
        values = array[()].reshape(len(array), -1)
        for number, cells in enumerate(values.T):
            column = name if values.shape[1] == 1 else f"{name}_{number}"
            columns[column] = list(map(cell_text, cells))
    return columns


def _image(opened: h5py.h5d.DatasetID) -> bytes:
    """The image that a dataset of its own holds."""
    import h5py

    kind = opened.get_type()
    _check_bytes(math.prod(opened.shape) * kind.get_size())
    if not opened.get_storage_size():
        raise OSError("its values were never written")
    if not opened.shape and kind.get_class() == h5py.h5t.STRING and not kind.is_variable_str():
        # The usual case, without the time that `h5py.Dataset` takes.
        value = np.empty(kind.get_size(), np.uint8)
        opened.read(h5py.h5s.ALL, h5py.h5s.ALL, value, kind)
        return _without_padding(value.tobytes())
    dataset = h5py.Dataset(opened, readonly=True)
    if dataset.size == 1 and dataset.dtype.kind in "SVO":
        return _encoded_images(dataset, None)[0]
    if dataset.ndim == 1 and dataset.dtype.itemsize == 1:
        return bytes(dataset[()].tobytes())
    return _array_image(dataset[()])


def _array_image(pixels: np.ndarray) -> bytes:
    if pixels.dtype.kind not in "biuf" or pixels.ndim not in (2, 3):
        raise OSError(f"it holds {pixels.dtype} of the shape {pixels.shape}, which is no image")
    return as_npy(pixels)


def _encoded_images(dataset: h5py.Dataset, rows: range | None) -> list[bytes]:
    """The files in some rows of a dataset of strings, or in its one value."""
    import h5py

    if dataset.dtype.kind == "O":
        cells = dataset[...].reshape(1) if rows is None else dataset[rows.start : rows.stop]
        if not all(isinstance(cell, bytes | np.ndarray) for cell in cells):
            raise OSError("it holds references, which are no images")
        return [cell if isinstance(cell, bytes) else cell.tobytes() for cell in cells]
    if dataset.dtype.kind not in "SV" or dataset.dtype.hasobject:
        raise OSError(f"it holds {dataset.dtype} of the shape {dataset.shape}, which is no image")
    # As a string, a value would lose the zero bytes at its end. In the file's type, it keeps them.
    values = np.empty(1 if rows is None else len(rows), f"V{dataset.id.get_type().get_size()}")
    space = dataset.id.get_space()
    if rows is not None:
        space.select_hyperslab((rows.start,), (len(rows),))
    dataset.id.read(h5py.h5s.create_simple(values.shape), space, values, dataset.id.get_type())
    return [_without_padding(value.tobytes()) for value in values]


def _without_padding(data: bytes) -> bytes:
    """Strips the zeros that fill a string of fixed length. No JPEG or PNG ends with one."""
    return data.rstrip(b"\0") if data.endswith(b"\0") and image_header(data) else data
