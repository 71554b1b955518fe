"""A detector's errors by kind, for `scd report --predictions`."""

from __future__ import annotations

import collections
from collections.abc import Iterator, Mapping
from typing import ClassVar, NamedTuple

import numpy as np

from sartorius_cassava_datasets.tasks.auditing import Image, PredictionCheck, Verdict
from sartorius_cassava_datasets.tasks.boxes.box_metrics import TrueBoxes
from sartorius_cassava_datasets.tasks.boxes.detections import Detections, box_iou
from sartorius_cassava_datasets.tasks.boxes.image_boxes import ImageBoxes
from sartorius_cassava_datasets.tasks.outlines import Marks, Outline
from sartorius_cassava_datasets.tasks.scoring import Function
from sartorius_cassava_datasets.wording import counted

HIT_IOU, NEAR_IOU, SURE = 0.5, 0.1, 0.9
FOUND, IGNORED = "found", "ignored"
MISSED, FALSE, WRONG_CLASS, BADLY_PLACED = "missed", "false", "wrong class", "badly placed"
# Green, red, pink and yellow among the pictures' colours.
_SHADES = {FOUND: 0, MISSED: 9, FALSE: 9, WRONG_CLASS: 4, BADLY_PLACED: 6}


class Pairing(NamedTuple):
    """What became of each true box, and of each prediction."""

    true_kinds: list[str]
    kinds: list[str]
    partners: dict[int, int]
    """The true box that a prediction found, or came near."""


def pair_boxes(truth: ImageBoxes, guess: Detections) -> Pairing:
    """Takes predictions with the best first. No true box is paired twice, and hits go first."""
    iou = box_iou(guess.xywh[:, None], truth.xywh[None], truth.is_crowd)
    is_same = guess.labels[:, None] == truth.labels
    true_kinds = [IGNORED if ignored else MISSED for ignored in truth.is_ignored]
    kinds, partners, is_free = [FALSE] * len(guess), {}, ~truth.is_ignored
    for kind, fits in (
        (FOUND, is_same & (iou >= HIT_IOU) & is_free),
        (IGNORED, is_same & (iou >= HIT_IOU) & ~is_free),
        (WRONG_CLASS, ~is_same & (iou >= HIT_IOU) & is_free),
        (BADLY_PLACED, is_same & (iou >= NEAR_IOU) & is_free),
    ):
        for row in np.flatnonzero(fits.any(axis=1)).tolist():
            if kinds[row] != FALSE:
                continue
            if kind == IGNORED:
                kinds[row] = kind
            elif (candidates := fits[row] & is_free).any():
                partners[row] = partner = int((iou[row] * candidates).argmax())
                kinds[row] = true_kinds[partner] = kind
                is_free[partner] = False
    return Pairing(true_kinds, kinds, partners)


class BoxCheck(PredictionCheck):
    """Judges the predictions whose score is above the threshold, whatever the metric."""

    ERROR = "The error is the number of its boxes that are missed, false, wrong or badly placed."
    RULE = f"A prediction with a score of {SURE} or more is false, or of the wrong class."
    UNIT = "boxes"
    SUGGESTS_LABELS = False
    MISTAKES: ClassVar[Mapping[str, str]] = {
        MISSED: "A true box with no prediction above the threshold that is one of those below.",
        FALSE: "A prediction of nothing, or a second one of a box that is found already.",
        WRONG_CLASS: f"An IoU of {HIT_IOU} or more with a true box of another class.",
        BADLY_PLACED: f"An IoU from {NEAR_IOU} to under {HIT_IOU} with a true box of its class.",
    }

    def _counted(self, guess: Detections) -> Detections:
        thresholds = np.broadcast_to(self.thresholds, self.counts.shape[1])
        return guess[guess.scores > thresholds[guess.labels]].best_first()

    def verdict(self, truth: TrueBoxes, guess: Detections, score: Function) -> Verdict:
        boxes, guess = truth.boxes, self._counted(guess)
        pairing = pair_boxes(boxes, guess)
        kinds = np.array(pairing.kinds, str)
        true, predicted = boxes.labels[~boxes.is_ignored], guess.labels[kinds != IGNORED]
        for counts, labels in zip(
            self.counts, (guess.labels[kinds == FOUND], true, predicted), strict=True
        ):
            np.add.at(counts, labels, 1)
        for row, partner in pairing.partners.items():
            if len(self.names) > 1 and kinds[row] != BADLY_PLACED:
                self.confusion[int(boxes.labels[partner]), int(guess.labels[row])] += 1
        mistakes = collections.Counter(kind for kind in pairing.kinds if kind in self.MISTAKES)
        mistakes[MISSED] = pairing.true_kinds.count(MISSED)
        disputed = guess[np.isin(kinds, (FALSE, WRONG_CLASS)) & (guess.scores >= SURE)][::-1]
        details = [f"{mistakes[kind]:,} {kind}" for kind in self.MISTAKES if mistakes[kind]]
        return Verdict(
            counted(len(true), "box"),
            ", ".join([f"{pairing.kinds.count(FOUND):,} found", *details]),
            float(mistakes.total()),
            bool(mistakes.total()),
            disputed=dict(zip(disputed.labels.tolist(), disputed.scores.tolist(), strict=True)),
            mistakes=mistakes,
        )

    def doubts(self, verdicts: Mapping[Image, Verdict]) -> Iterator[tuple[Image, object]]:
        return ((image, None) for image, verdict in verdicts.items() if verdict.disputed)

    def marks(self, truth: TrueBoxes, guess: Detections) -> tuple[Marks, Marks]:
        guess = self._counted(guess)
        pairing, size = pair_boxes(truth.boxes, guess), np.tile(truth.size, 2)

        def outlines(boxes: ImageBoxes | Detections, kinds: list[str]) -> list[Outline]:
            marks = []
            for box, label, kind in zip(boxes.to("yxyx") / size, boxes.labels, kinds, strict=True):
                words = [self.names[label]] if len(self.names) > 1 else []
                text = ", ".join(words if kind in (FOUND, IGNORED) else [*words, kind])
                marks.append(Outline(box.tolist(), text, _SHADES.get(kind, 0), kind == IGNORED))
            return marks

        return outlines(truth.boxes, pairing.true_kinds), outlines(guess, pairing.kinds)
