"""Every listed task, and one from outside, through every command: it works or says why not."""

import contextlib
import dataclasses
import json
from collections.abc import Callable

import numpy as np
import pytest
import tensorflow_datasets as tfds

import sartorius_cassava_datasets as scd
from sartorius_cassava_datasets import pictures, reports, tasks
from sartorius_cassava_datasets.exports import export_files, export_records, record_layouts
from sartorius_cassava_datasets.pictures.example_sheet import read_sample
from sartorius_cassava_datasets.tasks.schema import TASKS
from tests.helpers import read_csv
from tests.pipeline.loader_checks import assert_evaluations_agree
from tests.toys import SIZE, build_toy, labels_feature, value_feature

COUNT = 10


@dataclasses.dataclass
class Sample:
    """A tiny dataset of one task."""

    features: dict
    truth: Callable
    """From an image's number to its first feature's value, which is also a right prediction."""
    stored: Callable = lambda truth: truth
    """From that prediction to the feature's value, where the two differ."""
    batched: Callable = np.asarray
    """From it to what a batch holds, under `batch_key` or else the feature's name."""
    batch_key: str = ""
    best: float = 1
    record_layouts: tuple = ()
    targets: tuple = ()


def block(number):
    mask = np.zeros((*SIZE, 1), np.uint8)
    mask[2:8, number % 2 * 8 : number % 2 * 8 + 6] = 1
    return mask


SAMPLES = {
    "label": Sample(
        {"label": tfds.features.ClassLabel(names=["a", "b", "c"])},
        lambda n: n % 2,
        record_layouts=("jpeg",),
    ),
    "named_label": Sample(
        {"root": tfds.features.ClassLabel(names=["a", "b", "c"])},
        lambda n: n % 2,
        targets=("root",),
    ),
    "values": Sample(
        {"values": tfds.features.Tensor(shape=(2,), dtype=np.float32)},
        lambda n: np.float32([n / 2, -n]),
        best=0,
        targets=("values",),
    ),
    "labels": Sample(labels_feature(3), lambda n: np.uint8([n % 2, 1 - n % 2, 0])),
    "value": Sample(value_feature(), lambda n: n / 2, best=0),
    "mask": Sample({"mask": tfds.features.Image(shape=(None, None, 1))}, block),
    "instances": Sample(
        {"instance_map": tfds.features.Image(shape=(None, None, 1), dtype=np.uint16)},
        lambda n: block(n).astype(np.uint16),
        record_layouts=("dense",),
    ),
    "boxes": Sample(
        scd.box_features(["cell"]),
        lambda n: {"xyxy": np.float32([[n % 2 * 8, 2, n % 2 * 8 + 6, 8]]), "scores": np.ones(1)},
        stored=lambda truth: scd.ImageBoxes.of(truth["xyxy"], "xyxy", labels=[0]),
        batched=lambda truth: truth["xyxy"][:, [1, 0, 3, 2]],
        batch_key="boxes",
    ),
    "keypoints": Sample(
        {"keypoints": tfds.features.Tensor(shape=(3, 2), dtype=np.float32)},
        lambda n: np.float32([[2, n], [3, 12], [9, 8]]),
        best=0,
    ),
}


class Built:
    """A sample's dataset, and a second one in which the first image has another truth."""

    def __init__(self, task_name, folder, own_tasks):
        self.sample = sample = SAMPLES[task_name]
        self.key, self.where = next(iter(sample.features)), {"data_dir": folder}
        train = [{self.key: sample.stored(sample.truth(n))} for n in range(COUNT)]
        declared = {"TASKS": own_tasks, "TARGETS": sample.targets}
        self.name = build_toy(folder, sample.features, train, **declared)
        self.revised = build_toy(folder, sample.features, [train[1], *train[1:]], **declared)
        self.prepared = scd.open_prepared(self.name, folder)
        self.task = self.prepared.target
        self.right = {f"{n}.png": sample.truth(n) for n in range(COUNT)}
        self.wrong = {f"{n}.png": sample.truth(n + 1) for n in range(COUNT)}
        assert task_name == self.task.NAME

    def needing(self, protocol):
        """Around a command and its checks: a task without the protocol must be refused."""
        if isinstance(self.task, protocol):
            return contextlib.nullcontext()
        sentence = (
            rf"^[^.]+ '{self.task.NAME}', which does not implement scd.tasks.{protocol.__name__}\.$"
        )
        return pytest.raises(scd.UsageError, match=sentence)


@pytest.fixture(scope="module", params=[*(task.NAME for task in TASKS), "keypoints"])
def built(request, keypoints, tmp_path_factory):
    assert request.param in SAMPLES, "Give the new task a sample above."
    return Built(request.param, tmp_path_factory.mktemp("task"), (keypoints.Keypoints,))


def test_verify_croissant_and_frame(built):
    scd.verify(built.name, **built.where)
    assert "examples.csv" in json.dumps(scd.croissant(built.name, **built.where))
    assert len(scd.to_frame(built.name, **built.where)) == COUNT + 3


def test_show(built):
    assert pictures.draw_examples(built.prepared, count=2).width > 100
    first, second = (read_sample(built.prepared, index, 16) for index in (0, 1))
    same_words = first.caption.splitlines()[:-1] == second.caption.splitlines()[:-1]
    is_told_apart = not same_words or not np.array_equal(first.labels, second.labels)
    assert is_told_apart == isinstance(built.task, tasks.Drawn)


def test_report(built, tmp_path):
    findings = reports.report(built.prepared, tmp_path / "a.html", wide_search=False)
    assert sum(split["images"] for split in findings["splits"].values()) == COUNT + 3
    is_counted = bool(findings["measures"] or findings["labels"])
    assert is_counted == isinstance(built.task, tasks.Audited | tasks.Tallied)
    predictions = built.right | {"3.png": built.wrong["3.png"]}
    with built.needing(tasks.Reviewed):
        findings = reports.report(
            built.prepared, tmp_path / "b.html", predictions=predictions, wide_search=False
        )
        assert [image["image_id"] for image in findings["predictions"]["worst"]] == ["3.png"]


def test_score_and_compare(built):
    with built.needing(tasks.Scored):
        best = scd.score(built.name, built.right, **built.where).score
        assert best == pytest.approx(built.sample.best, abs=1e-5)
        comparison = scd.compare(built.name, built.right, built.wrong, resamples=100, **built.where)
        assert comparison.a == best
        assert comparison.low > 0 or comparison.high < 0


def test_diff(built):
    diff = scd.diff(built.name, built.revised, **built.where)
    changed = diff.repainted if isinstance(built.task, tasks.Moved) else diff.relabelled
    assert changed == diff.repainted + diff.relabelled == ["0.png"]


@pytest.mark.parametrize("layout", export_files.LAYOUTS)
def test_export_files(built, layout, tmp_path):
    def export():
        return export_files.export_files(
            built.name, layout, tmp_path, allow_missing_classes=True, **built.where
        )

    has_objects = isinstance(built.task, tasks.ExportedAsObjects)
    has_boxes = isinstance(built.task, tasks.ExportedAsBoxes)
    has_cells = isinstance(built.task, tasks.Exported) and not has_objects and not has_boxes
    if layout != "folders" and has_cells:
        with pytest.raises(scd.UsageError, match="holds objects or masks"):
            export()
        return
    with built.needing(tasks.Exported):
        counts = export().counts
        rows = read_csv(tmp_path / "images.csv")
        assert {row["image_id"] for row in rows} == built.right.keys()
        assert all((tmp_path / row["file"]).exists() for row in rows)
        if has_boxes:
            assert counts["objects"] == COUNT
        elif layout != "folders":
            assert (counts["objects"], counts["pixels"]) == (COUNT, COUNT * 36)
        elif has_objects:
            assert len(list(tmp_path.rglob("*_masks.png"))) == COUNT
        else:
            assert len({tuple(row.values())[5:] for row in rows}) > 1


@pytest.mark.parametrize("layout", record_layouts.LAYOUTS)
def test_export_records(built, layout, tmp_path):
    def export():
        return export_records.export_records(f"{built.name}_fold0", layout, tmp_path, **built.where)

    if layout in built.sample.record_layouts:
        assert sum(export().files.values()) >= COUNT
    else:
        with pytest.raises(scd.UsageError, match=layout):
            export()


@pytest.mark.parametrize(
    ("make", "protocol"),
    [
        (scd.train_dataset, tasks.Batched),
        (scd.eval_dataset, tasks.Batched),
        (scd.train_loader, tasks.Loaded),
        (scd.eval_loader, tasks.Loaded),
    ],
    ids=lambda value: value.__name__,
)
def test_batches(built, make, protocol):
    with built.needing(protocol):
        batches = make(f"{built.name}_fold0", batch_size=2, **built.where)
        batch = {key: np.asarray(values) for key, values in next(iter(batches)).items()}
        assert batch["image"].shape == (2, *SIZE, 3)
        for index, value in zip(
            batch["index"], batch[built.sample.batch_key or built.key], strict=True
        ):
            truth = built.right[built.prepared.examples[index].image_id]
            np.testing.assert_allclose(value, built.sample.batched(truth), atol=1e-4)


def test_the_loader_evaluates_as_the_graph_does(built):
    preprocess = scd.Preprocess((30, 24), fit="pad")
    assert_evaluations_agree(f"{built.name}_fold0", preprocess=preprocess, **built.where)


def test_a_transform_moves_the_truth_or_is_refused(built):
    def mirror(image, mask=None, bboxes=()):
        return {
            "image": image[:, ::-1],
            "mask": None if mask is None else mask[:, ::-1],
            "bboxes": [(SIZE[1] - b[2], b[1], SIZE[1] - b[0], *b[3:]) for b in bboxes],
        }

    def batch(**transform):
        return scd.eval_loader(
            f"{built.name}_fold0", batch_size=2, **built.where, **transform
        ).batch(0)

    if isinstance(built.task, tasks.Moved) and not isinstance(
        built.task, tasks.Masked | tasks.Boxed
    ):
        with pytest.raises(scd.UsageError, match="cannot follow a transform"):
            batch(transform=mirror)
        return
    plain, mirrored = batch(), batch(transform=mirror)
    np.testing.assert_array_equal(mirrored["image"], plain["image"][:, :, ::-1])
    key = built.sample.batch_key or built.key
    expected = plain[key]
    if isinstance(built.task, tasks.Masked):
        expected = expected[:, :, ::-1]
    elif isinstance(built.task, tasks.Boxed):
        expected = np.abs([0, SIZE[1], 0, SIZE[1]] - expected[..., [0, 3, 2, 1]])
    np.testing.assert_array_equal(mirrored[key], expected)


def test_predict(built):
    output = built.sample.truth(1)

    def model(images):
        if isinstance(output, dict):
            return [output] * len(images)
        return np.stack([np.float32(output)] * len(images))

    is_plain = isinstance(built.task, tasks.Predicted | tasks.Masked) or not isinstance(
        built.task, tasks.Moved
    )
    with built.needing(tasks.Batched if is_plain else tasks.Predicted):
        outputs = dict(scd.predict(model, built.name, "test", **built.where))
        assert sorted(outputs) == ["t0.png", "t1.png", "t2.png"]
        found = outputs["t1.png"]
        if isinstance(output, dict):
            found = {key: found[key] for key in output}
        np.testing.assert_equal(found, output)


def test_submission(built, tmp_path):
    path = tmp_path / "submission.csv"
    with built.needing(tasks.Submitted):
        scd.write_submission(built.name, built.right, path, split=None, **built.where)
        assert scd.score(built.name, path, **built.where).score == built.sample.best
        scd.write_submission(
            built.name, {f"t{n}.png": built.sample.truth(n) for n in range(3)}, path, **built.where
        )
        assert len(read_csv(path)) == 3
