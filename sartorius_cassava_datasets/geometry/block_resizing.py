"""Resizing of a model's output a block at a time, for a result too large to hold."""

from __future__ import annotations

import dataclasses

import numpy as np

from sartorius_cassava_datasets.geometry.resizing import centres


@dataclasses.dataclass(frozen=True, eq=False)
class Taps:
    """Along one axis: which old pixels make each new one, and with what weights."""

    sources: np.ndarray
    """(new pixels, taps), never falling along either axis."""
    weights: np.ndarray

    @classmethod
    def nearest(cls, old: int, new: int) -> Taps:
        """As `resize_mask` samples."""
        return cls(centres(new, old)[:, None], np.ones((new, 1)))

    @classmethod
    def bilinear(cls, old: int, new: int) -> Taps:
        """A triangle that widens when shrinking: what Pillow makes of a whole array of floats."""
        if old == new:
            return cls.nearest(old, new)
        reach, middles = max(old / new, 1), (np.arange(new) + 0.5) * (old / new)
        firsts = (middles - reach + 0.5).astype(np.int64).clip(0)
        ends = (middles + reach + 0.5).astype(np.int64).clip(None, old)
        sources = firsts[:, None] + np.arange((ends - firsts).max())
        weights = (1 - np.abs((sources - middles[:, None] + 0.5) * (1 / reach))).clip(0)
        weights *= sources < ends[:, None]
        return cls(np.minimum(sources, ends[:, None] - 1), weights / weights.sum(1, keepdims=True))

    def __len__(self) -> int:
        return len(self.sources)

    def __getitem__(self, part: slice) -> Taps:
        return Taps(self.sources[part], self.weights[part])

    @property
    def span(self) -> slice:
        """The old pixels that it reads."""
        return slice(int(self.sources[0, 0]), int(self.sources[-1, -1]) + 1)

    def ready(self, known: int) -> int:
        """How many new pixels need only the first `known` old ones."""
        return int(np.searchsorted(self.sources[:, -1], known))

    def needed_from(self, known: int) -> int:
        """The first old pixel that is still needed once those are made."""
        ready = self.ready(known)
        return min(int(self.sources[ready, 0]), known) if ready < len(self) else known

    def apply(self, values: np.ndarray, axis: int) -> np.ndarray:
        """Resizes (height, width, channels) values that begin with `span` along this axis."""
        sources = self.sources - self.sources[0, 0]
        if sources.shape[1] == 1:
            return values.take(sources[:, 0], axis)
        weights = self.weights.T[..., None, None] if axis == 0 else self.weights.T[..., None]
        total = values.take(sources[:, 0], axis) * weights[0]
        for tap in range(1, len(weights)):
            total += values.take(sources[:, tap], axis) * weights[tap]
        return total.astype(np.float32)
