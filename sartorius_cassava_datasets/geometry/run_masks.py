"""A mask of any size as runs, such as a slide's, which is too large for an array."""

from __future__ import annotations

import collections
import dataclasses
import functools
import json
import zlib
from collections.abc import Iterable, Mapping

import numpy as np
import numpy.typing as npt

from sartorius_cassava_datasets.geometry.placement import Resolution, Size, Window
from sartorius_cassava_datasets.geometry.resizing import centres
from sartorius_cassava_datasets.io import rle
from sartorius_cassava_datasets.io.limits import MAX_PIXELS

Layer = tuple[int, int]
"""A channel, and a value other than 0 that it holds."""

MOST_PIXELS_SHOWN = 25_000_000
"""Past that, pictures are drawn from a mask's `overview`."""

_OVERVIEW = Resolution(longest=1024)
_SIGNATURE = b"runs\n"


@dataclasses.dataclass(frozen=True, eq=False)
class RunMask:
    """Stands for an integer array of (height, width, channels), which `np.asarray` draws."""

    size: Size
    order: rle.Order
    channels: int
    runs: Mapping[Layer, np.ndarray]
    """Sorted runs of the pixels at which a channel holds a value. All other pixels are 0."""

    @classmethod
    def empty(cls, size: Size, channels: int = 1) -> RunMask:
        return cls(size, "C", channels, {})

    @classmethod
    def of(cls, mask: np.ndarray | RunMask) -> RunMask:
        if isinstance(mask, RunMask):
            return mask
        return cls.of_bands((mask.shape[0], mask.shape[1]), [np.atleast_3d(mask)])

    @classmethod
    def of_runs(cls, size: Size, order: rle.Order, runs: np.ndarray) -> RunMask:
        """One channel, which is 1 in these sorted runs."""
        return cls(size, order, 1, {(0, 1): runs})

    @classmethod
    def of_bands(cls, size: Size, bands: Iterable[np.ndarray]) -> RunMask:
        """From the mask's rows, as arrays of (rows, width, channels) from the top down."""
        parts: dict[Layer, list[np.ndarray]] = collections.defaultdict(list)
        before, channels = 0, 1
        for band in bands:
            channels = band.shape[2]
            for channel in range(channels):
                for value, runs in rle.encode_values(band[..., channel]).items():
                    parts[channel, value].append(runs + np.array([before, 0], np.int64))
            before += band.shape[0] * band.shape[1]
        if before != size[0] * size[1]:
            raise ValueError(f"the mask has {before:,} pixels, and not {size[1]} x {size[0]}")
        return cls(size, "C", channels, {layer: rle.union(parts[layer]) for layer in sorted(parts)})

    @property
    def shape(self) -> tuple[int, int, int]:
        return (*self.size, self.channels)

    @property
    def values(self) -> frozenset[int]:
        """The values beside 0 that it holds."""
        return frozenset(value for (_, value), runs in self.runs.items() if len(runs))

    def where(self, channel: int | None = None, value: int | None = None) -> np.ndarray:
        """The runs of the pixels that hold a value in a channel. None means any but 0, or any."""
        return rle.union(
            runs
            for (own_channel, own_value), runs in self.runs.items()
            if channel in (None, own_channel) and value in (None, own_value)
        )

    def in_order(self, order: rle.Order) -> RunMask:
        runs = {key: rle.reorder(r, self.size, self.order, order) for key, r in self.runs.items()}
        return RunMask(self.size, order, self.channels, runs)

    def __array__(self, dtype: npt.DTypeLike | None = None, copy: bool | None = None) -> np.ndarray:
        height, width = self.size
        if height * width > MAX_PIXELS:
            raise ValueError(
                f"a mask of {width:,} x {height:,} pixels is too large for an array; the limit is "
                f"{MAX_PIXELS:,}"
            )
        mask = np.zeros(self.shape, dtype or self._dtype)
        for (channel, value), runs in self.runs.items():
            mask[..., channel][rle.decode(runs, self.size, self.order).view(bool)] = value
        return mask

    @property
    def _dtype(self) -> np.dtype:
        return np.result_type(np.uint8, *map(np.min_scalar_type, self.values))

    def cut(self, scaled: Size, window: Window, dtype: npt.DTypeLike | None = None) -> np.ndarray:
        """A window of the mask resized to `scaled`, just as `resize_mask` would give it."""
        rows = centres(scaled[0], self.size[0])[window.slices[0]]
        columns = centres(scaled[1], self.size[1])[window.slices[1]]
        part = np.zeros((len(rows), len(columns), self.channels), dtype or self._dtype)
        for (channel, value), edges in self._edges.items():
            if self.order == "C":
                inside = _sample(edges, rows * self.size[1], columns)
            else:
                inside = _sample(edges, columns * self.size[0], rows).T
            np.copyto(part[..., channel], value, "unsafe", inside)
        return part

    def overview(self) -> np.ndarray:
        """The whole mask, small enough to draw."""
        scaled = _OVERVIEW.scaled_size(self.size)
        return self.cut(scaled, Window(0, 0, *scaled))

    @functools.cached_property
    def _edges(self) -> dict[Layer, np.ndarray]:
        return {layer: rle.edges(runs) for layer, runs in self.runs.items() if len(runs)}

    def to_bytes(self) -> bytes:
        """A signature, a line of JSON, and the deflated steps from each edge to the next."""
        layers = sorted(self._edges)
        head = {
            "shape": list(map(int, self.shape)),
            "order": self.order,
            "layers": [[*map(int, layer), len(self._edges[layer])] for layer in layers],
        }
        steps = (np.diff(self._edges[layer], prepend=0).astype("<i8") for layer in layers)
        body = zlib.compress(b"".join(part.tobytes() for part in steps), 1)
        return _SIGNATURE + json.dumps(head).encode() + b"\n" + body

    @staticmethod
    def is_stored(data: bytes) -> bool:
        """Whether `to_bytes` wrote this. No deflated array begins so."""
        return data.startswith(_SIGNATURE)

    @classmethod
    def from_bytes(cls, data: bytes) -> RunMask:
        line, _, body = data.removeprefix(_SIGNATURE).partition(b"\n")
        head, steps = json.loads(line), np.frombuffer(zlib.decompress(body), "<i8")
        runs = {}
        for channel, value, count in head["layers"]:
            runs[channel, value], steps = rle.from_edges(steps[:count].cumsum()), steps[count:]
        height, width, channels = head["shape"]
        return cls((height, width), head["order"], channels, runs)


def _sample(edges: np.ndarray, lines: np.ndarray, places: np.ndarray) -> np.ndarray:
    """Bool (lines, places): whether the pixel at each line's start plus each place is in a run."""
    # A pixel is inside if an odd number of edges lie at or before it.
    first = np.searchsorted(edges, lines + places[0], "right")
    counts = np.searchsorted(edges, lines + places[-1], "right") - first
    crossed = edges[rle.pixel_indices(np.stack([first + 1, counts], 1))]
    line = np.repeat(np.arange(len(lines)), counts)
    flips = np.zeros((len(lines), len(places)), bool)
    flips[:, 0] = first % 2
    np.logical_xor.at(flips, (line, np.searchsorted(places, crossed - lines[line])), True)
    return np.logical_xor.accumulate(flips, axis=1) if len(line) else flips[:, [0] * len(places)]
