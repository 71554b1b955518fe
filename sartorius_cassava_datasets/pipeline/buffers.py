"""Memory for batches. It is used again, since the system clears every page that it hands out."""

from __future__ import annotations

import collections
import contextlib
import math
import weakref

import numpy as np

_ALIGNMENT = 64
_WORTH_KEEPING = 1 << 20
_free: collections.deque[np.ndarray] = collections.deque(maxlen=4)


def empty_batch(shape: tuple[int, ...], dtype: np.dtype) -> np.ndarray:
    """An array that TensorFlow takes over without a copy."""
    size = math.prod(shape) * dtype.itemsize + _ALIGNMENT
    memory = _take(size)
    # Through a memoryview, so that NumPy has every slice keep this array alive.
    array = np.frombuffer(memory.data, dtype, math.prod(shape), -memory.ctypes.data % _ALIGNMENT)
    if size >= _WORTH_KEEPING:
        weakref.finalize(array, _free.append, memory)
    return array.reshape(shape)


def _take(size: int) -> np.ndarray:
    with contextlib.suppress(IndexError):  # Another thread may have taken the last.
        for _ in range(len(_free)):
            if (memory := _free.popleft()).size == size:
                return memory
            _free.append(memory)
    return np.empty(size, np.uint8)
