"""Splits a crowd: so many look-alikes, chained into one group, that the folds cannot be even.

A fixed camera's pictures share everything but a few small things, so their thumbnails match. The
backgrounds that a crowd shares are its scenes, and what a picture adds to its scene describes it.
Within a crowd, images stay joined only if their close-ups differ nowhere.
"""

from __future__ import annotations

import collections
import functools
import hashlib
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from sartorius_cassava_datasets.folds.duplicates.arithmetic import UNIT, blur, correlation, to_unit
from sartorius_cassava_datasets.folds.duplicates.close_ups import (
    AS_GOOD,
    SIDE,
    TOLERATED,
    VIEWS,
    Images,
    Maps,
    compare,
    differences,
    in_batches,
)
from sartorius_cassava_datasets.folds.duplicates.neighbours import Reach, candidate_pairs
from sartorius_cassava_datasets.graphs import join_groups

Pair = tuple[int, int]

_CROWD_SHARE = 10  # Groups up to a tenth of the images, such as short videos, fill five folds.
_REACH = Reach(ways=1, cost=1, divisions=8, runner_up=UNIT**2 * 6 // 10)
_CLEARLY_OTHER = TOLERATED * 3 // 2
_SALIENT = 2 * TOLERATED  # A picture that differs less from the background may be empty.
_MOST_UNSURE = 6  # Of such pictures in one group.

MOST_COPIES = 8
"""A picture has this many mirrors and turns. More look-alikes may be a camera's."""

_MOST_SCENES = 24  # Nine crowds, each with its centre squares, and some odd views.
_SAME_SCENE, _WELL_COVERED = UNIT**2 * 5 // 10, UNIT**2 * 7 // 10
_SAMPLE = 63


class Scene(NamedTuple):
    """What each picture of one scene shows in front of their common background."""

    images: np.ndarray
    objects: np.ndarray
    """Descriptors of what stands out."""
    grain: np.ndarray
    """Descriptors of the noise, which is all that an empty frame has of its own."""
    salience: np.ndarray
    """The greatest difference from the background."""


class _Comparison(NamedTuple):
    difference: int
    error: int
    score: int
    """The correlation of the two images' detail, in thousandths."""


def crowd_members(count: int, matches: Iterable[Pair]) -> np.ndarray:
    """For each of `count` images, whether its group is a crowd."""
    groups = np.array(join_groups(count, matches))
    return np.bincount(groups)[groups] > max(MOST_COPIES, count // _CROWD_SHARE)


def split_crowds(images: Images, matches: dict[Pair, int]) -> dict[Pair, int]:
    """`matches` with only the true copies among each crowd and the other pictures of its scene."""
    count = len(images.sizes)
    scenes = find_scenes(images, crowd_members(count, matches))
    groups = np.array(join_groups(count, matches))
    salience = np.full(count, -1)
    for scene in scenes:
        np.maximum.at(salience, scene.images, scene.salience)
    doubted = np.isin(groups, groups[salience >= 0])

    joiner = _Joiner(images, doubted, unsure=(salience >= 0) & (salience <= _SALIENT))
    pairs = _best_of_each({pair: score for pair, score in matches.items() if doubted[pair[0]]})
    searching = doubted
    while searching.any():
        for scene in scenes:
            pairs += _candidates(scene, searching, joiner.groups)
        # An image with many copies may have met only its closest, so grown groups search again.
        searching, pairs = joiner.join(pairs), []
    return {pair: score for pair, score in matches.items() if not doubted[pair[0]]} | joiner.copies


def _best_of_each(matches: dict[Pair, int]) -> list[Pair]:
    """The best two pairs of each image. In a crowd, the rest are not worth a closer look."""
    pairs, met = [], collections.Counter[int]()
    for pair in sorted(matches, key=lambda pair: -matches[pair]):
        if min(met[image] for image in pair) < 2:
            pairs.append(pair)
            met.update(pair)
    return pairs


def _candidates(scene: Scene, searching: np.ndarray, groups: np.ndarray) -> list[Pair]:
    """The pairs of a scene's `searching` images whose objects or grain look most alike."""
    pairs = []
    for descriptors, wanted in ((scene.objects, True), (scene.grain, scene.salience <= _SALIENT)):
        rows = np.flatnonzero(wanted & searching[scene.images] & descriptors.any(axis=1))
        images = scene.images[rows]
        if len(np.unique(groups[images])) > 1:
            rows = rows[candidate_pairs(descriptors[rows], groups[images], _REACH)[:, :2]]
            likeness = (descriptors[rows[:, 0]] * descriptors[rows[:, 1]]).sum(axis=1).tolist()
            image_pairs = [(first, second) for first, second in scene.images[rows].tolist()]
            pairs += _best_of_each(dict(sorted(zip(image_pairs, likeness, strict=True))))
    return pairs


class _Joiner:
    """Joins copies, the closest first, but never two groups whose originals clearly differ.

    A rough copy can fit several pictures, and a slow object makes each frame fit the next. Either
    would chain the crowd together again.
    """

    def __init__(self, images: Images, doubted: np.ndarray, unsure: np.ndarray) -> None:
        self._images, self._unsure = images, unsure
        self._compared: dict[Pair, _Comparison] = {}
        self._members = {image: [image] for image in np.flatnonzero(doubted).tolist()}
        sizes = [(height, width) for height, width in images.sizes.tolist()]
        frequency = collections.Counter(sizes[image] for image in self._members)
        # The size that most pictures have is the camera's own, and others are those of copies.
        self._originality = [(frequency[size], size[0] * size[1]) for size in sizes]
        self.groups = np.arange(len(sizes))
        """For each image, the likeliest original in its group."""

    @property
    def copies(self) -> dict[Pair, int]:
        """The joined pairs, with their scores."""
        return {
            pair: comparison.score
            for pair, comparison in self._compared.items()
            if self._fits(pair) and self.groups[pair[0]] == self.groups[pair[1]]
        }

    def join(self, pairs: list[Pair]) -> np.ndarray:
        """Joins those that are copies. Returns for each image whether its group grew."""
        self._compare(pairs)
        grown = []
        for pair in sorted(filter(self._fits, pairs), key=lambda p: (self._compared[p].error, p)):
            one, other = self.groups[list(pair)].tolist()
            if one != other and self._may_join(pair):
                if self._originality[one] < self._originality[other]:
                    one, other = other, one
                self.groups[self._members[other]] = one
                self._members[one] += self._members.pop(other)
                grown.append(one)
        return np.isin(self.groups, grown)

    def _fits(self, pair: Pair) -> bool:
        """Whether a compared pair differs little enough to be copies.

        An image of another size is no frame of the camera, so it gets the benefit of doubt.
        """
        same_size = self._originality[pair[0]] == self._originality[pair[1]]
        return self._compared[pair].difference <= (TOLERATED if same_size else _CLEARLY_OTHER)

    def _may_join(self, pair: Pair) -> bool:
        """Whether joining a pair's groups would keep unlike pictures apart."""
        copy, source = sorted(pair, key=self._originality.__getitem__)
        is_edited = self._originality[copy] < self._originality[source]
        if is_edited and len(self._members[self.groups[copy]]) == 1:
            return True
        one, other = sorted(self.groups[list(pair)].tolist())
        if self._unsure[one] or self._unsure[other]:
            # Frames that show little or nothing all fit one another, and must not gather.
            size = max(self._originality[one], self._originality[other])
            members = self._members[one] + self._members[other]
            if sum(self._originality[image] == size for image in members) > _MOST_UNSURE:
                return False
        self._compare([(one, other)])
        return self._compared[one, other].difference <= _CLEARLY_OTHER

    def _compare(self, pairs: list[Pair]) -> None:
        new = sorted({pair for pair in pairs if pair not in self._compared})
        if not new:
            return
        overlays = self._images.overlays(np.array(new))
        results = map(_Comparison._make, in_batches(self._measure, overlays[:, 1:]).tolist())
        for row, result in zip(overlays[:, 0].tolist(), results, strict=True):
            self._compared[new[row]] = min(result, self._compared.get(new[row], result))

    def _measure(self, firsts: np.ndarray, seconds: np.ndarray, ways: np.ndarray) -> np.ndarray:
        first, second = self._images.overlay(firsts, seconds, ways)
        a, b = ((m.grey - blur(m.grey, 4)) * second.shown.astype(float) for m in (first, second))
        score = correlation(*(product.sum(axis=(1, 2)) for product in (a * b, a * a, b * b)))
        return np.column_stack([compare(first, second), score])


def find_scenes(images: Images, crowded: np.ndarray) -> list[Scene]:
    """The scenes of the `crowded` images that are a camera's. Their centre squares are one too."""
    left = np.flatnonzero(images.descriptors.any(axis=1) & crowded.repeat(VIEWS))
    scenes, in_camera = [], np.zeros_like(crowded)
    # Each scene costs a pass over the crowd, which a few odd views are not worth.
    fewest = max(MOST_COPIES, crowded.sum() // _MOST_SCENES)
    for _ in range(_MOST_SCENES):
        wholes, squares = left[left % VIEWS == 0], left[left % VIEWS > 0]
        pool = wholes if len(wholes) > fewest else squares
        if len(pool) <= fewest:
            break
        typical = _most_typical(images, pool[:_SAMPLE])
        likeness = _likeness_to(images, typical)
        covered = np.union1d(left[likeness[left].max(axis=1) >= _WELL_COVERED], [typical])
        left = np.setdiff1d(left, covered)
        if len(covered) > fewest:
            scene = _describe_scene(images, typical, likeness, covered)
            if in_camera[typical // VIEWS] or _is_camera(scene, images.sizes.prod(axis=1)):
                scenes.append(scene)
                in_camera[scene.images] = True
    return scenes


def _most_typical(images: Images, views: np.ndarray) -> int:
    descriptors = images.descriptors[views]
    return int(views[(descriptors @ descriptors.T).sum(axis=1, dtype=np.float64).argmax()])


def _likeness_to(images: Images, typical: int) -> np.ndarray:
    """The likeness of each view in each way; but 0 for the less like of an image's views."""
    views = np.arange(len(images.descriptors))
    likeness = images.likeness(np.full(len(views), typical), views)
    better = likeness.max(axis=1).reshape(-1, VIEWS).argmax(axis=1)
    likeness[views % VIEWS != better.repeat(VIEWS)] = 0
    return likeness


def _describe_scene(
    images: Images, typical: int, likeness: np.ndarray, covered: np.ndarray
) -> Scene:
    """Compares a scene's views with its background, the median of some `covered` ones."""
    best = likeness.max(axis=1)
    closest_first = covered[np.argsort(-best[covered], kind="stable")]
    sample = np.sort(closest_first[: len(covered) * 3 // 4])[:_SAMPLE]
    cut = bool(typical % VIEWS or (sample % VIEWS).any())
    laid = images.in_frame(typical, sample, likeness[sample].argmax(axis=1), cut=cut)
    background = Maps(*(np.sort(part, axis=0)[None, len(sample) // 2] for part in laid))

    def describe(views: np.ndarray, ways: np.ndarray) -> np.ndarray:
        laid = images.in_frame(typical, views, ways, cut=cut)
        difference = differences(laid, background.take(np.zeros_like(views)))
        differing = (np.abs(difference) > TOLERATED).sum(axis=(1, 2))
        salience = np.abs(difference).max(axis=(1, 2))
        # What all bright pictures lose to clipping is no object.
        difference[(laid.clipped != background.clipped) & (np.abs(difference) < TOLERATED)] = 0
        difference = difference.clip(-8 * TOLERATED, 8 * TOLERATED)
        # Squaring lets an object outweigh the noise.
        objects = _project(np.rint(difference * np.abs(difference) / 64))
        return np.column_stack([differing, salience, objects, _project(difference)])

    views = np.argwhere((likeness >= _SAME_SCENE) & (likeness > best[:, None] - AS_GOOD))
    described = in_batches(describe, views)
    # A full board differs from the median in many places, but is of the crowd and of its size.
    of_its_size = (images.sizes[views[:, 0] // VIEWS] == images.sizes[typical // VIEWS]).all(axis=1)
    same_background = (described[:, 0] < SIDE**2 // 8) | of_its_size & np.isin(views[:, 0], covered)
    views, described = views[same_background], described[same_background]
    objects, grain = np.split(described[:, 2:].astype(np.float32), 2, axis=1)
    return Scene(views[:, 0] // VIEWS, objects, grain, described[:, 1].astype(int))


def _project(maps: np.ndarray) -> np.ndarray:
    # The blur lets a copy be a little out of place.
    cells = blur(maps, 2)[:, ::2, ::2].reshape(len(maps), -1)
    return to_unit(cells.astype(np.float64) @ _projection())


def _is_camera(scene: Scene, areas: np.ndarray) -> bool:
    """Whether a scene is a fixed camera's.

    False if hardly any image shows a thing of its own: they are copies of one picture.
    """
    bare = np.unique(scene.images[scene.salience <= TOLERATED])
    others = np.setdiff1d(scene.images, bare)
    if not len(others):
        return False
    # A much shrunken copy can differ anywhere.
    large = 3 * areas[others] >= 2 * np.median(areas[scene.images])
    return bool(large.sum() > max(MOST_COPIES, len(bare) // 20))


@functools.cache
def _projection() -> np.ndarray:
    """Fixed random signs. They keep the angles between maps, wherever in them the objects are."""
    cells = (SIDE // 2) ** 2
    bits = np.unpackbits(np.frombuffer(hashlib.shake_128(b"crowds").digest(cells * 8), np.uint8))
    return bits.reshape(cells, 64) * 2.0 - 1
