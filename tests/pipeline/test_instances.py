import numpy as np
import pytest
import tensorflow_datasets as tfds
from PIL import Image

import sartorius_cassava_datasets as scd
from sartorius_cassava_datasets.errors import UsageError
from tests.pipeline.batches import orientations, rows, take

NAME = "sartorius_cells/original"
SPLIT = "fold0+fold1"
SHAPE = (14, 18)


def cells_in_full():
    cells = np.zeros((7, *SHAPE), bool)
    cells[0, 2:9, 3:11] = np.tri(7, 8)
    cells[1, 4:12, 5:9] = True  # It overlaps the first,
    cells[2, 5:7, 6:8] = True  # and hides this one wholly.
    cells[3].flat[12 * 18 - 3 : 13 * 18 + 2] = True  # One run over three rows.
    cells[5, 0, 17] = True  # After a cell with no pixels.
    cells[6] = np.random.default_rng(0).random(SHAPE) < 0.05
    return cells


CELLS = cells_in_full()
NUMBERED = np.arange(SHAPE[0] * SHAPE[1], dtype=np.uint8).reshape(SHAPE)


@pytest.fixture(scope="module")
def cells_dir(tmp_path_factory):
    """Two images of `CELLS` and a test image. Each pixel of the first holds its own position."""
    root = tmp_path_factory.mktemp("cells")
    lines = ["id,annotation,width,height,cell_type,plate_time,sample_date,sample_id"]
    lines[0] += ",elapsed_timedelta"
    noise = np.random.default_rng(1).integers(0, 256, (2, *SHAPE), np.uint8)
    for path, pixels in {"train/a": NUMBERED, "train/b": noise[0], "test/c": noise[1]}.items():
        file = root / "source" / f"{path}.png"
        file.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(pixels).save(file)
    for image_id in "ab":
        for cell in CELLS:
            edges = np.flatnonzero(np.diff(cell.ravel(), prepend=False, append=False))
            runs = " ".join(f"{start + 1} {stop - start}" for start, stop in edges.reshape(-1, 2))
            lines.append(f"{image_id},{runs},18,14,shsy5y,11h30m00s,2019-06-16,{image_id},0 days")
    (root / "source/train.csv").write_text("\n".join(lines))
    builder = tfds.builder(NAME, data_dir=root / "data", source=root / "source", num_folds=2)
    builder.download_and_prepare()
    return str(root / "data")


def load(pipeline, data_dir, batch_size, split=SPLIT, **fields):
    preprocess = scd.Preprocess(targets="instances", scaling="none", **fields)
    return pipeline(
        NAME, batch_size=batch_size, split=split, data_dir=data_dir, preprocess=preprocess
    )


def tight_box(mask):
    ys, xs = np.nonzero(mask)
    return [ys.min(), xs.min(), ys.max() + 1, xs.max() + 1]


def pasted(box, box_mask, shape):
    top, left, bottom, right = box.astype(int)
    full = np.zeros(shape, bool)
    resized = Image.fromarray(box_mask).resize((right - left, bottom - top), Image.NEAREST)
    full[top:bottom, left:right] = resized
    return full


@pytest.mark.parametrize("size", [(9, 9), (6, 13)])
def test_overlapping_cells_stay_whole_through_crops_flips_and_turns(cells_dir, size):
    dataset = load(scd.train_dataset, cells_dir, 120, crop_size=size, box_mask_size=41)
    counts = set()
    for row in (row for row in rows(dataset, 1) if row["index"] == 0):
        in_view = CELLS.reshape(len(CELLS), -1)[:, row["image"][..., 0]]
        expected = np.flatnonzero(in_view.any(axis=(1, 2)))
        count = len(expected)
        counts.add(count)
        assert (row["num_instances"], row["num_dropped"]) == (count, 0)
        assert row["box_ids"].tolist() == [*(expected + 1), *[-1] * (7 - count)]
        assert row["box_labels"].tolist() == [2] * count + [-1] * (7 - count)
        assert (row["boxes"][count:] == -1).all() and not row["box_masks"][count:].any()
        for box, mask, cell in zip(row["boxes"], row["box_masks"], in_view[expected], strict=False):
            assert box.tolist() == tight_box(cell)
            np.testing.assert_array_equal(pasted(box, mask, size), cell)
    assert len(counts) > 1


def test_boxes_follow_a_resize_and_a_crop_that_pads(cells_dir):
    fields = {"image_size": (28, 36), "crop_size": 40}
    doubled = np.pad(CELLS.repeat(2, axis=1).repeat(2, axis=2), [(0, 0), (0, 12), (0, 4)])
    expected = np.array([[*map(tight_box, orientations(cell))] for cell in doubled if cell.any()])
    seen = rows(load(scd.train_dataset, cells_dir, 50, **fields), 1)
    assert {str(row["boxes"][:6].astype(int)) for row in seen} == {
        str(expected[:, number]) for number in range(8)
    }


def test_shrinking_loses_no_cell_and_an_image_without_cells_is_all_padding(cells_dir):
    [batch] = take(load(scd.eval_dataset, cells_dir, 4, SPLIT + "+test", image_size=(2, 3)))
    assert batch["num_instances"].tolist() == [6, 6, 0, 0]
    expected = np.array([tight_box(cell) for cell in CELLS if cell.any()]) / [7, 6, 7, 6]
    np.testing.assert_allclose(batch["boxes"][0, :6], expected, rtol=1e-6)
    assert (batch["boxes"][2:] == -1).all() and (batch["box_ids"][2:] == -1).all()


def test_a_lower_limit_is_refused_or_counts_the_smallest_as_dropped(cells_dir):
    with pytest.raises(UsageError, match=r"has 7\. Raise it"):
        load(scd.eval_dataset, cells_dir, 2, max_instances=6)
    dataset = load(scd.eval_dataset, cells_dir, 2, max_instances=3, drop_extra_instances=True)
    [batch] = take(dataset)
    assert batch["box_ids"].tolist() == [[1, 2, 4]] * 2
    assert batch["num_dropped"].tolist() == [3, 3]


def test_every_real_cell_gets_its_stored_box(real_data, tmp_path):
    source = real_data / "sartorius-cell-instance-segmentation"
    tfds.builder(NAME, data_dir=tmp_path, source=source).download_and_prepare()
    examples = scd.data_source(NAME, split=SPLIT, data_dir=tmp_path)
    for at, row in enumerate(rows(load(scd.eval_dataset, tmp_path, 4))):
        boxes = examples[at]["instances"]["box"]
        np.testing.assert_array_equal(row["boxes"][: row["num_instances"]], boxes)
