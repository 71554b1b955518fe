"""Void pixels and crowds are neither truth nor error: in batches, scores, pictures and reports."""

import contextlib
import dataclasses
import io

import numpy as np
import pytest
import sklearn.metrics
import tensorflow_datasets as tfds
from pycocotools import mask as coco_mask
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import sartorius_cassava_datasets as scd
from sartorius_cassava_datasets import reports
from sartorius_cassava_datasets.io import rle
from sartorius_cassava_datasets.pictures.example_sheet import read_sample
from sartorius_cassava_datasets.tasks.instances.instance_runs import join_runs
from sartorius_cassava_datasets.tasks.instances.instances_task import packed_int32
from sartorius_cassava_datasets.tasks.instances.object_scoring import Objects
from tests.pipeline.batches import joined, rows, take
from tests.pipeline.loader_checks import assert_evaluations_agree
from tests.toys import SIZE, build_config, build_toy, noise

ALL = "fold0+fold1+fold2+fold3+fold4"
IDS = [f"{number}.png" for number in range(5)]
UNRELATED = {"SEARCH": scd.Search(near_duplicates=False), "test": 0}
CLASS_MAP = {"class_map": tfds.features.Image(shape=(None, None, 1))}


def box(top, left, height, width):
    mask = np.zeros(SIZE, bool)
    mask[top : top + height, left : left + width] = True
    return mask


def showing(numbers, seed):
    """An image whose first channel says what is annotated, wherever a pipeline moves it."""
    return np.dstack([numbers.astype(np.uint8), noise(seed)[..., 1:]])


MAP = np.uint8(box(0, 0, 3, 4) + 2 * box(4, 1, 3, 5) + 255 * box(0, 9, 12, 7))
CAT, DOG, CROWD = box(0, 0, 4, 4), box(6, 10, 4, 4), box(2, 8, 10, 8)


def build_maps(data_dir, numbers, void=255):
    train = [{"image": showing(numbers, n), "class_map": numbers[..., None]} for n in range(5)]
    return build_toy(data_dir, CLASS_MAP, train, VOID=void, **UNRELATED)


def build_objects(data_dir, masks, labels, is_crowd):
    features = scd.instance_features(labelled=True)
    parts = dict(features["instances"].items(), is_crowd=packed_int32((None,), ""))
    features["instances"] = tfds.features.FeaturesDict(parts)
    runs, run_count = join_runs([rle.encode(mask, "C") for mask in masks])
    instances = {"runs": runs, "run_count": run_count, "label": labels, "is_crowd": is_crowd}
    ids = np.where(DOG, 3, CAT + 255 * CROWD)
    train = [{"image": showing(ids, n), "instances": instances} for n in range(5)]
    return build_toy(data_dir, features, train, CLASSES=["cat", "dog"], **UNRELATED)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("void")


@pytest.fixture(scope="module")
def maps(folder):
    return build_maps(folder, MAP)


@pytest.fixture(scope="module")
def objects(folder):
    """A cat, a crowd of cats, and a dog in front of the crowd."""
    return build_objects(folder, [CAT, CROWD, DOG], [0, 0, 1], [0, 1, 0])


def fed(make, name, folder, preprocess, **arguments):
    options = scd.Preprocess(scaling="none", **preprocess)
    return make(name, batch_size=5, split=ALL, data_dir=folder, preprocess=options, **arguments)


def score(name, folder, output, **options):
    return scd.score(name, dict.fromkeys(IDS, output), data_dir=folder, **options).score


MOVED = {"crop_size": 8, "flips": "both", "quarter_turns": True}


@pytest.mark.parametrize(
    ("make", "arguments"),
    [(scd.train_dataset, {}), (scd.train_dataset, {"pure_graph": True}), (scd.eval_dataset, {})],
)
def test_void_pixels_have_no_class_and_no_weight(maps, folder, make, arguments):
    [batch] = take(fed(make, maps, folder, MOVED, as_supervised=True, **arguments), 1)
    shown, target, weights = batch[0][..., :1], *batch[1:]
    assert (shown == 255).any()
    np.testing.assert_array_equal(target, np.where(shown == 255, 0, shown))
    np.testing.assert_array_equal(weights.reshape(shown.shape), shown != 255)


def test_the_loader_passes_over_void_and_crowds_as_the_graph_does(maps, objects, folder):
    where = {"split": ALL, "data_dir": folder}
    assert_evaluations_agree(maps, as_supervised=True, static_shapes=True, **where)
    padded = scd.Preprocess(24, fit="pad", targets=("instances", "mask"))
    assert_evaluations_agree(objects, preprocess=padded, **where)
    assert_evaluations_agree(objects, preprocess=padded, as_supervised=True, **where)

    def turn(image, mask):
        return {"image": np.rot90(image), "mask": np.rot90(mask)}

    for name, transform in [(maps, None), (maps, turn), (objects, turn)]:
        loader = fed(scd.train_loader, name, folder, MOVED, as_supervised=True, transform=transform)
        image, target, weights = loader.batch(0)
        shown = image[..., :1]
        assert (shown == 255).any()
        np.testing.assert_array_equal(target > 0, (shown > 0) & (shown < 255))
        np.testing.assert_array_equal(weights, shown != 255)


@pytest.mark.parametrize("make", [scd.eval_dataset, scd.eval_loader])
def test_weights_by_image_cannot_pass_over_void(maps, folder, make):
    with pytest.raises(scd.UsageError, match="void pixels"):
        fed(make, maps, folder, {"weights_for": "images"}, as_supervised=True)


def test_void_is_no_foreground_in_tiles_or_crops(maps, folder):
    tiled = build_config(maps, "original_tile8", folder)
    for name, crop in [(tiled, {}), (maps, {"crop_size": 2})]:
        batch = joined(fed(scd.train_dataset, name, folder, {"foreground": 1, **crop}), 4)
        assert batch["class_map"].any(axis=(1, 2, 3)).all()
    valid = joined(fed(scd.eval_dataset, tiled, folder, {}))["valid_pixels"]
    assert valid.sum() == 5 * np.count_nonzero(MAP != 255)


def test_void_pixels_are_not_scored(maps, folder):
    guess = np.random.default_rng(0).integers(0, 3, SIZE)
    known = MAP != 255
    expected = sklearn.metrics.f1_score(MAP[known], guess[known], labels=[1, 2], average="macro")
    for output in (guess, np.eye(3)[guess], np.moveaxis(np.eye(3)[guess][..., 1:], 2, 0)):
        assert score(maps, folder, output) == pytest.approx(expected)
    assert score(maps, folder, MAP) == 1
    assert score(maps, folder, np.where(known, MAP, 1), metric=np.array_equal) == 1


def test_an_image_with_nothing_to_judge_is_no_free_mark(folder):
    maps = [np.full_like(MAP, 255), *[MAP] * 4]
    train = [{"image": showing(m, n), "class_map": m[..., None]} for n, m in enumerate(maps)]
    name = build_toy(folder, CLASS_MAP, train, VOID=255, **UNRELATED)
    nothing, everything = dict.fromkeys(IDS, 0 * MAP), dict.fromkeys(IDS, MAP)
    result = scd.score(name, nothing, data_dir=folder)
    assert (result.score, result.images, list(result.by_image)) == (0, 4, IDS[1:])
    assert scd.compare(name, nothing, everything, data_dir=folder).low == 1


def test_beside_a_crowd_alone_only_a_false_find_counts(objects, folder):
    scorer = scd.open_prepared(objects, folder).target.scorer()
    truth = Objects.of([], SIZE, [(0, rle.encode(CROWD, "C"))])
    guesses = [[(0, rle.encode(mask, "C")) for mask in masks] for masks in ([], [DOG], [CAT])]
    assert [scorer.is_void(truth, Objects.of(g, SIZE)) for g in guesses] == [True, True, False]


def test_one_class_beside_void_takes_a_binary_models_probabilities(folder):
    name = build_maps(folder, np.where(MAP == 2, 1, MAP))
    for output in ((MAP > 0)[..., None] * 0.9, (MAP > 0)[None] * 0.9):
        assert score(name, folder, output) == 1


def test_pictures_strata_and_the_report_do_not_take_void_for_a_class(maps, objects, folder):
    for name, covered, output in [
        (maps, np.isin(MAP, [1, 2]), np.minimum(MAP, 2)),
        (objects, CAT | DOG, {"masks": [CAT, DOG, box(2, 8, 2, 2)], "labels": [0, 1, 0]}),
    ]:
        prepared = scd.open_prepared(name, folder)
        np.testing.assert_array_equal(read_sample(prepared, 0, SIZE[1]).labels > 0, covered)
        assert prepared.target.stratum(prepared.read(0), SIZE) == covered.mean()
        found = reports.report(prepared, predictions=dict.fromkeys(IDS, output), wide_search=False)
        assert [counts["f1"] for counts in found["predictions"]["classes"].values()] == [1, 1]
    assert found["measures"]["instances_per_image"]["max"] == 2
    assert {suspect["instance"] for suspect in found["suspects"]} == {1, 3}


@pytest.mark.parametrize("targets", [("mask",), ("instance_map", "mask", "instances")])
def test_a_crowd_has_no_box_id_or_mask(objects, folder, targets):
    for row in rows(fed(scd.train_dataset, objects, folder, {"targets": targets, **MOVED}), 2):
        shown = row["image"][..., :1]
        ids = np.where(shown == 255, 0, shown)
        np.testing.assert_array_equal(row["valid_pixels"], shown != 255)
        np.testing.assert_array_equal(row["mask"], ids > 0)
        if "instances" in targets:
            np.testing.assert_array_equal(row["instance_map"], ids)
            assert set(row["box_ids"]) - {-1} == set(np.unique(ids)) - {0}


def coco_precision(truths, guesses):
    """From what pycocotools matches and ignores. Both sides are (mask, class, is a crowd)."""

    def dataset(side):
        coco = COCO()
        coco.dataset = {"images": [{"id": 0, "height": SIZE[0], "width": SIZE[1]}]}
        coco.dataset["categories"] = [{"id": 0}, {"id": 1}]
        coco.dataset["annotations"] = [
            {"id": n, "image_id": 0, "category_id": label, "iscrowd": crowd, "score": -n, "area": 1}
            | {"segmentation": coco_mask.encode(np.asfortranarray(mask, np.uint8))}
            for n, (mask, label, crowd) in enumerate(side, 1)
        ]
        coco.createIndex()
        return coco

    with contextlib.redirect_stdout(io.StringIO()):
        evaluation = COCOeval(dataset(truths), dataset(guesses), "segm")
        evaluation.params.iouThrs += 1e-6  # Ours must be passed, and not only reached.
        evaluation.params.areaRng = evaluation.params.areaRng[:1]
        evaluation.evaluate()
    results = list(filter(None, evaluation.evalImgs))
    counted = ~np.hstack([result["dtIgnore"] for result in results]).astype(bool)
    hits = (np.hstack([result["dtMatches"] for result in results]).astype(bool) & counted).sum(1)
    return np.mean(hits / (sum(not crowd for *_, crowd in truths) + counted.sum(1) - hits))


def test_crowds_and_overlaps_score_as_in_pycocotools(objects, folder):
    random, scores = np.random.default_rng(0), set()
    for _ in range(25):
        masks = [np.roll(mask, random.integers(2), 0) for mask in (CAT, DOG, CAT, DOG)]
        masks += [box(*random.integers([0, 5, 2, 2], [8, 12, 6, 6])) for _ in range(3)]
        labels = [0, 1, *random.integers(2, size=5).tolist()]
        truths = [(CAT, 0, 0), (CROWD, 0, 1), (DOG, 1, 0)]
        expected = coco_precision(truths, list(zip(masks, labels, [0] * 7, strict=True)))
        output = {"masks": masks, "labels": labels}
        assert score(objects, folder, output) == pytest.approx(expected)
        scores.add(expected)
    assert len(scores) > 10
    assert score(objects, folder, [CAT, CROWD], metric="dice") == 1
    assert score(objects, folder, [CAT], metric="dice") == pytest.approx(2 / 3)


def test_where_every_object_is_a_crowd_all_stay_objects(objects, folder):
    brushed = build_objects(folder, [CAT, DOG], [0, 1], [1, 1])
    assert score(brushed, folder, {"masks": [CAT], "labels": [0]}) == 0.5
    # An older folder's summary does not count the crowds.
    for name, has_void in [(brushed, False), (objects, True)]:
        prepared = scd.open_prepared(name, folder)
        assert prepared.target.has_void == has_void
        summary = {key: prepared.manifest.summary[key] for key in ("instances", "max_instances")}
        manifest = dataclasses.replace(prepared.manifest, summary=summary)
        assert dataclasses.replace(prepared, manifest=manifest).target.has_void == has_void


def test_void_in_extra_data_has_no_weight_beside_a_dataset_without(maps, folder):
    plain = build_maps(folder, np.where(MAP == 255, 0, MAP)[::-1], void=None)
    for main, extra in [(plain, maps), (maps, plain)]:
        batch = joined(fed(scd.train_dataset, main, folder, {}, extra={extra: 0.5}), 2)
        void = batch["image"][..., :1] == 255
        assert 0 < void.any(axis=(1, 2, 3)).sum() < 10 and batch["class_map"].max() == 2
        np.testing.assert_array_equal(batch["valid_pixels"], ~void)
