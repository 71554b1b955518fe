"""No way of training reaches an image without truth, or one related to a held-out image."""

import json
import shlex
import shutil

import numpy as np
import pandas as pd
import pytest
import tensorflow as tf
import tensorflow_datasets as tfds
from PIL import Image, ImageOps

import sartorius_cassava_datasets as scd
from sartorius_cassava_datasets.builder.finishing import publish_records
from tests.helpers import CASSAVA, write_csv

pytestmark = pytest.mark.filterwarnings("ignore::sartorius_cassava_datasets.DataWarning")

VIEW = "clinic/original_fold0"
VALIDATION = {"i0", "i1", "i10", "i11"}
TRAIN = {f"i{n}" for n in range(20)} - VALIDATION
BLANK = Image.new("RGB", (72, 72))


def photo(seed, size=(72, 72)):
    coarse = np.random.default_rng(seed).integers(0, 256, (12, 12, 3), np.uint8)
    return Image.fromarray(coarse).resize(size, Image.Resampling.BICUBIC)


def save(folder, images):
    for name, image in images.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        image.save(folder / f"{name}.png")
    return folder


def create(root, name, images, rows, **options):
    """`rows` has the table's further columns for each image. The classes take turns."""
    table = [{"id": key, "kind": "ab"[n % 2], **rows.get(key, {})} for n, key in enumerate(images)]
    folder = save(root / f"{name}-source/train", images)
    write_csv(folder.with_suffix(".csv"), table)
    scd.create(
        name,
        images=folder,
        table=folder.with_suffix(".csv"),
        target=scd.Label("kind"),
        data_dir=root / "data",
        num_shards=1,
        **options,
    )
    return root / "data"


def ids(data_dir, name=VIEW, split="train", **options):
    source = scd.data_source(name, split=split, data_dir=data_dir, **options)
    return {example["image_id"].decode() for example in source}


@pytest.fixture(scope="module")
def clinic(tmp_path_factory):
    """Ten patients, of whom P0 and P5 validate; test images; and another hospital's visits."""
    root = tmp_path_factory.mktemp("leaks")
    test = {
        "t_patient": (photo(50), "p0"),
        "copy": (ImageOps.mirror(photo(10)), "Q1"),
        "patient_of_copy": (photo(51), "q1"),
        "trained_patient": (photo(52), "P1"),
        "unknown": (photo(53), ""),
    }
    folder = save(root / "clinic-source/test", {key: image for key, (image, _) in test.items()})
    write_csv(folder.with_suffix(".csv"), [{"id": k, "patient": p} for k, (_, p) in test.items()])
    write_csv(root / "folds.csv", [{"id": f"i{n}", "fold": n // 2 % 5} for n in range(20)])
    images = {f"i{n}": photo(n) for n in range(20)} | {"i1": BLANK}
    patients = {f"i{n}": {"patient": f"P{n // 2}"} for n in range(20)}
    create(root, "clinic", images, patients, group="patient", test=folder, folds=root / "folds.csv")
    ward = {
        "w_patient": (photo(60), "p_5", "v0"),
        "w_visit_of_patient": (photo(61), "", "v0"),
        "w_copy_of_test": (ImageOps.flip(photo(50)), "", "v1"),
        "w_trained_patient": (photo(62), "P2", "v2"),
        "w_blank": (BLANK, "", "v3"),
        "w_new": (photo(63), "R1", "v4"),
    }
    columns = {key: {"PatientID": p, "visit": v} for key, (_, p, v) in ward.items()}
    images = {key: image for key, (image, _, _) in ward.items()}
    return create(root, "ward", images, columns, group="visit", keep=["PatientID"], num_folds=2)


PSEUDO = {
    "split": "train+test",
    "labels": pd.DataFrame(
        {
            "image_id": ["t_patient", "copy", "patient_of_copy", "trained_patient", "unknown"],
            "label": "b",
        }
    ),
}


def test_pseudo_labelled_images_are_guarded_by_copy_by_group_and_through_both(clinic):
    assert ids(clinic, **PSEUDO) == TRAIN | {"trained_patient", "unknown"}


def test_extra_images_are_guarded_by_a_column_in_another_spelling_and_by_their_own_groups(clinic):
    with pytest.warns(scd.DataWarning, match="Left out 3 images of ward"):
        found = ids(clinic, extra={"ward": 0.5})
    assert found == TRAIN | {"w_trained_patient", "w_blank", "w_new"}


def test_steps_and_class_weights_count_what_is_trained_on(clinic):
    assert scd.steps_per_epoch(VIEW, batch_size=1, split="train+test", data_dir=clinic) == 16
    assert scd.class_weights(VIEW, split="train+test", data_dir=clinic) == {0: 1, 1: 1}
    assert scd.steps_per_epoch(VIEW, batch_size=1, data_dir=clinic, **PSEUDO) == 18
    weights = scd.class_weights(VIEW, data_dir=clinic, **PSEUDO)
    assert weights == pytest.approx({0: 9 / 8, 1: 9 / 10})


def test_a_data_source_is_guarded_for_training_and_whole_for_inspection(clinic):
    assert ids(clinic, split="train+test") == TRAIN
    assert ids(clinic, "clinic/original", "fold1+fold2+fold3+fold4+test") == TRAIN
    assert ids(clinic, "clinic/original", "fold1+test") == ids(clinic, "clinic/original", "fold1")
    assert ids(clinic, split="all", training=True) == TRAIN | VALIDATION
    sizes = [len(ids(clinic, split=split)) for split in ("all", "test", "validation")]
    assert sizes == [25, 5, 4] and len(ids(clinic, split="train+test", training=False)) == 21


@pytest.mark.parametrize("pure_graph", [False, True])
def test_hosts_share_evenly_what_is_left(clinic, pure_graph):
    names = [row.image_id for row in scd.open_prepared(VIEW, clinic).examples]
    options = {"split": "test[:2]+train+test[2:]", "data_dir": clinic, "pure_graph": pure_graph}
    seen = []
    for index in range(2):
        batches = scd.train_dataset(VIEW, batch_size=16, host=scd.Host(index, 2), **options)
        seen += [names[at] for at in next(batches.as_numpy_iterator())["index"]]
    assert sorted(seen) == sorted(TRAIN)


def test_a_plain_fold_reads_no_record_to_be_guarded(clinic, monkeypatch):
    monkeypatch.delattr("sartorius_cassava_datasets.store.prepared.Prepared.record_view")
    monkeypatch.delattr("sartorius_cassava_datasets.folds.prepared_duplicates.remembered")
    assert scd.steps_per_epoch(VIEW, batch_size=1, data_dir=clinic) == 16


@pytest.mark.parametrize(("size", "resolution"), [((288, 96), "24px"), ((96, 576), "64px")])
def test_small_resolutions_are_searched_at_a_larger_one(tmp_path, size, resolution):
    long = {f"i{n}": photo(n, size) for n in range(6)}
    squares = {f"square_{key}": ImageOps.fit(image, (96, 96)) for key, image in long.items()}
    create(tmp_path, "long", long, {}, resolutions=resolution, num_folds=2)
    data_dir = create(tmp_path, "squares", squares, {}, resolutions=resolution)
    view = f"long/{resolution}_fold0"
    train = ids(data_dir, view)
    expected = train | {f"square_{key}" for key in train}
    assert ids(data_dir, view, extra={f"squares/{resolution}": 0.5}) == expected


def test_without_a_larger_resolution_or_a_source_the_error_gives_the_build(
    clinic, dummy_data, tmp_path, run_scd
):
    data_dir = shutil.copytree(clinic, tmp_path / "a folder")
    scd.build(f"{CASSAVA}/16px", source=dummy_data, data_dir=data_dir)
    classes = dict(zip(range(5), "ababa", strict=True))
    extra = {f"{CASSAVA}/16px": scd.Extra(0.5, classes)}
    with pytest.raises(scd.DataError, match="too small to find their near-duplicates") as error:
        ids(data_dir, extra=extra)
    command = shlex.split(str(error.value).rpartition(": scd ")[2])
    run_scd(*[dummy_data if word == "PATH" else word for word in command])
    assert len(ids(data_dir, extra=extra)) == 16 + 30


class Parted(scd.ImageBuilder, skip_registration=True):
    """Its holdout has a copy of i2 and the patient of i3, and i0 and i1 are one patient."""

    name = "parted"
    VERSION = tfds.core.Version("1.0.0")
    GROUP = "patient"

    def _info(self):
        label = tfds.features.ClassLabel(names=["a", "b"])
        features = {"image": tfds.features.Image(), "label": label, "patient": np.int64}
        return tfds.core.DatasetInfo(
            builder=self,
            features=tfds.features.FeaturesDict(features),
            supervised_keys=("image", "label"),
        )

    def _split_generators(self, dl_manager):
        train = {f"i{n}": (photo(n), max(n, 1)) for n in range(8)}
        holdout = {"h0": (ImageOps.mirror(photo(2)), -1), "h1": (photo(20), 3)}
        return {
            "train": self._generate_examples(train),
            "validation": self._generate_examples(holdout),
        }

    def _generate_examples(self, images):
        for key, (image, patient) in images.items():
            yield key, {"image": image, "label": 0, "patient": patient}


def test_parted_groups_lose_their_training_side_unless_leaks_were_allowed(tmp_path):
    folds = [{"id": f"i{n}", "fold": int(n not in (0, 7))} for n in range(8)]
    write_csv(tmp_path / "folds.csv", folds)
    builder = Parted(data_dir=tmp_path, folds=tmp_path / "folds.csv", allow_leaks=True)
    builder.download_and_prepare()
    view = "parted/original_fold0"
    assert ids(tmp_path, view) == {"i1", "i2", "i3", "i4", "i5", "i6"}

    # As it was written before builds refused such folds.
    manifest = vars(builder.prepared.manifest)
    manifest["settings"].pop("allow_leaks", None)
    (tmp_path / "parted/original/1.0.0/manifest.json").write_text(json.dumps(manifest))
    assert ids(tmp_path, view) == {"i4", "i5", "i6"}
    assert ids(tmp_path, view, "train+holdout") == {"i2", "i3", "i4", "i5", "i6", "h0", "h1"}
    assert ids(tmp_path, view, "train+validation") == {"i0", "i1", "i4", "i5", "i6", "i7"}
    assert (
        scd.steps_per_epoch("parted/original", batch_size=1, split="fold1", data_dir=tmp_path) == 3
    )


def test_imported_records_without_a_label_are_not_taken_for_truth(tmp_path):
    label = tfds.features.ClassLabel(num_classes=2)
    features = tfds.features.FeaturesDict(
        {"image": tfds.features.Image(shape=(4, 4, 3)), "label": label}
    )
    image = np.zeros((4, 4, 3), np.uint8)
    splits = {
        split: [features.serialize_example({"image": image, "label": number})]
        for split, number in (("train", 1), ("test", -1))
    }
    publish_records(
        name="theirs", features=features, splits=splits, description="", data_dir=tmp_path
    )
    options = {"batch_size": 2, "data_dir": tmp_path}
    assert next(iter(scd.train_dataset("theirs", **options)))["label"].numpy().tolist() == [1, 1]
    with pytest.raises(tf.errors.InvalidArgumentError, match="records without truth"):
        next(iter(scd.train_dataset("theirs", split="train+test", **options)))


def test_an_added_image_has_its_group_from_any_table_or_is_warned_of(tmp_path):
    added = ["in_metadata", "in_labels", "nowhere"]
    test = save(tmp_path / "ward-source/test", {key: photo(70 + n) for n, key in enumerate(added)})
    write_csv(test.parent / "Test_metadata.csv", [{"id": "in_metadata", "PatientID": "p0"}])
    write_csv(tmp_path / "folds.csv", [{"id": f"i{n}", "fold": n // 2} for n in range(4)])
    images = {f"i{n}": photo(n) for n in range(4)}
    patients = {f"i{n}": {"patient": f"P{n // 2}"} for n in range(4)}
    data_dir = create(tmp_path, "ward", images, patients, test=test, folds=tmp_path / "folds.csv")
    labels = pd.DataFrame({"image_id": added, "label": "a", "patient": ["", "P0", ""]})
    with pytest.warns(scd.DataWarning, match="'patient' is unknown: 'nowhere'.*give `labels`"):
        trained = ids(data_dir, "ward/original_fold0", "train+test", labels=labels)
    assert trained == {"i2", "i3", "nowhere"}
