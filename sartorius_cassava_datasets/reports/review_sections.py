"""The page's sections on predictions."""

from __future__ import annotations

import collections
from collections.abc import Iterator, Sequence

from markupsafe import Markup

from sartorius_cassava_datasets.reports import figures
from sartorius_cassava_datasets.reports.markup import (
    badge,
    folded,
    join,
    listing,
    note,
    number,
    section,
    table,
    tag,
    within,
)
from sartorius_cassava_datasets.reports.relations import Json
from sartorius_cassava_datasets.reports.review import WORST_PICTURED, Review
from sartorius_cassava_datasets.scoring.readings import describe
from sartorius_cassava_datasets.store.configs import fold_of
from sartorius_cassava_datasets.store.prepared import Prepared
from sartorius_cassava_datasets.wording import counted

WORST_KILOBYTES = 1500
NO_PROBABILITIES = (
    "The predictions hold no probabilities, so every disagreement is listed as a doubtful label. "
    "Give a probability for each class to tell the model's mistakes from those of the labels."
)
_MOST_ROWS = 20


def sections(prepared: Prepared, review: Review) -> Iterator[Markup]:
    found = review.findings
    columns = f", from {describe(found['columns'])}" if found["columns"] else ""
    yield section(
        "scores",
        join("Scores", badge(f"{found['metric']} {found['score']:.4f}")),
        note(f"{counted(found['images'], 'image')}, {found['split']}{columns}."),
        tag("div", *_score_cards(found), class_="panels"),
    )
    if found["confusion"]:
        yield section("confusion", "Confusion matrix", _confusion(found))
    yield section("worst", "Worst predictions", _worst(prepared, review))
    yield section("doubtful_labels", _doubtful_title(found), _doubtful(review))


def _card(title: str, header: Sequence[str], rows: list[list], worst_by: int | None) -> Markup:
    """A long table is folded, and sorted by the column `worst_by` if there is one."""
    summary = f"{len(rows):,} in all"
    if len(rows) > _MOST_ROWS and worst_by is not None:
        rows = sorted(rows, key=lambda row: row[worst_by])
        summary += f", the lowest {header[worst_by]} first"
    content = listing(header, rows, iter, "numbers")
    shown = folded(summary, content) if len(rows) > _MOST_ROWS else content
    return tag("div", tag("h3", title), shown, class_="card")


def _score_cards(found: Json) -> Iterator[Markup]:
    for noun in ("fold", "class"):
        parts = sorted(found[f"by_{noun}"].items(), key=lambda part: fold_of(part[0]))
        if rows := [[name, f"{mean['score']:.4f}", mean["images"]] for name, mean in parts]:
            yield _card(f"By {noun}", [noun.title(), found["metric"], "Images"], rows, None)
    rows = [
        [name, counts["true"], counts["predicted"], counts["found"]]
        + ["" if counts[k] is None else f"{counts[k]:.3f}" for k in ("precision", "recall", "f1")]
        for name, counts in found["classes"].items()
    ]
    if rows:
        header = ["Class", "True", "Predicted", "Found", "Precision", "Recall", "F1"]
        title = f"Precision and recall, in {found['counted']}"
        yield tag("div", _card(title, header, rows, -1), class_="wide")


def _confusion(found: Json) -> Markup:
    names, pairs = list(found["classes"]), found["confusion"]
    if len(names) > _MOST_ROWS:
        rows = [list(pair.values()) for pair in pairs if pair["truth"] != pair["predicted"]]
        rows.sort(key=lambda row: -row[-1])
        header = ["Truth", "Predicted", "Images"]
        return join(
            note(f"With {len(names):,} classes, the confused pairs are listed, commonest first."),
            listing(header, rows[:_MOST_ROWS], iter),
            folded(f"The other {len(rest):,}", listing(header, rest, iter))
            if (rest := rows[_MOST_ROWS:])
            else "",
        )
    counts = collections.Counter({(p["truth"], p["predicted"]): p["images"] for p in pairs})

    def cell(true: str, predicted: str) -> Markup:
        if not (count := counts[true, predicted]):
            return tag("td")
        share, tone = count / found["classes"][true]["true"], "good" if true == predicted else "bad"
        return tag("td", number(count), class_=tone, style=f"--share:{share:.0%}")

    matrix = [tag("tr", tag("td", true), *(cell(true, name) for name in names)) for true in names]
    return join(
        note("A row for each true class, a column for each predicted one; shaded by row."),
        table(["", *names], matrix, "numbers matrix"),
    )


def _worst(prepared: Prepared, review: Review) -> Markup:
    worst, judge = review.findings["worst"], review.judge
    if not worst:
        return note("Every prediction is right.")
    doubtful = {image["index"] for image in review.findings["doubtful_labels"]}

    def card(image: Json) -> Markup:
        index = image["index"]
        truth = judge.ids(review.task.truth(prepared.examples[index]))
        guess = judge.ids(review.worst_answers[index])
        mark = badge("doubtful label", "warn") if index in doubtful else ""
        return figures.verdict_card(prepared, image, truth, guess, mark)

    cards = within(WORST_KILOBYTES, map(card, worst[:WORST_PICTURED]))
    mistaken = counted(len(worst), "image")
    return join(
        note(f"Pictured: {len(cards):,} of {mistaken} with a mistake. {judge.ERROR}"),
        tag("div", *cards, class_="verdicts pairs" if review.task.scorer.RUNS else "verdicts"),
    )


def _doubtful_title(found: Json) -> Markup:
    count = len(found["doubtful_labels"])
    return join("Labels most likely wrong", badge(number(count), "warn" if count else "good"))


def _doubtful(review: Review) -> Markup:
    rule = NO_PROBABILITIES if review.judge.lacks_probabilities else f"Rule: {review.judge.RULE}"
    if not (images := review.findings["doubtful_labels"]):
        return note(f"None. {rule}")
    keys = ("image_id", "split", "truth", "predicted", "error")
    header = ["Image", "Split", "Truth", "Predicted", "Error"]
    rows = listing(header, images, lambda image: map(image.get, keys))
    return join(
        note(f"{rule} Look before you change them: a model can be sure and wrong."),
        note("--doubtful-labels FILE.csv writes this list, and `scd show --id` draws any image."),
        folded(f"All {len(images):,}, worst first", rows) if len(images) > _MOST_ROWS else rows,
    )
