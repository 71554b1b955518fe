"""How long COCO's mAP takes, from the files on disk to the figure, by class and by size.

    python -m benchmarks.detection [--quick] [--work-dir DIR] [--only NAME ...]

The data has the shape of COCO's validation set: 5,000 JPEG files of 640 x 480, 80 classes of which
one is common, about seven true boxes an image, some crowds, and 100 predictions an image. Each
contender runs once, after its imports, and must give the same mAP as the first.
"""

from __future__ import annotations

import argparse
import contextlib
import functools
import importlib
import importlib.util
import io
import json
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np
from PIL import Image

import sartorius_cassava_datasets as scd

NAME = "detection/original"
SIZE = np.array([640, 480])
CLASSES, PREDICTIONS = 80, 100
PEERS = {
    "pycocotools": ("pycocotools.coco", "pycocotools.cocoeval", "COCOeval"),
    "faster-coco-eval": ("faster_coco_eval", "faster_coco_eval", "COCOeval_faster"),
    "hotcoco": ("hotcoco", "hotcoco", "COCOeval"),
}
"""The module of each one's `COCO`, and the module and name of its evaluator."""


def random_boxes(random: np.random.Generator, count: int) -> np.ndarray:
    sides = SIZE * np.exp(
        random.uniform(-4, -0.3, (count, 1)) + random.uniform(-0.3, 0.3, (count, 2))
    )
    return np.hstack([random.random((count, 2)) * (SIZE - sides), sides])


def write_source(folder: Path, count: int) -> None:
    """The images, truth.json and results.json. Half the predictions lie near a true box."""
    random = np.random.default_rng(0)
    shares = 1 / np.arange(1, CLASSES + 1)
    draw_classes = functools.partial(
        random.choice, np.arange(1, CLASSES + 1), p=shares / sum(shares)
    )
    (folder / "images").mkdir(parents=True, exist_ok=True)
    images, annotations, results = [], [], []
    for number in range(1, count + 1):
        file = f"{number:012}.jpg"
        pixels = random.integers(256, size=(60, 80, 3), dtype=np.uint8)
        picture = Image.fromarray(pixels).resize(SIZE.tolist(), Image.Resampling.BILINEAR)
        picture.save(folder / "images" / file, quality=90)
        images.append({"id": number, "file_name": file, "width": 640, "height": 480})
        true = random_boxes(random, random.geometric(1 / 7.4)).round(2)
        classes = random.choice(draw_classes(4), len(true))
        for box, category in zip(true.tolist(), classes.tolist(), strict=True):
            annotation = {"id": len(annotations) + 1, "image_id": number, "category_id": category}
            is_crowd = int(random.random() < 0.012)
            annotations.append(
                annotation | {"bbox": box, "area": box[2] * box[3], "iscrowd": is_crowd}
            )
        near = random.integers(len(true), size=PREDICTIONS // 2)
        errors = random.uniform(0.02, 0.4, (len(near), 1))
        shifts = random.uniform(-1, 1, (len(near), 4)) * errors * np.tile(true[near, 2:], 2)
        boxes = np.vstack([true[near] + shifts, random_boxes(random, len(near))]).round(2)
        categories = np.concatenate([classes[near], draw_classes(len(near))])
        scores = random.random(PREDICTIONS) * np.append(1 - 2 * errors, np.full(len(near), 0.3))
        results += [
            {"image_id": number, "category_id": category, "bbox": box, "score": round(score, 5)}
            for category, box, score in zip(
                categories.tolist(), boxes.tolist(), scores.tolist(), strict=True
            )
        ]
    names = [{"id": number, "name": f"class{number}"} for number in range(1, CLASSES + 1)]
    truth = {"images": images, "annotations": annotations, "categories": names}
    (folder / "truth.json").write_text(json.dumps(truth))
    (folder / "results.json").write_text(json.dumps(results))


def as_dicts(results: Path) -> dict[str, dict[str, np.ndarray]]:
    """The results as a validation loop has them."""
    entries = json.loads(results.read_bytes())
    rows = np.array([[e["image_id"], e["category_id"], e["score"], *e["bbox"]] for e in entries])
    return {
        f"{int(own[0, 0]):012}.jpg": {
            "xywh": own[:, 3:],
            "scores": own[:, 2],
            "labels": own[:, 1].astype(int) - 1,
        }
        for own in rows.reshape(-1, PREDICTIONS, 7)
    }


def ours(folder: Path, *, in_memory: bool) -> Callable[[], float]:
    results = folder / "results.json"
    predictions = as_dicts(results) if in_memory else results
    return lambda: scd.score(NAME, predictions, data_dir=folder / "data").score


def comparison(folder: Path) -> Callable[[], float]:
    """Against the same boxes less the last ten of each image, with 100 resamples."""
    first = as_dicts(folder / "results.json")
    second = {key: {k: array[:-10] for k, array in boxes.items()} for key, boxes in first.items()}
    return lambda: scd.compare(NAME, first, second, resamples=100, data_dir=folder / "data").a


def peer(name: str, folder: Path) -> Callable[[], float]:
    coco, evaluation, evaluator = PEERS[name]
    load = importlib.import_module(coco).COCO
    evaluate = getattr(importlib.import_module(evaluation), evaluator)

    def run() -> float:
        with contextlib.redirect_stdout(io.StringIO()):
            truth = load(str(folder / "truth.json"))
            scorer = evaluate(truth, truth.loadRes(str(folder / "results.json")), "bbox")
            scorer.evaluate()
            scorer.accumulate()
            scorer.summarize()
        return float(scorer.stats[0])

    return run


CONTENDERS: dict[str, Callable[[Path], Callable[[], float]]] = {
    "score": functools.partial(ours, in_memory=False),
    "score-of-dicts": functools.partial(ours, in_memory=True),
    **{name: functools.partial(peer, name) for name in PEERS},
    "compare": comparison,
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--quick", action="store_true", help="50 images, to see that it runs")
    parser.add_argument("--work-dir", type=Path, help="keeps the data for the next run")
    parser.add_argument("--only", nargs="*", choices=list(CONTENDERS), default=list(CONTENDERS))
    arguments = parser.parse_args()
    count = 50 if arguments.quick else 5000
    with tempfile.TemporaryDirectory() as temporary:
        folder = (arguments.work_dir or Path(temporary)) / f"detection{count}"
        if not (folder / "results.json").exists():
            write_source(folder, count)
        if not (folder / "data/detection/original").exists():
            target = scd.Coco(folder / "truth.json")
            scd.create(
                "detection", images=folder / "images", target=target, data_dir=folder / "data"
            )
        print(f"{count:,} images, {count * PREDICTIONS:,} predictions\n")
        print("| Contender | Seconds | CPU seconds | mAP |\n|---|---|---|---|")
        values = []
        for name in arguments.only:
            if name in PEERS and not importlib.util.find_spec(PEERS[name][0].partition(".")[0]):
                print(f"| {name} | not installed | | |")
                continue
            run = CONTENDERS[name](folder)
            start, cpu = time.perf_counter(), time.process_time()
            values.append(run())
            seconds, cpu = time.perf_counter() - start, time.process_time() - cpu
            print(f"| {name} | {seconds:.2f} | {cpu:.2f} | {values[-1]:.9f} |", flush=True)
            if abs(values[-1] - values[0]) > 1e-6:
                raise SystemExit(f"{name} gives another mAP.")


if __name__ == "__main__":
    main()
