"""Finds copies of a picture that were re-encoded, resized, mirrored, brightened or cropped.

Similar descriptors give the candidate pairs. The two thumbnails of each are then lined up, which
undoes the crop between them, and the pair matches if no part of them differs.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from sartorius_cassava_datasets.folds.duplicates.arithmetic import UNIT, blur, correlation
from sartorius_cassava_datasets.folds.duplicates.neighbours import Reach, candidate_pairs
from sartorius_cassava_datasets.folds.duplicates.thumbnails import (
    MIRRORS,
    MIRRORS_AND_TURNS,
    SIDE,
    describe,
    grey_levels,
    orient,
    outlines,
    unpack,
)
from sartorius_cassava_datasets.graphs import join_groups
from sartorius_cassava_datasets.parallel import ThreadRunner

LEAST_AGREEMENT = 550
"""In thousandths. Copies score about 900, and images that differ in any part about 0."""

_BATCH = 64

Thumbnails = Callable[[int], bytes]
"""Gives a view by its number, so that all need not be copied at once. An image's are adjacent."""

_STEPS_PER_PIXEL = 4
_REACH = 10  # Each edge may move this many steps, which is 8% of the image.
_MOVES = sorted(range(-_REACH, _REACH + 1), key=abs)  # A tie goes to the smaller move.
_ENDS = np.array([(start, end) for start in _MOVES for end in _MOVES])
_BAND = np.flatnonzero(np.abs(np.subtract.outer(np.arange(SIDE), np.arange(SIDE))) <= 4)
_MARGIN = 2  # Pixels at the edge, which one of the two images may lack.
_ROUGH_MATCH = 600  # Thousandths. Pairs below this after one round are not worth a second.

_WINDOW = 8
_STARTS = np.array([0, 3, 6, 9, 11, 14, 17, 20])[:, None]
_INNER = np.arange(SIDE - 2 * _MARGIN)
_WINDOWS = ((_STARTS <= _INNER) & (_STARTS + _WINDOW > _INNER)).astype(np.float64)
_FEWEST_TEXTURED_WINDOWS = 6  # Of the inner 36. Any two nearly flat images would match.

# Pixels of detail. Below the first a pair is not stretched; below the second it must fit perfectly.
_PLAIN_SHAPE, _SPECK = 80, 30
_CLOSE_FIT, _PERFECT_FIT = 990, 999  # Thousandths, over the whole thumbnail, with no stretching.


class Method(NamedTuple):
    """The settings of the narrow or of the wide search."""

    views: int
    """Thumbnails an image."""
    reach: Reach
    agreement: Callable[[np.ndarray, np.ndarray, np.ndarray], np.ndarray]


def find_near_duplicates(
    thumbnail: Thumbnails, count: int, method: Method
) -> dict[tuple[int, int], int]:
    """The matching pairs among `count` images, with their agreement in thousandths."""
    if count < 2:
        return {}
    vectors = describe_all(thumbnail, count * method.views)
    owners = np.arange(count).repeat(method.views)
    views = np.flatnonzero(vectors.any(axis=1))
    groups = owners
    matches: dict[tuple[int, int], int] = {}
    while len(np.unique(groups[views])) > 1:
        pairs = candidate_pairs(vectors[views], groups[views], method.reach)
        pairs[:, :2] = views[pairs[:, :2]]
        scores = score_pairs(thumbnail, pairs, method)
        matched = scores >= LEAST_AGREEMENT
        if not matched.any():
            break
        scored_pairs = np.column_stack([owners[pairs[:, :2]], scores])
        for first, second, score in scored_pairs[matched].tolist():
            matches[first, second] = max(score, matches.get((first, second), 0))
        # An image with many copies may have met only its closest, so grown groups search again.
        groups = np.array(join_groups(count, matches))[owners]
        views = np.flatnonzero(np.isin(groups, groups[pairs[matched, 0]]))
    return matches


def describe_all(thumbnail: Thumbnails, count: int) -> np.ndarray:
    """The descriptors of the first `count` views, computed on threads."""
    batches = [range(count)[start : start + _BATCH] for start in range(0, count, _BATCH)]
    vectors = ThreadRunner().map(lambda batch: describe(unpack(map(thumbnail, batch))), batches)
    return np.concatenate(list(vectors))


def score_pairs(thumbnail: Thumbnails, pairs: np.ndarray, method: Method) -> np.ndarray:
    """The agreement of each row of (first, second, orientation)."""

    def score_batch(start: int) -> np.ndarray:
        firsts, seconds, orientations = pairs[start : start + _BATCH].T
        records = [unpack(map(thumbnail, side.tolist())) for side in (firsts, seconds)]
        first, second = map(grey_levels, records)
        noise = np.maximum(records[0]["noise"], records[1]["noise"])
        return method.agreement(first, orient(second, orientations), noise)

    scores = ThreadRunner().map(score_batch, range(0, len(pairs), _BATCH))
    return np.concatenate([np.zeros(0, np.int32), *scores])


def agreement(first: np.ndarray, second: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """For pairs of (N, SIDE, SIDE) grey levels, how well their worst part agrees, in thousandths.

    Taking the worst part keeps apart images that share a background, an outline or some tiles.
    Detail fainter than a pair's `noise` counts neither for nor against it.
    """
    close, a, b = _aligned_detail(first, second)
    scores = np.zeros(len(first), np.int32)
    scores[close] = _worst_window(a, b, noise[close])
    return scores


def strict_agreement(first: np.ndarray, second: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """As `agreement`, but 0 for a likeness that plain images could have by chance.

    With some stretching, one blob, edge or digit fits many others, and they would chain into a huge
    group. So the less detail a pair has, the better it must agree, unless it fits as it lies.
    """
    close, a, b = _aligned_detail(first, second)
    worst = _worst_window(a, b, noise[close])
    area = _area(a, b)
    scores = np.zeros(len(first), np.int32)
    is_convincing = (area >= _PLAIN_SHAPE) & (worst >= (950 - area // 2).clip(700))
    scores[close] = np.where(is_convincing, worst, 0)

    a, b = _inner(_detail(first)), _inner(_detail(second))
    ab, aa, bb = _sums(a, b)
    above_noise = np.minimum(aa, bb) > np.square(len(_INNER) * noise.astype(np.float64))
    least = np.where(_area(a, b) >= _SPECK, _CLOSE_FIT, _PERFECT_FIT)
    fits = above_noise & (correlation(ab, aa, bb) >= least)
    worst = _worst_window(a[fits], b[fits], noise[fits], fewest_textured=0)
    scores[fits] = np.maximum(scores[fits], worst)
    return scores


def crop_between(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """How far the ends of `second`'s two axes must move to fit `first`, as (N, 2, 2) shares."""
    fixed, moving = outlines(first), outlines(second)
    _, across = _line_up(fixed, moving, moving)
    rows = _best_stretch(fixed, np.rint(moving @ across))
    columns = _best_stretch(fixed.mT, np.rint(_warps()[0][rows] @ moving).mT)
    return np.stack([_ENDS[rows], _ENDS[columns]], axis=1) / (_STEPS_PER_PIXEL * SIDE)


@functools.cache
def _warps() -> tuple[np.ndarray, np.ndarray]:
    """Each stretch of one axis as a matrix in whole 64ths; and their _BAND entries as columns."""
    pixel = np.arange(SIDE)
    one = _STEPS_PER_PIXEL * 2 * SIDE
    source = one * pixel + _ENDS[:, :1] * (2 * (SIDE - pixel) - 1) + _ENDS[:, 1:] * (2 * pixel + 1)
    left, part = np.divmod(source, one)
    powers = np.stack([part**power * one ** (3 - power) for power in range(4)], axis=-1)
    catmull_rom = np.array([[0, 2, 0, 0], [-1, 0, 1, 0], [2, -5, 4, -1], [-1, 3, -3, 1]])
    weights = (64 * (powers @ catmull_rom) + one**3) // (2 * one**3)
    weights[..., 1] += 64 - weights.sum(axis=-1)
    warps = np.zeros((len(_ENDS), SIDE, SIDE), np.float32)
    for tap in range(4):
        columns = np.clip(left + tap - 1, 0, SIDE - 1)
        warps[np.arange(len(_ENDS))[:, None], pixel, columns] += weights[..., tap] / 64
    inner = warps.copy()
    inner[:, :_MARGIN] = inner[:, -_MARGIN:] = 0
    return warps, inner.reshape(len(_ENDS), -1)[:, _BAND].T.copy()


def _best_stretch(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Which stretch of `second`'s rows best fits `first`, from one table of row products."""
    products = (first @ second.mT).reshape(len(first), SIDE * SIDE)[:, _BAND]
    return (np.rint(products / 64) @ _warps()[1]).argmax(axis=1)


def _best_warp(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    return _warps()[0][_best_stretch(first, second)]


def _line_up(
    first: np.ndarray, second: np.ndarray, guess: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """One round of fitting `down @ second @ across` to `first`, from `guess = second @ across`."""
    down = _best_warp(first, guess)
    return down, _best_warp(first.mT, np.rint(down @ second).mT).mT


def _inner(maps: np.ndarray) -> np.ndarray:
    return maps[:, _MARGIN:-_MARGIN, _MARGIN:-_MARGIN]


def _sums(first: np.ndarray, second: np.ndarray) -> list[np.ndarray]:
    """What `correlation` takes, for each pair of maps."""
    pairs = (first, second), (first, first), (second, second)
    return [np.einsum("nij,nij->n", *pair) for pair in pairs]


def _detail(grey: np.ndarray) -> np.ndarray:
    return (grey - blur(grey, 2)).astype(np.float64)


def _worst_window(
    a: np.ndarray, b: np.ndarray, noise: np.ndarray, fewest_textured: int = _FEWEST_TEXTURED_WINDOWS
) -> np.ndarray:
    """The lowest correlation of fine detail in any window. Flat windows agree with each other."""
    ab, aa, bb = (_WINDOWS @ product @ _WINDOWS.T for product in (a * b, a * a, b * b))
    floor = np.square(_WINDOW * noise.astype(np.float64))[:, None, None]
    # At the border, even a plain gradient leaves detail.
    textured = (np.minimum(aa, bb) > floor)[:, 1:-1, 1:-1].sum(axis=(1, 2))
    worst = correlation(ab + floor, aa + floor, bb + floor).min(axis=(1, 2))
    return np.where(textured >= fewest_textured, worst, 0)


def _area(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """Over how many pixels the shared detail is spread: its participation ratio."""
    shared = np.floor(np.sqrt(np.abs(a * b)))
    return shared.sum(axis=(1, 2)) ** 2 // np.maximum((shared * shared).sum(axis=(1, 2)), 1)


def _aligned_detail(first: np.ndarray, second: np.ndarray) -> tuple[np.ndarray, ...]:
    """Which pairs roughly match, and the fine detail of their two sides once lined up."""
    fixed, moving = outlines(first), outlines(second)
    down, across = _line_up(fixed, moving, moving)
    guess = np.rint(moving @ across)
    close = correlation(*_sums(_inner(fixed), _inner(np.rint(down @ guess)))) >= _ROUGH_MATCH
    down, across = _line_up(fixed[close], moving[close], guess[close])
    moved = np.rint(np.rint(down @ second[close]) @ across)
    return close, _detail(_inner(first[close])), _detail(_inner(moved))


NARROW = Method(1, Reach(MIRRORS, cost=1, divisions=24, runner_up=0), agreement)
# Four times as many comparisons give more chance likenesses, and two views give a copy two chances.
WIDE = Method(
    2, Reach(MIRRORS_AND_TURNS, cost=4, divisions=16, runner_up=UNIT**2 * 8 // 10), strict_agreement
)
