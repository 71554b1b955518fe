import numpy as np
import pytest
import tensorflow_datasets as tfds
from PIL import Image, ImageOps

import sartorius_cassava_datasets as scd
from tests.helpers import CASSAVA, read_csv

SLUG = "cassava-leaf-disease-classification"
SIZES = (512, 384, 256, 224, 192)


def psnr(first, second):
    error = np.mean((np.asarray(first, float) - np.asarray(second, float)) ** 2)
    return 10 * np.log10(255**2 / error)


def test_original_keeps_the_bytes_and_labels_of_the_source(prepare, dummy_data):
    labels = {r["image_id"]: int(r["label"]) for r in read_csv(dummy_data / SLUG / "train.csv")}
    examples, info = tfds.load(
        f"{CASSAVA}/original",
        split="all",
        data_dir=prepare(f"{CASSAVA}/original"),
        decoders={"image": tfds.decode.SkipDecoding()},
        with_info=True,
    )
    for example in examples.as_numpy_iterator():
        name = example["image_id"].decode()
        folder = "train_images" if name in labels else "test_images"
        assert example["image"] == (dummy_data / SLUG / folder / name).read_bytes()
        assert example["label"] == labels.pop(name, -1)
    assert not labels
    assert info.features["label"].names == ["cbb", "cbsd", "cgm", "cmd", "healthy"]


def test_tensorflow_sees_pillows_picture_of_unusual_files(download, tmp_path):
    source = download(CASSAVA)
    paths = sorted((source / "train_images").iterdir())
    exif = Image.Exif()
    exif[274] = 6
    forms = [
        ("RGB", "PNG", {}),
        ("RGBA", "PNG", {}),
        ("L", "JPEG", {}),
        ("CMYK", "JPEG", {}),
        ("RGB", "JPEG", {"progressive": True}),
        ("RGB", "JPEG", {"exif": exif}),
    ]
    for path, (mode, kind, options) in zip(paths, forms, strict=False):
        Image.open(path).convert(mode).save(path, kind, **options)
    examples = tfds.load(
        f"{CASSAVA}/original_fold0", split="train+validation", data_dir=tmp_path,
        builder_kwargs={"source": source},
    )  # fmt: skip
    stored = {e["image_id"].decode(): e for e in examples.as_numpy_iterator()}
    for path in paths[: len(forms)]:
        expected = ImageOps.exif_transpose(Image.open(path)).convert("RGB")
        assert psnr(stored[path.name]["image"], expected) > 38
        assert tuple(stored[path.name]["original_size"]) == expected.size[::-1]


@pytest.fixture(scope="module")
def real_build(real_data, tmp_path_factory):
    data_dir = tmp_path_factory.mktemp("real")
    scd.build(*(f"{CASSAVA}/{size}px" for size in SIZES), source=real_data, data_dir=data_dir)
    return data_dir


def test_25_real_configs_load_from_five_stored_copies(real_build):
    folds = set()
    for size in SIZES:
        for fold in range(5):
            name = f"{CASSAVA}/{size}px_fold{fold}"
            examples = list(tfds.load(name, split="train+validation", data_dir=real_build))
            assert {tuple(example["image"].shape) for example in examples} == {(size, size, 3)}
            assert len(examples) == 13
            folds |= {(e["image_id"].numpy(), int(e["index"]), int(e["fold"])) for e in examples}
    assert len(folds) == 13
    stored = {path.name for path in (real_build / CASSAVA).iterdir()}
    assert stored == {".config", *(f"{size}px" for size in SIZES)}


@pytest.mark.parametrize(("size", "least"), [(224, 31), (512, 35)])
def test_real_photographs_keep_their_quality(real_build, real_data, size, least):
    scores = []
    for example in tfds.load(f"{CASSAVA}/{size}px", split="all", data_dir=real_build):
        path = real_data / SLUG / "train_images" / example["image_id"].numpy().decode()
        expected = Image.open(path).resize((size, size), Image.Resampling.BICUBIC)
        scores.append(psnr(example["image"], expected))
    assert np.mean(scores) >= least
