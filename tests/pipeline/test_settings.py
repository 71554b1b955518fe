import subprocess
import sys

import numpy as np
import pytest
import tensorflow as tf

import sartorius_cassava_datasets as scd
from sartorius_cassava_datasets.errors import DataWarning, UsageError
from tests.pipeline.batches import CASSAVA, HUBMAP, SARTORIUS


def test_shares_cover_any_split_once_and_differ_by_at_most_one():
    for count in range(1, 12):
        for examples in range(30):
            shares = [scd.Host(index, count).share(examples) for index in range(count)]
            assert [at for share in shares for at in share] == list(range(examples))
            assert max(map(len, shares)) - min(map(len, shares)) <= 1


def test_an_input_context_converts_to_a_host():
    context = tf.distribute.InputContext(4, 3, num_replicas_in_sync=8)
    assert scd.Host.from_input_context(context) == scd.Host(index=3, count=4)


@pytest.mark.parametrize(("index", "count"), [(2, 2), (-1, 2), (0, 0), (0.0, 1), (0, True)])
def test_an_impossible_host_is_refused(index, count):
    with pytest.raises(UsageError, match="host"):
        scd.Host(index, count)


@pytest.mark.parametrize(
    "fields",
    [
        {"image_size": 0},
        {"image_size": 2.5},
        {"crop_size": (1, 2, 3)},
        {"scaling": "255"},
        {"dtype": "float16"},
        {"scaling": "none", "dtype": "bfloat16"},
        {"flips": True},
        {"augment": "no"},
        {"targets": ()},
        {"targets": 3},
        {"max_instances": 0},
        {"mixup": -1},
        {"cutmix": float("nan")},
        {"color_jitter": 1.5},
        {"central_crop": 0},
        {"fit": "crop"},
        {"foreground": 1.5},
        {"foreground": 0.5, "balance": "sampling"},
        {"scale_jitter": 1},
        {"scale_jitter": 0.2, "inception_crop": True},
        {"stain_jitter": -0.1},
        {"weights_for": "rows"},
        {"hook": "f"},
        {"eval_hook": abs},
        {"inception_crop": True, "crop_size": 8},
    ],
    ids=str,
)
def test_a_wrong_field_is_refused_by_name(fields):
    with pytest.raises(UsageError, match=next(iter(fields)).removesuffix("s")):
        scd.Preprocess(**fields)


def test_lists_and_library_dtypes_give_the_same_hashable_settings():
    plain = scd.Preprocess(image_size=(4, 6), targets=("mask",), dtype="bfloat16")
    assert {scd.Preprocess(image_size=[4, 6], targets=["mask"], dtype=tf.bfloat16)} == {plain}
    assert scd.Preprocess(dtype=np.float32) == scd.Preprocess()


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        (CASSAVA, {"batch_size": 0}, "batch_size"),
        (CASSAVA, {"host": scd.Host(0, 3)}, "divide evenly among the 3 hosts"),
        (CASSAVA, {"host": (0, 2)}, "must be a Host"),
        (CASSAVA, {"host": scd.Host(0, 4), "split": "train[:3]"}, "at least one of its own"),
        (CASSAVA, {"start_step": -1}, "start_step"),
        (CASSAVA, {"split": "train[:0]"}, "no examples"),
        (CASSAVA, {"split": "valid"}, "validation"),
        (CASSAVA, {"split": ["train", "validation"]}, "one expression"),
        ("cassava_leaf_disease/64px", {}, "fold0"),
        (CASSAVA, {"preprocess": abs}, "hook="),
        (CASSAVA, {"preprocess": scd.Preprocess(targets="mask")}, "must be one of 'label'"),
        (CASSAVA, {"split": "test"}, "No image in the split 'test' .* has truth"),
        (CASSAVA, {"preprocess": scd.Preprocess(foreground=0.5)}, "foreground needs masks"),
        (SARTORIUS, {"preprocess": scd.Preprocess(stain_jitter=0.1)}, "needs colour"),
        (SARTORIUS, {"split": "unlabeled+test"}, "No image in the split .* has truth"),
        (
            SARTORIUS,
            {"preprocess": scd.Preprocess(targets="label", foreground=1), "split": "unlabeled"},
            "any mask",
        ),
        (HUBMAP, {"preprocess": scd.Preprocess(mixup=0.2)}, "mixup works only with"),
        (HUBMAP, {"preprocess": scd.Preprocess(central_crop=0.5)}, "central_crop works only"),
        (SARTORIUS, {"preprocess": scd.Preprocess(one_hot=True)}, "one_hot applies to"),
    ],
)
def test_a_wrong_call_is_refused_with_its_remedy(data_dir, name, arguments, message):
    with pytest.raises(UsageError, match=message):
        scd.train_dataset(name, **{"batch_size": 4, "data_dir": data_dir, **arguments})


def test_settings_and_statistics_do_not_import_tensorflow(data_dir):
    script = (
        "import sys, sartorius_cassava_datasets as scd\n"
        "scd.Preprocess(image_size=8), scd.Host(1, 2)\n"
        "scd.steps_per_epoch(sys.argv[1], batch_size=2, data_dir=sys.argv[2])\n"
        "sys.exit('tensorflow' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", script, CASSAVA, data_dir]).returncode == 0


def test_images_without_a_mask_are_trained_on_only_for_a_class_that_they_have(data_dir):
    def count(**options):
        return scd.steps_per_epoch(
            SARTORIUS, batch_size=1, split="all", data_dir=data_dir, **options
        )

    with pytest.warns(DataWarning, match="Left out 7 images"):
        assert count() == 24
    with pytest.warns(DataWarning, match="Left out 3 images"):
        assert count(preprocess=scd.Preprocess(targets="label")) == 28


def test_cutmix_refuses_a_hook_that_puts_the_channels_first(data_dir):
    def for_torch(example, seed):
        return {**example, "image": tf.transpose(example["image"], [2, 0, 1])}

    preprocess = scd.Preprocess(cutmix=1, hook=for_torch)
    with pytest.raises(UsageError, match="CutMix runs after the hook"):
        scd.train_dataset(CASSAVA, batch_size=4, data_dir=data_dir, preprocess=preprocess)


def test_the_box_mask_size_may_be_a_numpy_integer(data_dir):
    preprocess = scd.Preprocess(targets="instances", box_mask_size=np.int64(7))
    dataset = scd.eval_dataset(SARTORIUS, batch_size=2, data_dir=data_dir, preprocess=preprocess)
    assert dataset.element_spec["box_masks"].shape[2:] == (7, 7)


def test_a_target_that_the_dataset_lacks_is_refused_by_name(prepare):
    name = "sartorius_cells/32px_fold0"
    with pytest.raises(scd.UsageError, match=r"'instances', 'label', not 'boxes'"):
        options = scd.Preprocess(targets="boxes")
        scd.train_dataset(name, batch_size=2, data_dir=prepare(name), preprocess=options)
