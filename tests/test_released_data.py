"""What a dataset version holds never changes, and what a release prepared always opens.

If a digest fails, the content has changed. Undo that, or raise the version and add its digests
and its folders beside the old ones. docs/releases.md gives the rule.
"""

import hashlib
import json
import shutil
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
import tensorflow_datasets as tfds

import sartorius_cassava_datasets as scd
from sartorius_cassava_datasets.geometry.resizing import RESIZER
from tests import released_sources as sources

RELEASED = Path(__file__).parent / "released"
DIGESTS = json.loads((RELEASED / "digests.json").read_text())
VERSION = str(scd.CassavaLeafDisease.VERSION)
FOLDERS = sorted(path.parent for path in RELEASED.glob("*/*/*/manifest.json"))
SECOND = RELEASED / "format-2"
SECOND_DIGESTS = json.loads((SECOND / "digests.json").read_text())
PINNED = json.loads((RELEASED / "fingerprints.json").read_text())[VERSION][RESIZER]
CREATED = RELEASED / "4542060"
CREATED_DIGESTS = json.loads((CREATED / "digests.json").read_text())
LATER = RELEASED / "98e1d01"
LATER_DIGESTS = json.loads((LATER / "digests.json").read_text())
MISTAKES = {
    "void": "255 as a class",
    "on_white": "background counts as a class",
    "two_cases": "'Cat' and 'cat'",
    "bars": r"'a\|b'",
    "parted": "folds part images",
}


def content_digest(name, data_dir):
    """Covers every decoded value and the order of the records, but not a codec's bytes."""
    digest = hashlib.sha256()
    for example in scd.data_source(name, split="all", data_dir=data_dir):
        for value in map(np.asarray, tf.nest.flatten(example)):
            digest.update(f"{value.dtype}{value.shape}".encode() + value.tobytes())
    return digest.hexdigest()[:16]


@pytest.mark.parametrize("name", DIGESTS[VERSION])
def test_dummy_data_builds_to_this_versions_content(name, prepare):
    pinned = PINNED["dummy_data"][name]
    assert content_digest(name, prepare(name)) == pinned["content"]
    assert scd.open_prepared(name, prepare(name)).manifest.fingerprint == pinned["fingerprint"]


@pytest.mark.parametrize("name", PINNED["real"])
def test_real_files_build_to_this_versions_fingerprint(name, real_data, real_cells):
    (built,) = scd.build(name, source=real_data, data_dir=real_cells)
    assert built.manifest.fingerprint == PINNED["real"][name]


def test_every_version_has_its_prepared_folders():
    assert {folder.name for folder in FOLDERS} == set(DIGESTS)


@pytest.mark.parametrize("folder", FOLDERS, ids=lambda path: "/".join(path.parts[-3:]))
def test_a_folder_that_a_release_prepared_opens_whole(folder):
    name, config, version = folder.parts[-3:]
    assert scd.verify(f"{name}/{config}:{version}", RELEASED).ok
    stored = content_digest(f"{name}/{config}:{version}", RELEASED)
    assert stored == DIGESTS[version][f"{name}/{config}"]
    view = tfds.load(f"{name}/{config}_fold1:{version}", split="validation", data_dir=RELEASED)
    assert {int(example["fold"]) for example in view} == {1}


@pytest.mark.parametrize("name", SECOND_DIGESTS)
def test_created_and_tiled_folders_of_the_second_release_open_whole(name):
    assert scd.verify(name, SECOND).ok
    assert content_digest(name, SECOND) == SECOND_DIGESTS[name]["content"]
    view = name.replace(":", "_fold1:")
    assert {int(e["fold"]) for e in tfds.load(view, split="validation", data_dir=SECOND)} == {1}
    assert SECOND_DIGESTS[name]["kind"] == scd.open_prepared(name, SECOND).target.NAME


@pytest.mark.parametrize("name", SECOND_DIGESTS)
def test_the_second_releases_calls_still_give_their_content_and_folds(name, dummy_data, tmp_path):
    prepare_second(name, dummy_data, tmp_path)
    assert folds_of(name, tmp_path) == folds_of(name, SECOND)
    if RESIZER == "cykooz-resizer":  # Pillow's pixels differ by rounding.
        assert content_digest(name, tmp_path) == SECOND_DIGESTS[name]["content"]


def prepare_second(name, downloads, data_dir):
    dataset, config = name.removesuffix(":1.0.0").split("/")
    options = {"data_dir": data_dir, "num_folds": 2, "num_shards": 1}
    if dataset == "sartorius_cells":
        return scd.build(name, source=downloads, **options)
    folder = downloads / "hubmap-organ-segmentation"
    target = {
        "tissue": scd.Runs("rle", order="columns"),
        "ages": scd.Value("age"),
        "organs": scd.MultiLabel("organ"),
    }[dataset]
    files = {"images": folder / "train_images", "table": folder / "train.csv", "id": "id"}
    return scd.create(dataset, target=target, resolutions=config, **files, **options)


def folds_of(name, data_dir):
    return scd.to_frame(name, data_dir).set_index("image_id")["fold"].to_dict()


@pytest.mark.parametrize("name", CREATED_DIGESTS)
def test_what_4542060_created_opens_with_its_truth_and_folds(name):
    assert scd.verify(name, CREATED).ok
    assert content_digest(name, CREATED) == CREATED_DIGESTS[name]["content"]
    assert folds_of(name, CREATED) == CREATED_DIGESTS[name]["folds"]
    view = tfds.load(name.replace(":", "_fold1:"), split="validation", data_dir=CREATED)
    assert {int(example["fold"]) for example in view} == {1}


@pytest.mark.filterwarnings("ignore::sartorius_cassava_datasets.DataWarning")
@pytest.mark.parametrize("name", LATER_DIGESTS)
def test_what_98e1d01_created_opens_whole_and_is_what_its_call_gives(name, tmp_path):
    assert scd.verify(name, LATER).ok
    assert content_digest(name, LATER) == LATER_DIGESTS[name]
    download, dataset = sources.draw(tmp_path / "download"), name.partition("/")[0]
    (today,) = sources.create_later(dataset, download, tmp_path / "new")
    then = scd.open_prepared(name, LATER).manifest
    assert (today.manifest.fingerprint, today.manifest.format) == (then.fingerprint, then.format)
    shutil.copytree(LATER / dataset, tmp_path / "old" / dataset)
    scd.build(f"{dataset}/8px", source=download, data_dir=tmp_path / "old")
    assert folds_of(f"{dataset}/8px", tmp_path / "old") == folds_of(name, LATER)


def truth_of(task, number):
    regions = sources.regions(number)
    return {
        "label": ["mild", "none"][number % 2],
        "labels": [["a", "b"], ["a"], ["b"], ["a", "b"]][number],
        "value": [1.5, 2, 2.5, 4][number],
        "mask": regions > 0,
        "class_map": regions,
        "instances": {"masks": [regions == 1, regions == 2], "labels": ["cell", "dust"]},
    }[task]


@pytest.fixture
def copy_of(tmp_path):
    """Puts an old dataset into a data_dir that may be written to, beside its download."""

    def copy(name):
        shutil.copytree(CREATED / f"old_{name}", tmp_path / f"data/old_{name}")
        return sources.draw(tmp_path / "download"), tmp_path / "data"

    return copy


@pytest.mark.filterwarnings("ignore::sartorius_cassava_datasets.DataWarning")
@pytest.mark.parametrize("task", ["label", "labels", "value", "mask", "class_map", "instances"])
def test_what_4542060_created_is_scored_and_gets_new_resolutions(task, copy_of):
    download, data_dir = copy_of(task)
    old, new = f"old_{task}:1.0.0", f"old_{task}/8px:1.0.0"
    scd.build(new, source=download, data_dir=data_dir)
    assert not sources.create(task, download, data_dir)[0].built
    folds = folds_of(old, data_dir)
    assert folds_of(new, data_dir) == folds
    truth = {image_id: truth_of(task, int(image_id[-1])) for image_id in folds}
    for name in (old, new):
        assert scd.score(name, truth, data_dir=data_dir).score == (0 if task == "value" else 1)


@pytest.mark.parametrize("name", MISTAKES)
def test_a_mistake_of_4542060_is_not_scored_until_it_is_rebuilt(name, copy_of):
    download, data_dir = copy_of(name)
    is_mask = name in ("void", "on_white")
    guesses = dict.fromkeys(sources.IDS, sources.regions(0) * 0 if is_mask else "0")
    with pytest.raises(scd.DataError, match=f"{MISTAKES[name]}.*scd create.*--overwrite"):
        scd.score(f"old_{name}", guesses, data_dir=data_dir)
    if name != "parted":
        with pytest.raises(scd.DataError, match=r"(?s)earlier release.*--overwrite"):
            scd.build(f"old_{name}/8px", source=download, data_dir=data_dir)
    sources.create(name, download, data_dir, overwrite=True, folds=None)
    assert scd.score(f"old_{name}", guesses, data_dir=data_dir).score < 1


def test_older_folders_know_their_tables_spellings():
    assert scd.open_prepared("old_labels", CREATED).schema.traits.separator == "|"
    traits = scd.open_prepared("old_label", CREATED).schema.traits
    assert (traits.id_column, traits.classes_ordered) == ("code", False)
