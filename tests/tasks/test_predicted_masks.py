"""The layouts in which masks and objects are taken, objects that overlap, and their classes."""

import numpy as np
import pytest
import tensorflow_datasets as tfds

import sartorius_cassava_datasets as scd
from sartorius_cassava_datasets import reports
from sartorius_cassava_datasets.io import rle
from sartorius_cassava_datasets.tasks.instances.instance_runs import join_runs
from tests.tasks.test_void import CAT, DOG, IDS, box, score
from tests.toys import SIZE, build_toy

CELL, NUCLEUS = box(1, 1, 9, 9), box(3, 3, 4, 4)
MASK = {"mask": tfds.features.Image(shape=(None, None, 1))}


def build_objects(folder, masks, labels=None, **attributes):
    runs, run_count = join_runs([rle.encode(mask, "C") for mask in masks])
    instances = {"runs": runs, "run_count": run_count} | ({"label": labels} if labels else {})
    features = scd.instance_features(labelled=bool(labels))
    return build_toy(folder, features, [{"instances": instances}] * 5, test=0, **attributes)


def test_objects_may_overlap_in_arrays_and_files_where_true_ones_do(tmp_path):
    name, file = build_objects(tmp_path, [CELL, NUCLEUS]), tmp_path / "found.csv"
    stack = np.array([CELL, NUCLEUS])
    for output in (list(stack), stack, stack * 0.9, stack[:, None] * 0.9, np.dstack(stack)):
        assert score(name, tmp_path, output) == 1
    assert score(name, tmp_path, stack, metric=scd.mean_precision) == 1
    assert score(name, tmp_path, [CELL, CELL, NUCLEUS]) == pytest.approx(2 / 3)
    scd.write_submission(name, dict.fromkeys(IDS, stack), file, split=None, data_dir=tmp_path)
    assert scd.score(name, file, data_dir=tmp_path).score == 1


def test_objects_need_a_class_only_where_classes_are_scored(tmp_path):
    name = build_objects(tmp_path, [CAT, DOG], [0, 1], CLASSES=["cat", "dog"])
    with pytest.raises(scd.DataError, match=r"no class.*outline_precision"):
        score(name, tmp_path, [CAT, DOG])
    assert score(name, tmp_path, [CAT, DOG], metric="outline_precision") == 1
    for masks in ([CAT, DOG], np.array([CAT, DOG]) * 0.9):
        assert score(name, tmp_path, {"masks": masks, "labels": ["cat", "dog"]}) == 1
        assert score(name, tmp_path, {"masks": masks, "labels": ["dog", "cat"]}) == 0
    only_dogs = build_objects(tmp_path, [CAT, DOG], [1, 1], CLASSES=["animals", "dog"])
    assert score(only_dogs, tmp_path, [CAT, DOG]) == 1


@pytest.fixture(scope="module")
def rare_masks(tmp_path_factory):
    """Of 20 masks, the first 8 hold something."""
    folder = tmp_path_factory.mktemp("rare")
    truth = {f"{n}.png": box(0, 0, 12, 9 + n % 4) & (n < 8) for n in range(20)}
    train = [{"mask": np.uint8(mask[..., None])} for mask in truth.values()]
    return build_toy(folder, MASK, train, test=0, EMPTY_MASK="0 0"), folder, truth


def test_a_mask_may_come_from_pytorch_as_it_is(rare_masks):
    torch = pytest.importorskip("torch")
    name, folder, truth = rare_masks
    outputs = {
        key: torch.tensor(mask[None] * 0.9, dtype=torch.bfloat16, requires_grad=True)
        for key, mask in truth.items()
    }
    assert scd.score(name, outputs, data_dir=folder).score == 1
    assert scd.mean_dice(list(truth.values()), list(outputs.values())) == 1


@pytest.mark.parametrize("cell", ["-1", "-", "0 0"])
def test_spellings_of_an_empty_mask(rare_masks, cell):
    name, folder, truth = rare_masks
    assert scd.score(name, dict.fromkeys(truth, cell), data_dir=folder).score == 12 / 20


def test_common_empty_masks_are_no_suspects_and_only_far_misses_are_doubted(rare_masks):
    name, folder, truth = rare_masks
    edged = truth["1.png"] & ~box(0, 0, 1, 3)
    predictions = truth | {"0.png": np.zeros(SIZE, bool), "1.png": edged}
    prepared = scd.open_prepared(name, folder)
    found = reports.report(prepared, predictions=predictions, wide_search=False)
    assert (found["suspects"], found["checks"]["empty"]["found"]) == ([], 0)
    assert [entry["image_id"] for entry in found["predictions"]["doubtful_labels"]] == ["0.png"]
