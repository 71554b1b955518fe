"""The curves of precision over recall, one for each class and IoU threshold, and their means."""

from __future__ import annotations

from typing import Literal

import numpy as np

from sartorius_cassava_datasets.tasks.boxes.box_matching import BoxMatcher

Averaging = Literal["coco", "voc", "voc07", "recall"]
"""Precision at 101 recalls, the area under it, precision at 11 recalls; or the highest recall."""

SIZES = {"small": (0, 32**2), "medium": (32**2, 96**2), "large": (96**2, np.inf)}
"""COCO's ranges of area. Each includes both its ends."""

# Written as the official scorers write them, since a recall on a point may fall to either side.
_RECALLS = {"coco": np.linspace(0, 1, 101), "voc07": np.arange(0, 1.1, 0.1)}


class PrecisionCurves:
    """Matches the boxes once, and can then give the curves of any draw of the images.

    Precision rises only at a hit, so a curve is worked out at the matched predictions alone.
    """

    def __init__(self, matcher: BoxMatcher, areas: tuple[float, float] = (0, np.inf)) -> None:
        truth, guesses, (low, high) = matcher.truth, matcher.guesses, areas
        is_ignored = truth.is_ignored | (truth.area < low) | (truth.area > high)
        self.classes, self._truth_classes = np.unique(
            truth.labels[~is_ignored], return_inverse=True
        )
        """Those that have true boxes. No other has a curve."""
        self.truth_images = matcher.truth_images[~is_ignored]
        self._level_count = len(matcher.rule.thresholds)
        # A prediction that matches nothing is an error only among the boxes of its own size.
        area = guesses.xywh[:, 2] * guesses.xywh[:, 3]
        in_range = (low <= area) & (area <= high)
        self._counted_images, counted_before = matcher.guess_images[in_range], _running(in_range)

        matches = matcher.match(is_ignored)
        has_curve = np.isin(guesses.labels[matches.guesses], self.classes)
        levels, matched, self._is_hit = (part[has_curve] for part in matches)
        self._matched_images, self._seen = (
            matcher.guess_images[matched],
            counted_before[matched + 1],
        )
        # A match overrules the prediction's own size: it counts if it is a hit, and else not.
        self._corrections = self._is_hit.astype(np.int64) - in_range[matched]
        places = np.searchsorted(self.classes, guesses.labels[matched])
        self._curves = levels * len(self.classes) + places
        count = self._level_count * len(self.classes)
        self._bounds = np.searchsorted(self._curves, np.arange(count + 1))
        self._class_starts = np.tile(
            counted_before[np.searchsorted(guesses.labels, self.classes)], self._level_count
        )

    def images_by_class(self) -> np.ndarray:
        """For each of `classes`, how many images have a true box of it."""
        pairs = np.unique(self.truth_images * len(self.classes) + self._truth_classes)
        return np.bincount(pairs % max(len(self.classes), 1))

    def by_class(self, times: np.ndarray, averaging: Averaging) -> np.ndarray:
        """The mean over the thresholds for each of `classes`; NaN for one that is not drawn.

        `times` says how often each image counts.
        """
        true = np.bincount(self._truth_classes, times[self.truth_images], len(self.classes))
        positives = np.tile(np.maximum(true, 1), self._level_count)
        weights = times[self._matched_images]
        gains = weights * self._is_hit
        hits = _running(gains)
        if averaging == "recall":
            values = np.diff(hits[self._bounds]) / positives
        elif averaging == "voc":
            precisions = self._precisions(times, weights, hits)
            values = np.bincount(self._curves, precisions * gains, len(positives)) / positives
        else:
            needed = _fewest_hits(_RECALLS[averaging], np.maximum(true, 1)[:, None])
            needed = np.tile(needed, (self._level_count, 1))
            starts, ends = self._bounds[:-1, None], self._bounds[1:, None]
            places = np.maximum(np.searchsorted(hits[1:], hits[starts] + needed), starts)
            precisions = np.append(self._precisions(times, weights, hits), 0)
            values = np.where(places < ends, precisions[places], 0).mean(axis=1)
        return np.where(true > 0, values.reshape(self._level_count, -1).mean(axis=0), np.nan)

    def _precisions(self, times: np.ndarray, weights: np.ndarray, hits: np.ndarray) -> np.ndarray:
        """At each matched prediction, the highest precision from there to its curve's end."""
        starts, lengths = self._bounds[:-1], np.diff(self._bounds)
        seen = _running(times[self._counted_images])
        corrections = _running(weights * self._corrections)
        before = np.repeat(seen[self._class_starts] + corrections[starts], lengths)
        predicted = seen[self._seen] + corrections[1:] - before
        precisions = (hits[1:] - np.repeat(hits[starts], lengths)) / np.maximum(predicted, 1)
        # Each curve lies below the one before, so that one running maximum serves them all.
        return np.maximum.accumulate((precisions - self._curves)[::-1])[::-1] + self._curves


def _running(values: np.ndarray) -> np.ndarray:
    """The sum before each value, and that of all."""
    sums = np.zeros(len(values) + 1, np.int64)
    np.cumsum(values, out=sums[1:])
    return sums


def _fewest_hits(recalls: np.ndarray, positives: np.ndarray) -> np.ndarray:
    """The least whole `hits` for which `hits / positives >= recall` holds in floats."""
    hits = np.ceil(recalls * positives) - 1
    hits += hits / positives < recalls
    hits += hits / positives < recalls
    return hits.astype(np.int64)
