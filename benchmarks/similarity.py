"""Measures the search for related images: recall, false joins, margins, time and memory.

    SCD_REAL_DATA=DIR python -m benchmarks.similarity [--quick] [PART...]

Without SCD_REAL_DATA, drawn images stand in for the photographs and the microscope images.
"""

from __future__ import annotations

import argparse
import csv
import itertools
import os
import time
import tracemalloc
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from PIL import Image

from benchmarks import similarity_images as images
from benchmarks.tables import Figure, Report
from sartorius_cassava_datasets.folds.duplicates import (
    find_matches,
    fingerprint,
    near_duplicates,
    same_field,
)
from sartorius_cassava_datasets.folds.duplicates.neighbours import candidate_pairs
from sartorius_cassava_datasets.folds.duplicates.search import FIELD, thumbnails_of
from sartorius_cassava_datasets.folds.duplicates.thumbnails import describe, unpack
from sartorius_cassava_datasets.graphs import join_groups

REAL = Path(os.environ["SCD_REAL_DATA"]) if os.environ.get("SCD_REAL_DATA") else None


def photos(rng: images.Rng) -> list[Image.Image]:
    if REAL is None:
        return [images.scene(rng, (800, 600)) for _ in range(13)]
    files = sorted(REAL.glob("cassava-leaf-disease-classification/train_images/*.jpg"))
    return [Image.open(file).convert("RGB") for file in files[:13]]


def fields() -> tuple[dict[str, Image.Image], list[list[str]]]:
    """Microscope images by name, and the pairs known to show one field."""
    if REAL is None:
        drawn = {f"{n}-{visit}": images.field(n, visit) for n in range(30) for visit in (0, 1)}
        return drawn, [[f"{n}-0", f"{n}-1"] for n in range(30)]
    files = sorted([*REAL.glob("sartorius-*/*/*.png"), *REAL.glob("same-field/*.png")])
    pairs = list(csv.reader((REAL / "same-field/pairs.csv").read_text().splitlines()))[1:]
    return {file.stem: Image.open(file).convert("L") for file in files}, pairs


def fingerprints(pictures: Iterable[Image.Image], microscope: bool = False) -> list[bytes]:
    return [fingerprint(images.pixels_of(each), same_field=microscope) for each in pictures]


def groups_of(prints: list[bytes], microscope: bool = False) -> np.ndarray:
    matches = find_matches(prints, same_field=microscope)
    return np.array(join_groups(len(prints), [(m.first, m.second) for m in matches]))


def maps_of(prints: list[bytes]) -> np.ndarray:
    maps = np.frombuffer(b"".join(each[FIELD] for each in prints), np.int8)
    return maps.reshape(-1, same_field.HEIGHT, same_field.WIDTH)


def recall(rng: images.Rng, quick: bool) -> None:
    """Copies joined to their original, with all originals and one kind of copy in each search."""
    leaves, count = photos(rng), 20 if quick else 350
    collections = {
        "photographs": (leaves, False, 1 if quick else 5),
        "patchworks": (
            [images.patchwork(leaves, rng, 2 + n % 3, (400, 300)) for n in range(count)],
            False,
            1,
        ),
        "microscope": (list(fields()[0].values())[:count], True, 1),
        "tissue": ([images.tissue(rng) for _ in range(count)], False, 1),
    }
    for name, (originals, microscope, rounds) in collections.items():
        prints = fingerprints(originals, microscope)
        for title, edit in images.EDITS.items():
            found = 0
            for _ in range(rounds):
                copies = fingerprints((edit(each, rng) for each in originals), microscope)
                before, after = groups_of(prints + copies, microscope).reshape(2, -1)
                found += int((before == after).sum())
            print(f"{name:12} {title:20} {found} of {rounds * len(originals)} found")


def false_joins(rng: images.Rng, quick: bool) -> None:
    """Distinct images only. Mosaics are of whole photographs, so many differ in just one tile."""
    leaves, count = photos(rng), 200 if quick else 4000

    def mosaics(across: int) -> Iterable[Image.Image]:
        tiles = [leaf.resize((240 // across, 180 // across)) for leaf in leaves]
        layouts = np.unique(rng.integers(len(tiles), size=(count, across**2)), axis=0)
        return (images.mosaic([tiles[n] for n in layout], across) for layout in layouts)

    collections = {
        "photographs": leaves,
        "patchworks": (images.patchwork(leaves, rng, 2 + n % 3, (400, 300)) for n in range(count)),
        **{f"{n} x {n} mosaics": mosaics(n) for n in (2, 3, 4)},
        "tissue": (images.tissue(rng, 192) for _ in range(count // 4)),
    }
    for name, pictures in collections.items():
        prints = fingerprints(pictures)
        thumbnails = thumbnails_of(prints, near_duplicates.NARROW)
        pairs = candidate_pairs(
            describe(unpack(map(thumbnails, range(len(prints))))),
            np.arange(len(prints)),
            near_duplicates.NARROW.reach,
        )
        highest = near_duplicates.score_pairs(thumbnails, pairs, near_duplicates.NARROW).max(
            initial=0
        )
        print(
            f"{name:14} {len(prints)} images, {len(find_matches(prints, same_field=False))} joins; "
            f"{len(pairs)} candidates, the best scoring {highest / 1000}"
        )


def same_fields(rng: images.Rng, quick: bool) -> None:
    pictures, known = fields()
    names, prints = list(pictures), fingerprints(pictures.values(), True)
    groups = groups_of(prints, True)
    listed = {tuple(sorted(map(names.index, pair))) for pair in known}
    print(f"{sum(groups[a] == groups[b] for a, b in listed)} of {len(listed)} listed pairs joined")
    print(f"the largest group among {len(names)} images has {max(Counter(groups).values())}")

    maps = maps_of(prints)
    every_pair = same_field.candidate_pairs(maps, count=len(maps), least=0)
    scores = {
        (a, b): same_field.agreement(maps[a], maps[b], shift) / 1000
        for (a, b), shift in every_pair.items()
    }
    apart = [score for (a, b), score in scores.items() if groups[a] != groups[b]]
    print(f"listed pairs score {min(map(scores.get, listed))} or more")
    print(f"{len(apart)} pairs in different groups score {max(apart)} or less")
    for (a, b), score in scores.items():
        if groups[a] == groups[b] and (a, b) not in listed:
            print(f"not listed: {names[a]} and {names[b]} score {score}")


def scale(rng: images.Rng, quick: bool) -> None:
    """Processor time and memory, and recall where the search no longer compares all pairs."""
    leaves = photos(rng)
    microscope_images = list(fields()[0].values())
    for pictures, microscope in ((leaves * 8, False), (microscope_images, True)):
        arrays = [images.pixels_of(each) for each in pictures]
        start = time.process_time()
        size = [len(fingerprint(each, same_field=microscope)) for each in arrays][-1]
        seconds = (time.process_time() - start) / len(arrays)
        print(f"a fingerprint of {arrays[0].shape}: {seconds * 1000:.2f} ms, {size} bytes")

    small = [leaf.reduce(2) for leaf in leaves]
    for count in (5000,) if quick else (21_397, 213_970):
        planted = 100 if quick else 1000
        originals = [images.patchwork(small, rng, 3, (240, 180)) for _ in range(2 * planted)]
        edits = [images.combine] * planted + [images.crop_corner] * planted
        prints = fingerprints(originals)
        prints += fingerprints(edit(each, rng) for edit, each in zip(edits, originals, strict=True))
        rest = range(count - len(prints))
        prints += fingerprints(images.patchwork(small, rng, 3, (96, 72)) for _ in rest)
        start = time.process_time()
        groups = groups_of(prints)
        seconds = time.process_time() - start
        tracemalloc.start()
        groups_of(prints)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        before, after = groups[: 4 * planted].reshape(2, 2, planted)
        found = (before == after).sum(axis=1)
        print(
            f"{count} images: {seconds:.1f} s, {peak / 1e6:.0f} MB beside "
            f"{sum(map(len, prints)) / 1e6:.0f} MB of fingerprints; of {planted} copies each, "
            f"{found[0]} combined and {found[1]} corner crops found; "
            f"{count - len(set(groups)) - found.sum()} false joins"
        )


def field_scale(rng: images.Rng, quick: bool) -> None:
    """Sartorius's whole search at ten times its images, and what the shortlist misses there."""
    few = 20 if quick else 606
    prints = fingerprints((images.field(n // 2, n % 2) for n in range(10 * few)), True)
    groups_of(prints[:few], True)  # The first search finishes imports and fills caches.
    seconds: dict[int, list[float]] = {few: [], 10 * few: []}
    for count in [*seconds] * 3:
        start = time.process_time()
        groups = len(set(groups_of(prints[:count], True)))
        seconds[count].append(time.process_time() - start)
        print(f"{count} drawn fields in pairs: {seconds[count][-1]:.2f} s, {groups} groups")
    ratios = np.divide(seconds[10 * few], seconds[few])
    figure = Figure("Processor time at ten times the images", list(ratios), "x", 12, "at most")
    print(Report("", None, [figure]).markdown(quick))

    known = maps_of(fingerprints(fields()[0].values(), True))
    maps = np.concatenate([maps_of(prints), known, faded(known, rng), faded(known, rng)])
    every, shortlisted = (
        {
            (a, b): same_field.agreement(maps[a], maps[b], shift)
            for (a, b), shift in search(maps).items()
        }
        for search in (same_field.candidate_pairs, same_field.shortlisted_pairs)
    )
    print(f"With faded visits, among {len(maps)} fields, the shortlist finds")
    for least, most in itertools.pairwise((same_field.LEAST_AGREEMENT, 300, 400, 1001)):
        pairs = {pair for pair, score in every.items() if least <= score < most}
        found = len(pairs & shortlisted.keys())
        print(f"  {found} of the {len(pairs)} pairs that score {least / 1000} to {most / 1000:.1f}")


def faded(maps: np.ndarray, rng: images.Rng) -> np.ndarray:
    """Later visits that have drifted, and in which much of each field is replaced."""
    drifts = rng.integers(9, size=(len(maps), 2))
    windows = sliding_window_view(np.pad(maps, ((0, 0), (4, 4), (4, 4))), maps.shape[1:], (1, 2))
    kept = rng.uniform(0.3, 0.7, (len(maps), 1, 1))
    new = rng.permutation(maps)[:, ::-1]
    visits = kept * windows[np.arange(len(maps)), *drifts.T] + np.sqrt(1 - kept**2) * new
    return np.rint(visits).clip(-60, 60).astype(np.int8)


PARTS = {part.__name__: part for part in (recall, false_joins, same_fields, scale, field_scale)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=f"any of {', '.join(PARTS)}")
    parser.add_argument("--quick", action="store_true", help="few images, for a first look")
    options = parser.parse_args()
    if unknown := set(options.parts) - set(PARTS):
        parser.error(f"no such part: {', '.join(sorted(unknown))}")
    print("Real images" if REAL else "Drawn images, as SCD_REAL_DATA is not set")
    for name in options.parts or PARTS:
        print(f"\n{name}")
        PARTS[name](np.random.default_rng(2), options.quick)


if __name__ == "__main__":
    main()
