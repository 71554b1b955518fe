"""Streamed JSON, against `json`."""

import json

import pytest

from sartorius_cassava_datasets.formats import json_stream


@pytest.mark.parametrize("piece", [4, 5, 7, 1000])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_json_is_read_in_any_pieces(piece, encoding):
    whole = {
        "n": 12345.5e-9,
        "a": [{"é": [1, "]"]}, -1.5e-7, None],
        "b": {"x": 100, "y": {}},
        "c": [],
        "other": {"a": [1]},
    }
    data = json.dumps(whole, indent=1, ensure_ascii=False).encode(encoding)
    pieces = [data[start : start + piece] for start in range(0, len(data), piece)]
    wanted = [*(("a", item) for item in whole["a"]), ("b", 100), ("b", {})]
    assert list(json_stream.records(pieces, {"n", "a", "b", "c"})) == wanted


def test_json_that_is_cut_anywhere_is_refused():
    data = b'{"a": [{"b": 1}, 22], "c": {"d": "e"}}'
    for text in [*(data[:end] for end in range(len(data))), data + data]:
        with pytest.raises(ValueError, match="JSON"):
            list(json_stream.records([text], {"a", "c"}))


@pytest.mark.parametrize("piece", [4, 5, 7, 1000])
def test_numbers_that_only_python_writes_come_as_strings_and_no_string_changes(piece):
    plain = ["\\", ':NaN] " NaN, \\" 12345678901234567890 ', 2**53 + 1, 0.00012345678901234567]
    data = json.dumps({"a": [*plain, float("nan"), -float("inf"), 2**64, *plain]}).encode()
    pieces = [data[start : start + piece] for start in range(0, len(data), piece)]
    read = [record for _, record in json_stream.records(pieces, {"a"})]
    assert read == [*plain, "NaN", "-Infinity", str(2**64), *plain]


@pytest.mark.parametrize("opening", [b'{"a": [', b'{"a": {'])
def test_records_come_before_the_file_is_read_to_its_end(opening):
    record = b'{"b": 1},' if opening.endswith(b"[") else b'"k": {"b": 1},'
    pieces = iter([opening, *[record * 1000] * 100])
    assert next(json_stream.records(pieces, {"a"})) == ("a", {"b": 1})
    assert len(list(pieces)) > 90


def test_text_in_another_encoding_is_refused():
    with pytest.raises(ValueError, match=r"JSON.*utf-8"):
        list(json_stream.records(['{"a": ["é"]}'.encode("latin-1")], {"a"}))
