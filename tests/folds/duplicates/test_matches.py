import hashlib

import numpy as np
import pytest
from PIL import Image

from benchmarks import similarity_images as images
from benchmarks.similarity import fingerprints
from sartorius_cassava_datasets.folds.duplicates import (
    Match,
    find_matches,
    fingerprint,
    neighbours,
)
from sartorius_cassava_datasets.folds.duplicates.arithmetic import blur, shrink
from sartorius_cassava_datasets.graphs import join_groups
from tests.folds.duplicates.searching import matches_among

both_searches = pytest.mark.parametrize("same_field", [False, True])


def search(arrays, same_field):
    prints = [fingerprint(pixels, same_field=same_field) for pixels in arrays]
    return find_matches(prints, same_field=same_field)


def noise(name, *shape):
    """Pixels that depend on no library."""
    data = hashlib.shake_128(str(name).encode()).digest(int(np.prod(shape)))
    return np.frombuffer(data, np.uint8).reshape(shape)


def blocks(name):
    return noise(name, 21, 27, 3).repeat(9, axis=0).repeat(9, axis=1)


@pytest.mark.parametrize("compare_all_up_to", [4096, 16])
def test_fingerprints_and_scores_are_pinned(compare_all_up_to, monkeypatch):
    """A change here can move images between folds, and so needs a new major dataset version."""
    monkeypatch.setattr(neighbours, "COMPARE_ALL_UP_TO", compare_all_up_to)
    arrays = [blocks(name) for name in range(30)]
    changed = arrays[2].copy()
    changed[:45, :54] = blocks("new")[:45, :54]
    arrays += [arrays[0], arrays[1][3:, -6::-1] // 5 * 4, changed]
    prints = b"".join(fingerprint(pixels, same_field=True) for pixels in arrays)
    assert hashlib.sha256(prints).hexdigest()[:16] == "4066581b3ff20bb7"
    assert search(arrays, True) == [
        Match(first=0, second=30, kind="identical", score=1.0),
        Match(first=1, second=31, kind="near-duplicate", score=0.886),
        Match(first=2, second=32, kind="same-field", score=0.992),
    ]


def test_blur_in_floats_is_exactly_blur_in_integers():
    maps = noise("blur", 32, 40).astype(np.int64) * 255
    expected = maps
    for _ in range(2):
        rows = np.pad(expected, ((2, 2), (0, 0)), mode="symmetric")
        sums = rows[:-4] + 4 * rows[1:-3] + 6 * rows[2:-2] + 4 * rows[3:-1] + rows[4:]
        expected = np.array([[round(int(value) / 16) for value in row] for row in sums.T])
    assert (blur(maps.astype(np.float32), 2) == expected).all()


def test_shrinking_gives_the_mean_grey_and_does_not_overflow():
    pixels = noise("shrink", 40, 48, 3)
    sums = (pixels @ np.array([1, 2, 1])).reshape(5, 8, 6, 8).sum(axis=(1, 3))
    assert (shrink(pixels, 5, 6) == sums // 4).all()
    assert (shrink(np.full((3000, 900, 3), 255, np.uint8), 2, 2) == 255 * 64).all()


@both_searches
def test_only_the_same_pixels_are_identical(same_field):
    pixels = blocks(0)
    touched = pixels.copy()
    touched[100, 100, 2] ^= 1
    found = search([pixels, touched, np.asfortranarray(pixels)], same_field)
    assert [(m.first, m.second, m.kind) for m in found] == [
        (0, 1, "near-duplicate"),
        (0, 2, "identical"),
    ]


@both_searches
def test_thousands_of_identical_images_give_one_match_each(same_field):
    blank = fingerprint(np.zeros((80, 90, 1), np.uint8), same_field=same_field)
    found = find_matches([blank] * 5000, same_field=same_field)
    assert found == [Match(0, number, "identical", 1.0) for number in range(1, 5000)]


@both_searches
def test_images_with_nothing_to_recognise_stay_apart(same_field):
    flat = [np.full((80, 90, 3), level, np.uint8) for level in (0, 1, 128, 255)]
    flat.append(np.zeros((90, 80, 3), np.uint8))
    ramp = np.broadcast_to(np.arange(200, dtype=np.uint8)[:, None, None], (200, 150, 1))
    grain = [ramp + noise(name, 200, 150, 1) // (6 + name) for name in range(0, 120, 3)]
    assert search(flat + grain, same_field) == []


@both_searches
def test_tiny_and_thin_images_match_only_when_identical(same_field):
    shapes = [(1, 1, 1), (1, 1, 3), (1, 700, 3), (700, 1, 1), (2, 3, 3), (15, 15, 1), (16, 16, 3)]
    arrays = [noise(name, *shape) for name in range(5) for shape in shapes]
    assert search([*arrays, arrays[0]], same_field) == [Match(0, len(arrays), "identical", 1.0)]


@both_searches
def test_no_image_or_one_has_no_match(same_field):
    assert search([], same_field) == search([blocks(0)], same_field) == []


def test_matches_do_not_depend_on_the_order_of_the_images():
    rng = np.random.default_rng(0)
    scenes = [images.scene(rng) for _ in range(6)]
    prints = fingerprints(images.combine(scene, rng) for scene in scenes * 3)
    forwards, backwards = (find_matches(each, same_field=False) for each in (prints, prints[::-1]))
    assert len(forwards) >= 12
    assert forwards == sorted(
        Match(17 - m.second, 17 - m.first, m.kind, m.score) for m in backwards
    )


@pytest.mark.parametrize("slug", ["cassava", "sartorius", "hubmap"])
def test_synthetic_images_are_all_distinct(slug, dummy_data):
    files = [f for f in dummy_data.glob(f"{slug}*/*/*") if f.suffix in (".jpg", ".png", ".tiff")]
    assert len(files) > 20
    assert matches_among(map(Image.open, files), same_field=slug == "sartorius") == []


def test_groups_are_named_by_their_smallest_member():
    assert join_groups(7, [(5, 6), (4, 3), (6, 3), (1, 5), (2, 2)]) == [0, 1, 2, 1, 1, 1, 1]
    assert set(join_groups(50_000, ((n, n + 1) for n in reversed(range(49_999))))) == {0}
