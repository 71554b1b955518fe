"""Drawn downloads that are laid out like the real ones of docs/create.md."""

import csv
import json

import numpy as np
from PIL import Image

from tests.creation.making import SIZE, block, runs_text, save, write_rows

COUNT = 6
REEF_IMAGE = "train_images/video_{video_id}/{video_frame}.jpg"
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


def _with_images(root, header, rows, image, file="test.csv"):
    write_rows(root / file, header, rows)
    draw_missing(root, file, image)


def draw_missing(root, table, pattern, size=SIZE):
    """Draws the image of each row that has none. `pattern` names the table's columns."""
    with open(root / table, encoding="utf-8") as file:
        for path in {root / pattern.format(**row) for row in csv.DictReader(file)}:
            if not path.exists():
                small = np.random.default_rng(list(str(path.relative_to(root)).encode())).integers(
                    256, size=SIZE
                )
                save(path, Image.fromarray(small.astype(np.uint8)).resize(size[::-1], 0))


def biomass(root):
    names = ["Dry_Total_g", "Dry_Clover_g", "GDM_g"]
    header = ["sample_id", "image_path", "State", "target_name", "target"]
    rows = [
        [f"ID{n}__{name}", f"train/ID{n}.jpg", "Tas", name, 7 * n + k + 0.25]
        for n in range(COUNT)
        for k, name in enumerate(names)
    ]
    _with_images(root, header, rows, "{image_path}", "train.csv")
    rows = [[f"ID9__{name}", "test/ID9.jpg", name] for name in names]
    _with_images(root, ["sample_id", "image_path", "target_name"], rows, "{image_path}")


def traits(root):
    inputs, numbers = ["SOIL_bdod_0.5cm", "VOD_C_m01"], [4, 11, 18, 26, 50, 3112]
    _table(
        root,
        "train.csv",
        ["id", *inputs, *(f"X{k}_mean" for k in numbers), "X4_sd"],
        lambda n: [100 + n, n, n / 8, *(k + n / 4 for k in numbers), "0.5" * (n % 2)],
        "train_images/{}.jpeg",
    )
    _with_images(root, ["id", *inputs], [[7, 3, 0.5]], "test_images/{id}.jpeg")
    header = ["id", "X4", "X11", "X18", "X50", "X26", "X3112"]
    write_rows(root / "sample_submission.csv", header, [[7, *[0] * 6]])


def graphemes(root):
    parts = ["grapheme_root", "vowel_diacritic", "consonant_diacritic"]
    _table(
        root,
        "train.csv",
        ["image_id", *parts, "grapheme"],
        lambda n: [f"Train_{n}", 50 * (n % 4), n % 3, 2 * (n % 2), f"g{n}"],
        "train/{}.png",
    )
    rows = [[f"Test_0_{part}", "Test_0", part] for part in sorted(parts)]
    _with_images(root, ["row_id", "image_id", "component"], rows, "test/{image_id}.png")
    write_rows(root / "sample_submission.csv", ["row_id", "target"], [[r[0], 0] for r in rows])


def breasts(root):
    header = ["patient_id", "image_id", "laterality", "view", "age"]
    rows = [
        [n // 4, 100 + n, "LR"[n // 2 % 2], ("CC", "MLO")[n % 2], 50 + n // 4, int(n % 8 < 2)]
        for n in range(12)
    ]
    image = "train_images/{patient_id}/{image_id}.png"
    _with_images(root, [*header, "cancer"], rows, image, "train.csv")
    rows = [[9, 200 + n, "L", view, 81, "9_L"] for n, view in enumerate(("CC", "MLO"))]
    _with_images(root, [*header, "prediction_id"], rows, image.replace("train", "test"))
    write_rows(root / "sample_submission.csv", ["prediction_id", "cancer"], [["9_L", 0.02]])


def lesions(root):
    header = ["isic_id", "patient_id", "age_approx", "sex"]
    _table(
        root,
        "train-metadata.csv",
        [*header, "target", "iddx_1"],
        lambda n: [f"ISIC_{n}", f"IP_{min(n, 4)}", "45.0" * (n != 1), "male", n % 2, "ab"[n % 2]],
        "train-image/image/{}.jpg",
    )
    rows = [["ISIC_9", "IP_9", "35.0", "female"]]
    _with_images(root, header, rows, "test-image/{isic_id}.jpg", "test-metadata.csv")
    write_rows(root / "sample_submission.csv", ["isic_id", "target"], [["ISIC_9", 0.3]])


def humpbacks(root):
    names = ["new_whale", "w_1", "new_whale", "w_2", "w_1", "w_3"]
    _table(root, "train.csv", ["Image", "Id"], lambda n: [f"a{n}.jpg", names[n]], "train/{}")
    rows = [["t.jpg", "new_whale w_1 w_2 w_3 w_4"]]
    _with_images(root, ["Image", "Id"], rows, "test/{Image}", "sample_submission.csv")


def whales(root):
    _table(
        root,
        "train.csv",
        ["image", "species", "individual_id"],
        lambda n: [f"a{n}.jpg", ("beluga", "orca")[n < 2], f"cad{max(n, 1)}"],
        "train_images/{}",
    )
    rows = [["t.jpg", "37c7 1142 a6e3 19fb new_individual"]]
    header = ["image", "predictions"]
    _with_images(root, header, rows, "test_images/{image}", "sample_submission.csv")


def sea_lions(root):
    kinds = ["adult_males", "subadult_males", "adult_females", "juveniles", "pups"]
    rows = [[40 + n, n, 2, 30 * n, n % 3, 0] for n in range(COUNT)]
    _with_images(root, ["train_id", *kinds], rows, "Train/{train_id}.jpg", "Train/train.csv")
    header, rows = ["test_id", *kinds], [[0] * 6]
    _with_images(root, header, rows, "Test/{test_id}.jpg", "sample_submission.csv")


def _boxes(number):
    """Left, top, width and height. Every third image has none."""
    return [[(12 + number) * k, 9 * k, 5 + k, 4] for k in range(number % 3)]


def wheat(root):
    rows = [[f"w{n}", 26, 18, str(box), "usask"] for n in range(COUNT) for box in _boxes(n)]
    write_rows(root / "train.csv", ["image_id", "width", "height", "bbox", "source"], rows)
    for name in [*(f"train/w{n}" for n in range(COUNT)), "test/t"]:
        save(root / f"{name}.jpg")


def chests(root):
    header = ["image_id", "class_name", "class_id", "x_min", "y_min", "x_max", "y_max"]
    rows = []
    for n in range(COUNT):
        own = [[f"Kind {w}", w, x, y, x + w, y + h] for x, y, w, h in _boxes(n)]
        rows += [[f"c{n}", *row] for row in own or [["No finding", 14, "", "", "", ""]]]
    _with_images(root, header, rows, "train/{image_id}.jpg", "train.csv")


def reef(root):
    rows = []
    for n in range(COUNT):
        boxes = [dict(zip(("x", "y", "width", "height"), box, strict=True)) for box in _boxes(n)]
        rows.append([n // 4, 700 + min(n, 4), n % 4, n % 2, f"{n // 4}-{n % 4}", boxes])
    header = ["video_id", "sequence", "video_frame", "sequence_frame", "image_id", "annotations"]
    _with_images(root, header, rows, REEF_IMAGE, "train.csv")


def pneumonia(root):
    rows = [
        [f"p-{n}", *box, int(box[0] != "")] for n in range(COUNT) for box in _boxes(n) or [[""] * 4]
    ]
    header, image = ["patientId", "x", "y", "width", "height", "Target"], "{patientId}.jpg"
    _with_images(root, header, rows, f"stage_2_train_images/{image}", "stage_2_train_labels.csv")
    save(root / "stage_2_test_images/t.jpg")


def voc(root):
    (root / "Annotations").mkdir()
    for n in range(COUNT):
        save(root / f"JPEGImages/2007_{n}.jpg")
        objects = "".join(
            f"<object><name>kind{w}</name><bndbox><xmin>{x + 1}</xmin><ymin>{y + 1}</ymin>"
            f"<xmax>{x + w}</xmax><ymax>{y + h}</ymax></bndbox></object>"
            for x, y, w, h in _boxes(n)
        )
        (root / f"Annotations/2007_{n}.xml").write_text(f"<annotation>{objects}</annotation>")


def cones(root, names=None):
    """As Roboflow exports it: frames of one video, and copies of one frame, in two splits."""
    names = names or [f"WIN_{n // 2}_mp4-{n}_jpg.rf.{n:032x}" for n in range(COUNT)]
    for n, name in enumerate(names):
        split = root / ("train", "valid")[n % 2]
        save(split / f"images/{name}.jpg")
        (split / "labels").mkdir(exist_ok=True)
        lines = [
            f"{w % 2} {(x + w / 2) / 26} {(y + h / 2) / 18} {w / 26} {h / 18}"
            for x, y, w, h in _boxes(n % COUNT)
        ]
        (split / f"labels/{name}.txt").write_text("\n".join(lines))
    text = "train: ../train/images\nval: ../valid/images\nnames: ['cone', 'cube']\n"
    (root / "data.yaml").write_text(text)
