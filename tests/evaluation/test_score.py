import json

import numpy as np
import pytest
from sklearn.metrics import accuracy_score, recall_score

from sartorius_cassava_datasets.errors import DataError, UsageError
from sartorius_cassava_datasets.evaluation.score import score
from sartorius_cassava_datasets.evaluation.submission import write_submission
from tests.evaluation import reference
from tests.evaluation.reference import write_rows

CASSAVA, SARTORIUS, HUBMAP = (
    "cassava_leaf_disease/64px", "sartorius_cells/64px", "hubmap_organs/64px",
)  # fmt: skip


@pytest.fixture(scope="module")
def data_dir(prepare):
    return prepare(CASSAVA, SARTORIUS, HUBMAP)


@pytest.fixture
def scored(data_dir, tmp_path):
    def run(name, header, rows, **options):
        path = write_rows(tmp_path / "predictions.csv", header, rows)
        return score(name, path, data_dir=data_dir, **options)

    return run


@pytest.fixture(scope="module")
def labels(dummy_data):
    rows = reference.read_rows(dummy_data / "cassava-leaf-disease-classification/train.csv")
    return {row["image_id"]: int(row["label"]) for row in rows}


def ids_of(data_dir, name, split):
    rows = reference.read_rows(f"{data_dir}/{name}/1.0.0/examples.csv")
    return [row["image_id"] for row in rows if row["split"] == split]


def test_one_file_can_be_written_for_all_folds(labels, data_dir, tmp_path):
    write_submission(CASSAVA, labels, tmp_path / "oof.csv", split=None, data_dir=data_dir)
    rows = reference.read_rows(tmp_path / "oof.csv")
    assert {row["image_id"]: int(row["label"]) for row in rows} == labels


def test_only_the_test_split_is_refused_probabilities_by_the_sample(labels, data_dir, tmp_path):
    path, options = tmp_path / "oof.csv", {"probabilities": True, "data_dir": data_dir}
    soft = {key: 0.1 + 0.5 * np.eye(5)[label] for key, label in labels.items()}
    write_submission(CASSAVA, soft, path, split=None, **options)
    found = score(CASSAVA, path, metric="log_loss", data_dir=data_dir)
    assert found.score == pytest.approx(-np.log(0.6))
    with pytest.raises(DataError, match="do not fit"):
        write_submission(CASSAVA, {}, path, **options)


def test_out_of_fold_accuracy_and_its_parts_agree_with_sklearn(scored, labels, data_dir):
    guesses = {key: label if n % 3 else 3 for n, (key, label) in enumerate(labels.items())}
    result = scored(CASSAVA, "image_id,label", reversed(guesses.items()))
    truth, guessed = list(labels.values()), list(guesses.values())
    assert (result.split, result.images) == ("out-of-fold", 30)
    assert result.score == float(result) == accuracy_score(truth, guessed) < 1
    assert list(result.by_class) == ["cbb", "cbsd", "cgm", "cmd", "healthy"]
    recalls = recall_score(truth, guessed, average=None)
    assert [mean.score for mean in result.by_class.values()] == pytest.approx(recalls)
    assert [mean.images for mean in result.by_class.values()] == np.bincount(truth).tolist()
    for fold in range(5):
        rows = [(key, guesses[key]) for key in ids_of(data_dir, CASSAVA, f"fold{fold}")]
        alone = scored(f"{CASSAVA}_fold{fold}", "image_id,label", rows)
        assert alone.score == result.by_fold[f"fold{fold}"].score
        assert alone.score == np.mean([labels[key] == guess for key, guess in rows])


def test_sartorius_is_scored_at_the_original_size_as_brute_force_does(scored, dummy_data):
    cells = reference.sartorius_cells(dummy_data / "sartorius-cell-instance-segmentation")
    random, rows, expected = np.random.default_rng(0), [], {}
    for key, masks in cells.items():
        moved = [np.roll(mask, random.integers(2), axis=1) for mask in masks[1:]]
        guesses = list(reference.without_overlaps(moved))
        rows += [(key, reference.encode(guess, "C")) for guess in guesses]
        expected[key] = reference.precision(masks, guesses)
    result = scored(SARTORIUS, "id,predicted", random.permutation(rows).tolist())
    assert result.by_image == pytest.approx(expected)
    assert 0.1 < result.score == pytest.approx(np.mean(list(expected.values())))


def test_hubmap_is_scored_at_the_original_size_as_brute_force_does(scored, dummy_data):
    masks = reference.hubmap_masks(dummy_data / "hubmap-organ-segmentation")
    guesses = {key: np.roll(mask, 3, axis=0) for key, mask in masks.items()}
    rows = [(key, reference.encode(guess, "F")) for key, guess in guesses.items()]
    expected = {key: reference.dice(masks[key], guesses[key]) for key in masks}
    assert scored(HUBMAP, "id,rle", rows).by_image == pytest.approx(expected)


@pytest.mark.parametrize(("name", "header"), [(SARTORIUS, "id,predicted"), (HUBMAP, "id,rle")])
@pytest.mark.parametrize("empty", ["", "nan"])
def test_an_empty_prediction_scores_zero(scored, data_dir, name, header, empty):
    rows = [(key, empty) for key in ids_of(data_dir, name, "fold0")]
    assert scored(f"{name}_fold0", header, rows).score == 0


def test_other_spellings_of_columns_ids_and_classes_are_read(scored, labels):
    names = ["CBB", "cbsd", "Cassava Green Mottle (CGM)", "3.0", "Healthy"]
    rows = [(n, names[label], key[:-4]) for n, (key, label) in enumerate(labels.items())]
    assert scored(CASSAVA, ",Prediction,ID", rows).score == 1


@pytest.mark.parametrize("column", ["pred", "y_hat", "oof_pred"])
def test_truth_beside_the_predictions_is_not_scored_in_their_place(scored, labels, column):
    result = scored(CASSAVA, f"image_id,label,{column}", [(*row, 3) for row in labels.items()])
    assert (result.score, result.columns) == (14 / 30, (column,))


def test_every_kind_of_fault_is_named_with_its_row(scored, data_dir):
    ids, stranger = ids_of(data_dir, CASSAVA, "fold0"), ids_of(data_dir, CASSAVA, "fold2")[0]
    rows = [(ids[1], 7), (ids[2], 0), (ids[2], 0), ("1.jpg", 0), (stranger, 0), (ids[3],)]
    with pytest.raises(DataError) as caught:
        scored(f"{CASSAVA}_fold0", "image_id,label", rows + [(key, 0) for key in ids[4:]])
    faults = {fault.row: str(fault) for fault in caught.value.faults}
    assert list(faults) == [None, 2, 4, 5, 6, 7]
    assert f"1 of the {len(ids)} images to score are missing: '{ids[0]}'" in faults[None]
    assert "predictions.csv, row 2: '7' is not a known class" in faults[2]
    assert "repeated from row 3" in faults[4]
    assert "matches no image" in faults[5]
    assert "is in fold2" in faults[6]


def test_overlapping_predictions_name_both_rows(scored, data_dir):
    first, *others = ids_of(data_dir, SARTORIUS, "fold0")
    rows = [(first, "1 50 300 2"), (first, "51 5"), (first, "200 2 301 1")]
    with pytest.raises(DataError, match=f"row 4: .*{first}.* overlaps the one in row 2"):
        scored(f"{SARTORIUS}_fold0", "id,predicted", rows + [(key, "") for key in others])


@pytest.mark.parametrize("runs", ["0 5", "1 2 3", "12288 2", "1 x", "5 -1"])
def test_malformed_runs_are_refused(scored, data_dir, runs):
    first, *others = ids_of(data_dir, SARTORIUS, "fold0")
    rows = [(key, "1 1") for key in others] + [(first, runs)]
    with pytest.raises(DataError, match=f"row {len(rows) + 1}: the run"):
        scored(f"{SARTORIUS}_fold0", "id,predicted", rows)


def test_a_flood_of_faults_is_counted_and_cut_short(scored, labels):
    with pytest.raises(DataError, match="30 faults") as caught:
        scored(CASSAVA, "image_id,label", [(key, 9) for key in labels])
    assert len(caught.value.faults) == 10


def test_any_split_with_truth_can_be_scored(scored, labels, data_dir):
    held_out = ids_of(data_dir, CASSAVA, "fold1")
    rows = [row for row in labels.items() if row[0] not in held_out]
    assert scored(f"{CASSAVA}_fold1", "image_id,label", rows, split="train").images == len(rows)
    with pytest.raises(UsageError, match="without truth"):
        scored(HUBMAP, "id,rle", [], split="test")


def test_the_command_prints_text_or_json(run_scd, data_dir, labels, tmp_path):
    path = write_rows(tmp_path / "p.csv", "image_id,label", [(key, 3) for key in labels])
    call = ("score", CASSAVA, str(path), "--data-dir", data_dir)
    assert f"accuracy: {14 / 30:.4f}" in run_scd(*call).stdout
    result = json.loads(run_scd(*call, "--json").stdout)
    assert result["score"] == 14 / 30
    assert result["by_class"]["cmd"] == {"score": 1, "images": 14}


def test_the_command_exits_with_1_for_a_missing_file(run_scd, data_dir, tmp_path):
    result = run_scd("score", CASSAVA, str(tmp_path / "absent.csv"), "--data-dir", data_dir)
    assert (result.code, result.stdout) == (1, "")
    assert "absent.csv: there is no such file" in result.stderr
