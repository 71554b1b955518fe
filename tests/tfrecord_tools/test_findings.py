"""What is inconsistent is pointed at, and every reader deals with it openly."""

import numpy as np
import pytest

import sartorius_cassava_datasets as scd
from tests.tfrecord_tools import plain
from tests.tfrecord_tools.helpers import assert_same, described, parsed, shapes_of

IMAGE = plain.photo(0, 24, 32)


def only_finding(report):
    (finding,) = report["findings"]
    return finding, [(place["file"], place["record"]) for place in finding["places"]]


def test_the_one_record_with_a_row_for_an_image_is_found(tmp_path, run_scd):
    images = [IMAGE[0] if n == 217 else IMAGE for n in range(351)]
    path = plain.write(tmp_path / "a.tfrecords", [{"image": plain.tensor(i)} for i in images])
    run = run_scd("inspect", path)
    assert run.code == 1
    assert "`image` is (24, 32, 3) in 350 records and (32, 3) in 1" in run.stdout
    assert "one row" in run.stdout
    assert f"{path}, record 217 (byte" in run.stdout
    with pytest.warns(scd.DataWarning, match="record 217"):
        everything, fitting = scd.read_tfrecords(path), scd.read_tfrecords(path, skip_bad=True)
    for dataset in (everything, parsed(path)):
        assert shapes_of(dataset) == {"image": None}
        assert_same(dataset, [{"image": image} for image in images])
    assert shapes_of(fitting) == {"image": (24, 32, 3)}
    assert len(list(fitting)) == 350


def test_a_row_in_every_record_is_noted_but_points_are_not(tmp_path):
    row = {"image": plain.tensor(IMAGE[0]), "points": plain.tensor(np.zeros((21, 3)))}
    path = plain.write(tmp_path / "a.tfrec", [row] * 2)
    finding, _ = only_finding(described(path))
    assert "`image` is (32, 3) in every record, which looks like one row" in finding["problem"]
    with pytest.warns(scd.DataWarning, match="one row"):
        scd.read_tfrecords(path)


def test_missing_keys_are_placed_and_filled(tmp_path):
    full = {"label": 2, "age": 0.5, "name": b"a", "box": [1, 2], "mask": plain.png(IMAGE)}
    first = plain.write(tmp_path / "test.tfrec", [{"id": 0}])
    plain.write(tmp_path / "train.tfrec", [{"id": 1, **full}] * 2)
    findings = described(tmp_path)["findings"]
    assert [f["key"] for f in findings] == sorted(full)
    assert findings[2]["problem"] == "`label` is missing in 1 of 3 records"
    assert findings[2]["places"] == [{"file": str(first), "record": 0, "offset": 0}]
    blank = {"label": -1, "age": np.nan, "name": b"", "box": np.zeros(0, np.int64)}
    expected = [{"id": 0, **blank, "mask": np.zeros((0, 0, 3), np.uint8)}]
    expected += [{"id": 1, **full, "mask": IMAGE}] * 2
    with pytest.warns(scd.DataWarning, match="is missing"):
        assert_same(scd.read_tfrecords(tmp_path), expected)
    assert_same(parsed(tmp_path), expected)


@pytest.mark.parametrize(
    ("usual", "odd", "words"),
    [
        (3, b"cmd", "is int64 in 3 records and text in 1"),
        (3, 3.0, "is int64 in 3 records and float in 1"),
        (plain.jpeg(IMAGE), IMAGE.tobytes(), "is a JPEG in 3 records and raw bytes in 1"),
        (IMAGE.tobytes(), plain.jpeg(IMAGE), "is raw bytes in 3 records and a JPEG in 1"),
        (plain.tensor(IMAGE), plain.tensor(IMAGE / 2), "and a serialized float64 tensor in 1"),
        (plain.jpeg(IMAGE), plain.jpeg(IMAGE)[:-40], "is an image cut short in 1 record"),
        (IMAGE.tobytes(), IMAGE[0].tobytes(), "is (24, 32, 3) in 3 records and 96 bytes in 1"),
    ],
    ids=range(7),
)
def test_a_change_between_shards_is_placed_and_never_read_in_silence(tmp_path, usual, odd, words):
    plain.write(tmp_path / "a.tfrec", [{"id": n, "value": usual} for n in range(3)])
    second = plain.write(tmp_path / "b.tfrec", [{"id": 3, "value": odd}])
    finding, places = only_finding(described(tmp_path))
    assert (words in finding["problem"], places) == (True, [(str(second), 0)])
    with pytest.raises(scd.DataError, match=r"b\.tfrec, record 0"):
        scd.read_tfrecords(tmp_path)
    with pytest.warns(scd.DataWarning):
        assert [int(r["id"]) for r in scd.read_tfrecords(tmp_path, skip_bad=True)] == [0, 1, 2]
    assert described(tmp_path, drop=["value"])["findings"] == []
    assert [int(row["id"]) for row in parsed(tmp_path)] == [0, 1, 2, 3]


def test_a_buffer_that_its_size_keys_do_not_fit_is_placed(tmp_path):
    rows = [{"data": IMAGE[:h].tobytes(), "height": h, "width": 32} for h in (8, 9, 10, 11)]
    rows[2]["height"] = 7
    path = plain.write(tmp_path / "a.tfrec", rows)
    finding, places = only_finding(described(path))
    assert "`height` and `width` call for in 1 record" in finding["problem"]
    assert places == [(str(path), 2)]


def test_shapes_are_static_exactly_where_all_records_agree(tmp_path):
    images = [IMAGE[:, :width] for width in [*range(1, 33), 32, 32]]
    rows = [{"image": plain.png(image), "tags": list(range(image.shape[1]))} for image in images]
    path = plain.write(tmp_path / "a.tfrec", rows)
    key = described(path)["keys"]["image"]
    assert key["shape_range"] == [[24, 1, 3], [24, 32, 3]]
    expected = [{**row, "image": image} for row, image in zip(rows, images, strict=True)]
    for dataset in (scd.read_tfrecords(path), parsed(path)):
        assert shapes_of(dataset) == {"image": (24, None, 3), "tags": (None,)}
        assert_same(dataset, expected)


def test_a_stray_grey_png_among_colour_jpegs_is_noted_and_decoded(tmp_path):
    images = [plain.jpeg(IMAGE), plain.jpeg(IMAGE), plain.png(IMAGE[..., :1])]
    path = plain.write(tmp_path / "a.tfrec", [{"image": image} for image in images])
    assert [(f["kind"], f["fault"]) for f in described(path)["findings"]] == [
        ("shape", False),
        ("type", False),
    ]
    for dataset in (scd.read_tfrecords(path), parsed(path)):
        *_, last = dataset.as_numpy_iterator()
        np.testing.assert_array_equal(last["image"], IMAGE[..., :1].repeat(3, axis=2))


def test_a_wrong_count_in_a_name_and_nan_are_noted(tmp_path, run_scd):
    plain.write(tmp_path / "ld_train00-1338.tfrec", [{"a": [1.5, float("nan")] * 99}, {"a": 9.0}])
    plain.write(tmp_path / "train-00007.tfrec", [{"a": -2.0}])
    run = run_scd("inspect", tmp_path)
    assert run.code == 0
    assert run.stdout.count("the name promises") == 1
    assert "promises 1338 records, and the file has 2" in run.stdout
    assert "`a` holds NaN or infinity in 1 record" in run.stdout
    assert "range -2 to 9" in run.stdout


def test_counts_and_ranges_stay_exact_past_what_is_kept(tmp_path):
    rows = [{"id": n, "name": b"n" * (n + 1), "label": n % 2} for n in range(1500)]
    keys = described(plain.write(tmp_path / "a.tfrec", rows))["keys"]
    assert (keys["id"]["range"], keys["id"]["value_counts"]) == ([0, 1499], None)
    assert keys["name"]["bytes_per_value"] == [1, 1500]
    assert keys["label"]["value_counts"] == {"0": 750, "1": 750}
