"""Extra data and given labels: the right shares and classes, and never a validation image's
twin."""

import collections
import itertools
import shutil
import warnings

import numpy as np
import pandas as pd
import pytest
from PIL import Image, ImageOps

import sartorius_cassava_datasets as scd
from tests.helpers import CASSAVA, SARTORIUS, read_csv, write_csv

pytestmark = pytest.mark.filterwarnings("ignore::sartorius_cassava_datasets.DataWarning")

MAIN, NAMES = f"{CASSAVA}/96px", ["cbb", "cbsd", "cgm", "cmd", "healthy"]
SMALL = scd.Preprocess(image_size=8)
TWINS = {
    "reencoded": lambda image: image,
    "resized": lambda image: image.resize((image.width * 3 // 4, image.height * 3 // 4)),
    "mirrored": ImageOps.mirror,
    "turned": lambda image: image.transpose(Image.Transpose.ROTATE_90),
    "square": lambda image: ImageOps.fit(image, (min(image.size),) * 2),
}


def photo(seed):
    coarse = np.random.default_rng(seed).integers(0, 256, (9, 12, 3), np.uint8)
    return Image.fromarray(coarse).resize((160, 120), Image.Resampling.BICUBIC)


@pytest.fixture(scope="module")
def data_dir(tmp_path_factory):
    """25 photographs, each with one kind of twin among the extra data, and three test images."""
    root = tmp_path_factory.mktemp("extra")
    for folder in (
        "main/train_images",
        "main/test_images",
        *(f"photos/{n}" for n in NAMES),
        "more_unlabeled",
    ):
        (root / folder).mkdir(parents=True)
    for n in range(25):
        photo(n).save(root / f"main/train_images/{n}.jpg", quality=95)
        kind = list(TWINS)[n // 5]
        TWINS[kind](photo(n)).save(root / f"photos/{NAMES[n % 5]}/{kind}{n}.jpg", quality=80)
    for n in range(10):
        photo(100 + n).save(root / f"photos/{NAMES[n % 5]}/fresh{n}.jpg")
        (ImageOps.mirror(photo(n)) if n < 5 else photo(200 + n)).save(
            root / f"main/test_images/t{n}.jpg"
        )
    photo(300).save(root / "more_unlabeled/u0.jpg")
    write_csv(
        root / "main/train.csv", [{"image_id": f"{n}.jpg", "label": n % 5} for n in range(25)]
    )
    folds = root / "folds.csv"
    write_csv(folds, [{"id": f"{n}.jpg", "fold": (n + n // 5) % 5} for n in range(25)])
    scd.build(MAIN, source=root / "main", data_dir=root, folds=folds)
    for name, classes in (("more", NAMES), ("renamed", list("vwxyz")[::-1])):
        for old, new in zip(NAMES, classes, strict=True):
            shutil.copytree(root / "photos" / old, root / f"{name}-source" / new)
        scd.create(
            name,
            images=root / f"{name}-source",
            target=scd.Label(),
            unlabeled=root / "more_unlabeled",
            resolutions="80px",
            data_dir=root,
        )
    return root


def rows_of(data_dir, count, name=f"{MAIN}_fold0", batch_size=4, preprocess=SMALL, **options):
    batches = scd.train_dataset(
        name, batch_size=batch_size, data_dir=data_dir, preprocess=preprocess, **options
    )
    return list(batches.unbatch().take(count).as_numpy_iterator())


def stems(data_dir, name):
    return [row.image_id.removesuffix(".jpg") for row in scd.open_prepared(name, data_dir).examples]


@pytest.mark.parametrize("fold", range(5))
def test_twins_of_every_kind_are_left_out_for_their_fold_only(fold, data_dir):
    planted = {f"{list(TWINS)[n // 5]}{n}" for n in range(25) if (n + n // 5) % 5 == fold}
    with pytest.warns(scd.DataWarning, match="Left out 5 images of more with a near-duplicate"):
        source = scd.data_source(
            f"{MAIN}_fold{fold}", split="train", data_dir=data_dir, extra={"more/80px": 0.5}
        )
    reached = {e["image_id"].decode().removesuffix(".jpg") for e in source if e["index"] < -1}
    assert reached == set(stems(data_dir, "more/80px")) - planted - {"u0"}


def test_batches_have_their_share_and_the_main_datasets_classes(data_dir):
    mapping = dict(zip("zyxwv", [0, "cbsd", 2, 3, None], strict=True))
    rows = rows_of(data_dir, 200, extra={"renamed/80px": scd.Extra(0.25, classes=mapping)})
    assert all(sum(r["index"] < -1 for r in rows[at : at + 4]) == 1 for at in range(0, 200, 4))
    ids = stems(data_dir, "renamed/80px")
    found = {ids[-2 - row["index"]]: row["label"] for row in rows if row["index"] < -1}
    assert all(
        label == int(stem.lstrip("abcdefghijklmnopqrstuvwxyz")) % 5 for stem, label in found.items()
    )
    assert len(found) == 28 - 4 and set(found.values()) == {0, 1, 2, 3}
    with pytest.raises(scd.UsageError, match=r"class 'v' for renamed is not one of.*scd.Extra"):
        rows_of(data_dir, 1, extra={"renamed/80px": 0.25})


@pytest.mark.parametrize("balance", ["none", "sampling", "weights"])
def test_resuming_is_exact_and_hosts_share_nothing(balance, data_dir):
    options = {
        "extra": {"more/80px": 0.3},
        "seed": 3,
        "preprocess": scd.Preprocess(image_size=8, balance=balance, mixup=0.2),
    }
    whole = rows_of(data_dir, 160, **options)
    np.testing.assert_equal(rows_of(data_dir, 20, start_step=33, **options), whole[132:152])
    if balance == "none":
        hosts = [
            {r["index"] for r in rows_of(data_dir, 80, host=scd.Host(n, 2), **options)}
            for n in range(2)
        ]
        assert not hosts[0] & hosts[1] and len(hosts[0] | hosts[1]) == 20 + 30


def test_labels_correct_training_and_leave_validation_alone(data_dir, tmp_path):
    ids = [f"{stem}.jpg" for stem in stems(data_dir, MAIN)]
    write_csv(
        tmp_path / "fixed.csv", [{"image_id": i, "label": "cgm"} for i in ("0", "1.jpg", "gone")]
    )
    with pytest.warns(scd.DataWarning, match="Not used: 1 row"):
        rows = rows_of(data_dir, 20, labels=tmp_path / "fixed.csv")
    found = {ids[row["index"]]: row["label"] for row in rows}
    assert found == {f"{n}.jpg": 2 if n == 1 else n % 5 for n in range(25) if (n + n // 5) % 5}


def test_soft_pseudo_labels_sum_to_one_and_their_twins_are_left_out(data_dir):
    frame = pd.DataFrame({"image_id": ["t0.jpg", "t1.jpg", "t7.jpg", "u0.jpg"], "label": 0})
    frame[[f"c{n}" for n in range(5)]] = [0.1, 0.1, 0.1, 0.5, 0.0]
    options = {"split": "train+test", "labels": frame, "extra": {"more/80px": 0.5}}
    with warnings.catch_warnings(record=True, action="always") as heard:
        rows = rows_of(data_dir, 80, **options)
    told = " ".join(str(warning.message) for warning in heard)
    assert "7 images of cassava_leaf_disease without a target" in told and ": 't0.jpg'" in told
    main, more = stems(data_dir, MAIN), stems(data_dir, "more/80px")
    found = {
        (main[r["index"]] if r["index"] >= 0 else more[-2 - r["index"]]): r["label"] for r in rows
    }
    assert {stem for stem in found if stem[0] in "tu" and len(stem) == 2} == {"t1", "t7", "u0"}
    np.testing.assert_allclose([found["t7"], found["u0"]], [[0.125, 0.125, 0.125, 0.625, 0]] * 2)
    assert found["3"].tolist() == [0, 0, 0, 1, 0]
    source = scd.data_source(f"{MAIN}_fold0", data_dir=data_dir, **options)
    assert {e["image_id"].decode().removesuffix(".jpg"): e["label"].tolist() for e in source} == {
        stem: label.tolist() for stem, label in found.items()
    }


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"extra": {"more/80px": 1}}, scd.UsageError, "together they are under 1"),
        ({"extra": ["more/80px"]}, scd.UsageError, "must be a dict"),
        (
            {"labels": pd.DataFrame({"image_id": ["1"], "label": [9]})},
            scd.DataError,
            "row 2.*'9' is not a known",
        ),
        (
            {"labels": pd.DataFrame({"image_id": ["1", "1"], "label": [0, 1]})},
            scd.DataError,
            "row 3.*another label",
        ),
        ({"labels": pd.DataFrame({"image_id": ["x"], "label": [0]})}, scd.DataError, "No row"),
        (
            {"labels": pd.DataFrame({"image_id": ["1"], "guess": [0]})},
            scd.DataError,
            "one column 'label'",
        ),
    ],
)
def test_what_cannot_be_mixed_is_refused(options, error, message, data_dir):
    with pytest.raises(error, match=message):
        rows_of(data_dir, 1, **options)


def test_the_real_tables_of_labels(real_data, tmp_path):
    name, table = f"{CASSAVA}/64px", real_data / "cassava-tables/oof_probabilities.csv"
    scd.build(name, source=real_data, data_dir=tmp_path)
    rows = {row["image_id"]: [float(row[f"c{n}"]) for n in range(5)] for row in read_csv(table)}
    for example in scd.data_source(name, split="all", data_dir=tmp_path, labels=table):
        expected = np.array(rows[example["image_id"].decode()])
        np.testing.assert_allclose(example["label"], expected / expected.sum(), atol=1e-6)


def test_real_livecell_cells_mix_into_a_real_sartorius_fold(real_data, tmp_path):
    scd.build(f"{SARTORIUS}/original", "livecell/original", source=real_data, data_dir=tmp_path)
    name, options = f"{SARTORIUS}/original_fold0", {"extra": {"livecell/original": 0.25}}
    rows = rows_of(tmp_path, 44, name, preprocess=scd.Preprocess(augment=False), **options)
    extra, livecell = [r for r in rows if r["index"] < -1], scd.open_prepared("livecell", tmp_path)
    assert len({row["index"] for row in extra}) == 11
    for row in extra:
        np.testing.assert_array_equal(
            row["instance_map"], livecell.read(-2 - row["index"])["instance_map"]
        )
    classes = collections.defaultdict(
        None, dict.fromkeys(livecell.schema.class_names, "cort"), shsy5y="shsy5y"
    )
    boxes = scd.Preprocess(targets="instances", crop_size=128)
    rows = rows_of(
        tmp_path, 44, name, preprocess=boxes, extra={"livecell/original": scd.Extra(0.25, classes)}
    )
    labels = itertools.chain(
        *(r["box_labels"][: r["num_instances"]] for r in rows if r["index"] < -1)
    )
    assert set(labels) == {1, 2}
    items = scd.data_source(name, split="train", data_dir=tmp_path, **options)[:4]
    (item,) = [item for item in items if item["index"] < -1]
    assert "cell_type" not in item and item["mask"].any()
