"""The 64 x 64 grey map, or close-up, by which the pictures of a fixed camera are told apart.

`make_close_up` makes one. `Images` lays one over another, undoing a mirror, a turn and a crop.
`compare` then finds where the two differ by more than copying a picture could explain.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from sartorius_cassava_datasets.folds.duplicates.arithmetic import UNIT, blur, least_squares
from sartorius_cassava_datasets.folds.duplicates.near_duplicates import (
    WIDE,
    Thumbnails,
    crop_between,
    describe_all,
)
from sartorius_cassava_datasets.folds.duplicates.thumbnails import (
    LEVEL,
    MIRRORS_AND_TURNS,
    grey_levels,
    orient,
    orient_descriptors,
    unpack,
)
from sartorius_cassava_datasets.parallel import ThreadRunner

SIDE = 64
CLOSE_UP = np.dtype(
    [
        ("size", "<u4", 2),
        ("darkest", "<u2"),
        ("range", "<u2"),
        ("steps", "u1", (SIDE, SIDE)),
        ("clipped", "u1", (SIDE, SIDE // 8)),
    ]
)
_FEWEST_BLOCKS = 4 * SIDE
_SMALL_SIDE = 160
_WHITE = 252  # JPEG leaves a clipped level a little short of the end.

VIEWS = WIDE.views
"""View `VIEWS * i` is the whole of image i, and the next is its centre square."""

AS_GOOD = UNIT**2 // 10
"""A board looks much the same in several orientations. Those this close to the best are tried."""

_BATCH = 16
_SLIGHT = 1 / (4 * SIDE)  # A smaller crop is left to the fit.
_SQUARE_BLUR = 3  # A centre square has fewer cells of its image's close-up than a copy has.
_INNER = np.pad(np.ones((SIDE - 4, SIDE - 4), bool), 2)

TOLERATED = 100
"""Differences are counted in hundredths of what a copy may differ by at that place."""

_RAMP = (2 * np.arange(SIDE, dtype=np.float32) + 1 - SIDE) / SIDE
_LEAST_NOISE = 2 * LEVEL  # JPEG shifts whole blocks of a flat area by a level or two.
_EDGE_ERRORS = 1 / 64, 1 / 6  # The share of an edge that the best and the roughest copies change.
_OUTLIER = 4  # A copy's worst error, in multiples of what most of its errors stay under.


def make_close_up(pixels: np.ndarray) -> bytes:
    """One CLOSE_UP record of uint8 (H, W, 1 or 3), whatever the image's shape.

    Unlike a thumbnail it weighs every pixel, since a thin line or a small object may be all that
    two pictures differ in.
    """
    height, width, channels = pixels.shape
    tall, wide = (max(side // _FEWEST_BLOCKS, 1) for side in (height, width))
    rows = _add_rows(pixels.reshape(height, -1), tall)
    rows = rows[:, 0::3] + 2 * rows[:, 1::3] + rows[:, 2::3] if channels == 3 else 4 * rows
    columns = _weigh_rows(rows, _bells(height, tall)).T
    sums = _weigh_rows(columns, _bells(width, wide, of_pixels=True)).T
    grey = (sums * (LEVEL / 4 / tall / wide)).astype(np.int32)
    darkest = int(grey.min())
    spread = int(grey.max()) - darkest
    steps = ((grey - darkest) * 255 + spread // 2) // max(spread, 1)
    record = pixels.shape[:2], darkest, spread, steps, np.packbits(_clipped(pixels), axis=1)
    return np.array(record, CLOSE_UP).tobytes()


def _add_rows(values: np.ndarray, block: int) -> np.ndarray:
    """The sum of each `block` rows, in a type that holds four times as much.

    The last row is repeated to fill the last block.
    """
    dtype = np.uint16 if block <= 64 else np.int32
    if block == 1:
        return values.astype(dtype)
    count, spare = divmod(len(values), block)
    sums = np.empty((count + bool(spare), values.shape[1]), dtype)
    values[: count * block].reshape(count, block, -1).sum(axis=1, dtype=dtype, out=sums[:count])
    if spare:
        sums[-1] = values[-spare:].sum(axis=0) + (block - spare) * values[-1].astype(dtype)
    return sums


def _weigh_rows(values: np.ndarray, bells: list[tuple[slice, np.ndarray]]) -> np.ndarray:
    """SIDE rounded, weighted sums of the rows."""
    sums = np.concatenate([weights @ values[rows] for rows, weights in bells])
    return np.rint(sums, out=sums)


@functools.lru_cache(maxsize=64)
def _bells(length: int, block: int, *, of_pixels: bool = False) -> list[tuple[slice, np.ndarray]]:
    """Weights in whole 65536ths for a few rows at a time, with the blocks that those rows reach.

    A quadratic B-spline leaves little aliasing, so the map can be shifted and stretched. Larger
    products would wake BLAS's threads in every worker. With `of_pixels`, each pixel gets its
    block's weight, so that the blocks need not be added first.
    """
    centres = (np.arange(SIDE)[:, None] + 0.5) * length / SIDE
    sources = (np.arange(-(-length // block)) + 0.5) * block
    apart = np.abs(sources - centres) / max(length / SIDE, 1)
    outer, inner = (1.5 - apart).clip(0), (0.5 - apart).clip(0)
    weights = np.rint(1024 * (outer * outer - 3 * inner * inner))
    weights[:, -1] = np.rint(weights[:, -1] * (length % block or block) / block)
    weights = np.rint(2**16 * weights / weights.sum(axis=1, keepdims=True)) / 2**16
    if of_pixels:
        weights = weights.repeat(block, axis=1)[:, :length]
        weights[:, -1] *= 1 + -length % block
    bands = []
    at_once = 16 if length <= _SMALL_SIDE else 4
    for band in np.split(weights, SIDE // at_once):
        first, last = np.flatnonzero(band.any(axis=0))[[0, -1]]
        bands.append((slice(first, last + 1), band[:, first : last + 1].copy()))
    return bands


def _clipped(pixels: np.ndarray) -> np.ndarray:
    """The cells in which a channel is at the top of its range, by four pixels of each."""
    (upper, lower), places = _samples(*pixels.shape)
    rows = pixels.reshape(len(pixels), -1)
    return np.maximum(rows[upper], rows[lower]).take(places, axis=1).max(axis=1) >= _WHITE


@functools.lru_cache(maxsize=64)
def _samples(height: int, width: int, channels: int) -> tuple[np.ndarray, np.ndarray]:
    """Each cell's two rows, as (2, SIDE); and its values' places in a row, as (2 * C, SIDE)."""
    rows, columns = ((2 * np.arange(2 * SIDE) + 1) * n // (4 * SIDE) for n in (height, width))
    places = columns[:, None] * channels + np.arange(channels)
    return rows.reshape(SIDE, 2).T.copy(), places.reshape(SIDE, -1).T.copy()


def clipped_cells(records: np.ndarray) -> np.ndarray:
    """Which cells of CLOSE_UP records are clipped, as float32 (N, SIDE, SIDE) of 0 and 1."""
    return np.unpackbits(records["clipped"], axis=2).astype(np.float32)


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


def in_batches(work: Callable[..., np.ndarray], rows: np.ndarray) -> np.ndarray:
    """Calls `work` with the columns of a few rows at a time, on threads, and joins the results."""
    batches = (rows[start : start + _BATCH].T for start in range(0, len(rows), _BATCH))
    return np.concatenate(list(ThreadRunner().map(lambda batch: work(*batch), batches)))


class Images:
    """The thumbnails and close-ups of some images."""

    def __init__(self, thumbnail: Thumbnails, close_ups: Sequence[bytes | memoryview]) -> None:
        self._thumbnail, self._close_ups = thumbnail, close_ups
        self.descriptors = describe_all(thumbnail, VIEWS * len(close_ups))
        self.sizes = np.array(
            [np.frombuffer(close_up, CLOSE_UP)["size"][0] for close_up in close_ups], int
        )

    def likeness(self, firsts: np.ndarray, seconds: np.ndarray) -> np.ndarray:
        """The similarity of pairs of views, the second in each way: (N, MIRRORS_AND_TURNS)."""
        ones, others = self.descriptors[firsts], self.descriptors[seconds]
        ways = (np.full(len(others), way) for way in range(MIRRORS_AND_TURNS))
        return np.stack([(ones * orient_descriptors(others, way)).sum(axis=1) for way in ways], 1)

    def overlays(self, pairs: np.ndarray) -> np.ndarray:
        """Each way in which a pair of images may be copies: (row, view, view, orientation)."""
        views = [(one, other) for one in range(VIEWS) for other in range(VIEWS)]
        firsts, seconds = VIEWS * pairs.T
        likeness = np.stack([self.likeness(firsts + a, seconds + b) for a, b in views], axis=1)
        for number, (a, b) in enumerate(views[1:], 1):
            has_view = self.descriptors[firsts + a].any(1) & self.descriptors[seconds + b].any(1)
            likeness[~has_view, number] = -np.inf
        # Pictures of one shape were not cut square, and may differ outside their centre squares.
        sides = np.sort(self.sizes[pairs], axis=2)
        one, other = sides[:, 0, 0] * sides[:, 1, 1], sides[:, 0, 1] * sides[:, 1, 0]
        whole = 32 * np.abs(one - other) < one
        whole |= likeness[:, 0].max(axis=1) == likeness.max(axis=(1, 2))
        likeness[whole, 1:] = -np.inf
        good = likeness > likeness.max(axis=(1, 2), keepdims=True) - AS_GOOD
        rows, view, way = np.nonzero(good)
        return np.stack([rows, firsts[rows] + view // VIEWS, seconds[rows] + view % VIEWS, way], 1)

    def overlay(self, firsts: np.ndarray, seconds: np.ndarray, ways: np.ndarray) -> list[Maps]:
        """Both views of each pair in the frame of the first, and about equally sharp."""
        first, second, moved = self._register(firsts, seconds, ways)
        cut = (firsts % VIEWS > 0) | (seconds % VIEWS > 0)
        # The finest detail does not survive being laid on another grid.
        for maps in (first, second):
            _soften(maps, moved & ~cut, 1)
            _soften(maps, cut, _SQUARE_BLUR)
        return [first, second]

    def in_frame(self, frame: int, views: np.ndarray, ways: np.ndarray, *, cut: bool) -> Maps:
        """Views in the frame of one view. If `cut`, all are as soft as a centre square."""
        maps = self._register(np.full(len(views), frame), views, ways)[1]
        if cut:
            _soften(maps, np.ones(len(views), bool), _SQUARE_BLUR)
        return maps

    def _register(
        self, firsts: np.ndarray, seconds: np.ndarray, ways: np.ndarray
    ) -> tuple[Maps, Maps, np.ndarray]:
        """Both views in the frame of the first, and whether the second had to be stretched."""
        fixed, moving = (
            grey_levels(unpack(map(self._thumbnail, views.tolist()))) for views in (firsts, seconds)
        )
        crops = crop_between(fixed, orient(moving, ways))
        first = self._lay(firsts, np.zeros_like(ways), np.zeros_like(crops))
        crops += misplacement(first, self._lay(seconds, ways, crops))
        moved = np.abs(crops).max(axis=(1, 2)) > _SLIGHT
        second = self._lay(seconds, ways, np.where(moved[:, None, None], crops, 0))
        # The outermost cells of a crop lack what lay beyond them.
        second.shown[moved] &= _INNER & (blur(~second.shown[moved] * np.float32(16), 1) == 0)
        return first, second, moved

    def _lay(self, views: np.ndarray, ways: np.ndarray, crops: np.ndarray) -> Maps:
        """The close-ups of views, each resampled in an orientation and with a crop undone."""
        images, is_square = np.divmod(views, VIEWS)
        records = np.frombuffer(b"".join(self._close_ups[i] for i in images.tolist()), CLOSE_UP)
        sizes = self.sizes[images]
        sizes = np.where(ways[:, None] & 4, sizes[:, ::-1], sizes)
        shares = np.where(is_square[:, None], sizes.min(axis=1, keepdims=True) / sizes, 1)

        place = (np.arange(SIDE) + 0.5) / SIDE
        place = place + crops[..., :1] * (1 - place) + crops[..., 1:] * place
        sources = SIDE * (0.5 + (place - 0.5) * shares[..., None]) - 0.5
        inside = (sources >= 0) & (sources <= SIDE - 1)
        down, across = _interpolation(sources).swapaxes(0, 1)

        def resample(maps: np.ndarray) -> np.ndarray:
            return np.rint(np.rint(down @ orient(maps, ways)) @ across.mT)

        # JPEG's damage averages out over the pixels of a cell.
        noise = np.floor(8 * LEVEL * SIDE / np.sqrt(sizes.prod(axis=1, dtype=np.float64)))
        return Maps(
            grey=resample(grey_levels(records)).clip(0, 255 * LEVEL),
            clipped=resample(4 * clipped_cells(records)) > 0,
            shown=inside[:, 0, :, None] & inside[:, 1, None, :],
            noise=noise.clip(3 * LEVEL),
        )


def _soften(maps: Maps, rows: np.ndarray, radius: int) -> None:
    maps.grey[rows] = blur(maps.grey[rows], radius)
    maps.shown[rows] &= _INNER


def _interpolation(sources: np.ndarray) -> np.ndarray:
    """Catmull-Rom matrices, in whole 256ths, that read a map's rows at these positions."""
    left = np.floor(sources)
    part = (sources - left).ravel()
    square, cube = part * part, part * part * part
    taps = [2 * square - cube - part, 0 * part, 4 * square - 3 * cube + part, cube - square]
    weights = np.rint(128 * np.stack(taps))
    weights[1] = 256 - weights.sum(axis=0)
    matrices = np.zeros((sources.size, SIDE), np.float32)
    for tap, weight in enumerate(weights):
        columns = (left.ravel().astype(int) + tap - 1).clip(0, SIDE - 1)
        matrices[np.arange(sources.size), columns] += weight / 256
    return matrices.reshape(*sources.shape, SIDE)


def compare(first: Maps, second: Maps) -> np.ndarray:
    """For each pair, its greatest difference (up to TOLERATED for copies) and its squared error."""
    residual = _fit(first, second)[1]
    greatest = np.abs(_in_tolerances(residual, first, second)).max(axis=(1, 2))
    # A fit can flatten an object that only the second has, so it is also tried the other way.
    close = np.flatnonzero(greatest <= 2 * TOLERATED)
    if len(close):
        back = np.abs(differences(second.take(close), first.take(close))).max(axis=(1, 2))
        greatest[close] = np.maximum(greatest[close], back)
    error = _mean(np.square(residual, dtype=np.float64), _weights(first, second))
    return np.column_stack([greatest, error]).astype(int)


def differences(first: Maps, second: Maps) -> np.ndarray:
    """What `first` shows and `second` does not, once tones, sharpness and position are fitted."""
    return _in_tolerances(_fit(first, second)[1], first, second)


def _in_tolerances(residual: np.ndarray, first: Maps, second: Maps) -> np.ndarray:
    """Measures what a fit has left against the pair's own usual errors.

    Copying leaves small errors everywhere, most of all along edges. Another picture of the same
    scene agrees closely nearly everywhere, and not at all in a few places.
    """
    shown = first.shown & second.shown
    in_both, in_one = first.clipped & second.clipped, first.clipped != second.clipped
    usual = np.maximum(
        *(_quantile(np.abs(residual), shown & clipped, 95) for clipped in (in_both, in_one))
    )
    lost = np.rint(np.minimum(_lost_to_clipping(residual, first, second), _OUTLIER * usual))
    # The next step spreads that loss over the cells around it.
    lost += blur(np.minimum(lost, np.abs(residual)).astype(np.float32), 16)
    # Uneven light would pass for noise, and hide a faint object.
    detail = (residual - blur(residual, 16)) * shown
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
    """How much each cell counts in a fit.

    Clipped cells decide only where there are hardly any others, as on a white page.
    """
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
    residual = left_over.clip(-255 * LEVEL, 255 * LEVEL).astype(np.float32).reshape(grey.shape)
    return factors, residual * (weights > 0)


def _lost_to_clipping(residual: np.ndarray, first: Maps, second: Maps) -> np.ndarray:
    """How much of the difference at each cell clipping could explain.

    A brightened copy falls short where it clips, by up to as much as it was brightened.
    """
    one, other = (_mean(m.grey, _weights(first, second))[:, None, None] for m in (first, second))
    gain = np.abs(one - other) / np.minimum(one, other).clip(1)
    clipped = np.where(one > other, first.clipped, second.clipped)
    # The mean of a white page hardly rises, though its pale parts vanish.
    share = np.where(
        first.clipped & second.clipped, gain, np.maximum(gain, (8 * gain).clip(0, 0.2))
    )
    lost = np.rint(255 * LEVEL * share.clip(0, 0.4) * clipped).astype(np.float32)
    falls_short = (residual < 0) == (one > other)
    return 2 * blur(lost, 4) * np.where(falls_short, 1, 0.5)
