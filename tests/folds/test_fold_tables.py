import pytest

from sartorius_cassava_datasets.errors import DataError
from sartorius_cassava_datasets.folds.fold_tables import excluded_ids, read_folds

IDS = ["1.jpg", "2.jpg", "3.jpg"]


@pytest.mark.parametrize(
    "content", [b"", b"\n", b"\xef\xbb\xbf", b"\xff\xfe", b"image_id\r\n", b"# none, so far\n"]
)
def test_an_empty_list_excludes_nothing(content, tmp_path, caplog):
    (tmp_path / "bad.txt").write_bytes(content)
    assert excluded_ids([str(tmp_path / "bad.txt")], IDS) == []
    assert not caplog.records


@pytest.mark.parametrize(
    "content",
    [
        "id,fold0,fold1,fold2\n1,0,0,1\n2,1,0,0\n3,0,1,0\n",
        "Fold 2;image_id;Fold 1;Fold 0\nTrue;1;False;False\nFALSE;2;FALSE;TRUE\n;3;1,0;\n",
        "id,split,kfold_0,kfold_1,kfold_2\n1,train,0,0,1\n2,train,1,0,0\n3,train,0,1,0\n9,test,,,\n",
    ],
)
def test_a_column_for_each_fold(content, tmp_path):
    (tmp_path / "folds.csv").write_text(content)
    assert read_folds(tmp_path / "folds.csv", IDS, []).folds_of(IDS) == [2, 0, 1]


@pytest.mark.parametrize(
    ("row", "cause"),
    [("1,1,0", "marks 2 folds"), ("0,0,0", "marks 0 folds"), ("0,2,0", "not 0 or")],
)
def test_a_row_must_mark_one_fold(row, cause, tmp_path):
    (tmp_path / "folds.csv").write_text(f"id,fold0,fold1,fold2\n1,0,0,1\n2,1,0,0\n3,{row}\n")
    with pytest.raises(DataError, match=f"row 4: .*'3.jpg'.*{cause}"):
        read_folds(tmp_path / "folds.csv", IDS, [])


@pytest.mark.parametrize(
    ("id_column", "header"), [("id_code", "ID code,image_id"), ("index", "image_id,index")]
)
def test_the_datasets_own_id_column_is_read(id_column, header, tmp_path):
    (file := tmp_path / "t.csv").write_text(f"{header},fold\n1,2,0\n2,3,1.000000\n")
    assert excluded_ids([str(file)], IDS, id_column=id_column) == IDS[:2]
    assert read_folds(file, IDS[:2], [], id_column=id_column).folds_of(IDS[:2]) == [0, 1]


def test_ids_to_exclude_may_hold_folders_and_commas():
    ids = ["a,b", "cat/0", "cat/1", "dog/0", "dog/1"]
    assert excluded_ids(["a,b", "cat/0", "cat/1.png,dog/0"], ids) == ids[:4]
    with pytest.raises(DataError, match="'emu/0' matches no image, and is no file"):
        excluded_ids(["emu/0"], ids)
