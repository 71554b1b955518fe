import hashlib
import itertools

import numpy as np
import pytest

from benchmarks import fold_balance
from sartorius_cassava_datasets.errors import DataError
from sartorius_cassava_datasets.folds.multilabel import assign_folds_multilabel


def names(count):
    return [f"{number}.jpg" for number in range(count)]


def fixed_problem(count=300, groups=71):
    label_sets = [
        [label for label in range(2, 14) if n * n % 499 % label == 0] for n in range(count)
    ]
    return names(count), label_sets, [n * n % 4001 % groups for n in range(count)]


def test_folds_are_pinned():
    """A change here moves images between the splits of every created dataset."""
    folds = [assign_folds_multilabel(*fixed_problem(*size), 5, 0) for size in ((), (3000, 2500))]
    assert [hashlib.sha256(bytes(each)).hexdigest()[:16] for each in folds] == [
        "a8c487b0f092a320",
        "765927dad8a164ff",
    ]


def test_order_of_rows_and_names_of_groups_and_labels_do_not_matter():
    ids, label_sets, groups = fixed_problem()
    folds = assign_folds_multilabel(ids, label_sets, groups, 5, 0)
    order = np.random.default_rng(0).permutation(len(ids))
    shuffled = assign_folds_multilabel(
        [ids[i] for i in order],
        [[-7 * label for label in label_sets[i] * 2] for i in order],
        [("patient", -groups[i]) for i in order],
        5,
        0,
    )
    assert shuffled == [folds[i] for i in order]


def test_another_seed_gives_another_partition():
    first, second = (assign_folds_multilabel(*fixed_problem(), 5, seed) for seed in (0, 1))
    assert len(set(zip(first, second, strict=True))) > 15


@pytest.mark.parametrize("seed", range(12))
def test_groups_stay_whole_and_no_fold_is_empty(seed):
    rng = np.random.default_rng(seed)
    num_folds = 2 + seed % 5
    count = num_folds + seed // 2
    groups = np.repeat(range(count), rng.choice([1, 2, 90], count)).tolist()
    label_sets = [rng.integers(6, size=rng.integers(1 + seed % 4)).tolist() for _ in groups]
    folds = assign_folds_multilabel(names(len(groups)), label_sets, groups, num_folds, seed)
    assert len(set(zip(groups, folds, strict=True))) == count
    assert set(folds) == set(range(num_folds))


def test_trading_finds_the_even_split_that_dealing_misses():
    groups = [0] * 30 + [1] * 30 + [2] * 20 + [3] * 20 + [4] * 20
    assert sum(assign_folds_multilabel(names(120), [[0, 1]] * 120, groups, 2, 0)) == 60


def test_thousands_of_labels_are_each_even():
    shares = np.arange(3.0, 3477) ** -1.2
    drawn = np.random.default_rng(0).choice(3474, (10_000, 4), p=shares / shares.sum()).tolist()
    folds = assign_folds_multilabel(names(10_000), drawn, range(10_000), 5, 0)
    counts = np.zeros((5, 3474), int)
    for fold, labels in zip(folds, drawn, strict=True):
        counts[fold, labels] += 1
    assert np.ptp(counts, axis=0).max() <= 1
    assert np.ptp(np.bincount(folds)) <= 1


def assert_no_worse_than_peers(labels, patients):
    for groups, seed in itertools.product((patients, np.arange(len(labels))), range(2)):
        ours, *peers = (
            fold_balance.imbalance(labels, split(labels, groups, seed))
            for split in (fold_balance.ours, fold_balance.iterative, fold_balance.scikit)
        )
        assert all(ours[0] <= peer[0] + 1e-12 for peer in peers)
        assert ours[2] <= max(2, *(peer[2] for peer in peers))


def test_balance_is_no_worse_than_the_peers():
    rng = np.random.default_rng(0)
    patients = np.repeat(range(80), rng.geometric(0.2, 80))
    labels = rng.random((len(patients), 6)) < (0.7, 0.3, 0.2, 0.1, 0.05, 0.02)
    assert_no_worse_than_peers(labels.astype(int), patients)


def test_balance_of_real_patients_is_no_worse_than_the_peers(real_data):
    assert_no_worse_than_peers(*fold_balance.ranzcr(real_data))


def test_fewer_groups_than_folds_is_explained():
    with pytest.raises(DataError, match=r"5 folds.*\(2, from 3 images"):
        assign_folds_multilabel(names(3), [[0], [1], []], [0, 0, 1], 5, 0)
