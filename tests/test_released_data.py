"""What a dataset version holds never changes, and what a release prepared always opens.

If a digest fails, the content has changed. Undo that, or raise the version and add its digests
and its folders beside the old ones. docs/releases.md gives the rule.
"""

import hashlib
import json
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf
import tensorflow_datasets as tfds

import sartorius_cassava_datasets as scd
from sartorius_cassava_datasets.geometry.resizing import RESIZER

RELEASED = Path(__file__).parent / "released"
DIGESTS = json.loads((RELEASED / "digests.json").read_text())
VERSION = str(scd.CassavaLeafDisease.VERSION)
FOLDERS = sorted(path.parent for path in RELEASED.glob("*/*/*/manifest.json"))
SECOND = RELEASED / "format-2"
SECOND_DIGESTS = json.loads((SECOND / "digests.json").read_text())


def content_digest(name, data_dir):
    """Covers every decoded value and the order of the records, but not a codec's bytes."""
    digest = hashlib.sha256()
    for example in scd.data_source(name, split="all", data_dir=data_dir):
        for value in map(np.asarray, tf.nest.flatten(example)):
            digest.update(f"{value.dtype}{value.shape}".encode() + value.tobytes())
    return digest.hexdigest()[:16]


@pytest.mark.parametrize("name", DIGESTS[VERSION])
def test_dummy_data_builds_to_this_versions_content(name, prepare):
    if "px" in name and RESIZER == "pillow":
        pytest.skip("the digests of resized images are those of cykooz-resizer")
    assert content_digest(name, prepare(name)) == DIGESTS[VERSION][name]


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
    if RESIZER == "pillow":
        pytest.skip("the digests of resized images are those of cykooz-resizer")
    prepare_second(name, dummy_data, tmp_path)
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
