"""A corrected, grown release moves no image, and `diff` says exactly what changed."""

import collections
import json
import shutil

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import sartorius_cassava_datasets as scd
from sartorius_cassava_datasets.folds.kept_folds import keep_folds
from tests.builder.ordinary import picture
from tests.helpers import CASSAVA, HUBMAP, SARTORIUS, edit_row, read_csv, splits_of, write_csv


def revise(source, data_dir, **settings):
    (built,) = scd.create(
        "revised", source=source, data_dir=data_dir, resolutions="24px", **settings
    )
    return built


def test_a_corrected_and_grown_release_moves_no_image(download, tmp_path, run_scd):
    source = download(CASSAVA)
    (first,) = scd.build(f"{CASSAVA}/16px", source=source, data_dir=tmp_path)
    rows, images = read_csv(source / "train.csv"), source / "train_images"
    for row in rows[:5]:
        row["label"] = (int(row["label"]) + 1) % 5
    removed, renamed, copied = rows.pop(), rows[-1], rows[6]["image_id"]
    (images / removed["image_id"]).unlink()
    old_id, renamed["image_id"] = renamed["image_id"], "renamed.jpg"
    (images / old_id).rename(images / "renamed.jpg")
    Image.open(images / copied).save(images / "copy.jpg", quality=90)
    for number in range(20):
        picture(number).save(images / f"new{number}.jpg")
    added = [
        {"image_id": name, "label": 3} for name in ["copy.jpg", *(f"new{n}.jpg" for n in range(20))]
    ]
    write_csv(source / "train.csv", rows + added)
    second = revise(source, tmp_path, like=f"{CASSAVA}/16px")

    before, after = splits_of(first.path), splits_of(second.path)
    assert all(after[image_id] == before[image_id] for image_id in before.keys() & after.keys())
    assert (after["copy.jpg"], after["renamed.jpg"]) == (before[copied], before[old_id])
    mosaic = collections.Counter(after[r["image_id"]] for r in rows + added if int(r["label"]) == 3)
    assert max(mosaic.values()) - min(mosaic.values()) <= 1
    names = f"{CASSAVA}/16px", "revised/24px"
    found = json.loads(run_scd("diff", *names, "--json", "--data-dir", tmp_path).stdout)
    assert found["added"] == sorted(["renamed.jpg", *(row["image_id"] for row in added)])
    assert found["removed"] == sorted([removed["image_id"], old_id])
    assert found["relabelled"] == sorted(row["image_id"] for row in rows[:5])
    assert found["moved"] == found["repainted"] == found["replaced"] == []
    assert "5  relabelled" in run_scd("diff", *names, "--data-dir", tmp_path).stdout

    scd.build(names[1], data_dir=tmp_path, seed=3, overwrite=True)
    assert scd.diff(*names, data_dir=tmp_path).moved
    with pytest.raises(scd.DataError, match=r"like \(--like\) differs"):
        scd.build(names[1], source=source, data_dir=tmp_path, like=names[0])


def test_a_new_image_that_links_two_folds_is_refused_or_moves_neither(download, tmp_path):
    source = download(SARTORIUS)
    (first,) = scd.build(f"{SARTORIUS}/16px", source=source, data_dir=tmp_path)
    rows, before = read_csv(source / "train.csv"), splits_of(first.path)
    other = next(row for row in rows if before[row["id"]] != before[rows[0]["id"]])
    shutil.copy(source / f"train/{rows[0]['id']}.png", source / "train/link.png")
    write_csv(source / "train.csv", [*rows, {**other, "id": "link"}])
    with pytest.raises(scd.DataError, match=r"(?s)belong together.*'link' is in.*--exclude"):
        revise(source, tmp_path, like=SARTORIUS)
    assert splits_of(revise(source, tmp_path, like=SARTORIUS, exclude="link").path) == before
    second = revise(source, tmp_path, like=SARTORIUS, allow_leaks=True, overwrite=True)
    assert before.items() <= splits_of(second.path).items()
    assert scd.verify("revised/24px", tmp_path).ok


@pytest.mark.parametrize(("name", "column"), [(SARTORIUS, "annotation"), (HUBMAP, "rle")])
def test_one_repainted_pixel_shows_at_any_resolution_and_reordering_does_not(
    name, column, download, tmp_path
):
    source = download(name)
    scd.build(f"{name}/16px", source=source, data_dir=tmp_path)
    runs = read_csv(source / "train.csv")[0][column].split()
    changed = edit_row(
        source / "train.csv", 0, **{column: " ".join([*runs[:-1], str(int(runs[-1]) + 1)])}
    )
    write_csv(source / "train.csv", read_csv(source / "train.csv")[::-1])
    scd.create(
        "revised", like=name, source=source, resolutions="original_tile64", data_dir=tmp_path
    )
    found = scd.diff(f"{name}/16px", "revised/original_tile64", tmp_path)
    assert (found.repainted, found.relabelled, found.moved) == ([changed["id"]], [], [])


@pytest.mark.parametrize("seed", range(10))
def test_kept_folds_never_move_and_new_groups_stay_whole(seed):
    random = np.random.default_rng(seed)
    ids, groups = [str(n) for n in range(90)], random.integers(0, 60, 90).tolist()
    kept = [group % 4 if random.random() < 0.5 else None for group in groups]
    folds = keep_folds(ids, kept, [[n % 3] for n in range(90)], groups, 4, seed)
    assert all(old in (None, new) for old, new in zip(kept, folds, strict=True))
    assert len(set(zip(groups, folds, strict=True))) == len(set(groups))


def test_a_frame_has_the_tables_values_and_the_views_splits(prepare, dummy_data):
    name = f"{HUBMAP}/32px_fold1"
    frame = scd.to_frame(name, prepare(name)).set_index("image_id")
    table = pd.read_csv(dummy_data / "hubmap-organ-segmentation/train.csv", dtype={"id": str})
    ours = frame.loc[table["id"]]
    assert ours["age"].tolist() == table["age"].tolist()
    assert ours["data_source"].tolist() == table["data_source"].tolist()
    assert ours["height"].tolist() == table["img_height"].tolist()
    assert frame["split"].value_counts().to_dict() == {"train": 20, "validation": 5, "test": 3}
    assert set(frame.query("split == 'validation'")["fold"]) == {1}


def test_mlcroissant_accepts_the_record_and_reads_its_rows(prepare, run_scd, tmp_path):
    mlcroissant = pytest.importorskip("mlcroissant", reason="the [tfds-cli] extra is not installed")
    name, out = f"{CASSAVA}/32px", tmp_path / "croissant.json"
    assert run_scd("croissant", name, "--out", out, "--data-dir", prepare(name)).code == 0
    dataset = mlcroissant.Dataset(out)
    assert not dataset.metadata.issues.errors
    found = {
        r["images/image_id"].decode(): r["images/split"].decode() for r in dataset.records("images")
    }
    assert found == splits_of(f"{prepare(name)}/{name}/1.0.0")


@pytest.mark.parametrize("created", [False, True], ids=["like a builder", "like a created dataset"])
def test_create_reads_a_revised_download_as_the_first_and_remembers_how(
    created, download, tmp_path, run_scd
):
    first, like, data_dir = download(CASSAVA), CASSAVA, tmp_path / "data"
    if created:
        like, table = "leaves", first / "train.csv"
        scd.create(
            like,
            images=first / "train_images",
            table=table,
            target=scd.Label("label"),
            data_dir=data_dir,
        )
    else:
        scd.build(f"{like}/16px", source=first, data_dir=data_dir)
    second = shutil.copytree(first, tmp_path / "second")
    rows = read_csv(second / "train.csv")
    for row in rows[:5]:
        row["label"] = (int(row["label"]) + 1) % 5
    for number in range(9):
        picture(number).save(second / f"train_images/new{number}.jpg")
        rows.append({"image_id": f"new{number}.jpg", "label": number % 5})
    write_csv(second / "train.csv", rows)
    options = ["--like", like, "--source", second, "--version", "2.0.0", "--data-dir", data_dir]
    assert run_scd("create", "leaves", *options).stdout.startswith("Built leaves/original:2.0.0")
    assert (
        len(scd.data_source("leaves/12px_fold0", split="train+validation", data_dir=data_dir)) == 39
    )
    for name in ("leaves/original:2.0.0", "leaves/12px"):
        found = scd.diff(f"{like}:1.0.0", name, data_dir)
        assert (len(found.added), len(found.relabelled), found.moved, found.removed) == (
            9,
            5,
            [],
            [],
        )
    assert (
        scd.create(
            "leaves", like=f"{like}:1.0.0", source=second, version="2.0.0", data_dir=data_dir
        )[0].built
        is False
    )
