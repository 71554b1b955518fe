"""One prediction for a breast: pooled, scored, compared and submitted by study."""

import json

import numpy as np
import pandas as pd
import pytest
import tensorflow_datasets as tfds
from PIL import Image
from sklearn import metrics

import sartorius_cassava_datasets as scd
from sartorius_cassava_datasets.evaluation.studies import _groups
from sartorius_cassava_datasets.io.sample_submission import find_sample
from sartorius_cassava_datasets.io.sources import FolderSource
from sartorius_cassava_datasets.store.manifest import ExampleRow
from tests.toys import build_toy, noise, value_feature

PER = ["patient_id", "laterality"]


def _table(patients, first_image):
    """One to three images a breast. The images' ids are numbers that patients have too."""
    rows = [
        (patient, side, int((patient + number) % 3 == 0))
        for patient in patients
        for number, side in enumerate("LR")
        for _ in range(1 + (patient + 2 * number) % 4 % 3)
    ]
    table = pd.DataFrame(rows, columns=[*PER, "cancer"])
    table["image_id"] = [str(first_image + number) for number in range(len(table))]
    table["site"] = "north"
    table["age"] = np.where(table.index == 0, "", table.patient_id)
    return table


TRAIN, TEST = _table(range(12), 0), _table([101, 102], 500)
TRAIN["pred"] = np.random.default_rng(0).uniform(0, 0.7, len(TRAIN)) + 0.25 * TRAIN.cancer
TEST["pred"] = np.linspace(0.1, 0.9, len(TEST))


def by_breast(table, reduce="mean"):
    return table.groupby(PER).agg({"cancer": "first", "pred": reduce})


def pairs(table):
    return zip(table.image_id, table.pred, strict=True)


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    top = tmp_path_factory.mktemp("breasts")
    for split, table in (("train", TRAIN), ("test", TEST)):
        (top / split).mkdir()
        for image_id in table.image_id:
            Image.fromarray(noise(int(image_id))).save(top / split / f"{image_id}.png")
    TRAIN.drop(columns="pred").to_csv(top / "train.csv", index=False)
    TEST.drop(columns=["pred", "cancer"]).to_csv(top / "test.csv", index=False)
    sample = "prediction_id,cancer\n102_R,0.02\n101_L,0.02\n101_R,0.02\n102_L,0.02\n"
    (top / "sample_submission.csv").write_text(sample)
    scd.create(
        "breasts",
        images=top / "train",
        table=top / "train.csv",
        id="image_id",
        test=top / "test",
        target=scd.Label("cancer"),
        per=PER,
        group="patient_id",
        keep=["site", "age"],
        num_folds=3,
        data_dir=top / "data",
    )
    return top


@pytest.fixture
def call(source):
    def run(function, *arguments, name="breasts/original", **options):
        return function(name, *arguments, data_dir=source / "data", **options)

    return run


@pytest.mark.parametrize("reduce", ["mean", "max", "min", "median"])
def test_images_are_pooled_as_pandas_pools_them(call, reduce):
    breasts = by_breast(TRAIN, reduce)
    result = call(scd.score, pairs(TRAIN[::-1]), metric="log_loss", reduce=reduce)
    assert result.score == pytest.approx(metrics.log_loss(breasts.cancer, breasts.pred))
    assert (result.images, result.studies, result.per) == (len(TRAIN), 24, PER)
    assert sum(fold.images for fold in result.by_fold.values()) == len(TRAIN)


def test_every_form_by_image_or_by_study_gives_one_score(call, tmp_path):
    breasts = by_breast(TRAIN)
    joined = {f"{patient}_{side}": p for (patient, side), p in breasts.pred.items()}
    pd.Series(joined, name="cancer").rename_axis("prediction_id").to_csv(tmp_path / "oof.csv")
    forms = [
        TRAIN,
        TRAIN[["image_id", "pred"]],
        breasts,
        breasts.pred,
        breasts.reset_index().reset_index(),
        pd.DataFrame(joined.items(), columns=["prediction_id", "pred"]).reset_index(),
        breasts.pred.to_dict(),
        joined,
        {key.replace("_", "-").lower(): p for key, p in joined.items()},
        {"00" + key.replace("_", ""): p for key, p in joined.items()},
        {key.replace("_", ".0_"): p for key, p in joined.items()},
        tmp_path / "oof.csv",
    ]
    found = [call(scd.score, form, metric="log_loss").score for form in forms]
    assert found == pytest.approx([metrics.log_loss(breasts.cancer, breasts.pred)] * len(forms))


def test_the_class_that_is_sought_is_pooled(call, tmp_path):
    lowest = by_breast(TRAIN, "min")
    expected = metrics.f1_score(1 - lowest.cancer, 1 - lowest.pred > 0.5)
    logits = zip(
        TRAIN.image_id,
        np.c_[1 - TRAIN.pred, TRAIN.pred] * 9 + TRAIN[["pred"]].values * 50,
        strict=True,
    )
    for form in (pairs(TRAIN), logits):
        result = call(scd.score, form, metric="f1:0", reduce="max", per=pd.Index(PER))
        assert result.score == pytest.approx(expected)
    outputs = zip(TEST.image_id, np.c_[1 - TEST.pred, TEST.pred], strict=True)
    call(scd.write_submission, outputs, tmp_path / "out.csv", positive="0", reduce="max")
    highest = 1 - by_breast(TEST, "min").pred.to_numpy()[[3, 0, 1, 2]]
    assert list(pd.read_csv(tmp_path / "out.csv").cancer) == pytest.approx(highest)


def test_named_classes_are_pooled_only_by_their_majority(tmp_path):
    features = {"label": tfds.features.ClassLabel(num_classes=3), "patient": tfds.features.Text()}
    examples = [{"label": 2, "patient": f"p{n // 3}"} for n in range(15)]
    name = build_toy(tmp_path, features, examples, GROUP="patient")
    votes = {f"{n}.png": 2 if n % 3 else 1 for n in range(15)}
    assert scd.score(name, votes, per="patient", data_dir=tmp_path).score == 1
    with pytest.raises(scd.DataError, match=r"name different classes.*reduce='mean'"):
        scd.score(name, votes, per="patient", reduce="min", data_dir=tmp_path)


def test_any_threshold_makes_decisions_of_studies(call, tmp_path):
    call(scd.write_submission, pairs(TEST), tmp_path / "out.csv", threshold=0.5)
    expected = by_breast(TEST).pred.to_numpy()[[3, 0, 1, 2]] > 0.5
    assert list(pd.read_csv(tmp_path / "out.csv").cancer) == list(expected)


def test_per_false_scores_each_image(call):
    result = call(scd.score, pairs(TRAIN), metric="log_loss", per=False)
    assert result.score == pytest.approx(metrics.log_loss(TRAIN.cancer, TRAIN.pred))
    assert result.studies is None


def test_a_missing_or_repeated_prediction_is_named(call):
    breasts = by_breast(TRAIN).pred
    with pytest.raises(scd.DataError, match=r"1 of the 24 studies .* missing: '0_L'"):
        call(scd.score, breasts[1:])
    with pytest.raises(scd.DataError, match="'0_L' is repeated from row 0"):
        call(scd.score, pd.concat([breasts, breasts[:1]]))
    with pytest.raises(scd.DataError, match=r"images .* missing: '1'"):
        call(scd.score, pairs(TRAIN.drop(index=1)))
    with pytest.raises(scd.DataError, match="has no study '99_L'"):
        call(scd.score, {**breasts.to_dict(), (99, "L"): 0.5})


def test_unsound_studies_are_refused_before_any_prediction_is_read(call):
    def never():
        raise AssertionError
        yield

    with pytest.raises(scd.DataError, match=r"differ in their truth: .*'0' \('0' and '1'"):
        call(scd.score, never(), per="patient_id")
    with pytest.raises(scd.DataError, match=r"several folds.*'north' has .* in fold1"):
        call(scd.score, never(), per="site", name="breasts/original_fold1")
    with pytest.raises(scd.DataError, match=r"'0' of fold\d has no age"):
        call(scd.score, never(), per=["age", "laterality"])
    with pytest.raises(scd.UsageError, match=r"'view'.*'laterality'"):
        call(scd.score, never(), per="view")


def test_numbers_that_name_both_studies_and_images_are_told_apart(toy, tmp_path):
    patients = np.arange(12) // 2
    features = value_feature() | {"patient": tfds.features.Scalar(np.int64)}
    name = build_toy(
        tmp_path, features, [{"value": p * 1.0, "patient": p} for p in patients], GROUP="patient"
    )
    by_image = {str(number): p + 1.0 for number, p in enumerate(patients)}
    by_study = {p: p + 1.0 for p in range(6)}
    tables = [pd.DataFrame(form.items(), columns=["id", "pred"]) for form in (by_image, by_study)]
    for form in (by_image, by_study, *tables, tables[1].rename(columns={"id": "patient"})):
        result = scd.score(name, form, per="patient", metric="mae", data_dir=tmp_path)
        assert result.by_image == dict.fromkeys("012345", 1.0)
    with pytest.raises(scd.UsageError, match="per is for labels and values"):
        toy("mask").score({}, per="patient")


def test_a_study_joins_the_groups_of_its_images():
    studies = [
        [ExampleRow("", 0, "", g, "", 1, 1) for g in groups]
        for groups in ([5, 7], [9], [3, 7], [5])
    ]
    assert _groups(studies) == [3, 9, 3, 3]


def test_compare_resamples_whole_patients(call):
    result = call(scd.compare, pairs(TRAIN), by_breast(TRAIN).pred, metric="pf1", resamples=100)
    assert (result.images, result.studies, result.groups) == (len(TRAIN), 24, 12)
    assert (result.low, result.high) == pytest.approx((0, 0))


@pytest.mark.parametrize("hidden", [False, True])
def test_a_submission_has_the_samples_studies(call, source, tmp_path, hidden):
    path, options = tmp_path / "out.csv", {"source": source} if hidden else {}
    call(scd.write_submission, pairs(TEST), path, reduce="max", **options)
    written, expected = pd.read_csv(path), by_breast(TEST, "max").pred.to_numpy()[[3, 0, 1, 2]]
    assert list(written.prediction_id) == ["102_R", "101_L", "101_R", "102_L"]
    assert list(written.cancer) == pytest.approx(expected)


def test_a_sample_of_images_gets_their_studys_prediction(call, tmp_path):
    TEST[["image_id"]].assign(cancer=0.5).to_csv(tmp_path / "sample.csv", index=False)
    call(scd.write_submission, pairs(TEST), tmp_path / "out.csv", sample=tmp_path / "sample.csv")
    expected = TEST.groupby(PER).pred.transform("mean")
    assert list(pd.read_csv(tmp_path / "out.csv").cancer) == pytest.approx(list(expected))
    with pytest.raises(scd.DataError, match="name their columns with per="):
        call(scd.write_submission, pairs(TEST), tmp_path / "out.csv", per=False)


@pytest.mark.parametrize("sample", [None, False])
def test_the_best_threshold_gives_its_figure_in_a_submission(call, tmp_path, sample):
    best = call(scd.best_threshold, pairs(TRAIN), metric="pf1")
    breasts, path = by_breast(TRAIN), tmp_path / "oof.csv"
    figures = [metrics.f1_score(breasts.cancer, breasts.pred >= p) for p in breasts.pred]
    assert best.fitted_score == pytest.approx(max(figures))
    options = {"threshold": best.threshold}
    assert call(scd.score, TRAIN, metric="pf1", **options).score == pytest.approx(max(figures))
    call(scd.write_submission, pairs(TRAIN), path, split=None, sample=sample, **options)
    assert call(scd.score, path, metric="pf1").score == pytest.approx(max(figures))


def test_the_commands_take_studies(call, source, run_scd, tmp_path):
    TRAIN.to_csv(path := tmp_path / "oof.csv")
    arguments = ("breasts/original", path, "--data-dir", source / "data", "--metric", "f1")
    printed = run_scd("score", *arguments, "--per", "laterality,patient_id", "--reduce", "max")
    expected = call(scd.score, TRAIN, metric="f1", reduce="max").score
    assert f"{len(TRAIN)} images of 24 studies\nF1: {expected:.4f}" in printed.stdout
    found = json.loads(run_scd("best-threshold", *arguments, "--by-image", "--json").stdout)
    assert found["threshold"] == call(scd.best_threshold, TRAIN, metric="f1", per=False).threshold
    assert run_scd("score", *arguments, "--weights", "a=1,2").code == 2


def test_a_sample_of_row_numbers_is_matched_through_the_test_table(tmp_path):
    (tmp_path / "example_sample_submission.csv").write_text("row_num,annotations\n0,\n1,\n")
    assert "not beside it" in find_sample(FolderSource(str(tmp_path)))["error"]
    (tmp_path / "test.csv").write_text("video_id,image_id\n3,3-9\n3,3-10\n")
    assert find_sample(FolderSource(str(tmp_path)))["images"] == {"0": "3-9", "1": "3-10"}
