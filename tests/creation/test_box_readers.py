"""`create` from tables of boxes, VOC, YOLO and COCO. The images are 26 wide and 18 high."""

import json

import numpy as np
import pytest
from PIL import Image

import sartorius_cassava_datasets as scd
from sartorius_cassava_datasets.creation.readers import box_files
from tests.creation.making import classes_of, examples, save, write_rows

XYWH = {
    "a": [[12, 3, 10, 4], [1, 10, 4, 7]],
    "b": [[16, 9, 9, 8]],
    "c": [[0, 0, 26, 18], [15, 12, 3, 5]],
    "d": [],
}
NAMES = {"a": ["cat", "dog"], "b": ["dog"], "c": ["dog", "cat"], "d": []}
FORMATS = {
    "xywh": lambda x, y, w, h: [x, y, w, h],
    "xyxy": lambda x, y, w, h: [x, y, x + w, y + h],
    "yxyx": lambda x, y, w, h: [y, x, y + h, x + w],
    "cxcywh": lambda x, y, w, h: [x + w / 2, y + h / 2, w, h],
}
FOUR = ["p", "q", "r", "s"]


@pytest.fixture
def images(source):
    for key in XYWH:
        save(source / f"train/{key}.png")


def each_box():
    return [(key, *pair) for key in XYWH for pair in zip(NAMES[key], XYWH[key], strict=True)]


def write_boxes(source, box_format="xywh", columns=FOUR, scale=(1, 1, 1, 1), more=()):
    rows = [
        [key, name, *np.divide(FORMATS[box_format](*box), scale)] for key, name, box in each_box()
    ]
    return write_rows(source / "train.csv", ["id", "kind", *columns], [*rows, *more])


def stored(data_dir):
    """Each image's boxes from TFDS's own fractions, and their classes' names."""
    names, boxes, classes = classes_of("things", data_dir), {}, {}
    for key, example in examples("things", data_dir).items():
        top, left, bottom, right = (example["objects"]["bbox"] * [18, 26, 18, 26]).T
        boxes[key] = np.stack([left, top, right - left, bottom - top], 1).round(4).tolist()
        classes[key] = [names[label] for label in example["objects"]["label"]]
    return boxes, classes


def faults_of(create, *arguments, **options):
    with pytest.raises(scd.DataError) as caught:
        create(*arguments, **options)
    return caught.value.faults


@pytest.mark.parametrize("box_format", FORMATS)
def test_a_row_a_box(create, source, images, data_dir, box_format):
    create(scd.Boxes(FOUR, box_format, "kind"), table=write_boxes(source, box_format))
    assert stored(data_dir) == (XYWH, NAMES)


@pytest.mark.parametrize("join", [str, " ".join], ids=["a list of classes", "between spaces"])
def test_a_list_in_a_cell(create, source, images, data_dir, join):
    keys = ("x", "y", "width", "height")
    rows = [[k, [dict(zip(keys, b, strict=True)) for b in XYWH[k]], join(NAMES[k])] for k in XYWH]
    table = write_rows(source / "train.csv", ["id", "boxes", "kinds"], rows)
    create(scd.Boxes("boxes", "xywh", "kinds"), table=table)
    assert stored(data_dir) == (XYWH, NAMES)


@pytest.mark.parametrize("cells", [["", "", "", ""], [0, 0, 1, 1]])
def test_no_finding_is_no_class_and_classes_keep_their_ids(create, source, images, data_dir, cells):
    rows = [[key, name, {"cat": 7, "dog": 3}[name], *box] for key, name, box in each_box()]
    rows += [["d", "No finding", 14, *cells]] * 3
    table = write_rows(source / "train.csv", ["id", "Class Name", "class_id", *FOUR], rows)
    create(scd.Boxes(FOUR, "xywh", "class_name"), table=table)
    task = scd.open_prepared("things", data_dir).target
    assert (task.names, task.category_ids) == (("cat", "dog"), (7, 3))
    assert stored(data_dir) == (XYWH, NAMES)


def test_a_table_s_format_has_no_default():
    with pytest.raises(scd.UsageError, match=r"xywh.*xyxy.*yxyx.*cxcywh"):
        scd.Boxes("bbox")


@pytest.mark.parametrize(
    ("written", "stated"), [("xyxy", "xywh"), ("xywh", "xyxy"), ("cxcywh", "xywh")]
)
def test_a_format_that_the_boxes_contradict_is_refused(create, source, images, written, stated):
    with pytest.raises(scd.DataError, match=f"--box-format {written} "):
        create(scd.Boxes(FOUR, stated), table=write_boxes(source, written))


def test_fractions_are_not_taken_for_pixels(create, source, images, data_dir):
    table = write_boxes(source, "cxcywh", scale=(26, 18, 26, 18))
    with pytest.raises(scd.DataError, match="--box-format cxcywh --box-fractions"):
        create(scd.Boxes(FOUR, "cxcywh", "kind"), table=table)
    create(scd.Boxes(FOUR, "cxcywh", "kind", fractions=True), table=table)
    assert stored(data_dir) == (XYWH, NAMES)


def test_the_columns_names_count_where_the_numbers_fit_both_ways(create, source, images, data_dir):
    columns = ["xmin", "xmax", "ymin", "ymax"]
    table = write_rows(source / "train.csv", ["id", *columns], [[k, 1, 3, 5, 9] for k in XYWH])
    with pytest.raises(scd.DataError, match=r"format xyxy .* columns as xmin, ymin, xmax, ymax"):
        create(scd.Boxes(columns, "xywh"), table=table)
    create(scd.Boxes(columns, "xywh", check_format=False), table=table)
    assert stored(data_dir)[0]["a"] == [[1, 3, 5, 9]]


@pytest.mark.parametrize(
    ("columns", "boxes", "stated", "meant"),
    [
        (["x", "y", "width", "height"], [[9, 8, 3, 4]], "cxcywh", "xywh"),
        (FOUR, [[9.5, 8, 3, 4]], "xywh", "cxcywh"),
        (["x1", "y1", "x2", "y2"], [[1, 2, 7, 9]], "yxyx", "xyxy"),
        (["bbox_xyxy"], [["1 2 7 9"]], "yxyx", "xyxy"),
        (FOUR, [[x, y, 17, 11] for x in range(10) for y in range(4)], "xyxy", "xywh"),
        (FOUR, [[x, 2, x + 8, 9] for x in range(12)], "xywh", "xyxy"),
    ],
    ids=["a bare x", "halves", "x first", "the column's name", "all in the top left", "corners"],
)
def test_a_format_that_fits_is_refused_on_other_evidence(
    create, source, images, columns, boxes, stated, meant
):
    rows = [[key, *box] for key in XYWH for box in boxes]
    table = write_rows(source / "train.csv", ["id", *columns], rows)
    with pytest.raises(scd.DataError, match=f"--box-format {meant} "):
        create(scd.Boxes(columns, stated), table=table)
    create(scd.Boxes(columns, meant), table=table)


@pytest.mark.parametrize(
    ("columns", "box_format"), [(FOUR, "xywh"), (["x1", "y1", "x2", "y2"], "xyxy")]
)
def test_boxes_may_crowd_into_the_top_left_of_tiny_images(
    create, source, images, data_dir, columns, box_format
):
    boxes = [[x, y, 6, 4] for x in range(8) for y in range(4)]
    rows = [["a", *FORMATS[box_format](*box)] for box in boxes]
    table = write_rows(source / "train.csv", ["id", *columns], rows)
    create(scd.Boxes(columns, box_format), table=table)
    assert stored(data_dir)[0]["a"] == boxes


def test_a_bare_x_is_a_centre_where_the_numbers_say_so(create, source, images, data_dir):
    columns = ["x", "y", "w", "h"]
    create(scd.Boxes(columns, "cxcywh", "kind"), table=write_boxes(source, "cxcywh", columns))
    assert stored(data_dir) == (XYWH, NAMES)


def test_four_columns_of_lists_and_a_column_of_crowds(create, source, images, data_dir):
    rows = [
        [key, NAMES[key], *np.reshape(boxes, (-1, 4)).T.tolist(), [b[0] > 12 for b in boxes]]
        for key, boxes in XYWH.items()
    ]
    table = write_rows(source / "train.csv", ["id", "kind", *FOUR, "iscrowd"], rows)
    create(scd.Boxes(FOUR, "xywh", "kind"), table=table)
    assert stored(data_dir) == (XYWH, NAMES)
    assert examples("things", data_dir)["c"]["objects"]["is_crowd"].tolist() == [False, True]


def test_a_box_slightly_past_the_edge_is_clipped(create, source, images, data_dir, capsys):
    table = write_boxes(source, more=[["d", "cat", 20, -1, 8, 5]])
    create(scd.Boxes(FOUR, "xywh"), table=table)
    assert "clipped: 1 of the boxes" in capsys.readouterr().err
    assert examples("things", data_dir)["d"]["exact_boxes"].tolist() == [[20, 0, 6, 4, 24]]


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        (["cat", 3, 3, 0, 5], "is empty"),
        (["cat", 3, 3, 4, -2], "is inverted"),
        (["cat", 24, 3, 20, 5], "outside the image"),
        (["cat", 3, "", 4, 5], "column 'q'"),
        (["cat", "", "", "", ""], "and no box"),
        (["", 3, 3, 4, 5], "class is needed"),
    ],
)
def test_a_bad_box_names_its_row(create, source, images, row, cause):
    table = write_boxes(source, more=[["b", *row]])
    (fault,) = faults_of(create, scd.Boxes(FOUR, "xywh", "kind"), table=table)
    assert cause in str(fault)
    assert "train.csv, row 7" in str(fault)


def test_resized_images_are_noticed_by_the_table_s_sizes(create, source, images):
    rows = [[key, 52, 36, box] for key, _, box in each_box()]
    table = write_rows(source / "train.csv", ["id", "width", "height", "bbox"], rows)
    faults = faults_of(create, scd.Boxes("bbox", "xywh"), table=table)
    assert ["52 wide" in fault.problem for fault in faults] == [True] * 3


def test_a_turned_photo_is_right_or_refused(create, source, images, data_dir):
    exif = Image.Exif()
    exif[274] = 6
    Image.open("train/d.png").save("train/d.png", exif=exif)
    for box, size in (([1, 20, 5, 5], (26, 18)), ([20, 1, 5, 5], (18, 26))):
        table = write_boxes(source, more=[["d", "cat", *box]])
        create(scd.Boxes(FOUR, "xywh"), table=table, overwrite=True)
        assert examples("things", data_dir)["d"]["image"].shape[:2] == size
    table = write_boxes(source, more=[["d", "cat", 1, 1, 5, 5]])
    (fault,) = faults_of(create, scd.Boxes(FOUR, "xywh"), table=table, overwrite=True)
    assert "orientation tag" in fault.problem


def write_voc(source):
    (source / "Annotations").mkdir()
    for key in "abc":
        objects = "".join(
            f"<object><name>{name}</name><difficult>{int(key == 'b')}</difficult><bndbox>"
            f"<xmin>{x + 1}</xmin><ymin>{y + 1}</ymin><xmax>{x + w}</xmax><ymax>{y + h}</ymax>"
            "</bndbox></object>"
            for name, (x, y, w, h) in zip(NAMES[key], XYWH[key], strict=True)
        )
        (source / f"Annotations/{key}.xml").write_text(f"<annotation>{objects}</annotation>")


def test_voc_counts_from_one(create, source, images, data_dir):
    write_voc(source)
    create(scd.Voc("Annotations"))
    assert stored(data_dir) == (XYWH, NAMES)
    assert examples("things", data_dir)["b"]["objects"]["is_difficult"].tolist() == [True]


def test_images_that_nobody_annotated_are_asked_about(create, source, images, data_dir):
    write_voc(source)
    for key in "efg":
        save(source / f"train/{key}.png")
    with pytest.raises(scd.DataError, match="--unlisted skip"):
        create(scd.Voc("Annotations"))
    with pytest.warns(scd.DataWarning, match="Left out 4 files"):
        create(scd.Voc("Annotations", unlisted="skip"))
    assert sorted(stored(data_dir)[0]) == ["a", "b", "c"]


def test_a_renamed_image_and_a_file_past_the_limit(create, source, images, monkeypatch):
    write_voc(source)
    (source / "train/a.png").rename(source / "train/a (1).png")
    monkeypatch.setattr(box_files, "MAX_ANNOTATION_BYTES", 5000)
    (source / "Annotations/b.xml").write_text(" " * 5001)
    found = {f.file[-5:]: f.problem for f in faults_of(create, scd.Voc("Annotations"))}
    assert "image is missing" in found["a.xml"]
    assert "limit of 5,000 bytes" in found["b.xml"]


def write_yolo(source, layout, splits):
    for key, split in zip(XYWH, splits, strict=True):
        save(source / layout.format(split=split, kind="images") / f"{key}.png")
        lines = [
            f"{int(name == 'cat')} {(x + w / 2) / 26:f} {(y + h / 2) / 18:f} {w / 26:f} {h / 18:f}"
            for name, (x, y, w, h) in zip(NAMES[key], XYWH[key], strict=True)
        ]
        (folder := source / layout.format(split=split, kind="labels")).mkdir(
            parents=True, exist_ok=True
        )
        (folder / f"{key}.txt").write_text("\n".join(lines))
        with (source / f"{split}.txt").open("a") as listing:
            print(f"data/{layout.format(split=split, kind='images')}/{key}.png", file=listing)


@pytest.mark.parametrize(
    ("layout", "paths"),
    [
        ("{split}/{kind}", "train: ../train/images\nval: ../valid/images\ntest: ../test/images"),
        (
            "{kind}/{split}",
            "path: C:\\x\ntrain: [images/train]\nval: images/valid\ntest: images/test",
        ),
        ("{kind}/{split}", "path: .\ntrain: train.txt\nval: valid.txt\ntest: test.txt"),
        ("{split}/{kind}", "train: train/images\nval: val/images\ntest: test/images"),
    ],
    ids=["Roboflow", "Ultralytics", "CVAT", "a misspelt path"],
)
def test_yolo_s_yaml_tells_the_images_and_the_splits(create, source, data_dir, layout, paths):
    write_yolo(source, layout, ["train", "test", "valid", "train"])
    (source / "data.yaml").write_text(f"{paths}\nnc: 2\nnames: ['dog', 'cat']")
    create(scd.Yolo("data.yaml"), images=None)
    assert stored(data_dir) == (XYWH, NAMES)
    assert list(examples("things", data_dir, "test")) == ["b"]
    assert examples("things", data_dir)["b"]["exact_boxes"].tolist() == [[16, 9, 9, 8, 72]]


@pytest.mark.parametrize(
    ("layout", "file"), [("{split}", "train/_darknet.labels"), ("{kind}", "labels/classes.txt")]
)
def test_names_beside_the_labels_are_found_from_above(create, source, data_dir, layout, file):
    write_yolo(source, layout, ["train", "train", "valid", "train"])
    (source / file).write_text("dog\ncat")
    create(scd.Yolo("."), images=None)
    assert stored(data_dir) == (XYWH, NAMES)


def test_test_frames_of_a_training_video_are_told_of(create, source, data_dir, capsys):
    for key in ("train/a_mp4-1", "valid/b_mp4-1", "test/a_mp4-2", "test/c_mp4-1"):
        save(source / f"{key}.png")
        (source / f"{key}.txt").write_text("0 0.5 0.5 1 1")
    (source / "data.yaml").write_text("train: train\nval: valid\ntest: test")
    create(scd.Yolo("data.yaml"), images=None)
    assert "1 of 2, such as 'a_mp4-2.png', share a video" in capsys.readouterr().err
    found = {key: {"xywh": [[0, 0, 26, 18]], "scores": [1]} for key in ("a_mp4-2", "c_mp4-1")}
    with pytest.warns(scd.DataWarning, match="of 1 test image: 'a_mp4-2'"):
        assert float(scd.score("things", found, split="test", data_dir=data_dir)) == 1

    (source / "data.yaml").write_text("train: train\nval: [valid, test]\ntest: test")
    create(scd.Yolo("data.yaml"), images=None, overwrite=True)
    folds = {row.image_id: row.split for row in scd.open_prepared("things", data_dir).examples}
    assert folds["a_mp4-1"] == folds["a_mp4-2"] != "test"


def test_listed_test_images_stay_out_of_the_folds(create, source, data_dir):
    write_yolo(source, "{kind}", ["train", "test", "valid", "train"])
    (source / "data.yaml").write_text("train: train.txt\nval: valid.txt\ntest: test.txt")
    with pytest.warns(scd.DataWarning, match="b.png.* the same folder as --test"):
        create(scd.Yolo("data.yaml"), images=None)
    assert sorted(examples("things", data_dir)) == ["a", "c", "d"]
    create(scd.Yolo("data.yaml"), images=None, test=source, overwrite=True)
    assert examples("things", data_dir, "test")["b"]["exact_boxes"].tolist() == [[16, 9, 9, 8, 72]]


def test_corners_in_yolo_s_files_are_refused_though_they_could_be_clipped(create, source, images):
    for key in XYWH:
        (source / f"train/{key}.txt").write_text("0 0.2 0.3 0.6 0.7")
    with pytest.raises(scd.DataError, match="xyxy in fractions"):
        create(scd.Yolo("train"))


def test_an_image_never_gets_the_labels_of_its_namesake(create, source, data_dir):
    write_yolo(source, "{split}/{kind}", ["train", "train", "valid", "train"])
    save(source / "train/images/c.png")
    create(scd.Yolo("."), images="train/images")
    assert stored(data_dir)[1] == {"a": ["1", "0"], "b": ["0"], "c": [], "d": []}


def write_coco(source, **changes):
    annotations = [
        {"image_id": ord(key), "category_id": {"cat": 18, "dog": 90}[name], "bbox": box}
        for key, name, box in each_box()
    ]
    annotations[0] |= changes
    data = {
        "images": [{"id": ord(key), "file_name": f"{key}.png"} for key in XYWH],
        "categories": [{"id": 90, "name": "dog"}, {"id": 18, "name": "cat"}],
        "annotations": annotations,
    }
    (source / "coco.json").write_text(json.dumps(data))


def test_coco_s_boxes_keep_the_file_s_numbers_and_ids(create, source, images, data_dir):
    write_coco(source, bbox=[12.1, 3.3, 14.7, 4.4], area=33.3, iscrowd=1, segmentation=[])
    create(scd.Coco("coco.json"))
    example = examples("things", data_dir)["a"]
    assert example["exact_boxes"].tolist() == [[12.1, 3.3, 14.7, 4.4, 33.3], [1, 10, 4, 7, 28]]
    assert (example["coco_id"], example["objects"]["is_crowd"].tolist()) == (97, [True, False])
    assert stored(data_dir) == (XYWH | {"a": [[12.1, 3.3, 13.9, 4.4], [1, 10, 4, 7]]}, NAMES)
    assert scd.open_prepared("things", data_dir).target.category_ids == (18, 90)


def test_a_bad_record_does_not_turn_boxes_into_masks(create, source, images, data_dir):
    write_coco(source, bbox=[1, 1, float("nan"), 3])
    with pytest.warns(scd.DataWarning, match="record 1 of"):
        create(scd.Coco("coco.json"), skip_bad=True)
    assert stored(data_dir)[0] == {key: XYWH[key] for key in "bcd"}


def test_a_segmentation_makes_masks_unless_boxes_are_asked_for(create, source, images, data_dir):
    write_coco(source, segmentation=[[12, 3, 22, 3, 22, 7]])
    for boxes, task in ((None, "instances"), (True, "boxes")):
        create(scd.Coco("coco.json", boxes=boxes), overwrite=True)
        assert task == scd.open_prepared("things", data_dir).target.NAME


@pytest.mark.parametrize(
    ("changes", "cause"),
    [({"attributes": {"rotation": 30}}, "rotated box"), ({"bbox": [1, 1, 0, 3]}, "is empty")],
)
def test_a_bad_coco_box_names_its_record(create, source, images, changes, cause):
    write_coco(source, **changes)
    (fault,) = faults_of(create, scd.Coco("coco.json"))
    assert cause in fault.problem
    assert "record 1 of" in fault.problem
