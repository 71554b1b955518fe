"""The report on predictions, held against scikit-learn and against masks in full."""

import base64
import io
import json
import re

import numpy as np
import pandas as pd
import pytest
import sklearn.metrics
import tensorflow_datasets as tfds
from PIL import Image

import sartorius_cassava_datasets as scd
from sartorius_cassava_datasets import reports
from sartorius_cassava_datasets.errors import DataError, DataWarning, UsageError
from sartorius_cassava_datasets.folds.fold_tables import excluded_ids
from sartorius_cassava_datasets.pipeline.given_labels import read_labels
from tests.evaluation.conftest import COUNT, NAMES, Toy
from tests.helpers import read_csv
from tests.reports.browser import observe
from tests.toys import build_toy, labels_feature

KINDS = ("names", "grades", "labels", "value", "mask", "channels", "class_map", "objects")
PLANTED = [3, 4]
IDS = [Toy.ids[number] for number in PLANTED]


def outputs(kind, truth):
    """Nearly right, but sure of something else for the planted images."""
    if kind in ("names", "grades"):
        count = truth.max() + 1
        scores = np.eye(count)[truth] * 0.6 + 0.1
        scores[PLANTED] = np.eye(count)[(truth[PLANTED] + 1) % count]
        scores[6] = np.roll(scores[6], 1) * 0.1 + 0.2  # A mistake, but an unsure one.
        return scores
    if kind == "labels":
        scores = truth * 0.6 + 0.2
        scores[PLANTED, 0] = 1 - truth[PLANTED, 0]
        scores[6, 1] = 0.55 - 0.1 * truth[6, 1]
        return scores
    if kind == "value":
        return truth + np.linspace(0.1, 0.2, COUNT) + 9 * np.isin(range(COUNT), PLANTED)
    moved = truth.copy()
    moved[PLANTED] = np.roll(truth[PLANTED], (1, 5), (2, 3) if kind == "objects" else (1, 2))
    if kind == "objects":
        return [{"masks": list(masks), "labels": [0, 1, 2]} for masks in moved]
    return moved


def read_doubts(prepared, folder):
    given = read_labels(folder / "doubtful.csv", [prepared.target], Toy.ids)
    return given.by_feature[prepared.target.feature]


def reported(toy, predictions, folder, **options):
    prepared = scd.open_prepared(toy.name, toy.data_dir)
    once = zip(toy.ids, predictions, strict=True)
    options |= {"predictions": once, "doubtful_labels": folder / "doubtful.csv"}
    found = reports.report(prepared, folder / f"{prepared.name}.html", **options)["predictions"]
    assert json.loads(json.dumps(found, allow_nan=False)) == found
    return prepared, found


@pytest.mark.parametrize("kind", KINDS)
def test_scores_are_those_of_score_and_planted_mistakes_come_first(toy, kind, tmp_path):
    predictions = outputs(kind, toy(kind).truth)
    _, found = reported(toy(kind), predictions, tmp_path)
    assert (toy(kind).score(predictions).to_dict() | {"columns": []}).items() <= found.items()
    assert sorted(image["image_id"] for image in found["worst"][:2]) == IDS
    assert sorted(image["image_id"] for image in found["doubtful_labels"]) == IDS
    assert excluded_ids([str(tmp_path / "doubtful.csv")], Toy.ids) == IDS


@pytest.mark.parametrize("kind", KINDS[:4])
def test_the_doubtful_labels_are_read_as_labels(toy, kind, tmp_path):
    predictions = outputs(kind, toy(kind).truth)
    prepared, _ = reported(toy(kind), predictions, tmp_path)
    given = read_doubts(prepared, tmp_path)
    decide = {"value": lambda p: p, "labels": lambda p: p > 0.5}.get(kind, lambda p: p.argmax(1))
    assert sorted(given) == IDS
    assert np.array_equal([given[key] for key in IDS], decide(predictions[PLANTED]))


def test_names_with_spaces_and_an_image_left_without_labels_are_read_back(tmp_path):
    names, truth = ["=a, b", "leaf_rust", "leaf rust", "x y"], np.eye(4)[np.arange(COUNT) % 4]
    train = [{"labels": row.astype(np.uint8)} for row in truth]
    made = Toy(build_toy(tmp_path, labels_feature(4), train, CLASSES=names), tmp_path, truth)
    predictions = truth.copy()
    predictions[PLANTED] = [[0, 0, 0, 0], [1, 1, 1, 1]]
    prepared, _ = reported(made, predictions, tmp_path)
    given = read_doubts(prepared, tmp_path)
    assert np.array_equal([given[key] for key in IDS], predictions[PLANTED])


def test_a_label_that_the_model_never_learnt_is_not_doubted(toy, tmp_path):
    _, found = reported(toy("labels"), toy("labels").truth * [1.0, 1.0, 0.0], tmp_path)
    assert found["worst"] and not found["doubtful_labels"]


def test_a_list_without_doubts_changes_nothing(toy, tmp_path):
    prepared, found = reported(toy("names"), np.eye(3)[toy("names").truth], tmp_path)
    assert found["worst"] == found["doubtful_labels"] == []
    assert excluded_ids([str(tmp_path / "doubtful.csv")], Toy.ids) == []
    assert read_doubts(prepared, tmp_path) == {}


def test_logits_are_judged_as_their_softmax_and_bare_classes_get_a_warning(toy, tmp_path):
    scores = outputs("names", toy("names").truth) + 1e-3
    _, first = reported(toy("names"), scores / scores.sum(1, keepdims=True), tmp_path)
    _, second = reported(toy("names"), np.log(scores) - 2, tmp_path)
    for key in ("worst", "doubtful_labels"):
        errors = [{i["image_id"]: i["error"] for i in side[key]} for side in (first, second)]
        assert errors[0] == pytest.approx(errors[1])
    with pytest.warns(DataWarning, match="no probabilities"):
        _, bare = reported(toy("names"), scores.argmax(1), tmp_path)
    assert len(bare["doubtful_labels"]) == 3


@pytest.mark.parametrize("kind", ["names", "labels", "channels"])
def test_counts_by_class_are_those_of_scikit_learn(toy, kind, tmp_path):
    truth = toy(kind).truth
    scores = np.random.default_rng(1).random((COUNT, 3) if kind == "names" else truth.shape)
    _, found = reported(toy(kind), scores, tmp_path)
    if kind == "names":
        sides = truth, scores.argmax(1)
        matrix = np.zeros((3, 3))
        for pair in found["confusion"]:
            matrix[NAMES.index(pair["truth"]), NAMES.index(pair["predicted"])] = pair["images"]
        assert np.array_equal(matrix, sklearn.metrics.confusion_matrix(*sides))
    else:
        sides = truth.reshape(-1, 3), scores.reshape(-1, 3) > 0.5
    ours = [[found["classes"][n][k] for n in NAMES] for k in ("precision", "recall", "f1", "true")]
    assert np.allclose(ours, sklearn.metrics.precision_recall_fscore_support(*sides))


def test_objects_are_counted_by_class_unless_a_prediction_has_none(toy, tmp_path):
    truth = toy("objects").truth
    predictions = [{"masks": list(masks[:2]), "labels": [0, 2]} for masks in truth]
    _, found = reported(toy("objects"), predictions, tmp_path)
    counts = [[c["true"], c["predicted"], c["found"]] for c in found["classes"].values()]
    assert counts == [[30, 30, 30], [30, 0, 0], [30, 30, 0]]
    predictions[-1] = list(truth[-1])
    _, found = reported(toy("objects"), predictions, tmp_path, metric="outline_precision")
    assert (list(found["classes"]), found["classes"]["all"]["found"]) == (["all"], 32)


@pytest.mark.parametrize("kind", ["mask", "channels"])
def test_a_predicted_mask_is_drawn_where_it_is(toy, kind, tmp_path):
    predictions = toy(kind).truth.copy()
    predictions[0] = 0
    predictions[0, 8:, :8, 0] = 1
    prepared, _ = reported(toy(kind), predictions, tmp_path)
    page = (tmp_path / f"{prepared.name}.html").read_text()
    data = re.findall(r'base64,([^"]*)"[^>]*alt="0.png"', page)[1]
    drawn = np.float32(Image.open(io.BytesIO(base64.b64decode(data))))
    index = next(row.index for row in prepared.examples if row.image_id == "0.png")
    plain = np.float32(reports.figures.read_picture(prepared, index, 352))
    change = np.abs(drawn - plain).reshape(3, 88, 2, 176, 3).mean((1, 3, 4))
    assert (change > 10).tolist() == [[False, False], [False, False], [True, False]]


def test_the_command_takes_the_options_of_score(toy, run_scd, tmp_path):
    made, file = toy("labels"), tmp_path / "oof.csv"
    prepared = scd.open_prepared(made.name, made.data_dir)
    frame = pd.DataFrame(outputs("labels", made.truth), pd.Index(made.ids, name="id"), list("xyz"))
    frame.loc[[row.image_id for row in prepared.rows("fold1")]].to_csv(file)
    call = ("report", made.name, "--data-dir", made.data_dir)
    options = ("--split", "fold1", "--metric", "f2", "--columns", "x,y,z", "--threshold", "0.1")
    found = json.loads(run_scd(*call, "--predictions", file, *options, "--json").stdout)
    expected = made.score(file, split="fold1", metric="f2", columns="x,y,z", threshold=0.1).score
    assert found["predictions"]["score"] == expected < 1
    out = ("--doubtful-labels", tmp_path / "d.csv")
    assert (
        f"{expected:.4f}  mean f2" in run_scd(*call, "--predictions", file, *options, *out).stdout
    )
    assert len(read_csv(out[1])) == len(found["predictions"]["doubtful_labels"])
    for flag in (options[:2], options[2:4], options[4:6], options[6:], out):
        assert "need --predictions" in run_scd(*call, *flag).stderr
    with pytest.raises(UsageError, match="overwrite the predictions"):
        reports.report(prepared, predictions=file, doubtful_labels=tmp_path / "." / "oof.csv")
    with pytest.raises(DataError, match="missing"):
        reports.report(prepared, tmp_path / "none.html", predictions=file, columns="x,y,z")
    assert not (tmp_path / "none.html").exists()


def test_in_a_browser_truth_stands_beside_prediction_also_with_1000_classes(toy, tmp_path):
    names = [f"<img src=x> kind {n}" for n in range(1000)]
    features = {"label": tfds.features.ClassLabel(names=names)}
    many = Toy(build_toy(tmp_path, features, [{"label": n} for n in range(COUNT)]), tmp_path, None)
    cases = [(toy(kind), outputs(kind, toy(kind).truth)) for kind in KINDS]
    cases.append((many, np.random.default_rng(0).random((COUNT, 1000))))
    pages = [tmp_path / f"{reported(*case, tmp_path)[0].name}.html" for case in cases]
    assert pages[-1].stat().st_size < 2_000_000
    views = observe(pages, tmp_path)
    for view in views:
        assert (view["active"], view["overflow"]) == (0, 0) and min(view["pictures"]) > 0
        targets = {f"#{section}" for section in view["text"]}
        assert all(a.startswith("data:image/jpeg") or a in targets for a in view["addresses"])
        assert "fold4" in view["text"]["scores"] and len(view["worst"]) >= 2
        for (truth, left, top), (predicted, right, other_top) in view["worst"]:
            assert truth.startswith("Truth") and predicted.startswith("Predicted")
            assert left < right and top == other_top
    assert len(set(views[0]["shades"])) > 2 and IDS[0] in views[0]["text"]["doubtful_labels"]
    assert names[0] in views[-1]["text"]["confusion"]
