"""TFDS's own test of a builder, on each of ours."""

import unittest
from pathlib import Path

import pytest
import tensorflow_datasets as tfds

import sartorius_cassava_datasets as scd

DUMMY_DATA = Path(__file__).parents[2] / "dummy_data"


class TestCassava(tfds.testing.DatasetBuilderTestCase):
    DATASET_CLASS = scd.CassavaLeafDisease
    EXAMPLE_DIR = DUMMY_DATA / "cassava-leaf-disease-classification"
    BUILDER_CONFIG_NAMES_TO_TEST = ["192px", "original_raw"]
    SPLITS = {**{f"fold{k}": 6 for k in range(5)}, "test": 3}
    SKIP_TF1_GRAPH_MODE = True


class TestSartorius(tfds.testing.DatasetBuilderTestCase):
    DATASET_CLASS = scd.SartoriusCells
    EXAMPLE_DIR = DUMMY_DATA / "sartorius-cell-instance-segmentation"
    BUILDER_CONFIG_NAMES_TO_TEST = ["original_fold0"]
    SPLITS = {"train": 19, "validation": 5, "test": 3, "unlabeled": 4}
    SKIP_TF1_GRAPH_MODE = True


class TestHubmap(tfds.testing.DatasetBuilderTestCase):
    DATASET_CLASS = scd.HubmapOrgans
    EXAMPLE_DIR = DUMMY_DATA / "hubmap-organ-segmentation"
    BUILDER_CONFIG_NAMES_TO_TEST = ["64px_fold4"]
    SPLITS = {"train": 20, "validation": 5, "test": 3}
    SKIP_TF1_GRAPH_MODE = True


@pytest.mark.parametrize("case", [TestCassava, TestSartorius, TestHubmap])
@pytest.mark.parametrize("method", ["_split_generators", "_generate_examples"])
def test_a_broken_generator_breaks_its_test_case(case, method, monkeypatch):
    def broken(*arguments):
        raise RuntimeError("a broken generator")

    monkeypatch.setattr(case.DATASET_CLASS, method, broken)
    result = unittest.TestResult()
    unittest.TestSuite([case("test_download_and_prepare_as_dataset")]).run(result)
    assert result.errors and all("a broken generator" in trace for _, trace in result.errors)
