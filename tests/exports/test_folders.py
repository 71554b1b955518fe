"""Labels and values as folders and a table, under names that any disk keeps apart."""

import unicodedata

import numpy as np
import pytest
import tensorflow_datasets as tfds

import sartorius_cassava_datasets as scd
from sartorius_cassava_datasets.exports.export_files import export_files
from sartorius_cassava_datasets.exports.safe_names import class_folders
from tests.exports.readers import pixels
from tests.helpers import CASSAVA, read_csv
from tests.toys import build_toy, labels_feature, noise, value_feature

IDS = [
    *("plain", "a.b.png", "../../up", "/root", "a/b", "a\\b", "a_b", "..", ".hidden", "end."),
    *("Case", "case", "x.png", "x.jpg", "caf\u00e9", "cafe\u0301", "CON", "nul.txt", "plain_masks"),
    *("case~11", "=1+1", "-rf", "two words", "\u7d30\u80de" * 150, "\u7d30\u80de" * 151),
]
CLASSES = ["../out", "Cat", "cat", "a/b", ".", "never"]


def test_cassava_has_the_sources_own_files_in_its_classes_folders(prepare, dummy_data, export):
    name, source = f"{CASSAVA}/original_fold2", dummy_data / "cassava-leaf-disease-classification"
    data_dir = prepare(name)
    out, summary = export(name, data_dir, "folders", "--allow-missing-classes")
    labels = {row["image_id"]: int(row["label"]) for row in read_csv(source / "train.csv")}
    for split in ("train", "validation"):
        folders = sorted((out / split).iterdir())
        assert [path.name for path in folders] == (out / "classes.txt").read_text().split()
        files = {path: number for number, folder in enumerate(folders) for path in folder.iterdir()}
        stored = scd.data_source(name, split=split, data_dir=data_dir)
        assert {path.name for path in files} == {e["image_id"].decode() for e in stored}
        for path, number in files.items():
            assert number == labels[path.name]
            assert path.read_bytes() == (source / "train_images" / path.name).read_bytes()
    assert list(summary["splits"]) == ["train", "validation"]


@pytest.mark.parametrize(
    ("classes", "folders"),
    [
        (["ant", "bee"], ["ant", "bee"]),
        (["bee", "ant"], ["0_bee", "1_ant"]),
        (["Bee", "ant"], ["0_Bee", "1_ant"]),
        (list(map(str, range(11))), [f"{n:02}_{n}" for n in range(11)]),
    ],
)
def test_folders_sort_as_the_classes_are_numbered(classes, folders):
    assert class_folders(classes) == folders


def test_any_id_and_class_stays_inside_and_apart(tmp_path, export):
    class Awkward(scd.ImageBuilder, skip_registration=True):
        VERSION = tfds.core.Version("1.0.0")

        def _info(self):
            features = {
                "image": tfds.features.Image(),
                "label": tfds.features.ClassLabel(names=CLASSES),
            }
            return tfds.core.DatasetInfo(
                builder=self, features=tfds.features.FeaturesDict(features)
            )

        def _split_generators(self, dl_manager):
            return {"train": self._generate_examples()}

        def _generate_examples(self):
            for number, text in enumerate(IDS):
                yield text, {"image": noise(number), "label": number % 5}

    Awkward(data_dir=tmp_path / "data").download_and_prepare()
    name, flag = "awkward/original_fold0", "--allow-missing-classes"
    with pytest.raises(scd.DataError, match=f"'train' of .* no image of `never`.*{flag}"):
        export_files(name, "folders", tmp_path / "refused", data_dir=tmp_path / "data")
    out, summary = export(name, tmp_path / "data", "folders", flag)
    assert {path.name for path in tmp_path.iterdir()} == {"data", out.name}
    files = list(out.glob("*/*/*.png"))
    assert len({unicodedata.normalize("NFC", path.stem).lower() for path in files}) == len(IDS)
    assert {"plain.png", "a.b.png", "a_b.png"} < {path.name for path in files}
    assert not {"CON", "nul.txt", "plain_masks"} & {path.stem for path in files}
    folders = sorted(path.name for path in (out / "validation").iterdir())
    assert len(set(map(str.lower, folders))) == len(CLASSES)
    lines = {line["image_id"]: line for line in read_csv(out / "images.csv")}
    for number, text in enumerate(IDS):
        line = lines["'" * text.startswith(("=", "-")) + text]
        np.testing.assert_array_equal(pixels(out / line["file"]), noise(number))
        assert folders.index(line["file"].split("/")[1]) == int(line["label"]) == number % 5
        assert line["label_name"] == CLASSES[number % 5]
    assert summary["counts"]["empty_classes"] == 2 and "classes.txt" in summary["notes"][0]


def test_several_labels_and_values_are_in_the_table_and_blank_without_truth(tmp_path, export):
    train = [{"labels": np.uint8([n % 2, n > 2]), "value": n / 3 - 1} for n in range(6)]
    name = build_toy(tmp_path, labels_feature(2) | value_feature(), train, CLASSES=["a,b", "fold"])
    out, _ = export(name, tmp_path, "folders", "--split", "all")
    lines = {line["image_id"]: line for line in read_csv(out / "images.csv")}
    for number, example in enumerate(train):
        line = lines[f"{number}.png"]
        assert [int(line["labels/a,b"]), int(line["labels/fold"])] == example["labels"].tolist()
        assert np.float32(line["value"]) == np.float32(example["value"])
        assert line["file"] == f"{'validation' if line['fold'] == '0' else 'train'}/{number}.png"
        np.testing.assert_array_equal(pixels(out / line["file"]), noise(number))
    assert [lines["t0.png"][key] for key in ("file", "labels/fold", "value")] == [
        "test/t0.png",
        "",
        "",
    ]
