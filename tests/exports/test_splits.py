"""What an export trains on tells nothing of what it validates on."""

import json

import numpy as np
import pytest
import tensorflow_datasets as tfds

import sartorius_cassava_datasets as scd
from sartorius_cassava_datasets.exports.export_files import export_files
from sartorius_cassava_datasets.exports.export_records import export_records
from tests.exports.readers import read_records
from tests.helpers import CASSAVA, SARTORIUS, read_csv
from tests.toys import noise


@pytest.mark.parametrize(
    ("dataset", "layout", "flags"),
    [
        (CASSAVA, "folders", ["--allow-missing-classes"]),
        (CASSAVA, "folders", ["--allow-missing-classes", "--split", "all"]),
        (SARTORIUS, "yolo", []),
        (SARTORIUS, "coco", ["--split", "train+validation"]),
    ],
)
def test_without_a_fold_fold_0_validates(dataset, layout, flags, prepare, export):
    name = f"{dataset}/original"
    out, summary = export(name, prepare(name), layout, *flags)
    assert "fold 0 validates" in summary["notes"][-1] and "_fold0" in summary["source"]
    rows = scd.to_frame(name, prepare(name))
    splits = {0: "validation", -1: "test"}
    wanted = {
        (row.image_id, splits.get(row.fold, "train"))
        for row in rows.itertuples()
        if row.fold >= 0 or "all" in flags
    }
    lines = read_csv(out / "images.csv")
    assert {(line["image_id"], line["split"]) for line in lines} == wanted
    assert all(line["split"] in line["file"].split("/") for line in lines)


def test_records_say_that_they_took_fold_0(prepare, tmp_path):
    name = f"{CASSAVA}/original"
    for config, said in [("", True), ("_fold0", False)]:
        result = export_records(name + config, "jpeg", tmp_path / str(said), data_dir=prepare(name))
        assert any("fold 0 validates" in note for note in result.notes) == said


def test_a_copy_of_a_holdout_image_is_in_no_training_file(tmp_path):
    class WithHoldout(scd.ImageBuilder, skip_registration=True):
        VERSION = tfds.core.Version("1.0.0")

        def _info(self):
            features = {
                "image": tfds.features.Image(),
                "label": tfds.features.ClassLabel(names=["a"]),
            }
            return tfds.core.DatasetInfo(
                builder=self, features=tfds.features.FeaturesDict(features)
            )

        def _split_generators(self, dl_manager):
            return {
                "train": self._generate_examples("i", range(10)),
                "holdout": self._generate_examples("h", [3]),
            }

        def _generate_examples(self, prefix, seeds):
            for seed in seeds:
                image = np.kron(noise(seed)[:, :12], np.ones((6, 6, 1), np.uint8))
                yield f"{prefix}{seed}", {"image": image, "label": 0}

    WithHoldout(data_dir=tmp_path, config="72px", allow_leaks=True).download_and_prepare()
    # Earlier releases built such a folder without being asked to.
    path = tmp_path / "with_holdout/72px/1.0.0/manifest.json"
    manifest = json.loads(path.read_text())
    del manifest["settings"]["allow_leaks"]
    path.write_text(json.dumps(manifest))
    folds = scd.to_frame("with_holdout/72px", tmp_path).set_index("image_id")["fold"]
    fold = (folds["i3"] + 1) % 5
    name = f"with_holdout/72px_fold{fold}"
    wanted = set(folds.index[(folds >= 0) & (folds != fold)]) - {"i3"}
    with pytest.warns(scd.DataWarning, match="i3"):
        result = export_files(name, "folders", tmp_path / "files", data_dir=tmp_path)
    assert {path.stem for path in (tmp_path / "files/train/a").iterdir()} == wanted
    assert result.counts["left_out_of_training"] == 1
    with pytest.warns(scd.DataWarning, match="i3"):
        result = export_records(name, "raw", tmp_path / "records", data_dir=tmp_path)
    rows = read_records(tmp_path / "records", "train*")
    assert {row["image_name"].decode() for row in rows} == wanted
    assert "--split holdout" in result.notes[0]
