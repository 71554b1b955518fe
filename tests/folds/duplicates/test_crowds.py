import collections
import dataclasses
import hashlib

import numpy as np
import pytest
from PIL import Image, ImageDraw

from benchmarks import similarity_images as images
from benchmarks.similarity_camera import expose
from sartorius_cassava_datasets.builder.definition import declared_parts
from sartorius_cassava_datasets.datasets.cassava import CassavaLeafDisease
from sartorius_cassava_datasets.datasets.hubmap import HubmapOrgans
from sartorius_cassava_datasets.datasets.livecell import Livecell
from sartorius_cassava_datasets.datasets.sartorius import SartoriusCells
from sartorius_cassava_datasets.folds.duplicates import find_matches, fingerprint
from sartorius_cassava_datasets.folds.duplicates.close_ups import CLOSE_UP, make_close_up
from sartorius_cassava_datasets.folds.duplicates.search import Search
from sartorius_cassava_datasets.folds.duplicates.thumbnails import LEVEL, grey_levels
from sartorius_cassava_datasets.graphs import join_groups
from sartorius_cassava_datasets.tasks.schema import Schema
from sartorius_cassava_datasets.tasks.task import Traits
from tests.folds.duplicates.test_matches import blocks

DEFAULT, UNSPLIT = Search(), Search(split_look_alikes=False)
BACKGROUND = images.scene(np.random.default_rng(0), (256, 192))


def frame(number, place=None):
    """The background in its own light and noise, with a small thing within the centre square."""
    left, top = place or (50 + number % 6 * 29, 20 + number // 6 * 29)
    scene = BACKGROUND.copy()
    ImageDraw.Draw(scene).rectangle((left, top, left + 4, top + 4), fill=(10, 10, 10))
    return expose(scene, np.random.default_rng(number))


def matches(pictures, search=DEFAULT):
    prints = [fingerprint(images.pixels_of(each), **vars(search)) for each in pictures]
    return find_matches(prints, **vars(search))


def groups(pictures, search=DEFAULT):
    return join_groups(len(pictures), ((m.first, m.second) for m in matches(pictures, search)))


def largest(pictures, search=DEFAULT):
    return max(collections.Counter(groups(pictures, search)).values())


@pytest.fixture(scope="module")
def frames():
    return [frame(number) for number in range(24)]


def test_frames_stay_apart_and_each_kind_of_copy_joins_its_own(frames):
    rng = np.random.default_rng(0)
    copies = [edit(frames[n], rng) for n, edit in enumerate(images.WIDE_EDITS.values())]
    assert largest(frames, UNSPLIT) > 12, "these frames are no challenge"
    assert groups(frames + copies) == [*range(24), *range(8)]
    assert groups(copies + frames)[:16] == [*range(8)] * 2


def test_many_copies_of_one_frame_share_its_group(frames):
    rng = np.random.default_rng(0)
    copies = [edit(frames[9], rng) for edit in [*images.WIDE_EDITS.values()] * 2]
    assert groups(frames + copies) == [*range(24), *[9] * 16]


def test_a_crowd_of_copies_of_one_picture_keeps_its_matches():
    rng = np.random.default_rng(0)
    copies = [edit(BACKGROUND, rng) for edit in [*images.WIDE_EDITS.values()] * 3]
    assert matches(copies) == matches(copies, UNSPLIT)
    assert largest(copies) == 24


def test_a_burst_among_many_other_pictures_stays_one_group(frames):
    pictures = frames[:10] + [blocks(name) for name in range(90)]
    assert matches(pictures) == matches(pictures, UNSPLIT)
    assert largest(pictures) > 8


def test_a_slow_object_does_not_chain_the_frames():
    assert largest([frame(number, (40 + number, 90)) for number in range(24)]) <= 6


def test_empty_frames_do_not_gather(frames):
    empty = [expose(BACKGROUND, np.random.default_rng([1, number])) for number in range(20)]
    assert largest(frames[:14] + empty) <= 6


def test_the_matches_of_a_crowd_are_pinned():
    """A change here can move a fixed camera's images between folds."""
    pictures = [blocks(0).copy() for _ in range(12)]
    for number, pixels in enumerate(pictures):
        spot = pixels[30 + 7 * number :, 40 + 9 * number :][:5, :5]
        spot[:] = 255 - spot
    pictures += [pictures[3][3:, -6::-1] // 5 * 4, np.rot90(pictures[5][:, 27:-27])]
    close_ups = b"".join(make_close_up(np.ascontiguousarray(each)) for each in pictures)
    found = [(m.first, m.second, m.score) for m in matches(pictures)]
    assert (hashlib.sha256(close_ups).hexdigest()[:16], found) == (
        "86a1d32fcff03aad",
        [(3, 12, 0.994), (5, 13, 0.998)],
    )


@pytest.mark.parametrize("size", [(1, 1), (40, 700), (1031, 517)])
def test_a_close_up_is_the_picture_at_64_by_64(size):
    picture = images.scene(np.random.default_rng(0), size).convert("L")
    record = np.frombuffer(make_close_up(images.pixels_of(picture)), CLOSE_UP)
    wanted = np.asarray(picture.resize((64, 64), Image.Resampling.BILINEAR))
    assert np.abs(grey_levels(record)[0] / LEVEL - wanted).mean() < 2


def test_without_near_duplicates_only_the_same_pixels_join(frames):
    pictures = [*frames[:3], images.reencode(frames[0], None), frames[1].copy()]
    assert groups(pictures, Search(near_duplicates=False)) == [0, 1, 2, 3, 1]


@pytest.mark.parametrize("builder", [CassavaLeafDisease, HubmapOrgans, Livecell, SartoriusCells])
def test_built_in_datasets_split_no_crowd(builder, frames):
    unsplit = dataclasses.replace(builder.SEARCH, split_look_alikes=False)
    assert matches(frames, builder.SEARCH) == matches(frames, unsplit)


def test_searches_of_the_first_release_keep_their_digests():
    def digest(search):
        return declared_parts(Schema.infer({}, None, Traits()), search)["SEARCH"]

    assert digest(DEFAULT) == digest(UNSPLIT) == hashlib.sha256(b"(True, False)").hexdigest()[:12]
    assert digest(Search(near_duplicates=False)) != digest(DEFAULT)
