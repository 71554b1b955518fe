"""Which predicted box finds which true one, for all images and IoU thresholds at once.

A prediction's match depends only on better predictions of its own image and class. So the best of
every image and class are matched in one step of NumPy's, then the second best, and so on.
"""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from sartorius_cassava_datasets.tasks.boxes.detections import Detections, box_iou
from sartorius_cassava_datasets.tasks.boxes.image_boxes import ImageBoxes

_PAIRS_AT_ONCE = 1 << 16


@dataclasses.dataclass(frozen=True)
class MatchRule:
    """How predictions take true boxes, from the highest score down."""

    thresholds: tuple[float, ...]
    above: bool = False
    """Whether an IoU must be above a threshold. If not, it may equal it."""
    nearest_only: bool = False
    """Whether a prediction fails if its nearest box is taken. If not, it tries the next."""
    last_wins: bool = False
    """Which of two true boxes with the same IoU is taken."""
    most: int | None = None
    """Of an image's predictions of one class, how many count."""


class Matches(NamedTuple):
    """The predictions that have met a true box, once for each threshold at which they have."""

    levels: np.ndarray
    """The threshold's place."""
    guesses: np.ndarray
    is_hit: np.ndarray
    """If not, the box was an ignored one, and the prediction counts for nothing."""


class BoxMatcher:
    """All images' boxes in flat arrays, and the pairs that overlap enough to match."""

    def __init__(
        self, truths: Sequence[ImageBoxes], guesses: Sequence[Detections], rule: MatchRule
    ) -> None:
        self.rule, self.image_count = rule, len(truths)
        fields = dataclasses.fields(ImageBoxes)
        self.truth = ImageBoxes(
            *(np.concatenate([getattr(each, field.name) for each in truths]) for field in fields)
        )
        self.truth_images = _owners([len(each) for each in truths])
        joined, images = Detections.joined(guesses), _owners([len(each) for each in guesses])
        order = np.argsort(-joined.scores, kind="stable")
        order = order[_stable_order(joined.labels[order])]
        if rule.most is not None and np.bincount(images, minlength=1).max() > rule.most:
            groups = self._groups(images, joined.labels)[order]
            order = order[_ranks(groups) < rule.most]
        self.guesses, self.guess_images = joined[order], images[order]
        """By class, and then from the highest score down. Ties keep the order of the images."""
        self._guess_groups = self._groups(self.guess_images, self.guesses.labels)
        self._pairs = self._overlapping_pairs()

    def most_true_boxes(self) -> int:
        """Of one class in one image, without the ignored ones."""
        groups = self._groups(self.truth_images, self.truth.labels)[~self.truth.is_ignored]
        return int(np.unique(groups, return_counts=True)[1].max(initial=0))

    def _groups(self, images: np.ndarray, labels: np.ndarray) -> np.ndarray:
        """One number for each image and class."""
        return labels * self.image_count + images

    def _overlapping_pairs(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Each one's prediction, true box and IoU."""
        order, firsts, counts = self._candidates()
        tried = np.flatnonzero(counts)
        chunks = np.flatnonzero(np.diff(np.cumsum(counts[tried]) // _PAIRS_AT_ONCE)) + 1
        pairs = []
        for chunk in np.split(tried, chunks):
            guesses, sizes = np.repeat(chunk, counts[chunk]), counts[chunk]
            places = np.arange(len(guesses)) + np.repeat(
                firsts[chunk] + sizes - sizes.cumsum(), sizes
            )
            boxes = order[places]
            ious = box_iou(
                self.guesses.xywh[guesses], self.truth.xywh[boxes], self.truth.is_crowd[boxes]
            )
            is_near = ious >= min(self.rule.thresholds)
            pairs.append((guesses[is_near], boxes[is_near], ious[is_near]))
        guesses, boxes, ious = map(np.concatenate, zip(*pairs, strict=True))
        if not self.rule.nearest_only:
            return guesses, boxes, ious
        # A crowd holds all of a prediction that fits an object in it, but is not its nearest box.
        is_crowd, nearest = self.truth.is_crowd[boxes], np.zeros(len(self.guesses))
        np.maximum.at(nearest, guesses[~is_crowd], ious[~is_crowd])
        is_kept = is_crowd | (ious == nearest[guesses])
        return guesses[is_kept], boxes[is_kept], ious[is_kept]

    def _candidates(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """An order of the true boxes, and for each prediction a run in it: its start and length.

        The run has the boxes of the prediction's image and class that may overlap it from left to
        right. An image with thousands of boxes would otherwise have millions of pairs.
        """
        firsts, counts = np.zeros((2, len(self.guesses)), np.int64)
        groups, owners = np.unique(
            self._groups(self.truth_images, self.truth.labels), return_inverse=True
        )
        lefts, widths = self.truth.xywh[:, 0], self.truth.xywh[:, 2]
        widest = np.zeros(len(groups))
        np.maximum.at(widest, owners, widths)
        low, high = lefts.min(initial=0) - 1, lefts.max(initial=0) + 1

        def position(owners: np.ndarray, x: np.ndarray) -> np.ndarray:
            return owners * (high - low + 1) + np.clip(x, low, high)

        order = np.argsort(position(owners, lefts))
        positions = position(owners, lefts)[order]
        tried = np.flatnonzero(np.isin(self._guess_groups, groups))
        own = np.searchsorted(groups, self._guess_groups[tried])
        left, width = self.guesses.xywh[tried, 0], self.guesses.xywh[tried, 2]
        firsts[tried] = np.searchsorted(positions, position(own, left - widest[own]))
        ends = np.searchsorted(positions, position(own, left + width), "right")
        counts[tried] = ends - firsts[tried]
        return order, firsts, counts

    def match(self, is_ignored: np.ndarray) -> Matches:
        """In the order of the thresholds, and then of `guesses`.

        A prediction takes an ignored box only if it can take no other. A crowd or a difficult
        box takes any number of predictions.
        """
        guesses, boxes, ious = self._pairs
        tried, owners = np.unique(guesses, return_inverse=True)
        steps = _ranks(self._guess_groups[tried])[owners]
        ties = -boxes if self.rule.last_wins else boxes
        order = np.lexsort((ties, -ious, is_ignored[boxes], owners, steps))
        owners, boxes, ious, steps = owners[order], boxes[order], ious[order], steps[order]

        thresholds = np.array(self.rule.thresholds)[:, None]
        is_close = (
            ious > thresholds if self.rule.above else ious >= np.minimum(thresholds, 1 - 1e-10)
        )
        is_free = np.ones((len(thresholds), len(self.truth)), bool)
        stays_free = self.truth.is_ignored
        is_matched, is_hit = np.zeros((2, len(thresholds), len(tried)), bool)
        bounds = np.flatnonzero(np.diff(steps, prepend=-1, append=-1)).tolist()
        for start, end in itertools.pairwise(bounds):
            own, wanted = owners[start:end], boxes[start:end]
            levels, places = np.nonzero(is_close[:, start:end] & is_free[:, wanted])
            # Each prediction's pairs are in the order of its preference.
            is_first = np.diff(levels * len(tried) + own[places], prepend=-1) != 0
            levels, takers, taken = (
                levels[is_first],
                own[places[is_first]],
                wanted[places[is_first]],
            )
            is_free[levels, taken] = stays_free[taken]
            is_matched[levels, takers] = True
            is_hit[levels, takers] = ~is_ignored[taken]
        levels, takers = np.nonzero(is_matched)
        return Matches(levels, tried[takers], is_hit[levels, takers])


def _owners(counts: Sequence[int]) -> np.ndarray:
    return np.repeat(np.arange(len(counts)), counts)


def _stable_order(numbers: np.ndarray) -> np.ndarray:
    """NumPy sorts numbers of up to 16 bits in linear time."""
    narrow = numbers.astype(np.min_scalar_type(numbers.max(initial=0)))
    return np.argsort(narrow, kind="stable")


def _ranks(groups: np.ndarray) -> np.ndarray:
    """For each item, how many of its group come before it."""
    order = np.argsort(groups, kind="stable")
    ranks = np.empty(len(groups), np.int64)
    ranks[order] = np.arange(len(groups)) - np.searchsorted(groups[order], groups[order])
    return ranks
