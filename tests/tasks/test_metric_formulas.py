"""The formulas for labels and values, against scikit-learn and SciPy."""

import math

import numpy as np
import pytest
from scipy import stats
from sklearn import metrics

from sartorius_cassava_datasets.tasks import metric_formulas as formulas

SEEDS = range(5)


@pytest.mark.filterwarnings("ignore:Recall is ill-defined")
@pytest.mark.parametrize("seed", SEEDS)
def test_macro_recall_and_kappa(seed):
    random = np.random.default_rng(seed)
    truths, chosen = random.choice([0, 1, 2, 5], 30), random.choice([0, 1, 3, 5], 30)
    expected = metrics.recall_score(truths, chosen, average="macro")
    assert formulas.macro_recall(truths, chosen) == pytest.approx(expected)
    expected = metrics.cohen_kappa_score(truths, chosen, weights="quadratic", labels=range(6))
    assert formulas.quadratic_kappa(truths, chosen) == pytest.approx(expected)


@pytest.mark.parametrize("least", [0.5, 0.8, 0.88])
@pytest.mark.parametrize("seed", SEEDS)
def test_partial_auc_is_scikit_learns_before_its_rescaling(seed, least):
    random = np.random.default_rng(seed)
    truths = random.permutation(np.arange(50) < 10)
    scores = (random.random(50) + 0.3 * truths).round(1 + seed % 2)  # With ties.
    width = 1 - least
    rescaled = metrics.roc_auc_score(~truths, -scores, max_fpr=width)
    expected = width**2 / 2 + (width - width**2 / 2) * (2 * rescaled - 1)
    assert formulas.partial_auc(truths, scores, least_recall=least) == pytest.approx(expected)


def test_partial_auc_runs_from_chance_to_a_fifth():
    truths = np.array([True, False, True, False])
    area = [formulas.partial_auc(truths, s, least_recall=0.8) for s in (1.0 * truths, np.ones(4))]
    assert area == pytest.approx([0.2, 0.02])
    assert math.isnan(formulas.partial_auc(truths[:1], np.ones(1), least_recall=0.8))


def test_probabilistic_f1():
    truths, given = np.array([True, True, False]), np.array([0.9, 0.3, 0.4])
    precision, recall = 1.2 / 1.6, 1.2 / 2
    expected = 2 * precision * recall / (precision + recall)
    assert formulas.probabilistic_f1(truths, given) == pytest.approx(expected)
    assert formulas.probabilistic_f1(np.zeros(3, bool), np.zeros(3)) == 0


@pytest.mark.parametrize("seed", SEEDS)
def test_the_formulas_of_values(seed):
    random = np.random.default_rng(seed)
    truths = random.integers(8, size=40).astype(float)
    values, weights = (truths + random.normal(size=40)).round(), random.random(40)
    expected = {
        formulas.rmse: metrics.root_mean_squared_error(truths, values),
        formulas.mae: metrics.mean_absolute_error(truths, values),
        formulas.r2: metrics.r2_score(truths, values),
        formulas.pearson: stats.pearsonr(truths, values)[0],
        formulas.spearman: stats.spearmanr(truths, values)[0],
    }
    assert {formula: formula(truths, values) for formula in expected} == pytest.approx(expected)
    weighted = metrics.r2_score(truths, values, sample_weight=weights)
    assert formulas.r2(truths, values, weights) == pytest.approx(weighted)
    assert formulas.floored_r2(truths, -values) == 0 > formulas.r2(truths, -values)


@pytest.mark.parametrize("formula", [formulas.r2, formulas.floored_r2, formulas.spearman])
def test_a_constant_truth_has_no_score(formula):
    assert math.isnan(formula(np.full(3, 0.1), np.arange(3.0)))
