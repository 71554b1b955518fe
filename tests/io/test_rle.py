import numpy as np
import pytest
from pycocotools import mask as coco

from sartorius_cassava_datasets.io import rle
from tests.helpers import paint_runs


def test_the_two_orders_give_these_masks():
    runs = rle.parse("2 3 12 1", 12)
    assert rle.decode(runs, (3, 4), "C").tolist() == [[0, 1, 1, 1], [0, 0, 0, 0], [0, 0, 0, 1]]
    assert rle.decode(runs, (3, 4), "F").tolist() == [[0, 1, 0, 0], [1, 0, 0, 0], [1, 0, 0, 1]]


@pytest.mark.parametrize("seed", range(40))
def test_random_masks_agree_with_pycocotools(seed):
    random = np.random.default_rng(seed)
    height, width = random.integers(1, 12, 2).tolist()
    mask = (random.random((height, width)) < random.choice([0, 0.2, 0.8, 1])).astype(np.uint8)
    runs = rle.encode(mask, "F")
    edges = np.stack([runs[:, 0] - 1, runs[:, 0] - 1 + runs[:, 1]], axis=1).ravel().tolist()
    counts = np.diff([0, *edges, height * width]).tolist()
    theirs = coco.decode(coco.frPyObjects({"counts": counts, "size": mask.shape}, height, width))
    np.testing.assert_array_equal(theirs, mask)
    for order in "CF":
        text = rle.to_text(rle.encode(mask, order))
        painted = paint_runs(text, height, width, down_columns=order == "F")
        np.testing.assert_array_equal(painted, mask)
        np.testing.assert_array_equal(
            rle.decode(rle.parse(text, mask.size), mask.shape, order), mask
        )


@pytest.mark.parametrize("seed", range(40))
def test_runs_in_any_order_and_overlapping_cover_their_union(seed):
    random = np.random.default_rng(seed)
    text = " ".join(f"{random.integers(1, 30)} {random.integers(1, 7)}" for _ in range(6))
    runs = rle.parse(text, 35)
    expected = paint_runs(text, 5, 7)
    np.testing.assert_array_equal(rle.decode(runs, (5, 7), "C"), expected)
    assert rle.pixel_indices(runs).tolist() == np.flatnonzero(expected).tolist()


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("1 2 3", "odd"),
        ("-1 2", "negative"),
        ("1 -2", "negative"),
        ("0 2", "count from 1"),
        ("1 0", "zero"),
        ("12 2", "out of range"),
        ("9223372036854775807 5", "out of range"),
        ("1 " + "9" * 30, "out of range"),
        ("1 2.5", "not a whole number"),
        ("1 2 x 4", "not a whole number"),
        ("1,2", "not a whole number"),
    ],
)
def test_wrong_runs_name_their_cause(text, cause):
    with pytest.raises(ValueError, match=cause):
        rle.parse(text, 12)
    assert rle.parse_clean(["1 1", text], 12) is None


def test_the_quick_parser_agrees_with_the_careful_one_or_declines():
    random, answered = np.random.default_rng(0), 0
    for _ in range(3000):
        texts = [
            random.choice([" ", " ", " ", "  "]).join(map(str, random.integers(0, 20, length)))
            for length in random.choice([0, 1, 2, 2, 2, 3, 4], random.integers(1, 3))
        ]
        if (quick := rle.parse_clean(texts, 30)) is not None:
            careful = [rle.parse(text, 30) for text in texts]
            np.testing.assert_array_equal(quick[0], np.concatenate(careful))
            assert quick[1].tolist() == [len(runs) for runs in careful]
            answered += 1
    assert answered > 100
