"""Mask files and runs."""

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import sartorius_cassava_datasets as scd
from tests.creation.making import (
    SIZE,
    block,
    classes_of,
    examples,
    objects_of,
    runs_text,
    save,
    training_examples,
    write_rows,
)

IDS = ["1", "1_1", "10", "2"]
MAPS = {key: block(n) + 2 * block(n + 3) for n, key in enumerate(IDS)}


def write_masks(source, pattern, draw):
    for key, classes in MAPS.items():
        save(source / f"train/{key}.png")
        save(source / pattern.format(key), draw(classes))


def with_palette(classes):
    image = Image.fromarray(classes).convert("P")
    image.putpalette([9, 9, 9, 200, 0, 0, 0, 0, 90, 1, 2, 3])
    return image


def transparent(classes):
    return np.dstack([np.full((*SIZE, 3), 255, np.uint8), (classes > 0) * np.uint8(255)])


@pytest.mark.parametrize(
    ("file", "pattern", "draw"),
    [
        ("train/{}_mask.gif", "train/{id}_mask.gif", lambda c: (c > 0) * np.uint8(255)),
        ("train/{}.tif", "train/{id}.tif", lambda c: Image.fromarray(c > 0)),
        (
            "train/masks/masks/{}.png",
            "train/masks",
            lambda c: np.dstack([c > 0] * 3) * np.uint8(255),
        ),
        ("masks/{}.png.png", "masks", transparent),
        ("masks/m_{}_a_b.png", "masks/m_{id}_*.png", lambda c: (c > 0) * np.uint8(38)),
        ("masks/{}.jpg", "masks", lambda c: (c > 0) * np.uint8(255)),
    ],
)
def test_two_valued_files_give_a_mask(create, source, data_dir, file, pattern, draw):
    write_masks(source, file, draw)
    create(scd.MaskFiles(pattern))
    stored = examples("things", data_dir)
    assert stored.keys() == MAPS.keys()
    assert all((stored[key]["mask"][..., 0] == (MAPS[key] > 0)).all() for key in IDS)


@pytest.mark.parametrize(
    ("draw", "classes"),
    [
        (lambda c: c, ["0", "1", "2", "3"]),
        (with_palette, ["0", "1", "2", "3"]),
        (lambda c: c * np.uint16(1000), ["0", "1000", "2000", "3000"]),
        (
            lambda c: np.uint8([[0, 0, 0], [0, 0, 255], [7, 7, 7], [255, 0, 0]])[c],
            ["#000000", "#0000ff", "#070707", "#ff0000"],
        ),
    ],
)
def test_several_values_give_a_class_map(create, source, data_dir, draw, classes):
    write_masks(source, "masks/{}.png", draw)
    create(scd.MaskFiles("masks"))
    assert classes_of("things", data_dir) == classes
    stored = examples("things", data_dir)
    assert all((stored[key]["class_map"][..., 0] == MAPS[key]).all() for key in IDS)


def test_soft_edges_are_not_classes(create, source, data_dir):
    soft = np.full(SIZE, 255, np.uint8)
    soft[:2] = np.arange(0, 4 * 52, 4).reshape(2, 26)
    write_masks(source, "masks/{}.png", lambda classes: soft)
    create(scd.MaskFiles("masks"))
    assert (examples("things", data_dir)["1"]["mask"][..., 0] == (soft > 127)).all()


def test_an_id_map_gives_objects(create, source, data_dir):
    ids = np.arange(np.prod(SIZE), dtype=np.uint16).reshape(SIZE)
    write_masks(source, "masks/{}.png", lambda classes: ids * 3)
    with pytest.raises(scd.DataError, match="--instances"):
        create(scd.MaskFiles("masks"))
    create(scd.MaskFiles("masks", instances=True))
    assert (examples("things", data_dir)["1"]["instance_map"][..., 0] == ids).all()


@pytest.mark.filterwarnings("ignore:File names repeat")
def test_masks_follow_their_folders_where_names_repeat(create, source, data_dir):
    for number in range(4):
        save(source / f"train/case{number}/0.png")
        save(source / f"masks/case{number}/0.png", block(number))
    create(scd.MaskFiles("masks"))
    stored = examples("things", data_dir)
    assert all((stored[f"case{n}/0"]["mask"][..., 0] == block(n)).all() for n in range(4))


def test_every_wrong_mask_file_is_named(create, source):
    write_masks(source, "masks/{}.png", lambda classes: classes)
    (source / "masks/1.png").unlink()
    (source / "masks/10.png").write_bytes(b"")
    save(source / "masks/1_1.png", np.zeros((5, 6), np.uint8))
    save(source / "masks/2.tif", block(0))
    save(source / "masks/orphan.png", block(0))
    with pytest.raises(scd.DataError) as caught, pytest.warns(scd.DataWarning, match="orphan"):
        create(scd.MaskFiles("masks"))
    found = {fault.image_id: fault.problem for fault in caught.value.faults}
    wanted = {
        "1": "no mask",
        "10": "masks/10.png cannot",
        "1_1": "6 wide and 5 high",
        "2": "2 masks",
    }
    assert found.keys() == wanted.keys()
    assert all(wanted[key] in problem for key, problem in found.items())


def runs_table(source, rows):
    for key in {row[0] for row in rows}:
        save(source / f"train/{key}.png")
    return write_rows(source / "train.csv", ["id", "kind", "rle"], rows)


@pytest.mark.parametrize("order", ["rows", "columns"])
def test_rows_are_joined_or_are_objects_with_classes(create, source, data_dir, order):
    rows = [["a", kind, runs_text(block(n), order)] for n, kind in enumerate(("10", "9", "10"))]
    table = runs_table(source, [*rows, ["b", "", "-1"], ["c", "9", ""], ["d", "", "nan"]])
    create(scd.Runs("rle", order, classes="kind"), table=table)
    create(scd.Runs("rle", order, "kind", instances=True), "objects", table=table)
    masks, objects = examples("things", data_dir), examples("objects", data_dir)
    assert (masks["a"]["mask"] == np.dstack([block(1), block(0) | block(2)])).all()
    assert np.array_equal(objects_of(objects["a"]), [block(0), block(1), block(2)])
    assert list(objects["a"]["instances"]["label"]) == [1, 0, 1]
    assert not any(masks[key]["mask"].any() or objects_of(objects[key]) for key in "bcd")


def test_wrong_runs_are_named_by_row(create, source):
    texts = ["1 2", "1 2 3", "0 4", "460 10", "30 9 5 30", "1 x"]
    table = runs_table(source, [[f"i{n}", "", text] for n, text in enumerate(texts)])
    with pytest.raises(scd.DataError) as caught:
        create(scd.Runs("rle", "rows"), table=table)
    found = {fault.image_id: str(fault) for fault in caught.value.faults}
    assert sorted(found) == ["i1", "i2", "i3", "i4", "i5"]
    assert all(f"row {int(key[1]) + 2}" in text for key, text in found.items())


def test_a_mask_and_a_label_are_both_stored(create, source, data_dir):
    table = runs_table(
        source, [[f"i{n}", "xy"[n % 2], runs_text(block(n), "rows")] for n in range(4)]
    )
    create([scd.Runs("rle", "rows"), scd.Label("kind")], table=table)
    example = training_examples("things", data_dir)["i3"]
    assert example["label"] == 1
    assert (example["mask"][..., 0] == block(3)).all()


@pytest.mark.parametrize(("size", "reason"), [((40, 57), "more compact"), ((24, 24), "edges")])
@pytest.mark.parametrize(("right", "wrong"), [("rows", "columns"), ("columns", "rows")])
def test_the_wrong_run_order_is_refused(create, source, recwarn, size, reason, right, wrong):
    masks = {f"i{n}": block(n, size) for n in range(12)}
    for key, mask in masks.items():
        noise = np.asarray(Image.open(save(source / f"train/{key}.png", mode="L", size=size)))
        save(source / f"train/{key}.png", noise // 2 + 100 * mask)
    table = pd.DataFrame({"id": list(masks), "rle": [runs_text(m, right) for m in masks.values()]})
    create(scd.Runs("rle", right), table=table)
    assert not [warning for warning in recwarn if warning.category is scd.DataWarning]
    with pytest.raises(scd.DataError, match=f"'{right}', and not '{wrong}'.*{reason}"):
        create(scd.Runs("rle", wrong), table=table, overwrite=True)


def test_the_command_needs_an_order_and_draws_both(run_scd, source, data_dir):
    runs_table(source, [["a", "", runs_text(block(1), "rows")]])
    save(source / "train/a.png", np.zeros(SIZE, np.uint8))
    command = f"create things --images train --table train.csv --runs rle --data-dir {data_dir}"
    run = run_scd(*command.split())
    assert run.code == 2
    assert "It seems to be rows" in run.stderr
    assert run_scd(*command.split(), "--show-run-orders", "both.png").code == 0
    picture = np.asarray(Image.open("both.png"), int)
    tinted = np.hsplit(np.ptp(picture, axis=2) > 40, 2)
    widths = [half.any(axis=0).sum() for half in tinted]
    assert widths[0] == pytest.approx(320 * 7 / 26, abs=3)
    assert widths[1] > 1.5 * widths[0]
    assert not data_dir.exists()


def test_void_is_stored_as_255_beside_a_single_class(create, source, data_dir):
    write_masks(source, "masks/{}.png", lambda classes: np.uint8([0, 1, 1, 255])[classes])
    create(scd.MaskFiles("masks"))
    traits = scd.open_prepared("things", data_dir).target.traits
    assert (list(traits.classes), traits.void) == (["0", "1"], 255)
    stored = examples("things", data_dir)["1"]["class_map"][..., 0]
    np.testing.assert_array_equal(stored, np.uint8([0, 1, 1, 255])[MAPS["1"]])


def test_a_revision_with_a_new_class_is_refused_until_created_anew(create, source, data_dir):
    write_masks(source, "masks/{}.png", lambda classes: np.minimum(classes, 2))
    create(scd.MaskFiles("masks"))
    save(source / "masks/2.png", MAPS["10"])
    with pytest.raises(scd.DataError, match=r"2.png holds 3, which is not one.*--overwrite"):
        scd.build("things", source=source, data_dir=data_dir, overwrite=True)
    create(scd.MaskFiles("masks"), overwrite=True)
    assert classes_of("things", data_dir) == ["0", "1", "2", "3"]


def save_tagged(path, pixels, orientation):
    exif = Image.Exif()
    exif[274] = orientation
    path.parent.mkdir(exist_ok=True)
    Image.fromarray(pixels).save(path, exif=exif)


def test_a_tag_is_followed_where_the_files_settle_it_and_else_refused(create, source, data_dir):
    spot = block(1) * np.uint8(255)
    files = {  # The image's tag, the mask's, and the mask's pixels.
        "drawn_upright": (6, 1, np.rot90(spot, -1)),
        "drawn_unturned": (6, 1, spot),
        "both_tagged": (3, 3, spot),
        "left_over": (1, 8, spot),
        "empty": (3, 1, 0 * spot),
        "unclear_image": (3, 1, spot),
        "unclear_mask": (1, 2, spot),
        "unclear_both": (6, 8, spot),
    }
    for key, (image_tag, mask_tag, mask) in files.items():
        save_tagged(source / f"train/{key}.png", spot // (2 + len(key)), image_tag)
        save_tagged(source / f"masks/{key}.png", mask, mask_tag)
    with pytest.raises(scd.DataError) as caught:
        create(scd.MaskFiles("masks"))
    faults = {fault.image_id: fault.problem for fault in caught.value.faults}
    assert faults.keys() == {key for key in files if key.startswith("unclear")}
    assert all("orientation tag" in problem for problem in faults.values())
    for key in faults:
        save(source / f"train/{key}.png", block(len(key)))
        save(source / f"masks/{key}.png", block(len(key)))
    create(scd.MaskFiles("masks"))
    stored = examples("things", data_dir)
    for key in files.keys() - {"empty"}:
        np.testing.assert_array_equal(stored[key]["mask"], stored[key]["image"] > 0)


def test_runs_do_not_tell_which_way_round_a_tagged_image_was(create, source):
    table = runs_table(source, [["a", "", "3 4"], ["b", "", ""], ["c", "", "5 6"]])
    for key in "ab":
        save_tagged(source / f"train/{key}.png", block(1), 6)
    with pytest.raises(scd.DataError, match="orientation tag") as caught:
        create(scd.Runs("rle", "rows"), table=table)
    assert [fault.image_id for fault in caught.value.faults] == ["a"]
