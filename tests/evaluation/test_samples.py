"""Submissions follow the sample's rows, columns and spellings."""

import numpy as np
import pytest

import sartorius_cassava_datasets as scd
from sartorius_cassava_datasets.evaluation import submission
from tests.evaluation import reference
from tests.evaluation.conftest import NAMES
from tests.toys import SIZE, build_toy, labels_feature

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
        ("names", "Id,Category", "RUST", "scab", "SCAB"),
        ("names", "Id,Category", "0.0", "scab", "1.0"),
        ("names", "Image,Id", "new rust", [0.1, 0.2, 0.7], "mildew scab"),
        ("binary", "id,target", '"0,5"', 0.75, "0.75"),
        ("binary", "id,target", "False", 1, "True"),
        ("lesions", "id,melanoma", "0.5", [0.75, 0.25], "0.75"),
        ("lesions", "id,is_melanoma", "0", "melanoma", "1"),
        ("signs", "id,label", "+ve", "-ve", "-ve"),
        ("mask", "id,rle", "-", 0 * CORNER, "-"),
        ("channels", "id,scab,rust,mildew", "-1,-1,-1", CHANNELS, "1 2,-1,-1"),
        ("objects", "id,rle,class", ",", CHANNELS * 0.9, "1 1 13 1,scab"),
        ("grades", "id_code,diagnosis", "1", 3, "10"),
        ("binary", "image_name,target", "0.5", np.float32([0.25]), "0.25"),
        ("binary", "image_name,target", "0", 1, "1"),
        ("labels", "image,labels", "rust", [0.9, 0.1, 0.6], "rust mildew"),
        ("labels", "image,labels", "0|1", [0.9, 0.1, 0.6], "0|2"),
        ("labels", "UID,mildew,rust,scab", "0,0,0", np.float32([0.9, 0.1, 0.6]), "0.6,0.9,0.1"),
        ("labels", "id,tags", "0 1 0", [0.9, 0.1, 0.6], "1 0 1"),
        ("labels", "id,scab,rust,mildew", "False,False,False", [1, 0, 0], "False,True,False"),
        ("names", "id,rust,scab,mildew", "NO,YES,NO", [0.1, 0.2, 0.7], "NO,NO,YES"),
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
    sample = rows("id,predicted,class", ",scab", ",mildew", ",rust")
    assert submit(kind, sample, output) == sample.replace(",scab", f"{runs},scab")


def test_a_sample_of_zeros_leaves_probabilities_to_the_user(submit):
    sample = rows("id,target", "0")
    with pytest.raises(scd.UsageError, match="probabilities=True"):
        submit("binary", sample, 0.75)
    with pytest.raises(scd.UsageError, match="only empty cells"):
        submit("binary", rows("id,target", ""), 0.75)
    assert submit("binary", sample, 0.75, threshold=0.8) == rows("id,target", "0")
    assert submit("binary", sample, 0.75, probabilities=True) == rows("id,target", "0.75")
    assert submit("binary", sample, 0.75, probabilities=False) == rows("id,target", "1")


@pytest.mark.parametrize(
    ("kind", "sample", "output", "message"),
    [
        ("names", rows("id,a,b", "0,0"), 0, "do not fit"),
        ("channels", rows("id,rle", ""), CHANNELS, "do not fit"),
        ("objects", rows("id,found", "1.0 0 0 50 50"), CORNER * 0.9, "do not fit"),
        ("mask", rows("id,PredictionString", "10 20 30 40"), CORNER, "do not fit"),
        ("objects", rows("id,rle,score", "1 1,1"), CHANNELS * 0.9, "do not fit"),
        ("objects", rows("id,class,rle", "rust,"), CORNER * 0.9, "no class"),
        ("names", rows("id,label", "0.5"), 0, "do not fit"),
        ("names", rows("id,label", "rust 0.5"), [0.1, 0.2, 0.7], "do not fit"),
        ("grades", rows("id,label", "mild"), 0, "do not fit"),
        ("names", rows("id,label", "class_rust"), 0, "do not fit"),
        ("names", rows("id,label", "LABEL_0"), 0, "do not fit"),
        ("names", ",id,label\n0,t0,rust\n1,t1,rust\n2,t2,rust\n", 0, "without a name"),
        ("labels", rows("id,tags", "0 0"), [1, 0, 0], "do not fit"),
        ("mask", rows("id,count", ""), CORNER, "do not fit"),
        ("mask", rows("id,target", "0"), CORNER, "do not fit"),
        ("mask", rows("id,prediction", "10 20 50 40"), CORNER, "do not fit"),
        ("pets", rows("id,purrs", "0.5"), [0.9, 0.1], "positive='cat'"),
        ("value", rows("id,label", "high"), 0, "do not fit"),
        ("names", rows("id,label", "rust scab"), 0, "a score for each class"),
        ("names", "t0,rust\nt1,rust\nt2,rust\n", 0, "no header"),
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


@pytest.mark.parametrize(
    ("kind", "sample", "output", "expected"),
    [
        ("binary", "id,y t0,0 t1,0.5 t2,0", 0.75, "id,y t0,0.75 t1,0.75 t2,0.75"),
        ("binary", "id,y t0,0 t1,1 t2,0", 0.75, "id,y t0,1 t1,1 t2,1"),
        ("labels", "id,y t0,0 t1,0;1 t2,0", [1, 0, 1], "id,y t0,0;2 t1,0;2 t2,0;2"),
        ("names", "y,id rust,t0 rust,t1 rust,t2", 1, "y,id scab,t0 scab,t1 scab,t2"),
    ],
)
def test_all_rows_of_the_sample_show_its_form(submit, kind, sample, output, expected):
    assert submit(kind, sample.replace(" ", "\n"), output).split() == expected.split()


def test_a_folder_keeps_a_sample_of_an_older_form_or_its_error(toy, tmp_path, monkeypatch):
    data, path = toy("binary"), tmp_path / "s.csv"
    prepared = scd.open_prepared(data.name, data.data_dir)
    monkeypatch.setattr(submission, "open_prepared", lambda *_: prepared)
    tests, folds = {f"t{n}": 1 for n in range(3)}, dict.fromkeys(data.ids, 0.75)
    old = {"columns": ["id", "y"], "ids": ["t2", "t0", "t1"], "first_row": ["t2", "0"]}
    monkeypatch.setitem(prepared.manifest.summary, "sample_submission", old)
    scd.write_submission(data.name, tests, path)
    assert path.read_text() == rows("id,y", "1")
    scd.write_submission(data.name, folds, path, split=None)
    assert path.read_text().split()[:2] == ["id,y", "0.png,0.75"]
    monkeypatch.setitem(prepared.manifest.summary, "sample_submission", {"error": "It is cut."})
    with pytest.raises(scd.DataError, match=r"(?s)It is cut.*sample="):
        scd.write_submission(data.name, tests, path)
    scd.write_submission(data.name, folds, path, split=None)
    assert data.score(path).score == 0.5


def test_the_alphabet_does_not_make_normal_the_positive_class(submit):
    sample = rows("id,target", "0.5")
    with pytest.raises(scd.DataError, match="positive='melanoma'"):
        submit("lesions", sample, [0.75, 0.25])
    assert submit("lesions", sample, [0.75, 0.25], positive="melanoma") == rows("id,target", "0.75")


def test_positive_does_not_invert_a_lone_probability(submit):
    with pytest.raises(scd.UsageError, match=r"\[p, 1 - p\] if p is that of 'melanoma'"):
        submit("lesions", rows("id,target", "0.5"), 0.75, positive="melanoma")
    assert submit("pets", rows("id,label", "0.5"), 0.75) == rows("id,label", "0.75")


def test_without_a_sample_a_lone_probability_is_not_rounded(submit):
    with pytest.raises(scd.UsageError, match="probabilities=True"):
        submit("pets", None, 0.25)
    assert "t0.png,0.25" in submit("pets", None, 0.25, probabilities=True)
    assert "t0.png,cat" in submit("pets", None, 0.25, probabilities=False)
    assert "t0.png,cat" in submit("pets", None, [0.75, 0.25])


@pytest.mark.parametrize(("kind", "probabilities"), [("pets", None), ("lesions", True)])
def test_a_file_for_score_keeps_a_lone_probability(toy, tmp_path, kind, probabilities):
    data, path = toy(kind), tmp_path / "s.csv"
    pairs = zip(data.ids, 0.1 + 0.2 * data.truth, strict=True)
    options = {"split": None, "data_dir": data.data_dir, "probabilities": probabilities}
    scd.write_submission(data.name, pairs, path, **options)
    assert data.score(path, metric="auc").score == 1


@pytest.mark.parametrize("mark", ";\t")
def test_the_samples_delimiter_is_kept(submit, mark):
    sample = rows("id,label", "rust").replace(",", mark)
    assert submit("names", sample, 1) == sample.replace("rust", "scab")


def test_the_datasets_own_spellings_serve_without_a_sample(tmp_path):
    train = [{"labels": [1, 0], "image_id": f"-{n}x"} for n in range(5)]
    name = build_toy(tmp_path, labels_feature(2), train, CLASSES=("a b", "c"), SEPARATOR="|")
    path, pairs = tmp_path / "s.csv", {f"-{n}x": [1, 1] for n in range(5)}
    scd.write_submission(name, pairs, path, split=None, data_dir=tmp_path)
    assert path.read_text().splitlines() == ["image_id,labels", *(f"{i},a b|c" for i in pairs)]
    assert scd.score(name, path, data_dir=tmp_path).score == pytest.approx(2 / 3)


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


def test_the_sample_that_the_build_saw_is_followed_or_nothing_is_written(download, tmp_path):
    name, source = "cassava_leaf_disease/32px", download("cassava_leaf_disease")
    ids = sorted(path.stem for path in (source / "test_images").iterdir())
    sample = source / "sample_submission.csv"

    def build(listed, data_dir):
        reference.write_rows(sample, "Id,Y", [(i, "cmd") for i in listed])
        scd.build(name, source=source, data_dir=data_dir)

    def written(data_dir, **options):
        path = data_dir / "s.csv"
        scd.write_submission(name, dict.fromkeys(ids, 0), path, data_dir=data_dir, **options)
        return path.read_text().split()

    build(ids[::-1], tmp_path / "a")
    assert written(tmp_path / "a") == ["Id,Y", *(f"{i},cbb" for i in ids[::-1])]
    build(["other"], tmp_path / "b")
    with pytest.raises(scd.DataError, match=r"lacks: 'other'.*sample=False"):
        written(tmp_path / "b")
    assert not (tmp_path / "b/s.csv").exists()
    assert written(tmp_path / "b", sample=False) == ["image_id,label", *(f"{i}.jpg,0" for i in ids)]

    sample.write_text("Id,Y\na,b,c\nd,e\nf,g\n")
    with pytest.raises(scd.DataError, match=r"(?s)cannot be read.*sample="):
        written(tmp_path / "a", source=source)
    other = reference.write_rows(tmp_path / "other.csv", "A,B", [(i, 4) for i in ids])
    assert written(tmp_path / "a", source=source, sample=other) == ["A,B", *(f"{i},0" for i in ids)]
    sample.unlink()
    assert written(tmp_path / "a", source=source) == ["Id,Y", *(f"{i},cbb" for i in ids)]
    for stage in (1, 2):
        (source / f"stage_{stage}_sample_submission.csv").write_text(other.read_text())
    with pytest.raises(scd.DataError, match="several sample submissions"):
        written(tmp_path / "a", source=source)


def test_a_test_image_that_the_build_left_out_is_read_from_the_source(download, tmp_path):
    name, source = "cassava_leaf_disease/32px", download("cassava_leaf_disease")
    first, *others = sorted(path.name for path in (source / "test_images").iterdir())
    scd.build(name, source=source, data_dir=tmp_path, exclude=[first])
    path = tmp_path / "s.csv"
    for sample in (None, False):
        with pytest.raises(scd.DataError, match=f"no row for '{first}'.*source="):
            pairs = dict.fromkeys(others, 0)
            scd.write_submission(name, pairs, path, data_dir=tmp_path, sample=sample)
    assert not path.exists()
    pairs = dict.fromkeys([first, *others], 0)
    scd.write_submission(name, pairs, path, data_dir=tmp_path, source=source)
    assert sorted(row["image_id"] for row in reference.read_rows(path)) == [first, *others]
