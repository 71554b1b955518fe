import json
import re

import numpy as np
import pytest
import tensorflow_datasets as tfds
from PIL import Image
from pycocotools import mask as coco
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import balanced_accuracy_score
from sklearn.preprocessing import scale

from sartorius_cassava_datasets.datasets import COMPETITIONS
from sartorius_cassava_datasets.datasets.synthetic import make_download
from sartorius_cassava_datasets.errors import UsageError
from sartorius_cassava_datasets.folds import duplicates
from tests.evaluation import reference

CASSAVA, SARTORIUS, HUBMAP = EACH = [
    COMPETITIONS[name] for name in ("cassava_leaf_disease", "sartorius_cells", "hubmap_organs")
]
each_competition = pytest.mark.parametrize("competition", EACH, ids=lambda c: c.name)


def contents(folder):
    return {p.relative_to(folder): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


def pixels(path):
    with Image.open(path) as image:
        return np.atleast_3d(image)


@each_competition
def test_the_seed_decides_the_files_and_the_core_count_does_not(competition, tmp_path, monkeypatch):
    def make(folder, seed, cores):
        monkeypatch.setattr("os.cpu_count", lambda: cores)
        made = make_download(competition, tmp_path / folder, count=6, seed=seed, size=(32, 48))
        return contents(made)

    first = make("a", seed=1, cores=1)
    assert first == make("b", seed=1, cores=4)
    assert first != make("c", seed=2, cores=1)


@each_competition
@pytest.mark.parametrize(("count", "size"), [(1, (16, 16)), (5, (16, 1100)), (5, (90, 17))])
def test_any_count_and_size_can_be_drawn(competition, tmp_path, count, size):
    folder = make_download(competition, tmp_path, count=count, size=size, test_count=0)
    images = [*folder.glob("train/*"), *folder.glob("train_images/*")]
    schema = tfds.builder(competition.name, data_dir=tmp_path).definition.schema
    assert [pixels(path).shape for path in images] == [(*size, schema.channels)] * count
    rows = reference.read_rows(folder / "train.csv")
    classes = {row[schema.label.feature] for row in rows}
    assert len(classes) == min(count, len(schema.class_names))


def test_tables_have_the_real_headers_and_spellings(real_data, tmp_path):
    def lines(path):
        return path.read_text().splitlines()

    made = [make_download(competition, tmp_path, count=5, size=(32, 48)) for competition in EACH]
    real = [real_data / CASSAVA.slug, real_data / SARTORIUS.slug, real_data / "hubmap-tables"]
    for ours, theirs in zip(made, real, strict=True):
        for table in [*theirs.glob("*.csv"), *theirs.glob("*.json")]:
            assert lines(ours / table.name)[0] == lines(table)[0]
    pattern = r"[a-z5]+\[[\w-]+\]_[A-H]\d+-\d_Vessel-\d+_[\d-]{10}_\d\dh\d\dm00s_Ph_\d\.png"
    names = [path.name for path in (made[1] / "train_semi_supervised").iterdir()]
    assert len(names) == 4
    for name in names + lines(real_data / "extra/sartorius_unlabeled_names.txt"):
        assert re.fullmatch(pattern, name)


def test_cells_overlap_and_lie_where_the_image_is_dark(tmp_path):
    folder = make_download(SARTORIUS, tmp_path, count=9, size=(96, 128))
    for key, masks in reference.sartorius_cells(folder).items():
        image, depth = pixels(folder / f"train/{key}.png")[..., 0], np.sum(masks, axis=0)
        assert all(mask.any() for mask in masks)
        assert depth.max() > 1
        assert image[depth > 0].mean() < image[depth == 0].mean() - 5


def test_tissue_runs_agree_with_their_polygons(tmp_path):
    folder = make_download(HUBMAP, tmp_path, count=7, size=(400, 600), test_count=0)
    masks = reference.hubmap_masks(folder)
    assert len({mask.shape for mask in masks.values()}) == 2
    for key, mask in masks.items():
        assert pixels(folder / f"train_images/{key}.tiff").shape[:2] == mask.shape
        polygons = json.loads((folder / f"train_annotations/{key}.json").read_text())
        # pycocotools puts a pixel's centre at +0.5.
        outlines = [(np.ravel(polygon) + 0.5).tolist() for polygon in polygons]
        drawn = coco.merge(coco.frPyObjects(outlines, *mask.shape))
        assert coco.iou([drawn], [coco.encode(np.asfortranarray(mask, np.uint8))], [0]) > 0.9


def test_a_linear_model_learns_the_leaves_from_their_colours(tmp_path):
    folder = make_download(CASSAVA, tmp_path, count=150, size=(96, 128), test_count=0)
    rows = reference.read_rows(folder / "train.csv")
    images = [pixels(folder / "train_images" / row["image_id"]) for row in rows]
    counts = [np.bincount((image // 64 @ (16, 4, 1)).ravel(), minlength=64) for image in images]
    features, labels = scale(np.log1p(counts)), [row["label"] for row in rows]
    model = LogisticRegression().fit(features[:100], labels[:100])
    assert balanced_accuracy_score(labels[100:], model.predict(features[100:])) > 0.6


@each_competition
def test_no_two_dummy_images_pass_for_one(competition, dummy_data):
    folder, same_field = (
        dummy_data / competition.slug,
        tfds.builder_cls(competition.name).SEARCH.same_field,
    )
    paths = [path for path in folder.glob("t*/*") if path.suffix != ".json"]
    prints = [duplicates.fingerprint(pixels(path), same_field=same_field) for path in paths]
    assert len(prints) > 25
    assert duplicates.find_matches(prints, same_field=same_field) == []


def test_dummy_data_stays_small(dummy_data):
    assert sum(map(len, contents(dummy_data).values())) < 2_000_000


def test_an_existing_download_is_never_overwritten(tmp_path):
    table = tmp_path / CASSAVA.slug / "train.csv"
    table.parent.mkdir()
    table.write_text("mine")
    with pytest.raises(UsageError, match="not empty"):
        make_download(CASSAVA, tmp_path, count=1)
    assert table.read_text() == "mine"


@pytest.mark.parametrize("options", [{"count": 0}, {"seed": -1}, {"size": (8, 64)}])
def test_impossible_options_are_refused(tmp_path, options):
    with pytest.raises(UsageError):
        make_download(CASSAVA, tmp_path, **{"count": 1, **options})
