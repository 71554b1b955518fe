import json
import shutil

import pytest
from pycocotools import mask as coco_masks

import sartorius_cassava_datasets as scd
from tests.builder.ordinary import picture
from tests.helpers import in_column_order, splits_of

TYPES = ["A172", "BT474", "BV2", "Huh7", "MCF7", "SHSY5Y", "SkBr3", "SKOV3"]
NAMES = [
    f"{kind}_Phase_A{n}_1_00d0{hour}h00m_1.tif" for n, kind in enumerate(TYPES) for hour in (0, 4)
]


def write_coco(path, listings, as_dict):
    images = [
        {"id": n, "file_name": name, "height": 40, "width": 56}
        for n, (name, _) in enumerate(listings)
    ]
    cells = [
        {
            "id": 100 * n + k,
            "image_id": n,
            "category_id": 1,
            "segmentation": [[9 * k, 2, 9 * k + 7.5, 3, 9 * k + 4, 30]],
        }
        for n, (_, count) in enumerate(listings)
        for k in range(count)
    ]
    cells = {str(cell["id"]): cell for cell in cells} if as_dict else cells
    path.write_text(
        json.dumps(
            {"images": images, "annotations": cells, "categories": [{"id": 1, "name": "cell"}]}
        )
    )


@pytest.mark.parametrize("layout", ["inside Sartorius's zip", "the makers' release"])
def test_fields_stay_together_and_repeated_files_are_stored_once(layout, tmp_path):
    kaggle = "zip" in layout
    root = tmp_path / "download" / ("LIVECell_dataset_2021" if kaggle else "")
    for number, name in enumerate(NAMES):
        folder = root / "images/livecell_train_val_images" / (name.partition("_")[0] * kaggle)
        folder.mkdir(parents=True, exist_ok=True)
        picture(number).convert("L").save(folder / name)
    (tables := root / ("annotations/LIVECell" * kaggle)).mkdir(parents=True, exist_ok=True)
    write_coco(
        tables / "livecell_coco_train.json", [*((n, 2) for n in NAMES[:12]), (NAMES[0], 5)], kaggle
    )
    write_coco(tables / "livecell_coco_val.json", [(NAMES[1], 3), (NAMES[12], 1)], kaggle)
    write_coco(tables / "livecell_coco_test.json", [(NAMES[14], 4)], kaggle)
    source = tmp_path / "download"
    source = shutil.make_archive(source, "zip", source) if kaggle else source
    with pytest.warns(scd.DataWarning) as heard:
        (built,) = scd.build("livecell", source=source, data_dir=tmp_path)
    told = " ".join(str(warning.message) for warning in heard)
    assert "1 image twice in one file" in told and "1 image in more than one of its splits" in told
    splits = [splits_of(built.path)[name.removesuffix(".tif")] for name in NAMES]
    assert splits[0:12:2] == splits[1:12:2] and splits[13:] == ["unlabeled", "test", "unlabeled"]
    examples = scd.data_source("livecell", split="all", data_dir=tmp_path)
    counts = {e["image_id"].decode() + ".tif": len(e["instances"]["area"]) for e in examples}
    assert [counts[name] for name in NAMES] == [5, 3, *[2] * 10, 1, 0, 4, 0]
    assert "CC BY-NC 4.0" in (tmp_path / "livecell/original/1.0.0/README.md").read_text()


def test_every_real_cell_is_pycocotools_own(real_data, tmp_path):
    scd.build("livecell", source=real_data / "livecell", data_dir=tmp_path)
    examples = {
        e["image_id"].decode(): e
        for e in scd.data_source("livecell", split="all", data_dir=tmp_path)
    }
    cells = 0
    for table in (real_data / "livecell").rglob("*.json"):
        coco = json.loads(table.read_text())
        for image in coco["images"]:
            own = [a["segmentation"] for a in coco["annotations"] if a["image_id"] == image["id"]]
            runs = [
                coco_masks.merge(coco_masks.frPyObjects(polygons, 520, 704)) for polygons in own
            ]
            ours = scd.instance_masks(examples[image["file_name"].removesuffix(".tif")])
            # Equal codes are equal masks, and far quicker to compare.
            assert ours.max() == 1
            assert coco_masks.encode(in_column_order(ours)) == runs
            cells += len(own)
    assert cells == 2148
