"""Folds of several targets, of boxes, and of very many classes."""

import numpy as np
import pytest

from sartorius_cassava_datasets.folds import strata, stratified
from sartorius_cassava_datasets.folds.multilabel import assign_folds_multilabel

COUNT = 200
IDS = [str(number) for number in range(COUNT)]


def by_fold(labels, rows):
    folds = np.array(assign_folds_multilabel(IDS, labels, IDS, 4, 0, repeats=True))
    return [rows[folds == fold] for fold in range(4)]


def test_every_label_is_even():
    rows = np.random.default_rng(0).integers([12, 5, 3], size=(COUNT, 3))
    parts = by_fold(strata.labels_of_classes(rows.tolist()), rows)
    counts = [np.eye(12)[part].sum(axis=0) for part in parts]
    assert np.ptp(counts, axis=0).max() <= 2


def test_every_value_and_its_gaps_are_even():
    random = np.random.default_rng(0)
    rows = random.random((COUNT, 4))
    rows[random.random(COUNT) < 0.2, 3] = np.nan
    parts = by_fold(strata.labels_of_values(rows.tolist(), 4), rows)
    # Random folds' means are about 0.1 apart.
    assert np.ptp([np.nanmean(part, axis=0) for part in parts], axis=0).max() < 0.04
    assert np.ptp([np.isnan(part).sum() for part in parts]) <= 1


def test_the_boxes_of_every_class_are_even():
    counts = np.random.default_rng(0).geometric([0.15, 0.6, 0.95], size=(COUNT, 3)) - 1
    rows = [np.repeat(range(3), own).tolist() for own in counts]
    totals = [part.sum(axis=0) for part in by_fold(strata.labels_of_objects(rows, 4), counts)]
    assert (np.ptp(totals, axis=0) <= 1 + 0.03 * np.mean(totals, axis=0)).all()


@pytest.mark.parametrize("seed", range(4))
def test_pairing_fewer_offers_changes_no_fold(seed, monkeypatch):
    random = np.random.default_rng(seed)
    classes = random.integers(40, size=COUNT)
    groups = np.where(random.random(COUNT) < 0.8, 2 * classes + random.integers(2, size=COUNT), 0)
    groups = np.where(groups, groups, 100 + random.integers(20, size=COUNT))
    monkeypatch.setattr(stratified, "_TRADES", 40)
    results = []
    for most_pairs in (0, 10**9):
        monkeypatch.setattr(stratified, "_MOST_PAIRS", most_pairs)
        results.append(stratified.assign_folds(IDS, classes.tolist(), groups.tolist(), 3, seed))
    assert results[0] == results[1]
