"""What generators do that is harmless under TFDS, and which of their edits are noticed."""

import sys
import types

import numpy as np
import pytest
import tensorflow_datasets as tfds

import sartorius_cassava_datasets as scd
from sartorius_cassava_datasets.builder.code_digest import code_digests
from tests.builder.ordinary import picture
from tests.builder.test_ordinary_builders import arrays

SCRIPT = """
import functools, os, re
import numpy as np
import sartorius_cassava_datasets as scd

ROOT = os.path.join(os.path.dirname(__file__), "images")
TABLE, PATTERN, KEPT = np.array([1, 2]), re.compile("a+"), range(7)
SEEN, COUNT = [], 0

@functools.cache
def helper(*, step=3):
    return step + 4

class Script(scd.ImageBuilder, skip_registration=True):
    RESOLUTIONS = ("original",)
    AUGMENTATION = {"flips": True}

    @functools.cached_property
    def limit(self):
        return 5

    def _generate_examples(self):
        global COUNT
        COUNT += 1
        SEEN.append((ROOT, TABLE, PATTERN, KEPT, helper()))
"""


@pytest.fixture
def script(monkeypatch):
    def run(old="", new="", folder="/home/a"):
        module = types.ModuleType("script")
        module.__file__ = f"{folder}/script.py"
        monkeypatch.setitem(sys.modules, "script", module)
        exec(SCRIPT.replace(old, new), vars(module))
        return module.Script

    return run


@pytest.mark.parametrize(
    "change",
    [
        {"old": '"original",', "new": '"original", "8px"'},
        {"old": "True", "new": "False"},
        {"folder": "/b"},
    ],
)
def test_a_new_resolution_augmentation_or_place_is_not_an_edit(change, script):
    assert code_digests(script()) == code_digests(script(**change))


def test_state_that_a_generator_keeps_is_not_an_edit(script):
    before = code_digests(builder := script())
    builder._generate_examples(None)
    assert code_digests(builder) == before


@pytest.mark.parametrize("old", ["2", "3", "4", "5", "7", "a+", "images"])
def test_edits_of_arrays_patterns_and_cached_functions_are_noticed(old, script):
    assert code_digests(script()) != code_digests(script(old, "9"))


def test_refilled_values_and_pillow_images_are_stored_as_they_were_yielded(tmp_path):
    pair, numbers = np.zeros(2, np.int64), []

    def image(number):
        return picture(number).convert(["L", "P", "RGBA", "RGB"][number % 4])

    def make(number):
        pair[:], numbers[:] = number, [number]
        return {"image": image(number), "pair": pair, "more": {"numbers": numbers}}

    features = {
        "image": tfds.features.Image(),
        "pair": tfds.features.Tensor(shape=(2,), dtype=np.int64),
        "more": {"numbers": tfds.features.Sequence(np.int64)},
    }
    arrays(features, make)
    examples = scd.data_source("arrays", split="all", data_dir=tmp_path)
    assert len(examples) == 10
    for example in examples:
        number = int(example["image_id"])
        assert [*example["pair"], *example["more"]["numbers"]] == [number] * 3
        np.testing.assert_array_equal(example["image"], image(number).convert("RGB"))


def test_a_scratch_file_that_is_rewritten_is_refused(tmp_path):
    def make(number):
        picture(number).save(tmp_path / "scratch.png")
        return {"image": tmp_path / "scratch.png"}

    arrays({"image": tfds.features.Image()}, make)
    with pytest.raises(scd.UsageError, match="yield its bytes"):
        scd.build("arrays", data_dir=tmp_path / "data")


def test_a_notebook_may_run_its_cell_again(tmp_path, monkeypatch):
    monkeypatch.setattr(tfds.core.utils.py_utils, "is_notebook", lambda: True)
    for version, width in (("1.0.0", 8), ("1.0.0", 8), ("2.0.0", 9)):
        arrays(
            {"image": tfds.features.Image()},
            lambda number, width=width: {"image": picture(number, 8, width)},
            VERSION=tfds.core.Version(version),
        )
        examples = scd.data_source("arrays", split="all", data_dir=tmp_path)
        assert examples[0]["image"].shape == (8, width, 3)
