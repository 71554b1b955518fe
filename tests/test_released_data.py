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
FOLDERS = sorted(path.parent for path in RELEASED.rglob("manifest.json"))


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
