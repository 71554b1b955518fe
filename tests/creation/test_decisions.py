"""`create` decides once, says so, and refuses where the evidence is split."""

import json
import shutil

import numpy as np
import pytest

import sartorius_cassava_datasets as scd
from sartorius_cassava_datasets.builder.hidden_test_images import open_test_images
from sartorius_cassava_datasets.creation import create as creation
from tests.creation.making import block, classes_of, examples, runs_text, save, write_rows

STATE = scd.Label("state")


def with_columns(source, leaves, **columns):
    rows = [[*row, *cells] for row, *cells in zip(leaves, *columns.values(), strict=True)]
    write_rows(source / "train.csv", ["id", "state", *columns], rows)


def groups_of(data_dir, name="things"):
    return scd.to_frame(name, data_dir)["group"].tolist()


def test_the_decisions_are_printed_and_stored(create, source, leaves, capsys):
    with_columns(source, leaves, patient_id="aabbcc")
    for _ in range(2):
        (result,) = create(STATE, table="train.csv")
        printed = capsys.readouterr().err
        assert "group: the column 'patient_id', with 3 values  [--group COLUMN" in printed
        assert "classes: 2, in this order: ill and well" in printed
    with open(f"{result.path}/recipe.json") as file:
        stored = json.load(file)["survey"]["decisions"]
    assert {"ids", "classes", "pixels", "group"} <= {each["subject"] for each in stored}


def test_a_patient_is_a_group_unless_told_otherwise(create, source, leaves, data_dir):
    with_columns(
        source, leaves, lesion_id="aabcdd", patient_id=["P1", "p1", "P2", "P2", "3", "3.0"]
    )
    create(STATE, table="train.csv")
    assert groups_of(data_dir) == [0, 0, 2, 2, 4, 4]
    with pytest.raises(scd.DataError, match="group is False; it was 'patient_id'"):
        create(STATE, table="train.csv", group=False)
    create(STATE, table="train.csv", group=False, overwrite=True)
    assert groups_of(data_dir) == [0, 1, 2, 3, 4, 5]


@pytest.mark.parametrize(
    ("columns", "num_folds"),
    [({"patient_id": "aabbcc", "video_id": "xyyzzx"}, 2), ({"patient_id": "aabbbb"}, 3)],
    ids=["groups that cross", "too few groups"],
)
def test_an_unclear_group_is_asked_about(create, source, leaves, columns, num_folds):
    with_columns(source, leaves, **columns)
    with pytest.raises(scd.DataError, match=r"'patient_id'.*--no-group"):
        create(STATE, table="train.csv", num_folds=num_folds)
    assert create(STATE, table="train.csv", num_folds=num_folds, group=False)[0].built


def test_a_revision_keeps_the_class_numbers_and_the_group(create, source, leaves, data_dir):
    with_columns(source, leaves, plot="aabbcc")
    create(STATE, table="train.csv", group="plot")
    leaves[0][1] = "dead"
    with_columns(source, leaves, plot="aabbcc")
    scd.create("whole", like="things", source=source, data_dir=data_dir)
    create(STATE, "described", like="things", table="train.csv")
    for name in ("whole", "described"):
        assert classes_of(name, data_dir) == ["ill", "well", "dead"]
        assert groups_of(data_dir, name) == [0, 0, 2, 2, 4, 4]


def test_a_second_create_tells_what_it_leaves_out(create, source, leaves):
    create(STATE, table="train.csv")
    save(source / "train/added.png")
    with pytest.warns(scd.DataWarning, match=r"added\.png"):
        create(STATE, table="train.csv")


@pytest.mark.filterwarnings("ignore:Left out")
def test_a_skipped_row_that_is_filled_in_is_a_change(create, source, leaves):
    def again(label):
        write_rows(source / "train.csv", ["id", "state"], [*leaves[1:], ["leaf0", label]])
        return create(STATE, table="train.csv", skip_bad=True)[0].built

    assert (again(""), again("")) == (True, False)
    with pytest.raises(scd.DataError, match=r"(?s)leaf0.*'dead'.*scd create.*--overwrite"):
        again("dead")


@pytest.mark.parametrize("same", [True, False])
def test_of_two_creates_at_once_the_second_agrees_or_is_refused(
    create, leaves, data_dir, monkeypatch, same
):
    def let_the_other_commit(recipe):
        monkeypatch.setattr(creation, "_print_decisions", lambda recipe: None)
        create(STATE, table="train.csv", resolutions="8px", keep=() if same else "id")

    monkeypatch.setattr(creation, "_print_decisions", let_the_other_commit)
    if same:
        create(STATE, table="train.csv")
    else:
        with pytest.raises(scd.DataError, match="--overwrite"):
            create(STATE, table="train.csv")
    assert (data_dir / "things/original").exists() == same


@pytest.fixture
def defects(source, leaves):
    """Only four of the six images have a row."""
    rows = [[f"leaf{n}", runs_text(block(n), "rows")] for n in range(4)]
    write_rows(source / "train.csv", ["id", "rle"], rows)


def test_images_without_a_row_of_runs_are_asked_about(create, defects, data_dir):
    with pytest.raises(scd.DataError, match=r"2 images.*leaf4.*--unlisted empty"):
        create(scd.Runs("rle", "rows"), table="train.csv")
    create(scd.Runs("rle", "rows", unlisted="empty"), table="train.csv")
    areas = {
        key: int(example["mask"].sum()) for key, example in examples("things", data_dir).items()
    }
    assert areas == {f"leaf{n}": block(n).sum() if n < 4 else 0 for n in range(6)}
    with pytest.warns(scd.DataWarning, match="Left out 2 files"):
        create(scd.Runs("rle", "rows", unlisted="skip"), "fewer", table="train.csv")
    assert len(examples("fewer", data_dir)) == 4


def test_an_order_that_the_images_contradict_is_kept_only_if_asked(create, defects, data_dir):
    options = {"table": "train.csv", "unlabeled": "train"}
    with pytest.raises(scd.DataError, match=r"--run-order rows.*--no-check-order"):
        create(scd.Runs("rle", "columns"), **options)
    create(scd.Runs("rle", "columns", check_order=False), **options)
    stored = examples("things", data_dir)["leaf1"]["mask"]
    assert np.array_equal(stored.ravel("F"), block(1).ravel())


def test_a_hidden_test_set_follows_the_version_that_is_named(create, leaves, source, data_dir):
    create(STATE, table="train.csv", test="test")
    create(
        scd.Label("state", classes=["well", "ill"]), table="train.csv", test="test", version="2.0.0"
    )
    hidden = shutil.copytree(source / "test", source.parent / "hidden/test").parent
    for version, classes in (("1.0.0", ["ill", "well"]), ("2.0.0", ["well", "ill"])):
        images = open_test_images(f"things:{version}", hidden, data_dir)
        assert list(images.schema.class_names) == classes


def test_a_revision_finds_its_group_or_asks(create, source, leaves, data_dir):
    with_columns(source, leaves, plot="aabbcc")
    create(STATE, table="train.csv", group="plot")
    with_columns(source, leaves, Plot="aabbcc")
    create(STATE, "respelt", like="things", table="train.csv")
    assert groups_of(data_dir, "respelt") == [0, 0, 2, 2, 4, 4]
    with_columns(source, leaves, field="aabbcc")
    with pytest.raises(scd.DataError, match=r"'plot'.*--group.*--no-group"):
        create(STATE, "renamed", like="things", table="train.csv")
    assert create(STATE, "renamed", like="things", table="train.csv", group="field")[0].built


def test_a_revision_by_another_reader_keeps_the_class_numbers(create, source, leaves, data_dir):
    with_columns(source, leaves, fixed=["dead", "ill", "well"] * 2)
    create(scd.Label("state", classes=["well", "ill"]), table="train.csv")
    create(scd.Label("fixed"), "revised", like="things", table="train.csv")
    assert classes_of("revised", data_dir) == ["well", "ill", "dead"]


def test_a_revision_of_a_source_follows_near_duplicates(create, source, leaves, data_dir, capsys):
    create(STATE, table="train.csv")
    scd.create("exact", like="things", source=source, near_duplicates=False, data_dir=data_dir)
    assert "in one fold: identical images" in capsys.readouterr().err


@pytest.mark.parametrize("column", ["patient_id", "animal_id", "source_wsi", "group"])
def test_a_stratum_may_be_a_group_and_an_unknown_one_joins_nothing(
    create, source, leaves, data_dir, column
):
    with_columns(source, leaves, **{column: ["p1", "p1", "p2", "p2", "Unknown", "Unknown"]})
    create(STATE, table="train.csv", stratify=column)
    assert groups_of(data_dir) == [0, 0, 2, 2, 4, 5]


@pytest.mark.parametrize("split", ["test", "unlabeled"])
def test_empty_masks_do_not_swallow_another_split(create, defects, split):
    with pytest.raises(scd.DataError, match=f"nothing tells.*{split} images"):
        create(scd.Runs("rle", "rows", unlisted="empty"), table="train.csv", **{split: "train"})


@pytest.mark.parametrize("folder", ["test/0", "test/unknown", "public_test", "pred"])
def test_a_folder_beside_the_training_classes_is_no_class(create, source, data_dir, folder):
    for number, name in enumerate(["train/cat", "train/dog", folder] * 2):
        save(source / f"all/{name}/{number}.png")
    with pytest.raises(scd.DataError, match=f"{folder}.*--test"):
        create(scd.Label(), images="all")
    create(scd.Label(), images="all", test=f"all/{folder}")
    assert classes_of("things", data_dir) == ["cat", "dog"]


@pytest.mark.parametrize(
    ("cells", "separator", "classes"),
    [
        (["No Finding", "Mass", "Mass"], "|", ["Mass", "No Finding"]),
        (["a/b", "a", "b"], "/", ["a", "b"]),
    ],
)
def test_pieces_and_lists_are_no_classes(
    create, source, leaves, data_dir, cells, separator, classes
):
    with_columns(source, leaves, tags=cells * 2)
    with pytest.raises(scd.DataError, match="--separator"):
        create(scd.MultiLabel("tags"), table="train.csv")
    create(scd.MultiLabel("tags", separator), table="train.csv")
    assert classes_of("things", data_dir) == classes


def test_the_same_paths_under_another_root_are_the_same_arguments(create, source, leaves):
    shutil.copy("train.csv", "train/labels.csv")
    for _ in range(2):
        (result,) = create(STATE, table="train/labels.csv")
        write_rows(source / "train/sample_submission.csv", ["id", "state"], [["new0", "ill"]])
    assert not result.built
