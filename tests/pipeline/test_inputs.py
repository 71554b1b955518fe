"""Kept columns as a model's inputs."""

import numpy as np
import pytest
import tensorflow_datasets as tfds
from PIL import Image

import sartorius_cassava_datasets as scd
from sartorius_cassava_datasets.pipeline.giveaways import Cells
from sartorius_cassava_datasets.pipeline.input_coding import InputColumn
from tests.helpers import read_csv, write_csv
from tests.toys import build_config, build_toy, noise, value_feature

COUNT = 30
ASKED = ("age", "shift", "site")


def row(number):
    """Image 7 alone is from the site "rare". A shift of -1 is a true one."""
    return {
        "id": f"{number}.png",
        "sick": ("no", "yes")[number % 2],
        "age": "" if number % 7 == 0 else 20.5 + number,
        "shift": number % 3 - 1,
        "site": "rare" if number == 7 else ("west", "east", "", "north", "east")[number % 5],
        "weight": 50 + number * 7 % 11,
        "diagnosis": ("fine", "ill")[number % 2],
        "depth": number / 4 if number % 2 else "",
        "reader": "abc"[number % 3],
    }


def write_images(folder, numbers):
    folder.mkdir(parents=True)
    for number in numbers:
        Image.fromarray(noise(number)).save(folder / f"{number}.png")


def write_test_set(source, *rows):
    write_images(source / "test", [number for number, *_ in rows])
    header = ("id", "age", "shift", "site", "weight")
    rows = [dict(zip(header, (f"{number}.png", *rest), strict=True)) for number, *rest in rows]
    write_csv(source / "test.csv", rows)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    source = tmp_path_factory.mktemp("inputs")
    write_images(source / "train", range(COUNT))
    write_csv(source / "train.csv", list(map(row, range(COUNT))))
    write_test_set(source, (100, 33, 1, "west", 60), (101, "", 0, "mars", 61))
    scd.create(
        "clinic",
        images=source / "train",
        table=source / "train.csv",
        id="id",
        target=scd.Label("sick"),
        keep=list(row(0))[2:],
        test=source / "test",
        test_table=source / "test.csv",
        data_dir=source / "data",
    )
    return source / "data"


@pytest.fixture(scope="module")
def name(folder):
    """The view that validates on image 7."""
    examples = scd.open_prepared("clinic/original", folder).examples
    return "clinic/original_" + next(e.split for e in examples if e.image_id == "7.png")


def numbers_of(name, folder, indexes):
    examples = scd.open_prepared(name, folder).examples
    return [int(examples[index].image_id.removesuffix(".png")) for index in indexes]


def first_batch(feed, name, folder, options, **arguments):
    batches = feed(name, data_dir=folder, preprocess=scd.Preprocess(**options), **arguments)
    return next(batches.as_numpy_iterator() if "dataset" in feed.__name__ else iter(batches))


def training_ages(name, folder):
    rows = scd.open_prepared(name, folder).rows("train")
    ages = [row(number)["age"] for number in numbers_of(name, folder, [r.index for r in rows])]
    return [age for age in ages if age != ""]


def test_codes_and_statistics_come_from_the_training_folds(name, folder):
    columns = scd.input_columns(name, scd.Preprocess(inputs=ASKED), data_dir=folder)
    ages = training_ages(name, folder)
    assert columns["site"].categories == ("east", "north", "west")
    assert (columns["age"].mean, columns["age"].std) == pytest.approx((np.mean(ages), np.std(ages)))
    assert [column.keys for column in columns.values()] == [
        ("age", "age_missing"),
        ("shift",),
        ("site",),
    ]


def test_a_pattern_gives_its_columns_in_one_order_in_every_process(name, folder):
    options = scd.Preprocess(inputs=("site", "[!d]*"))
    columns = scd.input_columns(name, options, data_dir=folder)
    assert list(columns) == ["site", "age", "reader", "shift", "source_weight"]
    assert scd.Preprocess(inputs=set("edcba")).inputs == tuple("abcde")


@pytest.mark.parametrize(
    ("feed", "split"),
    [
        ("train_loader", "train"),
        ("eval_loader", "validation"),
        ("train_dataset", "train"),
        ("eval_dataset", "validation"),
    ],
)
def test_batches_hold_each_images_own_cells(name, folder, feed, split):
    size = len(scd.open_prepared(name, folder).rows(split))
    batch = first_batch(getattr(scd, feed), name, folder, {"inputs": ASKED}, batch_size=size)
    rows = list(map(row, numbers_of(name, folder, batch["index"])))
    mean, codes = np.mean(training_ages(name, folder)), {"east": 0, "north": 1, "west": 2}
    assert batch["age"] == pytest.approx([r["age"] or mean for r in rows])
    assert batch["age_missing"].tolist() == [r["age"] == "" for r in rows]
    assert batch["shift"].tolist() == [r["shift"] for r in rows]
    assert batch["site"].tolist() == [codes.get(r["site"], -1) for r in rows]
    dtypes = [batch[key].dtype for key in ("age", "age_missing", "shift", "site")]
    assert dtypes == [np.float32, np.float32, np.float32, np.int32]


def seen_by_a_model(name, folder, inputs, **arguments):
    seen = {}

    def model(batch):
        seen.update({key: values.tolist() for key, values in batch.items() if key != "image"})
        return np.zeros((len(batch["image"]), 2))

    options = scd.Preprocess(inputs=inputs)
    list(scd.predict(model, name, preprocess=options, batch_size=2, data_dir=folder, **arguments))
    return seen


def test_a_hidden_test_set_gets_the_training_codes(name, folder, tmp_path):
    write_test_set(tmp_path, (200, 40, -1, "north", 70), (201, "", 1, "rare", ""))
    with pytest.warns(scd.DataWarning, match="'source_weight' is missing for 1 test image"):
        seen = seen_by_a_model(name, folder, (*ASKED, "source_weight"), source=tmp_path)
    assert seen["age"] == pytest.approx([40, np.mean(training_ages(name, folder))])
    assert (seen["age_missing"], seen["source_weight_missing"]) == ([0, 1], [0, 1])
    assert (seen["shift"], seen["site"]) == ([-1, 1], [1, -1])


def test_the_folds_models_are_not_given_other_codes_than_they_learnt(name, folder):
    words = f"the model of {name.split('_')[1]} learns other codes"
    with pytest.warns(scd.DataWarning, match=words):
        seen = seen_by_a_model("clinic/original", folder, "site", split="test")
    assert sorted(seen["site"]) == [-1, 3]

    def predict(config, inputs):
        models = [lambda batch: np.zeros((len(batch["image"]), 2))] * 2
        options = scd.Preprocess(inputs=inputs)
        return list(scd.predict(models, config, "test", preprocess=options, data_dir=folder))

    with pytest.raises(scd.UsageError, match=words):
        predict("clinic/original", "site")
    with pytest.warns(scd.DataWarning, match=words):
        predict(name, "site")
    assert len(predict("clinic/original", "age")) == 2


def test_a_column_that_the_test_rows_lack_can_only_be_trained_on(name, folder):
    options = {"inputs": ("site", "reader")}
    batch = first_batch(scd.train_loader, name, folder, options, batch_size=24)
    assert set(batch["reader"]) == {0, 1, 2}
    refusal = "The test images of clinic.* have no 'reader'"
    with pytest.raises(scd.UsageError, match=refusal):
        first_batch(scd.eval_loader, name, folder, options, batch_size=2, split="test")
    for where in ({"split": "test"}, {"source": folder.parent}):
        with pytest.raises(scd.UsageError, match=refusal):
            seen_by_a_model(name, folder, options["inputs"], **where)
        assert sorted(seen_by_a_model(name, folder, "site", **where)["site"]) == [-1, 2]


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"inputs": "label"}, "'label' is a target"),
        ({"inputs": ("age", "diagnosis")}, "'diagnosis': it is 'label' in other words"),
        ({"inputs": "d*"}, "'depth': it is filled for one 'label' only"),
        ({"inputs": "height"}, "no column 'height'.*age.*--keep"),
        ({"inputs": "weight"}, "Ask for that column as 'source_weight'"),
        ({"inputs": ASKED, "cutmix": 1}, "cannot mix the codes of 'site'"),
        ({"inputs": "age", "mosaic": 1}, "mosaic joins four images"),
        ({"inputs": [3]}, "inputs are names of columns"),
    ],
)
def test_refusals(name, folder, options, words):
    with pytest.raises(scd.UsageError, match=words):
        first_batch(scd.train_loader, name, folder, options, batch_size=2)


def test_a_trusted_column_is_fed(name, folder):
    options = {"inputs": "diagnosis", "trusted_inputs": "diagnosis"}
    batch = first_batch(scd.train_loader, name, folder, options, batch_size=8)
    assert np.array_equal(batch["diagnosis"], batch["label"])


def test_training_on_some_folds_needs_a_config_that_says_which(folder):
    arguments = {"options": {"inputs": "site"}, "batch_size": 2}
    with pytest.raises(scd.UsageError, match="'train' of the config 'original_fold0'"):
        first_batch(scd.train_loader, "clinic/original", folder, split="fold1+fold2", **arguments)
    every = "+".join(f"fold{fold}" for fold in range(5))
    assert "site" in first_batch(
        scd.train_loader, "clinic/original", folder, split=every, **arguments
    )


@pytest.mark.parametrize("feed", ["train_loader", "train_dataset"])
def test_mixup_mixes_numbers_as_it_mixes_images(name, folder, feed):
    options = {"inputs": "source_weight", "mixup": 5, "augment": False}
    batch = first_batch(getattr(scd, feed), name, folder, options, batch_size=6)
    numbers = numbers_of(name, folder, batch["index"])
    own, partner = noise(numbers[1]) / 255, noise(numbers[0]) / 255
    ratio = ((batch["image"][1] - partner) * (own - partner)).sum() / ((own - partner) ** 2).sum()
    weights = np.array([row(number)["weight"] for number in numbers])
    expected = ratio * weights + (1 - ratio) * np.roll(weights, 1)
    assert batch["source_weight"] == pytest.approx(expected, abs=0.01)


@pytest.mark.parametrize("feed", ["eval_loader", "eval_dataset"])
def test_hubmap_gives_a_supervised_model_organ_age_and_sex(prepare, dummy_data, feed):
    name, options = "hubmap_organs/original_fold0", {"inputs": ("organ", "age", "sex")}
    folder = prepare(name)
    arguments = {"batch_size": 8, "as_supervised": True, "static_shapes": True}
    inputs, _, _ = first_batch(getattr(scd, feed), name, folder, options, **arguments)
    table = {r["id"]: r for r in read_csv(dummy_data / "hubmap-organ-segmentation/train.csv")}
    rows = [table[r.image_id] for r in scd.open_prepared(name, folder).rows("validation")]
    columns = scd.input_columns(name, scd.Preprocess(**options), data_dir=folder)
    assert set(inputs) == {"image", "organ", "age", "sex"}
    for place, expected in enumerate(rows):
        assert inputs["age"][place] == float(expected["age"])
        for key in ("organ", "sex"):
            assert columns[key].categories[inputs[key][place]] == expected[key].lower()
    with pytest.raises(scd.UsageError, match=r"test images .* have no 'age' or 'sex'"):
        first_batch(scd.eval_loader, name, folder, options, batch_size=1, split="test")


def test_tiles_and_extra_data_have_their_images_inputs(tmp_path):
    def build(sites, first):
        rows = [
            {"value": n * 7 % 5, "site": site, "image": noise(first + n)}
            for n, site in enumerate(sites)
        ]
        features = value_feature() | {"site": tfds.features.Text()}
        return build_config(build_toy(tmp_path, features, rows, 0), "original_tile8", tmp_path)

    main, other = build("bcbcbcbcbc", 0), build("acaca", 50)
    options = {"inputs": "site"}
    arguments = {"batch_size": 40, "extra": {other: scd.Extra(0.5, split="all")}}
    batch = first_batch(scd.train_loader, f"{main}_fold0", tmp_path, options, **arguments)
    is_extra = batch["index"] < 0
    own = numbers_of(main, tmp_path, batch["index"][~is_extra])
    others = numbers_of(other, tmp_path, -2 - batch["index"][is_extra])
    assert batch["site"][~is_extra].tolist() == [number % 2 for number in own]
    assert batch["site"][is_extra].tolist() == [(-1, 1)[number % 2] for number in others]

    bare = build_toy(
        tmp_path, value_feature(), [{"value": 1, "image": noise(90 + n)} for n in range(5)], 0
    )
    with pytest.raises(scd.UsageError, match="does not fit: it has no column 'site'"):
        first_batch(
            scd.train_loader, f"{main}_fold0", tmp_path, options, batch_size=2, extra={bare: 0.5}
        )


def test_another_spelling_of_one_category_gets_its_code():
    column = InputColumn("site", ("A+", "Mm", "male", "mm"))
    cells = Cells("site", np.arange(5.0), ["MALE", "mm", "MM", "A-", "other"])
    assert column.encode(cells)["site"].tolist() == [2, 3, -1, -1, -1]
