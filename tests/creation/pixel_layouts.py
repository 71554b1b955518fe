"""The layouts of medical and scientific downloads: tiny look-alikes, and what real samples lack.

`draw_*` makes a look-alike in the working directory. `complete_*` adds to a copy of a real sample.
"""

import io
import json
import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pydicom
import tifffile
from PIL import Image

from tests.creation.making import block, save, write_rows
from tests.dicom_files import dicom_bytes, dicom_dataset

COUNT, SIZE = 4, (18, 26)
AXIAL, SAGITTAL = [1, 0, 0, 0, 1, 0], [0, 1, 0, 0, 0, -1]
COLOURS = ["red", "green", "blue", "yellow"]
GRADES = ["Normal/Mild", "Moderate", "Severe"]


def noise(seed, shape=SIZE, dtype=np.uint8, high=256):
    return np.random.default_rng(seed).integers(high, size=shape).astype(dtype)


def write(path, data):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(data)


def save_dicom(path, values, **tags):
    write(path, dicom_bytes(dicom_dataset(values, **tags)))


def save_array(path, values):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    np.save(path, values)


def save_bands(path, bands, no_data=None):
    """`bands` is (count, height, width)."""
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    tags = [] if no_data is None else [(42113, "s", 0, str(no_data), True)]
    planes = {"planarconfig": "separate"} if bands.ndim == 3 else {}
    tifffile.imwrite(path, bands, photometric="minisblack", extratags=tags, **planes)


def draw_proteins():
    for number in range(COUNT):
        for place, colour in enumerate(COLOURS):
            save(Path(f"train/cell-{number}_{colour}.png"), noise([number, place]))
    rows = [[f"cell-{number}", f"{number % 2} 7"] for number in range(COUNT)]
    write_rows(Path("train.csv"), ["Id", "Target"], rows)


def draw_amazon():
    Path("train-tif-v2").mkdir()
    for number in range(COUNT):
        bands = noise(number, (*SIZE, 4), np.uint16, 9000)
        tifffile.imwrite(f"train-tif-v2/train_{number}.tif", bands, photometric="rgb")
    rows = [[f"train_{n}", ("haze primary", "clear primary", "haze")[n % 3]] for n in range(COUNT)]
    write_rows(Path("train_v2.csv"), ["image_name", "tags"], rows)


def draw_floods():
    for number in range(COUNT):
        mask = block(number).astype(np.int16)
        mask[-1, :5] = -1
        save_bands(f"LabelHand/Spain_{number}_LabelHand.tif", mask)
        bands = noise(number, (13, *SIZE), np.int16, 5000)
        save_bands(f"S2Hand/Spain_{number}_S2Hand.tif", bands, no_data=0)


def complete_floods():
    """Three more chips, cut from the one."""
    for folder, no_data in (("S1Hand", "nan"), ("S2Hand", 0), ("LabelHand", None)):
        values = tifffile.imread(next(Path(folder).iterdir()))
        for number in range(3):
            part = values[..., 128 * number : 128 * number + 256, 128 * number :][..., :256]
            save_bands(f"{folder}/Spain_{number}_{folder}.tif", part, no_data)


def draw_signals():
    for number in range(COUNT + 1):
        panels = np.random.default_rng(number).normal(size=(6, *SIZE)).astype(np.float16)
        save_array(f"{'train' if number else 'test'}/{number}/{number}0a.npy", panels)
    rows = [[f"{number}0a", number % 2] for number in range(1, COUNT + 1)]
    write_rows(Path("train_labels.csv"), ["id", "target"], rows)


def draw_spines():
    studies, series = [], {"train": [], "test": []}
    for study in range(100, 101 + COUNT):
        split = "train" if study > 100 else "test"
        for own, (name, orientation) in enumerate([("Axial T2", AXIAL), ("Sagittal", SAGITTAL)]):
            series[split].append([study, f"{study}{own}", name])
            for number in range(8, 11):
                save_dicom(
                    f"{split}_images/{study}/{study}{own}/{number}.dcm",
                    noise([study, own, number], (18, 20 + own), np.uint16, 4000),
                    InstanceNumber=number,
                    ImageOrientationPatient=orientation,
                    ImagePositionPatient=[-3 * number * own, 0, -4 * number * (1 - own)],
                )
        studies.append([study, GRADES[study % 3], "" if study == 102 else GRADES[study % 2]])
    header = ["study_id", "spinal_canal_stenosis_l1_l2", "left_subarticular_stenosis_l5_s1"]
    write_rows(Path("train.csv"), header, studies[1:])
    for split, rows in series.items():
        header = ["study_id", "series_id", "series_description"]
        write_rows(Path(f"{split}_series_descriptions.csv"), header, rows)


def complete_spines():
    """Draws the training series. Only the test study is real."""
    rows = pd.read_csv("train_series_descriptions.csv")
    for study, series, description in rows.itertuples(index=False):
        is_axial = description.startswith("Axial")
        for number in range(8, 11 + series % 3):
            save_dicom(
                f"train_images/{study}/{series}/{number}.dcm",
                noise([series, number], (32, 32), np.uint16, 1200).repeat(2, 0).repeat(2, 1),
                PatientID=str(study),
                InstanceNumber=number,
                ImageOrientationPatient=AXIAL if is_axial else SAGITTAL,
                ImagePositionPatient=[0, 0, -4 * number] if is_axial else [-3 * number, 0, 0],
            )


def draw_pneumothorax():
    for number in range(COUNT):
        path = f"dicom-images-train/1.2.{number}/1.3.{number}/1.4.{number}.dcm"
        save_dicom(path, noise(number), PatientID=f"p{number}")
    rows = [[f"1.4.{n}", f" {20 + n} 9" + " 9 9" * 12 if n % 2 else " -1"] for n in range(COUNT)]
    write_rows(Path("train-rle.csv"), ["ImageId", " EncodedPixels"], rows)


def draw_bleeds():
    rows = []
    for number in range(COUNT):
        values = noise(number, SIZE, np.int16 if number % 2 else np.uint16, 2000)
        tags = {"RescaleIntercept": -1024, "RescaleSlope": 1, "PatientID": f"ID_{number // 2}"}
        save_dicom(f"stage_2_train/ID_0{number}a.dcm", values, **tags)
        rows += [[f"ID_0{number}a_{kind}", number % 2] for kind in ("epidural", "subdural", "any")]
    write_rows(Path("stage_2_train.csv"), ["ID", "Label"], rows)


def draw_opacities():
    for number in range(COUNT + 1):
        folder = "stage_2_train_images" if number else "stage_2_test_images"
        save_dicom(f"{folder}/a-{number}.dcm", noise(number), PatientID=f"a-{number}")
    rows = [
        [f"a-{n}", *([n, 2, 9, 8, 1] if n % 2 else [*[""] * 4, 0])] for n in range(1, COUNT + 1)
    ]
    header = ["patientId", "x", "y", "width", "height", "Target"]
    write_rows(Path("stage_2_train_labels.csv"), header, rows)


def draw_mammograms():
    for number in range(COUNT):
        save_dicom(
            f"train_images/{number // 2}/9{number}.dcm",
            noise(number, SIZE, np.uint16, 4096),
            BitsStored=12,
            PhotometricInterpretation=f"MONOCHROME{1 + number % 2}",
        )
    rows = [[number // 2, f"9{number}", "LR"[number % 2], number % 2] for number in range(COUNT)]
    write_rows(Path("train.csv"), ["patient_id", "image_id", "laterality", "cancer"], rows)


def complete_mammograms():
    """Parts of the one mammogram, half of them with low values white."""
    values = pydicom.dcmread(next(Path("train_images").glob("*/*"))).pixel_array[::4, ::4]
    frame = pd.read_csv("train.csv")
    for number in range(1, COUNT):
        part = np.ascontiguousarray(values[60 * number :, :: (-1) ** number])
        tags = {"BitsStored": 12, "PhotometricInterpretation": f"MONOCHROME{2 - number % 2}"}
        save_dicom(
            f"train_images/{number}/{number}0.dcm", 4095 - part if number % 2 else part, **tags
        )
        row = {"patient_id": number, "image_id": 10 * number, "cancer": number % 2}
        frame = pd.concat([frame, frame.iloc[:1].assign(**row)])
    frame.to_csv("train.csv", index=False)


def _encoded(pixels, kind):
    file = io.BytesIO()
    Image.fromarray(pixels).save(file, kind)
    return file.getvalue()


def _save_hdf5(path, contents):
    import h5py

    with h5py.File(path, "w") as file:
        for name, data in contents.items():
            file[name] = np.bytes_(data)


def draw_moles():
    for split, numbers in (("train", range(COUNT)), ("test", [9])):
        images = {f"ISIC_{n}": _encoded(noise(n, (*SIZE, 3)), "JPEG") for n in numbers}
        _save_hdf5(f"{split}-image.hdf5", images)
        rows = [[f"ISIC_{n}", f"IP_{n // 2}", n % 2][: 2 + (split == "train")] for n in numbers]
        header = ["isic_id", "patient_id", "target"][: len(rows[0])]
        write_rows(Path(f"{split}-metadata.csv"), header, rows)


def complete_moles():
    """The sample has its training images only as files."""
    files = Path("train-image/image").iterdir()
    _save_hdf5("train-image.hdf5", {file.stem: file.read_bytes() for file in files})
    shutil.rmtree("train-image")


def draw_digits_hub():
    import pyarrow as pa
    import pyarrow.parquet as pq

    images = [{"bytes": _encoded(noise(number), "PNG"), "path": None} for number in range(COUNT)]
    label = {"_type": "ClassLabel", "names": ["0", "1"]}
    about = {"info": {"features": {"image": {"_type": "Image"}, "label": label}}}
    table = pa.table(
        {"image": images, "label": [0, 1] * 2}, metadata={"huggingface": json.dumps(about)}
    )
    Path("data").mkdir()
    pq.write_table(table, "data/test-00000-of-00001.parquet")


def draw_digits():
    header = [f"pixel{number}" for number in range(784)]
    rows = [[number % 2, *noise(number, 784)] for number in range(COUNT)]
    write_rows(Path("train.csv"), ["label", *header], rows)
    write_rows(Path("test.csv"), header, [noise(9, 784)])


def draw_slides():
    for number in range(2):
        pixels = noise(number, (64, 80, 3), high=200)
        tifffile.imwrite(f"slide{number}.svs", pixels, tile=(32, 32), photometric="rgb")
    complete_slides()


def complete_slides():
    """Moves the slides into a folder, and makes up a mask for each: a band down its middle."""
    rows = []
    Path("slides").mkdir()
    for file in sorted(Path().glob("*.svs")):
        with tifffile.TiffFile(file.rename(f"slides/{file.name}")) as tiff:
            height, width = tiff.pages.first.shape[:2]
        columns = range(width // 2, width // 2 + width // 8)
        runs = (f"{column * height + height // 4 + 1} {height // 2}" for column in columns)
        rows.append([file.stem, " ".join(runs)])
    write_rows(Path("train.csv"), ["id", "encoding"], rows)


SAMPLES = {
    "pneumothorax": "siim-acr-pneumothorax",
    "bleeds": "rsna-intracranial-hemorrhage",
    "opacities": "rsna-pneumonia-dicom",
    "spines": "rsna-lumbar-spine",
    "mammograms": "rsna-breast-cancer",
    "proteins": "human-protein-atlas",
    "amazon": "planet-amazon",
    "floods": "sen1floods11",
    "signals": "seti",
    "moles": "isic-2024",
    "digits_hub": "mnist-parquet",
    "digits": "digit-recognizer",
    "slides": "slides",
}


def draw(name):
    globals()[f"draw_{name}"]()


def copy_sample(name, samples):
    """Copies a real sample into the working directory, and adds what it lacks."""
    for file in (path for path in (samples / SAMPLES[name]).rglob("*") if path.is_file()):
        write(file.relative_to(samples / SAMPLES[name]), file.read_bytes())
    if complete := globals().get(f"complete_{name}"):
        complete()
