"""Lays one image's close-up over another's, undoing a mirror, a turn and a crop."""

from __future__ import annotations

from collections.abc import Callable, Sequence

import numpy as np

from sartorius_cassava_datasets.folds.duplicates.alignment import crop_between
from sartorius_cassava_datasets.folds.duplicates.arithmetic import UNIT, blur
from sartorius_cassava_datasets.folds.duplicates.close_ups import CLOSE_UP, SIDE, clipped_cells
from sartorius_cassava_datasets.folds.duplicates.differences import Maps, misplacement
from sartorius_cassava_datasets.folds.duplicates.near_duplicates import (
    WIDE,
    Thumbnails,
    describe_all,
)
from sartorius_cassava_datasets.folds.duplicates.orientations import (
    MIRRORS_AND_TURNS,
    orient,
    orient_descriptors,
)
from sartorius_cassava_datasets.folds.duplicates.thumbnails import LEVEL, grey_levels, unpack
from sartorius_cassava_datasets.parallel import ThreadRunner

VIEWS = WIDE.views
"""View `VIEWS * i` is the whole of image i, and the next is its centre square."""

AS_GOOD = UNIT**2 // 10
"""A board looks much the same in several orientations. Those this close to the best are tried."""

_BATCH = 16
_SLIGHT = 1 / (4 * SIDE)  # A smaller crop is left to the fit.
_SQUARE_BLUR = 3  # A centre square has fewer cells of its image's close-up than a copy has.
_INNER = np.pad(np.ones((SIDE - 4, SIDE - 4), bool), 2)


def in_batches(work: Callable[..., np.ndarray], rows: np.ndarray) -> np.ndarray:
    """Calls `work` with the columns of a few rows at a time, on threads, and joins the results."""
    batches = (rows[start : start + _BATCH].T for start in range(0, len(rows), _BATCH))
    return np.concatenate(list(ThreadRunner().map(lambda batch: work(*batch), batches)))


class Images:
    """The thumbnails and close-ups of some images."""

    def __init__(self, thumbnail: Thumbnails, close_ups: Sequence[bytes | memoryview]) -> None:
        self._thumbnail, self._close_ups = thumbnail, close_ups
        self.descriptors = describe_all(thumbnail, VIEWS * len(close_ups))
        self.sizes = np.array([np.frombuffer(each, CLOSE_UP)["size"][0] for each in close_ups], int)

    def likeness(self, firsts: np.ndarray, seconds: np.ndarray) -> np.ndarray:
        """Of pairs of views, with the second in each orientation: (N, MIRRORS_AND_TURNS)."""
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
