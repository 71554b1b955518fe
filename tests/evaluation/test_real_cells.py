import numpy as np
import pytest
from pycocotools import mask as coco
from scipy.optimize import linear_sum_assignment

from sartorius_cassava_datasets import build
from sartorius_cassava_datasets.evaluation.score import score
from sartorius_cassava_datasets.evaluation.submission import write_submission
from sartorius_cassava_datasets.store.prepared import open_prepared
from tests.evaluation import reference


def coco_runs(text, pixel_count):
    """IoU does not depend on the shape, so the image is taken as one column."""
    runs = np.array(text.split(), int).reshape(-1, 2) - (1, 0)
    edges = [0, *np.cumsum(runs, axis=1).ravel(), pixel_count]
    plain = {"size": [pixel_count, 1], "counts": np.diff(edges).tolist()}
    return coco.frPyObjects(plain, pixel_count, 1)


def test_real_cells_are_scored_as_with_pycocotools(real_data, tmp_path):
    name, path = "sartorius_cells/128px", tmp_path / "predictions.csv"
    source = real_data / "sartorius-cell-instance-segmentation"
    build(name, source=source, data_dir=tmp_path)
    prepared = open_prepared(name, tmp_path)
    # The small instance maps are a coarse prediction, with IoUs on both sides of most thresholds.
    maps = (
        (image.index, prepared.read(image.index, keys=["instance_map"])["instance_map"])
        for image in prepared.examples
        if image.split.startswith("fold")
    )
    folds = "+".join(f"fold{fold}" for fold in range(5))
    write_submission(name, maps, path, split=folds, data_dir=tmp_path)

    truths, guesses, expected = {}, {}, {}
    for cells, file, column in [
        (truths, source / "train.csv", "annotation"),
        (guesses, path, "predicted"),
    ]:
        for row in reference.read_rows(file):
            cells.setdefault(row["id"], []).append(coco_runs(row[column], 520 * 704))
    for key, truth in truths.items():
        ious = coco.iou(guesses[key], truth, [0] * len(truth))
        matches = [ious > percent / 100 for percent in range(50, 100, 5)]
        hits = np.array([m[linear_sum_assignment(m, maximize=True)].sum() for m in matches])
        expected[key] = np.mean(hits / (sum(ious.shape) - hits))

    result = score(name, path, data_dir=tmp_path)
    assert result.images == 62
    assert 0.05 < result.score < 0.95
    assert result.by_image == pytest.approx(expected)
