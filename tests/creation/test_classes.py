"""What the readers of labels decide. Nothing is built, and no image is opened."""

import pandas as pd
import pytest

import sartorius_cassava_datasets as scd
from sartorius_cassava_datasets.creation.arguments import SourceArguments
from sartorius_cassava_datasets.creation.group_columns import likely_group_columns
from sartorius_cassava_datasets.creation.source_images import SourceImages


def touch(source, paths):
    for path in paths:
        (source / path).parent.mkdir(parents=True, exist_ok=True)
        (source / path).write_bytes(b"")


def table(source, target, ids=None, **columns):
    frame = pd.DataFrame(columns)
    frame.insert(0, "id", ids or [f"i{number}" for number in frame.index])
    touch(source, [f"train/{image_id}.png" for image_id in frame["id"]])
    return SourceImages(
        SourceArguments("train", (target,), frame=frame.to_csv(index=False)), str(source)
    )


def folders(source, names, top="train"):
    touch(source, [f"{top}/{name}/i{number}.png" for number, name in enumerate(names)])
    return SourceImages(SourceArguments(top), str(source))


def read(reader, entries):
    """Each image's value, or "fault", in the order of the ids."""
    values = []
    for entry in sorted(entries, key=lambda entry: entry.image_id):
        example = reader(entry)
        values.append(next(iter(example.values()), None) if entry.is_valid else "fault")
    return values


def survey(target, inputs):
    found = target.survey(inputs)
    return found, read(target.reader(inputs, found), inputs.entries)


@pytest.mark.parametrize(
    ("cells", "classes", "labels"),
    [
        (["Cat", "cat", "cat", "big_dog", "Big dog"], ["Big dog", "cat"], [1, 1, 1, 0, 0]),
        (["True", "1", "1", "FALSE", "0.000000"], ["0", "1"], [1, 1, 1, 0, 0]),
        (["0", "1", "None", "\\N", "#REF!"], ["0", "1"], [0, 1, "fault", "fault", "fault"]),
        (["none", "A+", "A-", "null"], ["A+", "A-", "none"], [2, 0, 1, "fault"]),
        (list("aAbBcC"), list("ABCabc"), [3, 0, 4, 1, 5, 2]),
    ],
)
def test_a_class_has_one_spelling(source, cells, classes, labels):
    target = scd.Label("c")
    found, values = survey(target, table(source, target, c=cells))
    assert (list(found.classes), values) == (classes, labels)


@pytest.mark.parametrize("cells", [["AA", "Aa"], ["1.1", "1.10"], ["NA", "null"]])
def test_doubtful_names_are_refused_unless_they_are_given(source, cells):
    inputs = table(source, scd.Label("c"), c=cells)
    with pytest.raises(scd.DataError, match=r"one class or not|no class"):
        scd.Label("c").survey(inputs)
    assert survey(scd.Label("c", classes=cells), inputs)[1] == [0, 1]


def test_decisions_are_told_and_only_the_alphabets_order_is_none(source):
    target = scd.MultiLabel("c")
    found = target.survey(table(source, target, c=["mild|severe", "mild", "Mild"]))
    told = [decision.choice for decision in target.decisions(found)]
    assert told == ["2, in this order: mild and severe", "'Mild' is 'mild'", "'|'"]
    assert target.attributes(found) == {"SEPARATOR": "|", "CLASSES_ORDERED": False}
    for target in (scd.Label("c"), scd.Label("c", ["2", "1", "x"]), scd.Label(["c", "d"])):
        found = target.survey(table(source, target, c=[1, 2], d=[0, 1]))
        assert target.attributes(found) == {"CLASSES_ORDERED": True}
        assert not found.details


@pytest.mark.parametrize(
    ("cells", "labels"),
    [
        (["0|3", "3", "None"], [("0", "3"), ("3",), ()]),
        (["1,0", "1", ""], [("0", "1"), ("1",), ()]),
        (["1,0", "2,0"], [("1",), ("2",)]),
        (["rust, scab", "scab"], [("rust", "scab"), ("scab",)]),
        (["No Finding", "old, healed|Mass"], [("No Finding",), ("Mass", "old, healed")]),
        (["['a b', 'c']", "[]", "#REF!"], [("a b", "c"), (), "fault"]),
    ],
)
def test_the_cells_show_their_separator(source, cells, labels):
    target = scd.MultiLabel("c")
    assert survey(target, table(source, target, c=cells))[1] == labels


@pytest.mark.parametrize(
    ("cells", "separator"),
    [(["a|b", "a;b"], " "), (["a b", "a,b"], " "), (["a|b"], ";"), (["a b", "a", "b"], "|")],
)
def test_a_second_separator_is_refused_unless_a_given_class_holds_it(source, cells, separator):
    inputs = table(source, scd.MultiLabel("c"), c=cells)
    with pytest.raises(scd.DataError, match="seems to be a separator"):
        scd.MultiLabel("c", separator).survey(inputs)
    assert survey(scd.MultiLabel("c", separator, cells), inputs)[1] == [(cell,) for cell in cells]


def test_a_row_for_each_label_is_not_split_into_words(source):
    inputs = table(source, scd.MultiLabel("c"), ["x", "x"], c=["Lung opacity", "Mass"])
    with pytest.raises(scd.DataError, match="'Lung opacity' may be one class"):
        scd.MultiLabel("c").survey(inputs)
    assert survey(scd.MultiLabel("c", "|"), inputs)[1] == [("Lung opacity", "Mass")]


def test_vectors_of_flags_are_not_the_classes_0_and_1(source):
    target = scd.MultiLabel("c")
    with pytest.raises(scd.DataError, match="a 0 or 1 for each class"):
        target.survey(table(source, target, c=["[0, 1, 0]", "[1, 1, 0]"]))


@pytest.mark.parametrize(
    ("name", "content", "classes"),
    [
        ("c.txt", "a\nA\nb, c\n", {"a": "a", "A": "A", "b, c": "b, c"}),
        ("c.txt", "class_name\nb\n", {"b": "b"}),
        ("c.csv", "state\nb\n", {"b": "b"}),
        ("c.csv", "```csv\nid,name\n0,cat\n1,\n```\n", {"0": "cat", "1": "1"}),
        ("c.csv", "0,cat\n1,dog\n", {"0": "cat", "1": "dog"}),
        ("c.csv", ",nr;x,animal\n0,5,cat\n1,7,dog\n", {"5": "cat", "7": "dog"}),
        ("c.json", '{"0": "cat"}', {"0": "cat"}),
    ],
)
def test_a_file_of_classes_loses_none_to_a_header(source, name, content, classes):
    (source / name).write_text(content)
    assert scd.Label("state", classes=name).classes == tuple(classes.items())


def test_a_first_row_that_may_be_a_header_is_refused(source):
    (source / "c.csv").write_text("cat\ndog\n")
    with pytest.raises(scd.DataError, match="'cat' may be a class, or the header"):
        scd.Label(classes="c.csv")
    (source / "c.csv").write_text("name\ncat\ndog\n")
    assert dict(scd.Label(classes="c.csv").classes) == {"cat": "cat", "dog": "dog"}


@pytest.mark.parametrize(
    ("names", "labels"),
    [
        ("cat cat/more dog", "cat cat dog"),
        ("cat dog more/cat", "cat dog cat"),
        ("cat/2019 cat/2020 dog/2019", "cat cat dog"),
        ("2019/cat batch_2/dog", "cat dog"),
        ("cat/train cat/test dog/train", "cat cat dog"),
        ("train/cat train/dog valid/Cat test/cat", "cat dog cat cat"),
        ("train/bus train/train val/train", "bus train train"),
        ("train/photos train/drawings val/drawings", "photos drawings drawings"),
        ("cat/rgb dog/rgb", "cat dog"),
        ("2019 2020", "2019 2020"),
        ("valid invalid", "valid invalid"),
    ],
)
def test_the_folders_settle_the_classes(source, names, labels):
    found, values = survey(scd.Label(), folders(source, names.split()))
    assert values == labels.split()
    assert list(found.classes) == sorted(set(values))


@pytest.mark.parametrize(
    ("names", "cause", "labels"),
    [
        ("cat dog test", "'test' is named as a split", "cat dog test"),
        ("cat/in cat/out dog/in", "'cat' and 'dog'; or 'in' and 'out'", "cat cat dog"),
        ("cat/in cat/out dog/in", "two levels", "in out in"),
        ("0/0 1/1 2/0 2/1", "two levels", "0 1 2 2"),
        ("cat/images cat/masks dog/images", "'cat/masks' seems to hold masks", "cat cat dog"),
    ],
)
def test_doubtful_folders_are_refused_until_the_classes_are_given(source, names, cause, labels):
    inputs = folders(source, names.split())
    with pytest.raises(scd.DataError, match=cause):
        scd.Label().survey(inputs)
    assert survey(scd.Label(classes=sorted(set(labels.split()))), inputs)[1] == labels.split()


@pytest.mark.parametrize(
    ("names", "arguments"),
    [
        ("cat dog test", {"images": "train", "test": "train/test"}),
        ("cat/images dog/images cat/masks", {"images": "train/*/images"}),
        ("cat dog cat/masks", {"images": "train/*/*.png"}),
    ],
)
def test_a_folder_that_is_no_class_can_be_left_out(source, names, arguments):
    folders(source, names.split())
    assert survey(scd.Label(), SourceImages(SourceArguments(**arguments), str(source)))[1] == [
        "cat",
        "dog",
    ]


@pytest.mark.parametrize(
    ("names", "labels"),
    [
        ("Cat dog/more unknown", ["cat", "dog", None]),
        ("cat dog emu", ["cat", "dog", "fault"]),
        ("cat", [None]),
        ("part1 part2", [None, None]),
    ],
)
def test_sorted_test_images_keep_their_labels(source, names, labels):
    found = scd.Label().survey(folders(source, ["cat", "dog"]))
    inputs = folders(source, names.split(), "test")
    assert read(scd.Label().test_reader(inputs, inputs.entries, found), inputs.entries) == labels


def test_values_follow_their_columns_decimal_mark(source):
    target = scd.Value("v")
    assert survey(target, table(source, target, v=["950,5", "1.200"]))[1] == [950.5, 1200]
    with pytest.raises(scd.DataError, match=r"row 3: .*may mean 1.2 or 1200.*1\.2000"):
        target.survey(table(source, target, v=["950", "1.200"]))
    assert survey(target, table(source, target, v=["950", "1.2000", "2.500"]))[1][2] == 2.5


def test_columns_of_groups_are_told_from_others(source):
    pairs, flags = [f"x{n // 2}" for n in range(12)], [0, 1] * 6
    columns = {
        "StudyInstanceUID": pairs,
        "video": ["beach"] * 6 + ["town"] * 6,
        "PatientID": pairs,
        "patient_age": pairs,
        "lesion_id": range(12),
        "lesion": ["mole", "wart", "scar"] * 4,
        "sequence": ["T1", "T2", "FLAIR"] * 4,
        "case": flags,
        "person_name": ["Ann", "Bo"] * 6,
        "label": flags,
    }
    found = likely_group_columns(table(source, scd.Label("label"), **columns))
    assert found == ["PatientID", "StudyInstanceUID", "video"]
