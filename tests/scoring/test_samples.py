"""Submissions follow the sample's rows, columns and spellings."""

import numpy as np
import pytest

import sartorius_cassava_datasets as scd
from tests.scoring import reference
from tests.scoring.conftest import NAMES
from tests.toys import SIZE

CORNER = np.zeros(SIZE, np.uint8)
CORNER[0, :2] = 1
CHANNELS = np.stack([0 * CORNER, CORNER, 0 * CORNER], axis=2)


@pytest.fixture
def submit(toy, tmp_path):
    def run(kind, sample, output, **options):
        if sample is not None:
            (tmp_path / "sample.csv").write_text(sample)
            options["sample"] = tmp_path / "sample.csv"
        pairs = {f"t{number}.png": output for number in range(3)}
        data, path = toy(kind), tmp_path / "submission.csv"
        scd.write_submission(data.name, pairs, path, data_dir=data.data_dir, **options)
        return path.read_text()

    return run


def rows(header, *cells):
    return "".join([f"{header}\n", *(f"t{n},{cell}\n" for cell in cells for n in (2, 0, 1))])


@pytest.mark.parametrize(
    ("kind", "header", "shown", "output", "expected"),
    [
        ("names", "Id,Category", "rust", [0.1, 0.7, 0.2], "scab"),
        ("names", "Id,Category", "0", "scab", "1"),
        ("names", "id,scab,rust,mildew", "0.3,0.3,0.3", [0.1, 0.7, 0.2], "0.7,0.1,0.2"),
        ("names", "id,c0,c1,c2", "0,0,0", 2, "0,0,1"),
        ("grades", "id_code,diagnosis", "1", 3, "10"),
        ("binary", "image_name,target", "0.5", np.float32([0.25]), "0.25"),
        ("binary", "image_name,target", "0", 1, "1"),
        ("labels", "image,labels", "rust", [0.9, 0.1, 0.6], "rust mildew"),
        ("labels", "image,labels", "0|1", [0.9, 0.1, 0.6], '"0|2"'),
        ("labels", "UID,mildew,rust,scab", "0,0,0", np.float32([0.9, 0.1, 0.6]), "0.6,0.9,0.1"),
        ("value", "Id,Pawpularity", "50.0", [-1.5], "-1.5"),
        ("mask", "id,rle_mask", "1 1", CORNER, "1 1 13 1"),
        ("channels", "id,scab,rust,mildew", ",,", CHANNELS, "1 2,,"),
        ("objects", "ImageId,EncodedPixels", "1 2", CORNER * 0.9, "1 1 13 1"),
        ("objects", "id,class,rle", "rust,", CHANNELS * 0.9, "scab,1 1 13 1"),
        ("objects", "id,rle,class", "1 1,0", CHANNELS * 0.9, "1 1 13 1,1"),
    ],
)
def test_the_sample_is_followed(submit, kind, header, shown, output, expected):
    assert submit(kind, rows(header, shown), output) == rows(header, expected)


@pytest.mark.parametrize(
    ("kind", "output", "runs"),
    [("channels", CHANNELS, "1 2"), ("class_map", 2 * CORNER, "1 1 13 1")],
)
def test_a_row_a_class_keeps_the_samples_order(submit, kind, output, runs):
    sample = rows("id,class,predicted", "scab,", "mildew,", "rust,")
    assert submit(kind, sample, output) == sample.replace("scab,", f"scab,{runs}")


def test_a_sample_of_zeros_leaves_probabilities_to_the_user(submit):
    sample = rows("id,target", "0")
    with pytest.warns(scd.DataWarning, match="probabilities=True"):
        assert submit("binary", sample, 0.75) == rows("id,target", "1")
    assert submit("binary", sample, 0.75, probabilities=True) == rows("id,target", "0.75")
    assert submit("binary", sample, 0.75, probabilities=False) == rows("id,target", "1")


@pytest.mark.parametrize(
    ("kind", "sample", "output", "message"),
    [
        ("names", rows("id,a,b", "0,0"), 0, "do not fit"),
        ("channels", rows("id,rle", ""), CHANNELS, "do not fit"),
        ("names", rows("id,label", "0") + "t9,0\n", 0, "lacks: 't9'"),
        ("names", rows("id,label", "0", "1"), 0, "several rows for 't2'"),
        ("channels", rows("id,class,rle", "rust,", "rot,"), CHANNELS, "'rot' is not a known"),
        ("names", rows("id,c0,c1,c2", "0,0,0"), [-1.0, 3, 0], "softmax"),
    ],
)
def test_what_does_not_fit_is_refused(submit, tmp_path, kind, sample, output, message):
    with pytest.raises(scd.DataError, match=message):
        submit(kind, sample, output)
    assert not (tmp_path / "submission.csv").exists()


def test_an_image_that_the_sample_lacks_is_named(submit):
    with pytest.warns(scd.DataWarning, match="no row for 't0.png' and 't1.png'"):
        assert submit("names", "id,y\nt2.png,rust\n", 1) == "id,y\nt2.png,scab\n"


@pytest.mark.parametrize(
    "kind", ["names", "grades", "labels", "value", "mask", "channels", "class_map", "objects"]
)
def test_without_a_sample_the_truth_survives_a_round_trip(toy, tmp_path, kind):
    data, path = toy(kind), tmp_path / "s.csv"
    outputs = data.truth
    if kind == "objects":
        outputs = [{"masks": list(masks), "labels": NAMES} for masks in outputs]
    options = {"split": "fold0+fold1+fold2+fold3+fold4", "data_dir": data.data_dir}
    scd.write_submission(data.name, zip(data.ids, outputs, strict=True), path, **options)
    assert data.score(path).score == (kind != "value")


def test_a_download_needs_nothing_prepared(download, tmp_path):
    source, path = download("cassava_leaf_disease"), tmp_path / "s.csv"
    ids = [row["image_id"] for row in reference.read_rows(source / "sample_submission.csv")][::-1]
    reference.write_rows(source / "sample_submission.csv", "image_id,label", [(i, 4) for i in ids])
    options = {"source": source, "data_dir": tmp_path / "nothing"}
    scd.write_submission("cassava_leaf_disease/64px", dict.fromkeys(ids, "cgm"), path, **options)
    assert path.read_text().split() == ["image_id,label", *(f"{key},2" for key in ids)]
    assert not (tmp_path / "nothing").exists()


def test_the_sample_that_the_build_saw_is_followed_while_it_fits(download, tmp_path):
    name, source = "cassava_leaf_disease/32px", download("cassava_leaf_disease")
    ids = sorted(path.stem for path in (source / "test_images").iterdir())

    def written(listed, data_dir):
        reference.write_rows(source / "sample_submission.csv", "Id,Y", [(i, "cmd") for i in listed])
        scd.build(name, source=source, data_dir=data_dir)
        scd.write_submission(name, dict.fromkeys(ids, 0), tmp_path / "s.csv", data_dir=data_dir)
        return (tmp_path / "s.csv").read_text().split()

    assert written(ids[::-1], tmp_path / "a") == ["Id,Y", *(f"{i},cbb" for i in ids[::-1])]
    with pytest.warns(scd.DataWarning, match="lacks: 'other'"):
        assert written(["other"], tmp_path / "b") == ["Id,Y", *(f"{i}.jpg,cbb" for i in ids)]
