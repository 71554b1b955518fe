"""DICOM files, against values written out in full and against pydicom's own reading."""

import io
import tracemalloc

import imagecodecs
import numpy as np
import pydicom
import pytest
from pydicom import uid
from pydicom.encaps import encapsulate

from sartorius_cassava_datasets.io.dicom import is_dicom, load_dicom, load_dicom_mask, read_tags
from sartorius_cassava_datasets.io.dicom_headers import DicomHeaders
from sartorius_cassava_datasets.io.handles import File
from sartorius_cassava_datasets.io.sources import FolderSource
from tests.dicom_files import dicom_bytes, dicom_dataset

VALUES = np.arange(12 * 16, dtype=np.uint16).reshape(12, 16) * 21
ENCODERS = {
    uid.JPEG2000Lossless: lambda values: imagecodecs.jpeg2k_encode(values, codecformat="j2k"),
    uid.JPEGLSLossless: imagecodecs.jpegls_encode,
    uid.JPEGLosslessSV1: lambda values: imagecodecs.jpeg8_encode(
        values, lossless=True, bitspersample=16
    ),
}


def compressed(values, syntax, edit=bytes, **tags):
    dataset = dicom_dataset(values, **tags)
    if syntax == uid.RLELossless:
        dataset.compress(syntax, encoding_plugin="pydicom")
    else:
        dataset.PixelData = encapsulate([edit(ENCODERS[syntax](values.view(np.uint16)))])
        dataset.file_meta.TransferSyntaxUID = syntax
    return dicom_bytes(dataset)


@pytest.mark.parametrize("syntax", [*ENCODERS, uid.RLELossless], ids=lambda syntax: syntax.keyword)
def test_every_codec_gives_the_signed_values_after_the_rescale(syntax):
    values = VALUES.astype(np.int16) - 2000
    data = compressed(values, syntax, BitsStored=12, RescaleSlope=1, RescaleIntercept=-1024)
    pixels = load_dicom(data).pixels
    assert pixels.dtype == np.int16
    np.testing.assert_array_equal(pixels[..., 0], values - 1024)


def test_bits_above_the_stored_ones_do_not_count():
    pixels = load_dicom(dicom_bytes(dicom_dataset(VALUES | 0x8000, BitsStored=12))).pixels
    np.testing.assert_array_equal(pixels[..., 0], VALUES)


@pytest.mark.parametrize(
    ("slope", "intercept", "dtype"), [(1, 0, "u2"), (2, 5, "u2"), (1, -1024, "i2"), (0.5, 0, "f4")]
)
def test_monochrome1_is_mirrored_over_its_possible_range(slope, intercept, dtype):
    tags = {"BitsStored": 12, "RescaleSlope": slope, "RescaleIntercept": intercept}
    image = load_dicom(
        dicom_bytes(dicom_dataset(VALUES, PhotometricInterpretation="MONOCHROME1", **tags))
    )
    own = VALUES.astype(float) * slope + intercept
    assert image.pixels.dtype == dtype
    np.testing.assert_array_equal(image.pixels[..., 0], (4095.0 - VALUES) * slope + intercept)
    np.testing.assert_array_equal(image.mirror - image.pixels[..., 0].astype(float), own)


def test_values_past_int16_are_widened_and_never_wrapped():
    values = np.array([[0, 65535]], np.uint16)
    pixels = load_dicom(dicom_bytes(dicom_dataset(values, RescaleIntercept=-1024))).pixels
    assert pixels.ravel().tolist() == [-1024, 64511]


def test_frames_are_channels():
    frames = np.stack([VALUES, VALUES + 1, VALUES + 2])
    dataset = dicom_dataset(VALUES, NumberOfFrames=3, PixelData=frames.tobytes())
    np.testing.assert_array_equal(load_dicom(dicom_bytes(dataset)).pixels, np.dstack(frames))


def test_a_file_without_a_preamble_is_read():
    dataset, file = dicom_dataset(VALUES), io.BytesIO()
    del dataset.file_meta
    pydicom.dcmwrite(file, dataset, implicit_vr=True, little_endian=True)
    assert is_dicom(file.getvalue())
    np.testing.assert_array_equal(load_dicom(file.getvalue()).pixels[..., 0], VALUES)


def test_tags_are_text():
    tags = read_tags(dicom_bytes(dicom_dataset(VALUES, PatientID="p1", PixelSpacing=[0.5, 0.25])))
    texts = [tags.text(name) for name in ("PatientID", "PixelSpacing", "Modality")]
    assert texts == ["p1", "0.5 0.25", ""]


@pytest.mark.parametrize("syntax", [None, *ENCODERS, uid.RLELossless])
def test_a_cut_file_is_refused(syntax):
    data = compressed(VALUES, syntax) if syntax else dicom_bytes(dicom_dataset(VALUES))
    for length in range(132, len(data) - 8, 23):
        with pytest.raises(ValueError, match=r"^the DICOM file"):
            load_dicom(data[:length])


@pytest.mark.parametrize("syntax", ENCODERS)
def test_a_cut_frame_or_one_of_another_size_is_refused(syntax):
    with pytest.raises(ValueError, match="frame is cut short"):
        load_dicom(compressed(VALUES, syntax, edit=lambda frame: frame[:-10]))
    with pytest.raises(ValueError, match="header has 12 x 16 pixels, and its compressed frame 16"):
        load_dicom(compressed(VALUES, syntax, Rows=16, Columns=12))


def test_a_header_past_the_limit_is_refused():
    with pytest.raises(ValueError, match="60000 x 60000 pixels; the limit"):
        load_dicom(dicom_bytes(dicom_dataset(VALUES, Rows=60000, Columns=60000)))


def test_signed_values_that_a_ct_declares_unsigned_are_mended():
    tags = {"Modality": "CT", "BitsStored": 12, "RescaleIntercept": 0}
    units = np.full((12, 16), -1000, np.int16)
    units[5, 5:9] = -1024, -90, 40, 3000
    for stored in (units.view(np.uint16), units.view(np.uint16) & 0xFFF):
        pixels = load_dicom(dicom_bytes(dicom_dataset(stored, **tags))).pixels
        np.testing.assert_array_equal(pixels[..., 0], units)
    padded = np.array([[-2000, 40]], np.int16).view(np.uint16)
    assert load_dicom(dicom_bytes(dicom_dataset(padded, **tags))).pixels.min() == -2000
    wrapped = dicom_bytes(dicom_dataset(units.view(np.uint16), **tags))
    declared = load_dicom(wrapped, unsigned_ct=True).pixels
    assert declared[5, 4:9, 0].tolist() == [3096, 3072, 4006, 40, 3000]


@pytest.mark.parametrize(
    ("values", "modality"),
    [
        (np.pad(np.full((8, 8), 3100), 2, constant_values=40), "CT"),
        (np.pad(np.full((8, 8), 4095), (0, 4), constant_values=40), "CT"),
        (np.linspace(2000, 4000, 144).reshape(12, 12), "CT"),
        (np.full((12, 12), 3100), "MR"),
    ],
    ids=["implant", "metal at the rim", "bright", "not CT"],
)
def test_honest_bright_values_stay(values, modality):
    values = values.astype(np.uint16)
    data = dicom_bytes(dicom_dataset(values, Modality=modality, BitsStored=12, RescaleIntercept=0))
    np.testing.assert_array_equal(load_dicom(data).pixels[..., 0], values)


def test_a_mask_has_its_own_values_and_one_frame():
    mask = (VALUES > 2000).astype(np.uint8)
    data = dicom_bytes(dicom_dataset(mask, PhotometricInterpretation="MONOCHROME1"))
    np.testing.assert_array_equal(load_dicom_mask(data)[..., 0], mask)
    frames = dicom_dataset(mask, NumberOfFrames=3, PixelData=mask.tobytes() * 3)
    with pytest.raises(ValueError, match="3 frames, and any could be the mask"):
        load_dicom_mask(dicom_bytes(frames))


def test_a_deflated_file_is_unpacked_no_further_than_its_pixels():
    dataset = dicom_dataset(VALUES, DataSetTrailingPadding=bytes(4 << 20))
    dataset.file_meta.TransferSyntaxUID = uid.DeflatedExplicitVRLittleEndian
    data = dicom_bytes(dataset)
    tracemalloc.start()
    pixels = load_dicom(data).pixels
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    np.testing.assert_array_equal(pixels[..., 0], VALUES)
    assert peak < 1 << 20


def item(**tags):
    dataset = pydicom.Dataset()
    for keyword, value in tags.items():
        setattr(dataset, keyword, value)
    return dataset


@pytest.mark.parametrize("syntax", [uid.ExplicitVRLittleEndian, uid.ImplicitVRLittleEndian])
def test_tables_and_rescales_in_sequences_are_applied(syntax):
    def pixels(values, **tags):
        dataset = dicom_dataset(np.array([values], np.uint8), **tags)
        dataset.file_meta.TransferSyntaxUID = syntax
        return load_dicom(dicom_bytes(dataset)).pixels[0].tolist()

    table = item(LUTDescriptor=[3, 1, 16])
    table.add_new("LUTData", "OW", np.array([7, 900, 60000], "<u2").tobytes())
    assert pixels([0, 2, 3, 9], ModalityLUTSequence=[table]) == [[7], [900], [60000], [60000]]
    frames = [
        item(PixelValueTransformationSequence=[item(RescaleSlope=slope, RescaleIntercept=-5)])
        for slope in (1, 3)
    ]
    enhanced = {"NumberOfFrames": 2, "PixelData": bytes([1, 2, 3, 200])}
    assert pixels([0, 0], PerFrameFunctionalGroupsSequence=frames, **enhanced) == [
        [-4, 4], [-3, 595],
    ]  # fmt: skip
    palette = {"PhotometricInterpretation": "PALETTE COLOR"}
    for number, colour in enumerate(("Red", "Green", "Blue")):
        palette[f"{colour}PaletteColorLookupTableDescriptor"] = [2, 0, 16]
        palette[f"{colour}PaletteColorLookupTableData"] = np.array([number, 999], "<u2").tobytes()
    assert pixels([1, 0], **palette) == [[999, 999, 999], [0, 1, 2]]


def test_pixels_of_another_length_than_the_headers_are_refused():
    with pytest.raises(ValueError, match="has 384 bytes of pixels, and its header asks for 192"):
        load_dicom(dicom_bytes(dicom_dataset(VALUES, Rows=6)))


def test_a_report_holds_no_image():
    dataset = dicom_dataset(VALUES)
    del dataset.Rows, dataset.Columns, dataset.PixelData
    with pytest.raises(ValueError, match="holds no image"):
        load_dicom(dicom_bytes(dataset))


@pytest.mark.filterwarnings("error")
def test_a_header_is_read_once_from_the_files_head(tmp_path, monkeypatch):
    large = np.zeros((400, 400), np.uint16)
    data = dicom_bytes(dicom_dataset(large, ImageComments="x" * 9000, StudyInstanceUID="1.2.3456"))
    (tmp_path / "a.dcm").write_bytes(data.replace(b"1.2.3456", b"ID_9aad9"))
    source, counts = FolderSource(str(tmp_path)), []
    head = source.head
    monkeypatch.setattr(source, "head", lambda path, n: counts.append(n) or head(path, n))
    headers = DicomHeaders(["Rows"])
    for _ in range(2):
        header = headers.of(File(source, "a.dcm"))
    assert (header.study, header.cells, header.shape) == ("ID_9aad9", ("400",), (400, 400, 1))
    assert counts == [4096, 65536]
