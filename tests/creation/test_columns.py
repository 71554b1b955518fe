"""Labels, values and kept columns."""

import numpy as np
import pandas as pd
import pytest

import sartorius_cassava_datasets as scd
from tests.creation.making import classes_of, examples, write_rows


def frame(**columns):
    return pd.DataFrame({"id": [f"leaf{number}" for number in range(6)], **columns})


def column(data_dir, name):
    stored = examples("things", data_dir)
    return [stored[f"leaf{number}"][name] for number in range(6)]


pytestmark = pytest.mark.usefixtures("leaves")


@pytest.mark.parametrize(
    ("cells", "classes", "labels"),
    [
        (["10", "9", "-1", "9.0", "2", "10"], ["-1", "2", "9", "10"], [3, 2, 0, 2, 1, 3]),
        (["none", "b", "10", "9", "b", "007"], ["007", "10", "9", "b", "none"], [4, 3, 1, 2, 3, 0]),
    ],
)
def test_classes_are_sorted_and_numbers_as_numbers(create, data_dir, cells, classes, labels):
    create(scd.Label("c"), table=frame(c=cells))
    assert classes_of("things", data_dir) == classes
    assert column(data_dir, "label") == labels


def test_given_classes_keep_their_order_and_admit_no_other(create, data_dir):
    with pytest.raises(scd.DataError, match=r"row 2: .*'ill' is not one of the dataset's classes"):
        create(scd.Label("state", classes=["well"]), table="train.csv")
    create(scd.Label("state", classes=["well", "dead", "ill"]), table="train.csv")
    assert column(data_dir, "label") == [2, 0] * 3


def test_other_tables_are_read_as_the_datasets_own(create, data_dir):
    table = frame(c=["a b|c", "c"] * 3).rename(columns={"id": "id_code"})
    create(scd.MultiLabel("c"), table=table)
    cells = ["C|a b", "[0, 1]", "a b", "c", "NA"]
    labels = pd.DataFrame({"id_code": [f"train/leaf{n}.png" for n in (1, 0, 3, 3, 2)], "c": cells})
    source = scd.data_source("things", split="all", data_dir=data_dir, labels=labels)
    found = {example["image_id"].decode(): example["labels"].tolist() for example in source}
    assert [found[f"leaf{n}"] for n in range(4)] == [[0, 1], [1, 1], [0, 0], [1, 1]]
    with pytest.raises(scd.DataError, match=r"row 6: .*scientific notation"):
        labels.loc[4, "id_code"] = "1.2E+11"
        scd.data_source("things", split="all", data_dir=data_dir, labels=labels)


def test_one_hot_rows_need_exactly_one(create):
    table = frame(a=[1, 1, 0, 0.5, 1, 0], b=[False, True, False, True, False, True])
    with pytest.raises(scd.DataError) as caught:
        create(scd.Label(["b", "a"]), table=table)
    assert [fault.row for fault in caught.value.faults] == [3, 4, 5]


def test_labels_come_from_lists_blanks_and_several_rows(create, data_dir):
    table = frame(c=[["b c", "a"], [], ["a", "a"], None, "a| b c", ["a"]])
    table.loc[6] = ["leaf5", "b c"]
    create(scd.MultiLabel("c", separator="|"), table=table)
    assert classes_of("things", data_dir) == ["a", "b c"]
    assert np.array_equal(
        column(data_dir, "labels"), [[1, 1], [0, 0], [1, 0], [0, 0], [1, 1], [1, 1]]
    )


def test_a_value_is_any_finite_number(create, data_dir):
    with pytest.raises(scd.DataError) as caught:
        create(scd.Value("v"), table=frame(v=["1", "", "inf", "1e39", "tall", "2"]))
    assert [fault.row for fault in caught.value.faults] == [3, 4, 5, 6]
    create(scd.Value("v"), table=frame(v=(values := [-1, 0, 0.125, 1e6, -2.5, 3])))
    assert column(data_dir, "value") == values


def test_kept_columns_lose_nothing(create, source, data_dir):
    kept = {
        "count": [2**40, -1, 0, 1, 2, 3],
        "age": ["45.5", "", "NA", "-1", "3", "4"],
        "code": ["007", "1e5", "7", "", "1", "2"],
        "fold": [0, 1, 2, 3, 4, 5],
        "mm/px": ["a", "b", "None", "d", "e", "f"],
    }
    frame(**kept, state=[0, 1] * 3, size=[0.5] * 6).to_csv("train.csv", index=False)
    write_rows(source / "test.csv", ["id", "age", "size"], [["new1", 61, 0.25]])
    with pytest.warns(scd.DataWarning, match="no row for 1 test image, such as 'new0'"):
        create(scd.Label("state"), table="train.csv", test="test", keep=[*kept], pixel_size="size")
    assert column(data_dir, "count") == kept["count"]
    np.testing.assert_equal(column(data_dir, "age"), [45.5, np.nan, np.nan, -1, 3, 4])
    assert [text.decode() for text in column(data_dir, "code")] == kept["code"]
    assert [text.decode() for text in column(data_dir, "mm_px")] == kept["mm/px"]
    assert column(data_dir, "source_fold") == kept["fold"]
    assert column(data_dir, "pixel_size") == [0.5] * 6
    test = examples("things", data_dir, "test")
    found = [
        [test[key][name] for name in ("age", "pixel_size", "count")] for key in ("new0", "new1")
    ]
    np.testing.assert_equal(found, [[np.nan, -1, -1], [61, 0.25, -1]])


def test_blank_groups_join_nothing(create, data_dir):
    create(
        scd.Value("v"), table=frame(v=range(6), who=["01", "01", "1", "", "", "NA"]), group="who"
    )
    groups = [row.group for row in scd.open_prepared("things", data_dir).examples]
    assert groups[0] == groups[1]
    assert len(set(groups)) == 5


@pytest.mark.parametrize("strata", [["x", "x", "y", "y", "", ""], [0.5, 0.5, 9.5, 9.5, None, None]])
def test_stratify_names_any_column(create, data_dir, strata):
    create(scd.Label("c"), table=frame(c=[0] * 5 + [1], s=strata), stratify="s")
    folds = column(data_dir, "fold")
    assert [sorted(folds[n : n + 2]) for n in (0, 2, 4)] == [[0, 1]] * 3


@pytest.mark.parametrize(
    ("target", "arguments", "message"),
    [
        (None, {}, "Give a target"),
        ("state", {}, "A target is such as"),
        (scd.Label("state"), {"table": None}, "no table to read 'state'"),
        (scd.Label("state"), {"table": {"id": []}}, "a path or a DataFrame"),
        ([scd.Label("state"), scd.Label("state")], {}, "stored as 'state'"),
        (scd.Label("state"), {"pixel_size": 0}, "above 0"),
        (scd.Label("state"), {"version": "2"}, "1.0.0"),
        (scd.Label("state"), {"resolutions": "big"}, "not a valid config"),
        (scd.Label(), {"table": None, "test": "train"}, "tells the splits of one folder apart"),
        (scd.MaskFiles("train"), {}, "need a pattern"),
    ],
)
def test_a_wrong_call_is_refused(create, data_dir, target, arguments, message):
    with pytest.raises(scd.UsageError, match=message):
        create(target, **{"table": "train.csv"} | arguments)
    assert not data_dir.exists()


def test_one_odd_cell_among_numbers_is_told(create, data_dir):
    with pytest.warns(scd.DataWarning, match="'age'.* as text.*'1,200' is ambiguous"):
        create(scd.Value("v"), table=frame(v=range(6), age=["1,200", *"12345"]), keep="age")
    assert column(data_dir, "age")[0] == b"1,200"


def test_kept_numbers_are_not_guessed(create, data_dir):
    table = frame(v=range(6), size=["1.200", "950", *"1234"], age=["1.200", "7,5", *"1234"])
    with pytest.warns(scd.DataWarning, match="'size'.* as text.*may mean 1.2 or 1200"):
        create(scd.Value("v"), table=table, keep=["size", "age"])
    assert (column(data_dir, "size")[0], column(data_dir, "age")[0]) == (b"1.200", 1200)
