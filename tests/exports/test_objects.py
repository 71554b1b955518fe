"""Instances and masks in each layout, against the source's own runs painted one by one."""

import collections
from pathlib import Path

import numpy as np
import pytest
import tensorflow_datasets as tfds
import yaml
from pycocotools import mask as coco_mask
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from scipy import ndimage

import sartorius_cassava_datasets as scd
from sartorius_cassava_datasets.exports.export_files import export_files
from sartorius_cassava_datasets.exports.export_records import export_records
from tests.exports.readers import by_centres, pixels, read_coco, read_records, read_yolo, same
from tests.geometry.test_configs_and_tiles import sample_centres
from tests.helpers import HUBMAP, SARTORIUS, paint_runs, read_csv
from tests.toys import SIZE, build_toy, noise

SLUG = "sartorius-cell-instance-segmentation"
CLASSES = ['say "no": #1', "yes", "\\ \U0001f9a0\n"]


def source_cells(folder):
    cells = collections.defaultdict(list)
    for row in read_csv(folder / SLUG / "train.csv"):
        mask = paint_runs(row["annotation"], int(row["height"]), int(row["width"]))
        cells[row["id"]].append((row["cell_type"], mask))
    return cells


def as_exported(mask, line, size, side):
    mask = sample_centres(mask, *size) if size else mask
    if not side:
        return mask
    top, left = int(line["top"]), int(line["left"])
    return np.pad(mask, (0, side))[top : top + side, left : left + side]


@pytest.mark.parametrize(
    ("config", "size", "side"),
    [("original", None, 0), ("9x14px_raw", (9, 14), 0), ("60px_tile48", (60, 60), 48)],
)
def test_cells_in_every_layout_and_geometry(config, size, side, prepare, dummy_data, export):
    name = f"{SARTORIUS}/{config}_fold1"
    data_dir, cells = prepare(name), source_cells(dummy_data)
    (coco, exact), (yolo, joined), (plain, flat) = (
        export(name, data_dir, layout) for layout in ("coco", "yolo", "folders")
    )
    names = yaml.safe_load((yolo / "data.yaml").read_text())["names"]
    added = lost = 0
    for split in ("train", "validation"):
        from_coco, from_yolo = read_coco(coco, split), read_yolo(yolo, split)
        centred = read_yolo(yolo, split, by_centres)
        lines = [line for line in read_csv(coco / "images.csv") if line["split"] == split]
        stored = scd.data_source(name, split=split, data_dir=data_dir)
        assert len(lines) == len(stored) == len(from_coco) == exact["splits"][split]
        images = {(e["image_id"].decode(), *e.get("window", ())[:2]): e["image"] for e in stored}
        for line in lines:
            stem = (coco / line["file"]).stem
            key = line["image_id"], *(int(line[k]) for k in ("top", "left") if side)
            np.testing.assert_array_equal(pixels(coco / line["file"]), images[key][..., 0])
            truth = [(n, as_exported(m, line, size, side)) for n, m in cells[line["image_id"]]]
            truth = [(n, mask) for n, mask in truth if mask.any()]
            assert same(from_coco[stem], truth)
            assert same([(names[n], mask) for n, mask in centred[stem]], truth)
            for (_, back), (_, mask) in zip(from_yolo[stem], truth, strict=True):
                assert (back >= mask).all()
                added += int(back.sum()) - int(mask.sum())
            ids = pixels(plain / split / f"{stem}_masks.png")
            assert set(np.unique(ids)) - {0} == set(range(1, ids.max() + 1))
            np.testing.assert_array_equal(ids > 0, sum((m for _, m in truth), 0 * ids) > 0)
            for number in range(1, ids.max() + 1):
                assert any(mask[ids == number].all() for _, mask in truth)
            lost += sum(int(mask.sum()) for _, mask in truth) - np.count_nonzero(ids)
    assert "lost_pixels" not in exact["counts"] | joined["counts"]
    assert joined["counts"].get("added_pixels", 0) == added
    assert flat["counts"]["lost_pixels"] == lost > 0
    scaled = [sample_centres(m, *size) if size else m for c in cells.values() for _, m in c]
    assert exact["counts"].get("empty_objects", 0) == sum(not mask.any() for mask in scaled)


def test_pycocotools_reads_every_real_cell_back(real_data, real_cells, export):
    out, _ = export(f"{SARTORIUS}/original", real_cells, "coco")
    found = collections.defaultdict(list)
    for path in (out / "annotations").iterdir():
        coco = COCO(str(path))
        for one in coco.dataset["annotations"]:
            found[coco.imgs[one["image_id"]]["file_name"]].append(one["segmentation"]["counts"])
    expected = collections.defaultdict(list)
    for row in read_csv(real_data / SLUG / "train.csv"):
        runs = np.array(row["annotation"].split(), int).reshape(-1, 2).tolist()
        pixels = [p for start, length in runs for p in range(start - 1, start - 1 + length)]
        mask = np.zeros((520, 704), np.uint8, order="F")
        mask[np.divmod(pixels, 704)] = 1
        counts = coco_mask.encode(mask)["counts"]
        expected[f"{row['id']}.png"].append(counts.decode())
    assert found == expected


def test_cocoeval_gives_the_truth_full_marks(prepare, export):
    name = f"{SARTORIUS}/original_fold0"
    out, _ = export(name, prepare(name), "coco")
    truth = COCO(str(out / "annotations/validation.json"))
    results = [{**one, "score": 1} for one in truth.dataset["annotations"]]
    evaluation = COCOeval(truth, truth.loadRes(results), "segm")
    evaluation.evaluate(), evaluation.accumulate(), evaluation.summarize()
    assert evaluation.stats[0] == pytest.approx(1)


def test_of_named_folds_yolo_has_a_file_for_each(prepare, export):
    name = f"{SARTORIUS}/original"
    out, _ = export(name, prepare(name), "yolo", "--split", "fold0+fold1+fold2+fold3+fold4+test")
    settings = yaml.safe_load((out / "fold3.yaml").read_text())
    assert settings["train"] == [f"images/fold{number}" for number in (0, 1, 2, 4)]
    assert (settings["val"], settings["test"]) == ("images/fold3", "images/test")
    assert any((out / "images/test").iterdir()) and not (out / "labels/test").exists()


def box(top, left, bottom, right):
    mask = np.zeros(SIZE, np.uint8)
    mask[top:bottom, left:right] = 1
    return mask


def test_each_loss_is_counted_and_classes_keep_their_names(tmp_path, export):
    ring, crowd = box(0, 0, 5, 5) - box(1, 1, 4, 4), box(9, 0, 12, 16)
    objects = [ring, box(0, 7, 2, 9) + box(0, 12, 2, 16), crowd, box(6, 6, 8, 8), box(6, 6, 8, 8)]
    runs = [[(p + 1, 1) for p in np.flatnonzero(mask)] for mask in objects]
    labels = [2, 0, 1, 1, 0]
    instances = {
        "runs": np.concatenate(runs),
        "run_count": list(map(len, runs)),
        "label": np.int32(labels),
        "is_crowd": np.int32([0, 0, 1, 0, 0]),
    }
    parts = dict(scd.instance_features(labelled=True)["instances"].items())
    features = {"instances": tfds.features.FeaturesDict(parts | {"is_crowd": parts["label"]})}
    name = build_toy(tmp_path, features, [{"instances": instances}] * 5, CLASSES=CLASSES)
    one = name, tmp_path

    out, summary = export(*one, "coco", "--split", "fold0")
    (found,) = read_coco(out, "fold0").values()
    assert same(found, [(CLASSES[n], mask) for n, mask in zip(labels, objects, strict=True)])
    assert COCO(str(out / "annotations/fold0.json")).getAnnIds(iscrowd=True) == [3]
    assert summary["notes"] == []

    out, summary = export(*one, "yolo", "--split", "fold0+fold1")
    (found,) = read_yolo(out, "fold0").values()
    assert [label for label, _ in found] == [2, 0, 1, 0] and (found[0][1] == ring).all()
    assert found[1][1].sum() == objects[1].sum() + 3
    assert yaml.safe_load((out / "fold0.yaml").read_text())["names"] == dict(enumerate(CLASSES))
    assert summary["counts"] == {
        **{"objects": 10, "pixels": 168, "joined_objects": 2, "added_pixels": 6},
        **{"crowds_left_out": 2, "lost_pixels": 96},
    }
    assert "lose 96 of their 168 pixels (57.1%) and gain 6 (3.57%)" in summary["notes"][0]

    out, summary = export(*one, "folders", "--split", "fold0")
    assert summary["counts"] == {
        **{"objects": 5, "pixels": 84, "overlapped_objects": 1, "hidden_objects": 1},
        **{"lost_pixels": 4 + 48, "crowds_left_out": 1, "sparse_images": 1},
    }
    lines = read_csv(out / "objects.csv")
    ids = pixels(out / lines[0]["file"])
    assert ids.max() == len(lines) == 3 and not ids[crowd > 0].any()
    for line in lines:
        equal = [
            n for n, mask in enumerate(objects) if np.array_equal(ids == int(line["id"]), mask)
        ]
        assert int(line["label"]) == labels[equal[0]]

    export_records(name, "dense", tmp_path / "dense", data_dir=tmp_path)
    planes = np.dstack([mask for mask in objects if mask is not crowd])
    assert {row["label"] for row in read_records(tmp_path / "dense")} == {planes.tobytes()}


def regions(planes):
    found = []
    for label, plane in planes:
        numbers, count = ndimage.label(plane, np.ones((3, 3)))
        found += [(label, numbers == number) for number in range(1, count + 1)]
    return found


@pytest.mark.parametrize("feature", ["mask", "class_map"])
def test_each_region_of_a_mask_is_an_object(feature, tmp_path, export):
    random, names = np.random.default_rng(1), ["a", "b"]
    shape, values = ((*SIZE, 2), 2) if feature == "mask" else ((*SIZE, 1), 3)
    masks = [random.integers(0, values, shape, np.uint8) * np.uint8(n > 0) for n in range(5)]
    declared = tfds.features.Tensor(shape=(None, None, shape[2]), dtype=np.uint8, encoding="zlib")
    classes = names if feature == "mask" else ["background", *names]
    name = build_toy(tmp_path, {feature: declared}, [{feature: m} for m in masks], CLASSES=classes)
    coco, yolo, plain = (export(name, tmp_path, key)[0] for key in ("coco", "yolo", "folders"))
    lines = read_csv(plain / "images.csv")
    assert len(lines) == len(masks)
    for line in lines:
        stem, split = line["image_id"][0], line["split"]
        mask = masks[int(stem)]
        planes = [mask[..., n] if feature == "mask" else mask[..., 0] == n + 1 for n in (0, 1)]
        assert same(read_coco(coco, split)[stem], regions(zip(names, planes, strict=True)))
        assert same(read_yolo(yolo, split)[stem], regions(enumerate(planes)))
        files = sorted((plain / split).glob(f"{stem}_*masks.png"))
        np.testing.assert_array_equal(np.dstack(list(map(pixels, files))), mask)


def test_void_is_no_class_and_no_object(tmp_path, export):
    cat, void = box(2, 2, 6, 6), box(1, 1, 7, 7) - box(2, 2, 6, 6)
    class_map = (cat + 2 * box(9, 9, 11, 11) + 255 * void)[..., None]
    features = {"class_map": tfds.features.Image(shape=(None, None, 1))}
    classes = ["background", "cat", "dog"]
    name = build_toy(tmp_path, features, [{"class_map": class_map}] * 5, CLASSES=classes, VOID=255)

    out, _ = export(name, tmp_path, "coco")
    objects = [("cat", cat), ("dog", box(9, 9, 11, 11))]
    assert same(*read_coco(out, "validation").values(), [*objects, ("cat", void), ("dog", void)])
    truth = COCO(str(out / "annotations/validation.json"))
    assert [one["iscrowd"] for one in truth.dataset["annotations"]] == [0, 0, 1, 1]

    out, summary = export(name, tmp_path, "yolo")
    assert same(*read_yolo(out, "validation").values(), [(0, cat), (1, objects[1][1])])
    assert summary["classes"] == {"0": "cat", "1": "dog"}
    assert summary["counts"]["void_left_out"] == 5 * 20

    out, summary = export(name, tmp_path, "folders")
    np.testing.assert_array_equal(pixels(*out.glob("validation/*_masks.png")), class_map[..., 0])
    assert summary["classes"] == {"1": "cat", "2": "dog"} and "255 is void" in summary["notes"][0]


def test_tiles_of_a_mask_join_to_the_source(prepare, dummy_data, export):
    name = f"{HUBMAP}/original_tile48"
    out, _ = export(name, prepare(name), "folders")
    rows = {row["id"]: row for row in read_csv(dummy_data / "hubmap-organ-segmentation/train.csv")}
    covered = collections.Counter()
    for line in read_csv(out / "images.csv"):
        row = rows[line["image_id"]]
        size = int(row["img_height"]), int(row["img_width"])
        truth = as_exported(paint_runs(row["rle"], *size, down_columns=True), line, None, 48)
        np.testing.assert_array_equal(pixels(out / f"{line['file'][:-4]}_masks.png"), truth)
        assert line["organ_name"] == row["organ"]
        covered[row["id"]] += int(line["height"]) * int(line["width"])
    assert covered == {k: int(r["img_height"]) * int(r["img_width"]) for k, r in rows.items()}


def test_scd_coco_reads_the_same_cells_from_the_export(prepare, export, tmp_path):
    name = f"{SARTORIUS}/original_fold0"
    data_dir = prepare(name)
    out, _ = export(name, data_dir, "coco")
    target = scd.Coco(sorted((out / "annotations").iterdir()))
    scd.create("again", images=out / "images", target=target, data_dir=tmp_path)
    again = scd.data_source("again/original", split="all", data_dir=tmp_path)
    found = {Path(example["image_id"].decode()).stem: example for example in again}
    for example in scd.data_source(name, split="train+validation", data_dir=data_dir):
        copy = found.pop(example["image_id"].decode())
        np.testing.assert_array_equal(scd.instance_masks(copy), scd.instance_masks(example))
        np.testing.assert_array_equal(copy["image"], example["image"])
        assert set(copy["instances"]["label"]) == {example["cell_type"]}
    assert not found


def test_a_labelled_image_names_its_classes_and_colours_suit_only_folders(tmp_path, export):
    feature = tfds.features.LabeledImage(labels=["road", "car", "bus"], encoding_format="png")
    name = build_toy(tmp_path, {"parts": feature}, [{"parts": 2 * box(0, 0, 2, 2)[..., None]}] * 5)
    out, _ = export(name, tmp_path, "coco")
    assert same(*read_coco(out, "validation").values(), [("bus", box(0, 0, 2, 2))])

    name = build_toy(tmp_path, {"parts": tfds.features.Image()}, [{"parts": noise(9)}] * 5)
    out, _ = export(name, tmp_path, "folders")
    np.testing.assert_array_equal(pixels(*out.glob("*/3_masks.png")), noise(9))
    with pytest.raises(scd.UsageError, match="painted in colours"):
        export_files(name, "yolo", tmp_path / "refused", data_dir=tmp_path)
