"""Finds where two close-ups differ by more than copying a picture could explain."""

from __future__ import annotations

from typing import NamedTuple

import numpy as np

from sartorius_cassava_datasets.folds.duplicates.arithmetic import blur, least_squares
from sartorius_cassava_datasets.folds.duplicates.close_ups import SIDE
from sartorius_cassava_datasets.folds.duplicates.thumbnails import LEVEL

TOLERATED = 100
"""Differences are counted in hundredths of what a copy may differ by at that place."""

_RAMP = (2 * np.arange(SIDE, dtype=np.float32) + 1 - SIDE) / SIDE
_LEAST_NOISE = 2 * LEVEL  # JPEG shifts whole blocks of a flat area by a level or two.
_EDGE_ERRORS = 1 / 64, 1 / 6  # The share of an edge that the best and the roughest copies change.
_OUTLIER = 4  # A copy's worst error, in multiples of what most of its errors stay under.


class Maps(NamedTuple):
    """Close-ups that were brought into one frame. The maps are (N, SIDE, SIDE)."""

    grey: np.ndarray
    clipped: np.ndarray
    shown: np.ndarray
    """False where the frame reaches beyond the image."""
    noise: np.ndarray
    """Each image's, in the units of `grey`."""

    def take(self, rows: np.ndarray) -> Maps:
        return Maps(*(part[rows] for part in self))


def compare(first: Maps, second: Maps) -> np.ndarray:
    """For each pair, its greatest difference (up to TOLERATED for copies) and its squared error."""
    left = _fit(first, second)[1]
    greatest = np.abs(_in_tolerances(left, first, second)).max(axis=(1, 2))
    # A fit can flatten an object that only the second has, so it is also tried the other way.
    close = np.flatnonzero(greatest <= 2 * TOLERATED)
    if len(close):
        back = np.abs(differences(second.take(close), first.take(close))).max(axis=(1, 2))
        greatest[close] = np.maximum(greatest[close], back)
    error = _mean(np.square(left, dtype=np.float64), _weights(first, second))
    return np.column_stack([greatest, error]).astype(int)


def differences(first: Maps, second: Maps) -> np.ndarray:
    """What `first` shows and `second` does not, once tones, sharpness and position are fitted."""
    return _in_tolerances(_fit(first, second)[1], first, second)


def _in_tolerances(left: np.ndarray, first: Maps, second: Maps) -> np.ndarray:
    """Measures what a fit has left against the pair's own usual errors.

    Copying leaves small errors everywhere, most of all along edges. Another picture of the same
    scene agrees closely nearly everywhere, and not at all in a few places.
    """
    shown = first.shown & second.shown
    in_both, in_one = first.clipped & second.clipped, first.clipped != second.clipped
    usual = np.maximum(*(_quantile(np.abs(left), shown & each, 95) for each in (in_both, in_one)))
    lost = np.rint(np.minimum(_lost_to_clipping(left, first, second), _OUTLIER * usual))
    # The next step spreads that loss over the cells around it.
    lost += blur(np.minimum(lost, np.abs(left)).astype(np.float32), 16)
    # Uneven light would pass for noise, and hide a faint object.
    detail = (left - blur(left, 16)) * shown
    error = np.abs(detail)

    edges = np.minimum(_edges(first.grey), _edges(second.grey)) * shown
    strong = edges > _quantile(edges, shown, 80)
    noise = _OUTLIER * _quantile(error, shown & ~strong, 80)
    noise = noise.clip(_LEAST_NOISE, 2 * np.maximum(first.noise, second.noise)[:, None, None])
    share = (_OUTLIER * _quantile(error / edges.clip(1), strong, 80)).clip(*_EDGE_ERRORS)
    return np.rint(TOLERATED * detail / (noise + share * edges + lost)).astype(np.float32)


def misplacement(first: Maps, second: Maps) -> np.ndarray:
    """How far the ends of `second`'s two axes should still move, as (N, 2, 2) shares."""
    shift, stretch = _fit(first, second)[0][:, :4].reshape(-1, 2, 2).transpose(2, 0, 1)
    return np.stack([shift - stretch, shift + stretch], axis=2).clip(-1, 1) * 2 / SIDE


def _quantile(values: np.ndarray, among: np.ndarray, percent: int) -> np.ndarray:
    """For each map, of its values (none negative) where `among` is true; 0 if that is nowhere."""
    ordered = np.sort((values * among).astype(np.float32).reshape(len(values), -1), axis=1)
    from_top = among.sum(axis=(1, 2)) * (100 - percent) // 100
    return ordered[np.arange(len(values)), -1 - from_top][:, None, None]


def _neighbours(grey: np.ndarray) -> tuple[np.ndarray, ...]:
    padded = np.pad(grey, ((0, 0), (1, 1), (1, 1)), mode="edge")
    return padded[:, :-2, 1:-1], padded[:, 2:, 1:-1], padded[:, 1:-1, :-2], padded[:, 1:-1, 2:]


def _edges(grey: np.ndarray) -> np.ndarray:
    return blur(np.abs(np.stack(_neighbours(grey)) - grey).sum(axis=0), 1)


def _weights(first: Maps, second: Maps) -> np.ndarray:
    """Clipped cells decide only where there are hardly any others, as on a white page."""
    return (first.shown & second.shown) * np.where(first.clipped | second.clipped, 1 / 32, 1)


def _mean(values: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return (values * weights).sum(axis=(1, 2)) / weights.sum(axis=(1, 2)).clip(1)


def _fit(first: Maps, second: Maps) -> tuple[np.ndarray, np.ndarray]:
    """The factors of the edits that bring `second` closest to `first`, and what they leave."""
    grey = second.grey
    above, below, left, right = _neighbours(grey)
    down, across, tone = below - above, right - left, grey - 128 * LEVEL
    edits = [
        # What is left of a crop: a small shift and stretch.
        down,
        np.rint(down * _RAMP[:, None]),
        across,
        np.rint(across * _RAMP),
        # Brightness, contrast and gamma.
        np.full_like(tone, 128 * LEVEL),
        tone,
        np.square(np.rint(tone / LEVEL)),
        # A softer or a sharper kernel.
        above + below - 2 * grey,
        left + right - 2 * grey,
    ]
    count = len(grey)
    terms = np.stack(edits, axis=1, dtype=np.float64).reshape(count, len(edits), -1)
    change = (first.grey - grey).astype(np.float64).reshape(count, -1)
    weights = _weights(first, second)
    factors = least_squares(terms, change, weights.reshape(count, -1))
    left_over = change - np.rint(factors[:, None] @ terms)[:, 0]
    return factors, left_over.clip(-255 * LEVEL, 255 * LEVEL).astype(np.float32).reshape(
        grey.shape
    ) * (weights > 0)


def _lost_to_clipping(left: np.ndarray, first: Maps, second: Maps) -> np.ndarray:
    """A brightened copy falls short where it clips, by up to as much as it was brightened."""
    one, other = (_mean(m.grey, _weights(first, second))[:, None, None] for m in (first, second))
    gain = np.abs(one - other) / np.minimum(one, other).clip(1)
    clipped = np.where(one > other, first.clipped, second.clipped)
    # The mean of a white page hardly rises, though its pale parts vanish.
    share = np.where(
        first.clipped & second.clipped, gain, np.maximum(gain, (8 * gain).clip(0, 0.2))
    )
    lost = np.rint(255 * LEVEL * share.clip(0, 0.4) * clipped).astype(np.float32)
    falls_short = (left < 0) == (one > other)
    return 2 * blur(lost, 4) * np.where(falls_short, 1, 0.5)
