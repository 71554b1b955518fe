import itertools

import numpy as np
import pytest
from PIL import Image

from benchmarks import similarity_images as images
from benchmarks.similarity import fingerprints, groups_of
from sartorius_cassava_datasets.folds.duplicates import neighbours
from tests.folds.duplicates.searching import copies_found, matches_among


@pytest.fixture
def rng():
    return np.random.default_rng(7)


@pytest.fixture
def leaves(real_data):
    folder = real_data / "cassava-leaf-disease-classification/train_images"
    return [Image.open(file).convert("RGB") for file in sorted(folder.glob("*.jpg"))]


@pytest.mark.parametrize("edit", images.EDITS)
def test_each_kind_of_copy_is_found(edit, rng):
    assert all(copies_found([images.scene(rng) for _ in range(10)], [images.EDITS[edit]], rng))


def test_discs_with_one_outline_stay_apart_and_their_copies_are_found(rng):
    discs = [images.tissue(rng, 256) for _ in range(40)]
    assert matches_among(discs) == []
    assert np.mean(copies_found(discs, images.EDITS.values(), rng)) >= 0.98


def test_images_that_share_three_tiles_of_four_stay_apart(rng):
    tiles = [images.scene(rng, (64, 48)) for _ in range(4)]
    assert matches_among(images.mosaic(t, 2) for t in itertools.product(tiles, repeat=4)) == []


def test_a_crowd_of_copies_is_one_group(rng):
    """Each copy has more close duplicates than the search keeps neighbours."""
    scene = images.scene(rng)
    crops = [np.asarray(images.crop(scene, rng)) for _ in range(4)]
    duplicates = [crop ^ rng.integers(2, size=crop.shape, dtype=np.uint8) for crop in crops * 12]
    assert set(groups_of(fingerprints(map(Image.fromarray, duplicates)))) == {0}


def test_a_grey_copy_of_a_colour_image_is_found(rng):
    scene = images.scene(rng)
    assert matches_among([scene, scene.convert("L")]) == [(0, 1, "near-duplicate")]


def test_the_search_for_many_images_finds_what_comparing_all_pairs_finds(rng, monkeypatch):
    originals = [images.scene(rng, (96, 72)) for _ in range(400)]
    pictures = originals + [images.mirror(images.crop(each, rng), rng) for each in originals[:100]]
    expected = [(number, 400 + number, "near-duplicate") for number in range(100)]
    assert matches_among(pictures) == expected
    monkeypatch.setattr(neighbours, "COMPARE_ALL_UP_TO", 16)
    assert matches_among(pictures) == expected


def test_real_leaves_stay_apart_and_their_copies_are_found(leaves, rng):
    assert matches_among(leaves) == []
    assert all(copies_found(leaves, images.EDITS.values(), rng))


def test_thousands_of_images_tiled_from_real_leaves_stay_apart(leaves, rng):
    tiles = [leaf.resize((80, 60)) for leaf in leaves[:6]]
    mosaics = [images.mosaic(chosen, 2) for chosen in itertools.product(tiles, repeat=4)]
    patchworks = [images.patchwork(leaves, rng, 3, (120, 90)) for _ in range(3000)]
    assert matches_among(mosaics) == []
    assert matches_among(mosaics + patchworks) == []
