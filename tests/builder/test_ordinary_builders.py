"""An ordinary TFDS builder changes one word. TFDS's own build of it says what is right."""

import pickle
import shutil

import numpy as np
import pytest
import tensorflow as tf
import tensorflow_datasets as tfds
from PIL import Image

import sartorius_cassava_datasets as scd
from tests.builder import ordinary
from tests.helpers import manifest_of, shard_hashes, splits_of

SHAPES = {
    "flowers": (ordinary.flowers, ordinary.write_flowers, "image/filename"),
    "pets": (ordinary.pets, ordinary.write_pets, "weight"),
}


def plain(value):
    return value.to_list() if isinstance(value, tf.RaggedTensor) else np.asarray(value).tolist()


@pytest.mark.parametrize("name", SHAPES)
def test_it_stores_what_tfds_itself_stores(name, tmp_path, forget, monkeypatch):
    define, write, key = SHAPES[name]
    source = write(tmp_path / "source")
    monkeypatch.setattr(tfds.core.DatasetInfo, "initialize_from_bucket", lambda self: None)
    theirs = define(tfds.core.GeneratorBasedBuilder)(data_dir=tmp_path / "theirs")
    config = tfds.download.DownloadConfig(manual_dir=source, try_download_gcs=False)
    theirs.download_and_prepare(download_config=config)
    encoded = {
        "decoders": {"image": tfds.decode.SkipDecoding()}
    }  # TFDS's JPEG decoding is coarser.
    expected = {plain(example[key]): example for example in theirs.as_dataset("all", **encoded)}
    forget()
    define(scd.ImageBuilder)
    options = {"split": "all", "data_dir": tmp_path / "ours"}
    loaded = list(
        tfds.load(f"{name}/original_fold1", builder_kwargs={"source": source}, **options | encoded)
    )
    assert len(loaded) == len(expected)
    for example in loaded:
        other = expected[plain(example[key])]
        assert example.keys() - other.keys() == {"image_id", "index", "fold", "original_size"}
        ours = {feature: example[feature] for feature in other}
        assert tf.nest.map_structure(plain, ours) == tf.nest.map_structure(plain, other)
    for example in scd.data_source(f"{name}/original", **options):
        other = expected[plain(example[key])]
        for feature in other.keys() - {"image", "words"}:
            found, wanted = (tf.nest.map_structure(plain, e[feature]) for e in (example, other))
            assert found == wanted


@pytest.mark.parametrize("name", SHAPES)
@pytest.mark.parametrize("resolution", ["24px", "original_tile16_raw"])
def test_everything_after_the_build_needs_only_the_folder(
    name, resolution, tmp_path, forget, run_scd
):
    define, write, _ = SHAPES[name]
    define(scd.ImageBuilder)
    view, data_dir = f"{name}/{resolution}_fold0", tmp_path / "data"
    scd.build(view, source=write(tmp_path / "source"), data_dir=data_dir)
    forget()
    shutil.rmtree(tmp_path / "source")
    splits, info = tfds.load(view, data_dir=data_dir, with_info=True)
    assert list(splits) == ["train", "validation", {"flowers": "holdout", "pets": "test"}[name]]
    assert {int(example["fold"]) for example in splits["train"]} == {1, 2, 3, 4}
    source = pickle.loads(pickle.dumps(tfds.builder(view, data_dir=data_dir))).as_data_source(
        "train"
    )
    assert len(source) == info.splits["train"].num_examples
    batches = scd.train_dataset(view, batch_size=4, data_dir=data_dir, as_supervised=True)
    images, targets, *_ = next(iter(batches))
    assert targets.shape == {"flowers": (4,), "pets": (*images.shape[:3], 1)}[name]
    for command in (
        ["verify"],
        ["report", "--out", tmp_path / "a.html"],
        ["show", "--out", tmp_path / "a.png"],
    ):
        run = run_scd(command[0], view, *command[1:], "--data-dir", data_dir)
        assert (run.code, run.stderr) == (0, "")
    assert "--imports" in run_scd("build", f"{name}/8px", "--data-dir", data_dir).stderr


def test_a_turned_copy_shares_its_fold_and_a_holdout_has_truth(tmp_path):
    ordinary.flowers(scd.ImageBuilder)
    source = ordinary.write_flowers(tmp_path / "source")
    for seed in range(3):
        (built,) = scd.build(
            "flowers/24px", source=source, data_dir=tmp_path, seed=seed, overwrite=True
        )
        splits = splits_of(built.path)
        assert splits["daisy/0.jpeg"] == splits["rose/1.jpeg"]
    assert [(m["first"], m["second"]) for m in manifest_of(built.path)["matches"]] == [(0, 6)]
    (tmp_path / "p.csv").write_text(
        "image_id,label\ntulip/50.jpeg,2\ndaisy/51.jpeg,0\nrose/52.jpeg,0\n"
    )
    score = scd.score("flowers/24px", tmp_path / "p.csv", split="holdout", data_dir=tmp_path)
    assert score.score == pytest.approx(2 / 3)


def test_a_mask_keeps_its_numbers_and_its_original(tmp_path):
    ordinary.pets(scd.ImageBuilder)
    scd.build("pets/15x22px", source=ordinary.write_pets(tmp_path / "source"), data_dir=tmp_path)
    prepared = scd.open_prepared("pets/15x22px", tmp_path)
    for row in prepared.examples:
        found = prepared.read(row.index, ["segmentation_mask", "original/segmentation_mask"])
        expected = ordinary.trimap(int(row.image_id))[..., None]
        np.testing.assert_array_equal(found["original/segmentation_mask"], expected)
        np.testing.assert_array_equal(found["segmentation_mask"], expected[1::2, 1::2])


def test_a_zip_as_the_source_and_a_changed_mask_file(tmp_path):
    ordinary.pets(scd.ImageBuilder)
    source = ordinary.write_pets(tmp_path / "source")
    archive = shutil.make_archive(tmp_path / "pets", "zip", source)
    scd.build("pets", source=archive, data_dir=tmp_path)
    assert not scd.build("pets", source=source, data_dir=tmp_path)[0].built
    Image.fromarray(ordinary.trimap(0)).save(source / "trimaps/pet_3.png")
    with pytest.raises(scd.DataError, match="1 image with a changed file"):
        scd.build("pets", source=source, data_dir=tmp_path)


def test_every_fault_comes_in_one_run(tmp_path):
    class Faulty(ordinary.pets(scd.ImageBuilder)):
        def _generate_examples(self, root, numbers):
            for key, example in super()._generate_examples(root, numbers):
                if key == 6:
                    self.report_fault("pets.csv", "it is a fish", "Delete the row.", row=8, key=key)
                else:
                    yield (
                        8 if key == 9 else key,
                        example | ({"weight": "heavy"} if key == 7 else {}),
                    )

    source = ordinary.write_pets(tmp_path / "source")
    (source / "images/pet_1.jpg").unlink()
    (source / "trimaps/pet_2.png").write_bytes(b"")
    Image.fromarray(ordinary.trimap(3).T).save(source / "trimaps/pet_3.png")
    Image.fromarray(ordinary.trimap(4).astype(np.uint16) * 300).save(source / "trimaps/pet_4.png")
    with pytest.warns(scd.DataWarning, match="these 7 faults"):
        (built,) = scd.build("faulty", source=source, data_dir=tmp_path, skip_bad=True, num_folds=2)
    problems = {fault["image_id"]: fault["problem"] for fault in built.manifest.skipped}
    for image_id, words in {
        "1": "cannot be read",
        "2": "empty",
        "3": "its segmentation_mask is 30 wide and 44 high",
        "4": "uint8 cannot hold",
        "6": "a fish",
        "7": "heavy",
        "8": "the same key",
    }.items():
        assert words in problems[image_id]


def test_beam_stores_what_threads_store(tmp_path):
    runner = pytest.importorskip("apache_beam.runners.portability.fn_api_runner")
    ordinary.flowers(scd.ImageBuilder)
    source = ordinary.write_flowers(tmp_path / "source")
    (threads,) = scd.build("flowers/24px", source=source, data_dir=tmp_path / "threads")
    builder = tfds.builder("flowers/24px", data_dir=tmp_path / "beam", source=source)
    builder.download_and_prepare(
        download_config=tfds.download.DownloadConfig(beam_runner=runner.FnApiRunner())
    )
    assert shard_hashes(builder.data_dir) == shard_hashes(threads.path)


def arrays(features, make, **attributes):
    """A builder of ten examples that come from `make(number)`."""
    members = {
        "VERSION": tfds.core.Version("1.0.0"),
        "_info": lambda self: tfds.core.DatasetInfo(
            builder=self, features=tfds.features.FeaturesDict(features)
        ),
        "_split_generators": lambda self, manager: {"train": self._generate_examples()},
        "_generate_examples": lambda self: ((n, make(n)) for n in range(10)),
    }
    return type("Arrays", (scd.ImageBuilder,), members | attributes)


@pytest.mark.parametrize("config", ["original", "original_raw"])
def test_arrays_of_16_bits_named_masks_and_instance_maps_come_back_exactly(config, tmp_path):
    def make(number):
        ids = np.zeros((20, 30, 1), np.uint16)
        ids[2:6, 3:9], ids[10:12, 20 : 21 + number] = 1, 2
        image = np.random.default_rng(number).integers(0, 9000, (20, 30, 1), np.uint16)
        depth = image.astype(np.float32) / 7
        return {
            "image": image,
            "instance_map": ids,
            "class_map": ids.astype(np.uint8),
            "depth": depth,
        }

    features = {
        "image": tfds.features.Image(shape=(None, None, 1), dtype=np.uint16),
        "class_map": tfds.features.LabeledImage(labels=["none", "leaf", "stem"]),
        "depth": tfds.features.Image(shape=(None, None, 1), dtype=np.float32),
        **scd.instance_features(),
    }
    arrays(features, make)
    loaded, info = tfds.load(f"arrays/{config}", split="all", data_dir=tmp_path, with_info=True)
    for example in loaded.as_numpy_iterator():
        number = int(example["image_id"])
        for key, expected in make(number).items():
            np.testing.assert_array_equal(example[key], expected, strict=True)
        assert example["instances"]["box"].tolist() == [[2, 3, 6, 9], [10, 20, 12, 21 + number]]
    assert scd.open_prepared(f"arrays/{config}", tmp_path).schema.traits.classes[1] == "leaf"
    assert "raw" in config or info.features["class_map"].names == ["none", "leaf", "stem"]


def test_a_dataset_without_a_target_and_classes_named_while_generating(tmp_path, run_scd, forget):
    def split_generators(self, manager):
        self.info.features["site"].names = ["north", "south"]
        return {"train": self._generate_examples()}

    def define():
        features = {"image": tfds.features.Image(), "site": tfds.features.ClassLabel()}
        arrays(
            features,
            lambda n: {"image": ordinary.picture(n), "site": "south"},
            _split_generators=split_generators,
        )

    define()
    batch = next(iter(scd.train_dataset("arrays/8px_fold0", batch_size=2, data_dir=tmp_path)))
    assert batch.keys() == {"image", "index"}
    assert (
        run_scd("report", "arrays/8px", "--data-dir", tmp_path, "--out", tmp_path / "a.html").code
        == 0
    )
    forget()
    define()
    assert tfds.builder("arrays/8px", data_dir=tmp_path).info.features["site"].names[1] == "south"


@pytest.mark.parametrize(
    ("features", "attributes", "message"),
    [
        ({"image": tfds.features.Text()}, {}, "must declare a tfds.features.Image"),
        ({"image": tfds.features.Tensor(shape=(8, 8, 4), dtype=np.int64)}, {}, "as one of uint8"),
        ({"fold": np.int64}, {}, "declares 'fold', which every dataset gets"),
        ({"label": np.int64}, {}, "without label, which _info declares"),
        ({}, {"GROUP": "plant"}, "GROUP of arrays is 'plant'"),
        ({}, {"BUILDER_CONFIGS": [tfds.core.BuilderConfig(name="a")]}, "a subclass for each"),
        ({}, {"_split_generators": lambda self, manager: {"test": []}}, "no split 'train'"),
        ({}, {"_split_generators": lambda self, manager, pipeline: {}}, "plain generator"),
        ({}, {"_generate_examples": lambda self: [(1, {"image": b"", "x": 1})]}, "with x, which"),
    ],
)
def test_what_cannot_be_honoured_is_refused(features, attributes, message, tmp_path):
    with pytest.raises(scd.UsageError, match=message):
        declared = {"image": tfds.features.Image(), **features}
        arrays(declared, lambda n: {"image": ordinary.picture(n)}, **attributes)
        scd.build("arrays", data_dir=tmp_path)
    assert not list(tmp_path.iterdir())
