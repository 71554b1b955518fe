"""Groups, and the user's own choice of folds."""

import pytest
import tensorflow_datasets as tfds
from PIL import Image, ImageOps

import sartorius_cassava_datasets as scd
from sartorius_cassava_datasets.builder import encoding
from sartorius_cassava_datasets.io.sources import Source
from tests.helpers import CASSAVA, manifest_of, read_csv, shard_hashes, splits_of, write_csv

NAME = f"{CASSAVA}/16px"


@pytest.fixture
def with_copies(download):
    """A download whose first four images show one picture, as does a test image."""
    source = download(CASSAVA)
    ids = [row["image_id"] for row in read_csv(source / "train.csv")]
    paths = [source / "train_images" / image_id for image_id in ids]
    picture = Image.open(paths[0])
    paths[1].write_bytes(paths[0].read_bytes())
    picture.save(paths[2], quality=60)
    ImageOps.mirror(picture).save(paths[3], quality=90)
    picture.save(source / "test_images/copy.jpg", quality=90)
    return source, ids


def test_copies_share_a_fold_whatever_the_seed(with_copies, tmp_path):
    source, ids = with_copies
    assignments = []
    for seed in range(3):
        (built,) = scd.build(NAME, source=source, data_dir=tmp_path / str(seed), seed=seed)
        rows = {row["image_id"]: row for row in read_csv(f"{built.path}/examples.csv")}
        assert len({(rows[i]["split"], rows[i]["group"]) for i in ids[:4]}) == 1
        assert len({rows[i]["group"] for i in ids}) == 27
        assert (rows["copy.jpg"]["split"], rows["copy.jpg"]["group"]) == ("test", "-1")
        assert int(rows["copy.jpg"]["index"]) in {m["second"] for m in built.manifest.matches}
        assert manifest_of(built.path)["settings"]["seed"] == seed
        assignments.append(tuple(splits_of(built.path).values()))
    assert len(set(assignments)) == 3


def test_a_later_resolution_reuses_the_matches_and_equals_one_built_with_others(
    with_copies, tmp_path, monkeypatch
):
    source, _ = with_copies
    together = scd.build(f"{CASSAVA}/48px", NAME, source=source, data_dir=tmp_path / "together")
    scd.build(f"{CASSAVA}/original", source=source, data_dir=tmp_path)
    monkeypatch.delattr(encoding, "fingerprint")
    (later,) = scd.build(NAME, source=source, data_dir=tmp_path)
    assert later.manifest == together[1].manifest


@pytest.mark.filterwarnings("ignore::sartorius_cassava_datasets.DataWarning")
def test_a_read_error_in_one_build_does_not_shift_the_next_ones_groups(
    with_copies, tmp_path, monkeypatch
):
    source, ids = with_copies
    read = Source.read

    def fail_once(self, path):
        if path.endswith(min(ids)):
            raise OSError("Input/output error")
        return read(self, path)

    with monkeypatch.context() as patch:
        patch.setattr(Source, "read", fail_once)
        scd.build(f"{CASSAVA}/8px", source=source, data_dir=tmp_path, skip_bad=True)
    with pytest.raises(scd.DataError, match="changed file"):
        scd.build(NAME, source=source, data_dir=tmp_path)
    later, _ = scd.build(NAME, source=source, data_dir=tmp_path, overwrite=True)
    assert later.manifest == scd.build(NAME, source=source, data_dir=tmp_path / "alone")[0].manifest


def test_more_folds_have_views_too(dummy_data, tmp_path):
    options = {"source": dummy_data, "num_folds": 12, "num_shards": 2}
    _, info = tfds.load(f"{NAME}_fold11", data_dir=tmp_path, builder_kwargs=options, with_info=True)
    assert info.splits["train"].num_examples + info.splits["validation"].num_examples == 30
    assert (info.splits["train"].num_shards, info.splits["validation"].num_shards) == (22, 2)


def test_fewer_groups_than_folds(with_copies, tmp_path):
    with pytest.raises(scd.DataError, match=r"fewer groups \(27,"):
        scd.build(NAME, source=with_copies[0], data_dir=tmp_path, num_folds=28)


def test_our_examples_csv_reproduces_the_folds(dummy_data, tmp_path):
    (theirs,) = scd.build(NAME, source=dummy_data, data_dir=tmp_path / "a", seed=7, num_folds=3)
    table = f"{theirs.path}/examples.csv"
    (ours,) = scd.build(NAME, source=dummy_data, data_dir=tmp_path / "b", folds=table)
    assert shard_hashes(ours.path) == shard_hashes(theirs.path)
    assert ours.manifest.settings["folds"]


def test_a_teammates_table_that_parts_a_group_is_followed_only_if_asked(with_copies, tmp_path):
    source, ids = with_copies
    write_csv(tmp_path / "folds.csv", [{"id": i[:-4], "kfold": n % 2} for n, i in enumerate(ids)])
    options = {"source": source, "data_dir": tmp_path, "folds": tmp_path / "folds.csv"}
    with pytest.raises(scd.DataError, match=rf"(?s)part 1 set.*--allow-leaks.*{ids[0]}"):
        scd.build(NAME, **options)
    scd.build(NAME, **options | {"data_dir": tmp_path / "fewer"}, exclude=ids[1:4])
    (built,) = scd.build(NAME, **options, allow_leaks=True)
    assert [splits_of(built.path)[i] for i in ids] == ["fold0", "fold1"] * 15
    assert scd.verify(NAME, tmp_path).ok


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        (lambda rows: rows[1:], "no fold for 1 labelled image,"),
        (
            lambda rows: [*rows, {**rows[0], "fold": 1}],
            "row 32: .*fold 1 here and in fold 0 in row 2",
        ),
        (lambda rows: [{**r, "fold": r["fold"] + 1} for r in rows], "count from 1"),
        (lambda rows: [{**r, "fold": 0} for r in rows], "two or more"),
        (lambda rows: [{**rows[0], "fold": 10**12}, *rows[1:]], "no image is in fold 3"),
        (lambda rows: [{**rows[0], "fold": "x"}, *rows[1:]], "row 2: .*not a number"),
        (lambda rows: [{"image_id": r["image_id"]} for r in rows], "no column 'fold'"),
    ],
)
def test_a_wrong_table_of_folds_names_its_cause(change, cause, with_copies, tmp_path):
    source, ids = with_copies
    rows = [{"image_id": image_id, "fold": n % 3} for n, image_id in enumerate(ids)]
    write_csv(tmp_path / "folds.csv", change(rows))
    with pytest.raises(scd.DataError, match=cause):
        scd.build(NAME, source=source, data_dir=tmp_path, folds=tmp_path / "folds.csv")


def test_exclude_takes_ids_and_files_and_refuses_a_slip(with_copies, tmp_path):
    source, ids = with_copies
    (tmp_path / "bad.txt").write_text(f"{ids[5]}\n{ids[6][:-4]}\n")
    exclude = [f"{ids[7]},{ids[8]}", tmp_path / "bad.txt"]
    (built,) = scd.build(NAME, source=source, data_dir=tmp_path, exclude=exclude)
    assert manifest_of(built.path)["excluded"] == sorted(ids[5:9])
    assert set(ids) - set(splits_of(built.path)) == set(ids[5:9])
    with pytest.raises(scd.DataError, match="'12345' matches no image"):
        scd.build(NAME, source=source, data_dir=tmp_path / "b", exclude="12345")
    with pytest.raises(scd.UsageError, match="no such file"):
        scd.build(NAME, source=source, data_dir=tmp_path / "b", exclude="typo.txt")


@pytest.mark.parametrize("wrong", [{"num_folds": 1}, {"seed": 0.5}, {"workers": 0}])
def test_an_impossible_setting_is_a_wrong_call(wrong, tmp_path):
    with pytest.raises(scd.UsageError, match="whole number"):
        tfds.builder(NAME, data_dir=tmp_path, **wrong)
