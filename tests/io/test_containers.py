"""A container gives each image's own bytes or values, or names the row that it cannot."""

import io
import pickle
import tracemalloc
import zipfile

import h5py
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from sartorius_cassava_datasets.errors import DataError
from sartorius_cassava_datasets.io import sources
from sartorius_cassava_datasets.io.containers import parquet_container
from sartorius_cassava_datasets.io.containers.container import Reading
from sartorius_cassava_datasets.io.containers.container_source import ContainerSource, Member
from sartorius_cassava_datasets.io.containers.hdf5_container import Hdf5Container
from sartorius_cassava_datasets.io.handles import File
from sartorius_cassava_datasets.io.sources import FolderSource, ZipSource
from sartorius_cassava_datasets.parallel import ThreadRunner
from tests.container_files import (
    encoded,
    flat_csv,
    pictures,
    write_hdf5,
    write_hub_shard,
    write_wide_parquet,
)

GREY = pictures(5, (3, 4))


def opened(path, shape=None, inner="", source=None):
    folder = FolderSource(str(path.parent))
    reading = Reading(shape, inner, folders=[File(folder, "")])
    return ContainerSource(str(path), [File(source or folder, path.name)], reading, None, 1)


def outcomes(source):
    """Each image's array or bytes, or its fault, read from the last to the first."""
    found = {}
    for name in reversed(source.rows):
        try:
            data = source.read(name)
            found[name] = np.load(io.BytesIO(data)) if data.startswith(b"\x93NUMPY") else data
        except OSError as error:
            found[name] = str(error)
    return dict(reversed(found.items()))


def assert_holds(source, images):
    np.testing.assert_array_equal(np.stack(list(outcomes(source).values())), images, strict=True)


def csv_source(tmp_path, text, shape=(3, 4)):
    (tmp_path / "a.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
    return opened(tmp_path / "a.csv", shape)


def test_hdf5_gives_encoded_bytes_however_they_are_typed(tmp_path):
    png, black = encoded(GREY[0]), encoded(np.zeros((4, 4, 3), np.uint8), "BMP")
    assert black.endswith(b"\0\0")
    datasets = {
        "a/string": black,
        "bytes": np.frombuffer(png, np.uint8),
        "opaque": np.void(black),
        "padded": png + bytes(9),
    }
    found = outcomes(opened(write_hdf5(tmp_path / "a.h5", datasets)))
    assert found == {"a/string": black, "bytes": png, "opaque": black, "padded": png}


def test_hdf5_gives_an_array_for_each_id(tmp_path):
    images = pictures(3, (5, 6, 7)).astype(np.uint16)
    source = opened(write_hdf5(tmp_path / "a.h5", dict(zip("abc", images, strict=True))))
    assert list(source.rows) == ["a", "b", "c"]
    assert_holds(source, images)


@pytest.mark.parametrize("options", [{}, {"chunks": (2, 2, 2), "compression": "gzip"}])
def test_one_hdf5_array_has_the_others_as_columns(tmp_path, options):
    arrays = {
        "x": GREY,
        "y": np.array([3, 1, 4, 1, 5], np.uint8),
        "id": np.array(list("vwxyz"), "S"),
    }
    source = opened(write_hdf5(tmp_path / "a.h5", arrays, **options))
    assert (list(source.rows), source.cells("y")) == (list("vwxyz"), list("31415"))
    assert_holds(source, GREY)


def test_an_hdf5_chunk_is_read_once_in_any_order(tmp_path, monkeypatch):
    calls, read = [], Hdf5Container._stacked_images
    monkeypatch.setattr(
        Hdf5Container, "_stacked_images", lambda c, *rows: calls.append(rows) or read(c, *rows)
    )
    images = pictures(6)
    assert_holds(opened(write_hdf5(tmp_path / "a.h5", {"x": images}, chunks=(3, 6, 8, 3))), images)
    assert calls == [(0, 3), (3, 6)]


def test_hdf5_columns_may_be_one_hot_and_are_of_the_same_split(tmp_path):
    arrays = {"x_train": pictures(2), "y_train": np.eye(2, dtype=int), "y_test": np.array([7, 8])}
    source = opened(write_hdf5(tmp_path / "a.h5", arrays))
    assert (source.columns, source.cells("y_train_1")) == (["y_train_0", "y_train_1"], ["0", "1"])


def test_an_hdf5_file_may_be_open_elsewhere(tmp_path):
    with h5py.File(path := write_hdf5(tmp_path / "a.h5", {"x": pictures(2)})):
        assert_holds(source := opened(path), pictures(2))
    with h5py.File(path, "r+") as file:
        assert len(file["x"]) == len(source.rows)


def test_hdf5_rows_may_be_encoded(tmp_path):
    files = [encoded(image) for image in GREY]
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["fixed"] = np.array(files)
        varied = file.create_dataset("varied", (5,), h5py.vlen_dtype(np.uint8))
        for row, data in enumerate(files):
            varied[row] = np.frombuffer(data, np.uint8)
    with pytest.raises(DataError, match=r"several arrays of images.*a\.h5/fixed"):
        outcomes(opened(tmp_path / "a.h5"))
    for name in ("fixed", "varied"):
        assert list(outcomes(opened(tmp_path / "a.h5", inner=name)).values()) == files


def test_hdf5_never_reads_another_file(tmp_path):
    other = str(write_hdf5(tmp_path / "other.h5", {"x": GREY[0]}))
    (tmp_path / "raw").write_bytes(GREY[0].tobytes())
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file["own"], file["link"] = GREY[1], h5py.ExternalLink(other, "x")
        file["soft"] = h5py.SoftLink("/link")
        file.create_dataset("stored", (3, 4), "u1", external=[(str(tmp_path / "raw"), 0, 12)])
        layout = h5py.VirtualLayout((3, 4), "u1")
        layout[:] = h5py.VirtualSource(other, "x", (3, 4))
        file.create_virtual_dataset("virtual", layout)
    found = outcomes(opened(tmp_path / "a.h5"))
    np.testing.assert_array_equal(found.pop("own"), GREY[1])
    assert list(found) == ["link", "soft", "stored", "virtual"]
    assert all("another file" in problem for problem in found.values())
    with pytest.raises(DataError, match="another file"):
        outcomes(opened(tmp_path / "a.h5", inner="virtual"))


def test_hdf5_headers_that_claim_too_much_take_no_memory(tmp_path):
    with h5py.File(tmp_path / "a.h5", "w") as file:
        file.create_dataset("images/huge", (10**6, 10**6), "u1", chunks=(8, 8))
        file.create_dataset("images/unwritten", (3, 4), "u1")
        file.create_dataset("long", (10**12, 3, 4), "u1", chunks=(8, 3, 4))
    found = outcomes(opened(tmp_path / "a.h5", inner="images"))
    assert "the limit is" in found["huge"]
    assert "never written" in found["unwritten"]
    with pytest.raises(DataError, match="claims 1,000,000,000,000 rows"):
        outcomes(opened(tmp_path / "a.h5", inner="long"))


def test_hub_rows_have_bytes_a_path_or_neither(tmp_path):
    files = [encoded(image) for image in GREY]
    (tmp_path / "outside.png").write_bytes(files[2])
    paths = [None, "beside.png", "../outside.png", str(tmp_path / "outside.png"), None]
    held = [files[0], None, None, None, None]
    path = write_hub_shard(tmp_path / "d/a.parquet", held, [1, 0, -1, 7, None], ["b", "a"], paths)
    (tmp_path / "d/beside.png").write_bytes(files[1])
    source = opened(path)
    found = outcomes(source)
    assert [found["1"], found["2"], found["5"]] == [files[0], files[1], "the row holds no image"]
    assert all("there is no such file" in found[row] for row in "34")
    assert source.cells("label") == ["a", "b", "", "class number 7", ""]
    assert source.classes("label") == ["b", "a"]


@pytest.mark.parametrize(
    ("paths", "ids"),
    [
        (["/home/x/a.png", "C:\\b.png"], ["a.png", "b.png"]),
        (["/x/cat/1.png", "/x/dog/1.png"], ["cat/1.png", "dog/1.png"]),
        (["a.png", "a.png"], ["1", "2"]),
    ],
)
def test_hub_paths_are_ids_if_they_differ(tmp_path, paths, ids):
    path = write_hub_shard(tmp_path / "a.parquet", [b"a", b"b"], [0, 0], ["a"], paths)
    assert list(opened(path).rows) == ids


def test_a_damaged_row_group_spoils_only_its_rows(tmp_path):
    files = [encoded(image) for image in pictures(10)]
    path = write_hub_shard(tmp_path / "a.parquet", files, [0] * 10, ["a"])
    chunk = pq.read_metadata(path).row_group(1).column(0)
    data = bytearray(path.read_bytes())
    data[chunk.data_page_offset + chunk.total_compressed_size - 20] ^= 1
    path.write_bytes(data)
    found = list(outcomes(opened(path)).values())
    assert found[:4] + found[8:] == files[:4] + files[8:]
    assert all("row group is damaged" in problem for problem in found[4:8])


def test_a_wide_parquet_file_is_turned_a_part_at_a_time(tmp_path, monkeypatch):
    monkeypatch.setattr(parquet_container, "PART_BYTES", 1 << 16)
    images = pictures(400, (15, 20)).astype(np.int64)
    images[333, 14, 19] = 300
    source = opened(write_wide_parquet(tmp_path / "a.parquet", images), (15, 20))
    assert len(source.rows) == 400
    tracemalloc.start()
    source.read("1")
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < images.nbytes / 2
    assert_holds(source, images.astype(np.uint16))


def test_flat_pixels_in_one_parquet_column_and_empty_ones(tmp_path):
    flat = GREY.reshape(5, -1).tolist()
    for cells in (flat, [" ".join(map(str, row)) for row in flat]):
        pq.write_table(pa.table({"pixels": cells}), tmp_path / "a.parquet")
        assert_holds(opened(tmp_path / "a.parquet", (3, 4)), GREY)
    pq.write_table(pa.table({f"p{n}": [1, n or None] for n in range(4)}), tmp_path / "a.parquet")
    assert outcomes(opened(tmp_path / "a.parquet", (2, 2)))["2"] == "the column 'p0' is empty"


def test_nested_lists_have_their_own_shape(tmp_path):
    cells, boxes = [*GREY[:2].tolist(), [[1, 2], [3]], None], [[[1, 2, 3, 4]]] * 4
    pq.write_table(pa.table({"boxes": boxes, "image": cells}), tmp_path / "a.parquet")
    first, second, *faults = outcomes(opened(tmp_path / "a.parquet")).values()
    np.testing.assert_array_equal([first, second], GREY[:2], strict=True)
    assert faults == ["its lists differ in length", "the row holds no image"]


@pytest.mark.parametrize(
    ("name", "shape", "order"),
    [
        (lambda y, x, c: f"pixel{11 * y + x}", (2, 11, 1), sorted),
        (lambda y, x, c: f"{y + 1}x{x + 1}", (2, 11, 1), sorted),
        (lambda y, x, c: f"x{x}_y{y}", (2, 11, 1), list),
        (lambda y, x, c: f"{'rgb'[c]}{11 * y + x}", (2, 11, 3), sorted),
        (lambda y, x, c: f"p_{y}_{x}_{c}", (2, 11, 3), sorted),
    ],
)
def test_columns_follow_their_numbers_and_colours(tmp_path, name, shape, order):
    images = pictures(1, shape)
    values = {name(*place): images[0][place] for place in np.ndindex(shape)}
    table = {column: [values[column]] for column in order(values)}
    pq.write_table(pa.table(table), tmp_path / "a.parquet")
    assert_holds(opened(tmp_path / "a.parquet", shape), images)
    text = ",".join(table) + "\n" + ",".join(str(cells[0]) for cells in table.values())
    assert_holds(csv_source(tmp_path, text, shape), images)


TEXT = flat_csv(GREY, label=list("abcde"))


@pytest.mark.parametrize(
    "text",
    [
        TEXT.rstrip(),
        TEXT.replace("\n", "\r\n").encode("utf-16"),
        TEXT.replace("\n", "\r").encode("utf-8-sig"),
        "Digits\n\n" + TEXT.replace(",", ";").replace("\nc", "\n;;;\n# A note\nc"),
        TEXT.replace("\nc", "\n" + TEXT.partition("\n")[0].upper() + "\nc"),
        "".join('"' + line.replace(",", '","') + '"\n' for line in TEXT.splitlines()),
        "".join(f"{n - 1 if n else ''},{line}\n" for n, line in enumerate(TEXT.splitlines())),
        flat_csv(GREY.astype(float), label=list("abcde")).replace(",", ";").replace(".", ","),
    ],
    ids=["unended", "utf-16", "mac", "titled", "joined", "quoted", "indexed", "decimal commas"],
)
def test_csv_as_people_save_it(tmp_path, monkeypatch, text):
    monkeypatch.setattr(sources, "_BLOCK", 37)
    source = csv_source(tmp_path, text)
    assert (list(source.rows), source.cells("label")) == (list("12345"), list("abcde"))
    assert_holds(source, GREY)


def test_csv_fields_keep_their_values_in_the_narrowest_type(tmp_path):
    rows = ["0 1 2 255", "0 1 2 256", "-1 1 2 3", "0.5 1 nan 3", "1 2 3", "1 x 3 4"]
    text = "pixels,note\n" + "".join(f'{row},"two\nlines"\n' for row in rows)
    found = list(outcomes(csv_source(tmp_path, text, (1, 2, 2))).values())
    assert [image.dtype.name for image in found[:4]] == ["uint8", "uint16", "int16", "float64"]
    np.testing.assert_array_equal(found[3], [[[0.5, 1], [np.nan, 3]]])
    assert "3 pixel values, and the shape (1, 2, 2) needs 4" in found[4]
    assert found[5] == "in pixel value 2, 'x' is not a number"


def test_a_bad_csv_row_keeps_its_number(tmp_path):
    source = csv_source(tmp_path, "p0,p1,p2,p3\n1,2,3\n\n1,,3,4\n5,6,7,8\n", (2, 2))
    found = outcomes(source)
    assert found["1"] == "the row has 3 cells in a table of 4"
    assert "in column 'p1', the cell is empty" in found["2"]
    assert source.describe("2").endswith("a.csv, row 4 (id '2')")
    assert found["3"].tolist() == [[5, 6], [7, 8]]


@pytest.mark.parametrize(
    ("text", "shape", "message"),
    [
        (TEXT, None, r"12 pixel values.*--shape 2,2,3 .*\(3, 4\), \(4, 3\)"),
        (TEXT, (2, 3), r"needs 6\. Give --shape 2,3,2 "),
        (TEXT[:-20], (3, 4), "row 6: the file ends in the middle of a row"),
        ("7,0,0,9,0\n1,0,8,0,0\n", (2, 2), "no header"),
        ("1x1,1x2,1x3,2x1,2x2,2x3\n1,2,3,4,5,6\n", (3, 2), "a height of 2"),
        ("r0,r1,r2,r3,g0,g1,g2,g3\n1,2,3,4,5,6,7,8\n", (2, 4), "2 channels"),
        (TEXT.replace("\nb", '\n"b').replace("\nd", '\nd"'), (3, 4), "row 3: a quote opens"),
        ("id,label\na.png,1\n", None, "holds no pixels.*--table"),
        ("", None, "is empty"),
    ],
)
def test_csv_refusals(tmp_path, text, shape, message):
    with pytest.raises(DataError, match=message):
        outcomes(csv_source(tmp_path, text, shape))


def test_rows_with_one_id_or_none_are_faults(tmp_path):
    found = outcomes(csv_source(tmp_path, flat_csv(GREY, id=["a", "b", "a", "", "c"])))
    assert list(found) == ["a (row 1)", "b", "a (row 3)", "(row 4)", "c"]
    assert (found["a (row 1)"], found["(row 4)"]) == ("2 rows have the id 'a'", "the id is empty")


@pytest.fixture
def each_format(tmp_path):
    (tmp_path / "a.csv").write_text(TEXT)
    write_hdf5(tmp_path / "a.h5", {"x": GREY.reshape(5, -1)})
    write_wide_parquet(tmp_path / "a.parquet", GREY)
    return [tmp_path / name for name in ("a.csv", "a.h5", "a.parquet")]


@pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED])
def test_containers_in_a_zip_may_pass_the_limit_on_a_file(each_format, monkeypatch, method):
    archive = each_format[0].with_name("all.zip")
    with zipfile.ZipFile(archive, "w", method) as file:
        for path in each_format:
            file.write(path, path.name)
    monkeypatch.setattr(sources, "MAX_FILE_BYTES", 10)
    for path in each_format:
        assert_holds(opened(path, (3, 4), source=ZipSource(str(archive))), GREY)


def test_cut_containers_are_named(each_format):
    for path in each_format[1:]:
        path.write_bytes(path.read_bytes()[:-30])
        with pytest.raises(DataError, match=rf"{path.name}: this is not a whole .*download"):
            outcomes(opened(path, (3, 4)))


def test_threads_share_a_container_and_a_pickle_needs_none(each_format):
    for path in each_format:
        source = opened(path, (3, 4))
        members = [Member(source, name) for name in source.rows]
        pickles = list(ThreadRunner(4).map(pickle.dumps, members))
        path.unlink()
        for member, data, image in zip(members, pickles, GREY, strict=True):
            carried = pickle.loads(data)
            assert (str(carried), carried.stamp()) == (str(member), member.stamp())
            np.testing.assert_array_equal(np.load(io.BytesIO(carried.read_bytes())), image)
