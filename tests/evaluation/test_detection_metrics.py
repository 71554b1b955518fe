"""The metrics of boxes, against pycocotools and against their written definitions."""

import contextlib
import copy
import io
import json

import numpy as np
import pytest
from PIL import Image
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

import sartorius_cassava_datasets as scd
from sartorius_cassava_datasets.tasks.boxes.box_metrics import (
    CountedMetric,
    TrueBoxes,
    average_metric,
)
from sartorius_cassava_datasets.tasks.boxes.detections import Detections
from sartorius_cassava_datasets.tasks.boxes.image_boxes import ImageBoxes
from sartorius_cassava_datasets.tasks.boxes.iou_thresholds import parse_ious

CATEGORIES = {2: "cat", 5: "dog", 9: "bird", 11: "never true"}
IDS = list(CATEGORIES)


def random_case(seed, count=12):
    """Boxes on a grid and few distinct scores, so that IoUs, areas and scores tie."""
    random = np.random.default_rng(seed)
    images, annotations, results = [], [], []
    for number in random.permutation(500)[:count].tolist():
        file = f"{random.integers(10**6)}x.png"
        images.append({"id": number, "file_name": file, "width": 200, "height": 200})
        for _ in range(random.choice([0, 1, 4, 9])):
            box = [*8 * random.integers(0, 5, 2), *random.choice([16, 32, 40, 96, 120], 2)]
            box, category = np.array(box), int(random.choice(IDS[:3]))
            entry = {"image_id": number, "category_id": category}
            area = box[2] * box[3] * random.choice([1, 1, 0.5])
            details = {"bbox": box.tolist(), "area": area, "iscrowd": int(random.random() < 0.2)}
            annotations.append({"id": len(annotations) + 1, **entry, **details})
            for _ in range(random.integers(4)):
                near = (box + 4 * random.integers(-1, 2, 4)).tolist()
                results.append({**entry, "bbox": near, "score": random.integers(1, 6) / 5})
        for _ in range(random.choice([0, 2, 120], p=[0.4, 0.55, 0.05])):
            entry = {"image_id": number, "category_id": int(random.choice([2] * 20 + IDS))}
            box = random.uniform(2, 100, 4).round(2).tolist()
            results.append({**entry, "bbox": box, "score": random.integers(0, 6) / 5})
    categories = [{"id": number, "name": name} for number, name in CATEGORIES.items()]
    return {"images": images, "annotations": annotations, "categories": categories}, results


def coco_evaluation(truth, results, image_ids=None):
    with contextlib.redirect_stdout(io.StringIO()):
        coco = COCO()
        coco.dataset = {"info": {}, **copy.deepcopy(truth)}
        coco.createIndex()
        evaluation = COCOeval(coco, coco.loadRes(copy.deepcopy(results)), "bbox")
        evaluation.params.imgIds = image_ids or evaluation.params.imgIds
        evaluation.evaluate()
        evaluation.accumulate()
        evaluation.summarize()
    return evaluation


def pairs_of(truth, results, ids=IDS):
    pairs = []
    for image in truth["images"]:
        own, found = (
            [entry for entry in entries if entry["image_id"] == image["id"]]
            for entries in (truth["annotations"], results)
        )
        boxes = ImageBoxes.of(
            [a["bbox"] for a in own],
            "xywh",
            [ids.index(a["category_id"]) for a in own],
            is_crowd=[a["iscrowd"] for a in own],
            area=[a["area"] for a in own],
        )
        guess = detections([[*r["bbox"], r["score"], ids.index(r["category_id"])] for r in found])
        pairs.append((TrueBoxes(boxes, (200, 200), image["id"]), guess))
    return pairs


def detections(rows):
    """From rows of x, y, width, height, score and label."""
    rows = np.reshape(rows, (-1, 6)).astype(float)
    return Detections(rows[:, :4], rows[:, 4], rows[:, 5].astype(int))


def totals(name, pairs):
    return average_metric(name, None, list(CATEGORIES.values())).totals(pairs)


def whole(name, pairs):
    return totals(name, pairs).score(np.ones(len(pairs), int))


@pytest.mark.parametrize("seed", range(12))
def test_map_equals_pycocotools_with_crowds_ties_and_empty_images(seed):
    truth, results = random_case(seed)
    expected, pairs = coco_evaluation(truth, results), pairs_of(truth, results)
    names = {0: "map", 1: "map50", 2: "map@0.75", 6: "mar:top1", 7: "mar:top10", 8: "mar"}
    for place, name in names.items():
        assert whole(name, pairs) == pytest.approx(expected.stats[place], abs=1e-9), name
    ours = totals("map", pairs)
    sizes = dict(zip(("small", "medium", "large"), expected.stats[3:6], strict=True))
    classes = expected.eval["precision"][..., 0, -1].mean(axis=(0, 1))
    classes = dict(zip(CATEGORIES.values(), classes, strict=True))
    for parts, wanted in ((ours.by_size(), sizes), (ours.by_class(), classes)):
        defined = {name: value for name, value in wanted.items() if value >= 0}
        assert {name: mean.score for name, mean in parts.items()} == pytest.approx(defined)


@pytest.mark.parametrize("name", ["map", "voc_map", "voc07_map"])
def test_a_resample_scores_as_its_images_written_out_would(name):
    random = np.random.default_rng(0)
    pairs = [
        (truth, Detections(guess.xywh, random.random(len(guess)), guess.labels))
        for truth, guess in pairs_of(*random_case(1))
    ]
    for times in random.integers(0, 4, (5, len(pairs))):
        drawn = [pairs[place] for place in np.repeat(np.arange(len(pairs)), times)]
        assert totals(name, pairs).score(times) == pytest.approx(whole(name, drawn))


def image(boxes, guesses, **flags):
    return TrueBoxes(ImageBoxes.of(boxes, "xywh", **flags), (200, 200)), detections(guesses)


def test_voc_takes_the_nearest_box_though_it_is_taken_and_passes_over_difficult_ones():
    boxes = [[0, 0, 10, 10], [2, 0, 10, 10], [50, 0, 10, 10], [90, 0, 10, 10]]
    guesses = [
        [0, 0, 10, 10, 0.9, 0],  # A hit.
        [0, 0, 11, 10, 0.8, 0],  # Nearest to the first box, so VOC counts it false.
        [50, 0, 10, 10, 0.7, 0],  # The difficult box, twice.
        [50, 0, 10, 10, 0.6, 0],
        [90, 0, 10, 5, 0.5, 0],  # An IoU of just 0.5.
        [2, 0, 10, 10, 0.4, 0],  # A hit for VOC, and a repeat for COCO.
    ]
    pairs = [image(boxes, guesses, is_difficult=[False, False, True, False])]
    assert whole("voc_map", pairs) == pytest.approx((1 + 2 / 4) / 3)
    assert whole("voc07_map", pairs) == pytest.approx((4 * 1 + 3 * 2 / 4) / 11)
    assert whole("voc_map40", pairs) == pytest.approx((1 + 3 / 4 + 3 / 4) / 3)
    assert whole("map50", pairs) == 1


def test_no_finding_is_a_class_of_its_own_where_the_metric_says_so():
    box = [0, 0, 10, 10]
    pairs = [image([box], [[*box, 0.9, 0]]), image([], []), image([], [[*box, 0.1, 0]])]
    assert whole("voc_map40", pairs) == 1
    assert whole("voc_map40:no_finding", pairs) == (1 + 1 / 2) / 2


def plain_counts(truth, guess, threshold, above):
    """TP, FP and FN by the competitions' description, one box at a time."""

    def iou(a, b):
        sides = [min(a[n] + a[n + 2], b[n] + b[n + 2]) - max(a[n], b[n]) for n in (0, 1)]
        shared = max(sides[0], 0) * max(sides[1], 0)
        return shared / (a[2] * a[3] + b[2] * b[3] - shared)

    free, hits = list(zip(truth.boxes.xywh.tolist(), truth.boxes.labels, strict=True)), 0
    for place in sorted(range(len(guess)), key=lambda place: -guess.scores[place]):
        ious = [iou(guess.xywh[place], box) * (own == guess.labels[place]) for box, own in free]
        if ious and (max(ious) > threshold if above else max(ious) >= threshold):
            del free[ious.index(max(ious))]
            hits += 1
    return hits, len(guess) - hits, len(free)


@pytest.mark.parametrize("seed", range(3))
def test_precision_and_f2_follow_their_descriptions(seed):
    truth, results = random_case(seed)
    truth["annotations"] = [entry for entry in truth["annotations"] if not entry["iscrowd"]]
    pairs = [*pairs_of(truth, results), image([], []), image([], [[0, 0, 9, 9, 0.5, 0]])]
    once = np.ones(len(pairs), int)
    for ious, given in ((range(50, 76, 5), None), (range(40, 76, 5), parse_ious((0.4, 0.75)))):
        counts = np.array([[plain_counts(*p, iou / 100, True) for iou in ious] for p in pairs])
        counts = counts[counts.any(axis=(1, 2))]
        ours = CountedMetric.precision(given).metric().totals(pairs)
        assert ours.score(once) == pytest.approx((counts[..., 0] / counts.sum(axis=2)).mean())
        np.testing.assert_equal(ours.by_image()[-2:], [np.nan, 0])
    counts = [[plain_counts(*p, iou / 100, False) for iou in range(30, 81, 5)] for p in pairs]
    hits, false, missed = np.sum(counts, axis=0).T
    ours = CountedMetric.f_beta(None, 2).metric().totals(pairs)
    assert ours.score(once) == pytest.approx((5 * hits / (5 * hits + 4 * missed + false)).mean())


def test_crowds_and_difficult_boxes_are_neither_truth_nor_error_in_counts():
    boxes = [[0, 0, 10, 10], [50, 50, 100, 100], [0, 100, 10, 10]]
    flags = {"is_crowd": [False, True, False], "is_difficult": [False, False, True]}
    inside = [[60, 60, 9, 9, 0.9, 0], [90, 90, 9, 9, 0.9, 0], [0, 100, 10, 10, 0.9, 0]]
    for guesses in ([], inside):
        pairs = [image(boxes, [[0, 0, 10, 10, 0.5, 0], *guesses], **flags)]
        for metric in (CountedMetric.precision(None), CountedMetric.f_beta(None, 2)):
            assert metric.metric().totals(pairs).score(np.ones(1, int)) == 1


def test_more_true_boxes_than_coco_counts_are_pointed_out():
    boxes = [[12 * place, 0, 10, 10] for place in range(120)]
    pairs = [image(boxes, [[*box, 1, 0] for box in boxes])]
    with pytest.warns(scd.DataWarning, match="map:top120"):
        assert whole("map", pairs) == pytest.approx(84 / 101)
    assert whole("map:top120", pairs) == 1


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        (0.4, (0.4,)),
        ([0.75, 0.5], (0.5, 0.75)),
        ("0.5,0.75", (0.5, 0.75)),
        ((0.5, 0.6), (0.5, 0.55, 0.6)),
        ("0.3:0.7:0.2", (0.3, 0.5, 0.7)),
        ((0.3, 0.7, 0.2), (0.3, 0.5, 0.7)),
        (np.arange(0.5, 0.76, 0.05), (0.5, 0.55, 0.6, 0.65, 0.7, 0.75)),
    ],
)
def test_iou_thresholds_are_one_a_list_or_a_range(given, expected):
    assert parse_ious(given) == expected


@pytest.mark.parametrize("given", [50, 0, [], "high", (0.75, 0.5), "0.5:0.73", "0.1:0.9:0", np.nan])
def test_impossible_iou_thresholds_are_refused(given):
    with pytest.raises(scd.UsageError, match="iou_thresholds cannot be"):
        parse_ious(given)


@pytest.fixture(scope="module")
def case(tmp_path_factory):
    """A dataset from a COCO file, with the arguments that score it."""
    folder, (truth, results) = tmp_path_factory.mktemp("detection"), random_case(3, 20)
    (folder / "images").mkdir()
    for entry in truth["images"]:
        pixels = np.random.default_rng(entry["id"]).integers(256, size=(8, 8, 3), dtype=np.uint8)
        Image.fromarray(pixels).resize((200, 200), 0).save(folder / "images" / entry["file_name"])
    (folder / "truth.json").write_text(json.dumps(truth))
    target = scd.Coco(folder / "truth.json")
    scd.create("pets", images=folder / "images", target=target, data_dir=folder, num_folds=2)
    return truth, results, {"data_dir": folder}


def as_dicts(truth, results):
    return {
        entry["file_name"]: {"yxyx": g.to("yxyx"), "scores": g.scores, "labels": g.labels}
        for entry, (_, g) in zip(truth["images"], pairs_of(truth, results), strict=True)
    }


def test_score_takes_results_and_dicts_and_what_it_writes_reads_back(case, tmp_path):
    truth, results, where = case
    expected, dicts = coco_evaluation(truth, results).stats, as_dicts(truth, results)
    for file in ("out.json", "out.csv"):
        scd.write_submission("pets/original", dicts, tmp_path / file, split=None, **where)
    for predictions in (results, dicts, tmp_path / "out.json", tmp_path / "out.csv"):
        found = scd.score("pets/original", predictions, **where)
        assert [found.score, found.by_size["large"].score] == pytest.approx(expected[[0, 5]])
    assert "as class score xmin ymin xmax ymax" in str(found)
    written = json.loads((tmp_path / "out.json").read_text())
    assert coco_evaluation(truth, written).stats == pytest.approx(expected)
    files = {row.image_id for row in scd.open_prepared("pets/original", **where).rows("fold1")}
    fold = [entry["id"] for entry in truth["images"] if entry["file_name"][:-4] in files]
    assert found.by_fold["fold1"].score == pytest.approx(
        coco_evaluation(truth, results, fold).stats[0]
    )


def test_the_truth_scores_1_and_compare_sees_that_it_is_better(case):
    truth, results, where = case
    perfect = [entry | {"score": 1} for entry in truth["annotations"]]
    for metric in ("map", "mAP50", "voc_map", "voc07_map", "precision", "f2"):
        assert scd.score("pets/original", perfect, metric=metric, **where).score == 1, metric
    found = scd.compare("pets/original", results, perfect, resamples=100, **where)
    assert 0 < found.low < found.difference < found.high and found.b == 1


def test_only_a_given_threshold_cuts_boxes(case):
    truth, results, where = case
    kept = [entry for entry in results if entry["score"] > 0.5]
    found = scd.score("pets/original", results, threshold=0.5, iou_thresholds=0.75, **where)
    assert found.score == pytest.approx(coco_evaluation(truth, kept).stats[2])
    assert found.metric == "mAP at IoU 0.75"


@pytest.mark.parametrize("metric", ["precision", "f2"])
def test_the_best_threshold_is_the_best_that_score_finds(case, metric):
    _, results, where = case
    found = scd.best_threshold("pets/original", results, metric=metric, **where)
    tried = [
        scd.score("pets/original", results, metric=metric, threshold=cut, **where).score
        for cut in (found.threshold, 0.1, 0.3, 0.5, 0.7, 0.9)
    ]
    assert found.fitted_score == pytest.approx(tried[0]) == max(tried)
    assert len(set(tried)) > 3


def test_a_function_gets_the_boxes_as_dicts(case):
    truth, results, where = case

    def surplus(truths, predictions):
        return sum(len(p["xyxy"]) for p in predictions) - sum(len(t["xyxy"]) for t in truths)

    found = scd.score("pets/original", results, metric=surplus, **where)
    assert found.score == len(results) - len(truth["annotations"])


ONE = {"scores": [0.5], "labels": [0]}


@pytest.mark.parametrize(
    ("output", "message"),
    [
        ({"boxes": [[1, 2, 30, 40]], **ONE}, "none says how the boxes are written"),
        ({"xyxy": [[50, 50, 30, 40]], **ONE}, "ends before it starts.*'xywh'"),
        ({"cxcywh": [[0.5, 0.5, 0.2, 0.1]], **ONE}, "fractions"),
        ({"xywh": [[1, 2, 30, np.nan]], **ONE}, "NaN"),
        ({"xywh": [[1, 2, 30, 40]], "scores": [0.5]}, "no 'labels'"),
        ({"xywh": [[1, 2, 30, 40]], **ONE, "labels": [4]}, "count from 0 to 3; subtract 1"),
        ({"xywh": [[1, 2, 30, 40]], **ONE, "labels": ["cow"]}, "'cow' is not a known class"),
        ({"xywh": [[1, 2, 30, 40]], **ONE, "scores": [3]}, "not probabilities"),
        (np.zeros((1, 6)), "not a dict"),
    ],
)
def test_a_doubtful_prediction_is_refused_by_its_image(case, output, message):
    truth, _, where = case
    file = truth["images"][0]["file_name"]
    with pytest.raises(scd.DataError, match=f"{file[:-4]}.*{message}"):
        scd.score("pets/original", {file: output}, **where)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"category_id": 0}, "entry 7 .*category_id is 0, and the dataset has 2, 5"),
        ({"bbox": [1, 2, 3]}, "entry 7 .*shape"),
        ({"score": None}, "entry 7 "),
        ({"image_id": 777}, "no image of the split has the image_id 777"),
    ],
)
def test_a_faulty_result_is_named(case, change, message):
    _, results, where = case
    with pytest.raises(scd.DataError, match=message):
        scd.score("pets/original", [*results[:7], results[7] | change, *results[8:]], **where)


def test_the_real_results_score_as_published(real_data):
    folder = real_data / "other/coco-results"
    truth = json.loads((folder / "instances_val2014_100.json").read_text())
    results = json.loads((folder / "instances_val2014_fakebbox100_results.json").read_text())
    pairs = pairs_of(truth, results, [category["id"] for category in truth["categories"]])
    ours = average_metric("map", None, [c["name"] for c in truth["categories"]]).totals(pairs)
    found = [ours.score(np.ones(100, int)), *(mean.score for mean in ours.by_size().values())]
    assert found == pytest.approx([0.503647, 0.593252, 0.557991, 0.489363], abs=1e-6)
