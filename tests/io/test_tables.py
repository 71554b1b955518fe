import csv
import gzip
import io
import os
import zipfile

import pandas as pd
import pytest

from sartorius_cassava_datasets.errors import DataError
from sartorius_cassava_datasets.io.tables import (
    MAX_TABLE_BYTES,
    Column,
    read_table,
    read_table_file,
    table_columns,
    write_table,
)

COLUMNS = [Column("image_id", aliases=("id", "file")), Column("label", aliases=("class", "target"))]
CLEAN = "image_id,label\n0030.jpg,3\ncafé.jpg,0\n"
ROWS = [("0030.jpg", "3"), ("café.jpg", "0")]


def read(content, columns=COLUMNS, **options):
    data = content.encode() if isinstance(content, str) else content
    return read_table(data, "train.csv", columns, **options)


def values(table):
    return [(row["image_id"], row["label"]) for row in table.rows]


def zipped():
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr("xl/workbook.xml", CLEAN)
    return buffer.getvalue()


ORDINARY = {
    **{
        encoding: CLEAN.encode(encoding)
        for encoding in ("utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")
    },
    "a UTF-8 mark before Windows rows": b"\xef\xbb\xbf" + CLEAN.encode("cp1252"),
    "decomposed accents": CLEAN.replace("é", "e\u0301"),
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "the csv module on Windows": CLEAN.replace("\n", "\r\r\n"),
    "no last line break": CLEAN.rstrip(),
    "semicolons": CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "bars": CLEAN.replace(",", "|"),
    "big-endian UTF-16 with its mark": ("\ufeff" + CLEAN).encode("utf-16-be"),
    "padding after quotes": 'n,image_id,label\n"" ,0030.jpg,3\n\t"a\nb" ,"café.jpg"\t,0\n',
    "a sep line": "sep=:\n" + CLEAN.replace(",", ":"),
    "title rows": 'Leaves, 2021,\n"Exported by,Ana\nDate,2021-02-18\n\n' + CLEAN,
    "blank rows": "\n\nimage_id,label\n\n0030.jpg,3\n,\n  \ncafé.jpg,0\n,,,\n",
    "a comment and a code fence": f"```csv\n{CLEAN}# the end\n```\n",
    "header case and spaces": CLEAN.replace("image_id,label", " Image ID , LABEL\xa0"),
    "aliases": CLEAN.replace("image_id,label", "file,target"),
    "a name beside its alias": "id,image_id,label\n1,0030.jpg,3\n2,café.jpg,0\n",
    "reordered and extra columns": "label,note,image_id\n3,,0030.jpg\n0,x,café.jpg\n",
    "a pandas index": pd.DataFrame(ROWS, columns=["image_id", "label"]).to_csv(),
    "one column twice": "image_id,label,label\n0030.jpg,3,3\ncafé.jpg,0,0\n",
    "delimiters after rows": "image_id,label\n0030.jpg,3,\ncafé.jpg,0,,\n",
    "a delimiter after the header": CLEAN.replace("label", "label,"),
    "padded quotes": '"image_id", "label"\n "0030.jpg" ,"3"\ncafé.jpg, "0"\n',
    "a note of two lines": 'image_id,label,note\n0030.jpg,3,"one,\ntwo"\ncafé.jpg,0,5" pot\n',
    "ids protected from Excel": CLEAN.replace("0030.jpg", '="0030.jpg"'),
    "two files joined": "image_id,label\n0030.jpg,3\n\ufeffImage_ID,Label\ncafé.jpg,0\n",
}


@pytest.mark.parametrize("form", ORDINARY)
def test_ordinary_files_read_like_the_clean_one(form):
    table = read(ORDINARY[form])
    assert (values(table), table.faults) == (ROWS, [])


REFUSED = {
    "empty": (b"", "file is empty"),
    "blank": ("\n ,\n", "file is empty"),
    "xlsx": (zipped(), "Excel workbook or a zip"),
    "gzip": (gzip.compress(CLEAN.encode()), "GZIP"),
    "JPEG": (b"\xff\xd8\xff\xe0\0\x10JFIF\0", "a JPEG image"),
    "LFS": ("version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
    "login page": ("\n<!DOCTYPE html>\n<html>", "web page"),
    "zero-filled tail": (CLEAN.encode() + bytes(512), "row 4: .*zero bytes"),
    "cut UTF-16": (CLEAN.encode("utf-16")[:-1], "cut short"),
    "Shift JIS": ("image_id,label\n1,葉、茎\n".encode("shift_jis"), "not UTF-8"),
    "text after a padded quote": ('image_id,label\n1.jpg, "3"4\n', "row 2: .*not closed"),
    "cut in a row": (CLEAN + "77.jp", "row 4: .*ends in the middle.*truncated"),
    "unclosed quote": ('image_id,label\n1.jpg,"3\n2.jpg,4\n', "row 2: .*never closed"),
    "text after a quote": ('image_id,label\n1.jpg,"3\n2.jpg,"4"\n', "row 2: .*not closed"),
    "two stray quotes": ('image_id,label,n\n1.jpg,3,"a\n2.jpg,4,b"\n', "row 2: .*down to 3"),
    "two labels": ("image_id,label,Label\n1.jpg,3,3\n2.jpg,3,4\n", "row 3: columns 2 .* and 3"),
    "two aliases": ("image_id,class,target\n1.jpg,3,4\n", "'class'.*'target'.*different"),
    "sorted with its header": ("1.jpg,3\nimage_id,label\nx2.jpg,4\n", "row 1: .*looks like data"),
    "joined in another order": (CLEAN + "label,image_id\n1,2\n", "row 4: a second header"),
    "joined under an alias": (CLEAN + "label,id\n1,2\n", "row 4: a second header"),
    "no header": ("1.jpg,3\n2.jpg,4\n", "no column 'image_id'.*header row"),
}


@pytest.mark.parametrize("form", REFUSED)
def test_unreadable_and_ambiguous_files_are_refused_by_name(form):
    content, message = REFUSED[form]
    with pytest.raises(DataError, match=f"train.csv.*{message}"):
        read(content)


def test_missing_columns_are_told_with_the_header_that_was_found():
    with pytest.raises(DataError, match=r"row 2: there is no column 'label'.*'id', 'annotation'"):
        read("Cells\nid;annotation;width\n0030;1 2;704\n")


def test_every_ragged_row_is_a_fault_with_its_line_and_id():
    table = read('image_id,label\n1.jpg\n\n"2\n.",0\n3.jpg,3,0\n4.jpg;1\n5.jpg,2\n')
    assert [(fault.row, fault.image_id) for fault in table.faults] == [
        (2, "1.jpg"),
        (6, "3.jpg"),
        (7, "4.jpg;1"),
    ]
    assert [row.line for row in table.rows] == [4, 8]


def test_a_no_break_space_is_a_space():
    assert values(read("image_id,label\n1,large\xa0intestine\n")) == [("1", "large intestine")]


def test_an_absent_optional_column_reads_as_empty():
    table = read(CLEAN, [*COLUMNS, Column("fold", required=False)])
    assert table.columns == {"image_id", "label"}
    assert table.rows[0]["fold"] == ""


@pytest.mark.parametrize(
    "content",
    [
        "0030\n12e3\n",
        "ID\n0030\n12e3",
        "# wrong masks, all of them\n0030,\n\n12e3,\n",
        "why;id\nblurred;0030\n;12e3\n",
    ],
)
def test_a_list_of_ids_needs_no_header(content):
    table = read(content, COLUMNS[:1], header_optional=True)
    assert ([row["image_id"] for row in table.rows], table.faults) == (["0030", "12e3"], [])


def test_several_columns_without_a_header_are_not_taken_for_a_list():
    with pytest.raises(DataError, match="no column"):
        read("0,0030\n1,12e3\n", COLUMNS[:1], header_optional=True)


@pytest.mark.parametrize("quote", ["", '"'])
def test_fields_of_megabytes_leave_the_csv_limit_alone(quote):
    runs, limit = "1459676 77 " * 400_000 + "1 1", csv.field_size_limit()
    assert values(read(f"image_id,label\n1,{quote}{runs}{quote}\n")) == [("1", runs)]
    assert csv.field_size_limit() == limit


def test_written_text_is_never_a_formula_and_reads_back():
    ids = ["=1+1", "+1", "-1", "@SUM(A1)", "'=1", '="0030"', "a;=1", "\t=1", "'plain"]
    data = write_table(["image_id", "label"], [(text, -1) for text in ids])
    cells = list(csv.reader(io.StringIO(data.decode())))[1:]
    assert not [text for text, _ in cells if text.lstrip()[0] in "=+-@"]
    assert {number for _, number in cells} == {"-1"}
    assert values(read(data)) == [(text.strip(), "-1") for text in ids]


@pytest.mark.parametrize("form", ["semicolons", "utf-16", "a sep line", "a pandas index", "tabs"])
def test_unknown_columns_are_found_in_ordinary_files(form):
    data = ORDINARY[form]
    assert table_columns(data if form == "utf-16" else data.encode(), "t") == ["image_id", "label"]


@pytest.mark.parametrize(
    ("content", "names", "first"),
    [
        ("Leaves,,\nBy,Ana,\n\nId,C,C++\n007,1,0\n8,0,1\n", ["Id", "C", "C++"], ["007", "1", "0"]),
        ("id;#;%\n1e5;0,1;0,2\n2;0,3;0,4\n", ["id", "#", "%"], ["1e5", "0,1", "0,2"]),
        ("id,tags\n1,a;b;c\n2,a;b\n", ["id", "tags"], ["1", "a;b;c"]),
        ("id,mask\n1,\n2,\n3,1 2\n", ["id", "mask"], ["1", ""]),
        ("id\n1.2.826.0.1\n", ["id"], ["1.2.826.0.1"]),
    ],
)
def test_all_columns_are_read_as_the_header_spells_them(content, names, first):
    assert table_columns(content.encode(), "t.csv") == names
    row = read(content, [Column(name) for name in names]).rows[0]
    assert [row[name] for name in names] == first


@pytest.mark.parametrize(
    ("start", "cause"),
    [(zipped(), "zip archive"), (b"\x89PNG\r\n\x1a\n", "PNG image"), (b"id,label\n", "limit")],
    ids=["zip", "image", "text"],
)
def test_a_wrong_or_huge_file_is_refused_from_its_start_and_size(start, cause, tmp_path):
    path = tmp_path / "huge.csv"
    path.write_bytes(start)
    os.truncate(path, 64 * MAX_TABLE_BYTES)  # Sparse, and too large to load.
    with pytest.raises(DataError, match=f"huge.csv.*{cause}"):
        read_table_file(path, COLUMNS)


def test_a_word_is_not_taken_for_the_mark_of_a_tar_archive():
    assert len(read("image_id,label\n1,".ljust(256) + "mustard\n").rows) == 1


def test_real_tables_read_as_pandas_reads_them(real_data):
    for name in (
        "extra/cassava_train_full.csv",
        "hubmap-tables/train.csv",
        "sartorius-cell-instance-segmentation/train.csv",
    ):
        frame = pd.read_csv(real_data / name, dtype=str, keep_default_na=False)
        assert table_columns((real_data / name).read_bytes(), name) == list(frame)
        table = read((real_data / name).read_bytes(), [Column(column) for column in frame])
        assert [[row[column] for column in frame] for row in table.rows] == frame.values.tolist()


def test_rows_pasted_from_utf8_and_windows_files_each_keep_their_accents():
    data = "id,site\n1,Côte\n".encode() + "2,Genève\n".encode("cp1252")
    table = read_table(data, "t.csv", [Column("id"), Column("site")])
    assert [row["site"] for row in table.rows] == ["Côte", "Genève"]
