import json

import numpy as np
import pandas as pd
import pytest

import sartorius_cassava_datasets as scd
from sartorius_cassava_datasets.evaluation.compare import interval
from sartorius_cassava_datasets.evaluation.score import Measured
from sartorius_cassava_datasets.tasks.scoring import Metric

MEAN = Metric("mean", None)


def measured(metric, measurements):
    return Measured(metric.title, metric.totals(measurements), np.ones(len(measurements), bool))


@pytest.mark.parametrize(
    ("kind", "metric"), [("labels", None), ("labels", "auc"), ("value", None), ("channels", "iou")]
)
def test_the_difference_is_that_of_the_scores_and_is_seeded(toy, kind, metric):
    data = toy(kind)
    noise = np.random.default_rng(0).random(data.truth.shape)
    a, b = (dict(zip(data.ids, w * data.truth + (1 - w) * noise, strict=True)) for w in (0.1, 0.4))

    def compare(*sides, **options):
        return scd.compare(
            data.name, *sides, metric=metric, data_dir=data.data_dir, resamples=100, **options
        )

    result = compare(a, b)
    assert (
        result.difference == data.score(b, metric=metric).score - data.score(a, metric=metric).score
    )
    assert result.low < result.difference < result.high
    assert result.low * result.high > 0
    if metric is None:
        assert result == compare(a, b)
        assert result.low != compare(a, b, seed=1).low
        assert (compare(a, a).low, compare(a, a).high) == (0, 0)


def coverage(count, grouped, trials=400):
    """Groups of five images that gain or lose together. The true gain is 0.1."""
    random, groups, held = np.random.default_rng(0), np.arange(5 * count) // 5, 0
    for trial in range(trials):
        a = random.normal(size=len(groups))
        b = a + 0.1 + random.normal(size=count)[groups] + random.normal(0, 0.3, len(groups))
        sides = (measured(MEAN, scores) for scores in (a, b))
        units = groups if grouped else np.arange(len(groups))
        low, high, _ = interval(*sides, units, 0.9, 100, trial)
        held += low <= 0.1 <= high
    return held / trials


def test_the_interval_holds_the_truth_as_often_as_it_says():
    assert 0.86 < coverage(8, grouped=True) < 0.94
    assert 0.86 < coverage(40, grouped=True) < 0.94
    assert coverage(40, grouped=False, trials=100) < 0.7


def test_a_metric_over_all_images_is_resampled_as_a_mean_is():
    a, b = np.random.default_rng(0).random((2, 40))
    pooled = Metric("pooled", None, lambda truths, predictions: predictions.mean())
    options = (np.arange(40) ** 2 // 100, 0.95, 200, 0)
    expected = interval(measured(MEAN, a), measured(MEAN, b), *options)
    found = interval(measured(pooled, np.c_[a, a]), measured(pooled, np.c_[a, b]), *options)
    assert found == pytest.approx(expected)


def test_the_command_compares_two_columns_or_files(toy, run_scd, tmp_path):
    data, path = toy("names"), tmp_path / "oof.csv"
    pd.DataFrame({"id": data.ids, "old": 0, "new": data.truth}).to_csv(path)
    call = ("compare", data.name, path, path, "--columns", "old", "--data-dir", data.data_dir)
    assert "includes 0" in run_scd(*call).stdout
    assert "B's accuracy is higher" in run_scd(*call, "--columns-b", "new").stdout
    result = json.loads(run_scd(*call, "--columns-b", "new", "--json").stdout)
    assert (result["difference"], result["groups"]) == (pytest.approx(2 / 3), 30)
    assert run_scd(*call, "--resamples", "3").code == 2
