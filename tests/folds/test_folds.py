import csv
import hashlib
import warnings
from collections import Counter

import numpy as np
import pytest
from sklearn.model_selection import StratifiedGroupKFold

from sartorius_cassava_datasets.errors import DataError, UsageError
from sartorius_cassava_datasets.folds.stratified import area_classes, assign_folds, quantile_classes


def names(count):
    return [f"{number}.jpg" for number in range(count)]


def class_by_fold(classes, folds, num_folds=5):
    counts = Counter(zip(folds, classes, strict=True))
    return np.array([[counts[fold, c] for c in sorted(set(classes))] for fold in range(num_folds)])


def random_problem(seed):
    """Few or many groups, small or large, with classes mixed never, sometimes or freely."""
    rng = np.random.default_rng(seed)
    num_folds, num_classes = int(rng.integers(2, 7)), rng.integers(1, 6)
    count = num_folds + rng.integers(rng.choice([12, 50]))
    groups = np.repeat(np.arange(count), rng.integers(1, rng.choice([3, 6, 20]), count))
    shares = rng.dirichlet([2] * num_classes)
    classes = rng.choice(num_classes, count, p=shares)[groups]
    mixed = rng.random(len(groups)) < (0, 0.1, 1)[seed % 3]
    classes[mixed] = rng.choice(num_classes, mixed.sum(), p=shares)
    return names(len(groups)), classes.tolist(), groups.tolist(), num_folds


def fixed_problem():
    groups = [number * number % 401 % 71 for number in range(200)]
    classes = [(group + (number % 17 == 0)) % 3 for number, group in enumerate(groups)]
    return names(200), classes, groups


def test_folds_are_pinned():
    """A change here moves images between splits, and so needs a new major dataset version."""
    singles = assign_folds(names(15), [0] * 10 + [1] * 5, range(15), 5, 0)
    assert singles == [4, 1, 0, 3, 4, 1, 2, 2, 0, 3, 0, 2, 4, 3, 1]
    grouped = assign_folds(*fixed_problem(), 5, 0)
    assert hashlib.sha256(bytes(grouped)).hexdigest()[:16] == "9b30dc7d01b27677"


def test_order_of_rows_and_names_of_groups_and_classes_do_not_matter():
    for seed in range(9):
        ids, classes, groups, num_folds = random_problem(seed)
        folds = assign_folds(ids, classes, groups, num_folds, 0)
        order = np.random.default_rng(seed).permutation(len(ids))
        shuffled = assign_folds(
            [ids[i] for i in order],
            [classes[i] * 2 + 7 for i in order],
            [("well", -groups[i]) for i in order],
            num_folds,
            0,
        )
        assert shuffled == [folds[i] for i in order]


def test_another_seed_gives_another_partition():
    first, second = (assign_folds(*fixed_problem(), 5, seed) for seed in (0, 1))
    assert len(set(zip(first, second, strict=True))) > 15


def test_groups_stay_whole_no_fold_is_empty_and_balance_is_no_worse_than_scikit_learns():
    compared = 0
    for seed in range(120):
        ids, classes, groups, num_folds = random_problem(seed)
        folds = assign_folds(ids, classes, groups, num_folds, seed)
        assert len(set(zip(groups, folds, strict=True))) == len(set(groups))
        assert set(folds) == set(range(num_folds))
        if max(Counter(classes).values()) < num_folds:
            continue  # scikit-learn refuses.
        theirs = np.zeros(len(ids), int)
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The least populated class")
            splits = StratifiedGroupKFold(num_folds).split(ids, classes, groups)
            for fold, (_, validation) in enumerate(splits):
                theirs[validation] = fold
        counts = np.array([class_by_fold(classes, f, num_folds) for f in (folds, theirs)])
        ours, scikit = (counts / counts.sum(axis=1, keepdims=True)).std(axis=1).mean(axis=1)
        assert ours <= scikit + 1e-12, seed
        compared += 1
    assert compared > 100


def test_trading_finds_the_even_split_that_dealing_largest_first_misses():
    groups = [0] * 3 + [1] * 3 + [2] * 2 + [3] * 2 + [4] * 2
    assert Counter(assign_folds(names(12), [0] * 12, groups, 2, 0)) == {0: 6, 1: 6}


@pytest.mark.parametrize("num_folds", [2, 5, 7, 60])
def test_without_groups_class_counts_and_sizes_differ_by_at_most_one(num_folds):
    classes = np.repeat(range(6), [1, 2, 3, 11, 16, 27]).tolist()
    counts = class_by_fold(
        classes, assign_folds(names(60), classes, range(60), num_folds, 0), num_folds
    )
    assert np.ptp(counts, axis=0).max() <= 1
    assert np.ptp(counts.sum(axis=1)) <= 1


@pytest.mark.parametrize("with_duplicates", [False, True])
def test_the_whole_cassava_table_is_even(real_data, with_duplicates):
    _, *rows = csv.reader((real_data / "extra/cassava_train_full.csv").read_text().splitlines())
    ids, classes = [row[0] for row in rows], [int(row[1]) for row in rows]
    groups = list(range(len(ids)))
    if with_duplicates:
        for first, second in ((0, 0), (3, 3), (2, 4)):
            start = classes.index(first)
            groups[classes.index(second, start + 1)] = start
    counts = class_by_fold(classes, assign_folds(ids, classes, groups, 5, 0))
    assert counts.sum() == 21_397
    assert np.ptp(counts, axis=0).max() <= 1
    assert np.ptp(counts.sum(axis=1)) <= 1


def test_leaving_one_image_out_moves_few_others():
    classes = [number % 3 for number in range(1000)]
    before = assign_folds(names(1000), classes, range(1000), 5, 0)
    after = assign_folds(names(999), classes[:-1], range(999), 5, 0)
    assert sum(a != b for a, b in zip(before, after, strict=False)) <= 15


@pytest.mark.parametrize(("count", "remedy"), [(0, "add images"), (8, "--num-folds 4")])
def test_fewer_groups_than_folds_is_explained(count, remedy):
    with pytest.raises(DataError, match=rf"5 folds.*\({count // 2}, from {count} images.*{remedy}"):
        assign_folds(names(count), [0] * count, [n // 2 for n in range(count)], 5, 0)


def test_one_fold_is_a_wrong_call():
    with pytest.raises(UsageError, match="at least 2 folds"):
        assign_folds(names(3), [0] * 3, range(3), 1, 0)


def test_many_classes_with_mixed_groups_keep_the_released_folds():
    classes = [number * number % 997 % 60 for number in range(900)]
    groups = [number * 7 % 601 for number in range(900)]
    assert (
        hashlib.sha256(bytes(assign_folds(names(900), classes, groups, 4, 3))).hexdigest()[:16]
        == "1bd362cc2775b10f"
    )


def test_a_thousand_classes_with_duplicates_are_even():
    classes = np.random.default_rng(0).integers(1000, size=20_000).tolist()
    groups = [number + (number % 50 == 0) for number in range(20_000)]
    counts = class_by_fold(classes, assign_folds(names(20_000), classes, groups, 5, 0))
    assert np.ptp(counts, axis=0).max() <= 1
    assert np.ptp(counts.sum(axis=1)) <= 1


def test_rare_positives_among_patients_are_even():
    rng = np.random.default_rng(0)
    groups = np.repeat(range(2000), rng.lognormal(2.3, 1, 2000).clip(1, 170).astype(int)).tolist()
    classes = (rng.random(len(groups)) < 0.018).tolist()
    counts = class_by_fold(classes, assign_folds(names(len(groups)), classes, groups, 5, 0))
    assert np.ptp(counts, axis=0).max() <= 1


def test_quantiles_give_every_fold_the_same_distribution():
    values = np.random.default_rng(0).lognormal(0, 2, 1000)
    classes = quantile_classes(values.tolist(), 5)
    assert classes == (values.argsort().argsort() // 50).tolist()
    folds = np.array(assign_folds(names(1000), classes, range(1000), 5, 0))
    assert np.bincount(folds[values > np.quantile(values, 0.95)]).tolist() == [10] * 5


def test_equal_values_share_a_quantile_and_few_values_make_few():
    assert quantile_classes([1.0] * 5 + [9.0] * 95, 5) == [0] * 5 + [10] * 95
    assert quantile_classes([4, 3, 2, 1, 0], 2) == [1, 1, 1, 0, 0]
    assert quantile_classes([2.5, 1.5], 5) == [0, 0]
    assert quantile_classes([], 5) == []


def test_empty_masks_are_a_class_of_their_own():
    assert area_classes([0.0, 1e-9, 0.5, 0.0, 1.0, 0.1], 2) == [0, 1, 2, 0, 2, 1]
    assert area_classes([0.0] * 3, 2) == [0] * 3
