"""Each kind's metrics, against scikit-learn or masks written out in full."""

import weakref

import numpy as np
import pandas as pd
import pytest
from sklearn import metrics

import sartorius_cassava_datasets as scd
from sartorius_cassava_datasets.tasks.classes import Classes
from sartorius_cassava_datasets.tasks.label_scoring import LabelScorer
from tests.evaluation import reference
from tests.evaluation.conftest import COUNT, NAMES


def noisy(one_hot, seed=1):
    scores = 0.3 * one_hot + 0.7 * np.random.default_rng(seed).random(one_hot.shape)
    return scores.astype(np.float32)


def test_metrics_of_a_label(toy):
    data = toy("grades")
    truth, scores = data.truth, noisy(np.eye(4)[data.truth]).astype(float)
    shares, best = scores / scores.sum(axis=1, keepdims=True), scores.argmax(axis=1)
    for metric, expected in {
        None: metrics.accuracy_score(truth, best),
        "f1": metrics.f1_score(truth, best, average="macro"),
        "F0.5": metrics.fbeta_score(truth, best, beta=0.5, average="macro"),
        "micro_f2": metrics.fbeta_score(truth, best, beta=2, average="micro"),
        "auc": metrics.roc_auc_score(np.eye(4)[truth], scores),
        "quadratic kappa": metrics.cohen_kappa_score(truth, best, weights="quadratic"),
        "log_loss": metrics.log_loss(truth, shares),
    }.items():
        assert data.score(scores, metric=metric).score == pytest.approx(expected), metric
        assert expected != 1
    assert data.score(shares, metric=metrics.log_loss).score == pytest.approx(expected)
    for metric in ("auc", "log_loss"):
        with pytest.raises(scd.DataError, match="softmax"):
            data.score(np.log(shares), metric=metric)
    result = data.score(best, metric=metrics.matthews_corrcoef)
    assert result.score == metrics.matthews_corrcoef(truth, best)
    assert (result.metric, result.by_class, result.by_image) == ("matthews_corrcoef", {}, {})


def test_one_probability_stands_for_the_second_of_two_classes(toy):
    data = toy("binary")
    scores = noisy(data.truth).astype(float)
    scores[:2] = 0, 1
    frame = pd.DataFrame({"image_id": data.ids, "label": data.truth, "p": scores})
    for given in (scores, scores[:, None], np.stack([1 - scores, scores], 1), frame):
        for metric in ("auc", metrics.roc_auc_score):
            expected = metrics.roc_auc_score(data.truth, scores)
            assert data.score(given, metric=metric).score == pytest.approx(expected)
        expected = metrics.f1_score(data.truth, scores > 0.4)
        assert data.score(given, metric="f1", threshold=0.4).score == pytest.approx(expected)


def test_kappa_asks_for_the_order_of_grades_that_only_the_alphabet_sorted(toy):
    data, order = toy("severity"), ["none", "mild", "moderate", "severe"]
    ranks = np.take([1, 2, 0, 3], data.truth)
    guesses = np.maximum(ranks - 1, 0)
    named = [order[rank] for rank in guesses]
    with pytest.raises(scd.UsageError, match=r"order.*--metric quadratic_kappa:"):
        data.score(named, metric="quadratic_kappa")
    with pytest.raises(scd.UsageError, match="name each"):
        data.score(named, metric="quadratic_kappa:none,mild")
    found = data.score(named, metric=f"quadratic_kappa:{','.join(order)}").score
    assert found == pytest.approx(metrics.cohen_kappa_score(ranks, guesses, weights="quadratic"))


def test_f1_asks_for_the_positive_class_where_the_alphabet_gives_normal(toy):
    data = toy("lesions")
    guesses = np.where(np.arange(COUNT) < 9, 0, data.truth)
    with pytest.raises(scd.UsageError, match="--metric f1:melanoma"):
        data.score(guesses, metric="f1")
    expected = metrics.f1_score(data.truth, guesses, pos_label=0)
    assert data.score(guesses, metric="f1:melanoma").score == pytest.approx(expected)


def by_alphabet(names):
    return LabelScorer(Classes(sorted(names)), ordered=False)


def test_the_names_of_two_classes_are_read_word_by_word():
    doubtful = "glioma/notumor def_front/ok_front ai/human fire/nofire Demented/NonDemented"
    for pair in [*doubtful.split(), "blight leaf/healthy leaf", "benign/normal", "mask/no_mask"]:
        assert by_alphabet(pair.split("/")).positive is None, pair
    plain = "cat/dog no/yes 0/1 benign/malignant healthy/unhealthy cyst/nodule no_tumor/tumor"
    for pair in plain.split():
        assert by_alphabet(pair.split("/")).positive == 1, pair


@pytest.mark.parametrize("grades", [["g1", "g2", "g10"], ["0-none", "5-mild", "10-severe"]])
def test_kappa_takes_the_order_from_numbers_in_the_names(grades):
    scorer, truth, guesses = by_alphabet(grades), [0, 1, 2, 2, 0], [0, 2, 1, 2, 1]
    numbers = np.array([scorer.classes.find(grade) for grade in grades])
    found = scorer.metric("quadratic_kappa").combine(numbers[truth], numbers[guesses])
    assert found == pytest.approx(metrics.cohen_kappa_score(truth, guesses, weights="quadratic"))


@pytest.mark.parametrize("column", ["target", "pred", "p_mel", "malignant"])
def test_a_lone_probability_of_a_class_in_doubt_must_name_it(toy, column):
    data = toy("lesions")
    frame = pd.DataFrame({"id": data.ids, column: 0.9 - 0.8 * data.truth})
    with pytest.raises(scd.DataError, match="p_melanoma"):
        data.score(frame, metric="auc")
    assert data.score(frame.rename(columns={column: "p_melanoma"}), metric="auc").score == 1


def test_a_lone_logit_passes_a_sigmoid(toy):
    data = toy("binary")
    frame = pd.DataFrame({"id": data.ids, "logits": np.log(3) * (2 * data.truth - 1)})
    assert data.score(frame, metric="log_loss").score == pytest.approx(-np.log(0.75))


def test_the_truth_alone_is_no_prediction(toy):
    data = toy("binary")
    frame = pd.DataFrame({"id": data.ids, "y_true": data.truth, "fold": 0})
    with pytest.raises(scd.DataError, match="named as the truth"):
        data.score(frame)
    assert data.score(frame.assign(pred=0)).score == 0.5


def test_metrics_of_several_labels(toy):
    data = toy("labels")
    truth, scores = data.truth, noisy(data.truth)
    on = scores > 0.5
    for metric, expected in {
        None: metrics.f1_score(truth, on, average="samples", zero_division=1),
        "f2": metrics.fbeta_score(truth, on, beta=2, average="samples", zero_division=1),
        "macro_f1": metrics.f1_score(truth, on, average="macro"),
        "micro_f1": metrics.f1_score(truth, on, average="micro"),
        "accuracy": metrics.accuracy_score(truth, on),
        "auc": metrics.roc_auc_score(truth, scores),
        "log_loss": metrics.log_loss(truth.ravel(), scores.ravel()),
    }.items():
        assert data.score(scores, metric=metric).score == pytest.approx(expected), metric
    expected = metrics.f1_score(truth, scores > [0.5, 0.2, 0.5], average="micro")
    for threshold in ({"scab": 0.2}, [0.5, 0.2, 0.5]):
        assert data.score(scores, metric="micro_f1", threshold=threshold).score == expected
    named = [[NAMES[n] for n in np.flatnonzero(row)] for row in on]
    for given in (named, [" ".join(row) for row in named], [str(row) for row in named]):
        assert data.score(given).score == data.score(scores).score


def test_metrics_of_a_value(toy):
    data = toy("value")
    values = noisy(data.truth)
    result = data.score(values[:, None])
    assert result.score == pytest.approx(metrics.root_mean_squared_error(data.truth, values))
    rows = scd.open_prepared(data.name, data.data_dir).rows("fold2")
    fold = [data.ids.index(row.image_id) for row in rows]
    expected = metrics.root_mean_squared_error(data.truth[fold], values[fold])
    assert result.by_fold["fold2"].score == pytest.approx(expected)
    expected = metrics.mean_absolute_error(data.truth, values)
    assert data.score(values, metric="mae").score == pytest.approx(expected)


def iou(truth, guess):
    return (truth & guess).sum() / (truth | guess).sum() if (truth | guess).any() else 1


@pytest.mark.parametrize("kind", ["mask", "channels", "class_map"])
def test_metrics_of_masks_go_class_by_class(toy, kind):
    data = toy(kind)
    given = np.roll(data.truth, 1, axis=2)
    given[::4] = 0
    truth, guess = (m == [1, 2, 3] if kind == "class_map" else m > 0 for m in (data.truth, given))
    pairs = [(truth[n, ..., c], guess[n, ..., c]) for n, c in np.ndindex(COUNT, truth.shape[3])]
    forms = [given, guess * 0.8]
    if kind == "class_map":
        forms.append(np.eye(4)[given[..., 0]] * 7 - 3)
    for metric, function in {
        None: reference.dice,
        "iou": iou,
        "precision": lambda a, b: reference.precision([a], [b]),
    }.items():
        expected = np.mean([function(*pair) for pair in pairs])
        for form in forms:
            assert data.score(form, metric=metric).score == pytest.approx(expected)
    same = data.score(given, metric=lambda truths, guesses: (truths == guesses).mean())
    assert same.score == pytest.approx((truth == guess).mean())


def test_each_channel_may_have_its_own_threshold(toy):
    data = toy("channels")
    faint = data.truth * [0.9, 0.3, 0.9]
    assert data.score(faint).score < 0.8
    assert data.score(faint, threshold={"scab": 0.25}).score == 1
    with pytest.raises(scd.UsageError, match="each of rust, scab and mildew"):
        data.score(faint, threshold={"blight": 0.25})
    with pytest.raises(scd.DataError, match=r"not \(height, width, 3\)"):
        data.score(faint[..., :1])


def test_each_organ_may_have_its_own_threshold(prepare, dummy_data):
    masks = reference.hubmap_masks(dummy_data / "hubmap-organ-segmentation")
    name = "hubmap_organs/64px"
    faint = {key: mask * 0.3 for key, mask in masks.items()}
    result = scd.score(name, faint, threshold={"lung": 0.2}, data_dir=prepare(name))
    assert (result.by_class["lung"].score, result.by_class["kidney"].score) == (1, 0)


def test_objects_match_within_their_class(toy):
    data = toy("objects")
    moved = np.roll(data.truth, 1, axis=3)
    expected = np.mean(list(map(reference.precision, data.truth, moved)))
    labelled = [{"masks": list(masks), "labels": NAMES} for masks in moved]
    for given in (labelled, np.moveaxis(moved, 1, 3) * 0.9):
        assert data.score(given).score == pytest.approx(expected)
    outlines = moved.max(axis=1) * 0.9
    with pytest.raises(scd.DataError, match="no class"):
        data.score(outlines)
    assert data.score(outlines, metric="outline_precision").score == pytest.approx(expected)
    # One hit, of three true objects and two predicted ones.
    wrong = [{"masks": list(masks[:2]), "labels": [0, 2]} for masks in data.truth]
    assert data.score(wrong).score == pytest.approx(1 / 4)
    assert data.score(wrong, metric="f2").score == pytest.approx(5 / (5 + 4 * 2 + 1))
    union = np.mean(
        [reference.dice(a.max(0), b.max(0)) for a, b in zip(data.truth, moved, strict=True)]
    )
    assert data.score(labelled, metric="dice").score == pytest.approx(union)
    assert data.score(labelled, metric=scd.mean_precision).score == pytest.approx(expected)


@pytest.mark.parametrize("metric", ["dice", "f0", "f", "rmse", 3])
def test_a_metric_of_another_kind_is_refused_with_the_choices(toy, metric):
    with pytest.raises(scd.UsageError, match="accuracy, f<beta>"):
        toy("names").score({}, metric=metric)


def test_only_one_output_is_held_at_a_time(toy):
    data, made = toy("mask"), []

    def output(mask):
        assert not any(earlier() is not None for earlier in made)
        made.append(weakref.ref(array := mask * 0.9))
        return array

    assert (
        data.score((key, output(m)) for key, m in zip(data.ids, data.truth, strict=True)).score == 1
    )


def test_probabilities_may_be_off_by_rounding(toy):
    for kind, metric, best in (("mask", None, 1), ("labels", "log_loss", 0)):
        blended = toy(kind).truth * 1.0000002 - 1e-7
        assert toy(kind).score(blended, metric=metric).score == pytest.approx(best, abs=1e-5)
