import collections

import numpy as np
import pytest
import tensorflow_datasets as tfds
from PIL import Image
from pycocotools import mask as coco

import sartorius_cassava_datasets as scd
from tests.helpers import SARTORIUS, paint_runs, read_csv, write_csv

SLUG = "sartorius-cell-instance-segmentation"


def build_with_cells(download, tmp_path, height, width, annotations, config="original"):
    """Gives the dummy download one more image, and returns that image's example."""
    source = download(SARTORIUS)
    Image.new("L", (width, height), 9).save(source / "train/0030.png")
    rows = read_csv(source / "train.csv")
    shared = {**rows[0], "id": "0030", "width": width, "height": height, "sample_id": ""}
    write_csv(source / "train.csv", rows + [{**shared, "annotation": a} for a in annotations])
    examples = tfds.load(
        f"{SARTORIUS}/{config}", split="all", data_dir=tmp_path, builder_kwargs={"source": source}
    )
    return next(example for example in examples if example["image_id"] == b"0030")


@pytest.mark.parametrize("config", ["original", "original_raw"])
def test_overlapping_cells_written_out_in_full(download, tmp_path, config):
    example = build_with_cells(download, tmp_path, 3, 5, ["1 3 6 3", "3 1 8 2", "", "10 2"], config)
    assert example["instance_map"].numpy()[..., 0].tolist() == [
        [1, 1, 2, 0, 0],
        [1, 1, 2, 2, 4],
        [4, 0, 0, 0, 0],
    ]
    assert example["mask"].numpy()[..., 0].tolist() == [[1, 1, 1, 0, 0], [1] * 5, [1, 0, 0, 0, 0]]
    instances = {key: value.numpy().tolist() for key, value in example["instances"].items()}
    assert instances == {
        "runs": [[1, 3], [6, 3], [3, 1], [8, 2], [10, 2]],
        "run_count": [2, 2, 0, 1],
        "box": [[0, 0, 2, 3], [0, 2, 2, 4], [0, 0, 0, 0], [1, 0, 3, 5]],
        "area": [6, 3, 0, 2],
    }
    masks = scd.instance_masks(example).numpy()
    assert masks.shape == (3, 5, 4)
    assert masks[..., 0].tolist() == [[1, 1, 1, 0, 0], [1, 1, 1, 0, 0], [0] * 5]


@pytest.mark.parametrize("config", ["original", "original_raw"])
def test_ids_go_past_255(download, tmp_path, config):
    cells = [f"{pixel} 1" for pixel in range(1, 801)]
    example = build_with_cells(download, tmp_path, 20, 40, cells, config)
    assert example["instance_map"].numpy().ravel().tolist() == list(range(1, 801))


def test_every_cell_agrees_with_pycocotools_eagerly_in_a_map_and_in_numpy(prepare, dummy_data):
    data_dir = prepare(f"{SARTORIUS}/original")
    rows = collections.defaultdict(list)
    for row in read_csv(dummy_data / SLUG / "train.csv"):
        rows[row["id"].encode()].append(row)
    examples = tfds.load(SARTORIUS, split="all", data_dir=data_dir)
    mapped = examples.map(lambda example: (example, scd.instance_masks(example)))
    overlaps = 0
    for example, masks in mapped.as_numpy_iterator():
        cells = rows.pop(example["image_id"], [])
        assert masks.shape == (96, 128, len(cells))
        assert masks.dtype == np.uint8
        np.testing.assert_array_equal(scd.instance_masks(example), masks)
        for number, cell in enumerate(cells):
            expected = paint_runs(cell["annotation"], 96, 128)
            np.testing.assert_array_equal(masks[..., number], expected)
            encoded = coco.encode(np.asfortranarray(expected))
            x, y, width, height = coco.toBbox(encoded)
            assert example["instances"]["box"][number].tolist() == [y, x, y + height, x + width]
            assert example["instances"]["area"][number] == coco.area(encoded)
            assert example["sample_id"].decode() == cell["sample_id"]
        overlaps += (masks.sum(axis=2) > 1).any()
    assert not rows
    assert overlaps


def test_samples_stay_in_one_fold_and_extra_splits_have_what_is_known(prepare):
    data_dir = prepare(f"{SARTORIUS}/original")
    folds = collections.defaultdict(list)
    for example in scd.data_source(SARTORIUS, split="all", data_dir=data_dir):
        name = example["image_id"].decode()
        if example["fold"] >= 0:
            folds[example["sample_id"]].append(example["fold"])
        elif "[" in name:
            assert name.startswith(["astro", "cort", "shsy5y"][example["cell_type"]])
        else:
            assert example["cell_type"] == -1
            assert not example["mask"].any()
    assert max(map(len, folds.values())) > 1
    assert all(len(set(sample)) == 1 for sample in folds.values())


def test_all_real_cells_come_back_pixel_for_pixel(real_data, real_cells):
    source = real_data / SLUG
    cells = collections.defaultdict(list)
    for row in read_csv(source / "train.csv"):
        cells[row["id"]].append(np.array(row["annotation"].split(), int).reshape(-1, 2))
    splits = tfds.load(
        f"{SARTORIUS}/original_fold0", data_dir=real_cells, builder_kwargs={"source": source}
    )
    assert (len(splits["test"]), len(splits["unlabeled"])) == (3, 4)
    count = 0
    for example in splits["train"].concatenate(splits["validation"]):
        name = example["image_id"].numpy().decode()
        pixels = Image.open(source / f"train/{name}.png")
        np.testing.assert_array_equal(example["image"][..., 0], pixels)
        runs = cells.pop(name)
        masks = np.asarray(scd.instance_masks(example)).reshape(520 * 704, len(runs))
        ids, smallest = np.zeros(520 * 704, int), np.full(520 * 704, np.inf)
        for number, cell in enumerate(runs):
            covered = np.array(
                [p for s, length in cell.tolist() for p in range(s - 1, s - 1 + length)]
            )
            assert masks[covered, number].all()
            wins = covered[smallest[covered] > len(covered)]
            ids[wins], smallest[wins] = number + 1, len(covered)
        assert np.count_nonzero(masks.view(bool)) == sum(cell[:, 1].sum() for cell in runs)
        np.testing.assert_array_equal(example["instance_map"].numpy().ravel(), ids)
        count += len(runs)
    assert count == 7755


def test_a_table_that_was_pasted_twice_is_refused(download, tmp_path):
    source = download(SARTORIUS)
    write_csv(source / "train.csv", read_csv(source / "train.csv") * 2)
    with pytest.raises(scd.DataError, match=r"train\.csv repeat a cell"):
        tfds.load(SARTORIUS, data_dir=tmp_path, builder_kwargs={"source": source})
