"""Bands, DICOM files and slides in exports, pictures and reports."""

import json

import numpy as np
import pytest
import tensorflow_datasets as tfds
import tifffile
from PIL import Image

import sartorius_cassava_datasets as scd
from sartorius_cassava_datasets import reports
from sartorius_cassava_datasets.exports.export_files import export_files
from sartorius_cassava_datasets.exports.export_records import export_records
from sartorius_cassava_datasets.pictures import draw_examples, example_sheet
from sartorius_cassava_datasets.store.prepared import Prepared
from sartorius_cassava_datasets.tfrecord_tools.inspection import inspect_records
from sartorius_cassava_datasets.tfrecord_tools.preview import draw_records
from tests.creation.pixel_layouts import noise, save_dicom
from tests.exports.readers import read_records
from tests.helpers import read_csv
from tests.toys import build_toy

NO_DATA = -9999


def bands(number):
    """Its last channel has no data at all."""
    values = np.random.default_rng(number).normal(0, 100, (8, 10, 5)).astype(np.float32)
    values[0, 0, 0], values[..., 4] = np.nan, NO_DATA
    return values


@pytest.fixture(scope="module")
def fields(tmp_path_factory):
    data_dir = tmp_path_factory.mktemp("fields")
    features = {
        "instance_map": tfds.features.Image(shape=(None, None, 1), dtype=np.uint16),
        "image": tfds.features.Tensor(shape=(None, None, 5), dtype=np.float32, encoding="zlib"),
    }
    ids = np.pad(np.ones((2, 2, 1), np.uint16), [(1, 5), (1, 7), (0, 0)])
    train = [{"image": bands(number), "instance_map": ids} for number in range(5)]
    return build_toy(data_dir, features, train, test=0, NO_DATA=NO_DATA), data_dir


def images_of(out, read):
    return {line["image_id"]: read(out / line["file"]) for line in read_csv(out / "images.csv")}


@pytest.mark.parametrize("flags", [["folders"], ["coco", "--keep-values"]])
def test_tiffs_keep_every_value_and_the_mark_of_no_data(flags, fields, export):
    out, _ = export(*fields, *flags)
    np.testing.assert_equal(
        images_of(out, tifffile.imread), {f"{n}.png": bands(n) for n in range(5)}
    )
    with tifffile.TiffFile(next(out.rglob("*.tif"))) as tiff:
        assert tiff.pages.first.tags["GDAL_NODATA"].value == "-9999"  # As integers need it too.


def test_float_records_keep_every_value(fields, tmp_path):
    export_records(fields[0], "dense", tmp_path, data_dir=fields[1])
    assert {row["image"] for row in read_records(tmp_path)} == {
        bands(n).tobytes() for n in range(5)
    }


@pytest.mark.filterwarnings("ignore:.*a guess")
@pytest.mark.parametrize("key", ["image", "image/value"])
def test_exported_and_prepared_records_are_read_back(key, fields, tmp_path):
    folder = scd.open_prepared(*fields).path
    if key == "image":
        export_records(fields[0], "dense", folder := tmp_path, data_dir=fields[1])
    inspection = inspect_records([folder])
    (field,) = (field for field in inspection.fields if field.key == key)
    assert (field.dtype, field.shape) == ("float32", (8, 10, 5))
    found = {record[key].tobytes() for record in scd.read_tfrecords(folder).as_numpy_iterator()}
    assert found == {bands(number).tobytes() for number in range(5)}
    assert (np.asarray(draw_records(inspection)) == (255, 0, 255)).all(axis=2).any()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({}, "8-bit pictures.* 5 channels of float32.*--channels 1,2,3"),
        ({"window": (0, 100)}, "1 channel or 3"),
        ({"channels": [0]}, "no channel '0', only 1, 2"),
        ({"channels": [1], "keep_values": True}, "cannot go with"),
    ],
)
def test_a_layout_of_pictures_narrows_nothing_unasked(options, message, fields, tmp_path):
    with pytest.raises(scd.UsageError, match=message):
        export_files(fields[0], "yolo", tmp_path / "out", data_dir=fields[1], **options)
    assert not (tmp_path / "out").exists()


def test_a_window_and_channels_make_the_picture(fields, export):
    out, summary = export(*fields, "yolo", "--channels", "3,2,1", "--window", "0.5,256")
    wanted = np.clip(bands(2)[..., [2, 1, 0]] + 127.5, 0, 255)
    wanted[0, 0] = 0
    np.testing.assert_allclose(images_of(out, Image.open)["2.png"], wanted, atol=0.501)
    assert "channels 3, 2, 1; window 0.5/256" in " ".join(summary["notes"])


def test_a_sheet_has_every_channel_with_its_share_of_no_data(fields, monkeypatch):
    monkeypatch.setattr(example_sheet, "grid", lambda tiles, **_: [tile.caption for tile in tiles])
    captions = draw_examples(scd.open_prepared(*fields), count=1)
    assert [text.split("\n")[0] for text in captions[3:]] == [f"channel {n}" for n in range(1, 6)]
    assert [text.partition("no data, ")[2] for text in captions[3:]] == [
        "1.25%",
        "",
        "",
        "",
        "100%",
    ]


def test_the_report_measures_channels_without_their_no_data(fields, tmp_path):
    findings = reports.report(scd.open_prepared(*fields), tmp_path / "report.html")
    first, *_, last = json.loads(json.dumps(findings, allow_nan=False))["pixels"]["channels"]
    values = np.float64([bands(number)[..., 0] for number in range(5)])
    wanted = [np.nanmin(values), np.nanmean(values), np.nanmax(values), 1 / 80]
    assert [first[key] for key in ("min", "mean", "max", "no_data")] == pytest.approx(wanted)
    assert (last["mean"], last["no_data"]) == (None, 1)


@pytest.mark.parametrize("keep", [[], ["PatientID"]])
def test_a_patient_reaches_no_output_unasked(keep, tmp_path):
    for number in range(4):
        tags = {"PatientID": f"SECRET{number // 2}", "PatientName": "SECRET^Name"}
        save_dicom(tmp_path / f"in/{'ab'[number % 2]}/{number}.dcm", noise(number), **tags)
    where, out = {"data_dir": tmp_path / "data"}, tmp_path / "out"
    options = {"target": scd.Label(), "group": "PatientID", "keep": keep, "num_folds": 2}
    scd.create("chests", images=tmp_path / "in", **options, **where)
    name = "chests/original"
    export_files(name, "folders", out, **where)
    findings = reports.report(scd.open_prepared(name, **where), out / "report.html")
    assert len(findings["groups"]) == 2
    texts = [findings, scd.croissant(name, **where), scd.diff(name, name, **where)]
    texts += [file.read_bytes() for file in out.rglob("*.*")]
    assert "SECRET" not in repr(texts)
    assert ("SECRET" in scd.to_frame(name, **where).to_csv()) == bool(keep)


@pytest.mark.filterwarnings("ignore:.*left out as blank")
def test_a_slide_is_shown_audited_and_exported_by_its_tiles(tmp_path, export, monkeypatch):
    (tmp_path / "in").mkdir()
    slides = {name: noise(seed, (64, 96, 3), high=180) for seed, name in enumerate("ab")}
    for name, pixels in slides.items():
        pixels[:, :32] = 255
        tifffile.imwrite(tmp_path / f"in/{name}.svs", pixels, tile=(32, 32), photometric="rgb")
    # The first mask lies in a blank tile.
    (tmp_path / "train.csv").write_text("id,runs\na,1 6\nb,2561 10\n")
    scd.create(
        "tissue",
        images=tmp_path / "in",
        table=tmp_path / "train.csv",
        target=scd.Runs("runs", order="columns"),
        resolutions=["1um_tile32"],
        pixel_size=1,
        min_tissue=0.5,
        num_folds=2,
        data_dir=tmp_path,
    )
    monkeypatch.setattr(Prepared, "_to_join", lambda *_: pytest.fail("A slide was joined."))
    prepared = scd.open_prepared("tissue/1um_tile32", tmp_path)
    findings = reports.report(prepared, tmp_path / "report.html")
    lost = [each["image_id"] for each in findings["suspects"] if each["kind"] == "lost to resizing"]
    assert lost == ["a"]

    out, _ = export("tissue/1um_tile32", tmp_path, "coco")
    lines = read_csv(out / "images.csv")
    assert sorted(int(line["left"]) for line in lines) == [32] * 4 + [64] * 4
    for line in lines:
        wanted = slides[line["image_id"]][int(line["top"]) :, int(line["left"]) :][:32, :32]
        np.testing.assert_array_equal(Image.open(out / line["file"]), wanted)

    monkeypatch.setattr(example_sheet, "grid", lambda tiles, **_: tiles)
    tiles = draw_examples(prepared)
    assert sorted(tile.caption[0] for tile in tiles[::6]) == ["a", "b"]
    assert all(np.asarray(mask.image).any() for mask in tiles[1::6])
