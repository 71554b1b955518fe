"""Trains a small U-Net on a Sartorius or HuBMAP fold, scores the fold and writes a submission.

For HuBMAP, name tiles at one physical scale, such as hubmap_organs/1.6um_tile256_fold0.
"""

from typing import Any

import common
import keras
import numpy as np
import training
from keras import ops
from scipy import ndimage

import sartorius_cassava_datasets as scd

POOLINGS = 3
BACKGROUND, INSIDE, RIM = range(3)
SMALLEST_CELL = 20  # Pixels.


def make_unet(width: int, channels: int, classes: int) -> keras.Model:
    features = image = keras.Input((None, None, channels))
    skips = []
    for level in range(POOLINGS):
        skips.append(training.convolve(features, width * 2**level))
        features = keras.layers.MaxPooling2D()(skips[-1])
    features = training.convolve(features, width * 2**POOLINGS)
    for skip in reversed(skips):
        features = training.convolve(features, skip.shape[-1])
        features = keras.layers.Concatenate()([keras.layers.UpSampling2D()(features), skip])
        features = training.convolve(features, skip.shape[-1])
    return keras.Model(image, keras.layers.Conv2D(classes, 1, activation="softmax")(features))


def inside_and_rim(instance_map: Any) -> Any:
    """A cell's rim is a class of its own, so that cells which touch can be told apart."""
    ids = ops.cast(instance_map, "float32")
    highest, lowest = ops.max_pool(ids, 3, 1, "same"), -ops.max_pool(-ids, 3, 1, "same")
    return ops.where(ids == 0, BACKGROUND, ops.where(highest == lowest, INSIDE, RIM))


def split_into_cells(probabilities: np.ndarray) -> np.ndarray:
    """Each patch of inside is a cell, and takes the foreground that is nearest to it."""
    cores, _ = ndimage.label(probabilities[..., INSIDE] > 0.5)
    distance, nearest = ndimage.distance_transform_edt(cores == 0, return_indices=True)
    cells = cores[tuple(nearest)] * ((probabilities[..., BACKGROUND] < 0.5) & (distance <= 4))
    return cells * (np.bincount(cells.ravel())[cells] >= SMALLEST_CELL)


def main() -> None:
    parser = common.make_parser(__doc__, "sartorius_cells/original_fold0")
    training.add_options(parser, steps=2000, batch_size=8)
    parser.add_argument("--crop-size", type=int, help="of training crops; None: 96, or whole tiles")
    options = common.parse_and_build(parser)
    if options.crop_size is None and "_tile" not in options.name:
        options.crop_size = 96

    shared = {"scaling": "centered", "crop_size": options.crop_size, "weights_for": "pixels"}
    if options.name.startswith("sartorius"):
        preprocess = scd.Preprocess(targets="instance_map", **shared)
        classes, target, to_prediction = 3, inside_and_rim, split_into_cells
    else:
        # Most tiles hold no mask, and the test slides are stained in another way.
        preprocess = scd.Preprocess(targets="mask", foreground=0.7, stain_jitter=0.05, **shared)
        classes, target, to_prediction = 2, training.unchanged, lambda output: output[..., 1]

    loader = scd.eval_loader(
        options.name, batch_size=1, data_dir=options.data_dir, preprocess=preprocess
    )
    _, height, width, channels = loader.batch(0)["image"].shape
    if any(side % 2**POOLINGS for side in (height, width, options.crop_size or height)):
        parser.error(f"the sides of images, tiles and crops must be multiples of {2**POOLINGS}")
    training.train_and_score(
        options,
        lambda: make_unet(options.width, channels, classes),
        preprocess,
        target,
        to_prediction,
    )


if __name__ == "__main__":
    common.run(main)
