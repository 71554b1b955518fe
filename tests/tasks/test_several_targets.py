"""Several values, and several targets of one kind: stored, batched, scored and submitted."""

import csv

import numpy as np
import pandas as pd
import pytest
import tensorflow_datasets as tfds
from PIL import Image
from sklearn import metrics

import sartorius_cassava_datasets as scd
from sartorius_cassava_datasets import reports
from sartorius_cassava_datasets.evaluation import submission
from sartorius_cassava_datasets.exports.export_files import export_files
from sartorius_cassava_datasets.tasks.target_names import targets_of
from tests.helpers import read_csv
from tests.toys import build_toy, noise

COUNT = 12
IDS = [f"{n}.png" for n in range(COUNT)]
TESTS = ["t0.png", "t1.png"]
RANDOM = np.random.default_rng(0)
NAMES = ["X4_mean", "X26_mean", "X50_mean"]
VALUES = RANDOM.normal([1, 10, 100], [1, 3, 30], (COUNT, 3)).astype(np.float32).astype(float)
GUESSES = VALUES + RANDOM.normal(0, [0.5, 1, 40], (COUNT, 3))
VALUES[[2, 7], [0, 2]] = np.nan
KNOWN = ~np.isnan(VALUES)
ROOTS, VOWELS = np.arange(COUNT) % 4, np.arange(COUNT) // 2 % 3
ROOT_SCORES, VOWEL_SCORES = (RANDOM.dirichlet(np.ones(n), COUNT) for n in (4, 3))


class Toy:
    def __init__(self, folder, features, train, targets):
        self.folder = folder
        self.name = build_toy(folder, features, train, len(TESTS), TARGETS=targets)

    def score(self, predictions, **options):
        if isinstance(predictions, str):
            (self.folder / "given.csv").write_text(predictions)
            predictions = self.folder / "given.csv"
        return scd.score(self.name, predictions, data_dir=self.folder, **options)

    def submit(self, predictions, sample=None, **options):
        """The text of the submission."""
        path, where = self.folder / "submission.csv", {"data_dir": self.folder}
        if sample:
            options["sample"] = self.folder / "sample.csv"
            options["sample"].write_text(sample)
        scd.write_submission(self.name, predictions, path, **where, **options)
        return path.read_text()

    def batch(self, **options):
        loader = scd.train_loader(
            f"{self.name}_fold0", batch_size=8, data_dir=self.folder, **options
        )
        return loader.batch(0)

    def numbers(self, batch):
        rows = scd.open_prepared(self.name, self.folder).examples
        return [IDS.index(rows[index].image_id) for index in batch["index"]]

    def review(self, predictions, **options):
        prepared = scd.open_prepared(self.name, self.folder)
        page = self.folder / "report.html"
        return reports.report(prepared, page, predictions=predictions, wide_search=False, **options)


def vector(count, dtype):
    return tfds.features.Tensor(shape=(count,), dtype=dtype)


def labels(count):
    return tfds.features.ClassLabel(names=[str(n) for n in range(count)])


@pytest.fixture(scope="module")
def traits(tmp_path_factory):
    train = [{"values": dict(zip(NAMES, row, strict=True))} for row in VALUES]
    features, targets = {"values": vector(3, np.float32)}, {"values": {"classes": NAMES}}
    return Toy(tmp_path_factory.mktemp("traits"), features, train, targets)


@pytest.fixture(scope="module")
def graphemes(tmp_path_factory):
    train = [{"root": root, "vowel": vowel} for root, vowel in zip(ROOTS, VOWELS, strict=True)]
    features = {"root": labels(4), "vowel": labels(3)}
    return Toy(tmp_path_factory.mktemp("graphemes"), features, train, ("root", "vowel"))


def by_id(*columns, ids=IDS):
    rows = zip(*columns, strict=True) if len(columns) > 1 else columns[0]
    return dict(zip(ids, rows, strict=True))


def table(header, *columns):
    return "\n".join([header, *(",".join(map(str, row)) for row in zip(*columns, strict=True))])


def each(formula):
    return [formula(VALUES[k, n], GUESSES[k, n]) for n, k in enumerate(KNOWN.T)]


# Values


@pytest.mark.parametrize(
    ("metric", "formula"),
    [
        (None, metrics.root_mean_squared_error),
        ("mae", metrics.mean_absolute_error),
        ("r2", metrics.r2_score),
        ("floored_r2", lambda *both: max(metrics.r2_score(*both), 0)),
    ],
)
def test_each_value_is_scored_without_the_images_that_lack_it(traits, metric, formula):
    score = traits.score(by_id(GUESSES), metric=metric, weights=[1, 0, 3])
    assert score.by_target == pytest.approx(dict(zip(NAMES, each(formula), strict=True)))
    assert score.score == pytest.approx(np.average(each(formula), weights=[1, 0, 3]))


def test_pooled_r2_is_one_r2_over_all_rows(traits):
    weights = dict(zip(NAMES[::-1], [0.5, 0.2, 0.1], strict=True))
    by_row = np.tile([0.1, 0.2, 0.5], (COUNT, 1))[KNOWN]
    expected = metrics.r2_score(VALUES[KNOWN], GUESSES[KNOWN], sample_weight=by_row)
    found = traits.score(by_id(GUESSES), metric="pooled_r2", weights=weights)
    assert found.score == pytest.approx(expected)


def test_a_constant_prediction_is_not_left_out_of_a_mean_correlation(traits):
    constant = by_id(GUESSES * [1, 1, 0])
    with pytest.raises(scd.UsageError, match="not defined for X50_mean"):
        traits.score(constant, metric="pearson")
    expected = np.mean(each(lambda *both: np.corrcoef(*both)[0, 1])[:2])
    found = traits.score(constant, metric="pearson", weights=[1, 1, 0])
    assert found.score == pytest.approx(expected)


def test_a_series_goes_by_its_names(traits):
    backwards = pd.DataFrame(GUESSES, IDS, NAMES).iloc[:, ::-1]
    found = traits.score(backwards.iterrows(), weights=pd.Series([3, 0, 1], NAMES[::-1]))
    expected = np.average(each(metrics.root_mean_squared_error), weights=[1, 0, 3])
    assert found.score == pytest.approx(expected)


def predicted(toy, model, batch_size):
    options = {"data_dir": toy.folder, "batch_size": batch_size}
    return toy.submit(scd.predict(model, toy.name, "test", **options)).split()[1]


@pytest.mark.parametrize("batch_size", [2, 3])
@pytest.mark.parametrize(
    "form",
    [
        lambda rows: dict(zip(NAMES[::-1], rows.T[::-1], strict=True)),
        lambda rows: tuple(rows.T),
        lambda rows: np.hsplit(rows, 3),
    ],
)
def test_a_model_may_have_a_head_for_each_value(traits, form, batch_size):
    rows = np.tile([1.0, 2.0, 3.0], (batch_size, 1))
    assert predicted(traits, lambda _: form(rows), batch_size) == "t0.png,1.0,2.0,3.0"


def test_a_list_that_may_be_of_heads_or_of_images_is_refused(traits):
    def model(images):
        return [np.array([1.0, 2.0, 3.0])] * len(images)

    assert predicted(traits, model, 2) == "t0.png,1.0,2.0,3.0"
    with pytest.raises(scd.UsageError, match="may be targets or images"):
        predicted(traits, model, 3)


@pytest.mark.parametrize("weights", [[1, 2], [0, 0, 0], [1, -1, 1], {"X4_mean": 1}, "abc"])
def test_weights_are_checked(traits, weights):
    with pytest.raises(scd.UsageError, match="a number for each of X4_mean"):
        traits.score(by_id(GUESSES), weights=weights)


def long_rows(joint="__"):
    return [f"{n}{joint}{name}" for n in range(COUNT) for name in NAMES]


TABLES = {
    "wide": table("id,X50_mean,X4_mean,X26_mean", IDS, *GUESSES.T[[2, 0, 1]]),
    "short names": table("id,X4,X50,X26", IDS, *GUESSES.T[[0, 2, 1]]),
    "beside the truth": table(
        "id,X4_mean,X26_mean,X50_mean,pred_X4,pred_X26,pred_X50", IDS, *VALUES.T, *GUESSES.T
    ),
    "numbered": table("id,fold,pred_0,pred_1,pred_2", IDS, ROOTS, *GUESSES.T),
    "long": table("sample_id,target", long_rows(), GUESSES.ravel()),
    "long, with the truth": table(
        "sample_id,image_path,target_name,target,pred",
        long_rows("_"),
        np.repeat([f"train/{name}" for name in IDS], 3),
        NAMES * COUNT,
        VALUES.ravel(),
        GUESSES.ravel(),
    ),
    "melted": table("image,name,value", IDS * 3, np.repeat(NAMES, COUNT), GUESSES.T.ravel()),
}


@pytest.mark.parametrize("form", TABLES)
def test_every_form_of_table_gives_the_same_score(traits, form):
    expected = pytest.approx(np.mean(each(metrics.root_mean_squared_error)))
    assert traits.score(TABLES[form]).score == expected
    assert traits.score(pd.read_csv(traits.folder / "given.csv")).score == expected


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("3__X26_mean", "3__X4_mean", r"row 12.*X4_mean of '3.png' is repeated from row 11"),
        ("3__X26_mean", "3__X27_mean", r"row 12.*'3__X27_mean' names none of X4_mean"),
        (f"\n3__X26_mean,{GUESSES[3, 1]}", "", "the image has no row for X26_mean"),
        (str(GUESSES[3, 1]), "", "row 12.*for X26_mean, the cell is empty"),
    ],
)
def test_a_faulty_row_of_a_long_table_is_named(traits, old, new, message):
    with pytest.raises(scd.DataError, match=message):
        traits.score(TABLES["long"].replace(old, new))


def test_a_row_may_not_be_about_two_targets(traits):
    text = TABLES["long, with the truth"].replace("3.png,X4_mean", "3.png,X50_mean")
    with pytest.raises(scd.DataError, match=r"row 11.*'X50_mean' and 'X4_mean' at once"):
        traits.score(text)


@pytest.mark.parametrize(
    "header", ["X4_mean,X26_mean,X50_mean,a,b,c", "true_X4,true_X26,true_X50,a,b,c"]
)
def test_the_truth_is_not_taken_for_unnamed_predictions(traits, header):
    text = table(f"id,{header}", IDS, *np.nan_to_num(VALUES).T, *GUESSES.T)
    with pytest.raises(scd.DataError, match="columns="):
        traits.score(text)
    assert traits.score(text, columns="a,b,c").score == traits.score(by_id(GUESSES)).score


def test_more_numbered_columns_than_targets_are_refused(traits):
    with pytest.raises(scd.DataError, match="no predictions for X4_mean"):
        traits.score(table("id,pred_0,pred_1,pred_2,pred_3", IDS, ROOTS, *GUESSES.T))


OUTPUTS = by_id([[1.5, 2.5, 3.5], [4.0, 5.0, 6.0]], ids=TESTS)


@pytest.mark.parametrize(
    ("sample", "expected"),
    [
        ("id,X4,X50,X26\nt1,0,0,0\nt0,0,0,0", "id,X4,X50,X26 t1,4.0,6.0,5.0 t0,1.5,3.5,2.5"),
        (
            "X50_mean,plot,X4_mean\n0.5,t1,0\n0.5,t0,0",
            "X50_mean,plot,X4_mean 6.0,t1,4.0 3.5,t0,1.5",
        ),
        ("id,X50_mean\nt0,0\nt1,0", "id,X50_mean t0,3.5 t1,6.0"),
        (
            "row,y\nt0__X50_mean,0\nt0__X4_mean,0\nt1__X50_mean,0\nt1__X4_mean,0",
            "row,y t0__X50_mean,3.5 t0__X4_mean,1.5 t1__X50_mean,6.0 t1__X4_mean,4.0",
        ),
        (
            "row,y\nt0_X4,0\nt1_X4,0\nt1_X26,0\nt0_X26,0\nt0_X50,0\nt1_X50,0",
            "row,y t0_X4,1.5 t1_X4,4.0 t1_X26,5.0 t0_X26,2.5 t0_X50,3.5 t1_X50,6.0",
        ),
        (
            "id,name,y\nt0,X4_mean,0\nt0,X26_mean,0\nt1,X4_mean,0\nt1,X26_mean,0",
            "id,name,y t0,X4_mean,1.5 t0,X26_mean,2.5 t1,X4_mean,4.0 t1,X26_mean,5.0",
        ),
        (
            "row,path,name,y\nt0_X4_mean,a/t0.png,X4_mean,0\nt1_X4_mean,a/t1.png,X4_mean,0",
            "row,path,name,y t0_X4_mean,a/t0.png,X4_mean,1.5 t1_X4_mean,a/t1.png,X4_mean,4.0",
        ),
    ],
)
def test_a_submission_follows_the_sample(traits, sample, expected):
    assert traits.submit(OUTPUTS, sample).split() == expected.split()


@pytest.mark.parametrize(
    ("sample", "expected"),
    [
        ("id,mass,area\nt0,0,0\nt1,0,0", "id,mass,area t0,2.5,1.5 t1,5.0,4.0"),
        (
            "id,y\nt0_mass,0\nt0_area,0\nt1_mass,0\nt1_area,0",
            "id,y t0_mass,2.5 t0_area,1.5 t1_mass,5.0 t1_area,4.0",
        ),
    ],
)
def test_other_names_are_asked_for(traits, sample, expected):
    with pytest.raises(scd.DataError, match="sample_names="):
        traits.submit(OUTPUTS, sample)
    names = {"mass": "X26_mean", "area": "X4_mean"}
    assert traits.submit(OUTPUTS, sample, sample_names=names).split() == expected.split()


@pytest.mark.parametrize(
    ("given", "names", "order"),
    [
        (["X11", "X1"], ["X1_mean", "X11_mean"], [1, 0]),
        (["p_b", "p_a"], ["a", "b"], [1, 0]),
        (["Adult Males", "pups"], ["pups", "adult_males", "subadult_males"], [1, 0]),
        (["X1_sd", "X2_sd"], ["X1_mean", "X2_mean"], None),
        (["X1", "X2"], ["X1_mean", "X2_mean", "X1_sd", "X2_sd"], None),
        (["a", "c"], ["a", "b"], None),
        (["0", "1"], ["a", "b"], None),
    ],
)
def test_names_are_matched_only_where_that_is_certain(given, names, order):
    assert targets_of(given, names, {}) == order


def test_a_batch_has_nan_or_a_weight_of_zero_for_a_missing_value(traits):
    batch = traits.batch(preprocess=scd.Preprocess(augment=False))
    numbers = traits.numbers(batch)
    assert not KNOWN[numbers].all()
    np.testing.assert_array_equal(batch["values"], np.float32(VALUES[numbers]), strict=True)
    _, values, weights = traits.batch(as_supervised=True)
    np.testing.assert_array_equal(weights, KNOWN[numbers])
    np.testing.assert_array_equal(values, np.nan_to_num(VALUES[numbers]))


def test_given_values_replace_the_stored_ones(traits):
    given = pd.DataFrame({"image_id": IDS, "X50_mean": 7.5, "X4_mean": np.nan, "X26_mean": -2})
    np.testing.assert_array_equal(traits.batch(labels=given)["values"], [[np.nan, -2, 7.5]] * 8)


def test_a_cell_of_values_may_have_gaps_and_rows_must_agree(traits):
    rows = pd.DataFrame({"image_id": IDS, "values": "(nan, -2.0, 1e3)"})
    np.testing.assert_array_equal(traits.batch(labels=rows)["values"], [[np.nan, -2, 1000]] * 8)
    with pytest.raises(scd.DataError, match="an earlier row gives it another label"):
        traits.batch(labels=pd.concat([rows, rows.assign(values="1 2 3")]))


def test_the_report_weighs_the_targets(traits):
    found = traits.review(by_id(GUESSES), weights=[0, 1, 0])["predictions"]["score"]
    assert found == pytest.approx(each(metrics.root_mean_squared_error)[1])


def test_a_long_samples_zero_is_not_taken_for_the_image_0(traits):
    sample = table("id,name,y", np.repeat(range(COUNT), 3), NAMES * COUNT, [0] * 3 * COUNT)
    text = traits.submit(by_id(GUESSES), sample, split=None)
    assert text.split()[:2] == ["id,name,y", f"0,X4_mean,{GUESSES[0, 0]}"]


def test_the_report_doubts_the_one_value_that_is_far_off(traits):
    guesses = np.nan_to_num(VALUES) + RANDOM.normal(0, 0.01, VALUES.shape) * [1, 3, 30]
    guesses[5, 0] += 4  # Less than the usual error of the last target would be.
    findings = traits.review(by_id(guesses))
    assert set(findings["measures"]) == set(NAMES)
    doubt = findings["predictions"]["doubtful_labels"][0]
    assert doubt["image_id"] == "5.png"
    assert doubt["label"] == pytest.approx([guesses[5, 0], *VALUES[5, 1:]])


def test_single_values_are_pooled_as_one_vector_is(tmp_path):
    truths, guesses = VALUES[:, 1], GUESSES[:, 1]
    features = {name: tfds.features.Scalar(np.float32) for name in "ab"}
    toy = Toy(tmp_path, features, [{"a": v, "b": 2 * v} for v in truths], ("a", "b"))
    outputs = by_id([{"b": v + 9, "a": [v]} for v in guesses])
    expected = metrics.r2_score([*truths, *(2 * truths)], [*guesses, *(guesses + 9)])
    assert toy.score(outputs, metric="pooled_r2").score == pytest.approx(expected)
    batch = toy.batch()
    np.testing.assert_array_equal(batch["b"], 2 * batch["a"])
    assert len(toy.review(outputs)["predictions"]["worst"]) == COUNT


# Labels

RECALLS = {
    "root": metrics.recall_score(ROOTS, ROOT_SCORES.argmax(1), average="macro"),
    "vowel": metrics.recall_score(VOWELS, VOWEL_SCORES.argmax(1), average="macro"),
}
HEADS = by_id([{"vowel": v, "root": r} for r, v in zip(ROOT_SCORES, VOWEL_SCORES, strict=True)])
CHOSEN = np.stack([ROOT_SCORES.argmax(1), VOWEL_SCORES.argmax(1)], 1)


@pytest.mark.parametrize(
    "predictions",
    [
        HEADS,
        by_id(ROOT_SCORES, VOWEL_SCORES),
        by_id(np.hstack([ROOT_SCORES, VOWEL_SCORES])),
        by_id(CHOSEN),
        table("image_id,vowel,root", IDS, *CHOSEN.T[::-1]),
        table("id,root,vowel,root_pred,vowel_pred", IDS, ROOTS, VOWELS, *CHOSEN.T),
        table(
            "row_id,target",
            [f"{n}_{name}" for n in range(COUNT) for name in ("root", "vowel")],
            CHOSEN.ravel(),
        ),
    ],
    ids=["dict", "tuple", "side by side", "classes", "wide", "beside the truth", "long"],
)
def test_weighted_macro_recall(graphemes, predictions):
    score = graphemes.score(predictions, metric="macro_recall", weights={"root": 2, "vowel": 1})
    assert score.by_target == pytest.approx(RECALLS)
    assert score.score == pytest.approx((2 * RECALLS["root"] + RECALLS["vowel"]) / 3)
    assert score.metric == "weighted mean macro recall"


def test_a_function_scores_each_label(graphemes):
    score = graphemes.score(by_id(CHOSEN), metric=metrics.balanced_accuracy_score)
    assert score.by_target == pytest.approx(RECALLS)


def test_a_missing_head_is_named(graphemes):
    with pytest.raises(scd.DataError, match="it has 'root', and lacks 'vowel'"):
        graphemes.score({key: {"root": 0} for key in IDS})


def test_probabilities_of_several_labels_read_back(graphemes):
    text = graphemes.submit(HEADS, split=None, probabilities=True)
    assert text.startswith("image_id,root_0,root_1,root_2,root_3,vowel_0,vowel_1,vowel_2\n")
    pairs = [(ROOTS, ROOT_SCORES), (VOWELS, VOWEL_SCORES)]
    expected = np.mean([metrics.log_loss(*pair) for pair in pairs])
    assert graphemes.score(text, metric="log_loss").score == pytest.approx(expected)


def test_a_model_with_two_heads_fills_a_long_sample(graphemes):
    def model(images):
        return tuple(np.tile(head, (len(images), 1)) for head in ([0, 0, 0, 1.0], [0, 1.0, 0]))

    pairs = scd.predict(model, graphemes.name, "test", data_dir=graphemes.folder)
    sample = "row_id,target\nt0_vowel,0\nt0_root,0\nt1_vowel,0\nt1_root,0"
    expected = ["row_id,target", "t0_vowel,1", "t0_root,3", "t1_vowel,1", "t1_root,3"]
    assert graphemes.submit(pairs, sample).split() == expected


def test_each_label_is_batched_and_exported_under_its_name(graphemes, tmp_path):
    batch = graphemes.batch()
    numbers = graphemes.numbers(batch)
    assert [batch["root"].tolist(), batch["vowel"].tolist()] == [
        ROOTS[numbers].tolist(),
        VOWELS[numbers].tolist(),
    ]
    _, heads = graphemes.batch(as_supervised=True, preprocess=scd.Preprocess(one_hot=True))
    assert {name: head.shape for name, head in heads.items()} == {"root": (8, 4), "vowel": (8, 3)}
    export_files(graphemes.name, "folders", tmp_path, data_dir=graphemes.folder)
    rows = {
        row["image_id"]: (row["root"], row["vowel"]) for row in read_csv(tmp_path / "images.csv")
    }
    assert rows["3.png"] == ("3", "1")


def test_the_report_counts_each_labels_classes(graphemes):
    outputs = by_id(np.eye(4)[ROOTS], np.eye(3)[VOWELS])
    outputs["3.png"] = (np.eye(4)[3], np.eye(3)[2])
    findings = graphemes.review(outputs)["predictions"]
    wrong = [pair for pair in findings["confusion"] if pair["truth"] != pair["predicted"]]
    assert wrong == [{"truth": "vowel: 1", "predicted": "vowel: 2", "images": 1}]
    assert findings["classes"]["vowel: 1"]["recall"] == 0.75
    (doubt,) = findings["doubtful_labels"]
    assert (doubt["stored_label"], doubt["label"]) == (["3", "1"], ["3", "2"])


def test_an_image_has_all_of_its_labels(tmp_path):
    train = [{"a": 0, "b": 1}] * 5 + [{"a": 1}]
    with pytest.raises(scd.DataError, match="it has no b, though"):
        Toy(tmp_path, {"a": labels(2), "b": labels(2)}, train, ("a", "b"))


@pytest.mark.parametrize(
    ("targets", "message"),
    [
        ({"v": {"classes": ["x"]}}, "its shape is"),
        (["b"], "not one of"),
        (["a"], "neither a ClassLabel"),
        ({"a": {"colour": 1}}, "must list"),
    ],
)
def test_a_builders_targets_are_checked(tmp_path, targets, message):
    with pytest.raises(scd.UsageError, match=message):
        Toy(tmp_path, {"a": tfds.features.Text(), "v": vector(2, np.float32)}, [], targets)


def test_yes_or_no_labels_fill_and_read_a_long_sample(tmp_path):
    flags = np.stack([ROOTS % 2, VOWELS == 0], 1).astype(np.uint8)
    targets = {"labels": {"classes": ["epidural", "any"]}}
    toy = Toy(tmp_path, {"labels": vector(2, np.uint8)}, [{"labels": f} for f in flags], targets)
    ids = [f"{n}_{name}" for n in range(COUNT) for name in ("any", "epidural")]
    scores = VOWEL_SCORES[:, :2]
    text = toy.submit(by_id(scores), table("ID,Label", ids, [0.5] * len(ids)), split=None)
    rows = list(csv.reader(text.split()))[1:]
    assert [row[0] for row in rows] == ids
    assert [float(row[1]) for row in rows] == scores[:, ::-1].ravel().tolist()
    expected = metrics.log_loss(flags.ravel(), scores.ravel())
    assert toy.score(text, metric="log_loss").score == pytest.approx(expected)


def test_several_sets_of_labels_have_their_own_classes(tmp_path):
    tags, signs = np.eye(4, dtype=np.uint8)[ROOTS], np.eye(3, dtype=np.uint8)[VOWELS]
    features = {"tags": vector(4, np.uint8), "signs": vector(3, np.uint8)}
    targets = {
        "tags": {"classes": list("abcd")},
        "signs": {"classes": list("xyz"), "separator": "|"},
    }
    train = [{"tags": t, "signs": s} for t, s in zip(tags, signs, strict=True)]
    toy = Toy(tmp_path, features, train, targets)
    outputs = by_id(2 * ROOT_SCORES.clip(0, 0.5), 2 * VOWEL_SCORES.clip(0, 0.5))
    expected = {
        "tags": metrics.f1_score(tags, ROOT_SCORES > 0.25, average="samples"),
        "signs": metrics.f1_score(signs, VOWEL_SCORES > 0.25, average="samples"),
    }
    text = toy.submit(outputs, split=None)
    assert "x|y" in text
    assert toy.score(text).by_target == pytest.approx(expected)
    assert toy.score(
        toy.submit(outputs, split=None, probabilities=True)
    ).by_target == pytest.approx(expected)
    assert {"tags: a", "signs: z"} <= set(toy.review(outputs)["predictions"]["classes"])


def test_a_file_for_score_has_every_target_whatever_the_sample_wants(traits, monkeypatch):
    prepared = scd.open_prepared(traits.name, traits.folder)
    stored = {"columns": ["id", "X50_mean"], "ids": TESTS, "first_row": ["t0.png", "0"]}
    monkeypatch.setitem(prepared.manifest.summary, "sample_submission", stored)
    monkeypatch.setattr(submission, "open_prepared", lambda *_: prepared)
    assert traits.submit(OUTPUTS).startswith("id,X50_mean\n")
    assert traits.submit(by_id(GUESSES), split=None).startswith(f"image_id,{','.join(NAMES)}\n")


def test_a_created_list_of_labels_asks_for_each_positive_class(tmp_path):
    for folder, names in (("train", IDS), ("test", TESTS)):
        (tmp_path / folder).mkdir()
        for name in names:
            Image.fromarray(noise(list(name.encode()))).save(tmp_path / folder / name)
    rows = table("id,skin,pet", IDS, ["melanoma", "normal"] * 6, ["cat", "dog", "dog"] * 4)
    (tmp_path / "train.csv").write_text(rows)
    (tmp_path / "sample_submission.csv").write_text("id,pet,skin\nt0,0.5,0.5\nt1,0.5,0.5")
    where, path = {"data_dir": tmp_path / "data"}, tmp_path / "submission.csv"
    places = {"images": tmp_path / "train", "test": tmp_path / "test"}
    target = [scd.Label("skin"), scd.Label("pet")]
    scd.create("pets", table=tmp_path / "train.csv", target=target, num_folds=2, **places, **where)
    outputs = dict.fromkeys(TESTS, ([0.75, 0.25], [0.125, 0.875]))
    with pytest.raises(scd.DataError, match="positive='cat'"):
        scd.write_submission("pets/original", outputs, path, **where)
    scd.write_submission("pets/original", outputs, path, positive="melanoma,dog", **where)
    assert path.read_text().split() == ["id,pet,skin", "t0,0.875,0.75", "t1,0.875,0.75"]


def test_labels_of_two_classes_and_of_more_share_a_sample(tmp_path):
    train = [{"sick": n % 2, "grade": n % 3} for n in range(6)]
    toy = Toy(tmp_path, {"sick": labels(2), "grade": labels(3)}, train, ("sick", "grade"))
    outputs = dict.fromkeys(TESTS, ([0.25, 0.75], [0.1, 0.2, 0.7]))
    long = "id,y\nt0_sick,0\nt0_grade,1\nt1_sick,0\nt1_grade,1"
    with pytest.raises(scd.UsageError, match="Pass probabilities=True"):
        toy.submit(outputs, long)
    rows = toy.submit(outputs, long, probabilities=True).split()
    assert rows[1:3] == ["t0_sick,0.75", "t0_grade,2"]
    with pytest.raises(scd.DataError, match="do not fit"):
        toy.submit(outputs, "id,y\nt0_grade,low\nt1_grade,low")


def test_a_frames_image_height_is_not_taken_for_the_target_height(tmp_path):
    train = [{"height": 0.5, "mass": float(n)} for n in range(COUNT)]
    toy = Toy(tmp_path, {"height": np.float32, "mass": np.float32}, train, ("height", "mass"))
    frame = scd.to_frame(toy.name, tmp_path).dropna()
    assert toy.batch(labels=frame)["height"].tolist() == [0.5] * 8


def test_a_hidden_test_set_gets_the_targets_that_the_builds_sample_asks_for(tmp_path):
    for folder, names in (("train", IDS), ("test", TESTS)):
        (tmp_path / folder).mkdir()
        for name in names:
            Image.fromarray(noise(list(name.encode()))).save(tmp_path / folder / name)
    (tmp_path / "train.csv").write_text(table("id,a,b,c", IDS, *GUESSES.T))
    sample, path = tmp_path / "sample_submission.csv", tmp_path / "submission.csv"
    sample.write_text("id,y\nt0_a,0\nt1_a,0\nt0_c,0\nt1_c,0")
    places = {"images": tmp_path / "train", "test": tmp_path / "test"}
    where, target = {"data_dir": tmp_path / "data"}, scd.Value(["a", "b", "c"])
    scd.create("abc", table=tmp_path / "train.csv", target=target, num_folds=2, **places, **where)
    sample.unlink()
    scd.write_submission("abc/original", OUTPUTS, path, source=tmp_path, **where)
    assert path.read_text().split() == ["id,y", "t0_a,1.5", "t0_c,3.5", "t1_a,4.0", "t1_c,6.0"]
