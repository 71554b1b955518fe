"""The page's sections on predictions."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator

from sartorius_cassava_datasets.evaluation.prediction_tables import describe
from sartorius_cassava_datasets.evaluation.score import Score
from sartorius_cassava_datasets.reports import figures
from sartorius_cassava_datasets.reports.finding_types import (
    PredictionFindings,
)
from sartorius_cassava_datasets.reports.markup import render_macro
from sartorius_cassava_datasets.reports.prediction_review import WORST_PICTURED, Review
from sartorius_cassava_datasets.store.configs import fold_of
from sartorius_cassava_datasets.store.prepared import Prepared

WORST_KILOBYTES = 1500
NO_PROBABILITIES = (
    "The predictions hold no probabilities, so every disagreement is listed as a doubtful label. "
    "Give a probability for each class to tell the model's mistakes from those of the labels."
)
_MOST_ROWS = 20


@dataclasses.dataclass(frozen=True)
class _ScoreCard:
    title: str
    header: list[str]
    rows: list[list[str | int]]
    summary: str
    """Empty for a table that is too short to fold away."""


def sections(prepared: Prepared, review: Review) -> str:
    """The HTML of the scores, the worst predictions and the doubtful labels."""
    findings, check = review.findings, review.check
    pair_counts = {
        (pair["truth"], pair["predicted"]): pair["images"] for pair in findings["confusion"]
    }
    confused = [
        (truth, predicted, count)
        for (truth, predicted), count in pair_counts.items()
        if truth != predicted
    ]
    doubtful = [
        [image["image_id"], image["split"], image["truth"], image["predicted"], image["error"]]
        for image in findings["doubtful_labels"]
    ]
    return render_macro(
        "predictions.html",
        "sections",
        review=findings,
        columns=describe(review.score.columns),
        has_studies=bool(review.scored.schema.traits.per) and review.scored.scorer.POOLS,
        mean_cards=_mean_cards(review.score),
        precision_card=_precision_card(findings),
        mistakes=[
            [kind, mistake["found"], mistake["images"], mistake["rule"]]
            for kind, mistake in findings["mistakes"].items()
        ],
        pair_counts=pair_counts,
        confused=sorted(confused, key=lambda row: -row[-1]),
        most_rows=_MOST_ROWS,
        verdicts=_verdicts(prepared, review),
        worst_kilobytes=WORST_KILOBYTES,
        error_meaning=check.ERROR,
        has_overlays=not check.SUGGESTS_LABELS,
        doubtful=doubtful,
        rule=NO_PROBABILITIES if check.lacks_probabilities else f"Rule: {check.RULE}",
    )


def _mean_cards(score: Score) -> Iterator[_ScoreCard]:
    def card(noun: str, header: list[str], rows: list[list[str | int]]) -> _ScoreCard:
        summary = f"{len(rows):,} in all" if len(rows) > _MOST_ROWS else ""
        return _ScoreCard(f"By {noun}", [noun.title(), *header], rows, summary)

    if targets := score.by_target.items():
        yield card("target", ["Score"], [[name, f"{value:.4f}"] for name, value in targets])
    for noun, means in (
        ("fold", score.by_fold),
        ("class", score.by_class),
        ("size", score.by_size),
    ):
        rows: list[list[str | int]] = [
            [name, f"{means[name].score:.4f}", means[name].images]
            for name in sorted(means, key=fold_of)
        ]
        if rows:
            yield card(noun, [score.metric, "Images"], rows)


def _precision_card(findings: PredictionFindings) -> _ScoreCard:
    rows: list[list[str | int]] = []
    for name, counts in findings["classes"].items():
        shares = (counts["precision"], counts["recall"], counts["f1"])
        cells = ["" if share is None else f"{share:.3f}" for share in shares]
        rows.append([name, counts["true"], counts["predicted"], counts["found"], *cells])
    summary = ""
    if len(rows) > _MOST_ROWS:
        rows.sort(key=lambda row: row[-1])
        summary = f"{len(rows):,} in all, the lowest F1 first"
    header = ["Class", "True", "Predicted", "Found", "Precision", "Recall", "F1"]
    return _ScoreCard(f"Precision and recall, in {findings['counted']}", header, rows, summary)


def _verdicts(prepared: Prepared, review: Review) -> Iterator[figures.VerdictCard]:
    doubtful = {image["index"] for image in review.findings["doubtful_labels"]}
    for image in review.findings["worst"][:WORST_PICTURED]:
        index = image["index"]
        truth = review.scored.truth(prepared.examples[index])
        marks = review.check.marks(truth, review.worst_answers[index])
        yield figures.verdict_card(prepared, image, marks, index in doubtful)
