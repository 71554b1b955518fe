"""The metrics and run lengths done the slow and obvious way, with no code of the package."""

import csv
import itertools
from fractions import Fraction

import numpy as np


def read_rows(path):
    limit = csv.field_size_limit(2**30)
    try:
        with open(path, newline="", encoding="utf-8") as file:
            return list(csv.DictReader(file))
    finally:
        csv.field_size_limit(limit)


def write_rows(path, header, rows):
    with open(path, "w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([header.split(","), *rows])
    return path


def decode(text, shape, order):
    flat = np.zeros(shape[0] * shape[1], bool)
    numbers = [int(word) for word in text.split()]
    for start, length in zip(numbers[::2], numbers[1::2], strict=True):
        flat[start - 1 : start - 1 + length] = True
    return flat.reshape(shape, order=order)


def pixels(mask):
    return frozenset(np.flatnonzero(mask).tolist())


def encode(mask, order):
    places = np.flatnonzero(mask.ravel(order=order)).tolist()
    groups = itertools.groupby(enumerate(places), lambda pair: pair[1] - pair[0])
    runs = ([place for _, place in run] for _, run in groups)
    return " ".join(f"{run[0] + 1} {len(run)}" for run in runs)


def dice(truth, prediction):
    truth, prediction = pixels(truth), pixels(prediction)
    if not truth and not prediction:
        return 1.0
    return 2 * len(truth & prediction) / (len(truth) + len(prediction))


def precision(true_masks, predicted_masks):
    truth = [cell for cell in map(pixels, true_masks) if cell]
    predicted = [cell for cell in map(pixels, predicted_masks) if cell]
    if not truth and not predicted:
        return 1.0
    ious = [[Fraction(len(a & b), len(a | b)) for b in predicted] for a in truth]
    scores = []
    for percent in range(50, 100, 5):
        threshold, taken, missed = Fraction(percent, 100), set(), 0
        for row in ious:
            free = [i for i, iou in enumerate(row) if iou > threshold and i not in taken]
            taken.update(free[:1])
            missed += not free
        spurious = len(predicted) - len(taken)
        scores.append(Fraction(len(taken), len(taken) + spurious + missed))
    return float(sum(scores) / len(scores))


def without_overlaps(masks):
    taken = np.zeros_like(masks[0])
    for mask in masks:
        yield mask & ~taken
        taken |= mask


def sartorius_cells(download):
    """Each image's cells as full masks."""
    cells = {}
    for row in read_rows(download / "train.csv"):
        shape = int(row["height"]), int(row["width"])
        cells.setdefault(row["id"], []).append(decode(row["annotation"], shape, "C"))
    return cells


def hubmap_masks(download):
    return {
        row["id"]: decode(row["rle"], (int(row["img_height"]), int(row["img_width"])), "F")
        for row in read_rows(download / "train.csv")
    }
