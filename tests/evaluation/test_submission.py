import ml_dtypes
import numpy as np
import pytest
from PIL import Image

from sartorius_cassava_datasets.datasets import COMPETITIONS
from sartorius_cassava_datasets.errors import DataError, UsageError
from sartorius_cassava_datasets.evaluation.score import score
from sartorius_cassava_datasets.evaluation.submission import write_submission
from sartorius_cassava_datasets.store.prepared import open_prepared
from tests.evaluation import reference

CASSAVA, SARTORIUS, HUBMAP = (
    "cassava_leaf_disease/64px", "sartorius_cells/64px", "hubmap_organs/64px",
)  # fmt: skip


@pytest.fixture(scope="module")
def data_dir(prepare):
    return prepare(CASSAVA, SARTORIUS, HUBMAP)


@pytest.fixture
def submit(data_dir, tmp_path):
    """Predicts the same for every test image. Gives the first image, and its rows' predictions."""

    def run(name, prediction):
        images = open_prepared(name, data_dir).rows("test")
        path = tmp_path / "new" / "submission.csv"
        write_submission(name, {i.index: prediction for i in images}, path, data_dir=data_dir)
        rows = [tuple(row.values()) for row in reference.read_rows(path)]
        return images[0], [text for key, text in rows if key == images[0].image_id]

    return run


@pytest.mark.parametrize(
    ("name", "prediction"), [(CASSAVA, 4), (SARTORIUS, np.zeros((8, 8), int)), (SARTORIUS, [])]
)
def test_the_sample_submission_is_reproduced(data_dir, dummy_data, tmp_path, name, prediction):
    prepared = open_prepared(name, data_dir)
    pairs = ((np.int32(image.index), prediction) for image in prepared.rows("test"))
    write_submission(name, pairs, tmp_path / "s.csv", data_dir=data_dir)
    sample = dummy_data / COMPETITIONS[prepared.name].slug / "sample_submission.csv"
    assert (tmp_path / "s.csv").read_bytes() == sample.read_bytes()


def test_class_scores_become_the_best_class(submit):
    assert submit(CASSAVA, np.array([-1, 0, 3, 2, 0], ml_dtypes.bfloat16))[1] == ["2"]


def test_hubmap_runs_go_down_the_columns_of_the_original_size(submit, dummy_data):
    small = np.random.default_rng(0).integers(2, size=(7, 7), dtype=np.uint8)
    image, [text] = submit(HUBMAP, small[..., None])
    with Image.open(
        dummy_data / f"hubmap-organ-segmentation/test_images/{image.image_id}.tiff"
    ) as f:
        full = np.asarray(Image.fromarray(small).resize(f.size, Image.Resampling.NEAREST))
    assert text == reference.encode(full, "F")


def test_probabilities_are_resized_before_the_threshold(submit):
    image, [text] = submit(HUBMAP, np.array([[0.6, 0.2]]))
    # The line from 0.6 at a quarter of the width to 0.2 at three quarters crosses 0.5 at 3/8.
    columns = np.sum(np.arange(image.width) + 0.5 < 3 / 8 * image.width)
    assert text == f"1 {columns * image.height}"


def test_sartorius_runs_go_along_the_rows_of_the_original_size(submit):
    small = np.zeros((48, 64, 1), np.uint16)
    small[0, 1:3], small[47, 63] = 300, 7
    assert submit(SARTORIUS, small)[1] == ["12159 2 12287 2", "3 4 131 4"]


def test_the_earlier_mask_keeps_a_shared_pixel_and_a_hidden_one_goes(submit):
    masks = np.zeros((3, 96, 128), np.uint8)
    masks[0, 0, 4:8] = masks[1, 0, 5:7] = masks[2, 0, 0:10] = 1
    for prediction in (list(masks), list(masks * 0.9), np.moveaxis(masks, 0, 2)):
        assert submit(SARTORIUS, prediction)[1] == ["5 4", "1 4 9 2"]


@pytest.mark.parametrize(
    ("name", "prediction", "cause"),
    [
        (CASSAVA, [0.1, np.nan, 0, 0, 0], "NaN"),
        (CASSAVA, np.zeros((2, 5)), "shape"),
        (HUBMAP, np.zeros((8, 8, 2)), "shape"),
        (HUBMAP, np.full((8, 8), 4.5), "sigmoid"),
        (SARTORIUS, np.full((8, 8, 1), 2.0), "not probabilities"),
        (SARTORIUS, np.ones((8, 8), bool), "split into cells"),
        (SARTORIUS, np.full((8, 8), -1), "0 for the background"),
        (SARTORIUS, np.ones((5, 48, 64), bool), "as a list"),
    ],
)
def test_an_output_that_could_be_misread_is_refused(submit, tmp_path, name, prediction, cause):
    with pytest.raises(DataError, match=rf"\(index \d+\).*{cause}"):
        submit(name, prediction)
    assert not list(tmp_path.iterdir())


def test_missing_unknown_and_repeated_indexes_are_refused(data_dir, tmp_path):
    pairs = [(image.index, 0) for image in open_prepared(CASSAVA, data_dir).rows("test")]
    for wrong, cause in [
        (pairs[1:], "1 of the 3 images .* missing"),
        ([*pairs, (-1, 0)], "`valid`"),
        ([*pairs, pairs[0]], "repeated"),
    ]:
        with pytest.raises(DataError, match=cause):
            write_submission(CASSAVA, wrong, tmp_path / "s.csv", data_dir=data_dir)
    with pytest.raises(UsageError, match="pairs"):
        write_submission(CASSAVA, [0, 1, 2], tmp_path / "s.csv", data_dir=data_dir)


def test_the_truth_scores_one_after_a_round_trip(data_dir, dummy_data, tmp_path):
    name, path = f"{HUBMAP}_fold3", tmp_path / "s.csv"
    masks = reference.hubmap_masks(dummy_data / "hubmap-organ-segmentation")
    images = open_prepared(name, data_dir).rows("validation")
    pairs = [(image.index, masks[image.image_id]) for image in images]
    write_submission(name, pairs, path, split="validation", data_dir=data_dir)
    assert score(name, path, data_dir=data_dir).score == 1


def test_an_empty_split_gives_no_file(data_dir, tmp_path):
    with pytest.raises(UsageError, match="no images"):
        write_submission(CASSAVA, {}, tmp_path / "s.csv", split="test[:0]", data_dir=data_dir)
