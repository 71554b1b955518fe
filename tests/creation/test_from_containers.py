"""`create` reads containers as it reads folders, with their own columns or a table beside them."""

import tempfile
import zipfile

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import sartorius_cassava_datasets as scd
from sartorius_cassava_datasets.builder.hidden_test_images import open_test_images
from sartorius_cassava_datasets.creation.argument_checks import rooted_arguments
from sartorius_cassava_datasets.creation.source_images import SourceImages
from tests.container_files import (
    encoded,
    flat_csv,
    pictures,
    write_hdf5,
    write_hub_shard,
    write_wide_parquet,
)
from tests.creation.making import classes_of, examples, training_examples, write_rows

IMAGES, LABELS = pictures(12), [0, 1] * 6
FILES = [encoded(image) for image in IMAGES]
TRAIN_IDS = [f"train_{n}" for n in range(1, 13)]


def inputs_of(**given):
    root, arguments = rooted_arguments(**given)
    return SourceImages(arguments, root)


def assert_stored(stored, ids, images, labels):
    assert sorted(stored) == sorted(ids)
    np.testing.assert_array_equal([stored[key]["image"] for key in ids], images, strict=True)
    assert [stored[key]["label"] for key in ids] == labels


def test_flat_pixels_without_ids_go_through_to_a_submission(source, create, data_dir, tmp_path):
    grey = IMAGES[..., :1]
    (source / "train.csv").write_text(flat_csv(grey[:6], label=LABELS[:6]))
    (source / "test.csv").write_text(flat_csv(grey[6:]))
    arguments = {"images": "train.csv", "test": "test.csv", "shape": (6, 8)}
    create(scd.Label("label"), **arguments)
    assert_stored(training_examples("things", data_dir), TRAIN_IDS[:6], grey[:6], LABELS[:6])

    with zipfile.ZipFile(hidden := tmp_path / "hidden.zip", "w") as file:
        file.writestr("test.csv", flat_csv(grey))
        rows = "".join(f"{n},0\n" for n in range(1, 13))
        file.writestr("sample_submission.csv", f"ImageId,Label\n{rows}")

    def is_bright(batch):
        return np.eye(2)[(batch[:, 0, 0, 0] > 0.5).astype(int)]

    where = {"source": hidden, "data_dir": data_dir}
    scd.write_submission("things", scd.predict(is_bright, "things", **where), "out.csv", **where)
    expected = [f"{n},{int(image[0, 0, 0] > 127)}" for n, image in enumerate(grey, 1)]
    assert (source / "out.csv").read_text().split() == ["ImageId,Label", *expected]

    changed = grey[:6].copy()
    changed[2, 0, 0] ^= 1
    (source / "train.csv").write_text(flat_csv(changed, label=LABELS[:6]))
    with pytest.raises(scd.DataError, match="1 image with a changed file: 'train_3'"):
        create(scd.Label("label"), **arguments)


def test_hub_shards_give_their_classes_in_order(source, create, data_dir, tmp_path):
    classes = ["zebra", "ant", "unseen"]
    write_hub_shard(source / "data/train-9.parquet", FILES[:4], LABELS[:4], classes)
    write_hub_shard(source / "data/train-10.parquet", FILES[4:9], [0, 1, 0, 1, -1], classes)
    write_hub_shard(source / "data/test-0.parquet", FILES[9:], [1, -1, 2], classes)
    with pytest.raises(scd.DataError, match=r"not the shards of one split.*data/train-\*\.parquet"):
        create(scd.Label("label"), images="data")
    with pytest.raises(scd.DataError, match=r"Both .* take the images of .*test-0"):
        create(scd.Label("label"), images="data/*.parquet", test="data/test-*.parquet")
    arguments = {"images": "data/train-*.parquet", "test": "data/test-*"}
    with pytest.warns(
        UserWarning, match="row 9: in column 'label' of image 'train_9', the cell is empty"
    ):
        create(scd.Label("label"), **arguments, skip_bad=True)
    assert classes_of("things", data_dir) == classes
    assert_stored(training_examples("things", data_dir), TRAIN_IDS[:8], IMAGES[:8], LABELS[:8])
    assert_stored(examples("things", data_dir, "test"), list("123"), IMAGES[9:], [1, -1, 2])

    write_hub_shard(tmp_path / "hidden/data/test-0-of-1.parquet", FILES[:5], [-1] * 5, classes)
    hidden = open_test_images("things", tmp_path / "hidden", data_dir)
    assert [row.image_id for row in hidden.rows] == list("12345")
    np.testing.assert_array_equal([hidden.read(n)["image"] for n in range(5)], IMAGES[:5])


def test_a_column_holds_the_masks(source, create, data_dir):
    masks = IMAGES[:6, ..., 0] // 128
    cells = [{"bytes": encoded(mask), "path": f"{5 - n}.png"} for n, mask in enumerate(masks)]
    ids = [f"{n}.png" for n in range(6)]
    write_hub_shard(source / "a.parquet", FILES[:6], LABELS[:6], ["a", "b"], ids, mask=cells)
    create(scd.MaskFiles("a.parquet/mask"), images="a.parquet/image")
    stored = training_examples("things", data_dir)
    np.testing.assert_array_equal([stored[key]["mask"][..., 0] for key in ids], masks)


def test_a_stray_value_is_a_fault_and_leaves_no_file(source, create, data_dir, monkeypatch):
    files, make = [], tempfile.TemporaryFile
    monkeypatch.setattr(tempfile, "TemporaryFile", lambda **k: files.append(make(**k)) or files[-1])
    images = IMAGES[:6].astype(np.uint16)
    images[3, 0, 0, 0] = 2550
    (source / "a.csv").write_text(flat_csv(images.transpose(0, 3, 1, 2), label=LABELS[:6]))
    arguments = {"images": "a.csv", "shape": (3, 6, 8)}
    with pytest.raises(scd.DataError) as kept_error:
        create(scd.Label("label"), **arguments)
    assert kept_error.match(r"row 5 \(id 'train_4'\).* 2550")
    assert [file.closed for file in files] == [True]
    create(scd.Label("label"), **arguments, dtype="uint16")
    assert_stored(training_examples("things", data_dir), TRAIN_IDS[:6], images, LABELS[:6])


def test_an_exclusion_does_not_pass_to_another_row(source, create, data_dir):
    (source / "a.csv").write_text(flat_csv(IMAGES[:8], label=LABELS[:8]))
    create(scd.Label("label"), images="a.csv", shape=(6, 8, 3), exclude="train_3")
    (source / "a.csv").write_text(flat_csv(IMAGES[1:8], label=LABELS[1:8]))
    with (
        pytest.raises(scd.DataError, match="the ids that it excluded may mean other images"),
        pytest.warns(UserWarning, match="As before"),
    ):
        scd.build("things", data_dir=data_dir, overwrite=True)


@pytest.mark.parametrize("folder", ["x.csv", "x.h5", "x.h5/train"])
def test_a_folder_may_be_named_like_a_container(source, folder):
    (source / folder).mkdir(parents=True)
    (source / folder / "a.png").write_bytes(FILES[0])
    assert inputs_of(images=folder).image_names == ["a.png"]


def test_hdf5_joins_a_table_by_id_and_lists_a_bad_image(source, create, data_dir):
    ids = [f"ISIC_{n}" for n in range(7)]
    write_hdf5(source / "train.hdf5", dict(zip(ids, [*FILES[:6], FILES[6][:70]], strict=True)))
    write_hdf5(source / "more.hdf5", {"x": IMAGES[9:]})
    write_rows(
        source / "train.csv", ["target", "isic_id"], [[n % 2, ids[n]] for n in range(7)][::-1]
    )
    arguments = {"images": "train.hdf5", "table": "train.csv", "unlabeled": "more.hdf5"}
    with pytest.warns(UserWarning, match=r"train\.hdf5, dataset 'ISIC_6': .*train\.csv, row 2"):
        create(scd.Label("target"), **arguments, skip_bad=True)
    assert_stored(training_examples("things", data_dir), ids[:6], IMAGES[:6], LABELS[:6])
    assert_stored(
        examples("things", data_dir, "unlabeled"),
        [f"unlabeled_{n}" for n in (1, 2, 3)],
        IMAGES[9:],
        [-1] * 3,
    )


def labels_by_pixels(inputs, column):
    entries = inputs.with_column(column).entries
    return {entry.image.read_bytes()[-144:]: entry.rows[0][column] for entry in entries}


def test_a_table_finds_its_images_by_a_column_or_by_their_order(source):
    truth = {image.tobytes(): str(n * 7) for n, image in enumerate(IMAGES)}
    values, names = list(range(0, 84, 7)), [f"Train_{n}" for n in range(12)]
    (source / "shards").mkdir()
    write_wide_parquet(source / "shards/a_0.parquet", IMAGES[:5], key=names[:5])
    write_wide_parquet(source / "shards/a_1.parquet", IMAGES[5:], key=names[5:])
    pq.write_table(pa.table({"y": values[::-1], "key": names[::-1]}), source / "keys.parquet")
    inputs = inputs_of(images="shards", table="keys.parquet", shape=(6, 8, 3))
    assert labels_by_pixels(inputs, "y") == truth

    write_hdf5(source / "x.h5", {"x": IMAGES})
    write_hdf5(source / "y.h5", {"y": np.reshape(values, (12, 1, 1, 1))})
    assert labels_by_pixels(inputs_of(images="x.h5", table="y.h5"), "y") == truth
    for first in (0, 1):
        write_rows(source / "y.csv", ["y", "n"], list(zip(values, range(first, 13), strict=False)))
        assert labels_by_pixels(inputs_of(images="x.h5", table="y.csv"), "y") == truth
    write_rows(source / "y.csv", ["y", "n"], [[7, n] for n in range(1, 12)])
    with pytest.raises(scd.DataError, match="numbers them all, from 0 or from 1"):
        inputs_of(images="x.h5", table="y.csv", id="n")


def test_a_path_names_an_array_or_a_group_of_an_hdf5_file(source):
    with h5py.File("all.h5", "w") as file:
        file["x_train"], file["y_train"] = IMAGES[:8], LABELS[:8]
        file["x_test"], file["y_test"] = IMAGES[8:], LABELS[8:]
    inputs = inputs_of(images="all.h5/x_train", test="all.h5/x_test")
    assert (inputs.root, inputs.header) == (source.as_posix(), ["ImageId", "y_train"])
    assert inputs.place(inputs.arguments.test).names == list("1234")


def test_rows_count_from_0_where_the_sample_submission_does(source):
    (source / "train.csv").write_text(flat_csv(IMAGES[:3], label=LABELS[:3]))
    write_rows(source / "sample_submission.csv", ["Id", "Category"], [[0, 1], [1, 1]])
    (source / "test.csv").write_text(flat_csv(IMAGES[:2]))
    assert inputs_of(images="train.csv", test="test.csv").place("test.csv").names == ["0", "1"]


def test_only_the_test_rows_may_have_ids(source):
    (source / "train.csv").write_text(flat_csv(IMAGES[:3], label=LABELS[:3]))
    write_rows(source / "sample_submission.csv", ["index", "label"], [[0, 1], [1, 1]])
    (source / "test.csv").write_text(flat_csv(IMAGES[:2], index=[1, 0]))
    inputs = inputs_of(images="train.csv", test="test.csv")
    assert (inputs.place("test.csv").names, inputs.header) == (["1", "0"], ["index", "label"])
    with pytest.raises(scd.DataError, match="has no column 'idx'"):
        inputs_of(images="train.csv", test="test.csv", id="idx")


def test_a_shape_is_refused_where_it_is_missing_or_of_no_use(source, create):
    write_wide_parquet(source / "flat.parquet", IMAGES, label=LABELS)
    with pytest.raises(scd.DataError, match=r"144 pixel values an image.*\(6, 8, 3\)"):
        create(scd.Label("label"), images="flat.parquet")
    write_hub_shard(source / "hub.parquet", FILES, LABELS, ["a", "b"])
    with pytest.raises(scd.UsageError, match="is for flat pixels"):
        create(scd.Label("label"), images="hub.parquet", shape=(6, 8))
