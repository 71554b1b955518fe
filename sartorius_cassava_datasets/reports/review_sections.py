"""The page's sections on predictions."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterator

from sartorius_cassava_datasets.evaluation.prediction_tables import describe
from sartorius_cassava_datasets.reports import figures
from sartorius_cassava_datasets.reports.markup import render_macro
from sartorius_cassava_datasets.reports.prediction_review import WORST_PICTURED, Review
from sartorius_cassava_datasets.reports.related_groups import Json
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
    findings, check = review.findings, review.check
    pair_counts = {(p["truth"], p["predicted"]): p["images"] for p in findings["confusion"] or ()}
    confused = [
        [truth, guess, count] for (truth, guess), count in pair_counts.items() if truth != guess
    ]
    keys = ("image_id", "split", "truth", "predicted", "error")
    return render_macro(
        "predictions.html",
        "sections",
        review=findings,
        columns=describe(findings["columns"]) if findings["columns"] else "",
        mean_cards=_mean_cards(findings),
        precision_card=_precision_card(findings),
        pair_counts=pair_counts,
        confused=sorted(confused, key=lambda row: -row[-1]),
        most_rows=_MOST_ROWS,
        verdicts=_verdicts(prepared, review),
        worst_kilobytes=WORST_KILOBYTES,
        error_meaning=check.ERROR,
        has_overlays=not check.SUGGESTS_LABELS,
        doubtful=[[image.get(key) for key in keys] for image in findings["doubtful_labels"]],
        rule=NO_PROBABILITIES if check.lacks_probabilities else f"Rule: {check.RULE}",
    )


def _mean_cards(findings: Json) -> Iterator[_ScoreCard]:
    for noun in ("fold", "class"):
        parts = sorted(findings[f"by_{noun}"].items(), key=lambda part: fold_of(part[0]))
        if rows := [[name, f"{mean['score']:.4f}", mean["images"]] for name, mean in parts]:
            summary = f"{len(rows):,} in all" if len(rows) > _MOST_ROWS else ""
            yield _ScoreCard(
                f"By {noun}", [noun.title(), findings["metric"], "Images"], rows, summary
            )


def _precision_card(findings: Json) -> _ScoreCard:
    rows = [
        [name, counts["true"], counts["predicted"], counts["found"]]
        + ["" if counts[k] is None else f"{counts[k]:.3f}" for k in ("precision", "recall", "f1")]
        for name, counts in findings["classes"].items()
    ]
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
        truth = review.check.ids(review.scored.truth(prepared.examples[index]))
        guess = review.check.ids(review.worst_answers[index])
        yield figures.verdict_card(prepared, image, truth, guess, index in doubtful)
