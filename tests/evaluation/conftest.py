"""A small dataset of each kind, with its truth written out in full."""

import dataclasses

import numpy as np
import pytest
import tensorflow_datasets as tfds

import sartorius_cassava_datasets as scd
from tests.evaluation import reference
from tests.toys import SIZE, build_toy, labels_feature, value_feature

COUNT = 30
NAMES = ("rust", "scab", "mildew")


@dataclasses.dataclass
class Toy:
    name: str
    data_dir: str
    truth: np.ndarray
    ids = tuple(f"{number}.png" for number in range(COUNT))

    def score(self, predictions, **options):
        if isinstance(predictions, np.ndarray | list):
            predictions = zip(self.ids, predictions, strict=True)
        return scd.score(self.name, predictions, data_dir=self.data_dir, **options)


def boxes(random, *shape):
    """Masks (*shape, height, width) of one rectangle each. Some are empty."""
    masks = np.zeros((*shape, *SIZE), np.uint8)
    for mask in masks.reshape(-1, *SIZE):
        top, left = random.integers(6, size=2)
        mask[top : top + 6, left : left + 9] = random.random() > 0.2
    return masks


def _examples(kind, random):
    classes = {"names": NAMES, "grades": ("1", "2", "3", "10"), "binary": ("0", "1")}
    classes |= {"lesions": ("melanoma", "normal"), "signs": ("+ve", "-ve")}
    classes |= {"pets": ("cat", "dog"), "severity": ("mild", "moderate", "none", "severe")}
    if kind in classes:
        truth = np.arange(COUNT) % len(classes[kind])
        return "label", {"label": tfds.features.ClassLabel(names=classes[kind])}, truth
    if kind == "labels":
        return "labels", labels_feature(3), random.integers(2, size=(COUNT, 3))
    if kind == "value":
        return "value", value_feature(), random.normal(size=COUNT).astype(np.float32)
    if kind == "class_map":
        truth = (boxes(random, COUNT, 3) * np.uint8([1, 2, 3])[:, None, None]).max(axis=1)
        return kind, {kind: tfds.features.Image(shape=(None, None, 1))}, truth[..., None]
    channels = 3 if kind == "channels" else 1
    feature = tfds.features.Image(shape=(None, None, channels))
    return "mask", {"mask": feature}, np.moveaxis(boxes(random, COUNT, channels), 1, 3)


def _objects(random):
    """Three objects an image, one above another. Object n has class n."""
    truth = np.zeros((COUNT, 3, *SIZE), np.uint8)
    examples = []
    for masks in truth:
        for number, mask in enumerate(masks):
            mask[4 * number : 4 * number + 3, 1 : random.integers(3, 15)] = 1
        runs = [np.int32(reference.encode(mask, "C").split()).reshape(-1, 2) for mask in masks]
        parts = {"runs": np.concatenate(runs), "run_count": list(map(len, runs))}
        examples.append({"instances": parts | {"label": np.int32([0, 1, 2])}})
    return scd.instance_features(labelled=True), examples, truth


@pytest.fixture(scope="session")
def toy(tmp_path_factory):
    data_dir, built = tmp_path_factory.mktemp("toys"), {}

    def get(kind):
        if kind not in built:
            random = np.random.default_rng(0)
            if kind == "objects":
                features, examples, truth = _objects(random)
            else:
                key, features, truth = _examples(kind, random)
                examples = [{key: value} for value in truth]
            order = "rows" if kind == "channels" else "columns"
            traits = {"CLASSES": NAMES, "RUN_ORDER": order}
            traits["CLASSES_ORDERED"] = kind not in ("lesions", "severity", "pets")
            name = build_toy(data_dir, features, examples, **traits)
            built[kind] = Toy(name, data_dir, truth)
        return built[kind]

    return get
