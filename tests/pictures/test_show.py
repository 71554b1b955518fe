import numpy as np
import pytest
import tensorflow_datasets as tfds
from PIL import Image

from sartorius_cassava_datasets.builder.finishing import publish_records
from sartorius_cassava_datasets.datasets import COMPETITIONS
from sartorius_cassava_datasets.datasets.cassava import TITLES
from sartorius_cassava_datasets.io.tf_example import encode_example
from sartorius_cassava_datasets.pictures import draw_examples, example_sheet
from sartorius_cassava_datasets.store.prepared import open_prepared
from tests.helpers import CASSAVA, HUBMAP, NAMES, SARTORIUS, paint_runs, read_csv


@pytest.fixture
def tiles_of(monkeypatch):
    """The tiles that `draw_examples` lays out."""
    monkeypatch.setattr(example_sheet, "grid", lambda tiles, **options: tiles)
    return draw_examples


@pytest.fixture
def opened(prepare):
    return lambda name: open_prepared(name, prepare(name))


@pytest.mark.parametrize("name", NAMES)
def test_show_writes_a_picture_into_a_new_folder(name, prepare, run_scd, tmp_path):
    out, config = tmp_path / "new" / "grid.png", f"{name}/64px_fold1"
    options = ["--split", "validation", "--count", 2, "--data-dir", prepare(config)]
    run = run_scd("show", config, "--out", out, *options)
    assert (run.code, run.stdout) == (0, f"{out}\n")
    with Image.open(out) as picture:
        assert picture.format == "PNG" and len(picture.getcolors(1 << 24)) > 100


def test_leaves_of_every_class_are_titled_with_their_own_class(opened, tiles_of, dummy_data):
    prepared = opened(f"{CASSAVA}/original")
    folder = dummy_data / COMPETITIONS[prepared.name].slug
    labels = {row["image_id"]: int(row["label"]) for row in read_csv(folder / "train.csv")}
    titles = []
    for tile in tiles_of(prepared, count=5):
        title, image_id = tile.caption.splitlines()[0], tile.caption.splitlines()[1].split()[0]
        assert title == TITLES[labels[image_id]]
        with Image.open(folder / "train_images" / image_id) as source:
            np.testing.assert_array_equal(tile.image, source.resize(tile.image.size))
        titles.append(title)
    assert len(set(titles)) == 5


@pytest.mark.parametrize(("name", "column"), [(SARTORIUS, "annotation"), (HUBMAP, "rle")])
def test_the_mask_beside_an_image_is_that_images_mask(name, column, opened, tiles_of, dummy_data):
    prepared = opened(f"{name}/original")
    image, mask, _ = tiles_of(prepared, count=1)
    image_id = image.caption.splitlines()[1].split()[0]
    table = read_csv(dummy_data / COMPETITIONS[prepared.name].slug / "train.csv")
    runs = [row[column] for row in table if row["id"] == image_id]
    row = next(row for row in prepared.examples if row.image_id == image_id)
    expected = paint_runs(" ".join(runs), row.height, row.width, down_columns=name == HUBMAP)
    drawn = np.asarray(mask.image.resize((row.width, row.height), Image.Resampling.NEAREST))
    np.testing.assert_array_equal(drawn.any(axis=2), expected)
    assert len(mask.image.getcolors()) == len(runs) + 1


def test_images_without_annotations_get_no_empty_mask(opened, tiles_of):
    prepared = opened(f"{SARTORIUS}/64px")
    assert ["(test)" in tile.caption for tile in tiles_of(prepared, "test")] == [True] * 3
    mixed = tiles_of(prepared, "fold0[:1]+test[:1]")
    assert [tile.caption for tile in mixed].count("not annotated") == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--split", "train"], "Its splits are fold0"),
        (["--split", "test[:0]"], "test[:0]"),
        (["--count", "0"], "from 1 to 100"),
        (["--out", "train.csv"], "must name a .png"),
    ],
)
def test_wrong_calls_get_a_message(options, message, prepare, run_scd, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    name = f"{CASSAVA}/64px"
    out = [] if "--out" in options else ["--out", "a.png"]
    run = run_scd("show", name, "--data-dir", prepare(name), *out, *options)
    assert run.code == 2 and message in run.stderr
    assert not list(tmp_path.iterdir())


def imported(data_dir, **arrays):
    features = {
        key: tfds.features.Tensor(shape=array.shape, dtype=array.dtype.type, encoding="bytes")
        for key, array in arrays.items()
    }
    features["organ"] = tfds.features.Text()
    record = encode_example({"organ": "lung"} | {k: a.tobytes() for k, a in arrays.items()})
    return publish_records(
        name="theirs",
        features=tfds.features.FeaturesDict(features),
        splits={"train": [record]},
        description="",
        data_dir=data_dir,
    )


def test_an_imported_dataset_is_drawn_by_the_shapes_of_its_features(tmp_path, tiles_of):
    cells = np.zeros((10, 20, 7), np.uint8)
    cells[:5, :10, 0] = cells[5:, 10:, 6] = 1
    prepared = imported(tmp_path, label=cells, pixels=np.full((10, 20, 3), 0.2, np.float32))
    image, mask, _ = tiles_of(prepared)
    assert (image.caption, image.image.getpixel((0, 0))) == ("organ: lung", (51, 51, 51))
    assert mask.caption == "label\n2 instances"


def test_an_imported_dataset_without_images_has_no_picture_and_no_report(tmp_path, run_scd):
    imported(tmp_path, boxes=np.zeros((9, 4), np.float32))
    run = run_scd("show", "theirs", "--data-dir", tmp_path, "--out", tmp_path / "a.png")
    assert run.code == 2 and "no feature that looks like an image" in run.stderr
    run = run_scd("report", "theirs", "--data-dir", tmp_path)
    assert run.code == 2 and "was imported" in run.stderr
