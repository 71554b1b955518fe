import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import accuracy_score, f1_score

from sartorius_cassava_datasets.datasets.cassava import accuracy
from sartorius_cassava_datasets.errors import DataError, UsageError
from sartorius_cassava_datasets.tasks.instances.precision import mean_precision
from sartorius_cassava_datasets.tasks.mask_scoring import mean_dice
from tests.evaluation import reference


def strip(start, stop, length=200):
    mask = np.zeros((1, length), bool)
    mask[0, start:stop] = True
    return mask


def stack(*masks):
    return np.stack(masks, axis=-1)


def test_accuracy_agrees_with_sklearn_for_labels_scores_and_one_hot_truth():
    random = np.random.default_rng(0)
    truth, scores = random.integers(5, size=200), random.normal(size=(200, 5))
    expected = accuracy_score(truth, scores.argmax(axis=1))
    assert accuracy(truth, scores) == expected
    assert accuracy(truth[:, None], scores.argmax(axis=1).tolist()) == expected
    assert accuracy(np.eye(5)[truth], scores) == expected


def test_accuracy_takes_class_names():
    assert accuracy([0, 4], ["cbb", "cmd"]) == 0.5


@pytest.mark.parametrize("wrong", [5, -1, 0.7, np.nan, [0.5, 0.5], None, "rust"])
def test_accuracy_refuses_what_is_no_class(wrong):
    with pytest.raises(DataError, match="Image 1 "):
        accuracy([0, 1], [0, wrong])


def test_dice_is_the_mean_of_each_images_f1():
    random = np.random.default_rng(1)
    truths = [random.random(shape) < 0.4 for shape in [(5, 9), (20, 3), (7, 7)]]
    guesses = [random.random(truth.shape) for truth in truths]
    each = [f1_score(t.ravel(), g.ravel() > 0.5) for t, g in zip(truths, guesses, strict=True)]
    assert mean_dice(truths, guesses) == pytest.approx(np.mean(each))


def test_dice_of_empty_masks():
    empty = strip(0, 0)
    assert mean_dice([empty], [empty]) == 1
    assert mean_dice([empty], [strip(0, 1)]) == mean_dice([strip(0, 1)], [empty]) == 0


def test_dice_resizes_the_prediction_and_not_the_truth():
    truth = np.array([[1, 1, 0, 0], [1, 0, 0, 0]], np.uint8)
    assert mean_dice([truth[..., None]], [[[255, 0]]]) == 2 * 3 / (3 + 4)


def test_dice_refuses_logits():
    with pytest.raises(DataError, match="sigmoid"):
        mean_dice([strip(0, 5)], [np.full((1, 200), -3.0)])


@pytest.mark.parametrize("percent", range(50, 101, 5))
def test_an_iou_on_a_threshold_does_not_pass_it(percent):
    passed = (percent - 50) // 5
    truth = [stack(strip(0, 200))]
    assert mean_precision(truth, [[strip(0, 2 * percent)]]) == pytest.approx(passed / 10)
    if percent < 100:
        above = mean_precision(truth, [[strip(0, 2 * percent + 1)]])
        assert above == pytest.approx((passed + 1) / 10)


def test_overlapping_truth_counts_in_full():
    truth = stack(strip(0, 100), strip(72, 172))
    # The second prediction has 72 of its cell's 100 pixels, so it passes 0.50 to 0.70.
    score = mean_precision([truth], [[strip(0, 100), strip(100, 172)]])
    assert score == pytest.approx((5 * 1 + 5 * 1 / 3) / 10)


def test_one_prediction_finds_only_one_of_two_identical_cells():
    assert mean_precision([stack(strip(0, 9), strip(0, 9))], [[strip(0, 9)]]) == 0.5


def test_precision_without_cells():
    nothing, one = np.zeros((1, 200), int), strip(3, 9).astype(int)
    assert mean_precision([nothing], [[]]) == 1
    assert mean_precision([np.zeros((1, 200, 0))], [nothing]) == 1
    assert mean_precision([one], [nothing]) == mean_precision([nothing], [one]) == 0
    assert mean_precision([stack(strip(3, 9), strip(0, 0))], [one]) == 1


@pytest.mark.parametrize("seed", range(20))
def test_precision_agrees_with_brute_force(seed):
    random = np.random.default_rng(seed)
    shape, truth, guesses = (14, 23), [], []
    instance_map = np.zeros(shape, np.int64)
    for _ in range(random.integers(2, 12)):
        top, left = random.integers(shape)
        cell = np.zeros(shape, bool)
        cell[top : top + random.integers(1, 7), left : left + random.integers(1, 7)] = True
        truth += [cell] * random.choice([0, 1, 1, 1, 2])
        guesses.append(cell & (random.random(shape) < random.uniform(0.5, 1.1)))
    guesses = list(reference.without_overlaps(guesses))
    for guess in guesses:
        instance_map[guess] = random.integers(1, 2**40)
    expected = pytest.approx(reference.precision(truth, guesses))
    for prediction in (guesses, stack(*guesses), instance_map, instance_map[..., None]):
        assert mean_precision([stack(*truth)], [prediction]) == expected


def test_precision_is_averaged_over_images_and_not_over_cells():
    many = np.arange(1, 7).reshape(2, 3)
    one = np.ones((2, 3), int)
    assert mean_precision(np.stack([many, one]), np.stack([many, 0 * one])) == 0.5


def test_overlapping_predictions_are_refused():
    with pytest.raises(DataError, match=r"cells 0 and 2 .* overlap"):
        mean_precision([stack(strip(0, 9))], [[strip(0, 9), strip(20, 30), strip(8, 12)]])


@pytest.mark.parametrize("metric", [accuracy, mean_dice, mean_precision])
def test_unequal_or_empty_lists_are_refused(metric):
    item = 1 if metric is accuracy else np.ones((2, 3), int)
    with pytest.raises(UsageError, match="as many"):
        metric([item, item], iter([item]))
    with pytest.raises(UsageError, match="no image"):
        metric([], [])


@pytest.mark.parametrize(("metric", "depth"), [(mean_dice, 1), (mean_precision, 4)])
def test_one_image_does_not_pass_for_a_batch(metric, depth):
    image = np.ones((6, 8, depth), np.uint8)
    with pytest.raises(UsageError, match="one image"):
        metric(image, image)


def test_the_truth_may_be_a_list_of_masks():
    cells = [strip(0, 100), strip(72, 172)]
    guesses = [strip(0, 100), strip(100, 172)]
    assert mean_precision([cells], [guesses]) == pytest.approx(reference.precision(cells, guesses))
    assert mean_precision([[], []], [[], guesses]) == 0.5
    assert mean_precision([[[1, 1, 0, 2]]], [np.array([[5, 5, 0, 3]])]) == 1


def test_a_truth_that_counts_its_cells_first_is_refused():
    cells = [strip(0, 9), strip(20, 30)]
    for prediction in (cells, cells[0].astype(int)):
        with pytest.raises(DataError, match="cells first"):
            mean_precision([np.stack(cells)], [prediction])


def test_an_instance_map_in_a_list_does_not_pass_for_one_cell():
    instance_map = np.array([[1, 1, 0, 2]])
    with pytest.raises(DataError, match="outside a list"):
        mean_precision([instance_map], [[instance_map]])
    assert mean_precision([instance_map], [[255 * (instance_map == i) for i in (1, 2)]]) == 1


@pytest.mark.parametrize("keyed", [{0: 3, 1: 4}, pd.DataFrame(np.eye(2))], ids=["dict", "frame"])
def test_keys_are_not_scored_in_place_of_values(keyed):
    with pytest.raises(UsageError, match=type(keyed).__name__):
        accuracy([0, 1], keyed)


def test_a_one_hot_truth_without_a_class_is_not_the_first_class():
    with pytest.raises(DataError, match="row of zeros"):
        accuracy(np.zeros((2, 5)), [0, 0])
