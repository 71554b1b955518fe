"""Predictions as people hold them, and the choice among a table's columns."""

import numpy as np
import pandas as pd
import pytest
import tensorflow_datasets as tfds

import sartorius_cassava_datasets as scd
from tests.evaluation import reference
from tests.evaluation.conftest import COUNT, NAMES
from tests.toys import build_toy

TRUTH = np.arange(COUNT) % 3
GUESS = np.where(np.arange(COUNT) < 6, (TRUTH + 1) % 3, TRUTH)
SCORES = np.eye(3)[GUESS] * 0.7 + 0.1
OTHER = np.roll(TRUTH, 1)


def each(pattern, values, names=range(3)):
    return {pattern.format(name): values[:, n] for n, name in enumerate(names)}


@pytest.fixture(params=["file", "frame"])
def table(request, tmp_path):
    def make(data, columns):
        frame = pd.DataFrame({"image_id": data.ids, **columns})[::-1]
        frame.to_csv(tmp_path / "oof.csv")
        return frame if request.param == "frame" else tmp_path / "oof.csv"

    return make


@pytest.mark.parametrize(
    ("columns", "first"),
    [
        ({"label": TRUTH, "output": GUESS}, "output"),
        ({"label": GUESS, "y_true": TRUTH}, "label"),
        ({"truth": TRUTH, "x": np.take(NAMES, GUESS)}, "x"),
        ({"label": OTHER, "pred": GUESS, "x": TRUTH}, "pred"),
        ({"label": GUESS, "score": SCORES.max(axis=1), "camera": "Nikon"}, "label"),
        ({"label": TRUTH, "kfold": OTHER, "loss": SCORES[:, 0], "yHat": GUESS}, "yHat"),
        ({"label": TRUTH, **each("c{}", SCORES)}, "c0"),
        ({"label": TRUTH, **each("{}", np.log(SCORES), [1, 2, 3])}, "1"),
        ({"label": TRUTH, "pred": GUESS, **each("p_{}", SCORES)}, "p_0"),
        (each("{} prob", SCORES[:, ::-1], NAMES[::-1]), "rust prob"),
        (each("{}", np.eye(3)[TRUTH], NAMES) | each("oof_{}", SCORES, NAMES), "oof_rust"),
        ({"label": TRUTH, "probs": list(SCORES)}, "probs"),
        ({"label": GUESS, "again": GUESS, "note": ""}, "label"),
    ],
)
def test_the_predictions_are_scored_and_not_the_truth(toy, table, columns, first):
    result = toy("names").score(table(toy("names"), columns))
    assert (result.score, result.columns[0]) == (0.8, first)
    assert f"scored: {first!r}" in str(result)


def test_perfect_predictions_score_one(toy, table):
    data = toy("names")
    for columns in ({"pred": TRUTH}, each("c{}", np.eye(3)[TRUTH] * 0.7 + 0.1), {"fold": OTHER}):
        assert data.score(table(data, {"label": TRUTH, **columns})).score == 1


@pytest.mark.parametrize(
    "columns",
    [
        {"label": TRUTH, "a": GUESS, "b": OTHER},
        {"label": OTHER, **each("c{}", SCORES)},
        each("a{}", SCORES) | each("b{}", SCORES**2),
        {"label": TRUTH, "x": GUESS},
        {"label": GUESS, "target": TRUTH},
        {"Predicted": TRUTH, "x": GUESS},
        {"label": TRUTH, "disease": "blight"},
        {"label": TRUTH, "epoch_9": GUESS},
        {"label": GUESS, "top1": [f"tensor({n})" for n in OTHER]},
        {"pred1": GUESS, "pred2": OTHER, "pred3": TRUTH},
        {"label": TRUTH, **each("c{}", SCORES, range(2))},
    ],
)
def test_two_readings_are_refused(toy, table, columns):
    with pytest.raises(scd.DataError, match=r"two ways.*--columns"):
        toy("names").score(table(toy("names"), columns))


def test_columns_can_be_named(toy, table):
    data = toy("names")
    given = table(data, {"label": TRUTH, "a": OTHER, **each("c{}", SCORES)})
    scores = [data.score(given, columns=c).score for c in ("label", "a", "c2,c0,c1")]
    assert scores == [1, 0, 0.8]
    for wrong, message in (("b", "no column 'b'"), (["c0", "c1"], "each of the 3 classes")):
        with pytest.raises(scd.UsageError, match=message):
            data.score(given, columns=wrong)


def test_unreadable_predictions_do_not_leave_the_truth_scored_in_silence(toy, table):
    data = toy("names")
    with pytest.raises(scd.DataError, match=r"(?s)in 'pred'.*'blight' is not a known class"):
        data.score(table(data, {"label": TRUTH, "pred": "blight"}))
    with pytest.raises(scd.DataError, match="the cell is empty"):
        data.score(table(data, {"label": TRUTH, "out": ""}))


def test_columns_that_name_no_class_are_read_only_in_a_given_order(toy, table):
    data = toy("names")
    for names, asked in [("xyz", "z,y,x"), (["mildow", "scab", "rust"], "mildow,scab,rust")]:
        given = table(data, {"label": TRUTH, **each("{}", SCORES[:, ::-1], names)})
        with pytest.raises(scd.DataError, match=f"'{names[0]}'.*--columns"):
            data.score(given)
        assert data.score(given, columns=asked).score == 0.8
    with pytest.raises(scd.DataError, match="'scab' is about one of 3 classes"):
        data.score(table(data, {"scab": 1}))


@pytest.mark.parametrize(
    ("column", "owner"),
    [
        *((name, 0) for name in ("melanoma", "P(Melanoma)", "isMelanoma", "not_normal", "prob_0")),
        *((name, 1) for name in ("normal_prob", "non_melanoma", "pred_normal", "p1")),
    ],
)
def test_one_probability_is_that_of_the_class_that_its_column_names(toy, table, column, owner):
    data = toy("lesions")
    for cells in (np.where(GUESS == 0, 0.9, 0.2), np.uint8(GUESS == 0)):
        expected = np.mean((data.truth == owner) == (GUESS == 0))
        assert data.score(table(data, {"truth": data.truth, column: cells})).score == expected


def test_a_probability_that_may_be_of_either_class_is_refused(toy, table):
    data = toy("lesions")
    with pytest.raises(scd.DataError, match="'melanoma' or of 'normal'"):
        data.score(table(data, {"resnet_melanoma": 0.9}))
    for columns in ({"label": data.truth, "score": 0.9}, {"pred_1": 0.9, "pred_2": 0.8}):
        with pytest.raises(scd.DataError, match="two ways"):
            data.score(table(data, columns))


@pytest.mark.parametrize("other", [{"confidence": 0.93}, {"loss": 0.02}, {"pred_correct": 1}])
def test_a_figure_about_flawless_predictions_is_not_scored(toy, table, other):
    data = toy("binary")
    assert data.score(table(data, {"label": data.truth, "pred": data.truth, **other})).score == 1


def test_numbers_that_may_be_ids_or_indexes_are_refused(toy):
    data = toy("names")
    for given in (enumerate(GUESS), pd.DataFrame({"index": range(COUNT), "label": GUESS})):
        with pytest.raises(scd.DataError, match="id or an example's index"):
            data.score(given)
    assert data.score({str(number): guess for number, guess in enumerate(GUESS)}).score == 0.8
    rows = scd.open_prepared(data.name, data.data_dir).rows("fold0")
    pairs = [(row.index, row.class_name) for row in rows]
    for given in (pairs, pd.DataFrame(pairs, columns=["index", "label"])):
        assert scd.score(f"{data.name}_fold0", given, data_dir=data.data_dir).score == 1


def test_a_dataset_whose_ids_are_called_index_has_ids_there(tmp_path):
    features = {"label": tfds.features.ClassLabel(names=NAMES)}
    name = build_toy(tmp_path, features, [{"label": n} for n in TRUTH], ID_COLUMN="index")
    given = pd.DataFrame({"index": range(COUNT), "label": GUESS})
    assert scd.score(name, given, data_dir=tmp_path).score == 0.8


def test_the_truth_is_passed_over_for_every_kind(toy, table):
    def runs(masks, order):
        return [reference.encode(mask, order) for mask in masks]

    data = toy("value")
    given = table(data, {"value": data.truth, "estimate": data.truth + 2})
    assert data.score(given).score == pytest.approx(2)
    data = toy("labels")
    named = [" ".join(np.compress(row, NAMES)) for row in data.truth]
    given = table(data, {"labels": named, **each("{}", 0.9 - 0.8 * data.truth, NAMES)})
    assert data.score(given).score == 0
    data = toy("mask")
    truth, moved = data.truth[..., 0], np.roll(data.truth[..., 0], 2, axis=1)
    given = table(data, {"rle": runs(truth, "F"), "pred": runs(moved, "F"), "dice": 0.5})
    assert data.score(given).score == pytest.approx(
        np.mean(list(map(reference.dice, truth, moved)))
    )
    data = toy("objects")
    rows = [
        (key, name, *runs([mask, mask * (name == "rust")], "F"))
        for key, masks in zip(data.ids, data.truth, strict=True)
        for name, mask in zip(NAMES, masks, strict=True)
    ]
    given = pd.DataFrame(rows, columns=["id", "kind", "predicted", "oof"])
    assert data.score(given).score == pytest.approx(1 / 3)


def test_text_spells_a_numeric_name_and_an_integer_counts_from_zero(toy):
    data = toy("grades")
    names = np.take([1, 2, 3, 10], data.truth)
    assert data.score(data.truth).score == 1
    for column in (names, names.astype(float), names.astype(str)):
        assert data.score(pd.DataFrame({"id": data.ids, "grade": column})).score == 1
    with pytest.raises(scd.DataError, match=r"'0' is not a known class \(1, 2, 3 or 10\)"):
        data.score(pd.DataFrame({"id": data.ids, "grade": data.truth}))


def test_every_form_and_key_gives_one_score(toy):
    data = toy("names")
    for given in (
        dict(zip(data.ids, SCORES, strict=True)),
        {key[:-4].encode(): NAMES[n] for key, n in zip(data.ids, GUESS, strict=True)},
        {f"/input/train/{key}": n for key, n in zip(data.ids, GUESS, strict=True)},
        pd.Series(GUESS, data.ids),
        pd.DataFrame(SCORES, data.ids),
        pd.Series(GUESS, data.ids).reset_index(),
        pd.DataFrame({"photo": data.ids, "label": GUESS}).reset_index(),
        pd.DataFrame({"label": GUESS}, pd.Index(range(COUNT), name="id")),
    ):
        assert data.score(given).score == 0.8
    with pytest.raises(scd.DataError, match="no column holds the images' ids"):
        data.score(pd.DataFrame({"label": GUESS}))


@pytest.mark.parametrize("form", [iter, lambda pairs: pd.DataFrame(pairs, columns=["id", "y"])])
def test_missing_repeated_and_unknown_ids_are_named(toy, form):
    data = toy("names")
    pairs = list(zip(data.ids, GUESS, strict=True))
    for wrong, message in [
        (pairs[1:], "missing: '0.png'"),
        ([*pairs, pairs[3]], "'3.png'.* is repeated"),
        ([*pairs, ("x.png", 0)], "'x.png' matches no image"),
        ([*pairs, ("t1.png", 0)], "'t1.png' is in test"),
    ]:
        with pytest.raises(scd.DataError, match=message):
            data.score(form(wrong))


def test_a_title_as_wide_as_the_table_is_not_its_header(toy, tmp_path):
    data = toy("names")
    rows = [("image_id", "label"), *zip(data.ids, GUESS, strict=True)]
    assert data.score(reference.write_rows(tmp_path / "p.csv", "Run 7,final", rows)).score == 0.8


def test_a_real_out_of_fold_table_is_scored_by_its_probabilities(real_data, tmp_path):
    path = real_data / "cassava-tables" / "oof_probabilities.csv"
    frame = pd.read_csv(path)
    train = [{"image_id": row.image_id, "label": row.label} for row in frame.itertuples()]
    name = build_toy(tmp_path, {"label": tfds.features.ClassLabel(num_classes=5)}, train)
    expected = np.mean(frame.filter(regex=r"c\d").to_numpy().argmax(axis=1) == frame.label)
    assert scd.score(name, path, data_dir=tmp_path).score == expected < 0.95
