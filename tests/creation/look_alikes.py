"""Drawn downloads that are laid out like the real ones of docs/create.md."""

import json

import numpy as np

from tests.creation.making import SIZE, block, runs_text, save, write_rows

COUNT = 6
CATHETERS = [
    *(
        f"{tube} - {state}"
        for tube in ("ETT", "CVC")
        for state in ("Abnormal", "Borderline", "Normal")
    ),
    *(f"NGT - {state}" for state in ("Abnormal", "Borderline", "Incompletely Imaged", "Normal")),
    "Swan Ganz Catheter Present",
]


def _table(root, file, header, row, image, test=None):
    rows = [row(number) for number in range(COUNT)]
    write_rows(root / file, header, rows)
    for first, *_ in rows:
        save(root / image.format(first))
    for number in range(2) if test else ():
        save(root / test.format(number))


def salt(root):
    masks = [block(number) * (number % 3 > 0) for number in range(COUNT)]
    _table(
        root,
        "train.csv",
        ["id", "rle_mask"],
        lambda n: [f"00{n}e1", runs_text(masks[n], "columns")],
        "train/images/{}.png",
        "test/images/t{}.png",
    )
    for number, mask in enumerate(masks):
        save(
            root / f"train/masks/00{number}e1.png", mask * np.uint16(65535) if mask.any() else mask
        )
    write_rows(root / "sample_submission.csv", ["id", "rle_mask"], [["t1", "1 1"], ["t0", "1 1"]])


def nuclei(root):
    for number in range(COUNT):
        size = (20 + number, 30)
        save(root / f"stage1_train/n{number}/images/n{number}.png", mode="RGBA", size=size)
        for pixel in range(260 if number == 0 else number):
            mask = np.zeros(size, np.uint8)
            mask.flat[2 * pixel] = 255
            save(root / f"stage1_train/n{number}/masks/{pixel:03}.png", mask)


def ships(root):
    rows = []
    for number in range(COUNT):
        save(root / f"train_v2/s{number}.jpg")
        texts = [runs_text(np.roll(block(0), 7 * ship, 1), "columns") for ship in range(number % 3)]
        rows += [[f"s{number}.jpg", text] for text in texts or [""]]
    write_rows(root / "train_ship_segmentations_v2.csv", ["ImageId", "EncodedPixels"], rows)


def tract(root):
    rows = []
    for number in range(COUNT):
        day = f"case{number}_day0"
        pixels = np.random.default_rng(number).integers(9000, size=SIZE, dtype=np.uint16)
        save(root / f"train/case{number}/{day}/scans/slice_0001_26_18_1.50_1.50.png", pixels)
        for part, organ in enumerate(("large_bowel", "small_bowel", "stomach")):
            mask = block(number + part) * ((number + part) % 4 > 0)
            rows.append([f"{day}_slice_0001", organ, runs_text(mask, "rows")])
    write_rows(root / "train.csv", ["id", "class", "segmentation"], rows)


def coco_data(names):
    height, width = SIZE
    shapes = [
        [[1.5, 2, 14.2, 3.7, 9, 15.1]],
        [[0, 0, 5, 0, 5, 5], [20, 10, 26, 10, 26, 18, 19.5, 17]],
        {"counts": [40, 7, 11, 9, height * width - 67], "size": [height, width]},
    ]
    objects = [(image, part) for image in range(len(names)) for part in range(image % 4)]
    return {
        "annotations": [
            {"id": 2**33 + number, "image_id": image, "category_id": (90, 7)[part % 2]}
            | {"segmentation": shapes[part], "iscrowd": int(part == 2)}
            for number, (image, part) in enumerate(objects)
        ],
        "images": [
            {"id": number, "file_name": name, "height": height, "width": width}
            for number, name in enumerate(names)
        ],
        "categories": [{"id": 90, "name": "brush"}, {"id": 7, "name": "train"}],
    }


def write_coco(path, data):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(data))


def coco(root):
    names = [save(root / f"val2017/{number:012}.jpg").name for number in range(COUNT)]
    write_coco(root / "annotations/instances_val2017.json", coco_data(names))


def cells(root):
    save(root / "images/livecell_train_val_images/BV2/spare.tif", mode="L")
    for split, folder in (("val", "train_val"), ("test", "test")):
        files = (root / f"images/livecell_{folder}_images/BV2/{split}{n}.tif" for n in range(3))
        data = coco_data([save(file, mode="L").name for file in files])
        data["annotations"] = {str(record["id"]): record for record in data["annotations"]}
        write_coco(root / f"annotations/LIVECell/livecell_coco_{split}.json", data)


def apples_2020(root):
    _table(
        root,
        "train.csv",
        ["image_id", "healthy", "multiple_diseases", "rust", "scab"],
        lambda n: [f"Train_{n}", *np.eye(4, dtype=int)[n % 4]],
        "images/{}.jpg",
        "images/Test_{}.jpg",
    )


def apples_2021(root):
    cells = ["healthy", "scab complex", "scab"]
    _table(
        root,
        "train.csv",
        ["image", "labels"],
        lambda n: [f"a{n}.jpg", cells[n % 3]],
        "train_images/{}",
        "test_images/t{}.jpg",
    )


def imet(root):
    _table(
        root,
        "train-from-kaggle.csv",
        ["id", "attribute_ids"],
        lambda n: [f"m{n}", f"3473 {9 * n}"],
        "train-1/train-1/{}.png",
        "test/test/t{}.jpg",
    )
    save(root / "train-1/train-1/m0.png", mode="L")
    names = ([number, f"tag::{number}"] for number in range(3474))
    write_rows(root / "label_map.csv", ["attribute_id", "attribute_name"], names)


def catheters(root):
    _table(
        root,
        "train.csv",
        ["StudyInstanceUID", *CATHETERS, "PatientID"],
        lambda n: [f"1.2.826.{n}", *(int(k % 7 < n) for k in range(11)), f"00{min(n, 4)}"],
        "train/{}.jpg",
    )


def retinas(root):
    _table(
        root,
        "train.csv",
        ["id_code", "diagnosis"],
        lambda n: [f"r{n}", n % 5],
        "train_images/{}.png",
        "test_images/t{}.png",
    )


def melanoma(root):
    header = ["image_name", "patient_id", "sex", "age_approx", "anatom_site_general_challenge"]
    _table(
        root,
        "train.csv",
        [*header, "target"],
        lambda n: [
            f"ISIC_{n}",
            f"IP_{min(n, 4)}",
            "male" * (n > 0),
            "45.0" * (n != 1),
            "torso",
            n // 5,
        ],
        "jpeg/train/{}.jpg",
    )


def pets(root):
    header = ["Id", "Eyes", "Blur", "Pawpularity"]
    _table(root, "train.csv", header, lambda n: [f"p{n}", n % 2, 0, 17 * n + 1], "train/{}.jpg")


def cassava_2019(root):
    for number in range(COUNT):
        name = ("cmd", "cbb", "healthy")[number % 3]
        save(root / f"train/train/{name}/train-{name}-{number}.jpg")
