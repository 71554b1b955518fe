"""What the values of a raw buffer betray: their dtype, and the length of an image's rows."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence

import numpy as np

_MAX_ASPECT = 16
_MIN_SIDE = 4
_PAIRS = 20_000
"""How many pairs of values are compared for each candidate."""


def guess_dtype(samples: Sequence[bytes], item_limit: int) -> str | None:
    """The dtype whose size divides `item_limit` and under which the samples look like data.

    It is uint8 unless something speaks for a wider type, and None without samples.
    """
    if not samples:
        return None
    data = _joined(samples)
    if not data.any():
        return "uint8"
    with np.errstate(all="ignore"):
        words, halves = data.view("<u4"), data.view("<u2")
        low_words = words[::2]
        if item_limit % 8 == 0 and _are_floats(data, "<f8") and not _are_floats(low_words, "<f4"):
            return "float64"
        if item_limit % 4 == 0 and _are_floats(data, "<f4") and _unlike(data[::4], data[3::4]):
            halves_alike = not _unlike(data[1::4], data[3::4])
            if not (halves_alike and halves[::2].any()):
                return "float32"
        for dtype, bits in (("int64", 32), ("int32", 20)):
            # A mask of a wide type uses its lowest byte only; a stack of masks uses any.
            bounds = (0, 1 << 8) if is_binary(samples) else (-1 << bits, 1 << bits)
            if item_limit % np.dtype(dtype).itemsize == 0 and _within(data.view(dtype), *bounds):
                return dtype
        # In RGBA, too, even bytes are unlike odd ones; but there the odd ones differ as well.
        if item_limit % 2 == 0 and _unlike(data[::2], data[1::2]):
            if _unlike(data[1::4], data[3::4]) or (is_binary(samples) and data[1::2].any()):
                return "uint8"
            return dtype_of_size(samples, 2)
    return "uint8"


def dtype_of_size(samples: Sequence[bytes], size: int) -> str | None:
    """The likeliest dtype whose values take so many bytes; None if there is none."""
    data = _joined(samples)
    with np.errstate(all="ignore"):
        if size in (4, 8):
            floats = not data.any() or _are_floats(data, f"<f{size}")
            return f"{'float' if floats else 'int'}{8 * size}"
        if size == 2 and data.any():
            if _are_half_pixels(data.view("<f2")):
                return "float16"
            signed = data.view("<i2")
            if -(1 << 13) < signed.min() < -1 and signed.max() < 1 << 14:
                return "int16"
    return {1: "uint8", 2: "uint16"}.get(size)


def _joined(samples: Sequence[bytes]) -> np.ndarray:
    return np.frombuffer(b"".join(s + bytes(-len(s) % 8) for s in samples), np.uint8)


def is_binary(samples: Sequence[bytes]) -> bool:
    """Whether the samples are a mask's bytes: zeros, and ones or 255s."""
    return any(
        not any(sample.translate(None, values) for sample in samples)
        for values in (b"\0\1", b"\0\xff")
    )


def _are_floats(data: np.ndarray, dtype: str) -> bool:
    """Other bytes, read as floats, are soon astronomic, vanishing or NaN."""
    sizes = np.abs(np.ascontiguousarray(data).view(dtype))
    sizes = sizes[sizes != 0]
    return len(sizes) > 0 and bool(np.mean((sizes > 1e-9) & (sizes < 1e9)) > 0.98)


def _within(numbers: np.ndarray, low: int, high: int) -> bool:
    """A few stray bytes of a sparse mask can fall on a word's low end by chance; many cannot."""
    return bool(np.count_nonzero(numbers) >= 8 and low <= numbers.min() <= numbers.max() < high)


def _are_half_pixels(halves: np.ndarray) -> bool:
    values = np.abs(halves[halves != 0].astype(np.float32))
    if not len(values):
        return False
    scaled = values.max() <= 3 and np.median(values) > 0.05
    return bool(scaled or (values.max() <= 255 and (values == np.round(values)).all()))


def _unlike(first: np.ndarray, second: np.ndarray) -> bool:
    """Whether two lanes of bytes have different distributions, zeros aside."""
    counts = np.array([np.bincount(lane, minlength=256)[1:] for lane in (first, second)])
    total = counts.sum()
    # Lanes of one distribution differ by this much through chance alone.
    chance = np.sqrt(counts.sum(axis=0)).sum()
    return bool(np.abs(counts[0] - counts[1]).sum() > min(0.3 * total + chance, 0.95 * total))


def image_shapes(elements: int) -> list[tuple[int, int, int]]:
    """Every plausible (height, width, channels) of so many elements, the squarest first."""
    shapes = []
    for channels in (3, 1, 4):
        pixels = elements // channels if elements % channels == 0 else 0
        shortest = max(math.isqrt(pixels // _MAX_ASPECT), _MIN_SIDE)
        for side in range(shortest, math.isqrt(pixels) + 1):
            if pixels % side == 0:
                shapes += [(side, pixels // side, channels), (pixels // side, side, channels)]
    return sorted(dict.fromkeys(shapes), key=lambda shape: max(shape[:2]) / min(shape[:2]))


def shapes_by_rows(samples: Sequence[np.ndarray], elements: int) -> list[tuple[int, int, int]]:
    """The shapes under which each row resembles the next: one if all is well, none for noise."""
    with np.errstate(all="ignore"):
        signals = list(map(_signal, samples))
        shapes = image_shapes(elements)
        if not shapes or not all(map(len, signals)) or not signals:
            return []
        channels = _channels(signals, elements)
        # The fewer the pixels, the deeper a dip must be not to be chance.
        chance = 6 / math.sqrt(sum(map(len, signals)) / channels)
        margin = max(0.15, min(3 * chance, 0.4), chance)
        scores = {}
        for height, width, depth in shapes:
            row, shift = width * depth, max(width // 8, 2) * depth
            if depth == channels and 2 * row < len(signals[0]):
                here, left, right = (_change(signals, row + step) for step in (0, -shift, shift))
                # A smooth picture changes little over any short distance; only a dip is a row.
                if here < (1 - margin) * min(left, right):
                    scores[height, width, depth] = here
    return [shape for shape, score in scores.items() if score <= 1.02 * min(scores.values())]


def lie_plane_by_plane(samples: Iterable[tuple[np.ndarray, int, int]]) -> bool:
    """Whether neighbours are more alike in (planes, height, width) than in (height, width, planes).

    Each sample comes with its width and its number of planes.
    """
    first = last = 0.0
    with np.errstate(all="ignore"):
        for sample, width, planes in samples:
            if planes > 1 and width:
                signals = [_signal(sample)]
                first += sum(_change(signals, lag, step=1) for lag in (1, width))
                last += sum(_change(signals, lag * planes, step=1) for lag in (1, width))
    return first < 0.8 * last


def comes_in_runs(sample: np.ndarray, length: int) -> bool:
    """Whether each value is there `length` times on end."""
    runs = sample[: len(sample) // length * length].reshape(-1, length)
    return bool((runs == runs[:, :1]).all())


def rows_are_doubled(sample: np.ndarray, row: int) -> bool:
    """Whether every other row repeats the one before, as in a picture enlarged twice."""
    differs = sample[row:] != sample[:-row]
    return not (differs[row:] & differs[:-row]).any()


def is_smooth(sample: np.ndarray) -> bool:
    """Whether neighbouring grey or colour pixels are alike, as the letters of text are not."""
    return bool(min(_change([_signal(sample)], lag) for lag in (1, 3)) <= sample.var())


def _signal(sample: np.ndarray) -> np.ndarray:
    return np.nan_to_num(sample.astype(np.float64), posinf=0, neginf=0)


def _channels(signals: Sequence[np.ndarray], elements: int) -> int:
    """Colours show as lanes with steps or means of their own, or as a likeness one pixel on."""
    # A grey picture enlarged twice has lanes too, but is not RGBA.
    doubled = all(comes_in_runs(signal, 2) for signal in signals)
    for channels in (3,) if doubled else (3, 4):
        if elements % channels == 0:
            lanes = sorted(_change(signals, 1, lane, channels) for lane in range(channels))
            spread = _change(signals, channels) < 0.8 * _change(signals, 1)
            tinted = any(
                np.ptp([signal[lane::channels].mean() for lane in range(channels)])
                > 0.25 * signal.std()
                for signal in signals
            )
            # One lane alone also has the jump from the end of a grey row to the next.
            if spread or tinted or lanes[0] < max(0.4 * lanes[-2], 0.02 * lanes[-1]):
                return channels
    return 1


def _change(signals: Sequence[np.ndarray], lag: int, start: int = 0, step: int = 0) -> float:
    """The mean squared difference between values `lag` apart, among an even spread of them."""
    total = 0.0
    for signal in signals:
        # A step with no small factor visits every channel and column.
        stride = step or len(signal) // _PAIRS // 6 * 6 + 1
        if len(signal) > lag + start:
            total += np.square(signal[start + lag :: stride] - signal[start:-lag:stride]).mean()
    return total
