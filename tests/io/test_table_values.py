import random

import pytest

from sartorius_cassava_datasets.io.table_values import (
    is_missing,
    parse_class,
    parse_float,
    parse_int,
)

NAMES = ("cbb", "cmd", "largeintestine")
TITLES = ("Cassava Bacterial Blight (CBB)", "Cassava Mosaic Disease (CMD)", "Large intestine")


@pytest.mark.parametrize(
    "text",
    ["3000", " +3000", "3000.0", "3000,00", "3.0e+03", "3\xa0000", "3,000.0", "\uff13000", "'3000"],
)
def test_whole_numbers_in_every_spelling(text):
    assert parse_int(text) == 3000


@pytest.mark.parametrize(
    ("text", "value"),
    [("0,4", 0.4), ("0,229", 0.229), ("6.263", 6.263), ("1.234,5", 1234.5), ("\u22121", -1)],
)
def test_decimal_points_and_commas(text, value):
    assert parse_float(text) == value


@pytest.mark.parametrize(
    ("parse", "text", "cause"),
    [
        (parse_int, "3.000", "may mean 3 or 3000"),
        (parse_int, "3,000", "may mean 3 or 3000"),
        (parse_float, "6,263", "may mean 6.263 or 6263"),
        (parse_int, "3.5", "not a whole number"),
        (parse_int, "1_000", "not a number"),
        (parse_int, "9" * 30, "too large"),
        (parse_int, "9" * 5000, "not a number"),
        (parse_int, "", "empty"),
        (parse_float, "1e999", "too large"),
        (parse_float, "nan", "not a number"),
        (parse_float, "1,2,3", "not a number"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_other_numbers_are_refused_with_the_cause(parse, text, cause):
    with pytest.raises(ValueError, match=cause):
        parse(text)


def test_a_decimal_comma_is_read_right_or_refused():
    rng = random.Random(0)
    for _ in range(2000):
        text = f"{rng.uniform(-1, 1) * 10 ** rng.randrange(5):.{rng.randrange(6)}f}"
        assert parse_float(text) == float(text)
        if len(text.partition(".")[2]) == 3 and 1 <= abs(float(text)) < 1000:
            with pytest.raises(ValueError, match="ambiguous"):
                parse_float(text.replace(".", ","))
        else:
            assert parse_float(text.replace(".", ",")) == float(text)


def test_missing_values():
    assert all(map(is_missing, ["", " ", "NA", "nan", "#N/A", "NULL", "<NA>"]))
    assert not any(map(is_missing, ["0", "-1", "name"]))


@pytest.mark.parametrize(
    "text", ["1", "1.0", "1,0", "1.000", "CMD", "cassava mosaic disease", TITLES[1]]
)
def test_a_class_by_number_name_or_title(text):
    assert parse_class(text, NAMES, TITLES) == 1


def test_spaces_in_a_class_name_do_not_matter():
    assert parse_class("Large Intestine", NAMES) == 2


@pytest.mark.parametrize("text", ["3", "-1", "1.5", "0.9", "", "mosaic", "?"])
def test_an_unknown_class_lists_the_known_ones(text):
    with pytest.raises(ValueError, match="cbb, cmd, largeintestine, or 0 to 2"):
        parse_class(text, NAMES, TITLES)


def test_numbers_are_refused_for_classes_that_have_none():
    with pytest.raises(ValueError, match="'1' is not a known class"):
        parse_class("1", NAMES, numbered=False)
