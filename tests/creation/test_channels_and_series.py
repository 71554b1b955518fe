"""Images of several files, picked bands, and the survey of pixels."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from pydicom import Dataset

import sartorius_cassava_datasets as scd
from sartorius_cassava_datasets.builder.hidden_test_images import open_test_images
from tests.creation import pixel_layouts
from tests.creation.making import examples, save, write_rows
from tests.creation.pixel_layouts import AXIAL, SIZE, noise, save_array, save_bands, save_dicom

IDS = ["a_1", "a_2", "b", "c"]
LABEL = scd.Label("kind")
TABLE = {"table": "train.csv"}


@pytest.fixture(autouse=True)
def labels(source):
    write_rows(source / "train.csv", ["id", "kind"], [[key, n % 2] for n, key in enumerate(IDS)])


def plane(*words, shape=SIZE, dtype=np.uint8):
    return noise(list("/".join(map(str, words)).encode()), shape, dtype)


def save_channels(pattern, channels, ids=IDS):
    for key in ids:
        for channel in channels:
            path = Path(pattern.format(id=key, channel=channel))
            (save_array if path.suffix == ".npy" else save)(path, plane(key, channel))


def images(data_dir, name="things"):
    return {key: example["image"] for key, example in examples(name, data_dir).items()}


def refusal(create, *faults, error=scd.DataError, **arguments):
    with pytest.raises(error) as caught:
        create(LABEL, **TABLE | arguments)
    for words in faults:
        assert words in str(caught.value)
    return caught.value


@pytest.mark.parametrize(
    "pattern", ["{id}_{channel}.png", "{id}/{channel}.npy", "{channel}/{id}.png"]
)
def test_a_file_a_channel_in_every_split(pattern, create, data_dir):
    splits = {"train": IDS, "test": ["t"], "more": ["u"]}
    for folder, ids in splits.items():
        save_channels(f"{folder}/{pattern}", ["dark_red", "red", "unused"], ids)
    places = {
        "images": f"train/{pattern}",
        "test": f"test/{pattern}",
        "unlabeled": f"more/{pattern}",
    }
    create(LABEL, **TABLE, **places, channels=["red", "dark_red"])
    stored = images(data_dir)
    assert sorted(stored) == [*IDS, "t", "u"]
    for key, pixels in stored.items():
        assert_array_equal(pixels, np.dstack([plane(key, "red"), plane(key, "dark_red")]))
    assert list(scd.open_prepared("things", data_dir).schema.traits.channel_names) == [
        "red",
        "dark_red",
    ]


def test_a_missing_or_odd_channel_is_named(create, data_dir):
    pattern = "train/{id}_{channel}.png"
    save_channels(pattern, "xyz")
    refusal(create, "none are given", "--channels x,y,z", images=pattern)
    refusal(create, "no file has the channel 'w'", images=pattern, channels=["x", "w"])
    Path("train/a_1_y.png").unlink()
    save(Path("train/a_2_x.png"), plane(0, shape=(9, 9)))
    arguments = {"images": pattern, "channels": ["x", "y", "z"]}
    faults = refusal(
        create, "train/a_1_y.png: the image", "a_2_x.png: the file is 9 wide", **arguments
    ).faults
    assert len(faults) == 2
    with pytest.warns(scd.DataWarning):
        create(LABEL, **TABLE, **arguments, skip_bad=True)
    assert sorted(images(data_dir)) == ["b", "c"]


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"channels": [0, 1]}, "count from 1"),
        ({"channels": ["red"]}, "{id}_{channel}.png"),
        ({"images": "train/{id}_{channel}.png", "channels": ["a", "A"]}, "each channel once"),
        ({"images": "train/{id}_{channel}.png", "test": "test"}, "both --images and --test"),
        ({"images": "train/*_{channel}.png"}, "needs {id}"),
        ({"slices": 0}, "from 1 to 1,024"),
        ({"slices": 2, "channels": [1]}, "not both"),
        ({"allow_gaps": True}, "needs --slices"),
        ({"channel_axis": 3}, "first axis"),
        ({"no_data": "0"}, "must be a number"),
        ({"dtype": "float64"}, "is one of uint8"),
        ({"shape": (5,)}, "a height and a width"),
        ({"min_tissue": 5}, "from 0 to 1"),
    ],
)
def test_impossible_arguments(arguments, words, create):
    refusal(create, words, error=scd.UsageError, **arguments)


def test_bands_count_from_one_and_no_data_comes_from_the_tag(create, data_dir, capsys):
    for key in IDS:
        save_bands(f"train/{key}.tif", plane(key, shape=(5, *SIZE), dtype=np.int16), no_data=-9)
    refusal(create, "has 5 bands, so there is no band 6", channels=[6])
    save_bands("train/c.tif", plane("c", shape=(5, *SIZE), dtype=np.int16), no_data=0)
    refusal(create, "c.tif has 0", "--dtype float32")
    create(LABEL, **TABLE, channels=[5, 1], no_data=-9)
    assert "the bands 5, 1 of 5, counted from 1" in capsys.readouterr().err
    assert_array_equal(images(data_dir)["b"], np.dstack(plane("b", shape=(5, *SIZE))[[4, 0]]))
    assert scd.open_prepared("things", data_dir).schema.traits.no_data == -9


def test_files_with_other_channels_are_named(create):
    for key, count in zip(IDS, (2, 2, 2, 4), strict=True):
        save_array(f"train/{key}.npy", plane(key, shape=(*SIZE, count)))
    (fault,) = refusal(create, "c.npy: the image has 4 channels").faults
    save_array("train/b.npy", plane("b", shape=(*SIZE, 5)))
    refusal(create, "a_1.npy has 2", "b.npy has 5", "--slices")
    assert fault.image_id == "c"


def test_the_decisions_on_arrays_are_followed_later(create, source, data_dir):
    cube = (10, 12, 14)
    for key in IDS:
        save_array(f"train/{key}.npy", plane(key, shape=cube))
    refusal(create, "has the shape (10, 12, 14)", "--channel-axis 0")
    for key in IDS:
        save_array(f"train/{key}.npy", plane(key, shape=(10, 20, 24)))
    save_array("test/t.npy", np.full((10, 20, 24), -0.5, np.float16))
    create(LABEL, **TABLE, test="test")
    assert_array_equal(images(data_dir)["t"], np.full((20, 24, 10), -0.5, np.float16), strict=True)

    shutil.copytree(source, later := source.parent / "later")
    for path in later.rglob("*.npy"):
        np.save(path, plane(path.stem, shape=cube))
    wanted = plane("t", shape=cube).transpose(1, 2, 0).astype(np.float16)
    hidden = open_test_images("things", later, data_dir)
    assert_array_equal(hidden.read(0)["image"], wanted, strict=True)
    scd.create("revised", like="things", source=later, data_dir=data_dir)
    assert_array_equal(images(data_dir, "revised")["t"], wanted, strict=True)


def test_arrays_beside_pictures_change_nothing(create, data_dir):
    for key in IDS:
        save(Path(f"train/{key}.png"))
        save_array(f"train/{key}.npy", np.zeros(7))
    with pytest.warns(scd.DataWarning, match="among pictures"):
        (result,) = create(LABEL, **TABLE)
    recipe = json.loads(Path(result.path, "recipe.json").read_text())
    assert recipe["format"] == 2
    assert not {"pixels", "slices", "allow_gaps"} & {*recipe["survey"], *recipe["arguments"]}


def save_series(key, numbers, folder="train"):
    for number in numbers:
        tags = {"ImageOrientationPatient": AXIAL, "ImagePositionPatient": [0, 0, -2 * number]}
        save_dicom(
            f"{folder}/{key}/{number}.dcm", plane(key, number), InstanceNumber=number, **tags
        )


def test_series_and_their_faults(create, data_dir, capsys):
    pattern = "train/{id}/*.dcm"
    for key, numbers in zip(IDS, (range(7, 12), [1, 2], [1, 2, 3, 5], [4]), strict=True):
        save_series(key, numbers)
    refusal(create, "'a_1' has 5", "--slices 5", images=pattern)
    Path("train/a_2/3.dcm").write_bytes(Path("train/a_2/2.dcm").read_bytes()[:300])
    faults = ("a_2/3.dcm: the DICOM file", "b/3.dcm: a slice is missing between 5.dcm and 3.dcm")
    assert len(refusal(create, *faults, "--allow-gaps", images=pattern, slices=3).faults) == 2
    Path("train/a_2/3.dcm").unlink()
    create(LABEL, **TABLE, images=pattern, slices=3, allow_gaps=True)
    assert "3 of each series' 1 to 5, evenly spaced, by position; 2 of 4" in capsys.readouterr().err
    taken = {"a_1": [11, 9, 7], "a_2": [2, 2, 1], "b": [5, 2, 1], "c": [4, 4, 4]}
    for key, pixels in images(data_dir).items():
        assert_array_equal(pixels, np.dstack([plane(key, number) for number in taken[key]]))


def test_slices_of_several_channels_in_class_folders(create, data_dir):
    for place, key in enumerate(IDS):
        for number in (9, 10, 11):
            for channel in ("T1", "T2"):
                path = Path(f"train/kind{place % 2}/{key}/{channel}/Image-{number}.png")
                save(path, plane(key, channel, number))
    create(scd.Label(), images="train/*/{id}/{channel}/*.png", channels=["T2", "T1"], slices=2)
    stored = examples("things", data_dir)
    assert [stored[key]["label"] for key in IDS] == [0, 1, 0, 1]
    planes = [plane("b", channel, number) for channel in ("T2", "T1") for number in (9, 11)]
    assert_array_equal(stored["b"]["image"], np.dstack(planes))


def test_a_series_in_one_file_goes_by_its_frames_positions(create, data_dir):
    def item(**tags):
        dataset = Dataset()
        dataset.update(tags)
        return [dataset]

    for key, heights in zip(IDS, ([3, 1, 2], [4, 3, 2, 1, 0], [0, 1], [0, 1]), strict=True):
        frames = [
            item(PlanePositionSequence=item(ImagePositionPatient=[0, 0, z]))[0] for z in heights
        ]
        shared = item(PlaneOrientationSequence=item(ImageOrientationPatient=AXIAL))
        tags = {
            "PerFrameFunctionalGroupsSequence": frames,
            "SharedFunctionalGroupsSequence": shared,
        }
        tags |= {"Rows": SIZE[0], "Columns": SIZE[1], "NumberOfFrames": len(heights)}
        save_dicom(f"train/{key}.dcm", np.stack([plane(key, z) for z in heights]), **tags)
    refusal(create, "differ in their number of channels", "--slices")
    create(LABEL, **TABLE, slices=3)
    stored = images(data_dir)
    for key, heights in (("a_1", [1, 2, 3]), ("a_2", [0, 2, 4])):
        assert_array_equal(stored[key], np.dstack([plane(key, z) for z in heights]))


def test_the_middle_frame_of_each_channels_file(create, data_dir):
    for key in IDS:
        for band in ("08", "09"):
            save_array(f"train/{key}/band_{band}.npy", plane(key, band, shape=(*SIZE, 8)))
    create(LABEL, **TABLE, images="train/{id}/band_{channel}.npy", channels=["09", "08"], slices=1)
    planes = [plane("b", band, shape=(*SIZE, 8))[..., 4] for band in ("09", "08")]
    assert_array_equal(images(data_dir)["b"], np.dstack(planes))


def test_slices_need_a_series(create):
    for key in IDS:
        save(Path(f"train/{key}.png"))
    refusal(create, "is one slice", "{id}/*.dcm", slices=3)


def test_a_row_serves_each_series_of_its_study(create, data_dir):
    for study in (*IDS[1:], "t"):
        for name in ("T1", "T2"):
            save_series(f"{study}/{name}", [1, 2], "test" if study == "t" else "train")
    places = {"images": "train/{study}/{id}/*.dcm", "test": "test/{study}/{id}/*.dcm", "slices": 2}
    refusal(create, "train.csv, row 2: the image is missing", **places)
    for name in ("T1", "T2"):
        save_series(f"a_1/{name}", [1, 2])
    write_rows(Path("other.csv"), ["id"], [["u"]])
    with pytest.warns(scd.DataWarning, match="1 row of"):
        refusal(create, "no row for the test image 't/T1'", **places, test_table="other.csv")
    create(LABEL, **TABLE, **places, group=False)
    assert not create(LABEL, **TABLE, **places, group=False)[0].built
    stored = examples("things", data_dir)
    for place, study in enumerate(IDS):
        first, second = stored[f"{study}/T1"], stored[f"{study}/T2"]
        assert first["label"] == second["label"] == place % 2
        assert first["fold"] == second["fold"]
    assert stored["T1"]["id"] == b"t"


def test_a_hidden_test_set_tells_its_studies_by_its_folders(create, source, data_dir):
    pixel_layouts.draw_spines()
    places = {"images": "train_images/{study}/{id}/*.dcm", "test": "test_images/{study}/{id}/*.dcm"}
    label = scd.Label("spinal_canal_stenosis_l1_l2")
    create(label, **TABLE, **places, slices=2, keep="series_description")
    save_series("7/70", [1, 2, 3], hidden := source.parent / "hidden/test_images")
    header = ["study_id", "series_id", "series_description"]
    write_rows(hidden.parent / "test_series_descriptions.csv", header, [[7, 70, "Axial"]])
    example = open_test_images("things", hidden.parent, data_dir).read(0, ["image", *header[::2]])
    assert (example["study_id"], example["series_description"]) == ("7", "Axial")
    assert_array_equal(example["image"], np.dstack([plane("7/70", 3), plane("7/70", 1)]))
