"""COCO files, against pycocotools and `json`."""

import array
import json

import numpy as np
import pytest
from pycocotools import mask as coco_mask

import sartorius_cassava_datasets as scd
from sartorius_cassava_datasets.io import coco_masks, json_stream
from tests.creation.look_alikes import coco_data, write_coco
from tests.creation.making import examples, objects_of, runs_text, save


def random_object(random, size):
    """A segmentation, and pycocotools' mask of it."""
    if (kind := random.integers(5)) < 3:
        corners = (
            random.uniform(-9, max(size) + 9, 2 * random.integers(3, 9)) for _ in range(kind + 1)
        )
        polygons = [polygon.round(random.integers(3)).tolist() for polygon in corners]
        polygons[0] += polygons[0][-2:]
        return polygons, coco_mask.decode(coco_mask.merge(coco_mask.frPyObjects(polygons, *size)))
    mask = np.asfortranarray(random.random(size) < random.choice([0, 0.02, 0.5, 1]), np.uint8)
    flat = np.concatenate([[0], mask.ravel("F"), [2]])
    counts = np.diff(np.flatnonzero(np.diff(flat)), prepend=0).tolist()
    counts = counts if kind == 3 else coco_mask.encode(mask)["counts"].decode()
    return {"size": list(size), "counts": counts}, mask


@pytest.mark.parametrize("seed", range(4))
def test_random_objects_equal_pycocotools(seed, monkeypatch):
    monkeypatch.setattr(coco_masks, "_PIXELS_AT_ONCE", 10 ** (seed + 1))
    random = np.random.default_rng(seed)
    for _ in range(40):
        size = tuple(random.integers(1, 50, 2).tolist())
        objects = [random_object(random, size) for _ in range(random.integers(7))]
        packed = array.array("i")
        for segmentation, _ in objects:
            coco_masks.pack(packed, segmentation, 1, False)
        found = coco_masks.unpack(np.array(packed, np.int32), size)
        parts = np.split(found["runs"], found["run_count"].cumsum())[:-1]
        texts = [" ".join(map(str, runs.ravel())) for runs in parts]
        assert texts == [runs_text(mask, "rows") for _, mask in objects]


@pytest.mark.parametrize("piece", [4, 5, 7, 1000])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_json_is_read_in_any_pieces(piece, encoding):
    whole = {
        "n": 12345.5e-9,
        "a": [{"é": [1, "]"]}, -1.5e-7, None],
        "b": {"x": 100, "y": {}},
        "c": [],
    }
    data = json.dumps(whole, indent=1, ensure_ascii=False).encode(encoding)
    pieces = [data[start : start + piece] for start in range(0, len(data), piece)]
    wanted = [*(("a", item) for item in whole["a"]), ("b", 100), ("b", {})]
    assert list(json_stream.records(pieces)) == wanted


def test_json_that_is_cut_anywhere_is_refused():
    data = b'{"a": [{"b": 1}, 22], "c": {"d": "e"}}'
    for text in [*(data[:end] for end in range(len(data))), data + data]:
        with pytest.raises(ValueError, match="JSON"):
            list(json_stream.records([text]))


@pytest.fixture
def data(source):
    return coco_data([save(source / f"train/{number}.png").name for number in range(8)])


def test_every_fault_is_reported(create, source, data):
    records = {record["image_id"]: record for record in data["annotations"]}
    records[1]["segmentation"] = [[1, 2, 3]]
    records[2]["category_id"] = 5
    records[3]["segmentation"] = {"counts": [1, 2], "size": [18, 26]}
    records[5]["image_id"] = 99
    records[7]["segmentation"] = {"counts": [1, 5], "size": [2, 3]}
    data["images"][4]["width"] = 27
    (source / "train/6.png").unlink()
    write_coco(source / "coco.json", data)
    with pytest.raises(scd.DataError) as caught:
        create(scd.Coco("coco.json"))
    found = {fault.image_id: fault.problem for fault in caught.value.faults}
    wanted = {
        "1": "record 1 of 'annotations'",
        "2": "category_id 5",
        "3": "do not add up",
        "4": "27 wide",
        None: "image_id '99'",
        "6": "missing",
        "7": "3 wide and 2 high",
    }
    assert found.keys() == wanted.keys()
    assert all(wanted[key] in problem for key, problem in found.items())


def with_objects(data, *records, image_id=0):
    """The COCO data, in which one image has just these objects."""
    others = [record for record in data["annotations"] if record["image_id"] != image_id]
    own = [{"image_id": image_id, "category_id": 7, **record} for record in records]
    return data | {"annotations": [*others, *own]}


BOX = {"bbox": [3, 2, 10, 5]}


@pytest.mark.parametrize(
    "record",
    [
        BOX,
        BOX | {"segmentation": [[], []]},
        BOX | {"segmentation": [[3, 2], [13, 2], [13, 7], [3, 7]]},
        {"bbox": [5.5, -0.5, 5, 10], "segmentation": [], "attributes": {"rotation": 90}},
    ],
    ids=["a box", "empty polygons", "a list of points", "a rotated box"],
)
def test_other_spellings_of_a_rectangle_are_drawn(create, source, data, data_dir, record):
    write_coco(source / "coco.json", with_objects(data, record))
    create(scd.Coco("coco.json"))
    (mask,) = objects_of(examples("things", data_dir)["0"])
    assert mask[2:7, 3:13].sum() == mask.sum() == 50


def test_a_box_turns_clockwise(create, source, data, data_dir):
    record = {"bbox": [3, 8, 20, 2], "attributes": {"rotation": 30}}
    write_coco(source / "coco.json", with_objects(data, record))
    create(scd.Coco("coco.json"))
    (mask,) = objects_of(examples("things", data_dir)["0"])
    assert (mask[12, 19], mask[5, 19]) == (1, 0)


@pytest.mark.parametrize(
    ("polygon", "cause"),
    [([3, 2, 13, 7], "three points"), ([0.1, 0.1, 0.5, 0.1, 0.5, 0.4], "fractions")],
)
def test_a_polygon_that_would_draw_nothing_is_refused(create, source, data, polygon, cause):
    write_coco(source / "coco.json", with_objects(data, BOX | {"segmentation": [polygon]}))
    with pytest.raises(scd.DataError, match=f"image '0'.*{cause}"):
        create(scd.Coco("coco.json"))


def test_two_listings_of_an_image_add_up_or_are_asked_about(create, source, data, data_dir):
    first, second = {"bbox": [0, 0, 2, 2]}, {"bbox": [5, 5, 3, 3]}
    other_class = next(c["id"] for c in data["categories"] if c["id"] != 7)

    def areas(*records, **options):
        write_coco(source / "a.json", with_objects(data, first))
        write_coco(source / "b.json", with_objects(data, *records))
        create(scd.Coco(["a.json", "b.json"], **options), overwrite=True)
        return [mask.sum() for mask in objects_of(examples("things", data_dir)["0"])]

    assert areas(first) == [4]
    assert areas(second | {"category_id": other_class}) == [4, 9]
    with pytest.raises(scd.DataError, match=r"a\.json and .*b\.json.*--repeats merge"):
        areas(second, BOX)
    assert areas(second, BOX, repeats="merge") == [4, 9, 50]
    assert areas(second, BOX, repeats="largest") == [9, 50]


def test_a_coco_file_means_the_images_beside_it(create, source, data_dir):
    for width, folder in enumerate(("train", "valid"), 2):
        data = coco_data([save(source / f"all/{folder}/{n}.png").name for n in range(2)])
        write_coco(source / f"all/{folder}/_.json", with_objects(data, {"bbox": [0, 0, width, 1]}))
    create(scd.Coco(["all/train/_.json", "all/valid/_.json"]), images="all")
    stored = examples("things", data_dir)
    assert [objects_of(stored[key])[0].sum() for key in ("train/0", "valid/0")] == [2, 3]


def test_iscrowd_marks_a_crowd_unless_it_comes_from_a_brush(create, source, data, data_dir):
    def crowds(data, **options):
        write_coco(source / "coco.json", data)
        create(scd.Coco("coco.json", boxes=False, **options), overwrite=True)
        return examples("things", data_dir)["0"]["instances"]["is_crowd"].tolist()

    crowd = BOX | {"iscrowd": 1}
    assert crowds(with_objects(data, BOX, crowd)) == [0, 1]
    assert crowds(with_objects(data | {"annotations": []}, crowd, crowd)) == [0, 0]
    from_cvat = with_objects(data, BOX, crowd | {"attributes": {"occluded": False}})
    with pytest.raises(scd.DataError, match=r"CVAT.*--no-crowds"):
        crowds(from_cvat)
    assert (crowds(from_cvat, crowds=False), crowds(from_cvat, crowds=True)) == ([0, 0], [0, 1])


def test_a_moved_polygon_is_stale_data(create, source, data):
    write_coco(source / "coco.json", data)
    create(scd.Coco("coco.json"))
    (source / "coco.json").write_text(json.dumps(data, indent=2, sort_keys=True))
    assert not create(scd.Coco("coco.json"))[0].built
    data["annotations"][0]["segmentation"] = [[0, 0, 9, 0, 9, 9]]
    write_coco(source / "coco.json", data)
    with pytest.raises(scd.DataError, match="1 image with changed labels or annotations: '1'"):
        create(scd.Coco("coco.json"))
