"""Small datasets of any kind, built from arrays."""

import itertools
import types

import numpy as np
import tensorflow_datasets as tfds

import sartorius_cassava_datasets as scd

SIZE = (12, 16)
_NUMBERS = itertools.count()
_BUILDERS = {}


def noise(seed):
    return np.random.default_rng(seed).integers(0, 256, (*SIZE, 3), np.uint8)


def build_toy(data_dir, features, train, test=3, **attributes):
    """Builds images "0.png" ... with the values in `train`, and "t0.png" ... Gives its name."""
    # A list that the methods used directly would be digested as code, pixel by pixel.
    given = types.SimpleNamespace(train=train)

    class Toy(scd.ImageBuilder, skip_registration=True):
        VERSION = tfds.core.Version("1.0.0")

        def _info(self):
            declared = tfds.features.FeaturesDict({"image": tfds.features.Image(), **features})
            keys = ("image", next(iter(features)))
            return tfds.core.DatasetInfo(builder=self, features=declared, supervised_keys=keys)

        def _split_generators(self, dl_manager):
            tests = self._generate_examples([{}] * test, "t", len(given.train))
            return {"train": self._generate_examples(given.train, "", 0), "test": tests}

        def _generate_examples(self, examples, prefix, seed):
            for number, example in enumerate(examples):
                yield f"{prefix}{number}.png", {"image": noise(seed + number), **example}

    # Unregistered, or every later `scd list` would show it.
    attributes["__module__"] = __name__
    builder = type(Toy)(f"Toy{next(_NUMBERS)}", (Toy,), attributes, skip_registration=True)
    _BUILDERS[builder.name] = builder
    return build_config(builder.name, "original", data_dir)


def build_config(name, config, data_dir):
    """Builds another config of a toy. Gives its name."""
    builder = _BUILDERS[name.partition("/")[0]]
    builder(data_dir=data_dir, config=config).download_and_prepare()
    return f"{builder.name}/{config}"


def labels_feature(count):
    return {"labels": tfds.features.Tensor(shape=(count,), dtype=np.uint8)}


def value_feature():
    return {"value": tfds.features.Scalar(np.float32)}
