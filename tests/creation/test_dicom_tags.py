"""DICOM tags as columns, patients in folds, and what must never be stored."""

import collections
import hashlib
import json
import shutil
import zlib

import numpy as np
import pytest

import sartorius_cassava_datasets as scd
from sartorius_cassava_datasets.errors import DataError, UsageError
from tests.creation.making import classes_of, examples, write_rows
from tests.creation.pixel_layouts import write
from tests.dicom_files import dicom_bytes, dicom_dataset

VIEW = scd.Label("ViewPosition")


def scan(path, number, **tags):
    """Noise of patient `number // 2`, in a study of its own."""
    random = np.random.default_rng(zlib.crc32(path.as_posix().encode()[-14:]))
    own = {
        "PatientID": f"MRN7714{number // 2}",
        "PatientName": f"Quixley^Zed{number // 2}",
        "StudyInstanceUID": f"1.2.99.{number}",
        "SeriesInstanceUID": f"1.2.98.{number}",
        "SOPInstanceUID": f"1.2.97.{number}",
        "ViewPosition": ("AP", "PA")[number % 2],
        "Modality": "CR",
    }
    values = random.integers(256, size=(18, 26), dtype=np.uint8)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(dicom_bytes(dicom_dataset(values, **own | tags)))


def scans(source, tags=lambda number: {}, count=8, suffix=".dcm"):
    for number in range(count):
        scan(source / f"train/s{number}{suffix}", number, **tags(number))


def groups(data_dir, name="things"):
    """The numbers of the images of each group, having checked that it lies in one fold."""
    members = collections.defaultdict(list)
    for row in scd.open_prepared(name, data_dir).examples:
        if row.group >= 0:
            members[row.group].append(row)
    assert all(len({row.split for row in rows}) == 1 for rows in members.values())
    return sorted(sorted(int(row.image_id[1:]) for row in rows) for rows in members.values())


PAIRS = [[0, 1], [2, 3], [4, 5], [6, 7]]
FOURS = [[0, 1, 2, 3], [4, 5, 6, 7]]


def test_patients_share_a_fold_unasked_and_nothing_gives_them_back(
    source, create, data_dir, capsys
):
    scans(source, suffix="")
    scan(source / "test/t0.dcm", 0)
    scan(source / "test/t1.dcm", 41)
    (source / "train/cut.dcm").write_bytes((source / "train/s0").read_bytes()[:-99])
    with pytest.warns(UserWarning, match="cut.dcm: the DICOM file is cut short") as warned:
        create(VIEW, test="test", skip_bad=True)
    assert groups(data_dir) == PAIRS
    printed = capsys.readouterr().err
    assert "patients: 4 by PatientID" in printed
    assert "1 of 2, such as 't0.dcm', share a patient with training images" in printed
    stored = examples("things", data_dir)
    assert [stored[name]["label"] for name in ("s0", "s1", "t0", "t1")] == [0, 1, 0, 1]
    assert scd.open_prepared("things", data_dir).manifest.summary["patient_links"] == [[0, 8]]
    every_byte = b"".join(file.read_bytes() for file in data_dir.rglob("*") if file.is_file())
    every_byte += (printed + "".join(str(each.message) for each in warned)).encode()
    hashed = hashlib.sha256(b"MRN77140").hexdigest()[:8].encode()
    for secret in (b"mrn7714", b"quixley", b"1.2.99.", b"1.2.98.", b"1.2.97.", hashed):
        assert secret not in every_byte.lower()


@pytest.mark.parametrize(
    ("tags", "expected"),
    [
        (lambda n: {"PatientID": "Anonymous"}, PAIRS),
        (
            lambda n: {"PatientID": "77", "PatientName": "", "StudyInstanceUID": f"1.{n // 4}"},
            FOURS,
        ),
        (lambda n: {"PatientID": f"r{n}", "StudyInstanceUID": f"1.{n // 4}"}, FOURS),
        (lambda n: {"StudyInstanceUID": "1.1"}, PAIRS),
        (
            lambda n: {
                "PatientID": "",
                "PatientName": "Doe^John",
                "StudyInstanceUID": "1.1",
                "SeriesInstanceUID": f"1.{n // 4}",
            },
            FOURS,
        ),
        (
            lambda n: {"PatientID": "ANON", "PatientName": "ANON"} if n > 3 else {},
            [[0, 1], [2, 3], [4], [5], [6], [7]],
        ),
        (
            lambda n: {"PatientID": f"p{n}", "StudyInstanceUID": f"1.{max(n, 4)}"},
            [[0, 1, 2, 3, 4], [5], [6], [7]],
        ),
    ],
    ids=["names", "constant id", "an id a file", "constant study", "series", "anonymous", "large"],
)
def test_anonymised_ids_neither_collapse_the_folds_nor_hide_a_leak(
    source, create, data_dir, tags, expected
):
    scans(source, tags)
    create(VIEW)
    assert groups(data_dir) == expected


def test_grouping_by_a_constant_id_falls_back_too(source, create, data_dir, capsys):
    scans(source, lambda number: {"PatientID": "77"})
    create(VIEW, group="PatientID")
    assert groups(data_dir) == PAIRS
    assert "4 by PatientName (8 images), since PatientID is" in capsys.readouterr().err


def test_a_group_and_the_patients_both_hold_and_a_tables_column_wins(source, create, data_dir):
    scans(source)
    rows = [[f"s{n}", "ab"[n % 2], "vwwxyzz-"[n], "XR"] for n in range(8)]
    write_rows(source / "train.csv", ["id", "state", "site", "modality"], rows)
    create(scd.Label("state"), table="train.csv", group="site", keep=["Modality", "ViewPosition"])
    assert groups(data_dir) == FOURS
    example = examples("things", data_dir)["s1"]
    assert (example["Modality"], example["ViewPosition"]) == (b"XR", b"PA")


def test_too_few_patients_are_refused_until_grouping_is_off(source, create, data_dir):
    scans(source)
    with pytest.raises(DataError, match=r"those of 4 patients.*--num-folds 4.*--no-group"):
        create(VIEW, num_folds=5)
    create(VIEW, num_folds=5, group=False)
    assert len(groups(data_dir)) == 8


def test_a_revision_puts_a_new_image_with_its_patient(source, create, data_dir):
    scans(source)
    create(VIEW, group="StudyInstanceUID")
    shutil.copytree(source / "train", source / "later/train")
    scan(source / "later/train/s8.dcm", 8, PatientID="MRN77140")
    scd.create("later", like="things", source="later", data_dir=data_dir)
    assert groups(data_dir, "later") == [[0, 1, 8], *PAIRS[1:]]
    write_rows(source / "folds.csv", ["id", "fold"], [[f"s{n}", n % 2] for n in range(8)])
    with pytest.raises(DataError, match="would part 4 sets"):
        create(VIEW, name="parted", folds="folds.csv")


def test_tags_are_kept_in_every_split_as_their_types_say(source, create, data_dir):
    tags = {
        "SpecificCharacterSet": ["", "ISO 2022 IR 87"],
        "ReferringPhysicianName": "Yamada^Tarou^^=山田^太郎",
        "PatientAge": "018M",
        "StudyDate": "20190131",
        "StudyTime": "0830",
        "ImageType": ["ORIGINAL", "PRIMARY"],
        "PixelSpacing": ["0.1390", "0.139"],
        "ImagePositionPatient": [1, 2, "-0030"],
        "SeriesNumber": 7,
        "StudyID": "12",
    }
    scans(source, lambda number: tags)
    scan(source / "test/t.dcm", 20, **tags | {"PatientAge": "061Y"})
    scan(source / "more/u.dcm", 21)
    expected = {
        "ReferringPhysicianName": "Yamada^Tarou=山田^太郎".encode(),
        "patient_age": 1.5,
        "StudyDate": b"2019-01-31",
        "StudyTime": b"08:30:00",
        "ImageType": b"ORIGINAL PRIMARY",
        "ImagePositionPatient_2": -30.0,
        "SeriesNumber": 7,
        "StudyID": b"12",
    }
    create(
        VIEW,
        test="test",
        unlabeled="more",
        keep=list(expected),
        stratify="Modality",
        per="SeriesInstanceUID",
        pixel_size="PixelSpacing",
    )
    stored = examples("things", data_dir)
    assert {name: stored["s3"][name] for name in expected} == expected
    assert (stored["s3"]["pixel_size"], stored["t"]["patient_age"]) == (139, 61)
    assert (stored["u"]["Modality"], stored["u"]["StudyDate"]) == (b"CR", b"")


@pytest.mark.parametrize("heading", [None, "SOPInstanceUID", "ImageId"])
def test_a_tag_gives_the_ids(source, create, data_dir, heading):
    scans(source)
    scan(source / "test/t.dcm", 20)
    target, table = VIEW, None
    if heading:
        rows = [[f"1.2.97.{n}", ("AP", "PA")[n % 2]] for n in range(8)]
        target, table = scd.Label("view"), write_rows(source / "train.csv", [heading, "view"], rows)
    create(target, table=table, id="SOPInstanceUID", test="test")
    stored = examples("things", data_dir)
    assert set(stored) == {f"1.2.97.{n}" for n in (*range(8), 20)}
    assert stored["1.2.97.3"]["label"] == 1


def test_a_damaged_file_has_one_fault_though_its_tags_are_needed(source, create):
    scans(source, count=4)
    (source / "train/cut.dcm").write_bytes((source / "train/s0.dcm").read_bytes()[:300])
    with pytest.raises(DataError) as raised:
        create(VIEW, per="SeriesInstanceUID")
    (fault,) = raised.value.faults
    assert (fault.image_id, "cut short" in fault.problem) == ("cut", True)


def test_a_ct_is_read_as_its_header_says_on_request(source, create, data_dir, capsys):
    for number in range(2):
        values = np.full((18, 26), 3096, np.uint16)
        values[4 : 9 + number, 4:9] = 40
        dataset = dicom_dataset(values, Modality="CT", BitsStored=12, StudyID=f"n{number}")
        write(source / f"train/s{number}.dcm", dicom_bytes(dataset))
    create(scd.Label("StudyID"))
    assert "--unsigned-ct" in capsys.readouterr().err
    create(scd.Label("StudyID"), name="declared", unsigned_ct=True)
    air = [examples(name, data_dir)["s0"]["image"][0, 0, 0] for name in ("things", "declared")]
    assert air == [-1000, 3096]


def test_a_studys_labels_share_a_scale_and_a_line(source, create, data_dir, capsys):
    for number in range(3):
        scan(source / f"train/{number}/s{number}.dcm", 2 * number)
    header = ["study", "a", "b", "c", "d", "side", "few", "many"]
    rows = [
        [0, "mild", "mild", "severe", "mild", "left", 0, 0],
        [1, "moderate", "severe", "severe", "", "right", 1, 1],
        [2, "severe", "mild", "severe", "mild", "left", 1, 2],
    ]
    table = write_rows(source / "train.csv", header, rows)
    create(list(map(scd.Label, header[1:])), images="train/{study}/{id}.dcm", table=table)
    features = scd.open_prepared("things", data_dir).features
    assert [features[name].num_classes for name in header[1:]] == [3, 3, 3, 3, 2, 2, 3]
    assert [examples("things", data_dir)["s1"][name] for name in "abcd"] == [1, 2, 2, -1]
    printed = capsys.readouterr().err
    assert "classes of 'a' and 3 more: 3, in this order: mild, moderate and severe" in printed
    assert "left blank: 1 label in 'd'" in printed


def test_a_misspelt_or_absent_tag_is_told_with_what_there_is(source, create):
    scans(source, count=2)
    with pytest.raises(UsageError, match=r"Did you mean 'Modality'\? The files have .*PatientID"):
        create(VIEW, keep=["Modalty"])
    with pytest.raises(DataError, match=r"has a value in the tag 'PatientSex'.*ViewPosition"):
        create(VIEW, keep=["PatientSex"])
    with pytest.raises(UsageError, match="Name each DICOM tag"):
        create(VIEW, keep=["*"])


BLEEDS = ["epidural", "sub_dural", "any"]


def long_rows():
    return [
        [f"s{n}_{name}", (n >> place) & 1] for n in range(8) for place, name in enumerate(BLEEDS)
    ]


def test_ids_that_end_in_a_class_are_read_and_submitted(source, create, data_dir, tmp_path):
    scans(source)
    scan(source / "test/t_1.dcm", 20)
    write_rows(source / "train.csv", ["ID", "Label"], long_rows() + long_rows()[3:9])
    write_rows(
        source / "sample_submission.csv", ["ID", "Label"], [[f"t_1_{n}", 0.5] for n in BLEEDS]
    )
    with pytest.raises(DataError, match="give --label-by ID with --multi-label"):
        create(scd.MultiLabel("Label"), table="train.csv")
    create(scd.MultiLabel("Label", by="ID"), table="train.csv", test="test")
    assert classes_of("things", data_dir) == ["any", "epidural", "sub_dural"]
    stored = examples("things", data_dir)
    assert [stored[name]["labels"].tolist() for name in ("s1", "s6")] == [[0, 1, 0], [1, 0, 1]]
    (recipe,) = data_dir.rglob("recipe.json")
    assert json.loads(recipe.read_text())["format"] == 4
    file = tmp_path / "submission.csv"
    scd.write_submission("things", [("t_1", np.array([0.75, 0.5, 0.25]))], file, data_dir=data_dir)
    assert file.read_text().split() == [
        "ID,Label", "t_1_epidural,0.5", "t_1_sub_dural,0.25", "t_1_any,0.75",
    ]  # fmt: skip
    create(scd.Value("Label", by="ID"), name="numbers", table="train.csv")
    assert examples("numbers", data_dir)["s6"]["values"].tolist() == [1, 0, 1]


def test_a_long_tables_faults_are_named(source, create):
    scans(source)
    rows = [*long_rows()[1:], ["s1_epidural", 0], ["s2_anny", 0], ["s9_any", 0], ["s9_epidural", 0]]
    write_rows(source / "train.csv", ["ID", "Label"], rows)
    with pytest.raises(DataError) as raised:
        create(scd.MultiLabel("Label", by="ID"), table="train.csv")
    assert [(fault.image_id, fault.row) for fault in raised.value.faults] == [
        ("s0", 2), ("s1", 25), ("s2", 26), ("s9", 27),
    ]  # fmt: skip
