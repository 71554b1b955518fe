import csv
import zlib
from collections import Counter

import numpy as np
import pytest
from PIL import Image

from benchmarks import similarity_images as images
from benchmarks.similarity import fields, fingerprints, maps_of
from sartorius_cassava_datasets.folds.duplicates import same_field
from sartorius_cassava_datasets.graphs import join_groups
from tests.folds.duplicates.searching import copies_found, matches_among


@pytest.mark.parametrize("drift", [(0, 0), (2, -6), (-16, 16), (17, 3)])
def test_a_field_is_recognised_after_it_changed_and_drifted(drift):
    visits = [images.field(0, 0), images.field(1, 0), images.field(0, 1, drift)]
    assert matches_among(visits, same_field=True) == [(0, 2, "same-field")]


def test_pairs_are_found_across_batches_and_form_no_chains(monkeypatch):
    monkeypatch.setattr(same_field, "_BATCH", 7)
    visits = [images.field(layout, visit) for visit in (0, 1) for layout in range(25)]
    assert matches_among(visits, same_field=True) == [(n, 25 + n, "same-field") for n in range(25)]


def test_a_shortlist_finds_the_pairs_and_shifts_of_comparing_all(monkeypatch):
    monkeypatch.setattr(same_field, "_SPECTRA_AT_ONCE", 7)
    monkeypatch.setattr(same_field, "_SHORTLIST", 2)
    drifts = np.random.default_rng(0).integers(-16, 17, (25, 2))
    visits = [images.field(layout, 0) for layout in range(25)]
    visits += [images.field(layout, 1, drift) for layout, drift in enumerate(drifts)]
    maps = maps_of(fingerprints(visits, True))
    maps = np.concatenate([maps, np.zeros_like(maps[:9])])
    assert max(len(firsts) for _, firsts in same_field.shortlists(maps)) <= 4
    found = same_field.shortlisted_pairs(maps)
    assert list(found) == [(n, 25 + n) for n in range(25)]
    assert found.items() <= same_field.candidate_pairs(maps).items()


def test_a_shortlist_finds_the_real_pairs(real_data, monkeypatch):
    monkeypatch.setattr(same_field, "_SHORTLIST", 4)
    maps = maps_of(fingerprints(fields()[0].values(), True))
    assert same_field.shortlisted_pairs(maps) == same_field.candidate_pairs(maps) != {}


@pytest.mark.parametrize("count, is_shortlisted", [(606 + 3, False), (2049, True)])
def test_all_pairs_of_the_download_are_compared(count, is_shortlisted, monkeypatch):
    calls = []
    monkeypatch.setattr(same_field, "shortlists", lambda maps: calls.append(maps) or ())
    same_field.find_same_fields([bytes(same_field.HEIGHT * same_field.WIDTH)] * count)
    assert bool(calls) == is_shortlisted


def test_spectra_are_the_same_on_every_machine():
    maps = np.random.default_rng(0).integers(-60, 61, (3, 64, 88), dtype=np.int8)
    assert zlib.crc32(same_field._describe_spectra(maps).astype("<i2")) == 1611066090


def test_a_smear_on_the_lens_does_not_join_fields():
    visits = [images.field(layout, 0) for layout in range(4)]
    for visit in visits:
        visit.paste(images.field(9, 0).crop((0, 0, 176, 260)))
    assert matches_among(visits, same_field=True) == []


def test_a_plain_copy_is_called_a_near_duplicate():
    field = images.field(0, 0)
    copy = images.brighten(field, np.random.default_rng(0))
    assert matches_among([field, copy], same_field=True) == [(0, 1, "near-duplicate")]


def test_all_listed_real_pairs_are_found_without_chains(real_data):
    paths = [*real_data.glob("sartorius-*/*/*.png"), *real_data.glob("same-field/*.png")]
    files = {path.stem: path for path in sorted(paths)}
    names = list(files)
    found = matches_among((Image.open(file).convert("L") for file in files.values()), True)
    pairs = {frozenset((names[first], names[second])) for first, second, _ in found}
    _, *listed = csv.reader((real_data / "same-field/pairs.csv").read_text().splitlines())
    assert listed and set(map(frozenset, listed)) <= pairs
    assert max(Counter(join_groups(len(names), [match[:2] for match in found])).values()) <= 12


def test_copies_of_real_microscope_images_are_found(real_data):
    files = sorted(real_data.glob("sartorius-*/train/*.png"))[1::3]
    originals = [Image.open(file).convert("L") for file in files]
    found = copies_found(originals, images.EDITS.values(), np.random.default_rng(7), True)
    assert np.mean(found) >= 0.98


def test_a_grid_that_all_images_share_does_not_join_them():
    rng = np.random.default_rng(0)
    boards = rng.integers(256, size=(6, 21, 27), dtype=np.uint8).repeat(9, 1).repeat(9, 2)
    assert matches_among(map(Image.fromarray, boards), same_field=True) == []


def test_a_few_cells_on_a_flat_background_do_not_join_fields():
    rng = np.random.default_rng(0)
    flat = np.full((100, 96, 128), 120, np.uint8)
    for field in flat:
        for top, left in rng.integers((80, 112), size=(4, 2)):
            field[top : top + 14, left : left + 14] = 200
    assert matches_among(map(Image.fromarray, flat), same_field=True) == []
