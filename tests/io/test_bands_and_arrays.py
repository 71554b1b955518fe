"""TIFFs of any bands and .npy files, against the arrays that were written."""

import io

import numpy as np
import pytest
import tifffile

from sartorius_cassava_datasets.io.npy import load_npy
from sartorius_cassava_datasets.io.tiff_bands import load_bands

VALUES = np.random.default_rng(0).integers(-900, 900, (20, 24, 5))
FIRST = np.moveaxis(VALUES, 2, 0)


def written(write, values, **options):
    file = io.BytesIO()
    write(file, values, **options)
    return file.getvalue()


@pytest.mark.parametrize("dtype", ["<i2", ">i2", "f2", "f4"])
@pytest.mark.parametrize(
    ("values", "options"),
    [
        (VALUES, {"planarconfig": "contig"}),
        (FIRST, {"planarconfig": "separate", "compression": "zlib"}),
        (FIRST, {"metadata": None}),
        (FIRST[None, None], {"planarconfig": "separate", "tile": (16, 16), "compression": "lzw"}),
    ],
    ids=["pixels", "planes", "pages", "tiles"],
)
def test_bands_come_last_however_they_lie(values, options, dtype):
    data = written(tifffile.imwrite, values.astype(dtype), photometric="minisblack", **options)
    pixels, _ = load_bands(data)
    assert pixels.dtype == np.dtype(dtype).newbyteorder("=")
    np.testing.assert_array_equal(pixels, VALUES)
    with pytest.raises(ValueError, match=r"^the TIFF"):
        load_bands(data[: len(data) * 2 // 3])


def test_no_data_is_read_from_its_tag():
    tag = (42113, "s", 0, "-9999", True)
    data = written(tifffile.imwrite, VALUES[..., 0].astype("i2"), extratags=[tag])
    assert load_bands(data)[1].no_data == -9999


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize(("values", "axis"), [(VALUES, -1), (FIRST, 0)])
def test_an_array_is_read_in_either_order(values, axis, order):
    data = written(np.save, values.astype(">f2", order=order))
    np.testing.assert_array_equal(load_npy(data, axis), VALUES)
    with pytest.raises(ValueError, match="bytes of values"):
        load_npy(data[:-2], axis)


def test_pickles_and_huge_headers_are_refused():
    with pytest.raises(ValueError, match="pickled"):
        load_npy(written(np.save, np.array([[{}]])))
    header = {"descr": "<f4", "fortran_order": False, "shape": (10**5, 10**5)}
    with pytest.raises(ValueError, match="the limit is"):
        load_npy(written(np.lib.format.write_array_header_1_0, header))
