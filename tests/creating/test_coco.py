"""COCO files, against pycocotools and `json`."""

import array
import json

import numpy as np
import pytest
from pycocotools import mask as coco_mask

import sartorius_cassava_datasets as scd
from sartorius_cassava_datasets.formats import coco_masks, json_stream
from tests.creating.look_alikes import coco_data, write_coco
from tests.creating.making import examples, objects_of, runs_text, save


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


def test_boxes_and_repeated_images_are_told(create, source, data, data_dir):
    data["images"].append({"id": "again", "file_name": "elsewhere\\0.png"})
    data["annotations"].append({"image_id": "again", "category_id": 7, "bbox": [3, 2, 10, 5]})
    write_coco(source / "coco.json", data)
    with pytest.warns(scd.DataWarning) as caught:
        create(scd.Coco("coco.json"))
    assert "without a segmentation" in str(caught[0].message)
    assert "more than once" in str(caught[1].message)
    (mask,) = objects_of(examples("things", data_dir)["0"])
    assert mask[2:7, 3:13].sum() == mask.sum() == 50


def test_a_moved_polygon_is_stale_data(create, source, data):
    write_coco(source / "coco.json", data)
    create(scd.Coco("coco.json"))
    (source / "coco.json").write_text(json.dumps(data, indent=2, sort_keys=True))
    assert not create(scd.Coco("coco.json"))[0].built
    data["annotations"][0]["segmentation"] = [[0, 0, 9, 0, 9, 9]]
    write_coco(source / "coco.json", data)
    with pytest.raises(scd.DataError, match="1 image with changed labels or annotations: '1'"):
        create(scd.Coco("coco.json"))
