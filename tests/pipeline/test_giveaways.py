"""Which columns give a target away, and which only predict it."""

import numpy as np
import pytest

from sartorius_cassava_datasets.pipeline.giveaways import Cells, giveaway

COUNT = 240
RNG = np.random.default_rng(0)
SICK = RNG.permutation(np.arange(COUNT) < 40).astype(float)
MASS = RNG.lognormal(3, 1, COUNT)
NOISE, DICE = RNG.normal(size=COUNT), RNG.integers(0, 6, COUNT)
LABEL, VALUE = Cells("sick", SICK, ("no", "yes")), Cells("mass", MASS)
ROWS = np.arange(COUNT)


def cells(values):
    if np.asarray(values).dtype.kind != "U":
        return Cells("column", np.array(values, float))
    texts = sorted(set(values) - {""})
    return Cells("column", np.array([texts.index(v) if v else np.nan for v in values]), texts)


def cause(values, target, groups=ROWS, is_suspect=False):
    return giveaway(cells(values), target, groups, is_suspect=is_suspect)


@pytest.mark.parametrize(
    ("values", "target", "words"),
    [
        (SICK, LABEL, "a copy"),
        (np.where(SICK, "yes", "no"), LABEL, "a copy"),
        (np.where(DICE == 0, np.nan, SICK), LABEL, "a copy"),
        (np.where(SICK, "Malignant", "Benign"), LABEL, "other words"),
        (7 - 3 * SICK, LABEL, "other words or numbers"),
        ([f"diagnosis {d + 6 * s}" for d, s in zip(DICE, SICK, strict=True)], LABEL, "goes with"),
        (np.where(SICK * DICE, NOISE, np.nan), LABEL, "filled for one"),
        (np.where(SICK, "melanoma", ""), LABEL, "filled for one"),
        (MASS, VALUE, "a copy"),
        (-np.log(MASS), VALUE, "very order"),
        (np.round(MASS / 5), VALUE, "very order"),
    ],
)
def test_a_giveaway_is_found(values, target, words):
    assert words in cause(values, target)


@pytest.mark.parametrize(
    ("values", "target"),
    [
        (np.where(ROWS == 5, 1 - SICK, SICK), LABEL),  # Right in all but one image.
        (SICK * 10 + NOISE, LABEL),  # A threshold parts the classes.
        (SICK * 10 + DICE, LABEL),
        (MASS * (1 + NOISE / 100), VALUE),
        (MASS > 20, VALUE),
        (ROWS, LABEL),
        (ROWS, VALUE),
        (NOISE[ROWS // 2], Cells("mass", MASS[ROWS // 2])),  # Two photographs of each.
        ([f"lesion {row}" for row in ROWS], LABEL),
        ([f"lesion {row}" for row in ROWS], VALUE),
        ([f"whale {row}" for row in ROWS], Cells("whale", ROWS[::-1] * 1.0, [""] * COUNT)),
        (np.ones(COUNT), LABEL),
        (np.where((SICK == 0) & (ROWS < 12), NOISE, np.nan), LABEL),  # Rare, in the common class.
        (np.where((SICK == 1) & (DICE == 0), np.nan, NOISE), LABEL),
    ],
)
def test_an_honest_column_passes(values, target):
    assert cause(values, target) is None


def test_the_images_of_one_patient_count_once():
    patients = ROWS // 8
    target = Cells("sick", patients % 2 * 1.0, ("no", "yes"))
    ids = [f"patient {patient}" for patient in patients]
    assert cause(ids, target, groups=patients) is None
    assert cause(ids, target, groups=patients, is_suspect=True) is None
    assert "goes with one" in cause(ids, target)  # Ungrouped, a patient is in several folds.


def test_a_diagnosis_is_found_with_two_sick_images():
    column = ["melanoma"] * 2 + ["lentigo"] + ["nevus"] * 12 + ["unknown"] * 20
    target = Cells("target", (np.arange(35) < 2) * 1.0, ("0", "1"))
    assert "goes with one" in cause(column, target, np.arange(35))


def test_five_rows_convict_only_a_suspect_column():
    target = Cells("target", np.array([1.0, 0, 1, 1, 0]), ("0", "1"))
    column = ["Malignant", "Benign", "Malignant", "Malignant", "Benign"]
    assert cause(column, target, ROWS[:5]) is None
    assert "other words" in cause(column, target, ROWS[:5], is_suspect=True)
    full = ["carcinoma", "Benign", "melanoma", "in situ", "Benign"]
    assert cause(full, target, ROWS[:5]) is None
    assert "goes with one" in cause(full, target, ROWS[:5], is_suspect=True)
    assert "filled for one" in cause(["carcinoma", "", "melanoma", "in situ", ""], target, ROWS[:5])


def test_a_column_that_every_sick_image_has_and_few_others_is_refused_if_tests_lack_it():
    column = np.where((SICK == 1) | (ROWS % 20 == 0), NOISE, np.nan)
    assert cause(column, LABEL) is None
    assert "empty for one" in cause(column, LABEL, is_suspect=True)


def test_luck_is_seldom_taken_for_a_giveaway():
    rng, found = np.random.default_rng(1), 0
    for _ in range(300):
        target = Cells("label", rng.integers(0, 2, 10) * 1.0, ("a", "b"))
        column = np.where(rng.random(10) < 0.3, np.nan, rng.integers(0, 2, 10))
        found += cause(column, target, ROWS[:10]) is not None
    assert found <= 6
