"""Finds the backgrounds that a crowd shares, and describes what each picture adds to them."""

from __future__ import annotations

import functools
import hashlib
from typing import NamedTuple

import numpy as np

from sartorius_cassava_datasets.folds.duplicates.arithmetic import UNIT, blur, to_unit
from sartorius_cassava_datasets.folds.duplicates.close_ups import SIDE
from sartorius_cassava_datasets.folds.duplicates.differences import TOLERATED, Maps, differences
from sartorius_cassava_datasets.folds.duplicates.registration import (
    AS_GOOD,
    VIEWS,
    Images,
    in_batches,
)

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
    """Of each view in each orientation; but 0 for the less like of an image's two views."""
    views = np.arange(len(images.descriptors))
    likeness = images.likeness(np.full(len(views), typical), views)
    better = likeness.max(axis=1).reshape(-1, VIEWS).argmax(axis=1)
    likeness[views % VIEWS != better.repeat(VIEWS)] = 0
    return likeness


def _describe_scene(
    images: Images, typical: int, likeness: np.ndarray, covered: np.ndarray
) -> Scene:
    """The background is the median of some of the `covered` views."""
    best = likeness.max(axis=1)
    closest_first = covered[np.argsort(-best[covered], kind="stable")]
    sample = np.sort(closest_first[: len(covered) * 3 // 4])[:_SAMPLE]
    cut = bool(typical % VIEWS or (sample % VIEWS).any())
    laid = images.in_frame(typical, sample, likeness[sample].argmax(axis=1), cut=cut)
    background = Maps(*(np.sort(part, axis=0)[None, len(sample) // 2] for part in laid))

    def describe(views: np.ndarray, ways: np.ndarray) -> np.ndarray:
        laid = images.in_frame(typical, views, ways, cut=cut)
        found = differences(laid, background.take(np.zeros_like(views)))
        differing = (np.abs(found) > TOLERATED).sum(axis=(1, 2))
        salience = np.abs(found).max(axis=(1, 2))
        # What all bright pictures lose to clipping is no object.
        found[(laid.clipped != background.clipped) & (np.abs(found) < TOLERATED)] = 0
        found = found.clip(-8 * TOLERATED, 8 * TOLERATED)
        # Squaring lets an object outweigh the noise.
        objects = _project(np.rint(found * np.abs(found) / 64))
        return np.column_stack([differing, salience, objects, _project(found)])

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
    """False if hardly any image shows a thing of its own: they are copies of one picture."""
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
