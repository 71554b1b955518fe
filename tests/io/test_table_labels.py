import json

import numpy as np
import pytest

from sartorius_cassava_datasets.io.table_labels import (
    class_key,
    class_name,
    flag_in,
    group_key,
    split_labels,
)
from sartorius_cassava_datasets.io.table_values import decimal_mark, parse_float
from sartorius_cassava_datasets.io.tables import table_columns
from sartorius_cassava_datasets.tasks.classes import Classes


@pytest.mark.parametrize("form", ["{}", "{:.1f}", "{:.6f}", "{:.18e}"])
def test_a_whole_number_is_one_class_and_flag_in_any_format(form):
    assert [class_name(form.format(n)) for n in (0, 1, 12, -1)] == ["0", "1", "12", "-1"]
    assert [flag_in(form.format(n)) for n in (0, 1, 2)] == [0, 1, None]


def test_spellings_share_a_key_and_signs_do_not():
    same = [("Leaf rust", "leaf_rust"), ("T-shirt", "tshirt"), ("TRUE", "1.0"), ("0,5", "0.5")]
    different = [("A+", "A-"), ("C", "C++"), ("+ve", "-ve"), ("1-2", "12"), ("কা", "কি")]
    assert all(class_key(a) == class_key(b) for a, b in same)
    assert all(class_key(a) != class_key(b) for a, b in different)


def test_a_group_in_two_spellings_is_one():
    keys = list(map(group_key, ["P3", "p 3", "3", "3.0", "1_11", "11_1", "null", " "]))
    assert keys == ["p3", "p3", "3", "3", "1_11", "11_1", "", ""]


@pytest.mark.parametrize(
    "write", [str, json.dumps, lambda names: str(tuple(names)), lambda names: str(np.array(names))]
)
@pytest.mark.parametrize("names", [[], ["a"], ["b c", "it's, é|]"], [3, 17]])
def test_lists_are_read_as_they_are_written(write, names):
    assert split_labels(write(names), "|") == list(map(str, names))


def test_a_formulas_error_is_not_an_image_without_labels():
    with pytest.raises(ValueError, match="formula"):
        split_labels("#REF!")


def test_classes_are_found_in_other_tables():
    classes = Classes(["A+", "bare ground", "road"])
    cells = ["road|Bare Ground", "bare_ground road", "road, A+", "['road']", "bare ground", "NA"]
    found = [classes.parse_several(text, "|") for text in cells]
    assert found == [[2, 1], [1, 2], [2, 0], [2], [1], []]
    assert classes.find("A-") is None
    assert [Classes(names).find("True") for names in (["0", "1"], ["yes", "no"])] == [1, 0]


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["12,5", "3,142", "1.200"], [12.5, 3.142, 1200]),
        (["12.5", "3.142", "1,200"], [12.5, 3.142, 1200]),
        (["1.200.000", "1.200"], [1_200_000, 1200]),
        (["1.200", "3.142"], [1.2, 3.142]),
        (["2", "3.142"], [2, 3.142]),
    ],
)
def test_a_column_shows_its_decimal_mark(cells, values):
    assert [parse_float(text, decimal_mark(cells)) for text in cells] == values


@pytest.mark.parametrize(
    ("cells", "delimiter"), [(["950", "1.234"], ","), (["5", "1.200"], ","), (["1.234"], ";")]
)
def test_points_that_may_set_off_thousands_are_refused(cells, delimiter):
    with pytest.raises(ValueError, match="ambiguous"):
        decimal_mark(cells, delimiter)


@pytest.mark.parametrize("above", ["", "Details,,,Values\n", "Details,Details,Values,Values\n"])
def test_merged_headings_are_not_the_header(above):
    text = above + "name,label,site,age\ni1,a,x,3\ni2,b,x,4\n"
    assert table_columns(text.encode(), "t.csv") == ["name", "label", "site", "age"]


def test_a_header_may_have_unnamed_columns():
    assert table_columns(b",id,,label\n0,a,x,b\n1,c,y,d\n2,e,z,f\n", "t.csv") == ["id", "label"]
