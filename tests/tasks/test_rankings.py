"""One label: ranked names, a label that training never shows, and thousands of classes."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
import tensorflow_datasets as tfds

import sartorius_cassava_datasets as scd
from sartorius_cassava_datasets.tasks.classes import Classes
from sartorius_cassava_datasets.tasks.label_scoring import LabelCheck, LabelScorer
from sartorius_cassava_datasets.tasks.scoring import ScoreSettings
from tests.tasks.test_several_targets import IDS, TESTS, Toy, by_id, table

NAMES = ["ann", "bob", "cy", "di", "ed", "flo", "gus"]
TRUTHS = [*NAMES[:5], *NAMES[:5], "flo", "gus"]
NEW = "new_individual"
RANKED = ["bob", NEW, "bob", "ann", "cy", "di"]
SAMPLE = table("image,predictions", TESTS, [f"ann bob cy di {NEW}"] * 2)


@pytest.fixture(scope="module")
def whales(tmp_path_factory):
    features = {"label": tfds.features.ClassLabel(names=NAMES)}
    return Toy(tmp_path_factory.mktemp("whales"), features, [{"label": t} for t in TRUTHS], ())


def test_a_repeated_or_unseen_label_uses_up_a_place(whales):
    ranked = by_id([RANKED] * len(IDS))
    score = whales.score(ranked, metric="map@5")
    assert [score.by_image[key] for key in IDS[:5]] == [1 / 4, 1, 1 / 5, 0, 0]
    assert score.score == pytest.approx(2 * 1.45 / 12)
    text = whales.submit(ranked, split=None)
    assert whales.score(text, metric="map@6").score == pytest.approx(2 * (1.45 + 1 / 6) / 12)
    assert whales.score(text, metric="map@1").score == pytest.approx(2 / 12)


def test_an_image_of_a_class_in_no_other_fold_may_count_as_new(whales):
    score = whales.score(by_id([RANKED] * len(IDS)), metric=f"map@5:{NEW}")
    assert [score.by_image[key] for key in IDS[-2:]] == [1 / 2, 1 / 2]


def test_scores_are_ranked(whales):
    scores = np.random.default_rng(0).integers(4, size=(len(IDS), len(NAMES))) / 4  # With ties.
    ranks = [
        sorted(NAMES, key=lambda name, row=row: -row[NAMES.index(name)]).index(truth) + 1
        for row, truth in zip(scores, TRUTHS, strict=True)
    ]
    expected = np.mean([1 / rank if rank <= 3 else 0 for rank in ranks])
    assert whales.score(by_id(scores), metric="map@3").score == pytest.approx(expected)


def test_a_ranked_submission_has_the_best_five(whales):
    outputs = {"t0.png": np.array([NEW, *NAMES]), "t1.png": np.arange(7) / 21}
    assert whales.submit(outputs, SAMPLE).splitlines()[1:] == [
        f"t0.png,{NEW} ann bob cy di",
        "t1.png,gus flo ed di cy",
    ]


def test_a_ranking_of_all_class_numbers_is_not_taken_for_scores(whales):
    order = np.array([3, 0, 6, 1, 2, 5, 4])
    with pytest.raises(scd.DataError, match="may be a ranking or scores"):
        whales.score(by_id([order] * len(IDS)), metric="map@5")
    names = by_id([np.array(NAMES)[order]] * len(IDS))
    assert whales.score(names, metric="map@5").by_image["0.png"] == 1 / 2


def test_the_best_classes_may_be_given_by_number(whales):
    score = whales.score(by_id([np.array([3, 0, 6])] * len(IDS)), metric="map@5")
    assert [score.by_image[key] for key in IDS[:4]] == [1 / 2, 0, 0, 1]


def test_a_metric_without_ranks_refuses_a_list(whales):
    text = table("image,label", IDS, ["ann bob"] * len(IDS))
    with pytest.raises(scd.DataError, match=r"lists several classes.*map@1"):
        whales.score(text)
    assert whales.score(text, metric="map@1").score == pytest.approx(2 / 12)


def test_a_series_of_scores_goes_by_its_names(whales):
    backwards = pd.get_dummies(pd.Series(TRUTHS, IDS), dtype=float).iloc[:, ::-1]
    assert whales.score(backwards.iterrows()).score == 1


def test_votes_for_each_class_are_not_taken_for_a_ranking(whales):
    with pytest.raises(scd.DataError, match="'0 3 1 0 0 1 0' is not a known class"):
        whales.score(by_id(["0 3 1 0 0 1 0"] * len(IDS)), metric="map@5")


@pytest.mark.parametrize("names", [["ann", "bobb"], [NEW, "bobb", "ann"], ["bobb", NEW]])
def test_a_misspelt_name_is_not_taken_for_a_new_one(whales, names):
    with pytest.raises(scd.DataError, match="'bobb' is not a known class"):
        whales.score(by_id([names] * len(IDS)), metric="map@5")
    with pytest.raises(scd.DataError, match="'bobb' is not a known class"):
        whales.submit(dict.fromkeys(TESTS, names), SAMPLE)


def test_the_sample_or_the_metric_may_name_the_unseen_label(whales):
    names = ["stranger", "ann"]
    text = whales.submit(dict.fromkeys(TESTS, names), SAMPLE.replace(NEW, "stranger"))
    assert text.endswith("t1.png,stranger ann\n")
    assert whales.score(by_id([names] * 12), metric="map@5:stranger").by_image["11.png"] == 1


def test_the_report_takes_an_unseen_label(whales):
    ranked = by_id([[NEW, "ann"] if n in (1, 11) else [truth] for n, truth in enumerate(TRUTHS)])
    worst = whales.review(ranked, metric="map@5")["predictions"]["worst"]
    assert [(image["image_id"], image["predicted"]) for image in worst] == [("1.png", NEW)]


def scored(scorer, choice, truths, outputs, threshold=0.5):
    metric, limits = scorer.metric(choice), np.full(len(scorer.classes), threshold)
    rows = [
        metric.measure(scorer.truth({"class_name": truth}), scorer.accept(output, (1, 1), limits))
        for truth, output in zip(truths, outputs, strict=True)
    ]
    return metric.totals(rows).score(np.ones(len(rows), int))


def test_pf1_takes_probabilities_unless_a_threshold_is_given():
    scorer, images = LabelScorer(Classes(["0", "1"])), (["1", "1", "0"], [0.9, 0.3, 0.4])
    assert scored(scorer, "pf1", *images) == pytest.approx(2 * 1.2 / 3.6)
    cutting = scorer.using(ScoreSettings(has_threshold=True))
    assert scored(cutting, "pf1", *images) == pytest.approx(2 / 3)
    assert scored(cutting, "pf1", *images, threshold=0.2) == pytest.approx(4 / 5)


def test_pauc_asks_for_the_positive_class_where_only_the_alphabet_chose():
    scorer = LabelScorer(Classes(["melanoma", "normal"]), ordered=False)
    images = ["melanoma", "melanoma", "normal", "normal", "normal"], [0.1, 0.6, 0.5, 0.7, 0.8]
    with pytest.raises(scd.UsageError, match=r"--metric pauc:0\.9:melanoma"):
        scorer.metric("pauc:0.9")
    assert scored(scorer, "pauc:0.9:melanoma", *images) == pytest.approx(0.1 * 2 / 3)
    assert scored(scorer, "pauc:normal", *images) == pytest.approx(0.2 / 2)


def test_thousands_of_classes_need_no_array_by_images_or_by_classes():
    count, images = 15_000, 100
    scorer = LabelScorer(Classes([f"w{n}" for n in range(count)]))
    truths, scores = scorer.classes.names[:images], np.full(count, 0.5 / count)
    scores[0] += 0.5
    check = LabelCheck(scorer)
    scored(scorer, "accuracy", truths, [0] * images)  # Makes the tables of names.
    tracemalloc.start()
    try:
        for metric in ("macro_recall", "map@5", "log_loss", "quadratic_kappa"):
            assert np.isfinite(scored(scorer, metric, truths, [scores] * images))
        guess = scorer.accept(scores, (1, 1), np.array([0.5]))
        for truth in truths:
            check.verdict(scorer.truth({"class_name": truth}), guess, max)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert len(check.confusion) == images
    assert peak < 2 * count * images
