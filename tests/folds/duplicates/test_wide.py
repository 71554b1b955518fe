import hashlib

import numpy as np
import pytest
from PIL import Image, ImageDraw

from benchmarks import similarity_images as images
from benchmarks.similarity_wide import COLLECTIONS, fingerprints, in_8_bits, joins, read, real_files
from sartorius_cassava_datasets.errors import UsageError
from sartorius_cassava_datasets.folds.duplicates import (
    Match,
    find_duplicates_between,
    find_matches,
    fingerprint,
    neighbours,
)
from tests.folds.duplicates.test_matches import blocks, noise


@pytest.fixture(params=[4096, 16], ids=["all pairs", "buckets"])
def either_search(request, monkeypatch):
    monkeypatch.setattr(neighbours, "COMPARE_ALL_UP_TO", request.param)


def wide(arrays, same_field=False):
    return [fingerprint(pixels, same_field=same_field, wide=True) for pixels in arrays]


def search(arrays):
    return find_matches(wide(arrays), same_field=False, wide=True)


def each_with_its_own(count):
    return [(number, number) for number in range(count)]


def test_fingerprints_and_scores_are_pinned(either_search):
    """A change here can move images between the folds of every created dataset."""
    arrays = [blocks(name) for name in range(30)]
    arrays += [np.rot90(arrays[0][:, 27:-27]), arrays[1][3:, -6::-1] // 5 * 4, arrays[2] // 16]
    arrays.append(arrays[3].astype(np.uint16) * 9 + 1000)
    prints = [fingerprint(a, same_field=False, wide=True, split_look_alikes=False) for a in arrays]
    assert hashlib.sha256(b"".join(prints)).hexdigest()[:16] == "bb1d7d532e50120e"
    assert [(m.first, m.second, m.score) for m in search(arrays)] == [
        (0, 30, 0.997),
        (1, 31, 0.915),
        (2, 32, 0.924),
        (3, 33, 1.0),
    ]


@pytest.mark.parametrize("edit", images.WIDE_EDITS.values(), ids=images.WIDE_EDITS)
def test_every_kind_of_copy_is_a_duplicate_of_its_original_only(edit, either_search):
    rng = np.random.default_rng(0)
    originals = [images.scene(rng, size) for size in [(200, 150), (150, 267), (160, 160)] * 8]
    copies = fingerprints(edit(each, rng) for each in originals)
    assert find_duplicates_between(fingerprints(originals), copies) == each_with_its_own(24)


def test_all_eight_orientations_are_found(either_search):
    originals = [blocks(name) for name in range(64)]
    copies = [np.rot90(pixels[:: 1 if n & 4 else -1], n % 4) for n, pixels in enumerate(originals)]
    assert find_duplicates_between(wide(originals), wide(copies)) == each_with_its_own(64)


def test_two_crops_of_one_picture_are_duplicates_by_their_centre_square():
    picture = images.pixels_of(images.scene(np.random.default_rng(0), (356, 200)))
    assert find_duplicates_between(wide([picture]), wide([picture[:, 45:-45]])) == [(0, 0)]


def test_faint_microscope_images_are_found_by_their_contrast():
    rng = np.random.default_rng(0)
    fields = [images.field(layout, 0) for layout in range(12)]
    copies = (
        images.turn(images.centre_square(each, rng), rng).resize((200, 200)) for each in fields
    )
    assert find_duplicates_between(fingerprints(fields), fingerprints(copies)) == each_with_its_own(
        12
    )


@pytest.mark.parametrize(("offset", "gain"), [(0, 1), (0, 3), (32768, 2), (0, 257)])
@pytest.mark.parametrize("is_wide", [False, True])
def test_16_bits_match_8_whatever_their_range_and_hot_pixels(offset, gain, is_wide):
    shallow = [blocks(name)[..., :1] for name in range(4)]
    deep = [pixels.astype(np.uint16) * gain + offset for pixels in shallow]
    for pixels in deep:
        pixels[70, 80], pixels[90, 20] = 65535, 0
    prints = [fingerprint(pixels, same_field=False, wide=is_wide) for pixels in shallow + deep]
    found = find_matches(prints, same_field=False, wide=is_wide)
    assert [(m.first, m.second) for m in found] == [(n, n + 4) for n in range(4)]


def test_16_bit_images_that_differ_in_one_low_bit_are_not_identical():
    pixels = blocks(0).astype(np.uint16) * 256
    touched = pixels.copy()
    touched[5, 5, 0] += 1
    assert [match.kind for match in search([pixels, touched, pixels])] == [
        "near-duplicate",
        "identical",
    ]


def test_blank_images_match_nothing_but_nearly_blank_ones_can_be_identical():
    black, red = np.zeros((80, 90, 1), np.uint8), np.full((8, 9, 3), (200, 0, 0), np.uint16)
    dotted = black.copy()
    dotted[3, 3] = 1
    assert search([black, black, red, red, dotted, dotted]) == [Match(4, 5, "identical", 1.0)]
    assert find_duplicates_between(wide([black, red]), wide([black, red])) == []


def test_plain_shapes_and_gradients_stay_apart():
    shapes = []
    for number in range(150):
        shapes.append(Image.new("L", (96, 96)))
        left, top = 20 + number % 10 * 3, 20 + number // 10 * 2
        box = left, top, left + 8 + number % 13, top + 8 + number % 7
        ImageDraw.Draw(shapes[-1]).ellipse(box, fill=255)
    ramp = np.broadcast_to(np.arange(200, dtype=np.uint8)[:, None, None], (200, 150, 1))
    grain = [ramp + noise(name, 200, 150, 1) // (6 + name) for name in range(0, 120, 3)]
    prints = fingerprints(shapes)
    narrow = [fingerprint(images.pixels_of(each), same_field=False) for each in shapes]
    assert len(find_matches(narrow, same_field=False)) > 20, "these shapes are no challenge"
    assert joins(prints + wide(grain)) == []


def test_tiny_and_thin_images_match_only_when_identical():
    shapes = [(1, 2, 1), (1, 700, 3), (700, 1, 1), (15, 15, 1), (16, 17, 3), (16, 3000, 1)]
    arrays = [noise(name, *shape) for name in range(5) for shape in shapes]
    assert search([*arrays, arrays[0]]) == [Match(0, len(arrays), "identical", 1.0)]


def test_matches_do_not_depend_on_the_order_of_the_images(either_search):
    rng = np.random.default_rng(0)
    scenes = [images.scene(rng) for _ in range(10)]
    prints = fingerprints(images.combine_widely(scene, rng) for scene in scenes * 3)
    assert len(joins(prints)) >= 20
    assert joins(prints) == sorted((29 - b, 29 - a) for a, b in joins(prints[::-1]))


def test_every_copy_on_one_side_is_a_duplicate_of_every_copy_on_the_other():
    one, other, third = map(blocks, range(3))
    a, b = wide([one, other, one, one[::-1]]), wide([third, one, np.rot90(one), third])
    assert find_duplicates_between(a, b) == [
        (first, second) for first in (0, 2, 3) for second in (1, 2)
    ]
    assert (
        find_duplicates_between(a, [])
        == find_duplicates_between([], b)
        == find_duplicates_between([], [])
        == []
    )


def test_duplicates_are_found_whether_or_not_a_side_was_made_for_same_fields():
    arrays = [blocks(0), blocks(1) // 16]
    for first, second in ((True, False), (False, True), (True, True)):
        assert find_duplicates_between(
            wide(arrays, first), wide(arrays, second)
        ) == each_with_its_own(2)


@pytest.mark.parametrize("same_field", [False, True])
@pytest.mark.parametrize("divisor", [1, 16])
def test_fingerprints_of_the_other_search_are_refused(same_field, divisor):
    pixels = blocks(0) // divisor
    with pytest.raises(UsageError, match="wide=True"):
        find_duplicates_between([fingerprint(pixels, same_field=same_field)], wide([pixels]))
    with pytest.raises(UsageError, match="wide=False"):
        find_matches(wide([pixels], same_field), same_field=same_field)


def test_real_images_are_distinct_and_their_turned_copies_are_found(real_data):
    rng = np.random.default_rng(0)
    files = [f for name in COLLECTIONS if name != "microscope" for f in real_files(real_data, name)]
    originals, copies = [], []
    for image in map(read, files):
        if np.ptp(np.asarray(image)):
            originals += fingerprints([image])
            copies += fingerprints([images.turn(images.centre_square(in_8_bits(image), rng), rng)])
    assert len(originals) > 250
    assert find_duplicates_between(originals, copies) == each_with_its_own(len(originals))
