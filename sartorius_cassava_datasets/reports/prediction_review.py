"""What a set of predictions says about the model, and about the labels."""

from __future__ import annotations

import dataclasses
import heapq
from typing import cast

from sartorius_cassava_datasets.evaluation.predictions import Columns, Predictions
from sartorius_cassava_datasets.evaluation.score import Score, score_split
from sartorius_cassava_datasets.evaluation.scored_split import ScoredSplit
from sartorius_cassava_datasets.io.tables import write_table
from sartorius_cassava_datasets.reports.finding_types import (
    ClassEntry,
    PredictionFindings,
    VerdictEntry,
)
from sartorius_cassava_datasets.store.manifest import ExampleRow
from sartorius_cassava_datasets.tasks.auditing import PredictionCheck, Verdict
from sartorius_cassava_datasets.tasks.protocols.reporting import Reviewed
from sartorius_cassava_datasets.tasks.scoring import Function

WORST_PICTURED = 24


@dataclasses.dataclass(frozen=True)
class Review:
    """The findings on some predictions, and what the page needs to draw the worst."""

    score: Score
    findings: PredictionFindings
    scored: ScoredSplit
    check: PredictionCheck
    worst_answers: dict[int, object]
    """The predictions for the worst images, by index."""

    def doubtful_table(self) -> bytes:
        """A CSV file for `--exclude` and, unless targets are masks, `train_dataset(labels=)`."""
        images = self.findings["doubtful_labels"]
        # Not "error", which a target may itself be called.
        if self.check.SUGGESTS_LABELS:
            columns = self.check.label_columns
            return write_table(
                ["image_id", *columns, *(f"stored_{name}" for name in columns), "prediction_error"],
                (
                    [
                        image["image_id"],
                        *_cells(image["label"]),
                        *_cells(image["stored_label"]),
                        image["error"],
                    ]
                    for image in images
                ),
            )
        return write_table(
            ["image_id", "prediction_error"],
            ([image["image_id"], image["error"]] for image in images),
        )


def review(
    scored: ScoredSplit, predictions: Predictions, metric: str | Function | None, columns: Columns
) -> Review:
    """Scores and judges predictions in one pass, since they may come straight from a model."""
    check = Reviewed.require(scored.target, "scd report --predictions").prediction_check()
    # Nothing says whether a user's function is better high or low.
    image_score = scored.scorer.metric(None if callable(metric) else metric).of_image
    verdicts: dict[ExampleRow, Verdict] = {}
    worst: list[tuple[float, int, object]] = []

    def watch(image: ExampleRow, truth: object, answer: object) -> None:
        if scored.has_threshold:
            check.thresholds = scored.thresholds(image)
        verdict = verdicts[image] = check.verdict(truth, answer, image_score)
        if verdict.wrong:
            keep = heapq.heappush if len(worst) < WORST_PICTURED else heapq.heappushpop
            keep(worst, (verdict.error, -image.index, answer))

    score = score_split(scored, predictions, metric, columns, watch)
    ranked = sorted(verdicts, key=lambda image: (-verdicts[image].error, image.index))
    doubts = dict(check.doubts(verdicts))

    def entry(image: ExampleRow) -> VerdictEntry:
        verdict = verdicts[image]
        return {
            "image_id": image.image_id,
            "index": image.index,
            "split": image.split,
            "class": image.class_name or None,
            "truth": verdict.truth,
            "predicted": verdict.predicted,
            "error": verdict.error,
        }

    def doubtful_entry(image: ExampleRow) -> VerdictEntry:
        doubtful = entry(image)
        if labels := verdicts[image].labels:
            doubtful["label"] = check.cell(doubts[image])
            doubtful["stored_label"] = check.cell(labels[0])
        return doubtful

    findings: PredictionFindings = {
        "metric": score.metric,
        "split": score.split,
        "score": score.score,
        "counted": check.UNIT,
        "classes": _class_counts(check),
        "confusion": [
            {"truth": check.names[true], "predicted": check.names[predicted], "images": count}
            for (true, predicted), count in sorted(check.confusion.items())
        ],
        "mistakes": {
            kind: {
                "rule": rule,
                "found": sum(verdict.mistakes.get(kind, 0) for verdict in verdicts.values()),
                "images": sum(bool(verdict.mistakes.get(kind)) for verdict in verdicts.values()),
            }
            for kind, rule in check.MISTAKES.items()
        },
        "worst": [entry(image) for image in ranked if verdicts[image].wrong],
        "doubtful_labels": [doubtful_entry(image) for image in ranked if image in doubts],
    }
    fields = score.to_dict() | {"columns": list(score.columns)}
    findings = cast(PredictionFindings, {**fields, **findings})
    return Review(score, findings, scored, check, {-index: answer for _, index, answer in worst})


def _cells(label: object) -> list[object]:
    """Several targets have a cell each."""
    return label if isinstance(label, list) else [label]


def _class_counts(check: PredictionCheck) -> dict[str, ClassEntry]:
    """Each class that is true or predicted somewhere."""
    names = check.names if len(check.names) > 1 else ["all"]
    return {
        name: {
            "true": true,
            "predicted": predicted,
            "found": found,
            "precision": found / predicted if predicted else None,
            "recall": found / true if true else None,
            "f1": 2 * found / (true + predicted),
        }
        for name, (found, true, predicted) in zip(names, check.counts.T.tolist(), strict=True)
        if true or predicted
    }
