"""The order of a series' slices, and the faults that it shows."""

import dataclasses
import math

import pytest

from sartorius_cassava_datasets.io.series import Slice, evenly_spaced, order_slices

AXIAL, CORONAL = (1, 0, 0, 0, 1, 0), (1, 0, 0, 0, 0, -1)
TILTED = (1, 0, 0, 0, math.cos(0.3), math.sin(0.3))


def placed(heights, numbers=None, **fields):
    numbers = numbers or [None] * len(heights)
    own = {"size": (8, 8), "orientation": AXIAL} | fields
    return [
        Slice(f"s/z{height}.dcm", centre=(0, 0, height), number=number, **own)
        for height, number in zip(heights, numbers, strict=True)
    ]


def named(*names):
    return [Slice(name) for name in names]


def order_of(slices, **options):
    series = order_slices(slices, **options)
    assert not series.faults
    return [part.name.rpartition("/")[2].rpartition(".")[0] for part in series.slices]


@pytest.mark.parametrize("numbers", [None, [2, 1, 3], [2, 3, 1], [1, 1, 1], [90, 1, 2]])
def test_the_direction_does_not_depend_on_the_numbers(numbers):
    assert order_of(placed([5, 0, 10], numbers)) == ["z0", "z5", "z10"]


def test_without_positions_the_headers_numbers_count_before_the_names():
    slices = [Slice(f"{name}.dcm", number=number) for name, number in ((1, 3), (2, 1), (3, 2))]
    assert order_of(slices) == ["2", "3", "1"]
    assert order_of(named("10.png", "9.png", "11.png")) == ["9", "10", "11"]
    assert order_of(named("s_10_266_1.50.png", "s_09_266_1.50.png"))[0] == "s_09_266_1.50"


def test_slices_in_one_place_go_by_number():
    slices = [dataclasses.replace(placed([0])[0], name=f"{5 - n}.dcm", number=n) for n in (2, 1)]
    assert order_of(slices) == ["4", "3"]


@pytest.mark.parametrize(
    "slices",
    [
        placed([0, 2, 4, 9, 14, 19]),
        placed([0, 2, 7, 12, 14], thickness=5),
        placed([0, 4, 8, 25, 29], [1, 2, 3, 4, 5]),
        placed([0, 4, 8], [1, 2, 3]) + placed([40, 44], [4, 5], orientation=TILTED),
        placed([0, 4, 8, 12], [1, 2, 7, 8]),
        [dataclasses.replace(part, series=part.name) for part in placed([0, 1, 2])],
        named("2.png", "4.png", "6.png"),
    ],
    ids=["respaced", "thick", "slabs", "tilted slabs", "renumbered", "anonymised", "every other"],
)
def test_uneven_series_that_lack_nothing(slices):
    assert order_slices(slices[::-1]) == (slices, order_slices(slices).ordered_by, [])


@pytest.mark.parametrize(
    ("slices", "name", "words"),
    [
        (placed([0, 3, 9, 12]), "s/z9.dcm", "between z3.dcm and z9.dcm: they are 6 mm apart"),
        (placed([0, 6, 9], [1, 2, 3]), "s/z6.dcm", "between z0.dcm and z6.dcm"),
        (placed([0, 3, 6, 12], [4, 3, 2, 0]), "s/z12.dcm", "is missing"),
        (named("1.png", "2.png", "4.png"), "4.png", "their numbers are 2 and 4"),
    ],
)
def test_a_gap_is_named_unless_it_is_allowed(slices, name, words):
    (fault,) = order_slices(slices).faults
    assert fault.name == name
    assert words in fault.problem
    assert order_slices(slices, allow_gaps=True)[::2] == (slices, [])


@pytest.mark.parametrize(
    ("change", "words"),
    [
        ({"size": (8, 9)}, "9 wide and 8 high, but z0.dcm"),
        ({"orientation": CORONAL}, "another orientation"),
        ({"orientation": TILTED}, "another orientation"),
        ({"series": "other"}, "another SeriesInstanceUID"),
        ({"is_localiser": True}, "localiser"),
        ({"centre": ()}, "no position"),
        ({"centre": (0, 0, 2)}, "same position as z2.dcm"),
    ],
)
def test_an_odd_slice_is_named(change, words):
    *slices, last = placed([0, 1, 2, 3])
    (fault,) = order_slices([*slices, dataclasses.replace(last, **change)], allow_gaps=True).faults
    assert fault.name == "s/z3.dcm"
    assert words in fault.problem


@pytest.mark.parametrize(
    ("names", "odd"),
    [
        (["1.png", "2.png", "mask.png"], "mask.png"),
        (["1.png", "2.png", "2 (1).png"], "2 (1).png"),
        (["1.png", "2.png", "02.png"], "02.png"),
        (["1.2.99012.dcm", "1.2.417.dcm"], "1.2.99012.dcm"),
    ],
)
def test_names_that_tell_no_order_are_refused(names, odd):
    assert [fault.name for fault in order_slices(named(*names)).faults] == [odd]


def test_slices_are_taken_from_end_to_end():
    assert evenly_spaced(10, 4) == [0, 3, 6, 9]
    assert evenly_spaced(2, 4) == [0, 0, 1, 1]
    assert evenly_spaced(5, 1) == [2]
