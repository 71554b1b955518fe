"""DICOM files, against values written out in full and against pydicom's own reading."""

import io

import imagecodecs
import numpy as np
import pydicom
import pytest
from pydicom import uid
from pydicom.encaps import encapsulate

from sartorius_cassava_datasets.io.dicom import is_dicom, load_dicom, read_tags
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
    dataset, file = dicom_dataset(VALUES, SpecificCharacterSet="ISO_IR 100"), io.BytesIO()
    del dataset.file_meta
    pydicom.dcmwrite(file, dataset, implicit_vr=True, little_endian=True)
    assert is_dicom(file.getvalue())
    np.testing.assert_array_equal(load_dicom(file.getvalue()).pixels[..., 0], VALUES)


def test_tags_are_text():
    tags = read_tags(dicom_bytes(dicom_dataset(VALUES, PatientID="p1", PixelSpacing=[0.5, 0.25])))
    texts = [tags.text(name) for name in ("PatientID", "PixelSpacing", "Modality")]
    assert texts == ["p1", "0.5 0.25", ""]


@pytest.mark.filterwarnings("ignore::UserWarning")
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
