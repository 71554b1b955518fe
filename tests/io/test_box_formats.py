"""Boxes in cells, in VOC's XML, and in YOLO's files."""

import pytest

import sartorius_cassava_datasets as scd
from sartorius_cassava_datasets.io import box_cells, voc, yolo

TWO = [[1, 2, 3, 4], [5, 6, 7.5, 8]]


@pytest.mark.parametrize(
    ("text", "wanted"),
    [
        ("[1.0, 2.0, 3.0, 4.0]", TWO[:1]),
        ("1 2 3 4", TWO[:1]),
        ("((1, 2), (3, 4))", TWO[:1]),
        ("[np.int64(1), np.float32(2.0), 3, 4e0]", TWO[:1]),
        ("{'height': 4, 'x': 1, 'width': 3, 'y': '2'}", TWO[:1]),
        ("[[1, 2, 3, 4], (5, 6, 7.5, 8)]", TWO),
        ("[[1.  2.  3.  4. ]\n [5.  6.  7.5 8. ]]", TWO),
        ("[array([1, 2, 3, 4]), array([5. , 6. , 7.5, 8. ], dtype=float32)]", TWO),
        ("1 2 3 4;5 6 7.5 8", TWO),
        ('[{"x":1,"y":2,"w":3,"h":4,"ok":true},{"left":5,"top":6,"w":7.5,"h":8}]', TWO),
        ("[{'bbox': [1, 2, 3, 4]}, {'box': {'x': 5, 'y': 6, 'w': 7.5, 'h': 8}}]", TWO),
        *((text, []) for text in ("", "[]", "[[]]", "nan", "no_box", "{}")),
    ],
)
def test_a_cell_s_boxes(text, wanted):
    assert [box.numbers for box in box_cells.CellReader("xywh").boxes(text)] == wanted


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[[1, 2, 3, 4], [5, 6, 7, 8", "cut off"),
        ("[{'x': 1, 'y': 2, 'w': 3, 'h': 4}, {'x'", "cut off"),
        ("[1, 2, 3, 4, 30]", "rotated"),
        ("[1, 2, 3, 4, 5, 6, 7, 8]", "8 numbers"),
        ("[[1 2 3 4]\n ...\n [1 2 3 4]]", "not a number"),
        ("[1, 2, nan, 4]", "not a number"),
        ("[{'x': 1, 'y': 2, 'w': 3, 'h': 4, 'rotation': 30}]", "rotated"),
        ("[{'a': 1, 'b': 2, 'c': 3, 'd': 4}]", "do not name a box"),
        ("[{'x': __import__('os').getpid()}]", "neither JSON"),
    ],
)
def test_a_cell_that_is_no_list_of_boxes_is_refused(text, cause):
    with pytest.raises(ValueError, match=cause):
        box_cells.CellReader("xywh").boxes(text)


def test_label_studio_s_percents_become_pixels():
    text = """[{"x": 10, "y": 25.0, "width": 33.33333333333333, "height": 50, "rotation": 0,
    "rectanglelabels": ["cat"], "original_width": 30, "original_height": 20}]"""
    (box,) = box_cells.CellReader("xywh").boxes(text)
    assert (box.numbers, box.name, box.size) == ([3, 5, 10, 10], "cat", (20, 30))


def test_a_dict_s_class_is_its_name_and_its_flags_count():
    text = "{'category_id': 3, 'category_name': 'cat', 'bbox': [1, 2, 3, 4], 'iscrowd': 1}"
    (box,) = box_cells.CellReader("xywh").boxes(text)
    assert (box.name, box.is_crowd, box.is_difficult) == ("cat", True, False)


def test_names_tell_a_format():
    named = {
        "x y width height": ["xywh", "cxcywh"],
        "bbox_x0 bbox_y0 bbox_x1 bbox_y1": ["xyxy"],
        "x1 y1 x2 y2": ["xyxy"],
        "YMin XMin YMax XMax": ["yxyx"],
        "x_center y_center w h": ["cxcywh"],
        "xmin xmax ymin ymax": [],
    }
    assert {names: box_cells.formats_named(names.split()) for names in named} == named


BNDBOX = "<bndbox><xmin>1</xmin><ymin>2</ymin><xmax>3.5</xmax><ymax>4</ymax></bndbox>"


@pytest.mark.parametrize(
    ("owner", "decimals"), [("Unknown", ".00"), ("Label Studio", "")], ids=["CVAT", "Label Studio"]
)
def test_tools_that_count_from_zero(owner, decimals):
    corners = {"xmin": 0, "ymin": 2, "xmax": 10, "ymax": 4}
    tags = "".join(f"<{tag}>{number}{decimals}</{tag}>" for tag, number in corners.items())
    text = f"""<annotation><owner><name>{owner}</name></owner>
    <object><name>a</name><bndbox>{tags}</bndbox></object></annotation>"""
    assert voc.read_voc(text.encode(), "a.xml").boxes[0].numbers == [1, 3, 10, 4]


def test_voc_s_parts_are_no_objects():
    text = f"""<annotation><size><width>0</width><height>0</height></size>
    <object><part><name>hand</name>{BNDBOX.replace("2", "3")}</part>
    <name>person</name><difficult>1</difficult>{BNDBOX}</object></annotation>"""
    records = voc.read_voc(text.encode("utf-16"), "a.xml")
    (box,) = records.boxes
    assert (box.numbers, box.name, box.row, box.is_difficult) == ([1, 2, 3.5, 4], "person", 2, True)
    assert (records.size, records.faults) == (None, [])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('<!DOCTYPE a [<!ENTITY e "cat">]><annotation>&e;</annotation>', "entities"),
        ('<!DOCTYPE a SYSTEM "absent.dtd"><annotation>&e;</annotation>', "entities"),
        ("<annotation><object>", "not valid XML"),
        ("<annotations/>", "<annotation>"),
        (f"<annotation><object>{BNDBOX}</object></annotation>", "no <name>"),
        ("<annotation><object><name>a</name><robndbox/></object></annotation>", "rotated"),
    ],
)
def test_bad_voc_files(text, cause):
    (fault,) = voc.read_voc(text.encode(), "a.xml").faults
    assert cause in fault.problem


def test_yolo_s_polygons_give_their_bounds():
    lines = [
        "1 0.5 0.5 0.5 0.25",
        "",
        "0.0\t0.25 0.25 0.75 0.5 0.5 1",
        "0 0 0 0.5 0 0.5 0.5 0 0.5",
        "0 0 0 0.5 0.125 1 1 0.125 0.5",
    ]
    records = yolo.read_labels("\r\n".join(lines).encode("utf-8-sig"), "a.txt")
    assert [(box.name, box.numbers, box.row) for box in records.boxes] == [
        ("1", [0.5, 0.5, 0.5, 0.25], 1),
        ("0", [0.5, 0.625, 0.5, 0.75], 3),
        ("0", [0.25, 0.25, 0.5, 0.5], 4),
        ("0", [0.5, 0.5, 1, 1], 5),
    ]


@pytest.mark.parametrize(
    "line",
    ["0 0.5 0.2 0.8 0.4 0.6 0.9 0.3 0.7", "0 0.5 0.5 0.2 0.2 0.78", "1 2 5 3 4 6 0 5 ship 0"],
)
def test_yolo_s_rotated_boxes_are_refused_by_name(line):
    (fault,) = yolo.read_labels(line.encode(), "a.txt").faults
    assert "rotated box" in fault.problem


def test_yolo_s_names_stay_text():
    assert yolo.read_config(b"names: [no, 007, null]", "d.yaml").names == ["no", "007", "null"]
    assert yolo.read_config(b"names: {2: b, 0: a}", "d.yaml").names == ["a", "1", "b"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("names: !!python/object/apply:os.getpid []", "tag"),
        ("nc: 3\nnames: [a, b]", "'nc'"),
        ("a: &a [x, x]\nnames: [*a, *a]", "list of names"),
        ("names: [a", "not valid YAML"),
        ("#" * (1 << 20) + "\n", "limit"),
    ],
    ids=["a tag", "a count", "nested", "cut off", "too large"],
)
def test_bad_yaml(text, cause):
    with pytest.raises(scd.DataError, match=cause):
        yolo.read_config(text.encode(), "d.yaml")


def test_too_many_boxes_are_refused_before_any_is_read():
    (fault,) = yolo.read_labels(b"x\n" * 50_001, "a.txt").faults
    assert "limit is 50,000" in fault.problem
    with pytest.raises(ValueError, match="limit, 50,000"):
        box_cells.CellReader("xywh").boxes("{" * 60_000)
