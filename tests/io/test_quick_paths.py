"""Shortcuts for common values and files give what the general ways give."""

import io
import math
import os

import numpy as np
import pytest
from PIL import Image

from sartorius_cassava_datasets.io import images, pillow_files
from sartorius_cassava_datasets.io.tf_example import Example, encode_example
from sartorius_cassava_datasets.pipeline.record_reader import OpenShards


@pytest.mark.parametrize(
    ("kind", "values"),
    [
        ("float_list", [0.0, -0.0, 1.0, 0.1, 1e-46, 3.4e38, math.nan, math.inf, -1e39]),
        ("int64_list", [0, 1, -1, 2**62]),
        ("bytes_list", ["", "1", "é", "x" * 300]),
    ],
)
def test_a_single_value_has_protobufs_bytes(kind, values):
    for value in values:
        message = Example()
        stored = value.encode() if isinstance(value, str) else value
        getattr(message.features.feature["key"], kind).value.append(stored)
        assert encode_example({"key": value}) == message.SerializeToString()


def jpeg_of(**options):
    pixels = np.random.default_rng(0).integers(256, size=(16, 24, 3), dtype=np.uint8)
    Image.fromarray(pixels).save(file := io.BytesIO(), "JPEG", **options)
    return file.getvalue()


def test_an_untagged_jpeg_has_pillows_pixels_and_the_same_limit(monkeypatch):
    loaded = images.load_image(data := jpeg_of(), 3)
    assert loaded.keep_as == "jpeg"
    np.testing.assert_array_equal(loaded.pixels, Image.open(io.BytesIO(data)))
    for module in (images, pillow_files):
        monkeypatch.setattr(module, "MAX_PIXELS", 16 * 24 - 1)
    with pytest.raises(ValueError, match="the limit is 383"):
        images.load_image(data, 3)


def test_an_orientation_in_xmp_alone_still_turns_a_jpeg():
    data = jpeg_of(xmp=b'<x:xmpmeta><rdf:Description tiff:Orientation="6"/></x:xmpmeta>')
    assert images.load_image(data, 3).pixels.shape == (24, 16, 3)


@pytest.mark.skipif(not os.path.isdir("/proc/self/fd"), reason="it counts open files in /proc")
def test_open_shards_keep_to_their_share_of_the_file_limit(tmp_path, monkeypatch):
    def open_files():
        links = [os.path.realpath(f"/proc/self/fd/{n}") for n in os.listdir("/proc/self/fd")]
        return sum(link.startswith(str(tmp_path)) for link in links)

    monkeypatch.setattr(os, "sysconf", lambda name: 32)
    shards = OpenShards()
    for number in range(10):
        (path := tmp_path / str(number)).write_bytes(bytes([0, number, 0]))
        assert shards.read_range(str(path), 1, 1) == bytes([number])
    assert open_files() == 4
    del shards
    assert open_files() == 0
