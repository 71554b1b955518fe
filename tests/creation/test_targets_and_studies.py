"""Several targets, the test images' rows, studies, and what the files' names keep in one fold."""

import json
import shutil

import numpy as np
import pandas as pd
import pytest

import sartorius_cassava_datasets as scd
from sartorius_cassava_datasets.builder.hidden_test_images import open_test_images
from sartorius_cassava_datasets.creation.name_groups import COPIES, VIDEOS, origin_of
from tests.creation import look_alikes
from tests.creation.making import examples, save, training_examples, write_rows

pytestmark = pytest.mark.usefixtures("leaves")
LONG = scd.Value("v", by="name")
NAN = np.nan


def stored(data_dir, feature, name="things"):
    return [example[feature] for _, example in sorted(training_examples(name, data_dir).items())]


def table(**columns):
    return pd.DataFrame({"id": [f"leaf{n}" for n in range(6)], **columns})


def long_table(source, change=lambda rows: rows):
    rows = [[f"leaf{n}", name, 10 * n + k] for n in range(6) for k, name in enumerate("ba")]
    write_rows(source / "train.csv", ["id", "name", "v"], change(rows))
    return "train.csv"


def traits(data_dir):
    return scd.open_prepared("things", data_dir).schema.traits


def test_empty_cells_among_values_are_missing(create, source, data_dir, capsys):
    (source / "train.csv").write_text(
        "id;b;a\nleaf0;1,250;\nleaf1;NA;0,5\n" + "".join(f"leaf{n};{n};1\n" for n in range(2, 6))
    )
    create(scd.Value(["a", "b"]), table="train.csv")
    np.testing.assert_equal(stored(data_dir, "values")[:3], [[NAN, 1.25], [0.5, NAN], [1, 2]])
    assert "missing: 2 values" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda rows: rows[:3] + rows[4:], "row 4: image 'leaf1' has no row for 'a'"),
        (lambda rows: [*rows, rows[0]], "row 14: image 'leaf0' has a second row for 'b'.* row 2"),
        (lambda rows: [*rows, ["leaf0", "b", 9]], "row 14: .*'9' here and '0' in row 2"),
        (lambda rows: [["leaf0", "bb", 0], *rows[1:]], "row 2: .*'bb' is not one of the values"),
        (lambda rows: [["leaf0", "b", "x"], *rows[1:]], "row 2: .*'x' is not a number"),
        (lambda r: [["leaf0", "a", ""], ["leaf0", "b", ""], *r[2:]], "row 2: every value"),
    ],
)
def test_a_bad_row_of_a_long_table_is_named(create, source, change, message):
    with pytest.raises(scd.DataError, match=message) as error:
        create(LONG, table=long_table(source, change))
    assert len(error.value.faults) == 1


def test_rows_may_be_missing_if_that_is_said(create, source, data_dir):
    target = scd.Value("v", by="name", allow_missing_rows=True)
    create(target, table=long_table(source, lambda rows: rows[:3] + rows[4:]))
    np.testing.assert_equal(stored(data_dir, "values")[:2], [[1, 0], [NAN, 10]])
    scd.build("things/8px", data_dir=data_dir)
    np.testing.assert_equal(stored(data_dir, "values", "things/8px"), stored(data_dir, "values"))


def test_a_revision_keeps_each_labels_numbers(create, data_dir):
    targets = [scd.Label("label"), scd.Label("weight")]
    create(targets, table=table(label=list("bbccdd"), weight=list("dcdcdc")), stratify="weight")
    revised = table(label=list("abccdd"), weight=list("dcdcdb"))
    create(targets, "later", table=revised, like="things")
    assert stored(data_dir, "label", "later") == [3, 0, 1, 1, 2, 2]
    assert stored(data_dir, "source_weight", "later") == [1, 0, 1, 0, 1, 2]
    assert stored(data_dir, "fold", "later") == stored(data_dir, "fold")


def test_columns_that_are_not_one_hot_name_the_flag_for_labels(source, run_scd, data_dir):
    table(a=list("xyzxyz"), b=[3, 4] * 3).to_csv("train.csv", index=False)
    (source / "b.txt").write_text("4\n3\n9\n")
    words = ["create", "things", "--images", "train", "--table", "train.csv", "--num-folds", 2]
    assert "--labels a,b" in run_scd(*words, "--label", "a,b", "--data-dir", data_dir).stderr
    run = run_scd(*words, "--labels", "a,b", "--classes-of", "b=b.txt", "--data-dir", data_dir)
    assert run.code == 0
    assert stored(data_dir, "b") == [1, 0] * 3


def test_the_test_table_gives_kept_columns_here_and_in_a_hidden_set(
    create, source, data_dir, capsys
):
    columns = {"c": [0, 1] * 3, "age": range(6), "mass": [1.5] * 6, "biopsy": list("xxxyyy")}
    table(**columns).to_csv("train.csv", index=False)
    rows = "file;Age;mass\nnew0.png;1.061;1,250\nnew0.png;1.061;1,250\nnew1.png;;0,5\n"
    (source / "rows.csv").write_text(rows)
    keep = ["*", "bio*"]
    create(scd.Label("c"), table="train.csv", test="test", test_table="rows.csv", keep=keep)
    test = examples("things", data_dir, "test")
    found = [[test[key]["age"], test[key]["mass"]] for key in ("new0", "new1")]
    np.testing.assert_equal(found, [[1061, 1.25], [NAN, 0.5]])
    assert list(traits(data_dir).train_only) == ["biopsy"]
    assert "the test rows lack 'biopsy'" in capsys.readouterr().err

    hidden = source.with_name("hidden")
    save(hidden / "test/unseen.png")
    write_rows(hidden / "rows.csv", ["id", "age", "biopsy"], [["unseen", 7.5, "y"]])
    images = open_test_images("things", hidden, data_dir)
    assert images.read(0, ["age", "biopsy"]) == {"age": 7.5, "biopsy": "y"}
    assert list(images.schema.traits.train_only) == ["mass"]


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ({"id": ["new0"], "age": [1]}, "no row for the test image 'new1.png'"),
        ({"id": ["new0", "new1", "new1"], "age": [1, 2, 3]}, "row 4: conflicting rows: 'age'"),
        ({"id": ["new0", "new1"], "age": [1, "old"]}, "row 3: .*'old' is not a number"),
        ({"key": ["x", "y"], "age": [1, 2]}, "No column of the DataFrame names the test images"),
    ],
)
def test_a_bad_test_row_is_named(create, rows, message):
    frame, test_table = table(c=[0, 1] * 3, age=range(6)), pd.DataFrame(rows)
    with pytest.raises(scd.DataError, match=message):
        create(scd.Label("c"), table=frame, test="test", test_table=test_table, keep="age")


def test_a_study_stays_in_one_fold_without_a_group(create, data_dir):
    frame = table(c=[1, 1, 1, 0, 0, 0], who=[7, 7, 7, 7, 7, 8], side=list("LlLRRL"))
    create(scd.Label("c"), table=frame, per=["who", "side"], group=False)
    rows = scd.open_prepared("things", data_dir).examples
    assert [row.group for row in rows] == [0, 0, 0, 3, 3, 5]
    assert len({(row.group, row.split) for row in rows}) == 3
    assert list(traits(data_dir).per) == ["who", "side"]
    assert stored(data_dir, "who")[0] == b"7"
    with pytest.raises(scd.DataError, match="per is 'who'; it was 'who', 'side'"):
        create(scd.Label("c"), table=frame, per="who", group=False)


def test_a_column_may_be_spelled_otherwise_than_in_the_header(create, data_dir):
    frame = table(c=[0, 0, 1, 1, 0, 1], PATIENT_ID=list("aabbcd"), SIDE=list("LLLRLL"))
    create(scd.Label("c"), table=frame, per=["patient_id", "side"], keep="*")
    assert traits(data_dir).group == "patient_id"
    assert stored(data_dir, "side")[3] == b"R"


@pytest.mark.parametrize(
    ("who", "message"),
    [
        (list("abbcde"), "row 3: .*who 'b' disagree: 'c' is '0' here and '1' in row 4"),
        (["a", "a", "", "c", "d", "e"], "row 4: in column 'who', '' names no study"),
    ],
)
def test_a_bad_study_is_named(create, who, message):
    with pytest.raises(scd.DataError, match=message):
        create(scd.Label("c"), table=table(c=[0, 0, 1, 1, 0, 1], who=who), per="who")


@pytest.mark.parametrize(
    ("target", "arguments", "message"),
    [
        (scd.Label("state"), {"keep": "SOIL_*"}, "matches no column"),
        (scd.Label("state"), {"test_table": "train.csv"}, "needs --test"),
        (scd.Label("state"), {"path": "{id}.png"}, "give the column of ids"),
        (scd.Runs("state", "rows"), {"per": "id"}, "pools labels and values"),
    ],
)
def test_a_wrong_call_is_refused(create, target, arguments, message):
    with pytest.raises(scd.UsageError, match=message):
        create(target, table="train.csv", **arguments)


@pytest.mark.parametrize(
    ("name", "video", "picture"),
    [
        ("train/images/a_b_mp4-15_jpg.rf.5cb407e6cad5.jpg", "a_b_mp4", "a_b_mp4-15"),
        ("valid/images/IMG_7_JPG.rf.5cb407e6_jpg.rf.0f172ac6.jpg", "IMG_7", "IMG_7"),
        ("dive3_frame_0012.png", "dive3", ""),
        ("clip4_0012.png", "clip4", ""),
        ("train/video_2/0012.jpg", "video_2", ""),
        ("valid/dive/frame_000012.png", "dive/frames", ""),
        ("train/MOT17-02/img1/000001.jpg", "MOT17-02", ""),
        ("MVI_20011_img00001.jpg", "MVI_20011", ""),
        ("2007_000032.jpg", "", ""),
        ("covid19_001.jpg", "", ""),
    ],
)
def test_what_a_name_tells(name, video, picture):
    assert (origin_of(name, VIDEOS), origin_of(name, COPIES)) == (video, picture)


def test_one_video_is_parted_only_on_request_and_its_copies_never(source, data_dir):
    look_alikes.cones(source / "a", [f"v_mp4-{n // 2}_jpg.rf.{n:032x}" for n in range(6)])
    arguments = {"target": scd.Yolo("a/data.yaml"), "data_dir": data_dir, "num_folds": 2}
    with pytest.raises(scd.DataError, match=r"frames of 1 video\..*--no-group"):
        scd.create("things", **arguments)
    scd.create("things", group=False, **arguments)
    shutil.move(source / "a", source / "b")
    scd.build("things/8px", source="b", data_dir=data_dir)
    rows = scd.open_prepared("things/8px", data_dir).examples
    assert [row.group for row in rows] == [0, 0, 2, 2, 4, 4]


def test_roboflows_copies_stay_in_one_fold_for_any_task(create, source, data_dir):
    ids = [f"v_mp4-{n // 2}_jpg.rf.{n:032x}" for n in range(6)]
    for name in ids:
        save(source / f"copies/{name}.png")
    frame = pd.DataFrame({"id": ids, "c": [0, 1] * 3, "origin": ["", "", *"aabb"]})
    create(scd.Label("c"), images="copies", table=frame, keep="origin")
    assert [row.group for row in scd.open_prepared("things", data_dir).examples] == [
        0,
        0,
        2,
        2,
        4,
        4,
    ]
    assert formats(data_dir) == (3, 3)
    with pytest.raises(scd.DataError, match=r"'origin' .* gives no group to 'v_mp4-0_jpg"):
        create(scd.Label("c"), "others", images="copies", table=frame, group="origin")


def formats(data_dir):
    folder = data_dir / "things/original/1.0.0"
    files = (folder / "manifest.json", folder / "recipe.json")
    return tuple(json.loads(file.read_text())["format"] for file in files)


@pytest.mark.parametrize(
    ("target", "per", "expected"),
    [
        (scd.Value("a"), (), (3, 2)),
        (scd.Value("a"), "b", (4, 3)),
        ([scd.Value("a"), scd.Value("b")], (), (4, 3)),
    ],
)
def test_only_what_earlier_releases_would_misread_has_a_later_format(
    create, data_dir, target, per, expected
):
    create(target, table=table(a=range(6), b=range(6)), per=per)
    assert formats(data_dir) == expected


def test_a_found_test_table_may_head_its_ids_in_another_case(create, source, data_dir):
    frame = table(c=[0, 1] * 3, age=range(6), sex=list("mfmfmf"))
    frame.to_csv("train.csv", index=False)
    write_rows(source / "test.csv", ["ID", "Age"], [["new0", 7], ["new1", 8]])
    create(scd.Label("c"), table="train.csv", test="test", keep=frame.columns[2:])
    assert examples("things", data_dir, "test")["new1"]["age"] == 8


def test_a_long_table_without_by_names_the_flag(create, source):
    with pytest.raises(scd.DataError, match=r"several numbers for an image.*--value-by"):
        create(scd.Value("v"), table=long_table(source))


def test_several_multi_labels_have_a_flag(run_scd, data_dir):
    table(a=["x y", "y"] * 3, b=["k", "", "k l"] * 2).to_csv("train.csv", index=False)
    words = ["create", "things", "--images", "train", "--table", "train.csv", "--num-folds", 2]
    assert "no column ''" in run_scd(*words, "--value", "a,b,", "--data-dir", data_dir).stderr
    assert run_scd(*words, "--multi-labels", "a,b", "--data-dir", data_dir).code == 0
    np.testing.assert_equal(stored(data_dir, "b")[:3], [[1, 0], [0, 0], [1, 1]])
