"""The threshold is the best there is, and its score comes from folds that did not choose it."""

import weakref

import numpy as np
import pytest
import tensorflow_datasets as tfds
from sklearn import metrics

import sartorius_cassava_datasets as scd
from sartorius_cassava_datasets.store.prepared import open_prepared
from tests.toys import build_toy


def best(data, outputs, **options):
    pairs = zip(data.ids, outputs, strict=True)
    return scd.best_threshold(data.name, pairs, data_dir=data.data_dir, **options)


def folds_of(data):
    rows = open_prepared(data.name, data.data_dir).examples
    splits = {row.image_id: row.split for row in rows}
    return np.array([splits[image_id] for image_id in data.ids])


def noisy(truth, dtype=np.float32):
    return (0.2 * truth + np.random.default_rng(1).uniform(0, 0.5, truth.shape)).astype(dtype)


@pytest.mark.parametrize(
    ("metric", "reference"),
    [
        ("accuracy", metrics.accuracy_score),
        ("pf1", metrics.f1_score),
        ("f2:0", lambda t, p: metrics.fbeta_score(t, p, beta=2, pos_label=0)),
        ("macro_f1", lambda t, p: metrics.f1_score(t, p, average="macro")),
        ("macro_recall", metrics.balanced_accuracy_score),
        ("quadratic_kappa", metrics.cohen_kappa_score),
    ],
)
def test_two_classes_get_the_best_of_all_thresholds(toy, metric, reference):
    data = toy("binary")
    outputs = noisy(data.truth) / 1000  # Far below any grid.
    result = best(data, outputs, metric=metric)
    highest = max(reference(data.truth, outputs > t) for t in [0, *outputs])
    assert result.fitted_score == pytest.approx(highest)
    found = data.score(outputs, metric=metric, threshold=result.threshold)
    assert (found.metric, found.score) == (result.metric, pytest.approx(highest))
    cuts = np.array([result.by_fold[fold].threshold for fold in folds_of(data)])
    assert result.score == pytest.approx(reference(data.truth, outputs > cuts))


def test_a_fold_has_no_say_in_its_own_threshold(toy):
    data = toy("binary")
    outputs, inside = noisy(data.truth), folds_of(data) == "fold0"
    first = best(data, outputs, metric="f1").by_fold["fold0"].threshold
    others = data.truth[~inside], outputs[~inside]
    figures = [metrics.f1_score(others[0], others[1] > t) for t in (first, 0, *others[1])]
    assert figures[0] == max(figures)
    outputs[inside] = first + np.linspace(-1e-4, 1e-4, inside.sum())
    assert best(data, outputs, metric="f1").by_fold["fold0"].threshold == first


def test_a_single_fold_is_cut_into_parts(toy):
    data = toy("binary")
    inside = np.flatnonzero(folds_of(data) == "fold0")
    # One negative lies above every positive, and one positive below the rest.
    outputs = {data.ids[n]: 0.2 + 0.4 * data.truth[n] for n in inside}
    outputs[data.ids[inside[data.truth[inside] == 1][0]]] = 0.25
    result = scd.best_threshold(f"{data.name}_fold0", outputs, data_dir=data.data_dir)
    assert list(result.by_fold) == [f"part{n}" for n in range(1, 6)]
    assert (result.fitted_score, result.score) == (1, pytest.approx(1 - 1 / len(inside)))


@pytest.mark.parametrize(
    ("metric", "average"), [("f2", "samples"), ("macro_f2", "macro"), ("micro_f2", "micro")]
)
def test_several_labels_share_a_threshold(toy, metric, average):
    def reference(cuts):
        chosen = outputs.astype(float) > cuts
        return metrics.fbeta_score(data.truth, chosen, beta=2, average=average, zero_division=1)

    data = toy("labels")
    outputs = noisy(data.truth).round(1)
    result = best(data, outputs, metric=metric)
    assert result.fitted_score == pytest.approx(max(map(reference, np.arange(8) / 10 + 0.05)))
    assert result.fitted_score == pytest.approx(reference(result.threshold))
    cuts = np.array([[result.by_fold[fold].threshold] for fold in folds_of(data)])
    assert result.score == pytest.approx(reference(cuts))


def test_several_yes_no_targets_share_a_threshold(tmp_path):
    truth = np.random.default_rng(0).integers(2, size=(20, 2))
    features = {name: tfds.features.ClassLabel(names=["0", "1"]) for name in "ab"}
    name = build_toy(tmp_path, features, [{"a": a, "b": b} for a, b in truth], TARGETS=("a", "b"))
    outputs = {f"{n}.png": {"a": a, "b": b} for n, (a, b) in enumerate(noisy(truth))}
    options = {"metric": "f1", "weights": [3, 1], "data_dir": tmp_path}
    result = scd.best_threshold(name, outputs, **options)
    each = metrics.f1_score(truth, noisy(truth) > result.threshold, average=None)
    assert result.fitted_score == pytest.approx(np.average(each, weights=[3, 1]))
    assert result.fitted_score > scd.score(name, outputs, **options).score


@pytest.mark.parametrize("metric", ["dice", "iou", "precision", "global_dice"])
@pytest.mark.parametrize(("kind", "dtype"), [("mask", np.float16), ("channels", np.float32)])
def test_a_masks_threshold_gives_its_figure_in_score(toy, tmp_path, kind, dtype, metric):
    data = toy(kind)
    # Values that lie on the thresholds, and for the channels at half the size.
    outputs = noisy(2 * data.truth, np.float64).round(2).astype(dtype)
    outputs = outputs[:, ::2, ::2] if kind == "channels" else outputs
    result = best(data, outputs, metric=metric)
    found = data.score(outputs, metric=metric, threshold=result.threshold).score
    assert found == pytest.approx(result.fitted_score, abs=1e-12)
    assert found >= data.score(outputs, metric=metric, threshold=0.45).score


def test_global_dice_is_that_of_all_pixels_at_once(toy):
    data = toy("channels")
    outputs = noisy(data.truth)

    def reference(cuts):
        return metrics.f1_score(data.truth.ravel(), (outputs > np.float32(cuts)).ravel())

    assert data.score(outputs, metric="global_dice").score == pytest.approx(reference(0.5))
    result = best(data, outputs, metric="global_dice")
    cuts = np.array([result.by_fold[fold].threshold for fold in folds_of(data)])
    assert result.score == pytest.approx(reference(cuts[:, None, None, None]))


@pytest.mark.parametrize("metric", ["precision", "global_dice"])
def test_objects_are_found_anew_at_each_threshold(toy, metric):
    data = toy("objects")
    outputs = np.moveaxis(data.truth, 1, 3) * 0.15 + 0.11
    result = best(data, outputs, metric=metric)
    assert (result.threshold, result.score, result.fitted_score) == (0.2, 1, 1)
    assert data.score(outputs, metric=metric, threshold=0.2).score == 1


@pytest.mark.parametrize(
    ("kind", "header"), [("binary", "id,target"), ("labels", "id,rust,scab,mildew")]
)
def test_the_default_threshold_keeps_probabilities_and_the_best_does_not(
    toy, tmp_path, kind, header
):
    def written(threshold):
        pairs = zip(data.ids, outputs, strict=True)
        options = {"split": None, "sample": sample, "data_dir": data.data_dir}
        scd.write_submission(data.name, pairs, path, threshold=threshold, **options)
        return np.loadtxt(path, delimiter=",", skiprows=1, usecols=range(1, 1 + columns))

    data, columns = toy(kind), header.count(",")
    sample, path = tmp_path / "sample.csv", tmp_path / "out.csv"
    sample.write_text("\n".join([header, *(key + ",0.5" * columns for key in data.ids)]))
    outputs = 0.4995 + data.truth / 1000  # 0.5 parts them.
    assert written(0.5) == pytest.approx(outputs)
    assert (written(best(data, outputs).threshold) == data.truth).all()


def test_the_first_of_two_classes_may_have_the_threshold(toy):
    data = toy("pets")
    outputs = np.where(data.truth[:, None], [0.1, 0.9], [0.3, 0.7])
    assert data.score(outputs, threshold={"cat": 0.2}).score == 1


def test_no_mask_is_kept(toy):
    data, references = toy("mask"), []

    def outputs():
        for truth in data.truth:
            assert sum(reference() is not None for reference in references) <= 1
            references.append(weakref.ref(output := noisy(truth)))
            yield output

    assert best(data, outputs()).images == len(references) == len(data.ids)


@pytest.mark.parametrize(
    ("kind", "metric", "error", "message"),
    [
        ("binary", "auc", scd.UsageError, "No threshold changes the AUC. Choose one of accuracy"),
        ("binary", "f1", scd.DataError, "predictions are classes"),
        ("names", "f1", scd.UsageError, "needs two classes"),
        ("value", None, scd.UsageError, "no threshold to choose"),
        ("mask", None, scd.DataError, "'0.png'.*give probabilities"),
        ("objects", None, scd.DataError, "'0.png'.*give probabilities"),
    ],
)
def test_what_no_threshold_changes_is_refused(toy, kind, metric, error, message):
    data = toy(kind)
    with pytest.raises(error, match=message):
        best(data, data.truth, metric=metric)
